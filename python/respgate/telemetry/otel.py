"""Exports traces over OTLP: a span for the request, under its own id, and one for each attempt."""

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.trace import INVALID_SPAN, SpanKind, StatusCode, set_span_in_context

from respgate.telemetry.trace import Trace


class _OurIds(RandomIdGenerator):
    """Gives an exported trace the same id as the gateway's own."""

    next_trace_id = 0

    def generate_trace_id(self) -> int:
        """The id that the exporter has just set."""
        return self.next_trace_id


class Exporter:
    """Turns finished traces into spans, and sends them in batches."""

    def __init__(self, endpoint: str) -> None:
        self._ids = _OurIds()
        self._provider = TracerProvider(
            resource=Resource.create({"service.name": "respgate"}), id_generator=self._ids
        )
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(endpoint)))
        self._tracer = self._provider.get_tracer("respgate")

    def add(self, traces: list[Trace]) -> None:
        """Queues the spans of those traces that asked for a model."""
        for trace in traces:
            if trace.requested_model is not None:
                self._export(trace)

    def _export(self, trace: Trace) -> None:
        def at(offset_ms: float) -> int:
            return int(trace.created_at * 1e9 + offset_ms * 1e6)

        self._ids.next_trace_id = int(trace.id, 16)
        attributes = {
            "http.response.status_code": trace.status,
            "gen_ai.request.model": trace.requested_model,
            "gen_ai.response.model": trace.model,
            "gen_ai.usage.input_tokens": trace.usage.input_tokens if trace.usage else None,
            "gen_ai.usage.output_tokens": trace.usage.output_tokens if trace.usage else None,
            "respgate.key": trace.key,
            "respgate.app": trace.app_name,
            "respgate.outcome": trace.outcome,
            "respgate.cost": trace.cost,
        }
        request = self._tracer.start_span(
            f"{trace.method} {trace.path}",
            set_span_in_context(INVALID_SPAN),
            SpanKind.SERVER,
            {name: value for name, value in attributes.items() if value is not None},
            start_time=at(0),
        )
        for attempt in trace.attempts:
            self._tracer.start_span(
                f"{attempt.upstream} {attempt.upstream_model}",
                set_span_in_context(request),
                SpanKind.CLIENT,
                {"http.response.status_code": attempt.status, "respgate.outcome": attempt.outcome},
                start_time=at(attempt.start_ms),
            ).end(at(attempt.start_ms + attempt.duration_ms))
        for call in trace.tool_calls:
            self._tracer.start_span(
                f"execute_tool {call.name}",
                set_span_in_context(request),
                attributes={"respgate.outcome": call.outcome},
                start_time=at(call.start_ms),
            ).end(at(call.start_ms + call.duration_ms))
        if trace.failed:
            request.set_status(StatusCode.ERROR)
        request.end(at(trace.total_ms))

    def close(self) -> None:
        """Sends what is queued, and stops."""
        self._provider.shutdown()

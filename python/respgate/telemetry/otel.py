"""Exports traces over OTLP, to the GenAI conventions: spans for a request, its attempts and tools.

An attempt's span starts before it is sent, so that the upstream can be told its id. The rest of the
work is done later, from the finished trace.
"""

from typing import Any
from urllib.parse import urlsplit

from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.trace import Span, SpanKind, StatusCode, set_span_in_context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from respgate.codec.interface import Usage
from respgate.config import UpstreamSettings
from respgate.telemetry.reply_facts import ReplyFacts
from respgate.telemetry.trace import AttemptRecord, Trace
from respgate.telemetry.trace_context import parent_headers

Attributes = dict[str, Any]

# By how a path ends: the operation, and how the ids begin that the gateway gives its answers.
_ENDPOINTS = {
    "/v1/responses": ("chat", "resp_"),
    "/v1/responses/compact": ("chat", "resp_"),
    "/v1/chat/completions": ("chat", "chatcmpl-"),
    "/v1/messages": ("chat", "msg_"),
    "/v1/embeddings": ("embeddings", None),
    "/v1/responses/input_tokens": ("count_tokens", None),
    "/v1/messages/count_tokens": ("count_tokens", None),
}
# The profiles that the conventions have another name for.
_PROVIDERS = {
    "anthropic-aws": "anthropic",
    "anthropic-google": "anthropic",
    "azure": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "gemini": "gcp.gemini",
    "kimi": "moonshot_ai",
    "mistral": "mistral_ai",
    "vertex": "gcp.vertex_ai",
    "xai": "x_ai",
}
_SUCCESSES = ("completed", "incomplete")
_W3C = TraceContextTextMapPropagator()


def _endpoint(trace: Trace) -> tuple[str, str | None]:
    """The operation is empty for a path that calls no model."""
    return _ENDPOINTS.get(trace.path[trace.path.rfind("/v1/") :], ("", None))


def _time(trace: Trace, offset_ms: float) -> int:
    return int(trace.created_at * 1e9) + int(offset_ms * 1e6)


def _known(attributes: Attributes) -> Attributes:
    return {name: value for name, value in attributes.items() if value is not None}


def _tokens(usage: Usage | None) -> Attributes:
    if not usage:
        return {}
    return {
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens or None,
        "gen_ai.usage.cache_write.input_tokens": usage.cache_write_tokens or None,
        "gen_ai.usage.reasoning.output_tokens": usage.reasoning_tokens or None,
    }


def _end(span: Span, at: int, outcome: str, attributes: Attributes) -> None:
    span.set_attributes(_known(attributes) | {"respgate.outcome": outcome})
    if outcome not in _SUCCESSES:
        span.set_attribute("error.type", outcome)
        span.set_status(StatusCode.ERROR)
    span.end(at)


class _OurIds(RandomIdGenerator):
    """Gives a trace that has no parent the same id as the gateway's own."""

    next_trace_id = 0

    def generate_trace_id(self) -> int:
        """The id that the exporter has just set."""
        return self.next_trace_id


class AttemptSpan:
    """The attempt shows its reply to `facts`, and sets `usage`."""

    def __init__(
        self, span: Span, record: AttemptRecord, facts: ReplyFacts, server: Attributes
    ) -> None:
        self.facts = facts
        self.server = server
        self.usage: Usage | None = None
        self.is_direct = False  # the client gets the upstream's own reply, with its id
        self._span = span
        self._record = record

    def headers(self) -> dict[str, str]:
        """What makes this span the parent of the upstream's."""
        headers: dict[str, str] = {}
        _W3C.inject(headers, set_span_in_context(self._span))
        return headers

    def finish_reasons(self) -> list[str] | None:
        """The conventions call it an "error" if an answer began and did not end."""
        record = self._record
        if record.outcome not in _SUCCESSES:
            return ["error"] if record.status == 200 else None
        reason = self.facts.finish_reason(record.outcome == "completed")
        return [reason] if reason else None

    def end(self, trace: Trace, is_chat: bool) -> None:
        """Queues the span."""
        record = self._record
        attributes = {
            "gen_ai.response.id": self.facts.id,
            "gen_ai.response.model": self.facts.model,
            "gen_ai.response.finish_reasons": self.finish_reasons() if is_chat else None,
            "http.response.status_code": record.status or None,
            "respgate.upstream": record.upstream,
            **_tokens(self.usage),
        }
        ended = _time(trace, record.start_ms + record.duration_ms)
        _end(self._span, ended, record.outcome, attributes)


class Exporter:
    """Makes spans, and sends them in batches."""

    def __init__(self, endpoint: str) -> None:
        self._ids = _OurIds()
        resource = Resource.create({"service.name": "respgate"})
        resource = resource.merge(OTELResourceDetector().detect())  # so that the environment wins
        self._provider = TracerProvider(resource=resource, id_generator=self._ids)
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(endpoint)))
        self._tracer = self._provider.get_tracer("respgate")
        self._open: dict[str, tuple[Span, list[AttemptSpan]]] = {}  # by the trace's id

    def _spans_of(self, trace: Trace) -> tuple[Span, list[AttemptSpan]]:
        """The request's and its attempts'."""
        if trace.id not in self._open:
            self._open[trace.id] = self._start_request(trace), []
        return self._open[trace.id]

    def _start_request(self, trace: Trace) -> Span:
        self._ids.next_trace_id = int(trace.id, 16)
        operation, _ = _endpoint(trace)
        attributes = {
            "gen_ai.operation.name": operation,
            "gen_ai.request.model": trace.requested_model,
            "respgate.key": trace.key,
        }
        return self._tracer.start_span(
            f"{operation} {trace.requested_model}" if trace.counted_as else operation,
            _W3C.extract(parent_headers(trace), Context()),
            SpanKind.SERVER,
            _known(attributes),
            start_time=_time(trace, 0),
        )

    def start_attempt(
        self, trace: Trace, record: AttemptRecord, upstream: UpstreamSettings, profile: str
    ) -> AttemptSpan:
        """The span ends when the trace is added."""
        request, attempts = self._spans_of(trace)
        operation, url = _endpoint(trace)[0], urlsplit(upstream.base_url)
        if profile == "generic":  # all that is known is whose protocol it speaks
            profile = "anthropic" if upstream.protocol == "messages" else "openai"
        server = {
            "gen_ai.provider.name": _PROVIDERS.get(profile, profile),
            "server.address": url.hostname,
            "server.port": url.port or (443 if url.scheme == "https" else 80),
        }
        asked = {"gen_ai.operation.name": operation, "gen_ai.request.model": record.upstream_model}
        span = self._tracer.start_span(
            f"{operation} {record.upstream_model}",
            set_span_in_context(request),
            SpanKind.CLIENT,
            asked | server,
            start_time=_time(trace, record.start_ms),
        )
        attempts.append(AttemptSpan(span, record, ReplyFacts(upstream.protocol), server))
        return attempts[-1]

    def add(self, traces: list[Trace]) -> None:
        """Queues the spans of a key's requests for a model, also of those that were refused."""
        for trace in traces:
            is_refusal = trace.key and trace.failed and _endpoint(trace)[0]
            if trace.requested_model is not None or is_refusal:
                self._export(trace)

    def _export(self, trace: Trace) -> None:
        request, attempts = self._spans_of(trace)
        del self._open[trace.id]
        operation, id_prefix = _endpoint(trace)
        for attempt in attempts:
            attempt.end(trace, operation == "chat")
        self._export_tools(trace, request)
        attributes = {
            "gen_ai.request.stream": trace.stream or None,
            "gen_ai.response.model": trace.model,
            **_tokens(trace.usage),
            "http.request.method": "GET" if trace.method == "WS" else trace.method,
            "http.response.status_code": trace.status,
            "url.path": trace.path,
            "respgate.trace_id": trace.id,
            "respgate.team": trace.team,
            "respgate.app": trace.app_name,
            "respgate.cost": trace.cost,
        }
        if attempts:
            attributes |= (last := attempts[-1]).server
            if trace.model and id_prefix:
                own_id = id_prefix + trace.id
                attributes["gen_ai.response.id"] = last.facts.id if last.is_direct else own_id
                reasons = ["error"] if trace.failed else last.finish_reasons()
                attributes["gen_ai.response.finish_reasons"] = reasons
        _end(request, _time(trace, trace.total_ms), trace.outcome, attributes)

    def _export_tools(self, trace: Trace, request: Span) -> None:
        for call in trace.tool_calls:
            span = self._tracer.start_span(
                f"execute_tool {call.name}",
                set_span_in_context(request),
                attributes={"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": call.name},
                start_time=_time(trace, call.start_ms),
            )
            _end(span, _time(trace, call.start_ms + call.duration_ms), call.outcome, {})

    def close(self) -> None:
        """Sends what is queued, and stops."""
        self._provider.shutdown()

"""A Messages or Chat request on its way to a route: direct if the protocols match, else through
Responses, so that it gets the codec's profiles and repairs."""

import abc
import contextlib
import functools
import re
from collections.abc import Awaitable, Callable
from typing import Any, ClassVar, Generic, TypeVar, TypeVarTuple

from respgate.codec import engine
from respgate.codec.dialect import Plan
from respgate.codec.interface import Reply, Sealer
from respgate.codec.limits import TOO_MANY_VALUES
from respgate.codec.refusal import Refusal
from respgate.gateway import request_work
from respgate.gateway.access.ownership import check_ids, ids_in
from respgate.gateway.access.pricing import Terms
from respgate.gateway.attempt import UpstreamRequest
from respgate.gateway.clients.adapter import Adapter, Writer
from respgate.gateway.clients.direct import DirectReply, Seals, Splice
from respgate.gateway.clients.direct_effort import refuses_tool_choice
from respgate.gateway.clients.errors import field_name
from respgate.gateway.clients.pivot import Pivot
from respgate.gateway.clients.request import ClientRequest
from respgate.gateway.clients.responses import Fitting, convert_for_route
from respgate.gateway.clients.stop_sequences import StopReport
from respgate.gateway.context import RequestContext
from respgate.gateway.offload import MOST_ON_LOOP, offload_if_costly
from respgate.gateway.request_work import IN_PYTHON
from respgate.gateway.routing import block_binding, vertex
from respgate.gateway.routing.failures import Failure
from respgate.gateway.routing.route import Route
from respgate.gateway.tools.rounds import Rounds
from respgate.telemetry.trace import Trace

T = TypeVar("T")
Args = TypeVarTuple("Args")
R = TypeVar("R", bound=ClientRequest)
# Given a route and its finished reply, returns the work of storing what later requests need.
StateSaver = Callable[[Route, Reply], Awaitable[None] | None]

_CALL_ID_FITS = {
    "short": re.compile(r".{1,40}").fullmatch,
    "nine": re.compile(r"[A-Za-z0-9]{9}").fullmatch,
    "plain": re.compile(r"[A-Za-z0-9_-]+").fullmatch,
}
_CONVERSATION = ("messages", "system", "tools")


class ClientTranslator(abc.ABC, Generic[R]):
    """What the two client protocols share. Each supplies its own conversions."""

    request_class: ClassVar[type[ClientRequest]]
    request_headers: ClassVar[tuple[str, ...]]  # passed on to a route of the client's protocol
    response_headers: ClassVar[tuple[str, ...]]  # and passed back from one

    def __init__(self, ctx: RequestContext, request: R) -> None:
        self.model = request.model
        self.stream = request.stream
        self.rounds: Rounds | None = None  # if the gateway may have a tool to run or to replay
        self._adapter: Adapter | None = None
        self._ctx = ctx
        self._request = request
        self._keeps_reasoning = True
        self._fitting = Fitting(ctx)

    async def translate(self, route: Route) -> UpstreamRequest:
        translated, request = await self._by_best_path(route), self._request
        if request_work.cost_of(IN_PYTHON, request) <= MOST_ON_LOOP:
            # Freed while they are in the CPU's cache, they cost an agent's turn 6 to 8% less.
            request.forget_messages()
        return translated

    async def _by_best_path(self, route: Route) -> UpstreamRequest:
        if route.dialect.protocol != self._request.protocol or self._needs_pivot(route):
            return await self._through_responses(route)
        cost = len(self._request.facts.call_ids) * IN_PYTHON.time
        if await offload_if_costly(cost, self._needs_repair, route):
            # A refusal means that it uses what only its own protocol has, so the upstream decides.
            with contextlib.suppress(Refusal):
                return await self._through_responses(route)
        return await self._direct(route)

    async def repair(self, failure: Failure) -> bool:
        is_repairable = (
            failure.rejects_signature and self._keeps_reasoning and self._has_reasoning()
        )
        self._keeps_reasoning &= not is_repairable
        return is_repairable or await self._fitting.repair(failure)

    def _needs_pivot(self, route: Route) -> bool:
        """Whether a route of the client's own protocol cannot take the request as it is."""
        streams_only = route.dialect.quirks.always_stream and not self._request.stream
        hints = self._request.facts.document_hints
        needs_text = bool(hints) and not hints.issubset(self._fitting.documents.taken_by(route))
        return streams_only or needs_text or self._request.facts.names_uploads

    def _needs_repair(self, route: Route) -> bool:
        """Whether its history or forced call would be refused, as after a change of model."""
        facts, quirks = self._request.facts, route.dialect.quirks
        fits = _CALL_ID_FITS.get(quirks.call_ids)
        return bool(
            not facts.is_paired
            or fits
            and not all(map(fits, facts.call_ids))
            or facts.has_media
            and quirks.text_only
            or facts.has_late_system
            and quirks.late_system == "user"
            or refuses_tool_choice(self._request, quirks)
        )

    async def _through_responses(self, route: Route) -> UpstreamRequest:
        ctx, request, protocol = self._ctx, self._request, self._request.protocol
        await self._prepare(route, is_direct=False)
        pivot = Pivot(request, route, self._keeps_reasoning)
        await self._run(self._convert, pivot, route)
        try:
            text = await self._run(pivot.encode)
            if request.size > MOST_ON_LOOP:  # beside the copies made by decoding in steps
                ctx.memory.add(len(text))
            parsed = await request_work.parse_responses(ctx.memory, text)
            convert = (
                self.rounds.convert if self.rounds else functools.partial(convert_for_route, ctx)
            )
            converted, inner = await convert(
                parsed, route, Plan(request.stream, groups_deltas=True), self._fitting
            )
        except Refusal as refusal:
            if refusal.code == TOO_MANY_VALUES:
                refusal.problem += " once it is translated for this model"
            refusal.param = field_name(protocol, pivot.origin_of(refusal.param))
            raise
        body = converted.body
        if pivot.stops:
            body = await offload_if_costly(len(body) // 4, pivot.with_stops, body)
        # Only Messages tells its client which sequence it was.
        is_reported = protocol == "messages" and body is not converted.body
        converted.body = body
        dropped = (field_name(protocol, name) for name in ctx.trace.dropped)
        ctx.trace.dropped = [*dict.fromkeys((*pivot.dropped, *dropped))]
        ctx.trace.repaired = [*pivot.repaired, *ctx.trace.repaired]
        estimate = converted.terms.input_tokens
        if not (self._adapter and self.rounds and self.rounds.has_begun):  # one serves all rounds
            self._adapter = Adapter(
                inner,
                self._writer(route, estimate),
                request.stream,
                pivot.stops,
                request.facts.call_ids,
                ctx.trace.id,
                estimate,
                StopReport(pivot.stops) if is_reported else None,
            )
        converted.reply = self._adapter
        return converted

    async def _direct(self, route: Route) -> UpstreamRequest:
        ctx, request, upstream = self._ctx, self._request, route.upstream
        if self.rounds:
            self.rounds.is_looping = False
        await self._prepare(route, is_direct=True)
        seals = Seals(ctx.caller.sealer, route)
        passed = {n: request.headers[n] for n in self.request_headers if n in request.headers}
        edit, body, objects = await self._run(self._spliced, route, seals, passed)
        if len(body) > request.size:
            ctx.memory.add(len(body) - request.size)
        await check_ids(objects, ctx.caller, upstream.settings, ctx.gateway.store)
        ctx.trace.dropped, ctx.trace.repaired = edit.dropped, edit.repaired
        if request.facts.document_hints:
            self._fitting.documents.note_sent(route)
        if edit.adds_block_binding:
            passed = block_binding.with_beta(passed)
        head = upstream.head_with(passed)
        if upstream.endpoint.raw_predict:
            head = vertex.model_head(head, route.model, request.stream)
        reply = self._direct_reply(route, seals)
        if self._expects_plain_reply():
            writer, sealer = self._writer(route, request.estimate), ctx.caller.sealer
            reply.make_adapter = functools.partial(
                _adapter, route, sealer, ctx.trace, writer, request.stream, request.estimate
            )
        headers = self.response_headers, tuple(passed.values())
        return UpstreamRequest(
            route, head, body, reply, self._terms(edit), *headers, is_direct=True
        )

    def _spliced(
        self, route: Route, seals: Seals, passed: dict[str, str]
    ) -> tuple[Splice, bytes, set[str]]:
        """The changes, the upstream's body, and the objects in its account that it names."""
        request = self._request
        edit = Splice(request, route)
        self._splice(edit, route, seals)
        if route.upstream.endpoint.raw_predict:
            del edit.members["model"]
            edit.members["anthropic_version"] = vertex.version(route.upstream.head_with(passed))
        names = (
            n for n in request.root if request.facts.may_name_objects or n not in _CONVERSATION
        )
        objects = ids_in({name: request.field(name, Any)} for name in names)
        return edit, edit.encode(), objects

    def _run(self, work: Callable[[*Args], T], *args: *Args) -> Awaitable[T]:
        return request_work.run(self._ctx.memory, IN_PYTHON, self._request, work, *args)

    async def _prepare(self, route: Route, is_direct: bool) -> None:
        """Fetches whatever the conversion will need."""

    def state_saver(self) -> StateSaver | None:
        """For a client that may not send reasoning back. It does not hold the request."""
        return None

    @abc.abstractmethod
    def _has_reasoning(self) -> bool: ...

    @abc.abstractmethod
    def _convert(self, pivot: Pivot, route: Route) -> None: ...

    @abc.abstractmethod
    def _writer(self, route: Route, input_tokens: int) -> Writer: ...

    @abc.abstractmethod
    def _splice(self, edit: Splice, route: Route, seals: Seals) -> None: ...

    @abc.abstractmethod
    def _direct_reply(self, route: Route, seals: Seals) -> DirectReply: ...

    @abc.abstractmethod
    def _expects_plain_reply(self) -> bool:
        """Whether the reply can hold nothing that the codec would lose."""

    @abc.abstractmethod
    def _terms(self, edit: Splice) -> Terms: ...


def _adapter(
    route: Route, sealer: Sealer, trace: Trace, writer: Writer, stream: bool, input_tokens: int
) -> Adapter:
    """Reads any reply of the route. The codec makes a reader only for a request, so it gets one."""
    request = engine.parse(b'{"model":"any","input":"any"}')
    _, inner = request.convert(
        route.target, sealer, trace.id, int(trace.created_at), Plan(stream, groups_deltas=True)
    )
    return Adapter(inner, writer, stream, [], [], trace.id, input_tokens)

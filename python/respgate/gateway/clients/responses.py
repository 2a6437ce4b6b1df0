"""A Responses request on its way to a route. The codec does the converting."""

import functools
import re
import sys
from collections.abc import Awaitable, Callable
from typing import Any

from msgspec import structs

from respgate.codec.dialect import Plan
from respgate.codec.interface import Request, ResponsesReply
from respgate.codec.schema_repairs import SchemaRepairs, memory_for
from respgate.gateway import large_json, request_work
from respgate.gateway.access.ownership import check_ids, ids_in
from respgate.gateway.access.pricing import Terms
from respgate.gateway.attempt import UpstreamRequest
from respgate.gateway.context import RequestContext
from respgate.gateway.history import rewrites
from respgate.gateway.history.attachments import resolve_attachments
from respgate.gateway.history.documents import Documents
from respgate.gateway.history.truncation import Truncation
from respgate.gateway.memory import TINY
from respgate.gateway.offload import offload, offload_if_costly
from respgate.gateway.request_work import IN_ENGINE, IN_PYTHON
from respgate.gateway.routing import block_binding, vertex
from respgate.gateway.routing.failures import Failure
from respgate.gateway.routing.route import Route

# `convert_for_route` for one request, or what takes its place where that has hosted tools.
Convert = Callable[
    [Request, Route, Plan, "Fitting"], Awaitable[tuple[UpstreamRequest, ResponsesReply]]
]

_CALL_DONE = re.compile(
    rb"event: response\.(?:function_call_arguments\.done\n|custom_tool_call_input\.done\n"
    rb"|shell_call_command\.done\n"
    rb'|output_item\.done\n[^\n]*?"type": ?"\w+_call")'
)


class Fitting:
    """What one request's attempts have shown of the files and the length that routes take."""

    def __init__(self, ctx: RequestContext) -> None:
        self._ctx = ctx

    @functools.cached_property
    def documents(self) -> Documents:
        return Documents(self._ctx)

    @functools.cached_property
    def truncation(self) -> Truncation:
        return Truncation(self._ctx.memory)

    async def repair(self, failure: Failure) -> bool:
        """Whether the same route may take what it will now be sent."""
        if failure.code == "context_length_exceeded":
            return await self.truncation.tighten()
        return self.documents.repair(failure)


async def convert_for_route(
    ctx: RequestContext,
    request: Request,
    route: Route,
    plan: Plan,
    fitting: Fitting,
    id_suffix: str = "",
) -> tuple[UpstreamRequest, ResponsesReply]:
    """Fits the request to the route, converts it, and notes in the trace what that changed.

    `id_suffix` keeps the ids of one reply's items apart from those of another in the same response.
    """
    trace, input_tokens = ctx.trace, request.estimate
    dropped: list[str] = []
    repaired: list[str] = []
    if request.has_files:
        request, dropped, repaired = await fitting.documents.as_text(request, route)
    if request.has_references:
        parts = await resolve_attachments(request, route, ctx)
        size = request.size + sum(map(len, parts))
        items = await offload_if_costly(size, request.items, parts)
        del parts
        request = await request_work.with_items(ctx.memory, request, items)
        del items
    input_tokens = max(input_tokens, request.estimate)
    if (
        request.truncates
        and (fitted := await fitting.truncation.fit(request, route)) is not request
    ):
        request, input_tokens = fitted, fitted.estimate
        dropped.append("input.oldest_items")
        repaired.append("truncated")
    if room := route.output_room(input_tokens):
        plan = structs.replace(plan, output_room=room)
    body, reply, lost = await _convert(ctx, request, route, plan, trace.id + id_suffix)
    if len(body) > request.size + TINY:
        ctx.memory.add(len(body) - request.size)
    trace.dropped, trace.repaired = reply.dropped + lost + dropped, reply.repaired + repaired
    if reply.has_opaque:
        named, size = await request_work.run(ctx.memory, IN_PYTHON, request, _read_opaque, reply)
        ctx.memory.hold("opaque", size)  # the reply keeps them
        await check_ids(named, ctx.caller, route.upstream.settings, ctx.gateway.store)
    tier = None if "service_tier" in trace.dropped else request.service_tier
    upstream, ttl = route.upstream, request.cache_ttl
    if ttl == "12h" and not upstream.traits.is_native and ttl not in route.dialect.cache_ttls:
        ttl = ""  # it was dropped
    terms = Terms(input_tokens, reply.output_limit, tier, ttl)
    is_bound = block_binding.applies(route.dialect.quirks)
    head = upstream.head_with(block_binding.with_beta({})) if is_bound else upstream.head
    if upstream.endpoint.raw_predict:
        stream = plan.stream or route.dialect.quirks.always_stream
        head = vertex.model_head(head, route.model, stream)
        body = await offload_if_costly(
            len(body) // 4, vertex.with_version_for_model, body, head, route.dialect
        )
    return UpstreamRequest(route, head, body, reply, terms), reply


async def _convert(
    ctx: RequestContext, request: Request, route: Route, plan: Plan, id_stem: str
) -> tuple[bytes, ResponsesReply, list[str]]:
    """Also returns what its schemas lost.

    Those that are not in the cache are repaired on a thread, in a second conversion.
    """
    trace, quirks = ctx.trace, route.dialect.quirks
    arguments = route.target, ctx.caller.sealer, id_stem, int(trace.created_at)
    if request.size <= TINY and quirks.schemas == "any":
        return *request.convert(*arguments, plan), []
    convert = functools.partial(request.convert, *arguments)
    if quirks.schemas == "any":
        return *await request_work.run(ctx.memory, IN_ENGINE, request, convert, plan), []
    repairs = SchemaRepairs(quirks, cached_only=True)
    plan = structs.replace(plan, repair=repairs.repair)
    converted = await request_work.run(ctx.memory, IN_ENGINE, request, convert, plan)
    if not repairs.missed:
        return *converted, repairs.dropped
    del converted
    needed = await offload(memory_for, repairs.missed) + request_work.working(IN_ENGINE, request)
    repairs = SchemaRepairs(quirks)
    plan = structs.replace(plan, repair=repairs.repair)
    return *await request_work.on_thread(ctx.memory, needed, convert, plan), repairs.dropped


def _read_opaque(reply: ResponsesReply) -> tuple[set[str], int]:
    """The objects that its opaque values name, and the memory that those values take."""
    opaque = reply.opaque
    named = ids_in(large_json.decode(value, Any, "") for value in opaque)
    return named, sum(map(sys.getsizeof, opaque))


class ResponsesTranslator:
    """Converts a request for each route that is tried. `reply` reads the latest one's answer."""

    def __init__(
        self, ctx: RequestContext, request: Request, plan: Plan, convert: Convert | None = None
    ) -> None:
        self.model = request.model
        self.uses_hosted_tools = False
        self._ctx = ctx
        self._request = request
        self._plan = plan
        self._fitting = Fitting(ctx)
        self._convert = convert or functools.partial(convert_for_route, ctx)
        self._reply: ResponsesReply | None = None
        self._given_up: list[str] = []  # what `repair` has left out

    @property
    def reply(self) -> ResponsesReply:
        assert self._reply, "nothing has been translated"
        return self._reply

    async def translate(self, route: Route) -> UpstreamRequest:
        converted, self._reply = await self._convert(
            self._request, route, self._plan, self._fitting
        )
        self.uses_hosted_tools |= self._reply.has_opaque
        if self._given_up:
            trace = self._ctx.trace
            trace.dropped = [*dict.fromkeys((*trace.dropped, *self._given_up))]
        return converted

    async def repair(self, failure: Failure) -> bool:
        if failure.rejects_signature:
            rewrite, loss = rewrites.without_reasoning, "input.reasoning"
        elif failure.code == "context_length_exceeded" and self._request.compacts:
            # Codex cannot recover from a compaction that overflows.
            rewrite, loss = rewrites.with_shorter_results, "input.oldest_tool_results"
        else:
            return await self._fitting.repair(failure)
        request = self._request
        repaired = await request_work.run(self._ctx.memory, IN_PYTHON, request, rewrite, request)
        if repaired:
            self._request = repaired
            self._given_up.append(loss)
        return bool(repaired)


def split_at_calls(events: bytes) -> tuple[bytes, bytes]:
    """The events before the first that hands over a call, and the rest."""
    if events.rfind(b"_call") < 0:  # four times as quick as `find`
        return events, b""
    first_done = events.find(b".done\n")  # the pattern takes 0.5 µs to pass over each delta
    found = first_done >= 0 and _CALL_DONE.search(events, events.rfind(b"\n", 0, first_done) + 1)
    return (events[: found.start()], events[found.start() :]) if found else (events, b"")

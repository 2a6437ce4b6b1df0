"""A Responses request on its way to a route. The codec does the converting."""

import re

import msgspec

from respgate.codec.dialect import Plan
from respgate.codec.interface import Request, ResponsesReply
from respgate.gateway.access.ownership import check_ids
from respgate.gateway.access.pricing import Terms
from respgate.gateway.attempt import UpstreamRequest
from respgate.gateway.context import RequestContext
from respgate.gateway.history import rewrites
from respgate.gateway.history.attachments import resolve_attachments
from respgate.gateway.offload import offload_if_costly
from respgate.gateway.routing.failures import Failure
from respgate.gateway.routing.route import Route

_CALL_DONE = re.compile(
    rb"event: response\.(?:function_call_arguments\.done\n|custom_tool_call_input\.done\n"
    rb'|output_item\.done\n[^\n]*?"type": ?"\w+_call")'
)


async def convert_for_route(
    ctx: RequestContext, request: Request, route: Route, plan: Plan
) -> tuple[UpstreamRequest, ResponsesReply]:
    """Resolves the request's files, converts it, and notes in the trace what that changed."""
    trace, input_tokens = ctx.trace, request.estimate
    if request.references:
        parts = await resolve_attachments(request, route, ctx.caller, ctx.gateway)
        size = request.size + sum(map(len, parts))
        items = await offload_if_costly(size, request.items, parts)
        request = await offload_if_costly(size, request.with_items, items)
    arguments = route.target, ctx.caller.sealer, trace.id, int(trace.created_at), plan
    body, reply = await offload_if_costly(request.size, request.convert, *arguments)
    trace.dropped, trace.repaired = reply.dropped, reply.repaired
    if opaque := reply.opaque:
        values = [msgspec.json.decode(value) for value in opaque]
        await check_ids(values, ctx.caller, route.upstream.settings, ctx.gateway.store)
    tier = None if "service_tier" in trace.dropped else request.service_tier
    terms = Terms(max(input_tokens, request.estimate), reply.output_limit, tier, request.cache_ttl)
    return UpstreamRequest(route, route.upstream.head, body, reply, terms), reply


class ResponsesTranslator:
    """Converts a request for each route that is tried. `reply` reads the latest one's answer."""

    def __init__(self, ctx: RequestContext, request: Request, plan: Plan) -> None:
        self.model = request.model
        self.uses_hosted_tools = False
        self._ctx = ctx
        self._request = request
        self._plan = plan
        self._reply: ResponsesReply | None = None
        self._given_up: list[str] = []  # what `repair` has left out

    @property
    def reply(self) -> ResponsesReply:
        assert self._reply, "nothing has been translated"
        return self._reply

    async def translate(self, route: Route) -> UpstreamRequest:
        converted, self._reply = await convert_for_route(
            self._ctx, self._request, route, self._plan
        )
        self.uses_hosted_tools |= bool(self._reply.opaque)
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
            return False
        repaired = await offload_if_costly(self._request.size, rewrite, self._request)
        if repaired:
            self._request = repaired
            self._given_up.append(loss)
        return bool(repaired)


def split_at_calls(events: bytes) -> tuple[bytes, bytes]:
    """The events before the first that hands over a call, and the rest."""
    found = _CALL_DONE.search(events)
    return (events[: found.start()], events[found.start() :]) if found else (events, b"")

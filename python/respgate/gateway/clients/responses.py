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
from respgate.gateway.offload import offload_if_large
from respgate.gateway.routing.failures import Failure
from respgate.gateway.routing.route import Route

_CALL_DONE = re.compile(
    rb"event: response\.(?:function_call_arguments\.done\n|custom_tool_call_input\.done\n"
    rb'|output_item\.done\n[^\n]*?"type": ?"\w+_call")'
)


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
        ctx, request, trace = self._ctx, self._request, self._ctx.trace
        input_tokens = request.estimate
        if request.references:
            request = await self._with_attachments(route)
        arguments = route.target, ctx.caller.sealer, trace.id, int(trace.created_at), self._plan
        body, reply = await offload_if_large(request.size, request.convert, *arguments)
        self._reply = reply
        trace.dropped, trace.repaired = reply.dropped, reply.repaired
        if self._given_up:
            trace.dropped = [*dict.fromkeys((*trace.dropped, *self._given_up))]
        if opaque := reply.opaque:
            self.uses_hosted_tools = True
            values = [msgspec.json.decode(value) for value in opaque]
            await check_ids(values, ctx.caller, route.upstream.settings, ctx.gateway.store)
        tier = None if "service_tier" in trace.dropped else request.service_tier
        terms = Terms(
            max(input_tokens, request.estimate), reply.output_limit, tier, request.cache_ttl
        )
        return UpstreamRequest(route, route.upstream.head, body, reply, terms)

    async def _with_attachments(self, route: Route) -> Request:
        request = self._request
        parts = await resolve_attachments(request, route, self._ctx.caller, self._ctx.gateway)
        size = request.size + sum(map(len, parts))
        items = await offload_if_large(size, request.items, parts)
        return await offload_if_large(size, request.with_items, items)

    async def repair(self, failure: Failure) -> bool:
        if failure.rejects_signature:
            rewrite, loss = rewrites.without_reasoning, "input.reasoning"
        elif failure.code == "context_length_exceeded" and self._request.compacts:
            # Codex cannot recover from a compaction that overflows.
            rewrite, loss = rewrites.with_shorter_results, "input.oldest_tool_results"
        else:
            return False
        repaired = await offload_if_large(self._request.size, rewrite, self._request)
        if repaired:
            self._request = repaired
            self._given_up.append(loss)
        return bool(repaired)


def split_at_calls(events: bytes) -> tuple[bytes, bytes]:
    """The events before the first that hands over a call, and the rest."""
    found = _CALL_DONE.search(events)
    return (events[: found.start()], events[found.start() :]) if found else (events, b"")

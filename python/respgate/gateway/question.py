"""A Responses request as the relay puts it to a route."""

import msgspec

from respgate.codec.dialect import Plan
from respgate.codec.interface import Reply, Request
from respgate.gateway import rewrites
from respgate.gateway.attachments import attach
from respgate.gateway.failures import Failure
from respgate.gateway.offload import sized
from respgate.gateway.pricing import Terms
from respgate.gateway.routes import Route
from respgate.gateway.shared_account import check_ids
from respgate.gateway.turn import Turn
from respgate.upstream.connection import Endpoint


class ResponsesQuestion:
    reply: Reply  # of the latest attempt
    uses_hosted_tools = False
    _dropped: tuple[str, ...] = ()

    def __init__(self, turn: Turn, request: Request, plan: Plan, aloud: bool = True) -> None:
        self.aloud = aloud
        self.model = request.model
        self._turn = turn
        self._request = request
        self._plan = plan

    async def write(self, route: Route) -> tuple[Endpoint, bytes, Reply]:
        turn, request, trace = self._turn, self._request, self._turn.trace
        if request.links:
            replacements = await attach(request, route, turn)
            size = request.size + sum(map(len, replacements))
            request = await sized(
                size, request.with_items, await sized(size, request.items, replacements)
            )
        arguments = route.target, turn.caller.sealer, trace.id, int(trace.created_at), self._plan
        body, reply = await sized(request.size, request.convert, *arguments)
        self.reply = reply
        trace.dropped, trace.repaired, opaque = reply.notes
        if self._dropped:
            trace.dropped = [*dict.fromkeys((*trace.dropped, *self._dropped))]
        tier = None if "service_tier" in trace.dropped else request.service_tier
        turn.terms = Terms(request.estimate, reply.output_limit, tier, request.cache_ttl)
        if opaque:
            self.uses_hosted_tools = True
            await check_ids([*map(msgspec.json.decode, opaque)], turn, route.upstream)
        return route.upstream.endpoint, body, reply

    async def amend(self, failure: Failure) -> bool:
        if failure.bad_signature:
            rewrite, loss = rewrites.without_reasoning, "input.reasoning"
        elif failure.code == "context_length_exceeded" and self._request.compacts:
            # Codex cannot recover from a compaction that overflows.
            rewrite, loss = rewrites.with_shorter_results, "input.oldest_tool_results"
        else:
            return False
        amended = await sized(self._request.size, rewrite, self._request)
        if amended:
            self._request, self._dropped = amended, (*self._dropped, loss)
        return bool(amended)

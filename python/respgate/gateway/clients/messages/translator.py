"""A Messages client's request, for any route. Signed reasoning rides, sealed, in `signature`."""

import functools
from collections.abc import Awaitable

from respgate.codec.interface import Reply
from respgate.codec.json import Object, text_of
from respgate.gateway.access.ownership import claim_ids
from respgate.gateway.access.pricing import Terms
from respgate.gateway.clients.adapter import Writer
from respgate.gateway.clients.direct import DirectReply, Seals, Splice
from respgate.gateway.clients.messages.direct import MessagesDirectReply, splice
from respgate.gateway.clients.messages.request import THINKING_BLOCKS, MessagesRequest
from respgate.gateway.clients.messages.to_responses import Converter
from respgate.gateway.clients.messages.writer import StreamWriter, WholeWriter
from respgate.gateway.clients.pivot import Pivot
from respgate.gateway.clients.translator import ClientTranslator, StateSaver
from respgate.gateway.context import RequestContext
from respgate.gateway.routing.route import Route
from respgate.gateway.tools.history import is_own_id
from respgate.gateway.tools.rounds import Rounds


class MessagesTranslator(ClientTranslator[MessagesRequest]):
    """For `/v1/messages` and `/v1/messages/count_tokens`."""

    request_class = MessagesRequest
    request_headers = ("anthropic-version", "anthropic-beta")
    response_headers = ("request-id",)

    def __init__(self, ctx: RequestContext, request: MessagesRequest) -> None:
        super().__init__(ctx, request)
        self._searches = bool(ctx.gateway.search) and any(t.is_search for t in request.tools)
        if self._searches or ctx.gateway.search and request.search_ids:
            self.rounds = Rounds(ctx)

    def _needs_pivot(self, route: Route) -> bool:
        """Also if the gateway is to search, or has: Anthropic refuses another's results."""
        has_begun = self.rounds and self.rounds.has_begun
        return (
            super()._needs_pivot(route)
            or self._searches
            and (has_begun or not route.dialect.quirks.hosted_tools)
            or any(map(is_own_id, self._request.search_ids))
        )

    def _needs_repair(self, route: Route) -> bool:
        """Also if it asks for a schema to be enforced, or for a kind of thinking, in vain."""
        request, quirks = self._request, route.dialect.quirks
        return (
            super()._needs_repair(route)
            or "thinking.adaptive" in quirks.rejects
            and text_of(request.setting("thinking"), "type") == "adaptive"
            or not quirks.strict_tools
            and any(tool.strict for tool in request.tools)
            or quirks.structured_output == "prompt"
            and bool((request.field("output_config", Object) or {}).get("format"))
        )

    def _has_reasoning(self) -> bool:
        messages = self._request.messages
        return any(block.type in THINKING_BLOCKS for m in messages for block in m.blocks)

    def _convert(self, pivot: Pivot, route: Route) -> None:
        is_own = route.dialect.protocol == "messages"
        seals = Seals(self._ctx.caller.sealer, route) if is_own else None
        Converter(self._request, pivot, seals, can_search=bool(self.rounds)).convert()

    def _writer(self, route: Route, input_tokens: int) -> Writer:
        shows_thinking = text_of(self._request.field("thinking", Object), "display") != "omitted"
        if self._request.stream:
            return StreamWriter(self._ctx.trace.id, route.name, input_tokens, shows_thinking)
        return WholeWriter(self._ctx.trace.id, route.name, shows_thinking)

    def _splice(self, edit: Splice, route: Route, seals: Seals) -> None:
        splice(self._request, edit, seals, self._keeps_reasoning)

    def _direct_reply(self, route: Route, seals: Seals) -> DirectReply:
        return MessagesDirectReply(route.name, self._request.stream, seals)

    def _expects_plain_reply(self) -> bool:
        return not (self._request.facts.may_name_objects or "mcp_servers" in self._request.root)

    def _terms(self, edit: Splice) -> Terms:
        request = self._request
        speed = request.field("speed", str) if "speed" in edit.members else None
        return Terms(request.estimate, edit.output_limit, speed, edit.cache_ttl)

    def state_saver(self) -> StateSaver | None:
        """Reasoning needs no keeping here, but the ids of what server tools make do."""
        return (
            functools.partial(_claim, self._ctx) if self._request.facts.may_name_objects else None
        )


def _claim(ctx: RequestContext, _: Route, reply: Reply) -> Awaitable[None] | None:
    if isinstance(reply, MessagesDirectReply) and (output := reply.hosted_output()):
        return claim_ids(output, ctx.trace.id, ctx.caller, ctx.gateway.store)
    return None

"""A Chat client's request, for any route.

Chat clients drop the fields that they do not know, so the reasoning behind a call is also stored
under the call's id, and restored from there.
"""

import functools
import hashlib
from collections.abc import Awaitable

from respgate.codec.interface import Reply
from respgate.errors import Unavailable
from respgate.gateway.access.pricing import Terms
from respgate.gateway.attempt import Attempt
from respgate.gateway.clients.adapter import Adapter, Writer
from respgate.gateway.clients.chat.direct import ChatDirectReply, splice
from respgate.gateway.clients.chat.request import ChatRequest
from respgate.gateway.clients.chat.to_responses import Converter, flat_custom_tools
from respgate.gateway.clients.chat.writer import StreamWriter, WholeWriter
from respgate.gateway.clients.direct import Seals, Splice
from respgate.gateway.clients.pivot import Pivot
from respgate.gateway.clients.request import is_given
from respgate.gateway.clients.translator import ClientTranslator, ReasoningKeeper
from respgate.gateway.context import RequestContext
from respgate.gateway.routing.route import Route
from respgate.ids import is_plausible

_RANDOM_ID_CHARS = 20


def _storage_key(call_id: str, opening: str) -> str:
    """Some servers number their calls, and such an id is unique only within its conversation."""
    if len(call_id) >= _RANDOM_ID_CHARS and ":" not in call_id and is_plausible(call_id):
        return call_id
    return hashlib.sha256(f"{call_id}\n{opening}".encode()).hexdigest()


class ChatTranslator(ClientTranslator[ChatRequest]):
    """For `/v1/chat/completions`."""

    request_class = ChatRequest
    request_headers = ()
    response_headers = ("x-request-id",)

    def __init__(self, ctx: RequestContext, request: ChatRequest) -> None:
        super().__init__(ctx, request)
        self._kept: dict[str, list[str]] = {}
        self._has_looked = False

    def _needs_pivot(self, route: Route) -> bool:
        request = self._request
        is_cursor = request.is_responses_body or any(tool.name for tool in request.tools)
        return is_cursor or super()._needs_pivot(route)

    async def _prepare(self, route: Route, is_direct: bool) -> None:
        ctx, request = self._ctx, self._request
        if self._has_looked or not (
            request.facts.call_ids and ctx.gateway.config.storage.responses
        ):
            return
        # Most Chat routes need nothing back, and are spared the look-up.
        if is_direct and not (route.returns_reasoning or self._carries_signatures()):
            return
        self._has_looked = True
        opening = request.opening()
        ids = {_storage_key(call_id, opening): call_id for call_id in request.facts.call_ids}
        try:
            found = await ctx.gateway.store.reasoning.find(ctx.caller.name, [*ids])
        except Unavailable:
            ctx.trace.warn("reasoning_not_restored")
        else:
            self._kept = {ids[key]: seals for key, seals in found.items()}

    def _carries_signatures(self) -> bool:
        return any(
            message.reasoning_details
            or any(is_given(call.extra_content) for call in message.tool_calls or ())
            for message in self._request.messages
            if message.role == "assistant"
        )

    def _has_reasoning(self) -> bool:
        return bool(self._kept) or self._carries_signatures()

    def _convert(self, pivot: Pivot) -> None:
        Converter(self._request, pivot, self._kept).convert()

    def _writer(self, route: Route, input_tokens: int) -> Writer:
        request, trace = self._request, self._ctx.trace
        common = trace.id, route.name, int(trace.created_at), flat_custom_tools(request)
        return (
            StreamWriter(*common, request.wants_usage) if request.stream else WholeWriter(*common)
        )

    def _splice(self, edit: Splice, route: Route, seals: Seals) -> None:
        splice(self._request, edit, route.dialect.quirks, seals, self._kept, self._keeps_reasoning)

    def _direct_reply(self, route: Route, seals: Seals) -> Reply:
        request, needs_text = self._request, route.dialect.quirks.reasoning_required
        return ChatDirectReply(
            route.name, request.stream, seals, not request.wants_usage, needs_text
        )

    def _terms(self, edit: Splice) -> Terms:
        request = self._request
        limit = request.max_tokens and request.max_tokens * (request.count("n") or 1)
        tier = request.field("service_tier", str) if "service_tier" in edit.members else None
        return Terms(request.estimate, limit, tier, edit.cache_ttl)

    def reasoning_keeper(self) -> ReasoningKeeper | None:
        if not (self._request.tools and self._ctx.gateway.config.storage.responses):
            return None
        return functools.partial(_keep, self._ctx, self._request.opening())


def _keep(ctx: RequestContext, opening: str, attempt: Attempt) -> Awaitable[None] | None:
    reply = attempt.reply
    assert isinstance(reply, Adapter | ChatDirectReply)
    if not (reply.first_call_id and (seals := reply.sealed_reasoning())):
        return None
    attempt.route.note_reasoning()
    return _store(ctx, _storage_key(reply.first_call_id, opening), seals)


async def _store(ctx: RequestContext, key: str, seals: list[str]) -> None:
    """The answer stands even if this fails: the next request then goes on without the reasoning."""
    try:
        await ctx.gateway.store.reasoning.add(ctx.caller.name, key, seals)
    except Unavailable:
        ctx.trace.warn("reasoning_not_kept")

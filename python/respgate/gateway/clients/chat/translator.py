"""A Chat client's request, for any route.

Chat clients drop the fields that they do not know, so the reasoning behind a call is also stored
under the call's id, and restored from there.
"""

import functools
import hashlib
from collections.abc import Awaitable
from typing import Any

from respgate.codec.interface import Reply
from respgate.errors import Unavailable
from respgate.gateway.access.pricing import Terms
from respgate.gateway.clients.adapter import Adapter, Writer
from respgate.gateway.clients.chat.direct import ChatDirectReply, splice
from respgate.gateway.clients.chat.request import ChatRequest
from respgate.gateway.clients.chat.to_responses import Converter, flat_custom_tools
from respgate.gateway.clients.chat.writer import StreamWriter, WholeWriter
from respgate.gateway.clients.direct import DirectReply, Seals, Splice
from respgate.gateway.clients.pivot import Pivot
from respgate.gateway.clients.translator import ClientTranslator, StateSaver
from respgate.gateway.context import RequestContext
from respgate.gateway.memory import BODY_COPIES
from respgate.gateway.offload import offload_if_costly
from respgate.gateway.routing.failures import Failure
from respgate.gateway.routing.route import Route
from respgate.ids import is_plausible

_RANDOM_ID_CHARS = 20
_SEAL_COPIES = 1 + BODY_COPIES  # as loaded, and as part of a request
_KEY_COST = 2000  # in bytes of plain text


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _storage_key(call_id: str, conversation: str, earlier_uses: int) -> str:
    """Some servers number their calls, even afresh in each turn, so such an id needs more."""
    if len(call_id) >= _RANDOM_ID_CHARS and ":" not in call_id and is_plausible(call_id):
        return call_id
    return _digest(f"{conversation} {earlier_uses} {call_id}")


def _positions_by_key(request: ChatRequest) -> dict[str, int]:
    """For each call's storage key, the position of its message."""
    conversation = _digest(request.opening())
    positions: dict[str, int] = {}
    uses: dict[str, int] = {}
    for call_id, position in zip(request.facts.call_ids, request.positions_of_calls(), strict=True):
        uses[call_id] = earlier = uses.get(call_id, -1) + 1
        positions[_storage_key(call_id, conversation, earlier)] = position
    return positions


class ChatTranslator(ClientTranslator[ChatRequest]):
    """For `/v1/chat/completions`."""

    request_class = ChatRequest
    request_headers = ()
    response_headers = ("x-request-id",)

    def __init__(self, ctx: RequestContext, request: ChatRequest) -> None:
        super().__init__(ctx, request)
        self._kept: dict[int, list[str]] = {}  # by the position of the call's message
        self._has_looked = False

    def _needs_pivot(self, route: Route) -> bool:
        request = self._request
        is_cursor = request.is_responses_body or any(tool.name for tool in request.tools)
        return is_cursor or super()._needs_pivot(route)

    async def repair(self, failure: Failure) -> bool:
        # Only another worker may know that this route wants its signatures back.
        if failure.rejects_signature and not self._has_looked:
            await self._look_up()
            if self._kept:
                return True
        return await super().repair(failure)

    async def _prepare(self, route: Route, is_direct: bool) -> None:
        if self._has_looked or not self._request.facts.call_ids:
            return
        # Most Chat routes need nothing back, and are spared the look-up.
        if not is_direct or route.returns_reasoning or self._request.has_signatures:
            await self._look_up()

    async def _look_up(self) -> None:
        """Finds the reasoning that was kept for the history's calls."""
        ctx, request = self._ctx, self._request
        if not ctx.gateway.config.storage.responses:
            return
        self._has_looked = True
        cost = len(request.facts.call_ids) * _KEY_COST + request.size // 4
        positions = await offload_if_costly(cost, _positions_by_key, request)
        try:
            found = await ctx.gateway.store.reasoning.find(
                ctx.caller.name, [*positions], lambda size: ctx.memory.add(size * _SEAL_COPIES)
            )
        except Unavailable:
            ctx.trace.warn("reasoning_not_restored")
        else:
            self._kept = {positions[key]: seals for key, seals in found.items()}

    def _has_reasoning(self) -> bool:
        return bool(self._kept) or self._request.has_signatures

    def _convert(self, pivot: Pivot, route: Route) -> None:
        Converter(self._request, pivot, self._kept).convert()

    def _writer(self, route: Route, input_tokens: int) -> Writer:
        request, trace = self._request, self._ctx.trace
        common = trace.id, route.name, int(trace.created_at), flat_custom_tools(request)
        return (
            StreamWriter(*common, request.wants_usage) if request.stream else WholeWriter(*common)
        )

    def _splice(self, edit: Splice, route: Route, seals: Seals) -> None:
        splice(self._request, edit, route.dialect.quirks, seals, self._kept, self._keeps_reasoning)

    def _direct_reply(self, route: Route, seals: Seals) -> DirectReply:
        request, needs_text = self._request, route.dialect.quirks.reasoning_required
        return ChatDirectReply(
            route.name, request.stream, seals, not request.wants_usage, needs_text, request.choices
        )

    def _expects_plain_reply(self) -> bool:
        request = self._request
        has_only_functions = all(tool.type == "function" for tool in request.tools)
        wants_more = (
            request.choices > 1 or "functions" in request.root or request.field("logprobs", Any)
        )
        return has_only_functions and not wants_more

    def _terms(self, edit: Splice) -> Terms:
        request = self._request
        limit = edit.output_limit and edit.output_limit * request.choices
        tier = request.field("service_tier", str) if "service_tier" in edit.members else None
        return Terms(request.estimate, limit, tier, edit.cache_ttl)

    def state_saver(self) -> StateSaver | None:
        if not (self._request.tools and self._ctx.gateway.config.storage.responses):
            return None
        return functools.partial(
            _keep, self._ctx, self._request.opening(), self._request.facts.call_ids
        )


def _keep(
    ctx: RequestContext, opening: str, used_ids: list[str], route: Route, reply: Reply
) -> Awaitable[None] | None:
    assert isinstance(reply, Adapter | ChatDirectReply)
    if isinstance(reply, ChatDirectReply) and reply.adapter:
        reply = reply.adapter
    if not ((call_id := reply.first_call_id) and (seals := reply.sealed_reasoning())):
        return None
    route.note_reasoning()
    return _store(ctx, _storage_key(call_id, _digest(opening), used_ids.count(call_id)), seals)


async def _store(ctx: RequestContext, key: str, seals: list[str]) -> None:
    """The answer stands even if this fails: the next request then goes on without the reasoning."""
    try:
        await ctx.gateway.store.reasoning.add(ctx.caller.name, key, seals)
    except Unavailable:
        ctx.trace.warn("reasoning_not_kept")

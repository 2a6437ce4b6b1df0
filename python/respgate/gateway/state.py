"""A turn's place in a conversation: the history it continues, and the record that it leaves."""

import asyncio
from typing import Any

import msgspec

from respgate.codec.interface import Reply, Request
from respgate.codec.pure.json import text_of
from respgate.codec.words import COVERING
from respgate.errors import ApiError, invalid, not_found, too_large
from respgate.gateway import rewrites
from respgate.gateway.offload import MAX_BODY, sized
from respgate.gateway.retained import Retained
from respgate.gateway.turn import Turn
from respgate.store.responses import BrokenChain, decode_items

_EARLY_BYTES = 16 << 10
_COVERING = COVERING.encode()


class _Link(msgspec.Struct):
    type: Any = None
    id: Any = None


_LINK = msgspec.json.Decoder(_Link)


class Memory:
    """A WebSocket's last response, which can be continued without being stored."""

    def __init__(self) -> None:
        self.is_stored = False
        self.clear()

    def clear(self) -> None:
        self.response_id = ""
        self.history: list[bytes] = []


def _missing(message: str) -> ApiError:
    return ApiError(404, "previous_response_not_found", message, "previous_response_id")


def _join(*runs: bytes) -> bytes:
    return b",".join(filter(None, runs))


def _check_results(given: bytes, history: list[bytes]) -> None:
    """The socket's history is ours, so a result for no call in it is the client's mistake."""
    if b"_call_output" not in given:
        return
    results = (i for i in decode_items(given) if text_of(i, "type").endswith("_call_output"))
    unmatched = {text_of(item, "call_id") for item in results} - {""}
    for run in (given, *reversed(history)):
        if unmatched:
            calls = (i for i in decode_items(run) if text_of(i, "type").endswith("_call"))
            unmatched -= {text_of(item, "call_id") for item in calls}
    if unmatched:
        raise invalid("input", f"No tool call has the call_id '{min(unmatched)[:100]}'.")


class Record:
    """Resolves what a request refers to, and stores the response that it gets."""

    _parent: str | None = None
    _standing_orders: bytes | None = None  # what outlasts this turn's `compaction_trigger`
    _prompt: Retained | None = None  # every item that the turn builds on, if `save` may need them
    _is_trimmed = False  # a summary has replaced items that the chain still holds
    _may_summarise = False
    _given: bytes | int = b""
    _early: asyncio.Future[None] | None = None

    def __init__(self, turn: Turn, stores: bool, memory: Memory | None) -> None:
        self._turn = turn
        self._stores = stores
        self._memory = memory
        self._responses = turn.gateway.store.responses
        self._history: list[bytes] = []

    async def resolve(self, request: Request) -> Request:
        """The request with its whole history inline."""
        previous, links, memory = request.previous_response_id, request.links, self._memory
        if not (previous or links or memory or self._stores or request.covered):
            return request
        replacements = await self._dereference(links) if links else None
        given = await sized(request.size, request.items, replacements)
        history: list[bytes] = []
        if memory and previous == memory.response_id:
            history = memory.history
            memory.clear()  # a continuation that fails cannot be tried again
            await sized(len(given), _check_results, given, history)
            self._parent = previous if memory.is_stored else None
        elif previous:
            history, self._parent = await self._stored_history(previous), previous
        whole = _join(*history, given)
        if self._stores:
            self._given = given if self._parent else whole
        request, whole = await self._inline(request, whole, bool(history or replacements))
        if request.compacts:
            kept = await sized(request.size, rewrites.standing_orders_of, request)
            self._standing_orders = rewrites.joined(kept)
        if memory:
            self._history = [*history, given]
        self._may_summarise = request.compact_threshold is not None
        may_restart = (self._stores or memory) and (self._may_summarise or self._is_trimmed)
        if may_restart or self._stores and self._parent:
            self._prompt = Retained()
            await self._prompt.write(whole, self._turn.gateway.store.folder)
        return request

    async def _inline(self, request: Request, whole: bytes, differs: bool) -> tuple[Request, bytes]:
        """The request with the items of `whole` that no summary has replaced, and those items."""
        if differs and len(whole) <= MAX_BODY:
            request = await sized(len(whole), request.with_items, whole)
        if request.covered or len(whole) > MAX_BODY and _COVERING in whole:
            live = await sized(len(whole), rewrites.live_items, whole)
            whole, self._is_trimmed = live or whole, bool(live)
        if len(whole) > MAX_BODY:
            message = "The conversation is larger than 64 MB."
            raise ApiError(400, "context_length_exceeded", message, "input")
        if self._is_trimmed:
            request = await sized(len(whole), request.with_items, whole)
        return request, whole

    def let_go_of_input(self) -> None:
        """A large input is written now, so that it is not held while the answer streams."""
        if isinstance(self._given, bytes) and len(self._given) > _EARLY_BYTES:
            self._early = self._responses.save_input(self._id, self._given)
            self._early.add_done_callback(asyncio.Future.exception)  # `save` may never come
            self._given = len(self._given)

    @property
    def _id(self) -> str:
        return f"resp_{self._turn.trace.id}"

    async def _stored_history(self, previous: str) -> list[bytes]:
        try:
            history = await self._responses.history(previous, self._turn.caller.name)
        except BrokenChain as broken:
            raise _missing(
                f"'{previous}' continues '{broken}', which is no longer stored."
            ) from None
        if history is None:
            raise _missing(f"No stored response is named '{previous[:100]}'.")
        return history

    async def _dereference(self, links: list[bytes]) -> list[bytes] | None:
        """Swaps item references for their items. File parts wait until the route is known."""
        shapes = [_LINK.decode(link) for link in links]
        wanted = [str(s.id) for s in shapes if s.type in (None, "", "item_reference") and s.id]
        if not wanted:
            return None
        items = await self._responses.items(wanted, self._turn.caller.name)
        if unknown := next((name for name in wanted if name not in items), None):
            raise not_found("item", unknown, "input")
        encoded = {name: msgspec.json.encode(items[name]) for name in set(wanted)}
        if sum(len(encoded[name]) for name in wanted) > MAX_BODY:
            raise too_large("The input with its references resolved", MAX_BODY)
        return [encoded.get(str(shape.id), link) for shape, link in zip(shapes, links, strict=True)]

    async def _restart(self, output: bytes) -> bytes | None:
        """The whole history after this turn, if a summary has made it shorter than its chain."""
        if self._standing_orders is not None:
            return _join(self._standing_orders, output)
        has_summary = self._may_summarise and _COVERING in output
        if not (self._prompt and (has_summary or self._is_trimmed)):
            return None
        whole = _join(await self._prompt.read(), output)
        live = await sized(len(whole), rewrites.live_items, whole) if has_summary else None
        return live or whole

    async def save(self, reply: Reply) -> None:
        """Once this returns the response can be continued, whatever became of its ancestors."""
        turn = self._turn
        response, output = reply.snapshot()
        restart = await self._restart(output)
        if self._stores:
            if self._early:
                await self._early
            is_native = turn.route.dialect.protocol == "responses"
            item_ids = [str(item.get("id")) for item in decode_items(output)] if is_native else []
            await self._responses.save(
                self._id,
                turn.caller.name,
                self._parent,
                self._given,
                output,
                response,
                restart,
                item_ids,
            )
            if self._parent and not await self._responses.is_whole(self._parent, turn.caller.name):
                assert self._prompt
                await self._responses.detach(self._id, await self._prompt.read())
        if self._memory:
            self._memory.response_id, self._memory.is_stored = self._id, self._stores
            self._memory.history = (
                [restart] if restart else [run for run in (*self._history, output) if run]
            )

"""A request's place in a conversation: the history that it continues, and what it leaves."""

import asyncio
from typing import Any

import msgspec

from respgate.codec.interface import Request, ResponsesReply
from respgate.codec.json import text_of
from respgate.codec.vocabulary import CHECKPOINT
from respgate.errors import ApiError, invalid, not_found, too_large
from respgate.gateway.history import rewrites
from respgate.gateway.history.retained import Retained
from respgate.gateway.history.socket_history import LastResponse, SocketHistory
from respgate.gateway.offload import MAX_BODY, offload_if_costly
from respgate.store.responses import BrokenChain, decode_items
from respgate.store.store import Store

_EARLY_BYTES = 16 << 10
_CHECKPOINT = CHECKPOINT.encode()


class _Reference(msgspec.Struct):
    """The members that tell an item reference from a file part."""

    type: Any = None
    id: Any = None


_REFERENCE = msgspec.json.Decoder(_Reference)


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


class Chain:
    """Resolves what a request refers to, and stores the response that it gets."""

    def __init__(
        self,
        store: Store,
        owner: str,
        trace_id: str,
        stores: bool = False,
        socket: SocketHistory | None = None,
    ) -> None:
        self._store = store
        self._responses = store.responses
        self._owner = owner
        self._trace_id = trace_id
        self._stores = stores
        self._socket = socket
        self._history: list[bytes] = []
        self._parent: str | None = None
        self._preamble: bytes | None = None  # what outlasts this request's `compaction_trigger`
        self._prompt: Retained | None = None  # every item that it builds on, if `save` may need it
        self._is_trimmed = False  # a summary has replaced items that the chain still holds
        self._may_summarise = False
        self._given: bytes | int = b""  # the request's own items, or their size once saved
        self._early: asyncio.Future[None] | None = None

    async def resolve(self, request: Request) -> Request:
        """The request with its whole history inline."""
        previous, references, socket = (
            request.previous_response_id,
            request.references,
            self._socket,
        )
        if not (previous or references or socket or self._stores or request.has_checkpoint):
            return request
        replacements = await self._dereference(references) if references else None
        given = await offload_if_costly(request.size, request.items, replacements)
        history: list[bytes] = []
        if last := socket.take(previous) if socket else None:
            history = [*last.runs]
            await offload_if_costly(len(given), _check_results, given, history)
            self._parent = previous if last.is_stored else None
        elif previous:
            history, self._parent = await self._stored_history(previous), previous
        whole = _join(*history, given)
        if self._stores:
            self._given = given if self._parent else whole
        request, whole = await self._inline(request, whole, bool(history or replacements))
        if request.compacts:
            kept = await offload_if_costly(request.size, rewrites.preamble_of, request)
            self._preamble = rewrites.joined(kept)
        if socket:
            self._history = [*history, given]
        self._may_summarise = request.compact_threshold is not None
        may_restart = (self._stores or socket) and (self._may_summarise or self._is_trimmed)
        if may_restart or self._stores and self._parent:
            self._prompt = Retained()
            await self._prompt.write(whole, self._store.folder)
        return request

    async def _inline(self, request: Request, whole: bytes, differs: bool) -> tuple[Request, bytes]:
        """The request with the items of `whole` that no summary has replaced, and those items."""
        if differs and len(whole) <= MAX_BODY:
            request = await offload_if_costly(len(whole), request.with_items, whole)
        if request.has_checkpoint or len(whole) > MAX_BODY and _CHECKPOINT in whole:
            live = await offload_if_costly(len(whole), rewrites.live_items, whole)
            whole, self._is_trimmed = live or whole, bool(live)
        if len(whole) > MAX_BODY:
            message = "The conversation is larger than 64 MB."
            raise ApiError(400, "context_length_exceeded", message, "input")
        if self._is_trimmed:
            request = await offload_if_costly(len(whole), request.with_items, whole)
        return request, whole

    def save_input_early(self) -> None:
        """A large input is written now, so that it is not held while the answer streams."""
        if isinstance(self._given, bytes) and len(self._given) > _EARLY_BYTES:
            self._early = self._responses.save_input(self._id, self._given)
            self._early.add_done_callback(asyncio.Future.exception)  # `save` may never come
            self._given = len(self._given)

    @property
    def _id(self) -> str:
        return f"resp_{self._trace_id}"

    async def _stored_history(self, previous: str) -> list[bytes]:
        try:
            history = await self._responses.history(previous, self._owner)
        except BrokenChain as broken:
            raise _missing(
                f"'{previous}' continues '{broken}', which is no longer stored."
            ) from None
        if history is None:
            raise _missing(f"No stored response is named '{previous[:100]}'.")
        return history

    async def _dereference(self, references: list[bytes]) -> list[bytes] | None:
        """Swaps item references for their items. File parts wait until the route is known."""
        shapes = [_REFERENCE.decode(reference) for reference in references]
        wanted = [str(s.id) for s in shapes if s.type in (None, "", "item_reference") and s.id]
        if not wanted:
            return None
        items = await self._responses.items(wanted, self._owner)
        if unknown := next((name for name in wanted if name not in items), None):
            raise not_found("item", unknown, "input")
        encoded = {name: msgspec.json.encode(items[name]) for name in set(wanted)}
        if sum(len(encoded[name]) for name in wanted) > MAX_BODY:
            raise too_large("The input with its references resolved", MAX_BODY)
        return [
            encoded.get(str(shape.id), reference)
            for shape, reference in zip(shapes, references, strict=True)
        ]

    async def _restart(self, output: bytes) -> bytes | None:
        """The whole history from here on, if a summary has made it shorter than its chain."""
        if self._preamble is not None:
            return _join(self._preamble, output)
        has_summary = self._may_summarise and _CHECKPOINT in output
        if not (self._prompt and (has_summary or self._is_trimmed)):
            return None
        whole = _join(await self._prompt.read(), output)
        live = (
            await offload_if_costly(len(whole), rewrites.live_items, whole) if has_summary else None
        )
        return live or whole

    async def save(self, reply: ResponsesReply, is_native: bool) -> None:
        """Once this returns the response can be continued, whatever became of its ancestors."""
        if not (self._stores or self._socket):
            return
        response, output = reply.snapshot()
        restart = await self._restart(output)
        if self._stores:
            if self._early:
                await self._early
            item_ids = [str(item.get("id")) for item in decode_items(output)] if is_native else []
            await self._responses.save(
                self._id,
                owner=self._owner,
                parent=self._parent,
                given=self._given,
                output=output,
                response=response,
                restart=restart,
                item_ids=item_ids,
            )
            if self._parent and not await self._responses.is_whole(self._parent, self._owner):
                assert self._prompt
                await self._responses.detach(self._id, await self._prompt.read())
        if self._socket:
            runs = (restart,) if restart else tuple(filter(None, (*self._history, output)))
            self._socket.remember(LastResponse(self._id, self._stores, runs))

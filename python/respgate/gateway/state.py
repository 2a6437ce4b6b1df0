"""A turn's place in a conversation: the history it continues, and the record that it leaves."""

import asyncio
from typing import Any

import msgspec

from respgate.codec.interface import Reply, Request
from respgate.errors import ApiError, invalid, not_found, too_large
from respgate.gateway import rewrites
from respgate.gateway.offload import MAX_BODY, sized
from respgate.gateway.turn import Turn
from respgate.store.responses import BrokenChain, decode_items

_EARLY_BYTES = 16 << 10  # a larger input is written at once, and not kept while the answer streams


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


def _check_results(given: bytes, history: list[bytes]) -> None:
    """The socket's history is ours, so a result for no call in it is the client's mistake."""
    for item in decode_items(given) if b"_call_output" in given else ():
        if (
            isinstance(item, dict)
            and str(item.get("type")).endswith("_call_output")
            and item.get("call_id")
        ):
            quoted = msgspec.json.encode(item["call_id"])
            if given.count(quoted) < 2 and not any(quoted in run for run in reversed(history)):
                raise invalid("input", f"No tool call has the call_id {quoted.decode()[:100]}.")


class Record:
    """Resolves what a request refers to, and stores the response that it gets."""

    parent: str | None = None
    restart: bytes | None = None
    given = b""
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
        self.given = given = await sized(request.size, request.items, replacements)
        history: list[bytes] = []
        if memory and previous == memory.response_id:
            history = memory.history
            memory.clear()  # a continuation that fails cannot be tried again
            _check_results(given, history)
            self.parent = previous if memory.is_stored else None
        elif previous:
            history, self.parent = await self._stored_history(previous), previous
        if history or replacements:
            whole = b",".join([*history, given] if given else history)
            if len(whole) > MAX_BODY:
                raise ApiError(
                    400,
                    "context_length_exceeded",
                    "The conversation is larger than 64 MB.",
                    "input",
                )
            request = await sized(len(whole), request.with_items, whole)
            self.given = given if self.parent or not self._stores else whole
        if request.covered:
            request = await sized(request.size, rewrites.without_covered, request)
        if request.compacts:
            self.restart = rewrites.joined(
                await sized(request.size, rewrites.standing_orders_of, request)
            )
        if memory:
            self._history = [*history, given]
        if not self._stores:
            self.given = b""
        elif len(self.given) > _EARLY_BYTES:
            self._early = early = self._responses.save_input(
                self._id, self._turn.caller.name, self.parent, self.given
            )
            early.add_done_callback(asyncio.Future.exception)  # the turn may end before `save`
            self.given = b""
        return request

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

    async def save(self, reply: Reply) -> None:
        turn = self._turn
        response, output = reply.snapshot()
        restart = None if self.restart is None else b",".join(filter(None, (self.restart, output)))
        if self._stores:
            if self._early:
                await self._early
            is_native = turn.route.dialect.protocol == "responses"
            item_ids = [str(item.get("id")) for item in decode_items(output)] if is_native else []
            await self._responses.save(
                self._id,
                turn.caller.name,
                self.parent,
                self.given,
                output,
                response,
                restart,
                item_ids,
            )
        if self._memory:
            self._memory.response_id, self._memory.is_stored = self._id, self._stores
            self._memory.history = (
                [restart] if restart else [run for run in (*self._history, output) if run]
            )

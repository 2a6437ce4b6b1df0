"""The items of hosted tools, as the function calls and results that the model knows them by.

Rounds and later turns go through the same rewriting, so each request starts with the one before.
"""

import hashlib
import re
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

from msgspec import Raw, Struct

from respgate.codec import json
from respgate.codec.fields import tool_family
from respgate.codec.interface import Sealer
from respgate.codec.json import Object, text_of
from respgate.codec.vocabulary import REASONING, TOOL_RESULT
from respgate.gateway import large_json
from respgate.gateway.tools.tool import Exchange, HostedTool

_STEM = re.compile(r"[a-z]+_([0-9a-f]{32}([xm])\d+)x(\d{1,9})x((?:[0-7][0-9a-f])*)")
_MAX_CALL_ID = 64
_FOR_TOOLS = "tool_result"  # a member that no sealed reasoning has


def stem(trace_id: str, round_number: int, position: int, call_id: str, is_mixed: bool) -> str:
    """An item's id holds its place among the model's calls, and its call id.

    Gemini's signatures are tied to both. `is_mixed`: that round also called a client's tool.
    """
    kept = call_id.encode().hex() if call_id.isascii() and len(call_id) <= _MAX_CALL_ID else ""
    return f"{trace_id}{'m' if is_mixed else 'x'}{round_number}x{position}x{kept}"


def is_own_id(item_id: str) -> bool:
    """Whether it has the form of one that the gateway gave a hosted tool's item."""
    return bool(_STEM.match(item_id))


def seal(sealer: Sealer, result: Object) -> str:
    """As reasoning is sealed, under a prefix by which the codec tells it apart."""
    sealed = sealer.seal_reasoning(json.encode({_FOR_TOOLS: result}))
    return TOOL_RESULT + sealed.removeprefix(REASONING)


def _opened(sealer: Sealer, sealed: str) -> Object:
    state = sealer.open_reasoning(REASONING + sealed.removeprefix(TOOL_RESULT))
    return json.object_of(json.decode(state), _FOR_TOOLS) if state else {}


class _Head(Struct, gc=False):
    type: Any = None
    role: Any = None
    call_id: Any = None
    encrypted_content: Any = None


class Entry(NamedTuple):
    """An item. `hosted` has its members, if it belongs to the hosted tool of `kind`."""

    raw: Raw
    part: Literal["other", "thought_or_text", "call"] = "other"  # in a turn of the model's
    kind: str = ""
    hosted: Object = {}

    @property
    def is_own(self) -> bool:
        """Whether the gateway made it, or it answers one that the gateway made."""
        return any(is_own_id(text_of(self.hosted, name)) for name in ("id", "approval_request_id"))


def read(items: bytes, kinds: tuple[str, ...], sealer: Sealer) -> list[Entry]:
    """Items that are joined by commas. A sealed item takes the place of those that stand for it."""
    entries: list[Entry] = []
    for raw in large_json.decode(b"[%b]" % items, list[Raw], "input"):
        head = large_json.decode(raw, _Head, "input") if _is_object(raw) else _Head()
        name, item = str(head.type), {}
        if isinstance(sealed := head.encrypted_content, str) and sealed.startswith(TOOL_RESULT):
            item = _opened(sealer, sealed)
        if item and name == "reasoning" and entries and _is_shown_as(entries[-1].hosted, item):
            entries.pop()
        if name.startswith(kinds) and not item:
            item = large_json.decode(raw, Object, "input")
        if item and (kind := tool_family(item["type"], kinds)):
            entries.append(Entry(raw, kind=kind, hosted=item))
        elif name.endswith("_call") and head.call_id is not None:
            entries.append(Entry(raw, "call"))
        elif name == "reasoning" or head.role == "assistant":
            entries.append(Entry(raw, "thought_or_text"))
        else:
            entries.append(Entry(raw))
    return entries


def _is_shown_as(shown: Object, sealed: Object) -> bool:
    """A client may leave out an item's id."""
    return shown.get("type") == sealed["type"] and shown.get("id") in (None, "", sealed["id"])


def _is_object(raw: Raw) -> bool:
    return memoryview(raw)[0] == ord("{")


def _without_id(item: Raw | Object) -> Object:
    members = large_json.decode(item, dict[str, Raw], "input") if isinstance(item, Raw) else item
    return {name: value for name, value in members.items() if name != "id"}


class _Turns:
    """Collects items. The calls of one round stay together, ahead of their results."""

    def __init__(self) -> None:
        self._items: list[Raw | Object] = []
        self._said: list[Raw] = []  # ahead of the calls
        self._calls: list[Raw | Object] = []
        self._results: list[Object] = []
        self._round = ""
        self._is_mixed = False

    def _end_round(self) -> None:
        turn = [*self._said, *self._calls]
        # OpenAI wants the ids of all of a turn's items or of none, and a hosted call has none.
        self._items += [*map(_without_id, turn), *self._results] if self._results else turn
        self._said, self._calls, self._results = [], [], []

    def add(self, entry: Entry) -> None:
        if entry.part == "call":
            if self._results and not self._is_mixed:
                self._end_round()
            self._calls.append(entry.raw)
            return
        if self._calls or entry.part == "other":
            self._end_round()
        (self._items if entry.part == "other" else self._said).append(entry.raw)

    def add_exchange(self, exchange: Exchange, item_id: str) -> None:
        place = _STEM.match(item_id)
        if self._results and not (place and place[1] == self._round):
            self._end_round()
        self._round, self._is_mixed = (place[1], place[2] == "m") if place else ("", False)
        call_id = bytes.fromhex(place[4]).decode() if place else ""
        if not call_id:
            digest = hashlib.sha256(
                f"{item_id} {len(self._items) + len(self._said)}".encode()
            ).hexdigest()
            call_id = f"call_{digest[:24]}"
        call = {"call_id": call_id, "name": exchange.name, "arguments": exchange.arguments}
        position = int(place[3]) if place else len(self._calls)
        self._calls.insert(position, {"type": "function_call", **call})
        self._results.append(
            {"type": "function_call_output", "call_id": call_id, "output": exchange.output}
        )

    def joined(self) -> bytes:
        self._end_round()
        return b",".join(large_json.encode_batches(self._items))


def replayed(entries: list[Entry], tools: Iterable[HostedTool], only_own: bool) -> bytes:
    """The items for an upstream. `only_own` leaves a provider the items that it made itself."""
    replacements: dict[int, Exchange | Object | None] = {}
    for tool in tools:
        places = [
            n for n, e in enumerate(entries) if e.kind == tool.kind and (e.is_own or not only_own)
        ]
        items = [entries[n].hosted for n in places]
        replacements |= zip(places, tool.replay(items), strict=True)
    turns = _Turns()
    for position, entry in enumerate(entries):
        if position not in replacements:
            turns.add(entry)
        elif isinstance(replacement := replacements[position], Exchange):
            # A call that waited for approval is the one that the model made at that time.
            asked = text_of(entry.hosted, "approval_request_id")
            turns.add_exchange(replacement, asked or text_of(entry.hosted, "id"))
        elif replacement is not None:
            turns.add(Entry(Raw(json.encode(replacement))))
    return turns.joined()

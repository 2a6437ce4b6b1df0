"""A native upstream's output: which item an event means, and when the client gets each item.

Items are done in order. A call, and so whatever follows it, waits for the reply's outcome.
"""

from collections import deque
from collections.abc import Callable, Hashable
from typing import NamedTuple

from respgate.codec.json import Object, array_of, decode, is_blank, text_of
from respgate.codec.pure.arguments import fingerprint, is_far_shorter
from respgate.codec.pure.builder import Builder
from respgate.codec.pure.envelope import Envelope
from respgate.codec.pure.native_item import ItemAddress, NativeItem, identity, item_text, type_of
from respgate.codec.pure.tool_names import ToolNames
from respgate.codec.pure.tools import ClientTool, flat_name

_MAX_NAMESPACE = 128  # each of its tools gets a copy
_MAX_ID = 4096  # each of the item's events gets a copy
_ID_PREFIXES = {
    "message": "msg",
    "reasoning": "rs",
    "function_call": "fc",
    "custom_tool_call": "ctc",
}


def _differ(ours: int | None, theirs: int | None) -> bool:
    return ours is not None and theirs is not None and ours != theirs


def _is_other_call(item: NativeItem, stated: Object) -> bool:
    call_id = text_of(stated, "call_id")
    return bool(call_id and item.given_call_id) and call_id != item.given_call_id


class NativeOutput:
    """Every item so far. A call stays unannounced until it has a name and is known to be new."""

    def __init__(self, input_tools: bytes) -> None:
        self._input_tools = input_tools
        self.items: list[NativeItem] = []
        self._pending: deque[NativeItem] = deque()  # announced, and not yet done
        self._ids: set[str] = set()
        self._latest: dict[str, NativeItem] = {}
        self._by_id: dict[tuple[str, str], NativeItem] = {}
        self._by_index: dict[tuple[str, int | None], NativeItem] = {}
        self._by_call_id: dict[str, NativeItem] = {}  # the announced call that has it
        self._names: ToolNames | None = None

    def has(self, kind: str, item_id: str) -> bool:
        """Whether there is an item of this type with this upstream id."""
        return (kind, item_id) in self._by_id

    def has_kind(self, kind: str) -> bool:
        """Whether there is an item of this type."""
        return kind in self._latest

    def find(self, kind: str, address: ItemAddress) -> NativeItem | None:
        """The item of this type that an event means."""
        # Nearly every delta is for the last item, which needs no lookup.
        last = self.items[-1] if self.items else None
        if last and last.kind == kind and last.address == address and not last.ended:
            return last
        by_id = self._by_id.get((kind, address.id))
        by_index = self._by_index.get((kind, address.index))
        if by_index and (not by_id or by_index.address.id == address.id):
            return by_index
        item = by_id or self._latest.get(kind)
        if not item or item.added and not item.ended:
            return item
        if _differ(item.address.index, address.index):
            return None
        is_same = not item.ended and not (item.is_call and address.id and item.address.id)
        return item if by_id or is_same else None

    def start(
        self, kind: str, address: ItemAddress, stated: Object, builder: Builder
    ) -> NativeItem:
        """Adds an item, and announces it unless it is a call."""
        item = NativeItem(kind, address)
        self.items.append(item)
        builder.envelope.upstream_items = len(self.items)
        self._latest[kind] = item
        if address.id:
            self._by_id[kind, address.id] = item
        if address.index is not None:
            self._by_index[kind, address.index] = item
        item.read_members(stated)
        if not item.is_call:
            self._announce(item, builder)
        return item

    def add(self, stated: Object, address: ItemAddress, builder: Builder) -> None:
        """Reads `response.output_item.added`."""
        kind = type_of(stated)
        item = self.find(kind, address)
        if not item or not self._is_added_again(item, stated, address):
            item = self.start(kind, address, stated, builder)
        if not item.ended:
            item.added = True
            item.read_members(stated)
            item.read_text(stated, False, builder.envelope)
            self._announce_if_ready(item, builder)

    def _is_added_again(self, item: NativeItem, stated: Object, address: ItemAddress) -> bool:
        if _is_other_call(item, stated) or _differ(item.address.index, address.index):
            return False
        same_id = bool(address.id) and address.id == item.address.id
        same_index = address.index is not None and address.index == item.address.index
        if item.ended:
            return same_id and same_index and not item.is_call
        is_blank_text = item.is_rebuilt and not item.is_call and item.is_empty
        return not item.added or same_id or same_index and is_blank_text

    def end(self, stated: Object, address: ItemAddress, builder: Builder) -> None:
        """Reads `response.output_item.done`."""
        kind = type_of(stated)
        item = self.find(kind, address)
        if not item or _is_other_call(item, stated):
            owner = self._by_call_id.get(text_of(stated, "call_id"))
            if owner and owner.kind == kind and not owner.ended:
                item = owner
        item = item or self._latest.get(kind)
        if not item or not self._is_ended_by(item, stated, address):
            item = self.start(kind, address, stated, builder)
        self._read_whole(item, stated, builder)
        self._announce_if_ready(item, builder)
        while self._pending and self._is_ready(self._pending[0]):
            self._pending.popleft().deliver("completed", builder)

    def _is_ended_by(self, item: NativeItem, stated: Object, address: ItemAddress) -> bool:
        same_id = bool(address.id) and address.id == item.address.id
        same_index = address.index is not None and address.index == item.address.index
        if _is_other_call(item, stated):
            return not item.ended and (same_id or same_index)
        if not item.ended and item.added:
            return True
        if _differ(item.address.index, address.index):
            return False
        if not item.ended or item.is_call and same_id and same_index:
            return True
        whole_text = item_text(stated, item.kind)
        if item.is_call:
            return same_id and whole_text == item.whole_text
        is_same_text = bool(whole_text) and whole_text == item.whole_text
        return is_same_text or same_id and not (item.is_rebuilt and item.whole_text)

    def _is_ready(self, item: NativeItem) -> bool:
        # The text of an empty message may still come with the terminal event.
        return item.ended and not item.is_call and not (item.kind == "message" and item.is_empty)

    def is_open(self, item: NativeItem) -> bool:
        """Whether the client has yet to get it as done."""
        first = self._pending[0].index if self._pending else None
        return item.index is None or first is not None and item.index >= first

    def _read_whole(self, item: NativeItem, stated: Object, builder: Builder) -> None:
        if self.is_open(item):
            item.read_members(stated)
            item.read_text(stated, True, builder.envelope)
        item.ended = True

    def _announce_if_ready(self, item: NativeItem, builder: Builder) -> None:
        """Announces a call if it is ready, and keeps its name as it was declared."""
        if not item.is_call:
            if item.index is None:  # it turned out to run on the server
                self._announce(item, builder)
            return
        is_named = not item.is_rebuilt or self._name(item, builder)
        is_new = item.given_call_id not in self._by_call_id and (item.given_call_id or item.ended)
        if item.index is None and is_named and is_new:
            self._announce(item, builder)

    def _name(self, item: NativeItem, builder: Builder) -> bool:
        """Whether the call's name is whole."""
        lists = builder.envelope.requested_tools, self._input_tools
        names = self._names = self._names or _declared(*lists)
        flat = item.name and names.resolve(item.name)
        if flat and item.namespace in ("", (client_tool := names.client_tools[flat]).namespace):
            item.namespace, item.name = client_tool.namespace, client_tool.name
            return True
        return bool(item.name) and (item.ended or not names.is_prefix(item.name))

    def _announce(self, item: NativeItem, builder: Builder) -> None:
        if builder.compacts:
            return
        envelope, item_id = builder.envelope, item.address.id
        if not item_id or len(item_id.encode()) > _MAX_ID or item_id in self._ids:
            prefix = _ID_PREFIXES.get(item.kind, "item")
            item_id = f"{prefix}_{envelope.trace_id}{len(envelope.output):02x}"
        self._ids.add(item_id)
        if item.is_call:
            item.call_id = builder.claim_call_id(item.given_call_id)
            if item.given_call_id:
                self._by_call_id.setdefault(item.given_call_id, item)
        item.announce(item_id, envelope)
        self._pending.append(item)

    def reconcile(self, output: list[Object], builder: Builder) -> None:
        """Reads the items of a terminal event, which may repeat, complete or add to the others."""
        matches: dict[int, NativeItem] = {}
        unmatched = self.items
        for ours, theirs in _MATCH_KEYS:
            waiting: dict[tuple[str, str], deque[NativeItem]] = {}
            for item in unmatched:
                if (key := ours(item)) is not None:
                    waiting.setdefault((item.kind, key), deque()).append(item)
            for position, stated in enumerate(output):
                key = None if position in matches else theirs(stated)
                if key is not None and (queue := waiting.get((type_of(stated), key))):
                    matches[position] = queue.popleft()
            taken = set(matches.values())
            unmatched = [item for item in unmatched if item not in taken]
        for position, stated in enumerate(output):
            address = ItemAddress(text_of(stated, "id"), None)
            item = matches.get(position) or self.start(type_of(stated), address, stated, builder)
            self._read_whole(item, stated, builder)
            self._announce_if_ready(item, builder)

    def finish_calls(self, builder: Builder) -> str:
        """Announces the calls that were in doubt, unless they repeat one. Returns any fault."""
        seen: set[tuple[str, str, Hashable]] = set()
        for item in self.items:
            for part in item.parts:
                part.flush(builder.envelope)
            if item.is_call and item.is_rebuilt:
                self._name(item, builder)
                if not item.name:
                    return "The upstream sent a tool call with no name."
            if item.is_call and item.index is None:
                owner = self._by_call_id.get(item.given_call_id)
                key = item.given_call_id, item.name, fingerprint(item.text().encode())
                if key not in seen and not (owner and _merge_duplicate(owner, item, builder)):
                    self._announce(item, builder)
                if item.given_call_id:
                    seen.add(key)
            if item.conflicts:
                return "The upstream gave one tool call two sets of arguments."
        return ""

    def close(self, is_incomplete: bool, builder: Builder) -> bool:
        """Ends every item but the calls that were cut. Returns whether the reply is incomplete."""
        envelope = builder.envelope
        is_incomplete |= any(item.is_call and item.is_truncated for item in self._pending)
        while self._pending:
            item = self._pending.popleft()
            is_last = is_incomplete and not self._pending
            is_unsure = not item.ended or item.is_rebuilt and is_blank(item.text())
            if item.is_call and (item.is_truncated or is_last or is_incomplete and is_unsure):
                envelope.output[item.index or 0] = item.cut(envelope)
            else:
                item.deliver("incomplete" if is_last and not item.ended else "completed", builder)
        return is_incomplete

    def unfinished(self, envelope: Envelope) -> dict[int, Object]:
        """What a failed response shows of the items that were never done, by their index."""
        return {item.index or 0: item.cut(envelope) for item in self._pending}


def _merge_duplicate(owner: NativeItem, item: NativeItem, builder: Builder) -> bool:
    """Whether a call only restates the one that has its `call_id`, which it may complete."""
    if (owner.kind, owner.namespace, owner.name) != (item.kind, item.namespace, item.name):
        return False
    if not item.is_rebuilt:
        return True
    ours, theirs = owner.parts[0].utf8, item.parts[0].utf8
    if theirs.startswith(ours):
        return owner.parts[0].restate(item.text(), builder.envelope)
    if ours.startswith(theirs):
        return True
    is_comparable = not is_far_shorter(theirs, ours)
    return is_comparable and fingerprint(bytes(ours)) == fingerprint(bytes(theirs))


def _declared(*lists: bytes) -> ToolNames:
    client_tools = {}
    for entry in (entry for tools in lists for entry in decode(tools)):
        namespace = text_of(entry, "name") if text_of(entry, "type") == "namespace" else ""
        if len(namespace.encode()) <= _MAX_NAMESPACE:
            for tool in array_of(entry, "tools") if namespace else [entry]:
                if name := text_of(tool, "name"):
                    client_tools[flat_name(namespace, name)] = ClientTool(
                        "function", namespace, name
                    )
    return ToolNames(client_tools)


def _text_key(name: str, text: str) -> str | None:
    return f"{name} {text}" if text else None


class MatchKey(NamedTuple):
    """One way to identify an item: as we hold it, and as a terminal event states it."""

    ours: Callable[[NativeItem], str | None]
    theirs: Callable[[Object], str | None]


# What shows that an item of the terminal event was streamed, from the surest key to the weakest.
_MATCH_KEYS = (
    MatchKey(
        lambda item: item.given_call_id or None, lambda stated: text_of(stated, "call_id") or None
    ),
    MatchKey(
        lambda item: _text_key(item.name, item.whole_text or identity(item.text())),
        lambda stated: _text_key(text_of(stated, "name"), item_text(stated, type_of(stated))),
    ),
    MatchKey(lambda item: item.address.id or None, lambda stated: text_of(stated, "id") or None),
    MatchKey(lambda item: item.name, lambda stated: text_of(stated, "name")),
    MatchKey(lambda item: "", lambda stated: ""),
)

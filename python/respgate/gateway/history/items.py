"""Stored items, found by id or listed by the page. Only those that are wanted are read."""

import contextlib
import re
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Iterable
from typing import Any, NamedTuple

import msgspec

from respgate.codec.interface import Request
from respgate.errors import not_found, too_large
from respgate.gateway.history import spans
from respgate.gateway.history.listed import list_object, listed_items, write_listed
from respgate.gateway.history.spans import Span, Writer
from respgate.gateway.history.steps import STEP_BYTES, Steps, run_steps
from respgate.gateway.memory import BODY_COPIES, Reservation
from respgate.gateway.offload import MAX_BODY, offload_if_costly
from respgate.store.columns import BrokenChain, Column, in_batches
from respgate.store.conversation_items import Entry
from respgate.store.store import Store

# An id that the gateway made names its response, and for an input item says so.
_OWN_ID = re.compile(r"[a-z]+_([0-9a-f]{32})(?:(r?i)\d+|\w+)")
_COLUMN_OF = {"i": "input", "ri": "restart", None: "output"}
_LOAD_COPIES = 2  # in pieces, and joined


class Head(msgspec.Struct, gc=False):
    """The members that tell items apart."""

    type: Any = None
    id: Any = None
    call_id: Any = None
    role: Any = None


_decode_head = msgspec.json.Decoder(Head).decode


def head_of(item: Span) -> Steps[Head]:
    """Empty for a value that is no object."""
    if len(item) > STEP_BYTES:
        found = yield from spans.members(item, Head.__struct_fields__)
        return Head(**{name: spans.short(value) for name, value in found.items()})
    yield
    with contextlib.suppress(msgspec.ValidationError):
        return _decode_head(item)
    return Head()


async def references_of(request: Request) -> list[bytes]:
    """Its item references and file parts, which are copied out of it."""
    return await offload_if_costly(request.size, lambda: request.references)


def ids_of(joined: bytes, member: str, of_type: str = "") -> Steps[list[str]]:
    """`id` or `call_id`, of each item whose type ends in `of_type`."""
    offsets, found = (yield from spans.commas(joined)), []
    for position in range(len(offsets) - 1):
        head = yield from head_of(spans.value_at(joined, offsets, position))
        if isinstance(name := getattr(head, member), str) and str(head.type).endswith(of_type):
            found.append(name)
    return found


class _Item(NamedTuple):
    """An item where it is stored."""

    column: Column
    position: int
    span: memoryview

    def made_id(self, kind: Any) -> str:
        """For an input item that came without one. A restart has positions of its own."""
        stem = self.column.response_id.removeprefix("resp_")
        stem += "r" if self.column.name == "restart" else ""
        return f"{'msg' if (kind or 'message') == 'message' else 'item'}_{stem}i{self.position}"

    def name(self) -> Steps[Any]:
        head = yield from head_of(self.span)
        return head.id or (None if self.column.name == "output" else self.made_id(head.type))

    def write(self, writer: Writer) -> Steps[None]:
        """In the form that the API returns."""
        if self.column.name == "output":
            yield from writer.write(self.span)
        else:
            yield from write_listed(writer, self.span, (yield from self.name()))


def _items_in(column: Column, backwards: bool = False) -> Steps[Iterable[_Item]]:
    data = column.data or b""
    offsets = yield from spans.commas(data)
    positions = range(len(offsets) - 1)[:: -1 if backwards else 1]
    return (_Item(column, at, spans.value_at(data, offsets, at)) for at in positions)


def as_listed(joined: bytes, response_id: str) -> bytes:
    """Input items in the form that the API returns, each followed by a comma. This blocks."""
    writer = Writer()

    def write() -> Steps[None]:
        for item in (yield from _items_in(Column(response_id, "input", len(joined), joined))):
            yield from item.write(writer)
            yield from writer.write(b",")

    for _ in write():
        pass
    return writer.join()


async def _loaded(
    columns: list[Column], store: Store, memory: Reservation
) -> AsyncIterator[tuple[list[Column], int]]:
    """A few at a time, with their size."""
    for batch in in_batches([column.size for column in columns]):
        some = columns[batch]
        memory.hold("loading", _LOAD_COPIES * (size := sum(column.size for column in some)))
        await store.responses.columns.load(some)
        yield some, size


def _referenced_ids(references: list[bytes]) -> Steps[list[str]]:
    """An id for each item reference, and an empty one for each file part."""
    ids = []
    for reference in references:
        head = yield from head_of(reference)
        ids.append(str(head.id or "") if head.type in (None, "", "item_reference") else "")
    return ids


async def dereference(
    request: Request, owner: str, store: Store, memory: Reservation
) -> list[bytes] | None:
    """Swaps item references for their items. File parts wait until the route is known."""
    references = await references_of(request)
    ids = await run_steps(sum(map(len, references)), _referenced_ids(references))
    if not (wanted := [*filter(None, ids)]):
        return None
    try:
        items = await _find_items(wanted, owner, store, memory)
    except BrokenChain as deleted:
        raise not_found("response", str(deleted), "input") from None
    return [items.get(name, link) for name, link in zip(ids, references, strict=True)]


async def _find_items(
    ids: list[str], owner: str, store: Store, memory: Reservation
) -> dict[str, bytes]:
    """The items of these ids, counted as part of a request. Raises a 404 for an unknown one."""
    found: dict[str, bytes] = {}
    wanted = set(ids)
    own = await run_steps(100 * len(wanted), _own_sources(wanted))
    for name, response_ids in own.items():
        await _collect(sorted(response_ids), name, wanted, found, owner, store, memory)
    if foreign := [name for name in wanted if name not in found]:
        claimants = await store.foreign_ids.stored_claimants(owner, foreign)
        response_ids = set(claimants.values())
        await _collect(sorted(response_ids), "output", set(foreign), found, owner, store, memory)
    if rest := [name for name in wanted if name not in found]:
        await _collect_from_conversations(rest, found, owner, store, memory)
    memory.hold("loading", 0)
    if unknown := next((name for name in ids if name not in found), None):
        raise not_found("item", unknown, "input")
    size = sum(len(found[name]) for name in ids)
    _check_size(size)
    memory.add(size * BODY_COPIES - sum(map(len, found.values())))
    return found


def _check_size(size: int) -> None:
    if size > MAX_BODY:
        raise too_large("The input with its references resolved", MAX_BODY)


def _own_sources(ids: set[str]) -> Steps[dict[str, set[str]]]:
    sources: defaultdict[str, set[str]] = defaultdict(set)
    for name in ids:
        if match := _OWN_ID.fullmatch(name):
            sources[_COLUMN_OF[match[2]]].add(f"resp_{match[1]}")
        yield
    return sources


async def _collect(
    response_ids: list[str],
    name: str,
    wanted: set[str],
    found: dict[str, bytes],
    owner: str,
    store: Store,
    memory: Reservation,
) -> None:
    def pick(columns: list[Column]) -> Steps[int]:
        size = 0
        for column in columns:
            for item in (yield from _items_in(column)):
                if isinstance(item_id := (yield from item.name()), str) and item_id in wanted:
                    yield from item.write(writer := Writer())
                    found[item_id] = writer.join()
                    size += len(found[item_id])
            column.data = None
        return size

    columns, total = await store.responses.find(response_ids, owner, name), 0
    columns.sort(key=lambda column: column.response_id)  # the latest use of an id wins
    async for some, size in _loaded(columns, store, memory):
        memory.hold("loading", size * (1 + _LOAD_COPIES))
        picked = await run_steps(size, pick(some))
        memory.hold("loading", 0)
        memory.add(picked)
        _check_size(total := total + picked)


async def _collect_from_conversations(
    ids: list[str], found: dict[str, bytes], owner: str, store: Store, memory: Reservation
) -> None:
    by_conversation: defaultdict[str, list[str]] = defaultdict(list)
    for item_id, name in await store.conversations.items.holders(owner, ids):
        by_conversation[name].append(item_id)
    total = 0
    for name, some in by_conversation.items():
        entries = await store.conversations.items.find(name, some)
        _check_size(total := total + sum(entry.size for entry in entries))
        found.update(await listed_entries(entries, owner, store, memory))


async def listed_entries(
    entries: list[Entry], owner: str, store: Store, memory: Reservation
) -> list[tuple[str, bytes]]:
    """A conversation's items with their ids, in the form that the API returns."""
    memory.add(size := sum(entry.size for entry in entries))
    memory.hold("loading", _LOAD_COPIES * size)
    loaded = await store.conversations.items.load(entries, owner)
    items = ((entry.id, loaded.pop(entry.id)) for entry in entries if entry.id in loaded)
    listed = await run_steps(size, listed_items(items))
    memory.hold("loading", 0)
    return listed


async def page_of_items(
    columns: list[Column],
    descending: bool,
    after: str,
    limit: int,
    store: Store,
    memory: Reservation,
) -> bytes:
    """The API's list object for the items in `columns`, which are oldest first."""
    # An id may occur twice, and its last place counts. So it is looked for from the far end.
    backwards = descending != bool(after)
    page: deque[_Item] = deque(maxlen=limit + 1)

    def gather(some: list[Column]) -> Steps[bool]:
        for column in some:
            for item in (yield from _items_in(column, backwards)):
                if not after:
                    page.append(item)
                    if len(page) > limit:
                        return True
                elif str((yield from item.name())) == after:
                    return True
                else:
                    page.appendleft(item)
        return False

    async for some, size in _loaded(columns[:: -1 if backwards else 1], store, memory):
        is_done = await run_steps(size, gather(some))
        memory.hold("loading", 0)
        memory.add(size)
        if is_done:
            break
    else:
        if after:
            raise not_found("item", after, "after")
    items = [*page][:limit]
    memory.add(_LOAD_COPIES * (size := sum(len(item.span) for item in items)))
    return await run_steps(size, _written_page(items, len(page) > limit))


def _written_page(items: list[_Item], has_more: bool) -> Steps[bytes]:
    listed, writer = [], Writer()
    for item in items:
        yield from item.write(writer)
        listed.append(((yield from item.name()), writer.join()))
    return (yield from list_object(listed, has_more))

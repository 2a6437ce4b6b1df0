"""A stored conversation as a request's history: what the model is given, and what a turn adds."""

import re
from collections.abc import AsyncIterator

from respgate.codec.vocabulary import CHECKPOINT
from respgate.config import Config
from respgate.errors import ApiError, not_found
from respgate.gateway.context import RequestContext
from respgate.gateway.history import rewrites, spans
from respgate.gateway.history.items import Head, head_of, listed_entries
from respgate.gateway.history.retained import Retained
from respgate.gateway.history.runs import join, rewritten, too_long
from respgate.gateway.history.steps import Steps, run_steps
from respgate.gateway.memory import BODY_COPIES, Reservation
from respgate.gateway.offload import LARGE, MAX_BODY
from respgate.ids import is_plausible
from respgate.store.columns import IDS_PER_QUERY, BrokenChain, Column
from respgate.store.conversation_items import END, Entry, Kind, Stretch, Version
from respgate.store.conversations import ConversationWriter, NewItem
from respgate.store.store import Store

_ITEM_BYTES = 600  # of memory, for each `NewItem` and its id
_IS_CHECKPOINT = re.compile(b'"%b' % re.escape(CHECKPOINT.encode())).match
# OpenAI checks an id's start when a listed item comes back as input.
_PREFIXES = {
    "message": "msg",
    "reasoning": "rs",
    "function_call": "fc",
    "function_call_output": "fco",
    "custom_tool_call": "ctc",
    "custom_tool_call_output": "ctco",
    "tool_search_call": "tsc",
    "tool_search_output": "tso",
    "web_search_call": "ws",
    "local_shell_call": "lsh",
    "additional_tools": "at",
    "agent_message": "amsg",
    "compaction": "cmp",
}


def require_storage(config: Config) -> None:
    """Raises a 400 if the operator has chosen to keep no prompts."""
    if not config.storage.responses:
        message = "Conversations need storage.responses, which is off on this gateway."
        raise ApiError(400, "unsupported_parameter", message, "conversation")


def _kind_of(item: memoryview, head: Head) -> Steps[Kind]:
    kind = head.type or "message"
    if kind == "compaction":
        token = (yield from spans.members(item, ("encrypted_content",))).get("encrypted_content")
        return Kind.CHECKPOINT if _IS_CHECKPOINT(token or b"") else Kind.REPLACED
    if kind == "tool_search_output" or rewrites.is_lasting(kind, head.role):
        return Kind.LASTING
    return Kind.USER if head.role == "user" else Kind.REPLACED


async def new_items(
    runs: list[bytes], name: str, trace_id: str, store: Store, memory: Reservation
) -> list[NewItem]:
    """The items to append. One whose id is missing, or taken in the conversation, gets another."""
    items: list[NewItem] = []
    made_ids: dict[str, tuple[int, str]] = {}  # by an item's own id: its place, and one in reserve

    def describe(run: bytes, offsets: spans.Offsets) -> Steps[None]:
        for position in range(len(offsets) - 1):
            head = yield from head_of(item := spans.value_at(run, offsets, position))
            if head.type == "compaction_trigger":
                continue
            prefix = _PREFIXES.get(str(head.type or "message"), "item")
            item_id = f"{prefix}_{trace_id}i{len(items)}"
            if isinstance(head.id, str) and is_plausible(head.id) and head.id not in made_ids:
                made_ids[head.id], item_id = (len(items), item_id), head.id
            items.append(NewItem(item_id, (yield from _kind_of(item, head)), item))

    for run in runs:
        offsets = await run_steps(len(run), spans.commas(run))
        memory.add(len(offsets) * _ITEM_BYTES, "new items")
        await run_steps(len(run), describe(run, offsets))
    older = [item_id for item_id in made_ids if trace_id not in item_id]
    for taken in await store.conversations.items.find(name, older):
        place, made_id = made_ids[taken.id]
        items[place] = items[place]._replace(id=made_id)
    return items


async def _pages(
    name: str, stop: int, store: Store, kind: Kind | None = None
) -> AsyncIterator[list[Entry]]:
    start, find = -1, store.conversations.items.entries
    while entries := await find(name, (start, stop), "asc", IDS_PER_QUERY, kind):
        yield entries
        start = entries[-1].position


async def prompt_of(
    name: str, owner: str, store: Store, memory: Reservation, stop: int = END
) -> tuple[list[bytes], Stretch]:
    """The runs that no summary has replaced, before `stop`. Only those are read."""
    total, items = 0, store.conversations.items

    def reserve(size: int) -> None:
        nonlocal total
        if (total := total + size) > MAX_BODY:
            raise too_long()
        memory.add(size * BODY_COPIES)

    async def load(entries: list[Entry]) -> bytes:
        reserve(sum(entry.size for entry in entries))
        found = await items.load(entries, owner)
        return await join(*(found.get(entry.id, b"") for entry in entries))

    if not (stretch := await items.read(name, owner, None, stop, reserve)):
        raise not_found("conversation", name, "conversation")
    runs = []
    if start := stretch.start:
        async for entries in _pages(name, start, store, Kind.LASTING):
            runs.append(await rewritten(memory, rewrites.preamble_in, await load(entries)))
        if await items.entries(name, (start - 1, start + 1), "asc", 1, Kind.CHECKPOINT):
            runs.append(await load(await items.entries(name, (-1, start), "desc", 1, Kind.USER)))
    return [*filter(None, (*runs, stretch.items))], stretch


def _place(link: str) -> tuple[str, int]:
    name, _, position = link.partition("@")
    return name, int(position)


async def linked_prompt(
    link: str, owner: str, store: Store, memory: Reservation
) -> list[bytes] | None:
    """What came before a stored response in its conversation; None if that has been deleted."""
    name, stop = _place(link)
    try:
        return (await prompt_of(name, owner, store, memory, stop))[0] if stop else []
    except ApiError as error:
        if error.status == 404:
            return None
        raise


async def linked_columns(link: str, owner: str, store: Store, memory: Reservation) -> list[Column]:
    """The same for a list of the response's input, in the form that the API returns."""
    name, stop = _place(link)
    if stop and not await store.conversations.items.read(name, owner, stop, stop, memory.add):
        raise BrokenChain(name)
    columns = []
    async for entries in _pages(name, stop, store):
        run = await join(*(item for _, item in await listed_entries(entries, owner, store, memory)))
        columns.append(Column(name, "output", len(run), run))
    return columns


class Turn:
    """A request that adds to a conversation. It holds the lock until the request is settled."""

    def __init__(self, ctx: RequestContext, name: str) -> None:
        require_storage(ctx.gateway.config)
        self._name = name
        self._store = store = ctx.gateway.store
        self._owner = ctx.caller.name
        self._trace_id = ctx.trace.id
        self._memory = ctx.memory
        self._writer = ConversationWriter(store.conversations, name, self._owner)
        self._given = Retained(store, self._owner, ctx.memory, "turn")
        self._cache = ctx.gateway.conversation_cache
        self._version = Version(0, 0, 0)
        self._compacts = False
        ctx.unlock = self._writer.close

    @property
    def link(self) -> str:
        """Names the turn's place, so that its stored response need not repeat the history."""
        return f"{self._name}@{self._version.next_position}"

    async def begin(self, given: bytes, compacts: bool) -> list[bytes]:
        """Locks the conversation, and returns the runs that go before the input."""
        cached = self._cache.take(self._name)
        if cached and await self._writer.try_lock(cached.version):
            runs, self._version = cached.runs, cached.version
            self._memory.add(cached.size * BODY_COPIES)
        else:
            await self._writer.lock("conversation")
            runs, stretch = await prompt_of(self._name, self._owner, self._store, self._memory)
            self._version = stretch.version
        self._cache.put(self._name, runs, self._version)
        self._store.conversations.check_room(self._version.stored_size + len(given))
        self._compacts = compacts
        await self._given.write(given)
        return runs

    async def finish(self, output: bytes) -> None:
        """Appends the input and the output, and unlocks."""
        runs = [await self._given.read(), output]
        items = await new_items(runs, self._name, self._trace_id, self._store, self._memory)
        if self._compacts and output:
            items[-1] = items[-1]._replace(kind=Kind.SUMMARY)
        growth = await self._writer.append(self._version.next_position, items)
        self._extend_cache(items, growth)

    def _extend_cache(self, items: list[NewItem], growth: int) -> None:
        """After a summary the prompt is not the old one and more, so it must be read again."""
        cached, (position, deletions, stored_size) = self._cache.take(self._name), self._version
        if not (cached and cached.version == self._version and 0 < growth <= LARGE):
            return
        if all(item.kind < Kind.CHECKPOINT for item in items):
            run = b",".join(item.data for item in items)
            version = Version(position + len(run) + 1, deletions, stored_size + growth)
            self._cache.put(self._name, [*cached.runs, run], version)

    def close(self) -> None:
        """Frees the input."""
        self._given.close()

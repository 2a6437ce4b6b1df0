"""Conversations: their lock, and the changes that its holder makes.

A change that takes several transactions works on a hidden range of positions, so readers see all of
it or none. What a dead worker left hidden is deleted by a later writer, or by a sweep.
"""

import asyncio
import contextlib
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from respgate.errors import ApiError, Unavailable, not_found
from respgate.ids import is_plausible, new_id
from respgate.store.cap import StorageCap
from respgate.store.capped_rows import sizes_by_owner
from respgate.store.columns import IDS_PER_QUERY, PIECE_BYTES, in_batches
from respgate.store.conversation_items import END, ConversationItems, Entry, Kind, Version, locked
from respgate.store.database import Database, Statement, placeholders
from respgate.store.evictions import Eviction
from respgate.store.group_commit import Row

RENEW_SECONDS = 2
_LOCK_SECONDS = 15  # longer than a write may wait for the database
_ROW_BYTES = 200  # beside a row's JSON, with its indexes
_PAGE = 1000
_CREATE = """INSERT INTO conversations (id, owner, created_at, holder, locked_until, metadata)
    VALUES (?, ?, ?, ?, ?, ?)"""
_LOCK = """UPDATE conversations SET holder = ?, locked_until = ?
    WHERE id = ? AND owner = ? AND locked_until < ?"""
_AT_VERSION = " AND is_live = 1 AND next_position = ? AND deletions = ? AND size = ?"
_UNLOCK = "holder = NULL, locked_until = 0"
_ADD = "INSERT INTO conversation_items (conversation, position, id, kind, size, data) VALUES {rows}"
_IN_RANGE = "conversation_items WHERE conversation = ? AND position BETWEEN ? AND ?"
_SIZE = f"size + LENGTH(metadata) + {_ROW_BYTES}"


class Conversation(NamedTuple):
    """A conversation, without its items."""

    id: str
    created_at: int
    metadata: bytes
    next_position: int
    stored_size: int


class NewItem(NamedTuple):
    """An item to append."""

    id: str
    kind: Kind
    data: memoryview


def _rows(name: str, position: int, items: Sequence[NewItem]) -> Iterator[tuple[list[Row], int]]:
    """As many as one transaction takes, and their size."""
    for batch in in_batches([len(item.data) + 1 for item in items]):
        rows: list[Row] = []
        size = 0
        for item_id, kind, data in items[batch]:
            for start in range(0, len(data) + 1, PIECE_BYTES):
                if start:
                    yield rows, size
                    rows, size = [], 0
                piece = bytes(data[start : start + PIECE_BYTES])
                piece += b"," * (len(piece) < PIECE_BYTES)
                head = (None, 0, 0) if start else (item_id, kind.value, len(data) + 1)
                rows.append((name, position, *head, piece))
                position += len(piece)
                size += len(piece) + _ROW_BYTES
        yield rows, size


class Conversations:
    """Each key's conversations. They stay until they are deleted, or the key's cap takes them."""

    def __init__(self, database: Database, cap: StorageCap) -> None:
        self.database = database
        self.cap = cap
        self.items = ConversationItems(database)
        self.writers: set[ConversationWriter] = set()  # this worker's

    async def get(self, name: str, owner: str, param: str | None = None) -> Conversation:
        """Raises a 404 if the owner has no such conversation."""
        sql = """SELECT id, created_at, metadata, next_position, size FROM conversations
            WHERE id = ? AND owner = ? AND is_live = 1"""
        if is_plausible(name) and (rows := await self.database.query(sql, name, owner)):
            return Conversation(*rows[0])
        raise not_found("conversation", name, param)

    async def set_metadata(self, name: str, owner: str, metadata: bytes) -> None:
        """Needs no lock."""
        sql = "UPDATE conversations SET metadata = ? WHERE id = ? AND owner = ?"
        if is_plausible(name) and await self.database.change(sql, metadata, name, owner):
            self.cap.wrote(owner, len(metadata))

    def check_room(self, size: int) -> None:
        """The cap spares the latest conversation, so none may grow past it."""
        if size > self.cap.limit:
            message = (
                "This conversation would be larger than response_bytes_per_key. "
                "Delete some of its items, or start another."
            )
            raise ApiError(413, "storage_quota_exceeded", message, "conversation")

    async def renew(self) -> None:
        """Extends the locks that this worker has held for a while."""
        now = time.time()
        older = [writer for writer in self.writers if now - writer.began_at > RENEW_SECONDS]
        for start in range(0, len(older), IDS_PER_QUERY):
            some = older[start : start + IDS_PER_QUERY]
            among = placeholders(len(some))
            sql = f"""UPDATE conversations SET locked_until = ?
                WHERE id IN ({among}) AND holder IN ({among})"""
            names, holders = [each.name for each in some], [each.holder for each in some]
            await self.database.change(sql, int(now) + _LOCK_SECONDS, *names, *holders)

    async def delete_abandoned(self) -> None:
        """Deletes what a worker left hidden when it died."""
        sql = f"""SELECT id, owner FROM conversations
            WHERE (hidden_to > 0 OR is_live = 0) AND locked_until < ? LIMIT {_PAGE}"""
        for name, owner in await self.database.scan(sql, int(time.time())):
            async with ConversationWriter(self, name, owner) as writer:
                if await writer.try_lock():
                    await writer.delete_hidden()

    async def sizes(self, owner: str | None) -> dict[str, int]:
        rows = f"(SELECT owner, {_SIZE} AS size FROM conversations) AS kept"
        return await sizes_by_owner(self.database, rows, owner)

    async def shrink(self, owner: str, excess: int) -> Eviction:
        sql = f"""SELECT id, {_SIZE} FROM conversations WHERE owner = ? AND locked_until < ?
            AND used_ms < (SELECT MAX(used_ms) FROM conversations WHERE owner = ?)
            ORDER BY used_ms LIMIT {_PAGE}"""
        deleted = 0
        while excess > 0 and (
            rows := await self.database.scan(sql, owner, int(time.time()), owner)
        ):
            for name, size in rows:
                async with ConversationWriter(self, name, owner) as writer:
                    if excess > 0 and await writer.try_lock():
                        await writer.delete()
                        excess, deleted = excess - size, deleted + 1
        return Eviction("conversation", "cap", deleted, owner)


class ConversationWriter:
    """Takes a conversation's lock, and changes it. Needs `close`, or `async with`."""

    def __init__(self, conversations: Conversations, name: str, owner: str) -> None:
        self.name = name
        self.holder = new_id()
        self.began_at = time.time()
        self._conversations = conversations
        self._database = conversations.database
        self._owner = owner
        self._has_hidden = False

    async def __aenter__(self) -> "ConversationWriter":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def create(self, metadata: bytes) -> Conversation:
        """Makes the conversation, locked. It is found only after an `append`."""
        self._conversations.writers.add(self)
        self._has_hidden, now = True, int(time.time())
        row = self.name, self._owner, now, self.holder, now + _LOCK_SECONDS, metadata
        await self._database.change(_CREATE, *row)
        self._conversations.cap.wrote(self._owner, len(metadata) + _ROW_BYTES)
        return Conversation(self.name, now, metadata, 0, 0)

    async def try_lock(self, version: Version | None = None) -> bool:
        """False if the conversation is locked, is not there, or is not at this version."""
        self._conversations.writers.add(self)  # a write may go through though this is cancelled
        now = int(time.time())
        sql = _LOCK + _AT_VERSION if version else _LOCK
        params = self.holder, now + _LOCK_SECONDS, self.name, self._owner, now, *(version or ())
        if is_plausible(self.name) and await self._database.change(sql, *params):
            return True
        self._conversations.writers.remove(self)
        return False

    async def lock(self, param: str | None = None) -> None:
        """Raises a 404, or `conversation_locked`."""
        if not await self.try_lock():
            await self._conversations.get(self.name, self._owner, param)
            raise locked(self.name)

    def _update(self, changes: str, *params: int) -> Statement:
        """It changes nothing if the lock has lapsed and another writer has taken it."""
        sql = f"UPDATE conversations SET {changes} WHERE id = ? AND holder = ?"
        return sql, (*params, self.name, self.holder)

    async def _commit(self, update: Statement, rows: list[Row], size: int = 0) -> None:
        if not await self._database.insert_if(update, {_ADD: rows}, size):
            raise locked(self.name)

    async def append(self, position: int, items: Sequence[NewItem]) -> int:
        """Adds all or none at `next_position`, and unlocks. Returns the growth in stored size."""
        cap = self._conversations.cap
        if cap.is_behind(self._owner):
            await cap.catch_up(self._owner)
        stop = position + sum(len(item.data) + 1 for item in items)
        batches, growth = _rows(self.name, position, items), 0
        changes = f"size = size + ?, next_position = ?, used_ms = ?, is_live = 1, {_UNLOCK}"
        if stop - position > PIECE_BYTES or len(items) > IDS_PER_QUERY:
            await self._hide(position, stop, "next_position = ?", stop)
            changes += ", hidden_from = 0, hidden_to = 0"
            for rows, size in batches:
                await self._commit(self._update("size = size + ?", size), rows, size)
                growth += size
        rows, size = next(batches, ([], 0))
        await self._commit(self._update(changes, size, stop, int(time.time() * 1000)), rows, size)
        self._conversations.writers.remove(self)
        cap.wrote(self._owner, growth + size)
        return growth + size

    async def delete_item(self, entry: Entry) -> None:
        await self._hide(entry.position, entry.position + entry.size, "deletions = deletions + 1")
        await self.delete_hidden()

    async def delete(self) -> None:
        """The whole conversation."""
        await self._hide(0, END, "is_live = 0")
        await self.delete_hidden()

    async def _hide(self, start: int, stop: int, changes: str, *params: int) -> None:
        if start or stop < END:
            await self._delete_hidden_rows()  # there is room for one range
        self._has_hidden = True
        changes = f"hidden_from = ?, hidden_to = ?, {changes}"
        await self._commit(self._update(changes, start, stop, *params), [])

    async def _delete_hidden_rows(self) -> None:
        sql = f"""SELECT position, LENGTH(data) FROM conversations c JOIN conversation_items i
            ON i.conversation = c.id AND position >= hidden_from AND position < hidden_to
            WHERE c.id = ? AND holder = ? ORDER BY position LIMIT {_PAGE}"""
        shrink = f"""UPDATE conversations SET size = size -
            (SELECT COALESCE(SUM(LENGTH(data) + {_ROW_BYTES}), 0) FROM {_IN_RANGE}) WHERE id = ?"""
        while rows := await self._database.query(sql, self.name, self.holder):
            for batch in in_batches([size for _, size in rows]):
                among = self.name, rows[batch][0][0], rows[batch][-1][0]
                await self._database.transact(
                    [(shrink, (*among, self.name)), (f"DELETE FROM {_IN_RANGE}", among)],
                    sum(size for _, size in rows[batch]),
                )

    async def delete_hidden(self) -> None:
        """Deletes the hidden rows, and the conversation too if it is not live."""
        await self._delete_hidden_rows()
        sql = "DELETE FROM conversations WHERE id = ? AND holder = ? AND is_live = 0"
        await self._database.transact(
            [(sql, (self.name, self.holder)), self._update("hidden_from = 0, hidden_to = 0")]
        )
        self._has_hidden = False

    async def close(self) -> None:
        """Undoes an unfinished change and unlocks, even if the caller is cancelled meanwhile."""
        if self in self._conversations.writers:
            await asyncio.shield(self._unlock())

    async def _unlock(self) -> None:
        try:
            with contextlib.suppress(Unavailable):  # the lock will lapse
                if self._has_hidden:
                    await self._database.transact([])  # waits for a commit that is under way
                    await self.delete_hidden()
                await self._database.transact([self._update(_UNLOCK)])
        finally:
            self._conversations.writers.discard(self)

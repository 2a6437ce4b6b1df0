"""Reads a conversation's items.

Each item is stored with a comma after it, in rows of at most a piece. A row's `position` counts the
bytes that were ever appended before it, so a range of positions bounds what a statement moves.
"""

import asyncio
import enum
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from respgate.errors import ApiError
from respgate.ids import is_plausible
from respgate.store.columns import IDS_PER_QUERY, PIECE_BYTES, in_batches
from respgate.store.database import Database, placeholders

END = 1 << 62  # a position after every item
# With OR in place of NOT, SQLite would go through the whole conversation to find an id.
_IS_SHOWN = "i.conversation = c.id AND NOT (i.position >= hidden_from AND i.position < hidden_to)"
_ROWS = f"conversations c JOIN conversation_items i ON {_IS_SHOWN}"
_ENTRIES = f"SELECT c.id, i.position, i.size, i.id, i.kind FROM {_ROWS}"
_LAST_SUMMARY = f"""COALESCE((SELECT i.position FROM conversation_items i
    WHERE {_IS_SHOWN} AND i.kind > 2 AND i.position < ? ORDER BY i.position DESC LIMIT 1), 0)"""


class Kind(enum.IntEnum):
    """What a summary does to an item. The numbers are stored, and indexes name them."""

    REPLACED = 0
    USER = 1  # the last one before a checkpoint stays
    LASTING = 2
    CHECKPOINT = 3
    SUMMARY = 4  # the answer to a `compaction_trigger`


class Entry(NamedTuple):
    """Where an item is."""

    conversation: str
    position: int
    size: int  # with its comma
    id: str
    kind: int


class Version(NamedTuple):
    """The state of a conversation's items. Any change to them gives another."""

    next_position: int
    deletions: int
    stored_size: int


class Stretch(NamedTuple):
    """Consecutive items, and the state of their conversation."""

    items: bytes  # joined by commas
    start: int
    version: Version


def locked(name: str) -> ApiError:
    """The 400 on which OpenAI's clients wait and try again."""
    message = f"Another request is changing the conversation '{name}'. Try again when it has ended."
    return ApiError(400, "conversation_locked", message, "conversation")


def _piece_sql(concatenation: str, start: str) -> str:
    """The rows that begin within a piece of `start`, and where the next row begins."""
    rows = f"conversation_items i WHERE {_IS_SHOWN} AND i.position < stop"
    return f"""SELECT start, next_position, size, deletions,
            (SELECT {concatenation} FROM (SELECT i.position, i.data FROM {rows}
                AND i.position >= start AND i.position < start + {PIECE_BYTES}
                ORDER BY i.position) AS piece),
            (SELECT i.position FROM {rows} AND i.position >= start + {PIECE_BYTES}
                ORDER BY i.position LIMIT 1)
        FROM (SELECT c.*, {start} AS start, CAST(? AS BIGINT) AS stop FROM conversations c
            WHERE id = ? AND owner = ? AND is_live = 1) AS c"""


class ConversationItems:
    """Needs no lock. What is being written or deleted is hidden from it."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._from_summary = _piece_sql(database.concatenation, _LAST_SUMMARY)
        self._from_position = _piece_sql(database.concatenation, "CAST(? AS BIGINT)")

    async def read(
        self, name: str, owner: str, start: int | None, stop: int, reserve: Callable[[int], None]
    ) -> Stretch | None:
        """From `start`, or else the last summary. `reserve` is told of each piece's size."""
        if not is_plausible(name):
            return None
        sql, since = (self._from_summary, stop) if start is None else (self._from_position, start)
        if not (rows := await self._database.query(sql, since, stop, name, owner)):
            return None
        first, next_position, stored_size, deletions, data, following = rows.pop()
        stop, pieces = min(stop, next_position), []
        while following is not None and following < stop:
            reserve(len(data or b""))
            pieces.append(data or b"")
            rows = await self._database.query(self._from_position, following, stop, name, owner)
            if not rows or rows[0][3] != deletions:
                raise locked(name)
            data, following = rows.pop()[4:]
        reserve(len(data or b""))
        items = data[:-1] if data else b""
        if pieces:
            items = await asyncio.to_thread(b"".join, [*pieces, items])
        return Stretch(items, first, Version(next_position, deletions, stored_size))

    async def entries(
        self, name: str, between: tuple[int, int], order: str, limit: int, kind: Kind | None = None
    ) -> list[Entry]:
        """Those strictly between two positions. `order` is "asc" or "desc"."""
        which = "i.id IS NOT NULL" if kind is None else f"i.kind = {kind.value}"
        sql = f"""{_ENTRIES} WHERE c.id = ? AND {which} AND i.position > ? AND i.position < ?
            ORDER BY i.position {"DESC" if order == "desc" else "ASC"} LIMIT ?"""
        return [*map(Entry._make, await self._database.query(sql, name, *between, limit))]

    async def find(self, name: str, ids: Sequence[str]) -> list[Entry]:
        """The entries of those ids that the conversation has."""
        sql = f"{_ENTRIES} WHERE c.id = ? AND i.id IN ({{}})"
        return [*map(Entry._make, await self._among(sql, name, ids))]

    async def holders(self, owner: str, ids: Sequence[str]) -> list[tuple[str, str]]:
        """Each of these ids that the owner's conversations have, and the newest that has it."""
        sql = f"""SELECT i.id, MAX(c.id) FROM {_ROWS}
            WHERE c.owner = ? AND i.id IN ({{}}) GROUP BY i.id"""
        return await self._among(sql, owner, ids)

    async def _among(self, sql: str, param: str, ids: Sequence[str]) -> list[Any]:
        rows = []
        for start in range(0, len(ids), IDS_PER_QUERY):
            if some := [*filter(is_plausible, ids[start : start + IDS_PER_QUERY])]:
                among = placeholders(len(some))
                rows += await self._database.query(sql.format(among), param, *some)
        return rows

    async def load(self, entries: Sequence[Entry], owner: str) -> dict[str, bytes]:
        """Items of one conversation by id, but for those that have since been deleted."""
        found: dict[str, bytes] = {}
        for batch in in_batches([entry.size for entry in entries]):
            some = entries[batch]
            name, start, size, item_id, _ = some[0]
            if size > PIECE_BYTES:
                stretch = await self.read(name, owner, start, start + size, lambda _: None)
                if stretch and stretch.items:
                    found[item_id] = stretch.items
                continue
            sql = f"""SELECT i.id, i.data FROM {_ROWS}
                WHERE c.id = ? AND i.position IN ({placeholders(len(some))})"""
            rows = await self._database.query(sql, name, *(entry.position for entry in some))
            found.update((item_id, data[:-1]) for item_id, data in rows)
        return found

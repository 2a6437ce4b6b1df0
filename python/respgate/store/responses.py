"""Stored responses. A row holds only its own items, and names the response that it continues."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Awaitable
from typing import Any, NamedTuple

import msgspec

from respgate.ids import first_id_at, is_plausible
from respgate.store.database import SCAN_TIMEOUT, Database, Inserts, Statement
from respgate.store.evictions import Eviction

_SAVE = """INSERT INTO responses (id, owner, parent, size, restart, output, input, response)
    VALUES {rows}"""
_SAVE_TIME = "INSERT INTO response_times (id, stored_ms) VALUES {rows}"
_SAVE_LARGE = "INSERT INTO large_columns (id, name, value) VALUES {rows}"
_CLAIM = "INSERT INTO foreign_ids (response_id, owner, id) VALUES {rows} ON CONFLICT DO NOTHING"
_COLUMN = "COALESCE(r.{0}, (SELECT value FROM large_columns l WHERE l.id = r.id AND name = '{0}'))"
_INPUT, _RESPONSE = _COLUMN.format("input"), _COLUMN.format("response")
_WALK = """WITH RECURSIVE chain (id, parent, stops, depth) AS (
        SELECT id, parent, restart IS NOT NULL AND ?, 0 FROM responses WHERE id = ? AND owner = ?
        UNION ALL SELECT r.id, r.parent, r.restart IS NOT NULL, depth + 1
        FROM responses r JOIN chain ON r.id = chain.parent WHERE NOT chain.stops)"""
_CHAIN = f"""{_WALK}
    SELECT depth, r.id, CASE WHEN stops THEN NULL ELSE r.parent END, stops,
        CASE WHEN stops THEN restart ELSE {_INPUT} END, CASE WHEN stops THEN NULL ELSE output END
    FROM chain JOIN responses r ON r.id = chain.id"""
# These two locks order a sweep and a new child: either the sweep sees the child and spares its
# parent, or the child's check sees that the parent has gone.
_IS_WHOLE = f"""{_WALK} SELECT 1 FROM responses
    WHERE id = ? AND EXISTS (SELECT 1 FROM chain WHERE stops OR chain.parent IS NULL) FOR SHARE"""
_LOCK = "SELECT 1 FROM responses WHERE id = ? FOR UPDATE"
_DELETE_LEAF = """DELETE FROM responses
    WHERE id = ? AND NOT EXISTS (SELECT 1 FROM responses WHERE parent = ?)"""
_SIDE_TABLES = ("large_columns", "response_times")
_WITH_TIMES = "responses r LEFT JOIN response_times t ON t.id = r.id"
_LARGE_RESPONSE = 4096
_ABANDONED_SECONDS = 86400
_OWN_ITEM_ID = re.compile(r"[a-z]+_([0-9a-f]{32})\w+")
_DELETES_PER_TRANSACTION = 64  # few, so that requests do not wait long
_SWEEP_PAGE = 5000

Item = dict[str, Any]


class _ChainRow(NamedTuple):
    """One response of a chain: a conversation linked by `previous_response_id`."""

    depth: int
    id: str
    parent: str | None
    is_restart: bool  # `given` is then the whole history up to the end of this response
    given: bytes
    output: bytes | None


class _Stored(NamedTuple):
    """What the cap needs to know of a response."""

    id: str
    parent: str | None
    size: int
    stored_ms: int | None  # none under schema 1


class BrokenChain(Exception):
    """A response continues one that is no longer stored, whose id is the message."""


def decode_items(joined: bytes | None) -> list[Item]:
    """Parses items that are stored as JSON with commas between."""
    items: list[Item] = msgspec.json.decode(b"[%b]" % (joined or b""))
    return items


def as_listed(item: Item, stem: str, position: int) -> Item:
    """An input item in the form that the API returns, with an id that names its response."""
    kind = item.get("type") or "message"
    name = item.get("id") or f"{'msg' if kind == 'message' else 'item'}_{stem}i{position}"
    listed = item | {"type": kind, "id": name, "status": item.get("status") or "completed"}
    if kind == "message" and isinstance(text := item.get("content"), str):
        output_text = {"type": "output_text", "annotations": []}
        listed["content"] = [
            (output_text if item.get("role") == "assistant" else {"type": "input_text"})
            | {"text": text}
        ]
    return listed


def _named(response_id: str, items: bytes | None, is_restart: bool = False) -> list[Item]:
    # A restart's positions are not those of its response's input, so its ids differ.
    stem = response_id.removeprefix("resp_") + ("r" if is_restart else "")
    return [as_listed(item, stem, position) for position, item in enumerate(decode_items(items))]


def _leftovers(names: list[str]) -> list[Statement]:
    """Deletes what the side tables hold for those of the responses that have gone."""
    among = ",".join("?" * len(names))
    return [
        (f"DELETE FROM {table} WHERE id IN ({among}) AND {_is_orphan(table)}", names)
        for table in _SIDE_TABLES
    ]


def _is_orphan(table: str) -> str:
    return f"NOT EXISTS (SELECT 1 FROM responses WHERE responses.id = {table}.id)"


class Responses:
    """Each key's stored responses, and the ids that upstreams issued in them."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def save_input(self, response_id: str, given: bytes) -> asyncio.Future[None]:
        """Ahead of `save`, which then takes only the input's size."""
        return self._database.insert({_SAVE_LARGE: [(response_id, "input", given)]})

    def save(
        self,
        response_id: str,
        *,
        owner: str,
        parent: str | None,
        given: bytes | int,
        output: bytes,
        response: bytes,
        restart: bytes | None,
        item_ids: list[str],
    ) -> Awaitable[None]:
        """Stores a response. `given` is its own input, or the size of what `save_input` took.

        `restart` is the whole history from here on, if a summary has replaced its ancestors.
        """
        inline, size = (None, given) if isinstance(given, int) else (given, len(given))
        size += len(output) + len(response) + len(restart or b"")
        is_large = len(response) > _LARGE_RESPONSE
        row = (
            response_id,
            owner,
            parent,
            size,
            restart,
            output,
            inline,
            None if is_large else response,
        )
        inserts: Inserts = {_SAVE: [row], _SAVE_TIME: [(response_id, int(time.time() * 1000))]}
        if is_large:
            inserts[_SAVE_LARGE] = [(response_id, "response", response)]
        if item_ids:
            inserts[_CLAIM] = [
                (response_id, owner, name) for name in item_ids if is_plausible(name)
            ]
        return self._database.insert(inserts)

    async def is_whole(self, response_id: str, owner: str) -> bool:
        """Whether it can be continued. If it has a stored child by now, no sweep changes that."""
        return bool(await self._database.query(_IS_WHOLE, True, response_id, owner, response_id))

    async def detach(self, response_id: str, whole_input: bytes) -> None:
        """Makes a response the first of its chain, with its history as part of its input."""
        update = f"""UPDATE responses AS r SET parent = NULL, input = NULL,
            size = size + ? - LENGTH({_INPUT}) WHERE id = ?"""
        await self._database.transact(
            [
                (update, (len(whole_input), response_id)),
                ("DELETE FROM large_columns WHERE id = ? AND name = 'input'", (response_id,)),
                (_SAVE_LARGE.format(rows="(?, 'input', ?)"), (response_id, whole_input)),
            ]
        )

    def claim(self, response_id: str, owner: str, ids: list[str]) -> Awaitable[None]:
        """Records that an upstream issued these ids in the owner's response."""
        return self._database.insert(
            {_CLAIM: [(response_id, owner, n) for n in ids if is_plausible(n)]}
        )

    async def claimant(self, owner: str, foreign_id: str) -> str | None:
        """The latest of the owner's responses in which an upstream issued this id."""
        if not is_plausible(foreign_id):
            return None
        sql = "SELECT MAX(response_id) FROM foreign_ids WHERE owner = ? AND id = ?"
        found: str | None = (await self._database.query(sql, owner, foreign_id))[0][0]
        return found

    async def get(self, response_id: str, owner: str) -> bytes | None:
        """The response's JSON, or None if the owner has no such response."""
        sql = f"SELECT {_RESPONSE} FROM responses r WHERE id = ? AND owner = ?"
        rows = (
            await self._database.query(sql, response_id, owner) if is_plausible(response_id) else []
        )
        return rows[0][0] if rows else None

    async def delete(self, response_id: str, owner: str) -> bool:
        """False if the owner has no such response."""
        sql = "DELETE FROM responses WHERE id = ? AND owner = ?"
        if not (is_plausible(response_id) and await self._database.change(sql, response_id, owner)):
            return False
        await self._database.transact(_leftovers([response_id]))
        return True

    async def _delete_leaves(self, names: list[str]) -> int:
        """Returns how many went; one that has a child stays."""
        deleted = 0
        for start in range(0, len(names), _DELETES_PER_TRANSACTION):
            some = names[start : start + _DELETES_PER_TRANSACTION]
            statements: list[Statement] = []
            for name in some:
                statements += [(_LOCK, (name,)), (_DELETE_LEAF, (name, name))]
            deleted += await self._database.transact(statements)
            await self._database.transact(_leftovers(some))
        return deleted

    async def _chain(self, response_id: str, owner: str, continuing: bool) -> list[_ChainRow]:
        """Oldest first. A compaction ends the walk, unless it is the response being inspected."""
        if not is_plausible(response_id):
            return []
        rows = await self._database.query(_CHAIN, continuing, response_id, owner)
        chain = sorted(map(_ChainRow._make, rows), reverse=True)
        if chain and chain[0].parent:
            raise BrokenChain(chain[0].parent)
        return chain

    async def history(self, response_id: str, owner: str) -> list[bytes] | None:
        """Everything that the next request builds on, as runs of items."""
        chain = await self._chain(response_id, owner, continuing=True)
        return [run for row in chain for run in (row.given, row.output) if run] if chain else None

    async def input_items(self, response_id: str, owner: str) -> list[Item] | None:
        """All that the response was given, its history included; None if it is unknown."""
        chain = await self._chain(response_id, owner, continuing=False)
        items: list[Item] = []
        for row in chain:
            items += _named(row.id, row.given, row.is_restart)
            items += decode_items(row.output if row.depth else None)
        return items if chain else None

    async def items(self, item_ids: list[str], owner: str) -> dict[str, Item]:
        """Those of the items that exist."""
        own = {f"resp_{match[1]}" for name in item_ids if (match := _OWN_ITEM_ID.fullmatch(name))}
        found = await self._items_of(sorted(own), owner, by_foreign_id=False)
        foreign = [name for name in item_ids if name not in found and is_plausible(name)]
        return await self._items_of(foreign, owner, by_foreign_id=True) | found

    async def _items_of(self, names: list[str], owner: str, by_foreign_id: bool) -> dict[str, Item]:
        found: dict[str, Item] = {}
        for start in range(0, len(names), 500):
            some = names[start : start + 500]
            among, params = ",".join("?" * len(some)), [owner, *some]
            if by_foreign_id:
                among = f"SELECT response_id FROM foreign_ids WHERE owner = ? AND id IN ({among})"
                params.insert(0, owner)
            sql = f"""SELECT id, restart, {_INPUT}, output FROM responses r
                WHERE owner = ? AND id IN ({among}) ORDER BY id"""
            for name, restart, given, output in await self._database.query(sql, *params):
                items = _named(name, restart, is_restart=True) + _named(name, given)
                items += decode_items(output)
                found |= {item["id"]: item for item in items if isinstance(item.get("id"), str)}
        return found

    async def sweep(
        self, now: float, retention_seconds: float, bytes_per_owner: int
    ) -> AsyncIterator[Eviction]:
        """Enforces retention and each key's cap, and yields what went."""
        abandoned = f"resp_{first_id_at(now - _ABANDONED_SECONDS)}"
        for table in _SIDE_TABLES:
            await self._database.change(
                f"DELETE FROM {table} WHERE id < ? AND {_is_orphan(table)}", abandoned
            )
        yield Eviction("response", "retention", await self._expire(now - retention_seconds))
        sql = "SELECT owner, SUM(size) FROM responses GROUP BY owner HAVING SUM(size) > ?"
        for owner, total in await self._database.query(
            sql, bytes_per_owner, time_limit=SCAN_TIMEOUT
        ):
            deleted = await self._shrink(owner, int(total) - bytes_per_owner)
            yield Eviction("response", "cap", deleted, owner)

    async def _expire(self, cutoff: float) -> int:
        # Newest first: a parent goes only once its children have, so a live chain stays whole.
        sql = f"""SELECT r.id FROM {_WITH_TIMES} WHERE r.id < ? AND COALESCE(stored_ms, 0) < ?
            ORDER BY r.id DESC LIMIT {_SWEEP_PAGE}"""
        before = expired = f"resp_{first_id_at(cutoff)}"
        deleted = 0
        while rows := await self._database.query(sql, before, int(cutoff * 1000)):
            names = [name for (name,) in rows]
            deleted += await self._delete_leaves(names)
            before = names[-1]
        await self._database.change(
            "DELETE FROM foreign_ids WHERE response_id < ? AND NOT EXISTS "
            "(SELECT 1 FROM responses WHERE responses.id = response_id)",
            expired,
        )
        return deleted

    async def _shrink(self, owner: str, excess: int) -> int:
        sql = f"""SELECT r.id, parent, size, stored_ms FROM {_WITH_TIMES}
            WHERE owner = ? ORDER BY r.id DESC"""
        rows = await self._database.query(sql, owner, time_limit=SCAN_TIMEOUT)
        return await self._delete_leaves(
            await asyncio.to_thread(_least_recently_used, rows, excess)
        )


def _least_recently_used(rows: list[Any], excess: int) -> list[str]:
    """Whole branches, children before parents. The branch that was used last is spared."""
    newest_first = [*map(_Stored._make, rows)]
    last_used: dict[str | None, tuple[int, str]] = {}  # when, and by which descendant
    for response in newest_first:
        own = response.stored_ms or 0, response.id
        last_used[response.id] = used = max(own, last_used.get(response.id, own))
        last_used[response.parent] = max(used, last_used.get(response.parent, used))
    latest = max(last_used.values(), default=None)
    evicted, branch = [], None
    for response in sorted(newest_first, key=lambda response: last_used[response.id]):
        used = last_used[response.id]
        if used != branch and (excess <= 0 or used == latest):
            break
        branch = used
        excess -= response.size
        evicted.append(response.id)
    return evicted

"""Stored responses. A row holds one turn's own items, so a chain grows with its length."""

import asyncio
import re
from collections.abc import Awaitable
from typing import Any

import msgspec

from respgate.ids import first_id_at, is_plausible
from respgate.store.database import Database, Inserts

_SAVE = "INSERT INTO responses VALUES {rows}"
_SAVE_LARGE = "INSERT INTO large_columns VALUES {rows}"
_CLAIM = "INSERT INTO foreign_ids VALUES {rows} ON CONFLICT DO NOTHING"
_COLUMN = "COALESCE(r.{0}, (SELECT value FROM large_columns l WHERE l.id = r.id AND name = '{0}'))"
_INPUT, _RESPONSE = _COLUMN.format("input"), _COLUMN.format("response")
_CHAIN = f"""WITH RECURSIVE chain (id, parent, stops, depth) AS (
        SELECT id, parent, restart IS NOT NULL AND ?, 0 FROM responses WHERE id = ? AND owner = ?
        UNION ALL SELECT r.id, r.parent, r.restart IS NOT NULL, depth + 1
        FROM responses r JOIN chain ON r.id = chain.parent WHERE NOT chain.stops)
    SELECT depth, r.id, CASE WHEN stops THEN NULL ELSE r.parent END,
        CASE WHEN stops THEN restart ELSE {_INPUT} END, CASE WHEN stops THEN NULL ELSE output END
    FROM chain JOIN responses r ON r.id = chain.id"""
_DELETE_LEAF = """DELETE FROM responses
    WHERE id = ? AND NOT EXISTS (SELECT 1 FROM responses WHERE parent = ?)"""
_DELETE_LARGE = """DELETE FROM large_columns
    WHERE id = ? AND NOT EXISTS (SELECT 1 FROM responses WHERE id = ?)"""
_LARGE_RESPONSE = 4096
_ABANDONED_SECONDS = 86400
_OWN_ITEM_ID = re.compile(r"[a-z]+_([0-9a-f]{32})\w+")
_SCAN_SECONDS = 3600
_SWEEP_PAGE = 5000

Item = dict[str, Any]
Link = tuple[int, str, str | None, bytes, bytes | None]  # depth, id, parent, input, output


class BrokenChain(Exception):
    pass


def decode_items(joined: bytes | None) -> list[Item]:
    items: list[Item] = msgspec.json.decode(b"[%b]" % (joined or b""))
    return items


def as_listed(item: Item, turn_id: str, position: int) -> Item:
    """An input item in the form that the API returns, with an id that leads back to its turn."""
    kind = item.get("type") or "message"
    name = item.get("id") or f"{'msg' if kind == 'message' else 'item'}_{turn_id}i{position}"
    listed = item | {"type": kind, "id": name, "status": item.get("status") or "completed"}
    if kind == "message" and isinstance(text := item.get("content"), str):
        spoken = {"type": "output_text", "annotations": []}
        listed["content"] = [
            (spoken if item.get("role") == "assistant" else {"type": "input_text"}) | {"text": text}
        ]
    return listed


def _named(response_id: str, given: bytes, output: bytes | None) -> list[Item]:
    turn_id = response_id.removeprefix("resp_")
    items = [
        as_listed(item, turn_id, position) for position, item in enumerate(decode_items(given))
    ]
    return items + decode_items(output)


class Responses:
    def __init__(self, database: Database) -> None:
        self._database = database

    def save_input(self, response_id: str, given: bytes) -> asyncio.Future[None]:
        """Ahead of `save`, which then takes only the input's size."""
        return self._database.insert({_SAVE_LARGE: [(response_id, "input", given)]})

    def save(
        self,
        response_id: str,
        owner: str,
        parent: str | None,
        given: bytes | int,
        output: bytes,
        response: bytes,
        restart: bytes | None,
        item_ids: list[str],
    ) -> Awaitable[None]:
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
        inserts: Inserts = {_SAVE: [row]}
        if is_large:
            inserts[_SAVE_LARGE] = [(response_id, "response", response)]
        if item_ids:
            inserts[_CLAIM] = [
                (response_id, owner, name) for name in item_ids if is_plausible(name)
            ]
        return self._database.insert(inserts)

    def claim(self, response_id: str, owner: str, ids: list[str]) -> Awaitable[None]:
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
        sql = f"SELECT {_RESPONSE} FROM responses r WHERE id = ? AND owner = ?"
        rows = (
            await self._database.query(sql, response_id, owner) if is_plausible(response_id) else []
        )
        return rows[0][0] if rows else None

    async def delete(self, response_id: str, owner: str) -> bool:
        sql = "DELETE FROM responses WHERE id = ? AND owner = ?"
        if not (is_plausible(response_id) and await self._database.change(sql, response_id, owner)):
            return False
        await self._database.change(_DELETE_LARGE, response_id, response_id)
        return True

    async def _delete_leaves(self, names: list[str]) -> None:
        for sql in (_DELETE_LEAF, _DELETE_LARGE):
            await self._database.change_each(sql, [(name, name) for name in names])

    async def _chain(self, response_id: str, owner: str, continuing: bool) -> list[Link]:
        """Oldest first. A compaction ends the walk, unless it is the response being inspected."""
        if not is_plausible(response_id):
            return []
        links: list[Link] = await self._database.query(_CHAIN, continuing, response_id, owner)
        links.sort(reverse=True)
        if links and links[0][2]:
            raise BrokenChain(links[0][2])
        return links

    async def history(self, response_id: str, owner: str) -> list[bytes] | None:
        """Everything that a following turn builds on, as runs of items."""
        links = await self._chain(response_id, owner, continuing=True)
        return [run for link in links for run in link[3:] if run] if links else None

    async def input_items(self, response_id: str, owner: str) -> list[Item] | None:
        links = await self._chain(response_id, owner, continuing=False)
        turns = (
            _named(name, given, output if depth else None)
            for depth, name, _, given, output in links
        )
        return [item for turn in turns for item in turn] if links else None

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
            sql = f"""SELECT id, {_INPUT}, output FROM responses r
                WHERE owner = ? AND id IN ({among}) ORDER BY id"""
            for row in await self._database.query(sql, *params):
                found |= {
                    item["id"]: item for item in _named(*row) if isinstance(item.get("id"), str)
                }
        return found

    async def sweep(self, now: float, retention_seconds: float, bytes_per_owner: int) -> None:
        expired, abandoned = (
            f"resp_{first_id_at(now - age)}" for age in (retention_seconds, _ABANDONED_SECONDS)
        )
        await self._database.change(
            "DELETE FROM large_columns WHERE id < ? AND NOT EXISTS "
            "(SELECT 1 FROM responses WHERE responses.id = large_columns.id)",
            abandoned,
        )
        # Newest first: a parent goes only once its children have, so a live chain stays whole.
        sql = f"""SELECT id FROM responses WHERE id < ?
            ORDER BY id DESC LIMIT {_SWEEP_PAGE}"""
        before = expired
        while rows := await self._database.query(sql, before):
            await self._delete_leaves([name for (name,) in rows])
            before = rows[-1][0]
        await self._database.change(
            "DELETE FROM foreign_ids WHERE response_id < ? AND NOT EXISTS "
            "(SELECT 1 FROM responses WHERE responses.id = response_id)",
            expired,
        )
        sql = "SELECT owner, SUM(size) FROM responses GROUP BY owner HAVING SUM(size) > ?"
        for owner, total in await self._database.query(
            sql, bytes_per_owner, patience=_SCAN_SECONDS
        ):
            await self._shrink(owner, int(total) - bytes_per_owner)

    async def _shrink(self, owner: str, excess: int) -> None:
        sql = """SELECT id, parent, size FROM responses
            WHERE owner = ? ORDER BY id DESC"""
        rows = await self._database.query(sql, owner, patience=_SCAN_SECONDS)
        doomed = await asyncio.to_thread(_least_recently_used, rows, excess)
        await self._delete_leaves(doomed)


def _least_recently_used(newest_first: list[tuple[str, str | None, int]], excess: int) -> list[str]:
    """Whole branches, children before parents. The branch that was used last is spared."""
    last_used: dict[str | None, str] = {}
    for name, parent, _ in newest_first:
        last_used.setdefault(parent, last_used.setdefault(name, name))
    doomed, branch = [], ""
    for name, _, size in sorted(newest_first, key=lambda row: last_used[row[0]]):
        if last_used[name] != branch and (excess <= 0 or last_used[name] == newest_first[0][0]):
            break
        branch = last_used[name]
        excess -= size
        doomed.append(name)
    return doomed

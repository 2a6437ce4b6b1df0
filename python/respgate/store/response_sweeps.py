"""Which stored responses go, for their age or their key's cap."""

import asyncio
from typing import Any, NamedTuple

from respgate.ids import first_id_at
from respgate.store.capped_rows import sizes_by_owner
from respgate.store.columns import Columns, in_batches
from respgate.store.database import Database, Statement, placeholders
from respgate.store.evictions import Eviction

_LOCK = "SELECT 1 FROM responses WHERE id = ? FOR UPDATE"  # see `Responses.is_whole`
_DELETE_LEAF = """DELETE FROM responses
    WHERE id = ? AND NOT EXISTS (SELECT 1 FROM responses WHERE parent = ?)"""
_DELETE_UNNEEDED = """DELETE FROM responses WHERE id = ?
    AND NOT EXISTS (SELECT 1 FROM responses WHERE parent = ? AND LENGTH(restart) IS NULL)"""
_WITH_TIMES = "responses r LEFT JOIN response_times t ON t.id = r.id"
_ABANDONED_SECONDS = 3600  # a node that still runs 0.1.0 writes inputs early with no draft
_DELETES_PER_TRANSACTION = 64  # few, so that requests do not wait long
_SWEEP_PAGE = 5000


class _Stored(NamedTuple):
    """What the cap needs to know of a response."""

    id: str
    size: int
    parent: str | None  # none if a summary has replaced it
    stored_ms: int | None  # none under schema 1


def _has_no_row(table: str, of: str = "responses") -> str:
    return f"NOT EXISTS (SELECT 1 FROM {of} WHERE {of}.id = {table}.id)"


class ResponseSweeps:
    """Deletes responses so that every chain which is left can still be continued."""

    def __init__(self, database: Database, columns: Columns) -> None:
        self._database = database
        self._columns = columns

    async def delete_abandoned(self, now: float) -> None:
        """Deletes what a worker left behind when it died in the middle of a deletion."""
        old = f"resp_{first_id_at(now - _ABANDONED_SECONDS)}"
        for table in ("large_columns", "response_times"):
            sql = f"""SELECT DISTINCT id FROM {table} WHERE id < ? AND {_has_no_row(table)}
                AND {_has_no_row(table, "drafts")} LIMIT {_SWEEP_PAGE}"""
            for (name,) in await self._database.scan(sql, old):
                await self._delete_leftovers([name])

    async def expire(self, cutoff: float) -> Eviction:
        """Removes older responses, but for those that a newer one continues."""
        # Newest first: a parent goes only once its children have, so a live chain stays whole.
        sql = f"""SELECT r.id, size FROM {_WITH_TIMES} WHERE r.id < ? AND COALESCE(stored_ms, 0) < ?
            ORDER BY r.id DESC LIMIT {_SWEEP_PAGE}"""
        before, deleted = f"resp_{first_id_at(cutoff)}", 0
        while rows := await self._database.scan(sql, before, int(cutoff * 1000)):
            deleted += await self._delete(_DELETE_LEAF, rows)
            before = rows[-1][0]
        return Eviction("response", "retention", deleted)

    async def sizes(self, owner: str | None) -> dict[str, int]:
        rows = (
            "(SELECT owner, size FROM responses UNION ALL SELECT owner, size FROM drafts) AS kept"
        )
        return await sizes_by_owner(self._database, rows, owner)

    async def shrink(self, owner: str, excess: int) -> Eviction:
        sql = f"""SELECT r.id, size, CASE WHEN LENGTH(restart) IS NULL THEN parent END, stored_ms
            FROM {_WITH_TIMES} WHERE owner = ? ORDER BY r.id DESC"""
        rows = await self._database.scan(sql, owner)
        doomed = await asyncio.to_thread(_least_recently_used, rows, excess)
        return Eviction("response", "cap", await self._delete(_DELETE_UNNEEDED, doomed), owner)

    async def _delete(self, sql: str, rows: list[Any]) -> int:
        """Each row starts with an id and a size. Returns how many went."""
        deleted = 0
        for batch in in_batches([row[1] for row in rows], _DELETES_PER_TRANSACTION):
            names = [row[0] for row in rows[batch]]
            statements: list[Statement] = []
            for name in names:
                statements += [(_LOCK, (name,)), (sql, (name, name))]
            if count := await self._database.transact(statements, sum(r[1] for r in rows[batch])):
                await self._delete_leftovers(names)
            deleted += count
        return deleted

    async def _delete_leftovers(self, names: list[str]) -> None:
        sql = f"""DELETE FROM response_times
            WHERE id IN ({placeholders(len(names))}) AND {_has_no_row("response_times")}"""
        await self._database.change(sql, *names)
        await self._columns.delete_orphans(names)


def _least_recently_used(rows: list[Any], excess: int) -> list[_Stored]:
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
        evicted.append(response)
    return evicted

"""Ids that a native upstream issued: of output items, and of objects such as containers."""

from respgate.ids import first_id_at, is_plausible
from respgate.store.cap import StorageCap
from respgate.store.capped_rows import sizes_by_owner
from respgate.store.columns import IDS_PER_QUERY
from respgate.store.database import Database, Statement, placeholders
from respgate.store.evictions import Eviction
from respgate.store.group_commit import Inserts, Row

_CLAIM = "INSERT INTO foreign_ids (response_id, owner, id) VALUES {rows} ON CONFLICT DO NOTHING"
_ROW_BYTES = 100  # beside the id
_SIZE = f"LENGTH(id) + {_ROW_BYTES}"
_IS_UNSTORED = "NOT EXISTS (SELECT 1 FROM responses WHERE responses.id = response_id)"


def claims(response_id: str, owner: str, ids: list[str]) -> tuple[Inserts, int]:
    """The inserts that record these ids, and their size."""
    rows: list[Row] = [(response_id, owner, name) for name in ids if is_plausible(name)]
    return {_CLAIM: rows}, sum(len(row[2]) + _ROW_BYTES for row in rows)


class ForeignIds:
    """Whose each id is. Those of a stored response count as part of it; the rest count here."""

    def __init__(self, database: Database, cap: StorageCap) -> None:
        self._database = database
        self._cap = cap

    async def claim(self, response_id: str, owner: str, ids: list[str]) -> None:
        """Records that an upstream issued these ids in the owner's response."""
        for start in range(0, len(ids), IDS_PER_QUERY):
            inserts, size = claims(response_id, owner, ids[start : start + IDS_PER_QUERY])
            await self._database.insert(inserts, size)
            self._cap.wrote(owner, size)

    async def claimant(self, owner: str, foreign_id: str) -> str | None:
        """The latest of the owner's responses in which an upstream issued this id."""
        if not is_plausible(foreign_id):
            return None
        sql = "SELECT MAX(response_id) FROM foreign_ids WHERE owner = ? AND id = ?"
        found: str | None = (await self._database.query(sql, owner, foreign_id))[0][0]
        return found

    async def stored_claimants(self, owner: str, ids: list[str]) -> dict[str, str]:
        """For each id, the latest response that issued it and is still stored."""
        found: dict[str, str] = {}
        ids = [*filter(is_plausible, ids)]
        for start in range(0, len(ids), IDS_PER_QUERY):
            some = ids[start : start + IDS_PER_QUERY]
            sql = f"""SELECT id, MAX(response_id) FROM foreign_ids
                WHERE owner = ? AND id IN ({placeholders(len(some))}) AND NOT {_IS_UNSTORED}
                GROUP BY id"""
            found.update(await self._database.query(sql, owner, *some))
        return found

    async def expire(self, cutoff: float) -> None:
        """Removes older ids, but for those of a stored response."""
        sql = f"""SELECT owner, id, response_id FROM foreign_ids
            WHERE response_id < ? AND {_IS_UNSTORED}"""
        await self._delete(sql, f"resp_{first_id_at(cutoff)}", float("inf"))

    async def sizes(self, owner: str | None) -> dict[str, int]:
        rows = f"(SELECT owner, {_SIZE} AS size FROM foreign_ids WHERE {_IS_UNSTORED}) AS unstored"
        return await sizes_by_owner(self._database, rows, owner)

    async def shrink(self, owner: str, excess: int) -> Eviction:
        sql = f"""SELECT owner, id, response_id FROM foreign_ids
            WHERE owner = ? AND {_IS_UNSTORED} ORDER BY response_id"""
        return Eviction("upstream_id", "cap", await self._delete(sql, owner, excess), owner)

    async def _delete(self, select: str, param: str, excess: float) -> int:
        sql, deleted = "DELETE FROM foreign_ids WHERE owner = ? AND id = ? AND response_id = ?", 0
        while excess > 0 and (rows := await self._database.scan(f"{select} LIMIT 20000", param)):
            while excess > 0 and rows:
                statements: list[Statement] = []
                for row in rows[:200]:
                    if excess > 0:
                        statements.append((sql, row))
                        excess -= len(row[1]) + _ROW_BYTES
                del rows[:200]
                deleted += await self._database.transact(statements)
        return deleted

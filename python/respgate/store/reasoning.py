"""Sealed reasoning, kept by the id of the call that it led to, for clients that drop it."""

from collections.abc import Callable

from respgate.ids import first_id_at, new_id
from respgate.store.cap import StorageCap
from respgate.store.capped_rows import delete_oldest, sizes_by_owner
from respgate.store.columns import IDS_PER_QUERY, PIECE_BYTES, in_batches
from respgate.store.database import Database, placeholders
from respgate.store.evictions import Eviction

_ADD = "INSERT INTO call_reasoning (id, owner, call_id, size, seals) VALUES {rows}"
_USUAL_BYTES = 4 * PIECE_BYTES // IDS_PER_QUERY  # these come with the first query


class CallReasoning:
    """The `call_reasoning` table. If an id was used twice, its latest row counts."""

    def __init__(self, database: Database, cap: StorageCap) -> None:
        self._database = database
        self._cap = cap

    async def add(self, owner: str, call_id: str, seals: list[str]) -> None:
        if self._cap.is_behind(owner):
            await self._cap.catch_up(owner)
        text = " ".join(seals)
        row = new_id(), owner, call_id, len(text), text
        await self._database.insert({_ADD: [row]}, len(text))
        self._cap.wrote(owner, len(text))

    async def find(
        self, owner: str, call_ids: list[str], reserve: Callable[[int], None]
    ) -> dict[str, list[str]]:
        """The seals by call id. `reserve` is told of their bytes before it loads many."""
        found: dict[str, list[str]] = {}
        large: list[tuple[str, int]] = []
        for start in range(0, len(call_ids), IDS_PER_QUERY):
            some = call_ids[start : start + IDS_PER_QUERY]
            sql = f"""SELECT id, call_id, size, CASE WHEN size <= {_USUAL_BYTES} THEN seals END
                FROM call_reasoning WHERE id IN (SELECT MAX(id) FROM call_reasoning
                    WHERE owner = ? AND call_id IN ({placeholders(len(some))}) GROUP BY call_id)"""
            rows = await self._database.query(sql, owner, *some)
            reserve(sum(row[2] for row in rows))
            for name, call_id, size, seals in rows:
                if seals is None:
                    large.append((name, size))
                else:
                    found[call_id] = seals.split()
        for batch in in_batches([size for _, size in large]):
            some = [name for name, _ in large[batch]]
            sql = (
                f"SELECT call_id, seals FROM call_reasoning WHERE id IN ({placeholders(len(some))})"
            )
            for call_id, seals in await self._database.query(sql, *some):
                found[call_id] = seals.split(" ")
        return found

    async def expire(self, cutoff: float) -> Eviction:
        """Removes what is older."""
        deleted = await self._delete("id < ?", first_id_at(cutoff), float("inf"))
        return Eviction("reasoning", "retention", deleted)

    async def sizes(self, owner: str | None) -> dict[str, int]:
        return await sizes_by_owner(self._database, "call_reasoning", owner)

    async def shrink(self, owner: str, excess: int) -> Eviction:
        return Eviction("reasoning", "cap", await self._delete("owner = ?", owner, excess), owner)

    async def _delete(self, where: str, param: str, excess: float) -> int:
        select = f"SELECT id, size FROM call_reasoning WHERE {where} ORDER BY id"
        delete = f"DELETE FROM call_reasoning WHERE {where} AND id IN ({{}})"
        return await delete_oldest(self._database, select, (param,), (delete,), excess)

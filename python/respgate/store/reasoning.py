"""Sealed reasoning, kept by the id of the call that it led to, for clients that drop it."""

from collections.abc import AsyncIterator

from respgate.ids import first_id_at, new_id
from respgate.store.database import Database
from respgate.store.evictions import Eviction

_ADD = "INSERT INTO call_reasoning (id, owner, call_id, size, seals) VALUES {rows}"
_IDS_PER_QUERY = 500
_SCAN_SECONDS = 3600


class CallReasoning:
    """The `call_reasoning` table. If an id was used twice, its latest row counts."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def add(self, owner: str, call_id: str, seals: list[str]) -> None:
        text = " ".join(seals)
        await self._database.insert({_ADD: [(new_id(), owner, call_id, len(text), text)]})

    async def find(self, owner: str, call_ids: list[str]) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for start in range(0, len(call_ids), _IDS_PER_QUERY):
            some = call_ids[start : start + _IDS_PER_QUERY]
            sql = f"""SELECT id, call_id, seals FROM call_reasoning
                WHERE owner = ? AND call_id IN ({",".join("?" * len(some))})"""
            for _, call_id, seals in sorted(await self._database.query(sql, owner, *some)):
                found[call_id] = seals.split()
        return found

    async def sweep(
        self, now: float, seconds: float, bytes_per_owner: int
    ) -> AsyncIterator[Eviction]:
        """Removes what has expired, then the oldest of each owner that is over the cap."""
        expired = await self._database.change(
            "DELETE FROM call_reasoning WHERE id < ?", first_id_at(now - seconds)
        )
        yield Eviction("reasoning", "retention", expired)
        sql = """SELECT owner, MAX(id) FROM (
                SELECT owner, id, SUM(size) OVER (PARTITION BY owner ORDER BY id DESC) AS total
                FROM call_reasoning) AS running
            WHERE total > ? GROUP BY owner"""
        for owner, newest in await self._database.query(
            sql, bytes_per_owner, time_limit=_SCAN_SECONDS
        ):
            sql = "DELETE FROM call_reasoning WHERE owner = ? AND id <= ?"
            yield Eviction(
                "reasoning", "cap", await self._database.change(sql, owner, newest), owner
            )

"""The record of changes to keys and teams. Its numbers also put those changes in one order."""

import asyncio
import time
from typing import Any

import msgspec

from respgate.store.database import Database, Statement

_KEPT_SECONDS = 400 * 86400  # as usage is


class Audit:
    """Commits each change with its record, and lists the records."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self.turn = asyncio.Lock()  # spares this process's own changes from colliding

    async def last_number(self) -> int:
        """Read it before anything that a change depends on."""
        return int((await self._database.query("SELECT MAX(number) FROM audit"))[0][0] or 0)

    async def commit(self, last_number: int, record: dict[str, Any], change: Statement) -> bool:
        """False, with nothing changed, if another change has come since `last_number`."""
        sql = """INSERT INTO audit (number, created_at, record) VALUES (?, ?, ?)
            ON CONFLICT DO NOTHING"""
        row = last_number + 1, int(time.time()), msgspec.json.encode(record).decode()
        return await self._database.transact_if((sql, row), [change])

    async def page(self, after: int | None, limit: int) -> list[dict[str, Any]]:
        """Newest first, from the record that follows the one numbered `after`."""
        sql = """SELECT number, created_at, record FROM audit WHERE number < ?
            ORDER BY number DESC LIMIT ?"""
        rows = await self._database.query(sql, 2**62 if after is None else after, limit)
        return [
            {"id": str(number), "object": "audit_record", "created_at": created_at}
            | msgspec.json.decode(record)
            for number, created_at, record in rows
        ]

    async def expire(self, now: float) -> None:
        """The last record stays, since the next takes its number from it."""
        sql = "DELETE FROM audit WHERE created_at < ? AND number < (SELECT MAX(number) FROM audit)"
        await self._database.change(sql, int(now - _KEPT_SECONDS))

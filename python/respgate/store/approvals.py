"""The MCP approvals that have been used, so that a retried request does not repeat a call."""

import time

from respgate.ids import first_id_at
from respgate.store.cap import StorageCap
from respgate.store.capped_rows import delete_oldest, sizes_by_owner
from respgate.store.columns import PIECE_BYTES
from respgate.store.database import Database
from respgate.store.evictions import Eviction

VALID_SECONDS = 30 * 86400
_RESULT_SECONDS = 3600
_ROW_BYTES = 200
_SIZE = f"{_ROW_BYTES} + COALESCE(LENGTH(result), 0)"


class UsedApprovals:
    """The `used_approvals` table. Its ids sort by when the approval was asked for."""

    def __init__(self, database: Database, cap: StorageCap) -> None:
        self._database = database
        self._cap = cap

    async def use(self, owner: str, approval_id: str) -> bool:
        """True for only one caller, on whichever worker or node."""
        if self._cap.is_behind(owner):
            await self._cap.catch_up(owner)
        sql = """INSERT INTO used_approvals (id, owner, used_at) VALUES (?, ?, ?)
            ON CONFLICT DO NOTHING"""
        is_first = await self._database.change(sql, approval_id, owner, int(time.time()))
        self._cap.wrote(owner, _ROW_BYTES * is_first)
        return bool(is_first)

    async def keep_result(self, owner: str, approval_id: str, result: bytes) -> None:
        """For long enough that a retry finds it, unless it is too large for one statement."""
        if len(result) <= PIECE_BYTES:
            sql = "UPDATE used_approvals SET result = ? WHERE id = ?"
            await self._database.transact([(sql, (result, approval_id))], len(result))
            self._cap.wrote(owner, len(result))

    async def result(self, approval_id: str) -> bytes | None:
        """None if the call has not ended, or its result is not kept."""
        sql = "SELECT result FROM used_approvals WHERE id = ? AND result IS NOT NULL"
        rows = await self._database.query(sql, approval_id)
        return bytes(rows[0][0]) if rows else None

    async def expire(self, now: float) -> None:
        """Removes old results, and the approvals that are no longer valid anyway."""
        await self._clear("used_at < ?", int(now - _RESULT_SECONDS), float("inf"))
        await self._delete("id < ?", first_id_at(now - VALID_SECONDS - 86400), float("inf"))

    async def sizes(self, owner: str | None) -> dict[str, int]:
        rows = f"(SELECT owner, {_SIZE} AS size FROM used_approvals) AS sized"
        return await sizes_by_owner(self._database, rows, owner)

    async def shrink(self, owner: str, excess: int) -> Eviction:
        """Results go first, since an approval that is forgotten could be used again."""
        count = await self._clear("owner = ?", owner, excess)
        return Eviction(
            "approval", "cap", count or await self._delete("owner = ?", owner, excess), owner
        )

    async def _clear(self, where: str, param: str | int, excess: float) -> int:
        select = f"""SELECT id, LENGTH(result) FROM used_approvals
            WHERE {where} AND result IS NOT NULL ORDER BY id"""
        clear = f"UPDATE used_approvals SET result = NULL WHERE {where} AND id IN ({{}})"
        return await delete_oldest(self._database, select, (param,), (clear,), excess)

    async def _delete(self, where: str, param: str, excess: float) -> int:
        select = f"SELECT id, {_SIZE} FROM used_approvals WHERE {where} ORDER BY id"
        delete = f"DELETE FROM used_approvals WHERE {where} AND id IN ({{}})"
        return await delete_oldest(self._database, select, (param,), (delete,), excess)

"""What is written of a response before its row: an early input, or a value of several pieces."""

import asyncio
import contextlib
import time

from respgate.errors import Unavailable
from respgate.store.columns import ADD_PIECES, IDS_PER_QUERY, Columns, pieces_of
from respgate.store.database import Database, placeholders
from respgate.store.group_commit import Inserts

RENEW_SECONDS = 10
_STALE_SECONDS = 120
_ADD = """INSERT INTO drafts (id, owner, size, renewed_at) VALUES {rows}
    ON CONFLICT (id) DO UPDATE SET size = drafts.size + excluded.size"""
_FINISH = "DELETE FROM drafts WHERE id IN ({rows})"
_RENEW = "UPDATE drafts SET renewed_at = ? WHERE renewed_at > 0 AND id IN ({})"
_CONDEMN = "UPDATE drafts SET renewed_at = 0 WHERE {}"


class Drafts:
    """A draft counts against its key's cap, and goes when its request or its worker does."""

    def __init__(self, database: Database, columns: Columns) -> None:
        self._database = database
        self._columns = columns
        self._begun_at: dict[str, float] = {}  # this worker's drafts, by response id
        self._discards: set[asyncio.Task[None]] = set()

    async def write(self, response_id: str, owner: str, name: str, value: bytes) -> None:
        """Writes one value. The caller must `discard` in the end, stored or not."""
        self._begun_at.setdefault(response_id, now := time.time())
        inserts: Inserts = {_ADD: [(response_id, owner, len(value), int(now))]}
        for piece in pieces_of(response_id, name, value):
            await self._database.insert(inserts | {ADD_PIECES: [piece]}, len(piece[2]))
            inserts = {}

    async def finish(self, response_id: str, inserts: Inserts, size: int) -> None:
        """Commits the rows that make the draft a stored response."""
        now = time.time()
        may_be_stale = now - self._begun_at[response_id] > _STALE_SECONDS / 2
        if may_be_stale and not await self._database.change(
            _RENEW.format("?"), int(now), response_id
        ):
            raise Unavailable("database", "it was down so long that the stored input was removed")
        await self._database.insert(inserts | {_FINISH: [(response_id,)]}, size)
        del self._begun_at[response_id]

    def discard(self, response_id: str) -> asyncio.Task[None] | None:
        """Starts to delete the draft, if there is one."""
        if self._begun_at.pop(response_id, None) is None:
            return None
        self._discards.add(task := asyncio.create_task(self._discard(response_id)))
        task.add_done_callback(self._discards.discard)
        return task

    async def _discard(self, response_id: str) -> None:
        with contextlib.suppress(Unavailable):  # it will go stale
            await self._database.insert({}, 0)  # waits for a commit that is under way
            if await self._database.change(_CONDEMN.format("id = ?"), response_id):
                await self._delete(response_id)

    async def _delete(self, response_id: str) -> None:
        await self._columns.delete_orphans([response_id])
        await self._database.change("DELETE FROM drafts WHERE id = ?", response_id)

    async def renew(self) -> None:
        """Keeps this worker's drafts fresh, and deletes those that no worker does."""
        now = time.time()
        older = [name for name, begun in self._begun_at.items() if now - begun > RENEW_SECONDS]
        for start in range(0, len(older), IDS_PER_QUERY):
            some = older[start : start + IDS_PER_QUERY]
            await self._database.change(_RENEW.format(placeholders(len(some))), int(now), *some)
        cutoff = int(now - _STALE_SECONDS)
        sql = "SELECT id FROM drafts WHERE renewed_at < ? LIMIT 100"
        for (name,) in await self._database.query(sql, cutoff):
            if await self._database.change(
                _CONDEMN.format("id = ? AND renewed_at < ?"), name, cutoff
            ):
                await self._delete(name)

    async def close(self) -> None:
        """Lets the deletions that are under way finish, if they are quick."""
        if self._discards:
            await asyncio.wait(self._discards, timeout=2)

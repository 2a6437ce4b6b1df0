"""Background responses: each one's lease, and its log of server-sent events.

The log is also where its response object is read from: `shown` spans the latest one.
"""

import time
from typing import Literal, NamedTuple

from respgate.ids import is_plausible
from respgate.store.cap import StorageCap
from respgate.store.capped_rows import sizes_by_owner
from respgate.store.columns import IDS_PER_QUERY, in_batches
from respgate.store.database import Database, Statement, placeholders
from respgate.store.evictions import Eviction
from respgate.store.group_commit import Inserts

LEASE_SECONDS = 15
PIECE = 256 << 10
_UNSTORED_SECONDS = 600  # for which one with `store: false` can be read

# An ended job's log has its last event. A lost one's worker stopped renewing its lease before that.
State = Literal["running", "ended", "lost"]

_RUNNING = "state = 'running'"
_ADD = """INSERT INTO jobs
    (id, owner, state, is_stored, wants_cancel, renewed_at, shown_start, shown_stop)
    VALUES {rows}"""
# A write that timed out may have been committed, and is repeated.
_APPEND = f"""INSERT INTO job_events (id, stop, events, data)
    SELECT * FROM (VALUES {{rows}}) AS piece
    WHERE EXISTS (SELECT 1 FROM jobs WHERE id = piece.column1 AND {_RUNNING})
    ON CONFLICT DO NOTHING"""
_ADD_LAST = "INSERT INTO job_events (id, stop, events, data) VALUES {rows} ON CONFLICT DO NOTHING"
_END = """UPDATE jobs SET state = 'ended', renewed_at = ?, shown_start = ?, shown_stop = ?
    WHERE id = ? AND state <> 'lost'"""
_FIND = """SELECT state, shown_start, shown_stop, stop, events, is_stored, renewed_at
    FROM jobs JOIN job_events USING (id) WHERE id = ? AND owner = ? AND events > 0
    ORDER BY stop DESC LIMIT 1"""
_SIZE = "COALESCE((SELECT MAX(stop) FROM job_events WHERE job_events.id = jobs.id), 0)"
_IS_OVER = f"(NOT {_RUNNING} OR renewed_at < ?)"


class Position(NamedTuple):
    """A place between two events of a log."""

    offset: int
    events: int  # before it


class Progress(NamedTuple):
    """How far a job has got."""

    state: State
    shown: range  # bytes of the log
    end: Position


class Jobs:
    """Each key's jobs. Only the worker that runs one writes its log, and only under its lease."""

    def __init__(self, database: Database, cap: StorageCap) -> None:
        self._database = database
        self._cap = cap

    async def add(self, job_id: str, owner: str, is_stored: bool, shown: range) -> None:
        """Takes the lease. The job can be found once it has events."""
        if self._cap.is_behind(owner):
            await self._cap.catch_up(owner)
        row = job_id, owner, "running", int(is_stored), 0, int(time.time()), shown.start, shown.stop
        await self._database.insert({_ADD: [row]}, 0)

    async def append(self, job_id: str, owner: str, data: bytes, end: Position) -> None:
        """Adds whole events that lead up to `end`, unless the lease is lost. May be repeated."""
        last = await self._append_all_but_last(job_id, data, end)
        await self._database.insert({_APPEND: [(job_id, *end, last)]}, len(last))
        self._cap.wrote(owner, len(data))

    async def end(self, job_id: str, owner: str, data: bytes, end: Position, shown: range) -> bool:
        """As `append`, for the last events. False if the lease was lost."""
        last = await self._append_all_but_last(job_id, data, end)
        guard = _END, (int(time.time()), shown.start, shown.stop, job_id)
        inserts: Inserts = {_ADD_LAST: [(job_id, *end, last)]}
        has_ended = await self._database.insert_if(guard, inserts, len(last))
        self._cap.wrote(owner, len(data))
        return has_ended

    async def _append_all_but_last(self, job_id: str, data: bytes, end: Position) -> bytes:
        """These pieces count no events, so no reader sees them until the last one follows."""
        start, cuts = end.offset - len(data), range(PIECE, len(data), PIECE)
        for cut in cuts:
            row = job_id, start + cut, 0, data[cut - PIECE : cut]
            await self._database.insert({_APPEND: [row]}, PIECE)
        return data[len(cuts) * PIECE :]

    async def renew(self, job_ids: list[str]) -> int:
        """Extends these leases. Returns how many had not been lost."""
        renewed = 0
        for start in range(0, len(job_ids), IDS_PER_QUERY):
            some = job_ids[start : start + IDS_PER_QUERY]
            sql = f"""UPDATE jobs SET renewed_at = ?
                WHERE {_RUNNING} AND id IN ({placeholders(len(some))})"""
            renewed += await self._database.change(sql, int(time.time()), *some)
        return renewed

    async def still_wanted(self, job_ids: list[str]) -> set[str]:
        """Those that have not been cancelled, lost or deleted."""
        wanted: set[str] = set()
        for start in range(0, len(job_ids), IDS_PER_QUERY):
            some = job_ids[start : start + IDS_PER_QUERY]
            sql = f"""SELECT id FROM jobs
                WHERE {_RUNNING} AND wants_cancel = 0 AND id IN ({placeholders(len(some))})"""
            wanted.update(name for (name,) in await self._database.query(sql, *some))
        return wanted

    async def ask_to_cancel(self, job_id: str) -> None:
        """Its worker acts on that."""
        await self._database.change("UPDATE jobs SET wants_cancel = 1 WHERE id = ?", job_id)

    async def find(self, job_id: str, owner: str) -> Progress | None:
        """A job whose lease has run out is lost from the moment at which a reader notices."""
        rows = await self._database.query(_FIND, job_id, owner) if is_plausible(job_id) else []
        if not rows:
            return None
        state, shown_start, shown_stop, offset, events, is_stored, renewed_at = rows[0]
        age = time.time() - renewed_at
        if state == "running" and age > LEASE_SECONDS:
            sql = f"UPDATE jobs SET state = 'lost' WHERE id = ? AND {_RUNNING} AND renewed_at = ?"
            await self._database.change(sql, job_id, renewed_at)
            return await self.find(job_id, owner)
        if not is_stored and age > _UNSTORED_SECONDS:
            return None
        return Progress(state, range(shown_start, shown_stop), Position(offset, events))

    async def seek(self, job_id: str, events: int) -> Position:
        """The last known position with at most this many events before it."""
        sql = """SELECT stop, events FROM job_events WHERE id = ? AND events BETWEEN 1 AND ?
            ORDER BY stop DESC LIMIT 1"""
        rows = await self._database.query(sql, job_id, events)
        return Position(*rows[0]) if rows else Position(0, 0)

    async def read(self, job_id: str, start: int, stop: int) -> bytes:
        """The first of these bytes of the log: a `PIECE` at most, and none if it was deleted."""
        sql = """SELECT stop, data FROM job_events
            WHERE id = ? AND stop > ? AND stop <= ? ORDER BY stop"""
        rows = await self._database.query(sql, job_id, start, start + PIECE)
        if not rows or (skipped := start - (rows[0][0] - len(rows[0][1]))) < 0:
            return b""
        return b"".join(data for _, data in rows)[skipped : skipped + stop - start]

    async def delete(self, job_id: str) -> None:
        """A worker that still runs it has thereby lost its lease."""
        await self._database.change("DELETE FROM jobs WHERE id = ?", job_id)
        sql = "SELECT stop, LENGTH(data) FROM job_events WHERE id = ? ORDER BY stop"
        pieces = await self._database.query(sql, job_id)
        sql = "DELETE FROM job_events WHERE id = ? AND stop <= ?"
        for batch in in_batches([size for _, size in pieces]):
            statement: Statement = sql, (job_id, pieces[batch][-1][0])
            await self._database.transact([statement], sum(size for _, size in pieces[batch]))

    async def expire(self, now: float, cutoff: float) -> Eviction:
        """Removes the jobs that ended before `cutoff`, and unstored ones much sooner."""
        sql = f"""SELECT id FROM jobs
            WHERE {_IS_OVER} AND (renewed_at < ? OR is_stored = 0 AND renewed_at < ?)"""
        times = now - LEASE_SECONDS, cutoff, now - _UNSTORED_SECONDS
        old = await self._database.scan(sql, *map(int, times))
        sql = """SELECT DISTINCT id FROM job_events
            WHERE NOT EXISTS (SELECT 1 FROM jobs WHERE jobs.id = job_events.id)"""
        for (name,) in old + await self._database.scan(sql):  # and half-finished deletions
            await self.delete(name)
        return Eviction("background", "retention", len(old))

    async def sizes(self, owner: str | None) -> dict[str, int]:
        rows = f"(SELECT owner, {_SIZE} AS size FROM jobs) AS logs"
        return await sizes_by_owner(self._database, rows, owner)

    async def shrink(self, owner: str, excess: int) -> Eviction:
        """Spares those that are running, and the last to end, which may not have been read yet."""
        sql = f"SELECT id, {_SIZE} FROM jobs WHERE owner = ? AND {_IS_OVER} ORDER BY renewed_at, id"
        over = await self._database.scan(sql, owner, int(time.time()) - LEASE_SECONDS)
        deleted = 0
        for name, size in over[:-1]:
            if excess > 0:
                await self.delete(name)
                excess, deleted = excess - size, deleted + 1
        return Eviction("background", "cap", deleted, owner)

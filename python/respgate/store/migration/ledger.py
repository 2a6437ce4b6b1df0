"""What earlier runs copied from each folder. These tables are in PostgreSQL alone."""

import json
import time
from collections.abc import Iterator
from typing import Any

import msgspec

from respgate.errors import ConfigError
from respgate.ids import new_id
from respgate.store.migration.snapshot import Snapshot
from respgate.store.traces import Batch
from respgate.store.usage import DAY

_CREATE = """
    CREATE TABLE IF NOT EXISTS migrated_folders (id TEXT PRIMARY KEY, marks TEXT NOT NULL);
    CREATE TABLE IF NOT EXISTS migrated_records (
        folder TEXT NOT NULL, kind TEXT NOT NULL, name TEXT NOT NULL, digest NUMERIC, sums JSONB);
    CREATE TABLE IF NOT EXISTS migrated_batches (
        folder TEXT NOT NULL, writer TEXT NOT NULL, number BIGINT NOT NULL, batch BYTEA NOT NULL,
        PRIMARY KEY (folder, writer, number))"""
_RANDOM_IDS = {
    "api_keys": "digest",
    **dict.fromkeys(("usage_writers", "traces", "responses", "conversations", "files"), "id"),
}
_DAILY = f"""SELECT start / {DAY} * {DAY}, SUM(requests), TOTAL(total_ms) FROM (
    SELECT start, requests, total_ms FROM usage_days
    UNION ALL SELECT minute, requests, total_ms FROM usage) GROUP BY 1"""
_SURELY_KEPT = 390 * DAY  # usage is deleted after 400 days


class _Marks(msgspec.Struct):
    """What a folder is known by. Its path may change, and nothing may be written into it."""

    ids: dict[str, list[str]]  # some of each table's
    days: list[tuple[int, int, float]]  # each with its requests and their milliseconds
    audit: int

    @classmethod
    def of(cls, snapshot: Snapshot) -> "_Marks":
        ids = {
            table: snapshot.column(f"SELECT {column} FROM {table} ORDER BY rowid DESC LIMIT 200")
            + snapshot.column(f"SELECT {column} FROM {table} ORDER BY rowid LIMIT 200")
            for table, column in _RANDOM_IDS.items()
        }
        [audit] = snapshot.column("SELECT COALESCE(MAX(number), 0) FROM audit")
        return cls(ids, snapshot.connection.execute(_DAILY).fetchall(), audit)

    def are_in(self, snapshot: Snapshot, marks: "_Marks") -> bool:
        """The usage of past days tells a folder whose other rows have all expired."""
        among = "IN (SELECT value FROM json_each(?))"
        return any(
            snapshot.column(
                f"SELECT 1 FROM {table} WHERE {_RANDOM_IDS[table]} {among}", json.dumps(ids)
            )
            for table, ids in self.ids.items()
        ) or any(day in marks.days for day in self.days if day[0] < time.time() - 2 * DAY)

    def is_behind(self, earlier: "_Marks") -> bool:
        now = {start: requests for start, requests, _ in self.days}
        return self.audit < earlier.audit or any(
            now.get(start, 0) < requests
            for start, requests, _ in earlier.days
            if start > time.time() - _SURELY_KEPT
        )


class Ledger:
    """One folder's part of those tables. It changes in the transaction that copies the rows."""

    def __init__(self, target: Any, snapshot: Snapshot) -> None:
        self._target = target
        self._snapshot = snapshot
        self._spooled: dict[str, int] = {}  # each writer's last batch in the target
        target.execute(_CREATE)
        self.folder, self._earlier, marks = new_id(), None, _Marks.of(snapshot)
        for folder, text in target.execute("SELECT id, marks FROM migrated_folders").fetchall():
            earlier = msgspec.json.decode(text, type=_Marks)
            if earlier.are_in(snapshot, marks):
                self.folder, self._earlier = folder, earlier
        if not self._earlier and any(self._has_any(marks, t) for t in ("api_keys", "responses")):
            raise ConfigError(
                "PostgreSQL has rows of this folder, but no record of migrating them, so its usage "
                "could count twice; migrate to an empty database"
            )

    def _has_any(self, marks: _Marks, table: str) -> bool:
        sql = f"SELECT 1 FROM {table} WHERE {_RANDOM_IDS[table]} = ANY(%s)"
        return bool(self._target.execute(sql, (marks.ids[table],)).fetchone())

    def add_spool(self, batches: Iterator[Batch]) -> None:
        """Adds the spool to the snapshot, and keeps it: a node that saves it also deletes it."""
        kept = "SELECT writer, number FROM migrated_batches WHERE folder = %s ORDER BY 1, 2"
        for batch in batches:
            self._spooled[batch.writer] = saved = self._last_batch(batch.writer)
            if batch.number > saved:
                self._target.execute(
                    "INSERT INTO migrated_batches VALUES (%s, %s, %s, %b) ON CONFLICT DO NOTHING",
                    (self.folder, batch.writer, batch.number, msgspec.json.encode(batch)),
                )
        for name in self._target.execute(kept, (self.folder,)).fetchall():
            sql = "SELECT batch FROM migrated_batches WHERE (folder, writer, number) = (%s, %s, %s)"
            (data,) = self._target.execute(sql, (self.folder, *name), binary=True).fetchone()
            self._snapshot.add(msgspec.json.decode(data, type=Batch))

    def _last_batch(self, writer: str) -> int:
        sql = "SELECT COALESCE(MAX(last_batch), 0) FROM usage_writers WHERE id = %s"
        return int(self._target.execute(sql, (writer,)).fetchone()[0])

    def check_spool_is_unsaved(self) -> None:
        """For once `usage_writers` is locked."""
        if any(self._last_batch(writer) != saved for writer, saved in self._spooled.items()):
            raise ConfigError("a node saved this folder's spool meanwhile; run this again")

    def save_marks(self) -> None:
        """Refuses an older copy of the folder, which would undo what the newer one brought."""
        marks = _Marks.of(self._snapshot)
        if self._earlier and marks.is_behind(self._earlier):
            raise ConfigError(
                "this folder lacks usage or key changes that it had when it was last migrated, so "
                "it seems to be an older copy; migrate the newest, or to an empty database"
            )
        self._target.execute(
            """INSERT INTO migrated_folders VALUES (%s, %s)
                ON CONFLICT (id) DO UPDATE SET marks = excluded.marks""",
            (self.folder, msgspec.json.encode(marks).decode()),
        )

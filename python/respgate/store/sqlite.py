"""The default database, and the upkeep that keeps its two files small."""

import contextlib
import logging
import shutil
import sqlite3
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

_BUSY_MS = 8000
_MAX_WAL = 32 << 20
_WAL_CHECK_BYTES = 1 << 20
_COMMIT_BYTES = 64 << 10  # the pages that even the smallest commit writes
_READERS_WAIT_MS = 250
_SPARE_BYTES = 4 << 20  # free space that is left for the next writes
_QUICK_VACUUM_BYTES = 8 << 20
_log = logging.getLogger("respgate")


def _pragma(connection: Any, name: str) -> int:
    return int(connection.execute(f"PRAGMA {name}").fetchall()[0][0])


def _space(connection: Any) -> tuple[int, int]:
    """The file's used bytes, and its free ones."""
    page, free = _pragma(connection, "page_size"), _pragma(connection, "freelist_count")
    return (_pragma(connection, "page_count") - free) * page, free * page


def _rewrite(connection: Any) -> None:
    connection.executescript("PRAGMA auto_vacuum = INCREMENTAL; VACUUM")


class Sqlite:
    """One file, which a node's workers share, and its write-ahead log (WAL)."""

    errors: tuple[type[Exception], ...] = (sqlite3.Error, OSError)
    begin = "BEGIN IMMEDIATE"
    lock_schema = "SELECT 1"  # the transaction is lock enough
    concatenation = "CAST(group_concat(data, '') AS BLOB)"

    def __init__(self, path: Path) -> None:
        self._path = path
        self._wal = Path(f"{path.resolve()}-wal")
        self._unchecked = 0  # bytes written since the WAL was last measured
        self._stuck_at = 0  # the WAL's size when a reader last kept it from being emptied

    def connect(self) -> Any:
        """Opens the file in WAL mode, creating it private to this user."""
        if not self._path.exists():
            self._path.touch(0o600)
        connection = sqlite3.connect(
            self._path, timeout=_BUSY_MS / 1000, isolation_level=None, cached_statements=256
        )
        connection.execute("PRAGMA page_size = 16384")  # fewer system calls for large inputs
        for tries_left in reversed(range(100)):
            try:
                if not _pragma(connection, "page_count"):
                    connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
                connection.execute("PRAGMA journal_mode = WAL")
                break
            except sqlite3.OperationalError as error:
                # Workers that start together collide here, and this pragma ignores the timeout.
                if not tries_left or error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                    raise
                time.sleep(0.02)
        connection.execute("PRAGMA synchronous = NORMAL")
        connection.execute("PRAGMA wal_autocheckpoint = 256")  # short checkpoints delay less
        connection.execute(f"PRAGMA journal_size_limit = {_MAX_WAL // 4}")
        return connection

    def adapt(self, sql: str) -> str:
        """Leaves out row locks."""
        # With one writer at a time, rows need no locks.
        return sql.removesuffix(" FOR UPDATE").removesuffix(" FOR SHARE")

    def interrupt(self, connection: Any) -> None:
        connection.interrupt()

    def read_blob(
        self, connection: Any, table: str, column: str, where: str, params: Sequence[Any]
    ) -> bytes:
        """A SELECT would copy the value twice, once while it holds the GIL."""
        sql = f"SELECT rowid FROM {table} WHERE {where} AND LENGTH({column}) > 0"
        value = b""
        connection.execute("BEGIN")  # or the rowid could pass to another row
        for (rowid,) in connection.execute(sql, params).fetchall():
            with connection.blobopen(table, column, rowid, readonly=True) as blob:
                value = blob.read()
        connection.execute("COMMIT")
        return value

    def after_commit(self, connection: Any, size: int) -> None:
        """SQLite restarts the WAL only in a pause between writes, so a long one forces a pause."""
        self._unchecked += size + _COMMIT_BYTES
        if self._unchecked >= _WAL_CHECK_BYTES:
            self._unchecked = 0
            with contextlib.suppress(*self.errors):  # the commit stands
                self._bound_wal(connection)

    def _bound_wal(self, connection: Any) -> None:
        deadline = time.monotonic() + 1
        while (size := self._wal.stat().st_size) > _MAX_WAL + self._stuck_at:
            if time.monotonic() > deadline:  # a long read, such as a backup, must not stop writes
                self._stuck_at = size
                return
            if not self._empty_wal(connection):
                time.sleep(0.005)  # while another worker checkpoints, SQLite does not wait
        if size < self._stuck_at:
            self._stuck_at = 0

    def _empty_wal(self, connection: Any) -> bool:
        connection.execute(f"PRAGMA busy_timeout = {_READERS_WAIT_MS}")
        try:
            return not _pragma(connection, "wal_checkpoint(TRUNCATE)")
        finally:
            connection.execute(f"PRAGMA busy_timeout = {_BUSY_MS}")

    def free_space(self, connection: Any) -> bool:
        used, free = _space(connection)
        if self._path.stat().st_size > used + free:
            # Only a complete checkpoint cuts the file, and any reader can keep one from completing.
            _pragma(connection, "wal_checkpoint(PASSIVE)")
        if free <= max(_SPARE_BYTES, used // 16):
            return False
        if _pragma(connection, "auto_vacuum"):
            connection.executescript("PRAGMA incremental_vacuum(64)")
        elif used <= _QUICK_VACUUM_BYTES:  # an embedded gateway never calls `make_shrinkable`
            _rewrite(connection)
        else:
            return False
        self.after_commit(connection, _WAL_CHECK_BYTES)
        return True

    def make_shrinkable(self) -> None:
        """Rewrites a file that 0.1.0 made. Writes wait meanwhile, so it comes before serving."""
        try:
            with contextlib.closing(self.connect()) as connection:
                if _pragma(connection, "auto_vacuum"):
                    return
                used, _ = _space(connection)
                if shutil.disk_usage(self._path).free < 3 * used:
                    raise OSError(f"that takes {3 * used:,} bytes of free disk")
                if used > _QUICK_VACUUM_BYTES:
                    _log.warning("rewriting %s once, so that it can shrink", self._path)
                _rewrite(connection)
                self._empty_wal(connection)
        except self.errors as error:
            _log.warning("%s cannot shrink until a start can rewrite it: %s", self._path, error)

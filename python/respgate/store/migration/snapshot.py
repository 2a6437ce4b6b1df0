"""A private copy of a data folder's database, which may be upgraded and added to."""

import asyncio
import contextlib
import sqlite3
import sys
from collections.abc import Generator
from pathlib import Path
from typing import Any, NamedTuple

from respgate.store.cap import StorageCap
from respgate.store.columns import PIECE_BYTES
from respgate.store.database import Database
from respgate.store.sqlite import Sqlite
from respgate.store.traces import Batch, Traces

_LONGEST = 2 * PIECE_BYTES  # of the values that are read whole
# A cluster would sweep these away, and then lack them once the old gateway had finished.
_DROP_UNFINISHED = """
    DELETE FROM large_columns WHERE id IN (SELECT id FROM drafts EXCEPT SELECT id FROM responses);
    DELETE FROM drafts;
    DELETE FROM files WHERE ready = 0"""


class Table(NamedTuple):
    """A table, as the database itself describes it."""

    name: str
    types: dict[str, str]  # by column
    key: list[str]
    indexed: set[str]


class _Opened(Sqlite):
    """Lets the store work on a connection that is already open."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def connect(self) -> Any:
        return self._connection

    def after_commit(self, connection: Any, size: int) -> None:
        pass


def is_in_use(path: Path) -> bool:
    """Whether another process has the database open, and so holds a shared lock on it."""
    if sys.platform != "win32":
        import fcntl

        with contextlib.suppress(OSError), path.open("r+b") as file:
            try:
                fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except (BlockingIOError, PermissionError):
                return True
    return False


def _copy(path: Path, target: sqlite3.Connection) -> None:
    """Even a read-only connection would leave a write-ahead log where there was none."""
    log, changed_at = Path(f"{path}-wal"), path.stat().st_mtime_ns
    mode = "mode=ro" if log.exists() else "immutable=1"
    with contextlib.closing(sqlite3.connect(f"{path.as_uri()}?{mode}", uri=True)) as source:
        source.backup(target)
    if mode != "mode=ro" and (log.exists() or path.stat().st_mtime_ns != changed_at):
        _copy(path, target)  # a gateway has started meanwhile


class Snapshot:
    """The database at one moment, in today's schema. Its file has no name, so none is left over."""

    def __init__(self, path: Path) -> None:
        self.connection = sqlite3.connect("", isolation_level=None, check_same_thread=False)
        if path.exists():
            _copy(path.resolve(), self.connection)
        self._database = Database(_Opened(self.connection))
        asyncio.run(self._database.scan("SELECT 1"))  # which upgrades it
        self.connection.executescript(_DROP_UNFINISHED)
        sql = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT GLOB 'sqlite_*'"
        names = [name for name in self.column(sql) if name != "migrations"]
        self.tables = [*map(self._describe, names)]

    def column(self, sql: str, *params: Any) -> list[Any]:
        """The first value of each row."""
        return [row[0] for row in self.connection.execute(sql, params)]

    def _describe(self, name: str) -> Table:
        info = "FROM pragma_table_info(?)"
        types = dict(self.connection.execute(f"SELECT name, type {info}", (name,)))
        key = self.column(f"SELECT name {info} WHERE pk ORDER BY pk", name)
        indexed = "SELECT c.name FROM pragma_index_list(?) i, pragma_index_info(i.name) c"
        return Table(name, types, key or [*types], set(self.column(indexed, name)))

    def add(self, batch: Batch) -> None:
        """Saves a batch from the spool, unless the database has it."""
        asyncio.run(Traces(self._database, StorageCap(sys.maxsize)).add(batch))

    def rows(self, table: Table) -> Generator[list[Any], None, None]:
        """Text comes as bytes, since it may not be UTF-8. A long value comes as a file."""
        connection, last = self.connection, -(2**63)
        later = f"FROM {table.name} WHERE rowid > ? ORDER BY rowid"
        usual = connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, _LONGEST)
        connection.text_factory = bytes
        try:
            while True:
                # SQLite refuses a value over the limit before it loads it.
                with contextlib.suppress(sqlite3.DataError):
                    for rowid, *values in connection.execute(f"SELECT rowid, * {later}", (last,)):
                        yield values
                        last = rowid
                    return
                [last] = self.column(f"SELECT rowid {later} LIMIT 1", last)
                with contextlib.ExitStack() as files:
                    yield [self._value(table, name, last, files) for name in table.types]
        finally:
            connection.text_factory = str
            connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, usual)

    def _value(self, table: Table, name: str, rowid: int, files: contextlib.ExitStack) -> Any:
        try:
            return self.column(f'SELECT "{name}" FROM {table.name} WHERE rowid = ?', rowid)[0]
        except sqlite3.DataError:
            blob = self.connection.blobopen(table.name, name, rowid, readonly=True)
            return files.enter_context(blob)

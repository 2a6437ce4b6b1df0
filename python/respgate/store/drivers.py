"""What differs between SQLite and PostgreSQL."""

import sqlite3
import time
from pathlib import Path
from typing import Any, Protocol


class Driver(Protocol):
    """A kind of database: how to connect, and its SQL where that differs."""

    errors: tuple[type[Exception], ...]
    begin: str
    lock_schema: str

    def connect(self) -> Any:
        """A DB-API connection in autocommit mode."""

    def adapt(self, sql: str) -> str:
        """Rewrites the store's SQL into this database's dialect."""


class Sqlite:
    """The default database: one file, which a node's workers share."""

    errors: tuple[type[Exception], ...] = (sqlite3.Error, OSError)
    begin = "BEGIN IMMEDIATE"
    lock_schema = "SELECT 1"  # the transaction is lock enough

    def __init__(self, path: Path) -> None:
        self._path = path

    def connect(self) -> Any:
        """Opens the file in WAL mode, creating it private to this user."""
        if not self._path.exists():
            self._path.touch(0o600)
        connection = sqlite3.connect(
            self._path, timeout=8, isolation_level=None, cached_statements=256
        )
        connection.execute("PRAGMA page_size = 16384")  # fewer system calls for large inputs
        for tries_left in reversed(range(100)):
            try:
                connection.execute("PRAGMA journal_mode = WAL")
                break
            except sqlite3.OperationalError as error:
                # Workers that start together collide here, and this pragma ignores the timeout.
                if not tries_left or error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                    raise
                time.sleep(0.02)
        connection.execute("PRAGMA synchronous = NORMAL")
        connection.execute("PRAGMA wal_autocheckpoint = 256")  # short checkpoints delay less
        connection.execute("PRAGMA journal_size_limit = 67108864")
        return connection

    def adapt(self, sql: str) -> str:
        """Leaves out row locks."""
        # With one writer at a time, rows need no locks.
        return sql.removesuffix(" FOR UPDATE").removesuffix(" FOR SHARE")


class Postgres:
    """The database for several nodes."""

    begin = "BEGIN"
    lock_schema = "SELECT pg_advisory_xact_lock(7265737067)"

    def __init__(self, url: str) -> None:
        import psycopg

        self.errors: tuple[type[Exception], ...] = (psycopg.Error, OSError)
        self._connect = psycopg.connect
        self._url = url

    def connect(self) -> Any:
        """Connects with time-outs, so that a silent server counts as down."""
        return self._connect(self._url, autocommit=True, connect_timeout=3, tcp_user_timeout=8000)

    def adapt(self, sql: str) -> str:
        """Swaps in its placeholders and its binary type."""
        return sql.replace("?", "%s").replace(" BLOB", " BYTEA")

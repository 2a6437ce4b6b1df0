"""What differs between SQLite and PostgreSQL."""

from collections.abc import Sequence
from typing import Any, Protocol


class Driver(Protocol):
    """A kind of database: how to connect, and its SQL where that differs. Every method blocks."""

    errors: tuple[type[Exception], ...]
    begin: str
    lock_schema: str
    concatenation: str  # joins the `data` of rows that come in the order of their `position`

    def connect(self) -> Any:
        """A DB-API connection in autocommit mode."""

    def adapt(self, sql: str) -> str:
        """Rewrites the store's SQL into this database's dialect."""

    def interrupt(self, connection: Any) -> None:
        """Stops the query that another thread is running."""

    def read_blob(
        self, connection: Any, table: str, column: str, where: str, params: Sequence[Any]
    ) -> bytes:
        """One large value, with as few copies as may be. Empty if no row matches."""

    def after_commit(self, connection: Any, size: int) -> None:
        """Upkeep after a transaction that wrote about `size` bytes."""

    def free_space(self, connection: Any) -> bool:
        """Gives a little unused space back to the file system. True if there is more."""


class Postgres:
    """The database for several nodes. The server itself looks after its log and its free space."""

    begin = "BEGIN"
    lock_schema = "SELECT pg_advisory_xact_lock(7265737067)"
    concatenation = "string_agg(data, ''::bytea ORDER BY position)"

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

    def interrupt(self, connection: Any) -> None:
        connection.cancel_safe(timeout=2)

    def read_blob(
        self, connection: Any, table: str, column: str, where: str, params: Sequence[Any]
    ) -> bytes:
        sql = self.adapt(f"SELECT {column} FROM {table} WHERE {where}")
        row = connection.execute(sql, params, binary=True).fetchone()
        return row and row[0] or b""

    def after_commit(self, connection: Any, size: int) -> None:
        pass

    def free_space(self, connection: Any) -> bool:
        return False

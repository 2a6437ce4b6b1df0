"""SQL off the event loop. Inserts that wait at the same time share one commit."""

import asyncio
import contextlib
import functools
import itertools
import logging
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from respgate.errors import ConfigError, Unavailable
from respgate.store.drivers import Driver
from respgate.store.schema import MIGRATIONS

T = TypeVar("T")
Row = Sequence[Any]
Statement = tuple[str, Row]  # SQL and its parameters
Inserts = dict[str, list[Row]]  # rows by statement; `{rows}` stands for their placeholders

SCAN_TIMEOUT = 3600  # seconds, for a sweep's queries
_ROWS_PER_STATEMENT = 64
_QUERY_TIMEOUT = 10
_log = logging.getLogger("respgate")


@functools.lru_cache(maxsize=512)
def _with_rows(sql: str, width: int, count: int) -> str:
    return sql.format(rows=",".join([f"({','.join('?' * width)})"] * count))


def _statements(inserts: Inserts) -> list[Statement]:
    statements: list[Statement] = []
    for sql, rows in inserts.items():
        for start in range(0, len(rows), _ROWS_PER_STATEMENT):
            some = rows[start : start + _ROWS_PER_STATEMENT]
            statements.append((_with_rows(sql, len(some[0]), len(some)), [*itertools.chain(*some)]))
    return statements


class Database:
    """Runs SQL on threads, migrating on first use. A driver's error becomes `Unavailable`."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._local = threading.local()
        self._writer = ThreadPoolExecutor(1, "respgate-write")
        self._readers = ThreadPoolExecutor(4, "respgate-read")
        self._migrated = False
        self._is_up = True
        self._pending: Inserts = {}
        self._waiters: list[asyncio.Future[None]] = []
        self._committer: asyncio.Task[None] | None = None

    async def query(self, sql: str, *params: Any, time_limit: float = _QUERY_TIMEOUT) -> list[Any]:
        """The rows of a SELECT, within `time_limit` seconds."""

        def fetch() -> list[Any]:
            return list(self._execute(sql, params).fetchall())

        return await self._run(self._readers, fetch, time_limit)

    async def change(self, sql: str, *params: Any) -> int:
        """Returns how many rows it changed."""
        return await self.transact([(sql, params)])

    async def transact(self, statements: list[Statement]) -> int:
        """All or nothing. Returns how many rows they changed."""
        return await self._run(self._writer, lambda: self._transact(statements))

    async def insert_if(self, guard: Statement, inserts: Inserts) -> bool:
        """Inserts only if `guard` changes a row, in one transaction with it."""
        return bool(
            await self._run(self._writer, lambda: self._transact(_statements(inserts), guard))
        )

    def insert(self, inserts: Inserts) -> asyncio.Future[None]:
        """All or nothing; committed by the time the future resolves."""
        for sql, rows in inserts.items():
            self._pending.setdefault(sql, []).extend(rows)
        loop = asyncio.get_running_loop()
        self._waiters.append(waiter := loop.create_future())
        self._committer = self._committer or loop.create_task(self._commit_pending())
        return waiter

    async def _commit_pending(self) -> None:
        while self._waiters:
            batch, waiters = self._pending, self._waiters
            self._pending, self._waiters = {}, []
            failure = None
            try:
                await self._run(self._writer, functools.partial(self._insert, batch))
            except Exception as error:
                failure = error
            for waiter in waiters:
                if waiter.done():
                    continue
                if failure:
                    waiter.set_exception(failure)
                else:
                    waiter.set_result(None)
        self._committer = None

    def _insert(self, batch: Inserts) -> None:
        self._transact(_statements(batch))

    async def _run(
        self,
        executor: ThreadPoolExecutor,
        work: Callable[[], T],
        time_limit: float = _QUERY_TIMEOUT,
    ) -> T:
        try:
            async with asyncio.timeout(time_limit):
                result = await asyncio.get_running_loop().run_in_executor(
                    executor, self._guarded, work
                )
        except self._driver.errors as error:
            if self._is_up:
                # Only the class: a driver's message may quote the connection string or a row.
                _log.warning(
                    "the database is unavailable: %s",
                    getattr(error, "sqlite_errorname", type(error).__name__),
                )
            self._is_up = False
            raise Unavailable("database") from None
        self._is_up = True
        return result

    def _guarded(self, work: Callable[[], T]) -> T:
        try:
            return work()
        except BaseException:
            self._disconnect()
            raise

    def _disconnect(self) -> None:
        if connection := vars(self._local).pop("connection", None):
            with contextlib.suppress(*self._driver.errors):
                connection.close()

    def _execute(self, sql: str, params: Row = ()) -> Any:
        """For a read or a BEGIN, which may be repeated if the connection has gone stale."""
        sql = self._driver.adapt(sql)
        if connection := getattr(self._local, "connection", None):
            try:
                return connection.execute(sql, params)
            except self._driver.errors:
                if not getattr(connection, "broken", False):
                    raise
        self._local.connection = connection = self._driver.connect()
        if not self._migrated:
            self._migrate(connection)
        return connection.execute(sql, params)

    def _transact(self, statements: list[Statement], guard: Statement | None = None) -> int:
        self._execute(self._driver.begin)
        changed = self._apply(*guard) if guard else 0
        if changed or not guard:
            changed += sum(itertools.starmap(self._apply, statements))
        self._local.connection.execute("COMMIT")
        return changed

    def _apply(self, sql: str, params: Row) -> int:
        cursor = self._local.connection.execute(self._driver.adapt(sql), params)
        return 0 if cursor.description else int(cursor.rowcount)  # a SELECT changes nothing

    def _migrate(self, connection: Any) -> None:
        connection.execute(self._driver.begin)
        connection.execute(self._driver.lock_schema)
        connection.execute("CREATE TABLE IF NOT EXISTS migrations (version INTEGER PRIMARY KEY)")
        version = connection.execute("SELECT COUNT(*) FROM migrations").fetchone()[0]
        if version > len(MIGRATIONS):
            raise ConfigError(f"the database has schema {version}, from a newer respgate")
        for number, statements in enumerate(MIGRATIONS[version:], version + 1):
            for sql in (*statements, f"INSERT INTO migrations (version) VALUES ({number})"):
                connection.execute(self._driver.adapt(sql))
        connection.execute("COMMIT")
        self._migrated = True

    def close(self) -> None:
        """Stops the threads once their queued work is done."""
        for executor in (self._writer, self._readers):
            executor.submit(self._disconnect)
            executor.shutdown(wait=False)

"""SQL off the event loop, on threads that keys share in turn."""

import asyncio
import contextlib
import functools
import itertools
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from respgate.errors import ConfigError, detached
from respgate.fair_executor import OWNER, FairExecutor
from respgate.store.causes import unavailable
from respgate.store.drivers import Driver
from respgate.store.group_commit import GroupCommit, Inserts, Row, deliver
from respgate.store.schema import MIGRATIONS

T = TypeVar("T")
Statement = tuple[str, Row]  # SQL and its parameters

_ROWS_PER_STATEMENT = 64
_TIME_LIMIT = 10
_SCAN_TIME_LIMIT = 3600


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


def placeholders(count: int) -> str:
    """For the list of an IN."""
    return ",".join("?" * count)


class _Pool:
    """Threads for one kind of work, each with its own connection."""

    def __init__(self, threads: int, name: str, time_limit: float) -> None:
        self.executor = FairExecutor(threads, f"respgate-{name}")
        self.time_limit = time_limit
        self.answered_at = -math.inf


class _Job:
    """One use of a connection, and the timer that gives up on it."""

    started_at: float | None = None
    state: dict[str, Any] | None = None  # its thread's, while it runs

    def __init__(self, pool: _Pool) -> None:
        self.pool = pool
        self.lock = threading.Lock()

    def watch(self, result: asyncio.Future[Any], seconds: float) -> None:
        self.timer = result.get_loop().call_later(seconds, self._check, result)

    def _check(self, result: asyncio.Future[Any]) -> None:
        # Time in the queue does not count, as long as the database is answering others.
        since = self.started_at or self.pool.answered_at
        if (left := since + self.pool.time_limit - time.monotonic()) > 0:
            self.watch(result, left)
        elif not result.done():
            result.set_exception(TimeoutError())


class Database:
    """Runs SQL on threads, migrating on first use. A driver's error becomes `Unavailable`."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self.concatenation = driver.concatenation
        self._local = threading.local()
        self._writer = _Pool(1, "write", _TIME_LIMIT)
        self._readers = _Pool(4, "read", _TIME_LIMIT)
        self._own_reader = _Pool(1, "own-read", _TIME_LIMIT)  # for keys and readiness
        self._scanner = _Pool(1, "scan", _SCAN_TIME_LIMIT)
        self._interrupter = ThreadPoolExecutor(1, "respgate-interrupt")
        self._migrated = False
        self.insert = GroupCommit(self._insert).add

    async def query(self, sql: str, *params: Any) -> list[Any]:
        """The rows of a short SELECT. It is interrupted if its caller is cancelled."""
        pool = self._readers if OWNER.get() else self._own_reader
        return await self._run(pool, self._fetch, sql, params)

    async def scan(self, sql: str, *params: Any) -> list[Any]:
        """As `query`, for one that may take long. It holds up only other scans."""
        return await self._run(self._scanner, self._fetch, sql, params)

    async def read_blob(self, table: str, column: str, where: str, *params: Any) -> bytes:
        """One large value. Empty if no row matches."""

        def read() -> bytes:
            self._fetch("SELECT 1", ())  # connects, or replaces a stale connection
            return self._driver.read_blob(self._local.connection, table, column, where, params)

        return await self._run(self._readers, read)

    async def change(self, sql: str, *params: Any) -> int:
        """Returns how many rows it changed."""
        return await self.transact([(sql, params)])

    async def transact(self, statements: list[Statement], size: int = 0) -> int:
        """All or nothing. Returns how many rows they changed. `size` is their bytes, if many."""
        return await self._run(self._writer, self._transact, statements, size)

    async def transact_if(self, guard: Statement, statements: list[Statement]) -> bool:
        """Runs them only if `guard` changes a row, in one transaction with it."""
        return bool(await self._run(self._writer, self._transact, statements, 0, guard))

    async def insert_if(self, guard: Statement, inserts: Inserts, size: int) -> bool:
        """Inserts only if `guard` changes a row, in one transaction with it."""
        statements = _statements(inserts)
        return bool(await self._run(self._writer, self._transact, statements, size, guard))

    async def _insert(self, batch: Inserts, size: int) -> None:
        await self._run(self._writer, self._transact, _statements(batch), size)

    async def free_space(self) -> None:
        """Gives unused space back to the file system, between other writes."""

        def step() -> bool:
            self._fetch("SELECT 1", ())
            return self._driver.free_space(self._local.connection)

        while await self._run(self._writer, step):  # noqa: ASYNC110
            await asyncio.sleep(0.002)  # other workers want the lock too

    async def _run(self, pool: _Pool, work: Callable[..., T], *args: Any) -> T:
        job = _Job(pool)
        result: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        queued = pool.executor.submit(self._perform, job, result, work, args)
        job.watch(result, pool.time_limit)
        try:
            value = await result
        except self._driver.errors as error:
            raise unavailable("database", error) from None
        finally:
            job.timer.cancel()
            if not queued.cancel() and job.state is not None and pool is not self._writer:
                self._interrupt_soon(job)
            del result  # an error's traceback holds this frame
        return value

    def _perform(
        self, job: _Job, result: asyncio.Future[Any], work: Callable[..., Any], args: Any
    ) -> None:
        job.started_at, job.state = time.monotonic(), vars(self._local)
        value = failure = None
        try:
            value = work(*args)
            job.pool.answered_at = time.monotonic()
        except Exception as error:
            failure = detached(error)
        with job.lock:
            was_interrupted, job.state = job.state is None, None
        if failure or was_interrupted:  # a late interruption must not hit the next job
            self._disconnect()
        with contextlib.suppress(RuntimeError):  # the loop has closed
            result.get_loop().call_soon_threadsafe(deliver, result, value, failure)

    def _interrupt_soon(self, job: _Job) -> None:
        def interrupt() -> None:
            with job.lock, contextlib.suppress(*self._driver.errors):
                if job.state and (connection := job.state.get("connection")):
                    job.state = None
                    self._driver.interrupt(connection)

        self._interrupter.submit(interrupt)

    def _disconnect(self) -> None:
        if connection := vars(self._local).pop("connection", None):
            with contextlib.suppress(*self._driver.errors):
                connection.close()

    def _fetch(self, sql: str, params: Row) -> list[Any]:
        rows: list[Any] = self._execute(sql, params).fetchall()
        return rows

    def _execute(self, sql: str, params: Row = ()) -> Any:
        """For a read or a BEGIN, which may be repeated if the connection has gone stale."""
        sql = self._driver.adapt(sql)
        if connection := getattr(self._local, "connection", None):
            try:
                return connection.execute(sql, params)
            except self._driver.errors:
                if not getattr(connection, "broken", False):
                    raise
        connection = self._driver.connect()
        try:
            if not self._migrated:
                self._migrate(connection)
        finally:  # only now may it be interrupted, or a long migration would never end
            self._local.connection = connection
        return connection.execute(sql, params)

    def _transact(
        self, statements: list[Statement], size: int, guard: Statement | None = None
    ) -> int:
        self._execute(self._driver.begin)
        changed = self._apply(*guard) if guard else 0
        if changed or not guard:
            changed += sum(itertools.starmap(self._apply, statements))
        self._local.connection.execute("COMMIT")
        self._driver.after_commit(self._local.connection, size)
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
        """Stops the threads once their running work is done."""
        for pool in (self._writer, self._readers, self._own_reader, self._scanner):
            pool.executor.submit(self._disconnect)
            pool.executor.shutdown(wait=False)

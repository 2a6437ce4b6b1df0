"""The database's threads are shared in turn, and do no work that nobody waits for."""

import asyncio
import contextlib

import pytest

from respgate.errors import Unavailable
from respgate.fair_executor import OWNER
from respgate.store import database
from respgate.store.drivers import Postgres
from respgate.store.group_commit import COMMIT_BYTES, GroupCommit
from respgate.store.sqlite import Sqlite
from tests.api.test_eviction import url  # noqa: F401

ENDLESS = "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT COUNT(*) FROM n"


@pytest.fixture
def run(url, tmp_path):  # noqa: F811
    """Runs a coroutine function on a database."""

    async def main(test):
        opened = database.Database(Postgres(url) if url else Sqlite(tmp_path / "db"))
        try:
            async with asyncio.timeout(30):
                await opened.query("SELECT 1")
                await test(opened)
        finally:
            opened.close()

    return lambda test: asyncio.run(main(test))


def query(opened, owner, sql="SELECT 1"):
    async def as_owner():
        OWNER.set(owner)
        return await opened.query(sql)

    return asyncio.create_task(as_owner())


def test_a_key_leaves_readers_for_others_and_its_cancelled_queries_stop(run):
    async def test(opened):
        slow = [query(opened, "alice", ENDLESS) for _ in range(8)]
        assert await query(opened, "bob") == [(1,)]
        slow += [query(opened, "bob", ENDLESS) for _ in range(8)]
        await asyncio.sleep(0.3)
        assert await query(opened, "") == [(1,)]
        for task in slow:
            task.cancel()
        assert await query(opened, "alice") == [(1,)]

    run(test)


def test_a_query_is_stopped_at_its_time_limit(run, monkeypatch):
    monkeypatch.setattr(database, "_TIME_LIMIT", 1)

    async def test(opened):
        slow = [query(opened, "alice", ENDLESS) for _ in range(2)]
        errors = await asyncio.gather(*slow, return_exceptions=True)
        assert [type(error) for error in errors] == [Unavailable] * 2
        assert await query(opened, "alice") == [(1,)]

    run(test)


def test_keys_take_turns_at_the_writer():
    commits = []

    async def commit(batch, size):
        commits.append(batch["sql"])

    async def main():
        group, waiters = GroupCommit(commit), []
        for owner in ("alice", "alice", "alice", "bob"):
            OWNER.set(owner)
            waiters.append(group.add({"sql": [owner]}, COMMIT_BYTES))
        waiters.pop(1).cancel()
        await asyncio.gather(*waiters)

    asyncio.run(main())
    assert commits == [["alice"], ["bob"], ["alice"]]


def test_a_migration_outlasts_the_query_that_began_it(url, tmp_path, monkeypatch):  # noqa: F811
    slow = ENDLESS.replace("i FROM n", "i + 1 FROM n WHERE i < 2000000")
    monkeypatch.setattr(database, "MIGRATIONS", (*database.MIGRATIONS, (slow,)))
    monkeypatch.setattr(database, "_TIME_LIMIT", 0.02)

    async def main():
        opened = database.Database(Postgres(url) if url else Sqlite(tmp_path / "db"))
        async with asyncio.timeout(60):
            while True:
                with contextlib.suppress(Unavailable):
                    rows = await opened.query("SELECT COUNT(*) FROM migrations")
                    break
        opened.close()
        return rows

    assert asyncio.run(main()) == [(len(database.MIGRATIONS),)]

"""How long searches of 500,000 traces take, and how long the upgrade from 0.1.0's table does.

Run it as `python -m benches.trace_search [POSTGRESQL URL]`. That database must be empty.
"""

import asyncio
import contextlib
import json
import random
import sys
import tempfile
import time
from pathlib import Path

from starlette.datastructures import QueryParams

from respgate.api.trace_filters import search_of
from respgate.ids import new_id
from respgate.store.cap import StorageCap
from respgate.store.database import Database
from respgate.store.drivers import Postgres
from respgate.store.schema import MIGRATIONS
from respgate.store.sqlite import Sqlite
from respgate.store.traces import Traces

_COUNT, _START, _SECONDS = 500_000, 1_800_000_000, 7 * 86400
_HOUR = f"from={_START + 86400}&to={_START + 90000}"
_QUERIES = (
    "",
    _HOUR,
    "upstream=cloud",
    f"upstream=absent&{_HOUR}",
    "upstream=rare",
    "upstream=absent",
    "upstream=cloud&failed=true",  # each is common, and they never meet
    "upstream=local&key=key0&model=absent",
    "upstream=local&metadata[run]=absent",
)


def _row(number, rng):
    now, key = _START + number * _SECONDS / _COUNT, f"key{min(rng.randrange(40), 20) % 20}"
    upstream = "rare" if number % 100_000 == 0 else rng.choice(("local", "cloud"))
    outcome = "server_error" if upstream == "local" and rng.random() < 0.1 else "completed"
    attempt = {"model": "coder", "upstream": upstream, "upstream_model": "qwen3-coder-30b"}
    attempt |= {"start_ms": 0.4, "duration_ms": 1834.2, "status": 200, "outcome": outcome}
    trace = {"id": new_id(now), "created_at": now, "method": "POST", "path": "/v1/responses"}
    trace |= {"request_id": new_id(), "app_name": "codex", "app_url": None, "key": key}
    trace |= {"status": 200, "outcome": outcome, "requested_model": "coder", "model": "coder"}
    trace |= {"stream": True, "total_ms": 1835.1, "first_token_ms": 412.7, "overhead_ms": 0.9}
    kinds = "input", "cached", "cache_write", "output", "reasoning"
    trace |= {"attempts": [attempt], "usage": {f"{kind}_tokens": 1234 for kind in kinds}}
    trace |= {"cost": 0.01, "dropped": [], "repaired": [], "warnings": []}
    trace |= {"metadata": {"run": str(number // 50)}, "prompt": None}
    return trace["id"], key, json.dumps(trace, separators=(",", ":"))


def _fill(driver):
    rng = random.Random(1)
    with contextlib.closing(driver.connect()) as connection:
        for sql in ("BEGIN", *MIGRATIONS[0], "CREATE TABLE migrations (version INTEGER)"):
            connection.execute(driver.adapt(sql))
        connection.execute("INSERT INTO migrations VALUES (1)")
        sql = driver.adapt("INSERT INTO traces VALUES " + ",".join(["(?,?,?)"] * 100))
        for first in range(0, _COUNT, 100):
            rows = (_row(number, rng) for number in range(first, first + 100))
            connection.execute(sql, [value for row in rows for value in row])
        connection.execute("COMMIT")
        if isinstance(driver, Postgres):
            connection.execute("VACUUM ANALYZE")  # as autovacuum has, long before an upgrade


async def _timed(work):
    started = time.perf_counter()
    await work
    return time.perf_counter() - started


async def _searches(traces, runs):
    searches = [search_of(QueryParams(query)) for query in _QUERIES]
    return [
        1000 * min([await _timed(traces.find(search, 50, lambda size: None)) for _ in range(runs)])
        for search in searches
    ]


async def _measure(driver):
    database = Database(driver)
    traces = Traces(database, StorageCap(1 << 40))
    print(f"migration: {await _timed(database.scan('SELECT 1')):.1f} s", flush=True)
    unlabelled = await _searches(traces, 1)
    print(f"labelling, beside requests: {await _timed(traces.label_old()):.0f} s", flush=True)
    if isinstance(driver, Postgres):
        with contextlib.closing(driver.connect()) as connection:
            connection.execute("VACUUM ANALYZE")
    print(f"{'ms':>6}{'before labels':>15}  query")
    for query, after, before in zip(_QUERIES, await _searches(traces, 5), unlabelled, strict=True):
        print(f"{after:6.0f}{before:15.0f}  {query}")
    database.close()


def main():
    with tempfile.TemporaryDirectory() as folder:
        driver = Postgres(sys.argv[1]) if sys.argv[1:] else Sqlite(Path(folder, "traces.db"))
        _fill(driver)
        asyncio.run(_measure(driver))


if __name__ == "__main__":
    main()

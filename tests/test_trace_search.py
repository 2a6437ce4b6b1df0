"""A search finds the same traces with labels as by their text, which is all that 0.1.0 stored."""

import itertools
import json
import random

from starlette.datastructures import QueryParams

from respgate.api.trace_filters import search_of
from respgate.ids import new_id
from respgate.store import traces as module
from respgate.store.cap import StorageCap
from tests.api.test_eviction import url  # noqa: F401
from tests.test_database import run  # noqa: F401

FILTERS = {
    "upstream=a%25": lambda t: any(a["upstream"] == "a%" for a in t["attempts"]),
    "model=M": lambda t: "M" in (t["model"], t["requested_model"]),
    "failed=true": lambda t: t["outcome"] == "server_error",
    "failed=false": lambda t: t["outcome"] != "server_error",
    "key=bob": lambda t: t["key"] == "bob",
    "request_id=r7": lambda t: t["request_id"] == "r7",
    "metadata[team]=é/": lambda t: t["metadata"] == {"team": "é/"},
    "from=1100&to=1199": lambda t: 1100 <= t["created_at"] < 1200,
}


def _released_trace(second, rng):
    return {
        "id": new_id(second),
        "created_at": second,
        "request_id": f"r{rng.randrange(30)}",
        "key": rng.choice(("alice", "bob")),
        "outcome": rng.choice(("completed", "incomplete", "server_error")),
        "requested_model": rng.choice(("m", "M", None)),
        "model": rng.choice(("m", "M", None)),
        "attempts": [
            {"upstream": name, "outcome": rng.choice(("completed", "server_error"))}
            for name in rng.sample(("a%", "A%", "ab"), rng.randrange(3))
        ],
        "metadata": rng.choice((None, {"team": "é/"}, {"team": "é"})),
        "prompt": "a" * 20_000 if second % 50 == 0 else None,
    }


def test_each_pair_of_filters(run, monkeypatch):  # noqa: F811
    monkeypatch.setattr(module, "_SEARCH_WINDOW", 70)
    rng = random.Random(1)
    stored = [_released_trace(second, rng) for second in range(1300, 1000, -1)]

    async def check(traces):
        for pair in itertools.combinations_with_replacement(FILTERS, 2):
            if pair != ("failed=true", "failed=false"):
                search = search_of(QueryParams("&".join(set(pair))))
                found, has_more = await traces.find(search, 25, lambda size: None)
                expected = [t["id"] for t in stored if all(FILTERS[name](t) for name in pair)]
                assert ([*found], has_more) == (expected[:25], len(expected) > 25), pair

    async def test(database):
        sql = "INSERT INTO traces (id, owner, trace) VALUES (?, ?, ?)"
        rows = [(t["id"], t["key"], json.dumps(t, separators=(",", ":"))) for t in stored]
        await database.transact([(sql, row) for row in rows])
        traces = module.Traces(database, StorageCap(1 << 30))
        await check(traces)
        await traces.label_old()
        assert await database.query("SELECT id FROM traces WHERE labels IS NULL") == []
        await check(traces)

    run(test)

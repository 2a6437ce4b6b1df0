"""What sweeps, deletions and outages may take, and what they must leave, on both databases."""

import contextlib
import json
import shutil
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.api.test_websocket import open_socket, turn
from tests.support.gateway import bearer
from tests.support.processes import eventually
from tests.support.services import new_database
from tests.support.upstream import Say
from tests.support.wire import say

MANAGED = {"context_management": [{"type": "compaction", "compact_threshold": 1000}]}
OFTEN = {"sweep_interval": 0.1}


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.services)])
def url(request):
    return request.param == "postgres" and new_database(request.getfixturevalue("postgres"))


@pytest.fixture
def start(start, url):
    def on_database(storage=None, **changes):
        if url:
            storage = (storage or {}) | {"database_url_env": "DATABASE"}
            changes["environment"] = {"DATABASE": url, "RESPGATE_SECRET": "shared"}
        return start(storage=storage, **changes)

    return on_database


@pytest.fixture
def execute(url):
    """Runs a statement on a gateway's database."""

    def run(gateway, sql):
        if url:
            import psycopg
        connection = (
            psycopg.connect(url) if url else sqlite3.connect(gateway.folder / "state/respgate.db")
        )
        with contextlib.closing(connection):
            connection.execute(sql)
            connection.commit()

    return run


def evictions(gateway, **labels):
    text = gateway.http.get("/metrics", headers=bearer("root")).text
    return sum(
        sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
        if sample.name == "respgate_evictions_total" and labels.items() <= sample.labels.items()
    )


def is_stored(gateway, response_id):
    return gateway.http.get(f"/v1/responses/{response_id}").is_success


def traces(gateway, **filters):
    params = {"limit": 500, **filters}
    return gateway.http.get("/v1/traces", params=params, headers=bearer("root")).json()["data"]


@contextlib.contextmanager
def in_flight(gateway, upstream, **fields):
    """A turn that the upstream answers when the block ends. Yields the future of its response."""
    asked, release = threading.Event(), threading.Event()
    upstream.script(lambda _: asked.set() or release.wait(60) and Say("late"))
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(gateway.ask, **fields)
        try:
            assert asked.wait(30)
            yield future
        finally:
            release.set()


@pytest.mark.parametrize("cause", ["cap", "retention", "parent", "grandparent"])
def test_a_turn_outlives_ancestors_that_go_while_it_is_in_flight(start, upstream, cause):
    limits = {
        "cap": {"response_bytes_per_key": 100_000},
        "retention": {"retention_days": 3 / 86400},
    }
    gateway = start(storage=OFTEN | limits.get(cause, {}), server={"workers": 2})
    opening = "first " * (400_000 if cause == "grandparent" else 1)
    root = gateway.ask(input=opening)["id"]
    parent = gateway.ask(input="second", previous_response_id=root)["id"]
    given, gone = "third " * 4000, root if cause == "grandparent" else parent
    with in_flight(
        gateway, upstream, input=given, previous_response_id=parent, stream=True
    ) as late:
        if cause == "cap":
            gateway.ask(input="x" * 100_000)
        elif cause != "retention":
            gateway.http.delete(f"/v1/responses/{gone}")
        eventually(lambda: not is_stored(gateway, gone))
    name = late.result()["id"]
    if cause == "cap":  # the turn that ended last is the one to stay
        eventually(lambda: evictions(gateway, kind="response", reason="cap", key="alice") == 3)
        assert "response(s) of the key alice: cap" in gateway.output("stderr")
    gateway.ask(input="fourth", previous_response_id=name)
    sent = [message["content"] for message in upstream.last["messages"]]
    assert sent == [opening, "Hello.", "second", "Hello.", given, "late", "fourth"]
    assert len(gateway.http.get(f"/v1/responses/{name}/input_items").json()["data"]) == 5
    if cause == "retention":
        eventually(lambda: evictions(gateway, kind="response", reason="retention") >= 2)


def test_a_sockets_turn_outlives_its_deleted_parent(start, upstream):
    gateway = start()
    with open_socket(gateway) as socket:
        first = turn(socket, input="first", store=True)["id"]
        gateway.http.delete(f"/v1/responses/{first}")
        second = turn(socket, input="second", store=True, previous_response_id=first)["id"]
    gateway.ask(previous_response_id=second)
    assert len(upstream.last["messages"]) == 5


def grow(ask, turns, size):
    """A managed chain whose every turn is summarised. Returns its ids."""
    ids = [None]
    for number in range(turns):
        items = [say("developer", "rules")] * (not number)
        items += [say("user", "x" * size), say("assistant", "ok"), say("user", f"turn {number}")]
        ids.append(ask(input=items, previous_response_id=ids[-1], **MANAGED)["id"])
    return ids[1:]


def test_a_managed_chain_passes_64_mb_in_all(start, upstream):
    gateway = start()
    ids = grow(gateway.ask, 5, 14 << 20)
    gateway.ask(previous_response_id=ids[-1])
    sent = str(upstream.last)
    assert len(sent) < 2000 and "rules" in sent and "turn 4" in sent
    gateway.http.delete(f"/v1/responses/{ids[0]}")  # it is not even read
    last = gateway.ask(previous_response_id=ids[-1])["id"]
    assert str(upstream.last) == sent
    listed = gateway.http.get(f"/v1/responses/{last}/input_items?order=asc").json()["data"]
    gateway.ask({"type": "item_reference", "id": listed[1]["id"]})
    assert upstream.last["messages"] == [{"role": "user", "content": "turn 4"}]


def test_a_managed_chain_from_release_0_1_restarts_too(start, upstream, execute):
    gateway = start()
    ids = grow(gateway.ask, 5, 14 << 20)
    execute(gateway, "UPDATE responses SET restart = NULL")
    execute(gateway, "DELETE FROM response_times")
    last = gateway.ask(previous_response_id=ids[-1])["id"]
    assert len(str(upstream.last)) < 2000 and "rules" in str(upstream.last)
    before = upstream.last["messages"]
    gateway.http.delete(f"/v1/responses/{ids[0]}")
    gateway.ask(previous_response_id=last)
    assert upstream.last["messages"][:-2] == before


def test_a_sockets_managed_chain_passes_64_mb_in_all(gateway, upstream):
    with open_socket(gateway) as socket:
        ids = grow(lambda **fields: turn(socket, **fields), 7, 10 << 20)
        assert turn(socket, previous_response_id=ids[-1])["status"] == "completed"
    assert len(str(upstream.last)) < 2000 and "turn 6" in str(upstream.last)


def test_a_key_evicts_only_its_own_traces(start):
    gateway = start(traces={"max_count": 4}, storage=OFTEN)
    kept = [gateway.ask()["id"][5:] for _ in range(4)]
    for key in ["bob"] * 30 + ["unknown"] * 5:
        assert gateway.post(key=key, model="none").is_client_error
    eventually(lambda: evictions(gateway, kind="trace", reason="cap", key="bob") == 26)
    eventually(lambda: len(traces(gateway)) == 12)
    assert {trace["id"] for trace in traces(gateway, key="alice")} == set(kept)
    assert "trace(s) of the key bob: cap" in gateway.output("stderr")


def test_metadata_is_found_however_it_was_spelled(start):
    gateway = start()
    spellings = (
        '{"team":"a/é😀"}',
        '{ "other": "x",\n\t"team" : "a/é😀" }',
        json.dumps({"team": "a/é😀"}),
        r'{"\u0074eam":"a/\u00E9😀"}',
        r'{"team":"a\/é😀"}',
        r'{"team":"a/é😀 not","other":"a/é😀"}',
        r'{"team":"\ud800"}',
    )
    for metadata in spellings:
        body = f'{{"model":"chat","input":"hi","metadata":{metadata}}}'
        assert gateway.http.post("/v1/responses", content=body).is_success
    found = traces(gateway, **{"metadata[team]": "a/é😀"})
    assert [trace["metadata"]["team"] for trace in found] == ["a/é😀"] * 5


def test_usage_that_a_shutdown_cannot_save_is_saved_once_by_the_next_start(start, execute):
    gateway = start(server={"workers": 2})
    gateway.trace(gateway.ask())
    execute(gateway, "ALTER TABLE usage_days RENAME TO away")
    during = [gateway.ask(headers={"connection": "close"}) for _ in range(5)]
    gateway.process.terminate()
    assert gateway.process.wait(60) == 0 and "for the next start" in gateway.output("stderr")
    execute(gateway, "ALTER TABLE away RENAME TO usage_days")
    spool, copy = gateway.folder / "state/spool", gateway.folder / "copy"
    shutil.copytree(spool, copy)
    (spool / "0.json").write_text("[{")
    for _ in range(2):  # the second time as if the first had been killed before it cleared up
        gateway.start()
        eventually(lambda: not any(spool.glob("*.json")))
        usage = gateway.http.get("/console/overview", headers=bearer("root")).json()["usage"]
        assert sum(row["input_tokens"] for row in usage) == 6 * 11
        assert all(gateway.trace(response)["key"] == "alice" for response in during)
        gateway.kill()
        shutil.copytree(copy, spool, dirs_exist_ok=True)


def test_a_nul_in_a_models_name_does_not_hold_up_usage(start):
    gateway = start(models=None, upstreams={"messages": None, "responses": None})
    assert gateway.trace(gateway.ask(model="a\0b"))["model"] == "a\0b"

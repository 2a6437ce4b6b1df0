"""Background responses under limits, across workers, and when a worker or the database stops."""

import contextlib
import os
import signal
import sqlite3

import pytest

from tests.support.background import (
    cancel,
    check_lost,
    create,
    ended,
    events_in,
    hold,
    poll,
    replay,
    resumed,
    until_delta,
)
from tests.support.checks import check_order, text_of
from tests.support.gateway import bearer, merged, refusal
from tests.support.processes import eventually
from tests.support.upstream import HANG, Send, error
from tests.support.wire import chat_stream, chunk, sse


@contextlib.contextmanager
def database(gateway):
    path = gateway.folder / "state/respgate.db"
    with contextlib.closing(sqlite3.connect(path, timeout=30, isolation_level=None)) as connection:
        yield connection


def sql(gateway, statement, *params):
    with database(gateway) as connection:
        return connection.execute(statement, params).fetchall()


def age(gateway, name, seconds):
    sql(gateway, "UPDATE jobs SET renewed_at = renewed_at - ? WHERE id = ?", seconds, name)


def beside(start, gateway):
    """Another worker on the same data folder, which a test can tell apart by its port."""
    return start(server={"data_dir": str(gateway.folder / "state")})


def test_another_worker_follows_and_cancels_and_sees_a_death(start, upstream):
    gateway = start()
    other, release = beside(start, gateway), hold(upstream)
    with gateway.open_stream(background=True) as reply:
        events = until_delta(events_in(reply))
    with resumed(other, events[0]["response"]["id"], events[-1]["sequence_number"]) as rest:
        release.set()
        assert text_of(check_order([*events, *rest])) == "ab"

    upstream.script(*[Send([sse(chunk("a")), HANG])] * 2)
    name = create(gateway)
    with resumed(other, name) as stream:
        events = until_delta(stream)
        assert cancel(other, name).json() == check_order([*events, *stream])
    assert poll(gateway, name).json()["status"] == "cancelled"
    eventually(lambda: upstream.abandoned == 1)

    name = create(gateway)
    with resumed(other, name) as stream:
        events = until_delta(stream)
        gateway.kill()
        age(gateway, name, 20)
        events += stream
    failed = check_lost(events)
    assert poll(other, name).json() == cancel(other, name).json() == failed
    assert replay(other, name) == events
    # A client that had more events than were stored still gets an ending.
    assert [event["sequence_number"] for event in replay(other, name, 40)] == [41, 42]


def test_a_worker_that_lost_its_lease_changes_nothing(start, upstream):
    gateway, release = start(), hold(upstream)
    with gateway.open_stream(background=True) as reply:
        events = until_delta(stream := events_in(reply))
        name = events[0]["response"]["id"]
        sql(gateway, "UPDATE jobs SET state = 'lost'")  # as a reader does
        failed = poll(gateway, name).json()
        release.set()
        assert check_lost([*events, *stream]) == failed
    assert poll(gateway, name).json() == failed
    assert refusal(gateway.post(previous_response_id=name))[0] == 404


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_sigterm_lets_it_finish(start, upstream, send):
    gateway, release = start(server={"workers": 2}), hold(upstream)
    name = create(gateway)
    gateway.http.close()
    send(gateway.process.pid, signal.SIGTERM)
    eventually(lambda: len(gateway.workers) < 2, 30)  # the one with no job has left
    release.set()
    assert gateway.process.wait(30) == 0
    assert text_of(poll(beside(start, gateway), name).json()) == "ab"


def test_it_fails_at_the_drain_timeout(start, upstream):
    gateway = start(server={"drain_timeout": 1})
    other = beside(start, gateway)
    upstream.script(Send([sse(chunk("a")), HANG]))
    name = create(gateway)
    gateway.process.terminate()
    failed = ended(other, name, 60)
    # On a very busy machine, the worker is killed before it can say why.
    assert failed["error"]["code"] in ("gateway_shutdown", "response_lost")
    assert replay(other, name)[-1]["response"] == failed and failed["status"] == "failed"


def test_tokens_and_heartbeats_flow_while_the_database_is_locked(start, upstream):
    gateway, release = start(server={"heartbeat": 0.1}), hold(upstream)
    with gateway.open_stream(background=True) as reply, database(gateway) as connection:
        lines, seen = reply.iter_lines(), []
        connection.execute("BEGIN IMMEDIATE")
        for line in lines:
            seen.append(line)
            if line.startswith(":"):
                release.set()
            elif '"delta":"b"' in line:
                connection.execute("ROLLBACK")
    events = replay(gateway, f"resp_{reply.headers['x-gateway-trace-id']}")
    assert text_of(check_order(events)) == "ab"
    assert [line[7:] for line in seen if line.startswith("event")] == [e["type"] for e in events]


def test_it_holds_its_keys_limits_and_waits_its_turn_as_queued(start, upstream):
    fallback = {"routes": [{"upstream": "messages"}], "fallbacks": ["chat"]}
    gateway = start(
        keys={"bob": {"open_streams": 1}},
        upstreams={"chat": {"max_concurrency": 1}},
        models={"shaky": fallback},
    )
    release = hold(upstream)
    first = create(gateway, key="bob")
    assert refusal(gateway.post(key="bob", background=True))[:2] == (429, "rate_limit_exceeded")
    with contextlib.ExitStack() as streams:
        for _ in range(4):
            until_delta(streams.enter_context(resumed(gateway, first, key="bob")))
        fifth = gateway.http.get(f"/v1/responses/{first}?stream=true", headers=bearer("bob"))
        assert fifth.status_code == 429
    waiting, unwanted = create(gateway), create(gateway, instructions="Be brief. " * 200_000)
    assert poll(gateway, waiting).json()["status"] == "queued"
    assert cancel(gateway, unwanted).json()["status"] == "cancelled"
    assert check_order(replay(gateway, unwanted))["output"] == []
    release.set()
    assert ended(gateway, first, key="bob")["status"] == "completed"
    assert text_of(check_order(replay(gateway, waiting))) == "Hello."
    assert len(upstream.requests) == 2 and gateway.post(key="bob").status_code == 200

    upstream.script(error(500))
    assert check_order(replay(gateway, create(gateway, model="shaky")))["model"] == "chat"


def test_events_are_capped_and_swept(start, upstream):
    gateway = start(storage={"response_bytes_per_key": 1_000_000, "sweep_interval": 0.2})
    unstored = ended(gateway, create(gateway, key="bob", store=False), key="bob")["id"]
    age(gateway, unstored, 601)
    assert poll(gateway, unstored, "bob").status_code == 404
    eventually(lambda: not sql(gateway, "SELECT 1 FROM job_events"))

    upstream.default = chat_stream(*["word "] * 2000)
    names = [ended(gateway, create(gateway))["id"] for _ in range(4)]
    eventually(lambda: sql(gateway, "SELECT SUM(LENGTH(data)) FROM job_events")[0][0] < 1_000_000)
    assert text_of(poll(gateway, names[0]).json()) == "word " * 2000
    assert refusal(gateway.http.get(f"/v1/responses/{names[0]}?stream=true"))[0] == 400
    assert check_order(replay(gateway, names[-1]))["status"] == "completed"

    upstream.script(Send([sse(*[chunk("word ")] * 12_000), HANG]))
    assert ended(gateway, create(gateway))["error"]["code"] == "storage_quota_exceeded"

    gateway.configure(merged(gateway.config, {"storage": {"responses": False}}))
    gateway.process.send_signal(signal.SIGHUP)
    upstream.reset()
    eventually(lambda: gateway.post(background=True).status_code == 400)
    assert refusal(gateway.post(background=True))[2] == "background"

"""Traces, routes' health and store errors, on PostgreSQL, Valkey and SeaweedFS."""

import asyncio
import contextlib
import json
import random
import uuid

import psycopg
import pytest
import redis

from respgate.store.blobs import Bucket
from respgate.store.causes import cause_of
from respgate.store.counters import Step, ValkeyCounters
from respgate.store.drivers import Postgres
from tests.support import diagnosis
from tests.support.processes import TOOLS, Service, eventually, free_port
from tests.support.services import new_cluster, new_database, start_on
from tests.support.upstream import error

pytestmark = [pytest.mark.services, pytest.mark.timeout(300)]


def test_one_node_shows_what_happened_on_another(start, postgres, upstream):
    shared = {
        "environment": {"DATABASE": new_database(postgres), "RESPGATE_SECRET": "shared"},
        "storage": {"database_url_env": "DATABASE"},
        **diagnosis.settings(upstream.url),
    }
    one, two = start(**shared), start(**shared)
    diagnosis.check_filters(one, two, upstream)
    diagnosis.check_health([one, two], two, upstream)

    rng = random.Random(1)
    metadata = {f"{rng.random():.5f}": "v" for _ in range(500)}
    upstream.script(error(500, "Nul \0 near Globex", {"x-request-id": "req_1"}))
    body = {"model": "messages", "messages": [{"role": "user", "content": "Globex"}]}
    reply = one.http.post("/v1/chat/completions", json=body | {"metadata": metadata})
    name = f"metadata[{[*metadata][-1]}]"
    eventually(lambda: diagnosis.found(two, **{name: "v"}) == [diagnosis.id_of(reply)])
    [attempt] = two.trace(reply)["attempts"]
    assert (attempt["request_id"], attempt["message"]) == ("req_1", "Nul \0 near [redacted]")


def test_a_database_that_turns_read_only(start, postgres):
    url = new_database(postgres)
    gateway = start_on(start, url)
    gateway.ask()

    def set_read_only(value):
        with psycopg.connect(url.rpartition("/")[0] + "/postgres", autocommit=True) as admin:
            name = url.rpartition("/")[2]
            admin.execute(f"ALTER DATABASE {name} SET default_transaction_read_only = {value}")
            sql = "SELECT pg_terminate_backend(pid, 9000) FROM pg_stat_activity WHERE datname = %s"
            admin.execute(sql, (name,))

    set_read_only("on")
    reply = eventually(lambda: "it is read-only" in (reply := gateway.post()).text and reply)
    assert "it is read-only" in gateway.cli("keys", "create", "carol").stderr
    set_read_only("off")
    eventually(lambda: diagnosis.id_of(reply) in _failed(gateway), 30)
    assert "it is read-only" in gateway.trace(reply)["error"]["message"]
    assert gateway.output("stderr").count("it is read-only") == 1


def _failed(gateway):
    return json.dumps(gateway.http.get("/v1/traces?failed=true").json())


def _cause(work, *arguments):
    with pytest.raises(Exception) as raised:
        work(*arguments)
    return getattr(raised.value, "cause", None) or cause_of(raised.value)


def test_postgresqls_causes(postgres):
    url, server = new_database(postgres), f"127.0.0.1:{postgres.port}"
    for wrong, cause in {
        f"postgresql://test:pw@127.0.0.1:{free_port()}/a": "the connection was refused",
        f"postgresql://test@{server}/absent": "the database that its URL names does not exist",
        f"postgresql://nobody@{server}/postgres": "the user does not exist",
        f"{url}?sslmode=require": "the TLS connection failed",
        f"{url}?hunter2": "its URL is not valid",
    }.items():
        assert _cause(Postgres(wrong).connect) == cause
    user = f"u{uuid.uuid4().hex}"
    with psycopg.connect(url, autocommit=True) as admin:
        admin.execute(f"CREATE USER {user} PASSWORD 'right'")
        with open(admin.execute("SHOW hba_file").fetchone()[0], "r+") as file:
            rules = f"host all {user} 127.0.0.1/32 scram-sha-256\n{file.read()}"
            file.seek(0)
            file.write(rules)
        admin.execute("SELECT pg_reload_conf()")

    def is_refused():
        try:
            Postgres(url.replace("test@", f"{user}:wrong@")).connect().close()
        except psycopg.Error as raised:
            return cause_of(raised) == "the password or access key was not accepted"

    eventually(is_refused)


def test_valkeys_causes():
    async def count(url):
        counters = ValkeyCounters(url)
        try:
            await counters.add("a", [Step(0, 1, 9)], 0)
        finally:
            await counters.close()

    def cause(password):
        return _cause(asyncio.run, count(f"redis://:{password}@127.0.0.1:{port}"))

    port = free_port()
    assert cause("right") == "the connection was refused"
    options = "--port", port, "--bind", "127.0.0.1", "--save", "", "--requirepass", "right"
    with contextlib.ExitStack() as stack:
        stack.callback(Service(port, [TOOLS / "services/bin/valkey-server", *options]).start().stop)
        assert cause("wrong") == "the password or access key was not accepted"
        client = stack.enter_context(redis.Redis("127.0.0.1", port, password="right"))
        client.config_set("maxmemory", 1)
        assert cause("right") == "it is out of memory"


def test_a_buckets_causes(services, monkeypatch):
    environment, storage = new_cluster(services)
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    name, endpoint = storage["s3_bucket"], storage["s3_endpoint"]
    assert _cause(Bucket("absent", endpoint).ping) == "the bucket does not exist"
    assert _cause(Bucket(name, endpoint).open, "absent") == "a file or folder is missing"
    nowhere = Bucket(name, f"http://127.0.0.1:{free_port()}")
    assert _cause(nowhere.ping) == "the connection was refused"
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    monkeypatch.setattr("boto3.DEFAULT_SESSION", None)  # it remembers the credentials
    assert _cause(Bucket(name, endpoint).open, "a") == "the password or access key was not accepted"

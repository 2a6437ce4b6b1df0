"""Finding traces, and the health of routes, on a node with several workers."""

import pytest

from tests.support import diagnosis
from tests.support.diagnosis import route
from tests.support.gateway import Gateway, bearer, merged, refusal, standard_config
from tests.support.processes import eventually, free_port
from tests.support.upstream import Upstream, error


@pytest.fixture(scope="module")
def node(engine, shared_upstream, tmp_path_factory):
    changes = diagnosis.settings(shared_upstream.url) | {"server": {"workers": 3}}
    config = merged(standard_config(shared_upstream.url), changes)
    gateway = Gateway(engine, tmp_path_factory.mktemp("gateway"), config).start()
    yield gateway
    gateway.kill()
    gateway.http.close()
    assert 'File "' not in gateway.output("stderr")


def test_filters(node, upstream):
    diagnosis.check_filters(node, node, upstream)


@pytest.mark.parametrize(
    ("query", "param"),
    [
        ("from=yesterday", "from"),
        ("to=2027-02-30", "to"),
        ("to=1798761600000", "to"),
        ("from=nan", "from"),
        ("from=2027-01-02&to=2027-01-01", "from"),
        ("failed=1", "failed"),
        ("status=4xx", "status"),
        ("upstream=a&upstream=b", "upstream"),
    ],
)
def test_a_bad_filter_is_named(gateway, query, param):
    assert refusal(gateway.http.get(f"/v1/traces?{query}")) == (400, "invalid_value", param)


def test_health_counts_every_workers_attempts(node, upstream):
    diagnosis.check_health([node], node, upstream)
    assert node.http.get("/console/routes", headers=bearer("alice")).status_code == 403


def test_an_idle_route_that_is_back_is_no_longer_failing(start):
    port = free_port()
    gateway = start(upstreams={"chat": {"base_url": f"http://127.0.0.1:{port}/v1"}})
    assert gateway.post().status_code == 502
    row = route(gateway, "chat")
    assert row["state"] == "failing" and "refused" in row["last_failure"]["message"]
    server = Upstream(address=("127.0.0.1", port))
    try:
        eventually(lambda: route(gateway, "chat")["state"] == "unknown", 30)
        assert not server.requests
    finally:
        server.stop()


def test_a_callers_wrong_name_does_not_count_against_a_pattern(start, upstream):
    gateway = start(models={"or/*": {"routes": [{"upstream": "chat", "model": "*"}]}})
    gateway.http.get("/v1/models")
    upstream.script(error(404), error(404))
    assert gateway.post(model="or/typo").status_code == gateway.post(model="or/m").status_code
    pattern, listed = route(gateway, "or/*"), route(gateway, "or/m")
    assert (pattern["attempts"], pattern["failures"], pattern["state"]) == (1, 0, "unknown")
    assert (listed["failures"], listed["state"]) == (1, "failing")


def test_a_teams_traces(start):
    gateway, root = start(), bearer("root")
    gateway.http.put("/v1/teams/search", json={}, headers=root).raise_for_status()
    made = gateway.http.post("/v1/keys", json={"name": "carol", "team": "search"}, headers=root)
    theirs = gateway.ask(key=made.json()["secret"])["id"]
    gateway.ask()
    assert diagnosis.found(gateway, team="search") == [theirs.removeprefix("resp_")]
    assert diagnosis.found(gateway, "alice", team="search") == []
    assert diagnosis.found(gateway, "alice", key="carol") == []

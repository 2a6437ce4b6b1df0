"""Keys and teams through the API and the command line, on two workers and on two nodes."""

import contextlib
import json
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from tests.support.gateway import ENVIRONMENT, Gateway, bearer, merged, refusal, standard_config
from tests.support.processes import eventually
from tests.support.services import new_cluster
from tests.support.upstream import HANG, Say, Send, returned_thoughts
from tests.support.wire import chunk, say, sse

ROOT = bearer("root")
DOLLAR = Say("a", tokens=1_000_000)  # costs 1.00007
pytestmark = pytest.mark.timeout(300)


class Deployment:
    """Four connections, each of which stays with its worker or node."""

    def __init__(self, gateways):
        self.gateway = gateways[0]
        limits = httpx.Limits(keepalive_expiry=None)
        self.clients = [
            httpx.Client(base_url=gateway.url, trust_env=False, timeout=60, limits=limits)
            for gateway in (gateways * 4)[:4]
        ]

    def call(self, method, path, body=None, through=0):
        return self.clients[through % 4].request(method, f"/v1/{path}", json=body, headers=ROOT)

    def do(self, *request, **options):
        reply = self.call(*request, **options)
        assert reply.status_code == 200, reply.text
        return reply.json()

    def key(self, **fields):
        key = self.do("POST", "keys", {"name": new_name(), **fields})
        return key["name"], key["secret"]

    def team(self, **fields):
        return self.do("PUT", f"teams/{new_name()}", fields)["name"]

    def ask(self, secret, through=0, **fields):
        body = {"model": "chat", "input": "hi", **fields}
        return self.clients[through % 4].post("/v1/responses", json=body, headers=bearer(secret))

    def statuses(self, secret):
        return [self.ask(secret, through).status_code for through in range(4)]

    def wait_for(self, status, secret, **fields):
        """Until every connection gets it. Returns the last reply."""
        for through in range(4):
            eventually(lambda n=through: self.ask(secret, n, **fields).status_code == status, 30)
        return self.ask(secret, **fields)

    def catch_up(self):
        """An unknown secret makes a worker read the keys again."""
        assert self.statuses("unknown") == [401] * 4

    def limits(self, secret):
        return self.clients[1].get("/v1/usage", headers=bearer(secret)).json()["limits"]

    def cli(self, *arguments):
        done = self.gateway.cli(*arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()


def new_name():
    return f"n{uuid.uuid4().hex[:12]}"


@pytest.fixture(
    scope="module", params=["sqlite", pytest.param("postgres", marks=pytest.mark.services)]
)
def shared_deployment(request, engine, shared_upstream, tmp_path_factory):
    changes = {
        "keys": {"bob": {"team": "from-the-file"}},
        "traces": {"prompts": True},
        "models": {"unpriced": {"routes": [{"upstream": "chat", "model": "m"}]}},
    }
    environment, count = {}, 1
    if request.param == "sqlite":
        changes["server"] = {"workers": 2}
    else:
        environment, changes["storage"] = new_cluster(request.getfixturevalue("services"))
        count = 2
    config = merged(standard_config(shared_upstream.url), changes)
    gateways = [
        Gateway(engine, tmp_path_factory.mktemp("gateway"), config, environment).start()
        for _ in range(count)
    ]
    for gateway in gateways:  # its commands run without any upstream's or key's secret
        gateway.environment = {
            name: value for name, value in gateway.environment.items() if name not in ENVIRONMENT
        } | {"SUDO_USER": "ada"}
    deployment = Deployment(gateways)
    yield deployment
    for client in deployment.clients:
        client.close()
    for gateway in gateways:
        gateway.kill()
        gateway.http.close()
        assert 'File "' not in gateway.output("stderr"), gateway.output("stderr")


@pytest.fixture
def site(shared_deployment, upstream):
    return shared_deployment


def test_a_keys_life_is_audited_and_its_secrets_are_kept_nowhere(site):
    name, team, expiry = new_name(), site.team(), int(time.time()) + 9999
    settings = {"models": ["chat"], "monthly_budget": 5, "team": team, "expires_at": expiry}
    created = site.call("POST", "keys", {"name": name, **settings})
    key = created.json()
    secrets = [key.pop("secret")]
    assert created.headers["cache-control"] == "no-store"
    assert key == {
        "object": "key",
        "name": name,
        **settings,
        **dict.fromkeys(("requests_per_minute", "tokens_per_minute", "open_streams")),
        "admin": False,
        "created_at": pytest.approx(time.time(), abs=120),
        "source": "database",
    }
    assert site.do("GET", f"keys/{name}", through=1) == key
    assert key in site.do("GET", "keys")["data"]
    assert site.statuses(secrets[0]) == [200] * 4

    changed = site.do("PATCH", f"keys/{name}", {"models": ["messages"], "monthly_budget": None})
    assert changed == key | {"models": ["messages"], "monthly_budget": None}
    site.wait_for(404, secrets[0])
    rotated = site.do("POST", f"keys/{name}/rotate")
    secrets.append(rotated.pop("secret"))
    assert rotated == changed
    site.wait_for(401, secrets[0])
    trace = site.gateway.trace(site.wait_for(200, secrets[1], model="messages"))
    assert (trace["key"], trace["team"]) == (name, team)
    assert site.do("DELETE", f"keys/{name}")["deleted"]
    site.wait_for(401, secrets[1])
    assert refusal(site.call("GET", f"keys/{name}"))[:2] == (404, "key_not_found")

    page = site.do("GET", "audit?limit=3")
    assert page["has_more"]
    records = page["data"] + site.do("GET", f"audit?limit=1&after={page['last_id']}")["data"]
    assert [(r["action"], r["before"], r["after"]) for r in records] == [
        ("key.revoked", changed, None),
        ("key.rotated", changed, changed),
        ("key.updated", key, changed),
        ("key.created", None, key),
    ]
    assert {(r["actor"], r["via"], r["name"]) for r in records} == {("root", "api", name)}
    shown = json.dumps([records, site.do("GET", "traces?limit=500")])
    for secret in secrets:
        assert secret not in shown and not site.gateway.files_with(secret.encode())


def test_the_command_line_needs_no_secrets(site):
    name, team = new_name(), new_name()
    site.cli("teams", "set", team, "--open-streams", 7, "--tokens-per-minute", 10**6)
    first = site.cli("keys", "create", name, "--team", team, "--requests-per-minute", 999)
    assert site.statuses(first) == [200] * 4
    options = "--model", "messages", "--expires-at", "2100-01-01", "--clear", "requests-per-minute"
    assert json.loads(site.cli("keys", "update", name, *options)) == {
        "models": ["messages"],
        "team": team,
        "expires_at": 4102444800,
    }
    site.wait_for(404, first)
    second = site.cli("keys", "rotate", name)
    site.wait_for(401, first)
    site.wait_for(200, second, model="messages")
    site.cli("teams", "set", team, "--clear", "tokens-per-minute")
    listed = [line.split() for line in site.cli("teams", "list").splitlines()]
    assert [team, '{"open_streams":7}', name] in listed
    refused = site.gateway.cli("teams", "delete", team)
    assert refused.returncode == 1 and name in refused.stderr
    records = [*map(json.loads, site.cli("audit", "--limit", 2).splitlines())]
    assert [(r["actor"], r["via"], r["action"]) for r in records] == [
        ("ada", "cli", "team.set"),
        ("ada", "cli", "key.rotated"),
    ]


def test_bad_changes_are_refused_and_leave_no_record(site):
    (name, secret), team = site.key(), site.team()
    site.key(team=team)
    last = site.do("GET", "audit")["first_id"]
    for field, value in (
        ("requests_per_minute", 0),
        ("tokens_per_minute", "5"),
        ("open_streams", True),
        ("monthly_budget", -1),
        ("monthly_budget", 1),  # a model has no price
        ("models", "chat"),
        ("models", ["nothing\0"]),
        ("models", [1]),
        ("budget", None),
        ("key_env", "HOME"),
        ("secret", "mine"),
        ("admin", "yes"),
        ("team", "nobody\0"),
        ("team", ""),
        ("expires_at", int(time.time()) - 1),
        ("expires_at", int(time.time() * 1000)),
        ("name", "a b"),
        ("name", 5),
    ):
        for request in (
            ("POST", "keys", {"name": "new", field: value}),
            ("PATCH", f"keys/{name}", {field: value}),
            ("PUT", f"teams/{team}", {field: value}),
        ):
            assert refusal(site.call(*request)) == (400, "invalid_value", field), request
    for *request, status, code in (
        ("POST", "keys", {}, 400, "invalid_value"),
        ("POST", "keys", [], 400, "invalid_json"),
        ("POST", "keys", {"name": "a" * 70_000}, 413, "request_too_large"),
        ("POST", "keys", {"name": name}, 409, "key_exists"),
        ("POST", "keys", {"name": "alice"}, 409, "key_exists"),
        ("PATCH", "keys/alice", {"admin": True}, 409, "key_read_only"),
        ("POST", "keys/alice/rotate", 409, "key_read_only"),
        ("DELETE", "keys/alice", 409, "key_read_only"),
        ("POST", f"keys/{name}/rotate", {"admin": True}, 400, "invalid_value"),
        ("PATCH", "keys/a%00", {}, 404, "key_not_found"),
        ("GET", "teams/a%00", 404, "team_not_found"),
        ("PUT", "teams/a%00", {}, 400, "invalid_value"),
        ("DELETE", "teams/nobody", 404, "team_not_found"),
        ("DELETE", f"teams/{team}", 409, "team_has_members"),
        ("GET", "audit?after=x", 400, "invalid_value"),
        ("GET", "audit?name=x", 400, "invalid_value"),
    ):
        assert refusal(site.call(*request))[:2] == (status, code), request
    for method, path in (("POST", "keys"), ("GET", "keys"), ("PUT", "teams/t"), ("GET", "audit")):
        reply = site.clients[0].request(method, f"/v1/{path}", headers=bearer(secret))
        assert refusal(reply)[:2] == (403, "admin_required")
    assert site.do("GET", "audit")["first_id"] == last


def test_concurrent_changes_all_survive(site):
    fields = ("requests_per_minute", "tokens_per_minute", "open_streams", "expires_at")
    with ThreadPoolExecutor(4) as pool:

        def together(*requests):
            return [*pool.map(lambda n: site.call(*requests[n], through=n), range(len(requests)))]

        for value in range(5 * 10**9, 5 * 10**9 + 5):
            name, team = new_name(), site.team()
            replies = together(*[("POST", "keys", {"name": name})] * 4)
            assert sorted(reply.status_code for reply in replies) == [200, 409, 409, 409]
            together(*[("PATCH", f"keys/{name}", {field: value}) for field in fields])
            key = site.do("GET", f"keys/{name}")
            assert [key[field] for field in fields] == [value] * 4
            records = site.do("GET", "audit?limit=5")["data"]
            assert [r["before"] for r in records[:-1]] == [r["after"] for r in records[1:]]
            replies = together(
                ("PATCH", f"keys/{name}", {"team": team}), ("DELETE", f"teams/{team}")
            )
            assert [reply.status_code for reply in replies] in ([200, 409], [400, 200])


def test_rotating_keeps_spend_responses_and_reasoning(site, upstream):
    name, old = site.key(models=["messages"], monthly_budget=100)
    upstream.default = Say("a", thought="ponder", tokens=1_000_000)
    first = site.ask(old, model="messages", reasoning={"effort": "low"}).json()
    cost = site.gateway.trace(first)["cost"]
    site.do("PATCH", f"keys/{name}", {"monthly_budget": cost * 1.5})
    new = site.do("POST", f"keys/{name}/rotate")["secret"]
    assert site.clients[1].get(f"/v1/responses/{first['id']}", headers=bearer(new)).is_success
    assert site.limits(new)["key"]["monthly_budget"]["used"] == pytest.approx(cost)
    history = [say("user", "hi"), *first["output"], say("user", "more")]
    assert site.ask(new, 1, model="messages", reasoning={"effort": "low"}, input=history).is_success
    assert "ponder" in str(returned_thoughts(upstream.last))
    assert refusal(site.ask(new, 2, model="messages"))[0] == 429


def test_an_expired_key_is_told_so_on_an_open_socket_too(site):
    name, secret = site.key()
    request = json.dumps({"type": "response.create", "model": "chat", "input": "hi"})
    url = f"ws://127.0.0.1:{site.gateway.port}/v1/responses"
    with connect(url, additional_headers=bearer(secret)) as socket:

        def last_event():
            socket.send(request)
            events = map(json.loads, socket)
            return next(e for e in events if e["type"] in ("response.completed", "error"))

        assert last_event()["type"] == "response.completed"
        path = f"keys/{name}"
        eventually(
            lambda: site.call("PATCH", path, {"expires_at": int(time.time()) + 2}).is_success
        )
        reply = site.wait_for(401, secret)
        assert refusal(reply)[1] == "expired_api_key" and "expired on" in reply.text
        assert eventually(lambda: last_event().get("error"))["code"] == "expired_api_key"
        with pytest.raises(ConnectionClosed):
            socket.recv(30)
    site.do("PATCH", path, {"open_streams": 5})  # its past expiry stands in the way of nothing
    site.do("PATCH", path, {"expires_at": None})
    assert site.statuses(secret) == [200] * 4


def test_a_teams_rate_is_shared_on_top_of_each_keys_own(site):
    team = site.team(requests_per_minute=7)
    (_, one), (_, two) = (site.key(team=team, requests_per_minute=n) for n in (2, 9))
    assert site.statuses(one) == [200, 200, 429, 429]
    assert team not in site.ask(one).text
    assert site.statuses(two) + site.statuses(two) == [200] * 5 + [429] * 3
    refused = site.ask(two)
    assert f"team '{team}'" in refused.text and int(refused.headers["retry-after"]) <= 60
    site.do("PUT", f"teams/{team}", {"requests_per_minute": 99})
    site.catch_up()
    assert site.statuses(two) + site.statuses(two) == [200] * 4 + [429] * 4  # refusals took none


def test_a_teams_tokens_streams_and_models(site, upstream):
    team = site.team(tokens_per_minute=2500, open_streams=1, models=["chat", "messages"])
    (_, one), (_, two) = site.key(team=team), site.key(team=team, models=["chat", "responses"])
    listed = site.clients[0].get("/v1/models", headers=bearer(two)).json()["data"]
    assert [model["id"] for model in listed] == ["chat"]
    assert [site.ask(two, model=m).status_code for m in ("messages", "responses")] == [404] * 2

    def is_idle():
        return site.limits(one)["team"]["open_streams"]["used"] == 0

    eventually(is_idle)
    upstream.script(Send([sse(chunk("a")), HANG]))
    with site.gateway.open_stream(one) as stream:
        assert stream.status_code == 200
        assert f"team '{team}' has reached its limit of 1 open" in site.ask(two, 1).text
    upstream.default = Say("a", tokens=1000)
    for through, secret in enumerate((one, two, one)):
        eventually(is_idle)
        assert site.ask(secret, through).status_code == 200
    eventually(is_idle)
    assert f"team '{team}' has reached its limit of 2500 tokens" in site.ask(two, 3).text


def test_a_new_budget_counts_what_was_spent(site, upstream):
    upstream.default = DOLLAR
    name, secret = site.key(models=["chat"])
    assert site.statuses(secret) == [200] * 4

    def recorded():
        return int(sum(row["cost"] for row in site.do("GET", f"usage?key={name}")["data"]))

    eventually(lambda: recorded() == 4)
    site.do("PATCH", f"keys/{name}", {"monthly_budget": 4})
    site.catch_up()
    with ThreadPoolExecutor(4) as pool:  # none slips past while another reads the spend
        replies = [*pool.map(lambda through: site.ask(secret, through), range(4))]
    assert [refusal(reply)[1] for reply in replies] == ["insufficient_quota"] * 4
    balance = site.limits(secret)["key"]["monthly_budget"]
    assert (balance["used"], balance["remaining"]) == (4.00028, 0)

    site.do("PATCH", f"keys/{name}", {"monthly_budget": None})
    site.catch_up()
    assert site.statuses(secret) == [200] * 4
    eventually(lambda: recorded() == 8)
    site.do("PATCH", f"keys/{name}", {"monthly_budget": 9})
    site.catch_up()
    assert site.statuses(secret) == [200, 429, 429, 429]


def test_joining_or_leaving_a_team_moves_no_spend(site, upstream):
    upstream.default = DOLLAR
    old, new = site.team(), site.team(models=["chat"], monthly_budget=1.5)
    (name, mover), (_, stayer) = site.key(team=old), site.key(team=old)
    assert site.statuses(mover) == [200] * 4
    site.do("PATCH", f"keys/{name}", {"team": new})
    site.catch_up()
    assert site.ask(mover).status_code == 200
    eventually(lambda: site.limits(mover)["team"]["monthly_budget"]["used"] == 1.00007)
    assert site.ask(mover, 1).status_code == 200
    eventually(lambda: f"team '{new}' has spent" in site.ask(mover).text)
    site.do("PUT", f"teams/{old}", {"models": ["chat"], "monthly_budget": 4})
    site.catch_up()
    eventually(lambda: site.limits(stayer)["team"]["monthly_budget"]["used"] == 4.00028)
    assert site.statuses(stayer) == [429] * 4


def test_a_key_in_the_file_may_name_a_team(site):
    key = site.do("GET", "keys/bob")
    assert (key["source"], key["team"]) == ("configuration", "from-the-file")
    assert refusal(site.ask("bob"))[:2] == (403, "team_not_found")  # not: free of its limits
    assert site.do("PUT", "teams/from-the-file", {"models": ["messages"]})["members"] == ["bob"]
    site.wait_for(404, "bob")
    assert site.do("PUT", "teams/from-the-file", {"open_streams": 9})["models"] is None
    site.wait_for(200, "bob")
    assert refusal(site.call("DELETE", "teams/from-the-file"))[1] == "team_has_members"


@contextlib.contextmanager
def database_down(url):
    """Only this database, since the server is shared."""
    import psycopg

    server, _, name = url.rpartition("/")
    with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
        connection.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
        end = "SELECT pg_terminate_backend(pid, 30000) FROM pg_stat_activity WHERE datname = %s"
        connection.execute(end, (name,))
        try:
            yield
        finally:
            connection.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")


@pytest.mark.services
def test_budgets_hold_while_the_database_is_down(start, services, upstream):
    environment, storage = new_cluster(services)
    site = Deployment([start(environment=environment, storage=storage)])
    upstream.default = DOLLAR
    _, alone = site.key(monthly_budget=1.5)
    _, member = site.key(team=site.team(monthly_budget=1.5))
    with database_down(environment["DATABASE"]):
        for secret in (alone, member):
            assert [site.ask(secret, store=False).status_code for _ in range(2)] == [200] * 2
            assert site.ask(secret, store=False).status_code == 429
        assert refusal(site.call("POST", "keys", {"name": "late"}))[0] == 503


def test_with_no_keys_only_the_operator_makes_the_first_and_stays_in(start):
    allowed = "http://localhost:3000"
    http = start(keys=None, server={"cors_origins": [allowed]}).http
    body = {"name": "boss", "admin": True}
    for origin in (allowed, "https://other.example", "null"):
        for method, path in (("POST", "keys"), ("PUT", "teams/t"), ("GET", "audit")):
            reply = http.request(method, f"/v1/{path}", json=body, headers={"origin": origin})
            assert refusal(reply)[:2] == (403, "foreign_origin")
    assert refusal(http.post("/v1/keys", json={"name": "user"})) == (400, "invalid_value", "admin")
    console = {"origin": str(http.base_url).rstrip("/")}
    boss = bearer(http.post("/v1/keys", json=body, headers=console).json()["secret"])
    assert http.get("/v1/keys").status_code == 401
    for method, change in (("DELETE", None), ("PATCH", {"admin": False})):
        reply = http.request(method, "/v1/keys/boss", json=change, headers=boss)
        assert refusal(reply)[:2] == (409, "last_admin_key")
    assert http.post("/v1/keys", json=body | {"name": "heir"}, headers=boss).is_success
    assert http.delete("/v1/keys/boss", headers=boss).is_success
    assert http.get("/v1/keys", headers=boss).status_code == 401

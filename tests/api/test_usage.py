"""`/v1/usage` and `respgate usage`, on one node's workers and on two nodes."""

import contextlib
import csv
import io
import json
import sqlite3
import time
import uuid
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from respgate.store.schema import MIGRATIONS
from respgate.store.usage import DAY, SUMS, Group
from respgate.telemetry.usage_formats import as_csv, as_table
from respgate.telemetry.usage_report import Report, parse_query
from tests.support import background
from tests.support.gateway import bearer, refusal
from tests.support.processes import eventually
from tests.support.search import SEARCH, searches
from tests.support.services import new_cluster
from tests.support.upstream import Say, error
from tests.support.wire import chat_stream

ALWAYS = {"from": "2020-01-01", "to": "9999-12-31"}  # so that midnight changes nothing
ALWAYS_OPTIONS = ("--from", ALWAYS["from"], "--to", ALWAYS["to"])


def ask(gateway, caller="root", **params):
    return gateway.http.get("/v1/usage", params=ALWAYS | params, headers=bearer(caller))


def report(gateway, caller="root", **params):
    return ask(gateway, caller, **params).raise_for_status().json()


def cells(data):
    return [*csv.reader(io.StringIO(data.decode("utf-8-sig"), newline=""))]


def day_of(moment):
    return datetime.fromtimestamp(moment, UTC).date().isoformat()


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.services)])
def deploy(request, prepare):
    """Prepares one node with two workers, or two nodes."""

    def make(**changes):
        if request.param == "sqlite":
            return [prepare(server={"workers": 2}, storage={"sweep_interval": 0.5}, **changes)]
        environment, storage = new_cluster(request.getfixturevalue("services"))
        return [prepare(environment=environment, storage=storage, **changes) for _ in range(2)]

    return make


def database_of(node):
    if url := node.environment.get("DATABASE"):
        import psycopg

        return psycopg.connect(url, autocommit=True)
    (node.folder / "state").mkdir(exist_ok=True)
    path = node.folder / "state/respgate.db"
    return contextlib.closing(sqlite3.connect(path, timeout=30, isolation_level=None))


def summed(traces):
    """What the report by key, team, app and model must hold."""
    groups = defaultdict(Counter)
    for trace in filter(lambda trace: trace["requested_model"], traces):
        model = trace["model"] or trace["requested_model"].replace("invented", "(unknown)")
        sums = groups[trace["key"], trace["team"], trace["app_name"], model]
        sums.update({name: count for name, count in (trace["usage"] or {}).items() if name in SUMS})
        sums.update(requests=1, errors=int(trace["outcome"] != "completed"), cost=trace["cost"])
    return {names: [sums[name] for name in SUMS] for names, sums in groups.items()}


@pytest.mark.timeout(300)
def test_totals_are_the_sum_of_the_traces(deploy, upstream, searxng):
    models = {
        "chat": {"price": {"input": 0.0375, "cached_input": 0.00375, "output": 1 / 3}},
        "messages": {"fallbacks": ["chat"]},
    }
    tools = {"search": searxng.settings | {"price": 0.01}}
    nodes = [node.start() for node in deploy(models=models, tools=tools, retries={"cooldown": 0})]
    first, last, root = nodes[0], nodes[-1], bearer("root")
    first.http.put("/v1/teams/research", json={}, headers=root).raise_for_status()
    made = first.http.post("/v1/keys", json={"name": "carol", "team": "research"}, headers=root)
    carol = made.json()["secret"]

    def send(number):
        headers = {"x-app-name": f"app{number % 5}", "connection": "close"}
        key = ("alice", carol, "bob")[number % 3]
        nodes[number % len(nodes)].post(key=key, headers=headers).raise_for_status()

    with ThreadPoolExecutor(6) as pool:
        [*pool.map(send, range(60))]
    usage = {
        "prompt_tokens": 101,
        "completion_tokens": 20,
        "prompt_tokens_details": {"cached_tokens": 61, "cache_write_tokens": 30},
        "completion_tokens_details": {"reasoning_tokens": 5},
    }
    upstream.script(chat_stream("Hi.", usage=usage), searches("tides"), Say("At dawn."))
    first.ask(stream=True)
    last.ask(tools=[SEARCH])
    first.post(path="/v1/responses/compact").raise_for_status()
    background.ended(last, background.create(first))
    upstream.script({"data": [{"index": 0, "embedding": [0.5]}], "usage": {"prompt_tokens": 3}})
    last.post("hi", path="/v1/embeddings").raise_for_status()
    upstream.script(error(500), Say("From the fallback."), error(500))
    assert first.ask(model="messages")["model"] == "chat"
    assert last.post(model="responses").is_error and last.post(model="invented").is_error

    def exact(path):
        return first.http.get(path, headers=root).json(parse_float=Decimal)

    def saved():
        traces = exact("/v1/traces?limit=500")["data"]
        return traces if sum(sums[0] for sums in summed(traces).values()) == 68 else None

    expected = summed(eventually(saved))
    found = exact("/v1/usage?from=2020-01-01&group_by=key,team,app,model")
    assert {
        (row["key"], row["team"], row["app"], row["model"]): [row[name] for name in SUMS]
        for row in found["data"]
    } == expected
    assert [*found["total"].values()] == [*map(sum, zip(*expected.values(), strict=True))]
    assert all(found["total"].values())
    costs = [row["cost"] for row in found["data"]]
    assert costs == sorted(costs, reverse=True)
    assert report(last, team="research", app="app1", model="chat")["data"][0]["requests"] == 4
    assert [row["key"] for row in report(last, carol, group_by="key")["data"]] == ["carol"]
    assert report(last, app="\0")["total"]["requests"] == 0
    failed = 'respgate_requests_total{key="alice",model="responses",'
    eventually(lambda: failed in last.http.get("/metrics", headers=root).text)
    assert "invented" not in last.http.get("/metrics", headers=root).text

    served, exported = report(last, group_by="day,key"), ask(last, group_by="day,key", format="csv")
    for node in nodes:
        node.kill()
    for secret in ("UP_KEY", "ALICE", "BOB", "ROOT"):
        del first.environment[secret]
    command = "usage", *ALWAYS_OPTIONS, "--group-by", "day,key", "--format"
    del served["limits"]
    assert json.loads(first.cli(*command, "json").stdout) == served
    assert first.cli(*command, "csv").stdout.splitlines() == exported.text.splitlines()
    table = first.cli("usage", *ALWAYS_OPTIONS).stdout.splitlines()
    assert table[1].split()[:2] == ["alice", "chat"] and table[-1].split()[:3] == [
        "total",
        "68",
        "2",
    ]


@pytest.mark.timeout(300)
def test_a_releases_usage_counts_before_and_after_it_is_moved(deploy):
    nodes, today = deploy(), int(time.time()) // DAY * DAY
    edge = today - 10 * DAY
    minutes = [edge - 60, edge, edge + DAY - 60, edge + DAY, today]
    rows = [f"({minute}, 'bob', 'chat', 'ci', 1, 0, 10, 2, 3, 1000, 5)" for minute in minutes]
    rows += [
        f"({today - 300 * DAY + n * 60}, 'bob', '', '', 1, 1, 0, 0, 0, 0, 5)" for n in range(9000)
    ]
    with database_of(nodes[0]) as database:
        for sql in (*MIGRATIONS[0], "CREATE TABLE migrations (version INTEGER PRIMARY KEY)"):
            database.execute(sql.replace(" BLOB", " BYTEA"))
        database.execute("INSERT INTO migrations VALUES (1)")
        database.execute(f"INSERT INTO usage VALUES {', '.join(rows)}")
        command = "usage", *ALWAYS_OPTIONS, "--group-by", "model,day", "--format", "json"
        before = json.loads(nodes[0].cli(*command).stdout)["data"]
        with ThreadPoolExecutor() as pool:  # so that their sweeps race
            node, *_ = pool.map(lambda node: node.start(), nodes)
        eventually(lambda: database.execute("SELECT COUNT(*) FROM usage").fetchall() == [(1,)], 60)
    assert report(node, group_by="model,day")["data"] == before
    assert [row["day"] for row in before] == sorted(row["day"] for row in before)
    by_model = report(node, group_by="model")["data"]
    assert [(row["model"], row["requests"], row["cost"]) for row in by_model] == [
        ("chat", 5, 5e-6),
        ("(unknown)", 9000, 0),
    ]
    for period in ({"from": day_of(edge), "to": day_of(edge)}, {"day": day_of(edge)}):
        found = node.http.get("/v1/usage", params=period, headers=bearer("bob")).json()
        assert found["total"]["requests"] == 2
    month = node.http.get("/v1/usage").json()
    assert month["from"] == month["to"][:8] + "01" and month["to"] >= day_of(today)


def test_a_key_at_its_limits_sees_its_own_usage_and_what_is_left(start):
    gateway = start(keys={"bob": {"monthly_budget": 0.00005, "requests_per_minute": 2}})
    gateway.ask()
    gateway.ask(key="bob")
    assert refusal(gateway.post(key="bob"))[:2] == (429, "insufficient_quota")
    for _ in range(4):
        found = report(gateway, "bob", group_by="key")
        assert [(row["key"], row["cost"]) for row in found["data"]] == [("bob", 0.000081)]
    budget = found["limits"]["key"]["monthly_budget"]
    assert (budget["limit"], budget["used"], budget["remaining"]) == (0.00005, 0.000081, 0)
    assert refusal(ask(gateway, "bob", key="alice"))[:2] == (403, "admin_required")
    assert ask(gateway, "nobody").status_code == 401


def test_invented_apps_and_absurd_counts_are_bounded(start, upstream):
    gateway = start()
    for number in range(230):
        gateway.post(model="invented", headers={"x-app-name": f"app{number}"})
    gateway.ask(key="bob", headers={"x-app-name": "ci"})
    rows = report(gateway, group_by="app")["data"]
    assert [row["app"] for row in rows[:2]] == ["ci", "(other)"] and len(rows) <= 202
    few = report(gateway, group_by="key,app", limit=3)
    assert few["has_more"] and [row["key"] for row in few["data"]] == [
        "bob",
        "alice",
        "alice",
        "(other)",
    ]
    assert sum(row["requests"] for row in few["data"]) == few["total"]["requests"] == 231

    upstream.script(
        chat_stream("Hi.", usage={"prompt_tokens": 1, "completion_tokens": 1, "cost": 1e15})
    )
    gateway.ask(stream=True)
    assert report(gateway)["total"]["requests"] == 232


def test_an_export_keeps_an_apps_name(gateway):
    name = f'=1+1,"{uuid.uuid4().hex}"' + "経理" * 40
    gateway.ask(headers={"x-app-name": name.encode()})
    reply = ask(gateway, app=name[:100], group_by="app", format="csv")
    assert reply.headers["content-type"] == "text/csv; charset=utf-8"
    assert reply.content.startswith(b"\xef\xbb\xbf")
    assert cells(reply.content) == [
        ["app", *SUMS],
        [f"'{name[:100]}", "1", "0", "11", "0", "0", "7", "0", "0.000081"],
    ]


def test_a_wrong_parameter_is_named(gateway):
    for query, param in {
        "from=2027-02-30": "from",
        "from=": "from",
        "to=20270101": "to",
        "to=２０２７-01-01": "to",
        "from=2027-02-01&to=2027-01-31": "from",
        "day=2027-01-01&to=2027-01-02": "day",
        "group_by=key,owner": "group_by",
        "group_by=key&group_by=app": "group_by",
        "format=xml": "format",
        "limit=0": "limit",
        "user=bob": "user",
    }.items():
        assert refusal(gateway.http.get(f"/v1/usage?{query}"))[::2] == (400, param)
    done = gateway.cli("usage", "--from", "May")
    assert done.returncode == 1 and "'from' must be a date" in done.stderr
    assert gateway.cli("usage", "--app", "\udcff").returncode == 0


def report_of(*apps):
    sums = (1, 0, 0, 0, 0, 0, 0, 37)
    return Report(
        parse_query({"group_by": "app"}), [Group((app,), sums) for app in apps], sums, False
    )


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        *((name, f"'{name}") for name in ("=A1", "+1", "-1", "@A", "  =A1", "\u3000=A1", "＝A1")),
        *((name, name) for name in ("-", "a-b", "a=b", 'a,"b"\nc', "経理")),
        ("\t=A1", "'\t'=A1"),
        ("a;=A1", "a;'=A1"),
        ("\r=A1", r"\r=A1"),
        ("\u200b=A1\x9b", r"\u200b=A1\x9b"),
    ],
)
def test_a_name_stays_text_in_a_spreadsheet(name, cell):
    assert cells(as_csv(report_of(name)))[1][::8] == [cell, "0.000000037"]


def test_a_table_lines_up_and_does_not_drive_the_terminal():
    lines = as_table(report_of("経理部", "e\u0301", "\x1b[2J\n", "")).splitlines()
    assert [line.partition("1       0")[0] for line in lines[1:]] == [
        name + " " * (gap + 9)
        for name, gap in (
            ("経理部", 3),
            ("e\u0301", 8),
            (r"\x1b[2J\n", 0),
            ("(none)", 3),
            ("total", 4),
        )
    ]
    assert lines[1].endswith(" 0.000000037")

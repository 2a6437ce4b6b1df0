"""`respgate migrate`, as an operator runs it. The engines share all of it, so one is enough."""

import contextlib
import hashlib
import shutil
import sqlite3
import subprocess
import sys
from datetime import date, timedelta

import httpx
import msgspec
import pytest

from respgate.ids import new_id
from respgate.store.schema import MIGRATIONS
from respgate.store.traces import Batch, TraceRow
from respgate.store.usage import UsageRow
from tests.api import test_conversations as conversations
from tests.api.test_shutdown import engine  # noqa: F401
from tests.api.test_upgrade import FILE, KEY, RESPONSE, restored
from tests.support import background
from tests.support.checks import text_of
from tests.support.gateway import bearer, refusal
from tests.support.processes import eventually, free_port
from tests.support.services import new_cluster
from tests.support.upstream import Say, returned_thoughts
from tests.support.wire import PNG, say

pytestmark = [pytest.mark.services, pytest.mark.timeout(300)]
FOREVER = {"retention_days": 1e6}
PUBLIC = {"public_url": "https://gw.example.com"}
TODAY = "CAST(strftime('%s', 'now') AS INTEGER) / 86400 * 86400"


class Move:
    """A cluster with one node, which has a data folder of its own."""

    def __init__(self, prepare, services, environment=None, **changes):
        given, storage = new_cluster(services)
        self.node = prepare(
            environment=given | (environment or {}),
            storage=storage | FOREVER | changes,
            traces=FOREVER,
            server=PUBLIC,
        )

    def command(self, old, *options):
        return "migrate", "--data-dir", old.folder / "state", *options

    def attempt(self, old, *options):
        """With none of the providers' or keys' secrets."""
        whole = self.node.environment
        self.node.environment = whole | dict.fromkeys(("UP_KEY", "ALICE", "BOB", "ROOT"), "")
        try:
            result = self.node.cli(*self.command(old, *options), seconds=200)
        finally:
            self.node.environment = whole
        assert "Traceback" not in result.stderr, result.stderr
        return result

    def run(self, old, *options):
        result = self.attempt(old, *options)
        assert result.returncode == 0, result.stderr
        return result

    def refusal(self, old):
        result = self.attempt(old)
        assert result.returncode == 1
        return result.stderr.splitlines()[-1]

    def connect(self):
        import psycopg

        return psycopg.connect(self.node.environment["DATABASE"], autocommit=True)

    def sql(self, text):
        with self.connect() as connection:
            cursor = connection.execute(text)
            return cursor.description and cursor.fetchall()


@pytest.fixture
def move(prepare, services):
    return Move(prepare, services)


def sql(gateway, text, *params):
    with contextlib.closing(sqlite3.connect(gateway.folder / "state/respgate.db")) as db, db:
        return db.execute(text, params).fetchall()


@pytest.fixture
def empty(prepare):
    """A data folder of today's schema, which no gateway serves."""
    gateway = prepare()
    assert gateway.cli("keys", "list").returncode == 0
    return gateway


def stop(gateway):
    gateway.process.terminate()
    assert gateway.process.wait(60) == 0


def files_of(gateway):
    paths = filter(lambda path: path.is_file(), (gateway.folder / "state").rglob("*"))
    return {path: hashlib.sha256(path.read_bytes()).digest() for path in paths}


def admin(gateway, method, path, **fields):
    reply = gateway.http.request(method, path, json=fields or None, headers=bearer("root"))
    return reply.raise_for_status().json()


def requests_of(gateway):
    usage = admin(gateway, "GET", f"/v1/usage?from={date.today() - timedelta(2)}")["data"]
    return sum(row["requests"] for row in usage)


def tables_of(gateway):
    names = sql(gateway, "SELECT name FROM sqlite_master WHERE type = 'table'")
    return [name for (name,) in names if name != "migrations"]


def check_same_rows(old, move, but=()):
    for table in {*tables_of(old)} - {*but}:
        ours, theirs = sql(old, f"SELECT * FROM {table}"), move.sql(f"SELECT * FROM {table}")
        assert sorted(ours, key=repr) == sorted(theirs, key=repr), table


def test_everything_goes_on_working_on_a_node_with_another_secret(start, move, upstream):
    old = start(server=PUBLIC)
    admin(old, "PUT", "/v1/teams/red", requests_per_minute=999)
    carol = admin(old, "POST", "/v1/keys", name="carol", team="red")["secret"]
    poor = admin(old, "POST", "/v1/keys", name="poor", monthly_budget=0.00001)["secret"]
    old.ask(key=poor)
    upstream.script(Say("Hm.", thought="ponder"))
    thinking = {"model": "messages", "reasoning": {"effort": "low"}, "key": carol}
    sealed = old.ask(store=False, include=["reasoning.encrypted_content"], **thinking)["output"]
    file_id = old.upload("a.png", PNG).json()["id"]
    image = say("user", {"type": "input_image", "file_id": file_id})
    first = old.ask(image, say("user", "x" * 3_000_000))
    url = upstream.last["messages"][0]["content"][0]["image_url"]["url"]
    talk = conversations.create(old, say("user", "remember"))
    job = background.ended(old, background.create(old))["id"]
    assert "still running" in move.run(old).stderr
    old.ask()
    stop(old)
    before, result = files_of(old), move.run(old)
    assert files_of(old) == before and "warning" not in result.stderr
    assert "traces: " in result.stderr and "uploads" in result.stdout
    secret = (old.folder / "state/secret").read_text().strip()
    assert secret not in f"{result}{move.sql('SELECT * FROM inherited_secrets')}"
    check_same_rows(old, move, but=["inherited_secrets"])

    node = move.node.start()
    assert requests_of(node) == 5 and node.trace(first)["key"] == "alice"
    assert refusal(node.post(key=poor))[:2] == (429, "insufficient_quota")
    node.ask(say("user", "hi"), *sealed, say("user", "more"), **thinking)
    assert returned_thoughts(upstream.last) == ["ponder"]
    assert httpx.get(url.replace(PUBLIC["public_url"], node.url), trust_env=False).content == PNG
    node.ask(previous_response_id=first["id"])
    assert "x" * 3_000_000 in str(upstream.last)
    assert conversations.texts(conversations.listed(node, talk)) == ["remember"]
    assert text_of(background.replay(node, job)[-1]["response"]) == "Hello."


def test_every_table_and_column_is_copied_and_follows_the_folder(empty, move):
    def fill(mark):
        for table in tables_of(empty):
            kinds = [kind for _, _, kind, *_ in sql(empty, f"PRAGMA table_info({table})")]
            values = {"TEXT": f"é\t\\{mark}", "BLOB": b"\0\xff%d" % mark}
            row = [values.get(kind, mark) for kind in kinds]
            if table != "inherited_secrets":  # which only a migration writes
                sql(empty, f"INSERT INTO {table} VALUES ({','.join('?' * len(row))})", *row)

    assert len(tables_of(empty)) == str(MIGRATIONS).count("CREATE TABLE")
    for mark in (1, 2):
        fill(mark)
        move.run(empty)
        check_same_rows(empty, move, but=["drafts", "inherited_secrets"])
    assert not move.sql("SELECT * FROM drafts")  # their requests never ended
    for table in {*tables_of(empty)} - {"audit", "usage_writers"}:
        sql(empty, f"DELETE FROM {table} WHERE rowid = 1")
    sql(empty, "UPDATE usage_days SET cost = 7")
    sql(empty, "UPDATE teams SET allowance = '{}'")
    move.run(empty)
    check_same_rows(empty, move, but=["drafts", "inherited_secrets"])


def test_each_table_of_sums_is_added_up(empty):
    from respgate.store.migration.merge import SUMMED

    has_sums = "SELECT 1 FROM pragma_table_info(?) WHERE name IN ('requests', 'cost')"
    assert {table for table in tables_of(empty) if sql(empty, has_sums, table)} == {*SUMMED}


def test_a_second_run_adds_what_the_folder_gained_and_undoes_nothing(start, move):
    old = start()
    secrets = {n: admin(old, "POST", "/v1/keys", name=n)["secret"] for n in ("a", "b", "c", "d")}
    responses = [old.ask()["id"] for _ in range(2)]
    files = [old.upload("a", b"data").json()["id"] for _ in range(2)]
    eventually(lambda: requests_of(old) == 2)
    move.run(old)
    node = move.node.start()
    for gateway, name, position in ((node, "a", 0), (old, "b", 1)):
        admin(gateway, "DELETE", f"/v1/keys/{name}")
        gateway.http.delete(f"/v1/responses/{responses[position]}").raise_for_status()
        gateway.http.delete(f"/v1/files/{files[position]}").raise_for_status()
    rotated = admin(node, "POST", "/v1/keys/c/rotate")["secret"]
    admin(old, "PATCH", "/v1/keys/d", models=["messages"])
    node.ask()
    later, upload = old.ask()["id"], old.upload("b", b"later").json()["id"]
    stop(old)
    for _ in range(2):
        move.run(old)
        eventually(lambda: requests_of(node) == 4)
        assert len(admin(node, "GET", "/v1/audit")["data"]) == 8
    eventually(lambda: node.post(key=secrets["b"]).status_code == 401)
    assert [node.post(key=key).status_code for key in (*secrets.values(), rotated)] == [
        *(401, 401, 401, 404, 200)
    ]
    statuses = [node.http.get(f"/v1/responses/{name}").status_code for name in (*responses, later)]
    assert statuses == [404, 404, 200]
    assert [file["id"] for file in node.http.get("/v1/files").json()["data"]] == [upload]
    assert node.http.get(f"/v1/files/{upload}/content").content == b"later"
    assert objects_of(node) == [upload]


def objects_of(node):
    import boto3

    storage = node.config["storage"]
    keys = {"aws_access_key_id": "id", "aws_secret_access_key": "secret"}
    client = boto3.client("s3", "us-east-1", endpoint_url=storage["s3_endpoint"], **keys)
    listed = client.list_objects_v2(Bucket=storage["s3_bucket"]).get("Contents", [])
    return [each["Key"] for each in listed]


def test_what_both_sides_changed_is_refused_or_kept_as_the_cluster_has_it(start, move):
    old = start()
    admin(old, "POST", "/v1/keys", name="carol")
    for team in ("red", "blue"):
        admin(old, "PUT", f"/v1/teams/{team}", requests_per_minute=9)
    talk, parent = conversations.create(old, say("user", "one")), old.ask()["id"]
    move.run(old)
    node = move.node.start()
    admin(node, "DELETE", "/v1/keys/carol")
    rotated = admin(old, "POST", "/v1/keys/carol/rotate")["secret"]
    for gateway, texts in ((node, ["new"]), (old, ["old", "older"])):
        admin(gateway, "POST", "/v1/keys", name="twin")
        conversations.add(gateway, talk, *(say("user", text) for text in texts))
    for joined, deleted, team in ((node, old, "red"), (old, node, "blue")):
        admin(joined, "POST", "/v1/keys", name=f"in-{team}", team=team)
        admin(deleted, "DELETE", f"/v1/teams/{team}")
    child = node.ask(previous_response_id=parent)["id"]
    old.http.delete(f"/v1/responses/{parent}").raise_for_status()
    other = old.ask()["id"]
    stop(old)
    message = move.refusal(old)
    for name in ("key carol", "key twin", "team red", "key in-blue"):
        assert name in message
    assert f"conversation {talk}" in message and f"response {parent}" in message
    assert node.http.get(f"/v1/responses/{other}").status_code == 404
    move.run(old, "--keep-target")
    move.run(old)
    assert node.post(key=rotated).status_code == 401
    assert sorted(conversations.texts(conversations.listed(node, talk))) == ["new", "one"]
    for name in (child, other):
        node.ask(previous_response_id=name)


def test_an_older_copy_is_refused_and_another_folder_is_added(start, prepare, move):
    old, backup, other = start(), prepare(), start()
    for gateway in (old, other):
        gateway.ask()
        stop(gateway)
    shutil.copytree(old.folder / "state", backup.folder / "state")
    old.start().ask()
    stop(old)
    for gateway in (old, other, old):
        move.run(gateway)
    assert "older copy" in move.refusal(backup)
    assert move.sql("SELECT SUM(requests) FROM usage_days") == [(3,)]
    assert move.sql("SELECT COUNT(*) FROM responses") == [(3,)]
    move.sql("DROP TABLE migrated_folders")
    assert "could count twice" in move.refusal(old)


def test_the_spool_counts_once_whoever_saves_it_later(empty, move):
    [(today,)] = sql(empty, f"SELECT {TODAY}")
    trace = TraceRow(new_id(), "alice", '{"prompt":null}')
    batch = Batch(new_id(), 1, [trace], [UsageRow(today, "alice", "", "chat", "", requests=5)])
    (spool := empty.folder / "state/spool").mkdir()
    (spool / "a.json").write_bytes(msgspec.json.encode([batch]))
    (spool / "b.json").write_text("[{")
    assert "b.json is damaged" in move.run(empty).stderr and (spool / "b.json").exists()
    shutil.move(spool, kept := empty.folder / "kept")  # as a node in this folder would empty it
    move.run(empty)
    for gateway in (move.node, empty):
        shutil.copytree(kept, folder := gateway.folder / "state/spool")
        gateway.start()
        eventually(lambda folder=folder: not any(folder.glob("*.json")), 60)
    stop(empty)
    move.run(empty)
    assert requests_of(move.node) == 5 and move.sql("SELECT id FROM traces") == [(trace.id,)]


def test_a_killed_run_changes_no_row_and_the_next_is_whole(empty, move):
    sql(empty, "INSERT INTO traces VALUES ('1', 'alice', '{}', '')")
    sql(empty, f"INSERT INTO usage VALUES ({TODAY}, 'alice', 'chat', '', 3, 0, 0, 0, 0, 9, 0)")
    assert move.node.cli("keys", "list").returncode == 0
    with move.connect() as other, other.transaction():
        other.execute("LOCK usage_days")
        command = [*move.node.program, *move.command(empty)]
        with subprocess.Popen(command, cwd=move.node.folder, env=move.node.environment) as running:
            try:
                eventually(lambda: move.sql("SELECT 1 FROM pg_locks WHERE NOT granted"), 60)
                assert "under way" in move.refusal(empty)
            finally:
                running.kill()
    eventually(lambda: not move.sql("SELECT 1 FROM pg_locks WHERE locktype = 'advisory'"), 60)
    assert not move.sql("SELECT 1 FROM traces")
    move.run(empty)
    check_same_rows(empty, move, but=["inherited_secrets"])


def test_the_released_schema_migrates_and_its_usage_counts_once(prepare, services, upstream):
    old, move = restored(prepare), Move(prepare, services, {"RESPGATE_SECRET": "released"})
    sql(old, f"UPDATE usage SET minute = {TODAY} - 5 * 86400")
    before = files_of(old)
    move.run(old)
    assert files_of(old) == before
    node = move.node.start()
    node.ask(previous_response_id=RESPONSE, key=KEY)
    for text in ("summarised", "uploaded", "pondered", "answered", "continued"):
        assert text in str(upstream.last)
    assert node.trace({"id": RESPONSE})["key"] == "carol" and objects_of(node) == [FILE]

    old.start()  # both sides now move the release's usage to today's tables
    eventually(lambda: not (sql(old, "SELECT 1 FROM usage") or move.sql("SELECT FROM usage")), 60)
    stop(old)
    move.run(old)
    eventually(lambda: not move.sql("SELECT FROM usage"), 60)
    eventually(lambda: move.sql("SELECT SUM(requests) FROM usage_days") == [(3 + 1,)])


def test_values_that_postgresql_refuses_are_repaired(empty, move):
    add = "INSERT INTO usage VALUES (60, 'alice', ?, '', 1, 0, ?, 0, 0, 1, 0.6)"
    long = "".join(new_id() for _ in range(300))
    for model, tokens in (("a\0", 1), ("a\ufffd", 1), (long, 1e30)):
        sql(empty, add, model, tokens)
    sql(empty, "INSERT INTO traces VALUES ('1', 'a', CAST(? AS TEXT), NULL)", b"a\xffb\0")
    sql(empty, "INSERT INTO large_columns VALUES ('1', 'input', 'text')")
    for _ in range(2):
        assert "usage: altered 6 value(s)" in move.run(empty).stderr
    rows = move.sql("SELECT model, requests, input_tokens, total_ms FROM usage ORDER BY 2")
    assert rows[0][0].startswith(long[:200]) and rows[0][1:] == (1, 2**63 - 1, 1)
    assert rows[1:] == [("a\ufffd", 2, 2, 2)]
    assert move.sql("SELECT trace FROM traces") == [("a\ufffdb\ufffd",)]
    assert move.sql("SELECT value FROM large_columns") == [(b"text",)]


def test_large_rows_and_files_take_little_memory(empty, move):
    size, text = 100 << 20, "é" * (3 << 20)
    for name, length in (("a", 1), ("b", size), ("c", 1)):
        sql(empty, "INSERT INTO large_columns VALUES (?, 'input', zeroblob(?))", name, length)
    sql(empty, "INSERT INTO traces VALUES ('1', 'a', ?, NULL)", f"a{text}\0")
    sql(empty, "INSERT INTO files VALUES (?, 'a', ?, 0, NULL, '', '', X'', 1)", FILE, size)
    with (empty.folder / "state/files" / FILE).open("wb") as file:
        file.truncate(size)
    peak = "import atexit; atexit.register(lambda: print(open('/proc/self/status').read()))"
    move.node.program = sys.executable, "-c", f"{peak}; from respgate.cli import main; main()"
    assert int(move.run(empty).stdout.partition("VmHWM:")[2].split()[0]) << 10 < 1.5 * size
    assert move.sql("SELECT LENGTH(value) FROM large_columns ORDER BY id") == [(1,), (size,), (1,)]
    assert move.sql("SELECT trace FROM traces") == [(f"a{text}\ufffd",)]


@pytest.mark.parametrize("later", ["s3_bucket", "database_url_env"])
def test_the_two_services_may_come_one_after_the_other(start, move, later):
    old, node = start(), move.node
    files = [old.upload("a", b"data").json()["id"]]
    stop(old)
    whole = node.config | {"server": node.config["server"] | {"data_dir": f"{old.folder}/state"}}
    node.configure(whole | {"storage": whole["storage"] | {later: ""}})
    assert f"With no {later}" in move.run(old).stdout
    files.append(node.start().upload("b", b"data").json()["id"])
    stop(node)
    node.configure(whole)
    move.run(old)
    node.start()
    assert {node.http.get(f"/v1/files/{name}/content").content for name in files} == {b"data"}


def test_errors_name_their_cause(prepare, services, empty, move):
    assert "no database_url_env or s3_bucket" in empty.cli("migrate").stderr
    assert "there is no" in move.refusal(prepare())
    for cause, environment, changes in (
        ("refused", {"DATABASE": f"postgresql://a:hunter2@127.0.0.1:{free_port()}/a"}, {}),
        ("not valid", {"DATABASE": "hunter2"}, {}),
        ("bucket does not exist", {}, {"s3_bucket": "absent"}),
    ):
        message = Move(prepare, services, environment, **changes).refusal(empty)
        assert cause in message and "hunter2" not in message
    sql(empty, "INSERT INTO migrations VALUES (999)")
    assert "newer respgate" in move.refusal(empty)
    (empty.folder / "state/respgate.db").write_text("garbage" * 999)
    assert "not a database" in move.refusal(empty)

"""What one key stores or reads back is bounded in memory, time and disk, on both databases."""

import base64
import contextlib
import os
import socket
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.api.test_eviction import evictions, execute, start, url  # noqa: F401
from tests.api.test_upgrade import KEY, RESPONSE, restored
from tests.support.gateway import bearer, refusal
from tests.support.processes import eventually, memory_mb
from tests.support.upstream import HANG, Send
from tests.support.wire import WEATHER, chunk, native_response, say, sse

# ruff: noqa: F811
MB = 1 << 20
SMALL_MEMORY = {"max_buffered_bytes": 100 * MB}
COUNT = "/v1/responses/input_tokens"  # which resolves and converts, but sends nothing


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


@contextlib.contextmanager
def within(gateway, megabytes, seconds):
    """Caps the worker's growth in memory, and its CPU time."""
    [pid] = gateway.workers
    Path(f"/proc/{pid}/clear_refs").write_text("5")
    memory, cpu = memory_mb(pid), cpu_seconds(pid)
    yield
    grown, spent = memory_mb(pid, "VmHWM") - memory, cpu_seconds(pid) - cpu
    assert grown < megabytes and spent < seconds


def at_once(count, request):
    with ThreadPoolExecutor(count) as pool:
        return {reply.status_code for reply in pool.map(lambda _: request(), range(count))}


def store(gateway, *items, **fields):
    """Stores a response without asking the upstream."""
    return gateway.post(*items, generate=False, **fields).raise_for_status().json()["id"]


def with_files(*ids):
    return say("user", *({"type": "input_file", "file_id": name} for name in ids))


@pytest.fixture
def number(url):
    """The first value that a query gives on a gateway's database."""

    def run(gateway, sql):
        if url:
            import psycopg

            # Its tables are made on first use.
            eventually(lambda: gateway.http.get("/readyz").json()["database"], 60)
        connection = (
            psycopg.connect(url) if url else sqlite3.connect(gateway.folder / "state/respgate.db")
        )
        with contextlib.closing(connection):
            return connection.execute(sql).fetchone()[0] or 0

    return run


def file_size(gateway, suffix=""):
    with contextlib.suppress(FileNotFoundError):
        return (gateway.folder / f"state/respgate.db{suffix}").stat().st_size
    return 0


def test_tiny_requests_that_continue_a_long_history(start):
    gateway = start(server=SMALL_MEMORY)
    name = None
    for _ in range(3):
        name = store(gateway, input="x" * 5 * MB, previous_response_id=name)
    with within(gateway, 200, 20):
        statuses = at_once(40, lambda: gateway.post(previous_response_id=name, generate=False))
    assert statuses == {200, 503}


def test_large_requests_that_are_stored(start):
    gateway = start(server=SMALL_MEMORY)
    with within(gateway, 200, 20):
        for _ in range(2):
            assert 200 in at_once(2, lambda: gateway.post(input="x" * 7 * MB, generate=False))


def test_tiny_requests_that_name_large_files(start):
    gateway = start(server=SMALL_MEMORY)
    item = with_files(*[gateway.upload("a.pdf", b"%PDF-" + bytes(4 * MB)).json()["id"]] * 3)
    with within(gateway, 200, 20):
        assert at_once(20, lambda: gateway.post(item, path=COUNT)) == {200, 503}


def test_a_history_past_64_mb_is_refused_unread(start):
    gateway = start()
    name = store(gateway, input="x" * (64 * MB - 20_000))
    with within(gateway, 10, 1):
        reply = gateway.post(input="x" * 30_000, previous_response_id=name)
    assert refusal(reply) == (400, "context_length_exceeded", "input")


def test_uploads_go_inline_up_to_20_mib_each_and_45_in_all(start):
    gateway = start()
    most, over, rest, byte = (
        gateway.upload("a.pdf", b"%PDF-".ljust(size)[:size]).json()["id"]
        for size in (20 * MB, 20 * MB + 1, 5 * MB, 1)
    )
    assert gateway.post(with_files(most, most, rest), path=COUNT).status_code == 200
    with within(gateway, 10, 1):
        for ids in ([over], [most, most, rest, byte]):
            assert refusal(gateway.post(with_files(*ids), path=COUNT))[1] == "file_too_large"


def test_files_count_as_they_are_sent(start):
    gateway = start()
    data = b"\x01" * 11 * MB  # six bytes each in JSON
    upload = gateway.http.post(
        "/v1/files",
        files={"file": ("a.txt", data, "text/plain; charset=utf-8")},
        data={"purpose": "user_data"},
    ).json()["id"]
    inline = {"type": "input_file", "file_data": base64.b64encode(data).decode()}
    for item in (with_files(upload), say("user", inline)):
        with within(gateway, 150, 5):
            assert refusal(gateway.post(item, path=COUNT))[1] == "file_too_large"


def test_a_large_files_charset_is_guessed_from_wherever_it_shows(start, upstream):
    gateway = start()
    text = ("id,name\n" * 40_000 + "山田さんは東京で働いています。\n" * 30) * 3
    gateway.ask(with_files(gateway.upload("a.csv", text.encode("cp932")).json()["id"]))
    assert text in str(upstream.last).replace("\\n", "\n")


def test_one_item_of_a_large_input_is_listed_without_decoding_the_rest(start):
    gateway = start()
    items = [say("user", f"{n:0500d}") for n in range(40_000)]
    path = f"/v1/responses/{store(gateway, *items)}/input_items"
    with within(gateway, 70, 3):
        [last] = gateway.http.get(path, params={"limit": 1}).json()["data"]
        page = gateway.http.get(path, params={"limit": 2, "after": last["id"]}).json()
    numbers = [int(item["content"][0]["text"]) for item in (last, *page["data"])]
    assert (numbers, page["has_more"]) == ([39_999, 39_998, 39_997], True)


def test_references_to_outputs_leave_their_inputs_unread(start, upstream):
    gateway = start()
    outputs = [gateway.ask(input="x" * 4 * MB)["output"][0]["id"] for _ in range(8)]
    with within(gateway, 10, 1):
        gateway.ask(*({"type": "item_reference", "id": name} for name in outputs))
    assert [str(upstream.last).count(text) for text in ("Hello.", "xx")] == [8, 0]


def test_large_responses_count_while_they_are_read(start):
    gateway = start(server=SMALL_MEMORY)
    path = f"/v1/responses/{store(gateway, instructions='x' * 8 * MB)}"
    with within(gateway, 200, 20):
        assert 200 in at_once(40, lambda: gateway.http.get(path))
    assert gateway.http.get(path).json()["instructions"] == "x" * 8 * MB


def test_a_chain_longer_than_one_query_is_whole(start, upstream, execute):
    gateway = start()
    execute(
        gateway,
        f"""WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 4500)
        INSERT INTO responses (id, owner, parent, size, output, input)
        SELECT 'z' || i, owner, CASE WHEN i > 1 THEN 'z' || (i - 1) END, size, output, input
        FROM n, responses WHERE id = '{gateway.ask()["id"]}'""",
    )
    gateway.ask(previous_response_id="z4500")
    assert [m["content"] for m in upstream.last["messages"]] == ["hi", "Hello."] * 4500 + ["hi"]


def test_searches_leave_readers_for_other_keys(start, execute):
    gateway = start()
    theirs, mine = gateway.ask(key="bob")["id"], gateway.trace(gateway.ask())["id"]
    execute(
        gateway,
        f"""WITH RECURSIVE n (i) AS (SELECT 100000 UNION ALL SELECT i + 1 FROM n WHERE i < 160000)
        INSERT INTO traces SELECT '1' || i, owner, trace, NULL
        FROM n, traces WHERE id = '{mine}'""",
    )
    head = "GET /v1/traces?model=none HTTP/1.1\r\nhost: h\r\n"
    head += f"authorization: {bearer('alice')['authorization']}\r\n\r\n"
    with within(gateway, 100, 8):
        with contextlib.ExitStack() as stack:
            for _ in range(400):
                search = socket.create_connection(("127.0.0.1", gateway.port))
                stack.enter_context(search).sendall(head.encode())
            gateway.ask(previous_response_id=theirs, key="bob")
            assert gateway.http.get("/readyz").status_code == 200
        # Searches whose clients have left stop, so this one does not wait behind them.
        assert gateway.http.get("/v1/traces?model=none").json()["data"] == []
    assert len(gateway.http.get("/v1/traces?path=/v1/responses&limit=500").json()["data"]) == 500


def test_looking_for_a_missing_trace_counts_as_a_request(start):
    gateway = start(keys={"alice": {"requests_per_minute": 1}})
    assert [gateway.http.get("/v1/traces/0").status_code for _ in range(2)] == [404, 429]


EARLY = "SELECT SUM(LENGTH(value)) FROM large_columns"


def test_a_cancelled_streams_input_goes_at_once(start, upstream, number):
    gateway = start()
    upstream.default = Send([sse(chunk("a")), HANG])
    for size in (20_000, 3 * MB):
        with gateway.open_stream(input="x" * size):
            eventually(lambda size=size: number(gateway, EARLY) > size)
        eventually(lambda: not number(gateway, EARLY))
    eventually(lambda: not number(gateway, "SELECT COUNT(*) FROM drafts"))


def test_open_streams_keep_their_inputs_within_the_cap(start, upstream, number):
    gateway = start(storage={"response_bytes_per_key": 5 * MB})
    upstream.default = Send([sse(chunk("a")), HANG])
    with contextlib.ExitStack() as stack:
        for _ in range(8):
            stack.enter_context(gateway.open_stream(input="x" * MB))
        assert eventually(lambda: number(gateway, EARLY)) < 2 * MB


def test_a_killed_workers_inputs_count_and_then_go(start, upstream, number, execute):
    gateway = start(storage={"response_bytes_per_key": 10 * MB})
    older = [store(gateway, input="x" * 4 * MB + "y" * 300_000) for _ in range(2)]
    upstream.default = Send([sse(chunk("a")), HANG])
    with gateway.open_stream(input="x" * 2 * MB):
        eventually(lambda: number(gateway, EARLY) > 10 * MB + 600_000)
        gateway.kill()
    gateway.start()
    eventually(lambda: evictions(gateway, kind="response", reason="cap") == 1)
    gateway.kill()
    execute(gateway, "UPDATE drafts SET renewed_at = renewed_at - 121")
    gateway.start()
    eventually(lambda: number(gateway, EARLY) < 5 * MB)
    assert gateway.post(previous_response_id=older[1], path=COUNT).status_code == 200


@pytest.mark.parametrize("prompts", [False, True])
def test_the_cap_holds_between_sweeps(start, number, prompts):
    gateway = start(storage={"response_bytes_per_key": 2 * MB}, traces={"prompts": prompts})
    theirs = store(gateway, key="bob")
    responses = "SELECT SUM(size) FROM responses"
    for _ in range(60):
        store(gateway, input="x" * 100_000)
        assert number(gateway, responses) < 2.5 * MB
    both = f"SELECT ({responses}) + (SELECT SUM(LENGTH(trace)) FROM traces)"
    gateway.http.get("/v1/traces?limit=1")
    eventually(lambda: MB < number(gateway, both) < 2.3 * MB)
    assert gateway.post(previous_response_id=theirs, key="bob").status_code == 200


def test_one_conversation_cannot_outgrow_the_cap_for_ever(start):
    gateway = start(storage={"response_bytes_per_key": 100_000})
    name = None
    for _ in range(3):
        name = store(gateway, instructions="x" * 80_000, previous_response_id=name)
    assert refusal(gateway.post(previous_response_id=name))[:2] == (413, "storage_quota_exceeded")
    assert gateway.post(previous_response_id=name, store=False).status_code == 200


def test_the_cap_takes_what_a_summary_replaced(start):
    gateway = start(storage={"response_bytes_per_key": 100_000})
    first = gateway.ask(input="x" * 200_000)["id"]
    summary = gateway.ask({"type": "compaction_trigger"}, previous_response_id=first)["id"]
    gateway.ask(input="x" * 10_000, previous_response_id=summary)
    eventually(lambda: gateway.http.get(f"/v1/responses/{first}").status_code == 404)
    gateway.ask(previous_response_id=summary)


def test_upstream_ids_count_against_the_cap(start, upstream, number):
    gateway = start(storage={"response_bytes_per_key": 20_000})
    tools = [WEATHER, {"type": "code_interpreter", "container": {"type": "auto"}}]
    for turn in range(5):
        calls = [
            {"type": "code_interpreter_call", "id": f"ci_{n}", "container_id": f"c_{turn}_{n}"}
            for n in range(100)
        ]
        upstream.script(native_response(calls))
        gateway.ask(model="responses", tools=tools, store=False)
    eventually(lambda: 100 < number(gateway, "SELECT COUNT(*) FROM foreign_ids") < 200)
    assert evictions(gateway, kind="upstream_id", key="alice")


def test_an_unfinished_upload_counts_against_the_quota(start, number):
    gateway = start(storage={"file_bytes_per_key": 3 * MB})
    head = f"POST /v1/files HTTP/1.1\r\nhost: h\r\ncontent-length: {3 * MB}\r\n"
    head += "content-type: multipart/form-data; boundary=b\r\n"
    head += f"authorization: {bearer('alice')['authorization']}\r\n\r\n"
    head += '--b\r\ncontent-disposition: form-data; name="file"; filename="a"\r\n\r\n'
    with socket.create_connection(("127.0.0.1", gateway.port)) as connection:
        connection.sendall(head.encode() + bytes(3 * MB - 1000))
        eventually(lambda: number(gateway, "SELECT SUM(size) FROM files") > 2.7 * MB)
        assert refusal(gateway.upload("a", bytes(400_000)))[1] == "file_quota_exceeded"
    eventually(lambda: not number(gateway, "SELECT COUNT(*) FROM files"))
    assert gateway.upload("a", bytes(3 * MB)).status_code == 200


def test_the_wal_stays_short_and_freed_space_returns(prepare):
    gateway = prepare(server={"workers": 4}).start()

    def keep_storing(_):
        fields = {"input": "x" * 900_000, "headers": {"connection": "close"}}
        return [(store(gateway, **fields), file_size(gateway, "-wal")) for _ in range(25)]

    with ThreadPoolExecutor(12) as pool:
        stored = [each for some in pool.map(keep_storing, range(12)) for each in some]
    assert max(wal for _, wal in stored) < 64 * MB and file_size(gateway) > 200 * MB
    for name, _ in stored[1:]:
        gateway.http.delete(f"/v1/responses/{name}")
    eventually(lambda: file_size(gateway) < 8 * MB, 60)
    assert gateway.post(previous_response_id=stored[0][0], path=COUNT).status_code == 200


def test_the_releases_database_keeps_its_large_values_and_shrinks(prepare, upstream):
    def item(letter):
        return f"""CAST('{{"role":"user","content":"' || printf('%.*c', {6 * MB}, '{letter}')
            || '"}}' AS BLOB)"""

    first, second = (f"resp_{int(time.time() * 1000):012x}{n:020d}" for n in range(2))
    gateway = restored(
        prepare,
        f"""INSERT INTO responses VALUES ('{first}', 'alice', NULL, 1, NULL, {item("b")}, NULL, '');
        INSERT INTO large_columns VALUES ('{first}', 'input', {item("a")});
        INSERT INTO responses VALUES ('{second}', 'alice', '{first}', 1, NULL, x'',
            {item("c")}, '');
        """,
    ).start()
    assert "so that it can shrink" in gateway.output("stderr")
    gateway.ask(previous_response_id=second, store=False)
    assert all(letter * 6 * MB in str(upstream.last) for letter in "abc")
    for name in (first, second):
        gateway.http.delete(f"/v1/responses/{name}")
    eventually(lambda: file_size(gateway) < 6 * MB)
    gateway.ask(previous_response_id=RESPONSE, key=KEY)
    assert "uploaded" in str(upstream.last)

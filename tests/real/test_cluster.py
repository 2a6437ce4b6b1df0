"""Two nodes behind nginx, on PostgreSQL, Valkey and SeaweedFS."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.support import background
from tests.support.checks import check_order, text_of
from tests.support.clients import CHAT_WEATHER, chat
from tests.support.documents import word
from tests.support.gateway import bearer, refusal
from tests.support.processes import eventually
from tests.support.search import EXCERPT, SEARCH, searches
from tests.support.services import new_database, start_on
from tests.support.upstream import HANG, Say, Send, returned_thoughts
from tests.support.wire import PNG, chat_stream, chunk, say, sse

pytestmark = [pytest.mark.services, pytest.mark.timeout(300)]


def test_an_uploads_text_is_the_same_on_each_node(nodes, upstream):
    file_id = nodes[0].upload("a.docx", word("Dear Ada")).json()["id"]
    for _ in range(2):
        nodes[0].ask(say("user", {"type": "input_file", "file_id": file_id}))
        assert upstream.last["messages"][0]["content"] == '<file name="a.docx">\nDear Ada\n</file>'


def test_a_search_is_continued_and_limited_on_the_other_node(nodes, upstream, searxng):
    for node in nodes:
        node.configure(node.config | {"tools": {"search": searxng.settings}})
        node.kill()
        node.start()
    upstream.script(searches("a"), Say("Found."), searches("b", tokens=10_000))
    first = nodes[0].ask(tools=[SEARCH], key="bob")
    reply = nodes[0].post(tools=[SEARCH], key="bob", previous_response_id=first["id"])
    assert EXCERPT in json.dumps(upstream.last) and searxng.queries == ["a", "b"]
    assert refusal(reply)[:2] == (429, "rate_limit_exceeded")


def test_two_nodes_are_one_gateway(nodes, upstream):
    gateway, previous = nodes[0], None
    secret = gateway.cli("keys", "create", "carol", "--open-streams", 1).stdout.strip()
    file_id = gateway.upload("a.png", PNG, key=secret).json()["id"]
    for _ in range(2):
        assert (
            gateway.http.get(f"/v1/files/{file_id}/content", headers=bearer(secret)).content == PNG
        )
    for _ in range(4):
        image = say(
            "user",
            {"type": "input_image", "file_id": file_id},
            {"type": "input_text", "text": "x" * 20_000},
        )
        previous = gateway.ask(
            image, previous_response_id=previous, key=secret, metadata={"a": "%\0"}, stream=True
        )["id"]
    assert len(upstream.last["messages"]) == 7 and gateway.trace({"id": previous})["key"] == "carol"
    assert (
        len(
            gateway.http.get(
                f"/v1/responses/{previous}/input_items", headers=bearer(secret)
            ).json()["data"]
        )
        == 7
    )
    native = gateway.ask(model="responses")["output"][0]["id"]
    gateway.ask(
        *gateway.ask({"type": "item_reference", "id": native}, {"type": "compaction_trigger"})[
            "output"
        ]
    )
    eventually(
        lambda: (
            len(
                gateway.http.get(
                    "/v1/traces", params={"metadata[a]": "%\0"}, headers=bearer(secret)
                ).json()["data"]
            )
            == 4
        )
    )

    with ThreadPoolExecutor(4) as pool:
        statuses = [
            reply.status_code for reply in pool.map(lambda _: gateway.post(key="bob"), range(50))
        ]
    assert sorted(statuses) == [200] * 20 + [429] * 30
    upstream.script(Send([sse(chunk("a")), HANG]))
    with gateway.open_stream(secret):
        assert gateway.post(key=secret).status_code == 429

    def spent_by_bob():
        usage = gateway.http.get("/console/overview?by=key", headers=bearer("root")).json()["usage"]
        return sum(row["input_tokens"] for row in usage if row["group"] == "bob")

    eventually(lambda: spent_by_bob() == 20 * 11)
    assert gateway.http.delete(f"/v1/files/{file_id}", headers=bearer(secret)).json()["deleted"]
    assert all(
        node.output().count("/v1/responses") > 10 and not node.output("stderr") for node in nodes
    )


def test_a_turn_outlives_a_parent_whose_deletion_commits_after_it_is_stored(start, postgres):
    import psycopg

    url = new_database(postgres)
    gateway = start_on(start, url)
    parent = gateway.ask()["id"]
    with ThreadPoolExecutor(1) as pool, psycopg.connect(url) as other_node:
        other_node.execute("DELETE FROM responses")
        child = pool.submit(gateway.ask, previous_response_id=parent)
        waiting = "SELECT 1 FROM pg_locks WHERE NOT granted"
        eventually(lambda: child.done() or other_node.execute(waiting).fetchall())
    assert gateway.ask(previous_response_id=child.result()["id"])["status"] == "completed"


def test_a_background_response_is_resumed_cancelled_and_lost_on_the_other_node(
    start, postgres, upstream
):
    url, release = new_database(postgres), background.hold(upstream)
    first, second = start_on(start, url), start_on(start, url)
    with first.sdk().responses.create(
        model="chat", input="hi", background=True, stream=True
    ) as stream:
        name = next(stream).response.id
        cursor = next(e for e in stream if e.type == "response.output_text.delta").sequence_number
    with second.sdk().responses.stream(response_id=name, starting_after=cursor) as stream:
        release.set()
        numbers = [event.sequence_number for event in stream]
        assert stream.get_final_response().output_text == "ab"
    assert numbers == [e["sequence_number"] for e in background.replay(second, name, cursor)]
    assert numbers[0] == cursor + 1

    upstream.script(chat_stream("x" * 600_000))
    long = check_order(background.replay(second, background.create(first)))
    assert text_of(long) == "x" * 600_000 and background.poll(second, long["id"]).json() == long
    upstream.default = Send([sse(chunk("a")), HANG])
    assert second.sdk().responses.cancel(background.create(first)).status == "cancelled"

    with background.resumed(second, lost := background.create(first)) as stream:
        events = background.until_delta(stream)
        first.kill()
        assert background.check_lost([*events, *stream]) == background.poll(second, lost).json()

    start_on(start, url, sweep_interval=0.1, response_bytes_per_key=1_500_000)
    eventually(lambda: second.http.get(f"/v1/responses/{name}?stream=true").is_client_error, 60)
    start_on(start, url, sweep_interval=0.1, retention_days=1e-9)
    eventually(lambda: background.poll(second, lost).status_code == 404, 60)


def test_a_background_response_waits_out_an_outage(start, postgres, upstream):
    gateway, release = start_on(start, new_database(postgres)), background.hold(upstream)
    with gateway.open_stream(background=True) as reply:
        events = background.until_delta(stream := background.events_in(reply))
        postgres.stop(signal.SIGQUIT)
        try:
            release.set()
            events += background.until_delta(stream)
            assert refusal(gateway.post(background=True))[:2] == (503, "storage_unavailable")
        finally:
            postgres.start()
        events += stream
    response = check_order(events)
    assert text_of(response) == "ab" and background.replay(gateway, response["id"]) == events


def chat_turn(gateway, upstream, thought, key="alice"):
    """The history after one call, as a Chat client that keeps no reasoning sends it."""
    question = say("user", "Weather?")
    upstream.script(Say(calls=[("weather", {"city": "Oslo"})], thought=thought))
    reply = chat(gateway, question, model="messages", tools=[CHAT_WEATHER], key=key)
    calls = reply.json()["choices"][0]["message"]["tool_calls"]
    answer = {"role": "tool", "tool_call_id": calls[0]["id"], "content": "Mild"}
    return [question, {"role": "assistant", "tool_calls": calls}, answer]


def restored(gateway, upstream, history, key="alice"):
    chat(gateway, *history, model="messages", reasoning_effort="low", key=key).raise_for_status()
    return returned_thoughts(upstream.last)


def test_a_chat_clients_reasoning_is_restored_on_another_node(start, postgres, upstream):
    url = new_database(postgres)
    first, second = start_on(start, url), start_on(start, url)
    history = chat_turn(first, upstream, "ponder")
    assert restored(second, upstream, history) == ["ponder"]
    assert restored(second, upstream, history, key="bob") == []


def test_kept_reasoning_is_swept_by_size_and_by_age(start, postgres, upstream):
    url, long = new_database(postgres), "x" * 15_000  # about 40 kB once signed and sealed
    gateway = start_on(start, url)
    bobs = chat_turn(gateway, upstream, long, key="bob")
    older, newer = (chat_turn(gateway, upstream, long) for _ in range(2))
    assert restored(gateway, upstream, older) == [long]

    start_on(start, url, sweep_interval=0.1, response_bytes_per_key=60_000)
    eventually(lambda: not restored(gateway, upstream, older), 60)
    assert restored(gateway, upstream, newer) == restored(gateway, upstream, bobs, "bob") == [long]

    start_on(start, url, sweep_interval=0.1, reasoning_days=1e-9)
    eventually(lambda: not restored(gateway, upstream, newer), 60)
    assert restored(gateway, upstream, bobs, "bob") == []


def test_usage_survives_a_shutdown_while_the_database_is_down(start, postgres):
    gateway = start_on(start, new_database(postgres))
    gateway.trace(gateway.ask())
    postgres.stop(signal.SIGQUIT)
    try:
        for _ in range(2):
            gateway.ask(store=False)
            gateway.process.terminate()
            assert gateway.process.wait(60) == 0
            assert "kept the usage of 1 request(s)" in gateway.output("stderr")
            gateway.start()
    finally:
        postgres.start()
    eventually(lambda: not any((gateway.folder / "state/spool").iterdir()), 60)
    usage = gateway.http.get("/console/overview", headers=bearer("root")).json()["usage"]
    assert sum(row["requests"] for row in usage) == 3


def test_each_outage_fails_only_what_needs_the_service_and_heals(nodes, services):
    gateway = nodes[0]
    stored = gateway.ask()["id"]
    requests = {
        "plain": (lambda: gateway.post(store=False), set()),
        "storing": (gateway.post, {"database"}),
        "continuing": (
            lambda: gateway.post(previous_response_id=stored, store=False),
            {"database"},
        ),
        "uploading": (lambda: gateway.upload("a", b"data"), {"database", "files"}),
        "limited": (lambda: gateway.post(key="bob", store=False), {"limits"}),
    }
    assert {name: send().status_code for name, (send, _) in requests.items()} == dict.fromkeys(
        requests, 200
    )
    for down, service in services.items():
        assert all(gateway.post(key="bob").is_success for _ in nodes)  # his spend is now counted
        service.stop(signal.SIGQUIT if down == "database" else signal.SIGKILL)
        try:
            for name, (send, needs) in requests.items():
                reply = send()
                assert reply.status_code == (503 if down in needs else 200), (down, name)
                assert reply.is_success or refusal(reply)[1] == "storage_unavailable"
            readiness = httpx.get(f"{gateway.url}/readyz", trust_env=False, timeout=30)
            assert readiness.status_code == 200 and readiness.json()[down] is False
            during = gateway.ask(store=False)
        finally:
            service.start()
        eventually(
            lambda: all(send().is_success for send, _ in requests.values() for _ in nodes), 90
        )
        eventually(lambda trace=during["id"]: gateway.http.get(f"/v1/traces/{trace}").is_success)
    files = gateway.http.get("/v1/files").json()["data"]
    assert {gateway.http.get(f"/v1/files/{file['id']}/content").content for file in files} == {
        b"data"
    }


def test_an_approval_runs_once_on_either_node(start, postgres, upstream, mcp_server):
    environment = {"DATABASE": new_database(postgres), "RESPGATE_SECRET": "shared"}
    storage = {"database_url_env": "DATABASE", "sweep_interval": 0.2}
    settings = {"storage": storage, "tools": {"mcp_urls": [mcp_server.url]}}
    pair = [start(environment=environment, **settings) for _ in range(2)]
    upstream.script(Say(calls=[("shop__refund", {"order": 7})]))
    asked = pair[0].ask(tools=[mcp_server.tool()])
    link = {"approval_request_id": asked["output"][-1]["id"]}

    def approve(node):
        answer = {"type": "mcp_approval_response", "approve": True, **link}
        return node.ask(answer, tools=[mcp_server.tool()], previous_response_id=asked["id"])

    with ThreadPoolExecutor(4) as pool:
        assert all(response["status"] == "completed" for response in pool.map(approve, pair * 2))
    assert [approve(node)["output"][0]["output"] for node in pair] == ["order 7 refunded"] * 2
    assert mcp_server.calls == [("refund", 7)]
    assert not any("unavailable" in node.output("stderr") for node in pair)

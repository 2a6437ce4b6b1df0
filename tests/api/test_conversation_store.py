"""Conversations that are large, old or left by a dead worker, on both databases."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.api.test_conversations import LOCKED, MANAGED, add, create, listed, sent, texts
from tests.api.test_eviction import OFTEN, evictions, execute, start, url  # noqa: F401
from tests.api.test_stored_bounds import MB, number, within  # noqa: F401
from tests.support.gateway import refusal
from tests.support.processes import eventually
from tests.support.upstream import Say
from tests.support.wire import say

# ruff: noqa: F811
ROWS = "SELECT COUNT(*) FROM conversation_items"


def test_large_items_and_many_items_are_stored_in_pieces(start, upstream, number):
    gateway = start()
    empty = len('{"role":"user","content":""}')
    sizes = (MB - empty - 1, MB - empty, 3 * MB, 1, MB // 2, MB // 2)  # around a piece's end
    words = [chr(97 + n) * size for n, size in enumerate(sizes)]
    name = create(gateway, *(say("user", word) for word in words))
    many = [f"é{n}" for n in range(1200)]
    gateway.ask(*(say("user", word) for word in many), conversation=name)
    items = listed(gateway, name)
    assert texts(items) == [*words, *many, "Hello."]
    assert number(gateway, "SELECT MAX(LENGTH(data)) FROM conversation_items") == MB
    with within(gateway, megabytes=10, seconds=1):
        for _ in range(20):
            gateway.http.get(f"/v1/conversations/{name}/items?limit=2").raise_for_status()
    gateway.http.delete(f"/v1/conversations/{name}/items/{items[2]['id']}").raise_for_status()
    gateway.ask(input="!", conversation=name)
    del words[2]
    assert "".join(sent(upstream)).replace("\n", "") == "".join([*words, *many, "Hello.!"])
    stored = "SELECT SUM(LENGTH(data) + 200) FROM conversation_items"
    assert number(gateway, "SELECT size FROM conversations") == number(gateway, stored)
    gateway.ask(input="?", conversation=name, **MANAGED)
    with within(gateway, megabytes=10, seconds=1):
        gateway.ask(input="again", conversation=name)
    assert len(str(upstream.last)) < 2000
    gateway.http.delete(f"/v1/conversations/{name}").raise_for_status()
    assert number(gateway, ROWS) == number(gateway, "SELECT COUNT(*) FROM conversations") == 0


def test_retention_spares_conversations_and_the_cap_takes_them_whole(start, upstream):
    storage = {"retention_days": 1e-6, "response_bytes_per_key": 100_000}
    gateway = start(storage=OFTEN | storage)
    used, idle = (create(gateway, say("user", "x" * 35_000)) for _ in range(2))
    theirs = create(gateway, say("user", "x" * 90_000), key="bob")
    response = gateway.ask(conversation=used)["id"]
    eventually(lambda: gateway.http.get(f"/v1/responses/{response}").status_code == 404)
    assert len(listed(gateway, idle)) == 1
    latest = create(gateway, say("user", "x" * 35_000))
    eventually(lambda: evictions(gateway, kind="conversation", reason="cap", key="alice") == 1)
    assert refusal(gateway.post(conversation=idle))[:2] == (404, "conversation_not_found")
    assert texts(listed(gateway, used))[1:] == ["hi", "Hello."]
    large, asked = say("user", "x" * 70_000), len(upstream.requests)
    for reply in (add(gateway, latest, large), gateway.post(large, conversation=latest)):
        assert refusal(reply) == (413, "storage_quota_exceeded", "conversation")
    assert len(upstream.requests) == asked and len(listed(gateway, latest)) == 1
    assert gateway.post(conversation=theirs, key="bob").status_code == 200


def test_a_lock_is_renewed_while_its_worker_lives(start, upstream, number, execute):
    gateway, gate = start(), threading.Event()
    name, until = create(gateway), "SELECT locked_until FROM conversations"
    upstream.script(lambda _: gate.wait(60) and Say("late"))
    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(gateway.post, conversation=name)
        try:
            eventually(lambda: upstream.requests)
            first = number(gateway, until)
            eventually(lambda: number(gateway, until) > first, 30)
            # As if the worker had stalled until its lock lapsed.
            execute(gateway, "UPDATE conversations SET holder = 'other', locked_until = 1")
            gateway.ask(input="a", conversation=name)
        finally:
            gate.set()
        assert refusal(slow.result()) == LOCKED
    assert texts(listed(gateway, name)) == ["a", "Hello."]
    assert number(gateway, "SELECT COUNT(*) FROM responses") == 1


def test_what_a_dead_worker_half_wrote_is_never_seen(start, upstream, number, execute):
    gateway = start(storage=OFTEN)
    name = create(gateway, say("user", "a"), say("user", "b"))
    execute(
        gateway,
        """UPDATE conversations SET holder = 'dead', locked_until = 9999999999,
            hidden_from = (SELECT MAX(position) FROM conversation_items),
            hidden_to = next_position""",
    )
    assert texts(listed(gateway, name)) == ["a"]
    assert refusal(gateway.post(conversation=name)) == LOCKED
    execute(gateway, "UPDATE conversations SET locked_until = 1")
    eventually(lambda: number(gateway, "SELECT locked_until FROM conversations") == 0)
    assert number(gateway, ROWS) == 1
    gateway.ask(input="c", conversation=name)
    assert texts(listed(gateway, name)) == ["a", "c", "Hello."]


def test_a_turn_sees_what_has_changed_since_the_last(start, url, upstream):
    first, second = [start(), start()] if url else [start()] * 2
    name = create(first)
    path = f"/v1/conversations/{name}"

    def seen(node, text):
        node.ask(input=text, conversation=name)
        return " ".join(message["content"] for message in upstream.last["messages"])

    upstream.default = Say(".")
    assert [seen(first, text) for text in "ab"] == ["a", "a . b"]
    assert seen(second, "c") == "a . b . c"
    assert seen(first, "d") == "a . b . c . d"
    for item in listed(second, name)[:2]:
        second.http.delete(f"{path}/items/{item['id']}").raise_for_status()
    assert seen(first, "e") == "b . c . d . e"
    assert first.post(conversation=name, key="bob").status_code == 404
    assert seen(first, "f").endswith("e . f")
    second.http.delete(path).raise_for_status()
    assert first.post(conversation=name).status_code == 404


def test_writers_on_several_workers_or_nodes_never_interleave(start, url, upstream):
    nodes = [start(), start()] if url else [start(server={"workers": 2})] * 2
    name = create(nodes[0])
    upstream.default = lambda body: Say(f"{len(body['messages'])}")

    def talk(speaker):
        node, said = nodes[speaker % 2], 0
        while said < 5:
            reply = node.post(input=f"{speaker}", conversation=name, stream=said % 2 == 0)
            assert reply.status_code == 200 or refusal(reply) == LOCKED
            said += reply.status_code == 200

    with ThreadPoolExecutor(4) as pool:
        [*pool.map(talk, range(4))]
    words = texts(listed(nodes[1], name))
    assert sorted(words[::2]) == sorted("0123" * 5)
    assert words[1::2] == [str(count) for count in range(1, 40, 2)]  # each saw all before it
    for step in range(10):  # the lock is free once the last event has come
        with nodes[step % 2].open_stream(conversation=name) as stream:
            assert any("response.completed" in line for line in stream.iter_lines())


@pytest.mark.parametrize("url", [False])
def test_a_gateway_that_stores_no_responses_has_no_conversations(start):
    gateway = start(storage={"responses": False})
    for reply in (gateway.http.post("/v1/conversations"), gateway.post(conversation="conv_1")):
        assert refusal(reply) == (400, "unsupported_parameter", "conversation")

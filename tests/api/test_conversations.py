"""The Conversations API through the openai SDK, and requests that continue a conversation."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pydantic
import pytest
from openai.types.conversations import Conversation, ConversationItem, ConversationItemList

from tests.api.test_websocket import open_socket, turn
from tests.support.gateway import PROTOCOLS, bearer, refusal
from tests.support.processes import eventually
from tests.support.upstream import HANG, RESET, Say, Send, error, returned_thoughts
from tests.support.wire import WEATHER, call, chunk, result, say, sse

MANAGED = {"context_management": [{"type": "compaction", "compact_threshold": 1000}]}
LOCKED = (400, "conversation_locked", "conversation")
HOSTED = [
    {"type": "mcp_list_tools", "id": "mcpl_1", "server_label": "s", "tools": []},
    {"type": "mcp_call", "id": "mcp_1", "server_label": "s", "name": "n", "arguments": "{}"},
    {"type": "web_search_call", "id": "ws_1", "action": {"type": "search", "query": "q"}},
    {"type": "shell_call", "call_id": "s1", "action": {"commands": ["ls"]}},
    {"type": "shell_call_output", "call_id": "s1", "output": []},
]


def create(gateway, *items, key="alice"):
    reply = gateway.http.post("/v1/conversations", json={"items": items}, headers=bearer(key))
    return reply.raise_for_status().json()["id"]


def add(gateway, name, *items):
    return gateway.http.post(f"/v1/conversations/{name}/items", json={"items": items})


def listed(gateway, name):
    """Every item, oldest first."""
    items, query = [], {"order": "asc", "limit": 100}
    while True:
        page = gateway.http.get(f"/v1/conversations/{name}/items", params=query)
        page = page.raise_for_status().json()
        items += page["data"]
        if not page["has_more"]:
            return items
        query["after"] = page["last_id"]


def texts(items):
    return [item["content"][0]["text"] if "role" in item else item["type"] for item in items]


def sent(upstream):
    """The texts of the last request to a Chat upstream."""
    return [message["content"] for message in upstream.last["messages"]]


def test_the_sdk_manages_a_conversation(gateway):
    conversations = gateway.sdk().conversations
    made = conversations.create(items=[say("user", "0")], metadata={"topic": "é"})
    assert Conversation.model_validate(made.to_dict()) == conversations.retrieve(made.id)
    assert made.metadata == {"topic": "é"} and conversations.create().metadata == {}
    assert conversations.update(made.id, metadata={"a": "b"}).metadata == {"a": "b"}
    assert conversations.update(made.id, metadata=None).metadata == {}
    for start in (1, 21):
        new = [say("user", str(n)) for n in range(start, start + 20)]
        added = conversations.items.create(made.id, items=new)
    assert ConversationItemList.model_validate(added.to_dict()).last_id == added.data[-1].id
    first = conversations.items.list(made.id, include=["message.input_image.image_url"])
    assert first.has_more and first.data == added.data[::-1]
    for order, numbers in (("asc", range(41)), ("desc", range(40, -1, -1))):
        items = conversations.items.list(made.id, order=order, limit=7)
        assert [int(item.content[0].text) for item in items] == [*numbers]
    item = added.data[3]
    assert conversations.items.retrieve(item.id, conversation_id=made.id) == item
    assert conversations.items.delete(item.id, conversation_id=made.id).id == made.id
    path = f"/v1/conversations/{made.id}"
    assert refusal(gateway.http.get(f"{path}/items/{item.id}"))[:2] == (404, "item_not_found")
    assert refusal(gateway.http.get(f"{path}/items?after=x")) == (404, "item_not_found", "after")
    deleted = conversations.delete(made.id).to_dict()
    assert deleted == {"id": made.id, "object": "conversation.deleted", "deleted": True}
    assert gateway.http.get(path).status_code == 404


@pytest.mark.parametrize("model", PROTOCOLS)
@pytest.mark.parametrize("stream", [False, True])
def test_a_turn_sends_what_the_whole_history_would(gateway, upstream, model, stream):
    opening, fields = say("developer", "Be brief."), {"model": model, "tools": [WEATHER]}
    name = create(gateway, opening)
    upstream.script(Say(thought="Hm.", calls=[("get_weather", {"city": "Oslo"})]))
    first = gateway.ask(say("user", "Weather?"), conversation=name, stream=stream, **fields)
    answer = result(first["output"][-1]["call_id"], "rain")
    second = gateway.ask(answer, conversation={"id": name}, stream=stream, store=False, **fields)
    assert first["conversation"] == second["conversation"] == {"id": name}
    assert not gateway.trace(second)["dropped"] and name[5:] not in json.dumps(upstream.last)
    continued = upstream.last
    whole = opening, say("user", "Weather?"), *first["output"], answer
    assert "conversation" not in gateway.ask(*whole, stream=stream, **fields)
    assert continued == upstream.last
    assert returned_thoughts(continued) == ["Hm."]
    items = listed(gateway, name)
    pydantic.TypeAdapter(list[ConversationItem]).validate_python(items)
    assert items[2:4] == first["output"] and items[5:] == second["output"]
    for other in PROTOCOLS:
        gateway.ask(*items, say("user", "Again."), model=other, tools=[WEATHER])
        gateway.ask(conversation=name, model=other, tools=[WEATHER])
        assert "rain" in json.dumps(upstream.last)


def test_listed_items_are_typed_and_whole(gateway, upstream):
    image = {"type": "input_image", "image_url": "https://example.com/a.png"}
    typed = [
        say("user", image, {"type": "input_text", "text": "}"}, image | {"detail": "low"}),
        say("assistant", {"type": "output_text", "text": "A cat."}),
        {"type": "reasoning"},
        call("c1", "get_weather", "{}"),
        result("c1", [image]),
        *HOSTED,
    ]
    unknown = {"type": "vendor:note", "deep": [{"a": None}], "content": "as it is"}
    body = json.dumps({"items": [*typed, unknown]}, indent=2)
    name = gateway.http.post("/v1/conversations", content=body).json()["id"]
    *items, note = listed(gateway, name)
    pydantic.TypeAdapter(list[ConversationItem]).validate_python(items)
    assert [part.get("detail") for part in items[0]["content"]] == ["auto", None, "low"]
    assert [item["id"].partition("_")[0] for item in items[:5]] == ["msg", "msg", "rs", "fc", "fco"]
    assert all(item | given == item for item, given in zip(items[5:], HOSTED, strict=True))
    assert note == unknown | {"id": note["id"]} and "status" not in items[2]
    gateway.ask(*items, say("user", "Go on."), model="responses")


def test_an_id_names_one_item(gateway, upstream):
    same = say("user", "a") | {"id": "msg/1"}
    name = create(gateway, same, same)
    add(gateway, name, same)
    gateway.ask(same, conversation=name)
    ids = [item["id"] for item in listed(gateway, name)]
    assert ids[0] == "msg/1" and len(set(ids)) == 5
    gateway.http.delete(f"/v1/conversations/{name}/items/msg%2F1").raise_for_status()
    assert [item["id"] for item in listed(gateway, name)] == ids[1:]


def test_references_reach_conversations_and_responses(gateway, upstream):
    [answer] = gateway.ask()["output"]
    name = create(gateway, say("user", "kept"), {"type": "item_reference", "id": answer["id"]})
    kept, copied = listed(gateway, name)
    assert copied == answer
    gateway.ask({"id": kept["id"]})
    assert sent(upstream) == ["kept"]
    assert gateway.post({"id": kept["id"]}, key="bob").status_code == 404


def test_a_deleted_item_leaves_later_turns(gateway, upstream):
    name = create(gateway, say("user", "a"), say("assistant", "b"), say("user", "c"))
    middle = listed(gateway, name)[1]["id"]
    gateway.http.delete(f"/v1/conversations/{name}/items/{middle}").raise_for_status()
    reply = gateway.http.post("/v1/responses", json={"model": "chat", "conversation": name})
    assert reply.status_code == 200 and '"b"' not in json.dumps(upstream.last)
    gateway.http.delete(f"/v1/responses/{reply.json()['id']}").raise_for_status()
    assert texts(listed(gateway, name)) == ["a", "c", "Hello."]


def test_a_stored_turn_keeps_its_place(gateway, upstream):
    name = create(gateway, say("system", "a"))
    response = gateway.ask(input="b", conversation=name)["id"]
    gateway.ask(input="later", conversation=name)
    inputs = gateway.http.get(f"/v1/responses/{response}/input_items?order=asc").json()["data"]
    assert texts(inputs) == ["a", "b"] and inputs == listed(gateway, name)[:2]
    branch = gateway.ask(input="c", previous_response_id=response)["id"]
    assert sent(upstream) == ["a", "b", "Hello.", "c"] and len(listed(gateway, name)) == 5
    gateway.http.delete(f"/v1/conversations/{name}").raise_for_status()
    assert refusal(gateway.post(previous_response_id=response))[1] == "previous_response_not_found"
    assert gateway.http.get(f"/v1/responses/{response}/input_items").status_code == 404
    gateway.ask(input="d", previous_response_id=branch)
    assert sent(upstream) == ["a", "b", "Hello.", "c", "Hello.", "d"]


def test_a_socket_continues_a_conversation(gateway, upstream):
    name = create(gateway, say("system", "a"))
    with open_socket(gateway) as socket:
        turn(socket, input="b", conversation=name, store=False)
        last = turn(socket, input="c", conversation={"id": name}, store=True)
        assert last["conversation"] == {"id": name}
        branch = turn(socket, input="d", previous_response_id=last["id"], store=True)["id"]
    whole = ["a", "b", "Hello.", "c", "Hello."]
    assert sent(upstream) == [*whole, "d"] and texts(listed(gateway, name)) == whole
    gateway.ask(input="e", previous_response_id=branch)
    assert sent(upstream) == [*whole, "d", "Hello.", "e"]


def test_counting_and_compacting_only_read(gateway, upstream):
    name = create(gateway, say("user", "word " * 4000))
    counted = gateway.post(path="/v1/responses/input_tokens", conversation=name).json()
    assert counted["input_tokens"] > 4000
    assert gateway.post(path="/v1/responses/compact", conversation=name).status_code == 200
    assert "word word" in sent(upstream)[0] and len(listed(gateway, name)) == 1


def test_a_summary_shortens_the_prompt_but_not_the_list(gateway, upstream):
    name = create(gateway, say("system", "rule"), say("user", "old " * 2000), say("assistant", "k"))
    upstream.script(Say("SUMMARY"), Say("first"))
    gateway.ask(input="question", conversation=name, **MANAGED)
    shortened = sent(upstream)
    gateway.ask(input="next", conversation=name, **MANAGED)
    assert sent(upstream) == [*shortened, "first", "next"]
    assert shortened[0] == "rule" and "SUMMARY" in shortened[1] and "old old" not in str(shortened)
    items = listed(gateway, name)
    assert texts(items)[2:] == ["k", "question", "compaction", "first", "next", "Hello."]
    gateway.http.delete(f"/v1/conversations/{name}/items/{items[4]['id']}").raise_for_status()
    gateway.ask(conversation=name)
    assert "old old" in str(sent(upstream)) and "SUMMARY" not in str(sent(upstream))


def test_a_trigger_compacts_a_conversation_once(gateway, upstream):
    name = create(gateway, say("system", "rule"), say("user", "old"), say("assistant", "k"))
    upstream.script(Say("SUMMARY"))
    gateway.ask({"type": "compaction_trigger"}, conversation=name)
    gateway.ask(input="next", conversation=name)
    rule, *rest = sent(upstream)
    assert rule == "rule" and "SUMMARY" in rest[0] and "'old'" not in str(rest)
    assert texts(listed(gateway, name)) == ["rule", "old", "k", "compaction", "next", "Hello."]


def test_one_writer_at_a_time(gateway, upstream):
    name, gate = create(gateway, say("user", "a")), threading.Event()
    path = f"/v1/conversations/{name}"
    upstream.script(lambda _: gate.wait(60) and Say("slow"))
    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(gateway.ask, input="b", conversation=name)
        try:
            eventually(lambda: upstream.requests)
            [item] = listed(gateway, name)
            writes = (
                gateway.post(conversation=name, stream=True),
                add(gateway, name, say("user", "c")),
                gateway.http.delete(f"{path}/items/{item['id']}"),
                gateway.http.delete(path),
            )
            assert [refusal(reply) for reply in writes] == [LOCKED] * 4
            assert gateway.post(conversation=name, key="bob").status_code == 404
            assert gateway.post(path="/v1/responses/input_tokens", conversation=name).is_success
        finally:
            gate.set()
        slow.result()
    assert texts(listed(gateway, name)) == ["a", "b", "slow"]


def test_a_turn_that_fails_or_is_left_adds_nothing(gateway, upstream):
    name, begun = create(gateway), sse(chunk("Hel"))
    upstream.script(error(400), Send([begun, RESET]), Send([begun, HANG]))
    assert gateway.post(conversation=name).status_code == 400
    gateway.post(conversation=name, stream=True)
    assert gateway.post({"type": "unheard_of"}, conversation=name).json()["error"]["param"]
    with gateway.open_stream(conversation=name) as stream:
        assert stream.status_code == 200
    eventually(lambda: add(gateway, name, say("user", "a")).is_success)
    upstream.script(Say("cut", finish="length"))
    assert gateway.ask(input="b", conversation=name)["status"] == "incomplete"
    assert texts(listed(gateway, name)) == ["a", "b", "cut"]


def test_another_key_finds_nothing(gateway):
    name = create(gateway, say("user", "a"))
    [item], path = listed(gateway, name), f"/v1/conversations/{name}"
    body, missing = {"items": [], "metadata": {"a": "b"}}, (404, "conversation_not_found")
    for key, base in (("bob", path), ("root", path), ("alice", "/v1/conversations/%00")):
        for methods, rest in (
            ("GET POST DELETE", ""),
            ("GET POST", "/items"),
            ("GET DELETE", f"/items/{item['id']}"),
        ):
            for method in methods.split():
                given = body if method == "POST" else None
                reply = gateway.http.request(method, base + rest, json=given, headers=bearer(key))
                assert refusal(reply)[:2] == missing
    for endpoint in ("/v1/responses", "/v1/responses/input_tokens"):
        reply = gateway.post(path=endpoint, conversation=name, key="bob")
        assert refusal(reply) == (*missing, "conversation")
    assert listed(gateway, name) == [item] and gateway.http.get(path).json()["metadata"] == {}


def test_bad_bodies_name_their_field(gateway):
    name = create(gateway)
    for body, param in (
        ({"items": "hi"}, "items"),
        ({"items": [say("user", "a")] * 21}, "items"),
        ({"items": [say("user", "a"), 5]}, "items[1]"),
        ({"items": [{"type": 5}]}, "items[0].type"),
        ({"items": [{"role": "user"}]}, "items[0].content"),
        ({"items": [say("robot", "a")]}, "items[0].role"),
        ({"items": [{"role": "user", "content": ["a"]}]}, "items[0].content[0]"),
        ({"items": [{"role": "user", "content": [{"type": "a"}]}]}, "items[0].content[0].type"),
        ({"items": [result("c", [{"type": "input_text"}])]}, "items[0].output[0].text"),
        ({"items": [call("c", "f", "{}") | {"name": 5}]}, "items[0].name"),
        ({"items": [{"type": "item_reference"}]}, "items[0].id"),
        ({"items": [{"type": "compaction_trigger"}]}, "items[0].type"),
        ({"metadata": {"a": 1}}, "metadata"),
        ({"metadata": []}, "metadata"),
        ([], None),
    ):
        assert refusal(gateway.http.post("/v1/conversations", json=body))[::2] == (400, param)
    path = f"/v1/conversations/{name}"
    assert refusal(gateway.http.post(path, json={}))[::2] == (400, "metadata")
    assert refusal(gateway.http.post(f"{path}/items", json={}))[::2] == (400, "items")
    assert refusal(gateway.http.post(path, content=b"{"))[1] == "invalid_json"
    assert refusal(gateway.http.get(f"{path}/items?limit=101"))[::2] == (400, "limit")
    reply = gateway.http.post(path, json={"metadata": {}, "items": [], "a\nb": 1})
    assert reply.headers["x-gateway-dropped"] == "items, a_b"
    assert gateway.http.post("/v1/conversations").status_code == 200

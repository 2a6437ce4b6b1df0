"""An MCP server's credentials reach a native upstream, and are shown or kept nowhere."""

import json

import pytest

from respgate.gateway.redaction import redacted_prompt
from tests.support import wire

TOOL = {
    "type": "mcp",
    "server_label": "shop",
    "server_url": "https://shop.example/s3cret-path?key=s3cret-query",
    "authorization": "s3cret-token",
    "headers": {"x-key": "s3cret-header"},
}
SHOWN = {
    "type": "mcp",
    "server_label": "shop",
    "server_url": "https://shop.example/<redacted>",
    "headers": None,
}


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://a.example/mcp", "https://a.example/mcp"),
        ("https://a.example:8443", "https://a.example:8443"),
        ("https://u:p@ss@a.example/sse", "https://a.example/sse"),
        ("https://a.example/mcp?key=k", "https://a.example/<redacted>"),
        ("https://a.example?key=k@k", "https://a.example/<redacted>"),
        ("a.example/key", "<redacted>"),
        (["key"], "<redacted>"),
    ],
)
def test_a_url_is_echoed_without_what_may_be_secret(codec, url, shown):
    stream = wire.native_stream(wire.native_message("Hi.", "msg_1"))
    response = codec("responses").read(stream, tools=[TOOL | {"server_url": url}])
    assert response["tools"] == [SHOWN | {"server_url": shown}]


def test_a_prompt_keeps_no_credential_wherever_it_is_cut():
    body = json.dumps({"model": "m", "tools": [dict(reversed(TOOL.items()))]}).encode()
    assert not any(b"s3cret" in redacted_prompt(body[:end], body) for end in range(len(body)))
    assert json.loads(redacted_prompt(body, body)) == {"model": "m", "tools": [SHOWN]}


def test_other_prompts_are_kept_as_they_are():
    body = b'{"tools": [{"name": "mcp", "parameters": {"headers": {"type": "object"}}}]}'
    assert redacted_prompt(body, body) == body


def test_a_native_route_gets_the_credentials_and_nothing_keeps_them(start, upstream):
    gateway = start(traces={"prompts": True})
    said = [wire.native_message("Hi.", "msg_1")]
    upstream.script(wire.native_response(said, tools=[TOOL]))  # an upstream may echo them too
    replies = [gateway.post(model="responses", tools=[TOOL], stream=s) for s in (False, True)]
    assert [request["tools"] for request in upstream.requests] == [[TOOL]] * 2
    upstream.strict = False
    server = {"type": "url", "name": "shop", "url": TOOL["server_url"]}
    body = {
        "model": "messages",
        "max_tokens": 9,
        "messages": [{"role": "user", "content": "hi"}],
        "mcp_servers": [server | {"authorization_token": "s3cret-token"}],
    }
    replies.append(gateway.http.post("/v1/messages", json=body))
    assert upstream.last["mcp_servers"] == body["mcp_servers"]
    for reply in replies:
        assert reply.status_code == 200 and "s3cret" not in reply.text, reply.text
        assert "shop.example/<redacted>" in gateway.trace(reply)["prompt"]
    assert gateway.files_with(b"s3cret") == []


@pytest.mark.parametrize(
    "item",
    [
        {"type": "additional_tools", "role": "developer", "tools": [TOOL]},
        {"type": "configuration_update", "tools": {"add": [{"definition": TOOL}]}},
    ],
)
def test_a_server_that_an_item_declares_is_stored_without_them(gateway, upstream, item):
    conversation = gateway.http.post("/v1/conversations", json={"items": [item]}).json()["id"]
    first = gateway.ask(item, model="responses")
    gateway.ask(item, model="responses", previous_response_id=first["id"])
    gateway.ask(item, model="responses", conversation=conversation)
    assert all("s3cret-token" in str(request["input"][-1]) for request in upstream.requests)
    assert "<redacted>" in gateway.http.get(f"/v1/responses/{first['id']}/input_items").text
    assert gateway.files_with(b"s3cret-token") == []

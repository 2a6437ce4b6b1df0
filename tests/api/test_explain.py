"""`respgate explain` on Messages and Chat bodies."""

import json

import pytest

from respgate.commands.body_shape import likely_protocols
from tests.support.clients import CHAT_WEATHER, MESSAGES_WEATHER
from tests.support.wire import say

PLAIN = {"max_tokens": 100, "messages": [say("user", "hi")]}
EITHER = ["chat", "messages"]


@pytest.mark.parametrize(
    ("body", "protocols"),
    [
        ({"input": "hi"}, ["responses"]),
        ({}, ["responses"]),
        (PLAIN, EITHER),
        ({"messages": [say("user", "hi")]}, ["chat"]),
        (PLAIN | {"system": "Be brief."}, ["messages"]),
        (PLAIN | {"tools": [MESSAGES_WEATHER]}, ["messages"]),
        (PLAIN | {"tools": [CHAT_WEATHER]}, ["chat"]),
        (PLAIN | {"thinking": {"type": "adaptive"}}, ["messages"]),
        (PLAIN | {"thinking": {"type": "enabled"}}, EITHER),
        (PLAIN | {"messages": [say("system", "Be brief."), say("user", "hi")]}, ["chat"]),
        (PLAIN | {"messages": [say("user", "hi"), say("system", "Be brief.")]}, EITHER),
        (PLAIN | {"messages": [{"content": [{"type": "tool_result"}]}]}, ["messages"]),
        (PLAIN | {"messages": [{"content": [{"type": "image_url"}]}]}, ["chat"]),
        (PLAIN | {"system": "Be brief.", "stop": "."}, EITHER),
        (PLAIN | {"messages": [1, None, {"content": [2]}], "tools": "x", "thinking": []}, EITHER),
    ],
)
def test_a_body_is_told_by_its_shape(body, protocols):
    assert likely_protocols(body) == protocols


def explain(gateway, tmp_path, body, *options):
    (tmp_path / "request.json").write_text(json.dumps(body))
    return gateway.cli("explain", tmp_path / "request.json", *options)


@pytest.mark.parametrize(
    ("client", "path", "model", "tool"),
    [
        ("messages", "/v1/messages", "chat", MESSAGES_WEATHER),
        ("messages", "/v1/messages", "messages", MESSAGES_WEATHER),
        ("chat", "/v1/chat/completions", "responses", CHAT_WEATHER),
    ],
)
def test_it_prints_what_would_be_sent(gateway, upstream, tmp_path, client, path, model, tool):
    body = PLAIN | {"model": model, "tools": [tool]} | ({} if model == client else {"top_k": 5})
    printed = explain(gateway, tmp_path, body)
    assert f"read as a {client} request\n" in printed.stderr and not upstream.requests
    reply = gateway.http.post(path, json=body).raise_for_status()
    explained = json.loads(printed.stdout)
    assert (explained["client"], explained["body"]) == (client, upstream.last)
    assert explained["dropped"] == gateway.trace(reply).get("dropped", [])


def test_an_ambiguous_body_names_the_option(gateway, tmp_path):
    body = PLAIN | {"model": "responses"}
    assert "pass --client messages" in explain(gateway, tmp_path, body).stderr
    told = explain(gateway, tmp_path, body, "--client", "messages")
    assert json.loads(told.stdout)["client"] == "messages"
    refused = explain(gateway, tmp_path, body | {"messages": 3})
    assert refused.returncode == 1 and "messages" in refused.stderr.partition("Error:")[2]

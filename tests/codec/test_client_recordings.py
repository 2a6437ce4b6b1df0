"""Captured Messages and Chat requests on every route, and recorded streams for both clients."""

import json
import random
import re

import pytest

from respgate.codec.refusal import Refusal
from tests.codec.test_recordings import ENDINGS, STREAMS, recorded_summary
from tests.support.client_checks import accumulated_answer, check_reply, events_of
from tests.support.generate import split
from tests.support.strict import CHECKS
from tests.support.translation import CLIENTS, Translation
from tests.support.wire import SHARED, needs_shared, say

pytestmark = needs_shared
ROUTES = (
    *(("chat", profile, "m") for profile in ("generic", "deepseek", "gemini", "mistral")),
    *(("messages", "anthropic", f"claude-{model}") for model in ("haiku-4-5", "opus-5-5")),
    ("responses", "generic", "m"),
    ("responses", "openai", "gpt-5.6"),
)
CLAMPED = {"max_tokens_clamped": "max_tokens", "effort_clamped": "reasoning_effort"}
REASONS = {
    "messages": {"calls": "tool_use", "completed": "end_turn", "incomplete": "max_tokens"},
    "chat": {"calls": "tool_calls", "completed": "stop", "incomplete": "length"},
}


def captures():
    for path in sorted(SHARED.glob("clients/*.json")):
        capture = json.loads(path.read_text("utf-8"))
        for client, mark in (("messages", "/messages"), ("chat", "/chat/completions")):
            if capture["method"] == "POST" and mark in capture["path"]:
                yield pytest.param(client, capture["body"], id=path.stem)


def strings_in(value, names=None):
    """Every string in the value, or only those of members with these names."""
    if isinstance(value, list):
        return [text for inner in value for text in strings_in(inner, names)]
    members = value.items() if isinstance(value, dict) else ()
    found = [v for k, v in members if isinstance(v, str) and (not names or k in names)]
    return found + [text for _, inner in members for text in strings_in(inner, names)]


@pytest.mark.parametrize(("client", "request_body"), [*captures()])
def test_a_captured_request_becomes_a_valid_one(engine, client, request_body):
    searches = any("web_search" in tool.get("type", "") for tool in request_body.get("tools", []))
    said = strings_in([request_body.get("system"), request_body["messages"]], ("text", "content"))
    for route in ROUTES:
        translation = Translation(engine, client, *route)
        if searches and route[0] != client:
            with pytest.raises(Refusal, match=r"tools\[0\].* needs Anthropic's API"):
                translation.write(request_body)
            continue
        body = translation.write(request_body)
        body.get("thinking", {}).pop("block_binding", None)  # the gateway adds it
        if translation.is_direct:
            changed = {name for name in request_body if body.get(name) != request_body[name]}
            named = {name.partition(".")[0] for name in translation.dropped}
            named |= {CLAMPED[repair] for repair in translation.repaired}
            assert changed <= {"model", "messages", *named}
            assert len(body["messages"]) == len(request_body["messages"])
        else:
            CHECKS[route[0]](body)
        sent = "\n".join(strings_in(body))
        for text in said:
            assert text.strip() in sent or text.startswith("x-anthropic-billing-header")


def parsed(calls):
    return [(name, json.loads(arguments)) for _, name, arguments in calls]


def without_seals(sent):
    return re.sub(rb"rg1r\.[\w-]+", b"", sent)


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize("path", STREAMS, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_recorded_stream_becomes_a_valid_one_wherever_it_is_split(engine, client, path):
    protocol, data, rng = path.parent.name, path.read_bytes(), random.Random(0)
    translation = Translation(engine, client, protocol)
    request = {"model": "m", "messages": [say("user", "q")], "stream": True, "max_tokens": 99}
    request["stream_options"] = {"include_usage": True}
    sent = translation.read(request, [data])
    outcome = translation.reply.outcome()
    for reads in (*(split(rng, data) for _ in range(5)), [bytes([byte]) for byte in data]):
        assert without_seals(translation.read(request, reads)) == without_seals(sent)

    text, calls, tokens = recorded_summary(protocol, data)
    ending = ENDINGS.get(path.stem, "completed")
    assert outcome.status == ending
    if ending == "failed":
        assert "error" in events_of(sent)[-1]
        return
    answers = [check_reply(client, translation.read(request | {"stream": False}, [data]))]
    if client == protocol == "chat":
        check_forwarded(data, sent)
    else:
        answers += [accumulated_answer(client, sent)]
        answers += [check_reply(client, sent)] if client != protocol else []
    for answer in answers:
        assert (answer.text, parsed(answer.calls)) == (text, parsed(calls))
        assert answer.tokens == tokens or tokens == (0, 0)  # which is then estimated
        reason = REASONS[client]["calls" if calls else ending]
        assert answer.reason in (
            reason,
            "stop_sequence" if "stop-sequence" in path.stem else reason,
        )
    if outcome.usage:
        assert outcome.usage.input_tokens + outcome.usage.output_tokens == tokens[1]


def check_forwarded(data, sent):
    """A Chat route's chunks stay the provider's own, even where the SDK's types are narrower."""
    ours = events_of(sent)[:-1]
    theirs = [json.loads(line[5:]) for line in data.splitlines() if line.startswith(b"data: {")]
    assert {chunk["model"] for chunk in ours} == {"public"}
    assert recorded_summary("chat", sent) == recorded_summary("chat", data)
    assert [chunk.keys() for chunk in ours[: len(theirs)]] == [chunk.keys() for chunk in theirs]
    assert any(choice.get("finish_reason") for chunk in ours for choice in chunk["choices"])

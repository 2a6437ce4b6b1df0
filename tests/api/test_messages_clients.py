"""`/v1/messages` on every route."""

import json

import anthropic
import pytest

from tests.support.clients import MESSAGES_WEATHER, claude, messages, payloads
from tests.support.gateway import PROTOCOLS, refusal
from tests.support.upstream import RESET, Say, Send, error
from tests.support.wire import (
    PDF,
    PNG,
    USAGE,
    chat_stream,
    chunk,
    data_url,
    fragment,
    say,
    sse,
)

every_protocol = pytest.mark.parametrize("model", PROTOCOLS)
translated = pytest.mark.parametrize("model", ["chat", "responses"])
MARKER = {"cache_control": {"type": "ephemeral"}}
CALLS = [("weather", {"city": "Oslo"}), ("weather", {"city": "東京"})]


def text(words, **more):
    return {"type": "text", "text": words, **more}


def media(kind, media_type, data):
    encoded = data_url(media_type, data).partition(",")[2]
    return {"type": kind, "source": {"type": "base64", "media_type": media_type, "data": encoded}}


def used(call_id, name="weather"):
    return {"type": "tool_use", "id": call_id, "name": name, "input": {}}


def result(call_id, content="ok", **more):
    return {"type": "tool_result", "tool_use_id": call_id, "content": content, **more}


def ask(gateway, stream, **fields):
    options = {"max_tokens": 4000, "tools": [MESSAGES_WEATHER], **fields}
    if not stream:
        return claude(gateway).messages.create(**options)
    with claude(gateway).messages.stream(**options) as events:
        return events.get_final_message()


def replayed(message):
    return {"role": "assistant", "content": message.to_dict(warnings=False)["content"]}


@every_protocol
@pytest.mark.parametrize("stream", [False, True])
def test_a_tool_loop_keeps_its_signed_reasoning(gateway, upstream, model, stream):
    upstream.script(Say("Looking.", CALLS, thought="ponder"), Say("Mild."))
    history = [say("user", text("Weather?"))]
    first = ask(gateway, stream, model=model, messages=history)
    thinking, said, *calls = first.content
    assert thinking.signature.startswith("rg1r.") and (first.model, said.text) == (
        model,
        "Looking.",
    )
    assert [(call.name, call.input) for call in calls] == CALLS
    history += replayed(first), say("user", *(result(call.id) for call in reversed(calls)))
    last = ask(gateway, stream, model=model, messages=history)
    assert (last.content[0].text, last.stop_reason) == ("Mild.", "end_turn")
    assert (last.usage.input_tokens, last.usage.output_tokens) == (11, 7) and last.id != first.id
    state = {"chat": '"ponder"', "messages": '"signed:ponder"', "responses": '"theirs:ponder"'}
    assert state[model] in json.dumps(upstream.last) and "rg1" not in json.dumps(upstream.last)


@every_protocol
def test_no_signature_reaches_another_model(start, upstream, model):
    other = {"routes": [{"upstream": "messages", "model": "claude-opus-4-5"}]}
    gateway = start(models={"other": other})
    upstream.script(Say(calls=CALLS[:1], thought="ponder"))
    first = ask(gateway, False, model=model, messages=[say("user", text("q"))])
    history = say("user", text("q")), replayed(first), say("user", result(first.content[1].id))
    budget = {"type": "enabled", "budget_tokens": 2000}
    for target in {"other", *PROTOCOLS} - {model}:
        reply = messages(gateway, *history, model=target, thinking=budget, max_tokens=4000)
        assert (
            reply.status_code == 200 and "messages.thinking" in reply.headers["x-gateway-dropped"]
        )
        sent = json.dumps(upstream.last)
        assert "ponder" not in sent and "rg1" not in sent and "budget_tokens" not in sent


def test_a_rejected_signature_is_retried_without_it(gateway, upstream):
    unsealed = {"type": "thinking", "thinking": "t", "signature": "raw"}
    history = say("user", text("q")), say("assistant", unsealed, text("a")), say("user", text("q"))
    upstream.script(error(400, "Invalid `signature` in `thinking` block"))
    assert messages(gateway, *history, model="messages").status_code == 200
    assert ["raw" in json.dumps(body) for body in upstream.requests] == [True, False]


@translated
def test_nothing_in_a_history_is_lost(gateway, upstream, model):
    reply = messages(
        gateway,
        say("user", text("one"), media("image", "image/png", PNG)),
        say("system", text("two", **MARKER)),
        say("assistant", text("three"), used("a"), used("b")),
        say(
            "user",
            result("b", "four", is_error=True),
            result("a", [text("five"), media("document", "application/pdf", PDF)], **MARKER),
            {"type": "document", "source": {"type": "text", "data": "six"}, "title": "seven"},
        ),
        model=model,
        system=[text("x-anthropic-billing-header: cc_version=1"), text("zero", **MARKER)],
        top_k=3,
    )
    sent = json.dumps(upstream.last)
    places = [sent.index(f'"{word}') for word in ("zero", "one", "two", "three")]
    assert places == sorted(places) and "billing" not in sent and "cache_control" not in sent
    for expected in (
        "four",
        "five",
        "six",
        "seven",
        "reported an error",
        data_url("image/png", PNG),
    ):
        assert expected in sent
    assert data_url("application/pdf", PDF) in sent
    assert reply.headers["x-gateway-dropped"] == "cache_control, top_k"


@translated
def test_moving_markers_keep_the_prefix(gateway, upstream, model):
    opening = say("user", text("q"))
    messages(gateway, opening, say("system", text("env", **MARKER)), model=model)
    later = say("assistant", used("a")), say("user", result("a", **MARKER))
    messages(gateway, opening, say("system", "env"), *later, model=model)
    first, second = (body.get("messages") or body["input"] for body in upstream.requests)
    assert second[: len(first)] == first


def test_openai_gets_breakpoints_a_cache_key_and_settings_that_it_takes(start, upstream):
    routes = [{"upstream": "responses", "model": "gpt-5.6"}]
    gateway = start(
        upstreams={"responses": {"profile": "openai"}}, models={"chat": {"routes": routes}}
    )
    messages(
        gateway,
        say("user", text("q", **MARKER)),
        headers={"x-claude-code-session-id": "s1"},
        metadata={"user_id": "u" * 176},
        tools=[MESSAGES_WEATHER],
        max_tokens=1,
        temperature=0,
    )
    body = upstream.last
    assert body["input"][0]["content"][0]["prompt_cache_breakpoint"] == {"mode": "explicit"}
    assert (body["prompt_cache_key"], len(body["safety_identifier"])) == ("s1", 64)
    assert (body["max_output_tokens"], body["tools"][0]["strict"]) == (16, False)
    assert "temperature" not in body


def test_a_deferred_tool_is_offered_once_it_is_named(gateway, upstream):
    tools = [{"name": "late", "input_schema": {}, "defer_loading": True}, MESSAGES_WEATHER]
    found = result("a", [{"type": "tool_reference", "tool_name": "late"}])
    messages(gateway, tools=tools)
    messages(
        gateway, say("user", "q"), say("assistant", used("a")), say("user", found), tools=tools
    )
    offered = [[tool["function"]["name"] for tool in body["tools"]] for body in upstream.requests]
    assert offered == [["weather"], ["weather", "late"]]
    assert "late" in upstream.last["messages"][-1]["content"]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"thinking": {"type": "adaptive"}, "output_config": {"effort": "low"}}, "low"),
        ({"thinking": {"type": "enabled", "budget_tokens": 5000}}, "medium"),
        ({"thinking": {"type": "disabled"}}, "none"),
        ({}, None),
    ],
)
def test_thinking_becomes_an_effort(gateway, upstream, fields, expected):
    messages(gateway, **fields)
    assert upstream.last.get("reasoning_effort") == expected


def test_settings_are_translated(gateway, upstream):
    schema = MESSAGES_WEATHER["input_schema"] | {"additionalProperties": False}
    messages(
        gateway,
        tools=[MESSAGES_WEATHER],
        tool_choice={"type": "tool", "name": "weather", "disable_parallel_tool_use": True},
        output_config={"format": {"type": "json_schema", "schema": schema}},
        max_tokens=128_000,
    )
    body = upstream.last
    assert (body["tool_choice"]["function"]["name"], body["parallel_tool_calls"]) == (
        "weather",
        False,
    )
    assert (
        body["response_format"]["json_schema"].items() >= {"schema": schema, "strict": True}.items()
    )
    assert 49_000 < body["max_tokens"] < 50_000  # what the listed window has room for


@translated
@pytest.mark.parametrize("stream", [False, True])
def test_a_stop_sequence_is_found_across_deltas(gateway, upstream, model, stream):
    upstream.script(Say("a <b> </block> more", CALLS))
    found = ask(
        gateway, stream, model=model, messages=[say("user", "q")], stop_sequences=["</block>"]
    )
    assert [block.text for block in found.content] == ["a <b> "]
    assert (found.stop_reason, found.stop_sequence) == ("stop_sequence", "</block>")
    assert upstream.last.get("stop") == (["</block>"] if model == "chat" else None)


def test_cached_tokens_are_counted_once(gateway, upstream):
    details = {"prompt_tokens_details": {"cached_tokens": 6, "cache_write_tokens": 2}}
    upstream.script(chat_stream("a", usage=USAGE | details))
    events = payloads(messages(gateway, say("user", "x" * 4000), stream=True))
    assert 1000 < events[0]["message"]["usage"]["input_tokens"] < 1100
    usage = events[-2]["usage"]
    counts = [usage[f"{k}input_tokens"] for k in ("", "cache_read_", "cache_creation_")]
    assert counts == [3, 6, 2]


def test_interleaved_calls_arrive_one_block_at_a_time(gateway, upstream):
    deltas = fragment(0, "a", "f", '{"x":'), fragment(1, "b", "g", '{"y":2}'), "hm"
    upstream.script(chat_stream(*deltas, fragment(0, arguments="1}"), finish="tool_calls"))
    events = payloads(messages(gateway, stream=True))
    indexes = [event["index"] for event in events if "index" in event]
    assert indexes == sorted(indexes) and events[-2]["delta"]["stop_reason"] == "tool_use"
    arguments = {}
    for event in events:
        if "partial_json" in event.get("delta", {}):
            arguments[event["index"]] = (
                arguments.get(event["index"], "") + event["delta"]["partial_json"]
            )
    assert [*map(json.loads, arguments.values())] == [{"x": 1}, {"y": 2}]


def test_a_call_id_that_the_conversation_has_used_is_replaced(gateway, upstream):
    upstream.script(chat_stream(fragment(0, "call_0", "weather", "{}")))
    history = say("user", "q"), say("assistant", used("call_0")), say("user", result("call_0"))
    assert messages(gateway, *history).json()["content"][0]["id"] != "call_0"


@pytest.mark.parametrize("arguments", ['{"cmd": "rm', '{"cmd": "ls"}'])
def test_a_cut_call_is_never_handed_over(gateway, upstream, arguments):
    upstream.default = chat_stream(fragment(0, "a", "f", arguments), finish="length")
    whole = messages(gateway).json()
    assert (whole["content"], whole["stop_reason"]) == ([], "max_tokens")
    events = payloads(messages(gateway, stream=True))
    assert "content_block_stop" not in [event["type"] for event in events]
    assert "}" not in "".join(e.get("delta", {}).get("partial_json", "") for e in events)
    assert events[-2]["delta"]["stop_reason"] == "max_tokens"


def test_a_broken_stream_ends_in_an_error_event(gateway, upstream):
    upstream.script(Send([sse(chunk("a")), 0.05, RESET]))
    events = payloads(messages(gateway, stream=True))
    assert (events[-1]["type"], events[-1]["error"]["type"]) == ("error", "api_error")
    assert "message_stop" not in [event["type"] for event in events]


def test_silence_gets_pings(start, upstream):
    upstream.script(Send([0.7, chat_stream("a")]))
    with claude(gateway := start(server={"heartbeat": 0.2})).messages.stream(
        model="chat", max_tokens=9, messages=[say("user", "q")]
    ) as events:
        assert events.get_final_text() == "a"
    upstream.script(Send([0.7, chat_stream("a")]))
    assert payloads(messages(gateway, stream=True))[0] == {"type": "ping"}


@every_protocol
def test_errors_speak_messages(gateway, upstream, model):
    def failure(reply):
        upstream.script(reply)
        found = messages(gateway, say("user", text("q")), model=model)
        assert found.json()["type"] == "error"
        return found, found.json()["error"]

    reply, found = failure(error(400, "This model's maximum context length is 9 tokens"))
    assert (reply.status_code, found["param"]) == (400, "messages")
    assert found["message"].startswith("prompt is too long")
    reply, found = failure(error(529))
    assert (reply.status_code, found["type"]) == (529, "overloaded_error")
    reply, found = failure(error(500, headers={"x-should-retry": "false"}))
    assert (found["type"], reply.headers["x-should-retry"]) == ("api_error", "false")


def test_x_should_retry_is_obeyed(start, upstream):
    gateway = start(retries={"rounds": 2})
    upstream.script(error(500, headers={"x-should-retry": "false"}))
    assert (messages(gateway).status_code, len(upstream.requests)) == (500, 1)
    upstream.script(error(409, headers={"x-should-retry": "true"}))
    assert (messages(gateway).status_code, len(upstream.requests)) == (200, 3)


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        (
            {"messages": [say("user", "a"), say("user", {"type": "novel"})]},
            "messages[1].content[0].type",
        ),
        ({"messages": [say("user", "a"), say("user", text(7))]}, "messages[1].content"),
        ({"messages": [{"role": "user", "content": 7}]}, "messages[0].content"),
        ({"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, "tools[0]"),
        ({"output_config": {"effort": "great"}}, "output_config.effort"),
        ({"mcp_servers": [{}]}, "mcp_servers"),
        ({"max_tokens": 0}, "max_tokens"),
    ],
)
def test_a_refusal_names_the_clients_own_field(gateway, fields, param):
    reply = messages(gateway, **fields)
    assert (reply.status_code, refusal(reply)[2]) == (400, param)
    assert param in reply.json()["error"]["message"]


def test_failover_crosses_protocols_both_ways(start, upstream):
    models = {"chat": {"fallbacks": ["messages"]}, "messages": {"fallbacks": ["responses"]}}
    gateway = start(models=models)
    upstream.script(error(500), error(529))
    found = ask(gateway, True, model="chat", messages=[say("user", text("q"))])
    assert (found.model, found.content[0].text) == ("responses", "Hello.")


@every_protocol
def test_counting_tokens(gateway, upstream, model):
    upstream.script({"input_tokens": 321})
    history = [say("user", text("x" * 4000), media("image", "image/png", PNG * 9000))]
    counted = claude(gateway).messages.count_tokens(model=model, messages=history).input_tokens
    assert 2000 < counted < 2100 if model == "chat" else counted == 321
    with pytest.raises(anthropic.NotFoundError):
        claude(gateway).messages.count_tokens(model="none", messages=history)

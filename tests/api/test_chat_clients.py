"""`/v1/chat/completions` on every route."""

import json

import openai
import pytest

from tests.support.clients import CHAT_WEATHER, chat, payloads
from tests.support.gateway import PROTOCOLS, refusal
from tests.support.processes import eventually
from tests.support.upstream import Say, Send
from tests.support.wire import (
    PDF,
    PNG,
    block,
    chat_stream,
    data_url,
    fragment,
    native_message,
    native_stream,
    say,
    sse,
)

every_protocol = pytest.mark.parametrize("model", PROTOCOLS)
translated = pytest.mark.parametrize("model", ["messages", "responses"])
CALLS = [("weather", {"city": "Oslo"}), ("weather", {"city": "東京"})]
SIGNED = {"messages": '"signed:ponder"', "responses": '"theirs:ponder"'}
QUESTION = say("user", "Weather?")


def ask(gateway, stream, key="alice", **fields):
    completions = gateway.sdk(key).chat.completions
    if not stream:
        return completions.create(tools=[CHAT_WEATHER], **fields)
    options = {"tools": [CHAT_WEATHER], "stream_options": {"include_usage": True}}
    with completions.stream(**options, **fields) as events:
        return events.get_final_completion()


def forgetful_history(completion):
    """As a client sends it that keeps only the fields that it knows."""
    calls = [
        {
            "id": c.id,
            "type": "function",
            "function": {"name": c.function.name, "arguments": c.function.arguments},
        }
        for c in completion.choices[0].message.tool_calls
    ]
    results = [{"role": "tool", "tool_call_id": call["id"], "content": "ok"} for call in calls]
    return [QUESTION, {"role": "assistant", "content": None, "tool_calls": calls}, *results]


@translated
@pytest.mark.parametrize("stream", [False, True])
def test_a_tool_loop_keeps_its_signed_reasoning(gateway, upstream, model, stream):
    upstream.script(Say("Looking.", CALLS, thought="ponder"), Say("Mild."))
    first = ask(gateway, stream, model=model, messages=[QUESTION])
    [choice] = first.choices
    assert (first.model, choice.finish_reason, choice.message.content) == (
        model,
        "tool_calls",
        "Looking.",
    )
    calls = choice.message.tool_calls
    assert [(call.function.name, json.loads(call.function.arguments)) for call in calls] == CALLS
    history = forgetful_history(first)
    last = ask(gateway, stream, model=model, messages=history)
    assert (last.choices[0].finish_reason, last.usage.total_tokens) == ("stop", 18)
    assert SIGNED[model] in json.dumps(upstream.last)

    ask(gateway, stream, "bob", model=model, messages=history)
    assert "ponder" not in json.dumps(upstream.last)
    for other in set(PROTOCOLS) - {model}:
        history[1]["reasoning_details"] = choice.message.reasoning_details
        ask(gateway, stream, model=other, messages=history)
        assert "ponder" not in json.dumps(upstream.last) and "rg1" not in json.dumps(upstream.last)


def test_kept_reasoning_outlives_its_worker_and_then_expires(start, upstream):
    gateway = start()
    upstream.script(Say(calls=CALLS, thought="ponder"))
    history = forgetful_history(ask(gateway, True, model="messages", messages=[QUESTION]))

    def is_restored():
        chat(gateway, *history, model="messages", reasoning_effort="low").raise_for_status()
        return "ponder" in json.dumps(upstream.last)

    gateway.kill()
    gateway.start()
    assert is_restored() and upstream.last["thinking"]["type"] == "enabled"
    gateway.kill()
    gateway.configure(gateway.config | {"storage": {"reasoning_days": 1e-9, "sweep_interval": 0.1}})
    gateway.start()
    eventually(lambda: not is_restored())
    assert "thinking" not in upstream.last


def test_with_storage_off_the_client_carries_the_reasoning(start, upstream):
    gateway = start(storage={"responses": False})
    upstream.script(Say(calls=CALLS, thought="ponder"))
    first = ask(gateway, True, model="messages", messages=[QUESTION])
    history = forgetful_history(first)
    chat(gateway, *history, model="messages")
    assert "ponder" not in json.dumps(upstream.last)
    history[1]["reasoning_details"] = first.choices[0].message.reasoning_details
    chat(gateway, *history, model="messages")
    assert SIGNED["messages"] in json.dumps(upstream.last)


def test_a_chat_routes_own_signatures_are_restored_and_go_nowhere_else(start, upstream):
    other = {"routes": [{"upstream": "chat", "model": "other"}]}
    gateway = start(upstreams={"chat": {"profile": "gemini"}}, models={"other": other})
    extra = {"google": {"thought_signature": "theirs"}}
    upstream.script(
        chat_stream(fragment(0, "c", "weather", "{}", type="function", extra_content=extra))
    )
    chat(gateway, QUESTION, tools=[CHAT_WEATHER], stream=True)
    call = {"id": "c", "type": "function", "function": {"name": "weather", "arguments": "{}"}}
    result = {"role": "tool", "tool_call_id": "c", "content": "ok"}
    history = [QUESTION, {"role": "assistant", "content": None, "tool_calls": [call]}, result]

    def signature(**fields):
        chat(gateway, *history, **fields).raise_for_status()
        return upstream.last["messages"][1]["tool_calls"][0]["extra_content"]["google"][
            "thought_signature"
        ]

    assert signature() == "theirs"
    assert signature(key="bob") == "skip_thought_signature_validator"
    history[1]["tool_calls"][0]["extra_content"] = extra
    assert signature(model="other") == "skip_thought_signature_validator"


def test_deepseek_gets_its_reasoning_back(start, upstream):
    gateway = start(upstreams={"chat": {"profile": "deepseek"}})
    upstream.script(Say(calls=CALLS, thought="ponder"))
    chat(gateway, *forgetful_history(ask(gateway, False, model="chat", messages=[QUESTION])))
    assert upstream.last["messages"][1]["reasoning_content"] == "ponder"


@translated
def test_nothing_in_a_request_is_lost(gateway, upstream, model):
    image = {"type": "image_url", "image_url": {"url": data_url("image/png", PNG)}}
    pdf = {
        "type": "file",
        "file": {"filename": "a.pdf", "file_data": data_url("application/pdf", PDF)},
    }
    schema = {"name": "out", "schema": CHAT_WEATHER["function"]["parameters"]}
    reply = chat(
        gateway,
        say("system", "zero"),
        say("user", {"type": "text", "text": "one"}, image, pdf),
        say("assistant", "two"),
        say("developer", "three"),
        model=model,
        response_format={"type": "json_schema", "json_schema": schema},
        max_completion_tokens=77,
        seed=1,
    )
    sent = json.dumps(upstream.last)
    places = [sent.index(word) for word in ('"zero"', '"one"', '"two"', "three")]
    assert places == sorted(places) and '"json_schema"' in sent and ": 77" in sent
    assert all(data_url("x", data).partition(",")[2] in sent for data in (PNG, PDF))
    assert reply.headers["x-gateway-dropped"] == "seed"


def test_cached_tokens_are_part_of_the_prompt(gateway, upstream):
    usage = {"input_tokens": 1, "cache_read_input_tokens": 20, "cache_creation_input_tokens": 300}
    upstream.script({"content": [], "stop_reason": "max_tokens", "usage": usage})
    found = chat(gateway, model="messages").json()
    assert (found["usage"]["prompt_tokens"], found["choices"][0]["finish_reason"]) == (
        321,
        "length",
    )
    assert found["usage"]["prompt_tokens_details"] == {
        "cached_tokens": 20,
        "cache_write_tokens": 300,
    }


def test_calls_count_from_zero_and_one_finish_reason_ends_the_stream(gateway, upstream):
    upstream.script(Say("a", CALLS, thought="t"))
    reply = chat(gateway, model="messages", stream=True)
    choices = [event["choices"][0] for event in payloads(reply)]
    indexes = [
        call["index"] for choice in choices for call in choice["delta"].get("tool_calls", [])
    ]
    assert indexes == sorted(indexes) and set(indexes) == {0, 1}
    assert [c["finish_reason"] for c in choices] == [None] * (len(choices) - 1) + ["tool_calls"]
    assert reply.text.endswith("data: [DONE]\n\n")


def test_a_failure_in_mid_stream_reaches_the_client_and_leaves_no_call_to_run(gateway, upstream):
    used = {"type": "tool_use", "id": "t", "name": "weather", "input": {}}
    opening = sse(*block(0, used, {"partial_json": '{"city": "Oslo"}'}))
    overloaded = sse({"type": "error", "error": {"type": "overloaded_error", "message": "busy"}})
    upstream.default = Send([opening, 0.05, overloaded])
    *chunks, last = payloads(chat(gateway, model="messages", stream=True))
    assert "busy" in last["error"]["message"] and '"Oslo\\"}' not in json.dumps(chunks)
    assert not any(chunk["choices"][0]["finish_reason"] for chunk in chunks)
    with pytest.raises(openai.APIError, match="busy"):
        ask(gateway, True, model="messages", messages=[QUESTION])


def test_a_prefill_and_a_temperature_do_not_trouble_a_thinking_model(start, upstream):
    gateway = start(
        models={"chat": {"routes": [{"upstream": "messages", "model": "claude-opus-5-5"}]}}
    )
    reply = chat(gateway, QUESTION, say("assistant", "a"), temperature=0)
    assert (reply.status_code, reply.headers["x-gateway-dropped"]) == (200, "temperature")
    assert upstream.last["messages"][-1]["role"] == "user"


@pytest.mark.parametrize("model", ["chat", "messages"])
def test_cursors_responses_bodies_and_flat_custom_tools(gateway, upstream, model):
    patch = {
        "type": "custom",
        "name": "ApplyPatch",
        "format": {"type": "grammar", "definition": "g: /x/"},
    }
    upstream.default = Say(calls=[("ApplyPatch", {"input": "*** patch"})])
    for fields in ({"messages": [QUESTION]}, {"input": [QUESTION]}):
        body = {"model": model, "tools": [patch], "stream": True, **fields}
        events = payloads(gateway.http.post("/v1/chat/completions", json=body))
        [call] = [c for e in events for c in e["choices"][0]["delta"].get("tool_calls", [])]
        assert call["function"] == {"name": "ApplyPatch", "arguments": "*** patch"}
        assert "g: /x/" in json.dumps(upstream.last)
    answered = {"role": "tool", "tool_call_id": call["id"], "content": "ok"}
    chat(
        gateway,
        QUESTION,
        {"role": "assistant", "tool_calls": [call]},
        answered,
        model=model,
        tools=[patch],
    )
    assert '"input": "*** patch"' in json.dumps(upstream.last).replace('\\":\\', '": ').replace(
        "\\", ""
    )


@every_protocol
def test_an_upload_works_on_every_route(gateway, upstream, model):
    file_id = gateway.upload("a.txt", b"the words").json()["id"]
    reply = chat(gateway, say("user", {"type": "file", "file": {"file_id": file_id}}), model=model)
    assert reply.status_code == 200 and file_id not in json.dumps(upstream.last)


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"n": 2}, "n"),
        ({"functions": []}, "functions"),
        ({"reasoning_effort": "great"}, "reasoning_effort"),
        ({"response_format": {"type": "novel"}}, "response_format.type"),
        ({"tools": [{"type": "function", "function": {}}]}, "tools[0].function.name"),
        (
            {"messages": [QUESTION, say("user", {"type": "video_url", "video_url": "v"})]},
            "messages[1].content",
        ),
    ],
)
def test_a_refusal_names_the_clients_own_field(gateway, fields, param):
    assert refusal(chat(gateway, model="messages", **fields))[::2] == (400, param)


@every_protocol
@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/messages"])
def test_bad_json_is_refused_and_a_lone_surrogate_is_not(gateway, model, path):
    def post(content, extra=b"0"):
        message = b'{"role":"user","content":[{"type":"text","text":"%b"}]}' % content
        body = b'{"model":"%b","x":%b,"messages":[%b]}' % (model.encode(), extra, message)
        return gateway.http.post(path, content=body)

    gateway_errors = post(b"\xff"), post(b'"'), post(b"a", b"[" * 100_000)
    assert {refusal(reply)[:2] for reply in gateway_errors} == {(400, "invalid_json")}
    assert "invalid_json" not in post(b"a\\ud800").text


def test_a_responses_body_cannot_offer_a_tool_whose_calls_chat_cannot_carry(gateway):
    body = {"model": "chat", "input": [QUESTION], "tools": [{"type": "shell"}]}
    refused = gateway.http.post("/v1/chat/completions", json=body)
    assert (refused.status_code, refused.json()["error"]["param"]) == (400, "tools[0].type")


@pytest.mark.parametrize("stream", [False, True])
def test_log_probabilities_come_from_a_responses_route(gateway, upstream, stream):
    other = {"token": "Yo", "logprob": -2.0, "bytes": [89, 111]}
    token = {"token": "Hi", "logprob": -0.5, "bytes": [72, 105], "top_logprobs": [other]}
    message = native_message("Hi")
    message["content"][0]["logprobs"] = [token]
    upstream.script(Send([native_stream(message)]))
    fields = {"model": "responses", "messages": [QUESTION], "logprobs": True, "top_logprobs": 1}
    [choice] = ask(gateway, stream, **fields).choices
    assert [one.to_dict() for one in choice.logprobs.content] == [token]
    assert "message.output_text.logprobs" in upstream.last["include"]
    assert upstream.last["top_logprobs"] == 1


@pytest.mark.parametrize("fields", [{"model": "messages"}, {"model": "responses", "stop": "x"}])
def test_log_probabilities_that_cannot_be_had_are_named(gateway, fields):
    body = {"messages": [QUESTION], "logprobs": True, "top_logprobs": 1, **fields}
    dropped = gateway.http.post("/v1/chat/completions", json=body).headers["x-gateway-dropped"]
    assert {name.strip() for name in dropped.split(",")} == {"logprobs", "top_logprobs"}

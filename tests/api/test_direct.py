"""Messages and Chat clients on a route of their own protocol."""

import json

import anthropic
import openai
import pytest

from tests.support.clients import chat, messages, payloads
from tests.support.gateway import UPSTREAM_KEY, refusal
from tests.support.processes import eventually
from tests.support.upstream import HANG, Say, Send, error
from tests.support.wire import block, chat_stream, chunk, fragment, messages_stream, say, sse

MESSAGES = [say("user", "hi")]
TEXT = 'a "model":"x" and "usage":{} [DONE]'


def test_chat_completions(gateway, upstream):
    create = gateway.sdk().chat.completions.create
    upstream.default = Say(TEXT)
    whole = create(model="chat", messages=MESSAGES)
    assert (whole.model, whole.choices[0].message.content) == ("chat", TEXT)
    assert upstream.last == {"model": "m", "messages": MESSAGES}
    stream = create(model="chat", messages=MESSAGES, stream=True)
    chunks = list(stream)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == TEXT
    assert {chunk.model for chunk in chunks} == {"chat"}
    assert gateway.trace(stream.response)["cost"] == 81e-6
    *_, last = create(
        model="chat", messages=MESSAGES, stream=True, stream_options={"include_usage": True}
    )
    assert last.usage.total_tokens == 18


def test_messages(gateway, upstream):
    client = anthropic.Anthropic(base_url=gateway.url, api_key="alice-secret", max_retries=0)
    options = {
        "model": "messages",
        "messages": [say("user", {"type": "text", "text": "hi"})],
        "max_tokens": 9,
    }
    with client.messages.stream(**options, extra_headers={"anthropic-beta": "x"}) as stream:
        message = stream.get_final_message()
    assert (message.model, message.content[0].text) == ("messages", "Hello.")
    assert (upstream.headers["x-api-key"], upstream.headers["anthropic-beta"]) == (
        UPSTREAM_KEY,
        "x",
    )
    assert gateway.trace(stream.response)["cost"] == 81e-6
    upstream.script(error(429))
    with pytest.raises(anthropic.RateLimitError) as refused:
        client.messages.create(**options)
    assert refused.value.body["type"] == "error"


def test_a_stream_is_the_same_wherever_it_is_cut(gateway, upstream):
    upstream.strict = False
    data = chat_stream("a", TEXT).replace(b"\n", b"\r\n")
    upstream.script(
        Send([piece for n in range(0, len(data), 7) for piece in (data[n : n + 7], 0.001)])
    )
    fields = {"messages": MESSAGES, "stream": True, "stream_options": {"include_usage": True}}
    assert gateway.post(path="/v1/chat/completions", **fields, input=None).content == chat_stream(
        "a", TEXT
    )


def test_failures(gateway, upstream):
    upstream.script(sse(chunk("a")), sse(chunk(""), {"error": {"message": UPSTREAM_KEY}}))
    create = gateway.sdk().chat.completions.create
    with pytest.raises(openai.APIError, match="ended before"):
        list(create(model="chat", messages=MESSAGES, stream=True))
    with pytest.raises(openai.InternalServerError, match="redacted"):
        create(model="chat", messages=MESSAGES, stream=True)
    assert refusal(gateway.post(path="/v1/messages")) == (
        400,
        "missing_required_parameter",
        "messages",
    )
    theirs = [say("user", {"type": "file", "file": {"file_id": "file-theirs"}})]
    assert refusal(gateway.post(path="/v1/chat/completions", messages=theirs))[:2] == (
        404,
        "object_not_found",
    )


def test_unknown_fields_server_tools_and_headers_pass(gateway, upstream):
    upstream.strict = False
    tools = [{"type": "web_search_20250305", "name": "web_search"}]
    history = [*MESSAGES, {"role": "system", "content": "late", "output_config": {"effort": "low"}}]
    used = {"type": "tool_use", "id": "t", "name": "f", "input": {"model": "haiku"}}
    searched = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}
    stream = messages_stream(block(0, searched), block(1, used), stop="tool_use")
    upstream.script(Send([stream], headers={"request-id": "req_1"}))
    fields = {"tools": tools, "novel": [1], "stream": True, "max_tokens": 100}
    reply = messages(gateway, *history, model="messages", **fields)
    assert upstream.last == {"model": "claude-sonnet-4-5", "messages": history, **fields}
    blocks = [event["content_block"] for event in payloads(reply) if "content_block" in event]
    assert (blocks, reply.headers["request-id"]) == ([searched, used], "req_1")


def test_only_the_top_level_model_is_renamed(gateway, upstream):
    call = fragment(0, "c", "f", {"model": "theirs"})
    upstream.script(sse({"model": "theirs"} | chunk(call, "tool_calls")).replace(b": ", b":"))
    [found] = payloads(chat(gateway, stream=True))
    assert found == {"model": "chat"} | chunk(call, "tool_calls")


def test_the_providers_error_keeps_its_words_and_its_id(gateway, upstream):
    words = "context_management: Extra inputs are not permitted"
    upstream.script(error(400, words, {"request-id": "req_2"}, type="invalid_request_error"))
    reply = messages(gateway, model="messages")
    assert reply.json()["error"]["message"].startswith(words)
    assert (reply.status_code, reply.headers["request-id"]) == (400, "req_2")


def test_the_profile_and_the_cache_lifetimes_still_apply(start, upstream):
    upstream.strict = False
    gateway = start(
        upstreams={"chat": {"profile": "mistral"}},
        models={"messages": {"cache_ttls": ["default"]}},
    )
    hour = {"type": "text", "text": "a", "cache_control": {"type": "ephemeral", "ttl": "1h"}}
    result = {"type": "tool_result", "tool_use_id": "t", "content": [hour]}
    used = {"type": "tool_use", "id": "t", "name": "f", "input": {}}
    history = *MESSAGES, say("assistant", used), say("user", result)
    reply = messages(gateway, *history, model="messages", system=[hour], max_tokens=128_000)
    assert "1h" not in json.dumps(upstream.last) and json.dumps(upstream.last).count("ephem") == 2
    assert reply.headers["x-gateway-dropped"] == "cache_control.ttl"
    assert upstream.last["max_tokens"] == 64_000
    reply = chat(gateway, say("user", hour), user="u", top_k=3)
    assert reply.headers["x-gateway-dropped"] == "user, cache_control"
    plain = [say("user", {"type": "text", "text": "a"})]
    assert upstream.last == {"model": "m", "messages": plain, "top_k": 3}


def test_a_history_that_the_route_would_refuse_is_repaired(gateway, upstream):
    used = {"type": "tool_use", "id": "functions.f:0", "name": "f", "input": {}}
    reply = messages(gateway, *MESSAGES, say("assistant", used), *MESSAGES, model="messages")
    assert (reply.status_code, gateway.trace(reply)["repaired"]) == (
        200,
        ["call_id", "missing_result"],
    )


def test_a_length_stop_is_traced_as_one(gateway, upstream):
    upstream.script(chat_stream("a", finish="length"), messages_stream(stop="max_tokens"))
    upstream.strict = False
    for reply in (chat(gateway, stream=True), messages(gateway, model="messages", stream=True)):
        assert gateway.trace(reply)["outcome"] == "incomplete"


def test_a_cut_stream_is_billed_for_its_words_and_an_image_as_an_image(gateway, upstream):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 1_500_000}}
    upstream.strict = False
    upstream.script(Send([sse(chunk("word" * 400)), HANG]))
    body = {"model": "chat", "messages": [say("user", image)], "stream": True}
    with gateway.http.stream("POST", "/v1/chat/completions", json=body) as reply:
        pass
    eventually(lambda: upstream.abandoned)
    usage = gateway.trace(reply)["usage"]
    assert 1000 < usage["input_tokens"] < 1100 and usage["output_tokens"] == 400


def test_an_escaped_name_does_not_hide_another_keys_file(gateway, upstream):
    block = '{"type": "document", "source": {"type": "file", "file\\u005fid": "file_theirs"}}'
    body = f'{{"model": "messages", "messages": [{{"role": "user", "content": [{block}]}}]}}'
    assert refusal(gateway.http.post("/v1/messages", content=body))[1] == "object_not_found"

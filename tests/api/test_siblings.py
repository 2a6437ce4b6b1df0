"""`/v1/chat/completions` and `/v1/messages`."""

import anthropic
import openai
import pytest

from tests.support.gateway import UPSTREAM_KEY, refusal
from tests.support.upstream import Say, Send, error
from tests.support.wire import chat_stream, chunk, say, sse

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
    assert refusal(gateway.post(path="/v1/messages")) == (400, "invalid_value", "model")
    theirs = [say("user", {"type": "file", "file": {"file_id": "file-theirs"}})]
    assert refusal(gateway.post(path="/v1/chat/completions", messages=theirs))[:2] == (
        404,
        "object_not_found",
    )

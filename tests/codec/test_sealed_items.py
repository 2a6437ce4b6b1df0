import pytest

from respgate.codec.refusal import Refusal
from tests.support.checks import events_of
from tests.support.wire import (
    WEATHER,
    block,
    chat_stream,
    fragment,
    messages_stream,
    native_stream,
    result,
    say,
)

CALL = fragment(0, "c", "weather", "{}")
TRIGGER = {"type": "compaction_trigger"}


def replayed(route, stream):
    output = route.read(stream)["output"]
    return route.write(say("user", "q"), *output, result("c"))["messages"][1]


@pytest.mark.parametrize(
    ("profile", "arrives", "returns"),
    [
        ("generic", "reasoning_content", "reasoning_content"),
        ("generic", "reasoning", "reasoning"),
        ("deepseek", "reasoning", "reasoning_content"),
        ("groq", "reasoning_content", "reasoning"),
    ],
)
def test_reasoning_text_returns_in_the_upstreams_spelling(codec, profile, arrives, returns):
    message = replayed(codec("chat", profile), chat_stream({arrives: "hm"}, {arrives: "m"}, CALL))
    assert {key: value for key, value in message.items() if "reasoning" in key} == {returns: "hmm"}


def test_deepseek_always_gets_the_field(codec):
    assert replayed(codec("chat", "deepseek"), chat_stream(CALL))["reasoning_content"] == ""


def test_a_thought_signature_returns_on_its_own_call(codec):
    gemini, extra = codec("chat", "gemini"), {"google": {"thought_signature": "s"}}
    for deltas in (
        [fragment(0, "c", "weather", "{}", extra_content=extra)],
        [CALL, fragment(extra_content=extra)],
    ):
        first, second = replayed(gemini, chat_stream(fragment(1, "b", "f"), *deltas))["tool_calls"]
        assert "extra_content" not in first and second["extra_content"] == extra
    [unsigned] = replayed(gemini, chat_stream(CALL))["tool_calls"]
    assert unsigned["extra_content"]["google"]["thought_signature"].startswith("skip")


def test_openrouter_details_return_whole(codec):
    text, secret = (
        {"type": "reasoning.text", "index": 0},
        {"type": "reasoning.encrypted", "data": "d", "index": 0},
    )
    pieces = text | {"text": "a"}, text | {"text": "b"}, text | {"signature": "s"}, secret
    message = replayed(
        codec("chat", "openrouter"),
        chat_stream(*({"reasoning_details": [p]} for p in pieces), CALL),
    )
    assert message["reasoning_details"] == [text | {"text": "ab", "signature": "s"}, secret]


def test_claude_blocks_return_unchanged_and_in_order(codec):
    blocks = [
        {"type": "thinking", "thinking": "", "signature": "s1"},
        {"type": "redacted_thinking", "data": "d"},
        {"type": "text", "text": "t"},
        {"type": "thinking", "thinking": "hm", "signature": "s2"},
        {"type": "tool_use", "id": "c", "name": "weather", "input": {}},
    ]
    stream = messages_stream(*(block(index, start) for index, start in enumerate(blocks)))
    assert replayed(codec("messages"), stream)["content"] == blocks


def test_native_reasoning_is_sealed_for_the_client_and_opened_for_its_issuer(codec):
    native, item = (
        codec("responses"),
        {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "theirs"},
    )
    assert b"theirs" not in native.stream(native_stream(item))
    [sealed] = native.read(native_stream(item))["output"]
    assert native.write(sealed)["input"] == [item]


@pytest.mark.parametrize(
    "reader",
    [
        {"model": "other"},
        {"keys": [b"x" * 32]},
        {"protocol": "responses"},
        {"protocol": "messages"},
    ],
)
def test_reasoning_from_another_issuer_or_key_is_dropped_and_named(codec, reader):
    output = codec().read(chat_stream({"reasoning": "private"}, "a"))["output"]
    other = codec(**reader)
    assert "private" not in str(other.write(say("user", "q"), *output))
    assert other.dropped == ["input.reasoning"]


def test_compaction(codec):
    chat = codec()
    body = chat.write(say("user", "q"), TRIGGER, tools=[WEATHER])
    assert (
        body["tool_choice"] == "none"
        and body["tools"]
        and "summary" in body["messages"][-1]["content"]
    )
    [summary] = chat.read(
        chat_stream({"reasoning": "x"}, "so far", CALL), say("user", "q"), TRIGGER
    )["output"]
    assert summary["type"] == "compaction" and "so far" not in str(summary)
    for protocol in ("chat", "messages", "responses"):
        sent = str(codec(protocol).write(say("developer", "rules"), say("user", "task"), summary))
        assert sent.index("rules") < sent.index("so far") < sent.index("task")
    token = summary["encrypted_content"]
    for altered in (
        token[:-1],
        token[:30] + "AB"[token[30] == "A"] + token[31:],
        "rg1c" + token[4:],
    ):
        with pytest.raises(Refusal, match="altered"):
            chat.write(summary | {"encrypted_content": altered})


@pytest.mark.parametrize("stream", [chat_stream("half", finish="length"), chat_stream(" ")])
def test_a_cut_or_empty_summary_is_a_failure(codec, stream):
    response = events_of(codec().stream(stream, say("user", "q"), TRIGGER))[-1]["response"]
    assert (response["status"], response["output"]) == ("failed", [])


def test_format_1_opens_after_a_rotation(codec):
    """A released token: this must pass in every later version."""
    item = {
        "type": "compaction",
        "encrypted_content": "rg1s.Uvyd2ch2MCj8cvW0WJFctSkpFETTChK7CkOhEEM_SQatx2AyRcy_bqcUicEDyNo",
    }
    body = codec(keys=[b"n" * 32, b"k" * 32]).write(item)
    assert body["messages"][0]["content"].endswith("kept")


def test_reasoning_that_came_only_as_details_is_sealed_once(codec):
    text, summary = "Hm. " * 1000, {"type": "reasoning.summary", "summary": "So."}
    details = [{"type": "reasoning.text", "text": text}, summary]
    stream = chat_stream({"reasoning_details": details}, CALL)
    deepseek = codec("chat", "deepseek")
    assert len(deepseek.read(stream)["output"][0]["encrypted_content"]) < 2 * len(text)
    message = replayed(deepseek, stream)
    assert (message["reasoning_content"], message["reasoning_details"]) == (text + "So.", details)


def test_reasoning_beyond_the_details_returns_too(codec):
    details = [{"type": "reasoning.text", "text": "a"}]
    stream = chat_stream({"reasoning_details": details}, {"reasoning": "b"}, CALL)
    message = replayed(codec("chat"), stream)
    assert (message["reasoning"], message["reasoning_details"]) == ("ab", details)


@pytest.mark.parametrize("size", [1, 2, 3, 500_000, 500_001, 500_002])
def test_reasoning_of_any_length_returns(codec, size):
    text = ("é\n" + "abcdefg" * size)[:size]
    assert replayed(codec("chat"), chat_stream({"reasoning": text}, CALL))["reasoning"] == text

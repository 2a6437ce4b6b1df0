"""`completed` needs a reason that means it, and no output is lost in silence."""

import json

import pytest

from tests.support.checks import events_of, text_of
from tests.support.wire import (
    WEATHER,
    block,
    chat_stream,
    chunk,
    fragment,
    messages_stream,
    native_message,
    native_stream,
    sse,
)

TEXT = block(0, {"type": "text", "text": "a"})
CALL = fragment(0, "c", "weather", "{}")


def whole(*choices):
    return json.dumps({"choices": [{"finish_reason": "stop"} | one for one in choices]}).encode()


def ending(response):
    return (response["incomplete_details"] or {}).get("reason") or response["status"]


@pytest.mark.parametrize(
    ("reason", "expected"),
    [
        *((reason, "completed") for reason in ("STOP", "eos", "eos_token", "end_turn", "COMPLETE")),
        *(
            (reason, "max_output_tokens")
            for reason in ("MAX_TOKENS", "model_context_window_exceeded")
        ),
        *((reason, "content_filter") for reason in ("sensitive", "SAFETY", "content_filter: SPII")),
        *((reason, "failed") for reason in ("network_error", "repetition", "novel", "tool_use")),
    ],
)
def test_reasons(codec, reason, expected):
    for protocol, reply in (
        ("chat", chat_stream("a", finish=reason)),
        ("chat", whole({"message": {"content": "a"}, "finish_reason": reason})),
        ("messages", messages_stream(TEXT, stop=reason)),
        ("messages", json.dumps({"content": "a", "stop_reason": reason}).encode()),
    ):
        reader = codec(protocol)
        assert ending(reader.read(reply)) == expected
        assert (f"'{reason}'".encode() in (reader.reply.error or b"")) == (expected == "failed")


@pytest.mark.parametrize(
    ("reason", "expected"),
    [("length", "max_output_tokens"), ("error", "failed"), ("MALFORMED_FUNCTION_CALL", "failed")],
)
def test_a_benign_reason_never_hides_a_bad_one(codec, reason, expected):
    assert ending(codec().read(sse(chunk("a", reason)) + chat_stream())) == expected
    routed = whole({"message": {"content": "a"}, "native_finish_reason": reason})
    assert ending(codec().read(routed)) == expected


def test_a_routers_reason_stands_when_the_native_one_is_unknown(codec):
    assert ending(codec().read(whole({"text": "a", "native_finish_reason": "x"}))) == "completed"


def test_messages_needs_a_stop_reason(codec):
    early = sse({"type": "message_start", "message": {"stop_reason": "end_turn"}}, *TEXT)
    for reply in (messages_stream(TEXT, stop=None), b'{"content": []}', early):
        assert ending(codec("messages").read(reply)) == "failed"


def test_every_choice_is_read(codec):
    choices = [{"index": 0, "delta": {"content": "a"}}, {"index": 1, "delta": CALL}]
    for reply in (
        sse({"choices": choices}, "[DONE]"),
        whole({"message": {"content": "a"}}, {"message": CALL}),
    ):
        assert [item["type"] for item in codec().read(reply)["output"]] == [
            "message",
            "function_call",
        ]


@pytest.mark.parametrize(
    "choice",
    [
        {"text": "a"},
        {"delta": {"content": "a"}},
        {"message": {"content": "a"}},
        {"delta": {"content": "a"}, "message": {"content": "a"}, "text": "a"},
        {"message": {"content": ["a"]}},
        {"message": {"content": {"type": "text", "text": "a"}}},
    ],
)
def test_text_is_found_wherever_it_is(codec, choice):
    for reply in (whole(choice), sse(whole(choice).decode())):
        assert text_of(codec().read(reply)) == "a"


@pytest.mark.parametrize(
    "delta",
    [
        {"reasoning_text": "hm"},
        {"thinking": "hm"},
        {"content": [{"type": "thinking", "thinking": "hm"}]},
        {"content": [{"type": "reasoning", "text": "hm"}]},
    ],
)
def test_reasoning_under_other_names(codec, delta):
    response = codec().read(chat_stream(delta, "a"))
    assert (response["output"][0]["summary"][0]["text"], text_of(response)) == ("hm", "a")


@pytest.mark.parametrize(
    ("protocol", "reply", "place"),
    [
        ("chat", whole({"message": {"images": [{"image_url": "u"}]}}), "images"),
        ("chat", chat_stream("a", {"images": [{"image_url": "u"}]}), "images"),
        ("chat", chat_stream({"audio": {"data": "QQ=="}}), "audio"),
        ("chat", chat_stream("a", {"content": [{"type": "image_url"}]}), "image_url"),
        ("chat", chat_stream({"novel": "a"}), "novel"),
        ("chat", chat_stream({"tool_calls": "f()"}), "tool_calls"),
        ("chat", chat_stream({"refusal": {"text": "no"}}), "refusal"),
        ("chat", whole({"output": ["a"]}), "output"),
        ("chat", whole({"message": "a"}), "message"),
        ("messages", messages_stream(TEXT, block(1, {"type": "image"})), "image"),
        ("messages", messages_stream(block(0, {"type": "server_tool_use"})), "server_tool_use"),
        ("messages", messages_stream(block(0, {"type": "text"}, {"type": "novel"})), "novel"),
        ("messages", b'{"completion": "a", "stop_reason": "end_turn"}', "content"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_output_that_cannot_be_delivered_fails_by_name(codec, protocol, reply, place):
    reader = codec(protocol)
    assert ending(reader.read(reply)) == "failed"
    assert f"'{place}'".encode() in reader.reply.error


def test_other_members_and_blocks_do_not_fail_a_reply(codec):
    empty = {"role": "assistant", "content": None, "images": [], "audio": None, "novel": ""}
    [message] = codec().read(chat_stream(empty))["output"]
    assert (message["status"], message["content"][0]["text"]) == ("completed", "")
    assert ending(codec().read(chat_stream({"novel": "x"}, "a"))) == "completed"
    search = block(1, {"type": "server_tool_use"}, {"partial_json": '{"q":1}'})
    assert ending(codec("messages").read(messages_stream(search, TEXT))) == "completed"


@pytest.mark.parametrize(
    "padding",
    [sse("null"), sse("{}"), sse("ping"), sse({"type": "ping"}), b"event: ping\ndata: 17\n\n"],
)
def test_padding_is_skipped(codec, padding):
    streams = {
        "chat": chat_stream("a"),
        "messages": messages_stream(TEXT),
        "responses": native_stream(native_message("a")),
    }
    for protocol, stream in streams.items():
        padded = padding + stream.replace(b"\n\n", b"\n\n" + padding)
        plain, found = (events_of(codec(protocol).stream(one)) for one in (stream, padded))
        assert [event["type"] for event in found] == [event["type"] for event in plain]


@pytest.mark.parametrize(
    ("deltas", "expected"),
    [
        ([], ["final_answer"]),
        (["a"], ["final_answer"]),
        (["a", CALL], ["commentary", "function_call"]),
        (["a", {"reasoning": "hm"}], ["final_answer", "reasoning"]),
        (["a", {"reasoning": "hm"}, CALL], ["commentary", "reasoning", "function_call"]),
        (
            ["a", fragment(0, "c", "weather", extra_content={"signature": "s"})],
            ["commentary", "reasoning", "function_call"],
        ),
    ],
)
def test_a_message_is_commentary_when_a_call_follows(codec, deltas, expected):
    output = codec().read(chat_stream(*deltas), tools=[WEATHER])["output"]
    assert [item.get("phase", item["type"]) for item in output] == expected


def test_thinking_blocks_between_text_and_a_call_stay_apart(codec):
    thoughts = (block(n, {"type": "thinking", "thinking": f"t{n}"}) for n in (1, 2))
    use = block(3, {"type": "tool_use", "id": "c", "name": "weather"})
    stream = messages_stream(TEXT, *thoughts, use)
    message, *reasoning, _ = codec("messages").read(stream, tools=[WEATHER])["output"]
    assert message["phase"] == "commentary"
    assert [item["summary"][0]["text"] for item in reasoning] == ["t1", "t2"]


@pytest.mark.parametrize("escaped", [True, False])
def test_sizes_do_not_depend_on_escapes(codec, escaped):
    def dump(value):
        text = json.dumps(value, ensure_ascii=escaped)
        return text.replace("/", "\\/") if escaped else text

    text, reader = "応答é😀/\\u\n" * 100, codec()
    request = {"model": "m", "input": text}
    plain_size = len(json.dumps(request, ensure_ascii=False).encode())
    assert reader.engine.parse(dump(request).encode()).estimate == plain_size // 4 + 1
    reader.stream(sse(dump(chunk(text))))
    assert reader.reply.outcome().output_bytes == len(text.encode())

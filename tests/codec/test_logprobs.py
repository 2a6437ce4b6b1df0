"""Log probabilities from Chat upstreams."""

import json
import time

import pydantic
import pytest
from openai.types.responses import ResponseStreamEvent

from respgate.codec.refusal import Refusal
from tests.support.checks import check_stream, events_of
from tests.support.wire import WEATHER, chat_stream, chunk, fragment, sse

ASKED = {"include": ["message.output_text.logprobs"]}
EVENT = pydantic.TypeAdapter(ResponseStreamEvent)
CALL = fragment(0, "c", "weather", '{"city": "Paris"}')


def token(text, **more):
    return {"token": text, "logprob": -0.5, "bytes": [*text.encode()], "top_logprobs": []} | more


def step(delta, *tokens):
    event = chunk(delta)
    entries = [token(one) if isinstance(one, str) else one for one in tokens]
    event["choices"][0]["logprobs"] = {"content": entries}
    return event


def whole(message, *tokens):
    [choice] = step(message, *tokens)["choices"]
    choice |= {"message": choice.pop("delta"), "finish_reason": "stop"}
    return json.dumps({"choices": [choice]}).encode()


def streamed(*steps):
    return sse(*steps) + chat_stream()


def logprobs_of(route, reply, **fields):
    """Those of the one message, on which its deltas and its closing events must agree."""
    sent = route.stream(reply, **ASKED, **fields)
    [message] = [item for item in check_stream(sent)["output"] if item["type"] == "message"]
    events = [event for event in events_of(sent) if event["type"].startswith("response.output_t")]
    *deltas, done = (EVENT.validate_python(event) and event["logprobs"] for event in events)
    assert [one for delta in deltas for one in delta] == done == message["content"][0]["logprobs"]
    return done


@pytest.mark.parametrize(
    ("fields", "sent"),
    [
        (ASKED, {"logprobs": True}),
        ({"top_logprobs": 20}, {"logprobs": True, "top_logprobs": 20}),
        ({"top_logprobs": 0}, {}),
    ],
)
def test_what_the_upstream_is_asked(codec, fields, sent):
    chat = codec()
    assert {k: v for k, v in chat.write(**fields).items() if "logprobs" in k} == sent
    assert chat.dropped == []


@pytest.mark.parametrize("top", [-1, 21])
def test_a_count_out_of_range_is_refused(codec, top):
    with pytest.raises(Refusal, match="'top_logprobs' must be from 0 to 20"):
        codec().write(top_logprobs=top)


@pytest.mark.parametrize(
    ("route", "fields"),
    [
        (("messages",), {}),
        (("chat", "groq"), {}),
        (("chat", "openai", "gpt-5.2"), {"reasoning": {"effort": "low"}}),
        (("chat", "llama.cpp"), {"tools": [WEATHER]}),
    ],
)
def test_a_route_without_them_names_them_as_dropped(codec, route, fields):
    upstream = codec(*route)
    assert "logprobs" not in str(upstream.write(**ASKED, top_logprobs=2, **fields))
    assert upstream.dropped == ["top_logprobs", "include.logprobs"]


def test_odd_values_become_valid_ones(codec):
    others = [token("a", logprob=None), None, {"token": "b", "logprob": -2}, token("c")]
    odd = token("Hi", logprob=float("-inf"), bytes=None, id=7, top_logprobs=others)
    reply = streamed(step("Hi", odd), step("!", token("!", top_logprobs=None)))
    assert logprobs_of(codec(), reply, top_logprobs=2) == [
        {
            "token": "Hi",
            "logprob": -9999,
            "bytes": [],
            "top_logprobs": [
                {"token": "a", "logprob": -9999, "bytes": [97]},
                {"token": "b", "logprob": -2, "bytes": []},
            ],
        },
        token("!"),
    ]


CASES = {
    "a character in two tokens": (
        streamed(step("", token("\\xc3", bytes=[195])), step("é", token("\\xa9", bytes=[169]))),
        ["\\xc3", "\\xa9"],
    ),
    "tokens ahead of the text": (
        streamed(step("H", "Hello"), step("e", " a", " there"), step("llo a there")),
        ["Hello", " a", " there"],
    ),
    "tokens after the text": (streamed(step("a"), step(" b"), step({}, "a", " b")), ["a", " b"]),
    "tokens that do not spell the text": (
        whole("a b", token("id:1", bytes=None), token("id:2", bytes=None)),
        ["id:1", "id:2"],
    ),
    "streamed reasoning, a call and an end": (
        streamed(
            step({"reasoning_content": "n"}, "<think>", "n"),
            step("", "</think>"),
            step("n", "n"),
            step(CALL, "<tool_call>", "n"),
            step("", "<|im_end|>"),
        ),
        ["n"],
    ),
    "whole, with reasoning that quotes the answer": (
        whole(
            {"reasoning_content": "So d", "content": "d"},
            *("<think>", "So", " d", "</think>", "\n\n", "d", "<|im_end|>"),
        ),
        ["d"],
    ),
    "whole, with a call that quotes the answer": (
        whole({"content": "Paris", **CALL}, "Par", "is", "<tool_call>", "Paris", "</tool_call>"),
        ["Par", "is"],
    ),
    "text that ends in a tag": (whole("a<br>", "a", "<br>", ""), ["a", "<br>"]),
    "think tags": (
        streamed(*(step(one, one) for one in ("<th", "ink>", "k", "</", "think>", "\n", "k", "!"))),
        ["k", "!"],
    ),
    "think tags, whole": (whole("<think>k</think> k", "<think>", "k", "</think>", " k"), [" k"]),
    "what only looks like a think tag": (streamed(step("<", "<"), step("b", "b")), ["<", "b"]),
}


@pytest.mark.parametrize("case", CASES)
def test_only_the_tokens_of_output_text_are_given(codec, case):
    reply, expected = CASES[case]
    found = logprobs_of(codec("chat", "generic", "qwq"), reply, tools=[WEATHER])
    assert [one["token"] for one in found] == expected


def test_none_are_given_unasked(codec):
    [message] = codec().read(streamed(step("a", "a")))["output"]
    assert message["content"][0]["logprobs"] == []


def test_they_count_as_memory_while_they_wait_and_once_they_are_sent(codec):
    chat = codec()
    chat.write(**ASKED)
    chat.reply.feed(sse(*[step("a", "a")] * 100), False)
    assert chat.reply.size().other > 100 * len(json.dumps(token("a"), separators=(",", ":")))


def test_many_parts_of_one_message_take_linear_time(codec):
    count, started = 30_000, time.process_time()
    reply = whole({"content": ["ab"] * count}, *["ab"] * count)
    events = events_of(codec().stream(reply, **ASKED))
    assert len(events[-1]["response"]["output"][0]["content"][0]["logprobs"]) == count
    assert time.process_time() - started < 20

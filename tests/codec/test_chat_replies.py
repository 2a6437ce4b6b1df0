import json

import pytest

from tests.support.checks import events_of, text_of
from tests.support.wire import USAGE, chat_stream, chunk, fragment, sse


def calls(response):
    return [
        (item["name"], item["arguments"])
        for item in response["output"]
        if item["type"] == "function_call"
    ]


def done_items(stream):
    return [
        event["item"] for event in events_of(stream) if event["type"] == "response.output_item.done"
    ]


def test_items_come_in_order_under_their_own_prefixes(codec):
    response = codec().read(chat_stream({"reasoning": "hm"}, "a", "b", fragment(0, "c", "f")))
    assert [item["id"].split("_")[0] for item in response["output"]] == ["rs", "msg", "fc"]
    assert (text_of(response), calls(response)) == ("ab", [("f", "{}")])


def test_silence_is_one_empty_message(codec):
    [message] = codec().read(chat_stream())["output"]
    assert message["content"][0]["text"] == ""


@pytest.mark.parametrize(
    "deltas",
    [
        [fragment(None, "a", "f", '{"x":1}'), fragment(None, "b", "g", "{}")],
        [fragment(0, "a", "f", '{"x":1}'), fragment(0, "b", "g", "{}")],
        [fragment(0, "", "f", '{"x":1}'), fragment(0, "", "g", "{}")],
        [fragment(0, "a", "f", '{"x":1}'), fragment(1, "a", "g", "{}")],
        [fragment(0, "a", "f", '{"x"'), fragment(1, "b", "g", "{}"), fragment(0, "", "", ":1}")],
        [fragment(0, "a", None, '{"x"'), fragment(0, "a", "f", ":1}"), fragment(1, None, "g")],
        [fragment(0, "a", "f", {"x": 1}), fragment(1, "b", "g", "{"), fragment(1, "c", None, "}")],
    ],
    ids=[
        "no index",
        "stuck index",
        "no ids",
        "one id",
        "interleaved",
        "late name",
        "new id each time",
    ],
)
def test_parallel_calls_stay_apart(codec, deltas):
    response = codec().read(chat_stream(*deltas))
    assert calls(response) == [("f", '{"x":1}'), ("g", "{}")]
    assert len({item["call_id"] for item in response["output"]} - {""}) == 2


@pytest.mark.parametrize("finish", ["length", "tool_calls", "stop"])
def test_a_cut_call_is_never_done(codec, finish):
    stream = chat_stream(
        fragment(0, "a", "f", "{}"), fragment(1, "b", "g", '{"x": "}'), finish=finish
    )
    assert codec().read(stream)["incomplete_details"] == {"reason": "max_output_tokens"}
    assert [item["name"] for item in done_items(codec().stream(stream))] == ["f"]


def test_a_malformed_call_is_passed_on_for_the_model_to_hear_about(codec):
    assert codec().read(chat_stream(fragment(0, "a", "f", "{bad}")))["status"] == "completed"


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        (sse(chunk({}, "stop")), "completed"),
        (sse("[DONE]"), "completed"),
        (sse(chunk({}, "stop")).rstrip(), "completed"),
        (sse(chunk({}, "content_filter")), "incomplete"),
        (b"", "failed"),
        (b'data: {"choices', "failed"),
        (sse("garbage", "[DONE]"), "failed"),
        (sse({"choices": [], "error": {"message": "x"}}, "[DONE]"), "failed"),
        (sse(chunk({}, "stop"), {"error": "late"}), "failed"),
        (b"event: error\ndata: down\n\n", "failed"),
    ],
)
def test_the_status_is_the_truth(codec, ending, status):
    stream = sse(chunk(fragment(0, "a", "f", "{}"))) + ending
    assert codec().read(stream)["status"] == status
    assert len(done_items(codec().stream(stream))) == (status == "completed")


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
def test_framing(codec, newline):
    event = json.dumps(chunk("応答"), ensure_ascii=False, indent=1).replace("\n", "\ndata:")
    stream = f"\ufeff: hello\n\nid: 1\ndata:{event}\n\n".encode() + chat_stream("x" * 2_000_000)
    stream = stream.replace(b"\n", newline)
    reads = [*(stream[n : n + 1] for n in range(400)), stream[400:]]
    assert text_of(codec().read(reads)) == "応答" + "x" * 2_000_000


def test_a_surrogate_pair_split_across_deltas_arrives_whole(codec):
    deltas = (
        "a\ud83d",
        "\ude00b",
        fragment(0, "c", "f", '{"e":"\ud83d'),
        fragment(arguments='\ude00"}'),
    )
    response = codec().read(chat_stream(*deltas))
    assert (text_of(response), calls(response)) == ("a😀b", [("f", '{"e":"😀"}')])


def test_think_tags_are_parsed_only_for_models_that_write_them(codec):
    text = "\n<think>a<b</think>\n\nuse <think>"
    reasoning, message = codec(model="MiniMax-M2").read(chat_stream(*text))["output"]
    assert (reasoning["summary"][0]["text"], message["content"][0]["text"]) == (
        "a<b",
        "use <think>",
    )
    assert text_of(codec().read(chat_stream(*text))) == text


@pytest.mark.parametrize(
    ("usage", "expected"),
    [
        (USAGE | {"prompt_cache_hit_tokens": 4}, (11, 4, 7, 0)),
        (USAGE | {"cached_tokens": 5}, (11, 5, 7, 0)),
        (USAGE | {"total_tokens": 28}, (11, 0, 17, 10)),
        (None, (0, 0, 0, 0)),
    ],
)
def test_usage(codec, usage, expected):
    found = codec().read(chat_stream("a", usage=usage))["usage"]
    cached, reasoning = (
        found["input_tokens_details"]["cached_tokens"],
        found["output_tokens_details"]["reasoning_tokens"],
    )
    assert (found["input_tokens"], cached, found["output_tokens"], reasoning) == expected


def test_refusals_and_citations_are_kept(codec):
    cited = {"url": "https://example.com", "title": "t", "start_index": 0, "end_index": 1}
    text, refused = codec().read(
        chat_stream("a", {"annotations": [{"url_citation": cited}]}, {"refusal": "no"})
    )["output"]
    assert text["content"][0]["annotations"] == [{"type": "url_citation", **cited}]
    assert refused["content"] == [{"type": "refusal", "refusal": "no"}]


def _alike(*contents):
    return b"".join(
        b'data: {"choices":[{"delta":{"content":%b}}],"id":"c"}\n\n' % c for c in contents
    )


@pytest.mark.parametrize(
    ("odd", "text"),
    [
        (rb'"\u00e9\n\""', 'é\n"'),
        (b'""', ""),
        (b'"%b"' % (b"x" * 2000), "x" * 2000),
        (b'"lost","content":"x"', "x"),
        (b' "x" ', "x"),
        (b"null", ""),
        (b'"\xff"', "\ufffd"),
        (rb'"\udc00"', "\ufffd"),
    ],
)
def test_a_chunk_that_departs_from_a_run_of_like_ones_is_read_as_itself(codec, odd, text):
    run = b'"a"', b'"bb"', b'"c"'
    response = codec().read(_alike(*run, odd, *run) + sse(chunk({}, "stop"), "[DONE]"))
    assert text_of(response) == f"abbc{text}abbc"


@pytest.mark.parametrize("odd", [b'"', b'"a"b"', rb'"\x"', b'"a\tb"', b""])
def test_a_malformed_chunk_in_a_run_of_like_ones_fails_the_reply(codec, odd):
    response = codec().read(_alike(b'"a"', b'"b"', odd) + sse(chunk({}, "stop"), "[DONE]"))
    assert (response["status"], text_of(response)) == ("failed", "ab")

import pytest

from tests.support.wire import USAGE, chat_stream, chunk, native_stream, sse

CLAUDE = {"cache_read_input_tokens": 60, "cache_creation_input_tokens": 30}


def counts(response):
    """Input, cached, cache writes, output, reasoning."""
    usage = response["usage"]
    details = usage["input_tokens_details"]
    assert usage["total_tokens"] == usage["input_tokens"] + usage["output_tokens"]
    return (
        usage["input_tokens"],
        details["cached_tokens"],
        details["cache_write_tokens"],
        usage["output_tokens"],
        usage["output_tokens_details"]["reasoning_tokens"],
    )


@pytest.mark.parametrize(
    ("usage", "expected"),
    [
        ({"prompt_tokens": 100, "completion_tokens": 7, **CLAUDE}, (100, 60, 30, 7, 0)),
        ({"prompt_tokens": 10, "completion_tokens": 7, **CLAUDE}, (100, 60, 30, 7, 0)),
        (
            {"prompt_tokens": 200, "completion_tokens": 7, "total_tokens": 297, **CLAUDE},
            (290, 60, 30, 7, 0),
        ),
        (USAGE | {"prompt_tokens_details": {"cache_creation_input_tokens": 4}}, (11, 0, 4, 7, 0)),
        (USAGE | {"num_cached_tokens": 4, "reasoning_tokens": 2}, (11, 4, 0, 7, 2)),
        ({"input_tokens": 11, "output_tokens": 7}, (11, 0, 0, 7, 0)),
        ({"prompt_tokens": 11.0, "completion_tokens": 7.0}, (11, 0, 0, 7, 0)),
        ({"prompt_tokens": 11, "total_tokens": 18}, (11, 0, 0, 7, 0)),
        ({"completion_tokens": 7, "total_tokens": 18}, (11, 0, 0, 7, 0)),
    ],
)
def test_chat_usage_in_any_spelling(codec, usage, expected):
    assert counts(codec().read(chat_stream("a", usage=usage))) == expected


def test_chat_usage_in_two_reports(codec):
    first = chunk("a") | {"usage": {"prompt_tokens": 11, "cached_tokens": 3}}
    stream = sse(first) + chat_stream(usage={"prompt_tokens": 0, "completion_tokens": 7})
    assert counts(codec().read(stream)) == (11, 3, 0, 7, 0)


@pytest.mark.parametrize(
    ("start", "end", "expected"),
    [
        (
            {"input_tokens": 1024},
            {"input_tokens": 0, "cache_read_input_tokens": 1024},
            (1024, 1024),
        ),
        ({"input_tokens": 100}, {"input_tokens": 10, **CLAUDE}, (100, 60)),
        ({"input_tokens": 10, **CLAUDE}, {"input_tokens": 0, **CLAUDE}, (100, 60)),
        ({"input_tokens": 10, **CLAUDE}, dict.fromkeys(("input_tokens", *CLAUDE), 0), (100, 60)),
        ({"input_tokens": 10, **CLAUDE}, {"input_tokens": None}, (100, 60)),
        ({"input_tokens": 0}, {"input_tokens": 10, **CLAUDE}, (100, 60)),
    ],
)
def test_messages_usage_counts_each_token_once(codec, start, end, expected):
    stream = sse(
        {"type": "message_start", "message": {"usage": start}},
        {
            "type": "message_delta",
            "delta": {"stop_reason": "end_turn"},
            "usage": end | {"output_tokens": 7},
        },
        {"type": "message_stop"},
    )
    assert counts(codec("messages").read(stream))[:2] == expected


def test_a_native_reply_keeps_its_cache_lifetimes_and_its_cost(codec):
    lifetimes = {"ttl_30m_tokens": 1, "ttl_12h_tokens": 4}
    details = {"cached_tokens": 2, "cache_write_tokens": 5, "cache_write_tokens_details": lifetimes}
    usage = {"input_tokens": 11, "input_tokens_details": details, "output_tokens": 7, "cost": 0.5}
    found = codec("responses").read(native_stream(usage=usage))["usage"]
    assert (found["input_tokens_details"], found["cost"]) == (details, 0.5)

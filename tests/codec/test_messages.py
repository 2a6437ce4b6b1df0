import pytest

from respgate.codec.refusal import Refusal
from tests.support.wire import (
    CITY,
    IMAGE,
    PDF,
    WEATHER,
    block,
    call,
    data_url,
    messages_stream,
    result,
    say,
    sse,
    text_part,
)

MARK = {"type": "ephemeral"}
HIGH = {"reasoning": {"effort": "high"}}
ADAPTIVE = {"type": "adaptive", "display": "summarized"}
BOUND = ADAPTIVE | {"block_binding": {"prefix_mismatch_behavior": "drop_block"}}


@pytest.fixture
def claude(codec):
    return lambda model="sonnet-4-5": codec("messages", "anthropic", f"claude-{model}")


def marked(body):
    blocks = [
        *body.get("system", []),
        *(b for message in body["messages"] for b in message["content"]),
    ]
    return [b.get("text") or b["tool_use_id"] for b in blocks if "cache_control" in b]


def test_a_tool_loop(claude):
    pdf = {"type": "input_file", "filename": "a.pdf", "file_data": data_url("application/pdf", PDF)}
    body = claude().write(
        *(say("user", pdf, text_part(" ")), say("assistant", ""), call("a", arguments='{"n": 1}')),
        *(say("developer", "note"), result("a", [IMAGE])),
        tools=[WEATHER],
        tool_choice="required",
        parallel_tool_calls=False,
    )
    opening, calling, answer = (message["content"] for message in body["messages"])
    assert [(b["type"], b["source"]["media_type"]) for b in opening] == [
        ("document", "application/pdf")
    ]
    assert calling == [{"type": "tool_use", "id": "a", "name": "weather", "input": {"n": 1}}]
    assert answer[0]["content"][0]["source"]["data"] == IMAGE["image_url"].partition(",")[2]
    assert answer[1]["text"] == "<system_message>\nnote\n</system_message>"
    assert body["tools"][0]["input_schema"] == CITY and body["max_tokens"] == 64000
    assert body["tool_choice"] == {"type": "any", "disable_parallel_tool_use": True}


def test_breakpoints_are_placed_only_where_a_conversation_goes_on(claude):
    items = say("user", "1"), say("assistant", "a"), say("user", "2"), call("c"), result("c")
    assert marked(claude().write(*items, instructions="s")) == ["s", "2", "c"]
    assert marked(claude().write(instructions="s")) == []
    assert marked(claude().write(instructions="s", prompt_cache_key="k")) == ["s", "hi"]


def test_the_clients_markers_win_and_are_capped(claude):
    route = claude()
    parts = [text_part(str(n), cache_control=MARK | {"ttl": "1h"}) for n in range(4)]
    body = route.write(
        say("user", *parts),
        call("c"),
        result("c", [text_part("r", cache_control=MARK)]),
        instructions="s",
    )
    assert (marked(body), route.dropped) == (["1", "2", "3", "c"], ["cache_control"])
    with pytest.raises(Refusal, match="TTL"):
        route.write(say("user", text_part("a", cache_control=MARK | {"ttl": "2h"})))


@pytest.mark.parametrize(
    ("model", "fields", "expected"),
    [
        (
            "haiku-4-5-20251001",
            HIGH | {"temperature": 0},
            {"thinking": {"type": "enabled", "budget_tokens": 16384}},
        ),
        (
            "sonnet-4-20250514",
            HIGH | {"max_output_tokens": 2000},
            {"thinking": {"type": "enabled", "budget_tokens": 1500}},
        ),
        (
            "sonnet-4-5",
            HIGH | {"tools": [WEATHER], "tool_choice": "required"},
            {"tool_choice": {"type": "any"}},
        ),
        ("sonnet-4-5", {"temperature": 1.5, "top_p": 0.5}, {"temperature": 1}),
        (
            "opus-4-6",
            {"reasoning": {"effort": "xhigh"}},
            {"thinking": ADAPTIVE, "output_config": {"effort": "max"}},
        ),
        ("opus-4-7", {"temperature": 0}, {}),
        ("haiku-5-5", {"reasoning": {"effort": "none"}}, {"thinking": {"type": "disabled"}}),
        ("sonnet-5-5", {"reasoning": {"effort": "none"}}, {"thinking": {"type": "between_tools"}}),
        ("sonnet-9", {"tools": [WEATHER], "tool_choice": "required"}, {"thinking": BOUND}),
        (
            "novel-7",
            {"reasoning": {"effort": "none"}},
            {"thinking": BOUND, "output_config": {"effort": "low"}},
        ),
    ],
)
def test_each_family_gets_controls_that_it_accepts(claude, model, fields, expected):
    body = claude(model).write(**fields)
    controls = ("thinking", "output_config", "temperature", "top_p", "tool_choice")
    assert {name: body[name] for name in controls if name in body} == expected


def test_a_trailing_assistant_is_closed_only_where_prefill_is_refused(claude):
    items = say("user", "q"), say("assistant", "a")
    assert claude().write(*items)["messages"][-1]["role"] == "assistant"
    assert claude("opus-4-7").write(*items)["messages"][-1]["role"] == "user"


def test_structured_output(claude):
    text = {"format": {"type": "json_schema", "name": "out", "schema": CITY}}
    closed = CITY | {"additionalProperties": False}
    assert claude().write(text=text)["output_config"] == {
        "format": {"type": "json_schema", "schema": closed}
    }
    assert '"city"' in claude("3-7-sonnet").write(text=text)["system"][0]["text"]


def test_audio_is_refused(claude):
    with pytest.raises(Refusal, match="audio"):
        claude().write(
            say("user", {"type": "input_audio", "audio_url": "data:audio/wav;base64,QQ=="})
        )


@pytest.mark.parametrize(
    ("stop", "status", "reason"),
    [
        ("tool_use", "completed", None),
        ("max_tokens", "incomplete", {"reason": "max_output_tokens"}),
        ("refusal", "incomplete", {"reason": "content_filter"}),
        ("schema_enforcement_failed", "failed", None),
    ],
)
def test_stop_reasons(claude, stop, status, reason):
    stream = messages_stream(block(0, {"type": "tool_use", "id": "c", "name": "f"}), stop=stop)
    response = claude().read(stream)
    assert (response["status"], response["incomplete_details"]) == (status, reason)
    assert (response["output"][0]["status"] == "completed") == (status == "completed")


def test_usage_counts_the_cache_and_is_never_summed(claude):
    usage = {
        "input_tokens": 1,
        "cache_read_input_tokens": 20,
        "cache_creation_input_tokens": 300,
        "output_tokens": 5,
    }
    final = usage | {"output_tokens": 9, "output_tokens_details": {"thinking_tokens": 4}}
    stream = sse(
        {"type": "message_start", "message": {"usage": usage}},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": final},
    )
    assert claude().read(stream)["usage"] == {
        "input_tokens": 321,
        "input_tokens_details": {"cached_tokens": 20, "cache_write_tokens": 300},
        "output_tokens": 9,
        "output_tokens_details": {"reasoning_tokens": 4},
        "total_tokens": 330,
    }


def test_an_error_event_fails_the_response(claude):
    stream = sse(
        *block(0, {"type": "text", "text": "a"}),
        {"type": "error", "error": {"type": "overloaded_error"}},
    )
    assert claude().read(stream)["status"] == "failed"

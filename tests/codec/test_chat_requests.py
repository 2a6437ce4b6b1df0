import json

import pytest

from respgate.codec.refusal import Refusal
from tests.support.wire import CITY, IMAGE, PDF, WEATHER, call, data_url, result, say, text_part


def outline(body):
    return [(message["role"], message["content"]) for message in body["messages"]]


def test_leading_system_text_is_one_message_and_later_text_stays_put(codec):
    items = (
        say("developer", "b"),
        say("system", text_part("c")),
        say("other", "d"),
        say("developer", "e"),
    )
    assert outline(codec().write(*items, instructions="a")) == [
        ("system", "a\n\nb\n\nc"),
        ("user", "d"),
        ("system", "e"),
    ]
    tagged = codec("chat", "vllm").write(*items)
    assert outline(tagged)[-1] == ("user", "<system_message>\ne\n</system_message>")


def test_a_split_turn_is_one_message_with_its_results_next(codec):
    body = codec().write(
        *(say("user", "q"), say("assistant", "one"), call("a"), say("assistant", "two"), call("b")),
        *(say("developer", "note"), result("b", "B"), result("a", "A")),
    )
    assert outline(body)[1:] == [
        ("assistant", "one\ntwo"),
        ("tool", "A"),
        ("tool", "B"),
        ("system", "note"),
    ]
    assert [made["id"] for made in body["messages"][1]["tool_calls"]] == ["a", "b"]


def test_orphans_are_repaired_and_named(codec):
    chat = codec()
    body = chat.write(result("x", "stray"), call("a"), say("user", "q"))
    assert [role for role, _ in outline(body)] == ["user", "assistant", "tool", "user"]
    assert outline(body)[0][1].endswith("stray") and outline(body)[2][1].startswith("aborted")
    assert chat.repaired == ["stray_result", "missing_result"]


@pytest.mark.parametrize(
    ("given", "sent"), [("", "{}"), ("{bad", "{}"), ("[1]", "{}"), ('{"b": 1, "a": 2}',) * 2]
)
def test_arguments_are_always_an_object(codec, given, sent):
    body = codec().write(call("a", arguments=given), result("a"))
    assert body["messages"][0]["tool_calls"][0]["function"]["arguments"] == sent


def test_repeated_ids_pair_in_order_and_a_second_result_joins_the_first(codec):
    body = codec().write(
        call("f:0"), result("f:0", "1"), result("f:0", "2"), call("f:0"), result("f:0", "3")
    )
    first, second = (message for message in body["messages"] if message["role"] == "tool")
    assert (first["tool_call_id"], first["content"], second["content"]) == ("f:0", "1\n2", "3")
    assert second["tool_call_id"] == body["messages"][2]["tool_calls"][0]["id"] != "f:0"


def test_images_in_results_follow_all_the_results(codec):
    body = codec().write(call("a"), call("b"), result("a", [text_part("see"), IMAGE]), result("b"))
    assert [role for role, _ in outline(body)] == ["assistant", "tool", "tool", "user"]
    assert outline(body)[3][1][1] == {"type": "image_url", "image_url": {"url": IMAGE["image_url"]}}


def test_media_parts(codec):
    pdf = data_url("application/pdf", PDF)
    parts = (
        IMAGE | {"detail": "low"},
        {"type": "input_file", "filename": "a.pdf", "file_data": pdf},
        {"type": "input_audio", "audio_url": "data:audio/mpeg;base64,QQ=="},
        {"type": "input_video", "video_url": "https://example.com/v.mp4"},
    )
    assert outline(codec().write(say("user", *parts)))[0][1] == [
        {"type": "image_url", "image_url": {"url": IMAGE["image_url"], "detail": "low"}},
        {"type": "file", "file": {"filename": "a.pdf", "file_data": pdf}},
        {"type": "input_audio", "input_audio": {"data": "QQ==", "format": "mp3"}},
        {"type": "video_url", "video_url": {"url": "https://example.com/v.mp4"}},
    ]


def test_options_pass_in_the_upstreams_spelling(codec):
    chat = codec()
    same = {
        "temperature": 0.5,
        "top_p": 0.9,
        "user": "u",
        "prompt_cache_key": "k",
        "presence_penalty": 1,
    }
    wanted = {"type": "json_schema", "name": "out", "strict": True, "schema": CITY}
    body = chat.write(
        **same,
        max_output_tokens=9,
        reasoning={"effort": "high"},
        text={"format": wanted, "verbosity": "low"},
        max_tool_calls=2,
        instructions=None,
        surprise=1,
    )
    assert body == same | {
        "model": "m",
        "stream": True,
        "stream_options": {"include_usage": True},
        "max_tokens": 9,
        "reasoning_effort": "high",
        "verbosity": "low",
        "response_format": {
            "type": "json_schema",
            "json_schema": {"name": "out", "strict": True, "schema": CITY},
        },
        "messages": [say("user", "hi")],
    }
    assert chat.dropped == ["max_tool_calls", "surprise"]


def test_the_default_output_limit_is_lifted_where_it_would_cut_an_agent(codec):
    assert codec().write()["max_tokens"] == 4096
    assert "max_tokens" not in codec().write(tools=[WEATHER])
    assert "max_tokens" not in codec().write(reasoning={"summary": "auto"})
    assert "max_tokens" not in codec().write(say("user", "q"), {"type": "compaction_trigger"})
    assert "max_tokens" not in codec(model="qwen3:8b").write()


def test_a_longer_history_keeps_the_shorter_one_as_its_prefix(codec):
    schema = {"type": "object", "properties": {"z": {}, "a": {}}}
    steps = [
        [say("developer", "s"), say("user", "q")],
        [call("a"), result("a", [IMAGE])],
        [say("developer", "n")],
    ]
    steps += [[call("a"), result("a")], [say("assistant", "x"), say("user", "y")]]
    items, earlier = [], b""
    for step in steps:
        items += step
        request = {"model": "m", "input": items, "tools": [WEATHER | {"parameters": schema}]}
        body, _ = codec().convert(json.dumps(request).encode())
        assert body.startswith(earlier.removesuffix(b"]}")) and body.index(b'"z"') < body.index(
            b'"a"'
        )
        earlier = body


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"input": 5}, "input"),
        ({"input": []}, "input"),
        ({"model": None}, "model"),
        ({"input": [{"type": "novel"}]}, "input[0].type"),
        ({"input": [say("user", {"type": "novel"})]}, "input[0].content[0].type"),
        ({"input": [say("user", {"type": "input_text", "text": 1})]}, "input[0].content[0].text"),
        (
            {"input": [say("user", text_part("a", cache_control={}))]},
            "input[0].content[0].cache_control",
        ),
        (
            {"input": [say("user", {"type": "input_file", "file_url": "https://example.com"})]},
            "input[0].content[0]",
        ),
        ({"input": [{"type": "function_call", "name": "f"}]}, "input[0].call_id"),
        (
            {"input": [{"type": "compaction", "encrypted_content": "x"}]},
            "input[0].encrypted_content",
        ),
        ({"tools": [{"type": "novel"}]}, "tools[0].type"),
        ({"tools": [{"type": "web_search"}]}, "tools"),
        (
            {"tools": [WEATHER, {"type": "web_search"}], "tool_choice": {"type": "web_search"}},
            "tool_choice",
        ),
        (
            {"tools": [WEATHER], "tool_choice": {"type": "function", "name": "x"}},
            "tool_choice.name",
        ),
        ({"text": {"format": {"type": "novel"}}}, "text.format.type"),
        ({"reasoning": {"effort": 3}}, "reasoning.effort"),
        ({"temperature": "hot"}, "temperature"),
        ({"max_output_tokens": 0}, "max_output_tokens"),
        ({"metadata": {"a": 1}}, "metadata"),
        ({"prompt": {"id": "p"}}, "prompt"),
        ({"conversation": {"id": 5}}, "conversation"),
        ({"conversation": ""}, "conversation"),
        ({"conversation": ["c"]}, "conversation"),
        ({"conversation": "c", "previous_response_id": "r"}, "conversation"),
        ({"background": "yes"}, "background"),
    ],
)
def test_what_cannot_be_translated_is_refused_by_name(codec, fields, param):
    with pytest.raises(Refusal) as refused:
        codec().write(**fields)
    assert refused.value.param == param and param in str(refused.value)


def test_a_lone_surrogate_does_not_cost_the_request(codec):
    chat = codec()
    assert outline(chat.write(say("user", "a\ud83db"))) == [("user", "a\ufffdb")]
    assert chat.repaired == ["lone_surrogate"]

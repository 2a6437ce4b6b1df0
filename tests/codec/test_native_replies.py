"""Whatever a native upstream sends, what leaves the gateway is valid for typed SDKs."""

import json
import random

import pytest

from tests.support.checks import check_order, events_of, text_of
from tests.support.codec import ENGINES, Codec
from tests.support.native_streams import (
    HABITS,
    SEARCH,
    check_typed,
    damaged,
    gist,
    good_events,
    item_events,
    random_items,
    reasoning,
    with_habits,
)
from tests.support.wire import (
    SHARED,
    WEATHER,
    call,
    native_message,
    native_response,
    needs_shared,
    sse,
)

ARGUMENTS = '{"city":"Oslo"}'
CALL = call("c", arguments=ARGUMENTS, id="fc_1")
HELLO = native_message("hello")
ITEMS = [
    reasoning(summary="plan"),
    HELLO,
    SEARCH,
    native_message("and", "msg_2"),
    CALL,
    call("d", arguments='{"city":"Rome"}', id="fc_2"),
]
EVERY_HABIT = {name: habit for group in HABITS.values() for name, habit in group.items()}


@pytest.fixture
def read(codec):
    return lambda events, **fields: check_typed(codec("responses").stream(sse(*events), **fields))


def ending(name="response.completed", output=(), **changes):
    return {"type": name, "response": native_response(list(output), **changes)}


def calls_in(response):
    return [(i["name"], i["arguments"]) for i in response["output"] if "call_id" in i]


@pytest.mark.parametrize("habit", EVERY_HABIT)
def test_a_sloppy_stream_keeps_its_meaning(read, habit):
    response = read(EVERY_HABIT[habit](random.Random(0), good_events(*ITEMS)))
    assert (response["status"], gist(response["output"])) == ("completed", gist(ITEMS))


def _sent_by_each_engine(events):
    streams = [Codec(name, "responses").stream(sse(*events), tools=[WEATHER]) for name in ENGINES]
    opener = Codec("python").sealer

    def opened(pairs):
        pairs = [pair for pair in pairs if pair[0] != "completed_at"]
        return [(k, opener.open("rg1r.", v) if k == "encrypted_content" else v) for k, v in pairs]

    parsed = [json.loads(json.dumps(events_of(s)), object_pairs_hook=opened) for s in streams]
    assert parsed[0] == parsed[-1]
    return streams[-1]


@pytest.mark.parametrize("seed", range(150))
def test_habits_in_any_combination_keep_the_meaning_on_both_engines(seed):
    rng = random.Random(seed)
    items = random_items(rng)
    response = check_typed(_sent_by_each_engine(with_habits(rng, good_events(*items))))
    assert response["status"] == "completed"
    assert sorted(gist(response["output"]), key=str) == sorted(gist(items), key=str)


@pytest.mark.parametrize("seed", range(150))
def test_a_damaged_stream_is_valid_and_the_same_on_both_engines(seed):
    rng = random.Random(seed)
    events = with_habits(rng, good_events(*random_items(rng), temperature=1, tools=[WEATHER]))
    check_typed(_sent_by_each_engine(damaged(rng, json.loads(json.dumps(events)))))


@pytest.mark.parametrize("path", sorted(SHARED.glob("recorded/hosted/responses/*.sse")), ids=str)
@needs_shared
def test_recorded_hosted_tools_keep_their_events(codec, path):
    lines = path.read_bytes().splitlines()
    theirs = [json.loads(line[5:]) for line in lines if line.startswith(b"data: {")]
    stream = codec("responses").stream(path.read_bytes())
    ours, hosted = events_of(stream), ("response.mcp", "response.web", "response.output_text.")
    assert text_of(check_order(ours)) == text_of(theirs[-1]["response"])
    assert [e["type"] for e in ours if e["type"].startswith(hosted)] == [
        e["type"] for e in theirs if e["type"].startswith(hosted)
    ]


@pytest.mark.parametrize(
    ("name", "changes", "status", "reason"),
    [
        ("response.done", {"status": "incomplete"}, "incomplete", "max_output_tokens"),
        ("response.done", {"status": "cancelled"}, "failed", None),
        ("response.cancelled", {}, "failed", None),
        ("response.failed", {}, "failed", None),
        ("response.incomplete", {}, "incomplete", "max_output_tokens"),
        ("response.completed", {"status": "novel"}, "failed", None),
        ("response.completed", {"error": {"message": "no"}}, "failed", None),
        ("response.completed", {"error": {"message": "", "code": ""}}, "completed", None),
        ("response.done", {"incomplete_details": {"reason": "steered"}}, "incomplete", "steered"),
        ("response.done", {"incomplete_details": "SAFETY"}, "incomplete", "content_filter"),
        (
            "response.completed",
            {"incomplete_details": {"reason": "length"}},
            "incomplete",
            "max_output_tokens",
        ),
    ],
)
def test_the_worst_that_an_ending_says_counts(read, name, changes, status, reason):
    response = read([*item_events(0, HELLO), *item_events(1, CALL), ending(name, **changes)])
    assert response["status"] == status
    assert (response["incomplete_details"] or {}).get("reason") == reason
    assert (response["output"][1]["status"] == "completed") == (status == "completed")


def test_a_whole_body_is_streamed_with_its_parts(codec):
    stream = codec("responses").stream(json.dumps(native_response(ITEMS), indent=1).encode())
    assert gist(check_typed(stream)["output"]) == gist(ITEMS)
    assert b'"delta":"hello"' in stream


def test_text_that_is_only_in_deltas_is_delivered(read):
    deltas = [{"type": "response.output_text.delta", "delta": text} for text in ("a", "b")]
    assert text_of(read([*deltas, ending()])) == "ab"
    broken = read([*deltas, {"type": "error", "message": "gone"}])
    assert (broken["status"], text_of(broken)) == ("failed", "ab")


@pytest.mark.parametrize(
    "events",
    [
        [{"type": "response.text.delta", "delta": "lost"}, ending()],
        [{"choices": [{"delta": {"content": "lost"}}]}, ending()],
        [ending(output=["lost"])],
        [{"type": "response.function_call_arguments.delta", "delta": ARGUMENTS}, ending()],
    ],
)
def test_output_that_cannot_be_read_is_not_an_empty_success(read, events):
    assert read(events)["status"] == "failed"


def test_loose_items_are_given_their_members(read):
    note = {"type": "url_citation", "url": "https://example.com"}
    output = [
        {"role": "assistant", "content": "a"},
        {"type": "message", "content": [{"type": "text", "text": "b", "annotations": [note, 1]}]},
        {"type": "reasoning", "summary": None, "content": "c"},
        {"type": "function_call", "name": "weather", "arguments": {"city": "Oslo"}},
        {"type": "function_call", "name": "weather", "call_id": 7},
    ]
    response = read([ending(output=output)])
    assert text_of(response) == "ab"
    assert response["output"][1]["content"][0]["annotations"][0]["url"] == note["url"]
    assert calls_in(response) == [("weather", ARGUMENTS), ("weather", "{}")]


def test_settings_of_the_wrong_type_are_echoed_as_requested(read):
    wrong = {
        "temperature": "hot",
        "tools": [{"type": "function", "function": {"name": "weather"}}],
        "tool_choice": {"type": "function"},
        "reasoning": {"effort": "", "summary": 1},
        "text": {"format": "text"},
        "metadata": {"a": 1},
        "truncation": "",
        "service_tier": "on_demand",
        "user": 5,
    }
    response = read(good_events(HELLO, **wrong, top_p=0.5), temperature=0.2, tools=[WEATHER])
    assert (response["temperature"], response["top_p"]) == (0.2, 0.5)
    assert response["tools"][0]["name"] == "weather"


@pytest.mark.parametrize(
    "again", [CALL, CALL | {"id": "fc_2"}, CALL | {"id": "fc_2", "arguments": '{"city": "Oslo"}'}]
)
def test_a_restated_call_arrives_once(read, again):
    assert calls_in(read(good_events(CALL, again))) == [("weather", ARGUMENTS)]
    assert calls_in(read([ending(output=[CALL, again])])) == [("weather", ARGUMENTS)]


def test_different_calls_under_one_call_id_both_arrive(read):
    response = read(good_events(CALL, CALL | {"id": "fc_2", "arguments": '{"city":"Rome"}'}))
    assert len({item["call_id"] for item in response["output"]}) == 2


def streamed_call(fragments, whole, opening=""):
    added, *_, done = item_events(0, CALL | {"arguments": whole})
    added["item"]["arguments"] = opening
    deltas = ({"type": "response.function_call_arguments.delta", "delta": f} for f in fragments)
    return [added, *deltas, done, ending()]


@pytest.mark.parametrize("whole", [ARGUMENTS, '{"city": "Oslo"}', "", "{}", ARGUMENTS * 2])
@pytest.mark.parametrize(
    ("opening", "fragments"),
    [
        ("", [ARGUMENTS, ARGUMENTS]),
        ("", ['{"city":', '"Oslo"}', ARGUMENTS]),
        ("", ["{}", '{"city":', '"Oslo"}']),
        ("{}", [ARGUMENTS]),
        (ARGUMENTS, ['{"city":', '"Oslo"}']),
        ('{"city":', ['"Oslo"}']),
    ],
)
def test_restated_arguments_arrive_once(read, opening, fragments, whole):
    assert calls_in(read(streamed_call(fragments, whole, opening))) == [("weather", ARGUMENTS)]


def test_a_call_whose_arguments_contradict_its_deltas_fails(read):
    assert read(streamed_call(['{"city":"Rome"}'], ARGUMENTS))["status"] == "failed"


@pytest.mark.parametrize("item", [CALL, {"type": "shell_call", "id": "sh", "call_id": "c"}])
def test_a_call_is_not_done_if_the_response_then_fails(codec, item):
    for last in ([], [{"type": "error", "message": "gone"}], [ending("response.failed")]):
        stream = codec("responses").stream(sse(*item_events(0, item), *last))
        assert b"output_item.added" in stream and b"output_item.done" not in stream


def test_a_shell_call_in_the_upstreams_container_is_not_held(codec):
    item = {"type": "shell_call", "id": "sh", "environment": {"type": "container_reference"}}
    assert b"output_item.done" in codec("responses").stream(sse(*item_events(0, item)))


@pytest.mark.parametrize("name", ["weather", "tools__weather", "tools.weather"])
def test_a_call_gets_its_namespace_back(read, name):
    space = {"type": "namespace", "name": "tools", "description": "d", "tools": [WEATHER]}
    [item] = read(good_events(CALL | {"name": name}, tools=[]), tools=[space])["output"]
    assert (item["namespace"], item["name"]) == ("tools", "weather")
    assert "namespace" not in read(good_events(CALL), tools=[space, WEATHER])["output"][0]

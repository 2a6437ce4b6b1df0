"""Streams recorded from providers, and requests captured from clients."""

import json
import random

import pytest

from tests.support.checks import check_order, check_schema, events_of, text_of
from tests.support.generate import split
from tests.support.strict import CHECKS
from tests.support.wire import SHARED, needs_shared

pytestmark = needs_shared
STREAMS = sorted(SHARED.glob("recorded/*/*.sse"))
ENDINGS = {
    "groq-midstream-error": "failed",
    "openai-error": "failed",
    "llamacpp-length": "incomplete",
}


def _chat(events):
    deltas = [choice.get("delta", {}) for event in events for choice in event.get("choices", [])]
    contents = [delta.get("content") or "" for delta in deltas]
    text = "".join(
        c if isinstance(c, str) else "".join(p.get("text", "") for p in c) for c in contents
    )
    calls = {}
    for piece in (piece for delta in deltas for piece in delta.get("tool_calls") or []):
        made = calls.setdefault(
            piece["index"], [piece.get("id"), piece["function"].get("name"), ""]
        )
        made[2] += piece["function"].get("arguments", "")
    usage = [
        {"prompt_tokens": 0, "total_tokens": 0},
        *(e["usage"] for e in events if e.get("usage")),
    ][-1]
    return text, list(calls.values()), (usage["prompt_tokens"], usage["total_tokens"])


def _messages(events):
    text, calls, usage = "", {}, {}
    for event in events:
        start, delta = event.get("content_block", {}), event.get("delta", {})
        text += delta.get("text", "")
        usage |= event.get("message", event).get("usage", {})
        if start.get("type") == "tool_use":
            calls[event["index"]] = [start["id"], start["name"], ""]
        elif "partial_json" in delta:
            calls[event["index"]][2] += delta["partial_json"]
    prompt = sum(count for name, count in usage.items() if name.endswith("input_tokens"))
    return (
        text,
        [[i, n, a or "{}"] for i, n, a in calls.values()],
        (prompt, prompt + usage["output_tokens"]),
    )


def _summary(response):
    made = (item for item in response["output"] if item["type"] == "function_call")
    usage = response["usage"] or {"input_tokens": 0, "total_tokens": 0}
    calls = [[item["call_id"], item["name"], item["arguments"]] for item in made]
    return text_of(response), calls, (usage["input_tokens"], usage["total_tokens"])


def recorded_summary(protocol, data):
    """A stream's text, calls and token counts, read without the codec."""
    events = [json.loads(line[5:]) for line in data.splitlines() if line.startswith(b"data: {")]
    if protocol == "responses":
        return _summary(events[-1]["response"])
    return _chat(events) if protocol == "chat" else _messages(events)


@pytest.mark.parametrize("path", STREAMS, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_recorded_stream_converts_wherever_it_is_split(codec, path):
    protocol, data, rng = path.parent.name, path.read_bytes(), random.Random(0)
    bytewise = [data[n : n + 1] for n in range(len(data))]
    for reads in (*(split(rng, data) for _ in range(10)), bytewise):
        ours = events_of(codec(protocol).stream(reads))
        response = check_order(ours)
        assert response["status"] == ENDINGS.get(path.stem, "completed")
        assert _summary(response) == recorded_summary(protocol, data)
    if "reasoning" in path.stem or "thinking" in path.stem:
        assert response["output"][0]["encrypted_content"]
    for event in ours:
        if "reasoning_text" not in event["type"]:  # the SDKs' name for it
            check_schema(event)


@pytest.mark.parametrize("protocol", CHECKS)
def test_captured_requests_become_valid_ones(codec, protocol):
    converted = 0
    for path in SHARED.glob("clients/*.json"):
        capture = json.loads(path.read_text("utf-8"))
        needs_state = any(
            mark in json.dumps(capture["body"])
            for mark in ("item_reference", '"file_id"', "summary-blob")
        )
        if capture["method"] == "POST" and "/responses" in capture["path"] and not needs_state:
            body, _ = codec(protocol).convert(json.dumps(capture["body"]).encode())
            CHECKS[protocol](json.loads(body))
            converted += 1
    assert converted >= 20

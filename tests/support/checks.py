"""What every stream and response must satisfy."""

import functools
import json

import jsonschema

from tests.support.wire import SHARED

TERMINAL = ("response.completed", "response.incomplete", "response.failed")
_IN_SPEC = ("message", "function_call", "reasoning", "compaction")


def events_of(stream):
    *blocks, done, rest = stream.decode().split("\n\n")
    assert (done, rest) == ("data: [DONE]", "")
    events = []
    for name, data in (block.split("\n") for block in blocks):
        events.append(json.loads(data.removeprefix("data: ")))
        assert name == f"event: {events[-1]['type']}"
    return events


def text_of(response):
    messages = (item for item in response["output"] if item["type"] == "message")
    return "".join(part.get("text", "") for item in messages for part in item["content"])


def _whole_text(item):
    parts = item.get("content") or item.get("summary") or []
    spoken = "".join(part.get("text") or part.get("refusal") or "" for part in parts)
    return spoken or item.get("arguments") or item.get("input") or ""


def check_order(events):
    """Returns the final response."""
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    assert events[0]["type"] == "response.created"
    assert [event["type"] for event in events if event["type"] in TERMINAL] == [events[-1]["type"]]
    response = events[-1]["response"]
    assert response["id"] == events[0]["response"]["id"]
    ids, done, deltas, parts = [], {}, {}, set()
    for event in events:
        kind, index = event["type"], event.get("output_index")
        assert index not in done
        if kind == "response.output_item.added":
            assert index == len(ids)
            ids.append(event["item"]["id"])
        elif kind == "response.output_item.done":
            done[index] = event["item"]
        elif kind.startswith("response.shell_call_command."):
            assert index < len(ids)
        elif index is not None:
            assert event["item_id"] == ids[index]
            if kind.endswith("part.added"):
                parts.add(index)
            elif kind.endswith(".delta"):
                assert "call" in kind or index in parts
                deltas[index] = deltas.get(index, "") + event["delta"]
    assert [item["id"] for item in response["output"]] == ids
    assert len(set(ids)) == len(ids)
    for index, item in done.items():
        assert item == response["output"][index]
        assert index not in deltas or deltas[index] == _whole_text(item)
    assert response["status"] != "completed" or len(done) == len(ids)
    return response


@functools.cache
def _validators():
    components = json.loads((SHARED / "openresponses/openapi.json").read_text("utf-8"))[
        "components"
    ]
    # The SDKs want the schema echoed; the specification allows only null, and the SDKs win.
    components["schemas"]["JsonSchemaResponseFormat"]["properties"]["schema"] = {}
    found = {}
    for name, schema in components["schemas"].items():
        is_event = name.endswith("StreamingEvent")
        key = schema["properties"]["type"]["enum"][0] if is_event else name
        root = {"$ref": f"#/components/schemas/{name}", "components": components}
        found[key] = jsonschema.Draft202012Validator(root)
    return found


def check_schema(value, name=None):
    """Against Open Responses. Without its document, tests/test_checks.py reports a skip."""
    if SHARED.is_dir():
        _validators()[name or value["type"]].validate(value)


def check_stream(stream):
    events = events_of(stream)
    response = check_order(events)
    kinds = [entry["type"] for entry in response["output"] + response["tools"]]
    if set(kinds) <= {*_IN_SPEC, "function"}:
        for event in events:
            check_schema(event)
    return response

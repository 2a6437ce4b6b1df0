"""Good native streams, the ways in which servers damage them, and what typed clients demand."""

import copy
import json

from openai import omit
from openai.lib.streaming.responses import ResponseStreamState
from openai.types.responses import ResponseStreamEvent
from pydantic import TypeAdapter

from tests.support.checks import check_order, check_schema, events_of
from tests.support.wire import call, native_message, native_response

_EVENT = TypeAdapter(ResponseStreamEvent)
_IN_SPEC = {"message", "function_call", "reasoning", "function"}
_JUNK = (None, 7, -1, 1.5, "", "junk", True, [], [None], {}, {"a": 1})
SEARCH = {
    "type": "web_search_call",
    "id": "ws_1",
    "status": "completed",
    "action": {"type": "search", "query": "q"},
}


def check_typed(stream):
    """Returns the final response of a stream that the SDK's models and stream helper accept."""
    events = events_of(stream)
    response = check_order(events)
    state = ResponseStreamState(input_tools=omit, text_format=omit)
    entries = response["output"] + response["tools"] + events[0]["response"]["tools"]
    in_spec = {entry["type"] for entry in entries} <= _IN_SPEC
    for event in events:
        state.handle_event(_EVENT.validate_python(event, strict=True))
        if in_spec and "reasoning_text" not in event["type"]:
            check_schema(event)
    if response["status"] == "failed":
        done = (event["item"] for event in events if event["type"].endswith("item.done"))
        assert not any("call_id" in item for item in done)
    return response


def reasoning(item_id="rs_1", summary="", text="", **more):
    item = {"type": "reasoning", "id": item_id, "summary": [], **more}
    if summary:
        item["summary"] = [{"type": "summary_text", "text": summary}]
    if text:
        item["content"] = [{"type": "reasoning_text", "text": text}]
    return item


def _text_events(stem, member, text, place):
    pieces = text[: len(text) // 2], text[len(text) // 2 :]
    deltas = ({"type": f"response.{stem}.delta", **place, "delta": piece} for piece in pieces)
    return [*deltas, {"type": f"response.{stem}.done", **place, member: text}]


def item_events(index, item):
    place = {"item_id": item["id"], "output_index": index}
    blank = {k: type(item[k])() for k in ("content", "summary", "arguments", "input") if k in item}
    events = [{"type": "response.output_item.added", "output_index": index, "item": item | blank}]
    for name, holder in (("summary", "reasoning_summary_part"), ("content", "content_part")):
        for number, part in enumerate(item.get(name, [])):
            stem = "reasoning_summary_text" if name == "summary" else part["type"]
            here = place | {f"{name}_index": number}
            events += [
                {"type": f"response.{holder}.added", **here, "part": part | {"text": ""}},
                *_text_events(stem, "text", part["text"], here),
                {"type": f"response.{holder}.done", **here, "part": part},
            ]
    if "arguments" in item:
        events += _text_events("function_call_arguments", "arguments", item["arguments"], place)
    elif "input" in item:
        events += _text_events("custom_tool_call_input", "input", item["input"], place)
    elif item["type"] == "web_search_call":
        events.append({"type": "response.web_search_call.searching", **place})
    return [*events, {"type": "response.output_item.done", "output_index": index, "item": item}]


def good_events(*items, **more):
    events = [{"type": "response.created", "response": {"id": "resp_up"}}]
    events += (event for index, item in enumerate(items) for event in item_events(index, item))
    events.append({"type": "response.completed", "response": native_response(list(items), **more)})
    return json.loads(json.dumps(events))  # so that no two events share an object


def random_items(rng):
    form = rng.choice(("summary", "text"))
    makers = (
        lambda n: native_message(f'say "{n}" é\n', f"msg_{n}"),
        lambda n: reasoning(f"rs_{n}", **{form: f"plan {n}"}, encrypted_content=f"sig{n}"),
        lambda n: call(f"c{n}", arguments=json.dumps({"city": f"é{n}"}), id=f"fc_{n}"),
        lambda n: call(f"c{n}", arguments=json.dumps({"a": {"b": n}}), id=f"fc_{n}"),
        lambda n: {
            "type": "custom_tool_call",
            "id": f"ctc_{n}",
            "call_id": f"c{n}",
            "name": "patch",
            "input": f"line {n} {{",
        },
        lambda n: SEARCH | {"id": f"ws_{n}"},
    )
    return [rng.choice(makers)(number) for number in range(rng.randint(1, 4))]


def gist(items):
    """What the model said and asked for, without ids."""
    return [
        (
            item["type"],
            item.get("name"),
            item.get("arguments") or item.get("input"),
            "".join(part["text"] for part in item.get("summary", []) + item.get("content", [])),
        )
        for item in items
    ]


def _items_in(events):
    return [e["item"] for e in events if "item" in e] + events[-1]["response"].get("output", [])


def _set_ids(events, make):
    for holder, key in [(e, "item_id") for e in events] + [(i, "id") for i in _items_in(events)]:
        if key in holder:
            holder[key] = make()
    return events


def _set_indexes(events, change):
    for event in events:
        if "output_index" in event:
            event["output_index"] = change(event["output_index"])
    return events


def _without(events, *endings):
    return [event for event in events if not event["type"].endswith(endings)]


def _twice(events, ending):
    return [copy.deepcopy(e) for e in events for _ in range(1 + e["type"].endswith(ending))]


def _padded(rng, events):
    for name in ("ping", "keepalive", "heartbeat", "codex.rate_limits", "response.ping", ""):
        events.insert(rng.randrange(len(events)), {"type": name})
    return events


def _stripped(rng, events):
    for item in _items_in(events):
        if item["type"] == "message":
            item |= {"role": rng.choice(_JUNK), "status": None, "phase": rng.choice(_JUNK)}
            for part in item["content"]:
                part |= {"annotations": rng.choice(_JUNK), "logprobs": rng.choice(_JUNK)}
    for event in events:
        for key in {"content_index", "summary_index"} & set(event):
            event[key] = None
    return events


def _ending(events, name, **changes):
    events[-1] = {"type": name, "response": events[-1]["response"] | changes}
    return events


# Each leaves enough to tell what the model meant. One from each group can be combined.
HABITS = {
    "address": {
        "new ids": lambda rng, events: _set_ids(events, lambda: f"id{rng.random()}"),
        "no ids": lambda rng, events: _set_ids(events, lambda: None),
        "one id": lambda rng, events: _set_ids(events, lambda: "same"),
        "no indexes": lambda rng, events: _set_indexes(events, lambda index: None),
        "one index": lambda rng, events: _set_indexes(events, lambda index: 0),
        "skipped indexes": lambda rng, events: _set_indexes(events, lambda index: 2 * index + 1),
    },
    "events": {
        "no parts": lambda rng, events: _without(events, "part.added", "part.done"),
        "no deltas": lambda rng, events: _without(events, ".delta"),
        "never added": lambda rng, events: _without(events, ".added"),
        "never done": lambda rng, events: _without(events, ".done"),
        "only done": lambda rng, events: [
            e for e in events if e["type"].endswith(("item.done", "completed"))
        ],
        "only the end": lambda rng, events: events[-1:],
        "done twice": lambda rng, events: _twice(events, ".done"),
    },
    "members": {"padding": _padded, "wrong types": _stripped},
    "ending": {
        "response.done": lambda rng, events: _ending(events, "response.done"),
        "no status": lambda rng, events: _ending(events, "response.completed", status=None),
    },
}


def with_habits(rng, events):
    for name in ("events", "address", "members", "ending"):
        if rng.random() < 0.6:
            events = rng.choice(list(HABITS[name].values()))(rng, events)
    return events


def damaged(rng, events):
    """With events lost, repeated, swapped or corrupted, so that the meaning may be lost."""
    for _ in range(rng.randint(1, 4)):
        at, other = rng.randrange(len(events)), rng.randrange(len(events))
        harm = rng.choice(("lose", "repeat", "swap", "corrupt", "corrupt"))
        if harm == "lose" and len(events) > 1:
            del events[at]
        elif harm == "repeat":
            events.insert(other, copy.deepcopy(events[at]))
        elif harm == "swap":
            events[at], events[other] = events[other], events[at]
        elif places := list(_places(events[at])):
            holder, key = rng.choice(places)
            holder[key] = copy.deepcopy(rng.choice(_JUNK))
    return events


def _places(value):
    """All but the types of items and parts, and hosted items: those pass on unread."""
    if isinstance(value, dict) and value.get("type") != "web_search_call":
        for key, inner in value.items():
            if key != "type":
                yield value, key
                yield from _places(inner)
    elif isinstance(value, list):
        for inner in value:
            yield from _places(inner)

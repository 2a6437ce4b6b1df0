"""Small requests and upstream replies, written by hand."""

import base64
import json
import os
from pathlib import Path

import pytest

SHARED = Path(os.environ.get("RESPGATE_SHARED") or "/nonexistent")
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="RESPGATE_SHARED is not set")

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)
PDF = b"%PDF-1.4\n1 0 obj<<>>endobj\n%%EOF"
WAV = (
    b"RIFF\x24\0\0\0WAVEfmt \x10\0\0\0\x01\0\x01\0\x40\x1f\0\0\x80\x3e\0\0\x02\0\x10\0data\0\0\0\0"
)
MP4 = b"\0\0\0\x18ftypmp42\0\0\0\0mp42isom" + bytes(16)
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = {"type": "function", "name": "weather", "parameters": CITY}
USAGE = {"prompt_tokens": 11, "completion_tokens": 7, "total_tokens": 18}


def data_url(media_type, data):
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"


IMAGE = {"type": "input_image", "image_url": data_url("image/png", PNG)}


def text_part(text, **more):
    return {"type": "input_text", "text": text, **more}


def say(role, *content):
    plain = len(content) == 1 and isinstance(content[0], str)
    return {"role": role, "content": content[0] if plain else list(content)}


def call(call_id, name="weather", arguments="{}", **more):
    return {
        "type": "function_call",
        "call_id": call_id,
        "name": name,
        "arguments": arguments,
        **more,
    }


def result(call_id, output="ok"):
    return {"type": "function_call_output", "call_id": call_id, "output": output}


def sse(*events):
    lines = (event if isinstance(event, str) else json.dumps(event) for event in events)
    return "".join(f"data: {line}\n\n" for line in lines).encode()


def chunk(delta, finish=None):
    delta = {"content": delta} if isinstance(delta, str) else delta
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def fragment(index=0, call_id=None, name=None, arguments=None, **more):
    function = {"name": name, "arguments": arguments}
    return {"tool_calls": [{"index": index, "id": call_id, "function": function, **more}]}


def chat_stream(*deltas, finish="stop", usage=USAGE):
    return sse(*map(chunk, deltas), chunk({}, finish), {"choices": [], "usage": usage}, "[DONE]")


def block(index, start, *deltas):
    return [
        {"type": "content_block_start", "index": index, "content_block": start},
        *({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": index},
    ]


def messages_stream(*blocks, stop="end_turn"):
    return sse(
        {"type": "message_start", "message": {"usage": {"input_tokens": 11, "output_tokens": 1}}},
        *(event for events in blocks for event in events),
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": 7}},
        {"type": "message_stop"},
    )


def native_message(text, item_id="msg_up"):
    part = {"type": "output_text", "text": text, "annotations": []}
    return {
        "type": "message",
        "id": item_id,
        "status": "completed",
        "role": "assistant",
        "content": [part],
    }


def native_response(items, tokens=11, **more):
    usage = {"input_tokens": tokens, "output_tokens": 7, "total_tokens": tokens + 7}
    return {
        "id": "resp_up",
        "model": "theirs",
        "status": "completed",
        "output": items,
        "usage": usage,
        **more,
    }


def native_stream(*items, **more):
    events = [{"type": "response.created", "response": {"id": "resp_up", "model": "theirs"}}]
    for index, item in enumerate(items):
        place = {"item_id": item["id"], "output_index": index}
        blank = {key: type(item[key])() for key in ("content", "arguments") if key in item}
        events.append(
            {"type": "response.output_item.added", "output_index": index, "item": item | blank}
        )
        if item["type"] == "message":
            [part] = item["content"]
            events += [
                {"type": "response.content_part.added", **place, "part": part | {"text": ""}},
                {"type": "response.output_text.delta", **place, "delta": part["text"]},
                {"type": "response.output_text.done", **place, "text": part["text"]},
                {"type": "response.content_part.done", **place, "part": part},
            ]
        elif item["type"] == "function_call":
            kind = "response.function_call_arguments"
            events.append({"type": f"{kind}.delta", **place, "delta": item["arguments"]})
            events.append({"type": f"{kind}.done", **place, "arguments": item["arguments"]})
        events.append({"type": "response.output_item.done", "output_index": index, "item": item})
    return sse(
        *events, {"type": "response.completed", "response": native_response(list(items), **more)}
    )


def named(stream):
    """With an `event:` line before each event, and no spacing in its JSON."""
    events = (json.loads(line[6:]) for line in stream.split(b"\n\n") if line)
    lines = ((e["type"], json.dumps(e, ensure_ascii=False, separators=(",", ":"))) for e in events)
    return "".join(f"event: {name}\ndata: {data}\n\n" for name, data in lines).encode()

"""Seeded Messages and Chat requests: mostly plausible, sometimes awkward."""

import base64

from tests.support import wire
from tests.support.generate import _ARGUMENTS, _IDS, _JUNK, _NAMES, _SCHEMAS, _maybe, _some, _text

_MARKERS = ({"type": "ephemeral"}, {"type": "ephemeral", "ttl": "1h"}, None)
_EFFORTS = ("low", "high", "max")


def _marker(rng):
    return _maybe(rng, 0.15, cache_control=_MARKERS)


def _text_block(rng):
    return {"type": "text", "text": _text(rng), **_marker(rng)}


def _source(media_type, data):
    return {"type": "base64", "media_type": media_type, "data": base64.b64encode(data).decode()}


def _user_block(rng):
    document = {
        "type": "document",
        **_maybe(rng, title=["t"], context=["c"], citations=[{"enabled": True}]),
    }
    others = (
        {"type": "image", "source": _source("image/png", wire.PNG)},
        {"type": "image", "source": {"type": "url", "url": "https://example.com/a.png"}},
        document | {"source": _source("application/pdf", wire.PDF)},
        document | {"source": {"type": "text", "media_type": "text/plain", "data": _text(rng)}},
        document | {"source": {"type": "content", "content": [_text_block(rng)]}},
        {"type": "search_result", "source": "s", "title": "t", "content": [_text_block(rng)]},
        {"type": "tool_reference", "tool_name": rng.choice(_NAMES)},
    )
    return _text_block(rng) if rng.random() < 0.6 else rng.choice(others) | _marker(rng)


def _content(rng, make):
    return _text(rng) if rng.random() < 0.4 else _some(rng, make)


def _messages_turn(rng, seals):
    ids = rng.sample(_IDS, rng.randint(0, 2))
    signature = rng.choice((*seals, "foreign", ""))
    thought = rng.choice(
        (
            {"type": "thinking", "thinking": _text(rng), "signature": signature},
            {"type": "redacted_thinking", "data": signature},
            {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}},
        )
    )
    said = [thought] * rng.randint(0, 1) + _some(rng, _text_block, 2)
    said += (
        {"type": "tool_use", "id": i, "name": rng.choice(_NAMES), "input": {"a": _text(rng)}}
        | _marker(rng)
        for i in ids
    )
    results = [
        {"type": "tool_result", "tool_use_id": i, **_marker(rng)}
        | _maybe(rng, 0.8, content=[_content(rng, _user_block)], is_error=(True, False, None))
        for i in ids
        if rng.random() < 0.9
    ]
    reminder = {"role": "system", "content": _content(rng, _text_block)}
    reminder |= _maybe(rng, output_config=[{"effort": "low"}])
    turn = [wire.say("assistant", *said), wire.say("user", *results, *_some(rng, _user_block))]
    return turn + [reminder] * (rng.random() < 0.2)


def _messages_tool(rng):
    return {
        "name": rng.choice(_NAMES),
        "input_schema": rng.choice(_SCHEMAS),
        **_marker(rng),
        **_maybe(rng, description=["d", None], strict=[True], defer_loading=[True]),
        **_maybe(rng, 0.1, input_examples=[[{"city": "Oslo"}]], type=["custom", None]),
    }


def _messages(rng, seals):
    history = [{"role": "user", "content": _content(rng, _user_block)}]
    history += (message for _ in range(rng.randint(0, 3)) for message in _messages_turn(rng, seals))
    schema = {"type": "json_schema", "schema": rng.choice(_SCHEMAS)}
    return {"messages": history, "max_tokens": rng.choice((1, 4000, 128_000))} | _maybe(
        rng,
        system=[_content(rng, _text_block)],
        tools=[[{"name": "weather", "input_schema": wire.CITY}, *_some(rng, _messages_tool)]],
        tool_choice=(
            *({"type": kind} for kind in ("auto", "any", "none")),
            {"type": "tool", "name": "weather", "disable_parallel_tool_use": True},
        ),
        thinking=(
            {"type": "adaptive", "display": "omitted"},
            {"type": "enabled", "budget_tokens": 2000},
            {"type": "disabled"},
        ),
        output_config=[{"effort": rng.choice(_EFFORTS)}, {"format": schema}],
        context_management=[{"edits": [{"type": "clear_thinking_20251015"}]}],
        stop_sequences=[_some(rng, _text, 6)],
        metadata=[{"user_id": "u" * 176}, {"user_id": None}],
        service_tier=("auto", "standard_only"),
        top_k=[3],
    )


def _chat_part(rng):
    image = wire.data_url("image/png", wire.PNG)
    pdf = {"filename": "a.pdf", "file_data": wire.data_url("application/pdf", wire.PDF)}
    others = (
        *[{"type": "image_url", "image_url": {"url": image, **_maybe(rng, detail=["low"])}}] * 3,
        {"type": "image_url", "image_url": "https://example.com/a.png"},
        *[{"type": "file", "file": pdf}] * 3,
        {"type": "input_audio", "input_audio": {"data": "QQ==", "format": "wav"}},
    )
    return _text_block(rng) if rng.random() < 0.7 else rng.choice(others)


def _chat_call(rng, call_id):
    name = rng.choice(_NAMES)
    function = {"type": "function", "function": {"name": name, "arguments": rng.choice(_ARGUMENTS)}}
    custom = {"type": "custom", "custom": {"name": "patch", "input": _text(rng)}}
    signed = _maybe(rng, 0.1, extra_content=[{"google": {"thought_signature": "foreign"}}, None])
    return {"id": call_id, **(function if rng.random() < 0.9 else custom), **signed}


def _chat_turn(rng, seals):
    ids = rng.sample(_IDS, rng.randint(0, 2))
    details = [{"type": "reasoning.encrypted", "data": rng.choice((*seals, "foreign"))}]
    said = {"role": "assistant", "content": rng.choice((None, _content(rng, _text_block)))}
    said |= {"tool_calls": [_chat_call(rng, i) for i in ids] or None, **_marker(rng)}
    said |= _maybe(rng, reasoning_content=["r", None], reasoning_details=[details, None])
    said |= _maybe(rng, 0.1, refusal=["no", None], audio=[None], function_call=[None], name=["n"])
    results = (
        {"role": "tool", "tool_call_id": i, "content": _content(rng, _text_block)}
        for i in ids
        if rng.random() < 0.9
    )
    role = rng.choice(("user", "user", "system", "developer"))
    later = {"role": role, "content": _content(rng, _chat_part if role == "user" else _text_block)}
    return [said, *results, *[later] * rng.randint(0, 1)]


def _chat_tool(rng):
    function = {
        "name": rng.choice(_NAMES),
        **_maybe(rng, 0.6, parameters=_SCHEMAS, strict=[True, None]),
    }
    grammar = {"type": "grammar", "grammar": {"syntax": "lark", "definition": "s: /x/"}}
    return rng.choice(
        (
            *[{"type": "function", "function": function, **_marker(rng)}] * 6,
            {"type": "custom", "custom": {"name": "patch", "format": grammar}},
            {"type": "function", **function},
        )
    )


def _chat(rng, seals):
    history = [{"role": "user", "content": _content(rng, _chat_part)}]
    history += (message for _ in range(rng.randint(0, 3)) for message in _chat_turn(rng, seals))
    named = {"type": "function", "function": {"name": "weather"}}
    weather = {"type": "function", "function": {"name": "weather", "parameters": wire.CITY}}
    if rng.random() < 0.1:  # as Cursor sends it
        items = [
            wire.say("user", "q"),
            wire.say("assistant", "a"),
            wire.call("c"),
            wire.result("c"),
        ]
        return {"input": items, "tools": [wire.WEATHER]}
    schema = {"type": "json_schema", "json_schema": {"name": "o", "schema": rng.choice(_SCHEMAS)}}
    allowed = {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [named]}}
    return {"messages": history} | _maybe(
        rng,
        tools=[[weather, *_some(rng, _chat_tool)]],
        tool_choice=("auto", "none", "required", named, allowed, None),
        parallel_tool_calls=(True, False),
        max_tokens=(1, 128_000, None),
        max_completion_tokens=(2000, None),
        reasoning_effort=("none", *_EFFORTS),
        response_format=({"type": "text"}, {"type": "json_object"}, schema),
        stream_options=[{"include_usage": True}],
        stop=(_text(rng), _some(rng, _text, 6), None),
        presence_penalty=(0, 0.1),
        verbosity=["low"],
        user=["u", "u" * 176],
        seed=[1],
        n=(1, None),
    )


def request(rng, client, seals):
    """`seals` are signatures that the gateway made."""
    shared = _maybe(
        rng,
        stream=(True, False, None),
        temperature=(0, 1, None),
        top_p=[0.9],
        cache_control=_MARKERS,
        surprise=_JUNK,
    )
    return {"model": "m", **(_messages if client == "messages" else _chat)(rng, seals), **shared}

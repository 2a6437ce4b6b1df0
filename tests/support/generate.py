"""Seeded requests and upstream replies: mostly plausible, sometimes hostile."""

import base64
import itertools
import json

from tests.support import wire

_TEXTS = (
    *("", " ", "\n", "hi", "a b ", "応答", "😀", "\u3000", "\x1c", 'q"\\', "\u2028", "é/<", "\0"),
    *("<think>", "</think>", "<th", "ink>", "</", "[DONE]", "x" * 70),
)
_NAMES = ("weather", "patch", "a.b", "n" * 70, "ns__weather", "tool_search", "天気", "shell")
_BUILT_IN_ARGUMENTS = {
    "shell": (
        *({"commands": ["ls", 'echo "é"']}, {"timeout_ms": 5, "commands": [""], "cwd": None}),
        *({"commands": []}, {"commands": "ls"}, {"commands": ["a"], "cwd": "/"}),
    ),
    "local_shell": (
        *(
            {"command": ["ls"]},
            {"type": "exec", "command": ["a"], "env": {"A": "応"}, "user": None},
        ),
        {"command": ["a"], "env": {"A": 1}},
    ),
    "apply_patch": (
        {"type": "update_file", "path": "a", "diff": "@@\n-a\n+b\n"},
        *({"type": "delete_file", "path": "a", "diff": ""}, {"type": "create_file", "path": "a"}),
    ),
}
_LOOSE_NAMES = ("weather", "patch", "ns.weather", "functions.patch", "Weather ", "weather_now", "x")
_REASONS = ("SAFETY", "eos", "novel", "content_filter: x", "null", None, 7)
_IDS = ("c1", "c2", "c3", "", "f:0", "i" * 70, "abcDEF123")
_ARGUMENTS = (
    *("{}", "", '{"a": 1}', "{bad}", '{"a": "x', "[1]", '{"input": "p\\n\\u00e9\\ud83d\\ude00"}'),
    *('{ "input" : "a\\q"}', '{"patch": "b"}', "bare {", " "),
    *('{"a":{"a":"x"},"b":[1,1,"応"]}', '{"input":"a\nb"}', '{"input":"a","input":"b"}', "null"),
)
_SCHEMAS = (
    wire.CITY,
    {},
    {"oneOf": [wire.CITY, {"properties": {"n": {"minimum": 1.5}}}]},
    {"type": "object", "properties": {"next": {"$ref": "#"}}},
    {"$ref": "#/$defs/a", "$defs": {"a": wire.CITY}},
)
_FILE_STARTS = (
    *(b"\x89PNG\r\n\x1a\n", b"\xff\xd8\xff\xe0", b"GIF89a", b"%PDF-1.7", b"RIFF\0\0\0\0WEBPVP8 "),
    *(b"BM6", b"II*\0\x08", b"\0\0\0\x18ftypheic", b"<svg ", b"plain", b""),
)
_MEDIA_TYPES = ("image/png", "image/jpg", "IMAGE/JPEG", "application/pdf", "text/plain;a=b", "")
_COUNTS = (0, 2, 3, 5, 8, 10, 40, 7.0, 1.5, -1, 2**32, "4", None)
_JUNK = (None, True, 0, -1, 1.5, 2**70, "", "x", [], [1], {}, {"type": 3}, [{}], [None])
ROUTES = (
    *(("chat", profile, "m") for profile in ("generic", "deepseek", "gemini", "mistral", "qwen")),
    *(("chat", "openai", f"gpt-{m}") for m in ("5.2", "5.5", "5.6")),
    ("chat", "openrouter", "anthropic/claude-opus-5.5"),
    ("chat", "openrouter", "minimax-m2"),
    ("chat", "llama.cpp", "m"),
    *(("messages", "anthropic", f"claude-{m}") for m in ("haiku-4-5", "opus-4-7", "sonnet-5-5")),
    ("responses", "generic", "m"),
    ("responses", "groq", "m"),
    ("responses", "openai", "m"),
)
TOOLS = [
    wire.WEATHER,
    wire.WEATHER | {"name": "weather_now"},
    {"type": "custom", "name": "patch"},
    {"type": "tool_search", "execution": "client"},
    {"type": "namespace", "name": "ns", "tools": [wire.WEATHER]},
    *({"type": name} for name in _BUILT_IN_ARGUMENTS),
]


def _some(rng, make, most=3):
    return [make(rng) for _ in range(rng.randint(0, most))]


def _text(rng):
    return "".join(rng.choices(_TEXTS, k=rng.randint(1, 2)))


def _maybe(rng, odds=0.2, **options):
    return {key: rng.choice(values) for key, values in options.items() if rng.random() < odds}


def _mislabelled(rng):
    """An attachment whose part, media type and bytes may all disagree."""
    data = rng.choice(_FILE_STARTS) + b"\xff" * rng.choice((0, 90))
    encoded = rng.choice((base64.b64encode, base64.b64encode, base64.encodebytes))(data).decode()
    url = f"data:{rng.choice(_MEDIA_TYPES)};base64,{encoded}"
    file = {"type": "input_file", "file_data": url, "filename": rng.choice(("a", "応" * 501))}
    return rng.choice((file, {"type": "input_image", "image_url": url, "detail": "low"}))


def _usage(rng):
    """A usage report in any mix of the providers' spellings."""

    def counts(odds, *names):
        return _maybe(rng, odds, **dict.fromkeys(names, _COUNTS))

    cache = (
        *("cached_tokens", "prompt_cache_hit_tokens", "cache_read_input_tokens"),
        *("cache_read_tokens", "num_cached_tokens", "cache_write_tokens"),
        *("cache_creation_input_tokens", "cache_creation_tokens", "cache_write_input_tokens"),
    )
    reasoning = ("reasoning_tokens", "thinking_tokens")
    lifetimes = _maybe(rng, cache_write_tokens_details=[counts(0.7, "ttl_12h_tokens")])
    inputs = ("prompt_tokens_details", "input_tokens_details", "prompt_token_details")
    outputs = ("completion_tokens_details", "output_tokens_details")
    return {
        **counts(0.5, "prompt_tokens", "input_tokens", "completion_tokens", "output_tokens"),
        **counts(0.5, "total_tokens"),
        **counts(0.1, *cache, *reasoning, "cost"),
        **_maybe(rng, **{name: [counts(0.2, *cache) | lifetimes, None] for name in inputs}),
        **_maybe(rng, **{name: [counts(0.5, *reasoning), None] for name in outputs}),
    }


def _part(rng):
    media = (
        wire.IMAGE | _maybe(rng, detail=("low", "original")),
        {"type": "input_image", "image_url": "https://example.com/a.png"},
        {
            "type": "input_file",
            "file_data": wire.data_url("application/pdf", b"p"),
            "filename": "a",
        },
        {"type": "refusal", "refusal": "no"},
        _mislabelled(rng),
    )
    rare = (
        {"type": "input_audio", "input_audio": {"data": "QQ==", "format": "wav"}},
        {"type": "input_audio", "audio_url": "data:audio/mpeg;base64,QQ=="},
        {"type": "input_video", "video_url": "https://example.com/v"},
        {"type": "input_file", "file_url": "https://example.com/f"},
        {"type": "input_file", "file_id": "file-1"},
        *[wire.text_part("c", cache_control={"type": "ephemeral"})] * 4,
        wire.text_part("b", prompt_cache_breakpoint=_maybe(rng, ttl=("30m", "12h"))),
    )
    [pool] = rng.choices(([wire.text_part(_text(rng))], media, rare), (20, 5, 1))
    return rng.choice(pool)


def _content(rng):
    return _text(rng) if rng.random() < 0.5 else _some(rng, _part)


def _tool(rng):
    described = {"name": rng.choice(_NAMES), **_maybe(rng, 0.5, description=_TEXTS)}
    function = {
        "type": "function",
        **described,
        **_maybe(rng, 0.7, parameters=_SCHEMAS, strict=(True, False)),
    }
    return rng.choice(
        (
            *[function] * 5,
            {"type": "custom", **described, **_maybe(rng, 0.5, format=[{"definition": "s: /x/"}])},
            {
                "type": "namespace",
                **described,
                "name": rng.choice(("ns", "functions")),
                "tools": [function],
            },
            {"type": "tool_search", "execution": rng.choice(("client", "server"))},
            {"type": "web_search_preview"},
            {"type": "mcp", "server_url": "https://u:p@a.example/k?é", "headers": {"a": "b"}},
            {"type": rng.choice([*_BUILT_IN_ARGUMENTS])},
            {
                "type": "shell",
                "environment": {"type": "local", "skills": [described | {"path": "/s"}]},
            },
        )
    )


def _built_in_call(rng):
    name = rng.choice([*_BUILT_IN_ARGUMENTS])
    return name, rng.choice(_BUILT_IN_ARGUMENTS[name])


def _built_in_item(rng, call_id):
    name, arguments = _built_in_call(rng)
    member = "operation" if name == "apply_patch" else "action"
    outcomes = ({"type": "timeout"}, {"type": "exit", "exit_code": -1})
    ran = _some(rng, lambda rng: _maybe(rng, 0.7, stdout=_TEXTS, stderr=_TEXTS, outcome=outcomes))
    patched = _maybe(rng, 0.6, status=("failed", "completed"), output=_TEXTS)
    return rng.choice(
        (
            *[{"type": f"{name}_call", "call_id": call_id, member: arguments}] * 3,
            {"type": "shell_call_output", "call_id": call_id, "output": ran},
            {"type": "local_shell_call_output", "id": call_id, "output": _text(rng)},
            {"type": "apply_patch_call_output", "call_id": call_id, **patched},
        )
    )


def _item(rng, sealed):
    call_id, name = rng.choice(_IDS), rng.choice(_NAMES)
    change = {rng.choice(("add", "replace")): [{"definition": _tool(rng)}]}
    return rng.choice(
        (
            *[
                {
                    "role": rng.choice(("user", "user", "system", "developer", "other")),
                    "content": _content(rng),
                }
            ]
            * 4,
            *[{"type": "message", "id": "m", "role": "assistant", "content": _text(rng)}] * 2,
            *[wire.call(call_id, name, rng.choice(_ARGUMENTS), **_maybe(rng, namespace=["ns"]))]
            * 4,
            *[wire.result(call_id, _content(rng))] * 4,
            *[rng.choice(sealed)] * 3,
            *[_built_in_item(rng, call_id)] * 3,
            {"type": "custom_tool_call", "call_id": call_id, "name": name, "input": _text(rng)},
            {"type": "tool_search_call", "call_id": call_id, "arguments": {"q": _text(rng)}},
            {"type": "tool_search_output", "call_id": call_id, "tools": _some(rng, _tool)},
            {"type": "additional_tools", "role": "developer", "tools": _some(rng, _tool)},
            {"type": "agent_message", "author": "/lead", "content": _content(rng)},
            {
                "type": "configuration_update",
                **_maybe(rng, 0.5, reasoning=[{"effort": "low"}], tools=[change]),
            },
            {"type": "reasoning", "encrypted_content": "foreign"},
            rng.choice(({"type": "web_search_call", "id": "w"}, {"type": "compaction_trigger"})),
        )
    )


def request(rng, sealed):
    named = {"type": "function", "name": "weather"}
    schema = {
        "type": "json_schema",
        "name": "out",
        "schema": rng.choice(_SCHEMAS),
        **_maybe(rng, strict=[True]),
    }
    options = _maybe(
        rng,
        0.15,
        instructions=_TEXTS,
        temperature=(0, 0.5, 1.5),
        top_p=[0.9],
        presence_penalty=[0.1],
        max_output_tokens=(16, 2000.0, 50000),
        parallel_tool_calls=(True, False),
        service_tier=("auto", "default", "flex"),
        user=_TEXTS,
        prompt_cache_key=_TEXTS,
        prompt_cache_options=[
            _maybe(rng, 0.5, mode=["explicit"], ttl=["30m", "12h"], prewarm=[True])
        ],
        top_logprobs=(0, 2, 20, 21),
        metadata=[{"a": "b"}],
        include=[["message.output_text.logprobs"], ["reasoning.encrypted_content"]],
        tool_choice=(
            "auto",
            "none",
            "required",
            named,
            {"type": "shell"},
            {"type": "allowed_tools", "tools": [named]},
        ),
        reasoning=[{"effort": effort} for effort in ("none", "minimal", "xhigh")]
        + [{"summary": "auto", "mode": "x"}],
        text=({"verbosity": "low"}, {"format": {"type": "json_object"}}, {"format": schema}),
        surprise=_JUNK,
    )
    tools = {"tools": [wire.WEATHER, *_some(rng, _tool)]} if rng.random() < 0.7 else {}
    items = _some(rng, lambda rng: _item(rng, sealed), 10)
    return {"model": "m", "input": items or _text(rng), **tools, **options}


def _pieces(rng, text):
    cuts = sorted(rng.choices(range(len(text) + 1), k=rng.randint(0, 3)))
    return [text[start:end] for start, end in zip([0, *cuts], [*cuts, len(text)], strict=True)]


def _retold(rng):
    """Arguments in fragments, which may be padded, repeated, cumulative or restated."""
    text = rng.choice(_ARGUMENTS)
    pieces, blank = _pieces(rng, text), rng.choice(("{}", '""', "null"))
    return rng.choice(
        (
            pieces,
            [blank, *pieces],
            [*pieces, blank],
            [*pieces, text.replace(":", ": ")],
            [*pieces[:-1], *_pieces(rng, text)],
            [*pieces, *_pieces(rng, text)],
            [piece for piece in pieces for _ in range(2)],
            list(itertools.accumulate(pieces)),
            _pieces(rng, json.dumps(text)),
        )
    )


def _retold_call(rng):
    name = rng.choice(_LOOSE_NAMES)
    split_name = _pieces(rng, name)
    names = rng.choice(([name], [name] * 4, split_name, list(itertools.accumulate(split_name))))
    indexes, ids = (rng.choices(pool, k=2) for pool in ((0, 1, None), ("c1", "c2", None)))
    deltas = [
        wire.fragment(rng.choice(indexes), rng.choice(ids), *pair)
        for pair in itertools.zip_longest(names, _retold(rng))
    ]
    functions = [delta["tool_calls"][0]["function"] for delta in deltas]
    legacy = [{"function_call": function} for function in functions]
    customs = [{"name": one["name"], "input": one["arguments"]} for one in functions]
    custom = [{"tool_calls": [{"index": 0, "custom": one}]} for one in customs]
    return rng.choice((*[deltas] * 4, deltas * 2, legacy, custom))


def _stray_output(rng):
    part = {
        "type": rng.choice(("image_url", "reasoning", "refusal", "text")),
        **_maybe(rng, text=_TEXTS),
    }
    key = rng.choice(("images", "audio", "novel", "thinking", "reasoning_text", "content"))
    return [{key: rng.choice((_text(rng), part, [part], None, []))}]


def _extra_choices(rng):
    """A chunk whose output is in a further choice, in `text`, or in a `message`."""
    choice = {"index": rng.randint(0, 1), **_maybe(rng, text=_TEXTS, native_finish_reason=_REASONS)}
    return {"choices": [wire.chunk({})["choices"][0], choice | {"message": _message(rng)}]}


def _token(rng, text):
    spelled = [*text.encode(errors="replace")]
    odd = _maybe(rng, 0.1, logprob=(None, float("-inf"), "x"), bytes=(None, [300]), token=_TEXTS)
    return {"token": text, "logprob": -0.5, "bytes": spelled} | odd


def _with_logprobs(rng, event):
    """Often adds tokens, which spell the text, or more than that, or something else."""
    for choice in event["choices"][: rng.randint(0, 2)]:
        text = (choice.get("delta") or choice.get("message") or {}).get("content")
        texts = _pieces(rng, text if isinstance(text, str) else _text(rng))
        texts = [*_some(rng, _text, 1), *texts, *rng.choice(([], [], ["<|end|>"], [_text(rng)]))]
        others = _maybe(rng, 0.7, top_logprobs=([_token(rng, "a")] * 3, None, [None]))
        choice["logprobs"] = {"content": [_token(rng, text) | others for text in texts]}
    return event


def _message(rng):
    deltas = (delta for _ in range(3) for delta in _delta(rng) if isinstance(delta, dict))
    return {"content": _text(rng)} | {key: value for d in deltas for key, value in d.items()}


def _padded(rng, data):
    *events, last = data.split(b"\n\n")
    padding = (b"data: null", b'data: {"type":"ping"}', b"event: ping\ndata: 1", b"data: []")
    events.insert(rng.randint(0, len(events)), rng.choice(padding))
    return b"\n\n".join([*events, last])


def _built_in_fragments(rng):
    name, arguments = _built_in_call(rng)
    return name, _pieces(rng, json.dumps(arguments))[: rng.choice((1, 9, 9, 9))]


def _delta(rng):
    if rng.random() < 0.08:
        (name, pieces), index = _built_in_fragments(rng), rng.randint(0, 3)
        return [
            wire.fragment(index, f"b{index}", name),
            *(wire.fragment(index, arguments=p) for p in pieces),
        ]
    if rng.random() < 0.3:
        return _retold_call(rng) if rng.random() < 0.8 else _stray_output(rng)
    arguments = rng.choice(_ARGUMENTS)
    cut = rng.randint(0, len(arguments))
    index, call_id = rng.choice((0, 0, 1, None)), rng.choice((None, "", "c1", "c2"))
    signed = _maybe(rng, 0.1, extra_content=[{"google": {"thought_signature": "s"}}])
    kind = rng.choice(("reasoning.text", "reasoning.encrypted"))
    detail = {"type": kind, "index": 0, **_maybe(rng, 0.6, text=_TEXTS, signature=("", "s"))}
    cited = {"url_citation": {"url": "https://example.com", "title": "t", "end_index": 2}}
    return rng.choice(
        (
            *[[_text(rng)]] * 5,
            ["a\ud83d", "\ude00b"],
            [{rng.choice(("reasoning", "reasoning_content", "refusal")): _text(rng)}],
            [{"reasoning_details": [detail]}],
            [{"content": [{"thinking": [{"text": _text(rng)}]}, {"text": _text(rng)}]}],
            [{"annotations": [cited]}],
            *[
                [
                    wire.fragment(
                        index, call_id, rng.choice((*_NAMES, "")), arguments[:cut], **signed
                    ),
                    wire.fragment(index, None, rng.choice((None, "", "weather")), arguments[cut:]),
                ]
            ]
            * 3,
        )
    )


def _block(rng, index):
    arguments = rng.choice(_ARGUMENTS)
    use = {"type": "tool_use", "id": rng.choice(_IDS), "name": rng.choice(_NAMES), "input": {}}
    name, pieces = _built_in_fragments(rng)
    return rng.choice(
        (
            wire.block(index, use | {"name": name}, *({"partial_json": piece} for piece in pieces)),
            wire.block(index, {"type": "text", "text": ""}, {"text": _text(rng)}),
            wire.block(index, {"type": "thinking"}, {"thinking": _text(rng)}, {"signature": "s"}),
            wire.block(index, {"type": "redacted_thinking", "data": "d"}),
            wire.block(index, use, *({"partial_json": character} for character in arguments)),
            wire.block(
                rng.choice((0, index)),
                use | _maybe(rng, 0.5, name=_LOOSE_NAMES, input=[{"a": 1}]),
                *({"partial_json": piece} for piece in _retold(rng)),
            ),
            wire.block(index, {"type": rng.choice(("server_tool_use", "text", "text", "image"))}),
        )
    )


def _native_item(rng, index):
    return rng.choice(
        (
            wire.native_message(_text(rng), f"m{index}"),
            wire.call("c1", arguments=rng.choice(_ARGUMENTS), id=f"f{index}", status="completed"),
            {
                "type": "reasoning",
                "id": f"r{index}",
                "summary": [],
                **_maybe(rng, 0.6, encrypted_content=["e"]),
            },
            {"type": "web_search_call", "id": f"w{index}", "novel": [1]},
        )
    )


def stream(rng, protocol):
    data = _stream(rng, protocol)
    return _padded(rng, data) if rng.random() < 0.2 else data


def _stream(rng, protocol):
    count = rng.randint(0, 5)
    if protocol == "chat":
        usage = rng.choice((wire.USAGE, _usage(rng)))
        deltas = [delta for _ in range(count) for delta in _delta(rng)]
        finish = rng.choice(
            ("stop", "stop", "tool_calls", "length", "content_filter", None, "error")
        )
        finish = rng.choice(_REASONS) if rng.random() < 0.15 else finish
        extra = [_extra_choices(rng)] * rng.choice((0, 0, 0, 1, 2))
        extra += _some(rng, lambda rng: {"choices": [], "usage": _usage(rng)}, 1)
        chunks = wire.sse(*(_with_logprobs(rng, wire.chunk(delta)) for delta in deltas), *extra)
        return chunks + wire.chat_stream(finish=finish, usage=usage)
    if protocol == "messages":
        stop = rng.choice(
            ("end_turn", "tool_use", "max_tokens", "refusal", "schema_enforcement_failed")
        )
        stop = rng.choice(_REASONS) if rng.random() < 0.15 else stop
        reports = _some(rng, lambda rng: {"type": "message_delta", "usage": _usage(rng)}, 2)
        blocks = (_block(rng, index) for index in range(count))
        return wire.messages_stream(*blocks, reports, stop=stop)
    more = _maybe(rng, status=("incomplete", "failed"), temperature=(None, 0.3), novel=_JUNK)
    more |= _maybe(rng, 0.5, usage=[_usage(rng)])
    return wire.native_stream(*(_native_item(rng, index) for index in range(count)), **more)


def whole(rng, protocol):
    if protocol == "chat":
        keys = rng.choices(("message", "delta"), (5, 1), k=rng.randint(1, 2))
        choices = [{key: _message(rng), "finish_reason": "stop"} for key in keys]
        body = _with_logprobs(rng, {"choices": choices, "usage": wire.USAGE})
    elif protocol == "messages":
        blocks = [
            _block(rng, 0)[0]["content_block"] | {"input": {"a": _text(rng)}} for _ in range(3)
        ]
        body = {"content": blocks, "stop_reason": "end_turn", "usage": {"output_tokens": 2}}
    else:
        body = wire.native_response([_native_item(rng, index) for index in range(3)])
    return json.dumps(body, indent=rng.choice((None, 1))).encode()


def corrupt(rng, value):
    """A copy with one value, anywhere in it, replaced by junk."""
    value = json.loads(json.dumps(value))
    places, stack = [], [value]
    while stack:
        container = stack.pop()
        for key in container if isinstance(container, dict) else range(len(container)):
            places.append((container, key))
            if isinstance(container[key], dict | list):
                stack.append(container[key])
    container, key = rng.choice(places)
    container[key] = rng.choice(_JUNK)
    return value


def corrupt_event(rng, data):
    lines = data.split(b"\n")
    position = rng.choice([n for n, line in enumerate(lines) if line.startswith(b"data: {")])
    lines[position] = b"data: " + json.dumps(corrupt(rng, json.loads(lines[position][6:]))).encode()
    return b"\n".join(lines)


def mangle(rng, data):
    """A copy with some bytes cut, replaced or repeated."""
    start = rng.randrange(len(data))
    end = start + rng.choice((0, 1, 1, 5, 40, len(data)))
    fillers = (
        b"",
        b"\xff",
        b'"',
        b"\\",
        b"\\ud800",
        b"\n",
        b"\r",
        b"1e999",
        b"[" * 130,
        b"-0",
        b",",
    )
    return data[:start] + rng.choice((*fillers, data[start:end] * 2)) + data[end:]


def split(rng, data):
    cuts = sorted(rng.choices(range(len(data) + 1), k=rng.choice((0, 1, 5, 60))))
    return [data[start:end] for start, end in zip([0, *cuts], [*cuts, len(data)], strict=True)]

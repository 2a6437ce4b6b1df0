"""Writes a Chat Completions request."""

from typing import Any

from respgate.codec.dialect import Dialect
from respgate.codec.documents import file_value
from respgate.codec.fields import Notes
from respgate.codec.json import Object, array_of, encode, object_of, text_of
from respgate.codec.pure.cache_markers import cap_breakpoints, is_reused
from respgate.codec.pure.content import CHAT_CACHE_TTL, Part, split_data_url
from respgate.codec.pure.controls import Controls, Format
from respgate.codec.pure.history import History, HistoryCall, Turn
from respgate.codec.pure.request import Request

_SAME_NAME = (
    "temperature",
    "top_p",
    "frequency_penalty",
    "presence_penalty",
    "service_tier",
    "user",
    "safety_identifier",
    "prompt_cache_key",
    "prompt_cache_retention",
)
_AUDIO_FORMATS = {"mpeg": "mp3", "x-wav": "wav", "wave": "wav", "mp4": "m4a"}


def write(request: Request, history: History, controls: Controls, stream: bool) -> bytes:
    """The upstream request body."""
    dialect, notes = controls.dialect, controls.notes
    body: Object = {"model": dialect.model}
    if stream:
        body["stream"] = True
        if "stream_options" not in dialect.quirks.rejects:
            body["stream_options"] = {"include_usage": True}
    if controls.max_tokens:
        body[dialect.quirks.max_tokens_field] = controls.max_tokens
    for name in _SAME_NAME:
        if request.root.get(name) is not None and controls.allow_or_drop(name):
            body[name] = request.root[name]
    options = request.root.get("prompt_cache_options")
    if options is not None and (kept := _cache_options(options, controls)):
        body["prompt_cache_options"] = kept
    # One marker at the top level follows the end of the conversation, and changes no message.
    if (
        dialect.quirks.cache_control
        and not cap_breakpoints(history, notes)
        and is_reused(request, history)
        and "default" in dialect.cache_ttls
    ):
        body["cache_control"] = {"type": "ephemeral"}
    text = request.fields.text
    if text and text.verbosity is not None and controls.allow_or_drop("text.verbosity"):
        body["verbosity"] = text.verbosity
    if controls.top_logprobs is not None:
        body["logprobs"] = True
    if controls.top_logprobs:
        body["top_logprobs"] = controls.top_logprobs
    if controls.format:
        body["response_format"] = _format(controls.format)
    if tools := history.tools.enabled():
        if history.tools.named:
            body["tool_choice"] = {"type": "function", "function": {"name": history.tools.named}}
        elif history.tools.choice != "auto":
            body["tool_choice"] = history.tools.choice
        parallel = request.fields.parallel_tool_calls
        if parallel is not None and controls.allow_or_drop("parallel_tool_calls"):
            body["parallel_tool_calls"] = parallel
    body |= controls.passed_fields(request) | controls.effort.fields | dialect.body
    if tools:
        body["tools"] = [
            {"type": "function", "function": tool.declaration("parameters")} for tool in tools
        ]
    body["messages"] = _messages(history, dialect, notes)
    return encode(body)


def _cache_options(options: Any, controls: Controls) -> Object:
    """Those that Chat has. Without breakpoints, mode `explicit` would turn caching off."""
    kept: Object = {}
    if not isinstance(options, dict):
        controls.notes.drop("prompt_cache_options")
    elif controls.allow_or_drop("prompt_cache_options"):
        modes = ("implicit", "explicit") if controls.dialect.quirks.cache_breakpoints else ()
        for name, allowed in (("mode", modes), ("ttl", (CHAT_CACHE_TTL,))):
            if options.get(name) in allowed:
                kept[name] = options[name]
            elif options.get(name) is not None:
                controls.notes.drop(f"prompt_cache_options.{name}")
    return kept


def _format(wanted: Format) -> Object:
    if wanted.type == "json_object":
        return {"type": "json_object"}
    schema: Object = {"name": wanted.name or "response"}
    if wanted.description is not None:
        schema["description"] = wanted.description
    if wanted.strict is not None:
        schema["strict"] = wanted.strict
    return {"type": "json_schema", "json_schema": schema | {"schema": wanted.schema}}


def _messages(history: History, dialect: Dialect, notes: Notes) -> list[Object]:
    messages: list[Object] = []

    def add_message(role: str, parts: list[Part], separator: str = "\n") -> None:
        if not dialect.quirks.user_after_tool and messages and messages[-1]["role"] == "tool":
            messages.append({"role": "assistant", "content": dialect.prompts.acknowledge})
        messages.append({"role": role, "content": _content(parts, separator, dialect)})

    if history.system:
        add_message("system", history.system, "\n\n")
    for turn in history.turns:
        if turn.role != "assistant":
            add_message(turn.role, turn.parts())
            continue
        messages.append(_assistant(turn, dialect, notes))
        # Tool messages hold only text, so attachments follow the last result.
        attached: list[Part] = []
        for call in turn.calls():
            texts = [part for part in call.result or [] if part.kind == "text"]
            if media := [part for part in call.result or [] if part.kind != "text"]:
                texts.append(Part("text", dialect.prompts.media_follows))
                attached += [Part("text", f"{dialect.prompts.media_intro}{call.id}:"), *media]
            content = _content(texts, "\n", dialect)
            messages.append({"role": "tool", "tool_call_id": call.id, "content": content})
        if attached:
            add_message("user", attached)
    if (
        not messages
        or messages[-1]["role"] == "assistant"
        and not dialect.quirks.trailing_assistant
    ):
        add_message("user", [Part("text", dialect.prompts.continuation)])
    return messages


def _content(parts: list[Part], separator: str, dialect: Dialect) -> str | list[Object]:
    # Where markers come and go, joining only the unmarked texts would change the cached prompt.
    takes_markers = dialect.quirks.cache_breakpoints or dialect.quirks.cache_control
    stays_split = takes_markers and len(parts) > 1
    if not stays_split and all(part.kind == "text" and part.cache is None for part in parts):
        return separator.join(part.body for part in parts)
    return [_part(part, dialect) for part in parts]


def _part(part: Part, dialect: Dialect) -> Object:
    kind: str = part.kind
    value: Any = part.body
    if kind == "file":
        kind = dialect.quirks.file_part
        value = file_value(kind, part.label or "file.pdf", part.body)
    elif kind == "audio" and (inline := split_data_url(part.body)):
        encoding = inline.media_type.removeprefix("audio/")
        kind = "input_audio"
        value = {
            "data": dialect.quirks.audio_prefix + inline.data,
            "format": _AUDIO_FORMATS.get(encoding, encoding),
        }
    elif kind != "text":
        kind, value = f"{kind}_url", {"url": part.body}
        if part.label:
            value["detail"] = part.label
    written = {"type": kind, kind: value}
    if part.cache is None:
        return written
    if dialect.quirks.cache_breakpoints:
        return written | {"prompt_cache_breakpoint": {"mode": "explicit"}}
    return written | {"cache_control": part.cache}


def _sealed_text(opened: Object) -> str:
    """Reasoning that came only as details is sealed only in them."""
    if (text := text_of(opened, "text")) or text_of(opened, "kind") != "details":
        return text
    return "".join(text_of(d, "text") or text_of(d, "summary") for d in array_of(opened, "details"))


def _assistant(turn: Turn, dialect: Dialect, notes: Notes) -> Object:
    quirks = dialect.quirks
    reasoning_blocks = [block for block in turn.blocks if isinstance(block, dict)]
    with_text = [(opened, text) for opened in reasoning_blocks if (text := _sealed_text(opened))]
    reasoning = "".join(text for _, text in with_text)
    spelling = text_of(with_text[0][0], "kind") if with_text else ""
    if quirks.reasoning_field != "auto":
        spelling = quirks.reasoning_field
    parts = turn.parts()
    if spelling == "tags":
        parts.insert(0, Part("text", f"<think>{reasoning}</think>"))
    message: Object = {
        "role": "assistant",
        "content": _content(parts, "\n", dialect) if parts else None,
    }
    if spelling == "parts":
        thinking = {"type": "thinking", "thinking": [{"type": "text", "text": reasoning}]}
        message["content"] = [thinking, *(_part(part, dialect) for part in parts)]
    elif spelling in ("reasoning", "reasoning_content") and (
        reasoning or quirks.reasoning_required
    ):
        message[spelling] = reasoning
    elif spelling == "none" and reasoning:
        notes.drop("input.reasoning")
    if details := [detail for opened in reasoning_blocks for detail in array_of(opened, "details")]:
        message["reasoning_details"] = details
    if calls := turn.calls():
        extras = {
            k: v for opened in reasoning_blocks for k, v in object_of(opened, "extras").items()
        }
        if quirks.missing_signature and not extras:
            extras = {
                calls[0].client_id: {"google": {"thought_signature": quirks.missing_signature}}
            }
        message["tool_calls"] = [_call(call, extras.pop(call.client_id, None)) for call in calls]
    return message


def _call(call: HistoryCall, extra: Object | None) -> Object:
    function = {"name": call.name, "arguments": call.arguments}
    written = {"id": call.id, "type": "function", "function": function}
    return written if extra is None else written | {"extra_content": extra}

"""Converts a Chat Completions request to a Responses one."""

from typing import Any

from msgspec import Raw, Struct

from respgate.codec import json
from respgate.codec.built_in_tools import BUILT_IN_TOOLS
from respgate.codec.fields import required, unknown, unsupported
from respgate.codec.json import Object, array_of, object_of, text_of
from respgate.codec.refusal import Refusal
from respgate.gateway.clients.chat.request import (
    SYSTEM_ROLES,
    ChatRequest,
    Message,
    Part,
    ToolCall,
    parts_of,
)
from respgate.gateway.clients.pivot import Pivot
from respgate.gateway.clients.request import ABSENT, is_given, is_string
from respgate.gateway.large_json import STEP, decode

_SAME_NAME = ("service_tier", "prompt_cache_retention", "prompt_cache_options")
_TRANSLATED = frozenset(
    (
        *("model", "messages", "stream", "stream_options", "max_tokens", "max_completion_tokens"),
        *("temperature", "top_p", "frequency_penalty", "presence_penalty", "stop", "n"),
        *("tools", "tool_choice", "parallel_tool_calls", "response_format", "verbosity"),
        *("reasoning_effort", "reasoning", "user", "safety_identifier", "metadata", "modalities"),
        *("prompt_cache_key", "cache_control", "store", "logprobs", "top_logprobs", *_SAME_NAME),
    )
)
_NEEDS_CHAT = ("functions", "function_call", "audio", "web_search_options")
_NOT_IN_RESPONSES_BODY = ("input", "model", "store", "stream", "stream_options")
_ARGUMENTS = str | Object | None
_NO_PARAMETERS: Object = {"type": "object", "properties": {}}


class _Definition(Struct):
    name: str
    description: Raw = ABSENT
    parameters: Raw = ABSENT
    strict: bool | None = None
    format: Object | None = None


class _Link(Struct):
    url: Raw
    detail: str | None = None


def flat_custom_tools(request: ChatRequest) -> set[str]:
    """Cursor's custom tools, whose calls it wants as function calls with raw text as arguments."""
    return {tool.name for tool in request.tools if tool.type == "custom" and tool.name}


class Converter:
    """Writes one request into a pivot. `kept` has the stored seals, by message position."""

    def __init__(self, request: ChatRequest, pivot: Pivot, kept: dict[int, list[str]]) -> None:
        self._request = request
        self._pivot = pivot
        self._kept = kept
        self._flat_custom = flat_custom_tools(request)
        self._custom_calls: set[str] = set()

    def convert(self) -> None:
        request, pivot = self._request, self._pivot
        if request.is_responses_body:
            self._responses_body()
            return
        for name in _NEEDS_CHAT:
            if request.field(name, Any) is not None:
                raise unsupported(name, "works only on a model that speaks Chat Completions")
        if request.choices > 1:
            raise unsupported("n", "must be 1 on this model")
        if request.field("modalities", list[str]) not in (None, ["text"]):
            raise unsupported("modalities", "must be text alone on this model")
        pivot.add_each("messages", request.messages, self._message)
        pivot.mark_last(request.field("cache_control", Object))
        self._tools()
        self._settings()
        pivot.pass_or_drop_others(_TRANSLATED)

    def _responses_body(self) -> None:
        request, pivot = self._request, self._pivot
        pivot.fields |= {k: v for k, v in request.root.items() if k not in _NOT_IN_RESPONSES_BODY}
        for name in ("previous_response_id", "conversation", "background"):
            if request.field(name, Any):
                raise unsupported(name, "works only on /v1/responses")
        for position, tool in enumerate(request.tools):
            if tool.type in BUILT_IN_TOOLS:  # a Chat reply has no form for its calls
                raise unsupported(f"tools[{position}].type", "works only on /v1/responses")
        self._kept = dict(self._kept)
        pivot.add_each("input", request.input_items, self._item)

    def _item(self, position: int, item: Object) -> None:
        # Reasoning came before the message that came before its call.
        for sealed in self._kept.pop(position + (item.get("role") == "assistant"), ()):
            self._pivot.reasoning(sealed)
        self._pivot.add(item)

    def _message(self, position: int, message: Message) -> None:
        pivot = self._pivot
        if message.role == "tool" and is_string(message.content) and not message.cache_control:
            call_id = required(message.tool_call_id, "tool_call_id")
            pivot.text_result(call_id, message.content, self._kind_of(call_id))
            return
        parts = parts_of(message, "content")
        if parts and message.cache_control is not None:
            parts[-1].cache_control = message.cache_control
        else:
            pivot.drop_marker(message.cache_control)
        if message.name and message.role != "tool":
            pivot.drop("messages.name")
        if message.role == "assistant":
            self._assistant(message, parts, message.seals or self._kept.get(position, []))
            return
        converted = []
        for number, part in enumerate(parts):
            try:
                converted.append(self._part(part))
            except Refusal as refusal:
                raise refusal.within(f"content[{number}]") from None
        if message.role == "tool":
            call_id = required(message.tool_call_id, "tool_call_id")
            pivot.result(call_id, converted, self._kind_of(call_id))
        elif message.role == "user" or message.role in SYSTEM_ROLES:
            pivot.message(message.role, converted)
        else:
            raise unknown("role", message.role)

    def _kind_of(self, call_id: str) -> str:
        return "custom_tool_call" if call_id in self._custom_calls else "function_call"

    def _assistant(self, message: Message, parts: list[Part], seals: list[str]) -> None:
        pivot, calls = self._pivot, message.tool_calls or []
        if is_given(message.function_call):
            raise unsupported("function_call", "is outdated; send 'tool_calls'")
        for sealed in seals:
            pivot.reasoning(sealed)
        has_text = is_given(message.reasoning_content) or is_given(message.reasoning)
        if not seals and (has_text or message.reasoning_details):
            pivot.drop("messages.reasoning")  # without its signature it is not the model's own
        if is_given(message.audio):
            pivot.drop("messages.audio")
        if is_given(message.refusal):
            parts = [*parts, Part("refusal", refusal=message.refusal)]
        for part in parts:
            if part.type not in ("text", "refusal"):
                raise unsupported("content", "of an assistant message must be text")
            if is_given(text := getattr(part, part.type)) and len(text) > len('""'):
                pivot.assistant_text(text, part.cache_control)
            else:
                pivot.drop_marker(part.cache_control)
        for call in calls:
            if call.extra_content is not ABSENT and is_given(call.extra_content) and not seals:
                pivot.drop("messages.reasoning")
            if call.cache_control is not None:
                pivot.drop("cache_control")
            self._call(call)

    def _call(self, call: ToolCall) -> None:
        pivot = self._pivot
        target = required(call.function or call.custom, "tool_calls.function")
        if not (call.custom or target.name in self._flat_custom):
            if len(target.arguments) > STEP and is_string(target.arguments):
                pivot.call(call.id, target.name, target.arguments)
                return
            arguments = decode(target.arguments, _ARGUMENTS, "tool_calls")
            text = (
                arguments if isinstance(arguments, str) else json.encode(arguments or {}).decode()
            )
            pivot.call(call.id, target.name, text or "{}")
            return
        self._custom_calls.add(call.id)
        text_input = target.input if is_given(target.input) else target.arguments
        pivot.add(
            {
                "type": "custom_tool_call",
                "call_id": call.id,
                "name": target.name,
                "input": text_input,
            }
        )

    def _part(self, part: Part) -> Object:
        converted: Object
        match part.type:
            case "text":
                converted = {"type": "input_text", "text": part.text}
            case "image_url":
                link = _link(part.image_url, "image_url")
                converted = self._pivot.image(link.url, link.detail)
            case "video_url" | "audio_url":
                url = _link(getattr(part, part.type), part.type).url
                converted = {"type": f"input_{part.type.removesuffix('_url')}", part.type: url}
            case "input_audio":
                audio = decode(part.input_audio, dict[str, str], "input_audio")
                encoding = required(audio.get("format"), "input_audio.format")
                data = required(audio.get("data"), "input_audio.data")
                converted = {
                    "type": "input_audio",
                    "audio_url": f"data:audio/{encoding};base64,{data}",
                }
            case "file":
                converted = decode(part.file, dict[str, Raw], "file") | {"type": "input_file"}
            case other:
                raise unknown("type", other)
        marker = part.cache_control or part.prompt_cache_breakpoint and {"type": "ephemeral"}
        return self._pivot.mark(converted, marker)

    def _tools(self) -> None:
        request, pivot = self._request, self._pivot
        tools, flat = [], request.field("tools", list[Raw])
        for position, tool in enumerate(request.tools):
            param = f"tools[{position}]"
            if tool.type not in ("function", "custom"):
                raise unknown(f"{param}.type", tool.type)
            raw, param = (
                (flat[position], param)
                if tool.name
                else (getattr(tool, tool.type), f"{param}.{tool.type}")
            )
            given: _Definition = decode(raw, _Definition, param)
            pivot.tool_origins.append(param)
            pivot.drop_marker(tool.cache_control)
            if tool.type == "custom":
                tools.append(_custom_tool(given))
            else:
                schema = given.parameters if is_given(given.parameters) else _NO_PARAMETERS
                tools.append(pivot.function(given.name, given.description, schema, given.strict))
        choice = request.field("tool_choice", str | Object)
        if tools:
            pivot.fields["tools"] = tools
            if (parallel := request.field("parallel_tool_calls", bool)) is not None:
                pivot.fields["parallel_tool_calls"] = parallel
        if choice and (tools or choice not in ("auto", "none")):
            pivot.fields["tool_choice"] = _choice(choice) if isinstance(choice, dict) else choice

    def _settings(self) -> None:
        request, pivot = self._request, self._pivot
        for name in _SAME_NAME:
            if is_given(request.root.get(name, ABSENT)):
                pivot.fields[name] = request.root[name]
        text: Object = {}
        if wanted := request.field("response_format", Object):
            schema = {"name": "response", "strict": False} | object_of(wanted, "json_schema")
            is_schema = wanted.get("type") == "json_schema"
            text["format"] = (schema if is_schema else {}) | {"type": wanted.get("type")}
        if verbosity := request.field("verbosity", str):
            text["verbosity"] = verbosity
        if text:
            pivot.fields["text"] = text
        if request.field("store", bool):
            pivot.drop("store")
        reasoning = request.field("reasoning", Object)  # OpenRouter's spelling
        pivot.drop_unknown(
            request.field("reasoning", dict[str, Raw]) or {}, ("effort",), "reasoning."
        )
        effort = request.field("reasoning_effort", str) or text_of(reasoning, "effort")
        pivot.set_effort(effort or None, wants_summary=True)
        pivot.stops = request.stop_sequences("stop")
        pivot.set_output_limit(
            request.count("max_completion_tokens") or request.count("max_tokens")
        )
        penalties = [
            n for n in ("frequency_penalty", "presence_penalty") if request.field(n, float)
        ]
        pivot.set_sampling("temperature", "top_p", *penalties)
        for name in ("user", "safety_identifier"):
            pivot.set_identifier(name, request.field(name, str))
        pivot.set_cache_key()
        is_asked, top = request.field("logprobs", bool), request.field("top_logprobs", int)
        if not (is_asked and pivot.set_logprobs(top)):
            for name, value in (("logprobs", is_asked), ("top_logprobs", top)):
                if value:
                    pivot.drop(name)


def _link(raw: Raw, param: str) -> _Link:
    """Some clients give the URL itself in place of an object."""
    link: _Link = _Link(raw) if is_string(raw) else decode(raw, _Link, param)
    return link


def _custom_tool(given: _Definition) -> Object:
    tool: Object = {"type": "custom", "name": given.name}
    if is_given(given.description):
        tool["description"] = given.description
    if given.format:  # Chat nests a grammar one level deeper
        outer = {key: value for key, value in given.format.items() if key != "grammar"}
        tool["format"] = outer | object_of(given.format, "grammar")
    return tool


def _choice(choice: Object) -> Object:
    """Chat nests a choice's members under its type."""
    kind = text_of(choice, "type")
    flat = (object_of(choice, kind) or choice) | {"type": kind}
    if kind == "allowed_tools":
        flat["tools"] = [_choice(t) if isinstance(t, dict) else t for t in array_of(flat, "tools")]
    return flat

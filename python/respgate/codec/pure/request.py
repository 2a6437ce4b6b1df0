"""A request's top level: validation, and what the gateway needs to know before it routes."""

from typing import Any, NamedTuple, Self

import msgspec
from msgspec import Raw, Struct

from respgate.codec import json
from respgate.codec.fields import check_shape, decode_body, for_each_item, required, unsupported
from respgate.codec.json import Object, array_of, encode, object_of, text_of
from respgate.codec.limits import MAX_VALUES, check_name
from respgate.codec.refusal import Refusal
from respgate.codec.vocabulary import CHECKPOINT, TOOL_RESULT

_DECLARING_ITEMS = ("additional_tools", "tool_search_output", "configuration_update")
_MEDIA_FIELDS = ("image_url", "file_data", "audio_url", "video_url")
_CACHE_FIELDS = ("cache_control", "prompt_cache_options", "prompt_cache_breakpoint")
_NAMES = ("model", "type", "previous_response_id", "service_tier")
_MEDIA_BYTES = 4000  # an attachment costs about 1,000 tokens, whatever its size
_PDF_START = "data:application/pdf;base64,JVBER"
_OPENING_CHARS = 4096


class ReasoningOptions(Struct):
    """The request's `reasoning`."""

    effort: str | None = None
    summary: str | None = None
    context: str | None = None


class TextOptions(Struct):
    """The request's `text`."""

    format: Object | None = None
    verbosity: str | None = None


class RequestFields(Struct):
    """The top-level fields whose types are checked."""

    model: str | None = None
    input: str | list[Any] | None = None
    instructions: str | None = None
    previous_response_id: str | None = None
    prompt_cache_key: str | None = None
    prompt_cache_retention: str | None = None
    safety_identifier: str | None = None
    service_tier: str | None = None
    truncation: str | None = None
    user: str | None = None
    background: bool | None = None
    generate: bool | None = None
    parallel_tool_calls: bool | None = None
    store: bool | None = None
    stream: bool | None = None
    max_output_tokens: int | float | None = None
    max_tool_calls: int | None = None
    top_logprobs: int | None = None
    frequency_penalty: int | float | None = None
    presence_penalty: int | float | None = None
    temperature: int | float | None = None
    top_p: int | float | None = None
    context_management: list[Any] | None = None
    include: list[Any] | None = None
    tools: list[Any] | None = None
    tool_choice: str | Object | None = None
    conversation: str | Object | None = None
    metadata: Object | None = None
    reasoning: ReasoningOptions | None = None
    text: TextOptions | None = None


class ContextManagement(Struct):
    """One entry of `context_management`."""

    type: str | None = None
    compact_threshold: int | None = None


class Slot(NamedTuple):
    """Where a reference is in the input."""

    container: list[Any]
    position: int


def _positive(value: float | None, param: str) -> int | None:
    if value is not None and not (0 < value < 2**32 and value == int(value)):
        raise unsupported(param, "must be a whole number from 1 to 4294967295")
    return None if value is None else int(value)


def _conversation_id(fields: RequestFields) -> str | None:
    if (given := fields.conversation) is None:
        return None
    if fields.previous_response_id is not None:
        problem = "cannot be used with 'previous_response_id'"
        raise Refusal("mutually_exclusive_parameters", "conversation", problem)
    if not (name := given if isinstance(given, str) else text_of(given, "id")):
        raise unsupported("conversation", "must be an id, or an object with an 'id'")
    check_name(name, "conversation")
    return name


def _tools_of(item: Any) -> list[Any]:
    """The tools that an input item declares."""
    kind = text_of(item, "type")
    if kind != "configuration_update":
        return array_of(item, "tools") if kind in _DECLARING_ITEMS else []
    update = object_of(item, "tools")
    entries = array_of(update, "replace") + array_of(update, "add")
    return [object_of(entry, "definition") for entry in entries]


def _parts_of(item: Object) -> list[Any]:
    kind = text_of(item, "type")
    if kind in ("function_call_output", "custom_tool_call_output"):
        return array_of(item, "output")
    return array_of(item, "content") if kind in ("", "message", "agent_message") else []


def is_reference(item: Object) -> bool:
    """Whether the item only names a stored one."""
    kind = text_of(item, "type")
    return (
        kind == "item_reference"
        or not (kind or text_of(item, "role"))
        and bool(text_of(item, "id"))
    )


def split_object(body: bytes, most_values: int) -> tuple[dict[str, memoryview], int, int]:
    """The top level of a request in another protocol, whose JSON is held to the same rules."""
    root, values, was_repaired = decode_body(body, most_values)
    check_shape(root, Object)
    body = json.replace_lone_surrogates(body, b"")[0] if was_repaired else body
    members = msgspec.json.decode(body, type=dict[str, Raw])
    views = {name: memoryview(raw) for name, raw in members.items()}
    return views, json.unescaped_size(body), values


def cut_points(text: memoryview, step: int) -> list[tuple[int, int]]:
    """None: this engine decodes a text in one step."""
    return []


class Request:
    """A validated request body. `codec/interface.py` describes its members."""

    def __init__(self, body: bytes, most_values: int = MAX_VALUES) -> None:
        self.root, self.values, self.had_lone_surrogates = decode_body(body, most_values)
        self.fields = fields = check_shape(self.root, RequestFields)
        self.model = required(fields.model, "model")
        self.size = len(body)
        self.event_type = text_of(self.root, "type")
        self.stream = fields.stream is True
        self.store = fields.store is not False
        self.background = fields.background is True
        self.generate = fields.generate is not False
        self.previous_response_id = fields.previous_response_id
        self.metadata = encode(fields.metadata) if fields.metadata else None
        self.compact_threshold: int | None = None
        self.compacts = self.has_checkpoint = self.has_files = False
        self.truncates = fields.truncation == "auto"
        self.service_tier = fields.service_tier
        self.hosted: list[str] = []
        self.cache_ttl = ""
        self._note_ttl(self.root)
        self._check()
        given = fields.input
        self.input: list[Any] = (
            [{"role": "user", "content": given}] if isinstance(given, str) else given or []
        )
        self._references: list[Slot] = []
        self.estimate = (json.unescaped_size(body) + self._scan()) // 4 + 1
        self.has_references = bool(self._references)

    def _check(self) -> None:
        fields = self.fields
        for name in _NAMES:
            check_name(text_of(self.root, name), name)
        if self.root.get("prompt") is not None:
            raise Refusal("unsupported_parameter", "prompt", "is not supported")
        self.conversation = _conversation_id(fields)
        if fields.previous_response_id is None and self.conversation is None and self.generate:
            required(fields.input, "input")
        self.max_output_tokens = _positive(fields.max_output_tokens, "max_output_tokens")
        metadata = fields.metadata or {}
        if len(metadata) > 16 or not all(
            len(key) <= 64 and type(value) is str and len(value) <= 512
            for key, value in metadata.items()
        ):
            raise unsupported("metadata", "takes 16 strings of 512 characters under keys of 64")
        for_each_item(
            fields.context_management or [], "context_management", self._read_context_management
        )

    def _read_context_management(self, value: Any) -> None:
        entry = check_shape(value, ContextManagement)
        if entry.type != "compaction":
            raise unsupported("type", "must be 'compaction'")
        self.compact_threshold = _positive(entry.compact_threshold, "compact_threshold") or 0

    def _note_ttl(self, holder: Any) -> None:
        for name in _CACHE_FIELDS:
            ttl = text_of(object_of(holder, name), "ttl")
            if ttl == "12h" or ttl == "1h" and not self.cache_ttl:
                self.cache_ttl = ttl

    def _note_hosted(self, field: str, kind: str) -> None:
        for family in ("mcp", "web_search", "sealed"):
            if kind.startswith(family) and f"{field}.{family}" not in self.hosted:
                self.hosted.append(f"{field}.{family}")

    def _scan(self) -> int:
        """Finds the references. Returns how far the body's size is from the prompt's."""
        correction = 0
        for tool in self.fields.tools or []:
            self._note_hosted("tools", text_of(tool, "type"))
        for index, item in enumerate(self.input):
            kind = text_of(item, "type")
            if kind == "compaction_trigger":
                self.compacts = True
            elif kind == "compaction":
                self.has_checkpoint |= text_of(item, "encrypted_content").startswith(CHECKPOINT)
            elif kind in ("reasoning", "web_search_call"):
                sealed = text_of(item, "encrypted_content")
                if sealed.startswith(TOOL_RESULT):
                    kind = "sealed"
                else:
                    correction -= len(sealed.encode())
                self._note_hosted("input", kind)
            elif kind.startswith("mcp_"):
                self._note_hosted("input", kind)
            elif kind in _DECLARING_ITEMS:
                if any(text_of(tool, "type") == "mcp" for tool in _tools_of(item)):
                    self._note_hosted("declared", "mcp")
            elif is_reference(item):
                self._references.append(Slot(self.input, index))
                continue
            parts = _parts_of(item)
            for position, part in enumerate(parts):
                self._note_ttl(part)
                self.has_files |= text_of(part, "type") == "input_file"
                data = text_of(part, "file_data")
                is_other_file = data and not data.startswith(_PDF_START)
                if is_other_file or text_of(part, "file_id") or text_of(part, "video_id"):
                    self._references.append(Slot(parts, position))
                for name in _MEDIA_FIELDS:
                    if media := text_of(part, name):
                        correction += _MEDIA_BYTES - len(media.encode())
        return correction

    def input_tools(self) -> list[Any]:
        """The tools that input items declare, beside those in `tools`."""
        return [tool for item in self.input for tool in _tools_of(item)]

    @property
    def references(self) -> list[bytes]:
        return [encode(container[index]) for container, index in self._references]

    def affinity(self) -> str:
        if self.fields.prompt_cache_key:
            return self.fields.prompt_cache_key[:_OPENING_CHARS]
        first = next((item for item in self.input if text_of(item, "role") == "user"), None)
        texts = (text_of(part, "text") for part in array_of(first, "content"))
        return (text_of(first, "content") or "".join(texts))[:_OPENING_CHARS]

    def items(self, replacements: list[bytes] | None = None) -> bytes:
        swaps = [
            (container, index, container[index], Raw(replacement))
            for (container, index), replacement in zip(
                self._references, replacements or [], strict=False
            )
        ]
        for container, index, _, replacement in swaps:
            container[index] = replacement
        joined = encode(self.input)[1:-1]
        for container, index, original, _ in swaps:
            container[index] = original
        return joined

    def without_input(self) -> bytes:
        return encode(self.root | {"input": []})

    def with_items(self, items: bytes, most_values: int = MAX_VALUES, members: bytes = b"") -> Self:
        if members:
            body = b'{%b"input":[%b]}' % (members, items)
        else:
            body = encode(self.root | {"input": Raw(b"[%s]" % items)})
        changed = type(self)(body, most_values)
        changed.had_lone_surrogates = self.had_lone_surrogates
        return changed

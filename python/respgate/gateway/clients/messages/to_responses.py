"""Converts a Messages request to a Responses one."""

from typing import Annotated, Any

from msgspec import Meta, Raw, Struct

from respgate.codec import json
from respgate.codec.fields import required, unknown, unsupported
from respgate.codec.json import Object, text_of
from respgate.codec.prompts import Prompts
from respgate.codec.refusal import Refusal
from respgate.gateway import large_json
from respgate.gateway.clients.direct import Seals
from respgate.gateway.clients.messages import search
from respgate.gateway.clients.messages.request import (
    THINKING_BLOCKS,
    Block,
    Message,
    MessagesRequest,
    Source,
    Tool,
    inner_blocks,
)
from respgate.gateway.clients.pivot import Pivot, is_closed
from respgate.gateway.clients.request import is_given, is_string
from respgate.gateway.large_json import decode
from respgate.profiles import effort_for_budget

_PROMPTS = Prompts()
_TRANSLATED = frozenset(
    (
        *("model", "messages", "system", "max_tokens", "stream", "stop_sequences", "metadata"),
        *("temperature", "top_p", "tools", "tool_choice", "thinking", "output_config"),
        *("output_format", "cache_control", "service_tier"),
    )
)
_NEEDS_ANTHROPIC = ("mcp_servers", "container")
# Claude Code's first system block changes between conversations, and would spoil a shared cache.
_BILLING_HEADER = b'"x-anthropic-billing-header:'
_TIERS = {"auto": "auto", "standard_only": "default"}
_CHOICES = {"auto": "auto", "any": "required", "none": "none"}
_NO_PARAMETERS: Object = {"type": "object", "properties": {}}


class Thinking(Struct):
    """The `thinking` field."""

    type: str
    budget_tokens: int | None = None
    display: str | None = None


class _Choice(Struct):
    type: str
    name: str | None = None
    disable_parallel_tool_use: bool | None = None


def _text(text: Raw | str) -> Object:
    return {"type": "input_text", "text": text}


def _data_url(source: Source) -> Raw:
    """Joined as JSON text, so that megabytes of base64 are not decoded."""
    if not is_string(source.data):
        raise unsupported("source.data", "must be a string")
    media_type = required(source.media_type, "source.media_type")
    return large_json.prefixed(f"data:{media_type};base64,", source.data)


def _thinking_first(blocks: list[Block]) -> list[Block]:
    """Some servers sign reasoning only as the reply ends, but it must precede what it led to."""
    return sorted(blocks, key=lambda block: block.type not in THINKING_BLOCKS)


def _place(param: str, blocks: list[Block], block: Block) -> str:
    return f"{param}[{next(n for n, other in enumerate(blocks) if other is block)}]"


class Converter:
    """Writes one request into a pivot. `seals` is given for a route that speaks Messages."""

    def __init__(
        self, request: MessagesRequest, pivot: Pivot, seals: Seals | None, can_search: bool = False
    ) -> None:
        self._can_search = can_search
        self._searches: dict[str | None, Block] = {}  # that await their results, by id
        self._request = request
        self._pivot = pivot
        self._seals = seals
        self._loaded: dict[str, None] = {}  # tools, in the order that they were first named
        self._removed: set[str] = set()
        self._effort: str | None = None

    def convert(self) -> None:
        request, pivot = self._request, self._pivot
        for name in _NEEDS_ANTHROPIC:
            if request.field(name, Any):
                raise unsupported(name, "works only on a model that Anthropic's API serves")
        system = [
            block
            for block in request.system
            if memoryview(block.text)[: len(_BILLING_HEADER)] != _BILLING_HEADER
        ]
        self._input_blocks("system", system, "system")
        pivot.add_each("messages", request.messages, self._message)
        pivot.mark_last(request.field("cache_control", Object))
        if self._searches:
            pivot.drop("messages.server_tool_use")
        self._tools()
        self._settings()
        pivot.pass_or_drop_others(_TRANSLATED)

    def _message(self, _: int, message: Message) -> None:
        role, blocks = message.role, message.content
        if message.output_config:
            self._effort = text_of(message.output_config, "effort") or self._effort
        if isinstance(blocks, str):
            blocks = [Block("text", Raw(json.encode(blocks)))] if blocks else []
        if role in ("user", "system"):
            self._input_blocks(role, blocks, "content")
            return
        if role != "assistant":
            raise unknown("role", role)
        is_late = blocks and blocks[-1].type in THINKING_BLOCKS
        try:
            for block in _thinking_first(blocks) if is_late else blocks:
                if block.type == "tool_use":
                    self._call(block)
                else:
                    self._assistant_block(block)
        except Refusal as refusal:
            raise refusal.within(_place("content", blocks, block)) from None

    def _input_blocks(self, role: str, blocks: list[Block], param: str) -> None:
        parts: list[Object] = []
        try:
            for block in blocks:
                if block.type == "tool_result":
                    self._result(block)
                else:
                    parts += self._parts(block)
        except Refusal as refusal:
            raise refusal.within(_place(param, blocks, block)) from None
        if parts:
            self._pivot.message(role, parts)

    def _call(self, block: Block) -> None:
        call_id, name, given = block.id, block.name, block.input
        if name is None or call_id is None:
            name, call_id = required(name, "name"), required(call_id, "id")
        if type(given) is not dict and given is not None:
            raise Refusal("invalid_type", "input", "must be an object")
        self._loaded[name] = None
        self._pivot.call(call_id, name, json.encode(given or {}).decode())
        if block.cache_control is not None:
            self._pivot.drop("cache_control")

    def _assistant_block(self, block: Block) -> None:
        pivot = self._pivot
        if block.type == "text":
            pivot.assistant_text(block.text, block.cache_control)
            if block.citations:
                pivot.drop("messages.citations")
        elif block.type in THINKING_BLOCKS:
            pivot.reasoning(self._whole_seal(block))
        elif block.type == "compaction":
            if is_string(block.content):
                pivot.assistant_text(block.content, block.cache_control)
            else:
                pivot.drop("messages.compaction")
        elif self._can_search and (block.type, block.name) == ("server_tool_use", "web_search"):
            self._searches[block.id] = block
        elif use := self._searches.pop(block.tool_use_id, None):
            pivot.add(search.item_of(use, block))
        elif block.type.endswith(("_tool_use", "_tool_result")):
            pivot.drop("messages.server_tool_use")  # from a model that ran tools itself
        else:
            raise unknown("type", block.type)

    def _whole_seal(self, block: Block) -> str:
        """The direct path seals only a signature, but the codec needs the block sealed whole."""
        if not self._seals or not (state := self._seals.open(block.seal)) or "text" in state:
            return block.seal
        text = decode(block.thinking, str | None, "thinking") or ""
        return self._seals.seal(state | {"kind": block.type, "text": text})

    def _result(self, block: Block) -> None:
        call_id = block.tool_use_id or required(block.tool_use_id, "tool_use_id")
        if is_string(block.content) and not block.is_error and block.cache_control is None:
            self._pivot.text_result(call_id, block.content)
            return
        parts = [_text(_PROMPTS.tool_failed)] if block.is_error else []
        for inner in inner_blocks(block.content, "content"):
            parts += self._parts(inner)
        if parts:
            self._pivot.mark(parts[-1], block.cache_control)
        else:
            self._pivot.drop_marker(block.cache_control)
        self._pivot.result(call_id, parts)

    def _parts(self, block: Block) -> list[Object]:
        """What a block of a user, a system message or a result becomes."""
        match block.type:
            case "text":
                parts = [_text(block.text)]
            case "image" | "document":
                parts = self._attachment(block)
            case "search_result":
                url = block.source if isinstance(block.source, str) else None
                heading = "\n".join(filter(None, (block.title, url)))
                texts = inner_blocks(block.content, "content")
                parts = [_text(heading), *(_text(inner.text) for inner in texts)]
            case "tool_reference" | "tool_addition":
                name = block.tool_name or text_of(block.tool, "name")
                self._loaded[name] = None
                self._removed.discard(name)
                parts = [_text(_PROMPTS.tools_loaded + name)]
            case "tool_removal":
                self._removed.add(text_of(block.tool, "name"))
                parts = []
            case other:
                raise unknown("type", other)
        if block.citations and block.citations != {"enabled": False}:
            self._pivot.drop("messages.citations")
        if parts:
            self._pivot.mark(parts[-1], block.cache_control)
        return parts

    def _attachment(self, block: Block) -> list[Object]:
        source, is_image = block.source, block.type == "image"
        if not isinstance(source, Source):
            raise unsupported("source", "must be an object")
        notes = [_text(block.context)] if block.context else []
        titled = [_text(block.title)] if block.title else []
        match source.type:
            case "base64" | "url" if is_image:
                return [
                    self._pivot.image(_data_url(source) if source.type == "base64" else source.url)
                ]
            case "base64":
                name = block.title or "document.pdf"
                return [
                    *notes,
                    {"type": "input_file", "filename": name, "file_data": _data_url(source)},
                ]
            case "url":
                return [*titled, *notes, {"type": "input_file", "file_url": source.url}]
            case "file":
                kind = "input_image" if is_image else "input_file"
                return [
                    *notes,
                    {"type": kind, "file_id": required(source.file_id, "source.file_id")},
                ]
            case "text" if not is_image:
                return [*titled, *notes, _text(source.data)]
            case "content" if not is_image:
                inner = inner_blocks(source.content, "source.content")
                if any(block.type not in ("text", "image") for block in inner):
                    raise unsupported("source.content", "takes text and images")
                return [*titled, *notes, *(part for block in inner for part in self._parts(block))]
        raise unknown("source.type", source.type)

    def _tools(self) -> None:
        request, pivot = self._request, self._pivot
        choice: _Choice | None = request.field("tool_choice", _Choice)
        if choice and choice.name:
            self._loaded[choice.name] = None
        own, origins, searches_itself = [], {}, False
        for position, tool in enumerate(request.tools):
            if tool.is_custom:
                origins[tool.name] = origin = f"tools[{position}]"
                required(tool.name, origin + ".name")
                own.append(tool)
            elif tool.is_search and self._can_search:
                origins[tool.name] = f"tools[{position}]"
                own.append(tool)
            elif str(tool.type).startswith("tool_search_tool"):
                searches_itself = True  # no upstream here can search, so all tools are offered
                pivot.drop("tools.tool_search")
            else:
                # Claude Code looks for "Input tag", and then goes on without that tool.
                problem = (
                    f"needs Anthropic's API: Input tag '{str(tool.type)[:64]}' is not supported"
                )
                raise unsupported(f"tools[{position}]", problem)
        # A deferred tool joins the end of the list once it is named, so the others stay put.
        deferred = {tool.name: tool for tool in own if tool.defer_loading and not searches_itself}
        offered = [tool for tool in own if tool.name not in deferred]
        offered += [deferred[name] for name in self._loaded if name in deferred]
        offered = [tool for tool in offered if tool.name not in self._removed]
        pivot.tool_origins = [origins[tool.name] for tool in offered]
        if tools := [*map(self._tool, offered)]:
            pivot.fields["tools"] = tools
        if choice and (tools or choice.type in ("any", "tool")):
            self._choose(choice)

    def _tool(self, tool: Tool) -> Object:
        self._pivot.drop_marker(tool.cache_control)
        if tool.is_search:
            param = f"tools[{self._request.tools.index(tool)}]"
            most = decode(tool.max_uses, Annotated[int, Meta(gt=0)] | None, f"{param}.max_uses")
            self._pivot.fields["max_tool_calls"] = most
            return search.declared(tool, param)
        if tool.allowed_callers not in (None, ["direct"]):
            self._pivot.drop("tools.allowed_callers")
        description = tool.description
        if is_given(tool.input_examples):
            examples = json.encode(decode(tool.input_examples, Any, "tools")).decode()
            text = decode(description, str | None, "tools") or ""
            description = Raw(json.encode(f"{text}\n\n{_PROMPTS.examples}{examples}".lstrip()))
        schema = tool.input_schema if is_given(tool.input_schema) else _NO_PARAMETERS
        return self._pivot.function(tool.name or "", description, schema, tool.strict)

    def _choose(self, choice: _Choice) -> None:
        fields = self._pivot.fields
        if choice.type == "tool":
            name = required(choice.name, "tool_choice.name")
            is_search = any(tool.is_search and tool.name == name for tool in self._request.tools)
            fields["tool_choice"] = (
                {"type": "web_search"} if is_search else {"type": "function", "name": name}
            )
        elif choice.type in _CHOICES:
            fields["tool_choice"] = _CHOICES[choice.type]
        else:
            raise unknown("tool_choice.type", choice.type)
        if choice.disable_parallel_tool_use:
            fields["parallel_tool_calls"] = False

    def _settings(self) -> None:
        request, pivot = self._request, self._pivot
        config: Object = request.field("output_config", Object) or {}
        pivot.drop_unknown(
            request.field("output_config", dict[str, Raw]) or {},
            ("effort", "format"),
            "output_config.",
        )
        self._thinking(self._effort or text_of(config, "effort"))
        if wanted := json.object_of(config, "format") or request.field("output_format", Object):
            if wanted.get("type") != "json_schema":
                raise unknown("output_config.format.type", str(wanted.get("type")))
            schema = required(wanted.get("schema"), "output_config.format.schema")
            output = {"type": "json_schema", "name": "response", "schema": schema}
            pivot.fields["text"] = {"format": output | {"strict": is_closed(schema)}}
        if tier := request.field("service_tier", str):
            pivot.fields["service_tier"] = _TIERS.get(tier, tier)
        pivot.stops = request.stop_sequences("stop_sequences")
        pivot.set_output_limit(request.count("max_tokens"))
        pivot.set_sampling("temperature", "top_p")
        pivot.drop_unknown(
            request.field("metadata", dict[str, Raw]) or {}, ("user_id",), "metadata."
        )
        pivot.set_identifier(
            "safety_identifier", text_of(request.field("metadata", Object), "user_id")
        )
        pivot.set_cache_key()

    def _thinking(self, effort: str) -> None:
        thinking: Thinking | None = self._request.field("thinking", Thinking)
        match thinking.type if thinking else None:
            case None:
                pass
            case "disabled" | "between_tools":
                effort = "none"
            case "adaptive":
                effort = effort or "high"  # Anthropic's default
            case "enabled":
                budget = required(
                    thinking.budget_tokens if thinking else None, "thinking.budget_tokens"
                )
                effort = effort or effort_for_budget(budget)
            case other:
                raise unknown("thinking.type", other)
        self._pivot.set_effort(effort or None, bool(thinking and thinking.display != "omitted"))

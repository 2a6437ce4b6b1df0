"""Writes an Anthropic Messages request."""

import hashlib

from msgspec import Raw

from respgate.codec.dialect import Dialect
from respgate.codec.fields import Notes
from respgate.codec.json import Object, encode, is_blank, text_of
from respgate.codec.pure.cache_markers import cap_breakpoints, is_reused
from respgate.codec.pure.content import Part, split_data_url
from respgate.codec.pure.controls import Controls
from respgate.codec.pure.history import History, HistoryCall, Turn
from respgate.codec.pure.request import Request

_MIN_BUDGET = 1024
_MAX_USER_BYTES = 256
_BREAKPOINT = {"type": "ephemeral"}
_TIERS = {"auto": "auto", "default": "standard_only"}
_NO_EQUIVALENT = (
    "frequency_penalty",
    "presence_penalty",
    "prompt_cache_retention",
    "prompt_cache_options",
)


def write(request: Request, history: History, controls: Controls, stream: bool) -> bytes:
    """The upstream request body."""
    dialect, notes = controls.dialect, controls.notes
    max_tokens = controls.max_tokens
    assert max_tokens, "this protocol requires one"
    if controls.effort.budget and (
        max_tokens <= _MIN_BUDGET or _began_without_thinking(history.turns)
    ):
        controls.disable_thinking()
    effort = controls.effort
    body: Object = {"model": dialect.model, "max_tokens": max_tokens}
    if stream:
        body["stream"] = True
    body |= _options(request, controls, notes)
    if effort.budget:
        budget = max(_MIN_BUDGET, min(effort.budget, max_tokens * 3 // 4))
        body["thinking"] = {"type": "enabled", "budget_tokens": budget}
    output: Object = {"effort": effort.level} if effort.level else {}
    if controls.format:
        output["format"] = {"type": "json_schema", "schema": controls.format.schema}
    if output:
        body["output_config"] = output
    tools = [tool.declaration("input_schema") for tool in history.tools.enabled()]
    if tools and (choice := _choice(request, history)):
        body["tool_choice"] = choice
    body |= controls.passed_fields(request) | effort.fields | dialect.body

    marks = cap_breakpoints(history, notes)
    system = [_part(part) for part in history.system if not is_blank(part.body)]
    messages = _messages(
        history, dialect, prefill=dialect.quirks.trailing_assistant and not effort.thinks
    )
    if is_reused(request, history) and not marks and "default" in dialect.cache_ttls:
        # The last message writes the cache; the one before it is where the last turn wrote.
        recent = [message["content"] for message in messages if message["role"] == "user"][-2:]
        for blocks in (system or tools, *recent):
            if blocks:
                blocks[-1]["cache_control"] = _BREAKPOINT
    elif request.fields.prompt_cache_key and not marks:
        notes.drop("prompt_cache_key")
    if tools:
        body["tools"] = tools
    if system:
        body["system"] = system
    body["messages"] = messages
    return encode(body)


def _began_without_thinking(turns: list[Turn]) -> bool:
    """A tool loop that began without a thinking block cannot go on with a thinking budget."""
    first = None
    for turn in reversed(turns):
        if turn.role != "assistant":
            break
        first = turn
    return first is not None and not isinstance(first.blocks[0], dict)


def _options(request: Request, controls: Controls, notes: Notes) -> Object:
    fields, options = request.fields, dict[str, object]()
    for name, value in (("temperature", fields.temperature), ("top_p", fields.top_p)):
        if value is None:
            continue
        if controls.effort.thinks or options:  # never with thinking, and never both
            notes.drop(name)
        elif controls.allow_or_drop(name):
            options[name] = min(value, 1)
            if value > 1:
                notes.repair("sampling_clamped")
    if fields.service_tier is not None and controls.allow_or_drop("service_tier"):
        if fields.service_tier in _TIERS:
            options["service_tier"] = _TIERS[fields.service_tier]
        else:
            notes.drop("service_tier")
    if (user := fields.safety_identifier or fields.user) and controls.allow_or_drop("user"):
        options["metadata"] = {"user_id": _user_id(user, notes)}
    for name in _NO_EQUIVALENT:
        if request.root.get(name) is not None:
            notes.drop(name)
    if fields.text and fields.text.verbosity is not None:
        notes.drop("text.verbosity")
    return options


def _user_id(user: str, notes: Notes) -> str:
    """Anthropic wants a short, opaque id: no email address and no phone number."""
    if "@" in user or user.startswith("+") or len(user.encode()) > _MAX_USER_BYTES:
        notes.repair("user_hashed")
        return hashlib.sha256(user.encode()).hexdigest()
    return user


def _choice(request: Request, history: History) -> Object | None:
    tools = history.tools
    choice: Object = {"type": "any" if tools.choice == "required" else tools.choice}
    if tools.named:
        choice = {"type": "tool", "name": tools.named}
    if request.fields.parallel_tool_calls is False and tools.choice != "none":
        return choice | {"disable_parallel_tool_use": True}
    return None if tools.choice == "auto" else choice


def _messages(history: History, dialect: Dialect, prefill: bool) -> list[Object]:
    messages: list[Object] = []

    def add_message(role: str, blocks: list[Object]) -> None:
        if not blocks:
            return
        if not messages and role == "assistant":
            add_message("user", [_part(Part("text", dialect.prompts.continuation))])
        if messages and messages[-1]["role"] == role:
            messages[-1]["content"] += blocks
        else:
            messages.append({"role": role, "content": blocks})

    for turn in history.turns:
        if dialect.quirks.bound_signatures and (instruction := _instruction_before(turn)):
            add_message("user", [_part(Part("text", instruction))])
        blocks = [_block(block) for block in turn.blocks if not _is_empty(block)]
        add_message("assistant" if turn.role == "assistant" else "user", blocks)
        add_message("user", [_result(call) for call in turn.calls()])
    if (
        not messages
        or messages[-1]["role"] == "assistant"
        and not (prefill and _can_prefill(history))
    ):
        add_message("user", [_part(Part("text", dialect.prompts.continuation))])
    return messages


def _instruction_before(turn: Turn) -> str:
    """What the gateway added to the request that this turn answered. Its signature covers that."""
    first = next((block for block in turn.blocks if isinstance(block, dict)), None)
    return text_of(first, "instruction")


def _can_prefill(history: History) -> bool:
    last = history.turns[-1]
    block = last.blocks[-1] if last.role == "assistant" else None
    return isinstance(block, Part) and not is_blank(block.body[-1:])


def _is_empty(block: Part | HistoryCall | Object) -> bool:
    return isinstance(block, Part) and block.kind == "text" and is_blank(block.body)


def _block(block: Part | HistoryCall | Object) -> Object:
    if isinstance(block, Part):
        return _part(block)
    if isinstance(block, HistoryCall):
        return {
            "type": "tool_use",
            "id": block.id,
            "name": block.name,
            "input": Raw(block.arguments),
        }
    signature = text_of(block, "signature")
    if text_of(block, "kind") == "redacted_thinking":
        return {"type": "redacted_thinking", "data": signature}
    return {"type": "thinking", "thinking": text_of(block, "text"), "signature": signature}


def _result(call: HistoryCall) -> Object:
    parts = call.result or []
    written: Object = {"type": "tool_result", "tool_use_id": call.id}
    if content := [_unmarked(part) for part in parts if not _is_empty(part)]:
        written["content"] = content
    # A marker is refused inside a result, so it goes on the result.
    if marks := [part.cache for part in parts if part.cache is not None]:
        written["cache_control"] = marks[-1]
    return written


def _part(part: Part) -> Object:
    written = _unmarked(part)
    return written if part.cache is None else written | {"cache_control": part.cache}


def _unmarked(part: Part) -> Object:
    if part.kind == "text":
        return {"type": "text", "text": part.body}
    source = {"type": "url", "url": part.body}
    if inline := split_data_url(part.body):
        source = {"type": "base64", "media_type": inline.media_type, "data": inline.data}
    if part.kind == "image":
        return {"type": "image", "source": source}
    return {"type": "document", "source": source} | ({"title": part.label} if part.label else {})

"""Input items, repaired into turns that strict upstreams accept.

A result is kept on its call, so writers put it right after the call wherever the client had it.
"""

from collections import deque
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from respgate.codec.dialect import Dialect
from respgate.codec.fields import (
    Notes,
    Typed,
    check_shape,
    for_each_item,
    required,
    tool_family,
    unknown,
    unsupported,
    within_param,
)
from respgate.codec.json import Object, encode, is_blank, is_object, text_of
from respgate.codec.pure.built_ins import fit, shell_result
from respgate.codec.pure.content import Part, read_content
from respgate.codec.pure.dialect import Target
from respgate.codec.pure.request import ReasoningOptions, Request, TextOptions, is_reference
from respgate.codec.pure.seal import Sealer
from respgate.codec.pure.tools import ToolSet, digest, flat_name, sanitise
from respgate.codec.refusal import Refusal
from respgate.codec.vocabulary import CHECKPOINT, REASONING, SUMMARY


class HistoryCall(Struct):
    """An earlier tool call, with its result once that has been read."""

    client_id: str
    id: str
    name: str
    arguments: str  # always a JSON object
    result: list[Part] | None = None


class Turn(Struct):
    """What one role contributes before the next: one upstream message."""

    role: Literal["system", "user", "assistant"]
    blocks: list[Part | HistoryCall | Object]  # an object is opened reasoning
    answered: bool = False

    def parts(self) -> list[Part]:
        """Its text and attachments."""
        return [block for block in self.blocks if isinstance(block, Part)]

    def calls(self) -> list[HistoryCall]:
        """Its tool calls."""
        return [block for block in self.blocks if isinstance(block, HistoryCall)]


class CallPosition(NamedTuple):
    """A call, and the turn that holds it."""

    turn: Turn
    call: HistoryCall


class WireMessage(Struct):
    """A message item as the client sends it."""

    role: str | None = None
    author: str | None = None
    content: str | list[Any] | None = None


class WireCall(Struct):
    """A call item as the client sends it."""

    call_id: str | None = None
    name: str | None = None
    namespace: str | None = None
    input: str | None = None
    arguments: str | Object | None = None


class WireResult(Struct):
    """A tool's output, or a list of tools, as the client sends it."""

    call_id: str | None = None
    output: str | list[Any] | None = None
    tools: list[Any] | None = None


class ConfigurationUpdate(Struct):
    """A `configuration_update` item."""

    reasoning: ReasoningOptions | None = None
    text: TextOptions | None = None
    tools: Object | None = None


def open_reasoning(item: Object, dialect: Dialect, sealer: Sealer) -> Object | None:
    """The sealed payload, or None unless this route's issuer made it."""
    payload = sealer.open(REASONING, text_of(item, "encrypted_content"))
    return payload if text_of(payload, "issuer") == dialect.issuer else None


def open_summary(item: Object, dialect: Dialect, sealer: Sealer) -> str:
    """The prompt text of a `compaction` item. One that cannot be opened is refused."""
    token = text_of(item, "encrypted_content")
    payload = sealer.open(SUMMARY, token) or sealer.open(CHECKPOINT, token)
    if payload is None:
        problem = "was altered, or was not sealed by this gateway for this key"
        raise Refusal("invalid_encrypted_content", "encrypted_content", problem)
    return dialect.prompts.summary_intro + text_of(payload, "text")


class History:
    """The conversation, its tools and its latest settings. Every call has a result."""

    def __init__(self, request: Request, target: Target, sealer: Sealer, notes: Notes) -> None:
        self._dialect = target.dialect
        self._sealer = sealer
        self._notes = notes
        self._summaries: list[Turn] = []
        self._waiting: dict[str, deque[CallPosition]] = {}
        self._answered: dict[str, CallPosition] = {}
        self._ids: set[str] = set()
        fields = request.fields
        self.system = [Part("text", fields.instructions)] if fields.instructions else []
        self.turns: list[Turn] = []
        self.effort = fields.reasoning.effort if fields.reasoning else None
        self.format = fields.text.format if fields.text else None
        self.tools = ToolSet(request, target, notes)
        self.tools.declare(fields.tools or [], "tools")
        for_each_item(request.input, "input", self._read)
        self._finish(request)

    def _read(self, item: Any) -> None:
        kind = check_shape(item, Typed).type
        if is_reference(item):
            raise unsupported("id", "refers to an item that is not stored")
        hosted = kind in ("tool_search_call", "tool_search_output") and (
            text_of(item, "execution") == "server"
        )
        match kind:
            case None | "message" | "agent_message":
                self._message(check_shape(item, WireMessage), kind == "agent_message")
            case "function_call" | "custom_tool_call" | "tool_search_call" if not hosted:
                self._call(check_shape(item, WireCall), kind)
            case "function_call_output" | "custom_tool_call_output":
                result = check_shape(item, WireResult)
                parts = self._content(required(result.output, "output"), "output")
                self._result(result.call_id, parts)
            case "shell_call" | "local_shell_call" | "apply_patch_call":
                self._built_in_call(item, kind.removesuffix("_call"))
            case "shell_call_output" | "local_shell_call_output" | "apply_patch_call_output":
                self._built_in_result(item, kind)
            case "tool_search_output" if not hosted:
                result = check_shape(item, WireResult)
                names = self.tools.declare(required(result.tools, "tools"), "tools")
                loaded = self._dialect.prompts.tools_loaded + (", ".join(names) or "none")
                self._result(result.call_id, [Part("text", loaded)])
            case "additional_tools":
                self.tools.declare(required(check_shape(item, WireResult).tools, "tools"), "tools")
            case "reasoning":
                if payload := open_reasoning(item, self._dialect, self._sealer):
                    self._assistant().blocks.append(payload)
                else:
                    self._notes.drop("input.reasoning")
            case "compaction":
                summary = open_summary(item, self._dialect, self._sealer)
                self._summaries.append(Turn("user", [Part("text", summary)]))
            case "configuration_update":
                self._update(check_shape(item, ConfigurationUpdate))
            case "compaction_trigger":
                pass
            case _:
                name = tool_family(kind, self._dialect.vocabulary.hosted_items)
                if not name:
                    raise unknown("type", kind)
                self._notes.drop(f"input.{name}")

    def _content(self, content: str | list[Any], param: str) -> list[Part]:
        return read_content(content, param, self._dialect, self._notes)

    def _assistant(self) -> Turn:
        if not self.turns or self.turns[-1].role != "assistant" or self.turns[-1].answered:
            self.turns.append(Turn("assistant", []))
        return self.turns[-1]

    def _message(self, message: WireMessage, from_agent: bool) -> None:
        prompts = self._dialect.prompts
        role = "user" if from_agent else required(message.role, "role")
        parts = self._content(required(message.content, "content"), "content")
        only_text = all(part.kind == "text" for part in parts)
        if from_agent:
            parts.insert(0, Part("text", f"{prompts.agent_message}{message.author or ''}:"))
        if role == "assistant":
            if not only_text:
                raise unsupported("content", "of an assistant message must be text")
            if with_text := [part for part in parts if not is_blank(part.body)]:
                self._assistant().blocks.extend(with_text)
        elif role not in ("system", "developer"):
            self.turns.append(Turn("user", [*parts]))
        elif only_text and not self.turns:
            self.system.extend(part for part in parts if not is_blank(part.body))
        elif only_text and self._dialect.quirks.late_system == "system":
            self.turns.append(Turn("system", [*parts]))
        else:
            for part in parts:
                if part.kind == "text":
                    part.body = prompts.system_open + part.body + prompts.system_close
            self.turns.append(Turn("user", [*parts]))

    def _call(self, wire: WireCall, kind: str) -> None:
        client_id = required(wire.call_id, "call_id")
        name = "tool_search" if kind == "tool_search_call" else required(wire.name, "name")
        given = {"input": wire.input or ""} if kind == "custom_tool_call" else wire.arguments or ""
        if isinstance(given, dict):
            arguments = encode(given).decode()
        elif is_object(given):
            arguments = given
        else:
            arguments = "{}"
            if given:
                self._notes.repair("bad_arguments")
        self._add_call(client_id, flat_name(wire.namespace or "", name), arguments)

    def _built_in_call(self, item: Object, tool: str) -> None:
        client_id = required(check_shape(item, WireResult).call_id, "call_id")
        member = self._dialect.vocabulary.built_in_tools[tool].member
        given = required(item.get(member), member)
        within_param(member, lambda: check_shape(given, Object))
        # Clients add nulls and reorder members, which would change the cached prompt.
        fitted = fit(tool, given)
        arguments = encode(given if isinstance(fitted, str) else fitted).decode()
        self._add_call(client_id, self.tools.built_in_name(tool), arguments)

    def _built_in_result(self, item: Object, kind: str) -> None:
        wire, prompts = check_shape(item, WireResult), self._dialect.prompts
        output = wire.output
        if kind == "apply_patch_call_output":
            has_failed = text_of(item, "status") == "failed"
            parts = self._content(output, "output") if output else []
            if has_failed or not output:
                status = prompts.tool_failed if has_failed else prompts.patch_applied
                parts.insert(0, Part("text", status))
        elif kind == "shell_call_output" and isinstance(output, list):
            parts = [Part("text", shell_result(output, prompts))]
        else:
            parts = self._content(required(output, "output"), "output")
        # The API's `local_shell_call_output` has the call's id in `id`.
        self._result(wire.call_id or text_of(item, "id"), parts)

    def _add_call(self, client_id: str, name: str, arguments: str) -> None:
        call = HistoryCall(client_id, self._upstream_id(client_id), name, arguments)
        turn = self._assistant()
        turn.blocks.append(call)
        waiting = self._waiting.setdefault(client_id, deque())
        if waiting and waiting[0].turn is not turn:
            waiting.clear()  # the id was reused, so the earlier call never got its result
        waiting.append(CallPosition(turn, call))

    def _upstream_id(self, given: str) -> str:
        style = self._dialect.quirks.call_ids
        is_valid = {
            "any": True,
            "short": len(given.encode()) <= 40,
            "nine": len(given) == 9 and given.isascii() and given.isalnum(),
            "plain": len(given) <= 64 and sanitise(given) == given,
        }[style]
        upstream_id = given
        if not (given and is_valid) or given in self._ids:
            self._notes.repair("call_id")
            hashed = digest(f"{given}#{len(self._ids)}")
            upstream_id = hashed[:9] if style == "nine" else f"{sanitise(given[:24])}_{hashed[:9]}"
        self._ids.add(upstream_id)
        return upstream_id

    def _result(self, call_id: str | None, parts: list[Part]) -> None:
        call_id = call_id or ""
        if waiting := self._waiting.get(call_id):
            self._answered[call_id] = waiting.popleft()
        if call_id not in self._answered:
            self._notes.repair("stray_result")
            self.turns.append(
                Turn("user", [Part("text", self._dialect.prompts.stray_result), *parts])
            )
            return
        turn, call = self._answered[call_id]
        turn.answered = True
        if call.result is None:
            call.result = parts
        else:
            call.result.extend(parts)

    def _update(self, update: ConfigurationUpdate) -> None:
        if update.reasoning and update.reasoning.effort is not None:
            self.effort = update.reasoning.effort
        if update.text and update.text.format is not None:
            self.format = update.text.format
        if update.tools is not None:
            within_param("tools", lambda: self.tools.update(update.tools))

    def _finish(self, request: Request) -> None:
        prompts = self._dialect.prompts
        turns = self._summaries
        for turn in self.turns:
            calls = turn.calls()
            if turn.role == "assistant" and not calls and not turn.parts():
                self._notes.drop("input.reasoning")  # no upstream takes reasoning on its own
                continue
            turns.append(turn)
            for call in calls:
                if call.result is None:
                    self._notes.repair("missing_result")
                    call.result = [Part("text", prompts.aborted)]
        if request.compacts:
            turns.append(Turn("user", [Part("text", prompts.summarise)]))
        self.turns = turns

"""Every client-run tool as a plain function, and the way back."""

import functools
import hashlib
import re
from collections.abc import Iterable
from typing import Any, Literal

from msgspec import Raw, Struct

from respgate.codec.dialect import SchemaRepair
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
from respgate.codec.json import Object, array_of, encode, object_of, text_of
from respgate.codec.limits import MAX_TOOLS, check_name
from respgate.codec.pure.built_ins import describe_skills
from respgate.codec.pure.dialect import Target
from respgate.codec.pure.request import Request

ToolType = Literal["function", "custom", "tool_search", "built_in"]

_NAME_LIMIT = 64
_MAX_SCANNED = 2_000_000  # tools looked at; each selector may look at them all
_UNSAFE = re.compile(r"[^A-Za-z0-9_-]")
_NO_PARAMETERS = {"type": "object", "properties": {}}
_CUSTOM_PARAMETERS = {
    "type": "object",
    "properties": {"input": {"type": "string"}},
    "required": ["input"],
    "additionalProperties": False,
}


class ClientTool(Struct, frozen=True):
    """A tool as the client knows it."""

    kind: ToolType
    namespace: str
    name: str


class Tool(Struct):
    """A tool as the upstream gets it: a function with a flat name."""

    client_tool: ClientTool
    name: str
    description: str
    parameters: Object | Raw
    strict: bool
    enabled: bool = True

    def declaration(self, schema_key: str) -> Object:
        """The tool as Chat and Messages declare one. They differ only in `schema_key`."""
        declared: Object = {"name": self.name}
        if self.description:
            declared["description"] = self.description
        declared[schema_key] = self.parameters
        if self.strict:
            declared["strict"] = True
        return declared


class WireTool(Struct):
    """A tool as the client sends it."""

    name: str | None = None
    description: str | None = None
    parameters: Object | None = None
    strict: bool | None = None
    format: Object | None = None
    tools: list[Any] | None = None


class Selector(Struct):
    """Names tools, in `tool_choice` or in a `configuration_update`."""

    type: str | None = None
    name: str | None = None
    namespace: str | None = None
    mode: str | None = None
    tools: list[Any] | None = None


class ToolsUpdate(Struct):
    """The `tools` of a `configuration_update`."""

    replace: list[Any] | None = None
    remove: list[Any] | None = None
    add: list[Any] | None = None


def digest(text: str) -> str:
    """The SHA-256 in hex."""
    return hashlib.sha256(text.encode()).hexdigest()


def sanitise(text: str) -> str:
    """Replaces each character that some upstream refuses in a name."""
    return _UNSAFE.sub("_", text)


def _scope(namespace: str) -> str:
    return "" if namespace == "functions" else namespace  # the API's name for no namespace


def flat_name(namespace: str, name: str) -> str:
    """The name that the upstream sees: with its namespace, and hashed if it must change."""
    joined = f"{namespace}__{name}" if _scope(namespace) else name
    if 0 < len(joined) <= _NAME_LIMIT and not _UNSAFE.search(joined):
        return joined
    return f"{sanitise(joined[: _NAME_LIMIT - 9])}_{digest(joined)[:8]}"


class ToolSet:
    """The tools of one request, and which of them the model may call."""

    def __init__(self, request: Request, target: Target, notes: Notes) -> None:
        self._request = request
        self._prompts = target.dialect.prompts
        self._vocabulary = target.dialect.vocabulary
        self._notes = notes
        self._hosted = ""
        self._namespace_description = ""
        self._scanned = 0
        self.declared: dict[str, Tool] = {}
        self.choice = "auto"
        self.named = ""

    def declare(self, values: list[Any], param: str, namespace: str = "") -> list[str]:
        """Adds tools, and returns their flat names. Hosted tools are dropped."""
        names: list[str] = []
        for_each_item(values, param, lambda value: names.extend(self._declare(value, namespace)))
        return names

    def _declare(self, value: Any, namespace: str) -> list[str]:
        kind = required(check_shape(value, Typed).type, "type")
        if kind == "tool_search" and text_of(value, "execution") == "client":
            return [self._add(ClientTool("tool_search", "", kind), check_shape(value, WireTool))]
        if built_in := self._vocabulary.built_in_tools.get(kind):
            description = built_in.description + describe_skills(value, self._prompts)
            return [self._add(ClientTool("built_in", "", kind), WireTool(None, description))]
        if kind not in ("function", "custom", "namespace"):
            hosted = tool_family(kind, self._vocabulary.hosted_tools)
            if not hosted:
                raise unknown("type", kind)
            self._hosted = hosted
            self._notes.drop(f"tools.{hosted}")
            return []
        wire = check_shape(value, WireTool)
        name = check_name(required(wire.name, "name"), "name")
        if kind == "namespace":
            self._namespace_description = wire.description or ""
            names = self.declare(required(wire.tools, "tools"), "tools", name)
            self._namespace_description = ""
            return names
        return [
            self._add(
                ClientTool("custom" if kind == "custom" else "function", namespace, name), wire
            )
        ]

    def built_in_name(self, kind: str) -> str:
        """A built-in tool's flat name. It gives way to a tool of the client's own."""
        return f"builtin__{kind}" if kind in self._own_names else kind

    @functools.cached_property
    def _own_names(self) -> set[str]:
        """The names of the request's tools that are in no namespace, wherever it declares them."""
        names: set[str] = set()
        for tool in (*(self._request.fields.tools or []), *self._request.input_tools()):
            if not _scope(text_of(tool, "name")):
                names.update(text_of(inner, "name") for inner in array_of(tool, "tools"))
            if text_of(tool, "type") in ("function", "custom"):
                names.add(text_of(tool, "name"))
        return names

    def _add(self, client_tool: ClientTool, wire: WireTool) -> str:
        name = flat_name(client_tool.namespace, client_tool.name)
        parameters: Object | Raw = wire.parameters or _NO_PARAMETERS
        if client_tool.kind == "built_in":
            name = self.built_in_name(name)
            parameters = Raw(self._vocabulary.built_in_tools[client_tool.name].parameters)
        known = self.declared.get(name)
        if known and (_scope(known.client_tool.namespace), known.client_tool.name) != (
            _scope(client_tool.namespace),
            client_tool.name,
        ):
            raise unsupported("name", f"collides with another tool as '{name}'")
        # A namespace's description is said once, on its first tool.
        paragraphs = [self._namespace_description, wire.description or ""]
        self._namespace_description = ""
        if client_tool.kind == "custom":
            grammar = text_of(wire.format, "definition")
            paragraphs.append(
                self._prompts.custom_input + (grammar and self._prompts.custom_grammar + grammar)
            )
            parameters = _CUSTOM_PARAMETERS
        description = "\n\n".join(filter(None, paragraphs))
        self.declared[name] = Tool(client_tool, name, description, parameters, wire.strict is True)
        if len(self.declared) > MAX_TOOLS:
            raise unsupported("", f"is one more than the {MAX_TOOLS} tools that a request may have")
        return name

    def update(self, value: Any) -> None:
        """Applies the `tools` of a `configuration_update`."""
        update = check_shape(value, ToolsUpdate)
        if update.replace is not None:
            for tool in self._scan():
                tool.enabled = False
        for_each_item(update.replace or [], "replace", lambda entry: self._set_enabled(entry, True))
        for_each_item(update.remove or [], "remove", lambda entry: self._set_enabled(entry, False))
        for_each_item(update.add or [], "add", lambda entry: self._set_enabled(entry, True))

    def _scan(self) -> Iterable[Tool]:
        self._scanned += len(self.declared)
        if self._scanned > _MAX_SCANNED:
            raise unsupported("", "is one selection too many among this many tools")
        return self.declared.values()

    def _set_enabled(self, entry: Any, enabled: bool) -> None:
        if definition := object_of(entry, "definition"):
            names = within_param("definition", lambda: self._declare(definition, ""))
        else:
            names = self._select(object_of(entry, "reference") or entry)
        for name in names:
            self.declared[name].enabled = enabled

    def _select(self, value: Any) -> list[str]:
        """The declared tools that a selector means; none for a hosted tool."""
        selector = check_shape(value, Selector)
        kind = required(selector.type, "type")
        if kind == "tool_search":
            return [kind] if kind in self.declared else []
        if kind in self._vocabulary.built_in_tools:
            if self.built_in_name(kind) not in self.declared:
                raise unsupported("type", "names no declared tool")
            return [self.built_in_name(kind)]
        if kind not in ("function", "custom", "namespace"):
            if not tool_family(kind, self._vocabulary.hosted_tools):
                raise unknown("type", kind)
            return []
        name = required(selector.name, "name")
        if kind == "namespace":
            found = [tool.name for tool in self._scan() if tool.client_tool.namespace == name]
        elif (flat := flat_name(selector.namespace or "", name)) in self.declared:
            found = [flat]
        else:
            found = [
                t.name
                for t in self._scan()
                if t.client_tool.name == name and not selector.namespace
            ]
        if not found:
            raise unsupported("name", "names no declared tool")
        return found

    def choose(self, choice: str | Object | None) -> None:
        """Applies `tool_choice`, and refuses one that the model cannot meet."""
        if isinstance(choice, dict):
            within_param("tool_choice", lambda: self._choose_among(choice))
        elif choice is not None:
            self._set_mode(choice, "tool_choice")
        if self._hosted and not self.declared:
            raise unsupported("tools", f"holds only '{self._hosted}', which this model cannot run")
        if self.choice == "required" and not self.enabled():
            raise unsupported("tool_choice", "forces a tool that this model cannot run")

    def _set_mode(self, mode: str, param: str) -> None:
        if mode not in ("auto", "none", "required"):
            raise unknown(param, mode)
        self.choice = mode

    def _choose_among(self, choice: Object) -> None:
        selector = check_shape(choice, Selector)
        allowed: list[str] = []
        if selector.type == "allowed_tools":
            self._set_mode(selector.mode or "auto", "mode")
            for_each_item(
                required(selector.tools, "tools"),
                "tools",
                lambda v: allowed.extend(self._select(v)),
            )
        else:
            self.choice = "required"
            allowed = self._select(choice)
            if len(allowed) == 1 and self.declared[allowed[0]].enabled:
                self.named = allowed[0]
                return
        self.narrow(allowed)

    def narrow(self, names: list[str]) -> None:
        """Disables every tool but these."""
        allowed = set(names)
        for tool in self.declared.values():
            tool.enabled &= tool.name in allowed

    def enabled(self) -> list[Tool]:
        """The tools to send, in the order in which they were declared."""
        return [tool for tool in self.declared.values() if tool.enabled]

    def repair_schemas(self, strict_left: int, repair: SchemaRepair | None) -> None:
        """Rewrites schemas, and gives up `strict` where the upstream cannot enforce it."""
        for tool in self.enabled():
            strict = tool.strict and strict_left > 0
            if repair:
                schema, strict = repair(encode(tool.parameters), strict)
                tool.parameters = Raw(schema)
            if tool.strict and not strict:
                self._notes.drop("tools.strict")
            tool.strict = strict
            strict_left -= strict

    def client_tools(self) -> dict[str, ClientTool]:
        """Every declared tool by its flat name, to map calls back."""
        return {name: tool.client_tool for name, tool in self.declared.items()}

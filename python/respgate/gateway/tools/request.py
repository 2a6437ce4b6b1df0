"""A request that has hosted tools, taken apart so that each round's request can be made of it."""

import re
from collections.abc import Mapping
from typing import Any

from msgspec import Raw, Struct

from respgate.codec.fields import tool_family, unsupported
from respgate.codec.interface import Request
from respgate.codec.json import Object, array_of, text_of
from respgate.gateway import large_json
from respgate.gateway.tools.tool import Function, HostedTool

_TOOL = re.compile(r"tools\[(\d+)\]")


class _Head(Struct, gc=False):
    type: Any = None
    name: Any = None


class Offer(Struct):
    """What one round may call, and how far it may go."""

    tools: Mapping[str, HostedTool]  # by kind: those that the gateway runs
    functions: list[Function]
    is_forced: bool  # the client's `tool_choice` still binds
    is_spent: bool  # a bound was reached, so the model must answer
    output_left: int | None


class Echo(Struct):
    """What the response says in place of what a round's does."""

    members: Object
    hosted_tools: dict[int, Object]  # by position
    other_tools: int  # how many; they lead a round's `tools`

    def applied(self, response: Raw | bytes) -> Object:
        """The members of a round's response object, with these changes."""
        members: Object = large_json.decode(response, dict[str, Raw], "")
        tools = large_json.decode(members["tools"], list[Raw], "")[: self.other_tools]
        for position, tool in self.hosted_tools.items():
            tools.insert(position, tool)
        return members | self.members | {"tools": tools}


class ToolRequest:
    """The fields of a request. Building one reads all of them, so it may need a thread."""

    def __init__(self, request: Request, kinds: tuple[str, ...]) -> None:
        self.parsed = request
        self._fields: dict[str, Raw] = large_json.decode(
            request.without_input(), dict[str, Raw], ""
        )
        del self._fields["input"]
        self.include = [name for name in self._field("include") or [] if isinstance(name, str)]
        self.max_calls: int | None = self._field("max_tool_calls")
        self.max_output: int | None = self._field("max_output_tokens")
        self._choice: str | Object | None = self._field("tool_choice")
        self._tools: list[Raw] = self._field("tools", list[Raw] | None) or []
        self.names: set[str] = set()  # of the client's own tools
        self._hosted: dict[int, tuple[str, Object]] = {}  # by position, each with its kind
        for position, raw in enumerate(self._tools):
            head = large_json.decode(raw, _Head, f"tools[{position}]")
            if kind := tool_family(str(head.type), kinds):
                self._hosted[position] = kind, large_json.decode(raw, Object, "tools")
            else:
                self.names.add(str(head.name))

    def _field(self, name: str, shape: Any = Any) -> Any:
        return large_json.decode(self._fields.get(name, b"null"), shape, name)

    def declared(self, kind: str) -> dict[str, Object]:
        """Its tools of one kind, each under its place."""
        return {f"tools[{n}]": tool for n, (of, tool) in self._hosted.items() if of == kind}

    def _kept(self, tools: Mapping[str, HostedTool]) -> list[int]:
        """The positions of the tools that go upstream as they are."""
        taken = {n for n, (kind, _) in self._hosted.items() if kind in tools}
        return [n for n in range(len(self._tools)) if n not in taken]

    def members(self, offer: Offer) -> tuple[bytes, set[str]]:
        """A round's fields as `Request.with_items` takes them, and the functions it may call."""
        if self.max_calls is not None and self.max_calls < 0:
            raise unsupported("max_tool_calls", "must not be negative")
        tools: list[Raw | Object] = [self._tools[n] for n in self._kept(offer.tools)]
        choice, allowed = self._choose(offer)
        if offer.is_spent and not tools:
            choice = "none"  # the tools stay, since the prompt's cache starts with them
        if not (offer.is_spent and tools):
            tools += map(_declaration, offer.functions)
        fields: Object = self._fields | {"tools": tools, "tool_choice": choice}
        fields["include"] = [name for name in self.include if not name.startswith((*offer.tools,))]
        fields |= {"max_tool_calls": None, "max_output_tokens": offer.output_left}
        given = {name: value for name, value in fields.items() if value not in (None, [])}
        return large_json.encode(given, self.parsed.size)[1:-1] + b",", allowed

    def _choose(self, offer: Offer) -> tuple[str | Object | None, set[str]]:
        """`tool_choice` in terms of functions, and the hosted ones that it allows."""
        choice = self._choice
        offered = set() if offer.is_spent else {function.name for function in offer.functions}
        if not isinstance(choice, dict):
            is_met = choice == "required" and not offer.is_forced
            return "auto" if is_met else choice, set() if choice == "none" else offered
        is_list = choice.get("type") == "allowed_tools"
        if not is_list and not tool_family(text_of(choice, "type"), (*offer.tools,)):
            return choice, set()
        selectors, allowed = [], set()
        for selector in array_of(choice, "tools") if is_list else [choice]:
            if kind := tool_family(text_of(selector, "type"), (*offer.tools,)):
                names = [name for name in offer.tools[kind].select(selector) if name in offered]
                selectors += [{"type": "function", "name": name} for name in names]
                allowed.update(names)
            else:
                selectors.append(selector)
        if not (is_list or offer.is_forced):
            return "auto", offered
        if not is_list and len(selectors) == 1:
            return selectors[0], allowed
        mode = choice.get("mode") if is_list else "required"
        if mode == "required" and not offer.is_forced:
            mode = "auto"
        if not selectors and mode != "required":
            return "none", allowed
        return {"type": "allowed_tools", "mode": mode or "auto", "tools": selectors}, allowed

    def echo(self, tools: Mapping[str, HostedTool]) -> Echo:
        """For a response in which the gateway runs these."""
        choice = self._choice or "auto"
        if isinstance(choice, dict) and choice.get("type") == "allowed_tools":
            choice = choice | {"mode": choice.get("mode") or "auto"}
        shown = {n: tools[k].echo(tool) for n, (k, tool) in self._hosted.items() if k in tools}
        limits = {"max_tool_calls": self.max_calls, "max_output_tokens": self.max_output}
        return Echo({"tool_choice": choice, **limits}, shown, len(self._kept(tools)))

    def origin_of(self, param: str, tools: Mapping[str, HostedTool]) -> str:
        """For a place in a round's `tools`, the place in the client's."""
        if not (found := _TOOL.match(param)):
            return param
        kept, position = self._kept(tools), int(found[1])
        return f"tools[{kept[position]}]{param[found.end() :]}" if position < len(kept) else "tools"


def _declaration(function: Function) -> Object:
    return {
        "type": "function",
        "name": function.name,
        "description": function.description,
        "parameters": function.parameters,
        "strict": False,
    }

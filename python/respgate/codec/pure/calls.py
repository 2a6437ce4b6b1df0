"""A tool call on its way back to the client, in the form in which the client declared the tool."""

import re

from msgspec import Raw

from respgate.codec.built_in_tools import BUILT_IN_TOOLS
from respgate.codec.json import (
    GrowingText,
    Object,
    decode,
    decode_object,
    encode,
    is_blank,
    is_truncated,
)
from respgate.codec.pure.envelope import Envelope
from respgate.codec.pure.tools import ClientTool

_ID_PREFIXES = {"function": "fc", "custom": "ctc", "tool_search": "tsc"}
# A command's events are far larger than a short command, so only a reply's first few calls have
# them, and only if they have few commands.
_MAX_STREAMED = 32
_OPENING = '{"input":"'
_OPENING_LIMIT = 64
_HEX = "[0-9a-fA-F]"
_WHOLE_CHARACTERS = re.compile(
    rf'(?:[^"\\\x00-\x1f]++|\\["\\/bfnrt]|\\u(?![dD][89a-fA-F]){_HEX}{{4}}'
    rf"|\\u[dD][89abAB]{_HEX}{{2}}\\u[dD][c-fC-F]{_HEX}{{2}})*+"
)
_LONGEST_ESCAPE = 12


def id_prefix(client_tool: ClientTool) -> str:
    """What the id of a call to this tool starts with."""
    return _ID_PREFIXES.get(client_tool.kind) or BUILT_IN_TOOLS[client_tool.name].id_prefix


class InputStream:
    """Unwraps `{"input": "..."}` as it arrives. It stops at anything unexpected."""

    def __init__(self) -> None:
        self._pending = ""
        self.inside = False
        self._stopped = False
        self._unread: list[str] = []

    def feed(self, fragment: str) -> str:
        """The text that this fragment completes."""
        if self._stopped:
            self._unread.append(fragment)
            return ""
        self._pending += fragment
        if not self.inside:
            pieces = self._pending.split('"', 3)
            if len(pieces) < 4:
                self._stopped = len(self._pending.encode()) > _OPENING_LIMIT
                return ""
            self.inside = '"'.join(p.strip(" \t\r\n") for p in pieces[:3]) + '"' == _OPENING
            self._stopped = not self.inside
            self._pending = pieces[3] if self.inside else ""
        match = _WHOLE_CHARACTERS.match(self._pending)
        assert match
        rest = self._pending = self._pending[match.end() :]
        self._stopped |= bool(rest) and (rest[0] != "\\" or len(rest.encode()) >= _LONGEST_ESCAPE)
        text: str = decode(f'"{match[0]}"'.encode())
        return text

    def rest(self) -> str:
        """The text from where it stopped, with whatever JSON forbids taken literally."""
        rest = self._pending + "".join(self._unread)
        closed = rest.rstrip(" \t\r\n").removesuffix("}").rstrip(" \t\r\n")
        rest = closed[:-1] if closed.endswith('"') else rest
        return _WHOLE_CHARACTERS.sub(lambda match: decode(f'"{match[0]}"'.encode()), rest)


class OutputCall:
    """One call item, and the events that carry its arguments."""

    def __init__(
        self, index: int, item_id: str, call_id: str, client_tool: ClientTool, is_raw: bool
    ) -> None:
        self.index = index
        self.item_id = item_id
        self.call_id = call_id
        self.client_tool = client_tool
        self.is_raw = is_raw  # the arguments are a custom tool's input itself
        self._arguments = bytearray()
        self._unwrapped = bytearray()
        self._whole: str | GrowingText | Raw = ""  # its arguments or input, once they have ended
        self._input = InputStream()
        self._fitted = b""  # a built-in call's `action` or `operation`, or its placeholder
        self._commands: list[str | GrowingText | Raw] = []  # those whose events are due

    def set_fitted(self, fitted: Object, envelope: Envelope) -> None:
        """Gives a built-in call its arguments, before it is announced."""
        commands = fitted.get("commands", [])
        if max(self.index, len(commands)) <= _MAX_STREAMED:
            self._commands = [envelope.shortened(command) for command in commands]
        self._fitted = encode(fitted)
        if envelope.is_long(len(self._fitted)):
            self._fitted = envelope.long_texts.set_aside(self._fitted)

    def _emit_commands(self, envelope: Envelope) -> None:
        for position, command in enumerate(self._commands):
            steps = (
                ("added", "command", ""),
                ("delta", "delta", command),
                ("done", "command", command),
            )
            for step, key, text in steps:
                fields = {"output_index": self.index, "command_index": position, key: text}
                envelope.emit(f"response.shell_call_command.{step}", fields)

    def _emit(self, step: str, fields: Object, envelope: Envelope) -> None:
        is_custom = self.client_tool.kind == "custom"
        stem = "custom_tool_call_input" if is_custom else "function_call_arguments"
        if step == "delta" and envelope.groups_deltas:
            envelope.emit_grouped(f"response.{stem}.delta", self.index, fields["delta"])
            return
        located = {"item_id": self.item_id, "output_index": self.index, **fields}
        envelope.emit(f"response.{stem}.{step}", located)

    def extend(self, fragment: str, envelope: Envelope) -> None:
        """Adds a fragment of the arguments, and sends its delta."""
        self._arguments += fragment.encode()
        if self.client_tool.kind == "custom":
            fragment = fragment if self.is_raw else self._input.feed(fragment)
            self._unwrapped += fragment.encode()
        if fragment and self.client_tool.kind != "tool_search":
            self._emit("delta", {"delta": fragment}, envelope)

    def rename(self, client_tool: ClientTool) -> bool:
        """Takes a name that was completed late, unless that would change the item's type."""
        if client_tool.kind == self.client_tool.kind:
            self.client_tool = client_tool
        return self.client_tool is client_tool

    def arguments(self) -> str:
        """The arguments so far."""
        return self._arguments.decode()

    def is_truncated(self) -> bool:
        """Whether the arguments stop inside a string or a bracket."""
        arguments = self.arguments()
        # A model may ignore the wrapper and write a custom tool's text bare.
        is_bare = self.is_raw or not arguments.lstrip(" \t\r\n").startswith("{")
        return not (is_bare and self.client_tool.kind == "custom") and is_truncated(arguments)

    def _custom_input(self) -> str:
        """The whole input, which always starts with what was streamed."""
        sent = self._unwrapped.decode()
        values = decode_object(self.arguments())
        if values is None:
            return sent + self._input.rest() if self._input.inside else self.arguments()
        text = values.get("input") if len(values) != 1 else next(iter(values.values()))
        whole = text if type(text) is str else self.arguments() if values else ""
        return whole if whole.startswith(sent) else sent

    def complete(self, envelope: Envelope) -> None:
        """Sends the events that close the arguments."""
        if self.client_tool.kind == "custom":
            is_sent = self.is_raw or self._input.inside and not self._input.rest()
            if not is_sent and (rest := self._custom_input()[len(self._unwrapped.decode()) :]):
                self._unwrapped += rest.encode()
                self._emit("delta", {"delta": rest}, envelope)
            self._whole = envelope.shortened(self._unwrapped)
            self._emit("done", {"input": self._whole}, envelope)
        elif self.client_tool.kind == "function":
            if is_blank(self.arguments()):
                self.extend("{}", envelope)
            self._whole = envelope.shortened(self._arguments)
            self._emit("done", {"name": self.client_tool.name, "arguments": self._whole}, envelope)
        else:
            self._emit_commands(envelope)

    def cut(self, envelope: Envelope) -> None:
        """Leaves it in the output as incomplete, with no event."""
        text = self._unwrapped if self.client_tool.kind == "custom" else self._arguments
        self._whole = envelope.shortened(text)
        envelope.output[self.index] = self.item("incomplete")

    def item(self, status: str) -> Object:
        """The output item, which has its arguments once they have ended."""
        client_tool = self.client_tool
        item: Object = {"id": self.item_id, "status": status, "call_id": self.call_id}
        if client_tool.kind == "built_in":
            is_empty = self._commands and status == "in_progress"  # its events bring them
            fitted = Raw(b'{"commands":[]}' if is_empty else self._fitted)
            if (client_tool.name, status) == ("apply_patch", "incomplete"):  # it has no such status
                item["status"] = "in_progress"
            member = BUILT_IN_TOOLS[client_tool.name].member
            return {"type": f"{client_tool.name}_call", **item, member: fitted}
        if client_tool.kind == "tool_search":
            arguments = decode_object(self.arguments()) or {}
            return {
                "type": "tool_search_call",
                **item,
                "execution": "client",
                "arguments": arguments,
            }
        item["name"] = client_tool.name
        if client_tool.namespace:
            item["namespace"] = client_tool.namespace
        if client_tool.kind == "custom":
            return {"type": "custom_tool_call", **item, "input": self._whole}
        return {"type": "function_call", **item, "arguments": self._whole}

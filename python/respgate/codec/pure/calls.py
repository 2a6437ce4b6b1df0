"""A tool call on its way back to the client, in the form in which the client declared the tool."""

import re

from respgate.codec.json import Object, decode, decode_object, is_blank, is_truncated
from respgate.codec.pure.tools import Origin

ID_PREFIXES = {"function": "fc", "custom": "ctc", "tool_search": "tsc"}

_OPENING = '{"input":"'
_OPENING_LIMIT = 64
_HEX = "[0-9a-fA-F]"
_WHOLE_CHARACTERS = re.compile(
    rf'(?:[^"\\\x00-\x1f]++|\\["\\/bfnrt]|\\u(?![dD][89a-fA-F]){_HEX}{{4}}'
    rf"|\\u[dD][89abAB]{_HEX}{{2}}\\u[dD][c-fC-F]{_HEX}{{2}})*+"
)
_LONGEST_ESCAPE = 12


class InputStream:
    """Unwraps `{"input": "..."}` as it arrives. It stops at anything unexpected."""

    def __init__(self) -> None:
        self._pending = ""
        self.inside = False
        self._stopped = False
        self._unread: list[str] = []

    def feed(self, fragment: str) -> str:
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


class Call:
    """One call item, and the events that carry its arguments."""

    def __init__(
        self, index: int, item_id: str, call_id: str, origin: Origin, is_raw: bool
    ) -> None:
        self.index = index
        self.item_id = item_id
        self.call_id = call_id
        self.origin = origin
        self.is_raw = is_raw  # the arguments are a custom tool's input itself
        self._fragments: list[str] = []
        self._unwrapped: list[str] = []
        self._input = InputStream()

    def _event(self, step: str, fields: Object) -> tuple[str, Object]:
        stem = (
            "custom_tool_call_input" if self.origin.kind == "custom" else "function_call_arguments"
        )
        return f"response.{stem}.{step}", {
            "item_id": self.item_id,
            "output_index": self.index,
            **fields,
        }

    def extend(self, fragment: str) -> list[tuple[str, Object]]:
        self._fragments.append(fragment)
        if self.origin.kind == "custom":
            fragment = fragment if self.is_raw else self._input.feed(fragment)
            self._unwrapped.append(fragment)
        if not fragment or self.origin.kind == "tool_search":
            return []
        return [self._event("delta", {"delta": fragment})]

    def rename(self, origin: Origin) -> bool:
        """Takes a name that was completed late, unless that would change the item's type."""
        if origin.kind == self.origin.kind:
            self.origin = origin
        return self.origin is origin

    def arguments(self) -> str:
        self._fragments = ["".join(self._fragments)]
        return self._fragments[0]

    def is_truncated(self) -> bool:
        arguments = self.arguments()
        # A model may ignore the wrapper and write a custom tool's text bare.
        is_bare = self.is_raw or not arguments.lstrip(" \t\r\n").startswith("{")
        return not (is_bare and self.origin.kind == "custom") and is_truncated(arguments)

    def _custom_input(self) -> str:
        """The whole input, which always starts with what was streamed."""
        sent = "".join(self._unwrapped)
        if self.is_raw:
            return sent
        values = decode_object(self.arguments())
        if values is None:
            return sent + self._input.rest() if self._input.inside else self.arguments()
        text = values.get("input") if len(values) != 1 else next(iter(values.values()))
        whole = text if type(text) is str else self.arguments() if values else ""
        return whole if whole.startswith(sent) else sent

    def complete(self) -> list[tuple[str, Object]]:
        """The events that close the arguments."""
        if self.origin.kind == "tool_search":
            return []
        if self.origin.kind == "custom":
            text, sent = self._custom_input(), "".join(self._unwrapped)
            rest = text[len(sent) :]
            events = [self._event("delta", {"delta": rest})] if rest else []
            return [*events, self._event("done", {"input": text})]
        events = self.extend("{}") if is_blank(self.arguments()) else []
        return [
            *events,
            self._event("done", {"name": self.origin.name, "arguments": self.arguments()}),
        ]

    def item(self, status: str) -> Object:
        origin = self.origin
        item: Object = {"id": self.item_id, "status": status, "call_id": self.call_id}
        if origin.kind == "tool_search":
            arguments = decode_object(self.arguments()) or {}
            return {
                "type": "tool_search_call",
                **item,
                "execution": "client",
                "arguments": arguments,
            }
        item["name"] = origin.name
        if origin.namespace:
            item["namespace"] = origin.namespace
        if origin.kind == "custom":
            text = self._custom_input() if status == "completed" else "".join(self._unwrapped)
            return {"type": "custom_tool_call", **item, "input": text}
        return {"type": "function_call", **item, "arguments": self.arguments()}

"""An upstream's own id, model and finish reason. The codec drops them, and only spans need them."""

import re

import msgspec
from msgspec import Struct

from respgate.protocols import Protocol

_MOST_OPENING = 1 << 20
_OVERLAP = 100  # a member may be split between two reads
_LONGEST_NAME = 256
# A model's text cannot match, since its quotes are escaped.
_FINISH_REASONS: dict[Protocol, re.Pattern[bytes]] = {
    "chat": re.compile(rb'"finish_reason":\s*"(\w{1,40})"'),
    "messages": re.compile(rb'"stop_reason":\s*"(\w{1,40})"'),
    "responses": re.compile(rb'"incomplete_details":\s*\{\s*"reason":\s*"(\w{1,40})"'),
}
_CALL = re.compile(rb'"type":\s*"(function|custom_tool)_call"')


class _Opening(Struct):
    """A reply's body, or one of its events."""

    id: str | None = None
    model: str | None = None
    message: "_Opening | None" = None
    response: "_Opening | None" = None


_decode = msgspec.json.Decoder(_Opening).decode


class ReplyFacts:
    """Reads along as a reply arrives. What it does not find stays None."""

    def __init__(self, protocol: Protocol) -> None:
        self.id: str | None = None
        self.model: str | None = None
        self._protocol = protocol
        self._reason: str | None = None
        self._has_call = False
        self._opening = b""
        self._size = 0
        self._tail = b""

    def read(self, data: bytes, last: bool) -> None:
        """Takes the next part of the body."""
        self._size += len(data)
        if self.model or self._size > _MOST_OPENING:
            self._opening = b""
        else:
            self._read_opening(data, last)
        text = self._tail + data
        self._tail = text[-_OVERLAP:]
        if reasons := _FINISH_REASONS[self._protocol].findall(text):
            self._reason = reasons[-1].decode()
        if self._protocol == "responses" and _CALL.search(text):
            self._has_call = True

    def _read_opening(self, data: bytes, last: bool) -> None:
        self._opening = text = (self._opening + data).lstrip()
        if text.startswith(b"{"):
            values = [text] if last else []
        else:
            *lines, self._opening = text.split(b"\n")
            values = [line[5:] for line in lines if line.startswith(b"data:")]
        for value in values:
            try:
                found = _decode(value)
            except (ValueError, RecursionError):
                continue
            found = found.message or found.response or found
            if found.id or found.model:
                self.id = (found.id or "")[:_LONGEST_NAME] or None
                self.model = (found.model or "")[:_LONGEST_NAME] or None
                return

    def finish_reason(self, is_complete: bool) -> str | None:
        """In the upstream's words. Responses has none for a complete answer, so it gets Chat's."""
        if self._protocol == "responses" and is_complete:
            return "tool_calls" if self._has_call else "stop"
        return self._reason

"""A Chat or Messages reply that goes to the client as it came, but for the model's name."""

import re
from typing import Any

import msgspec

from respgate.codec.interface import Outcome
from respgate.codec.json import array_of, decode_object, encode, object_of, text_of
from respgate.codec.usage import Meter
from respgate.gateway.offload import MAX_BODY

# Inside a JSON string a quote is escaped, so these match only the reply's own members.
_MODEL = re.compile(rb'"model": ?"[^"\\]*(?:\\.[^"\\]*)*"')
_NOTABLE = re.compile(rb'"(?:usage": ?\{|error": ?[{"]|finish_reason": ?"|message_stop")|\[DONE\]')
_OUTPUT = re.compile(rb'"(?:content|reasoning\w*|refusal|name)": ?(?:"[^"]|\[\{)|"content_block_')
_BYTES_PER_EVENT = 4  # about one token


class PassedReply:
    """Forwards a reply, and reads its usage on the way."""

    sequence = 0
    ended = False
    error: bytes | None = None

    def __init__(self, protocol: str, public_name: str, stream: bool, hide_usage: bool) -> None:
        self._is_chat = protocol == "chat"
        self._public_name = public_name
        self._stream = stream
        self._hide_usage = hide_usage
        self._partial = bytearray()
        self._opening: bytearray | None = bytearray()  # held until the first output
        self._meter = Meter()
        self._events = 0
        self._finished = False
        self._last = b""

    def feed(self, data: bytes, last: bool) -> bytes:
        events = self._feed_stream(data, last) if self._stream else self._feed_whole(data, last)
        if len(self._partial) + len(self._opening or b"") > MAX_BODY:
            self._break(b"The upstream's reply is too large.")
        if last and not self.ended:
            self.ended = True
            if not self._finished:
                self._break(b"The upstream's reply ended before it was complete.")
        if self._opening is not None:
            self._opening += events
            if not (_OUTPUT.search(events) or self.ended and not self.error):
                return b""
            events, self._opening = bytes(self._opening), None
        return events

    def _break(self, cause: bytes) -> None:
        self.ended, self.error = True, cause

    def _feed_whole(self, data: bytes, last: bool) -> bytes:
        self._partial += data
        if last and (body := decode_object(self._partial.decode(errors="replace"))):
            self._note(body)
            self._last, self._finished = encode(body | {"model": self._public_name}), True
        return b""

    def _feed_stream(self, data: bytes, last: bool) -> bytes:
        data = data.replace(b"\r", b"")
        if last and (self._partial[-16:] + data).endswith((b"}", b"}\n", b"[DONE]", b"[DONE]\n")):
            data += b"\n\n"  # the last event may lack its blank line
        if b"\n\n" not in self._partial[-1:] + data:
            self._partial += data
            return b""
        data = bytes(self._partial) + data
        end = data.rfind(b"\n\n") + 2
        self._partial[:] = data[end:]
        self._events += data.count(b"\n\n")
        # Most events are forwarded unread: only those that match are decoded.
        kept, start = [], 0
        while not self.ended and (notable := _NOTABLE.search(data, start, end)):
            opens = data.rfind(b"\n\n", start, notable.start())
            opens = start if opens < 0 else opens + 2
            closes = data.index(b"\n\n", notable.end()) + 2
            kept.append(data[start : closes if self._keeps(data[opens:closes]) else opens])
            start = closes
        return self._renamed(b"".join(kept) + (b"" if self.ended else data[start:end]))

    def _renamed(self, events: bytes) -> bytes:
        theirs = _MODEL.search(events)
        return (
            events.replace(theirs[0], b'"model":' + encode(self._public_name)) if theirs else events
        )

    def _keeps(self, event: bytes) -> bool:
        lines = (line[5:] for line in event.split(b"\n") if line.startswith(b"data:"))
        payload = b"\n".join(lines).strip()
        self.ended = payload == b"[DONE]"
        body = decode_object(payload.decode(errors="replace")) or {}
        self._note(body)
        is_ours = self._hide_usage and body.get("usage") and not body.get("choices")
        return not (self.error or is_ours)

    def _note(self, body: dict[str, Any]) -> None:
        if body.get("error"):
            self._break(encode(body))
        if usage := object_of(body, "usage") or object_of(body.get("message"), "usage"):
            (self._meter.read_openai if self._is_chat else self._meter.read_messages)(usage)
            self._meter.read_tier(body)
        self.ended |= body.get("type") == "message_stop"
        self._finished |= any(text_of(c, "finish_reason") for c in array_of(body, "choices"))

    def heartbeat(self) -> bytes:
        return b": keep-alive\n\n" if self._is_chat else b'event: ping\ndata: {"type":"ping"}\n\n'

    def fail(self, kind: str, code: str, message: str) -> None:
        error = msgspec.json.encode(
            {"type": "error", "error": {"type": kind, "code": code, "message": message}}
        )
        self._last = (b"" if self._is_chat else b"event: error\n") + b"data: %b\n\n" % error

    def end(self) -> bytes:
        return self._last

    def output(self) -> bytes:
        return b""

    def outcome(self) -> Outcome:
        written = self._events * _BYTES_PER_EVENT if self._opening is None else 0
        status = "failed" if self.error else "completed"
        return Outcome(status, self._meter.usage, written, self._meter.report())

"""Drives a reader over an upstream body, which is either one JSON object or a stream of them."""

from collections import deque
from typing import Protocol

from respgate.codec import json
from respgate.codec.fields import Notes
from respgate.codec.interface import Outcome, ReplySize
from respgate.codec.json import Object
from respgate.codec.placeholders import expanded
from respgate.codec.pure.builder import Builder
from respgate.codec.pure.logprobs import without_infinities
from respgate.codec.pure.sse import Splitter
from respgate.codec.vocabulary import PINGS

_MAX_EVENT = 64 << 20
_MAX_REPLY = 512 << 20
# What a delta's event may have around its text, and what is kept of that.
_FRAME, _KEPT_OF_FRAME = 512, 16
_NATIVE_REPEATS = 4  # how often a native upstream repeats its output in closing events
_PADDING = {b"null", b'""', b"[]", b"{}", *PINGS}
_PING_TYPES = tuple(name.decode() for name in PINGS)


class ReplyReader(Protocol):
    """Reads one protocol's replies into a builder."""

    def event(self, event: Object, builder: Builder) -> None:
        """Reads one event of a stream."""

    def whole(self, body: Object, builder: Builder) -> None:
        """Reads an unstreamed body."""

    def finish(self, builder: Builder, is_terminated: bool, /) -> None:
        """Closes the builder if the reply was whole. `is_terminated`: it was not just cut off."""


class _Finished:
    """Takes the place of a reader that has finished, whose memory is then free."""

    def event(self, event: Object, builder: Builder) -> None: ...

    def whole(self, body: Object, builder: Builder) -> None: ...

    def finish(self, builder: Builder, is_terminated: bool) -> None: ...


class Reply:
    """Reads one upstream reply, and writes what the client gets. See `codec/interface.py`."""

    def __init__(self, reader: ReplyReader, builder: Builder, notes: Notes) -> None:
        self._reader = reader
        self._builder = builder
        self._envelope = builder.envelope
        self._splitter = Splitter()
        self._whole: bytearray | None = None
        self._received = 0
        self._half_pair = b""
        self.dropped = notes.dropped
        self.repaired = notes.repaired
        self.opaque = notes.opaque
        self.has_opaque = bool(notes.opaque)
        self.output_limit = notes.output_limit

    @property
    def ended(self) -> bool:
        return self._envelope.status != "in_progress"

    @property
    def error(self) -> bytes | None:
        return self._envelope.cause

    @property
    def incomplete_reason(self) -> str:
        return self._envelope.incomplete_reason

    @property
    def sequence(self) -> int:
        return self._envelope.sequence

    @sequence.setter
    def sequence(self, sequence: int) -> None:
        self._envelope.sequence = sequence

    def feed(self, data: bytes, last: bool) -> bytes:
        if not self.ended:
            self._read(data)
        if last and not self.ended:
            self._finish()
        if self.ended:
            self._stop_reading()
        return self._envelope.take()

    def _stop_reading(self) -> None:
        self._reader, self._splitter, self._whole = _Finished(), Splitter(), None
        self._envelope.unfinished = None

    @property
    def _pending(self) -> int:
        return self._splitter.held + len(self._whole or b"")

    def _read(self, data: bytes) -> None:
        if not self._received:
            data = data.lstrip(b" \t\r\n\xef\xbb\xbf")  # keep-alive padding, or a byte order mark
            if data.startswith(b"{"):
                self._whole = bytearray()
        self._received += len(data)
        if self._whole is not None:
            self._whole += data
        elif data:
            self._split(data, at_end=False)
        if not self.ended and (self._pending > _MAX_EVENT or self._received > _MAX_REPLY):
            self._builder.abort_with_message("The upstream's reply is too large.")

    def _split(self, data: bytes, at_end: bool) -> None:
        events = deque(self._splitter.feed(data))
        while events:
            payload, is_error = events.popleft()  # so that a long one is freed once it is decoded
            if payload == b"[DONE]":
                self._close(is_terminated=True)
            elif is_error or payload not in _PADDING:
                event, size = self._decode(payload, is_error, at_end), len(payload)
                output_before = self._envelope.output_bytes
                del payload
                if event is not None and event.get("type") not in _PING_TYPES:
                    self._reader.event(event, self._builder)
                self._count(size, output_before)
            if self.ended:
                return

    def _count(self, size: int, output_before: int) -> None:
        if (added := self._envelope.output_bytes - output_before) > 0:
            size = max(size - added - _FRAME, 0) + _KEPT_OF_FRAME
        self._envelope.other_bytes += size

    def _decode(
        self, payload: bytes | bytearray, is_error: bool, may_be_cut: bool
    ) -> Object | None:
        try:
            event = json.decode(payload)
        except ValueError:
            payload = without_infinities(payload) if self._builder.logprobs else payload
            repaired, self._half_pair = json.replace_lone_surrogates(payload, self._half_pair)
            event = json.decode_object(repaired.decode(errors="replace"))
        if type(event) is not dict:
            if is_error:
                self._builder.abort_with_message(payload.decode(errors="replace"))
            elif not may_be_cut:
                self._builder.abort_with_message(
                    "The upstream sent something that is not a JSON object."
                )
            return None
        error = event.get("error")
        if is_error or error and type(error) in (dict, str) or event.get("type") == "error":
            self._builder.abort(json.encode(event))
            return None
        return event

    def _finish(self) -> None:
        if self._whole is None:
            self._split(b"\n\n", at_end=True)  # the last event may lack its blank line
        else:
            self._read_whole(self._whole)
        if not self.ended:
            self._close(is_terminated=self._whole is not None)

    def _read_whole(self, whole: bytearray) -> None:
        size, body = len(whole), self._decode(whole, False, False)
        whole.clear()
        if body is not None:
            self._reader.whole(body, self._builder)
        self._count(size, 0)

    def _close(self, is_terminated: bool) -> None:
        self._reader.finish(self._builder, is_terminated)
        if not self.ended:
            self._builder.abort_with_message("The upstream's reply ended before it was complete.")

    def heartbeat(self) -> bytes:
        self._envelope.heartbeat()
        return self._envelope.take()

    def fail(self, kind: str, code: str, message: str) -> None:
        self._builder.mark_failed()
        self._envelope.failure = {"type": kind, "code": code, "message": message, "param": None}

    def end(self) -> bytes:
        return self._envelope.end()

    def snapshot(self) -> tuple[bytes, bytes]:
        return expanded(self._envelope.body(), self.long_text), self.output()

    def output(self) -> bytes:
        return expanded(json.encode(self._envelope.output)[1:-1], self.long_text)

    def hosted_items(self) -> bytes:
        items = json.encode([self._envelope.output[index] for index in self._envelope.hosted])
        return b"".join(items[1:-1].split(b"\0")[::2])

    def use_placeholders(self, threshold: int) -> None:
        self._envelope.long_texts.threshold = threshold

    def long_text(self, number: int, start: int, size: int) -> bytes:
        return self._envelope.long_texts.read(number, start, size)

    def discard(self) -> None:
        self._stop_reading()
        self._builder.discard()

    def size(self) -> ReplySize:
        envelope = self._envelope
        output = envelope.output_bytes
        other = max(envelope.other_bytes - _NATIVE_REPEATS * output * envelope.is_native, 0)
        items = max(len(envelope.output), envelope.upstream_items)
        return ReplySize(output, other, self._pending, items, envelope.request_bytes)

    def outcome(self) -> Outcome:
        envelope, meter = self._envelope, self._envelope.meter
        return Outcome(envelope.status, meter.usage, envelope.output_bytes, meter.report())

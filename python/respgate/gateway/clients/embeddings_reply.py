"""An upstream's list of embeddings, of which only the JSON around the vectors is decoded.

Each vector is set aside as it arrives, and its number takes its place. The client's reply has
placeholders (`codec/placeholders.py`) there, so a vector is held once and is never parsed.
"""

import re

from msgspec import Raw

from respgate.codec import json
from respgate.codec.interface import Outcome, ReplySize
from respgate.codec.json import Object, array_of, object_of
from respgate.codec.usage import Meter
from respgate.telemetry.trace import Trace

_MAX_VECTORS = 512 << 20  # bytes of them all
_MAX_REST = 4 << 20  # of one vector, and of the JSON around them
# Up to a list of numbers, or a string of base64.
_BEFORE_VECTOR = re.compile(rb'"embedding"\s*+:\s*+(?=(\[)\s*+[-\d]|"[\w+/\\])')
_LONGEST_OPENING = 256
_FLOAT_BYTES = 4


class EmbeddingsReply:
    """A `Reply` that must hold `inputs` vectors. `estimate` stands in for a missing token count."""

    sequence = 0  # it has no events

    def __init__(
        self, public_name: str, inputs: int, estimate: int, dimensions: int | None, trace: Trace
    ) -> None:
        self.ended = False
        self.error: bytes | None = None
        self._public_name = public_name
        self._inputs = inputs
        self._estimate = estimate
        self._dimensions = dimensions
        self._trace = trace
        self._meter = Meter()
        self.discard()

    def discard(self) -> None:
        self._unread = bytearray()
        self._outline = bytearray()  # the body so far, with numbers in place of its vectors
        self._vectors: list[bytearray] = []
        self._vector_bytes = 0
        self._last = b""

    def feed(self, data: bytes, last: bool) -> bytes:
        if self.ended:
            return b""
        self._unread += data
        self._take_vectors()
        rest = max(len(self._unread), len(self._outline))
        if rest > _MAX_REST or self._vector_bytes > _MAX_VECTORS:
            self._fail("The upstream's reply is too large.")
        elif len(self._vectors) > self._inputs:
            self._fail("The upstream sent more embeddings than there are inputs.")
        elif last:
            text = (self._outline + self._unread).decode("utf-8-sig", errors="replace")
            self._finish(json.decode_object(text) or {})
        return b""

    def _take_vectors(self) -> None:
        unread, at = self._unread, 0
        while found := _BEFORE_VECTOR.search(unread, at):
            start = found.end()
            if not (end := unread.find(b"]" if found[1] else b'"', start + 1) + 1):
                break
            self._outline += unread[at:start] + b"%d" % len(self._vectors)
            self._vectors.append(unread[start:end])
            self._vector_bytes += end - start
            at = end
        read = found.start() if found else max(at, len(unread) - _LONGEST_OPENING)
        self._outline += unread[at:read]
        del unread[:read]

    def _finish(self, body: Object) -> None:
        entries, usage = array_of(body, "data"), object_of(body, "usage")
        self._meter.read_openai(usage)
        numbers = [json.count_of(entry, "embedding") for entry in entries]
        if body.get("error"):
            self._fail(body["error"])
        elif not numbers or numbers != list(range(len(self._vectors))):
            self._fail("The upstream's reply is not a list of embeddings.")
        elif len(entries) != self._inputs:
            self._fail(f"The upstream sent {len(entries)} embeddings for {self._inputs} inputs.")
        else:
            for number, entry in enumerate(entries):
                entry["embedding"] = Raw(b"\0%d\0" % number)
                entry.setdefault("index", number)
            if self._dimensions and _length(self._vectors[0]) > self._dimensions:
                self._trace.dropped.append("dimensions")  # the upstream ignored it
            tokens = self._meter.usage and self._meter.usage.input_tokens or self._estimate
            counts = {name: usage.get(name) or tokens for name in ("prompt_tokens", "total_tokens")}
            ours = {"object": "list", "model": self._public_name, "usage": usage | counts}
            self.ended, self._last = True, json.encode(body | ours)

    def _fail(self, error: object) -> None:
        self.ended, self.error = True, json.encode({"error": error})
        self.discard()

    def end(self) -> bytes:
        return self._last

    def long_text(self, number: int, start: int, size: int) -> bytes:
        return bytes(memoryview(self._vectors[number])[start : start + size])

    def outcome(self) -> Outcome:
        status = "failed" if self.error else "completed" if self.ended else "in_progress"
        return Outcome(status, self._meter.usage, 0, self._meter.report())

    def size(self) -> ReplySize:
        around = len(self._outline) + len(self._unread)
        return ReplySize(around, items=len(self._vectors) // 4, uncopied=self._vector_bytes)

    def use_placeholders(self, threshold: int) -> None:
        """It always does."""

    def heartbeat(self) -> bytes:
        return b""

    def hosted_items(self) -> bytes:
        return b""


def _length(vector: bytearray) -> int:
    """How many numbers it has."""
    if vector.startswith(b"["):
        return vector.count(b",") + 1
    return len(vector.translate(None, b'"=\\')) * 3 // 4 // _FLOAT_BYTES

"""Finds the stop sequence that ends a reply: in its text, or in the upstream's own report."""

import bisect

from respgate.codec import engine
from respgate.codec.json import array_of, decode_object, text_of

_CHOICE_MEMBERS = ("stop_reason", "matched_stop")  # vLLM's and SGLang's


class StopMatcher:
    """Passes text through up to the first stop sequence, wherever the deltas are cut."""

    def __init__(self, stops: list[str]) -> None:
        self.matched: str | None = None
        self._stops = sorted(stops)
        self._longest = max(map(len, stops))
        self._first_characters = frozenset(stop[0] for stop in stops)
        self._held = ""

    def feed(self, text: str) -> str:
        """The text that is safe to send. An ending that may begin a stop sequence is held back."""
        text, self._held = self._held + text, ""
        if self._first_characters.isdisjoint(text):
            return text
        if found := [stop for stop in self._stops if stop in text]:
            # The first to end is the one that any other cutting of the text would find too.
            self.matched = min(found, key=lambda stop: (text.find(stop) + len(stop), -len(stop)))
            return text[: text.find(self.matched)]
        for start in range(max(0, len(text) - self._longest + 1), len(text)):
            if text[start] in self._first_characters:
                tail = text[start:]
                following = bisect.bisect_left(self._stops, tail)
                if following < len(self._stops) and self._stops[following].startswith(tail):
                    self._held = tail
                    return text[:start]
        return text

    def flush(self) -> str:
        """What was held back, once no more text can follow it."""
        held, self._held = self._held, ""
        return held


class StopReport:
    """Reads which stop sequence an upstream applied itself, since Responses has no place for it."""

    def __init__(self, stops: list[str]) -> None:
        self._stops = stops
        self._splitter = engine.make_splitter()
        self._whole: bytearray | None = None
        self._has_begun = False
        self._matched: str | None = None

    def feed(self, data: bytes) -> None:
        """Takes the upstream's bytes, of a stream or of one body."""
        if not self._has_begun and (data := data.lstrip()):
            self._has_begun = True
            self._whole = bytearray() if data.startswith(b"{") else None
        if self._whole is not None:
            self._whole += data
        elif data:
            for payload, _ in self._splitter.feed(data):
                if b"stop" in payload:
                    self._read(payload)

    def matched(self) -> str | None:
        """For a reply that has ended."""
        self._read(self._whole or b"")
        return self._matched

    def _read(self, payload: bytes | bytearray) -> None:
        event = decode_object(payload.decode(errors="replace")) or {}
        named = [text_of(c, name) for c in array_of(event, "choices") for name in _CHOICE_MEMBERS]
        named.append(text_of(event.get("delta", event), "stop_sequence"))
        self._matched = next((stop for stop in named if stop in self._stops), self._matched)

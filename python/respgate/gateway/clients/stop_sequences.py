"""Ends a reply at a stop sequence, for upstreams that do not, wherever the deltas are cut."""

import re


class StopMatcher:
    """Passes text through up to the first stop sequence."""

    def __init__(self, stops: list[str]) -> None:
        self.matched: str | None = None
        self._stops = stops
        self._pattern = re.compile("|".join(map(re.escape, sorted(stops, key=len))))
        self._longest = max(map(len, stops))
        self._first_characters = frozenset(stop[0] for stop in stops)
        self._held = ""

    def feed(self, text: str) -> str:
        """The text that is safe to send. An ending that may begin a stop sequence is held back."""
        text = self._held + text
        if found := self._pattern.search(text):
            self.matched, self._held = found[0], ""
            return text[: found.start()]
        for start in range(max(0, len(text) - self._longest + 1), len(text)):
            if text[start] in self._first_characters:
                tail = text[start:]
                if any(stop.startswith(tail) for stop in self._stops):
                    self._held = tail
                    return text[:start]
        self._held = ""
        return text

    def flush(self) -> str:
        held, self._held = self._held, ""
        return held

"""Separates a leading `<think>...</think>` from the answer, wherever the chunks are cut."""

from respgate.codec.pure.builder import Builder

_OPEN, _CLOSE = "<think>", "</think>"


class ThinkTags:
    """Routes content to reasoning or to the answer. Disabled, it is all answer."""

    def __init__(self, enabled: bool) -> None:
        self._state = "start" if enabled else "answer"
        self._held = ""

    def feed(self, text: str, builder: Builder) -> None:
        """Writes all but what may be the start of a tag."""
        if self._state != "answer":
            text, self._held = self._held + text, ""
        if self._state == "start":
            text = text.lstrip(" \t\r\n")
            if text.startswith(_OPEN):
                self._state, text = "thinking", text[len(_OPEN) :]
            elif _OPEN.startswith(text):
                self._held = text
                return
            else:
                self._state = "answer"
        if self._state == "thinking":
            reasoning, closed, text = text.partition(_CLOSE)
            start = reasoning.rfind("<")
            if not closed and start >= 0 and _CLOSE.startswith(reasoning[start:]):
                reasoning, self._held = reasoning[:start], reasoning[start:]
            builder.write_reasoning("tags", reasoning)
            if closed:
                self._state = "gap"
        if self._state == "gap" and (text := text.lstrip(" \t\r\n")):
            self._state = "answer"
        builder.write("output_text", text)

    def flush(self, builder: Builder) -> None:
        """Writes what was held back."""
        held, self._held = self._held, ""
        if self._state == "thinking":
            builder.write_reasoning("tags", held)
        else:
            builder.write("output_text", held)

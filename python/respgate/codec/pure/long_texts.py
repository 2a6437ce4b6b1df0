"""The texts that one reply's placeholders stand for. See `codec/placeholders.py`."""

import sys

from respgate.codec.json import encode

_SHORTEST = 256  # a shorter text takes little more room than its placeholder and its entry here


class LongTexts:
    """JSON fragments, by their number."""

    def __init__(self) -> None:
        self.threshold = sys.maxsize  # the size of reply from which its texts are set aside
        self._texts: list[bytes | bytearray | memoryview] = []
        self._unescaped: set[int] = set()

    def is_long(self, size: int, reply_size: int) -> bool:
        """Whether a text of this size is set aside, in a reply that has `reply_size` so far."""
        return max(size, reply_size) >= self.threshold and size >= min(_SHORTEST, self.threshold)

    def set_aside(self, fragment: bytes | bytearray | memoryview) -> bytes:
        """Returns its placeholder."""
        self._texts.append(fragment)
        return b"\0%d\0" % (len(self._texts) - 1)

    def set_aside_utf8(self, text: bytearray) -> bytes:
        """For the inside of a string. It is escaped as it is read, which saves a copy."""
        self._unescaped.add(len(self._texts))
        return self.set_aside(text)

    def read(self, number: int, start: int, size: int) -> bytes:
        """Part of the text with this number."""
        part = bytes(self._texts[number][start : start + size])
        if number not in self._unescaped:
            return part
        # The part may begin or end inside a character, and only ASCII is escaped.
        return encode(part.decode("latin-1")).decode().encode("latin-1")[1:-1]

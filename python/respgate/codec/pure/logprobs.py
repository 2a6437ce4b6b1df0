"""Finds which of a Chat reply's tokens make up its output text.

Servers also list the tokens of reasoning, tags and calls, and may list a token in an earlier or a
later chunk than its text. So the text is looked for in what the tokens spell.
"""

import re
from collections import deque
from typing import Any

from respgate.codec.json import Object, array_of, encode

_UNLIKELY = -9999.0  # OpenAI's value for a token that is too unlikely to have one
_NOT_FINITE = re.compile(rb'("logprob": ?)(?:-Infinity|NaN)')


def without_infinities(data: bytes | bytearray) -> bytes:
    """Servers written in Python may send numbers that JSON does not have."""
    return _NOT_FINITE.sub(rb"\1null", data)


def _is_token(entry: Any) -> bool:
    return type(entry) is dict and type(entry.get("token")) is str


def _members(entry: Object) -> Object:
    value, spelled = entry.get("logprob"), array_of(entry, "bytes")
    is_valid = all(type(byte) is int and 0 <= byte < 256 for byte in spelled)
    return {
        "token": entry["token"],
        "logprob": value if type(value) in (int, float) else _UNLIKELY,
        "bytes": spelled if is_valid else [],
    }


class Logprobs:
    """The tokens that have not yet been matched with text. `top` is the alternatives to keep."""

    def __init__(self, top: int) -> None:
        self._top = top
        self._tokens: deque[tuple[int, int, bytes]] = deque()  # its span in `_spelled`, its JSON
        self._spelled = bytearray()
        self._cursor = 0  # how much of `_spelled` has been matched or passed over
        self._unmatched = bytearray()  # text that came ahead of its tokens
        self._is_in_text = False
        self._has_other = False  # the current choice has output that is not text
        self._had_other = False

    def _is_spent(self) -> bool:
        return not self._tokens and self._cursor == len(self._spelled)

    def add(self, entries: list[Any]) -> int:
        """Takes a choice's tokens, before its output is read. Returns the bytes that it keeps."""
        if self._is_spent():
            self._clear()
        size = 0
        for entry in filter(_is_token, entries):
            members, start = _members(entry), len(self._spelled)
            self._spelled += bytes(members["bytes"]) or entry["token"].encode()
            others = [*filter(_is_token, array_of(entry, "top_logprobs"))][: self._top]
            written = encode(members | {"top_logprobs": [*map(_members, others)]})
            self._tokens.append((start, len(self._spelled), written))
            size += len(written)
        return size

    def note_other(self) -> None:
        """The current choice has reasoning, a refusal or a call."""
        self._has_other = self._had_other = True

    def end_choice(self) -> bytes:
        """Returns the tokens that came after their text, joined by commas."""
        if not self._has_other:
            return self.take("") if self._unmatched else b""
        self._clear()
        self._unmatched.clear()
        self._has_other = self._is_in_text = False
        return b""

    def _clear(self) -> None:
        self._tokens.clear()
        self._spelled, self._cursor = bytearray(), 0

    def take(self, text: str) -> bytes:
        """The tokens of the next output text, joined by commas. Those before it are forgotten."""
        self._unmatched += text.encode()
        if self._is_spent():
            return b""
        (start, end), taken = self._locate(self._unmatched), []
        self._cursor, self._is_in_text, self._unmatched = end, True, bytearray()
        # Tokens that spell nothing have no place to tell them by.
        while self._tokens and (self._tokens[0][0] < end or not self._spelled):
            token_start, token_end, written = self._tokens.popleft()
            if token_end > start or token_start == start:
                taken.append(written)
        return b",".join(taken)

    def _locate(self, text: bytearray) -> tuple[int, int]:
        spelled, start, end = self._spelled, self._cursor, len(self._spelled)
        if self._tokens and spelled.endswith(b">") and not text.endswith(b">"):
            last = self._tokens[-1][0]
            end = last if spelled.startswith(b"<", last) else end  # such as <|im_end|>
        if self._is_in_text or not self._had_other and spelled.startswith(text, start, end):
            found = spelled.find(text, start, end)
        else:  # reasoning may quote the answer. `rfind` would not take linear time
            found = spelled[start:end][::-1].find(text[::-1])
            found = found if found < 0 else end - found - len(text)
        if found >= 0:
            return found, found + len(text)
        # The server spells tokens in a way of its own.
        return max(end - len(text), start) if self._has_other else start, end

"""One call's arguments, however the upstream splits, pads, repeats or restates them.

A fragment that can only continue the text is passed on at once. From the first one that might
restate it, fragments are held until the reply ends, when the reading that gives valid JSON wins.
"""

import re
from collections.abc import Hashable, Iterator, Sized
from typing import Any

from respgate.codec.json import decode

_SPACE = b" \t\r\n"
_PLACEHOLDERS = re.compile(rb'(?:[ \t\r\n]|\{[ \t\r\n]*+\}|""|null)*+')
_STRUCTURE = re.compile(rb'["\\{}\[\]]')
_STRING_OR_SPACE = re.compile(rb'("(?:[^"\\]++|\\.)*+"?)|[ \t\r\n]++', re.DOTALL)


class Scanner:
    """Finds where a JSON object closes, over any number of fragments."""

    def __init__(self) -> None:
        self._depth = 0
        self._in_string = False
        self._escaped = -1  # the position of the byte after a backslash

    def find_end(self, text: bytes, start: int = 0) -> int | None:
        """The position after the closing bracket, if this fragment has it."""
        for match in _STRUCTURE.finditer(text, start):
            byte = match[0]
            if match.start() == self._escaped:
                continue
            if byte == b'"':
                self._in_string = not self._in_string
            elif self._in_string:
                if byte == b"\\":
                    self._escaped = match.end()
            elif byte in b"{[":
                self._depth += 1
            elif byte in b"}]":
                self._depth -= 1
                if self._depth <= 0:
                    return match.end()
        self._escaped = 0 if self._escaped == len(text) else -1
        return None


class Arguments:
    """Joins fragments. `text` only ever grows, so what a client has seen of it stays true."""

    def __init__(self) -> None:
        self.text = bytearray()
        self.is_closed = False
        self.has_placeholder = False  # `{}`, `""` or `null` came ahead of any text
        self._scanner = Scanner()
        self._leading = bytearray()
        self._previous = b""
        self._held: list[bytes] = []

    def feed(self, fragment: bytes) -> None:
        """Adds to `text` as much of the fragment as is certain."""
        if not fragment:
            return
        if not self.text and not self._held:
            start = _skip_placeholders(fragment, 0)
            if start == len(fragment):
                self._leading += fragment
                self.has_placeholder |= bool(fragment.strip(_SPACE))
                return
            if not fragment.startswith(b"{", start):  # encoded twice, or a custom tool's bare text
                self._held.append(bytes(self._leading) + fragment)
                return
            fragment = fragment[start:]
        elif self._held or self.is_closed or self._is_ambiguous(fragment):
            self._held.append(fragment)
            return
        end = self._scanner.find_end(fragment)
        self.is_closed = end is not None
        self._previous = fragment
        self.text += fragment[:end]
        if end is not None and end < len(fragment):
            self._held.append(fragment[end:])

    def holds_only(self, fragment: bytes) -> bool:
        """Whether this fragment is all that has come, and is not a JSON object."""
        return not self.text and self._held == [fragment]

    def _is_ambiguous(self, fragment: bytes) -> bool:
        is_split_placeholder = self.text == b"{" and fragment.startswith(b"}")
        # Plain text repeats itself often; JSON's punctuation seldom does.
        is_repeat = (
            fragment == self._previous
            and len(fragment) > 1
            and b'"' in fragment
            and b"\\" not in fragment
        )
        return is_split_placeholder or is_repeat or self._starts_over(fragment)

    def _starts_over(self, fragment: bytes) -> bool:
        if not fragment.lstrip(_SPACE).startswith(b"{"):
            return False
        if len(fragment) >= 4 and self.text.startswith(fragment):
            return True
        # Comparing only with text of a like size keeps the work linear.
        is_near = len(self.text) <= 4 * len(fragment)
        return is_near and remainder(bytes(self.text), fragment) is not None

    def finish(self) -> None:
        """Decides what the held fragments meant."""
        if not self._held:
            return
        text = bytes(self.text)
        plain = text + b"".join(self._held)
        if _skip_placeholders(plain, 0) == len(plain):
            self.has_placeholder = True
            self.text += b"}" if text else b""
        else:
            self.text += self._choose(text, plain)
        self._held = []

    def _choose(self, text: bytes, plain: bytes) -> bytes:
        starts = [n for n, held in enumerate(self._held) if text and self._starts_over(held)]
        restarts = [b"".join(self._held[n:]) for n in starts[-1:] + starts[:1]]
        for reading in (plain, text + b"".join(self._without_repeats()), *restarts):
            found = _single_object(reading)
            if found is not None and (rest := remainder(text, found)) is not None:
                return rest
        # Nothing is valid: the call was cut, or is malformed, which the model should hear about.
        rest = remainder(text, restarts[0]) if restarts and not self.is_closed else None
        return plain[len(text) :] if rest is None else rest

    def _without_repeats(self) -> Iterator[bytes]:
        previous = self._previous
        for fragment in self._held:
            if fragment == previous:
                previous = b""
            else:
                previous = fragment
                yield fragment


def is_far_shorter(text: Sized, other: Sized) -> bool:
    """Whether a text is too short to restate another. Comparing them would not be linear."""
    return len(other) > 16 * len(text) + 4096


def remainder(start: bytes, whole: bytes) -> bytes | None:
    """What `whole` adds to `start`, spacing aside; None if it begins otherwise."""
    if not whole.startswith(start):
        start, whole = (_STRING_OR_SPACE.sub(rb"\1", text) for text in (start, whole))
    return whole[len(start) :] if whole.startswith(start) else None


def fingerprint(text: bytes) -> Hashable:
    """Equal for objects that differ only in spacing, escapes or the order of keys."""
    value = _parse(text)
    return _frozen(value) if type(value) is dict else text


def _frozen(value: Any) -> Hashable:
    if type(value) is dict:
        return frozenset((key, _frozen(member)) for key, member in value.items())
    if type(value) is list:
        return tuple(map(_frozen, value))
    return (bool, value) if type(value) is bool else value  # in Python, True equals 1


def _parse(text: bytes) -> Any:
    try:
        return decode(text)
    except ValueError:
        return None


def _skip_placeholders(text: bytes, start: int) -> int:
    match = _PLACEHOLDERS.match(text, start)
    assert match
    return match.end()


def _single_object(text: bytes) -> bytes | None:
    """The object that the text states, once or several times, and perhaps inside a string."""
    text = text[_skip_placeholders(text, 0) :]
    if text.startswith(b'"') and type(inner := _parse(text)) is str:
        text = inner.encode().lstrip(_SPACE)
    end = Scanner().find_end(text)
    first = text[:end]
    if end is None or type(_parse(first)) is not dict:
        return None
    expected = fingerprint(first)
    while (start := _skip_placeholders(text, end)) < len(text):
        end = Scanner().find_end(text, start)
        if end is None:
            return first if first.startswith(text[start:]) else None
        if fingerprint(text[start:end]) != expected:
            return None
    return first

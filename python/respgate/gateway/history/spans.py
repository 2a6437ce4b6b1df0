"""Reads and edits valid JSON of any size without decoding it, in short steps."""

import array
import json
import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any, TypeAlias

import msgspec

from respgate.gateway.history.steps import STEP_BYTES, Steps

Span = bytes | memoryview
Offsets: TypeAlias = "array.array[int]"

_STRING = rb'"[^"]*+"'  # escaped quotes have been masked


def _balanced(depth: int, others: bytes = rb'[^"\[\]{}]++') -> bytes:
    """Matches as far as it can, over whole strings and whole values of up to this depth."""
    nested = rb"|[\[{]%b[\]}]" % _balanced(depth - 1) if depth else b""
    return rb"(?:%b|%b%b)*+" % (others, _STRING, nested)


_TO_BRACKET = re.compile(_balanced(3))
_TO_COMMA = re.compile(_balanced(3, rb'[^"\[\]{},]++'))
_NAME = re.compile(rb'\s*+("(?:[^"\\]|\\.){0,200}+")\s*+:\s*+')
_OPENING = re.compile(rb"\s*+\{")
_FALSY = re.compile(rb'(null|false|""|0|\[\s*+\]|\{\s*+\})\s*+')
_SPACE = b" \t\r\n"


def _masked(data: memoryview, start: int) -> bytes:
    """A step's bytes, with escaped quotes blanked. They do not end inside an escape."""
    window = bytes(data[start : start + STEP_BYTES])
    if b"\\" not in window:
        return window
    return window.replace(b"\\\\", b"__").replace(b'\\"', b"__").removesuffix(b"\\")


def commas(joined: Span) -> Steps[Offsets]:
    """For values joined by commas: value `n` lies between offsets `n` and `n + 1`."""
    data, found = memoryview(joined), array.array("i", [-1])
    start = depth = 0
    in_string = False
    while window := _masked(data, start):
        at = 0
        if in_string:
            at = window.find(b'"') + 1
            in_string = not at
        while not in_string:
            skipped = (_TO_BRACKET if depth else _TO_COMMA).match(window, at)
            assert skipped
            at = skipped.end() + 1
            if not (stop := window[at - 1 : at]):
                break
            if stop == b",":
                found.append(start + at - 1)
            elif stop == b'"':
                in_string = True
            else:
                depth += 1 if stop in b"[{" else -1
        start += len(window)
        yield
    if data:
        found.append(len(data))
    return found


def value_at(joined: Span, offsets: Offsets, position: int) -> memoryview:
    """One of the values that `commas` found."""
    return memoryview(joined)[offsets[position] + 1 : offsets[position + 1]]


def last_byte(value: Span) -> int:
    """Its offset, before any space that follows the value."""
    view, end = memoryview(value), len(value)
    while not (tail := bytes(view[max(0, end - STEP_BYTES) : end]).rstrip(_SPACE)):
        end -= STEP_BYTES
    return max(0, end - STEP_BYTES) + len(tail) - 1


def _inside(item: Span) -> memoryview:
    """An object's members; nothing for any other value."""
    opening = _OPENING.match(item)
    return memoryview(item)[opening.end() : last_byte(item)] if opening else memoryview(b"")


def entries(value: Span | None) -> memoryview | None:
    """A member's entries with their commas, if it is an array that has some."""
    if not (value and value[0] == ord("[") and is_set(value)):
        return None
    return memoryview(value)[1 : last_byte(value)]


def _named(member: memoryview) -> tuple[str, memoryview]:
    """A member's name, if it is short, and its value."""
    name = _NAME.match(member)
    return (msgspec.json.decode(name[1]), member[name.end() :]) if name else ("", member)


def members(item: Span, names: Collection[str]) -> Steps[dict[str, memoryview]]:
    """Those of an object's members that have these names."""
    inside, found = _inside(item), {}
    offsets = yield from commas(inside)
    for position in range(len(offsets) - 1):
        name, value = _named(value_at(inside, offsets, position))
        if name in names:
            found[name] = value
        yield
    return found


def short(value: Span | None) -> Any:
    """A member's value, or None if it is missing or too long to be a name or an id."""
    try:
        return msgspec.json.decode(value) if value and len(value) <= STEP_BYTES else None
    except ValueError:  # a number out of range
        return None


def is_set(value: Span | None) -> bool:
    """Whether a member is there, and neither null nor empty."""
    return bool(value and not _FALSY.fullmatch(value))


def is_object(value: Span) -> bool:
    """Space may come before it."""
    return bool(_OPENING.match(value))


def is_string(value: Span | None) -> bool:
    """Whether a member is there, and a string."""
    return bool(value and value[0] == ord('"'))


def text_pieces(string: memoryview) -> Iterator[str]:
    """The text of a JSON string. Pieces are cut anywhere, so only what is ASCII is exact."""
    start = 1
    while window := _masked(string, start):
        if (quote := window.find(b'"')) >= 0:
            size = quote
        else:
            size = window.rfind(b"\\", -6)
            size = size if size > 0 else len(window)
        yield json.loads(f'"{str(string[start : start + size], "utf-8", "replace")}"')
        if quote >= 0:
            return
        start += size


class Writer:
    """Collects JSON in pieces of bytes, which `join` copies without holding the GIL."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []
        self._tail = bytearray()

    def write(self, *spans: Span) -> Steps[None]:
        for span in spans:
            for start in range(0, len(span), STEP_BYTES):
                self._tail += memoryview(span)[start : start + STEP_BYTES]
                if len(self._tail) >= STEP_BYTES:
                    self._pieces.append(bytes(self._tail))
                    self._tail.clear()
                    yield

    def write_object(
        self, new: dict[str, Iterable[Span]], old: Span = b"", dropped: Collection[str] = ()
    ) -> Steps[None]:
        """The members of `new`, then those of the object `old` that are not replaced or dropped."""
        for position, (name, spans) in enumerate(new.items()):
            yield from self.write(b'%b"%b":' % (b"," if position else b"{", name.encode()))
            for span in spans:
                yield from self.write(span)
        inside = _inside(old)
        offsets = yield from commas(inside)
        for position in range(len(offsets) - 1):
            member = value_at(inside, offsets, position)
            name, _ = _named(member)
            if name not in new and name not in dropped and (name or re.search(b'"', member)):
                yield from self.write(b",", member)
            yield
        yield from self.write(b"}")

    def join(self) -> bytes:
        """All that was written since the last call."""
        pieces, self._pieces = [*self._pieces, bytes(self._tail)], []
        self._tail.clear()
        return b"".join(pieces)

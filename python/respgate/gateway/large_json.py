"""Decodes and encodes large JSON in steps, between which other threads can run.

msgspec holds the GIL for a whole call, which for one request could pause every stream for 200 ms.
On the event loop itself, steps would help nobody.
"""

import functools
import io
import types
import typing
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Raw, Struct

from respgate.codec import engine, interruption, json
from respgate.codec.fields import refusal_for, required
from respgate.codec.refusal import Refusal

STEP = 512 << 10
_BATCH = 256  # entries of a list
_MAX_DEPTH = 8  # each level is scanned anew


@functools.cache
def _decoder(shape: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(shape)


def decode(raw: Raw | bytes, shape: Any, param: str, depth: int = 0) -> Any:
    """Valid JSON as a `shape`, or a refusal that names the place under `param`."""
    is_large = len(raw) > STEP and depth < _MAX_DEPTH and interruption.is_possible()
    if is_large and (value := _in_steps(memoryview(raw), shape, param, depth + 1)) is not None:
        return value
    try:
        return _decoder(shape).decode(raw)
    except msgspec.ValidationError as error:
        raise refusal_for(error, param) from None


def _in_steps(text: memoryview, shape: Any, param: str, depth: int) -> Any:
    """None if it must be decoded in one."""
    if shape is Raw:
        return Raw(text)
    is_union = typing.get_origin(shape) is types.UnionType
    options = typing.get_args(shape) if is_union else (shape,)
    for option in (list[Any], dict[str, Any], str) if shape is Any else options:
        kind, inner = typing.get_origin(option) or option, typing.get_args(option)
        match chr(text[0]):
            case '"' if kind is str:
                return _long_text(text, options)
            case "[" if kind is list and (cuts := engine.cut_points(text, STEP)):
                return _list(text, cuts, inner[0], param, depth)
            case "{" if issubclass(kind, dict | Struct) and (cuts := engine.cut_points(text, STEP)):
                if kind is dict:
                    return _dict(text, cuts, inner[1], param, depth)
                return _struct(_dict(text, cuts, Raw, param, depth), kind, param, depth)
    return None


def _long_text(text: memoryview, options: tuple[Any, ...]) -> Any:
    """A string; or, where a list of blocks may stand for it, one block that keeps it undecoded."""
    for option in options:
        if typing.get_origin(option) is list and hasattr(option.__args__[0], "of_text"):
            return [option.__args__[0].of_text(Raw(text))]
    return "".join(_text_pieces(text[1:-1]))


def _text_pieces(inner: memoryview) -> Iterator[str]:
    size = STEP
    while inner:
        try:
            yield _decoder(str).decode(b'"%b"' % bytes(inner[:size]))
        except ValueError:  # the cut split a character
            if size >= len(inner):
                raise
            size += 1
        else:
            inner, size = inner[size:], STEP


def _runs(text: memoryview, cuts: list[tuple[int, int]]) -> Iterator[tuple[bytes, Raw | None]]:
    """A run of small entries; or else one large entry, after its key if it has one."""
    start = 1
    for value_start, end in cuts:
        interruption.check()
        run = bytes(text[start : value_start or end]).lstrip(b", \t\r\n")
        yield run, Raw(text[value_start:end]) if value_start else None
        start = end


def _list(text: memoryview, cuts: list[tuple[int, int]], shape: Any, param: str, depth: int) -> Any:
    entries: list[Any] = []
    for run, large in _runs(text, cuts):
        if large is not None:
            entries.append(decode(large, shape, f"{param}[{len(entries)}]", depth))
            continue
        try:
            entries += decode(b"[%b]" % run, list[shape], "", _MAX_DEPTH)
        except Refusal as refusal:
            index, _, rest = refusal.param.removeprefix("[").partition("]")
            refusal.param = f"{param}[{len(entries) + int(index)}]{rest}"
            raise
    return entries


def _dict(text: memoryview, cuts: list[tuple[int, int]], shape: Any, param: str, depth: int) -> Any:
    members: dict[str, Any] = {}
    for run, large in _runs(text, cuts):
        if large is None:
            members |= decode(b"{%b}" % run, dict[str, shape], param, _MAX_DEPTH)
        else:
            [name] = msgspec.json.decode(b"{%b0}" % run)
            members[name] = decode(large, shape, f"{param}[...]", depth)
    return members


def _struct(members: dict[str, Raw], shape: type[Struct], param: str, depth: int) -> Struct:
    given = {}
    for field in msgspec.structs.fields(shape):
        place = f"{param}.{field.name}"
        if field.required or field.name in members:
            raw = required(members.get(field.name), place)
            given[field.name] = decode(raw, field.type, place, depth)
    return shape(**given)


def encode(value: Any, size: int) -> bytes:
    """`size` is about that of the result."""
    # `join` releases the GIL, if each piece is `bytes`.
    is_large = size > 4 * STEP and interruption.is_possible()
    return b"".join(_pieces(value, 0)) if is_large else json.encode(value)


def prefixed(prefix: str, text: Raw) -> Raw:
    """A JSON string with more text at its start."""
    whole, view = io.BytesIO(), memoryview(text)
    whole.write(json.encode(prefix)[:-1])
    for start in range(1, len(view), STEP):
        whole.write(view[start : start + STEP])
    return Raw(whole.getvalue())


def _pieces(value: Any, depth: int) -> Iterator[bytes]:
    if isinstance(value, Struct):
        tag = value.__struct_config__.tag
        value = ({"type": tag} if tag else {}) | msgspec.structs.asdict(value)
    if isinstance(value, Raw):
        text = memoryview(value)
        yield from (bytes(text[start : start + STEP]) for start in range(0, len(text), STEP))
    elif type(value) is str and len(value) > STEP:
        yield b'"'
        yield from (json.encode(value[n : n + STEP])[1:-1] for n in range(0, len(value), STEP))
        yield b'"'
    elif type(value) not in (list, dict) or not value or depth == _MAX_DEPTH:
        yield json.encode(value)
    elif type(value) is dict:
        for position, (name, inner) in enumerate(value.items()):
            yield b"%b%b:" % (b"," if position else b"{", json.encode(name))
            yield from _pieces(inner, depth + 1)
        yield b"}"
    elif len(value) <= _BATCH:
        for position, inner in enumerate(value):
            yield b"," if position else b"["
            yield from _pieces(inner, depth + 1)
        yield b"]"
    else:
        for position, batch in enumerate(encode_batches(value)):
            yield b"," if position else b"["
            yield batch
        yield b"]"


def encode_batches(entries: list[Any]) -> Iterator[bytes]:
    """Runs of a list's entries, each joined by commas."""
    for start in range(0, len(entries), _BATCH):
        interruption.check()
        yield json.encode(entries[start : start + _BATCH])[1:-1]

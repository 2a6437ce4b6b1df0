"""JSON in and out, and lenient access to what upstreams send."""

import re
from typing import Any

import msgspec

from respgate.codec import interruption
from respgate.codec.limits import INDEXED_VALUES

Object = dict[str, Any]

MAX_DEPTH = 128
_decode = msgspec.json.Decoder().decode
_STEP = 64 << 10
_NOT_BEFORE_VALUES = bytes(set(range(256)) - set(b",[{"))

_HIGH, _LOW = rb"\\u[dD][89abAB][0-9a-fA-F]{2}", rb"\\u[dD][c-fC-F][0-9a-fA-F]{2}"
_LONE_SURROGATE = re.compile(
    rb"\\u[dD](?:([89abAB][0-9a-fA-F]{2})(?!%s)|[c-fC-F][0-9a-fA-F]{2}(?<!%s.{6}))" % (_LOW, _HIGH)
)
_STRINGS = re.compile(r'"(?:[^"\\]++|\\.)*+(")?', re.DOTALL)
# One search for both escapes saves 0.2 ms on an agent's request.
_OPTIONAL_ESCAPE = re.compile(rb"\\[u/]")
# Characters of under three bytes (a surrogate is half of four), and then of under two. The empty
# groups keep `findall` from making an object for each.
_SHORT_ESCAPES = re.compile(rb"\\u(?:0[0-7]|[dD][89a-fA-F])()"), re.compile(rb"\\u00[0-7]()")


class GrowingText:
    """A string that arrives in pieces. `encode` writes it as any other."""

    __slots__ = ("quoted",)

    def __init__(self, text: str = "") -> None:
        self.quoted = bytearray(b'""')
        self.extend(text)

    @property
    def escaped(self) -> memoryview:
        """Without the quotes. The text cannot grow while this is kept."""
        return memoryview(self.quoted)[1:-1]

    def extend(self, text: str) -> None:
        for start in range(0, len(text), _STEP):
            self.quoted[-1:] = encode(text[start : start + _STEP])[1:]


def _as_raw(value: object) -> msgspec.Raw:
    if not isinstance(value, GrowingText):
        raise NotImplementedError
    return msgspec.Raw(value.quoted)


encode = msgspec.json.Encoder(enc_hook=_as_raw).encode


class TooDeep(ValueError):
    """The JSON nests deeper than `MAX_DEPTH`."""


def decode(data: bytes | bytearray) -> Any:
    """Raises ValueError."""
    value = _decode_any_depth(data)
    if len(data) > 2 * MAX_DEPTH and data.count(b"[") + data.count(b"{") > MAX_DEPTH:
        _walk(value)
    return value


def decode_counted(data: bytes) -> tuple[Any, int]:
    """`decode`, and how many values there are."""
    value = _decode_any_depth(data)
    return value, _walk(value)


def _decode_any_depth(data: bytes | bytearray) -> Any:
    try:
        return _decode(data)
    except RecursionError:
        raise TooDeep from None


def _walk(value: Any) -> int:
    """Counts the values, and checks their depth."""
    level, count = [value], 0
    for _ in range(MAX_DEPTH + 1):
        count += len(level)
        containers = [
            v.values() if type(v) is dict else v for v in level if type(v) in (dict, list)
        ]
        if not containers:
            return count
        level = [child for container in containers for child in container]
    raise TooDeep


def count_values(text: bytes, most: int) -> int:
    """The values in JSON text, found without building them. It may stop once past `most`."""
    count, in_string, escape, last = 1, False, b"", b""
    for start in range(0, len(text), _STEP):
        piece = (escape + text[start : start + _STEP]).replace(b"\\\\", b"")
        escape = b"\\" if piece.endswith(b"\\") else b""
        runs = piece.replace(b'\\"', b"").split(b'"')
        ends_in_string = in_string ^ (len(runs) % 2 == 0)
        outside = b'"'.join(runs[in_string::2]).translate(None, b" \t\r\n") + b'"' * ends_in_string
        count += outside.count(b",") + outside.count(b"[") + outside.count(b"{")
        outside = last + outside
        count -= outside.count(b"[]") + outside.count(b"{}")
        in_string, last = ends_in_string, outside[-1:]
        if count > most + 1:  # the last bracket may yet prove empty
            break
    return count


def has_more_values(text: bytes, most: int) -> bool:
    """Whether the JSON text has more than `most` values. Most texts are ruled out quickly."""
    may_have = len(text) > 2 * most and len(text.translate(None, _NOT_BEFORE_VALUES)) >= most
    return may_have and count_values(text, most) > most


def is_object(text: str) -> bool:
    """Whether the text is a JSON object. A dense one is not built."""
    if len(text) <= 2 * INDEXED_VALUES or not has_more_values(text.encode(), INDEXED_VALUES):
        return decode_object(text) is not None
    try:
        return memoryview(msgspec.json.decode(text, type=msgspec.Raw))[0] == ord("{")
    except (ValueError, RecursionError):
        return False


def decode_object(text: str) -> Object | None:
    """The object, or None if the text is anything else."""
    try:
        value = decode(text.encode())
    except ValueError:
        return None
    return value if type(value) is dict else None


def replace_lone_surrogates(data: bytes | bytearray, held: bytes) -> tuple[bytes, bytes]:
    """Removes lone surrogates.

    One that ends a string is returned, to be passed as `held` with the event that has its other
    half. The rest become U+FFFD.
    """
    repaired, kept, end = bytearray(), b"", 0
    # With its escaped backslashes masked, each backslash that is left starts an escape.
    for match in _LONE_SURROGATE.finditer(data.replace(b"\\\\", b"__")):
        interruption.check()
        repaired += data[end : match.start()]
        end = match.end()
        if match[1] and data.startswith(b'"', end):
            kept = match[0]
        elif not match[1] and held and data[match.start() - 1] == ord('"'):
            repaired += held + match[0]
        else:
            repaired += rb"\ufffd"
    return b"".join((repaired, memoryview(data)[end:])), kept


def is_truncated(arguments: str) -> bool:
    """Whether the text stops inside a string or a bracket, as opposed to being merely malformed."""
    outside = _STRINGS.sub(lambda match: "" if match[1] else '"', arguments)
    opened, closed = (
        outside.count("{") + outside.count("["),
        outside.count("}") + outside.count("]"),
    )
    return '"' in outside or opened > closed


def fold_case(text: str) -> str:
    """Lower case in ASCII only, on which both engines agree."""
    return text.encode().lower().decode()


def unescaped_size(data: bytes) -> int:
    """The size of JSON text without its optional escapes, which are `\\u` and `\\/`."""
    if not _OPTIONAL_ESCAPE.search(data):
        return len(data)
    escapes = data.replace(b"\\\\", b"")
    saved = escapes.count(b"\\/") + 3 * escapes.count(b"\\u")
    return len(data) - saved - sum(len(short.findall(escapes)) for short in _SHORT_ESCAPES)


def is_blank(text: str) -> bool:
    """Whether it is empty or all white space."""
    return not text or text.isspace()


def text_of(source: Any, key: str) -> str:
    """The member if it is a string, else an empty one."""
    value = source.get(key) if type(source) is dict else None
    return value if type(value) is str else ""


def object_of(source: Any, key: str) -> Object:
    """The member if it is an object, else an empty one."""
    value = source.get(key) if type(source) is dict else None
    return value if type(value) is dict else {}


def array_of(source: Any, key: str) -> list[Any]:
    """The member if it is an array, else an empty one."""
    value = source.get(key) if type(source) is dict else None
    return value if type(value) is list else []


def count_of(source: Any, key: str) -> int | None:
    """The member if it is an integer that fits 32 unsigned bits."""
    value = source.get(key) if type(source) is dict else None
    return value if type(value) is int and 0 <= value < 2**32 else None

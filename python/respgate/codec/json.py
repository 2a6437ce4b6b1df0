"""JSON in and out, and lenient access to what upstreams send."""

import re
from typing import Any

import msgspec

Object = dict[str, Any]

MAX_DEPTH = 128
encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder().decode

_HIGH, _LOW = rb"\\u[dD][89abAB][0-9a-fA-F]{2}", rb"\\u[dD][c-fC-F][0-9a-fA-F]{2}"
_ESCAPES = re.compile(rb"%s%s|(%s)|(%s)|\\." % (_HIGH, _LOW, _HIGH, _LOW), re.DOTALL)
_STRINGS = re.compile(r'"(?:[^"\\]++|\\.)*+(")?', re.DOTALL)
# One search for both escapes saves 0.2 ms on an agent's request.
_OPTIONAL_ESCAPE = re.compile(rb"\\[u/]")
# Characters of under three bytes (a surrogate is half of four), and then of under two.
_SHORT_ESCAPES = re.compile(rb"\\u(?:0[0-7]|[dD][89a-fA-F])"), re.compile(rb"\\u00[0-7]")


class TooDeep(ValueError):
    """The JSON nests deeper than `MAX_DEPTH`."""


def decode(data: bytes) -> Any:
    """Raises ValueError."""
    try:
        value = _decode(data)
    except RecursionError:
        raise TooDeep from None
    if len(data) > 2 * MAX_DEPTH and data.count(b"[") + data.count(b"{") > MAX_DEPTH:
        _check_depth(value)
    return value


def _check_depth(value: Any) -> None:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        containers = [
            v.values() if type(v) is dict else v for v in level if type(v) in (dict, list)
        ]
        if not containers:
            return
        level = [child for container in containers for child in container]
    raise TooDeep


def decode_object(text: str) -> Object | None:
    """The object, or None if the text is anything else."""
    try:
        value = decode(text.encode())
    except ValueError:
        return None
    return value if type(value) is dict else None


def replace_lone_surrogates(data: bytes, held: bytes) -> tuple[bytes, bytes]:
    """Removes lone surrogates.

    One that ends a string is returned, to be passed as `held` with the event that has its other
    half. The rest become U+FFFD.
    """
    kept = b""

    def replace(match: re.Match[bytes]) -> bytes:
        nonlocal kept
        if match[1] and data.startswith(b'"', match.end()):
            kept = match[1]
            return b""
        if match[2] and held and data[match.start() - 1] == ord('"'):
            return held + match[2]
        return rb"\ufffd" if match[1] or match[2] else match[0]

    return _ESCAPES.sub(replace, data), kept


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

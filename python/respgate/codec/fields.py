"""Strict access to what clients send: a wrong type is a refusal that names the field."""

import re
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec

from respgate.codec import interruption, json
from respgate.codec.limits import MAX_FIELDS, too_many_values
from respgate.codec.refusal import Refusal

T = TypeVar("T")

_MISMATCH = re.compile(r"Expected `(.+?)(?: \| null)?`, got `.+`")
_MISSING = re.compile(r"Object missing required field `(.+)`")
_KINDS = {
    "str": "a string",
    "bool": "a boolean",
    "int": "an integer",
    "int | float": "a number",
    "float": "a number",
    "array": "an array",
    "object": "an object",
    "str | array": "a string or an array",
    "str | object": "a string or an object",
}


def decode_body(body: bytes, most_values: int) -> tuple[Any, int, bool]:
    """The value, how many it is made of, and whether it had lone surrogates."""
    root, values, was_repaired = _decode_body(body, most_values)
    if type(root) is dict and len(root) > MAX_FIELDS:
        raise Refusal("too_many_fields", "", f"has more than {MAX_FIELDS} top-level fields")
    return root, values, was_repaired


def _decode_body(body: bytes, most_values: int) -> tuple[Any, int, bool]:
    try:
        body.isascii() or body.decode()
    except UnicodeDecodeError:
        raise Refusal("invalid_json", "", "is not valid UTF-8") from None
    if json.has_more_values(body, most_values):
        raise too_many_values(most_values)
    try:
        try:
            return *json.decode_counted(body), False
        except json.TooDeep:
            raise
        except ValueError:
            return *json.decode_counted(json.replace_lone_surrogates(body, b"")[0]), True
    except json.TooDeep:
        raise Refusal("invalid_json", "", "nests deeper than 128 levels") from None
    except ValueError as error:
        raise Refusal("invalid_json", "", f"is not valid JSON: {error}") from None


def check_shape(value: Any, shape: type[T]) -> T:
    """The value as that struct, or a refusal that names the field of the wrong type."""
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        raise refusal_for(error, "") from None


def refusal_for(error: msgspec.ValidationError, param: str) -> Refusal:
    """msgspec's complaint about the value at `param`, in the API's words."""
    problem, _, place = str(error).partition(" - at `$")
    path = (param + place.removesuffix("`")).lstrip(".")
    if missing := _MISSING.fullmatch(problem):
        return Refusal("missing_required_parameter", f"{path}.{missing[1]}", "is required")
    expected = _MISMATCH.fullmatch(problem)
    kind = _KINDS.get(expected[1]) if expected else None
    return Refusal("invalid_type", path, f"must be {kind}" if kind else f"is not valid: {problem}")


def required(value: T | None, param: str) -> T:
    """The value, or a refusal if it is absent or null."""
    if value is None:
        raise Refusal("missing_required_parameter", param, "is required")
    return value


def unsupported(param: str, problem: str) -> Refusal:
    """The refusal of a value that is well formed but cannot be served."""
    return Refusal("unsupported_value", param, problem)


def unknown(param: str, value: str) -> Refusal:
    """The refusal of a name that the API does not have."""
    return unsupported(param, f"has the unknown value '{value[:64]}'")


def for_each_item(values: list[Any], param: str, read: Callable[[Any], object]) -> None:
    """Reads each entry of an array. A refusal's `param` gets the entry's index."""
    for index, value in enumerate(values):
        if index % 256 == 255:
            interruption.check()
        try:
            read(value)
        except Refusal as refusal:
            raise refusal.within(f"{param}[{index}]") from None


def within_param(param: str, read: Callable[[], T]) -> T:
    """Puts a parent's name before the `param` of any refusal."""
    try:
        return read()
    except Refusal as refusal:
        raise refusal.within(param) from None


def tool_family(kind: str, families: tuple[str, ...]) -> str | None:
    """`web_search_preview` belongs to `web_search`."""
    return next((name for name in families if f"{kind}_".startswith(f"{name}_")), None)


class Typed(msgspec.Struct):
    """Any object with a `type`."""

    type: str | None = None


class Notes:
    """What was left out or changed. The names must be safe in a header."""

    def __init__(self) -> None:
        self.dropped: list[str] = []
        self.repaired: list[str] = []
        self.opaque: list[bytes] = []
        self.output_limit: int | None = None
        self.instruction = ""  # added as a last user message; the reply's reasoning keeps a copy

    def drop(self, name: str) -> None:
        """Reports, once, that something was left out."""
        if name not in self.dropped:
            self.dropped.append(name)

    def repair(self, name: str) -> None:
        """Reports, once, that something was changed."""
        if name not in self.repaired:
            self.repaired.append(name)

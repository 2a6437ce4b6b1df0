"""Coerces what a native upstream sends to the types that SDKs expect.

Both engines read the types from `codec/shapes.json`, in a small subset of JSON Schema.
"""

from importlib.resources import files
from typing import Any

import msgspec
from msgspec import Struct

from respgate.codec.json import text_of


class Shape(Struct, forbid_unknown_fields=True):
    """A type. A member that does not fit gets its `default`, or else is left out."""

    type: str = ""
    enum: list[str] = []
    any_of: list["Shape"] = []
    items: "Shape | None" = None
    properties: dict[str, "Shape"] = {}
    values: "Shape | None" = None  # of the members that `properties` does not name
    variants: dict[str, "Shape"] = {}  # what else must hold, by the object's `type`
    default: Any = None
    required: bool = False  # without it, the object or array that holds it does not fit


class Shapes(Struct):
    """The types that the reader checks."""

    annotation: Shape
    logprobs: Shape
    built_in: dict[str, Shape]
    message: Shape
    call: Shape
    settings: Shape


SHAPES = msgspec.json.decode(
    files("respgate.codec").joinpath("shapes.json").read_bytes(), type=Shapes
)


def coerce(value: Any, shape: Shape) -> Any:
    """The value in that shape, or None if it cannot take it."""
    match shape.type:
        case "string":
            is_valid = type(value) is str and (not shape.enum or value in shape.enum)
        case "integer":
            is_valid = type(value) is int and 0 <= value < 2**32
        case "number":
            is_valid = type(value) in (int, float)
        case "boolean":
            is_valid = type(value) is bool
        case "array" if type(value) is list and shape.items:
            entries = [coerce(entry, shape.items) for entry in value]
            kept = [entry for entry in entries if entry is not None]
            return None if shape.items.required and len(kept) < len(entries) else kept
        case "object" if type(value) is dict:
            return _coerce_object(value, shape)
        case _:
            choices = (coerce(value, choice) for choice in shape.any_of)
            return next((choice for choice in choices if choice is not None), None)
    return value if is_valid else None


def _coerce_object(value: dict[str, Any], shape: Shape) -> dict[str, Any] | None:
    if shape.values and any(coerce(member, shape.values) is None for member in value.values()):
        return None
    if not shape.properties and not shape.variants:
        return value
    coerced, properties = dict(value), list(shape.properties.items())
    if variant := shape.variants.get(text_of(value, "type")):
        properties += variant.properties.items()
    for name, inner in properties:
        member = coerce(value.get(name), inner)
        if member is not None or inner.default is not None:
            coerced[name] = inner.default if member is None else member
        elif inner.required:
            return None
        else:
            coerced.pop(name, None)
    return coerced

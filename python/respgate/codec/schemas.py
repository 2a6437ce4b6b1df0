"""Rewrites JSON Schemas for upstreams that take only a subset. Both engines call this.

A client sends the same schemas on every turn, so the results are cached.
"""

import contextlib
import functools
from collections import Counter
from collections.abc import Callable
from typing import Any

import msgspec

from respgate.codec.dialect import SchemaRepair

Schema = dict[str, Any]

_UNIONS = ("anyOf", "oneOf", "allOf")
_DEFINITIONS = ("$defs", "definitions")
_MAPS = ("properties", "patternProperties", *_DEFINITIONS)
_NESTED = ("items", "prefixItems", "additionalProperties", "not", *_UNIONS)
_JSON_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array"}
_CLAUDE_KEYWORDS = {
    *("type", "description", "title", "default", "enum", "const", "pattern", "$ref", "anyOf"),
    *("allOf", "items", "properties", "required", "additionalProperties", *_DEFINITIONS),
}
_CLAUDE_FORMATS = (
    "date-time",
    "time",
    "date",
    "duration",
    "email",
    "hostname",
    "uri",
    "ipv4",
    "ipv6",
    "uuid",
)
_CACHED_BYTES = 32 << 10
_MAX_GROWTH = 20  # references can double a schema at each level
_MAX_DEPTH = 100


class Inexpressible(Exception):
    """The schema cannot be written in the form that the upstream needs."""


def _map_children(schema: Schema, change: Callable[[Schema], Schema]) -> Schema:
    def visit(value: Any) -> Any:
        if isinstance(value, list):
            return [change(entry) if isinstance(entry, dict) else entry for entry in value]
        return change(value) if isinstance(value, dict) else value

    mapped = dict(schema)
    for key, value in schema.items():
        if key in _NESTED:
            mapped[key] = visit(value)
        elif key in _MAPS and isinstance(value, dict):
            mapped[key] = {name: visit(inner) for name, inner in value.items()}
    return mapped


def _without(schema: Schema, *keys: str) -> Schema:
    return {key: value for key, value in schema.items() if key not in keys}


def _dereference(schema: Schema, root: Schema) -> Schema:
    pointer, target = schema.get("$ref"), root
    if not isinstance(pointer, str) or not pointer.startswith("#"):
        return schema
    for step in pointer.split("/")[1:]:
        found = target.get(step.replace("~1", "/").replace("~0", "~"))
        if not isinstance(found, dict):
            return schema
        target = found
    return target | _without(schema, "$ref")


def _inline(root: Schema, size: int, allow_cycles: bool) -> Schema:
    allowance = size * _MAX_GROWTH

    def expand(schema: Schema, open_refs: tuple[Any, ...]) -> Schema:
        nonlocal allowance
        pointer = schema.get("$ref")
        if allowance < 0 or len(open_refs) > _MAX_DEPTH:
            raise Inexpressible
        if pointer is not None and pointer in open_refs:
            if not allow_cycles:
                raise Inexpressible
            return {"type": "object"} | _without(schema, "$ref")
        target = _dereference(schema, root)
        if target is not schema:
            allowance -= len(msgspec.json.encode(target))
            return expand(target, (*open_refs, pointer))
        inner = (*open_refs, None)
        return _map_children(_without(schema, *_DEFINITIONS), lambda child: expand(child, inner))

    return expand(root, ("#",))


def _object_root(root: Schema) -> Schema:
    """One object that admits every branch of a union at the root."""
    schema = _dereference(root, root) | {key: root[key] for key in _DEFINITIONS if key in root}
    choices: dict[str, dict[bytes, Any]] = {}
    required = dict.fromkeys(_required(schema))
    for key in _UNIONS:
        given = schema.get(key)
        branches = (
            [_dereference(b, root) for b in given if isinstance(b, dict)]
            if isinstance(given, list)
            else []
        )
        votes = Counter(name for branch in branches for name in dict.fromkeys(_required(branch)))
        required |= dict.fromkeys(n for n in votes if key == "allOf" or votes[n] == len(branches))
        for branch in branches:
            for name, inner in _properties(branch).items():
                choices.setdefault(name, {})[msgspec.json.encode(inner)] = inner
    merged = {
        name: {"anyOf": [*options.values()]} if len(options) > 1 else next(iter(options.values()))
        for name, options in choices.items()
    }
    flat = _without(schema, *_UNIONS) | {
        "type": "object",
        "properties": merged | _properties(schema),
    }
    return flat | {"required": [*required]} if required else flat


def _properties(schema: Schema) -> Schema:
    properties = schema.get("properties")
    return properties if isinstance(properties, dict) else {}


def _required(schema: Schema) -> list[str]:
    required = schema.get("required")
    return (
        [name for name in required if isinstance(name, str)] if isinstance(required, list) else []
    )


def _typed(schema: Schema) -> Schema:
    schema = _map_children(schema, _typed)
    if any(key in schema for key in ("type", "$ref", *_UNIONS)):
        return schema
    examples = schema.get("enum")
    example = examples[0] if isinstance(examples, list) and examples else schema.get("const", "")
    if "properties" in schema or "items" in schema:
        example = {} if "properties" in schema else []
    return {"type": _JSON_TYPES.get(type(example), "object")} | schema


def _claude_strict(schema: Schema) -> Schema:
    """Constraints that Claude cannot enforce move into the description."""
    if schema.get("additionalProperties") not in (None, False) or "not" in schema:
        raise Inexpressible
    kept, described = {}, {}
    for key, value in _map_children(_without(schema, "$schema"), _claude_strict).items():
        if key == "oneOf":
            kept["anyOf"] = value
        elif (
            key in _CLAUDE_KEYWORDS
            or key == "format"
            and value in _CLAUDE_FORMATS
            or key == "minItems"
            and value in (0, 1)
        ):
            kept[key] = value
        else:
            described[key] = value
    if "anyOf" in kept and "type" in kept:
        raise Inexpressible
    if kept.get("type") == "object" or "properties" in kept:
        if "properties" not in kept and "additionalProperties" not in kept:
            raise Inexpressible  # a free-form object: closing it would leave only {}
        kept["additionalProperties"] = False
    if described:
        hint = msgspec.json.encode(described).decode()
        kept["description"] = f"{kept.get('description', '')} {hint}".lstrip()
    return kept


def _repair(style: str, raw: bytes, strict: bool) -> tuple[bytes, bool]:
    schema = msgspec.json.decode(raw)
    if not isinstance(schema, dict):
        return raw, False
    if style == "inlined":
        with contextlib.suppress(Inexpressible):
            schema = _inline(schema, len(raw), allow_cycles=True)
    is_plain = schema.get("type") == "object" and not any(key in schema for key in _UNIONS)
    if not is_plain:
        # Flattening loosens a union, so the result is no longer worth enforcing.
        strict &= (
            "$ref" in schema or "properties" in schema and not any(k in schema for k in _UNIONS)
        )
        schema = _object_root(schema)
    if style == "inlined":
        schema = _typed(schema)
    if style == "claude" and strict:
        try:
            _inline(schema, len(raw), allow_cycles=False)
            schema = _claude_strict(schema)
        except Inexpressible:
            strict = False
    return msgspec.json.encode(schema), strict


_cached_repair = functools.lru_cache(maxsize=1024)(_repair)


def repairer(style: str) -> SchemaRepair | None:
    """The repair for a value of the `schemas` quirk; None if it needs none."""

    def repair(raw: bytes, strict: bool) -> tuple[bytes, bool]:
        return (_cached_repair if len(raw) <= _CACHED_BYTES else _repair)(style, raw, strict)

    return None if style == "any" else repair

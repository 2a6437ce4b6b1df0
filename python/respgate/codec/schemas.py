"""Rewrites JSON Schemas for upstreams that take only a subset. Both engines call this."""

import contextlib
import re
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec

from respgate.codec import interruption

Schema = dict[str, Any]

_UNIONS = ("anyOf", "oneOf", "allOf")
_DEFINITIONS = ("$defs", "definitions")
_MAPS = ("properties", "patternProperties", *_DEFINITIONS)
_NESTED = ("items", "prefixItems", "additionalProperties", "not", *_UNIONS)
_JSON_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array"}
_CLAUDE_KEYWORDS = {
    *("type", "description", "title", "default", "enum", "const", "$ref", "anyOf"),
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
# Matches each escape and class whole, so that only the group is a feature that Claude lacks.
_PATTERN_TOKEN = re.compile(r"(\\[1-9bBk]|\(\?(?:<?[=!]|P=))|\\.|\[(?:\\.|[^\]\\])*+\]?", re.DOTALL)
# References can double a schema at each level. Growth is in bytes, with a weight for each value.
MAX_GROWTH = 1 << 20
VALUE_WEIGHT = 16
_MAX_FACTOR = 20
_MAX_DEPTH = 100


class Inexpressible(Exception):
    """The schema cannot be written in the form that the upstream needs."""


class Repaired(NamedTuple):
    """A rewritten schema, whether it can be enforced, and how much of its allowance it took."""

    text: bytes
    strict: bool
    growth: int
    unions: int = 0  # these two count towards a request's limits on strict schemas
    optionals: int = 0
    cuts_recursion: bool = False


class _Allowance:
    """How much a repair may copy."""

    def __init__(self, most: int) -> None:
        self.most = most
        self.spent = 0

    def spend(self, text: bytes) -> None:
        self.spent += _weight(text)
        if self.spent > self.most:
            raise Inexpressible


def _weight(text: bytes) -> int:
    return len(text) + VALUE_WEIGHT * sum(map(text.count, (b",", b"[", b"{")))


def allowance_for(raw: bytes) -> int:
    """How far inlining may grow this schema."""
    return min(_MAX_FACTOR * _weight(raw), MAX_GROWTH)


def _map_children(schema: Schema, change: Callable[[Schema], Schema]) -> Schema:
    def visit(value: Any) -> Any:
        if isinstance(value, list):
            return [change(entry) if isinstance(entry, dict) else entry for entry in value]
        return change(value) if isinstance(value, dict) else value

    interruption.check()
    mapped = dict(schema)
    for key, value in schema.items():
        if key in _NESTED:
            mapped[key] = visit(value)
        elif key in _MAPS and isinstance(value, dict):
            mapped[key] = {name: visit(inner) for name, inner in value.items()}
    return mapped


def _without(schema: Schema, *keys: str) -> Schema:
    return {key: value for key, value in schema.items() if key not in keys}


def _target(schema: Schema, root: Schema) -> Schema | None:
    """What the schema's `$ref` points to, if that is in `root`."""
    pointer, target = schema.get("$ref"), root
    if not isinstance(pointer, str) or not pointer.startswith("#"):
        return None
    for step in pointer.split("/")[1:]:
        found = target.get(step.replace("~1", "/").replace("~0", "~"))
        if not isinstance(found, dict):
            return None
        target = found
    return target


def _dereference(schema: Schema, root: Schema) -> Schema:
    target = _target(schema, root)
    return schema if target is None else target | _without(schema, "$ref")


def _inline(root: Schema, allowance: _Allowance) -> tuple[Schema, bool]:
    """Also returns whether it is recursive. Any object then stands for the recurring part."""
    is_recursive = False

    def expand(schema: Schema, open_refs: tuple[Any, ...]) -> Schema:
        nonlocal is_recursive
        pointer = schema.get("$ref")
        if len(open_refs) > _MAX_DEPTH:
            raise Inexpressible
        if pointer is not None and pointer in open_refs:
            is_recursive = True
            return {"type": "object"} | _without(schema, "$ref")
        target = _dereference(schema, root)
        if target is not schema:
            allowance.spend(msgspec.json.encode(target))
            return expand(target, (*open_refs, pointer))
        inner = (*open_refs, None)
        return _map_children(_without(schema, *_DEFINITIONS), lambda child: expand(child, inner))

    return expand(root, ("#",)), is_recursive


def _holders(branches: list[Schema], key: str, root: Schema) -> list[tuple[Schema, int]]:
    """The schemas that give the branches this keyword, each once, with how many it serves."""
    holders = [branch if key in branch else _target(branch, root) or branch for branch in branches]
    uses = Counter(map(id, holders))
    return [(holder, uses[name]) for name, holder in {id(h): h for h in holders}.items()]


def _object_root(root: Schema, allowance: _Allowance) -> Schema:
    """One object that admits every branch of a union at the root."""
    schema = _dereference(root, root) | {key: root[key] for key in _DEFINITIONS if key in root}
    choices: dict[str, dict[bytes, Any]] = {}
    required = dict.fromkeys(_required(schema))
    for key in _UNIONS:
        given = schema.get(key)
        branches = [b for b in given if isinstance(b, dict)] if isinstance(given, list) else []
        votes: Counter[str] = Counter()
        for holder, uses in _holders(branches, "required", root):
            votes.update(dict.fromkeys(_required(holder), uses))
        required |= dict.fromkeys(n for n in votes if key == "allOf" or votes[n] == len(branches))
        for holder, _ in _holders(branches, "properties", root):
            for name, inner in _properties(holder).items():
                text = msgspec.json.encode(inner)
                allowance.spend(text)  # one branch may point inside another
                choices.setdefault(name, {})[text] = inner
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


def _count_parameters(schema: Schema, counts: Counter[str]) -> Schema:
    counts["unions"] += "anyOf" in schema or "oneOf" in schema or type(schema.get("type")) is list
    counts["optionals"] += len(_properties(schema).keys() - set(_required(schema)))
    return _map_children(schema, lambda child: _count_parameters(child, counts))


def _is_plain_pattern(pattern: Any) -> bool:
    """It has no lookaround, back-reference or word boundary."""
    return isinstance(pattern, str) and not any(m[1] for m in _PATTERN_TOKEN.finditer(pattern))


def _claude_refuses(schema: Schema) -> bool:
    values, branches = schema.get("enum", [schema.get("const")]), schema.get("allOf")
    return (
        schema.get("additionalProperties") not in (None, False)
        or "not" in schema
        or not str(schema.get("$ref", "#")).startswith("#")
        or isinstance(values, list)
        and any(isinstance(value, dict | list) for value in values)
        or isinstance(branches, list)
        and len(branches) > 1
        and any(isinstance(b, dict) and b.keys() & {"$ref", *_UNIONS} for b in branches)
    )


def _claude_strict(schema: Schema) -> Schema:
    """Constraints that Claude cannot enforce move into the description."""
    if _claude_refuses(schema):
        raise Inexpressible
    kept, described = {}, {}
    for key, value in _without(schema, "$schema").items():
        if key == "oneOf":
            kept["anyOf"] = value
        elif (
            key in _CLAUDE_KEYWORDS
            or key == "pattern"
            and _is_plain_pattern(value)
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
    # What is described stays as written: a description inside it would be escaped at each level.
    kept = _map_children(kept, _claude_strict)
    if described:
        hint = msgspec.json.encode(described).decode()
        kept["description"] = f"{kept.get('description', '')} {hint}".lstrip()
    return kept


def repair(style: str, raw: bytes, strict: bool, may_inline: bool) -> Repaired:
    """For a value of the `schemas` quirk. A step that would copy too much is left out whole."""
    schema = msgspec.json.decode(raw)
    if not isinstance(schema, dict):
        return Repaired(raw, False, 0)
    allowance = _Allowance(allowance_for(raw) if may_inline else 0)
    counts, is_cut = Counter[str](), False
    if style == "inlined":
        with contextlib.suppress(Inexpressible):
            schema, is_cut = _inline(schema, allowance)
        strict &= not is_cut
    is_plain = schema.get("type") == "object" and not any(key in schema for key in _UNIONS)
    if not is_plain:
        # Flattening loosens a union, so the result is no longer worth enforcing.
        strict &= (
            "$ref" in schema or "properties" in schema and not any(k in schema for k in _UNIONS)
        )
        with contextlib.suppress(Inexpressible):
            schema = _object_root(schema, _Allowance(len(_UNIONS) * _weight(raw) + allowance.spent))
    if style == "inlined":
        schema = _typed(schema)
    if style == "claude" and strict:
        try:
            inlined, is_recursive = _inline(schema, allowance)
            if is_recursive:
                raise Inexpressible
            schema = _claude_strict(schema)
            _count_parameters(inlined, counts)
        except Inexpressible:
            strict = False
    text = msgspec.json.encode(schema)
    return Repaired(text, strict, allowance.spent, counts["unions"], counts["optionals"], is_cut)

"""What traces are found by, and the conditions that narrow a search in SQL."""

import contextlib
import functools
import operator
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
from msgspec import Raw, Struct

Term = tuple[str, Any]  # a filter's name and value, such as ("upstream", "local")

_KIND = "team", "status", "outcome", "model", "requested_model", "path", "app_name", "app_url"
_OPTIONAL = "team", "app_name"  # an empty filter finds the requests that have none
FIELDS = *_KIND, "request_id", "parent_trace_id"
# `metadata` is stored as the client spelled it, and only these escapes give a string a second
# spelling. The members on either side keep a prompt's escapes from matching.
_RESPELLED = ('%"metadata":%\\u%"prompt":%', '%"metadata":%\\/%"prompt":%')
_SUCCESSES = ("completed", "incomplete")
_MAX_LABELS = 1000  # PostgreSQL refuses an index entry of 2,700 bytes
_PATTERN_CHARS = 100  # LIKE takes time in proportion to its pattern


class _Attempt(Struct, gc=False):
    upstream: str


class _Stored(Struct, gc=False):
    """The members of a stored trace that a search looks at, whichever release wrote it."""

    team: str | None = None
    status: int | None = None
    outcome: str | None = None
    model: str | None = None
    requested_model: str | None = None
    path: str | None = None
    app_name: str | None = None
    app_url: str | None = None
    request_id: str | None = None
    parent_trace_id: str | None = None
    attempts: list[_Attempt] = []
    metadata: Raw = Raw(b"null")


_kind_of = operator.attrgetter(*_KIND)
_upstream_of = operator.attrgetter("upstream")
_decode = msgspec.json.Decoder(_Stored).decode


def _shared_terms(kind: tuple[Any, ...], upstreams: Iterable[str]) -> set[Term]:
    """Those that many requests have in common."""
    fields = dict(zip(_KIND, kind, strict=True))
    fields |= {name: "" for name in _OPTIONAL if fields[name] is None}
    terms = {*fields.items(), *(("upstream", upstream) for upstream in upstreams)}
    terms |= {("model", fields["requested_model"]), ("failed", fields["outcome"] not in _SUCCESSES)}
    return {term for term in terms if term[1] is not None}


def _own_terms(trace: Any) -> Iterator[Term]:
    if trace.request_id:
        yield "request_id", trace.request_id
    if trace.parent_trace_id:
        yield "parent_trace_id", trace.parent_trace_id
    with contextlib.suppress(ValueError):
        pairs = msgspec.json.decode(trace.metadata) or {}
        yield from ((f"metadata[{k}]", v) for k, v in pairs.items() if type(v) is str)


def _label(term: Term) -> str:
    """Short, and the same in any collation. A chance match costs only a look at the trace."""
    return f"{zlib.crc32(f'{term[0]}={term[1]}'.encode(errors='replace')) >> 8:06x} "


@functools.lru_cache(1024)  # saves 5 µs a request
def _shared_labels(kind: tuple[Any, ...], *upstreams: str) -> str:
    return "".join(map(_label, _shared_terms(kind, upstreams)))


def labels_of(trace: Any) -> str | None:
    """The `labels` column for a `Trace`. None if there are too many, so it is found by its text."""
    labels = _shared_labels(_kind_of(trace), *map(_upstream_of, trace.attempts))
    if trace.request_id or trace.parent_trace_id or len(trace.metadata) > len("null"):
        labels += "".join(map(_label, _own_terms(trace)))
    return labels if len(labels) <= _MAX_LABELS else None


def labels_of_stored(trace: str) -> str | None:
    """The same, from its JSON. One that cannot be read has none."""
    try:
        return labels_of(_decode(trace))
    except ValueError:
        return ""


def _literal(value: Any) -> str:
    """The start of a value's JSON, as part of a LIKE pattern."""
    text = msgspec.json.encode(value).decode()[:_PATTERN_CHARS]
    return text.replace("!", "!!").replace("%", "!%").replace("_", "!_")


class Search(Struct):
    """The traces that have all the terms, with ids from `oldest` up to but not `before`."""

    key: str | None
    terms: set[Term]
    oldest: str
    before: str

    def matches(self, trace: bytes) -> bool:
        """SQL only narrows a search; this decides."""
        if not self.terms:
            return True
        stored = _decode(trace)
        shared = _shared_terms(_kind_of(stored), map(_upstream_of, stored.attempts))
        return self.terms <= shared.union(_own_terms(stored))

    def by_labels(self) -> tuple[str, list[str]]:
        """A condition on `labels`, and its parameters."""
        patterns = [f"%{_label(term)}%" for term in self.terms]
        return " AND ".join(["TRUE", *["labels LIKE ?"] * len(patterns)]), patterns

    def by_text(self) -> tuple[str, list[str]]:
        """For traces with no labels: a condition on `trace`, and its parameters."""
        like = "trace LIKE ? ESCAPE '!'"
        conditions, patterns = ["TRUE"], list[str]()
        for name, value in self.terms:
            if name.startswith("metadata["):
                conditions.append(f"({like} OR {like} OR {like})")
                key = name.removeprefix("metadata[")[:-1]
                patterns += f"%{_literal(key)}%{_literal(value)}%", *_RESPELLED
            elif name in _OPTIONAL and not value:
                continue
            elif name != "failed":
                conditions.append(like)
                patterns.append(f'%{name}":{_literal(value)}%')  # `model` ends `requested_model`
            elif value:
                conditions.append(f"NOT {like}")
                patterns.append('%"outcome":"completed","requested!_model"%')
        return " AND ".join(conditions), patterns

"""The schema repairs of one request: cached, and within one allowance."""

import threading
from collections import OrderedDict

from respgate.codec import engine, schemas
from respgate.codec.dialect import Quirks
from respgate.codec.interruption import Interrupted
from respgate.codec.refusal import Refusal

MAX_BYTES, MAX_VALUES = 4 << 20, 100_000  # of one schema, which is decoded in one step
_CACHE_BYTES = 16 << 20
_LARGEST_CACHED = 256 << 10
_ENTRY_BYTES = 400
_COPIES = 4  # of a schema's text, and
_VALUE_BYTES = 500  # of each of its values, while it is rewritten

_Key = tuple[str, bytes, bool, bool]  # the arguments of `schemas.repair`


class _Cache:
    """A client sends the same schemas on every turn. The oldest entry goes first."""

    def __init__(self) -> None:
        self.entries: OrderedDict[_Key, schemas.Repaired] = OrderedDict()
        self.size = 0
        self._lock = threading.Lock()

    def add(self, key: _Key, result: schemas.Repaired) -> None:
        with self._lock:
            if key not in self.entries:
                self.entries[key] = result
                self.size += _entry_size(key, result)
            while self.size > _CACHE_BYTES:
                self.size -= _entry_size(*self.entries.popitem(last=False))


def _entry_size(key: _Key, result: schemas.Repaired) -> int:
    return len(key[1]) + len(result.text) + _ENTRY_BYTES


CACHE = _Cache()


class SchemaRepairs:
    """`repair` serves one conversion. Schemas stay strict, in order, while the route's limits last.

    With `cached_only` it is quick, but the conversion stands only if `missed` stays empty.
    """

    def __init__(self, quirks: Quirks, cached_only: bool = False) -> None:
        self.missed: list[bytes] = []
        self.growth = 0
        self.dropped: list[str] = []
        self._style = quirks.schemas
        self._unions_left = quirks.strict_unions
        self._optionals_left = quirks.strict_optionals
        self._cached_only = cached_only

    def repair(self, raw: bytes, strict: bool) -> tuple[bytes, bool]:
        """A `SchemaRepair`. It never raises, since the Rust engine calls it."""
        key = self._style, raw, strict, self.growth < schemas.MAX_GROWTH
        is_cacheable = len(raw) <= _LARGEST_CACHED
        if not (result := CACHE.entries.get(key) if is_cacheable else None):
            if self._cached_only:
                self.missed.append(raw)
                return b"{}", strict
            try:
                result = schemas.repair(*key)
            except Interrupted:
                return b"{}", strict
            if is_cacheable:
                CACHE.add(key, result)
        self.growth += result.growth
        if result.unions > self._unions_left or result.optionals > self._optionals_left:
            return self.repair(raw, False)
        self._unions_left -= result.unions
        self._optionals_left -= result.optionals
        if result.cuts_recursion:
            self.dropped = ["tools.recursive_schema"]
        return result.text, result.strict


def memory_for(raws: list[bytes]) -> int:
    """What it takes to repair these schemas. Refuses a huge one."""
    largest = growth = 0
    for raw in raws:
        values = engine.count_values(raw, MAX_VALUES)
        if len(raw) > MAX_BYTES or values > MAX_VALUES:
            limit = f"{MAX_BYTES} bytes or {MAX_VALUES} JSON values"
            raise Refusal("schema_too_large", "", f"has a schema of more than {limit}")
        added = schemas.allowance_for(raw) if b"$ref" in raw or b"\\u" in raw else 0
        values += added // schemas.VALUE_WEIGHT
        largest = max(largest, _COPIES * (len(raw) + added) + _VALUE_BYTES * values)
        growth += added
    return largest + min(growth, 2 * schemas.MAX_GROWTH)

"""Traces, one row a request."""

from collections.abc import AsyncIterator, Callable
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from respgate.ids import first_id_at, is_plausible
from respgate.store.cap import StorageCap
from respgate.store.capped_rows import delete_oldest, sizes_by_owner
from respgate.store.database import Database
from respgate.store.evictions import Eviction
from respgate.store.group_commit import Inserts
from respgate.store.usage import UsageRow, is_new_batch, usage_inserts


class TraceRow(NamedTuple):
    """A trace's JSON, and what it is found by."""

    id: str
    owner: str
    trace: str


class Batch(Struct):
    """What a worker saves at once. It numbers its batches, and saves them in that order."""

    writer: str
    number: int
    traces: list[TraceRow]
    usage: list[UsageRow]


_ADD_TRACES = "INSERT INTO traces (id, owner, trace) VALUES {rows} ON CONFLICT DO NOTHING"
_ADD_PROMPTS = "INSERT INTO prompt_sizes (owner, id, size) VALUES {rows} ON CONFLICT DO NOTHING"
_NO_PROMPT = '"prompt":null}'
_LIKE = "trace LIKE ? ESCAPE '!'"
# `metadata` is stored as the client spelled it, and only these escapes give a string a second
# spelling. The members on either side keep a prompt's escapes from matching.
_RESPELLED = ('%"metadata":%\\u%"prompt":%', '%"metadata":%\\/%"prompt":%')
_PROMPT_SIZE = "SELECT size FROM prompt_sizes p WHERE p.id = traces.id"
_USUAL_BYTES = 1000
_SMALL_OR_NULL = f"CASE WHEN LENGTH(trace) <= {16 << 10} THEN trace END"
_SEARCH_WINDOW = 2000  # traces that one query looks at, so that a search takes many short turns
_PAGE_BYTES = 16 << 20
_PATTERN_CHARS = 100  # LIKE takes time in proportion to its pattern
_AFTER_EVERY_ID = "g"  # ids are hexadecimal


def _literal(value: Any) -> str:
    """The start of a value's JSON, as part of a LIKE pattern."""
    text = msgspec.json.encode(value).decode()[:_PATTERN_CHARS]
    return text.replace("!", "!!").replace("%", "!%").replace("_", "!_")


def _matches(trace: bytes, fields: dict[str, Any], metadata: dict[str, str]) -> bool:
    if not (fields or metadata):
        return True
    raw = msgspec.json.decode(trace, type=dict[str, msgspec.Raw])
    found = {name: msgspec.json.decode(raw.get(name, b"null")) for name in (*fields, "metadata")}
    return fields.items() <= found.items() and metadata.items() <= (found["metadata"] or {}).items()


class Traces:
    """The saved traces."""

    def __init__(self, database: Database, cap: StorageCap) -> None:
        self._database = database
        self._cap = cap

    async def add(self, batch: Batch) -> bool:
        """Safe to repeat, as after a commit whose answer was lost. False if it was a repeat."""
        prompts = [
            (row.owner, row.id, len(row.trace.encode()))
            for row in batch.traces
            if not row.trace.endswith(_NO_PROMPT)
        ]
        inserts: Inserts = {
            _ADD_TRACES: [*batch.traces],
            _ADD_PROMPTS: [*prompts],
            **usage_inserts(batch.usage),
        }
        guard = is_new_batch(batch.writer, batch.number)
        size = sum(len(row.trace) for row in batch.traces)
        is_new = await self._database.insert_if(guard, inserts, size)
        for owner, _, size in prompts:
            self._cap.wrote(owner, size)
        return is_new

    async def get(self, trace_id: str, owner: str | None, only_small: bool = False) -> str | None:
        """`owner` is None for an admin."""
        sql = f"SELECT owner, {_SMALL_OR_NULL if only_small else 'trace'} FROM traces WHERE id = ?"
        rows = await self._database.query(sql, trace_id) if is_plausible(trace_id) else []
        return rows[0][1] if rows and owner in (None, rows[0][0]) else None

    async def find(
        self,
        owner: str | None,
        fields: dict[str, Any],
        metadata: dict[str, str],
        after: str,
        limit: int,
        reserve: Callable[[int], None],
    ) -> tuple[dict[str, bytes], bool]:
        """A page of traces by id, newest first, and whether there are more.

        `reserve` is told the size of each one that is kept.
        """
        found: dict[str, bytes] = {}
        size = 0
        async for name, text in self._candidates(owner, fields, metadata, after, limit + 1):
            trace = (text or await self.get(name, owner) or "").encode()
            if trace and _matches(trace, fields, metadata):
                if len(found) == limit or size > _PAGE_BYTES:
                    return found, True
                reserve(len(trace))
                found[name] = trace
                size += len(trace)
        return found, False

    async def _candidates(
        self,
        owner: str | None,
        fields: dict[str, Any],
        metadata: dict[str, str],
        after: str,
        wanted: int,
    ) -> AsyncIterator[tuple[str, str | None]]:
        """SQL narrows by text, which both databases spell alike; `_matches` decides."""
        key = fields.get("key", owner)
        if owner not in (None, key) or "\0" in (key or ""):
            return
        scope, owners = ("id < ?", ()) if key is None else ("owner = ? AND id < ?", (key,))
        conditions = [scope, "id >= ?", *[_LIKE] * len(fields)]
        patterns = [f"%{_literal(name)}:{_literal(value)}%" for name, value in fields.items()]
        for name, value in metadata.items():
            conditions.append(f"({_LIKE} OR {_LIKE} OR {_LIKE})")
            patterns += [f"%{_literal(name)}%{_literal(value)}%", *_RESPELLED]
        edge = (
            f"SELECT id FROM traces WHERE {scope} ORDER BY id DESC LIMIT 1 OFFSET {_SEARCH_WINDOW}"
        )
        page = min(max(wanted, 20), 200)
        sql = f"""SELECT id, {_SMALL_OR_NULL} FROM traces WHERE {" AND ".join(conditions)}
            ORDER BY id DESC LIMIT {page}"""
        before = after or _AFTER_EVERY_ID
        while before:
            edges = await self._database.query(edge, *owners, before)
            oldest = edges[0][0] if edges else ""
            rows = await self._database.query(sql, *owners, before, oldest, *patterns)
            for row in rows:
                yield row
            before = rows[-1][0] if len(rows) == page else oldest
            del rows  # nothing uncounted waits in a queue

    async def sweep(
        self, now: float, retention_seconds: float, count_per_owner: int
    ) -> AsyncIterator[Eviction]:
        """Enforces retention and each key's cap, and yields what went."""
        expired = await self._delete("id < ?", first_id_at(now - retention_seconds))
        yield Eviction("trace", "retention", expired)
        over = "SELECT owner FROM traces GROUP BY owner HAVING COUNT(*) > ?"
        surplus = "SELECT id FROM traces WHERE owner = ? ORDER BY id DESC LIMIT 1 OFFSET ?"
        for (owner,) in await self._database.scan(over, count_per_owner):
            for (newest,) in await self._database.scan(surplus, owner, count_per_owner):
                deleted = await self._delete("owner = ? AND id <= ?", owner, newest)
                yield Eviction("trace", "cap", deleted, owner)

    async def _delete(self, where: str, *params: str) -> int:
        size = f"COALESCE(({_PROMPT_SIZE}), {_USUAL_BYTES})"
        select = f"SELECT id, {size} FROM traces WHERE {where} ORDER BY id"
        return await delete_oldest(self._database, select, params, _deletes(where), float("inf"))

    async def sizes(self, owner: str | None) -> dict[str, int]:
        """Of the traces that hold a prompt. The others are bounded by their count."""
        return await sizes_by_owner(self._database, "prompt_sizes", owner)

    async def shrink(self, owner: str, excess: int) -> Eviction:
        select = "SELECT id, size FROM prompt_sizes WHERE owner = ? ORDER BY id"
        count = await delete_oldest(self._database, select, (owner,), _deletes("owner = ?"), excess)
        return Eviction("trace", "cap", count, owner)


def _deletes(where: str) -> tuple[str, ...]:
    tables = "traces", "prompt_sizes"
    return tuple(f"DELETE FROM {table} WHERE {where} AND id IN ({{}})" for table in tables)

"""Traces, one row a request."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from typing import NamedTuple

from msgspec import Struct

from respgate.ids import AFTER_EVERY_ID, first_id_at, is_plausible
from respgate.store.cap import StorageCap
from respgate.store.capped_rows import delete_oldest, sizes_by_owner
from respgate.store.database import Database, Statement
from respgate.store.evictions import Eviction
from respgate.store.group_commit import Inserts
from respgate.store.trace_search import Search, labels_of_stored
from respgate.store.usage import UsageRow, is_new_batch, usage_inserts


class TraceRow(NamedTuple):
    """A trace's JSON, and what it is found by."""

    id: str
    owner: str
    trace: str
    labels: str | None = None


class Batch(Struct):
    """What a worker saves at once. It numbers its batches, and saves them in that order."""

    writer: str
    number: int
    traces: list[TraceRow]
    usage: list[UsageRow]


_ADD_TRACES = "INSERT INTO traces (id, owner, trace, labels) VALUES {rows} ON CONFLICT DO NOTHING"
_SET_LABELS = "UPDATE traces SET labels = ? WHERE id = ? AND labels IS NULL"
_ADD_PROMPTS = "INSERT INTO prompt_sizes (owner, id, size) VALUES {rows} ON CONFLICT DO NOTHING"
_NO_PROMPT = '"prompt":null}'
_PROMPT_SIZE = "SELECT size FROM prompt_sizes p WHERE p.id = traces.id"
_USUAL_BYTES = 1000
_SMALL_OR_NULL = f"CASE WHEN LENGTH(trace) <= {16 << 10} THEN trace END"
_SEARCH_WINDOW = 5000  # traces that one query looks at, so that a search takes many short turns
_PAGE_BYTES = 16 << 20
_LABELLED_AT_ONCE = 200


class Traces:
    """The saved traces."""

    def __init__(self, database: Database, cap: StorageCap) -> None:
        self._database = database
        self._cap = cap
        self._are_labelled = False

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
        self, search: Search, limit: int, reserve: Callable[[int], None]
    ) -> tuple[dict[str, bytes], bool]:
        """A page of traces by id, newest first, and whether there are more.

        `reserve` is told the size of each one that is kept.
        """
        found: dict[str, bytes] = {}
        size = 0
        async for name, text in self._candidates(search, min(max(limit + 1, 20), 200)):
            trace = (text or await self.get(name, None) or "").encode()
            if trace and search.matches(trace):
                if len(found) == limit or size > _PAGE_BYTES:
                    return found, True
                reserve(len(trace))
                found[name] = trace
                size += len(trace)
        return found, False

    async def _candidates(self, search: Search, page: int) -> AsyncIterator[tuple[str, str | None]]:
        """Goes through an index, and reads only the traces whose labels fit, or are missing."""
        owners = () if search.key is None else (search.key,)
        scope = "owner = ? AND " * len(owners) + "id >= ? AND id < ?"
        by_labels, labels = search.by_labels()
        by_text, patterns = search.by_text()
        edge = (
            f"SELECT id FROM traces WHERE {scope} ORDER BY id DESC LIMIT 1 OFFSET {_SEARCH_WINDOW}"
        )
        sql = f"""SELECT id, {_SMALL_OR_NULL} FROM traces WHERE id IN (
            SELECT id FROM traces t WHERE {scope} AND CASE WHEN labels IS NULL
                THEN (SELECT {by_text} FROM traces WHERE id = t.id) ELSE {by_labels} END
            ORDER BY id DESC LIMIT {page}) ORDER BY id DESC"""
        before = search.before
        while before > search.oldest:
            edges = await self._database.query(edge, *owners, search.oldest, before)
            oldest = edges[0][0] if edges else search.oldest
            rows = await self._database.query(sql, *owners, oldest, before, *patterns, *labels)
            for row in rows:
                yield row
            before = rows[-1][0] if len(rows) == page else oldest
            del rows  # nothing uncounted waits in a queue

    async def label_old(self) -> None:
        """Labels the traces of an earlier release, newest first, between other writes."""
        sql = f"""SELECT id, {_SMALL_OR_NULL} FROM traces WHERE id IN (SELECT id FROM traces
            WHERE labels IS NULL AND id < ? ORDER BY id DESC LIMIT {_LABELLED_AT_ONCE})"""
        before = AFTER_EVERY_ID
        while not self._are_labelled and (rows := await self._database.scan(sql, before)):
            started, before = time.monotonic(), min(name for name, _ in rows)
            await self._label([(name, text) for name, text in rows if text])
            for name in (name for name, text in rows if not text):
                await self._label([(name, await self.get(name, None) or "")])
            await asyncio.sleep(time.monotonic() - started)
        self._are_labelled = True

    async def _label(self, traces: list[tuple[str, str]]) -> None:
        # In one order on every worker, or two could deadlock.
        statements: list[Statement] = [
            (_SET_LABELS, (labels_of_stored(text), name)) for name, text in sorted(traces)
        ]
        await self._database.transact(statements, sum(len(text) for _, text in traces))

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

"""Traces, one row a request, and usage, summed by the minute."""

from collections.abc import AsyncIterator
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import astuple

from respgate.ids import first_id_at, is_plausible
from respgate.store.database import SCAN_TIMEOUT, Database, Inserts, Row
from respgate.store.evictions import Eviction


class UsageRow(Struct):
    """The sums of one minute, key, model and app. The fields are the table's columns."""

    minute: int
    owner: str
    model: str
    app: str
    requests: int = 0
    errors: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    cost: float = 0  # in billionths; like `total_ms`, rounded when it is saved
    total_ms: float = 0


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


NANO = 1_000_000_000  # money is stored and counted in billionths
USAGE_GROUPS = {"model": "model", "key": "owner", "app": "app"}
_USAGE_KEY = ("minute", "owner", "model", "app")
USAGE_SUMS = tuple(name for name in UsageRow.__struct_fields__ if name not in _USAGE_KEY)
_USAGE_SECONDS = 400 * 86400
_ADD_TRACES = "INSERT INTO traces (id, owner, trace) VALUES {rows} ON CONFLICT DO NOTHING"
_ADD_USAGE = (
    f"INSERT INTO usage ({', '.join(UsageRow.__struct_fields__)}) VALUES {{rows}} "
    f"ON CONFLICT ({', '.join(_USAGE_KEY)}) DO UPDATE SET "
    + ", ".join(f"{name} = usage.{name} + excluded.{name}" for name in USAGE_SUMS)
)
_IS_NEW_BATCH = """INSERT INTO usage_writers (id, last_batch) VALUES (?, ?)
    ON CONFLICT (id) DO UPDATE SET last_batch = excluded.last_batch
    WHERE usage_writers.last_batch < excluded.last_batch"""
_LIKE = "trace LIKE ? ESCAPE '!'"
# `metadata` is stored as the client spelled it, and only these escapes give a string a second
# spelling. The members on either side keep a prompt's escapes from matching.
_RESPELLED = ('%"metadata":%\\u%"prompt":%', '%"metadata":%\\/%"prompt":%')
_SWEEP_PAGE = 2000
_AFTER_EVERY_ID = "g"  # ids are hexadecimal


def _literal(value: Any) -> str:
    """A value's JSON, as part of a LIKE pattern."""
    text = msgspec.json.encode(value).decode()
    return text.replace("!", "!!").replace("%", "!%").replace("_", "!_")


def _columns(usage: UsageRow) -> Row:
    # PostgreSQL refuses a NUL, which a client can put in a model's name.
    return [
        value.replace("\0", "\ufffd") if isinstance(value, str) else round(value)
        for value in astuple(usage)
    ]


class Traces:
    """The saved traces and usage."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def add(self, batch: Batch) -> bool:
        """Safe to repeat, as after a commit whose answer was lost. False if it was a repeat."""
        inserts: Inserts = {
            _ADD_TRACES: [*batch.traces],
            # In one order on every node, or two batches could deadlock.
            _ADD_USAGE: sorted(map(_columns, batch.usage), key=tuple),
        }
        return await self._database.insert_if(
            (_IS_NEW_BATCH, (batch.writer, batch.number)), inserts
        )

    async def get(self, trace_id: str, owner: str | None) -> str | None:
        """`owner` is None for an admin."""
        sql = "SELECT id, owner, trace FROM traces WHERE id = ?"
        rows = await self._database.query(sql, trace_id) if is_plausible(trace_id) else []
        row = TraceRow(*rows[0]) if rows else None
        return row.trace if row and owner in (None, row.owner) else None

    async def find(
        self,
        owner: str | None,
        fields: dict[str, Any],
        metadata: dict[str, str],
        after: str,
        limit: int,
    ) -> list[dict[str, Any]]:
        """Newest first. SQL narrows by text, which both databases spell alike; Python decides."""
        conditions = [_LIKE] * len(fields)
        params = [f"%{_literal(name)}:{_literal(value)}%" for name, value in fields.items()]
        for name, value in metadata.items():
            conditions.append(f"({_LIKE} OR {_LIKE} OR {_LIKE})")
            params += [f"%{_literal(name)}%{_literal(value)}%", *_RESPELLED]
        if owner is not None:
            conditions.append("owner = ?")
            params.append(owner)
        sql = f"""SELECT trace FROM traces WHERE {" AND ".join([*conditions, "id < ?"])}
            ORDER BY id DESC LIMIT 200"""
        found: list[dict[str, Any]] = []
        while len(found) < limit and (
            rows := await self._database.query(sql, *params, after or _AFTER_EVERY_ID)
        ):
            for (text,) in rows:
                trace = msgspec.json.decode(text)
                after = trace["id"]
                if (
                    fields.items() <= trace.items()
                    and metadata.items() <= (trace["metadata"] or {}).items()
                ):
                    found.append(trace)
        return found[:limit]

    async def spent(self, owner: str, since: float) -> int:
        """What the owner's requests have cost since a time, in billionths."""
        sql = "SELECT SUM(cost) FROM usage WHERE minute >= ? AND owner = ?"
        return int((await self._database.query(sql, int(since), owner))[0][0] or 0)

    async def usage(self, since: int, step: int, group: str) -> list[dict[str, Any]]:
        """Sums for each period of `step` seconds, split by one of `USAGE_GROUPS`."""
        sums = ", ".join(f"SUM({name})" for name in USAGE_SUMS)
        sql = f"""SELECT minute / {step:d} * {step:d}, {USAGE_GROUPS[group]}, {sums}
            FROM usage WHERE minute >= ? GROUP BY 1, 2 ORDER BY 1"""
        return [
            {"time": moment, "group": name, **dict(zip(USAGE_SUMS, map(int, values), strict=True))}
            for moment, name, *values in await self._database.query(sql, since)
        ]

    async def sweep(
        self, now: float, retention_seconds: float, count_per_owner: int
    ) -> AsyncIterator[Eviction]:
        """Enforces retention and each key's cap, and yields what went."""
        expired = await self._delete("id < ?", first_id_at(now - retention_seconds))
        yield Eviction("trace", "retention", expired)
        over = "SELECT owner FROM traces GROUP BY owner HAVING COUNT(*) > ?"
        surplus = "SELECT id FROM traces WHERE owner = ? ORDER BY id DESC LIMIT 1 OFFSET ?"
        for (owner,) in await self._database.query(over, count_per_owner, time_limit=SCAN_TIMEOUT):
            for (newest,) in await self._database.query(surplus, owner, count_per_owner):
                deleted = await self._delete("owner = ? AND id <= ?", owner, newest)
                yield Eviction("trace", "cap", deleted, owner)
        oldest = now - _USAGE_SECONDS
        await self._database.change("DELETE FROM usage WHERE minute < ?", oldest)
        await self._database.change("DELETE FROM usage_writers WHERE id < ?", first_id_at(oldest))

    async def _delete(self, condition: str, *params: str) -> int:
        sql = f"""DELETE FROM traces
            WHERE id IN (SELECT id FROM traces WHERE {condition} LIMIT {_SWEEP_PAGE})"""
        total = 0
        while deleted := await self._database.change(sql, *params):
            total += deleted
        return total

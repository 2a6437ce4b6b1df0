"""Traces, one row a request, and usage, summed by the minute."""

from typing import Any

import msgspec

from respgate.ids import first_id_at, is_plausible
from respgate.store.database import Database, Row

USAGE_SUMS = (
    "requests",
    "errors",
    "input_tokens",
    "cached_tokens",
    "output_tokens",
    "cost",
    "total_ms",
)
USAGE_GROUPS = {"model": "model", "key": "owner", "app": "app"}
_USAGE_SECONDS = 400 * 86400
_ADD_TRACES = "INSERT INTO traces VALUES {rows} ON CONFLICT DO NOTHING"
_ADD_USAGE = (
    "INSERT INTO usage VALUES {rows} ON CONFLICT (minute, owner, model, app) DO UPDATE SET "
    + ", ".join(f"{name} = usage.{name} + excluded.{name}" for name in USAGE_SUMS)
)
_SWEEP_PAGE = 2000


def _pattern(name: str, value: Any) -> str:
    """Matches a trace whose JSON has this member at any depth."""
    member = msgspec.json.encode({name: value}).decode()[1:-1]
    return "%" + member.replace("!", "!!").replace("%", "!%").replace("_", "!_") + "%"


class Traces:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def add(self, traces: list[Row], usage: list[Row]) -> None:
        await self._database.insert({_ADD_TRACES: traces, _ADD_USAGE: usage})

    async def get(self, trace_id: str, owner: str | None) -> str | None:
        """`owner` is None for an admin."""
        sql = "SELECT owner, trace FROM traces WHERE id = ?"
        rows = await self._database.query(sql, trace_id) if is_plausible(trace_id) else []
        return rows[0][1] if rows and owner in (None, rows[0][0]) else None

    async def find(
        self,
        owner: str | None,
        fields: dict[str, Any],
        metadata: dict[str, str],
        after: str,
        limit: int,
    ) -> list[dict[str, Any]]:
        """Newest first. SQL narrows by text, which both databases spell alike; Python decides."""
        patterns = [_pattern(name, value) for name, value in (*fields.items(), *metadata.items())]
        conditions = ["trace LIKE ? ESCAPE '!'"] * len(patterns) + ["owner = ?"] * (
            owner is not None
        )
        sql = f"""SELECT trace FROM traces WHERE {" AND ".join([*conditions, "id < ?"])}
            ORDER BY id DESC LIMIT 200"""
        params = patterns if owner is None else [*patterns, owner]
        found: list[dict[str, Any]] = []
        while len(found) < limit and (
            rows := await self._database.query(sql, *params, after or "g")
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
        sql = "SELECT SUM(cost) FROM usage WHERE minute >= ? AND owner = ?"
        return int((await self._database.query(sql, int(since), owner))[0][0] or 0)

    async def usage(self, since: int, step: int, group: str) -> list[dict[str, Any]]:
        sums = ", ".join(f"SUM({name})" for name in USAGE_SUMS)
        sql = f"""SELECT minute / {step:d} * {step:d}, {USAGE_GROUPS[group]}, {sums}
            FROM usage WHERE minute >= ? GROUP BY 1, 2 ORDER BY 1"""
        return [
            {"time": moment, "group": name, **dict(zip(USAGE_SUMS, map(int, values), strict=True))}
            for moment, name, *values in await self._database.query(sql, since)
        ]

    async def sweep(self, now: float, retention_seconds: float, max_count: int) -> None:
        surplus = await self._database.query(
            "SELECT id FROM traces ORDER BY id DESC LIMIT 1 OFFSET ?", max_count
        )
        cutoff = max([first_id_at(now - retention_seconds), *(row[0] for row in surplus)])
        sql = f"""DELETE FROM traces
            WHERE id IN (SELECT id FROM traces WHERE id <= ? LIMIT {_SWEEP_PAGE})"""
        while await self._database.change(sql, cutoff):
            pass
        await self._database.change("DELETE FROM usage WHERE minute < ?", now - _USAGE_SECONDS)

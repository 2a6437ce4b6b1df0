"""What requests used and cost, summed by the day for reports and by the minute for charts."""

import asyncio
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import astuple, replace

from respgate.ids import first_id_at
from respgate.store.database import Database, Statement
from respgate.store.group_commit import Inserts, Row

NANO = 1_000_000_000  # money is stored and counted in billionths
DAY = 86400
UNKNOWN_MODEL = "(unknown)"  # stands for every name that no route serves
OTHER = "(other)"  # stands for the names past a bound


class UsageRow(Struct, gc=False):
    """The sums of one minute or day, key, team, model and app. The fields are the columns."""

    start: int
    owner: str
    team: str
    model: str
    app: str
    requests: int = 0
    errors: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0
    reasoning_tokens: int = 0
    cost: int = 0  # in billionths
    total_ms: float = 0  # rounded when it is saved


class Group(NamedTuple):
    """A line of a report: a value for each thing that it is grouped by, and the `SUMS`."""

    names: tuple[Any, ...]
    sums: tuple[int, ...]


USAGE_GROUPS = {"model": "model", "key": "owner", "team": "team", "app": "app"}
_REPORT_GROUPS = USAGE_GROUPS | {"day": f"start / {DAY} * {DAY}"}
_PRIMARY_KEY = ", ".join(UsageRow.__struct_fields__[:5])
_ALL_SUMS = UsageRow.__struct_fields__[5:]
SUMS = _ALL_SUMS[:-1]  # those that a report shows
_KEPT_DAYS = {"usage_minutes": 32, "usage_days": 400}
_MOST_IN_CHART = 50
_MOVED_AT_ONCE = 2000
_MOST = 2**56  # of a sum in one batch, so that an upstream's absurd count overflows no column

# 0.1.0's table, in the shape of the others. Its rows count until a sweep has moved them, so neither
# a start nor a rolling upgrade has to wait for that.
_RELEASED = f"""SELECT minute AS start, owner, '' AS team,
    COALESCE(NULLIF(model, ''), '{UNKNOWN_MODEL}') AS model, app, requests, errors, input_tokens,
    cached_tokens, 0 AS cache_write_tokens, output_tokens, 0 AS reasoning_tokens, cost, total_ms
    FROM usage"""
_DAYS = f"(SELECT * FROM usage_days UNION ALL {_RELEASED}) days"
_MINUTES = f"(SELECT * FROM usage_minutes UNION ALL {_RELEASED}) minutes"
_IS_NEW_BATCH = """INSERT INTO usage_writers (id, last_batch) VALUES (?, ?)
    ON CONFLICT (id) DO UPDATE SET last_batch = excluded.last_batch
    WHERE usage_writers.last_batch < excluded.last_batch"""


def _summed(columns: tuple[str, ...]) -> str:
    return ", ".join(f"COALESCE(SUM({name}), 0)" for name in columns)


def _add_to(table: str, source: str = "VALUES {rows}") -> str:
    added = ", ".join(f"{name} = {table}.{name} + excluded.{name}" for name in _ALL_SUMS)
    return f"INSERT INTO {table} {source} ON CONFLICT ({_PRIMARY_KEY}) DO UPDATE SET {added}"


def _move_to(table: str, seconds: int) -> str:
    source = f"""SELECT start / {seconds} * {seconds}, owner, team, model, app, {_summed(_ALL_SUMS)}
        FROM ({_RELEASED}) released WHERE start >= ? AND start <= ? GROUP BY 1, 2, 3, 4, 5"""
    return _add_to(table, source)


_ADD_MINUTES, _ADD_DAYS = _add_to("usage_minutes"), _add_to("usage_days")


def _storable(name: str) -> str:
    # PostgreSQL refuses a NUL, and both drivers refuse an argument that was not UTF-8.
    return name.encode(errors="replace").decode().replace("\0", "\ufffd")


def _merged(rows: list[UsageRow]) -> list[Row]:
    """One row for each primary key. In one order on every node, or two batches could deadlock."""
    sums: dict[tuple[Any, ...], list[int]] = {}
    for start, owner, team, model, app, *values in map(astuple, rows):
        key = start, owner, team, _storable(model), _storable(app)
        earlier = sums.get(key) or [0] * len(values)
        sums[key] = [
            min(before + round(value), _MOST) for before, value in zip(earlier, values, strict=True)
        ]
    return [(*key, *values) for key, values in sorted(sums.items())]


def usage_inserts(minutes: list[UsageRow]) -> Inserts:
    """What adds these rows to the sums."""
    days = [replace(row, start=row.start // DAY * DAY) for row in minutes]
    return {_ADD_MINUTES: _merged(minutes), _ADD_DAYS: _merged(days)}


def is_new_batch(writer: str, number: int) -> Statement:
    """Changes a row only if the writer's batch has not been added yet."""
    return _IS_NEW_BATCH, (writer, number)


class UsageSums:
    """The saved usage."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def spent(self, name: str, since: float, by: str = "key") -> int:
        """What a key, or with `by="team"` a team, has spent from a UTC day on, in billionths."""
        sql = f"SELECT SUM(cost) FROM {_DAYS} WHERE start >= ? AND {USAGE_GROUPS[by]} = ?"
        return int((await self._database.query(sql, int(since), name))[0][0] or 0)

    async def groups(
        self, since: int, until: int, by: tuple[str, ...], filters: dict[str, str], limit: int
    ) -> list[Group]:
        """The groups that spent most, from the day at `since` to the one before `until`."""
        where = "".join(f" AND {USAGE_GROUPS[name]} = ?" for name in filters)
        columns = "".join(f"{_REPORT_GROUPS[name]}, " for name in by)
        sql = f"SELECT {columns}{_summed(SUMS)} FROM {_DAYS} WHERE start >= ? AND start < ?{where}"
        if by:
            positions = ", ".join(str(position + 1) for position in range(len(by)))
            sql += f""" GROUP BY {positions}
                ORDER BY SUM(cost) DESC, SUM(requests) DESC, {positions} LIMIT {limit:d}"""
        # One key's rows are few and indexed. Everyone's must not keep a shared reader busy.
        run = self._database.query if "key" in filters else self._database.scan
        rows = await run(sql, since, until, *map(_storable, filters.values()))
        return [Group(row[: len(by)], tuple(map(int, row[len(by) :]))) for row in rows]

    async def series(self, since: int, step: int, group: str) -> list[dict[str, Any]]:
        """Sums for each period of `step` seconds, split by one of `USAGE_GROUPS`."""
        column = USAGE_GROUPS[group]
        largest = f"""SELECT {column} FROM {_MINUTES} WHERE start >= ? GROUP BY 1
            ORDER BY SUM(cost) DESC, SUM(requests) DESC LIMIT {_MOST_IN_CHART}"""
        sql = f"""SELECT start / {step:d} * {step:d},
            CASE WHEN {column} IN ({largest}) THEN {column} ELSE '{OTHER}' END, {_summed(_ALL_SUMS)}
            FROM {_MINUTES} WHERE start >= ? GROUP BY 1, 2 ORDER BY 1"""
        return [
            {"time": moment, "group": name, **dict(zip(_ALL_SUMS, map(int, values), strict=True))}
            for moment, name, *values in await self._database.scan(sql, since, since)
        ]

    async def expire(self, now: float) -> None:
        """Deletes what is too old to keep, and moves 0.1.0's rows to today's tables."""
        oldest = {table: (int(now) // DAY - days) * DAY for table, days in _KEPT_DAYS.items()}
        # A node that still runs 0.1.0 may be adding to the latest rows.
        await self._move_released(int(now) - 2 * DAY, oldest)
        for table, start in oldest.items():
            await self._database.change(f"DELETE FROM {table} WHERE start < ?", start)
        stale = first_id_at(oldest["usage_days"])
        await self._database.change("DELETE FROM usage_writers WHERE id < ?", stale)

    async def _move_released(self, before: int, oldest: dict[str, int]) -> None:
        part = f"""SELECT MIN(minute), MAX(minute) FROM (SELECT minute FROM usage
            WHERE minute > ? AND minute < ? ORDER BY 1 LIMIT {_MOVED_AT_ONCE}) part"""
        rows = "FROM usage WHERE minute >= ? AND minute <= ?"
        # Every node sweeps, and the lock lets only one of them move a row.
        lock = f"SELECT 1 {rows} ORDER BY minute, owner, model, app FOR UPDATE"
        last = -1
        while None not in (span := (await self._database.scan(part, last, before))[0]):
            first, last = span
            moves = [
                (_move_to(table, seconds), (max(first, oldest[table]), last))
                for table, seconds in (("usage_minutes", 60), ("usage_days", DAY))
            ]
            await self._database.transact([(lock, span), *moves, (f"DELETE {rows}", span)])
            await asyncio.sleep(0.01)  # other workers want to write too

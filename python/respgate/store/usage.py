"""What requests used and cost, summed by the minute."""

from typing import Any

from msgspec import Struct
from msgspec.structs import astuple

from respgate.ids import first_id_at
from respgate.store.database import Database, Statement
from respgate.store.group_commit import Inserts, Row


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


NANO = 1_000_000_000  # money is stored and counted in billionths
USAGE_GROUPS = {"model": "model", "key": "owner", "app": "app"}
_USAGE_KEY = ("minute", "owner", "model", "app")
USAGE_SUMS = tuple(name for name in UsageRow.__struct_fields__ if name not in _USAGE_KEY)
_USAGE_SECONDS = 400 * 86400
_ADD_USAGE = (
    f"INSERT INTO usage ({', '.join(UsageRow.__struct_fields__)}) VALUES {{rows}} "
    f"ON CONFLICT ({', '.join(_USAGE_KEY)}) DO UPDATE SET "
    + ", ".join(f"{name} = usage.{name} + excluded.{name}" for name in USAGE_SUMS)
)
_IS_NEW_BATCH = """INSERT INTO usage_writers (id, last_batch) VALUES (?, ?)
    ON CONFLICT (id) DO UPDATE SET last_batch = excluded.last_batch
    WHERE usage_writers.last_batch < excluded.last_batch"""


def _columns(usage: UsageRow) -> Row:
    # PostgreSQL refuses a NUL, which a client can put in a model's name.
    return [
        value.replace("\0", "\ufffd") if isinstance(value, str) else round(value)
        for value in astuple(usage)
    ]


def usage_inserts(rows: list[UsageRow]) -> Inserts:
    """What adds these rows to the sums."""
    # In one order on every node, or two batches could deadlock.
    return {_ADD_USAGE: sorted(map(_columns, rows), key=tuple)}


def is_new_batch(writer: str, number: int) -> Statement:
    """Changes a row only if the writer's batch has not been added yet."""
    return _IS_NEW_BATCH, (writer, number)


class UsageSums:
    """The saved usage."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def spent(self, owner: str, since: float) -> int:
        """What the owner's requests have cost since a time, in billionths."""
        sql = "SELECT SUM(cost) FROM usage WHERE minute >= ? AND owner = ?"
        return int((await self._database.query(sql, int(since), owner))[0][0] or 0)

    async def series(self, since: int, step: int, group: str) -> list[dict[str, Any]]:
        """Sums for each period of `step` seconds, split by one of `USAGE_GROUPS`."""
        sums = ", ".join(f"SUM({name})" for name in USAGE_SUMS)
        sql = f"""SELECT minute / {step:d} * {step:d}, {USAGE_GROUPS[group]}, {sums}
            FROM usage WHERE minute >= ? GROUP BY 1, 2 ORDER BY 1"""
        return [
            {"time": moment, "group": name, **dict(zip(USAGE_SUMS, map(int, values), strict=True))}
            for moment, name, *values in await self._database.query(sql, since)
        ]

    async def expire(self, now: float) -> None:
        """Deletes what is too old to keep."""
        oldest = now - _USAGE_SECONDS
        await self._database.change("DELETE FROM usage WHERE minute < ?", oldest)
        await self._database.change("DELETE FROM usage_writers WHERE id < ?", first_id_at(oldest))

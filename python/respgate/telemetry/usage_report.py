"""A report of usage and spend: what may be asked for, and its lines."""

import re
from collections.abc import Mapping
from datetime import UTC, date, datetime, timedelta
from typing import Any, NamedTuple

from respgate.errors import invalid
from respgate.store.usage import DAY, NANO, OTHER, SUMS, Group, UsageSums

GROUPS = ("key", "team", "app", "model", "day")
DEFAULT_LIMIT = 10_000
_EPOCH = date(1970, 1, 1)


class Query(NamedTuple):
    """What a report covers. Both days are included."""

    first: date
    last: date
    group_by: tuple[str, ...]
    filters: dict[str, str]


def _day(name: str, text: str) -> date:
    try:
        if re.fullmatch(r"\d{4}-\d\d-\d\d", text):
            return date.fromisoformat(text)
    except ValueError:
        pass
    raise invalid(name, f"'{name}' must be a date, written as 2027-01-31.")


def parse_query(given: Mapping[str, str]) -> Query:
    """From `from`, `to`, `group_by` and the filters. It raises a 400 for anything else."""
    for name in given:
        if name not in ("from", "to", "group_by", *GROUPS):
            raise invalid(name[:64], f"Filter by from, to or one of {', '.join(GROUPS)}.")
    days = {name: _day(name, given[name]) for name in ("from", "to", "day") if name in given}
    if "day" in days and len(days) > 1:
        raise invalid("day", "Give either 'day', or 'from' and 'to'.")
    last = days.get("day") or days.get("to") or datetime.now(UTC).date()
    first = days.get("day") or days.get("from") or last.replace(day=1)
    if first > last:
        raise invalid("from", f"'from' is after the period's last day, {last}.")
    named = filter(None, map(str.strip, given.get("group_by", "").split(",")))
    group_by = tuple(dict.fromkeys(named))
    if not set(group_by) <= set(GROUPS):
        raise invalid("group_by", f"'group_by' takes any of {', '.join(GROUPS)}, with commas.")
    filters = {name: given[name] for name in GROUPS if name in given and name != "day"}
    return Query(first, last, group_by, filters)


class Report(NamedTuple):
    """If it `has_more` groups than its limit, its last line sums the rest."""

    query: Query
    lines: list[Group]
    total: tuple[int, ...]
    has_more: bool

    def as_json(self) -> dict[str, Any]:
        """The body of `GET /v1/usage`."""
        query = self.query
        data = [
            {by: name or None for by, name in zip(query.group_by, line.names, strict=True)}
            | _named(line.sums)
            for line in self.lines
        ]
        return {
            "object": "list",
            "from": query.first.isoformat(),
            "to": query.last.isoformat(),
            "group_by": query.group_by,
            "data": data,
            "has_more": self.has_more,
            "total": _named(self.total),
        }


def _named(sums: tuple[int, ...]) -> dict[str, float]:
    named = dict(zip(SUMS, sums, strict=True))
    return {**named, "cost": named["cost"] / NANO}


async def make_report(usage: UsageSums, query: Query, limit: int) -> Report:
    """Largest spend first, within each day if it is grouped by day."""
    since, until = (query.first - _EPOCH).days * DAY, ((query.last - _EPOCH).days + 1) * DAY
    found = await usage.groups(since, until, query.group_by, query.filters, limit + 1)
    lines = found[:limit]
    if "day" in query.group_by:
        lines = _by_date(lines, query.group_by.index("day"))
    total = tuple(map(sum, zip((0,) * len(SUMS), *(line.sums for line in lines), strict=True)))
    if has_more := len(found) > limit:
        [(_, whole)] = await usage.groups(since, until, (), query.filters, 1)
        rest = tuple(every - shown for every, shown in zip(whole, total, strict=True))
        lines, total = [*lines, Group((OTHER,) * len(query.group_by), rest)], whole
    return Report(query, lines, total, has_more)


def _by_date(lines: list[Group], position: int) -> list[Group]:
    starts = {line.names[position] for line in lines}
    dates = {start: (_EPOCH + timedelta(seconds=start)).isoformat() for start in starts}
    return [
        Group((*names[:position], dates[names[position]], *names[position + 1 :]), sums)
        for names, sums in sorted(lines, key=lambda line: line.names[position])
    ]

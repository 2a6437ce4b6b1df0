"""What each worker has lately seen of each route, kept where all workers and nodes can read it."""

import msgspec
from msgspec import Struct

from respgate.store.database import Database, Statement

RouteKey = tuple[str, str, str]  # the model, the upstream, and its name for the model

_KEPT_SECONDS = 86400
_PUT = """INSERT INTO route_reports (worker, route, saved_at, report) VALUES (?, ?, ?, ?)
    ON CONFLICT (worker, route) DO UPDATE
    SET saved_at = excluded.saved_at, report = excluded.report"""


class LastFailure(Struct, gc=False):
    """A route's latest failed attempt."""

    at: float
    code: str
    status: int  # the upstream's; zero if it never answered
    message: str | None
    trace_id: str


class RouteReport(Struct, gc=False):
    """One worker's recent attempts on one route. Times are Unix seconds."""

    attempts: dict[int, int] = {}  # by minute
    failures: dict[int, int] = {}
    latest: list[tuple[float, bool]] = []  # when each ended, and whether it failed
    last_failure: LastFailure | None = None
    cooling_until: float = 0
    learned: list[str] = []


class RouteReports:
    """A row for each worker and route, which only that worker writes."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def put(self, worker: str, reports: dict[RouteKey, RouteReport], now: float) -> None:
        """Replaces the worker's reports on these routes."""
        statements: list[Statement] = [
            (_PUT, (worker, _as_text(route), int(now), _as_text(report)))
            for route, report in reports.items()
        ]
        await self._database.transact(statements)

    async def all(self) -> dict[RouteKey, list[RouteReport]]:
        """Every worker's, for each route that was tried in the last day."""
        found: dict[RouteKey, list[RouteReport]] = {}
        for route, report in await self._database.query("SELECT route, report FROM route_reports"):
            reports = found.setdefault(msgspec.json.decode(route, type=RouteKey), [])
            reports.append(msgspec.json.decode(report, type=RouteReport))
        return found

    async def expire(self, now: float) -> None:
        """Deletes those of idle routes, and of workers that are gone."""
        sql = "DELETE FROM route_reports WHERE saved_at < ?"
        await self._database.change(sql, int(now - _KEPT_SECONDS))


def _as_text(value: RouteKey | RouteReport) -> str:
    return msgspec.json.encode(value).decode()

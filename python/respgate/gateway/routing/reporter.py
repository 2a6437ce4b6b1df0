"""Counts a worker's attempts by route, and judges a route by the counts of all workers."""

import time
from typing import Literal

from respgate.gateway.routing.failures import Failure
from respgate.gateway.routing.route import Route
from respgate.gateway.routing.upstream import Probe
from respgate.ids import new_id
from respgate.store.route_reports import LastFailure, RouteKey, RouteReport, RouteReports
from respgate.telemetry.trace import AttemptRecord

State = Literal["healthy", "degraded", "failing", "unknown"]

SAVE_SECONDS = 0.5
RECENT_MINUTES = 5
UNREACHABLE = ("upstream_unreachable", "upstream_credentials")  # which a probe can disprove
_LATEST = 10  # attempts that decide a route's state
_FAILING_RUN = 3
_FAILING_SECONDS = 60  # the longest cool-down


def key_of(route: Route) -> RouteKey:
    """Names that clients can invent count together, under their pattern."""
    return route.counted_as, route.upstream.name, "" if route.is_open else route.model


def _is_at_fault(route: Route, failure: Failure) -> bool:
    """False if it was the request that was wrong."""
    if failure.code == "model_not_found":
        return not route.is_open or route.counted_as == route.name
    return failure.status >= 500 or failure.cools_route or failure.code == "insufficient_quota"


class Reporter:
    """Owns one worker's reports."""

    def __init__(self, store: RouteReports) -> None:
        self._store = store
        self._worker = new_id()
        self._reports: dict[RouteKey, RouteReport] = {}
        self._unsaved: dict[Route, RouteReport] = {}

    def add(
        self, route: Route, attempt: AttemptRecord, failure: Failure | None, trace_id: str
    ) -> None:
        """Counts an attempt that has ended."""
        if not (report := self._unsaved.get(route)):
            report = self._unsaved[route] = self._reports.setdefault(key_of(route), RouteReport())
        now = time.time()
        minute = int(now) // 60
        report.attempts[minute] = report.attempts.get(minute, 0) + 1
        if failure and _is_at_fault(route, failure):
            report.failures[minute] = report.failures.get(minute, 0) + 1
            report.latest.append((now, True))
            report.last_failure = LastFailure(
                now, failure.code, attempt.status, attempt.message, trace_id
            )
        elif not failure and attempt.outcome != "cancelled":
            report.latest.append((now, False))

    async def save(self) -> None:
        """Writes the reports that have changed."""
        routes, self._unsaved, now = self._unsaved, {}, time.time()
        for route, report in routes.items():
            report.attempts = recent(report.attempts, now)
            report.failures = recent(report.failures, now)
            del report.latest[:-_LATEST]
            report.cooling_until = now + route.health.cooling_seconds
            report.learned = route.learned.descriptions()
        if routes:
            reports = {key_of(route): report for route, report in routes.items()}
            await self._store.put(self._worker, reports, now)


def recent(counts: dict[int, int], now: float) -> dict[int, int]:
    """Those of this minute and of the `RECENT_MINUTES` before it."""
    return {minute: n for minute, n in counts.items() if minute >= now // 60 - RECENT_MINUTES}


def state_of(
    reports: list[RouteReport], failure: LastFailure | None, probe: Probe | None, now: float
) -> State:
    """A probe can show that a route is down, but only an answer shows that it is healthy."""
    ended = sorted(attempt for report in reports for attempt in report.latest)[-_LATEST:]
    latest = [(at, failed) for at, failed in ended if at > now - RECENT_MINUTES * 60]
    succeeded_at = max((at for at, failed in latest if not failed), default=0)
    fault = probe.failure if probe and probe.at > succeeded_at else None
    # A key may be refused the model list and still get answers.
    if fault and (fault.code in UNREACHABLE or not succeeded_at):
        return "failing"
    if not latest:
        return "unknown"
    if not (failure and all(failed for _, failed in latest[-_FAILING_RUN:])):
        return "degraded" if any(failed for _, failed in latest) else "healthy"
    was_unreachable = failure.code in UNREACHABLE and not failure.status
    is_back = was_unreachable and probe and not probe.failure and probe.at > failure.at
    return "unknown" if is_back or failure.at < now - _FAILING_SECONDS else "failing"

"""Counts a worker's attempts by route, and judges a route by the counts of all workers."""

import time
from collections import defaultdict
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
        # When each attempt ended. Most are answered, and cost only an append until they are saved.
        self._answered: defaultdict[Route, list[float]] = defaultdict(list)

    def add(
        self, route: Route, attempt: AttemptRecord, failure: Failure | None, trace_id: str
    ) -> None:
        """Counts an attempt that has ended."""
        answered, now = self._answered[route], time.time()
        if not failure and attempt.outcome != "cancelled":
            answered.append(now)
            return
        report = self._report_on(route)
        _count(report.attempts, now, 1)
        if failure and _is_at_fault(route, failure):
            _count(report.failures, now, 1)
            report.latest.append((now, True))
            report.last_failure = LastFailure(
                now, failure.code, attempt.status, attempt.message, trace_id
            )

    def _report_on(self, route: Route) -> RouteReport:
        return self._reports.setdefault(key_of(route), RouteReport())

    async def save(self) -> None:
        """Writes the reports on the routes that were tried since the last time."""
        routes, self._answered, now = self._answered, defaultdict(list), time.time()
        for route, answered in routes.items():
            report = self._report_on(route)
            _count(report.attempts, now, len(answered))
            report.attempts = recent(report.attempts, now)
            report.failures = recent(report.failures, now)
            successes = [(at, False) for at in answered[-_LATEST:]]
            report.latest = sorted(report.latest + successes)[-_LATEST:]
            report.cooling_until = now + route.health.cooling_seconds
            report.learned = route.learned.descriptions()
        if routes:
            reports = {key_of(route): self._report_on(route) for route in routes}
            await self._store.put(self._worker, reports, now)


def _count(counts: dict[int, int], now: float, more: int) -> None:
    minute = int(now) // 60
    counts[minute] = counts.get(minute, 0) + more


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

"""`/console/routes`: each route's health, from the recent attempts of all workers and a probe."""

import asyncio
import contextlib
import time
from typing import Any

from msgspec.structs import asdict

from respgate.api.exchange import Exchange
from respgate.errors import ApiError
from respgate.gateway.routing.reporter import RECENT_MINUTES, key_of, recent, state_of
from respgate.gateway.routing.route import Route
from respgate.gateway.routing.upstream import Probe, Upstream
from respgate.store.route_reports import RouteReport

_PROBE_LIFE, _DOUBTFUL_PROBE_LIFE = 30, 2
_PROBE_WAIT = 1  # a slower one is in the next answer
_MOST_MATCHED = 50


async def index(exchange: Exchange) -> None:
    """Answers `GET /console/routes`."""
    gateway = exchange.gateway
    catalog = gateway.catalog
    await gateway.reporter.save()
    reports = await gateway.store.route_reports.all()
    matched = [key for key in reports if key[0] not in catalog.models and "*" not in key[0]]
    for name, _, _ in sorted(matched, key=lambda key: -_failed_at(reports[key]))[:_MOST_MATCHED]:
        with contextlib.suppress(ApiError):  # builds those that only other workers have served
            catalog.routes_of(name, exchange.caller)
    routes = [(route, reports.get(key_of(route), [])) for route in catalog.all_routes()]
    due = {route.upstream for route, own in routes if _needs_probe(route.upstream, own)}
    if due:
        await asyncio.wait([upstream.discover() for upstream in due], timeout=_PROBE_WAIT)
    data = [_describe(route, own, time.time()) for route, own in routes]
    await exchange.json({"object": "list", "data": data, "recent_seconds": RECENT_MINUTES * 60})


def _failed_at(reports: list[RouteReport]) -> float:
    return max((report.last_failure.at for report in reports if report.last_failure), default=0)


def _needs_probe(upstream: Upstream, reports: list[RouteReport]) -> bool:
    if not (probe := upstream.probe):
        return True
    is_doubtful = probe.failure or _failed_at(reports) > probe.at
    return time.time() - probe.at > (_DOUBTFUL_PROBE_LIFE if is_doubtful else _PROBE_LIFE)


def _describe(route: Route, reports: list[RouteReport], now: float) -> dict[str, Any]:
    failures = (report.last_failure for report in reports if report.last_failure)
    failure = max(failures, key=lambda failure: failure.at, default=None)
    active = [report for report in reports if recent(report.attempts, now)]
    learned = [*route.learned.descriptions(), *(text for each in active for text in each.learned)]
    cooling = (report.cooling_until - now for report in reports)
    return {
        "model": route.name,
        "upstream": route.upstream.name,
        "upstream_model": route.model,
        "protocol": route.upstream.settings.protocol,
        "weight": route.weight,
        "state": state_of(reports, failure, route.upstream.probe, now),
        "attempts": sum(sum(recent(report.attempts, now).values()) for report in active),
        "failures": sum(sum(recent(report.failures, now).values()) for report in active),
        "last_failure": failure and asdict(failure),
        "probe": route.upstream.probe and _describe_probe(route.upstream.probe),
        "cooling_seconds": round(max([route.health.cooling_seconds, *cooling]), 1),
        "learned": [*dict.fromkeys(learned)],
    }


def _describe_probe(probe: Probe) -> dict[str, Any]:
    failure = probe.failure
    return {
        "at": probe.at,
        "ok": not failure,
        "code": failure and failure.code,
        "message": failure and failure.message,
    }

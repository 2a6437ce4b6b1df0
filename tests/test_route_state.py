"""A route's state, from its attempts and its upstream's probe."""

import pytest

from respgate.gateway.routing.failures import Failure
from respgate.gateway.routing.reporter import state_of
from respgate.gateway.routing.upstream import Probe
from respgate.store.route_reports import LastFailure, RouteReport

DOWN, DENIED = (Failure(502, code, "") for code in ("upstream_unreachable", "upstream_denied"))


@pytest.mark.parametrize(
    ("attempts", "idle", "probe", "state"),
    [
        ("", 0, None, "unknown"),
        ("", 0, DENIED, "failing"),
        ("..", 1, DENIED, "healthy"),
        ("..", 1, DOWN, "failing"),
        ("..", 400, None, "unknown"),
        ("x", 1, None, "failing"),
        ("." * 50 + "xx", 1, None, "degraded"),
        ("." * 50 + "xxx", 1, None, "failing"),
        ("xxx", 70, None, "unknown"),
        ("xxx.", 1, None, "degraded"),
        ("xxx" + "." * 10, 1, None, "healthy"),
    ],
)
def test_state(attempts, idle, probe, state):
    ended = [(1000 + n / 100, mark == "x") for n, mark in enumerate(attempts)]
    workers = [RouteReport(latest=ended[start::2]) for start in (0, 1)]
    failed = [
        LastFailure(at, "server_error", 500, "", "") for at, is_failure in ended if is_failure
    ]
    now = 1001 + idle
    assert state_of(workers, failed[-1] if failed else None, Probe(now, probe), now) == state

"""What a load balancer's probe learns of a node, and what the node learns from being probed."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

_ANSWER_SECONDS = 0.5  # Kubernetes gives a probe one second
_RECENT_SECONDS = 70  # over twice the longest interval that balancers have by default

Probe = Callable[[], Awaitable[object]]


class _Check:
    """One run of a service's probe, which all who ask meanwhile share."""

    def __init__(self, probe: Probe) -> None:
        self._deadline = time.monotonic() + _ANSWER_SECONDS
        self.task = asyncio.gather(probe(), return_exceptions=True)

    async def passes(self) -> bool:
        await asyncio.wait([self.task], timeout=self._deadline - time.monotonic())
        return self.task.done() and not isinstance(self.task.result()[0], BaseException)


class Readiness:
    """Checks the backing services. The age of `marker` tells all workers of the last probe."""

    def __init__(self, probes: dict[str, Probe], marker: Path) -> None:
        self._probes = probes
        self._checks: dict[str, _Check] = {}
        self._marker = marker
        self._mark_at = 0.0

    async def services(self) -> dict[str, bool]:
        """Which of them are up. One that hangs counts as down, and is not asked again meanwhile."""
        for name, probe in self._probes.items():
            if name not in self._checks or self._checks[name].task.done():
                self._checks[name] = _Check(probe)
        return {name: await check.passes() for name, check in [*self._checks.items()]}

    def note_probe(self) -> None:
        """Touches the marker, once a second at most."""
        if (now := time.monotonic()) >= self._mark_at:
            self._mark_at = now + 1
            with contextlib.suppress(OSError):
                self._marker.parent.mkdir(0o700, parents=True, exist_ok=True)
                self._marker.touch(0o600)

    def is_probed(self) -> bool:
        """Whether any of the node's workers has been probed lately."""
        with contextlib.suppress(OSError):
            return time.time() - self._marker.stat().st_mtime < _RECENT_SECONDS
        return False

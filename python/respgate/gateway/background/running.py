"""The jobs that one worker runs. While it has none, it asks the database nothing."""

import asyncio
import math
import time
from collections import Counter
from typing import TYPE_CHECKING

from respgate.errors import ApiError
from respgate.store.jobs import LEASE_SECONDS
from respgate.store.store import Store

if TYPE_CHECKING:
    from respgate.gateway.background.job import Job

INTERVAL = 0.25  # seconds between a job's writes, and between looks for a cancellation
_RENEW_SECONDS = LEASE_SECONDS / 5
_LAST_WRITE_SECONDS = 0.6  # of the second that a worker has after `drain_timeout`


class RunningJobs:
    """Gives the jobs their ticks, renews their leases, and stops those that must stop."""

    def __init__(self, store: Store) -> None:
        self.by_id: dict[str, Job] = {}
        self._store = store
        self._renewed_at = 0.0
        self._drained_at = math.inf

    async def tick(self) -> None:
        """All jobs write at the same moment, so that they share one commit."""
        logged: Counter[str] = Counter()
        for job in [*self.by_id.values()]:
            job.tick()
            logged[job.caller.name] += job.end.offset
            # The cap cannot evict a running job's events, so they must not grow without end.
            if logged[job.caller.name] > 2 * self._store.cap.limit:
                message = "This key's running responses take over twice response_bytes_per_key."
                job.stop(ApiError(413, "storage_quota_exceeded", message))

    async def watch(self) -> None:
        """Any worker may have taken the request to cancel one."""
        jobs = {name: job for name, job in self.by_id.items() if job.is_accepted}
        if not jobs:
            return
        if (now := time.monotonic()) > self._renewed_at + _RENEW_SECONDS:
            await self._store.jobs.renew([*jobs])
            self._renewed_at = now
        for name in jobs.keys() - await self._store.jobs.still_wanted([*jobs]):
            jobs[name].cancel()

    async def drain(self, seconds: float) -> None:
        """Waits for the jobs, and fails those that take longer. The first call sets the time."""
        self._drained_at = min(self._drained_at, time.monotonic() + seconds)
        await self._wait(self._drained_at)
        for job in self.by_id.values():
            message = "The gateway was shut down before this response had ended."
            job.stop(ApiError(503, "gateway_shutdown", message))
        await self._wait(self._drained_at + _LAST_WRITE_SECONDS)

    async def _wait(self, deadline: float) -> None:
        while self.by_id and time.monotonic() < deadline:  # noqa: ASYNC110
            await asyncio.sleep(0.02)

"""The order in which a worker stops, so that no request is lost on its way in."""

import asyncio
import contextlib
import signal
import time
from typing import TYPE_CHECKING

from respgate.gateway.drain import PATIENCE
from respgate.server import granian_internals

if TYPE_CHECKING:
    from respgate.gateway.gateway import Gateway
    from respgate.server.reaper import Reaper

# HAProxy drops a node within 6 s, and Kubernetes a pod that it deletes at once. Docker kills at 10.
_PROBED_DELAY = 8
_FIRST_QUIET, _QUIET = 0.2, 1  # seconds without a request, before and after one has come


class Shutdown:
    """Waits to be asked, by a signal or by the supervisor, and then drains the worker."""

    def __init__(self) -> None:
        self._asked = asyncio.Event()
        self._interrupted = asyncio.Event()
        self._stop_granian = granian_internals.take_over_signals(self.ask)

    def ask(self, number: int = signal.SIGTERM) -> None:
        """SIGINT comes from a person, who wants no wait for balancers."""
        self._asked.set()
        if number == signal.SIGINT:
            self._interrupted.set()

    async def run(self, gateway: "Gateway", reaper: "Reaper | None") -> None:
        """Granian, once stopped, waits for HTTP requests but not for WebSockets or jobs."""
        await self._asked.wait()
        seconds = gateway.config.server.drain_timeout
        deadline = time.monotonic() + seconds
        gateway.drain.announce()
        try:
            steps = _leave_balancers(gateway, reaper), self._interrupted.wait()
            tasks = [asyncio.create_task(step) for step in steps]
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for task in tasks:
                task.cancel()
            left = deadline - time.monotonic()
            jobs = asyncio.create_task(gateway.jobs.drain(left))
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(left):
                    await gateway.drain.begin()
            await jobs
        finally:
            self._stop_granian()


async def _leave_balancers(gateway: "Gateway", reaper: "Reaper | None") -> None:
    """Serves on until those that probe have seen the 503, and then refuses the others."""
    settings = gateway.config.server
    if (delay := settings.drain_delay) is None:
        delay = _PROBED_DELAY if gateway.readiness.is_probed() else 0
    await asyncio.sleep(min(delay, settings.drain_timeout / 2))
    if not reaper:
        return
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(min(PATIENCE, settings.drain_timeout / 4)):
            await asyncio.gather(reaper.close_listener(), asyncio.sleep(_FIRST_QUIET))
            # Granian closes idle connections, and a proxy does not resend a POST that meets the
            # close. So while requests still come, each one's reply closes its connection.
            while (  # noqa: ASYNC110
                time.monotonic() < gateway.drain.last_reply_at + _QUIET
                or await reaper.has_unread_connection()
            ):
                await asyncio.sleep(0.05)

"""Shutting down. A server waits for its HTTP requests by itself, but cuts WebSockets off."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Iterator

PATIENCE = 5  # seconds for which a draining worker waits on a client that does nothing


class Drain:
    """Knows whether the worker is shutting down, and which WebSocket requests it must wait for."""

    def __init__(self) -> None:
        self.has_begun = False
        self.began_at: float | None = None
        self._open = 0
        self._idle = asyncio.Event()
        self._idle.set()
        self._timeouts: set[asyncio.Timeout] = set()

    @contextlib.asynccontextmanager
    async def client_timeout(self, seconds: float) -> AsyncIterator[None]:
        """A time-out for a wait on a client, which a shutdown shortens."""
        async with asyncio.timeout(
            min(seconds, PATIENCE) if self.has_begun else seconds
        ) as timeout:
            self._timeouts.add(timeout)
            try:
                yield
            finally:
                self._timeouts.remove(timeout)

    @contextlib.contextmanager
    def socket_request(self) -> Iterator[None]:
        """Marks a WebSocket request as open, so that `begin` waits for it."""
        self._open += 1
        self._idle.clear()
        try:
            yield
        finally:
            self._open -= 1
            if not self._open:
                self._idle.set()

    async def begin(self) -> None:
        """Returns once no WebSocket is in the middle of a request."""
        self.has_begun, self.began_at = True, time.monotonic()
        latest = asyncio.get_running_loop().time() + PATIENCE
        for timeout in self._timeouts:
            if (timeout.when() or 0) > latest:
                timeout.reschedule(latest)
        await self._idle.wait()

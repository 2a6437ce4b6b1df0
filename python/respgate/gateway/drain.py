"""Shutting down. A server waits for its HTTP requests by itself, but cuts WebSockets off."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Iterator

PATIENCE = 5  # seconds for which a draining worker waits on a client that does nothing


class Drain:
    """Knows whether the worker is shutting down, and which WebSocket requests it must wait for."""

    def __init__(self) -> None:
        self.announced_at: float | None = None  # from then on `/readyz` fails, but all is served
        self.last_reply_at = 0.0  # of those since then, each of which closes its connection
        self.has_begun = False  # no new work is wanted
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

    def announce(self) -> None:
        """Starts to send balancers and clients elsewhere."""
        self.announced_at = time.monotonic()

    def closing_header(self) -> tuple[bytes, bytes]:
        """For a reply that starts after the announcement. Granian leaves it out of HTTP/2."""
        self.last_reply_at = time.monotonic()
        return b"connection", b"close"

    async def begin(self) -> None:
        """Returns once no WebSocket is in the middle of a request."""
        self.has_begun = True
        latest = asyncio.get_running_loop().time() + PATIENCE
        for timeout in self._timeouts:
            if (timeout.when() or 0) > latest:
                timeout.reschedule(latest)
        await self._idle.wait()

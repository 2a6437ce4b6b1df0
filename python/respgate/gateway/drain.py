"""Shutting down. A server waits for its HTTP requests by itself, but cuts WebSockets off."""

import asyncio
import contextlib
from collections.abc import Iterator


class Drain:
    """Knows whether the worker is shutting down, and which WebSocket requests it must wait for."""

    def __init__(self) -> None:
        self.has_begun = False
        self._open = 0
        self._idle = asyncio.Event()
        self._idle.set()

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
        self.has_begun = True
        await self._idle.wait()

"""Granian's listening socket on Linux, and ways to make Granian stop accepting.

Left alone it accepts until no descriptor is free. With TLS it then never recovers: each failed
accept comes ahead of the handshakes, so none of them ends or times out.
"""

import asyncio
import contextlib
import os
import socket

from respgate.server.descriptors import has_queue, refuse_connections, wake_acceptor

_SPARES = 16  # an accept needs a free descriptor even to find that nobody is waiting
_HANDSHAKE_SECONDS = 0.1


class Listener:
    """While it is paused, its number names a socket that no client knows. Clients queue."""

    def __init__(self, number: int) -> None:
        self._number = number
        self._identity = os.fstat(number)
        with socket.socket(socket.AF_UNIX) as empty:
            empty.bind("")  # a name that Linux picks, so no folder need be writable
            empty.listen()
            empty.setblocking(False)
            self._empty = empty.detach()
        self._parked = os.dup(self._empty)  # holds the real one during a pause
        self._spares = [os.dup(self._empty) for _ in range(_SPARES)]
        self._is_paused = False

    def _number_names(self, identity: os.stat_result) -> bool:
        """Granian closes the number when it stops."""
        with contextlib.suppress(OSError):
            return os.path.samestat(os.fstat(self._number), identity)
        return False

    def pause(self) -> None:
        """Does nothing if it is paused."""
        if not self._is_paused and self._number_names(self._identity):
            self._is_paused = True
            os.dup2(self._number, self._parked, inheritable=False)
            os.dup2(self._empty, self._number, inheritable=False)
            while self._spares:
                os.close(self._spares.pop())

    def resume(self) -> None:
        """Does nothing unless it is paused."""
        if not self._is_paused:
            return
        self._is_paused = False
        with contextlib.suppress(OSError):
            while len(self._spares) < _SPARES:
                self._spares.append(os.dup(self._empty))
        if self._number_names(os.fstat(self._empty)):
            os.dup2(self._parked, self._number, inheritable=False)
            wake_acceptor(self._number)
        os.dup2(self._empty, self._parked, inheritable=False)

    async def close(self) -> None:
        """Refuses new connections. Closing at once would reset those that are queued."""
        self.resume()
        refuse_connections(self._number)
        await asyncio.sleep(_HANDSHAKE_SECONDS)
        while has_queue(self._number):  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        os.dup2(self._empty, self._number, inheritable=False)

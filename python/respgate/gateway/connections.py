"""What the app knows of its clients' connections. `server/reaper.py` acts on it."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Callable

Peer = tuple[str, str]  # a connection's remote address and port, as Granian gives them

_RECENT = 20_000
_MOST_READERS = 1000  # all wake at once if their clients leave together


class Connections:
    """Whose each connection is, and which must be closed. ASGI has no way to close one."""

    def __init__(self) -> None:
        self.is_reaped = False  # another server may be running the app
        self.stalled: set[Peer] = set()
        # Each WebSocket, with what to tell it of the bytes that the server has read from it.
        self.sockets: dict[Peer, Callable[[int], None]] = {}
        self.socket_counts: Counter[str] = Counter()  # by key
        self.resumed_counts: Counter[str] = Counter()  # streams of background responses, by key
        self.lingering: Counter[str] = Counter()  # refused bodies being discarded, by key
        # For the requests that await more of their bodies, by key.
        self.readers = defaultdict[str, asyncio.Semaphore](lambda: asyncio.Semaphore(_MOST_READERS))
        self._owners: dict[Peer, str] = {}
        self._earlier_owners: dict[Peer, str] = {}

    def claim(self, peer: Peer, owner: str) -> None:
        """Notes the key that a connection last carried. Only recent connections are kept."""
        self._owners[peer] = owner
        if len(self._owners) > _RECENT:
            self._earlier_owners, self._owners = self._owners, {}

    def owner_of(self, peer: Peer) -> str:
        """Its key, or else its address."""
        return self._owners.get(peer) or self._earlier_owners.get(peer, peer[0])

    def drop(self, peer: Peer) -> None:
        """Has a connection reset, as soon as it serves no other request."""
        if self.is_reaped:
            self.stalled.add(peer)

"""Closes the connections that a worker cannot afford. Granian accepts any number of them."""

import asyncio
import heapq
import mmap
import os
import sys
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable
from typing import TypeVar

from respgate.errors import as_api_error
from respgate.gateway.connections import Peer
from respgate.gateway.drain import PATIENCE
from respgate.gateway.gateway import Gateway
from respgate.server import descriptors
from respgate.server.listener import Listener
from respgate.server.tuning import READ_BUFFER, file_limit

T = TypeVar("T")

_PAUSE = 0.05
_HURRIED_PAUSE = 0.002  # while connections flood in
_HURRY_SECONDS = 2
_START_SECONDS = 0.2  # in which the listener appears
_TURN_SECONDS = 0.002  # of the event loop, at a time
_REST_PER_SCAN = 9  # so scans that relieve no shortage take a tenth of the time at most
_BATCH = 1024
_IDLE_RANGE = 1024, 16_384  # for the number of idle connections that memory allows
_SPARED = 64  # so that a full worker can still hear a request, and refuse it
_LEAST_AGE = 0.25  # time to send a request
_LEAST_TLS_AGE = 0.8  # Granian also stops handshakes for half a second after a failed accept


async def _in_turns(items: Iterable[T]) -> AsyncIterator[T]:
    """Lets other tasks run between them."""
    due = time.monotonic() + _TURN_SECONDS
    for item in items:
        yield item
        if time.monotonic() > due:
            await asyncio.sleep(0)
            due = time.monotonic() + _TURN_SECONDS


class Reaper:
    """Looks through the worker's connections only when something shows that it must."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._connections = gateway.connections
        self._connections.is_reaped = True
        self._port = gateway.config.server.port
        self._census = descriptors.Census(self._descriptor_limit())
        self._idle_since: dict[Peer, float] = {}  # as far as scans have seen
        self._unread_seconds = 0.0
        self._is_draining = False
        self._listener: Listener | None = None
        self._hurry_until = time.monotonic() + _START_SECONDS
        self._rest_until = self._flooded_until = 0.0
        self._statm = os.open("/proc/self/statm", os.O_RDONLY) if sys.platform == "linux" else None
        self._idle_size = self._resident_size()

    async def run(self) -> None:
        """Runs for as long as the worker does."""
        while True:
            try:
                if sys.platform == "linux":
                    await self._limit_unread_output()
                await self._reap_if_due()
            except Exception as error:
                as_api_error(error, "(none)")
            is_hurried = time.monotonic() < self._hurry_until
            await asyncio.sleep(_HURRIED_PAUSE if is_hurried else _PAUSE)

    async def close_listener(self) -> None:
        """Only on Linux. Elsewhere the workers share one, which lasts until Granian stops."""
        if sys.platform == "linux":
            while not self._listener:  # noqa: ASYNC110 (the worker has only just started)
                await asyncio.sleep(_HURRIED_PAUSE)
            listener, self._listener = self._listener, None
            await listener.close()

    async def has_unread_connection(self) -> bool:
        """Whether a client has connected, but its first request is yet to be read."""
        if sys.platform == "linux":
            accepted, _ = await self._scan()
            async for peer in _in_turns(accepted.keys() - self._busy_peers()):
                if peer[0] and not descriptors.bytes_read(accepted[peer], peer):
                    return True
        return False

    async def _limit_unread_output(self) -> None:
        """Granian starts to listen only after the app has started."""
        config = self._gateway.config
        upstreams = config.upstreams.values()
        seconds = max(config.server.body_timeout, *(each.idle_timeout for each in upstreams))
        if seconds != self._unread_seconds:
            first = range(min(_BATCH, self._census.limit))
            async for number in _in_turns(descriptors.open_among(first)):
                if descriptors.limit_unread_output(number, self._port, seconds):
                    self._unread_seconds = seconds
                    self._listener = self._listener or Listener(number)

    def _descriptor_limit(self) -> int:
        """Where the system's limit is vast, a bound on the numbers that the worker will use."""
        return min(file_limit(), 3 * self._gateway.config.server.max_requests + 2 * _IDLE_RANGE[1])

    def _most_open(self) -> int:
        """Two for each request, and idle ones for as long as each could still become a request."""
        slots, (least, most) = len(self._gateway.slots), _IDLE_RANGE
        affordable = min(max(least, self._gateway.memory.limit // READ_BUFFER), most)
        return min(self._census.limit // 2 + slots, 2 * slots + affordable)

    def _resident_size(self) -> int:
        if self._statm is None:
            return 0
        return int(os.pread(self._statm, 64, 0).split()[1]) * mmap.PAGESIZE

    def _may_hide_messages(self) -> bool:
        """Granian shows nothing of a WebSocket's message until it has all of it."""
        memory = self._gateway.memory
        explained = self._idle_size + memory.used + memory.limit // 4
        return bool(self._connections.sockets) and self._resident_size() > explained

    def _busy_peers(self) -> set[Peer]:
        return {holder.peer for holder in self._gateway.slots.holders}

    def _is_short(self) -> bool:
        """In a flood it also pauses the listener, until enough connections have been closed."""
        count, most = self._census.count(), self._most_open()
        is_flooded = time.monotonic() < self._flooded_until and not self._is_draining
        if self._listener and is_flooded and count > most:
            self._listener.pause()
        elif self._listener:
            self._listener.resume()
        return count > most

    async def _reap_if_due(self) -> None:
        if (limit := self._descriptor_limit()) > self._census.limit:  # after a reload
            self._census = descriptors.Census(limit)
        started, stalled = time.monotonic(), self._connections.stalled
        is_short = self._is_short()
        if started < self._rest_until or not (
            is_short
            or self._gateway.drain.has_begun
            or stalled
            and not stalled <= self._busy_peers()
            or self._may_hide_messages()
        ):
            return
        cpu = time.thread_time()
        if await self._reap(is_short):
            self._hurry_until = self._flooded_until = time.monotonic() + _HURRY_SECONDS
        elif is_short:
            self._flooded_until = 0  # it is full of requests, so new ones must get their 503
        if time.monotonic() < self._hurry_until:
            self._rest_until = time.monotonic() + _PAUSE
        else:
            self._rest_until = time.monotonic() + _REST_PER_SCAN * (time.thread_time() - cpu)

    async def _reap(self, is_short: bool) -> bool:
        """Returns whether there were too many idle connections."""
        stalled = self._connections.stalled - self._busy_peers()
        self._connections.stalled -= stalled
        accepted, others = await self._scan()
        async for peer in _in_turns(stalled & accepted.keys()):
            descriptors.shut_down(accepted.pop(peer), peer, reset=True)
        async for peer, count in _in_turns(list(self._connections.sockets.items())):
            if peer in accepted:
                count(descriptors.bytes_read(accepted[peer], peer))

        now, busy, since = time.monotonic(), self._busy_peers(), self._idle_since
        if self._gateway.drain.has_begun and not self._is_draining:
            self._is_draining, since = True, {}
        self._idle_since = {peer: since.get(peer, now) for peer in accepted if peer not in busy}
        surplus = self._surplus(len(accepted), others) if is_short else []
        age = _LEAST_TLS_AGE if self._gateway.config.server.tls_cert else _LEAST_AGE
        unwanted = [peer for peer in surplus if self._idle_since[peer] < now - age]
        if self._is_draining:
            # Granian would wait for one that is mid-head, or has not taken its last bytes.
            cutoff = now - min(PATIENCE, self._gateway.config.server.body_timeout)
            unwanted += (peer for peer, seen in self._idle_since.items() if seen < cutoff)
        for start in range(0, len(unwanted), _BATCH // 4):
            busy = self._busy_peers()
            for peer in unwanted[start : start + _BATCH // 4]:
                if peer not in busy:
                    descriptors.shut_down(accepted[peer], peer, reset=False)
            await asyncio.sleep(0)
        return bool(surplus)

    async def _scan(self) -> tuple[dict[Peer, int], int]:
        """The descriptor of each accepted connection, and how many other descriptors are open."""
        accepted, others, numbers = {}, 0, range(self._census.limit)
        async for start in _in_turns(numbers[::_BATCH]):
            async for number in _in_turns(descriptors.open_among(numbers[start : start + _BATCH])):
                if peer := descriptors.accepted_peer(number, self._port):
                    accepted[peer] = number
                else:
                    others += 1
        return accepted, others

    def _surplus(self, accepted: int, others: int) -> list[Peer]:
        """The key, or keyless address, with the most idle connections loses its oldest."""
        slots, most = len(self._gateway.slots), self._most_open()
        allowance = max(0, most - 2 * slots)
        if others > slots + allowance // 2:
            for upstream in self._gateway.catalog.upstreams.values():
                others -= upstream.pool.trim(0)
        wanted = accepted + others - most + allowance // 4
        queues: defaultdict[str, list[Peer]] = defaultdict(list)
        for peer in sorted(self._idle_since, key=self._idle_since.__getitem__):
            queues[self._connections.owner_of(peer)].append(peer)
        ended = queues.pop("", [])  # Granian is yet to close them
        ranks = (
            (len(queue) - place, peer)
            for queue in queues.values()
            for place, peer in enumerate(queue)
        )
        chosen = heapq.nlargest(min(wanted, len(self._idle_since) - _SPARED) - len(ended), ranks)
        return [peer for _, peer in chosen] + (ended if len(ended) > _SPARED else [])

"""`max_concurrency`: an upstream's places on this node, and the requests that wait for one."""

import asyncio
import bisect
import hashlib
import time
from collections.abc import Callable
from pathlib import Path

from respgate.config import Config
from respgate.errors import ConfigError
from respgate.store.places import PlaceTable, Row, key_slot
from respgate.upstream.pool import CLOSE_SECONDS

_MAX_WAITING = 256  # for each key, upstream and worker
_POLL_SECONDS = 0.004  # for a place that another worker frees
_REVIEW_SECONDS = 0.25  # at which a waiting request asks how long it has left


class Places:
    """One upstream's places. A free one goes to the waiting key that had one longest ago.

    Requests are counted even without a limit, since a reload may set one while they are open.
    """

    def __init__(self) -> None:
        self.waiting = 0
        self._limit: int | None = None
        self._held = 0
        self._table: PlaceTable | None = None  # from the first time that there is a limit
        self._queues: dict[str, list[Waiter]] = {}  # by key, each with its oldest request first
        self._poll: asyncio.TimerHandle | None = None

    def share(self, folder: Path) -> None:
        """Joins the other workers, as it must before it is given a limit."""
        self._table = self._table or PlaceTable(folder)

    def set_limit(self, limit: int | None) -> None:
        """Under a lower one, no request starts until enough have ended."""
        self._limit = limit
        self._hand_out()

    def take(self, key: str) -> bool:
        """Takes a place if there is one that no request is waiting for."""
        if not (table := self._table):
            self._held += 1
            return True
        with table.locked():
            wanted = self.waiting + sum(row.held + row.waiting for row in table.others())
            if self._limit and self._held + wanted >= self._limit:
                return False
            self._held += 1
            table.record_turn(key_slot(key))
            self._publish(table)
        return True

    def free(self, was_cut: bool = False) -> None:
        """`was_cut`: the upstream may still be at work, until it sees its connection close."""
        if was_cut and self._limit:
            asyncio.get_running_loop().call_later(CLOSE_SECONDS, self.free)
            return
        self._held -= 1
        if self._table:
            self._hand_out()

    def lets_wait(self, key: str) -> bool:
        """Whether the key's queue has room for one more request."""
        return len(self._queues.get(key, ())) < _MAX_WAITING

    def add(self, waiter: "Waiter") -> None:
        """Queues it by its request's start, so that a retry does not begin again at the back."""
        queue = self._queues.setdefault(waiter.key, [])
        bisect.insort(queue, waiter, key=lambda each: each.started)
        self.waiting += 1
        self._poll_soon(0)

    def remove(self, waiter: "Waiter") -> None:
        """Takes it out of its queue. The next poll tells the other workers."""
        queue = self._queues.pop(waiter.key)
        queue.remove(waiter)
        self.waiting -= 1
        if queue:
            self._queues[waiter.key] = queue

    def _next(self, table: PlaceTable) -> "Waiter | None":
        heads = (queue[0] for queue in self._queues.values())
        return min(heads, key=lambda head: table.latest_turn(head.key_slot), default=None)

    def _publish(self, table: PlaceTable) -> None:
        head = self._next(table)
        slot, started = (head.key_slot, head.started) if head else (0, 0)
        table.write(Row(self._held, self.waiting, slot, started, time.monotonic()))

    def _is_turn_of(self, waiter: "Waiter", table: PlaceTable, others: list[Row]) -> bool:
        rank = table.latest_turn(waiter.key_slot), waiter.started
        ahead = sum(
            (table.latest_turn(row.key_slot), row.started) < rank for row in others if row.waiting
        )
        return not self._limit or self._held + sum(row.held for row in others) + ahead < self._limit

    def _hand_out(self) -> None:
        if not (table := self._table):
            return
        with table.locked():
            others = table.others() if self.waiting else []
            while (waiter := self._next(table)) and self._is_turn_of(waiter, table, others):
                self._held += 1
                table.record_turn(waiter.key_slot)
                waiter.give(self)
            self._publish(table)
        if self.waiting:
            self._poll_soon(_POLL_SECONDS)

    def _poll_soon(self, seconds: float) -> None:
        self._poll = self._poll or asyncio.get_running_loop().call_later(seconds, self._on_poll)

    def _on_poll(self) -> None:
        self._poll = None
        self._hand_out()

    def close(self) -> None:
        """Leaves the other workers."""
        if self._table:
            self._table.close()
        self._table = None


class Waiter:
    """A request that takes the first place that any of several upstreams gives it."""

    def __init__(self, key: str, started: float, choices: list[Places]) -> None:
        self.key = key
        self.key_slot = key_slot(key)
        self.started = started
        self._choices = choices
        self._given: asyncio.Future[Places] = asyncio.get_running_loop().create_future()

    def give(self, places: Places) -> None:
        """Ends the wait, with one of these places."""
        self._leave_queues()
        self._given.set_result(places)

    def _leave_queues(self) -> None:
        for places in self._choices:
            places.remove(self)

    async def wait(self, seconds_left: Callable[[], float]) -> Places | None:
        """Where it now holds a place, or None once no time is left."""
        given = self._given
        for places in self._choices:
            places.add(self)
        try:
            while not given.done() and (left := seconds_left()) > 0:
                await asyncio.wait([given], timeout=min(left, _REVIEW_SECONDS))
        except BaseException:
            if given.done():
                given.result().free()
            raise
        finally:
            if not given.done():
                self._leave_queues()
        return given.result() if given.done() else None


class Concurrency:
    """Each upstream's places, by its name. They outlast a reload, as open requests do."""

    def __init__(self, config: Config) -> None:
        self.places: dict[str, Places] = {}
        self.configure(config)

    def configure(self, config: Config) -> None:
        """Applies the limits, to the requests that are already open or waiting too."""
        folder = Path(config.server.data_dir, "places", str(config.server.port))
        for name, upstream in config.upstreams.items():
            places = self.places.setdefault(name, Places())
            try:
                if upstream.max_concurrency:
                    places.share(folder / hashlib.sha256(name.encode()).hexdigest()[:32])
            except (OSError, ValueError) as error:  # ValueError: the disk had no room for all of it
                raise ConfigError(
                    f"upstreams.{name}.max_concurrency: {folder} cannot be used ({error})"
                ) from None
        for name, upstream in config.upstreams.items():
            self.places[name].set_limit(upstream.max_concurrency)

    def waiting(self) -> dict[str, int]:
        """How many of this worker's requests wait for each upstream."""
        return {name: places.waiting for name, places in self.places.items()}

    def close(self) -> None:
        """Frees this worker's places."""
        for places in self.places.values():
            places.close()

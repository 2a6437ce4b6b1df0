"""The memory that callers make a worker hold, kept within `max_buffered_bytes`."""

import operator
from collections.abc import Callable

from respgate.errors import ApiError, overloaded

BODY_COPIES = 3  # as it came, as it goes upstream, and while one becomes the other
_MOST_EVICTIONS = 64
TINY = 1024  # a body this small fits in its slot's allowance, so it needs no count
_BY_SIZE = operator.attrgetter("size")


class Reservation:
    """What one request or socket holds. Count a thing before making it, where its size is known.

    Growing may raise a 503. It may instead call another reservation's `evict`, whose holder must
    then let go and `close`.
    """

    __slots__ = ("_budget", "_parts", "account", "evict", "is_spare", "size")

    def __init__(self, budget: "MemoryBudget", account: "Account", evict: Callable[[], None]):
        self.size = 0
        self.account = account
        self.evict = evict
        self.is_spare = False  # kept only in case it is needed, so it gives way to a request
        self._budget = budget
        self._parts: dict[str, int] = {}

    def hold(self, part: str, size: int) -> None:
        """Sets the size of one named part. Zero releases it."""
        growth = size - self._parts.get(part, 0)
        if growth > 0 and self._budget.used + growth > self._budget.limit:
            self._budget.make_room(self, growth)
        self._parts[part] = size
        self.size += growth
        self.account.size += growth
        self._budget.used += growth

    def add(self, size: int, part: str = "input") -> None:
        """Grows a part. `input` is all that a model request drops at its first output."""
        self.hold(part, self._parts.get(part, 0) + size)

    def release(self, *parts: str) -> None:
        """Gives back those of these parts that it holds."""
        for part in parts:
            if part in self._parts:
                self.hold(part, 0)

    def close(self) -> None:
        """Releases every part."""
        self.account.size -= self.size
        self._budget.used -= self.size
        self.size = 0
        self._parts.clear()
        self.account.reservations.discard(self)
        self._budget.evicted.discard(self)


class Account:
    """One key's reservations. Those that were evicted are no longer listed, but still count."""

    __slots__ = ("reservations", "size")

    def __init__(self) -> None:
        self.size = 0
        self.reservations: set[Reservation] = set()


class MemoryBudget:
    """When it is spent, the key that holds most gives way, starting with its largest holder."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.used = 0
        self._accounts: dict[str, Account] = {}
        self.evicted: set[Reservation] = set()
        self.cache: Reservation | None = None  # no caller's; its `evict` empties it at once

    def open(self, owner: str, evict: Callable[[], None]) -> Reservation:
        """An empty reservation for this key."""
        account = self._accounts.get(owner) or self._accounts.setdefault(owner, Account())
        reservation = Reservation(self, account, evict)
        account.reservations.add(reservation)
        return reservation

    def make_room(self, asker: Reservation, growth: int) -> None:
        """Raises a 503 if it is the asker that must give way."""
        wanted = asker.size + growth
        if wanted > 2 * self.limit:
            raise _never_fits(wanted)
        if self.cache and self.cache.size:
            self.cache.evict()
            if self.used + growth <= self.limit:
                return
        # A key cannot take again what it has yet to give back.
        if any(old.account is asker.account and wanted * 2 > old.size for old in self.evicted):
            raise overloaded()
        while True:
            leaving = self._leaving()
            weights = {
                account: account.size - leaving.get(account, 0)
                for account in self._accounts.values()
                if account.reservations
            }
            weights[asker.account] += growth
            heaviest = max(weights, key=weights.__getitem__)
            largest = max(heaviest.reservations, key=_BY_SIZE)
            # One holder counts by half, so that a large request which is alone is still served.
            allowed = self.limit + max(largest.size, wanted) // 2
            if self.used + growth - sum(leaving.values()) <= allowed:
                return
            # Like gives way to like that came earlier, or a flood would finish no request.
            if heaviest is asker.account and wanted * 2 > largest.size:
                largest = _largest_spare(asker, growth)
            heaviest.reservations.remove(largest)
            self.evicted.add(largest)
            largest.evict()

    def _leaving(self) -> dict[Account, int]:
        """The bytes that evicted holders are about to release."""
        sizes: dict[Account, int] = {}
        for reservation in self.evicted:
            sizes[reservation.account] = sizes.get(reservation.account, 0) + reservation.size
        return sizes


def _largest_spare(asker: Reservation, growth: int) -> Reservation:
    """Of the asker's key. Raises a 503 if none is large enough to be worth evicting."""
    spare = [each for each in asker.account.reservations if each.is_spare and each is not asker]
    largest = max(spare, key=_BY_SIZE, default=None)
    if not largest or largest.size * _MOST_EVICTIONS < growth:
        raise overloaded()
    return largest


def _never_fits(size: int) -> ApiError:
    message = f"This request needs {size:,} bytes of memory, over what max_buffered_bytes allows."
    error = ApiError(503, "gateway_overloaded", message)
    error.should_retry = False
    return error

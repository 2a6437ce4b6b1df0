"""A key's limits, kept in counters that all workers share.

Open requests are counted per half-minute, and renewed while they last, so that those of a worker
that was killed lapse by themselves.
"""

import asyncio
import contextlib
import math
import time
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from respgate.errors import ApiError, Unavailable
from respgate.gateway.access import Caller
from respgate.store.counters import Count, Step
from respgate.store.store import Store

_REQUESTS, _TOKENS, _SPEND, _RECONCILED, _OPEN = range(5)
_MINUTE = 60
_EPOCH = 30
NANO = 1_000_000_000


def _open_step(epoch: int, amount: int) -> Step:
    return _OPEN + epoch % 3, amount, (epoch + 1) * _EPOCH


def _month(now: float) -> tuple[float, float]:
    start = datetime.fromtimestamp(now, UTC).replace(
        day=1, hour=0, minute=0, second=0, microsecond=0
    )
    return start.timestamp(), (start + timedelta(days=32)).replace(day=1).timestamp()


def _refusal(what: str, wait: float) -> ApiError:
    message = f"This key has reached its limit of {what}. Please try again in {math.ceil(wait)}s."
    return ApiError(429, "rate_limit_exceeded", message, retry_after=wait)


class Lease:
    """What a request holds until it settles."""

    __slots__ = ("caller", "last_epoch", "reserved", "reserved_until")

    def __init__(self, caller: Caller) -> None:
        self.caller = caller
        self.reserved = 0
        self.reserved_until = 0.0
        self.last_epoch = 0


class Limits:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._add = store.counters.add
        self._open: set[Lease] = set()
        self._month = 0.0, 0.0

    def _month_end(self, now: float) -> float:
        if now >= self._month[1]:
            self._month = _month(now)
        return self._month[1]

    async def admit(self, caller: Caller, estimate: int, now: float) -> Lease | None:
        """Returns a lease if there is anything to settle."""
        grant, epoch = caller.grant, int(now // _EPOCH)
        steps: list[Step] = []
        if grant.requests_per_minute:
            steps.append((_REQUESTS, 1, now + _MINUTE))
        if grant.tokens_per_minute:
            steps.append((_TOKENS, estimate, now + _MINUTE))
        if grant.open_streams:
            steps += _open_step(epoch, 1), _open_step(epoch + 1, 1)
        taken = len(steps)
        if grant.monthly_budget is not None:
            steps += (_SPEND, 0, 0), (_RECONCILED, 1, now + _MINUTE)
        counts = await self._add(caller.name, steps, now)
        try:
            if grant.monthly_budget is not None:
                spent = (
                    counts[-2][0]
                    if counts[-1][0] > 1
                    else await self._reconcile(caller.name, counts[-2][0], now)
                )
                if spent >= grant.monthly_budget * NANO:
                    raise ApiError(429, "insufficient_quota", "This key's monthly budget is spent.")
            return self._judge(caller, iter(counts), estimate, now)
        except ApiError:
            await self._add(
                caller.name, [(slot, -amount, 0) for slot, amount, _ in steps[:taken]], now
            )
            raise

    def _judge(
        self, caller: Caller, counts: Iterator[Count], estimate: int, now: float
    ) -> Lease | None:
        grant = caller.grant
        if grant.requests_per_minute:
            used, expiry = next(counts)
            if used > grant.requests_per_minute:
                raise _refusal(f"{grant.requests_per_minute} requests a minute", expiry - now)
        if not (grant.tokens_per_minute or grant.open_streams or grant.monthly_budget):
            return None
        lease = Lease(caller)
        if grant.tokens_per_minute:
            (used, lease.reserved_until), lease.reserved = next(counts), estimate
            if used - estimate >= grant.tokens_per_minute:
                raise _refusal(
                    f"{grant.tokens_per_minute} tokens a minute", lease.reserved_until - now
                )
        if grant.open_streams:
            if next(counts)[0] > grant.open_streams:
                raise _refusal(f"{grant.open_streams} open streams", 1)
            lease.last_epoch = int(now // _EPOCH) + 1
            self._open.add(lease)
        return lease

    async def _reconcile(self, owner: str, counted: int, now: float) -> int:
        """Raises the counter to the recorded usage: it may be new, or have been lost."""
        month_end = self._month_end(now)
        try:
            recorded = await self._store.traces.spent(owner, self._month[0])
        except Unavailable:
            if counted:
                return counted
            await self._add(owner, [(_RECONCILED, -NANO, 0)], now)
            raise
        [(counted, _)] = await self._add(owner, [(_SPEND, 0, 0)], now)
        if recorded > counted:
            await self._add(owner, [(_SPEND, recorded - counted, month_end)], now)
        return max(recorded, counted)

    async def settle(self, lease: Lease, tokens: int, cost: float) -> None:
        now, grant = time.time(), lease.caller.grant
        self._open.discard(lease)
        steps = [_open_step(epoch, -1) for epoch in range(int(now // _EPOCH), lease.last_epoch + 1)]
        if grant.tokens_per_minute:
            refund = lease.reserved if now < lease.reserved_until else 0
            steps.append((_TOKENS, tokens - refund, now + _MINUTE))
        if grant.monthly_budget:
            steps.append((_SPEND, round(cost * NANO), self._month_end(now)))
        with contextlib.suppress(Unavailable):  # the counters lapse, and spend is reconciled
            await self._add(lease.caller.name, steps, now)

    async def renew(self) -> None:
        now = time.time()
        following = int(now // _EPOCH) + 1
        due = [lease for lease in self._open if lease.last_epoch < following]
        for lease in due:
            lease.last_epoch = following
        counts = Counter(lease.caller.name for lease in due)
        await asyncio.gather(
            *(self._add(name, [_open_step(following, n)], now) for name, n in counts.items())
        )

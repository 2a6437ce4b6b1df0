"""A key's limits, kept in counters that all workers share.

Open requests and their holds on the budget are counted per half-minute, and renewed while they
last, so that those of a worker that was killed expire by themselves.
"""

import asyncio
import contextlib
import math
import time
from collections import defaultdict
from datetime import UTC, datetime, timedelta

from respgate.config import Grant
from respgate.errors import ApiError, Unavailable
from respgate.store.counters import Count, Step
from respgate.store.store import Store
from respgate.store.usage import NANO

# Counter slots. The last two each start a run of three, which the half-minutes take in turn.
_REQUESTS, _TOKENS, _SPEND, _RECONCILED, _OPEN, _HELD = 0, 1, 2, 3, 4, 7
_MINUTE = 60
_EPOCH = 30


def _epoch(now: float) -> int:
    return int(now // _EPOCH)


def _slot(first: int, epoch: int) -> int:
    return first + epoch % 3


def _epoch_steps(first: int, amount: int, epochs: range) -> list[Step]:
    return [Step(_slot(first, epoch), amount, (epoch + 1) * _EPOCH) for epoch in epochs if amount]


def _month(now: float) -> tuple[float, float]:
    start = datetime.fromtimestamp(now, UTC).replace(
        day=1, hour=0, minute=0, second=0, microsecond=0
    )
    return start.timestamp(), (start + timedelta(days=32)).replace(day=1).timestamp()


def _rate_limited(what: str, wait: float) -> ApiError:
    message = f"This key has reached its limit of {what}. Please try again in {math.ceil(wait)}s."
    return ApiError(429, "rate_limit_exceeded", message, retry_after=wait)


def _budget_spent() -> ApiError:
    return ApiError(429, "insufficient_quota", "This key's monthly budget is spent.")


class Lease:
    """What an admitted request holds of its key's limits until it settles."""

    __slots__ = (
        "grant",
        "held",
        "last_epoch",
        "owner",
        "streams",
        "tokens",
        "tokens_until",
        "used",
    )

    def __init__(self, owner: str, grant: Grant, last_epoch: int) -> None:
        self.owner = owner
        self.grant = grant
        self.tokens = 0
        self.tokens_until = 0.0
        self.used = 0  # tokens that are already counted for good
        self.streams = 1 if grant.open_streams else 0
        self.held = 0  # of the budget
        self.last_epoch = last_epoch

    def token_step(self, used: int, estimate: int, now: float) -> Step:
        """Swaps the estimate that it holds for what has been used, and for a new one."""
        refund = self.tokens if now < self.tokens_until else 0
        return Step(_TOKENS, used - self.used + estimate - refund, now + _MINUTE)

    def epochs(self, now: float) -> range:
        """The half-minutes in which it is still counted."""
        return range(_epoch(now), self.last_epoch + 1)


class Limits:
    """Admits requests against their keys' limits, and settles what they used."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._add = store.counters.add
        self._open: set[Lease] = set()
        self._month_start = self._month_end = 0.0

    async def admit(self, owner: str, grant: Grant, now: float) -> Lease | None:
        """Raises a 429, or returns a lease if there is anything to settle."""
        epoch = _epoch(now)
        taken: list[Step] = []
        if grant.requests_per_minute:
            taken.append(Step(_REQUESTS, 1, now + _MINUTE))
        if grant.open_streams:
            taken += _epoch_steps(_OPEN, 1, range(epoch, epoch + 2))
        has_budget = grant.monthly_budget is not None
        reads = [Step(_SPEND), Step(_RECONCILED, 1, now + _MINUTE)] if has_budget else []
        if grant.tokens_per_minute:
            reads.append(Step(_TOKENS))
        counts = await self._add(owner, taken + reads, now)
        try:
            if grant.monthly_budget is not None:
                spent = counts[_SPEND].value
                if counts[_RECONCILED].value == 1:  # the first request of a minute
                    spent = await self._reconcile(owner, spent, now)
                if spent >= grant.monthly_budget * NANO:
                    raise _budget_spent()
            _check_rates(grant, counts, now)
        except ApiError:
            await self._add(owner, [Step(step.slot, -step.amount) for step in taken], now)
            raise
        if not (grant.tokens_per_minute or grant.open_streams or has_budget):
            return None
        lease = Lease(owner, grant, epoch + 1)
        self._open.add(lease)
        return lease

    async def hold_tokens(self, lease: Lease, estimate: int, used: int = 0) -> None:
        """A 429 if others, or the `used` of its earlier rounds, have reached the token limit."""
        if not (limit := lease.grant.tokens_per_minute):
            return
        now = time.time()
        counts = await self._add(lease.owner, [lease.token_step(used, estimate, now)], now)
        lease.tokens, lease.tokens_until, lease.used = estimate, counts[_TOKENS].expiry, used
        if counts[_TOKENS].value - estimate >= limit:
            if not used:
                await self._uncount_request(lease, now)
            raise _rate_limited(f"{limit} tokens a minute", lease.tokens_until - now)

    async def _uncount_request(self, lease: Lease, now: float) -> None:
        if lease.grant.requests_per_minute:
            await self._add(lease.owner, [Step(_REQUESTS, -1)], now)

    async def hold(self, lease: Lease, cost: float, used: float = 0) -> None:
        """Sets what the request may cost in all, of which its earlier rounds have `used` some.

        A 429 if those and other requests have spent or hold the budget.
        """
        now, grant, is_first = time.time(), lease.grant, not lease.held
        change = max(round(cost * NANO) - lease.held, 0)
        if grant.monthly_budget is None or not (change or used):
            return
        lease.held += change
        steps = [Step(_SPEND), *_epoch_steps(_HELD, change, lease.epochs(now))]
        counts = await self._add(lease.owner, steps, now)
        spent = counts[_SPEND].value + round(used * NANO)
        held = counts.get(_slot(_HELD, _epoch(now)))
        if spent + (held.value - lease.held if held else 0) < grant.monthly_budget * NANO:
            return
        if is_first:
            await self._uncount_request(lease, now)
        if spent >= grant.monthly_budget * NANO:
            raise _budget_spent()
        message = "This key's open requests may use up its monthly budget. Try again after them."
        raise ApiError(429, "rate_limit_exceeded", message, retry_after=1)

    def _update_month(self, now: float) -> None:
        if now >= self._month_end:
            self._month_start, self._month_end = _month(now)

    async def _reconcile(self, owner: str, counted: int, now: float) -> int:
        """Raises the counter to the recorded usage: it may be new, or have been lost."""
        self._update_month(now)
        try:
            recorded = await self._store.usage.spent(owner, self._month_start)
        except Unavailable:
            if counted:
                return counted
            await self._add(owner, [Step(_RECONCILED, -NANO)], now)
            raise
        counted = (await self._add(owner, [Step(_SPEND)], now))[_SPEND].value
        if recorded > counted:
            await self._add(owner, [Step(_SPEND, recorded - counted, self._month_end)], now)
        return max(recorded, counted)

    async def settle(self, lease: Lease, tokens: int, cost: float) -> None:
        """Swaps what the lease holds for what the request used."""
        now, grant = time.time(), lease.grant
        self._open.discard(lease)
        steps = _epoch_steps(_OPEN, -lease.streams, lease.epochs(now))
        steps += _epoch_steps(_HELD, -lease.held, lease.epochs(now))
        if grant.tokens_per_minute:
            steps.append(lease.token_step(tokens, 0, now))
        if grant.monthly_budget:
            self._update_month(now)
            steps.append(Step(_SPEND, round(cost * NANO), self._month_end))
        with contextlib.suppress(Unavailable):  # the counters expire, and spend is reconciled
            await self._add(lease.owner, steps, now)

    async def renew(self) -> None:
        """Counts the open leases in the next half-minute."""
        now = time.time()
        following = _epoch(now) + 1
        due: dict[str, list[Lease]] = defaultdict(list)
        for lease in self._open:
            if lease.last_epoch < following:
                lease.last_epoch = following
                due[lease.owner].append(lease)
        epochs = range(following, following + 1)
        renewals = {
            name: _epoch_steps(_OPEN, sum(lease.streams for lease in leases), epochs)
            + _epoch_steps(_HELD, sum(lease.held for lease in leases), epochs)
            for name, leases in due.items()
        }
        await asyncio.gather(*(self._add(name, steps, now) for name, steps in renewals.items()))


def _check_rates(grant: Grant, counts: dict[int, Count], now: float) -> None:
    if (limit := grant.requests_per_minute) and counts[_REQUESTS].value > limit:
        raise _rate_limited(f"{limit} requests a minute", counts[_REQUESTS].expiry - now)
    if (limit := grant.tokens_per_minute) and counts[_TOKENS].value >= limit:
        raise _rate_limited(f"{limit} tokens a minute", counts[_TOKENS].expiry - now)
    if (limit := grant.open_streams) and counts[_slot(_OPEN, _epoch(now))].value > limit:
        raise _rate_limited(f"{limit} open streams", 1)

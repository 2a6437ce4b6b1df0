"""The limits of keys and teams, kept in counters that all workers share.

Open requests and their holds on the budget are counted per half-minute, and renewed while they
last, so that those of a worker that was killed expire by themselves.
"""

import asyncio
import contextlib
import math
import time
from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Any

from respgate.errors import ApiError, Unavailable
from respgate.gateway.access.keys import Caller
from respgate.gateway.access.quota import Quota
from respgate.store.counters import Count, Step
from respgate.store.store import Store
from respgate.store.usage import NANO

# Counter slots. The last two each start a run of three, which the half-minutes take in turn.
_REQUESTS, _TOKENS, _SPEND, _RECONCILED, _OPEN, _HELD = 0, 1, 2, 3, 4, 7
_MINUTE = 60
_EPOCH = 30
_CLOCK_SKEW = 10  # between nodes, at most
_PROPAGATION = 1.5  # seconds until every worker knows of a change, and has saved its earlier usage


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


def _rate_limited(quota: Quota, what: str, wait: float) -> ApiError:
    message = (
        f"{quota.subject} has reached its limit of {what}. Please try again in {math.ceil(wait)}s."
    )
    return ApiError(429, "rate_limit_exceeded", message, retry_after=wait)


def _budget_spent(quota: Quota) -> ApiError:
    return ApiError(429, "insufficient_quota", f"{quota.subject} has spent its monthly budget.")


class Lease:
    """What an admitted request holds of one quota until it settles."""

    __slots__ = (
        "held",
        "is_counted",
        "last_epoch",
        "quota",
        "requests",
        "streams",
        "tokens",
        "tokens_until",
        "used",
        "uses_model",
    )

    def __init__(self, quota: Quota, uses_model: bool, is_stream: bool, now: float) -> None:
        self.quota = quota
        self.uses_model = uses_model  # or else neither tokens nor the budget apply
        self.requests = 1 if quota.allowance.requests_per_minute else 0
        self.streams = 1 if is_stream and quota.allowance.open_streams else 0
        self.is_counted = False
        self.tokens = 0
        self.tokens_until = 0.0
        self.used = 0  # tokens that are already counted for good
        self.held = 0  # of the budget
        self.last_epoch = _epoch(now) + 1

    def token_step(self, used: int, estimate: int, now: float) -> Step:
        """Swaps the estimate that it holds for what has been used, and for a new one."""
        refund = self.tokens if now < self.tokens_until else 0
        return Step(_TOKENS, used - self.used + estimate - refund, now + _MINUTE)

    def epochs(self, now: float) -> range:
        """The half-minutes in which it is still counted."""
        return range(_epoch(now), self.last_epoch + 1)


class Limits:
    """Admits requests against the quotas of their keys and teams, and settles what they used."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._add = store.counters.add
        self._open: set[Lease] = set()
        self._due: dict[Quota, float] = {}  # when to reconcile each of these again
        self._month_start = self._month_end = 0.0

    async def admit(self, lease: Lease, now: float) -> None:
        """Counts the request, and raises a 429 if it is over. Either way, `settle` must follow."""
        quota, allowance = lease.quota, lease.quota.allowance
        budget = allowance.monthly_budget if lease.uses_model else None
        steps = [Step(_REQUESTS, 1, now + _MINUTE)] if lease.requests else []
        if lease.streams:
            steps += _epoch_steps(_OPEN, 1, lease.epochs(now))
        if budget is not None:
            steps += Step(_SPEND), Step(_RECONCILED, 1, now + _MINUTE)
        if allowance.tokens_per_minute and lease.uses_model:
            steps.append(Step(_TOKENS))
        if not steps:
            return
        counts = await self._add(quota.owner, steps, now)
        lease.is_counted = True
        if len(steps) > lease.requests:  # a count of requests alone needs no settling
            self._open.add(lease)
        if budget is not None:
            spent = counts[_SPEND].value
            if not quota.is_reconciled:
                spent = await self._reconcile_new(quota)
            elif counts[_RECONCILED].value == 1:  # the first request of a minute
                spent = await self._reconcile(quota)
            if spent >= budget * NANO:
                raise _budget_spent(quota)
        _check_rates(lease, counts, now)

    async def uncount(self, lease: Lease) -> None:
        """For a request that a limit refused before it had begun."""
        if lease.requests and lease.is_counted:
            lease.requests = 0
            with contextlib.suppress(Unavailable):
                await self._add(lease.quota.owner, [Step(_REQUESTS, -1)], time.time())

    async def hold_tokens(self, lease: Lease, estimate: int, used: int = 0) -> None:
        """A 429 if others, or the `used` of its earlier rounds, have reached the token limit."""
        now, quota = time.time(), lease.quota
        if not (limit := quota.allowance.tokens_per_minute):
            return
        counts = await self._add(quota.owner, [lease.token_step(used, estimate, now)], now)
        lease.tokens, lease.tokens_until, lease.used = estimate, counts[_TOKENS].expiry, used
        if counts[_TOKENS].value - estimate >= limit:
            raise _rate_limited(quota, f"{limit} tokens a minute", lease.tokens_until - now)

    async def hold(self, lease: Lease, cost: float, used: float = 0) -> None:
        """Sets what the request may cost in all, of which its earlier rounds have `used` some.

        A 429 if those and other requests have spent or hold the budget.
        """
        now, quota, budget = time.time(), lease.quota, lease.quota.allowance.monthly_budget
        change = max(round(cost * NANO) - lease.held, 0)
        if budget is None or not (change or used):
            return
        lease.held += change
        steps = [Step(_SPEND), *_epoch_steps(_HELD, change, lease.epochs(now))]
        counts = await self._add(quota.owner, steps, now)
        spent = counts[_SPEND].value + round(used * NANO)
        held = counts.get(_slot(_HELD, _epoch(now)))
        if spent >= budget * NANO:
            raise _budget_spent(quota)
        if spent + (held.value - lease.held if held else 0) >= budget * NANO:
            message = (
                f"{quota.subject} has open requests that may use up its monthly budget. "
                "Try again after them."
            )
            raise ApiError(429, "rate_limit_exceeded", message, retry_after=1)

    def has_open(self, leases: Iterable[Lease]) -> bool:
        """Whether `settle` has anything to do."""
        return not self._open.isdisjoint(leases)

    async def settle(self, leases: Iterable[Lease], tokens: int, cost: float) -> None:
        """Swaps what a request's leases hold for what it used."""
        counted = self._open.intersection(leases)
        self._open -= counted  # all at once: if this is cancelled, none may go on being renewed
        for lease in counted:
            await self._settle(lease, tokens, cost)

    async def _settle(self, lease: Lease, tokens: int, cost: float) -> None:
        now, quota, steps = time.time(), lease.quota, []
        if lease.streams or lease.held:
            steps += _epoch_steps(_OPEN, -lease.streams, lease.epochs(now))
            steps += _epoch_steps(_HELD, -lease.held, lease.epochs(now))
        if quota.allowance.tokens_per_minute and (tokens or lease.tokens):
            steps.append(lease.token_step(tokens, 0, now))
        if quota.has_budget and cost:
            self._update_month(now)
            steps.append(Step(_SPEND, round(cost * NANO), self._month_end))
        if steps:
            with contextlib.suppress(Unavailable):  # the counters expire, and spend is reconciled
                await self._add(quota.owner, steps, now)

    async def renew(self) -> None:
        """Counts the open leases in the next half-minute."""
        now = time.time()
        following = _epoch(now) + 1
        due: dict[str, list[Lease]] = defaultdict(list)
        for lease in self._open:
            if lease.last_epoch < following:
                lease.last_epoch = following
                due[lease.quota.owner].append(lease)
        epochs = range(following, following + 1)
        renewals = {
            name: _epoch_steps(_OPEN, sum(lease.streams for lease in leases), epochs)
            + _epoch_steps(_HELD, sum(lease.held for lease in leases), epochs)
            for name, leases in due.items()
        }
        await asyncio.gather(*(self._add(name, steps, now) for name, steps in renewals.items()))

    def _update_month(self, now: float) -> None:
        if now >= self._month_end:
            self._month_start, self._month_end = _month(now)

    async def _reconcile_new(self, quota: Quota) -> int:
        """A budget may be new, so no request passes it before earlier spending is counted."""
        async with quota.reconciling:
            if not quota.is_reconciled:
                spent = await self._reconcile(quota)
                quota.is_reconciled = True
                self._due[quota] = time.time() + _PROPAGATION
                return spent
        return (await self._add(quota.owner, [Step(_SPEND)], time.time()))[_SPEND].value

    async def _reconcile(self, quota: Quota) -> int:
        """Raises the counter to the recorded usage: it may be new, or have been lost."""
        now, recorded = time.time(), 0
        self._update_month(now)
        month_end = self._month_end
        try:
            recorded = await self._store.usage.spent(quota.name, self._month_start, quota.kind)
        except Unavailable:  # requests go on by the counter alone
            self._due[quota] = now
        if time.time() > month_end - _CLOCK_SKEW:
            recorded = 0  # the counter may be the next month's by now
        step = Step(_SPEND, expiry=month_end, least=recorded)
        return (await self._add(quota.owner, [step], now))[_SPEND].value

    async def reconcile_due(self) -> None:
        """Counts usage that was unsaved, or out of reach, when a budget last looked."""
        now = time.time()
        for quota in [quota for quota, moment in self._due.items() if moment <= now]:
            del self._due[quota]
            await self._reconcile(quota)

    async def remaining(self, caller: Caller) -> dict[str, dict[str, Any]]:
        """For "key" and "team", each limit that is set, by name. It uses up none of them."""
        found: dict[str, dict[str, Any]] = {"key": {}, "team": {}}
        for quota in caller.quotas:
            found[quota.kind] = await self._remaining(quota)
        return found

    async def _remaining(self, quota: Quota) -> dict[str, Any]:
        now, allowance, found = time.time(), quota.allowance, {}
        rates = {
            "requests_per_minute": _REQUESTS,
            "tokens_per_minute": _TOKENS,
            "open_streams": _slot(_OPEN, _epoch(now)),
        }
        counts = await self._add(quota.owner, [*map(Step, rates.values())], now)
        for name, slot in rates.items():
            if limit := getattr(allowance, name):
                count = counts[slot]
                resets = count.value and name != "open_streams"
                found[name] = _balance(limit, count.value, count.expiry if resets else None)
        if allowance.monthly_budget is not None:
            spent = await self._reconcile(quota) / NANO
            found["monthly_budget"] = _balance(allowance.monthly_budget, spent, self._month_end)
        return found


def _balance(limit: float, used: float, resets_at: float | None) -> dict[str, Any]:
    return {
        "limit": limit,
        "used": used,
        "remaining": max(round(limit - used, 9), 0),
        "resets_at": resets_at and math.ceil(resets_at),
    }


def _check_rates(lease: Lease, counts: dict[int, Count], now: float) -> None:
    quota, allowance = lease.quota, lease.quota.allowance
    if (limit := allowance.requests_per_minute) and counts[_REQUESTS].value > limit:
        raise _rate_limited(quota, f"{limit} requests a minute", counts[_REQUESTS].expiry - now)
    if (
        (limit := allowance.tokens_per_minute)
        and lease.uses_model
        and counts[_TOKENS].value >= limit
    ):
        raise _rate_limited(quota, f"{limit} tokens a minute", counts[_TOKENS].expiry - now)
    if (
        (limit := allowance.open_streams)
        and lease.streams
        and counts[_slot(_OPEN, _epoch(now))].value > limit
    ):
        raise _rate_limited(quota, f"{limit} open streams", 1)

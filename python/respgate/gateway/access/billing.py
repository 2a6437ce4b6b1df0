"""One request's account: what it holds of its key's limits, and what its attempts cost."""

import math
import time

from msgspec.structs import replace

from respgate.codec.interface import Outcome, Usage
from respgate.errors import ApiError
from respgate.gateway.access.keys import Caller
from respgate.gateway.access.limits import Lease, Limits
from respgate.gateway.access.pricing import Tariff, Terms, cost_of
from respgate.telemetry.trace import Trace

_BYTES_PER_TOKEN = 4
_TRUNCATION_FLOOR = 2000  # tokens; below it the estimate is too rough to judge a count by


def usage_of(outcome: Outcome, input_tokens: int, was_cut: bool) -> Usage:
    """The upstream's counts, with an estimate for each that it did not give or did not finish."""
    usage = outcome.usage or Usage()
    if not usage.input_tokens:
        usage = replace(usage, input_tokens=input_tokens, estimated=True)
    written = math.ceil(outcome.output_bytes / _BYTES_PER_TOKEN)
    if usage.output_tokens < written and (was_cut or not usage.output_tokens):
        usage = replace(usage, output_tokens=written, estimated=True)
    return usage


class Bill:
    """Owns the request's leases, on its key and its team, and the usage and cost in its trace."""

    __slots__ = ("_caller", "_leases", "_limits", "_spent", "_trace")

    def __init__(self, limits: Limits, caller: Caller, trace: Trace) -> None:
        self._limits = limits
        self._caller = caller
        self._trace = trace
        self._leases: tuple[Lease, ...] = ()
        self._spent = 0.0  # by the rounds before this one

    async def admit(self) -> None:
        """Raises a 429 if the key or its team is at a limit. It comes before the body is read."""
        caller = self._caller
        if caller.team and not caller.team_quota:
            message = (
                f"This key's team, '{caller.team}', does not exist. "
                f"An admin can make it with 'respgate teams set {caller.team}'."
            )
            raise ApiError(403, "team_not_found", message)
        if caller.quotas:
            await self._admit(uses_model=True, is_stream=True)

    async def admit_without_model(self, is_stream: bool) -> None:
        """As `admit`, for work that uses no tokens and costs nothing."""
        await self._admit(uses_model=False, is_stream=is_stream)

    async def _admit(self, uses_model: bool, is_stream: bool) -> None:
        now = time.time()
        try:
            for quota in self._caller.quotas:
                self._leases += (lease := Lease(quota, uses_model, is_stream, now),)
                await self._limits.admit(lease, now)
        except ApiError:
            await self._uncount()
            raise

    async def _uncount(self) -> None:
        """A request that one limit refuses counts against neither the key nor the team."""
        if not self._trace.attempts:
            for lease in self._leases:
                await self._limits.uncount(lease)

    async def hold_tokens(self, input_tokens: int, used: int = 0) -> None:
        """Holds an estimate of the input against the tokens a minute."""
        try:
            for lease in self._leases:
                await self._limits.hold_tokens(lease, input_tokens, used)
        except ApiError:
            await self._uncount()
            raise

    async def start_round(self, input_tokens: int) -> None:
        """For a tool loop: what it has used so far counts as another request's use would."""
        self._spent = self._trace.cost
        await self.hold_tokens(input_tokens, self._tokens())

    def _tokens(self) -> int:
        usage = self._trace.usage
        return usage.input_tokens + usage.output_tokens if usage else 0

    async def hold(self, tariff: Tariff | None, terms: Terms) -> None:
        """Holds what the next attempt may cost against the budgets."""
        if not (tariff and self._caller.has_budget):
            return
        cost = self._trace.cost + tariff.estimate(terms)
        try:
            for lease in self._leases:
                await self._limits.hold(lease, cost, self._spent)
        except ApiError:
            await self._uncount()
            raise

    def charge(
        self, tariff: Tariff | None, terms: Terms, outcome: Outcome, items: bytes, was_cut: bool
    ) -> None:
        """Adds one attempt."""
        trace, usage = self._trace, usage_of(outcome, terms.input_tokens, was_cut)
        if terms.input_tokens > _TRUNCATION_FLOOR and usage.input_tokens * 3 < terms.input_tokens:
            trace.warn("prompt_may_be_truncated")
        trace.cost += cost_of(tariff, usage, outcome.report, items, terms)
        trace.usage = trace.usage.plus(usage) if trace.usage else usage

    def charge_fee(self, fee: float) -> None:
        """Adds a call of a tool that the gateway runs."""
        self._trace.cost += fee

    async def settle(self) -> None:
        """Swaps what the request holds of its limits for what it used."""
        if self._limits.has_open(self._leases):
            await self._limits.settle(self._leases, self._tokens(), self._trace.cost)

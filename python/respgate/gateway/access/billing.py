"""One request's account: what it holds of its key's limits, and what its attempts cost."""

import math
import time

from msgspec.structs import replace

from respgate.codec.interface import Outcome, Usage
from respgate.config import Grant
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
    """Owns the request's lease, and the usage and cost in its trace."""

    __slots__ = ("_caller", "_lease", "_limits", "_spent", "_trace")

    def __init__(self, limits: Limits, caller: Caller, trace: Trace) -> None:
        self._limits = limits
        self._caller = caller
        self._trace = trace
        self._lease: Lease | None = None
        self._spent = 0.0  # by the rounds before this one

    async def admit(self) -> None:
        """Raises a 429 if the key is at a limit. It comes before the body is read."""
        if (caller := self._caller).is_limited:
            self._lease = await self._limits.admit(caller.name, caller.grant, time.time())

    async def admit_without_model(self, is_stream: bool) -> None:
        """As `admit`, for work that uses no tokens and costs nothing."""
        grant = self._caller.grant
        rates = Grant(
            requests_per_minute=grant.requests_per_minute,
            open_streams=grant.open_streams if is_stream else None,
        )
        if rates.requests_per_minute or rates.open_streams:
            self._lease = await self._limits.admit(self._caller.name, rates, time.time())

    async def hold_tokens(self, input_tokens: int) -> None:
        """Holds an estimate of the input against the key's tokens a minute."""
        if self._lease:
            await self._limits.hold_tokens(self._lease, input_tokens)

    async def start_round(self, input_tokens: int) -> None:
        """For a tool loop: what it has used so far counts as another request's use would."""
        self._spent = self._trace.cost
        if self._lease:
            await self._limits.hold_tokens(self._lease, input_tokens, self._tokens())

    def _tokens(self) -> int:
        usage = self._trace.usage
        return usage.input_tokens + usage.output_tokens if usage else 0

    async def hold(self, tariff: Tariff | None, terms: Terms) -> None:
        """Holds what the next attempt may cost against the key's budget."""
        if self._lease and tariff and self._caller.has_budget:
            await self._limits.hold(
                self._lease, self._trace.cost + tariff.estimate(terms), self._spent
            )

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
        """Swaps what the request holds of its key's limits for what it used."""
        if self._lease:
            await self._limits.settle(self._lease, self._tokens(), self._trace.cost)

"""Tries a model's routes, and then its fallbacks, until one gives output."""

import random
import time
from typing import Protocol

from respgate.codec.refusal import Refusal
from respgate.errors import ApiError, as_api_error, detached
from respgate.gateway.adjuster import Adjuster
from respgate.gateway.attempt import Attempt, UpstreamRequest
from respgate.gateway.context import RequestContext
from respgate.gateway.routing.failures import Failure
from respgate.gateway.routing.route import Route
from respgate.gateway.waiting import busy, wait_for_place
from respgate.telemetry.trace import SkipRecord

_FIRST_BACKOFF = 0.25


class Translator(Protocol):
    """A client's request, which can be put into the form that any route takes."""

    model: str

    async def translate(self, route: Route) -> UpstreamRequest:
        """Raises a `Refusal` or an `ApiError` if the route cannot carry the request."""

    async def repair(self, failure: Failure) -> bool:
        """Changes the request so that the same route may take it, if that can be done."""


class Failover:
    """One request's way through its routes. `routes` has the model's own first.

    The deadline for retries counts from `since`, if that is later than the request's start.
    """

    def __init__(
        self, ctx: RequestContext, routes: list[Route], translator: Translator, since: float = 0
    ) -> None:
        self._since = since
        self._ctx = ctx
        self._routes = routes
        self._translator = translator
        self._pending = [*routes]
        self._retryable: list[tuple[Route, Failure]] = []
        self._error: ApiError | None = None
        self._may_fall_back = False
        self._waits_until: dict[str, float] = {}  # by model
        self._translated: UpstreamRequest | None = None  # before a wait

    async def first_output(self, for_client: bool = True) -> Attempt:
        """Returns the attempt that gave it. From then on there is no other, for better or worse."""
        ctx, rounds = self._ctx, 0
        ctx.gateway.retry_budget.earn(ctx.gateway.config.retries.budget)
        while self._pending:
            route: Route | None = self._next_route()
            if route and not ctx.take_place(route.upstream.name):
                route = await self._find_place(route, for_client)
            if route and (attempt := await self._try(route, for_client)):
                attempt.route.health.record_success()
                ctx.trace.model, ctx.trace.counted_as = attempt.route.name, attempt.route.counted_as
                if for_client and ctx.trace.first_token_ms is None:
                    ctx.trace.first_token_ms = ctx.elapsed_ms()
                return attempt
            ctx.free_place()
            if not self._pending:
                await self._back_off(rounds)
                rounds += 1
        assert self._error
        raise self._error

    async def dry_run(self) -> UpstreamRequest:
        """The request for the first of the model's own routes that can carry it. None is sent."""
        own = (route for route in self._routes if route.name == self._translator.model)
        refusals = []
        for route in sorted(own, key=lambda route: route.health.is_cooling):
            request = await self._translate(route)
            if isinstance(request, UpstreamRequest):
                return request
            refusals.append(request)
        raise refusals[0]

    def _next_route(self) -> Route:
        """Takes the first that is not cooling down, or else the first."""
        pending = self._pending
        if len(pending) == 1:
            return pending.pop()
        position = next((n for n, route in enumerate(pending) if not route.health.is_cooling), 0)
        for route in pending[:position]:
            self._record_skip(route, "cooling_down")
        return pending.pop(position)

    async def _find_place(self, full: Route, for_client: bool) -> Route | None:
        """Another of the same model's routes, or the first to have room. None: choose again."""
        ctx, pending = self._ctx, self._pending
        pending.append(full)
        pending.sort(key=self._routes.index)
        # A route that is cooling down is not waited for, but its return ends the wait.
        cooling = [] if full.health.is_cooling else [r for r in pending if r.health.is_cooling]
        routes = [route for route in pending if route.name == full.name and route not in cooling]
        for route in routes:
            if route is not full and ctx.take_place(route.upstream.name):
                self._record_skip(full, "upstream_busy")
                pending.remove(route)
                return route
        # A request that would be refused does not wait, and heartbeats need a reply.
        self._translated = await self._request_for(full)
        if not self._translated:
            pending.remove(full)
            return None
        if for_client:
            ctx.downstream.attach(self._translated.reply)
        now, timeout = time.monotonic(), max(r.upstream.settings.queue_timeout for r in routes)
        deadline = self._waits_until.setdefault(full.name, now + timeout)
        until = min([deadline, *(now + route.health.cooling_seconds for route in cooling)])
        if found := await wait_for_place(ctx, routes, until):
            pending.remove(found)
        elif until == deadline:
            for route in routes:
                self._record_skip(route, "upstream_busy")
                pending.remove(route)
            self._error = busy(full.name, f"no place came free in {timeout:g} s")
        return found

    async def _request_for(self, route: Route) -> UpstreamRequest | None:
        translated, self._translated = self._translated, None
        if translated and translated.route is route:
            return translated
        if route.name != self._translator.model and not self._may_fall_back:
            # Fallbacks are for failures: the model itself must be able to take the request.
            await self.dry_run()
            self._may_fall_back = True
        request = await self._translate(route)
        if isinstance(request, ApiError):
            self._error = self._error or request  # it matters only if no other route will do
            return None
        return request

    async def _try(self, route: Route, for_client: bool) -> Attempt | None:
        if not (request := await self._request_for(route)):
            return None
        adjuster = None
        if known := route.learned.current():
            adjuster = Adjuster(self._ctx, known)
            await adjuster.adjust(request)
        while True:
            await self._ctx.bill.hold(route.tariff, request.terms)
            if for_client:
                self._ctx.downstream.attach(request.reply)
            attempt = Attempt(self._ctx, request)
            try:
                await attempt.start()
                break
            except Failure as failure:
                adjuster = adjuster or Adjuster(self._ctx, known)
                if not (request := await self._retry_for(route, detached(failure), adjuster)):
                    await self._on_failure(route, failure)
                    return None
        for lesson in adjuster.trials if adjuster else ():
            route.learned.add(lesson)
        return attempt

    async def _retry_for(
        self, route: Route, failure: Failure, adjuster: Adjuster
    ) -> UpstreamRequest | None:
        """The request without the setting that `failure` blames, if that is an optional one."""
        if not (failure.unsupported and adjuster.may_retry):
            return None
        request = await self._translate(route)
        if isinstance(request, ApiError) or not await adjuster.adjust(request, failure.unsupported):
            return None
        return request

    async def _translate(self, route: Route) -> UpstreamRequest | ApiError:
        if route.is_stale:
            await route.prepare()
        try:
            if not route.tariff and self._ctx.caller.has_budget:
                message = (
                    f"Model '{route.name}' has no price, so a key with a budget cannot use it."
                )
                raise ApiError(403, "model_not_priced", message, "model")
            return await self._translator.translate(route)
        except (Refusal, ApiError) as raised:
            refusal = as_api_error(raised, self._ctx.trace.id)
            self._record_skip(route, refusal.code, refusal.param)
            return refusal

    def _record_skip(self, route: Route, reason: str, param: str | None = None) -> None:
        record = SkipRecord(route.name, route.upstream.name, route.model, reason, param)
        if record not in self._ctx.trace.skipped:
            self._ctx.trace.skipped.append(record)

    async def _on_failure(self, route: Route, failure: Failure) -> None:
        """Decides what is tried next. Raises the failure if nothing should be."""
        self._may_fall_back = True
        self._waits_until.clear()
        if await self._translator.repair(failure):
            self._pending.insert(0, route)
            return
        if not failure.fails_over:
            raise failure
        if failure.status == 404 and await route.upstream.has_wrong_url():
            message = (
                f"Upstream '{route.upstream.name}' has a wrong base_url. Run 'respgate check'."
            )
            failure = Failure(502, "upstream_misconfigured", message)
            failure.should_retry = False
            if route.name == self._translator.model:
                # A typing mistake must not send all of a model's traffic to its fallback.
                self._pending = [other for other in self._pending if other.name == route.name]
        catalog = self._ctx.gateway.catalog
        if failure.code == "model_not_found" and route.is_open:
            # Where names pass through, it is the upstream that finds one wrong.
            failure.message = (
                f"{failure.message} {catalog.hint(route.name, self._ctx.caller)}".rstrip()
            )
        if failure.cools_route:
            cooldown = self._ctx.gateway.config.retries.cooldown
            route.health.blamed_for(failure.code).record_failure(cooldown, failure.retry_after)
        if failure.is_retryable:
            self._retryable.append((route, failure))
        # A client does best to hear of a failure that is worth retrying.
        if failure.is_retryable or not self._retryable:
            self._error = failure

    async def _back_off(self, rounds: int) -> None:
        """Waits, then queues the routes to try again: none if the time or the budget is spent."""
        ctx, failed, self._retryable = self._ctx, self._retryable, []
        policy, budget = ctx.gateway.config.retries, ctx.gateway.retry_budget
        if not failed or rounds >= policy.rounds or budget.is_spent:
            return
        soonest = min(failure.retry_after or 0 for _, failure in failed)
        wait = soonest + _FIRST_BACKOFF * 2**rounds * random.uniform(0.5, 1)
        since = max(self._since, ctx.started + ctx.trace.queued_ms / 1000)
        if time.monotonic() + wait > since + policy.deadline:
            return
        self._pending = [route for route, failure in failed if (failure.retry_after or 0) <= wait]
        budget.spend(len(self._pending))
        await ctx.pause(wait)

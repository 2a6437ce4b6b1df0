"""A request's wait for a place, when all of a model's routes are at `max_concurrency`."""

import math
import time

from respgate.errors import ApiError
from respgate.gateway.context import RequestContext
from respgate.gateway.routing.concurrency import Waiter
from respgate.gateway.routing.route import Route
from respgate.telemetry.trace import milliseconds

_RETRY_AFTER = 5
_SHARE_OF_DRAIN = 0.5  # the rest is for the last requests that got a place to finish


def busy(model: str, reason: str) -> ApiError:
    """A 503 for a request whose wait is over."""
    message = f"Model '{model}' is at its max_concurrency, and {reason}."
    return ApiError(503, "upstream_busy", message, retry_after=_RETRY_AFTER)


async def wait_for_place(ctx: RequestContext, routes: list[Route], until: float) -> Route | None:
    """The route on which the request now holds a place, or None at the time `until`.

    Raises if the request may not wait, which is no reason to try a fallback.
    """
    gateway, key, model = ctx.gateway, ctx.caller.name, routes[0].name
    choices = {gateway.concurrency.places[route.upstream.name]: route for route in routes[::-1]}
    choices = {places: route for places, route in choices.items() if places.lets_wait(key)}
    if not choices:
        message = f"Too many of this key's requests are waiting for model '{model}'."
        raise ApiError(429, "queue_full", message, retry_after=_RETRY_AFTER)

    def seconds_left() -> float:
        now, drain_seconds = time.monotonic(), gateway.config.server.drain_timeout
        if now > (gateway.drain.announced_at or math.inf) + drain_seconds * _SHARE_OF_DRAIN:
            raise busy(model, "the gateway is shutting down")
        return until - now

    began = time.monotonic()
    try:
        ctx.place = await Waiter(key, ctx.started, [*choices]).wait(seconds_left)
    finally:
        ctx.trace.queued_ms = round(ctx.trace.queued_ms + milliseconds(time.monotonic() - began), 3)
    return choices[ctx.place] if ctx.place else None

"""Asks the routes in turn until one gives output, then relays the rest of its answer."""

import asyncio
import random
import time
from typing import Protocol

from respgate.codec.interface import Answer
from respgate.codec.refusal import Refusal
from respgate.errors import ApiError, as_api_error, detached
from respgate.gateway.failures import Failure, from_reply, from_transport
from respgate.gateway.routes import Route
from respgate.gateway.trace import Attempt, Skip
from respgate.gateway.turn import Turn
from respgate.upstream.connection import Endpoint
from respgate.upstream.pool import read_up_to

_FIRST_BACKOFF = 0.25
_ERROR_BYTES = 64 << 10
_NO_HEADERS = "", ""


class Question(Protocol):
    model: str
    aloud: bool  # the client hears the reply; otherwise it is for the gateway

    async def write(self, route: Route) -> tuple[Endpoint, bytes, Answer]: ...

    async def amend(self, failure: Failure) -> bool:
        """Changes the question so that the same route may take it, if that can be done."""


class _CannotCarry(Exception):
    def __init__(self, refusal: ApiError) -> None:
        self.refusal = refusal


def _skip(turn: Turn, route: Route, reason: str, param: str | None = None) -> None:
    skip = Skip(route.name, route.upstream.name, route.model, reason, param)
    if skip not in turn.trace.skipped:
        turn.trace.skipped.append(skip)


async def _write(turn: Turn, route: Route, question: Question) -> tuple[Endpoint, bytes, Answer]:
    if route.revision != route.upstream.revision:
        await route.prepare()
    try:
        if not route.tariff and turn.caller.grant.monthly_budget is not None:
            message = f"Model '{route.name}' has no price, so a key with a budget cannot use it."
            raise ApiError(403, "model_not_priced", message, "model")
        return await question.write(route)
    except (Refusal, ApiError) as raised:
        refusal = as_api_error(raised, turn.trace.id)
        _skip(turn, route, refusal.code, refusal.param)
        raise _CannotCarry(refusal) from None


async def write_for_own_route(
    turn: Turn, routes: list[Route], question: Question
) -> tuple[Route, bytes, Answer]:
    """Converts the request for the first of the model's own routes that can carry it."""
    refusals = []
    for route in sorted(routes, key=lambda route: route.is_cooling):
        if route.name == question.model:
            try:
                _, body, reply = await _write(turn, route, question)
                return route, body, reply
            except _CannotCarry as skipped:
                refusals.append(skipped.refusal)
    raise refusals[0]


def _next_route(turn: Turn, pending: list[Route]) -> Route:
    """Takes the first that is not cooling down, or else the first."""
    if len(pending) > 1:
        position = next((n for n, route in enumerate(pending) if not route.is_cooling), 0)
        for route in pending[:position]:
            _skip(turn, route, "cooling_down")
        return pending.pop(position)
    return pending.pop()


async def ask(turn: Turn, routes: list[Route], question: Question) -> bytes:
    """Returns the first events. From then on `turn.reply` is the answer, for better or worse."""
    gateway = turn.gateway
    gateway.retry_allowance += gateway.config.retries.budget
    pending, failed, rounds = [*routes], list[tuple[Route, Failure]](), 0
    error: Exception | None = None
    may_fall_back = False
    while True:
        route = _next_route(turn, pending)
        if route.name != question.model and not may_fall_back:
            # Fallbacks are for failures: the model itself must be able to take the request.
            await write_for_own_route(turn, routes, question)
            may_fall_back = True
        try:
            return await _attempt(turn, route, question)
        except Failure as failure:
            may_fall_back = True
            if await question.amend(detached(failure)):
                pending.insert(0, route)
                continue
            if not failure.elsewhere:
                raise
            if failure.status == 404 and await route.upstream.has_wrong_url():
                # A typing mistake must not send all of a model's traffic to its fallback.
                message = f"Upstream '{route.upstream.name}' has a wrong base_url."
                failure = Failure(502, "upstream_misconfigured", f"{message} Run 'respgate check'.")
                if route.name == question.model:
                    pending = [other for other in pending if other.name == route.name]
            if failure.cools:
                route.cool(gateway.config.retries.cooldown, failure.retry_after)
            if failure.again:
                failed.append((route, failure))
            # A client does best to hear of a failure that is worth retrying.
            error = failure if failure.again or not failed else error
        except _CannotCarry as skipped:
            error = error or skipped.refusal
        if not pending:
            pending, failed = await _back_off(turn, failed, rounds), []
            rounds += 1
        if not pending:
            assert error
            raise error


async def _back_off(turn: Turn, failed: list[tuple[Route, Failure]], rounds: int) -> list[Route]:
    """Waits, and returns the routes to try again: none if the time or the budget is spent."""
    gateway, policy = turn.gateway, turn.gateway.config.retries
    if not failed or rounds >= policy.rounds or gateway.retry_allowance < 1:
        return []
    soonest = min(failure.retry_after or 0 for _, failure in failed)
    wait = soonest + _FIRST_BACKOFF * 2**rounds * random.uniform(0.5, 1)
    if time.monotonic() + wait > turn.client.started + policy.deadline:
        return []
    routes = [route for route, failure in failed if (failure.retry_after or 0) <= wait]
    gateway.retry_allowance -= len(routes)
    turn.upstream_seconds += wait
    await asyncio.sleep(wait)
    return routes


async def _attempt(turn: Turn, route: Route, question: Question) -> bytes:
    upstream, trace = route.upstream, turn.trace
    endpoint, body, reply = await _write(turn, route, question)
    await turn.hold_budget(route)
    if question.aloud:
        turn.speak_through(reply)
    turn.route, turn.reply, turn.asking = route, reply, True
    trace.attempts.append(
        attempt := Attempt(route.name, upstream.name, route.model, turn.elapsed_ms())
    )
    turn.expect(upstream.settings.first_byte_timeout)
    try:
        try:
            turn.connection = connection = await upstream.pool.send(endpoint, body)
            del body
            attempt.status = status = connection.status
            if status >= 300:
                details = await read_up_to(connection, _ERROR_BYTES)
                raise from_reply(status, details, connection.retry_after, upstream.secrets)
        except (OSError, asyncio.CancelledError) as error:
            raise _lost(turn, error) from None
        while not (events := await _pull(turn)) and not reply.ended:
            pass
        if not events and reply.error:
            raise _in_band(turn)
    except Failure as failure:
        turn.hang_up(failure.code, billable=False)
        raise
    route.failures, route.cooling_until = 0, 0
    if question.aloud:
        trace.model, trace.first_token_ms = route.name, turn.elapsed_ms()
    return events


def _lost(turn: Turn, error: BaseException) -> Failure:
    """Lets through any cancellation that is not a time-out."""
    if not isinstance(error, OSError):
        if not turn.timed_out():
            raise error
        error = TimeoutError()
    return from_transport(error, turn.route.upstream.name)


def _in_band(turn: Turn) -> Failure:
    return from_reply(None, turn.reply.error or b"", _NO_HEADERS, turn.route.upstream.secrets)


async def _pull(turn: Turn) -> bytes:
    connection = turn.connection
    assert connection
    try:
        data = await connection.read()
    except (OSError, asyncio.CancelledError) as error:
        failure = _lost(turn, error)
        # A reply that lacks only its last marker is whole.
        events = turn.reply.feed(b"", True)
        if turn.reply.error and not events:
            raise failure from None
        return events
    turn.heard_at, turn.patience = turn.watch.now, turn.route.upstream.settings.idle_timeout
    return turn.reply.feed(data, connection.done)


async def _pump(turn: Turn, events: bytes) -> bytes:
    reply = turn.reply
    while not reply.ended:
        if events:
            await turn.say(events)
        events = await _pull(turn)
    return events


async def relay(turn: Turn, events: bytes) -> bytes:
    """Sends events as they come. Returns the last ones, to go out with the terminal event."""
    reply = turn.reply
    try:
        if not reply.ended:
            # In a task of its own, a token resumes three frames and not the whole ASGI stack.
            events = await asyncio.create_task(_pump(turn, events))
        if reply.error:
            await turn.say(events)
            raise _in_band(turn)
    except Failure as failure:
        turn.hang_up(failure.code, billable=True)
        raise
    turn.hang_up(None, billable=True)
    turn.trace.outcome = turn.trace.attempts[-1].outcome
    return events

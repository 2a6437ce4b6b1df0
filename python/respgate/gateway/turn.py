"""A request's life: its clock, its voice to the client, and settling up however it ends."""

import asyncio
import contextlib
import math
import re
import time
from collections.abc import Awaitable, Callable
from typing import Protocol

import msgspec
from msgspec.structs import replace

from respgate.codec import BUGS
from respgate.codec.interface import Answer, Usage
from respgate.errors import ApiError, as_api_error, client_gone
from respgate.gateway.access import Caller
from respgate.gateway.gateway import Gateway
from respgate.gateway.limits import Lease
from respgate.gateway.pricing import Terms, cost_of
from respgate.gateway.routes import Route
from respgate.gateway.trace import Trace
from respgate.upstream.connection import Connection

_GONE, _TIMED_OUT = 1, 2
_CALL_DONE = re.compile(
    rb"event: response\.(?:function_call_arguments\.done\n|custom_tool_call_input\.done\n"
    rb'|output_item\.done\n[^\n]*?"type": ?"\w+_call")'
)
_PROMPT_BYTES = 1 << 20
_TRUNCATION_FLOOR = 2000


class Client(Protocol):
    """The other end of a turn: an HTTP exchange or a WebSocket."""

    trace: Trace
    caller: Caller
    started: float
    opened: bool  # something has been sent

    async def read_body(self, hold: Callable[[int], None]) -> bytes: ...

    async def send(self, data: bytes, more: bool) -> None: ...

    async def gone(self) -> None:
        """Returns when the client has disconnected."""


def overloaded() -> ApiError:
    return ApiError(503, "gateway_overloaded", "The gateway is at capacity.", retry_after=1)


class Turn:
    # Class-level defaults: a small turn never touches most of them.
    due = 0.0
    estimate = 0
    voice: Answer | None = None  # writes the heartbeats and the failure that the client sees
    route: Route
    reply: Answer
    terms: Terms
    connection: Connection | None = None
    asking = False  # an attempt is open and not yet accounted for
    upstream_seconds = 0.0
    _lease: Lease | None = None
    _held = 0
    _interruption = 0
    _sending = False
    _listener: asyncio.Task[None] | None = None
    _heartbeat: asyncio.Task[None] | None = None

    def __init__(self, gateway: Gateway, client: Client) -> None:
        self.gateway = gateway
        self.client = client
        self.trace = client.trace
        self.caller = client.caller
        self.watch = gateway.watch
        self.heard_at = self.spoke_at = self._received_at = client.started
        self.patience = gateway.config.server.body_timeout  # the longest silence allowed now
        self._has_body = False

    async def run(self, script: Callable[["Turn"], Awaitable[bytes]]) -> None:
        """The script returns its last bytes. An error is raised only if nothing has been sent."""
        turns = self.watch.turns
        if len(turns) >= self.gateway.config.server.max_requests:
            raise overloaded()
        self._task = asyncio.current_task()
        turns.add(self)
        try:
            try:
                last = await script(self)
            except asyncio.CancelledError:
                if self._take_interruption():
                    raise client_gone() from None
                raise
            finally:
                turns.discard(self)
                self._stop()
                if self._lease:  # before the last bytes, which may prompt the next request
                    usage = self.trace.usage
                    tokens = usage.input_tokens + usage.output_tokens if usage else 0
                    await self.gateway.limits.settle(self._lease, tokens, self.trace.cost)
        except BUGS as raised:
            error = as_api_error(raised, self.trace.id)
            if error.status == 499 and self._heartbeat:
                self._heartbeat.cancel()
            if not ((self.client.opened or self._heartbeat) and self.voice) or error.status == 499:
                raise error from None
            self.trace.outcome = error.code
            self.voice.fail(error.kind, error.code, error.payload(self.trace.id)["message"])
            last = self.voice.end()
        if self._heartbeat:
            await self._heartbeat
        await self.client.send(last, False)

    def _stop(self) -> None:
        if self._listener:
            self._listener.cancel()
        if self.asking:
            self.hang_up("cancelled", billable=True)
        self.watch.buffered -= self._held
        if self.trace.attempts:
            own = time.monotonic() - self._received_at - self.upstream_seconds
            self.trace.overhead_ms = own * 1e6 // 1 / 1e3

    async def receive(self) -> bytes:
        try:
            body = await self.client.read_body(self._hold)
        except asyncio.CancelledError:
            if self.timed_out():
                raise ApiError(
                    408, "request_timeout", "The request body arrived too slowly."
                ) from None
            raise
        self._has_body, self.patience = True, math.inf
        self._received_at = time.monotonic()
        if self.gateway.config.traces.prompts:
            prompt = body[:_PROMPT_BYTES].decode(errors="replace")
            self.trace.prompt = msgspec.Raw(msgspec.json.encode(prompt))
        return body

    def _hold(self, size: int) -> None:
        self._held += size
        self.watch.buffered += size
        if self.watch.buffered > self.gateway.config.server.max_buffered_bytes:
            raise overloaded()

    def release_body(self) -> None:
        self.watch.buffered -= self._held
        self._held = 0

    async def admit(self, estimate: int) -> None:
        self.estimate = estimate
        if self.caller.is_limited:
            self._lease = await self.gateway.limits.admit(self.caller, estimate, time.time())

    async def hold_budget(self, route: Route) -> None:
        if self._lease and route.tariff and self.caller.grant.monthly_budget is not None:
            cost = self.trace.cost + route.tariff.estimate(self.terms)
            await self.gateway.limits.hold(self._lease, cost)

    def elapsed_ms(self) -> float:
        return (time.monotonic() - self.client.started) * 1e6 // 1 / 1e3

    def expect(self, patience: float) -> None:
        self.heard_at, self.patience = self.watch.now, patience
        self.due = min(self.due, self.heard_at + patience)

    def speak_through(self, reply: Answer) -> None:
        if self.voice:
            reply.sequence = self.voice.sequence
        self.voice = reply

    async def say(self, events: bytes) -> None:
        self._sending = True
        if self._heartbeat:
            await self._heartbeat
            self._heartbeat = None
        await self.client.send(events, True)
        self._sending = False
        self.spoke_at = self.heard_at = self.watch.now

    async def say_until_calls(self, events: bytes) -> bytes:
        """Returns the events from the first that closes a call. No heartbeat overtakes them."""
        found = _CALL_DONE.search(events)
        cut = found.start() if found else len(events)
        if cut:
            await self.say(events[:cut])
        if found:
            self.spoke_at = math.inf
        return events[cut:]

    def tick(self, now: float) -> None:
        if self._has_body and not self._listener:
            self._listener = asyncio.create_task(self._listen())
        if now - self.heard_at > self.patience:
            # Silence while we are sending means that the client has stopped reading.
            self._interrupt(_GONE if self._sending else _TIMED_OUT)
        interval = self.gateway.config.server.heartbeat
        is_free = not self._sending and (not self._heartbeat or self._heartbeat.done())
        if self.voice and self.trace.stream and is_free and now - self.spoke_at >= interval:
            self.spoke_at = now
            self._heartbeat = asyncio.create_task(self._beat(self.voice.heartbeat()))
        self.due = (
            min(self.heard_at + self.patience, now + 1, max(self.spoke_at + interval, now))
            if self._listener
            else 0
        )

    async def _beat(self, events: bytes) -> None:
        with contextlib.suppress(ApiError):  # the listener reports a client that has gone
            await self.client.send(events, True)

    async def _listen(self) -> None:
        await self.client.gone()
        self._interrupt(_GONE)

    def _interrupt(self, reason: int) -> None:
        if self._task and not self._interruption:
            self._task.cancel()
        self._interruption = self._interruption and _GONE or reason
        self.patience = math.inf

    def _take_interruption(self) -> bool:
        """Whether the cancellation was ours alone; if so, it is over."""
        was_ours, self._interruption = self._interruption, 0
        return bool(was_ours and self._task and not self._task.uncancel())

    def timed_out(self) -> bool:
        return self._interruption == _TIMED_OUT and self._take_interruption()

    def hang_up(self, outcome: str | None, billable: bool) -> None:
        """Ends the open attempt and charges for it. No `outcome` means the reply's own status."""
        trace, route, attempt = self.trace, self.route, self.trace.attempts[-1]
        self.asking, self.patience = False, math.inf
        result = self.reply.outcome()
        attempt.outcome = outcome or result.status
        attempt.duration_ms = (self.elapsed_ms() - attempt.start_ms) * 1e3 // 1 / 1e3
        self.upstream_seconds += attempt.duration_ms / 1e3
        if self.connection:
            route.upstream.pool.release(self.connection, finished=not outcome)
            self.connection = None
        if not (billable or result.written or result.usage):
            return
        usage = result.usage or Usage()
        if self.estimate > _TRUNCATION_FLOOR and 0 < usage.input_tokens * 3 < self.estimate:
            trace.warnings = ("prompt_may_be_truncated",)
        if not usage.input_tokens:
            usage = replace(usage, input_tokens=self.estimate, estimated=True)
        guess = math.ceil(result.written / 4)
        if usage.output_tokens < guess and (outcome or not usage.output_tokens):
            usage = replace(usage, output_tokens=guess, estimated=True)
        items = self.reply.output() if route.dialect.protocol == "responses" else b""
        trace.cost += cost_of(route.tariff, usage, result.report, items, self.terms)
        trace.usage = trace.usage.plus(usage) if trace.usage else usage

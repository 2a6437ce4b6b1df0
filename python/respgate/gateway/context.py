"""What one model request carries through the pipeline, and how it is wound up however it ends."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable

import msgspec

from respgate.codec import BUGS
from respgate.errors import ApiError, as_api_error, client_gone
from respgate.gateway.access.billing import Bill
from respgate.gateway.downstream import Client, Downstream
from respgate.gateway.gateway import Gateway
from respgate.gateway.timeouts import Cancellation, Reason, Timeout
from respgate.telemetry.trace import milliseconds

_PROMPT_BYTES = 1 << 20

Handler = Callable[["RequestContext"], Awaitable[bytes]]


class RequestContext:
    """One request to a model. Each of its parts owns one job; this joins them to the timer."""

    def __init__(self, gateway: Gateway, client: Client) -> None:
        self.gateway = gateway
        self.trace = client.trace
        self.caller = client.caller
        self.started = client.started
        self.protocol = client.protocol
        self.timeout = Timeout(gateway.inflight)
        self.cancellation = Cancellation()
        self.downstream = Downstream(client, gateway.inflight)
        self.bill = Bill(gateway.limits, client.caller, client.trace)
        self._client = client
        self._buffered = 0
        self._received_at: float | None = None  # when the body was whole
        self._paused_seconds = 0.0
        self._next_tick = 0.0
        self._disconnect_watch: asyncio.Task[None] | None = None

    async def run(self, handler: Handler) -> None:
        """`handler` returns the reply's last bytes. An error is raised only if none was sent."""
        self.gateway.inflight.add(self, self.gateway.config.server.max_requests)
        try:
            try:
                last = await handler(self)
            except asyncio.CancelledError:
                if self.cancellation.recover():
                    raise client_gone() from None
                raise
            finally:
                self._leave()
                await self.bill.settle()  # before the last bytes, which may prompt the next request
        except BUGS as raised:
            error = as_api_error(raised, self.trace.id)
            if (events := self.downstream.in_band(error)) is None:
                raise error from None
            self.trace.outcome, last = error.code, events
        await self.downstream.finish(last)

    def _leave(self) -> None:
        self.gateway.inflight.remove(self)
        self.release_body()
        if self._disconnect_watch:
            self._disconnect_watch.cancel()
        if self._received_at and self.trace.attempts:
            own = time.monotonic() - self._received_at - self._paused_seconds
            for attempt in self.trace.attempts:
                own -= attempt.duration_ms / 1000
            self.trace.overhead_ms = milliseconds(own)

    async def read_body(self) -> bytes:
        """The body counts against `max_buffered_bytes` until `release_body`."""
        config = self.gateway.config
        self.timeout.start(config.server.body_timeout)
        try:
            body = await self._client.read_body(self._reserve)
        except asyncio.CancelledError:
            if self.cancellation.recover_from_timeout():
                message = "The request body arrived too slowly."
                raise ApiError(408, "request_timeout", message) from None
            raise
        self.timeout.clear()
        self._received_at = time.monotonic()
        if config.traces.prompts:
            prompt = body[:_PROMPT_BYTES].decode(errors="replace")
            self.trace.prompt = msgspec.Raw(msgspec.json.encode(prompt))
        return body

    def _reserve(self, size: int) -> None:
        self._buffered += size
        self.gateway.inflight.reserve(size, self.gateway.config.server.max_buffered_bytes)

    def release_body(self) -> None:
        self.gateway.inflight.release(self._buffered)
        self._buffered = 0

    def elapsed_ms(self) -> float:
        return milliseconds(time.monotonic() - self.started)

    async def pause(self, seconds: float) -> None:
        """Waits for an upstream's sake, so the time is not counted as the gateway's overhead."""
        self._paused_seconds += seconds
        await asyncio.sleep(seconds)

    def is_due(self, now: float) -> bool:
        return self._next_tick <= now or self.timeout.expires_at <= now

    def tick(self, now: float) -> None:
        """A request that ends before its first tick never needs a task to watch its client."""
        if self.timeout.expires_at <= now:
            self.timeout.clear()
            # Silence while we are sending means that the client has stopped reading.
            is_sending = self.downstream.is_sending
            self.cancellation.cancel(Reason.CLIENT_GONE if is_sending else Reason.TIMED_OUT)
        if not self._received_at:
            return
        self._disconnect_watch = self._disconnect_watch or asyncio.create_task(self._watch_client())
        interval = self.gateway.config.server.heartbeat
        if self.trace.stream and now - self.downstream.sent_at >= interval:
            self.downstream.send_heartbeat()
        next_heartbeat = self.downstream.sent_at + interval if self.trace.stream else math.inf
        self._next_tick = min(next_heartbeat, now + 1)

    async def _watch_client(self) -> None:
        await self._client.disconnected()
        self.timeout.clear()
        self.cancellation.cancel(Reason.CLIENT_GONE)

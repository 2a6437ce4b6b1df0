"""What one model request carries through the pipeline, and how it is wound up however it ends."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable

import msgspec

from respgate.codec import BUGS
from respgate.errors import ApiError, as_api_error
from respgate.gateway.downstream import Client, Downstream
from respgate.gateway.gateway import Gateway
from respgate.gateway.memory import BODY_COPIES
from respgate.gateway.open_request import OpenRequest
from respgate.gateway.timeouts import Reason, Timeout
from respgate.telemetry.trace import milliseconds

_PROMPT_BYTES = 1 << 20

Handler = Callable[["RequestContext"], Awaitable[bytes]]


class RequestContext(OpenRequest):
    """One request to a model. Each of its parts owns one job; this joins them to the timer."""

    def __init__(self, gateway: Gateway, client: Client) -> None:
        super().__init__(gateway, client)
        self.started = client.started
        self.protocol = client.protocol
        self.timeout = Timeout(gateway.inflight)
        self.downstream = Downstream(client, gateway.inflight)
        self._paused_seconds = 0.0
        self._next_tick = 0.0

    async def run(self, handler: Handler) -> None:
        """`handler` returns the reply's last bytes. An error is raised only if none was sent."""
        self._enter()
        try:
            last = await self._answer(handler)
        except BUGS as raised:
            error = as_api_error(raised, self.trace.id)
            if (events := self.downstream.in_band(error)) is None:
                raise error from None
            self.trace.outcome, last = error.code, events
        await self.downstream.finish(last)

    async def _answer(self, handler: Handler) -> bytes:
        try:
            await self.bill.admit()
            return await handler(self)
        except asyncio.CancelledError:
            if error := self.cancellation.recover():
                raise error from None
            raise
        finally:
            self._leave()
            self._record_overhead()
            await self.bill.settle()  # before the last bytes, which may prompt the next request

    def _evict(self) -> None:
        # A client that is not reading could not be told.
        is_sending = self.downstream.is_sending
        self.cancellation.cancel(Reason.CLIENT_GONE if is_sending else Reason.EVICTED)

    def _record_overhead(self) -> None:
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
            body = await self._client.read_body(self._reserve_body)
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

    def _reserve_body(self, size: int) -> None:
        self.memory.hold("input", size * BODY_COPIES)

    def release_body(self) -> None:
        """Once there is output, the request is not needed for another route."""
        self.memory.hold("input", 0)
        self.memory.hold("files", 0)

    def elapsed_ms(self) -> float:
        return milliseconds(time.monotonic() - self.started)

    async def pause(self, seconds: float) -> None:
        """Waits for an upstream's sake, so the time is not counted as the gateway's overhead."""
        self._paused_seconds += seconds
        await asyncio.sleep(seconds)

    def is_due(self, now: float) -> bool:
        return self._next_tick <= now or self.timeout.expires_at <= now

    def tick(self, now: float) -> None:
        if self.timeout.expires_at <= now:
            self.timeout.clear()
            # Silence while we are sending means that the client has stopped reading.
            is_sending = self.downstream.is_sending
            self.cancellation.cancel(Reason.CLIENT_GONE if is_sending else Reason.TIMED_OUT)
        if not self._received_at:
            return
        super().tick(now)
        interval = self.gateway.config.server.heartbeat
        if self.trace.stream and now - self.downstream.sent_at >= interval:
            self.downstream.send_heartbeat()
        next_heartbeat = self.downstream.sent_at + interval if self.trace.stream else math.inf
        self._next_tick = min(next_heartbeat, now + 1)

"""What one model request carries through the pipeline, and how it is wound up however it ends."""

import asyncio
import contextlib
import math
import time
from collections.abc import Awaitable, Callable, Iterator

from respgate.codec import BUGS
from respgate.errors import ApiError, as_api_error
from respgate.gateway.downstream import Client, Downstream
from respgate.gateway.gateway import Gateway
from respgate.gateway.memory import BODY_COPIES, TINY
from respgate.gateway.open_request import OpenRequest
from respgate.gateway.reply_memory import ReplyMemory
from respgate.gateway.routing.concurrency import Places
from respgate.gateway.timeouts import Reason, Timeout
from respgate.gateway.traced_content import trace_prompt
from respgate.telemetry.trace import milliseconds

Handler = Callable[["RequestContext"], Awaitable[bytes]]


class RequestContext(OpenRequest):
    """One request to a model. Each of its parts owns one job; this joins them to the timer."""

    def __init__(self, gateway: Gateway, client: Client) -> None:
        super().__init__(gateway, client)
        self.started = client.started
        self.protocol = client.protocol
        self.timeout = Timeout(gateway.inflight)
        self.downstream = Downstream(client, gateway.inflight)
        self.reply_memory: ReplyMemory | None = None  # once a reply is large enough to count
        self.place: Places | None = None  # where it holds one, until an attempt ends
        self.unlock: Callable[[], Awaitable[None]] | None = None  # frees its conversation
        self.round = 1  # of its tool loop
        self._is_answered = False  # only the last bytes remain
        self._is_settling = False  # which nothing may interrupt
        self._paused_seconds = 0.0
        self._next_tick = 0.0

    async def run(self, handler: Handler) -> None:
        """`handler` returns the reply's last bytes. An error is raised only if none was sent."""
        self._enter()
        try:
            try:
                last = await self._answer(handler)
            except BUGS as raised:
                error = as_api_error(raised, self.trace.id)
                if self.trace.tool_calls:  # a retry would run them again
                    error.should_retry = False
                if not self.downstream.is_in_band(error):
                    raise error from None
                self.trace.fail(error)
                last = await self.downstream.error_events(error)
            if self.reply_memory:
                self.reply_memory.count_closed()
            await self.downstream.finish(last)
        except asyncio.CancelledError:
            if gone := self.cancellation.recover():
                raise gone from None
            raise
        finally:
            self.downstream.close()
            try:
                if self.reply_memory:
                    await self.downstream.discard_if_large()
            finally:
                self.reply_memory = None  # it refers back to this request
                self._leave()

    async def _answer(self, handler: Handler) -> bytes:
        try:
            await self.bill.admit()
            return await handler(self)
        except asyncio.CancelledError:
            if error := self.cancellation.recover():
                raise error from None
            raise
        finally:
            self.free_place()
            self._record_overhead()
            self._is_answered = self._is_settling = True
            try:  # before the last bytes, which may prompt the next request
                if self.unlock:
                    await self.unlock()
            finally:
                await self.bill.settle()
            self._is_settling = False

    def _evict(self) -> None:
        self.downstream.evict()
        self._next_tick = 0
        if not (self._is_answered or self.downstream.is_sending):
            self.cancellation.cancel(Reason.EVICTED)

    def stop(self, error: ApiError) -> None:
        """Ends the request with this error, unless it has its answer."""
        if not self._is_answered:
            self.cancellation.cancel(error)

    def _on_disconnect(self) -> None:
        # The server also reports one when the reply has ended.
        if not (self.downstream.outlives_client() or self._is_answered):
            super()._on_disconnect()

    def _record_overhead(self) -> None:
        if self._received_at and self.trace.attempts:
            own = time.monotonic() - self._received_at - self._paused_seconds
            own -= self.trace.queued_ms / 1000
            for attempt in self.trace.attempts:
                own -= attempt.duration_ms / 1000
            self.trace.overhead_ms = milliseconds(own)

    async def read_body(self) -> bytes:
        """The body counts against `max_buffered_bytes` until `release_body`."""
        config = self.gateway.config
        self.timeout.start(config.server.body_timeout)
        try:
            body = await self.client.read_body(self._reserve_body)
        except asyncio.CancelledError:
            if self.cancellation.recover_from_timeout():
                message = "The request body arrived too slowly."
                raise ApiError(408, "request_timeout", message) from None
            raise
        self.timeout.clear()
        self._received_at = time.monotonic()
        if config.traces.prompts:
            await trace_prompt(self.trace, self.memory, body)
        return body

    def _reserve_body(self, size: int) -> None:
        if size > TINY:
            self.memory.hold("input", size * BODY_COPIES)

    def release_body(self) -> None:
        """Once there is output, the request is not needed for another route."""
        self.memory.release("input", "files", "documents")

    def take_place(self, upstream: str) -> bool:
        """False if the upstream is at its `max_concurrency`."""
        places = self.gateway.concurrency.places[upstream]
        self.place = places if places.take(self.caller.name) else None
        return self.place is not None

    def free_place(self, was_cut: bool = False) -> None:
        """Gives back the place that it holds, if any."""
        if place := self.place:
            self.place = None
            place.free(was_cut)

    def elapsed_ms(self) -> float:
        return milliseconds(time.monotonic() - self.started)

    async def pause(self, seconds: float) -> None:
        """Waits for an upstream's sake, so the time is not counted as the gateway's overhead."""
        self._paused_seconds += seconds
        await asyncio.sleep(seconds)

    @contextlib.contextmanager
    def waiting(self) -> Iterator[None]:
        """For a wait on a tool, which is not the gateway's overhead either."""
        started = time.monotonic()
        try:
            yield
        finally:
            self._paused_seconds += time.monotonic() - started

    def is_due(self, now: float) -> bool:
        return self._next_tick <= now or self.timeout.expires_at <= now

    def tick(self, now: float) -> None:
        downstream = self.downstream
        if self.timeout.expires_at <= now:
            if downstream.is_sending:  # it is not the upstream that is silent
                self.timeout.restart()
            else:
                self.timeout.clear()
                if not self._is_answered:
                    self.cancellation.cancel(Reason.TIMED_OUT)
        if not self._received_at or self._is_settling:
            return
        super().tick(now)
        is_writing = downstream.is_writing
        if is_writing and downstream.is_stalled(now, self.gateway.drain.has_begun):
            self.cancellation.cancel(Reason.CLIENT_GONE)
        next_heartbeat = math.inf
        if self.trace.stream and not self._is_answered:
            interval = self.gateway.config.server.heartbeat
            if now - downstream.sent_at >= interval:
                downstream.send_heartbeat()
            next_heartbeat = downstream.sent_at + interval
        wait = 0 if is_writing else min(downstream.patience, 1)
        self._next_tick = min(next_heartbeat, now + wait)

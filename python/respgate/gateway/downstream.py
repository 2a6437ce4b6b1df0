"""The client's side of a request: what is sent to it, in order, and the heartbeats between."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import Protocol, cast

from respgate import protocols
from respgate.codec.interface import Reply, ResponsesReply
from respgate.errors import ApiError
from respgate.gateway.access.keys import Caller
from respgate.gateway.clients.errors import error_reply
from respgate.gateway.connections import Peer
from respgate.gateway.inflight import InFlight
from respgate.telemetry.trace import Trace


class Client(Protocol):
    """The connection that a request came on: an HTTP exchange or a WebSocket."""

    trace: Trace
    caller: Caller
    peer: Peer
    started: float
    has_sent: bool  # so the status can no longer change
    protocol: protocols.Protocol

    def set_headers(self, headers: dict[str, str]) -> None:
        """An upstream's headers, to go out with the status in place of any earlier ones."""

    async def read_body(self, reserve: Callable[[int], None]) -> bytes:
        """Calls `reserve` with the body's size, as far as it is known, before it grows."""

    async def send(self, data: bytes, more: bool) -> None: ...

    async def disconnected(self) -> None:
        """Returns when the client has gone."""


class Downstream:
    """The only writer to a client. It keeps heartbeats from overtaking events."""

    __slots__ = ("_client", "_clock", "_heartbeat", "_reply", "_withheld", "is_sending", "sent_at")

    def __init__(self, client: Client, clock: InFlight) -> None:
        self.is_sending = False
        self.sent_at = client.started
        self._client = client
        self._clock = clock
        self._reply: Reply | None = None
        self._heartbeat: asyncio.Task[None] | None = None
        self._withheld = b""

    def attach(self, reply: Reply) -> None:
        """From now on `reply` writes the heartbeats and any failure, numbered after the last."""
        if self._reply:
            reply.sequence = self._reply.sequence
        self._reply = reply

    def set_headers(self, headers: dict[str, str]) -> None:
        self._client.set_headers(headers)

    async def send(self, events: bytes) -> None:
        self.is_sending = True
        if self._heartbeat:
            await self._heartbeat
            self._heartbeat = None
        await self._client.send(events, True)
        self.is_sending = False
        self.sent_at = self._clock.now

    def withhold(self, events: bytes) -> None:
        """These events go out with the last bytes, and not at all if the request then fails."""
        self._withheld = events

    def send_heartbeat(self) -> None:
        """Does nothing while other bytes are due first."""
        is_busy = (
            self.is_sending or self._withheld or self._heartbeat and not self._heartbeat.done()
        )
        if self._reply and not is_busy:
            self.sent_at = self._clock.now
            self._heartbeat = asyncio.create_task(self._send_quietly(self._reply.heartbeat()))

    async def _send_quietly(self, events: bytes) -> None:
        with contextlib.suppress(ApiError):  # the disconnect is noticed elsewhere
            await self._client.send(events, True)

    def in_band(self, error: ApiError) -> bytes | None:
        """The events that end a begun stream with the error. None if it needs a status instead."""
        if error.status == 499:
            if self._heartbeat:
                self._heartbeat.cancel()
            return None
        if not (self._reply and (self._client.has_sent or self._heartbeat)):
            return None
        withheld, self._withheld, trace_id = self._withheld, b"", self._client.trace.id
        if self._client.protocol != "responses":
            return error_reply(self._client.protocol, error, trace_id).as_event()
        # A Responses stream ends with its response, failed, under the next number.
        reply = cast(ResponsesReply, self._reply)
        reply.sequence -= withheld.count(b"\n\n")
        reply.fail(error.kind, error.code, error.payload(trace_id)["message"])
        return reply.end()

    async def finish(self, last: bytes) -> None:
        if self._heartbeat:
            await self._heartbeat
        await self._client.send(self._withheld + last, False)

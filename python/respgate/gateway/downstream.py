"""The client's side of a request: what is sent to it, in order, and the heartbeats between."""

import asyncio
import contextlib
import io
from collections.abc import Callable, Iterator
from typing import Protocol, TypeVar, TypeVarTuple, cast

from respgate import protocols
from respgate.codec.interface import Reply, ResponsesReply
from respgate.codec.placeholders import MARK, PIECE, pieces
from respgate.config import IDLE_TIMEOUT
from respgate.errors import ApiError, client_gone, overloaded
from respgate.gateway import drain
from respgate.gateway.access.keys import Caller
from respgate.gateway.clients.errors import error_reply
from respgate.gateway.connections import Peer
from respgate.gateway.inflight import InFlight
from respgate.gateway.offload import LARGE, offload
from respgate.telemetry.trace import Trace

T = TypeVar("T")
Args = TypeVarTuple("Args")

_EVICTION_PATIENCE = 0.5  # seconds for which a write may go on once its memory is needed


class Client(Protocol):
    """The connection that a request came on: an HTTP exchange or a WebSocket."""

    trace: Trace
    caller: Caller
    peer: Peer
    started: float
    has_sent: bool  # so the status can no longer change
    protocol: protocols.Protocol
    takes_whole_events: bool

    def set_headers(self, headers: dict[str, str]) -> None:
        """An upstream's headers, to go out with the status in place of any earlier ones."""

    async def read_body(self, reserve: Callable[[int], None]) -> bytes:
        """Calls `reserve` with the body's size, as far as it is known, before it grows."""

    async def send(self, data: bytes, more: bool) -> None: ...

    async def disconnected(self) -> None:
        """Returns when the client has gone."""


class Downstream:
    """The only writer to a client. It keeps heartbeats from overtaking events, and from calling a
    reply that a thread is working on."""

    __slots__ = (
        *("_client", "_clock", "_heartbeat", "_is_offloaded", "_reply", "_withheld"),
        *("_evicted_at", "is_gone", "is_sending", "patience", "reply_cost", "sent_at"),
    )

    def __init__(self, client: Client, clock: InFlight) -> None:
        self.is_sending = False
        self.is_gone = False
        self.sent_at = client.started  # when a write last began or ended
        self.patience: float = IDLE_TIMEOUT  # seconds for which the client may read nothing
        self.reply_cost = 0  # the most that a call of the reply may take
        self._client = client
        self._clock = clock
        self._reply: Reply | None = None
        self._heartbeat: asyncio.Task[None] | None = None
        self._withheld = b""
        self._is_offloaded = False
        self._evicted_at: float | None = None

    def attach(self, reply: Reply) -> None:
        """From now on `reply` writes the heartbeats and any failure, numbered after the last."""
        if self._reply:
            reply.sequence = self._reply.sequence
        self._reply = reply
        if self._client.protocol == "responses":
            cast(ResponsesReply, reply).use_placeholders(LARGE)

    def set_headers(self, headers: dict[str, str]) -> None:
        self._client.set_headers(headers)

    async def call(self, work: Callable[[*Args], T], *args: *Args) -> T:
        """For work on the reply, which goes to a thread once the reply is large."""
        if self.reply_cost <= LARGE:
            return work(*args)
        self._is_offloaded = True
        try:
            if self._heartbeat:
                await self._await_heartbeat()
            return await offload(work, *args)
        finally:
            self._is_offloaded = False

    async def send(self, events: bytes) -> None:
        self.is_sending = True
        if self._heartbeat:
            await self._await_heartbeat()
        self.sent_at = self._clock.now
        if len(events) > PIECE or MARK in events:
            await self._send_in_pieces(events, more=True)
        else:
            await self._client.send(events, True)
        self.is_sending = False
        self.sent_at = self._clock.now
        if self._evicted_at:
            raise overloaded()

    async def _send_in_pieces(self, *runs: bytes, more: bool) -> None:
        """So that a long text is never whole, and a slow reader shows that it is reading."""
        read = self._reply.long_text if self._reply else None
        outgoing: Iterator[bytes] = (piece for run in runs for piece in pieces(run, read))
        if self._client.takes_whole_events:
            outgoing = _whole_events(outgoing)
        due = b""
        for piece in outgoing:
            await asyncio.sleep(0)
            if self.is_gone:
                raise client_gone()
            if due:
                await self._client.send(due, True)
                self.sent_at = self._clock.now
            due = piece
        await self._client.send(due, more)

    def withhold(self, events: bytes) -> None:
        """These events go out with the last bytes, and not at all if the request then fails."""
        self._withheld = events

    def send_heartbeat(self) -> None:
        """Does nothing while other bytes are due first."""
        if self._reply and not (self.is_writing or self._withheld or self._is_offloaded):
            self.sent_at = self._clock.now
            self._heartbeat = asyncio.create_task(self._send_quietly(self._reply.heartbeat()))

    async def _send_quietly(self, events: bytes) -> None:
        with contextlib.suppress(ApiError):  # the disconnect is noticed elsewhere
            await self._send_in_pieces(events, more=True)

    async def _await_heartbeat(self) -> None:
        if self._heartbeat:
            await asyncio.shield(self._heartbeat)  # an error may follow only a whole event
            self._heartbeat = None

    @property
    def is_writing(self) -> bool:
        return self.is_sending or bool(self._heartbeat and not self._heartbeat.done())

    def outlives_client(self) -> bool:
        """Notes that the client has gone. True if the request goes on all the same."""
        self.is_gone = True
        return False

    def evict(self) -> None:
        """What is being sent has a moment to reach its end, after which `send` raises a 503."""
        self._evicted_at = self._clock.now

    def is_stalled(self, now: float, is_draining: bool) -> bool:
        """Whether the client has kept the current write waiting for too long."""
        patience = min(self.patience, drain.PATIENCE) if is_draining else self.patience
        deadline = self.sent_at + patience
        if self._evicted_at:
            deadline = min(deadline, self._evicted_at + _EVICTION_PATIENCE)
        return now >= deadline

    def is_in_band(self, error: ApiError) -> bool:
        """Whether the error can end a begun stream. If not, it needs a status."""
        has_begun = self._reply is not None and (self._client.has_sent or bool(self._heartbeat))
        return has_begun and error.status != 499

    async def error_events(self, error: ApiError) -> bytes:
        """The events that end a begun stream with the error."""
        self.is_sending = False
        withheld, self._withheld, trace_id = self._withheld, b"", self._client.trace.id
        if self._client.protocol != "responses":
            await self.discard_if_large()
            return error_reply(self._client.protocol, error, trace_id).as_event()
        if error.code == "gateway_overloaded":
            await self.discard_if_large()
        # A Responses stream ends with its response, failed, under the next number.
        reply = cast(ResponsesReply, self._reply)
        reply.sequence -= withheld.count(b"\n\n")
        await self.call(reply.fail, error.kind, error.code, error.payload(trace_id)["message"])
        return await self.call(reply.end)

    async def discard_if_large(self) -> None:
        """Giving much memory back to the system takes long, too."""
        if self._reply and self.reply_cost > LARGE:
            await self.call(self._reply.discard)
            self.reply_cost = 0
        elif self._reply and self._reply.size().uncopied:  # or it would wait for a collection
            self._reply.discard()

    async def finish(self, last: bytes) -> None:
        self.is_sending = True
        if self._heartbeat:
            await self._await_heartbeat()
        self.sent_at, withheld = self._clock.now, self._withheld
        if len(withheld) + len(last) > PIECE or MARK in withheld or MARK in last:
            await self._send_in_pieces(withheld, last, more=False)
        else:
            await self._client.send(withheld + last, False)

    def close(self) -> None:
        """Stops writing."""
        self.is_sending, self._withheld = False, b""
        if self._heartbeat:
            self._heartbeat.cancel()
            self._heartbeat = None


def _whole_events(outgoing: Iterator[bytes]) -> Iterator[bytes]:
    """For each piece, the events that it completes, which may be none."""
    begun = io.BytesIO()
    for piece in outgoing:
        events, blank_line, rest = piece.rpartition(b"\n\n")
        if blank_line:
            begun.writelines((events, blank_line))
            events, begun = begun.getvalue(), io.BytesIO()
        begun.write(rest)
        yield events
    if begun.tell():
        yield begun.getvalue()

"""One WebSocket: its messages in and out, and the slot and memory that it holds."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterator

import orjson
from starlette.types import Message, Receive, Scope, Send

from respgate.api import events
from respgate.api.exchange import Exchange, begin_trace
from respgate.api.lanes import Address, address_of, evident_lane
from respgate.errors import ApiError, client_gone, detached, too_large
from respgate.gateway.offload import MAX_BODY, offload_if_costly

_QUEUED = 4
_LARGEST_UNFINISHED = 80 << 20  # Granian allows a message of 64 MiB, in frames of 16 MiB
_EVENT_COPIES = 3  # while it is sent: as bytes, as text and as Granian's
_TRY_AGAIN_LATER = 1013
_EVICTED_SECONDS = 0.1  # to take the close frame


class Socket(Exchange):
    """A WebSocket, which is the client of one request after another.

    Granian keeps each of a socket's two buffers at its largest size, so only closing frees them.
    """

    takes_whole_events = True
    stream_id: str | None = None  # the lane of this request, which each of its events repeats
    _message: bytes | ApiError = b""
    _sent = 0  # events of this request
    _received = 0  # bytes of whole messages
    _largest_in = _largest_out = 0
    _was_evicted = _has_stalled = False

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        super().__init__(scope["app"].gateway, scope, receive, send, "responses")
        self._inbox: asyncio.Queue[bytes | ApiError] = asyncio.Queue(_QUEUED)
        self._closed = asyncio.Event()

    @contextlib.contextmanager
    def admitted(self) -> Iterator[None]:
        """Holds a slot, which its requests then use. Raises a 429 or a 503."""
        gateway, name, streams = self.gateway, self.caller.name, self.caller.open_streams
        counts, sockets = gateway.connections.socket_counts, gateway.connections.sockets
        if streams and counts[name] >= (most := 2 * streams + 2):
            message = f"This key has reached its limit of {most} open WebSockets. Close one first."
            raise ApiError(429, "rate_limit_exceeded", message, retry_after=1)
        self.memory = gateway.admit(self, name, self._evict)
        counts[name] += 1
        sockets[self.peer] = self._count_unfinished
        try:
            yield
        finally:
            self._end()
            counts[name] -= 1
            sockets.pop(self.peer, None)
            gateway.slots.free(self)
            self.memory.close()
            del self.memory  # it refers back to this socket

    def _hold(self, part: str, size: int) -> None:
        if not self._closed.is_set():
            self.memory.hold(part, size)

    def _evict(self) -> None:
        self._was_evicted = True
        self.memory.close()
        self._end()

    def _end(self) -> None:
        self._closed.set()
        while not self._inbox.empty():
            self._inbox.get_nowait()
        self._inbox.put_nowait(b"")  # wakes `next_request`

    def _count_unfinished(self, bytes_read: int) -> None:
        try:
            self._hold("unfinished", min(max(0, bytes_read - self._received), _LARGEST_UNFINISHED))
        except ApiError:
            self._evict()

    async def listen(self) -> None:
        """Queues incoming messages until the socket closes."""
        with contextlib.suppress(OSError, RuntimeError):
            while (message := await self.receive())["type"] == "websocket.receive":
                await self._inbox.put(self._counted(message))
        self._end()

    def _counted(self, message: Message) -> bytes | ApiError:
        """The message's bytes, or the error to answer it with if there is no room for them."""
        data: bytes = message.pop("bytes", None) or message.pop("text", "").encode()
        if self._closed.is_set():
            return b""
        self._received += len(data)
        self._largest_in = max(self._largest_in, len(data))
        try:
            self._hold("unfinished", 0)
            self._hold("read buffer", self._largest_in)
        except ApiError:
            self._evict()
            return b""
        try:
            if not self._closed.is_set():
                self.memory.add(len(data), "queued")
        except ApiError as error:
            return detached(error)
        return data

    async def next_request(self) -> bool:
        """Waits for a message and starts its trace. False once the socket has closed."""
        self._take_message()
        if self._closed.is_set():
            return False
        self.memory.is_spare = self._inbox.empty()
        self._message = await self._inbox.get()
        self.memory.is_spare = False
        self.begin_request()
        if isinstance(self._message, bytes):
            self.stream_id = evident_lane(self._message)
        return not self._closed.is_set()

    def begin_request(self) -> None:
        """Starts a new trace, on no lane."""
        self.has_sent, self.started, self._sent, self.stream_id = False, time.monotonic(), 0, None
        self.trace = begin_trace("WS", self.scope, self.headers)

    def _take_message(self) -> bytes:
        message, self._message = self._message, b""
        if not isinstance(message, bytes):
            return b""
        if not self._closed.is_set():
            self.memory.add(-len(message), "queued")
        return message

    async def read_address(self) -> Address:
        """Finds the current message's lane, which its events then name."""
        if isinstance(self._message, ApiError):
            raise self._message
        address = await offload_if_costly(len(self._message), address_of, self._message)
        self.stream_id = address.stream_id
        return address

    async def read_body(self, reserve: Callable[[int], None]) -> bytes:
        """Hands over the current message, and keeps no copy."""
        message = self._take_message()
        if len(message) > MAX_BODY:
            raise too_large("The message", MAX_BODY)
        reserve(len(message))
        return message

    async def disconnected(self) -> None:
        """Returns when the socket has closed."""
        await self._closed.wait()

    def drop(self) -> None:
        """Gives up on a client that has stopped reading."""
        super().drop()
        self._has_stalled = True
        self._end()

    async def _send_event(self, payload: bytes | memoryview) -> None:
        """Events are numbered afresh, since some are joined."""
        lane, size = self.stream_id, len(payload)
        ending = b"}" if lane is None else b',"stream_id":%b}' % orjson.dumps(lane)
        try:
            if size < events.BLOCK:
                text = events.message_text(payload, self._sent, ending)
            else:
                self._hold("event", size * _EVENT_COPIES)
                self._hold("write buffer", max(self._largest_out, size))
                self._largest_out = max(self._largest_out, size)
                text = await offload_if_costly(
                    size, events.message_text, payload, self._sent, ending
                )
            if self._closed.is_set():
                raise client_gone()
            self._sent += 1
            await self.transmit({"type": "websocket.send", "text": text})
        except (OSError, RuntimeError):
            raise client_gone() from None
        except asyncio.CancelledError:
            self.drop()
            raise
        finally:
            if size >= events.BLOCK:
                self._hold("event", 0)

    async def send(self, data: bytes, more: bool) -> None:
        """Sends server-sent events as messages."""
        self.has_sent = True
        for payload in events.payloads(data):
            await self._send_event(payload)

    async def refuse(self, error: ApiError) -> None:
        """Sends an `error` event. The socket stays open."""
        self.trace.fail(error)
        self.trace.status = error.status
        event = {"type": "error", "status": error.status, "error": error.payload(self.trace.id)}
        with contextlib.suppress(ApiError, TimeoutError):
            async with self.gateway.drain.client_timeout(self.gateway.config.server.body_timeout):
                await self._send_event(orjson.dumps(event))

    async def close(self) -> None:
        """Sends the close frame, unless the client has stopped reading."""
        if self._has_stalled:
            return
        seconds, code = self.gateway.config.server.body_timeout, 1000
        if self._was_evicted:
            seconds, code = _EVICTED_SECONDS, _TRY_AGAIN_LATER
        try:
            with contextlib.suppress(ConnectionError, RuntimeError):
                async with self.gateway.drain.client_timeout(seconds):
                    await self.transmit({"type": "websocket.close", "code": code})
        except OSError:
            self.drop()

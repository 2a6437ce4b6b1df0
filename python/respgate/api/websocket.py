"""WebSocket mode: the requests of `POST /v1/responses`, one after another on one socket."""

import asyncio
import contextlib
import functools
import itertools
import operator
import re
import time
from collections.abc import Callable, Iterator
from typing import Any

import msgspec
import orjson
from starlette.types import Message, Receive, Scope, Send

from respgate.api.endpoint import record
from respgate.api.exchange import REASONING_INCLUDED, Exchange, begin_trace
from respgate.api.lanes import Address, Lanes, address_of
from respgate.codec import BUGS
from respgate.errors import ApiError, as_api_error, client_gone, too_large
from respgate.gateway.context import RequestContext
from respgate.gateway.offload import MAX_BODY, offload_if_costly
from respgate.gateway.pipeline import respond

_LIFETIME = 3600
_QUEUED = 4
_SEQUENCE = re.compile(rb'"sequence_number":\d+')
_JOINABLE = {
    b"event: response.%b.delta" % stem
    for stem in (
        b"output_text",
        b"reasoning_text",
        b"reasoning_summary_text",
        b"function_call_arguments",
        b"custom_tool_call_input",
    )
}


def _payloads(stream: bytes) -> Iterator[bytes]:
    """The events' JSON. Deltas that arrived together become one: a message costs a thread hop."""
    events = (event.partition(b"\ndata: ") for event in stream.split(b"\n\n"))
    for name, group in itertools.groupby(events, operator.itemgetter(0)):
        payloads = [payload for _, _, payload in group if payload]
        if len(payloads) > 1 and name in _JOINABLE:
            yield from _joined(payloads)
        elif name != b"event: error":  # it would end the request ahead of response.failed
            yield from payloads


def _joined(payloads: list[bytes]) -> Iterator[bytes]:
    deltas = msgspec.json.decode(b"[%b]" % b",".join(payloads))
    for _, group in itertools.groupby(deltas, _delta_target):
        first, *rest = group
        if rest:
            first["delta"] += "".join([event["delta"] for event in rest])
        yield msgspec.json.encode(first)


def _delta_target(event: dict[str, Any]) -> object:
    if event.get("logprobs") or not isinstance(event.get("delta"), str):
        return object()
    return event.get("output_index"), event.get("content_index"), event.get("summary_index")


class Socket(Exchange):
    """A WebSocket, which is the client of one request after another."""

    message = b""
    stream_id: str | None = None  # the lane of this request, which each of its events repeats
    _sent = 0  # events of this request

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        super().__init__(scope["app"].gateway, scope, receive, send, "responses")
        self.inbox: asyncio.Queue[bytes | None] = asyncio.Queue(_QUEUED)
        self._closed = asyncio.Event()

    async def listen(self) -> None:
        """Queues incoming messages until the socket closes."""
        with contextlib.suppress(OSError, RuntimeError):
            while (message := await self.receive())["type"] == "websocket.receive":
                await self.inbox.put(message.pop("bytes", None) or message.pop("text", "").encode())
        self._closed.set()
        await self.inbox.put(None)

    async def next_request(self) -> bool:
        """Waits for a message and starts its trace. False once the socket has closed."""
        message = await self.inbox.get()
        self.message, self.has_sent, self.started = message or b"", False, time.monotonic()
        self._sent, self.stream_id = 0, None
        self.trace = begin_trace("WS", self.scope["path"], self.headers)
        return message is not None and not self._closed.is_set()

    async def read_address(self) -> Address:
        """Finds the current message's lane, which its events then name."""
        address = await offload_if_costly(len(self.message), address_of, self.message)
        self.stream_id = address.stream_id
        return address

    async def read_body(self, reserve: Callable[[int], None]) -> bytes:
        """Hands over the current message, and keeps no copy."""
        message, self.message = self.message, b""
        if len(message) > MAX_BODY:
            raise too_large("The message", MAX_BODY)
        reserve(len(message))
        return message

    async def disconnected(self) -> None:
        """Returns when the socket has closed."""
        await self._closed.wait()

    async def _send_event(self, event: bytes) -> None:
        if self.stream_id is not None:
            event = b'%b,"stream_id":%b}' % (event[:-1], orjson.dumps(self.stream_id))
        try:
            await self.transmit({"type": "websocket.send", "text": event.decode()})
        except (OSError, RuntimeError):
            raise client_gone() from None

    async def send(self, data: bytes, more: bool) -> None:
        """Sends server-sent events as messages, numbered afresh since some are joined."""
        self.has_sent = True
        for payload in _payloads(data):
            numbered = _SEQUENCE.sub(b'"sequence_number":%d' % self._sent, payload, count=1)
            self._sent += 1
            await self._send_event(numbered)

    async def refuse(self, error: ApiError) -> None:
        """Sends an `error` event. The socket stays open."""
        self.trace.outcome, self.trace.status = error.code, error.status
        event = {"type": "error", "status": error.status, "error": error.payload(self.trace.id)}
        with contextlib.suppress(ApiError):
            await self._send_event(orjson.dumps(event))


async def _deny(scope: Scope, receive: Receive, send: Send, error: ApiError) -> None:
    """Answers the upgrade with an HTTP error."""

    async def send_denial(message: Message) -> None:
        await send({**message, "type": f"websocket.{message['type']}"})

    if "websocket.http.response" not in scope.get("extensions", {}):
        await send({"type": "websocket.close", "code": 1008})
        return
    exchange = Exchange(scope["app"].gateway, scope, receive, send_denial)
    await exchange.refuse(error)
    record(exchange)


class ResponsesSocket:
    """The ASGI app for a WebSocket on `/v1/responses`."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        socket = Socket(scope, receive, send)
        await receive()
        try:
            await socket.authenticate()
        except ApiError as error:
            await _deny(scope, receive, send, error)
            return
        headers = [REASONING_INCLUDED, (b"x-gateway-trace-id", socket.trace.id.encode())]
        await send({"type": "websocket.accept", "headers": headers})
        listener = asyncio.create_task(socket.listen())
        try:
            await _serve_requests(socket)
        finally:
            listener.cancel()
        with contextlib.suppress(OSError, RuntimeError):
            await send({"type": "websocket.close", "code": 1000})


async def _serve_requests(socket: Socket) -> None:
    lanes = Lanes()
    closes_at = asyncio.get_running_loop().time() + _LIFETIME
    while True:
        try:
            async with asyncio.timeout_at(closes_at):
                if not await socket.next_request():
                    return
        except TimeoutError:
            message = "This socket has been open for 60 minutes. Open a new one."
            await socket.refuse(ApiError(400, "websocket_connection_limit_reached", message))
            return
        if socket.gateway.drain.has_begun:
            return
        with socket.gateway.drain.socket_request():
            await _serve_request(socket, lanes)
        if socket.trace.status == 401:
            return


async def _serve_request(socket: Socket, lanes: Lanes) -> None:
    try:
        address = await socket.read_address()
        await socket.authenticate()  # the key may have been revoked since
        handler = functools.partial(respond, socket=lanes.history_for(address))
        await RequestContext(socket.gateway, socket).run(handler)
    except BUGS as error:
        await socket.refuse(as_api_error(error, socket.trace.id))
    finally:
        record(socket)

"""WebSocket mode: the requests of `POST /v1/responses`, one after another on one socket."""

import asyncio
import contextlib

from starlette.types import Message, Receive, Scope, Send

from respgate.api.endpoint import record
from respgate.api.exchange import REASONING_INCLUDED, Exchange
from respgate.api.lanes import Lanes
from respgate.api.socket_client import Socket
from respgate.codec import BUGS
from respgate.errors import ApiError, as_api_error
from respgate.gateway.context import RequestContext
from respgate.gateway.pipeline import respond

_LIFETIME = 3600


async def _deny(socket: Socket, error: ApiError) -> None:
    """Answers the upgrade with an HTTP error."""
    scope, send = socket.scope, socket.transmit

    async def send_denial(message: Message) -> None:
        await send({**message, "type": f"websocket.{message['type']}"})

    if "websocket.http.response" not in scope.get("extensions", {}):
        await send({"type": "websocket.close", "code": 1008})
        return
    exchange = Exchange(socket.gateway, scope, socket.receive, send_denial)
    exchange.trace = socket.trace
    await exchange.refuse(error)
    record(exchange)


class ResponsesSocket:
    """The ASGI app for a WebSocket on `/v1/responses`."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        socket = Socket(scope, receive, send)
        await receive()
        with contextlib.ExitStack() as held:
            try:
                await socket.authenticate()
                held.enter_context(socket.admitted())
            except ApiError as error:
                await _deny(socket, error)
                return
            headers = [REASONING_INCLUDED, (b"x-gateway-trace-id", socket.trace.id.encode())]
            await send({"type": "websocket.accept", "headers": headers})
            listener = asyncio.create_task(socket.listen())
            try:
                with contextlib.closing(Lanes(socket.gateway.memory, socket.caller.name)) as lanes:
                    await _serve_requests(socket, lanes)
            finally:
                listener.cancel()
            await socket.close()


async def _serve_requests(socket: Socket, lanes: Lanes) -> None:
    loop = asyncio.get_running_loop()
    closes_at = loop.time() + _LIFETIME
    while loop.time() < closes_at:  # a queued message would be taken ahead of the time-out
        try:
            async with asyncio.timeout_at(closes_at):
                if not await socket.next_request():
                    return
        except TimeoutError:
            break
        if socket.gateway.drain.has_begun:
            return
        with socket.gateway.drain.socket_request():
            await _serve_request(socket, lanes)
        if socket.trace.status == 401:
            return
    socket.begin_request()
    message = "This socket has been open for 60 minutes. Open a new one."
    await socket.refuse(ApiError(400, "websocket_connection_limit_reached", message))


async def _serve_request(socket: Socket, lanes: Lanes) -> None:
    async def answer(ctx: RequestContext) -> bytes:
        return await respond(ctx, lanes.history_for(await socket.read_address()))

    try:
        await socket.authenticate()  # the key may have been revoked since
        await RequestContext(socket.gateway, socket).run(answer)
    except BUGS as error:
        await socket.refuse(as_api_error(error, socket.trace.id))
    finally:
        lanes.count()
        record(socket)

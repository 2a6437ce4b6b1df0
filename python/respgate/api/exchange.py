"""One HTTP request and its reply, on plain ASGI: Starlette's wrappers cost as much as a request."""

import asyncio
import codecs
import contextlib
import functools
import math
import time
from collections.abc import Callable, Iterator
from typing import Any

import msgspec
import orjson
from starlette.datastructures import QueryParams
from starlette.types import Receive, Scope, Send

from respgate.api.body import decompress, joined
from respgate.errors import ApiError, client_gone, invalid, too_large
from respgate.fair_executor import OWNER
from respgate.gateway.access.keys import Caller
from respgate.gateway.clients.errors import error_reply
from respgate.gateway.connections import Peer
from respgate.gateway.gateway import Gateway
from respgate.gateway.memory import Reservation
from respgate.gateway.offload import CROWD, MAX_BODY, take_turn_in_crowd
from respgate.gateway.timeouts import Cancellation, Reason
from respgate.ids import new_id
from respgate.protocols import Protocol
from respgate.telemetry.trace import Trace
from respgate.telemetry.trace_context import adopt_parent

Headers = list[tuple[bytes, bytes]]

SLICE = 64 << 10  # Granian copies what it is given, and queues four sends before one waits
_LINGER_SECONDS, _LINGER_PAUSE = 30, 5  # as nginx's
_MOST_LINGERING = 64  # for each key, and for having none

JSON = (b"content-type", b"application/json")
REASONING_INCLUDED = (b"x-reasoning-included", b"true")
_EVENT_STREAM = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]


def begin_trace(method: str, scope: Scope, headers: dict[bytes, bytes]) -> Trace:
    now = time.time()
    trace = Trace(new_id(now), now, method, scope["path"][:200])
    if value := headers.get(b"x-request-id") or headers.get(b"x-client-request-id"):
        trace.request_id = value[:800].decode(errors="replace")[:200]
    if value := headers.get(b"x-app-name"):
        trace.app_name = value[:400].decode(errors="replace")[:100]
    if value := headers.get(b"x-app-url"):
        trace.app_url = value[:1200].decode(errors="replace")[:300]
    if b"traceparent" in headers:
        adopt_parent(trace, scope["headers"])
    return trace


class Exchange:
    """What a handler gets: the request, its trace and caller, and the ways to reply."""

    caller: Caller
    memory: Reservation  # set for a handler that is `admitted`
    has_sent = False
    takes_whole_events = False
    _has_more_body = True
    protocol: Protocol = "responses"  # whose envelope its errors take
    _upstream_headers: dict[str, str] = {}

    def __init__(
        self,
        gateway: Gateway,
        scope: Scope,
        receive: Receive,
        send: Send,
        protocol: Protocol | None = None,
    ) -> None:
        self.gateway = gateway
        self.scope = scope
        self.receive = receive
        self.transmit = send
        self.peer: Peer = tuple(scope.get("client") or ("", ""))  # type: ignore[assignment]
        self.started = time.monotonic()
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        self.trace = begin_trace(scope.get("method", "GET"), scope, self.headers)
        if protocol or b"anthropic-version" in self.headers:
            self.protocol = protocol or "messages"

    async def authenticate(self) -> None:
        """Finds the request's caller, or raises the error that refuses it."""
        keys = self.gateway.authenticator
        origin = self.headers, self.peer[0], self.scope.get("http_version", "1.1")
        self.caller = keys.known(*origin) or await keys.identify(*origin)
        self.trace.key, self.trace.team = self.caller.name, self.caller.team
        OWNER.set(self.caller.name)
        self.gateway.connections.claim(self.peer, self.caller.name)

    def path_param(self, name: str) -> str:
        return str(self.scope["path_params"][name])

    @property
    def query(self) -> QueryParams:
        return QueryParams(self.scope["query_string"])

    def limit(self, default: int, most: int) -> int:
        given = self.query.get("limit", str(default))
        if not (given.isascii() and given.isdigit() and len(given) < 9 and 0 < int(given) <= most):
            raise invalid("limit", f"'limit' must be between 1 and {most}.")
        return int(given)

    def choice(self, name: str, options: tuple[str, ...]) -> str:
        """The first option is the default."""
        given = self.query.get(name, options[0])
        if given not in options:
            raise invalid(name, f"'{name}' must be one of {', '.join(options)}.")
        return given

    async def read_piece(self) -> tuple[bytes, bool]:
        if len(self.gateway.slots.holders) > CROWD:
            async with self.gateway.connections.readers[self.trace.key]:
                message = await self.receive()
        else:
            message = await self.receive()
        if message["type"] != "http.request":
            await take_turn_in_crowd()
            raise client_gone()
        self._has_more_body = more = message.get("more_body", False)
        return message.get("body", b""), more

    async def discard_body(self) -> None:
        """After a refusal. A client that is still writing would lose it to a reset."""
        lingering, owner = self.gateway.connections.lingering, self.trace.key
        has_body = b"content-length" in self.headers or b"transfer-encoding" in self.headers
        if not (has_body and self._has_more_body) or lingering[owner] >= _MOST_LINGERING:
            return
        lingering[owner] += 1
        pause = min(_LINGER_PAUSE, self.gateway.config.server.body_timeout)
        try:
            with contextlib.suppress(ApiError, OSError):
                async with asyncio.timeout(_LINGER_SECONDS):
                    while self._has_more_body:
                        async with asyncio.timeout(pause):
                            await self.read_piece()
        finally:
            lingering[owner] -= 1

    async def read_body(self, reserve: Callable[[int], None]) -> bytes:
        """The body, decompressed. One that declares its size is refused before it is read."""
        declared = int(self.headers.get(b"content-length", 0))
        if declared > MAX_BODY:
            raise too_large("The request body", MAX_BODY)
        reserve(declared)
        pieces, size, more = [], 0, True
        while more:
            piece, more = await self.read_piece()
            pieces.append(piece)
            size += len(piece)
            if size > MAX_BODY:
                raise too_large("The request body", MAX_BODY)
            if size > declared:
                reserve(size)
            elif size == declared != 0 and b"transfer-encoding" not in self.headers:
                # Asking for the empty piece that follows would cost a switch of threads.
                self._has_more_body = more = False
        body = piece if len(pieces) == 1 else await joined(pieces)
        del pieces, piece
        if encoding := self.headers.get(b"content-encoding"):
            body = await decompress(body, encoding, reserve)
        return body.removeprefix(codecs.BOM_UTF8)

    async def read_body_in_time(self, reserve: Callable[[int], None]) -> bytes:
        """As `read_body`, within `body_timeout`, for a request that has no timer of its own."""
        try:
            async with self.gateway.drain.client_timeout(self.gateway.config.server.body_timeout):
                return await self.read_body(reserve)
        except TimeoutError:
            raise ApiError(408, "request_timeout", "The request body arrived too slowly.") from None

    async def disconnected(self) -> None:
        while (await self.receive())["type"] != "http.disconnect":
            pass
        await take_turn_in_crowd()

    def set_headers(self, headers: dict[str, str]) -> None:
        self._upstream_headers = headers

    async def open(self, status: int, headers: Headers) -> None:
        self.has_sent, self.trace.status = True, status
        headers.append((b"x-gateway-trace-id", self.trace.id.encode()))
        if self.trace.dropped:
            headers.append((b"x-gateway-dropped", ", ".join(self.trace.dropped).encode()))
        if self.protocol != "responses":
            given = {"request-id": self.trace.id} if self.protocol == "messages" else {}
            for name, value in self._upstream_headers.items():
                if value and value.isprintable():
                    given[name] = value
            headers += [(name.encode(), value.encode()) for name, value in given.items()]
        if self.gateway.drain.announced_at:
            headers.append(self.gateway.drain.closing_header())
        await self.transmit({"type": "http.response.start", "status": status, "headers": headers})

    async def send(self, data: bytes, more: bool) -> None:
        """Part of a model's reply."""
        try:
            if not self.has_sent:
                kind = _EVENT_STREAM if self.trace.stream else [JSON]
                await self.open(200, [*kind, REASONING_INCLUDED])
            await self.transmit({"type": "http.response.body", "body": data, "more_body": more})
        except OSError:
            raise client_gone() from None
        except asyncio.CancelledError:
            self.drop()
            raise

    async def write(self, data: bytes, more: bool, seconds: float) -> None:
        """Sends in slices, and drops a client that takes none of them for `seconds`."""
        try:
            for start in range(0, len(data) or 1, SLICE):
                piece, is_last = data[start : start + SLICE], start + SLICE >= len(data)
                async with self.gateway.drain.client_timeout(seconds):
                    await self.transmit(
                        {
                            "type": "http.response.body",
                            "body": piece,
                            "more_body": more or not is_last,
                        }
                    )
        except OSError:
            self.drop()
            raise client_gone() from None
        except asyncio.CancelledError:
            self.drop()
            raise

    def drop(self) -> None:
        """Gives up on a client that has stopped reading."""
        self.gateway.connections.drop(self.peer)

    async def reply(self, body: bytes, headers: Headers, status: int = 200) -> None:
        if len(body) <= SLICE:
            await self.open(status, headers)
            await self.transmit({"type": "http.response.body", "body": body})
            return
        with self._holding(len(body)):
            await self.open(status, [*headers, (b"content-length", b"%d" % len(body))])
            await self.write(body, False, self.gateway.config.server.body_timeout)

    @contextlib.contextmanager
    def _holding(self, size: int) -> Iterator[None]:
        """Counts a reply that may have to wait for its client, with a slot if it has none."""
        if self in self.gateway.slots.holders:
            self.memory.hold("reply", size)
            yield
            return
        cancellation = Cancellation()
        evict = functools.partial(cancellation.cancel, Reason.CLIENT_GONE)
        memory = self.gateway.admit(self, self.trace.key, evict)
        try:
            memory.hold("reply", size)
            yield
        except asyncio.CancelledError:
            if error := cancellation.recover():
                raise error from None
            raise
        finally:
            memory.close()
            self.gateway.slots.free(self)

    async def json(self, value: Any, status: int = 200) -> None:
        await self.reply(orjson.dumps(value), [JSON], status)

    async def page(self, entries: list[dict[str, Any]], limit: int) -> None:
        """`entries` has more than `limit` if there is a further page."""
        data = entries[:limit]
        first, last = (data[0].get("id"), data[-1].get("id")) if data else (None, None)
        page = {
            "object": "list",
            "data": data,
            "first_id": first,
            "last_id": last,
            "has_more": len(entries) > limit,
        }
        await self.reply(msgspec.json.encode(page), [JSON])

    async def refuse(self, error: ApiError) -> None:
        self.trace.fail(error)
        if self.has_sent or error.status == 499:
            self.trace.status = self.trace.status if self.has_sent else error.status
            return
        headers = [JSON]
        if error.should_retry is not None:
            headers.append((b"x-should-retry", orjson.dumps(error.should_retry)))
        # Without it, Codex would not retry a 429.
        if error.retry_after is not None or error.status == 429 and error.should_retry is not False:
            headers.append((b"retry-after", b"%d" % math.ceil(error.retry_after or 1)))
        if error.status == 401:
            headers.append((b"www-authenticate", b"Bearer"))
        reply = error_reply(self.protocol, error, self.trace.id)
        await self.open(reply.status, headers)
        await self.transmit({"type": "http.response.body", "body": orjson.dumps(reply.body)})

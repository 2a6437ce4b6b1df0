"""A connection on httpx. Each has a transport of its own: httpx's pool slows as it grows."""

import asyncio
import os
import ssl
import time
from collections.abc import AsyncIterator
from typing import Any

import httpx

from respgate.upstream.connection import Connection, NoResponse, Origin, RequestHead
from respgate.upstream.httpx_tap import TAIL_SIZE, Tap

_closing: set[asyncio.Task[None]] = set()


def _ssl_context(ca_file: str) -> ssl.SSLContext:
    context = ssl.create_default_context()
    if ca_file:
        context.load_verify_locations(ca_file)
    return context


class HttpxConnector:
    """Makes httpx connections to one origin. Each connects on its first request."""

    def __init__(self, origin: Origin) -> None:
        self._origin = origin
        self._tls_config: asyncio.Future[ssl.SSLContext] | None = None

    async def connect(self) -> "HttpxConnection":
        """A transport of its own for one connection."""
        origin, loop = self._origin, asyncio.get_running_loop()
        self._tls_config = self._tls_config or loop.run_in_executor(
            None, _ssl_context, origin.ca_file
        )
        transport = httpx.AsyncHTTPTransport(
            verify=await asyncio.shield(self._tls_config),
            proxy=origin.proxy.geturl() if origin.proxy else None,
            limits=httpx.Limits(max_connections=1, keepalive_expiry=None),
        )
        return HttpxConnection(origin, transport)


async def _once(body: list[bytes]) -> AsyncIterator[bytes]:
    """Takes the body out of the list, so that httpx does not keep it while the answer streams."""
    yield body.pop()


class HttpxConnection(Connection):
    """An httpx transport that holds at most one socket."""

    def __init__(self, origin: Origin, transport: httpx.AsyncHTTPTransport) -> None:
        self.status = 0
        self.done = False
        self.connect_seconds = self.sent_at = 0.0
        self._origin = origin
        self._transport = transport
        self._response: httpx.Response | None = None
        self._stream: Any = None  # newly opened, and not yet tapped
        self._tap: Tap | None = None
        self._started_at = 0.0
        self._ending = b""  # what the bytes read should end with

    @property
    def reusable(self) -> bool:
        """Not after surplus bytes, which httpx would take for the start of the next response."""
        if not (self.done and (tap := self._tap) and tap.sent_at and self._ending):
            return False
        return tap.tail.endswith(self._ending) and not tap.is_readable

    def header(self, name: str) -> str:
        """A header of the latest response, or an empty string."""
        return str(self._response.headers.get(name, "")) if self._response else ""

    async def _trace(self, event: str, details: dict[str, Any]) -> None:
        """httpx's `trace` extension, which hands over each stream that it opens."""
        if event.endswith("connect_tcp.started"):
            self._tap, self._started_at = None, time.monotonic()
        elif event.endswith(("connect_tcp.complete", "start_tls.complete")):
            self._stream = details["return_value"]
            self.connect_seconds = time.monotonic() - self._started_at
        elif self._stream and event.endswith("send_request_headers.started"):
            is_ours = details["request"].method != b"CONNECT"
            self._tap, self._stream = Tap(self._stream) if is_ours else None, None

    async def request(self, head: RequestHead, body: bytes) -> None:
        """Sends a request, and returns once the response's head has arrived."""
        url, timeout = self._origin.url, {"connect": self._origin.connect_timeout}
        request = httpx.Request(
            head.method,
            f"{url.scheme}://{url.netloc}{head.target}",
            headers=[*head.headers, ("content-length", str(len(body)))],
            content=_once([body]),
            extensions={"timeout": timeout, "trace": self._trace},
        )
        self.done = False
        if self._tap:
            self._tap.begin_request()
        try:
            self._response = response = await self._transport.handle_async_request(request)
        except (httpx.TransportError, ssl.SSLError) as error:
            if (tap := self._tap) and not tap.begun:
                alert = str(error) if isinstance(error, ssl.SSLError) else ""
                raise NoResponse(tap.sent_at > 0 or not tap.upload, alert) from None
            raise _as_os_error(error) from None
        finally:
            self.sent_at = self._tap.sent_at if self._tap else 0
        if response.status_code == 101:
            raise ConnectionError("the server switched protocols unasked")
        self.status = response.status_code
        self._is_chunked = "transfer-encoding" in response.headers
        self._ending = b"0\r\n\r\n" if self._is_chunked else b""
        self._chunks = response.aiter_raw()

    async def read(self) -> bytes:
        """The next part of the body; empty only at its end."""
        try:
            data = await anext(self._chunks, b"")
        except (httpx.TransportError, ssl.SSLError) as error:
            raise _as_os_error(error) from None
        self.done = not data
        if data and not self._is_chunked:
            self._ending = data[-TAIL_SIZE:]
        return data

    def close(self) -> None:
        """Closes in a task, since httpx's close must be awaited."""
        if self._tap:
            self._tap.cancel_upload()
        task = asyncio.ensure_future(self._close())
        _closing.add(task)
        task.add_done_callback(_closing.discard)

    async def _close(self) -> None:
        if self._response:
            await self._response.aclose()
        await self._transport.aclose()


def _first_errno(error: BaseException | None) -> int | None:
    """From beneath the layers of httpx, httpcore and anyio."""
    while error and not (isinstance(error, OSError) and error.errno):
        if isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        else:
            error = error.__cause__ or error.__context__
    return error.errno if isinstance(error, OSError) else None


def _as_os_error(error: Exception) -> OSError:
    if "Server disconnected" in str(error):  # httpx says "without a response" of half a head, too
        return ConnectionError("it was closed before the response ended")
    if "All connection attempts failed" in str(error) and (number := _first_errno(error)):
        return ConnectionError(number, os.strerror(number))
    kind = TimeoutError if isinstance(error, httpx.TimeoutException) else ConnectionError
    return kind(str(error) or "it was closed before the response ended")

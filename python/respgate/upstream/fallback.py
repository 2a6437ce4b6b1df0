"""A connection on httpx. Each has a transport of its own: httpx's pool slows as it grows."""

import asyncio
import ssl
from collections.abc import AsyncIterator

import httpx

from respgate.upstream.connection import Endpoint, Origin

_WRITE_SIZE = 512 << 10
_closing: set[asyncio.Task[None]] = set()


def _trust(ca_file: str) -> ssl.SSLContext:
    context = ssl.create_default_context()
    if ca_file:
        context.load_verify_locations(ca_file)
    return context


class HttpxConnector:
    def __init__(self, origin: Origin) -> None:
        self._origin = origin
        self._trust: asyncio.Future[ssl.SSLContext] | None = None

    async def connect(self) -> "HttpxConnection":
        origin, loop = self._origin, asyncio.get_running_loop()
        self._trust = self._trust or loop.run_in_executor(None, _trust, origin.ca_file)
        transport = httpx.AsyncHTTPTransport(
            verify=await asyncio.shield(self._trust),
            proxy=origin.proxy.geturl() if origin.proxy else None,
            limits=httpx.Limits(max_connections=1, keepalive_expiry=None),
        )
        return HttpxConnection(origin, transport)


async def _pieces(body: list[bytes]) -> AsyncIterator[bytes]:
    """Takes the body out of the list, so that httpx does not keep it while the answer streams."""
    whole = body.pop()
    for start in range(0, len(whole), _WRITE_SIZE):
        yield whole[start : start + _WRITE_SIZE]


class HttpxConnection:
    def __init__(self, origin: Origin, transport: httpx.AsyncHTTPTransport) -> None:
        self.status = 0
        self.done = False
        self.idle_since = 0.0
        self.retry_after = "", ""
        self._origin = origin
        self._transport = transport
        self._response: httpx.Response | None = None

    @property
    def reusable(self) -> bool:
        return self.done  # httpx reconnects if the server has closed

    async def request(self, endpoint: Endpoint, body: bytes) -> None:
        url = self._origin.url
        request = httpx.Request(
            endpoint.method,
            f"{url.scheme}://{url.netloc}{endpoint.target}",
            headers=[*endpoint.headers, ("content-length", str(len(body)))],
            content=_pieces([body]),
            extensions={"timeout": {"connect": self._origin.connect_timeout}},
        )
        self.done = False
        try:
            self._response = response = await self._transport.handle_async_request(request)
        except httpx.TransportError as error:
            raise _as_os_error(error) from None
        self.status = response.status_code
        self.retry_after = (
            response.headers.get("retry-after", ""),
            response.headers.get("retry-after-ms", ""),
        )
        self._chunks = response.aiter_raw()

    async def read(self) -> bytes:
        try:
            data = await anext(self._chunks, b"")
        except httpx.TransportError as error:
            raise _as_os_error(error) from None
        self.done = not data
        return data

    def close(self) -> None:
        task = asyncio.ensure_future(self._close())
        _closing.add(task)
        task.add_done_callback(_closing.discard)

    async def _close(self) -> None:
        if self._response:
            await self._response.aclose()
        await self._transport.aclose()


def _as_os_error(error: httpx.TransportError) -> OSError:
    kind = TimeoutError if isinstance(error, httpx.TimeoutException) else ConnectionError
    return kind(str(error) or "the connection was closed")

"""Keep-alive connections to one upstream."""

import asyncio
import contextlib
import time
from urllib.parse import SplitResult, quote, urlencode, urlsplit
from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]

from respgate.codec import NATIVE
from respgate.config import Upstream, is_loopback
from respgate.upstream.connection import Connection, Connector, Endpoint, Origin

_IDLE_SECONDS = 50  # below the 60 of common load balancers
_DRAIN_SECONDS = 2


def _proxy_for(url: SplitResult) -> SplitResult | None:
    proxies = getproxies_environment()
    proxy = proxies.get(url.scheme)
    if (
        not proxy
        or is_loopback(url.hostname or "")
        or proxy_bypass_environment(url.netloc, proxies)
    ):
        return None
    return urlsplit(proxy if "://" in proxy else f"http://{proxy}")


def _connector(origin: Origin) -> Connector:
    if NATIVE:
        from respgate.upstream.native import NativeConnector

        return NativeConnector(origin)
    from respgate.upstream.fallback import HttpxConnector

    return HttpxConnector(origin)


class Pool:
    def __init__(self, settings: Upstream, headers: dict[str, str]) -> None:
        url = urlsplit(settings.base_url)
        self._url = url = url._replace(netloc=url.netloc.encode("idna").decode())
        self._query = f"?{urlencode(settings.query)}" if settings.query else ""
        self._headers = {
            "host": url.netloc,
            "user-agent": "respgate",
            "content-type": "application/json",
            "accept-encoding": "identity",
            **headers,
        }
        self._connector = _connector(
            Origin(url, _proxy_for(url), settings.ca_file, settings.connect_timeout)
        )
        self._idle: list[Connection] = []
        self._draining: set[asyncio.Task[None]] = set()
        self._closed = False

    def endpoint(self, method: str, path: str, headers: dict[str, str] | None = None) -> Endpoint:
        target = quote(self._url.path, safe="/%:@") + path + self._query
        return Endpoint(method, target, tuple((self._headers | (headers or {})).items()))

    async def send(self, endpoint: Endpoint, body: bytes) -> Connection:
        """The caller must `release` the connection."""
        while self._idle:
            connection = self._idle.pop()
            if not connection.reusable:
                connection.close()
                continue
            try:
                return await self._request(connection, endpoint, body)
            except ConnectionError:
                break  # the server closed it just as it was reused, which is no fault of the route
        return await self._request(await self._connector.connect(), endpoint, body)

    async def _request(self, connection: Connection, endpoint: Endpoint, body: bytes) -> Connection:
        try:
            await connection.request(endpoint, body)
        except BaseException:
            connection.close()
            raise
        return connection

    async def fetch(self, endpoint: Endpoint, body: bytes, limit: int) -> tuple[int, bytes]:
        connection = await self.send(endpoint, body)
        try:
            return connection.status, await read_up_to(connection, limit)
        finally:
            self.release(connection, finished=False)

    def release(self, connection: Connection, finished: bool) -> None:
        """`finished`: the reply is over, though the end of its HTTP body may be on its way."""
        if connection.reusable and not self._closed:
            connection.idle_since = time.monotonic()
            self._idle.append(connection)
        elif finished and not connection.done:
            task = asyncio.create_task(self._drain(connection))
            self._draining.add(task)
            task.add_done_callback(self._draining.discard)
        else:
            connection.close()

    async def _drain(self, connection: Connection) -> None:
        with contextlib.suppress(OSError):
            async with asyncio.timeout(_DRAIN_SECONDS):
                await read_up_to(connection, 4096)
        self.release(connection, finished=False)

    def trim(self) -> None:
        cutoff = time.monotonic() - _IDLE_SECONDS
        while self._idle and (self._closed or self._idle[0].idle_since < cutoff):
            self._idle.pop(0).close()

    def close(self) -> None:
        """Open requests run to their end."""
        self._closed = True
        self.trim()


async def read_up_to(connection: Connection, limit: int) -> bytes:
    body = bytearray()
    while not connection.done and len(body) < limit:
        body += await connection.read()
    return bytes(body)

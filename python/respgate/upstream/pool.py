"""Keep-alive connections to one upstream."""

import asyncio
import contextlib
import os
import time
from collections.abc import Callable
from urllib.parse import SplitResult, quote, urlencode, urlsplit
from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]

from respgate.codec import NATIVE
from respgate.config import UpstreamSettings, is_loopback
from respgate.upstream.compression import Decompressed
from respgate.upstream.connection import Connection, Connector, NoResponse, Origin, RequestHead

_IDLE_SECONDS = 50  # below the 60 of common load balancers
_DRAIN_SECONDS = 2
CLOSE_SECONDS = 0.25  # for a close that is under way to pass through the server and any proxy
_MAX_ROUND_TRIP = 0.5
_PLAIN = ("identity", "none", "utf-8")  # servers misuse Content-Encoding for the last two


def proxy_for(url: SplitResult) -> SplitResult | None:
    """The proxy that the environment names for this URL. Loopback has none."""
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


def _was_stale(connection: Connection) -> bool:
    """Whether the server's close crossed the request in transit, and so was no reaction to it."""
    window = min(connection.connect_seconds, _MAX_ROUND_TRIP) + CLOSE_SECONDS
    return not connection.sent_at or time.monotonic() - connection.sent_at < window


def _is_idle_timeout(connection: Connection) -> bool:
    """Some servers announce the close of an idle connection with a 408."""
    return connection.header("connection").lower() == "close" and _was_stale(connection)


async def _wait_for_descriptor() -> None:
    """A burst of clients can take the last one, until the worker has closed some that are idle."""
    for _ in range(100):
        with contextlib.suppress(OSError):
            return os.close(os.open(os.devnull, os.O_RDONLY))
        await asyncio.sleep(0.01)
    return None


class Pool:
    """Sends requests to one upstream, and keeps their connections for the next."""

    def __init__(self, settings: UpstreamSettings, headers: dict[str, str]) -> None:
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
            Origin(url, proxy_for(url), settings.ca_file, settings.connect_timeout)
        )
        self._idle: dict[Connection, float] = {}  # since when; the latest is last
        self._draining: set[asyncio.Task[None]] = set()
        self._closed = False

    def head(self, method: str, path: str, headers: dict[str, str] | None = None) -> RequestHead:
        """The head of a request for `path` under the base URL, with the upstream's headers."""
        target = quote(self._url.path, safe="/%:@") + path + self._query
        return RequestHead(method, target, tuple((self._headers | (headers or {})).items()))

    async def send(self, head: RequestHead, body: bytes) -> Connection:
        """The caller must `release` the connection.

        A request is sent twice only if it met a stale connection. One that the server may have
        worked on fails instead, so that the caller counts the attempt.
        """
        while self._idle:
            connection, _ = self._idle.popitem()
            if not connection.reusable:
                connection.close()
                continue
            try:
                response = await self._request(connection, head, body)
            except NoResponse:
                if _was_stale(connection):
                    break
                raise
            if response.status != 408 or not _is_idle_timeout(connection):
                return response
            connection.close()
            break
        await _wait_for_descriptor()
        return await self._request(await self._connector.connect(), head, body)

    async def _request(self, connection: Connection, head: RequestHead, body: bytes) -> Connection:
        try:
            await connection.request(head, body)
        except BaseException:
            connection.close()
            raise
        if (coding := connection.header("content-encoding")) and coding.lower() not in _PLAIN:
            return Decompressed(connection, coding.lower())
        return connection

    async def fetch(self, head: RequestHead, body: bytes, limit: int) -> tuple[int, bytes]:
        """One whole exchange: the status, and the body up to about `limit` bytes."""
        connection = await self.send(head, body)
        try:
            return connection.status, await read_up_to(connection, limit)
        finally:
            self.release(connection, finished=False)

    def release(
        self, connection: Connection, finished: bool, then: Callable[[bool], None] | None = None
    ) -> None:
        """`finished`: the reply is over, though the end of its HTTP body may be on its way.

        `then` is called once the connection is done with, and told whether its response was cut.
        """
        if type(connection) is Decompressed:
            connection = connection.inner
        if connection.reusable and not self._closed:
            self._idle[connection] = time.monotonic()
        elif finished and not connection.done:
            task = asyncio.create_task(self._drain(connection, then))
            self._draining.add(task)
            task.add_done_callback(self._draining.discard)
            return
        else:
            connection.close()
        if then:
            then(not connection.done)

    async def _drain(self, connection: Connection, then: Callable[[bool], None] | None) -> None:
        try:
            with contextlib.suppress(OSError):
                async with asyncio.timeout(_DRAIN_SECONDS):
                    await read_up_to(connection, 4096)
        finally:
            self.release(connection, finished=False, then=then)

    def trim(self, idle_seconds: float = _IDLE_SECONDS) -> int:
        """Closes the connections that have been idle too long, and returns how many."""
        cutoff, before = time.monotonic() - idle_seconds, len(self._idle)
        for connection, since in list(self._idle.items()):
            if self._closed or since < cutoff:
                del self._idle[connection]
                connection.close()
        return before - len(self._idle)

    def close(self) -> None:
        """Open requests run to their end."""
        self._closed = True
        self.trim()


async def read_up_to(connection: Connection, limit: int) -> bytes:
    """The body, or its start if it is over `limit` or is that of an error and breaks off."""
    body = bytearray()
    try:
        while not connection.done and len(body) < limit:
            body += await connection.read()
    except ConnectionError:
        if connection.status < 300:
            raise  # otherwise the status says more than the broken body does
    return bytes(body)

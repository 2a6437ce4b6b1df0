"""A connection on the event loop's socket, with the extension's HTTP and TLS."""

import asyncio
import base64
import time
from typing import cast
from urllib.parse import SplitResult, unquote

from respgate._native import HttpState, Panic, TlsConfig
from respgate.upstream import sockets
from respgate.upstream.connection import NoResponse, Origin, RequestHead

_MAX_UNREAD = 256 << 10
_WRITE_SIZE = 512 << 10


def _port(url: SplitResult) -> int:
    return url.port or (443 if url.scheme == "https" else 80)


class NativeConnector:
    """Opens native connections to one origin, through its proxy if it has one."""

    def __init__(self, origin: Origin) -> None:
        self._origin = origin
        self._tls_config: asyncio.Future[TlsConfig] | None = None
        self._heads: dict[RequestHead, bytes] = {}
        self._proxy_login = ""
        if origin.proxy and origin.proxy.username:
            login = f"{unquote(origin.proxy.username)}:{unquote(origin.proxy.password or '')}"
            self._proxy_login = (
                f"proxy-authorization: Basic {base64.b64encode(login.encode()).decode()}\r\n"
            )

    def encode_head(self, head: RequestHead) -> bytes:
        """The request's head, up to the value of its content-length."""
        if encoded := self._heads.get(head):
            return encoded
        url, target = self._origin.url, head.target
        lines = "".join(f"{name}: {value}\r\n" for name, value in head.headers)
        if self._origin.proxy and url.scheme == "http":
            target, lines = f"http://{url.netloc}{target}", lines + self._proxy_login
        encoded = f"{head.method} {target} HTTP/1.1\r\n{lines}content-length: ".encode()
        if len(self._heads) >= 64:  # tokens change, and clients choose some headers and paths
            self._heads.clear()
        self._heads[head] = encoded
        return encoded

    async def connect(self) -> "NativeConnection":
        """Opens a socket, with its tunnel and TLS, within the connect time-out."""
        origin, loop = self._origin, asyncio.get_running_loop()
        url, peer = origin.url, origin.proxy or origin.url
        host, started = peer.hostname or "", time.monotonic()
        is_proxy_secure = bool(origin.proxy and peer.scheme == "https")
        async with asyncio.timeout(origin.connect_timeout):
            _, connection = await loop.create_connection(
                lambda: NativeConnection(self, loop),
                sock=await sockets.connect(host, _port(peer)),
                ssl=is_proxy_secure or None,
                server_hostname=host if is_proxy_secure else None,
            )
            try:
                if url.scheme == "https":
                    await self._secure(connection, loop)
            except BaseException:
                connection.close()
                raise
        connection.connect_seconds = time.monotonic() - started
        return connection

    async def _secure(
        self, connection: "NativeConnection", loop: asyncio.AbstractEventLoop
    ) -> None:
        origin, host = self._origin, self._origin.url.hostname or ""
        if origin.proxy:
            authority = f"{f'[{host}]' if ':' in host else host}:{_port(origin.url)}"
            await connection.tunnel(
                f"CONNECT {authority} HTTP/1.1\r\nhost: {authority}\r\n{self._proxy_login}\r\n"
            )
        self._tls_config = self._tls_config or loop.run_in_executor(
            None, TlsConfig, origin.ca_file or None
        )
        await connection.start_tls(await asyncio.shield(self._tls_config), host)


class NativeConnection(asyncio.Protocol):
    """Hands each network read to the extension, and wakes the request that waits for it."""

    def __init__(self, connector: NativeConnector, loop: asyncio.AbstractEventLoop) -> None:
        self.status = 0
        self.done = False
        self.connect_seconds = self.sent_at = 0.0
        self._connector = connector
        self._loop = loop
        self._http = HttpState()
        # With no method around it, since each request looks up ten headers.
        self.header = self._http.header
        self._encrypted = False
        self._unread = b""
        self._arrived = False  # the whole body has arrived, read or not
        self._awaits_head = False
        self._error: OSError | None = None
        self._protocol_error = ""  # what TLS or the parser objected to
        self._waiter: asyncio.Future[None] | None = None
        self._writable = True

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        """Keeps the loop's transport."""
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        """Parses a read. Reading pauses while too much of the body is unread."""
        try:
            body, self._arrived, peer_closed = self._http.feed(data)
        except (OSError, Panic) as error:
            self._protocol_error = str(error)
            self._error = ConnectionError(self._protocol_error)
            self._transport.abort()
        else:
            self._unread += body
            if peer_closed:
                self._transport.abort()
            elif len(self._unread) > _MAX_UNREAD and not self._transport.is_closing():
                self._transport.pause_reading()
        self._wake()

    def connection_lost(self, exc: Exception | None) -> None:
        """Ends the response if a close is its framing, and otherwise fails it."""
        if self._awaits_head and not self._error:
            self._inspect_socket()
        self._arrived = self._http.close() and not exc or self._arrived
        self._error = self._error or ConnectionError(
            "it was closed before the response ended" if self._http.begun else "it was closed"
        )
        self._wake()

    def _inspect_socket(self) -> None:
        """Learns what became of a request from its socket, which the loop is about to close."""
        transport = self._transport
        if transport.get_extra_info("sslcontext") or not (
            tcp := transport.get_extra_info("socket")
        ):
            return  # beneath a proxy's TLS, the socket's bytes are not ours
        if leftover := sockets.read_leftover(tcp.fileno()):
            self.data_received(leftover)
        if not self._http.begun and sockets.has_unacknowledged(tcp.fileno()):
            self.sent_at = 0

    def pause_writing(self) -> None:
        """The loop's write buffer is full."""
        self._writable = False

    def resume_writing(self) -> None:
        """The loop's write buffer has room again."""
        self._writable = True
        self._wake()

    def _wake(self) -> None:
        waiter, self._waiter = self._waiter, None
        if waiter and not waiter.done():
            waiter.set_result(None)

    def _wait(self) -> asyncio.Future[None]:
        if self._error:
            raise ConnectionError(*self._error.args)
        self._waiter = self._loop.create_future()
        return self._waiter

    def _write(self, data: bytes | memoryview) -> None:
        if not self._transport.is_closing():
            self._transport.write(self._http.encrypt(bytes(data)) if self._encrypted else data)

    async def tunnel(self, request: str) -> None:
        """Sends a proxy the CONNECT `request`, and waits for its consent."""
        self._http.expect(True)
        self._write(request.encode())
        while not self._http.status:
            await self._wait()
        if self._http.status >= 300:
            raise ConnectionError(f"the proxy answered {self._http.status}")

    async def start_tls(self, config: TlsConfig, host: str) -> None:
        """Returns once the handshake with `host` is done."""
        self._http.start_tls(config, host)
        self._encrypted = True
        while self._http.handshaking:
            self._write(b"")
            await self._wait()

    @property
    def reusable(self) -> bool:
        """The request was sent whole, its response was read whole, and it is still open."""
        is_open = self._http.keep_alive and not self._transport.is_closing()
        return self.done and self.sent_at > 0 and is_open

    async def request(self, head: RequestHead, body: bytes) -> None:
        """Sends a request, and returns once the response's head has arrived."""
        http = self._http
        http.expect(False)
        self.done = self._arrived = False
        self.sent_at, self._awaits_head = 0, True
        is_small = len(body) <= _WRITE_SIZE
        opening = self._connector.encode_head(head)
        try:
            self._write(b"%b%d\r\n\r\n%b" % (opening, len(body), body if is_small else b""))
            if is_small or await self._write_large(memoryview(body)):
                self.sent_at = time.monotonic()
            while not (status := http.status):
                await self._wait()
        except ConnectionError:
            if http.begun:
                raise
            raise NoResponse(is_small or self.sent_at > 0, self._protocol_error) from None
        self.status, self._awaits_head = status, False

    async def _write_large(self, body: memoryview) -> bool:
        """Piece by piece, so that other streams go on. A server may answer before the end."""
        for start in range(0, len(body), _WRITE_SIZE):
            await asyncio.sleep(0)
            while not (self._writable or self._wants_no_more):
                await self._wait()
            if self._wants_no_more:
                return False
            self._write(body[start : start + _WRITE_SIZE])
        return True

    @property
    def _wants_no_more(self) -> bool:
        return self._http.status >= 300 or self._arrived or self._transport.is_closing()

    async def read(self) -> bytes:
        """All of the body that has arrived and is unread, waiting if there is none."""
        while not (self._unread or self._arrived):
            await self._wait()
        data, self._unread, self.done = self._unread, b"", self._arrived
        if len(data) > _MAX_UNREAD and not self._transport.is_closing():
            self._transport.resume_reading()
        return data

    def close(self) -> None:
        """Closes at once, discarding what is unsent."""
        self._transport.abort()

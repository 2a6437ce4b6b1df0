"""Lists and calls a server's tools through the official SDK, on a connection of their own each.

The SDK follows redirects, reads without limit, and only logs some failures while its caller waits.
So all its HTTP goes through `_Guard`. Importing this takes most of a second: do it on a thread.
"""

import logging
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from http.client import responses
from importlib.metadata import version
from typing import Any, NoReturn, TypeVar
from urllib.parse import urlsplit

import anyio
import httpx2
from mcp import Client, MCPError
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.types import INTERNAL_ERROR, PARSE_ERROR, Implementation

from respgate.errors import ApiError
from respgate.gateway.memory import Reservation
from respgate.gateway.tools.mcp.failure import McpFailure
from respgate.gateway.tools.mcp.server import Annotations, ListedTool, Server
from respgate.mcp_urls import is_allowed
from respgate.upstream.pool import proxy_for

T = TypeVar("T")

_MOST_BYTES = 8 << 20
# The SDK validates a reply on the event loop, at about 2 µs a value. An object costs as eight.
_MOST_VALUES, _OBJECT_VALUES = 200_000, 8
_CONNECT_SECONDS = 20.0
_MOST_REQUESTS = 200  # for pages, and for streams that the server has the SDK resume
_COPIES, _VALUE_BYTES = 8, 200
_NOT_STREAMABLE = (400, 404, 405)  # what a server of the older HTTP+SSE kind says to a POST
_IDENTITY = Implementation(name="respgate", version=version("respgate"))
_TLS = ssl.create_default_context()

# They log whole URLs, headers and messages.
for _name in ("client", "mcp.client", "mcp.shared", "httpx2", "httpcore2"):
    logging.getLogger(_name).setLevel(logging.CRITICAL + 1)


def _http_error(status: int, message: str = "") -> McpFailure:
    phrase = f"The server answered {status} {responses.get(status, '')}".rstrip() + "."
    return McpFailure("http_error", status, message or phrase)


class _Guard(httpx2.AsyncHTTPTransport):
    """One connection's HTTP. Whatever breaks a rule cancels `scope`, and is kept as `failure`."""

    def __init__(self, session: "Session", is_sse: bool) -> None:
        proxy = proxy_for(urlsplit(session.server.url))
        super().__init__(verify=_TLS, proxy=proxy.geturl() if proxy else None)
        self.scope = anyio.CancelScope(deadline=anyio.current_time() + _CONNECT_SECONDS)
        self.failure: McpFailure | ApiError | None = None
        self.status = 0  # of the latest message's reply
        self.held = 0
        self._session = session
        self._is_sse = is_sse
        self._requests = self._bytes = self._values = 0

    def _stop(self, failure: McpFailure | ApiError) -> NoReturn:
        self.failure = self.failure or failure
        self.scope.cancel()
        raise httpx2.TransportError("stopped")

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        if not (self._is_sse or request.method != "GET" or "last-event-id" in request.headers):
            return httpx2.Response(405)  # a stream for notifications, which nothing here reads
        self._check(request)
        request.headers["accept-encoding"] = "identity"
        try:
            response = await super().handle_async_request(request)
        except httpx2.TransportError as error:
            self._stop(_http_error(502, f"The server could not be reached: {_name_of(error)}."))
        status = response.status_code
        if request.method != "DELETE":
            self.status = status
        if 300 <= status < 400:
            self._stop(_http_error(status, "The server sent a redirect, which is not followed."))
        if status >= 400 and self._is_sse:
            self._stop(_http_error(status))
        if response.headers.get("content-encoding", "identity").lower() != "identity":
            self._stop(_http_error(502, "The server compressed its reply, though told not to."))
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        response.stream = _CountedStream(response.stream, self.count)
        return response

    def _check(self, request: httpx2.Request) -> None:
        self._requests += 1
        if self._requests > _MOST_REQUESTS:
            self._stop(_http_error(502, f"The server needed over {_MOST_REQUESTS} requests."))
        try:
            if is_allowed(str(request.url), self._session.mcp_urls):
                return
        except ValueError:
            pass
        self._stop(_http_error(403, "The server's endpoint is not under tools.mcp_urls."))

    def count(self, chunk: bytes) -> None:
        """Before the SDK gets it."""
        values = chunk.count(b",") + chunk.count(b"[") + chunk.count(b"{") * _OBJECT_VALUES
        self._bytes += len(chunk)
        self._values += values
        if self._bytes > _MOST_BYTES or self._values > _MOST_VALUES:
            limits = f"{_MOST_BYTES >> 20} MiB or about {_MOST_VALUES:,} JSON values"
            self._stop(_http_error(502, f"The server's reply is larger than {limits}."))
        size = len(chunk) * _COPIES + values * _VALUE_BYTES
        try:
            self._session.memory.add(size, "mcp")
        except ApiError as error:
            self._stop(error)
        self.held += size

    def explain(self, error: BaseException | None) -> McpFailure | ApiError:
        """Why the connection ended with this error, or with none if its time ran out."""
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if self.failure:
            return self.failure
        if error is None:
            return _http_error(504, "The server did not answer in time.")
        if self.status > 400:  # a 400 carries a JSON-RPC error
            return _http_error(self.status)
        if isinstance(error, MCPError) and error.code == PARSE_ERROR:  # it quotes bits of the reply
            return McpFailure("mcp_protocol_error", PARSE_ERROR, "A message could not be parsed.")
        if isinstance(error, MCPError):
            message = self._session.server.redacted(error.message[: 1 << 16])[:2000]
            return McpFailure("mcp_protocol_error", error.code, message)
        if isinstance(error, httpx2.HTTPError):
            return _http_error(502, f"The connection to the server broke: {_name_of(error)}.")
        message = f"The server's reply could not be used: {_name_of(error)}."
        return McpFailure("mcp_protocol_error", INTERNAL_ERROR, message)


def _name_of(error: BaseException) -> str:
    """Its text may quote a URL or a header."""
    return type(error).__name__


class _CountedStream(httpx2.AsyncByteStream):
    def __init__(self, inner: httpx2.AsyncByteStream, count: Callable[[bytes], None]) -> None:
        self._inner = inner
        self._count = count

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for chunk in self._inner:
            self._count(chunk)
            yield chunk

    async def aclose(self) -> None:
        await self._inner.aclose()


class Session:
    """One response's use of one server. Its methods raise `McpFailure`, or a 503 for memory."""

    def __init__(self, server: Server, mcp_urls: Sequence[str], memory: Reservation) -> None:
        self.server = server
        self.mcp_urls = mcp_urls
        self.memory = memory
        self._is_sse = False

    async def list_tools(self, seconds: float) -> list[ListedTool]:
        """Every page."""

        async def read_pages(client: Client) -> list[ListedTool]:
            page = await client.list_tools()
            tools = [*page.tools]
            while page.next_cursor:
                page = await client.list_tools(cursor=page.next_cursor)
                tools += page.tools
            return [
                ListedTool(
                    tool.name,
                    tool.description,
                    tool.input_schema,
                    Annotations(bool(tool.annotations and tool.annotations.read_only_hint)),
                )
                for tool in tools
            ]

        return await self._run(read_pages, seconds)

    async def call_tool(self, name: str, arguments: dict[str, Any], seconds: float) -> Any:
        """The `CallToolResult`, as plain JSON values."""

        async def call(client: Client) -> Any:
            result = await client.call_tool(name, arguments)
            return result.model_dump(mode="json", by_alias=True, exclude_none=True)

        return await self._run(call, seconds)

    async def _run(self, work: Callable[[Client], Awaitable[T]], seconds: float) -> T:
        deadline, is_sse = anyio.current_time() + seconds, self._is_sse
        guard = _Guard(self, is_sse)
        guard.scope.deadline = min(guard.scope.deadline, deadline)
        results: list[T] = []
        has_begun, error = False, None
        try:
            with guard.scope:
                async with guard, self._client(guard, is_sse) as client:
                    has_begun, guard.scope.deadline = True, deadline
                    results.append(await work(client))
                    guard.scope.deadline = anyio.current_time() + 1  # for the goodbye
        except Exception as raised:
            error = raised
        finally:
            self.memory.add(-guard.held, "mcp")
        if results:  # whatever became of the goodbye
            return results[0]
        failure = guard.explain(error)
        del error
        if is_sse or has_begun or guard.status not in _NOT_STREAMABLE:
            raise failure
        self._is_sse = True
        try:
            return await self._run(work, deadline - anyio.current_time())
        except McpFailure as second:
            if second.code not in _NOT_STREAMABLE:
                raise
        self._is_sse = False
        raise failure

    def _client(self, guard: _Guard, is_sse: bool) -> Client:
        url, given = self.server.url, self.server.http_headers()
        headers = [(name.encode(), value.encode()) for name, value in given.items()]
        http = httpx2.AsyncClient(transport=guard, headers=headers, timeout=None, trust_env=False)
        return Client(
            sse_client(url, httpx_client_factory=lambda *_, **__: http, max_sse_event_size=None)
            if is_sse
            else streamable_http_client(url, http_client=http, max_sse_event_size=None),
            mode="legacy" if is_sse else "auto",
            client_info=_IDENTITY,
            cache=None,
            # Or the server's schemas, with their patterns and references, would run here.
            validate_tool_results=False,
        )

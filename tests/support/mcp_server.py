"""A real MCP server on loopback, made with the official SDK, and what its tests share."""

import asyncio
import contextlib
import socket
import threading
from typing import Annotated

import pydantic
import uvicorn
from mcp import MCPError, types
from mcp.server import Server
from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from openai.types.responses import ResponseStreamEvent
from starlette.datastructures import Headers
from starlette.responses import Response

from tests.support.checks import check_stream, events_of
from tests.support.processes import eventually

READ_ONLY = types.ToolAnnotations(read_only_hint=True)
ODD_NAME = "files/read." + "x" * 70
_EVENT = pydantic.TypeAdapter(ResponseStreamEvent)


def _shop(calls, ended):
    shop = MCPServer("shop", log_level="WARNING")

    @shop.tool(annotations=READ_ONLY)
    def lookup(order: int) -> str:
        """Looks up an order."""
        calls.append(("lookup", order))
        return f"order {order} shipped"

    @shop.tool()
    def refund(order: int) -> str:
        """Refunds an order."""
        calls.append(("refund", order))
        return f"order {order} refunded"

    @shop.tool()
    def stock(region: Annotated[str, pydantic.Field(json_schema_extra={"x-mcp-header": "Region"})]):
        return f"9 in {region}"

    @shop.tool()
    def photo():
        return ["A lamp.", Image(data=b"x" * 3000, format="png")]

    @shop.tool()
    def long(size: int):
        return "é" * size

    @shop.tool()
    def broken(ctx: Context):
        raise ToolError(f"out of stock for {ctx.headers.get('authorization')}")

    @shop.tool()
    def refused(ctx: Context):
        raise MCPError(-32602, f"no such shelf for {ctx.headers.get('authorization')}")

    @shop.tool()
    async def endless(tag: str = ""):
        calls.extend([("endless", tag)] * bool(tag))
        try:
            await asyncio.Event().wait()
        finally:
            ended.append(tag)

    return shop


def _library():
    """Lists a tool a page. Its output schema would take for ever to check, and never pass."""
    costly = {"type": "object", "properties": {"a": {"pattern": "^(a+)+$"}}}
    names = ["lookup", ODD_NAME, "last"]

    async def list_tools(ctx, params):
        page = int(params and params.cursor or 0)
        tool = types.Tool(name=names[page], input_schema={"type": "object"}, output_schema=costly)
        following = str(page + 1) if page + 1 < len(names) else None
        return types.ListToolsResult(tools=[tool], next_cursor=following)

    async def call_tool(ctx, params):
        said = types.TextContent(type="text", text=f"library {params.name}")
        return types.CallToolResult(content=[said], structured_content={"a": "a" * 60 + "!"})

    return Server("library", on_list_tools=list_tools, on_call_tool=call_tool)


class McpServer:
    """The shop at /mcp, /handshake/mcp and /old/sse, and the library at /library/mcp."""

    def __init__(self):
        self.calls, self.requests, self.ended = [], [], []
        self.faults = {}  # an ASGI app that answers in its place, by MCP method or by path
        shop, self._library = _shop(self.calls, self.ended), _library()
        self._apps = {
            "/old/": shop.sse_app(sse_path="/old/sse", message_path="/old/messages/"),
            "/library/": self._library.streamable_http_app(streamable_http_path="/library/mcp"),
            "/": shop.streamable_http_app(),
        }
        self._shop = shop
        listener = socket.create_server(("127.0.0.1", 0))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        config = uvicorn.Config(
            self._app,
            interface="asgi3",
            lifespan="off",
            log_config=None,
            timeout_graceful_shutdown=1,
        )
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=asyncio.run, args=(self._serve(listener),))
        self._thread.daemon = True
        self._thread.start()
        eventually(lambda: self._server.started)

    async def _serve(self, listener):
        async with contextlib.AsyncExitStack() as stack:
            for server in (self._shop, self._library):
                await stack.enter_async_context(server.session_manager.run())
            await self._server.serve([listener])

    async def _app(self, scope, receive, send):
        path, headers = scope["path"], Headers(scope=scope)
        method = headers.get("mcp-method")
        self.requests.append((path, method, headers))
        app = self.faults.get(method) or self.faults.get(path)
        if path == "/handshake/mcp":
            scope |= {"path": "/mcp", "raw_path": b"/mcp"}
            app = Response(status_code=400) if method == "server/discover" else app
        app = app or next(app for start, app in self._apps.items() if path.startswith(start))
        await app(scope, receive, send)

    def tool(self, path="/mcp", **fields):
        return {"type": "mcp", "server_label": "shop", "server_url": self.url + path, **fields}

    @property
    def listings(self):
        return sum(method == "tools/list" for _, method, _ in self.requests)

    def reset(self):
        for record in (self.calls, self.requests, self.faults):
            record.clear()
        return self

    def stop(self):
        self._server.should_exit = True
        self._thread.join(30)


def user(text):
    return {"role": "user", "content": text}


def kinds(response):
    return [item["type"] for item in response["output"]]


def answer(response, approve=True, **fields):
    """To the request for approval that ends a response."""
    link = {"approval_request_id": response["output"][-1]["id"]}
    return {"type": "mcp_approval_response", "approve": approve, **link, **fields}


def typed_events(reply):
    """A stream that passes every check, validated by the openai SDK's types."""
    check_stream(reply.content)
    return [*map(_EVENT.validate_python, events_of(reply.content))]


def offered(body):
    """The description of each tool in a Chat or Messages request, by name."""
    tools = (tool.get("function", tool) for tool in body.get("tools", []))
    return {tool["name"]: tool.get("description") for tool in tools}


def exchanges(body):
    """The name and result of each call in a Chat or Messages request."""
    names, results = [], []
    for message in body["messages"]:
        blocks = message["content"] if isinstance(message.get("content"), list) else []
        names += [call["function"]["name"] for call in message.get("tool_calls", [])]
        names += [block["name"] for block in blocks if block["type"] == "tool_use"]
        results += [message["content"]] * (message["role"] == "tool")
        results += [block["content"] for block in blocks if block["type"] == "tool_result"]
    texts = [result if isinstance(result, str) else result[0]["text"] for result in results]
    return [*zip(names, texts, strict=True)]

"""A request's MCP servers: their tools as functions, and what each call of one leads to."""

import asyncio
import functools
import importlib
from typing import TYPE_CHECKING

import msgspec

from respgate.codec import json
from respgate.codec.fields import check_shape, within_param
from respgate.codec.json import Object, text_of
from respgate.codec.mcp_secrets import public_tool
from respgate.errors import ApiError, invalid
from respgate.gateway.context import RequestContext
from respgate.gateway.offload import offload
from respgate.gateway.tools.mcp.actions import (
    ApprovalRequest,
    ApprovedCall,
    Call,
    Listing,
    parse_arguments,
)
from respgate.gateway.tools.mcp.failure import McpFailure
from respgate.gateway.tools.mcp.history import McpHistory
from respgate.gateway.tools.mcp.server import ListedTool, Server
from respgate.gateway.tools.mcp.signed_ids import SignedIds
from respgate.gateway.tools.tool import Action, Exchange, Function, FunctionNames, HostedTool

if TYPE_CHECKING:
    from respgate.gateway.tools.mcp.sdk import Session

_MOST_SERVERS = 32
_LISTING_COPIES = 10  # as objects, in events, and in each round's request


class McpTool(HostedTool):
    """Runs the `mcp` tools of a request, for a route that cannot."""

    kind = "mcp"
    _has_sdk = False

    def __init__(
        self,
        ctx: RequestContext,
        declared: dict[str, Object],
        include: list[str],
        names: FunctionNames,
    ) -> None:
        super().__init__(ctx, declared, include, names)
        self._ids = SignedIds(ctx.gateway.store.secrets, ctx.caller.name)
        # Each by the server's label.
        self._servers: dict[str, Server] = {}
        self._sessions: dict[str, Session] = {}
        self._tools: dict[str, list[ListedTool]] = {}
        self._approved: list[Object] = []

    @staticmethod
    def echo(tool: Object) -> Object:
        return public_tool(tool)

    def can_run(self) -> bool:
        return bool(self.settings.mcp_urls)

    def check(self, items: list[Object]) -> None:
        if len(self.declared) > _MOST_SERVERS:
            raise invalid("tools", f"A request may name at most {_MOST_SERVERS} MCP servers.")
        history, self._servers = McpHistory(items), {}  # it may have refused another route
        for param, tool in self.declared.items():
            server = within_param(param, functools.partial(check_shape, tool, Server))
            server.check(param, self.settings.mcp_urls)
            label = server.server_label
            if self._servers.setdefault(label, server) is not server:
                raise invalid(f"{param}.server_label", f"Two MCP servers are labelled '{label}'.")
            if (tools := self._reusable(history.listings.get(label), server)) is not None:
                self._tools[label] = tools
        self._approved = history.approved()
        for request in self._approved:
            self._check_approval(request)

    def _reusable(self, listing: Object | None, server: Server) -> list[ListedTool] | None:
        """A listing says which tools are read-only, so only the gateway's own is believed."""
        try:
            tools = msgspec.convert((listing or {}).get("tools"), list[ListedTool])
        except msgspec.ValidationError:
            return None
        is_ours = self._ids.is_genuine(text_of(listing, "id"), server, server.allowed_tools, tools)
        return tools if is_ours else None

    def _check_approval(self, request: Object) -> None:
        request_id, label = text_of(request, "id"), text_of(request, "server_label")
        if not (server := self._servers.get(label)):
            message = f"The approved call needs the MCP server '{label[:100]}' in 'tools'."
            raise invalid("tools", message)
        facts = text_of(request, "name"), parse_arguments(text_of(request, "arguments"))
        if not (
            request_id.startswith("mcpr_") and self._ids.is_genuine(request_id, server, *facts)
        ):
            message = (
                f"The gateway did not ask this key to approve '{request_id[:100]}' "
                "for this server_url, tool and arguments."
            )
            raise invalid("input", message)

    @property
    def must_open(self) -> bool:
        return bool(self.declared)

    async def open(self) -> list[Action]:
        if not McpTool._has_sdk:
            await offload(importlib.import_module, "respgate.gateway.tools.mcp.sdk")
            McpTool._has_sdk = True
        from respgate.gateway.tools.mcp.sdk import Session

        for label, server in self._servers.items():
            self._sessions[label] = Session(server, self.settings.mcp_urls, self.ctx.memory)
        unlisted = [label for label in self._servers if label not in self._tools]
        try:
            async with asyncio.TaskGroup() as group:
                listings = [group.create_task(self._list(label)) for label in unlisted]
        except* ApiError as errors:
            raise errors.exceptions[0] from None
        return [*(task.result() for task in listings), *map(self._approved_call, self._approved)]

    async def _list(self, label: str) -> Listing:
        server = self._servers[label]
        try:
            listed = await self._sessions[label].list_tools(self.settings.call_timeout)
        except McpFailure as failure:
            message = f"Could not list the tools of the MCP server '{label}'. {failure.message}"
            raise ApiError(424, "http_error", message, "tools") from None
        tools = [*{tool.name: tool for tool in listed if server.allows(tool)}.values()]
        self.ctx.memory.add(len(json.encode(tools)) * _LISTING_COPIES, "mcp")
        self._tools[label] = tools
        return Listing(self._ids, server, tools)

    def _approved_call(self, request: Object) -> Action:
        label, name = request["server_label"], request["name"]
        if all(tool.name != name for tool in self._tools[label]):
            message = f"The approved tool '{name[:100]}' is no longer among those of '{label}'."
            raise invalid("tools", message)
        return ApprovedCall(self.ctx, self._sessions[label], request, self.stores)

    def _offered(self) -> dict[str, tuple[Server, ListedTool]]:
        return {
            self.names.of(label, tool.name): (server, tool)
            for label, server in self._servers.items()
            for tool in self._tools.get(label, ())
        }

    def functions(self) -> list[Function]:
        functions, previous = [], None
        for name, (server, tool) in self._offered().items():
            # A server's description is said once, on its first tool.
            paragraphs = server is not previous and server.server_description, tool.description
            description = "\n\n".join(text for text in paragraphs if text)
            # Some upstreams refuse an object's schema without `properties`.
            schema = {"type": "object", "properties": {}} | tool.input_schema
            functions.append(Function(name, description, schema))
            previous = server
        return functions

    def select(self, selector: Object) -> list[str]:
        label, wanted = text_of(selector, "server_label"), text_of(selector, "name")
        if label not in self._servers:
            raise invalid("tool_choice", f"No MCP server is labelled '{label[:100]}'.")
        tools = self._tools.get(label, ())
        names = [self.names.of(label, tool.name) for tool in tools if wanted in ("", tool.name)]
        if wanted and not names and label in self._tools:
            raise invalid("tool_choice", f"'{label}' has no allowed tool named '{wanted[:100]}'.")
        return names

    def call(self, name: str, arguments: str) -> Action:
        server, tool = self._offered()[name]
        arguments = arguments.strip() or "{}"
        if server.needs_approval(tool) and parse_arguments(arguments) is not None:
            return ApprovalRequest(self._ids, server, tool.name, arguments)
        return Call(self.ctx, self._sessions[server.server_label], tool.name, arguments)

    def replay(self, items: list[Object]) -> list[Exchange | Object | None]:
        return McpHistory(items).replay(self.names)

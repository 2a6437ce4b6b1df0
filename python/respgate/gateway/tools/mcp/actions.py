"""The three output items: a listing, a request for approval, and a call."""

import contextlib
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

import msgspec

from respgate.codec import json
from respgate.codec.json import Object
from respgate.errors import Unavailable
from respgate.gateway.context import RequestContext
from respgate.gateway.tools.mcp.failure import McpFailure
from respgate.gateway.tools.mcp.results import as_text
from respgate.gateway.tools.mcp.server import ListedTool, Server
from respgate.gateway.tools.mcp.signed_ids import SignedIds
from respgate.gateway.tools.tool import Action, Event, Result, shortened
from respgate.ids import first_id_at
from respgate.store.approvals import VALID_SECONDS

if TYPE_CHECKING:
    from respgate.gateway.tools.mcp.sdk import Session

_INVALID_PARAMS = -32602


def parse_arguments(arguments: str) -> Object | None:
    """None unless they are a JSON object."""
    with contextlib.suppress(ValueError):
        if type(parsed := json.decode(arguments.encode())) is dict:
            return parsed
    return None


class Listing(Action):
    """Shows a server's tools, which have been read already."""

    def __init__(self, ids: SignedIds, server: Server, tools: list[ListedTool]) -> None:
        self._ids = ids
        self._server = server
        self._tools = tools

    def announce(self, stem: str) -> tuple[Object, Sequence[Event]]:
        server = self._server
        item = {
            "id": self._ids.sign(f"mcpl_{stem}", server, server.allowed_tools, self._tools),
            "type": "mcp_list_tools",
            "server_label": server.server_label,
            "tools": [],
        }
        return item, [("mcp_list_tools.in_progress", {})]

    async def run(self) -> Result:
        tools = msgspec.to_builtins(self._tools)
        return Result({"tools": tools}, [("mcp_list_tools.completed", {})])


class ApprovalRequest(Action):
    """Asks the client whether a call may be made."""

    ends_response = True

    def __init__(self, ids: SignedIds, server: Server, tool: str, arguments: str) -> None:
        self._ids = ids
        self._server = server
        self._tool = tool
        self._arguments = arguments

    def announce(self, stem: str) -> tuple[Object, Sequence[Event]]:
        facts = self._tool, parse_arguments(self._arguments)
        item = {
            "id": self._ids.sign(f"mcpr_{stem}", self._server, *facts),
            "type": "mcp_approval_request",
            "server_label": self._server.server_label,
            "name": self._tool,
            "arguments": self._arguments,
        }
        return item, ()

    async def run(self) -> Result:
        return Result({})


class Call(Action):
    """Runs a tool on its server."""

    approval_id: str | None = None

    def __init__(self, ctx: RequestContext, session: "Session", tool: str, arguments: str) -> None:
        self.name = f"{session.server.server_label}.{tool}"
        self._ctx = ctx
        self._settings = ctx.gateway.config.tools
        self._session = session
        self._tool = tool
        self._arguments = arguments

    def announce(self, stem: str) -> tuple[Object, Sequence[Event]]:
        item = {
            "id": f"mcp_{stem}",
            "type": "mcp_call",
            "status": "in_progress",
            "approval_request_id": self.approval_id,
            "server_label": self._session.server.server_label,
            "name": self._tool,
            "arguments": "",
            "output": None,
            "error": None,
        }
        return item, [
            ("mcp_call.in_progress", {}),
            ("mcp_call_arguments.delta", {"delta": self._arguments}),
            ("mcp_call_arguments.done", {"arguments": self._arguments}),
        ]

    async def run(self) -> Result:
        if (arguments := parse_arguments(self._arguments)) is None:
            message = "The arguments must be a JSON object."
            return self._failure(McpFailure("mcp_protocol_error", _INVALID_PARAMS, message))
        try:
            result = await self._session.call_tool(
                self._tool, arguments, self._settings.call_timeout
            )
        except McpFailure as failure:
            return self._failure(failure)
        text, left_out = as_text(result)
        if is_error := result.get("isError"):
            text = self._session.server.redacted(text)
        kept = shortened(text, self._settings.max_result_bytes)
        content = [{"type": "text", "text": kept}]
        ending = self._ending(
            {"error": {"type": "mcp_tool_execution_error", "content": content}}
            if is_error
            else {"output": kept}
        )
        ending.dropped = [f"mcp_call.{kind}" for kind in left_out + ["text"] * (kept != text)]
        return ending

    def failed(self, outcome: str, message: str) -> Result:
        result = self._failure(McpFailure("http_error", 504, message))
        result.outcome = outcome
        return result

    def _failure(self, failure: McpFailure) -> Result:
        error = {"type": failure.kind, "code": failure.code, "message": failure.message}
        return self._ending({"error": error})

    def _ending(self, members: Object) -> Result:
        error = members.get("error")
        status = "failed" if error else "completed"
        item = members | {"status": status, "arguments": self._arguments}
        return Result(item, [(f"mcp_call.{status}", {})], error["type"] if error else status)


class ApprovedCall(Call):
    """A call that is made at most once, however often its approval is sent."""

    def __init__(
        self, ctx: RequestContext, session: "Session", request: Object, keeps_result: bool
    ) -> None:
        super().__init__(ctx, session, request["name"], request["arguments"])
        self.approval_id = request["id"]
        self._key: str = request["id"].removeprefix("mcpr_")  # starts with the time
        self._keeps_result = keeps_result

    async def run(self) -> Result:
        approvals, owner = self._ctx.gateway.store.approvals, self._ctx.caller.name
        if self._key < first_id_at(time.time() - VALID_SECONDS):
            message = "The request for approval has expired, so the call was not made."
            return self._failure(McpFailure("http_error", 410, message))
        if await approvals.use(owner, self._key):
            result = await super().run()
            if self._keeps_result:
                with contextlib.suppress(Unavailable):  # the caller must still hear of the call
                    await approvals.keep_result(owner, self._key, json.encode(result.item))
            return result
        if earlier := await approvals.result(self._key):
            result = self._ending(json.decode(earlier))
        else:
            message = (
                "An earlier request has used this approval, so the call was not repeated. "
                "It may have taken effect, but its result is not known."
            )
            result = self._failure(McpFailure("http_error", 409, message))
        result.outcome = "not_repeated"
        return result

"""Makes each round's request: hosted tools become functions, and their items calls and results."""

from msgspec import Raw, structs

from respgate.codec import json
from respgate.codec.dialect import Plan
from respgate.codec.interface import Request, ResponsesReply
from respgate.codec.prompts import Prompts
from respgate.codec.refusal import Refusal
from respgate.gateway import request_work
from respgate.gateway.attempt import UpstreamRequest
from respgate.gateway.clients.responses import Fitting, ResponsesTranslator, convert_for_route
from respgate.gateway.context import RequestContext
from respgate.gateway.history import rewrites
from respgate.gateway.history.runs import join
from respgate.gateway.memory import BODY_COPIES
from respgate.gateway.request_work import IN_ENGINE, IN_PYTHON
from respgate.gateway.routing.route import Route
from respgate.gateway.tools import history
from respgate.gateway.tools.history import Entry
from respgate.gateway.tools.mcp.history import McpHistory
from respgate.gateway.tools.reply import LoopReply
from respgate.gateway.tools.request import Offer, ToolRequest
from respgate.gateway.tools.table import KINDS, TOOLS
from respgate.gateway.tools.tool import FunctionNames, HostedTool

_OUTPUT_COPIES = 6  # kept, decoded, in a request and its translation, and as it is sent and stored
_SEARCH = frozenset(("tools.web_search", "input.web_search"))
# Agent SDKs do not read `X-Gateway-Dropped`, so the model is told as well.
_MCP_NOTICE = json.encode({"role": "developer", "content": Prompts().mcp_unavailable})
_MCP_HINT = "; the gateway runs an MCP server only if it is in 'tools' and under tools.mcp_urls"


class MustOpen(Exception):
    """The route needs what only a tool's `open` can give. No place is held while that runs."""


class Rounds:
    """One response's hosted tools, and how far it has got. `ToolLoop` drives it.

    On its own it runs nothing, which suits a dry run or a summary.
    """

    def __init__(self, ctx: RequestContext) -> None:
        self.request: ToolRequest
        self.tools: dict[str, HostedTool] = {}  # those that the gateway runs, by kind
        self.owners: dict[str, HostedTool] = {}  # of the functions, by name
        self.allowed: set[str] = set()  # the functions that this round may call
        self.reply: LoopReply | None = None  # once a route is offered a hosted function
        self.is_looping = False  # the latest route was
        self.has_begun = False  # the gateway has run something, so it runs the rest on any route
        self.may_open = False
        self.number = 1
        self.is_forced = True
        self.is_spent = False
        self.output_left: int | None = None
        self.keeps_reasoning = True
        self.is_stateless = False  # the client may replay the output itself
        self._ctx = ctx
        self._all: list[HostedTool] = []
        self._entries: list[Entry] | None = None  # of the input, if any need rewriting
        self._is_checked = False
        self._loses_mcp = False  # the codec drops a server on the latest route
        self._leading_items = 0

    async def convert(
        self, request: Request, route: Route, plan: Plan, fitting: Fitting
    ) -> tuple[UpstreamRequest, ResponsesReply]:
        """As `convert_for_route`, for the current round."""
        ctx = self._ctx
        if not (self._all and self.request.parsed is request):
            await request_work.run(ctx.memory, IN_PYTHON, request, self._read, request, plan)
        keeps_own = self._keeps_own(route)
        if not (keeps_own or self._is_checked):
            await request_work.run(ctx.memory, IN_PYTHON, request, self._check)
        self.is_looping = bool(self.tools) and not keeps_own
        hosted = request.hosted
        has_mcp = "declared.mcp" in hosted or "tools.mcp" in hosted and "mcp" not in self.tools
        self._loses_mcp = has_mcp and not (keeps_own or route.upstream.traits.is_native)
        request = await self._rewritten(keeps_own)
        if not self.is_looping:
            try:
                return await convert_for_route(ctx, request, route, plan, fitting)
            except Refusal as refusal:
                if self._loses_mcp and refusal.param in ("tools", "tool_choice"):
                    refusal.problem += _MCP_HINT
                raise
        try:
            converted, inner = await convert_for_route(
                ctx,
                request,
                route,
                structs.replace(plan, leading_item=b""),
                fitting,
                id_suffix=f"x{self.number}x" if self.number > 1 else "",
            )
        except Refusal as refusal:
            refusal.param = self.request.origin_of(refusal.param, self.tools)
            raise
        if not self.reply:
            echo, opens = self.request.echo(self.tools), not plan.groups_deltas
            echo.members["id"] = f"resp_{ctx.trace.id}"
            self.reply = LoopReply(inner, plan.stream, opens, plan.leading_item, echo)
            self._leading_items = len(self.reply.items)
        self.reply.start_round(inner, set(self.owners))  # the tools would make a reference cycle
        for tool in self.tools.values():
            self.reply.sources |= tool.sources
            ctx.trace.dropped = [*dict.fromkeys((*ctx.trace.dropped, *tool.dropped))]
        self.note_output()
        if self.may_open and self._is_unopened():
            raise MustOpen
        converted.reply = self.reply
        return converted, self.reply

    def note_output(self) -> None:
        """Counts the request, which stays for the next round, and what the tools have added."""
        assert self.reply
        ctx, request, size = self._ctx, self.request.parsed, sum(map(len, self.reply.items))
        held = request.size * BODY_COPIES + request.values * IN_ENGINE.held
        ctx.memory.hold("rounds", held + size * _OUTPUT_COPIES if self.may_open else 0)
        ctx.downstream.reply_cost = max(ctx.downstream.reply_cost, size)
        if usage := {kind: used for kind, tool in self.tools.items() if (used := tool.usage())}:
            self.reply.echo.members["tool_usage"] = usage

    def _read(self, request: Request, plan: Plan) -> None:
        """A Messages request is translated anew for each route and round. Its tools stay."""
        ctx, is_first = self._ctx, not self._all
        self.request = ToolRequest(request, KINDS)
        has_items = any(name.startswith("input.") for name in request.hosted)
        self._entries = None
        if has_items:
            self._entries = history.read(request.items(), KINDS, ctx.caller.sealer)
        if is_first:
            names, include = FunctionNames(self.request.names), self.request.include
            self._all = [
                kind(ctx, self.request.declared(kind.kind), include, names) for kind in TOOLS
            ]
            for tool in self._all:
                tool.stores = plan.store
            self.is_spent = self.request.max_calls == 0
            self.is_stateless = not plan.store or "reasoning.encrypted_content" in include

    def _keeps_own(self, route: Route) -> bool:
        """Whether the route's provider runs the tools, as it does for a Responses client."""
        runs_tools = route.upstream.traits.is_native and route.dialect.quirks.hosted_tools
        is_adapted = self._ctx.protocol != "responses"
        return runs_tools and not (self.has_begun or is_adapted or self.answers_approval)

    @property
    def answers_approval(self) -> bool:
        """Whether the input approves a call that the gateway has yet to make."""
        own = [e.hosted for e in self._entries or () if e.kind == "mcp" and e.is_own]
        return McpHistory(own).has_approval

    def _check(self) -> None:
        running = {tool.kind: tool for tool in self._all if tool.declared and tool.can_run()}
        for tool in self._all:
            if tool.can_run():
                tool.check([e.hosted for e in self._entries or () if e.kind == tool.kind])
        self.tools, self._is_checked = running, True

    def _is_unopened(self) -> bool:
        return not self.has_begun and any(tool.must_open for tool in self.tools.values())

    async def _rewritten(self, keeps_own: bool) -> Request:
        memory, request = self._ctx.memory, self.request.parsed
        if not (self.is_looping or self._entries or self._loses_mcp):
            return request
        made = self.reply.items[self._leading_items :] if self.reply else []
        size = request_work.Measured(request.size + sum(map(len, made)), request.values)
        items, members = await request_work.run(
            memory, IN_PYTHON, size, self._write, made, keeps_own
        )
        if self._loses_mcp:
            items = await join(_MCP_NOTICE, items)
        memory.hold("rewritten", (len(items) + len(members)) * (BODY_COPIES - 1))
        request = await request_work.with_items(memory, request, items, members)
        if not self.keeps_reasoning:
            rewrite = rewrites.without_reasoning
            repaired = await request_work.run(memory, IN_PYTHON, request, rewrite, request)
            return repaired or request
        return request

    def _write(self, made: list[bytes], keeps_own: bool) -> tuple[bytes, bytes]:
        """The round's items, and its other fields if they differ from the client's."""
        members, sealer = b"", self._ctx.caller.sealer
        if self.is_looping:
            offered = [(f, tool) for tool in self.tools.values() for f in tool.functions()]
            self.owners = {function.name: tool for function, tool in offered}
            offer = Offer(
                self.tools,
                [function for function, _ in offered],
                self.is_forced and not (self.is_spent or self._is_unopened()),
                self.is_spent,
                self.output_left or self.request.max_output,
            )
            members, self.allowed = self.request.members(offer)
        if self._entries is None and not made:
            return self.request.parsed.items(), members
        given = self._entries
        if given is None:  # none of them changes, so they can stay joined
            given = [Entry(Raw(items))] if (items := self.request.parsed.items()) else []
        entries = given + history.read(b",".join(made), KINDS, sealer)
        return history.replayed(entries, self._all, only_own=keeps_own), members


def translator_for(
    ctx: RequestContext, request: Request, plan: Plan
) -> tuple[ResponsesTranslator, Rounds | None]:
    """With its rounds, if the request has anything for the gateway to run or to replay."""
    hosted = request.hosted
    if not hosted or not ctx.gateway.search and _SEARCH.issuperset(hosted):
        return ResponsesTranslator(ctx, request, plan), None
    rounds = Rounds(ctx)
    return ResponsesTranslator(ctx, request, plan, rounds.convert), rounds

"""Has the model summarise a conversation, on request or because it has grown too long."""

from collections.abc import Callable

from msgspec import Raw

from respgate.codec.dialect import Plan
from respgate.codec.interface import Request, ResponsesReply
from respgate.gateway import large_json
from respgate.gateway.context import RequestContext
from respgate.gateway.failover import Failover
from respgate.gateway.history import rewrites
from respgate.gateway.history.items import as_listed
from respgate.gateway.request_work import IN_ENGINE, IN_PYTHON, run
from respgate.gateway.routing.route import Route
from respgate.gateway.tools.rounds import translator_for

_ASSUMED_WINDOW = 128_000
_DEFAULT_THRESHOLD = 0.8  # of the context window


async def _rewritten(
    ctx: RequestContext, request: Request, rewrite: Callable[..., Request], *args: bytes
) -> Request:
    """A changed copy, which is held beside the original."""
    ctx.memory.add(request.size + request.values * IN_ENGINE.held)
    return await run(ctx.memory, IN_PYTHON, request, rewrite, request, *args)


async def _summarise(
    ctx: RequestContext, routes: list[Route], request: Request, checkpoint: bool
) -> ResponsesReply:
    """The finished reply, whose only output is the compaction item."""
    if not request.compacts:
        request = await _rewritten(ctx, request, rewrites.appended, rewrites.TRIGGER)
    translator, _ = translator_for(ctx, request, Plan(stream=False, checkpoint=checkpoint))
    attempt = await Failover(ctx, routes, translator).first_output(for_client=False)
    await attempt.relay()
    return translator.reply


async def compact_if_due(
    ctx: RequestContext, routes: list[Route], request: Request, plan: Plan
) -> tuple[Request, Plan]:
    """For `context_management`: the shortened request, and a plan that leads with the summary."""

    def is_due(route: Route) -> bool:
        window = route.context_window or _ASSUMED_WINDOW
        threshold = request.compact_threshold or window * _DEFAULT_THRESHOLD
        return route.name == request.model and request.estimate > threshold

    if request.compacts or not request.generate or not any(map(is_due, routes)):
        return request, plan
    translator, rounds = translator_for(ctx, request, plan)
    translated = await Failover(ctx, routes, translator).dry_run()
    if not is_due(translated.route) or rounds and rounds.answers_approval:  # that call is due first
        return request, plan
    ctx.downstream.attach(translated.reply)  # for heartbeats while the summary is written
    del translated, translator, rounds
    reply = await _summarise(ctx, routes, request, checkpoint=True)
    summary = await ctx.downstream.call(reply.output)
    request = await _rewritten(ctx, request, rewrites.appended, summary)
    request = await _rewritten(ctx, request, rewrites.from_checkpoint)
    return request, Plan(plan.stream, plan.store, leading_item=summary)


async def compacted(ctx: RequestContext, routes: list[Route], request: Request) -> bytes:
    """The body that `/v1/responses/compact` returns."""
    reply = await _summarise(ctx, routes, request, checkpoint=False)
    whole, summary = await ctx.downstream.call(reply.snapshot)
    arguments = request, ctx.trace.id, whole, summary
    return await run(ctx.memory, IN_PYTHON, request, _compaction_object, *arguments)


def _compaction_object(request: Request, trace_id: str, whole: bytes, summary: bytes) -> bytes:
    response = large_json.decode(whole, dict[str, Raw], "")
    kept = rewrites.preamble_of(request)
    listed = as_listed(rewrites.joined(kept), f"resp_{trace_id}")
    return large_json.encode(
        {
            "id": response["id"],
            "object": "response.compaction",
            "created_at": response["created_at"],
            "output": [Raw(listed + summary)],
            "usage": response["usage"],
        },
        request.size,
    )

"""One request, from top to bottom: admit, resolve, route, relay, settle.

`RequestContext.run` checks the key's limits, calls these handlers, and settles however they end.
"""

import functools
from typing import Any

import orjson
from msgspec import Raw

from respgate.codec.dialect import Plan
from respgate.codec.interface import Request
from respgate.errors import invalid
from respgate.gateway import request_work
from respgate.gateway.access.ownership import claim_ids
from respgate.gateway.attempt import UpstreamRequest
from respgate.gateway.background.job import run_in_background
from respgate.gateway.clients.embeddings import EmbeddingsRequest, EmbeddingsTranslator
from respgate.gateway.clients.responses import split_at_calls
from respgate.gateway.clients.table import TRANSLATORS
from respgate.gateway.clients.translator import ClientTranslator
from respgate.gateway.compaction import compact_if_due, compacted
from respgate.gateway.context import RequestContext
from respgate.gateway.failover import Failover
from respgate.gateway.history.chain import Chain
from respgate.gateway.history.socket_history import SocketHistory
from respgate.gateway.routing.route import Route
from respgate.gateway.routing.token_count import count_upstream
from respgate.gateway.tools.loop import first_output
from respgate.gateway.tools.rounds import translator_for


async def respond(ctx: RequestContext, socket: SocketHistory | None = None) -> bytes:
    """Answers `POST /v1/responses`, or a message on a WebSocket if `socket` is given."""
    # Admit: parse the body, check the key's models, and count its input.
    request = await _parse(ctx)
    if socket and request.event_type != "response.create":
        raise invalid("type", "The only message that this socket takes is 'response.create'.")
    ctx.trace.stream = request.stream or bool(socket)
    job = run_in_background(ctx, request.store, bool(socket)) if request.background else None
    plan = Plan(
        ctx.trace.stream or bool(job), request.store and ctx.gateway.config.storage.responses
    )
    await _admit(ctx, request.model, request.estimate)

    # Resolve: splice in stored history, and summarise it if it has grown too long.
    chain = Chain(ctx, plan.store, socket, answers=True)
    ctx.on_leave = chain.close
    request = await chain.resolve(request)
    routes = ctx.gateway.catalog.order(request.model, ctx.caller, request.affinity)
    if request.compact_threshold is not None:
        request, plan = await compact_if_due(ctx, routes, request, plan)

    # Route: convert the request for each route in turn, until one gives output.
    translator, rounds = translator_for(ctx, request, plan)
    rounds = None if request.compacts else rounds  # a summary runs no tool
    attempt = await first_output(ctx, routes, translator, rounds) if request.generate else None
    route = attempt.route if attempt else (await Failover(ctx, routes, translator).dry_run()).route
    reply, uses_hosted_tools = translator.reply, translator.uses_hosted_tools
    del request, translator, rounds  # only a tool loop keeps the body while the answer streams

    # Relay: each read from the upstream becomes one write to the client. A tool loop goes round.
    events = b""
    if attempt:
        ctx.release_body()
        if not reply.ended:
            chain.save_input_early()
        events, route = await attempt.relay(), attempt.route
    else:
        ctx.downstream.attach(reply)

    # Settle: store the response, then end the stream.
    if uses_hosted_tools or chain.keeps or job:
        # Tokens never wait for the disk, but calls do: a client must not run one and then retry.
        tokens, calls = split_at_calls(events)
        ctx.downstream.withhold(calls)
        if tokens:
            await ctx.downstream.send(tokens)
        del events, tokens
        if uses_hosted_tools:
            await claim_ids(
                await ctx.downstream.call(reply.output), ctx.trace.id, ctx.caller, ctx.gateway.store
            )
        if job:
            await job.confirm_lease()
        if chain.keeps:
            is_native = route.upstream.traits.is_native
            await chain.save(await ctx.downstream.call(reply.snapshot), is_native)
    else:
        ctx.downstream.withhold(events)
    return await ctx.downstream.call(reply.end)


async def respond_in_kind(ctx: RequestContext, headers: dict[str, str]) -> bytes:
    """Answers a Messages or Chat request. These send their whole history, so none is resolved."""
    translator, routes = await _admit_in_kind(ctx, headers)
    ctx.trace.stream = translator.stream
    attempt = await first_output(ctx, routes, translator, translator.rounds)
    save_state = translator.state_saver()
    del translator  # the body is not kept while the answer streams
    ctx.release_body()
    events = await attempt.relay()
    if save_state and (storing := save_state(attempt.route, attempt.reply)):
        if events:
            await ctx.downstream.send(events)  # tokens never wait for the disk
        events = b""
        await storing
    ctx.downstream.withhold(events)
    return await ctx.downstream.call(attempt.reply.end)


async def _admit_in_kind(
    ctx: RequestContext, headers: dict[str, str]
) -> tuple[ClientTranslator[Any], list[Route]]:
    translator, body = TRANSLATORS[ctx.protocol], await ctx.read_body()
    read = functools.partial(translator.request_class, body, headers)
    request = await request_work.parse(ctx.memory, request_work.IN_PYTHON, body, read)
    if metadata := request.metadata:
        ctx.trace.metadata = Raw(metadata)
    await _admit(ctx, request.model, request.estimate)
    routes = ctx.gateway.catalog.order(request.model, ctx.caller, request.affinity)
    return translator(ctx, request), routes


async def _admit(ctx: RequestContext, model: str, input_tokens: int) -> None:
    """Refuses a model that the key may not use, and counts the input against the key."""
    ctx.trace.requested_model = model[:256]
    ctx.trace.counted_as = ctx.gateway.catalog.routes_of(model, ctx.caller)[0].counted_as
    await ctx.bill.hold_tokens(input_tokens)


async def _parse(ctx: RequestContext) -> Request:
    body = await ctx.read_body()
    request = await request_work.parse_responses(ctx.memory, body)
    if metadata := request.metadata:
        ctx.trace.metadata = Raw(metadata)
    return request


async def _resolve_unstored(ctx: RequestContext) -> tuple[Request, list[Route]]:
    """Admits and resolves a request that leaves no response behind."""
    request = await _parse(ctx)
    await _admit(ctx, request.model, request.estimate)
    request = await Chain(ctx).resolve(request)
    return request, ctx.gateway.catalog.order(request.model, ctx.caller, request.affinity)


async def compact(ctx: RequestContext) -> bytes:
    """Answers `POST /v1/responses/compact`."""
    request, routes = await _resolve_unstored(ctx)
    if request.background:
        raise invalid("background", "A compaction cannot run in the background.")
    return await compacted(ctx, routes, request)


async def embed(ctx: RequestContext) -> bytes:
    """Answers `POST /v1/embeddings`. A fallback's vectors would not match, so none is tried."""
    body = await ctx.read_body()
    read = functools.partial(EmbeddingsRequest, body)
    request = await request_work.parse(ctx.memory, request_work.IN_PYTHON, body, read)
    if metadata := request.metadata:
        ctx.trace.metadata = Raw(metadata)
    await _admit(ctx, request.model, request.estimate)
    # With no prompt cache to stay near, each request draws its route afresh.
    routes = ctx.gateway.catalog.order(request.model, ctx.caller, lambda: ctx.trace.id)
    own = [route for route in routes if route.name == request.model]
    attempt = await Failover(ctx, own, EmbeddingsTranslator(ctx, request)).first_output()
    ctx.release_body()
    await attempt.relay()
    return attempt.reply.end()


async def dry_run(ctx: RequestContext, headers: dict[str, str] | None = None) -> UpstreamRequest:
    """What the model's route would be sent, for a request of any client protocol."""
    if ctx.protocol in TRANSLATORS:
        client, routes = await _admit_in_kind(ctx, headers or {})
        return await Failover(ctx, routes, client).dry_run()
    request, routes = await _resolve_unstored(ctx)
    translator, _ = translator_for(ctx, request, Plan(request.stream))
    return await Failover(ctx, routes, translator).dry_run()


async def count_tokens(ctx: RequestContext) -> bytes:
    """Answers `POST /v1/responses/input_tokens`."""
    request = await dry_run(ctx)
    count = await count_upstream(request.route, request.head, request.body)
    return orjson.dumps(
        {
            "object": "response.input_tokens",
            "input_tokens": request.terms.input_tokens if count is None else count,
            "estimated": count is None,
        }
    )


async def count_message_tokens(ctx: RequestContext, headers: dict[str, str]) -> bytes:
    """Answers `POST /v1/messages/count_tokens`."""
    request = await dry_run(ctx, headers)
    count = await count_upstream(request.route, request.head, request.body)
    return orjson.dumps({"input_tokens": request.terms.input_tokens if count is None else count})

"""One turn, from top to bottom: admit, resolve, route, relay, settle.

`Turn.run` calls these scripts; it keeps the clock and settles usage however they end.
"""

import asyncio
import contextlib

import msgspec
import orjson
from msgspec import Raw

from respgate.codec import engine
from respgate.codec.dialect import Plan
from respgate.codec.interface import Request
from respgate.errors import ApiError, invalid
from respgate.gateway import rewrites
from respgate.gateway.failures import from_reply, from_transport
from respgate.gateway.offload import LARGE, sized
from respgate.gateway.question import ResponsesQuestion
from respgate.gateway.relay import ask, relay, write_for_own_route
from respgate.gateway.routes import Route
from respgate.gateway.shared_account import claim_ids
from respgate.gateway.state import Memory, Record
from respgate.gateway.turn import Turn
from respgate.store.responses import as_listed

_ASSUMED_WINDOW = 128_000
_COUNTING_PATHS = {"messages": "/messages/count_tokens", "responses": "/responses/input_tokens"}
_COUNTED_FIELDS = (
    *("model", "system", "messages", "tools", "tool_choice", "thinking", "output_config"),
    *("input", "instructions", "reasoning", "text", "truncation", "parallel_tool_calls"),
)
_COUNTING_SECONDS = 60


async def respond(turn: Turn, memory: Memory | None = None) -> bytes:
    """`memory` is given on a WebSocket."""
    request = await _receive(turn)
    if memory and request.kind != "response.create":
        raise invalid("type", "The only message that this socket takes is 'response.create'.")
    turn.trace.stream = stream = request.stream or memory is not None
    stores = request.store and turn.gateway.config.storage.responses

    record = Record(turn, stores, memory)
    request, routes = await _admit(turn, request, record)

    plan = Plan(stream, stores)
    if request.compact_threshold is not None:
        request, plan = await _compact_if_due(turn, routes, request, plan)
    question = ResponsesQuestion(turn, request, plan)
    if request.generate:
        events = await ask(turn, routes, question)
    else:
        await _prepare(turn, routes, question)
        events = b""
    reply, claims, generates = question.reply, question.uses_hosted_tools, request.generate
    del request, question  # the body is not kept while the answer streams
    turn.release_body()

    if generates:
        if not reply.ended:
            record.let_go_of_input()
        events = await relay(turn, events)
    if claims or stores or memory:
        # Tokens never wait for the disk, but calls do: a client must not run one and then retry.
        events = await turn.say_until_calls(events)
        try:
            if claims:
                await claim_ids(reply.snapshot()[1], turn)
            if stores or memory:
                await record.save(reply)
        except ApiError:
            reply.sequence -= events.count(b"\n\n")
            raise
    return events + reply.end()


async def _receive(turn: Turn) -> Request:
    body = await turn.receive()
    request = await sized(len(body), engine.parse, body)
    trace = turn.trace
    trace.requested_model = request.model[:256]
    if metadata := request.metadata:
        trace.metadata = Raw(metadata)
    return request


async def _admit(turn: Turn, request: Request, record: Record) -> tuple[Request, list[Route]]:
    catalog = turn.gateway.catalog
    catalog.routes_of(request.model, turn.caller)
    await turn.admit(request.estimate)
    request = await record.resolve(request)
    turn.estimate = request.estimate
    return request, catalog.order(request.model, turn.caller, request.affinity)


async def _prepare(turn: Turn, routes: list[Route], question: ResponsesQuestion) -> bytes:
    """Converts the request without sending it, which gives the turn a response to speak of."""
    route, body, reply = await write_for_own_route(turn, routes, question)
    turn.route = route
    turn.speak_through(reply)
    return body


async def _summarise(
    turn: Turn, routes: list[Route], request: Request, covering: bool
) -> tuple[bytes, bytes]:
    """Returns the response and its compaction item."""
    if not request.compacts:
        request = await sized(request.size, rewrites.appended, request, rewrites.TRIGGER)
    question = ResponsesQuestion(turn, request, Plan(stream=False, covering=covering), aloud=False)
    await relay(turn, await ask(turn, routes, question))
    turn.trace.model = turn.route.name
    return question.reply.snapshot()


async def _compact_if_due(
    turn: Turn, routes: list[Route], request: Request, plan: Plan
) -> tuple[Request, Plan]:
    def is_due(route: Route) -> bool:
        threshold = request.compact_threshold or (route.context_window or _ASSUMED_WINDOW) * 0.8
        return route.name == request.model and request.estimate > threshold

    if request.compacts or not request.generate or not any(map(is_due, routes)):
        return request, plan
    await _prepare(turn, routes, ResponsesQuestion(turn, request, plan))
    if not is_due(turn.route):
        return request, plan
    _, summary = await _summarise(turn, routes, request, covering=True)
    request = await sized(request.size, rewrites.appended, request, summary)
    request = await sized(request.size, rewrites.without_covered, request)
    turn.estimate = request.estimate
    return request, Plan(plan.stream, plan.store, lead=summary)


async def compact(turn: Turn) -> bytes:
    request, routes = await _admit(turn, await _receive(turn), Record(turn, False, None))
    whole, summary = await _summarise(turn, routes, request, covering=False)
    response = msgspec.json.decode(whole)
    kept = await sized(request.size, rewrites.standing_orders_of, request)
    return msgspec.json.encode(
        {
            "id": response["id"],
            "object": "response.compaction",
            "created_at": response["created_at"],
            "output": [
                *(as_listed(item, turn.trace.id, n) for n, item in enumerate(kept)),
                Raw(summary),
            ],
            "usage": response["usage"],
        }
    )


async def rehearse(turn: Turn) -> bytes:
    """Returns the body that the model's route would get."""
    request, routes = await _admit(turn, await _receive(turn), Record(turn, False, None))
    return await _prepare(turn, routes, ResponsesQuestion(turn, request, Plan(request.stream)))


async def count_tokens(turn: Turn) -> bytes:
    body = await rehearse(turn)
    route, upstream = turn.route, turn.route.upstream
    answer = {"object": "response.input_tokens", "input_tokens": turn.estimate, "estimated": True}
    if path := _COUNTING_PATHS.get(route.dialect.protocol):
        fields = msgspec.json.decode(body, type=dict[str, Raw])
        body = msgspec.json.encode(
            {name: fields[name] for name in _COUNTED_FIELDS if name in fields}
        )
        try:
            async with asyncio.timeout(_COUNTING_SECONDS):
                status, reply = await upstream.pool.fetch(
                    upstream.pool.endpoint("POST", path), body, LARGE
                )
        except OSError as error:
            raise from_transport(error, upstream.name) from None
        if status not in (200, 404, 405, 501):
            raise from_reply(status, reply, ("", ""), upstream.secrets)
        with contextlib.suppress(ValueError):  # the upstream offers no count
            answer |= {
                "input_tokens": msgspec.json.decode(reply, type=_Count).input_tokens,
                "estimated": False,
            }
    return orjson.dumps(answer)


class _Count(msgspec.Struct):
    input_tokens: int

"""`/v1/responses` and what is stored under it."""

from collections.abc import Awaitable

from respgate.api.exchange import JSON, Exchange
from respgate.errors import ApiError, invalid, not_found
from respgate.gateway import pipeline
from respgate.gateway.context import RequestContext
from respgate.store.responses import BrokenChain


def create(exchange: Exchange) -> Awaitable[None]:
    return RequestContext(exchange.gateway, exchange).run(pipeline.respond)


def compact(exchange: Exchange) -> Awaitable[None]:
    return RequestContext(exchange.gateway, exchange).run(pipeline.compact)


def count_tokens(exchange: Exchange) -> Awaitable[None]:
    return RequestContext(exchange.gateway, exchange).run(pipeline.count_tokens)


async def retrieve(exchange: Exchange) -> None:
    name = exchange.path_param("id")
    if exchange.query.get("stream") == "true":
        raise invalid("stream", "A stored response cannot be streamed.")
    response = await exchange.gateway.store.responses.get(name, exchange.caller.name)
    if not response:
        raise not_found("response", name)
    await exchange.reply(response, [JSON])


async def delete(exchange: Exchange) -> None:
    name = exchange.path_param("id")
    if not await exchange.gateway.store.responses.delete(name, exchange.caller.name):
        raise not_found("response", name)
    await exchange.json({"id": name, "object": "response.deleted", "deleted": True})


async def input_items(exchange: Exchange) -> None:
    name, limit, after = (
        exchange.path_param("id"),
        exchange.limit(20, 100),
        exchange.query.get("after"),
    )
    try:
        items = await exchange.gateway.store.responses.input_items(name, exchange.caller.name)
    except BrokenChain as broken:
        raise ApiError(
            404, "response_not_found", f"'{name}' continues '{broken}', which is no longer stored."
        ) from None
    if items is None:
        raise not_found("response", name)
    if exchange.choice("order", ("desc", "asc")) == "desc":
        items.reverse()
    positions = {str(item.get("id")): position for position, item in enumerate(items)}
    if after and after not in positions:
        raise not_found("item", after, "after")
    await exchange.page(items[positions[after] + 1 if after else 0 :], limit)

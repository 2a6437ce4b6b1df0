"""`/v1/responses` and what is stored under it."""

from collections.abc import Awaitable

from respgate.api.exchange import JSON, Exchange
from respgate.errors import ApiError, invalid, not_found
from respgate.gateway import pipeline
from respgate.gateway.context import RequestContext
from respgate.gateway.history.conversation import linked_columns
from respgate.gateway.history.items import page_of_items
from respgate.store.columns import BrokenChain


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
    responses = exchange.gateway.store.responses
    if not (found := await responses.find([name], exchange.caller.name, "response")):
        raise not_found("response", name)
    exchange.memory.add(2 * found[0].size)  # in pieces, and joined
    try:
        await responses.columns.load(found)
    except BrokenChain:
        raise not_found("response", name) from None
    await exchange.reply(found[0].data or b"", [JSON])


async def delete(exchange: Exchange) -> None:
    name = exchange.path_param("id")
    if not await exchange.gateway.store.responses.delete(name, exchange.caller.name):
        raise not_found("response", name)
    await exchange.json({"id": name, "object": "response.deleted", "deleted": True})


async def input_items(exchange: Exchange) -> None:
    name, store = exchange.path_param("id"), exchange.gateway.store
    limit, after = exchange.limit(20, 100), exchange.query.get("after", "")
    descending = exchange.choice("order", ("desc", "asc")) == "desc"
    try:
        history = await store.responses.history(name, exchange.caller.name, continuing=False)
        if history is None:
            raise not_found("response", name)
        columns, memory = history.columns, exchange.memory
        if history.link:
            columns[:0] = await linked_columns(history.link, exchange.caller.name, store, memory)
        page = await page_of_items(columns, descending, after, limit, store, memory)
    except BrokenChain as broken:
        raise ApiError(
            404, "response_not_found", f"'{name}' continues '{broken}', which is no longer stored."
        ) from None
    del history, columns
    await exchange.reply(page, [JSON])

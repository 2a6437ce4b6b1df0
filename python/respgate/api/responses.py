"""`/v1/responses` and what is stored under it."""

from collections.abc import Awaitable

from respgate.api import background
from respgate.api.exchange import JSON, Exchange
from respgate.errors import ApiError, invalid, not_found
from respgate.gateway import pipeline
from respgate.gateway.context import RequestContext
from respgate.gateway.history.conversation import linked_columns
from respgate.gateway.history.items import page_of_items
from respgate.store.columns import BrokenChain

_FOREGROUND, _HEAD_BYTES = b'"background":false,"previous_response_id"', 512


def create(exchange: Exchange) -> Awaitable[None]:
    return RequestContext(exchange.gateway, exchange).run(pipeline.respond)


def compact(exchange: Exchange) -> Awaitable[None]:
    return RequestContext(exchange.gateway, exchange).run(pipeline.compact)


def count_tokens(exchange: Exchange) -> Awaitable[None]:
    return RequestContext(exchange.gateway, exchange).run(pipeline.count_tokens)


async def retrieve(exchange: Exchange) -> None:
    name = exchange.path_param("id")
    if exchange.query.get("stream") == "true":
        return await background.stream(exchange)
    responses = exchange.gateway.store.responses
    found = await responses.find([name], exchange.caller.name, "response")
    # A job has the last word: its worker may have stored a response, and then lost its lease.
    is_foreground = found and _FOREGROUND in (found[0].data or b"")[:_HEAD_BYTES]
    if not is_foreground and (job := await background.find(exchange)):
        return await exchange.reply(await job.response(exchange.memory), [JSON])
    if not found:
        raise not_found("response", name)
    exchange.memory.add(2 * found[0].size)  # in pieces, and joined
    try:
        await responses.columns.load(found)
    except BrokenChain:
        raise not_found("response", name) from None
    await exchange.reply(found[0].data or b"", [JSON])


async def delete(exchange: Exchange) -> None:
    name, store = exchange.path_param("id"), exchange.gateway.store
    if job := await background.find(exchange):
        await job.cancel()
        await store.jobs.delete(name)
    if not (await store.responses.delete(name, exchange.caller.name) or job):
        raise not_found("response", name)
    await exchange.json({"id": name, "object": "response.deleted", "deleted": True})


async def input_items(exchange: Exchange) -> None:
    name, store = exchange.path_param("id"), exchange.gateway.store
    limit, after = exchange.limit(20, 100), exchange.query.get("after", "")
    descending = exchange.choice("order", ("desc", "asc")) == "desc"
    try:
        history = await store.responses.history(name, exchange.caller.name, continuing=False)
        if history is None and await background.find(exchange):
            message = "A background response's input is listed once it has been stored."
            raise invalid("response_id", message)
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

"""`/v1/conversations` and their items."""

from msgspec import Raw
from msgspec.json import encode

from respgate.api.endpoint import Endpoint, admitted
from respgate.api.exchange import JSON, Exchange
from respgate.errors import not_found
from respgate.gateway.history.added_items import Body, parse_body
from respgate.gateway.history.conversation import new_items, require_storage
from respgate.gateway.history.items import listed_entries
from respgate.gateway.history.listed import list_object, listed_items
from respgate.gateway.history.steps import run_steps
from respgate.gateway.memory import BODY_COPIES
from respgate.gateway.offload import MAX_BODY
from respgate.store.conversation_items import END, Entry
from respgate.store.conversations import Conversation, ConversationWriter, NewItem

_PAGE_BYTES = MAX_BODY // 4  # a page ends early, after the item that takes it past this


async def _body(exchange: Exchange, takes: tuple[str, ...], needs: str = "") -> Body:
    gateway, memory = exchange.gateway, exchange.memory
    require_storage(gateway.config)
    text = await exchange.read_body_in_time(lambda size: memory.hold("input", size * BODY_COPIES))
    body = await parse_body(text, takes, needs, exchange.caller.name, gateway.store, memory)
    exchange.trace.dropped = body.dropped
    return body


async def _conversation(exchange: Exchange) -> Conversation:
    name = exchange.path_param("id")
    return await exchange.gateway.store.conversations.get(name, exchange.caller.name)


async def _entry(exchange: Exchange, item_id: str, param: str | None = None) -> Entry:
    items = exchange.gateway.store.conversations.items
    if found := await items.find(exchange.path_param("id"), [item_id]):
        return found[0]
    raise not_found("item", item_id, param)


def _writer(exchange: Exchange, name: str = "") -> ConversationWriter:
    conversations = exchange.gateway.store.conversations
    name = name or exchange.path_param("id")
    return ConversationWriter(conversations, name, exchange.caller.name)


async def _append(
    exchange: Exchange, writer: ConversationWriter, conversation: Conversation, run: bytes
) -> list[NewItem]:
    store = exchange.gateway.store
    store.conversations.check_room(conversation.stored_size + len(run))
    items = await new_items([run], conversation.id, exchange.trace.id, store, exchange.memory)
    await writer.append(conversation.next_position, items)
    return items


async def _reply(exchange: Exchange, conversation: Conversation) -> None:
    described = {
        "id": conversation.id,
        "object": "conversation",
        "created_at": conversation.created_at,
        "metadata": Raw(conversation.metadata),
    }
    await exchange.reply(encode(described), [JSON])


async def create(exchange: Exchange) -> None:
    body = await _body(exchange, ("items", "metadata"))
    async with _writer(exchange, f"conv_{exchange.trace.id}") as writer:
        conversation = await writer.create(body.metadata)
        await _append(exchange, writer, conversation, body.items)
    await _reply(exchange, conversation)


async def retrieve(exchange: Exchange) -> None:
    await _reply(exchange, await _conversation(exchange))


async def update(exchange: Exchange) -> None:
    body = await _body(exchange, ("metadata",), needs="metadata")
    conversations, name = exchange.gateway.store.conversations, exchange.path_param("id")
    await conversations.set_metadata(name, exchange.caller.name, body.metadata)
    await retrieve(exchange)


async def delete(exchange: Exchange) -> None:
    async with _writer(exchange) as writer:
        await writer.lock()
        await writer.delete()
    await exchange.json({"id": writer.name, "object": "conversation.deleted", "deleted": True})


async def add_items(exchange: Exchange) -> None:
    body = await _body(exchange, ("items",), needs="items")
    async with _writer(exchange) as writer:
        await writer.lock()
        items = await _append(exchange, writer, await _conversation(exchange), body.items)
    size = len(body.items)
    listed = await run_steps(size, listed_items((item.id, item.data) for item in items))
    await exchange.reply(await run_steps(size, list_object(listed, False)), [JSON])


async def list_items(exchange: Exchange) -> None:
    store, limit = exchange.gateway.store, exchange.limit(20, 100)
    order, between = exchange.choice("order", ("desc", "asc")), (-1, END)
    conversation = await _conversation(exchange)
    if after := exchange.query.get("after"):
        position = (await _entry(exchange, after, "after")).position
        between = (-1, position) if order == "desc" else (position, END)
    entries = await store.conversations.items.entries(conversation.id, between, order, limit + 1)
    page, size = [], 0
    for entry in entries[:limit]:
        if size < _PAGE_BYTES:
            page.append(entry)
            size += entry.size
    listed = await listed_entries(page, exchange.caller.name, store, exchange.memory)
    exchange.memory.add(size)
    written = await run_steps(size, list_object(listed, len(entries) > len(page)))
    await exchange.reply(written, [JSON])


async def retrieve_item(exchange: Exchange) -> None:
    await _conversation(exchange)
    entry, store = await _entry(exchange, exchange.path_param("item")), exchange.gateway.store
    if not (listed := await listed_entries([entry], exchange.caller.name, store, exchange.memory)):
        raise not_found("item", entry.id)
    await exchange.reply(listed[0][1], [JSON])


async def delete_item(exchange: Exchange) -> None:
    async with _writer(exchange) as writer:
        await writer.lock()
        conversation = await _conversation(exchange)
        await writer.delete_item(await _entry(exchange, exchange.path_param("item")))
    await _reply(exchange, conversation)


ENDPOINTS = tuple(
    (method, f"/v1/conversations{path}", Endpoint(admitted(handler, has_body=method == "POST")))
    for method, path, handler in (
        ("POST", "", create),
        ("GET", "/{id}", retrieve),
        ("POST", "/{id}", update),
        ("DELETE", "/{id}", delete),
        ("POST", "/{id}/items", add_items),
        ("GET", "/{id}/items", list_items),
        ("GET", "/{id}/items/{item:path}", retrieve_item),
        ("DELETE", "/{id}/items/{item:path}", delete_item),
    )
)

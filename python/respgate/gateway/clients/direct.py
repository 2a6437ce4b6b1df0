"""`/v1/chat/completions` and `/v1/messages`, passed to routes of their own protocol."""

from typing import Any

import msgspec
from msgspec import Raw

from respgate.codec.fields import check_shape, decode_body, required
from respgate.codec.json import Object, array_of, count_of, encode, object_of, text_of
from respgate.errors import invalid
from respgate.gateway.access.ownership import check_ids
from respgate.gateway.access.pricing import Terms
from respgate.gateway.attempt import UpstreamRequest
from respgate.gateway.clients.direct_reply import PassedReply
from respgate.gateway.context import RequestContext
from respgate.gateway.failover import Failover
from respgate.gateway.offload import offload_if_large
from respgate.gateway.pipeline import admit
from respgate.gateway.routing.failures import Failure
from respgate.gateway.routing.route import Route
from respgate.protocols import Protocol


class _Head(msgspec.Struct):
    model: str | None = None
    stream: bool | None = None
    prompt_cache_key: str | None = None
    stream_options: Object | None = None
    messages: list[Any] | None = None


class _DirectTranslator:
    """Changes only the model's name, and asks for the usage that billing needs."""

    def __init__(self, ctx: RequestContext, body: bytes, headers: dict[str, str]) -> None:
        self._ctx = ctx
        self._headers = headers
        self._size = len(body)
        self.estimate = len(body) // 4 + 1
        self.root, _ = decode_body(body)
        self.head = check_shape(self.root, _Head)
        self.model = required(self.head.model, "model")

    def affinity(self) -> str:
        first = next((m for m in self.head.messages or [] if text_of(m, "role") == "user"), None)
        opening = text_of(first, "content") or "".join(
            text_of(p, "text") for p in array_of(first, "content")
        )
        return self.head.prompt_cache_key or opening[:4096]

    async def translate(self, route: Route) -> UpstreamRequest:
        upstream, protocol = route.upstream, route.dialect.protocol
        await check_ids(self.root, self._ctx.caller, upstream.settings, self._ctx.gateway.store)
        changes: Object = {"model": route.model}
        wants_usage = object_of(self.root, "stream_options").get("include_usage") is True
        adds_usage = protocol == "chat" and self.head.stream and not wants_usage
        if adds_usage and "stream_options" not in route.dialect.quirks.rejects:
            changes["stream_options"] = (self.head.stream_options or {}) | {"include_usage": True}
        limit = count_of(self.root, "max_completion_tokens") or count_of(self.root, "max_tokens")
        tier = text_of(self.root, "speed") or text_of(self.root, "service_tier")
        choices = count_of(self.root, "n") or 1
        terms = Terms(self.estimate, limit and limit * choices, tier)
        head = upstream.pool.head("POST", upstream.traits.path, self._headers)
        body = await offload_if_large(self._size, encode, self.root | changes | route.dialect.body)
        reply = PassedReply(protocol, route.name, bool(self.head.stream), bool(adds_usage))
        return UpstreamRequest(route, head, body, reply, terms)

    async def repair(self, failure: Failure) -> bool:
        return False


async def pass_through(ctx: RequestContext, protocol: Protocol, headers: dict[str, str]) -> bytes:
    body = await ctx.read_body()
    translator = await offload_if_large(len(body), _DirectTranslator, ctx, body, headers)
    ctx.trace.requested_model, ctx.trace.stream = (
        translator.model[:256],
        bool(translator.head.stream),
    )
    if (metadata := object_of(translator.root, "metadata")) and len(
        text := encode(metadata)
    ) <= 16384:
        ctx.trace.metadata = Raw(text)
    routes = ctx.gateway.catalog.order(translator.model, ctx.caller, translator.affinity)
    routes = [route for route in routes if route.upstream.settings.protocol == protocol]
    if not any(route.name == translator.model for route in routes):
        raise invalid(
            "model", f"'{translator.model}' has no {protocol} route; use /v1/responses for it."
        )
    await admit(ctx, translator.model, translator.estimate)
    attempt = await Failover(ctx, routes, translator).first_output()
    del body, translator
    ctx.release_body()
    return await attempt.relay() + attempt.reply.end()

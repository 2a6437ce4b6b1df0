"""`/v1/chat/completions` and `/v1/messages`, passed to routes of their own protocol."""

from typing import Any

import msgspec
from msgspec import Raw

from respgate.codec.interface import Answer
from respgate.codec.pure.fields import required, shaped
from respgate.codec.pure.json import Object, array_of, count_of, encode, object_of, text_of
from respgate.codec.pure.request import decode_body
from respgate.errors import invalid
from respgate.gateway.failures import Failure
from respgate.gateway.offload import sized
from respgate.gateway.passthrough_reply import PassedReply
from respgate.gateway.pricing import Terms
from respgate.gateway.relay import ask, relay
from respgate.gateway.routes import Route
from respgate.gateway.shared_account import check_ids
from respgate.gateway.turn import Turn
from respgate.gateway.upstreams import PATHS
from respgate.upstream.connection import Endpoint


class _Head(msgspec.Struct):
    model: str | None = None
    stream: bool | None = None
    prompt_cache_key: str | None = None
    stream_options: Object | None = None
    messages: list[Any] | None = None


class _Question:
    aloud = True

    def __init__(self, turn: Turn, body: bytes, headers: dict[str, str]) -> None:
        self._turn = turn
        self._headers = headers
        self._size = len(body)
        self.root, _ = decode_body(body)
        self.head = shaped(self.root, _Head)
        self.model = required(self.head.model, "model")

    def affinity(self) -> str:
        first = next((m for m in self.head.messages or [] if text_of(m, "role") == "user"), None)
        opening = text_of(first, "content") or "".join(
            text_of(p, "text") for p in array_of(first, "content")
        )
        return self.head.prompt_cache_key or opening[:4096]

    async def write(self, route: Route) -> tuple[Endpoint, bytes, Answer]:
        upstream, protocol = route.upstream, route.dialect.protocol
        await check_ids(self.root, self._turn, upstream)
        changes: Object = {"model": route.model}
        wants_usage = object_of(self.root, "stream_options").get("include_usage") is True
        adds_usage = protocol == "chat" and self.head.stream and not wants_usage
        if adds_usage and "stream_options" not in route.dialect.quirks.rejects:
            changes["stream_options"] = (self.head.stream_options or {}) | {"include_usage": True}
        limit = count_of(self.root, "max_completion_tokens") or count_of(self.root, "max_tokens")
        tier = text_of(self.root, "speed") or text_of(self.root, "service_tier")
        choices = count_of(self.root, "n") or 1
        self._turn.terms = Terms(self._turn.estimate, limit and limit * choices, tier)
        endpoint = (
            upstream.pool.endpoint("POST", PATHS[protocol], self._headers)
            if self._headers
            else upstream.endpoint
        )
        body = await sized(self._size, encode, self.root | changes | route.dialect.body)
        return (
            endpoint,
            body,
            PassedReply(protocol, route.name, bool(self.head.stream), hide_usage=bool(adds_usage)),
        )

    async def amend(self, failure: Failure) -> bool:
        return False


async def pass_through(turn: Turn, protocol: str, headers: dict[str, str]) -> bytes:
    body = await turn.receive()
    question = await sized(len(body), _Question, turn, body, headers)
    turn.trace.requested_model, turn.trace.stream = question.model[:256], bool(question.head.stream)
    if (metadata := object_of(question.root, "metadata")) and len(
        text := encode(metadata)
    ) <= 16384:
        turn.trace.metadata = Raw(text)
    routes = turn.gateway.catalog.order(question.model, turn.caller, question.affinity)
    routes = [route for route in routes if route.upstream.settings.protocol == protocol]
    if not any(route.name == question.model for route in routes):
        raise invalid(
            "model", f"'{question.model}' has no {protocol} route; use /v1/responses for it."
        )
    await turn.admit(len(body) // 4 + 1)
    events = await ask(turn, routes, question)
    del body, question
    turn.release_body()
    return await relay(turn, events) + turn.reply.end()

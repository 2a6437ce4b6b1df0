"""The calls of `check --probe`: translated as a client's are, and sent to one route, once.

They go round `Failover`, whose other routes, retries and repairs would hide a fault.
"""

import asyncio
from typing import Any

from respgate.codec import engine, json
from respgate.codec.dialect import Plan
from respgate.codec.json import Object
from respgate.codec.limits import MAX_VALUES
from respgate.codec.placeholders import expanded
from respgate.codec.refusal import Refusal
from respgate.commands.explain import FileClient
from respgate.errors import ApiError, as_api_error
from respgate.gateway.access.keys import Caller
from respgate.gateway.attempt import Attempt, UpstreamRequest
from respgate.gateway.clients.embeddings import EmbeddingsRequest, EmbeddingsTranslator
from respgate.gateway.clients.responses import Fitting, convert_for_route
from respgate.gateway.context import RequestContext
from respgate.gateway.gateway import Gateway
from respgate.gateway.routing.failures import from_transport
from respgate.gateway.routing.route import Route

MAX_CALLS = 60
MAX_OUTPUT_TOKENS = 2048  # for thinking; Claude's least budget must fit
_SHORT_OUTPUT = 128
_SECONDS = 180


class _DeafClient(FileClient):
    """The reply is read from the codec once it has ended."""

    def set_headers(self, headers: dict[str, str]) -> None:
        pass

    async def send(self, data: bytes, more: bool) -> None:
        pass


class Calls:
    """One route's calls. A quirk that changes nothing upstream gets the earlier answer for free."""

    def __init__(self, gateway: Gateway, caller: Caller, route: Route) -> None:
        self.count = self.tokens = 0
        self._gateway = gateway
        self._caller = caller
        self._route = route
        self._answers: dict[tuple[bytes, bool], Object | ApiError] = {}
        self._last = b"", False
        self._output_limit = _SHORT_OUTPUT

    def forget_last(self) -> None:
        """So that the latest call is made again."""
        self._answers.pop(self._last, None)

    async def ask(self, quirks: dict[str, Any], fields: Object) -> Object:
        """The response to a Responses or embeddings request, with these quirks on the route."""
        route = self._route.with_quirks(quirks)
        answer = await self._ask(route, fields)
        if self._output_limit == _SHORT_OUTPUT and _was_cut_while_thinking(answer):
            self._output_limit = MAX_OUTPUT_TOKENS
            answer = await self._ask(route, fields)
        return answer

    async def _ask(self, route: Route, fields: Object) -> Object:
        ctx = RequestContext(self._gateway, _DeafClient(self._caller, b"", "responses"))
        ctx.memory = self._gateway.memory.open(self._caller.name, lambda: None)
        try:
            request = await _translate(
                ctx, route, fields | {"model": route.name}, self._output_limit
            )
            key = self._last = request.body, route.dialect.quirks.think_tags
            if key not in self._answers:
                self._answers[key] = await self._send(ctx, request)
        except Refusal as refusal:
            raise as_api_error(refusal, ctx.trace.id) from None
        finally:
            ctx.memory.close()
        if isinstance(answer := self._answers[key], ApiError):
            raise answer
        return answer

    async def _send(self, ctx: RequestContext, request: UpstreamRequest) -> Object | ApiError:
        if self.count == MAX_CALLS:
            return ApiError(429, "probe_limit", f"The probe's {MAX_CALLS} calls are spent.")
        self.count += 1
        upstream, attempt = request.route.upstream, Attempt(ctx, request)
        try:
            async with asyncio.timeout(min(_SECONDS, upstream.settings.first_byte_timeout)):
                await attempt.start()
                await attempt.relay()
        except TimeoutError as error:
            return from_transport(error, upstream.name)
        except ApiError as error:
            return error
        if usage := ctx.trace.usage:
            self.tokens += usage.input_tokens + usage.output_tokens
        body = expanded(request.reply.end(), request.reply.long_text)
        return json.decode_object(body.decode(errors="replace")) or {}  # a stream is only accepted


def _was_cut_while_thinking(response: Object) -> bool:
    """Some models think without showing it."""
    kinds = {json.text_of(item, "type") for item in json.array_of(response, "output")}
    return response.get("status") == "incomplete" and ("reasoning" in kinds or not kinds)


async def _translate(
    ctx: RequestContext, route: Route, fields: Object, limit: int
) -> UpstreamRequest:
    if "encoding_format" in fields:
        embeddings = EmbeddingsRequest(json.encode(fields), MAX_VALUES)
        return await EmbeddingsTranslator(ctx, embeddings).translate(route)
    if fields.get("reasoning", {}).get("effort") == "low":
        limit = MAX_OUTPUT_TOKENS
    half_window = route.context_window and route.context_window // 2
    limit = min(filter(None, (limit, route.max_output_tokens, half_window)))
    request = engine.parse(json.encode(fields | {"max_output_tokens": limit, "store": False}))
    converted, _ = await convert_for_route(ctx, request, route, Plan(request.stream), Fitting(ctx))
    return converted

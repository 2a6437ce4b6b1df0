"""An embeddings request on its way to a route. No protocol needs it translated."""

import re
from typing import Any

from msgspec import Raw

from respgate.codec.fields import required, unsupported
from respgate.codec.refusal import Refusal
from respgate.errors import ApiError
from respgate.gateway import large_json, request_work
from respgate.gateway.access.pricing import Terms
from respgate.gateway.attempt import UpstreamRequest
from respgate.gateway.clients.embeddings_reply import EmbeddingsReply
from respgate.gateway.clients.request import ABSENT, ClientRequest, is_given, is_string
from respgate.gateway.context import RequestContext
from respgate.gateway.routing.failures import Failure
from respgate.gateway.routing.route import Route

MAX_INPUTS = 16_384  # eight times OpenAI's limit
_TOKEN_IDS = re.compile(rb"\[\s*+\d[\d\s,]*+\]").fullmatch
# The rest of an upstream's `body` is for chat. OpenRouter's `provider` says who may see the text.
_FROM_BODY = ("provider",)


class EmbeddingsRequest(ClientRequest):
    """A parsed `POST /v1/embeddings`, which asks for `inputs` vectors."""

    def __init__(self, body: bytes, most_values: int) -> None:
        self._tokens = 0
        super().__init__(body, {}, most_values)
        self.estimate = self._tokens or self.estimate

    def _read(self) -> None:
        self.dimensions = self.count("dimensions")
        given = self.root.get("input", ABSENT)
        entries = [required(given if is_given(given) else None, "input")]
        if memoryview(given)[0] == ord("[") and not _TOKEN_IDS(memoryview(given)):
            entries = self.field("input", list[Raw])
        self.inputs = len(entries)
        if not 0 < self.inputs <= MAX_INPUTS:
            raise unsupported("input", f"must have from 1 to {MAX_INPUTS} entries")
        if all(_TOKEN_IDS(memoryview(entry)) for entry in entries):
            self._tokens = sum(bytes(entry).count(b",") + 1 for entry in entries)
        elif not all(map(is_string, entries)):
            problem = "must be a string, an array of token ids, or an array of either"
            raise Refusal("invalid_type", "input", problem)

    def _read_opening(self) -> str:
        return ""


class EmbeddingsTranslator:
    """Gives each route the request under its own name for the model."""

    def __init__(self, ctx: RequestContext, request: EmbeddingsRequest) -> None:
        self.model = request.model
        self._ctx = ctx
        self._request = request

    async def translate(self, route: Route) -> UpstreamRequest:
        ctx, request, upstream = self._ctx, self._request, route.upstream
        if upstream.settings.protocol == "messages":
            message = f"Model '{route.name}' is on a Messages upstream, which has no embeddings."
            raise ApiError(400, "unsupported_model", message, "model")
        members: dict[str, Any] = {**request.root}
        rejected = (name for name in route.dialect.quirks.rejects if name in members)
        ctx.trace.dropped = [name for name in rejected if is_given(members.pop(name))]
        members |= {
            name: route.dialect.body[name] for name in _FROM_BODY & route.dialect.body.keys()
        }
        members["model"] = route.model
        body = await request_work.run(
            ctx.memory, request_work.IN_PYTHON, request, large_json.encode, members, request.size
        )
        dimensions = request.dimensions if "dimensions" in members else None
        reply = EmbeddingsReply(route.name, request.inputs, request.estimate, dimensions, ctx.trace)
        head = upstream.pool.head("POST", "/embeddings")
        return UpstreamRequest(route, head, body, reply, Terms(request.estimate, output_limit=0))

    async def repair(self, failure: Failure) -> bool:
        if failure.status == 501:
            # llama.cpp without --embeddings. The route is healthy, and may be serving chat.
            failure.status, failure.code, failure.param = 400, "unsupported_model", "model"
            failure.is_retryable = failure.cools_route = False
        return False

"""A Messages client's request, for any route. Signed reasoning rides, sealed, in `signature`."""

from respgate.codec.interface import Reply
from respgate.codec.json import Object, text_of
from respgate.gateway.access.pricing import Terms
from respgate.gateway.clients.adapter import Writer
from respgate.gateway.clients.direct import Seals, Splice
from respgate.gateway.clients.messages.direct import MessagesDirectReply, splice
from respgate.gateway.clients.messages.request import THINKING_BLOCKS, MessagesRequest
from respgate.gateway.clients.messages.to_responses import Converter
from respgate.gateway.clients.messages.writer import StreamWriter, WholeWriter
from respgate.gateway.clients.pivot import Pivot
from respgate.gateway.clients.translator import ClientTranslator
from respgate.gateway.routing.route import Route


class MessagesTranslator(ClientTranslator[MessagesRequest]):
    """For `/v1/messages` and `/v1/messages/count_tokens`."""

    request_class = MessagesRequest
    request_headers = ("anthropic-version", "anthropic-beta")
    response_headers = ("request-id",)

    def _has_reasoning(self) -> bool:
        messages = self._request.messages
        return any(block.type in THINKING_BLOCKS for m in messages for block in m.blocks)

    def _convert(self, pivot: Pivot) -> None:
        Converter(self._request, pivot).convert()

    def _writer(self, route: Route, input_tokens: int) -> Writer:
        shows_thinking = text_of(self._request.field("thinking", Object), "display") != "omitted"
        if self._request.stream:
            return StreamWriter(self._ctx.trace.id, route.name, input_tokens, shows_thinking)
        return WholeWriter(self._ctx.trace.id, route.name, shows_thinking)

    def _splice(self, edit: Splice, route: Route, seals: Seals) -> None:
        splice(self._request, edit, seals, self._keeps_reasoning)

    def _direct_reply(self, route: Route, seals: Seals) -> Reply:
        return MessagesDirectReply(route.name, self._request.stream, seals)

    def _terms(self, edit: Splice) -> Terms:
        request = self._request
        return Terms(
            request.estimate, request.max_tokens, request.field("speed", str), edit.cache_ttl
        )

"""`/v1/messages`, `/v1/messages/count_tokens` and `/v1/chat/completions`."""

import functools
from collections.abc import Awaitable

from respgate.api.exchange import Exchange
from respgate.gateway import pipeline
from respgate.gateway.context import RequestContext

_READ_HEADERS = (
    b"anthropic-version",
    b"anthropic-beta",
    b"x-claude-code-session-id",
    b"x-session-id",
)


def _headers(exchange: Exchange) -> dict[str, str]:
    """Those that bear on the request. Some go on to the upstream, so only ASCII is kept."""
    found: dict[str, str] = {}
    for name, value in exchange.scope["headers"]:
        if name in _READ_HEADERS and (text := value.decode("ascii", "ignore")).isprintable():
            key = name.decode()
            found[key] = f"{found[key]},{text}" if key in found else text
    return found


def create(exchange: Exchange) -> Awaitable[None]:
    """A message or a completion, as the path says."""
    handler = functools.partial(pipeline.respond_in_kind, headers=_headers(exchange))
    return RequestContext(exchange.gateway, exchange).run(handler)


def count_tokens(exchange: Exchange) -> Awaitable[None]:
    """The upstream's count of a Messages request, or else an estimate."""
    handler = functools.partial(pipeline.count_message_tokens, headers=_headers(exchange))
    return RequestContext(exchange.gateway, exchange).run(handler)

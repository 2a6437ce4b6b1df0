"""`/v1/embeddings`."""

from collections.abc import Awaitable

from respgate.api.exchange import Exchange
from respgate.gateway import pipeline
from respgate.gateway.context import RequestContext


def create(exchange: Exchange) -> Awaitable[None]:
    """A vector for each input."""
    return RequestContext(exchange.gateway, exchange).run(pipeline.embed)

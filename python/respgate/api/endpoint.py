"""What every endpoint shares: a trace, authentication, and errors in the API's shape."""

import contextlib
import time
from collections.abc import Awaitable, Callable
from typing import Literal

from starlette.types import Receive, Scope, Send

from respgate.api.exchange import Exchange
from respgate.codec import BUGS
from respgate.errors import ApiError, as_api_error
from respgate.gateway.offload import CROWD, take_turn_in_crowd
from respgate.gateway.open_request import OpenRequest
from respgate.protocols import Protocol
from respgate.telemetry.trace import milliseconds

Handler = Callable[[Exchange], Awaitable[None]]


def require_admin(exchange: Exchange) -> None:
    """Raises a 403 unless the caller has an admin key."""
    if not exchange.caller.grant.admin:
        raise ApiError(403, "admin_required", "This needs an admin key.")


def record(exchange: Exchange) -> None:
    """Ends the request's trace, and hands it to the recorder."""
    exchange.trace.total_ms = milliseconds(time.monotonic() - exchange.started)
    exchange.gateway.recorder.add(exchange.trace)


def admitted(handler: Handler, has_body: bool = False, is_free: bool = False) -> Handler:
    """Puts a handler that calls no model under its key's limits and the worker's bounds.

    One that `is_free` is under the bounds only, so that a key at its limits can still use it.
    """

    async def limited(exchange: Exchange) -> None:
        request = OpenRequest(exchange.gateway, exchange)

        def work() -> Awaitable[None]:
            exchange.memory = request.memory
            return handler(exchange)

        await request.run_without_model(work, has_body, is_free)

    return limited


class Endpoint:
    """An ASGI app. A `quiet` one leaves a trace only when it fails."""

    def __init__(
        self,
        handler: Handler,
        who: Literal["anyone", "key", "admin"] = "key",
        quiet: bool = False,
        protocol: Protocol | None = None,
    ) -> None:
        self._handler = handler
        self._who = who
        self._quiet = quiet
        self._protocol = protocol

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange = Exchange(scope["app"].gateway, scope, receive, send, self._protocol)
        slots = exchange.gateway.slots.holders
        try:
            if self._who != "anyone":
                await exchange.authenticate()
                if len(slots) > CROWD:
                    await take_turn_in_crowd()
                if self._who == "admin":
                    require_admin(exchange)
            await self._handler(exchange)
        except BUGS as error:
            with contextlib.suppress(OSError):
                await exchange.refuse(as_api_error(error, exchange.trace.id))
        finally:
            if not self._quiet or exchange.trace.failed:
                record(exchange)
        if 400 <= exchange.trace.status != 499:
            await exchange.discard_body()

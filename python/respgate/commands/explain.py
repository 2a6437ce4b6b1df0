"""`respgate explain`: a request up to the point where it would be sent."""

import contextlib
import time
from collections.abc import Callable
from typing import Any
from urllib.parse import urljoin

from msgspec import Raw

from respgate import profiles
from respgate.codec.refusal import Refusal
from respgate.config import Config, Grant
from respgate.errors import Unavailable, as_api_error
from respgate.gateway.access.keys import NO_KEY, Caller
from respgate.gateway.context import RequestContext
from respgate.gateway.gateway import Gateway
from respgate.gateway.pipeline import dry_run
from respgate.ids import new_id
from respgate.protocols import PROTOCOLS, Protocol
from respgate.telemetry.trace import Trace


class FileClient:
    """A client whose body is already at hand, and which is never sent anything."""

    has_sent = takes_whole_events = False
    peer = ("", "")

    def __init__(self, caller: Caller, body: bytes, protocol: Protocol) -> None:
        self.caller = caller
        self.protocol = protocol
        self.trace = Trace(new_id(), time.time(), "POST", f"/v1{PROTOCOLS[protocol].path}")
        self.started = time.monotonic()
        self._body = body

    async def read_body(self, reserve: Callable[[int], None]) -> bytes:
        return self._body

    def set_headers(self, headers: dict[str, str]) -> None:
        raise AssertionError("a dry run has no reply")

    async def send(self, data: bytes, more: bool) -> None:
        raise AssertionError("a dry run has no reply")

    async def disconnected(self) -> None:
        raise AssertionError("the gateway's timer is not running")


async def run(config: Config, body: bytes, key: str | None, protocol: Protocol) -> dict[str, Any]:
    """What the route of a request in `protocol` would be sent, and why."""
    gateway = Gateway(config)
    if config.storage.database_url_env:
        with contextlib.suppress(Unavailable):
            await gateway.store.inherit_secrets()
    client = FileClient(Caller(key or NO_KEY, Grant(), gateway.store), body, protocol)
    ctx = RequestContext(gateway, client)
    ctx.memory = gateway.memory.open(client.caller.name, lambda: None)
    try:
        request = await dry_run(ctx)
    except Refusal as refusal:
        raise as_api_error(refusal, client.trace.id) from None
    finally:
        gateway.catalog.close()
        await gateway.store.close()
    route, upstream = request.route, request.route.upstream
    return {
        "client": protocol,
        "model": route.name,
        "upstream": upstream.name,
        "url": urljoin(upstream.settings.base_url, request.head.target.partition("?")[0]),
        "profile": upstream.profile,
        "quirks": {name: profiles.table()["quirks"][name]["reason"] for name in route.quirk_names},
        "sources": profiles.sources(upstream.settings.protocol, upstream.profile, route.base_model),
        "dropped": client.trace.dropped,
        "repaired": client.trace.repaired,
        "body": Raw(request.body),
    }

"""`respgate explain`: a turn up to the point where it would be sent."""

import time
from collections.abc import Callable
from typing import Any

from msgspec import Raw

from respgate import profiles
from respgate.config import Config, Grant
from respgate.gateway.access import NO_KEY, Caller
from respgate.gateway.gateway import Gateway
from respgate.gateway.respond import rehearse
from respgate.gateway.trace import Trace
from respgate.gateway.turn import Turn
from respgate.gateway.upstreams import PATHS
from respgate.ids import new_id


class _Bystander:
    """A client that sends one body and keeps what comes back."""

    opened = False
    heard = b""

    def __init__(self, caller: Caller, body: bytes) -> None:
        self.caller = caller
        self.trace = Trace(new_id(), time.time(), "POST", "/v1/responses")
        self.started = time.monotonic()
        self._body = body

    async def read_body(self, hold: Callable[[int], None]) -> bytes:
        return self._body

    async def send(self, data: bytes, more: bool) -> None:
        self.heard = data

    async def gone(self) -> None:
        raise AssertionError("the gateway's clock is not running")


async def run(config: Config, body: bytes, key: str | None) -> dict[str, Any]:
    gateway = Gateway(config)
    client = _Bystander(Caller(key or NO_KEY, Grant(), gateway.store), body)
    turn = Turn(gateway, client)
    try:
        await turn.run(rehearse)
    finally:
        gateway.catalog.close()
        await gateway.store.close()
    route, settings = turn.route, turn.route.upstream.settings
    return {
        "model": route.name,
        "upstream": route.upstream.name,
        "url": settings.base_url + PATHS[settings.protocol],
        "profile": route.upstream.profile,
        "quirks": {name: profiles.table()["quirks"][name]["reason"] for name in route.quirk_names},
        "dropped": client.trace.dropped,
        "repaired": client.trace.repaired,
        "body": Raw(client.heard),
    }

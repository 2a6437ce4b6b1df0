"""Item ids that prove that this gateway made the item, for this key and this server.

Clients keep an item's id wherever they keep the item, so no store is needed to check one.
"""

import hmac
from typing import Any

import msgspec

from respgate.gateway.tools.mcp.server import Server
from respgate.store.secret import Secrets

_SIGNATURE_DIGITS = 24  # so that the longest id is still one that `ids.is_plausible` takes
_encode = msgspec.json.Encoder(order="sorted").encode  # clients may reorder members


class SignedIds:
    """Signs an id together with `facts`: whatever about its item must not change."""

    def __init__(self, secrets: Secrets, owner: str) -> None:
        self._secrets = secrets
        self._owner = owner

    def sign(self, unsigned: str, server: Server, *facts: Any) -> str:
        return self._signed(unsigned, server, facts)[0]

    def is_genuine(self, item_id: str, server: Server, *facts: Any) -> bool:
        signed = self._signed(item_id.rpartition("_")[0], server, facts)
        return any(hmac.compare_digest(item_id.encode(), each.encode()) for each in signed)

    def _signed(self, unsigned: str, server: Server, facts: tuple[Any, ...]) -> list[str]:
        message = _encode((self._owner, unsigned, server.server_label, server.url, facts))
        signatures = self._secrets.item_signatures(message)
        return [f"{unsigned}_{signature[:_SIGNATURE_DIGITS]}" for signature in signatures]

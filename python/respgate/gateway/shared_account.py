"""Keeps one key from another's objects in the upstream account that they share."""

from collections.abc import Iterator
from typing import Any

import msgspec

from respgate.errors import ApiError
from respgate.gateway.access import NO_KEY
from respgate.gateway.turn import Turn
from respgate.gateway.upstreams import Upstream

_ID_FIELDS = frozenset(
    (
        *("file_id", "file_ids", "vector_store_ids", "container", "container_id", "skill_id"),
        *("video_id", "comparison_response_id", "environment_id"),
    )
)
# The client's own data, in which these names mean nothing to the upstream.
_OPAQUE_FIELDS = frozenset(
    ("parameters", "input_schema", "schema", "arguments", "input", "metadata")
)


def ids_in(value: Any) -> Iterator[str]:
    stack = [value]
    while stack:
        value = stack.pop()
        if isinstance(value, list):
            stack += value
        elif isinstance(value, dict):
            for name, inner in value.items():
                if name in _ID_FIELDS:
                    named = inner.get("id") if isinstance(inner, dict) else inner
                    yield from (
                        n
                        for n in (named if isinstance(named, list) else [named])
                        if isinstance(n, str)
                    )
                if type(inner) is not str and name not in _OPAQUE_FIELDS:
                    stack.append(inner)


async def check_ids(values: Any, turn: Turn, upstream: Upstream) -> None:
    shared, owner = upstream.settings.shared_ids, turn.caller.name
    if owner == NO_KEY or "*" in shared:
        return
    for name in set(ids_in(values)).difference(shared):
        if not await turn.gateway.store.responses.claimant(owner, name):
            message = f"'{name[:100]}' is neither this key's nor in shared_ids."
            raise ApiError(404, "object_not_found", message)


async def claim_ids(output: bytes, turn: Turn) -> None:
    """Records the containers and files that hosted tools made, so that this key may use them."""
    if issued := set(ids_in(msgspec.json.decode(b"[%b]" % output))):
        await turn.gateway.store.responses.claim(
            f"resp_{turn.trace.id}", turn.caller.name, [*issued]
        )

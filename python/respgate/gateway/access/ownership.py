"""Keeps one key from another's objects in the upstream account that they share."""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from respgate.config import UpstreamSettings
from respgate.errors import ApiError
from respgate.gateway.access.keys import NO_KEY, Caller
from respgate.store.store import Store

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


def _ids_in(value: Any) -> Iterator[str]:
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


def ids_in(values: Iterable[Any]) -> set[str]:
    """The objects in the upstream's account that these JSON values name."""
    return {name for value in values for name in _ids_in(value)}


async def check_ids(
    named: set[str], caller: Caller, upstream: UpstreamSettings, store: Store
) -> None:
    """Raises a 404 if one of these objects is neither the caller's nor shared."""
    if caller.name == NO_KEY or "*" in upstream.shared_ids:
        return
    for name in named.difference(upstream.shared_ids):
        if not await store.foreign_ids.claimant(caller.name, name):
            message = f"'{name[:100]}' is neither this key's nor in shared_ids."
            raise ApiError(404, "object_not_found", message)


async def claim_ids(output: bytes, trace_id: str, caller: Caller, store: Store) -> None:
    """Records the containers and files that hosted tools made, so that this key may use them."""
    if issued := set(_ids_in(msgspec.json.decode(b"[%b]" % output))):
        await store.foreign_ids.claim(f"resp_{trace_id}", caller.name, [*issued])

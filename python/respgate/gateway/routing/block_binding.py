"""Lets Claude leave out reasoning whose history has changed, where it would refuse the request."""

from msgspec.structs import replace

from respgate.codec.dialect import Effort, Quirks
from respgate.codec.json import Object, object_of

BETA = "thinking-binding-controls-2026-08-01"


def applies(quirks: Quirks) -> bool:
    """Whether the model binds its signatures, and the endpoint is known to take the beta."""
    return quirks.bound_signatures and quirks.block_binding


def added_to(thinking: Object) -> Object | None:
    """None if this `thinking` takes no such setting, or has its own."""
    if thinking.get("type") not in ("adaptive", "enabled") or thinking.get("block_binding"):
        return None
    return thinking | {"block_binding": {"prefix_mismatch_behavior": "drop_block"}}


def in_effort(effort: Effort) -> Effort:
    """The effort, with the setting if it can hold one."""
    thinking = added_to(object_of(effort.fields, "thinking"))
    return replace(effort, fields=effort.fields | {"thinking": thinking}) if thinking else effort


def reports_drop(data: bytes) -> bool:
    """Whether the start of a reply has an `input_transformations` entry for a dropped block."""
    return b'"thinking_dropped"' in data


def with_beta(headers: dict[str, str]) -> dict[str, str]:
    """The headers, with the beta after any others."""
    others = headers.get("anthropic-beta", "")
    if BETA in others:
        return headers
    return headers | {"anthropic-beta": f"{others},{BETA}" if others else BETA}

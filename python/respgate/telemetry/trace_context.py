"""W3C Trace Context: `traceparent` and `tracestate`, from a client and to an upstream."""

import re
from collections.abc import Iterable

from respgate.telemetry.trace import Trace
from respgate.upstream.connection import RequestHead

# A later version may add fields, and is read as version 00.
_TRACEPARENT = re.compile(
    rb"(?!ff|00.{54})[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})(-.*)?"
)
_MEMBER = re.compile(rb"[a-z0-9][a-z0-9_*/@-]{0,255}=[\x20-\x2b\x2d-\x3c\x3e-\x7e]{1,256}")
_KNOWN_FLAGS = 3  # sampled, and random
_MOST_MEMBERS, _MOST_STATE = 32, 512


def adopt_parent(trace: Trace, headers: Iterable[tuple[bytes, bytes]]) -> None:
    """Notes the client's span in the trace. A malformed header counts as absent."""
    given: dict[bytes, list[bytes]] = {b"traceparent": [], b"tracestate": []}
    for name, value in headers:
        if name in given:
            given[name].append(value.strip(b" \t"))
    parent, *others = given[b"traceparent"]
    if not others and (found := _TRACEPARENT.fullmatch(parent)):
        trace.parent_trace_id = trace_id = found[1].decode()
        flags = int(found[3], 16) & _KNOWN_FLAGS
        trace.traceparent = f"00-{trace_id}-{found[2].decode()}-{flags:02x}"
        trace.tracestate = _state(b",".join(given[b"tracestate"]))


def _state(header: bytes) -> str | None:
    """The oldest members, which come last, make way if it is too long."""
    members = [member for part in header.split(b",") if (member := part.strip(b" \t"))]
    if len(members) > _MOST_MEMBERS or not all(map(_MEMBER.fullmatch, members)):
        return None
    while len(state := b",".join(members)) > _MOST_STATE:
        members.pop()
    return state.decode() or None


def parent_headers(trace: Trace) -> dict[str, str]:
    """The client's own context, as headers."""
    headers = {"traceparent": trace.traceparent, "tracestate": trace.tracestate}
    return {name: value for name, value in headers.items() if value}


def with_context(head: RequestHead, context: dict[str, str]) -> RequestHead:
    """The request's head with these headers."""
    return RequestHead(head.method, head.target, tuple((dict(head.headers) | context).items()))

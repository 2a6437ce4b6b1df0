"""What `prompts = true` adds to a trace: the client's body, and the one that each attempt sent."""

import re

import msgspec
from msgspec import Raw

from respgate.gateway.memory import Reservation
from respgate.gateway.offload import offload_if_costly
from respgate.gateway.redaction import redacted_prompt
from respgate.telemetry.trace import NULL, Trace

_BODY_BYTES = 1 << 20
_TRACE_BYTES = 4 << 20
_SIGNATURE = re.compile(
    rb"(/files/file-[0-9a-f]{32}/\d+/)[0-9a-f]+"  # the gateway's own
    rb"|((?:[?&]|\\u0026)(?i:sig|(?:x-amz-|x-goog-)?signature|(?:x-amz-security-)?token)=)"
    rb"[\w%.+/=~-]+"
)


def _as_string(body: bytes, secrets: list[str]) -> Raw:
    start = redacted_prompt(body[:_BODY_BYTES], body)
    start = _SIGNATURE.sub(rb"\1\2<redacted>", start)
    for secret in secrets:
        start = start.replace(secret.encode(), b"<redacted>")
    return Raw(msgspec.json.encode(start.decode(errors="replace")))


async def trace_prompt(trace: Trace, memory: Reservation, body: bytes) -> None:
    """Keeps the start of the client's body."""
    trace.prompt = await offload_if_costly(len(body) * 16, _as_string, body, list[str]())
    memory.hold("trace", trace.content_bytes())


async def trace_request(trace: Trace, memory: Reservation, body: bytes, secrets: list[str]) -> None:
    """Keeps the start of the latest attempt's body. If the trace is full, the earliest ones go."""
    *earlier, latest = trace.attempts
    latest.request = await offload_if_costly(len(body) * 16, _as_string, body, secrets)
    size = trace.content_bytes()
    for attempt in earlier:
        if size > _TRACE_BYTES:
            size -= len(attempt.request)
            attempt.request = NULL
    memory.hold("trace", size)

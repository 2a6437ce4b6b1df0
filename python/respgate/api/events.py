"""Server-sent events as WebSocket messages."""

import itertools
import operator
import re
from collections.abc import Iterator
from typing import Any

import msgspec

BLOCK = 128 << 10  # the most that is split at once, and the least that makes an event large
_DATA = b"\ndata: "
_ERROR = b"event: error"  # left out: it would end the request ahead of response.failed
_SEQUENCE = re.compile(rb'"sequence_number":\d+')
_JOINABLE = {
    b"event: response.%b.delta" % stem
    for stem in (
        b"output_text",
        b"reasoning_text",
        b"reasoning_summary_text",
        b"function_call_arguments",
        b"custom_tool_call_input",
    )
}


def payloads(stream: bytes) -> Iterator[bytes | memoryview]:
    """The JSON of whole events. That of a large one is not copied."""
    start = 0
    while start < len(stream):
        if (end := stream.rfind(b"\n\n", start, start + BLOCK)) >= 0:
            yield from _small_payloads(stream[start:end])
        else:
            end = stream.index(b"\n\n", start)
            data = stream.find(_DATA, start, end)
            if data >= 0 and stream[start:data] != _ERROR:
                yield memoryview(stream)[data + len(_DATA) : end]
        start = end + 2


def _small_payloads(block: bytes) -> Iterator[bytes]:
    """Deltas that arrived together become one: a message costs a thread hop."""
    events = (event.partition(_DATA) for event in block.split(b"\n\n"))
    for name, group in itertools.groupby(events, operator.itemgetter(0)):
        found = [payload for _, _, payload in group if payload]
        if len(found) > 1 and name in _JOINABLE:
            yield from _joined(found)
        elif name != _ERROR:
            yield from found


def _joined(found: list[bytes]) -> Iterator[bytes]:
    deltas = msgspec.json.decode(b"[%b]" % b",".join(found))
    for _, group in itertools.groupby(deltas, _delta_target):
        first, *rest = group
        if rest:
            first["delta"] += "".join([event["delta"] for event in rest])
        yield msgspec.json.encode(first)


def _delta_target(event: dict[str, Any]) -> object:
    if event.get("logprobs") or not isinstance(event.get("delta"), str):
        return object()
    return event.get("output_index"), event.get("content_index"), event.get("summary_index")


def message_text(payload: bytes | memoryview, number: int, ending: bytes) -> str:
    """An event with a new `sequence_number`, and with `ending` in place of its closing brace."""
    if not (found := _SEQUENCE.search(payload)):
        return b"".join((payload[:-1], ending)).decode()
    before, after = payload[: found.start()], payload[found.end() : -1]
    return b"".join((before, b'"sequence_number":%d' % number, after, ending)).decode()

"""The events and states that only a background response has, made from an engine's own.

Both engines write an event as three lines, and a response's members in the same order.
"""

from typing import Any

import orjson

from respgate.errors import ApiError

DONE = b"data: [DONE]\n\n"
LINES = 3  # of an event
WHILE_QUEUED = 2  # events

_TERMINAL = tuple(b"event: response.%b\n" % end for end in (b"completed", b"incomplete", b"failed"))
_RESPONSE, _CLOSE = b',"response":', b"}\n\n"


def _event(kind: bytes, number: int, members: bytes) -> bytes:
    return b'event: %b\ndata: {"type":"%b","sequence_number":%d%b}\n\n' % (
        kind,
        kind,
        number,
        members,
    )


def response_event(name: bytes, number: int, response: bytes) -> bytes:
    """The event `response.NAME`, which carries the response object."""
    return _event(b"response." + name, number, _RESPONSE + response)


def _start_of_last(events: bytes) -> int:
    return found + 2 if (found := events.rfind(b"\n\n", 0, -2)) >= 0 else 0


def ends_stream(events: bytes) -> bool:
    """Whether the last of these whole events is a terminal one."""
    return events.startswith(_TERMINAL, _start_of_last(events))


def response_span(events: bytes) -> range:
    """Where the last event has its response object."""
    start = events.index(_RESPONSE, _start_of_last(events)) + len(_RESPONSE)
    return range(start, len(events) - len(_CLOSE))


def response_of(events: bytes) -> bytes:
    """The last event's response object."""
    span = response_span(events)
    return events[span.start : span.stop]


def with_status(response: bytes, status: str, error: dict[str, Any] | None = None) -> bytes:
    """The response object in another state, other than completed or incomplete."""
    start = response.index(b'"status":"')
    state = {"status": status, "completed_at": None, "incomplete_details": None, "error": error}
    rest = response[response.index(b',"output":[', start) :]
    return response[:start] + orjson.dumps(state)[1:-1] + rest


def as_cancelled(failure: bytes) -> bytes:
    """From the events that fail a response. The API has no event for this, so it is incomplete."""
    before, _, ending = failure.removesuffix(DONE).rpartition(b"event: error\n")
    number = orjson.loads(ending.split(b"\n", 1)[0].removeprefix(b"data: "))["sequence_number"]
    response = with_status(response_of(ending), "cancelled")
    return before + response_event(b"incomplete", number, response) + DONE


def error_event(error: dict[str, Any], number: int) -> bytes:
    """SDKs raise on the nested form, and type the flat one."""
    flat = {key: value for key, value in error.items() if key != "type"}
    return _event(b"error", number, b"," + orjson.dumps(flat | {"error": error})[1:-1])


def lost_error(job_id: str) -> dict[str, Any]:
    """Why a lost job failed."""
    message = "The gateway stopped, or lost its database, before this response had ended."
    return ApiError(503, "response_lost", message).payload(job_id.removeprefix("resp_"))

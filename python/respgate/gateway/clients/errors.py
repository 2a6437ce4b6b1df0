"""Errors in each client protocol's own envelope, statuses and field names. Clients act on them."""

import re

from msgspec import Struct

from respgate.codec.json import Object, encode
from respgate.errors import ApiError
from respgate.protocols import Protocol

_OVERFLOW_WORDS = "prompt is too long"  # on these, Claude Code compacts and goes on
_OVERLOADED = 529
_MESSAGES_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
    _OVERLOADED: "overloaded_error",
}
# A Responses path, and what follows it, becomes the first name here that it starts with.
_FIELD_NAMES: dict[Protocol, dict[str, str]] = {
    "responses": {},
    "chat": {
        "input.reasoning": "messages.reasoning",
        "input": "messages",
        "max_output_tokens": "max_tokens",
        "reasoning.effort": "reasoning_effort",
        "text.format": "response_format",
        "text.verbosity": "verbosity",
        "include.logprobs": "logprobs",
    },
    "messages": {
        "input.reasoning": "messages.thinking",
        "input": "messages",
        "max_output_tokens": "max_tokens",
        "reasoning.effort": "output_config.effort",
        "text.format": "output_config.format",
        "safety_identifier": "metadata.user_id",
        "parallel_tool_calls": "tool_choice.disable_parallel_tool_use",
        "stop": "stop_sequences",
    },
}
_ITEM_PATH = re.compile(r"^input\[.*")


def field_name(protocol: Protocol, path: str) -> str:
    """The client's name for a place in the Responses request that its own was turned into."""
    for ours, theirs in _FIELD_NAMES[protocol].items():
        if path == ours or path.startswith((f"{ours}.", f"{ours}[")):
            # An item's position is not that of the message that it came from.
            return theirs + _ITEM_PATH.sub(ours, path).removeprefix(ours)
    return path


class ErrorReply(Struct):
    """An error as one protocol's clients expect it."""

    status: int
    body: Object
    event_name: bytes = b""

    def as_event(self) -> bytes:
        """For a stream that has begun. Nothing follows, so that no client takes it for an end."""
        name = b"event: %b\n" % self.event_name if self.event_name else b""
        return b"%bdata: %b\n\n" % (name, encode(self.body))


def error_reply(protocol: Protocol, error: ApiError, trace_id: str) -> ErrorReply:
    details = error.payload(trace_id)
    details["param"] = error.param and field_name(protocol, error.param)
    match protocol:
        case "responses" | "chat":
            return ErrorReply(error.status, {"error": details})
        case "messages":
            is_overloaded = error.status == 503 and error.code != "storage_unavailable"
            status = _OVERLOADED if is_overloaded else error.status
            usual = "api_error" if status >= 500 else "invalid_request_error"
            details["type"] = _MESSAGES_TYPES.get(status, usual)
            if error.code == "context_length_exceeded" and _OVERFLOW_WORDS not in error.message:
                details["message"] = f"{_OVERFLOW_WORDS}: {details['message']}"
            body = {"type": "error", "error": details, "request_id": trace_id}
            return ErrorReply(status, body, b"error")

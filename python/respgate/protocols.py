"""The three upstream protocols, and what differs between them outside the codec's writers."""

from typing import Literal

from msgspec import Struct

Protocol = Literal["chat", "messages", "responses"]


class ProtocolTraits(Struct, frozen=True, kw_only=True):
    """One row of the table. No field has a default, so a new protocol must answer them all."""

    path: str
    count_path: str | None  # where it counts a request's tokens
    key_header: str | None  # where it takes a key, if not as a bearer token
    headers: dict[str, str]  # sent with every request
    is_native: bool  # it takes Responses items as they are, and may run hosted tools
    requires_output_limit: bool
    cache_ttls: tuple[str, ...]  # the `cache_control` lifetimes that it offers by default
    stop_field: str | None  # where it takes stop sequences
    attachments: tuple[str, ...]  # the kinds of file that it carries, beside text
    max_filename: int | None  # in characters
    has_image_detail: bool
    has_json_mode: bool  # it can be asked for JSON without a schema
    has_logprobs: bool
    restricts_output_schema: bool  # an output schema needs the same repairs as a strict tool's
    quotes_arguments: bool  # a call's arguments are JSON inside a string


_ALL_KINDS = ("image", "pdf", "audio", "video", "other")

PROTOCOLS: dict[Protocol, ProtocolTraits] = {
    "chat": ProtocolTraits(
        path="/chat/completions",
        stop_field="stop",
        count_path=None,
        key_header=None,
        headers={},
        is_native=False,
        requires_output_limit=False,
        cache_ttls=(),
        attachments=_ALL_KINDS,
        max_filename=None,
        has_image_detail=True,
        has_json_mode=True,
        has_logprobs=True,
        restricts_output_schema=False,
        quotes_arguments=True,
    ),
    "messages": ProtocolTraits(
        path="/messages",
        stop_field="stop_sequences",
        count_path="/messages/count_tokens",
        key_header="x-api-key",
        headers={"anthropic-version": "2023-06-01"},
        is_native=False,
        requires_output_limit=True,
        cache_ttls=("default", "5m", "1h"),
        attachments=("image", "pdf"),
        max_filename=500,
        has_image_detail=False,
        has_json_mode=False,
        has_logprobs=False,
        restricts_output_schema=True,
        quotes_arguments=False,
    ),
    "responses": ProtocolTraits(
        path="/responses",
        stop_field=None,
        count_path="/responses/input_tokens",
        key_header=None,
        headers={},
        is_native=True,
        requires_output_limit=False,
        cache_ttls=(),
        attachments=_ALL_KINDS,
        max_filename=None,
        has_image_detail=True,
        has_json_mode=True,
        has_logprobs=True,
        restricts_output_schema=False,
        quotes_arguments=True,
    ),
}

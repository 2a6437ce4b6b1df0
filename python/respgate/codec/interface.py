"""What the gateway may ask of an engine. Both engines implement exactly this."""

from collections.abc import Iterable
from typing import Any, Protocol

from msgspec import Struct

from respgate.codec.dialect import Dialect, Plan


class Usage(Struct, gc=False):
    """Token counts. The input includes the two cache counts, and the output includes reasoning."""

    input_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0
    reasoning_tokens: int = 0
    estimated: bool = False

    def plus(self, other: "Usage") -> "Usage":
        """The sum of both, which is an estimate if either is."""
        return Usage(
            self.input_tokens + other.input_tokens,
            self.cached_tokens + other.cached_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            self.output_tokens + other.output_tokens,
            self.reasoning_tokens + other.reasoning_tokens,
            self.estimated or other.estimated,
        )


class Outcome(Struct, gc=False):
    """How far a reply has got, and what there is to bill."""

    status: str
    usage: Usage | None  # the upstream's own counts, if it gave any
    output_bytes: int  # bytes of text
    report: bytes  # the upstream's `usage` object, with its `service_tier` and `tool_usage`


class ReplySize(Struct, gc=False):
    """What a reply holds, in bytes, each thing counted once."""

    output: int = 0  # its text and arguments
    other: int = 0  # the rest of what the upstream sent, as far as that may have been kept
    pending: int = 0  # an event or a body that is not yet whole
    items: int = 0  # a count
    echo: int = 0  # of the request
    uncopied: int = 0  # set aside as it came, to be sent in pieces

    @property
    def cost(self) -> int:
        """The most that one step may take, in bytes of plain text that take as long."""
        return self.output + self.other // 8 + self.pending + self.items * 1024


class Reply(Protocol):
    """Reads one upstream reply, and writes what the client gets."""

    sequence: int  # events sent so far; a later attempt goes on from an earlier one's

    @property
    def ended(self) -> bool:
        """Whether it has completed, been cut short or failed."""

    @property
    def error(self) -> bytes | None:
        """Why the reply broke, as an upstream-style error body."""

    def feed(self, data: bytes, last: bool, /) -> bytes:
        """Returns the events that are due; none until the first output, and no terminal one."""

    def heartbeat(self) -> bytes:
        """An event that keeps a stream open, after the opening one if none was sent."""

    def end(self) -> bytes:
        """The terminal events of a stream, or the body of an unstreamed reply."""

    def outcome(self) -> Outcome:
        """What there is to bill so far."""

    def hosted_items(self) -> bytes:
        """The items of the upstream's own tools, joined by commas, with their long texts empty."""

    def long_text(self, number: int, start: int, size: int, /) -> bytes:
        """Part of what one of the `codec/placeholders.py` in its events stands for."""

    def size(self) -> ReplySize:
        """What it holds."""

    def discard(self) -> None:
        """Frees the output and the long texts. The reply can then only fail, without them."""


class ResponsesReply(Reply, Protocol):
    """The answer to a Responses request."""

    @property
    def dropped(self) -> list[str]:
        """What the request lost on its way upstream, by names that are safe in a header."""

    @property
    def repaired(self) -> list[str]:
        """The repairs made to the request, by names that are safe in a header."""

    @property
    def has_opaque(self) -> bool: ...

    @property
    def opaque(self) -> list[bytes]:
        """The JSON values that passed through unread."""

    @property
    def output_limit(self) -> int | None:
        """The most output tokens that the upstream was allowed."""

    @property
    def incomplete_reason(self) -> str:
        """Why it was cut short, if it was."""

    def fail(self, kind: str, code: str, message: str, /) -> None:
        """Fails the response, with this error for the client."""

    def use_placeholders(self, threshold: int, /) -> None:
        """From this size of reply, `feed`, `heartbeat` and `end` write placeholders."""

    def output(self) -> bytes:
        """The output items so far, joined by commas."""

    def snapshot(self) -> tuple[bytes, bytes]:
        """The response object, and its output items joined by commas."""


class Request(Protocol):
    """A validated request body."""

    @property
    def model(self) -> str: ...

    @property
    def event_type(self) -> str:
        """The `type` of a WebSocket message."""

    @property
    def stream(self) -> bool: ...

    @property
    def store(self) -> bool: ...

    @property
    def background(self) -> bool: ...

    @property
    def generate(self) -> bool:
        """False for a warm-up, which asks no upstream."""

    @property
    def previous_response_id(self) -> str | None: ...

    @property
    def conversation(self) -> str | None:
        """Its id, in whichever form it was given."""

    @property
    def metadata(self) -> bytes | None:
        """The `metadata` as JSON, unless it is empty."""

    @property
    def compacts(self) -> bool:
        """The input holds a `compaction_trigger`."""

    @property
    def truncates(self) -> bool:
        """Its `truncation` is "auto"."""

    @property
    def max_output_tokens(self) -> int | None: ...

    @property
    def has_files(self) -> bool:
        """The input holds an `input_file` part."""

    @property
    def has_checkpoint(self) -> bool:
        """The input holds a summary that stands in for the items before it."""

    @property
    def hosted(self) -> list[str]:
        """What it has of the tools that the gateway can run.

        `tools.mcp` and `tools.web_search` for those that it declares, `input.mcp` and
        `input.web_search` for their items, and `input.sealed` for a sealed result.
        `declared.mcp` is for a server that an input item declares.
        """

    @property
    def compact_threshold(self) -> int | None:
        """From `context_management`: None without it, and 0 if it names no number."""

    @property
    def service_tier(self) -> str | None: ...

    @property
    def cache_ttl(self) -> str:
        """The longest cache lifetime asked for, if it is "1h" or "12h"; else empty."""

    @property
    def size(self) -> int:
        """The body's length in bytes."""

    @property
    def values(self) -> int:
        """How many JSON values the body has."""

    @property
    def estimate(self) -> int:
        """Input tokens, guessed from the size of the text."""

    @property
    def has_references(self) -> bool: ...

    @property
    def references(self) -> list[bytes]:
        """The item references and file parts that the gateway must look at."""

    def affinity(self) -> str:
        """What stays the same over a conversation: its cache key, else its opening."""

    def items(self, replacements: list[bytes] | None = None, /) -> bytes:
        """The input items joined by commas, each reference swapped for its replacement."""

    def without_input(self) -> bytes:
        """The body, with an empty `input`."""

    def with_items(
        self, items: bytes, most_values: int = ..., members: bytes = ..., /
    ) -> "Request":
        """The same request with these input items, joined by commas.

        `members` take the place of all its other fields: JSON that ends in a comma.
        """

    def convert(
        self, target: Any, sealer: Any, trace_id: str, now: int, plan: Plan, /
    ) -> tuple[bytes, ResponsesReply]:
        """The upstream request body, and the reader of its reply."""


class Sealer(Protocol):
    """Makes and opens one key's `encrypted_content`."""

    def seal_reasoning(self, state: bytes, /) -> str:
        """`state` is a JSON object."""

    def open_reasoning(self, sealed: str, /) -> bytes | None:
        """None if it was altered, or sealed for another key."""


class Splitter(Protocol):
    """Turns the reads of one server-sent event stream into events."""

    @property
    def held(self) -> int:
        """The bytes of the event that is not yet complete."""

    def feed(self, chunk: bytes, /) -> Iterable[tuple[bytes, bool]]:
        """Each event's data, and whether the event is named `error`."""


class Engine(Protocol):
    """An implementation of the codec: the Rust extension, or `respgate.codec.pure`."""

    def count_values(self, text: bytes, most: int, /) -> int:
        """The JSON values in a text, which is not validated. It may stop once past `most`."""

    def parse(self, body: bytes, most_values: int = ..., /) -> Request:
        """Validates a request's top level. Raises `Refusal`."""

    def split_object(
        self, body: bytes, most_values: int, /
    ) -> tuple[dict[str, memoryview], int, int]:
        """Another protocol's request: its members as JSON, its `json.unescaped_size` and values.

        The JSON is refused, or repaired, as `parse` would.
        """

    def cut_points(self, text: memoryview, step: int, /) -> list[tuple[int, int]]:
        """Divides a valid array or object into runs of entries of about `step` bytes.

        A run is (0, its end). An entry over `step` stands alone, as its value's start and end.
        The Python engine gives none, since finding them would hold the GIL as long as decoding.
        """

    def make_splitter(self) -> Splitter:
        """For a stream that is forwarded, not converted."""

    def make_target(self, dialect: Dialect, /) -> object:
        """Prepares a route for `Request.convert`."""

    def make_sealer(self, keys: list[bytes], /) -> Sealer:
        """Seals with the first key and opens with any."""

"""What the gateway may ask of an engine. Both engines implement exactly this."""

from typing import Any, Protocol

from respgate.codec.dialect import Dialect, Plan, SchemaRepair

# input, cached, cache writes, output, reasoning
Tokens = tuple[int, int, int, int, int]


class Answer(Protocol):
    """Reads one upstream reply, and writes what the client gets."""

    sequence: int  # events sent so far; a later attempt goes on from an earlier one's

    @property
    def ended(self) -> bool: ...

    @property
    def error(self) -> bytes | None:
        """Why the reply broke, as an upstream-style error body."""

    def feed(self, data: bytes, last: bool, /) -> bytes:
        """Returns the events that are due; none until the first output, and no terminal one."""

    def heartbeat(self) -> bytes: ...

    def fail(self, kind: str, code: str, message: str, /) -> None: ...

    def end(self) -> bytes:
        """The terminal events of a stream, or the body of an unstreamed reply."""

    def outcome(self) -> tuple[str, Tokens | None, int]:
        """The status, the upstream's usage if it gave any, and the bytes of text it wrote."""


class Reply(Answer, Protocol):
    """The answer to a Responses request."""

    @property
    def notes(self) -> tuple[list[str], list[str], list[bytes]]:
        """What the request lost, what was repaired, and the JSON that passed through unread."""

    def snapshot(self) -> tuple[bytes, bytes]:
        """The response object, and its output items joined by commas."""


class Request(Protocol):
    """A validated request body."""

    @property
    def model(self) -> str: ...

    @property
    def kind(self) -> str:
        """The `type` of a WebSocket message."""

    @property
    def stream(self) -> bool: ...

    @property
    def store(self) -> bool: ...

    @property
    def generate(self) -> bool: ...

    @property
    def previous_response_id(self) -> str | None: ...

    @property
    def metadata(self) -> bytes | None: ...

    @property
    def compacts(self) -> bool:
        """The input holds a `compaction_trigger`."""

    @property
    def covered(self) -> bool:
        """The input holds a summary that stands in for the items before it."""

    @property
    def compact_threshold(self) -> int | None: ...

    @property
    def size(self) -> int: ...

    @property
    def estimate(self) -> int:
        """Input tokens, guessed from the size of the text."""

    @property
    def links(self) -> list[bytes]:
        """The item references and file parts that the gateway must look at."""

    def affinity(self) -> str:
        """What stays the same over a conversation: its cache key, else its opening."""

    def items(self, replacements: list[bytes] | None = None, /) -> bytes:
        """The input items joined by commas, each link swapped for its replacement."""

    def with_items(self, items: bytes, /) -> "Request": ...

    def convert(
        self, target: Any, sealer: Any, turn_id: str, now: int, plan: Plan, /
    ) -> tuple[bytes, Reply]:
        """The upstream request body, and the reader of its reply."""


class Engine(Protocol):
    def parse(self, body: bytes, /) -> Request: ...

    def make_target(self, dialect: Dialect, repair: SchemaRepair | None, /) -> object: ...

    def make_sealer(self, keys: list[bytes], /) -> object:
        """Seals with the first key and opens with any."""

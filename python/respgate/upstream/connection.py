"""What the pool needs from a connection. Every failure is an OSError."""

from typing import Protocol
from urllib.parse import SplitResult

from msgspec import Struct


class Origin(Struct, frozen=True):
    """Where an upstream is, and how to reach it."""

    url: SplitResult
    proxy: SplitResult | None
    ca_file: str
    connect_timeout: float


class RequestHead(Struct, frozen=True):
    """A request, less its body."""

    method: str
    target: str  # the path and the query
    headers: tuple[tuple[str, str], ...]


class NoResponse(ConnectionError):
    """The server closed the connection before the first byte of a response."""

    def __init__(self, was_sent: bool, tls_error: str) -> None:
        when = (
            "without a response"
            if was_sent
            else "while the request was being sent, which may be too large for it"
        )
        super().__init__(tls_error or f"it was closed {when}")


class Connection(Protocol):
    """Carries one request at a time, and stands for its latest response."""

    status: int
    done: bool  # the whole body has been read
    connect_seconds: float  # how long it took to open, which is at least a round trip
    sent_at: float  # when the request's last byte left; 0 if the server cannot have all of it

    def header(self, name: str) -> str:
        """A header's value, with repeats joined by commas. Empty if it is absent."""

    async def read(self) -> bytes:
        """The next part of the body, as soon as there is one; empty only when `done`."""

    @property
    def reusable(self) -> bool:
        """It can take another request, as far as is known."""

    async def request(self, head: RequestHead, body: bytes) -> None:
        """Returns once the response's head has arrived."""

    def close(self) -> None:
        """Closes at once, which tells the server to stop work."""


class Connector(Protocol):
    """Opens connections to one origin."""

    async def connect(self) -> Connection:
        """A new connection, ready for a request."""

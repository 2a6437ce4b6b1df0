"""What the pool needs from a connection. Every failure is an OSError."""

from typing import Protocol
from urllib.parse import SplitResult

from msgspec import Struct


class Origin(Struct, frozen=True):
    url: SplitResult
    proxy: SplitResult | None
    ca_file: str
    connect_timeout: float


class Endpoint(Struct, frozen=True):
    method: str
    target: str  # the path and the query
    headers: tuple[tuple[str, str], ...]


class Connection(Protocol):
    status: int
    done: bool  # the whole body has been read
    idle_since: float

    @property
    def reusable(self) -> bool: ...

    @property
    def retry_after(self) -> tuple[str, str]:
        """The `retry-after` and `retry-after-ms` headers."""

    async def request(self, endpoint: Endpoint, body: bytes) -> None:
        """Returns once the response's head has arrived."""

    async def read(self) -> bytes:
        """All of the body that has arrived; empty only when `done`."""

    def close(self) -> None: ...


class Connector(Protocol):
    async def connect(self) -> Connection: ...

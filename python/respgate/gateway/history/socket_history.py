"""What a WebSocket remembers, so that its last response can be continued without being stored."""

from msgspec import Struct


class LastResponse(Struct, frozen=True):
    """A response, and every item that a request which continues it builds on."""

    id: str
    is_stored: bool
    runs: tuple[bytes, ...]  # each is items joined by commas


class SocketHistory:
    """The last response on one lane of a WebSocket."""

    def __init__(self, last: LastResponse | None = None) -> None:
        self._last = last

    def holds(self, response_id: object) -> bool:
        """Whether this is the response that it remembers."""
        return self._last is not None and self._last.id == response_id

    def fork(self) -> "SocketHistory":
        """A copy for another lane."""
        return SocketHistory(self._last)

    def take(self, response_id: str | None) -> LastResponse | None:
        """Forgets it too: a continuation that fails cannot be tried again."""
        if not self.holds(response_id):
            return None
        last, self._last = self._last, None
        return last

    def remember(self, last: LastResponse) -> None:
        """Replaces the response that it remembers."""
        self._last = last

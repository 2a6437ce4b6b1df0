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

    @property
    def runs(self) -> tuple[bytes, ...]:
        """The items that it keeps in memory."""
        return self._last.runs if self._last else ()

    def forget(self) -> None:
        """From now on the response can be continued only if it was stored."""
        self._last = None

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

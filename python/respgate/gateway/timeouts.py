"""How a request is stopped from outside: by a time-out, its client leaving or an eviction."""

import asyncio
import enum
import math

from respgate.errors import ApiError, client_gone, overloaded
from respgate.gateway.inflight import InFlight


class Timeout:
    """The deadline for whatever a request is waiting on: its body, an upstream or its client."""

    __slots__ = ("_clock", "_seconds", "expires_at")

    def __init__(self, clock: InFlight) -> None:
        self._clock = clock
        self._seconds = self.expires_at = math.inf

    def start(self, seconds: float) -> None:
        """Sets the deadline `seconds` from now."""
        self._seconds = seconds
        self.expires_at = self._clock.now + seconds

    def restart(self) -> None:
        """Allows the same time again, after progress."""
        self.expires_at = self._clock.now + self._seconds

    def clear(self) -> None:
        """Removes the deadline."""
        self._seconds = self.expires_at = math.inf


class Reason(enum.Enum):
    """Why the gateway cancelled a request's task."""

    CLIENT_GONE = enum.auto()
    EVICTED = enum.auto()  # to free its memory
    TIMED_OUT = enum.auto()


class Cancellation:
    """Cancels a request's task, and tells that apart from a cancellation by the server."""

    __slots__ = ("_reason", "_task")

    def __init__(self) -> None:
        self._task = asyncio.current_task()
        self._reason: Reason | ApiError | None = None

    def cancel(self, reason: Reason | ApiError) -> None:
        """Cancels the task, once however often it is called."""
        if self._task and not self._reason:
            self._task.cancel()
        # A time-out can be recovered from, but not together with anything else.
        if self._reason in (None, Reason.TIMED_OUT):
            self._reason = reason

    def recover(self) -> ApiError | None:
        """On CancelledError: the error that it stands for, if it was ours alone."""
        reason, self._reason = self._reason, None
        if not (reason and self._task) or self._task.uncancel():
            return None
        if isinstance(reason, ApiError):
            return reason
        return overloaded() if reason is Reason.EVICTED else client_gone()

    def recover_from_timeout(self) -> bool:
        """On CancelledError: whether it was only a time-out. If so, the task may go on."""
        return self._reason is Reason.TIMED_OUT and self.recover() is not None

"""What a worker remembers of failures: each route's cool-down, and how much it may still retry."""

import time

_MAX_COOLDOWN = 60
_MAX_RETRIES = 20
_OF_THE_UPSTREAM = ("upstream_unreachable", "upstream_timeout", "upstream_denied")


class RouteHealth:
    """A route that fails goes last for a while, which doubles each time that it fails again."""

    def __init__(self) -> None:
        self.failures = 0
        self._cooling_until = 0.0

    @property
    def cooling_seconds(self) -> float:
        """How long the cool-down has left."""
        return max(0, self._cooling_until - time.monotonic())

    @property
    def is_cooling(self) -> bool:
        """Whether other routes should be tried first."""
        return self.cooling_seconds > 0

    def record_success(self) -> None:
        """Ends the cool-down and the run of failures."""
        self.failures, self._cooling_until = 0, 0

    def record_failure(self, cooldown: float, retry_after: float | None) -> None:
        """Starts a cool-down. The upstream's `retry_after` wins over the doubling."""
        if not self.is_cooling:  # requests that were already under way count once
            wait = retry_after or cooldown * 2 ** min(self.failures, 10)
            self._cooling_until = time.monotonic() + min(wait, _MAX_COOLDOWN)
            self.failures += 1

    def blamed_for(self, code: str) -> "RouteHealth":
        """The health that a failure with this code counts against."""
        return self


class MatchedHealth(RouteHealth):
    """Of one model among a pattern's. An upstream that is down cools all of them at once."""

    def __init__(self, shared: RouteHealth) -> None:
        super().__init__()
        self._shared = shared

    @property
    def cooling_seconds(self) -> float:
        return max(super().cooling_seconds, self._shared.cooling_seconds)

    def record_success(self) -> None:
        super().record_success()
        self._shared.record_success()

    def blamed_for(self, code: str) -> RouteHealth:
        return self._shared if code in _OF_THE_UPSTREAM else self


class RetryBudget:
    """Requests earn retries and retries spend them, so an outage does not multiply the load."""

    def __init__(self) -> None:
        self._balance: float = _MAX_RETRIES

    @property
    def is_spent(self) -> bool:
        """Whether less than one retry is left."""
        return self._balance < 1

    def earn(self, retries: float) -> None:
        """Adds one request's share."""
        self._balance += retries

    def spend(self, retries: int) -> None:
        """Takes the retries that are about to be made."""
        self._balance -= retries

    def tick(self) -> None:
        """Once a second: a quiet gateway earns a little too, and a busy one cannot save up."""
        self._balance = min(self._balance + 1, _MAX_RETRIES)

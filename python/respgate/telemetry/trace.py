"""What is recorded about a request. It holds no prompt unless the operator asks for that."""

from msgspec import Raw, Struct
from msgspec.structs import replace

from respgate.codec.interface import Usage
from respgate.errors import ApiError
from respgate.telemetry.echoes import field_path, without_values

NULL = Raw(b"null")


def milliseconds(seconds: float) -> float:
    """A duration as traces give it."""
    return round(seconds * 1e6) / 1000


class AttemptRecord(Struct, gc=False):
    """One request to an upstream."""

    model: str
    upstream: str
    upstream_model: str
    start_ms: float
    duration_ms: float = 0
    status: int = 0  # the upstream's; zero if it never answered
    outcome: str = "cancelled"
    queued_ms: float = 0  # before `start_ms`
    round: int = 1  # a model is asked again after each run of the gateway's tools
    request_id: str | None = None  # the upstream's
    message: str | None = None  # why it failed
    request: Raw = NULL  # the start of the body, with `prompts = true`


class ErrorRecord(Struct, gc=False):
    """Why a request failed: what its client was told, less any of the request's text."""

    message: str
    param: str | None


class ToolRecord(Struct, gc=False):
    """One call of a tool that the gateway ran, without its arguments or its result."""

    name: str
    round: int  # that made the call; zero for one that was approved earlier
    start_ms: float
    duration_ms: float = 0
    outcome: str = "cancelled"


class SkipRecord(Struct, gc=False):
    """A route that was passed over: it was cooling down or full, or could not carry the request."""

    model: str
    upstream: str
    upstream_model: str
    reason: str  # "cooling_down", or an error's code
    param: str | None = None


class Trace(Struct, gc=False):
    """One request. The store's metadata filter needs `metadata` to come just before `prompt`."""

    id: str
    created_at: float
    method: str
    path: str
    request_id: str | None = None
    traceparent: str | None = None  # the client's, if it is valid
    tracestate: str | None = None
    parent_trace_id: str | None = None  # the one in `traceparent`, to filter by
    app_name: str | None = None
    app_url: str | None = None
    key: str = ""
    team: str | None = None
    status: int = 200
    outcome: str = "completed"  # the response's status, or an error's code
    error: ErrorRecord | None = None
    requested_model: str | None = None
    model: str | None = None
    counted_as: str | None = None  # its model in metrics and usage; never a name a client made up
    stream: bool = False
    total_ms: float = 0
    first_token_ms: float | None = None
    overhead_ms: float | None = None
    queued_ms: float = 0  # in all, for a place under `max_concurrency`
    attempts: list[AttemptRecord] = []
    skipped: list[SkipRecord] = []
    tool_calls: list[ToolRecord] = []
    usage: Usage | None = None
    cost: float = 0
    dropped: list[str] = []
    repaired: list[str] = []
    warnings: tuple[str, ...] = ()
    metadata: Raw = NULL
    prompt: Raw = NULL

    def warn(self, warning: str) -> None:
        if warning not in self.warnings:
            self.warnings += (warning,)

    def fail(self, error: ApiError) -> None:
        """Records the error that ends the request."""
        param = field_path(error.param)
        message = error.for_trace() or without_values(error.message, param, self.requested_model)
        self.outcome, self.error = error.code, ErrorRecord(message, param)

    def content_bytes(self) -> int:
        """The size of what `prompts = true` has added."""
        return len(self.prompt) + sum(len(attempt.request) for attempt in self.attempts)

    def without_content(self) -> "Trace":
        """A copy for the log, which never holds a prompt."""
        attempts = [replace(attempt, request=NULL) for attempt in self.attempts]
        return replace(self, attempts=attempts, prompt=NULL)

    @property
    def failed(self) -> bool:
        """Whether it ended in an error. An incomplete response is not one."""
        return self.outcome != "completed" and self.outcome != "incomplete"

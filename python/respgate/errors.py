"""The error that clients see, whatever raised it."""

import logging
import traceback
from typing import Any, TypeVar

from respgate.codec.refusal import Refusal

E = TypeVar("E", bound=BaseException)

_KINDS = {
    401: "authentication_error",
    403: "permission_error",
    424: "external_connector_error",
    429: "rate_limit_error",
}


class ApiError(Exception):
    """A refusal or failure, with the status and code that the client gets."""

    def __init__(
        self,
        status: int,
        code: str,
        message: str,
        param: str | None = None,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.message = message
        self.param = param
        self.retry_after = retry_after
        # For `x-should-retry`, where clients would guess wrong from the status.
        self.should_retry: bool | None = (
            False if status == 401 or code == "insufficient_quota" else None
        )

    @property
    def kind(self) -> str:
        """The error's `type` in OpenAI's API."""
        if self.code == "insufficient_quota":
            return self.code
        return _KINDS.get(
            self.status, "server_error" if self.status >= 500 else "invalid_request_error"
        )

    def for_trace(self) -> str | None:
        """The message as a trace may keep it, if taking out its quotations would not do."""
        return None

    def payload(self, trace_id: str) -> dict[str, Any]:
        """The `error` member of a reply."""
        message = f"{self.message} (trace {trace_id})"
        return {"message": message, "type": self.kind, "code": self.code, "param": self.param}


class Unavailable(ApiError):
    """A backing service is down. The cause is sent to the client, so it names no address."""

    def __init__(self, service: str, cause: str) -> None:
        message = f"The {service} is unavailable: {cause}."
        super().__init__(503, "storage_unavailable", message, retry_after=1)
        self.cause = cause


class ConfigError(Exception):
    """Stops the start, or a reload."""


def invalid(param: str | None, message: str) -> ApiError:
    """A 400 for the field `param`."""
    return ApiError(400, "invalid_value", message, param)


def not_found(what: str, name: str, param: str | None = None, hint: str = "") -> ApiError:
    """A 404 for an object, whose kind (`what`) starts the code."""
    message = f"No {what} is named '{name[:100]}'. {hint}".rstrip()
    return ApiError(404, f"{what}_not_found", message, param)


def too_large(what: str, limit: int) -> ApiError:
    """A 413 for something over `limit` bytes."""
    return ApiError(413, "request_too_large", f"{what} is larger than {limit:,} bytes.")


def overloaded() -> ApiError:
    """A 503 for a worker that is full."""
    return ApiError(503, "gateway_overloaded", "The gateway is at capacity.", retry_after=1)


def client_gone() -> ApiError:
    """nginx's 499, for the trace: nobody is left to receive it."""
    return ApiError(499, "client_disconnected", "The client closed the connection.")


def detached(error: E) -> E:
    """Without its frames: they hold the request, and often the error, until the next collection."""
    error.__traceback__ = error.__context__ = None
    return error


def as_api_error(error: BaseException, trace_id: str) -> ApiError:
    """Any exception as what the client is told. An unexpected one is logged, and is a 500."""
    if not isinstance(error, ApiError | Refusal):
        # The frames but not the message, which could quote a prompt.
        frames = "".join(traceback.format_tb(error.__traceback__))
        name = type(error).__name__
        logging.getLogger("respgate").error("%s in trace %s\n%s", name, trace_id, frames)
    error = detached(error)
    if isinstance(error, Refusal):
        return ApiError(400, error.code, str(error), error.param or None)
    if isinstance(error, ApiError):
        return error
    return ApiError(500, "internal_error", "The gateway failed on this request.")

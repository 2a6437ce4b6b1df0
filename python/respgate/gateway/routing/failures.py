"""An upstream's failure as our own error: the status that clients act on, and no secret."""

import math
import os
import re
import time
from collections.abc import Callable
from email.utils import parsedate_to_datetime
from typing import Any

import orjson

from respgate.errors import ApiError
from respgate.gateway.offload import offload_if_costly
from respgate.gateway.routing import wordings
from respgate.telemetry.echoes import MAX_COMPARED, without_echoes

_SECRET_SHAPED = re.compile(
    r"\b(sk-|gsk_|xai-|AIza)[\w*.-]{8,}|(?<=[?&]key=)[^\s&\"']+|(?<=Bearer )[\w.+/=-]{8,}"
    r"|(\bya29\.|\beyJ|(bedrock|aws-external-anthropic)-api-key-)[\w.+/=-]{16,}"  # clouds' tokens
)
_STATUS_OF_KIND = {
    "invalid_request_error": 400,
    "invalid_prompt": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "insufficient_quota": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "timeout_error": 504,
    "overloaded_error": 503,
    "server_is_overloaded": 503,
}
_TOKEN = re.compile(r"[a-z][a-z_]{0,47}")
_PARAM = re.compile(r"[\w.\[\]]{1,100}")
_MAX_MESSAGE = 1000
_MAX_WAIT = 86400
_NUMBER = r"\d{1,9}(?:\.\d{1,12})?"
_DURATION = re.compile(rf"(?:({_NUMBER})h)?(?:({_NUMBER})m(?!s))?(?:({_NUMBER}) ?(ms|s))?")
_WAIT_ADVICE = re.compile(r"(?:try again|retry) (?:in|after) ", re.IGNORECASE)
UNKNOWN_OPERATION = b"UnknownOperationException"  # AWS's 404, which may come under any status


class Failure(ApiError):
    """An attempt that gave no answer, and what may be done about it."""

    fails_over = True  # another route may do better
    is_retryable = False  # so may this one, later
    cools_route = False  # the fault is the route's, not the request's
    rejects_signature = False
    may_refuse_file = False  # nothing rules out that a file part is what it could not take
    unsupported: wordings.Unsupported | None = None  # the one setting that it blames
    said = ""  # the upstream's own message, which the client's may hold
    _said_safely: str | None = None

    def compare_with(self, body: bytes | None, model: str) -> None:
        """Finds what the upstream's message repeats of the request, for traces to leave out."""
        self._said_safely = without_echoes(self.said, body, model)

    def reason(self) -> str:
        """For its attempt's entry in the trace: in the upstream's words, if it gave any."""
        if not self.said:
            return self.message
        return without_echoes(self.said, None) if self._said_safely is None else self._said_safely

    def for_trace(self) -> str:
        return self.message.replace(self.said, self.reason(), 1) if self.said else self.message


async def compared(failure: Failure, body: bytes, model: str) -> Failure:
    """The failure, once `compare_with` has run where it holds up no other request."""
    cost = min(len(body), MAX_COMPARED) * (len(failure.said) // 8 + 16)
    await offload_if_costly(cost, failure.compare_with, body, model)
    return failure


def _temporary(code: str, message: str, status: int = 502) -> Failure:
    failure = Failure(status, code, message)
    failure.is_retryable = failure.cools_route = True
    return failure


class NoCredentials(OSError):
    """A request could not be sent for want of a token. The cause is not for clients to see."""

    def __init__(self, cloud: str, is_pending: bool) -> None:
        why = " within connect_timeout" if is_pending else "; the gateway's log has the cause"
        super().__init__(f"got no token from its '{cloud}' credentials{why}")


def from_transport(error: OSError, upstream: str) -> Failure:
    if isinstance(error, NoCredentials):
        return _temporary("upstream_credentials", f"Upstream '{upstream}' {error}.")
    if isinstance(error, TimeoutError):
        return _temporary("upstream_timeout", f"Upstream '{upstream}' did not answer in time.", 504)
    # An errno's own text holds the address, which clients have no need to learn.
    reason = os.strerror(error.errno) if error.errno and error.errno > 1 else str(error)
    return _temporary(
        "upstream_unreachable", f"The connection to upstream '{upstream}' failed: {reason[:200]}."
    )


def redact(text: str, secrets: list[str]) -> str:
    for secret in secrets:
        text = text.replace(secret, "[redacted]")
    return _SECRET_SHAPED.sub("[redacted]", text)


def _details(body: bytes) -> dict[str, Any]:
    try:
        found = orjson.loads(body)
    except ValueError:
        return (
            {}
            if body.lstrip().startswith(b"<")
            else {"message": body.decode(errors="replace").strip()}
        )
    found = found[0] if isinstance(found, list) and found else found  # Gemini sends a list
    if not isinstance(found, dict):
        return {}
    error = found.get("error") or found
    details = error if isinstance(error, dict) else found | {"message": error}
    message = details.get("message") or details.get("detail") or details.get("Message") or ""
    text = message if isinstance(message, str) else _as_text(message)
    return details | {"message": text}


def _further(details: dict[str, Any], *names: str) -> list[Any]:
    """These members of an error, and of its `details`: Anthropic's object or Google's list."""
    inner = details.get("details")
    holders = [details, *(inner[:8] if isinstance(inner, list) else [inner])]
    return [h[name] for h in holders if isinstance(h, dict) for name in names if name in h]


def _as_text(value: Any) -> str:
    try:
        return orjson.dumps(value).decode()
    except orjson.JSONEncodeError:  # orjson reads deeper nesting than it writes
        return ""


def _retry_after(header: Callable[[str], str]) -> float | None:
    seconds, milliseconds = header("retry-after"), header("retry-after-ms")
    try:
        if milliseconds or seconds[:1].isdigit():
            wait = float(milliseconds) / 1000 if milliseconds else float(seconds)
        else:
            wait = parsedate_to_datetime(seconds).timestamp() - time.time()
    except (ValueError, OverflowError):
        return None
    return min(max(wait, 0), _MAX_WAIT) if math.isfinite(wait) else None


def _wait_in_body(details: dict[str, Any], message: str) -> float | None:
    """From a member such as Gemini's `retryDelay`, else from words such as "try again in 1m2s"."""
    given = _further(details, "retryDelay", "retry_after", "resets_in_seconds")
    texts = [value if isinstance(value, str) else f"{value}s" for value in given]
    for text in (*texts, *_WAIT_ADVICE.split(message)[1:]):
        if (found := _DURATION.match(text)) and found[0]:
            hours, minutes, rest = (float(number or 0) for number in found.groups()[:3])
            seconds = rest / 1000 if found[4] == "ms" else rest
            return min(hours * 3600 + minutes * 60 + seconds, _MAX_WAIT)
    return None


def _shown(message: str, secrets: list[str]) -> str:
    return redact(message[: 8 * _MAX_MESSAGE], secrets)[:_MAX_MESSAGE].strip()


def from_reply(
    status: int | None, body: bytes, secrets: list[str], header: Callable[[str], str] | None = None
) -> Failure:
    """`status` is None for an error that came inside a 200. `header` looks up a response header."""
    details = _details(body)
    message, cause = details.get("message", ""), details
    # OpenRouter keeps the provider's own error here.
    raw = details["metadata"].get("raw") if isinstance(details.get("metadata"), dict) else None
    if isinstance(raw, str):
        message, cause = f"{message}: {raw}", _details(raw.encode())
    message, cause_text = _shown(message, secrets), _shown(cause.get("message", ""), secrets)
    codes = [c for c in _further(cause, "code", "type", "error_code", "reason") if type(c) is str]
    words = [w for w in (details.get("code"), details.get("type")) if isinstance(w, str)]
    in_band = status is None
    if status is None:
        numbers = (
            n for n in (details.get("status_code"), details.get("code")) if isinstance(n, int)
        )
        kinds = (_STATUS_OF_KIND[word] for word in words if word in _STATUS_OF_KIND)
        status = next((n for n in numbers if 400 <= n < 600), None) or next(kinds, 502)
    said = message
    message = message or f"The upstream answered with status {status}."
    described = " ".join((*words, message))
    rejects_signature = wordings.mentions("bad_signature", f"{described} {details.get('param')}")
    unsupported = wordings.unsupported(cause_text, codes, str(cause.get("param") or ""))
    is_unstated = in_band and status == 502
    if rejects_signature and status == 404 or (rejects_signature or unsupported) and is_unstated:
        status = 400  # it is the request that is at fault, whatever the code
    fault, is_certain = wordings.route_fault(cause_text, [*words, *codes])
    if status == 402 or fault == "spent_credit":
        # The upstream's own words are about the operator's account.
        message = "The upstream's account is out of credit, or at its spending limit."
        failure = Failure(429, "insufficient_quota", message)
        failure.cools_route = status == 402 or is_certain
    elif fault == "capacity" and status in (400, 413):
        message = "The request is over the upstream's rate limit. A smaller one may fit."
        failure = Failure(429, "rate_limit_exceeded", message)  # so the route does not cool
    elif status != 429 and wordings.mentions("overflow", described):
        failure = Failure(400, "context_length_exceeded", message, "input")
        failure.fails_over = False
    elif status in (401, 403, 407) or fault == "bad_key":
        is_key = status != 403 or fault == "bad_key"
        reason = ": it did not accept the gateway's key." if is_key else f": {message}"
        failure = Failure(502, "upstream_denied", f"The upstream answered {status}{reason}")
        failure.cools_route = status in (401, 407) or is_key and is_certain
        failure.should_retry = False
    elif status == 404 or fault == "unknown_model":
        failure = Failure(404, "model_not_found", message, "model")
    elif status == 429:
        failure = _temporary("rate_limit_exceeded", message, 429)
    elif 400 <= status < 500 and status != 408:
        code = details.get("code")
        is_plain = isinstance(code, str) and _TOKEN.fullmatch(code) and code not in secrets
        failure = Failure(status, str(code) if is_plain else "invalid_request", message)
        failure.fails_over = in_band
        if _PARAM.fullmatch(str(details.get("param") or "")):
            failure.param = redact(str(details["param"]), secrets)
        failure.rejects_signature = rejects_signature
        failure.unsupported = unsupported if status in (400, 422) else None
        failure.may_refuse_file = status in (400, 415, 422) and not rejects_signature
    else:
        ours = {408: 504, 529: 503}.get(status, status if 500 <= status < 600 else 502)
        failure = _temporary("server_error", message, ours)
        failure.cools_route = not in_band
        failure.may_refuse_file = status in (500, 501) and wordings.mentions("bad_part", described)
    failure.said = said
    if header and (advice := header("x-should-retry").lower()) in ("true", "false"):
        failure.is_retryable = failure.should_retry = advice == "true"
        failure.fails_over |= failure.is_retryable
    if header and (failure.is_retryable or failure.status == 429):
        failure.retry_after = _retry_after(header)
    if failure.retry_after is None and status in (429, 503):
        failure.retry_after = _wait_in_body(cause, cause_text)
    return failure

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

_OVERFLOW = re.compile(
    r"context[_ ]length[_ ]exceeded|exceed_context_size|(prompt|input) is too long"
    r"|maximum (context|prompt) length"
    r"|exceeds? (the |this )?(model's |available )?(context|maximum number of tokens)"
    r"|context (window|size|limit|length) (is |has been )?exceeded|exceeded model token limit"
    r"|reduce the length of the messages|range of input length"
    r"|longer than the (maximum model|model's context) length"
    r"|too large for model with",
    re.IGNORECASE,
)
_BAD_SIGNATURE = re.compile(
    r"signature|encrypted[_ -]?(content|reasoning|payload)|`?(redacted_)?thinking`? blocks?"
    r"|(not|n't|unable to|failed to|fail to)( be)? decrypt|decryption (failed|error)"
    # OpenAI, of reasoning that it cannot find or place
    r"|of type 'reasoning' was provided without|item with id 'rs_",
    re.IGNORECASE,
)
_SECRET_SHAPED = re.compile(
    r"\b(sk-|gsk_|xai-|AIza)[\w*.-]{8,}|(?<=[?&]key=)[^\s&\"']+|(?<=Bearer )[\w.-]{8,}"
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


class Failure(ApiError):
    """An attempt that gave no answer, and what may be done about it."""

    fails_over = True  # another route may do better
    is_retryable = False  # so may this one, later
    cools_route = False  # the fault is the route's, not the request's
    rejects_signature = False


def _temporary(code: str, message: str, status: int = 502) -> Failure:
    failure = Failure(status, code, message)
    failure.is_retryable = failure.cools_route = True
    return failure


def from_transport(error: OSError, upstream: str) -> Failure:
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
    message = details.get("message") or details.get("detail") or ""
    text = message if isinstance(message, str) else _as_text(message)
    # OpenRouter keeps the provider's own words here.
    raw = details["metadata"].get("raw") if isinstance(details.get("metadata"), dict) else None
    return details | {"message": f"{text}: {raw}" if isinstance(raw, str) else text}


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
    return min(max(wait, 0), 86400) if math.isfinite(wait) else None


def from_reply(
    status: int | None, body: bytes, secrets: list[str], header: Callable[[str], str] | None = None
) -> Failure:
    """`status` is None for an error that came inside a 200. `header` looks up a response header."""
    details = _details(body)
    message = redact(details.get("message", "")[: 8 * _MAX_MESSAGE], secrets)[:_MAX_MESSAGE]
    words = [w for w in (details.get("code"), details.get("type")) if isinstance(w, str)]
    in_band = status is None
    if status is None:
        numbers = (
            n for n in (details.get("status_code"), details.get("code")) if isinstance(n, int)
        )
        kinds = (_STATUS_OF_KIND[word] for word in words if word in _STATUS_OF_KIND)
        status = next((n for n in numbers if 400 <= n < 600), None) or next(kinds, 502)
    message = message or f"The upstream answered with status {status}."
    described = " ".join((*words, message))
    rejects_signature = bool(_BAD_SIGNATURE.search(f"{described} {details.get('param')}"))
    if rejects_signature and (status == 404 or in_band and status == 502):
        status = 400  # it is the request that is at fault, whatever the code
    if status != 429 and _OVERFLOW.search(described):
        failure = Failure(400, "context_length_exceeded", message, "input")
        failure.fails_over = False
    elif status == 402 or "insufficient_quota" in words:
        failure = Failure(429, "insufficient_quota", message)
        failure.cools_route = True
    elif status in (401, 403, 407):
        reason = f": {message}" if status == 403 else ": it did not accept the gateway's key."
        failure = Failure(502, "upstream_denied", f"The upstream answered {status}{reason}")
        failure.cools_route, failure.should_retry = status != 403, False
    elif status == 404:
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
    else:
        ours = {408: 504, 529: 503}.get(status, status if 500 <= status < 600 else 502)
        failure = _temporary("server_error", message, ours)
        failure.cools_route = not in_band
    if header and (advice := header("x-should-retry").lower()) in ("true", "false"):
        failure.is_retryable = failure.should_retry = advice == "true"
        failure.fails_over |= failure.is_retryable
    if header and (failure.is_retryable or failure.status == 429):
        failure.retry_after = _retry_after(header)
    return failure

"""Claude on Vertex: Messages, but with the model in the path and the API's version in the body."""

import re
from urllib.parse import quote

from respgate.codec import json
from respgate.codec.dialect import Dialect
from respgate.gateway.large_json import STEP
from respgate.upstream.connection import RequestHead

_COUNT = "/count-tokens:rawPredict"
_MODEL_FIRST = re.compile(rb'\{"model":"(?:[^"\\]|\\.)*",')  # as both engines write it


def count_path(base_url: str) -> str:
    """Under a base URL that ends with the location, the publisher, or its `/models`."""
    if base_url.endswith("/models"):
        return _COUNT
    is_publisher = base_url.endswith("/publishers/anthropic")
    return f"{'' if is_publisher else '/publishers/anthropic'}/models{_COUNT}"


def model_head(head: RequestHead, model: str, stream: bool) -> RequestHead:
    """`head` is the upstream's own, which is that of a token count."""
    before, _, query = head.target.rpartition(_COUNT)
    method = "streamRawPredict" if stream else "rawPredict"
    # Callers may choose the name, so it must stay one segment.
    target = f"{before}/{quote(model, safe='@')}:{method}{query}"
    return RequestHead(head.method, target, head.headers)


def version(head: RequestHead) -> str:
    """The `anthropic_version` that goes with a request's `anthropic-version` header."""
    named = dict(head.headers)["anthropic-version"]
    return "vertex-2023-10-16" if named == "2023-06-01" else named


def with_version_for_model(body: bytes, head: RequestHead, dialect: Dialect) -> bytes:
    """An engine's request with its first member replaced. The rest is copied unread."""
    model = _MODEL_FIRST.match(body)
    assert model
    opening = b'{"anthropic_version":%b,' % json.encode(version(head))
    # A view saves a copy, but `join` releases the GIL only if each piece is `bytes`.
    whole = body if len(body) > 4 * STEP else memoryview(body)
    pieces = (whole[start : start + STEP] for start in range(model.end(), len(body), STEP))
    return b"".join((b"{" if "anthropic_version" in dialect.body else opening, *pieces))

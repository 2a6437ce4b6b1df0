"""The id by which an upstream's support finds a request."""

import re
from collections.abc import Callable

_HEADERS = (
    "x-request-id",  # OpenAI, and most that follow it
    "request-id",  # Anthropic
    "x-amzn-requestid",  # Bedrock
    "apim-request-id",  # Azure
    "x-generation-id",  # OpenRouter
    "mistral-correlation-id",
    "x-ds-trace-id",  # DeepSeek
    "msh-request-id",  # Moonshot
    "cf-ray",  # Cloudflare's, for a provider behind it that has none
)
_ID = re.compile(r"[\w.:=/+-]{1,128}", re.ASCII)


def request_id(header: Callable[[str], str]) -> str | None:
    """From a response's headers. Of a repeated one, it is the first."""
    for value in filter(None, map(header, _HEADERS)):
        if found := _ID.match(value):
            return found[0]
    return None

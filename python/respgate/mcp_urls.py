"""Which addresses `tools.mcp_urls` allows: those at a listed origin, on or below its path."""

import re
from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

_PORTS = {"http": 80, "https": 443}
_PLAIN = re.compile(r"[!-\[\]-~]{1,8192}")  # no space, control, backslash or non-ASCII
_DOT_SEGMENT = re.compile(r"[/\\]\.\.?\s*(?:[/\\;?#\x00]|$)")
_MOST_DECODINGS = 3  # by a CDN, a proxy and the server


class Address(NamedTuple):
    """A URL in the form that is compared."""

    origin: tuple[str, str, int]
    segments: list[str]


def address_of(url: str) -> Address:
    """Raises `ValueError`, without quoting the URL, for one that servers may read differently."""
    if not _PLAIN.fullmatch(url):
        raise ValueError("must be ASCII, with no spaces or backslashes")
    try:
        parts = urlsplit(url)
        port = _PORTS[parts.scheme] if parts.port is None else parts.port
    except (KeyError, ValueError):
        port = 0
    if not (port and parts.scheme in _PORTS and parts.hostname):
        raise ValueError("must be an http or https URL")
    if "@" in parts.netloc:
        raise ValueError("must not hold a user or password")
    decoded = parts.path
    for _ in range(_MOST_DECODINGS):
        decoded = unquote(decoded)
    if _DOT_SEGMENT.search(decoded) or decoded != unquote(decoded):
        raise ValueError("must not have '.' or '..' in its path, however encoded")
    segments = parts.path.removesuffix("/").split("/")
    return Address((parts.scheme, parts.hostname, port), [*map(unquote, segments)])


def is_allowed(url: str, mcp_urls: Iterable[str]) -> bool:
    """Raises as `address_of` does."""
    origin, segments = address_of(url)
    return any(
        origin == listed.origin and segments[: len(listed.segments)] == listed.segments
        for listed in map(address_of, mcp_urls)
    )

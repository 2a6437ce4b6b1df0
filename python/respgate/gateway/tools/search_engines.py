"""The search engines' APIs, and the connections to the one that is configured."""

import html
import os
import re
from collections.abc import Callable
from typing import Any, NamedTuple
from urllib.parse import urlencode

from msgspec import Struct, structs

from respgate.codec import json
from respgate.codec.json import Object, array_of, object_of, text_of
from respgate.config import Search, UpstreamSettings
from respgate.gateway.offload import offload_if_costly
from respgate.upstream.pool import Pool

_MAX_REPLY = 2 << 20
_REPLY_COPIES = 10  # as it is decoded
_MOST_RESULTS = 20  # that Brave and Tavily give
_MOST_SITES = 5  # in a query, whose length Brave limits
_MOST_READ = 100
_MAX_URL, _MAX_TITLE, _MAX_SNIPPET = 2000, 300, 10_000
# Where a word starts, SearXNG reads these as its own commands. `!!` would be a redirect.
_SEARXNG_COMMAND = re.compile(r"(?<!\S)[!:<]+")
_MARKUP = re.compile(r"</?(?:strong|b|em)>")
_WEB_URL = re.compile(r"https?://[^\s\\]+")


class Query(Struct):
    """One search."""

    text: str
    count: int
    allowed: list[str]  # hosts
    blocked: list[str]
    country: str


class Page(Struct):
    """One result."""

    url: str
    title: str
    snippet: str
    page_age: str | None


class SearchFailure(Exception):
    """`outcome` is for the trace."""

    def __init__(self, outcome: str) -> None:
        super().__init__(outcome)
        self.outcome = outcome


class _Request(NamedTuple):
    path: str
    body: Object | None = None
    headers: dict[str, str] = {}


def _with_sites(query: Query) -> str:
    sites = " OR ".join(f"site:{host}" for host in query.allowed)
    return f"{query.text} {sites}" if 0 < len(query.allowed) <= _MOST_SITES else query.text


def _searxng(query: Query) -> _Request:
    text = _SEARXNG_COMMAND.sub("", _with_sites(query))
    return _Request("/search?" + urlencode({"q": text, "format": "json"}))


def _brave(query: Query) -> _Request:
    asked = {"q": _with_sites(query), "count": query.count}
    # The `country` parameter would be refused for most countries.
    located = {"x-loc-country": query.country} if query.country else {}
    return _Request("/res/v1/web/search?" + urlencode(asked), headers=located)


def _tavily(query: Query) -> _Request:
    domains = {"include_domains": query.allowed, "exclude_domains": query.blocked}
    return _Request("/search", {"query": query.text, "max_results": query.count, **domains})


def _searxng_results(reply: Object) -> Any:
    """It answers 200 even when every engine that it asks has failed."""
    if not reply.get("results") and reply.get("unresponsive_engines"):
        raise SearchFailure("engines_unresponsive")
    return reply.get("results")


class _Api(NamedTuple):
    base_url: str
    key_header: tuple[str, str]  # its name, and what precedes the key
    request: Callable[[Query], _Request]
    results: Callable[[Object], Any]
    snippet: str
    date: str


_BEARER = ("authorization", "Bearer ")
_APIS = {
    "searxng": _Api("", _BEARER, _searxng, _searxng_results, "content", "publishedDate"),
    "brave": _Api(
        "https://api.search.brave.com",
        ("x-subscription-token", ""),
        _brave,
        lambda reply: array_of(object_of(reply, "web"), "results"),  # absent if there are none
        "description",
        "page_age",
    ),
    "tavily": _Api(
        "https://api.tavily.com",
        _BEARER,
        _tavily,
        lambda reply: reply.get("results"),
        "content",
        "published_date",
    ),
}


def _plain(text: str) -> str:
    return " ".join(html.unescape(_MARKUP.sub("", text)).split())


class SearchEngine:
    """Owns the pool of connections to the engine. It follows no redirect."""

    def __init__(self, settings: Search) -> None:
        self.settings = settings
        self._api = api = _APIS[settings.engine]
        headers = {"accept": "application/json"}
        if settings.api_key_env:
            name, scheme = api.key_header
            headers[name] = scheme + os.environ[settings.api_key_env].strip()
        self.pool = Pool(UpstreamSettings("chat", settings.base_url or api.base_url), headers)

    @property
    def serves_cached(self) -> bool:
        """Codex offers a cached search unasked, so by default that must cost nothing."""
        chosen = self.settings.serves_cached
        return self.settings.engine == "searxng" if chosen is None else chosen

    async def search(self, query: Query, reserve: Callable[[int], None]) -> list[Page]:
        """The results, best first. `reserve` is told how much memory they take, as that grows.

        Raises `SearchFailure`, which holds nothing of the reply: that could quote the key.
        """
        if query.allowed or query.blocked:  # some may yet be filtered out
            query = structs.replace(query, count=_MOST_RESULTS)
        try:
            data = await self._fetch(self._api.request(query), reserve)
        except OSError:
            raise SearchFailure("unreachable") from None
        return await offload_if_costly(len(data) * _REPLY_COPIES, self._pages, data)

    async def _fetch(self, request: _Request, reserve: Callable[[int], None]) -> bytes:
        head = self.pool.head("POST" if request.body else "GET", request.path, request.headers)
        connection = await self.pool.send(head, json.encode(request.body) if request.body else b"")
        try:
            if connection.status != 200:
                raise SearchFailure(f"http_{connection.status}")
            data = bytearray()
            while not connection.done:
                data += await connection.read()
                if len(data) > _MAX_REPLY:
                    raise SearchFailure("reply_too_large")
                reserve(len(data) * _REPLY_COPIES)
            return bytes(data)
        finally:
            self.pool.release(connection, finished=False)

    def _pages(self, data: bytes) -> list[Page]:
        api = self._api
        reply = json.decode_object(
            json.replace_lone_surrogates(data, b"")[0].decode(errors="replace")
        )
        if reply is None or type(results := api.results(reply)) is not list:
            raise SearchFailure("invalid_reply")
        return [
            Page(
                url,
                _plain(text_of(result, "title")[:_MAX_TITLE]) or url,
                _plain(text_of(result, api.snippet)[:_MAX_SNIPPET]),
                text_of(result, api.date)[:40] or None,
            )
            for result in results[:_MOST_READ]
            if len(url := text_of(result, "url")) <= _MAX_URL and _WEB_URL.fullmatch(url)
        ]

"""A stand-in for a search engine. It answers as SearXNG does, or as it is scripted to."""

import json
import threading
from collections import deque
from http.server import ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from tests.support.upstream import Say, Send, _Handler

SEARCH = {"type": "web_search"}
TIDES = "https://tides.example/harbour"
EXCERPT = "High water is at 06:42."


def page(url, content="An excerpt.", title="A page"):
    return {"url": url, "title": title, "content": content, "publishedDate": None, "engine": "e"}


def found(*pages):
    return {"results": list(pages), "answers": [], "unresponsive_engines": []}


def searches(*queries, calls=(), **more):
    """A model's turn that searches for each, and then makes the other calls."""
    return Say(calls=[*(("web_search", {"query": query}) for query in queries), *calls], **more)


class _SearchHandler(_Handler):
    def do_GET(self):
        self._search(dict(parse_qsl(urlsplit(self.path).query)))

    def _search(self, asked):
        server = self.server
        server.requests.append(asked)
        server.headers, server.path = self.headers, urlsplit(self.path).path
        reply = server.replies.popleft() if server.replies else server.default
        reply = reply(asked) if callable(reply) else reply
        self._perform(reply if isinstance(reply, Send) else Send([json.dumps(reply).encode()]))

    _answer = _search


class SearchEngine(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _SearchHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.settings = {"engine": "searxng", "base_url": self.url}
        self.sockets = set()
        self.reset()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def reset(self):
        self.requests, self.replies, self.accepted, self.abandoned = [], deque(), 0, 0
        self.default = found(page(TIDES, EXCERPT, "Tide table"))

    def script(self, *replies):
        """Each is a Send, a JSON value, or a function from the query's parameters to one."""
        self.replies.extend(replies)

    @property
    def queries(self):
        return [asked["q"] for asked in self.requests]

    def handle_error(self, request, client_address):
        """Tests close connections on purpose."""

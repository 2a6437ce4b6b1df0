"""A wrong base URL fails `check`, and a running gateway says so."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.gateway import refusal
from tests.support.processes import eventually

LISTING = {"GET /v1/models": (200, b'{"data": [{"id": "m"}]}')}
CHAT = {"POST /v1/chat/completions": (400, b'{"error": "messages is required"}')}
PAGE = (200, b"<!doctype html><title>Chat</title>")


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def answer(self):
        self.server.bodies.add(self.rfile.read(int(self.headers.get("content-length", 0))))
        status, body = self.server.routes.get(f"{self.command} {self.path}", (404, b"Not found"))
        self.send_response(status)
        self.send_header("content-length", len(body))
        self.send_header("connection", "close")
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = answer


@pytest.fixture
def site():
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.url, server.bodies = f"http://127.0.0.1:{server.server_port}", set()
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize(
    ("path", "routes", "cause"),
    [
        ("", LISTING | CHAT, "is not found"),
        ("/v1/v1", LISTING | CHAT, "is not found"),
        ("", CHAT, "is not found"),
        ("", LISTING | CHAT | {"GET /models": PAGE}, "an HTML page"),
        ("", LISTING | CHAT | {"GET /models": (200, b'{"error": "no"}')}, "not a model list"),
        ("", LISTING | CHAT | {"GET /models": LISTING["GET /v1/models"]}, "is not found"),
    ],
    ids=["missing", "doubled", "no listing", "page", "not a list", "listed at the root"],
)
def test_check_fails_and_suggests_the_url(prepare, site, path, routes, cause):
    site.routes = routes
    checked = prepare(upstreams={"chat": {"base_url": site.url + path}}).cli("check")
    assert checked.returncode == 1 and cause in checked.stdout
    assert f'Try base_url = "{site.url}/v1"' in checked.stdout
    assert site.bodies <= {b"", b"{}"}


@pytest.mark.parametrize(
    ("path", "routes"),
    [
        ("/v1", CHAT),
        ("/v1", {"POST /v1/chat/completions": (404, b'{"error": "no such model"}')}),
        ("/v1", {"GET /v1/models": (200, b'[{"id": "m"}]')}),
        ("/v1", {"GET /v1/models": (200, b'{"object": "list", "data": null}')}),
        ("", LISTING | {"POST /chat/completions": (422, b"{}")}),
    ],
    ids=["no listing", "wants a model", "bare array", "no models yet", "listed elsewhere"],
)
def test_check_passes_a_server_that_works(prepare, site, path, routes):
    site.routes = routes
    checked = prepare(upstreams={"chat": {"base_url": site.url + path}}).cli("check")
    assert checked.returncode == 0, checked.stdout


def test_a_running_gateway_warns_once(start, site):
    site.routes = LISTING | CHAT
    gateway = start(upstreams={"chat": {"base_url": site.url}})
    eventually(lambda: f"listed under {site.url}/v1" in gateway.output("stderr"))
    gateway.post()
    assert gateway.output("stderr").count("base_url looks wrong") == 1


def test_a_wrong_url_does_not_send_traffic_to_the_fallback(start, site, upstream):
    site.routes = LISTING | CHAT
    wrong = {"chat": {"base_url": site.url}}
    gateway = start(upstreams=wrong, models={"chat": {"fallbacks": ["messages"]}})
    assert [refusal(gateway.post())[:2] for _ in range(2)] == [(502, "upstream_misconfigured")] * 2
    assert not upstream.requests

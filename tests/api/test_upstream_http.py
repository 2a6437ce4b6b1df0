"""Upstreams whose HTTP is unusual or wrong, or whose connections end at a bad moment."""

import asyncio
import contextlib
import gzip
import socket
import socketserver
import ssl
import struct
import sys
import threading
import time
import zlib
from http.client import parse_headers

import pytest
import trustme
import uvloop

from respgate.config import UpstreamSettings
from respgate.upstream.pool import Pool
from tests.support.checks import check_stream, text_of
from tests.support.gateway import Gateway, merged, refusal, standard_config
from tests.support.processes import eventually, running_first
from tests.support.upstream import CLOSE, RESET, Send, Upstream
from tests.support.wire import chat_stream, chunk, sse

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

BODY = chat_stream("応答")
OK = b"HTTP/1.1 200 OK\r\n"
LENGTH = b"content-length: %d\r\n" % len(BODY)
SIZED = LENGTH + b"\r\n" + BODY
CHUNKED = b"transfer-encoding: chunked\r\n\r\n%x\r\n%b\r\n0\r\n" % (len(BODY), BODY)
TOO_LARGE = b"HTTP/1.1 413 Too Large\r\ncontent-length: 8\r\n\r\ntoo long"
LARGE = "x" * 20_000_000


def raw(*pieces):
    return Send(list(pieces), None)


def encoded(coding, *pieces, status=200):
    return Send(list(pieces), status, {"content-encoding": coding})


def warm_up(gateway, upstream):
    """Leaves an idle connection in the pool."""
    upstream.script(raw(OK + SIZED))
    gateway.ask(stream=True)
    time.sleep(0.05)
    upstream.reset()


@pytest.mark.parametrize(
    "pieces",
    [
        [1.2, CLOSE],
        [1.2, RESET],
        [b"HTTP/1.1 200", CLOSE],
        [b"HTTP/1.1 103 Early Hints\r\n\r\n", CLOSE],
        [b"garbage\r\n\r\n", CLOSE],
    ],
    ids=["late close", "late reset", "half a head", "interim", "garbage"],
)
def test_a_request_that_may_have_been_worked_on_is_not_resent(gateway, upstream, pieces):
    warm_up(gateway, upstream)
    upstream.script(raw(*pieces))
    reply = gateway.post()
    assert reply.status_code == 502 and refusal(reply)[1] == "upstream_unreachable"
    assert len(upstream.requests) == len(gateway.trace(reply)["attempts"]) == 1


def test_an_idle_timeout_that_crosses_a_request_is_no_failure(gateway, upstream):
    warm_up(gateway, upstream)
    upstream.script(raw(b"HTTP/1.1 408 Timeout\r\nconnection: close\r\n\r\n", CLOSE))
    assert len(gateway.trace(gateway.ask())["attempts"]) == 1


@pytest.mark.parametrize("size", [10, 3_000_000])
def test_a_close_noticed_late_is_no_failure(engine, second_upstream, monkeypatch, size):
    upstream = second_upstream
    monkeypatch.setattr("respgate.upstream.pool.NATIVE", engine == "rust")
    pool = Pool(UpstreamSettings("chat", upstream.url), {})
    endpoint, body = pool.head("POST", "/other"), b'"%b"' % (b"x" * size)
    upstream.default = raw(OK + SIZED)

    async def fetch_twice():
        await pool.fetch(endpoint, body, 1 << 20)
        upstream.drop_connections()
        eventually(lambda: not upstream.sockets)  # blocks the loop, which so misses the close
        asyncio.get_running_loop().call_soon(time.sleep, 1)
        try:
            return await pool.fetch(endpoint, body, 1 << 20)
        finally:
            pool.close()
            await asyncio.sleep(0.05)

    assert uvloop.run(fetch_twice()) == (200, BODY)
    assert len(upstream.requests) == 2


def test_an_error_that_breaks_off_keeps_its_status(gateway, upstream):
    upstream.script(raw(b"HTTP/1.1 413 Too Large\r\n\r\ntoo long", 0.2, RESET))
    assert gateway.post().status_code == 413


READABLE = {
    "line break after the body": [OK + SIZED + b"\r\n"],
    "line break after the chunks": [OK + CHUNKED + b"\r\n\r\n"],
    "line break before the head": [b"\r\n", 0.02, OK + SIZED],
    "bytes after the body": [OK + SIZED + b"surplus"],
    "listed length": [OK + b"content-length: %d, %d\r\n\r\n" % (len(BODY), len(BODY)) + BODY],
    "repeated length": [OK + LENGTH + SIZED],
    "length and chunks": [OK + b"content-length: 3\r\n" + CHUNKED + b"\r\n"],
    "folded header": [OK + b"x-note: a\r\n\tb\r\n" + SIZED],
    "many headers": [OK + b"".join(b"x-%d: a\r\n" % n for n in range(2000)) + SIZED],
    "bare line feeds": [(OK + LENGTH).replace(b"\r", b"") + b"\n" + BODY],
    "no reason phrase": [b"HTTP/1.1 200\r\n" + SIZED],
    "interim": [b"HTTP/1.1 100 Go\r\n\r\nHTTP/1.1 103 Hint\r\nlink: a\r\n\r\n" + OK + SIZED],
    "trailers": [OK + CHUNKED + b"x-cost: 1\r\n\r\n"],
}


@pytest.mark.parametrize("name", READABLE)
def test_unusual_http_is_read_and_does_not_spoil_the_next_request(gateway, upstream, name):
    upstream.default = raw(*READABLE[name])
    for _ in range(3):
        assert text_of(gateway.ask(stream=True)) == "応答"
    assert len(upstream.requests) == 3


UNREADABLE = {
    "conflicting content-length": raw(OK + b"content-length: 5\r\n" + SIZED, CLOSE),
    "content-length": raw(OK + b"content-length: many\r\n\r\n", CLOSE),
    "transfer-encoding": raw(OK + CHUNKED.replace(b"chunked", b"gzip, chunked"), CLOSE),
    "chunk": raw(OK + b"transfer-encoding: chunked\r\n\r\n\r\nzz\r\n", CLOSE),
    "switch": raw(b"HTTP/1.1 101 Switching\r\nupgrade: h2c\r\n\r\n", CLOSE),
    "before the response ended": raw(OK, CLOSE),
    "content-encoding 'br'": encoded("br", b"\x0b\x00\x80a\x03"),
    "not valid gzip": encoded("gzip", BODY),
    "gzip data is cut short": encoded("gzip", gzip.compress(BODY)[:14]),
    "zstd data expands": encoded("zstd", zstd.compress((b": " + b"x" * 9999 + b"\n\n") * 4000)),
}


@pytest.mark.parametrize("cause", UNREADABLE)
def test_wrong_http_is_an_error_that_names_the_cause(gateway, upstream, cause):
    upstream.script(UNREADABLE[cause])
    reply = gateway.post(stream=True)
    assert reply.status_code == 502 and cause in reply.text.lower(), reply.text


def test_a_header_is_found_in_any_case_and_unfolded(gateway, upstream):
    upstream.script(raw(b"HTTP/1.1 429 No\r\nRETRY-After:\r\n 17\r\ncontent-length: 0\r\n\r\n"))
    assert gateway.post().headers["retry-after"] == "17"


@pytest.mark.parametrize(
    ("coding", "compress"),
    [
        ("GZip", gzip.compress),
        ("gzip", lambda body: gzip.compress(body[:50]) + gzip.compress(body[50:])),
        ("deflate", zlib.compress),
        ("deflate", lambda body: zlib.compress(body, wbits=-15)),
        ("zstd", lambda body: zstd.compress(body[:50]) + zstd.compress(body[50:])),
    ],
    ids=["gzip", "gzip members", "deflate", "raw deflate", "zstd frames"],
)
def test_unrequested_compression_is_read(gateway, upstream, coding, compress):
    text = "応答" * 100_000
    body = compress(chat_stream(text))
    upstream.default = encoded(coding, body[:1], 0.01, body[1:])
    for _ in range(3):
        assert text_of(gateway.ask(stream=True)) == text


def test_a_compressed_token_is_forwarded_as_it_arrives(gateway, upstream):
    release, packer = threading.Event(), zlib.compressobj(wbits=31)
    first = packer.compress(sse(chunk("a"))) + packer.flush(zlib.Z_SYNC_FLUSH)
    rest = packer.compress(chat_stream("b")) + packer.flush()
    upstream.script(encoded("gzip", first, release, rest))
    with gateway.open_stream() as reply:  # the head goes out with the first token
        release.set()
        assert text_of(check_stream(reply.read())) == "ab"


def test_a_compressed_error_keeps_its_status(gateway, upstream):
    upstream.script(
        encoded("gzip", gzip.compress(b'{"error": {"message": "no such tool"}}'), status=400),
        encoded("br", b"\x0b\x00\x80a\x03", status=429),
    )
    assert "no such tool" in gateway.post().json()["error"]["message"]
    assert gateway.post().status_code == 429


class _HeadOnly(socketserver.BaseRequestHandler):
    """Reads a request's head, and leaves the rest to the test's `act`."""

    def handle(self):
        server, peer = self.server, self.request
        with contextlib.suppress(OSError):
            peer = server.tls.wrap_socket(peer, server_side=True) if server.tls else peer
            with peer, peer.makefile("rb") as reader:
                method, length = reader.readline(), parse_headers(reader)["content-length"]
                if method.startswith(b"POST"):
                    server.act(peer, lambda: reader.read(int(length)))


@pytest.fixture(scope="module")
def bare_servers(engine, tmp_path_factory):
    """A gateway whose model `chat` is on a plain socket, and `responses` on TLS; both Chat."""
    folder, authority = tmp_path_factory.mktemp("bare"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    servers, upstreams = [], {}
    for name, scheme, tls in (("chat", "http", None), ("responses", "https", context)):
        servers.append(server := socketserver.ThreadingTCPServer(("127.0.0.1", 0), _HeadOnly))
        server.daemon_threads, server.tls = True, tls
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        url = f"{scheme}://127.0.0.1:{server.server_address[1]}/v1"
        upstreams[name] = {"protocol": "chat", "base_url": url, "ca_file": "ca.pem"}
    config = merged(standard_config("http://127.0.0.1/v1"), {"upstreams": upstreams})
    config["upstreams"].pop("messages"), config["models"].pop("messages")
    gateway = Gateway(engine, folder, config).start()
    yield gateway, servers
    gateway.kill()
    for server in servers:
        server.shutdown()
        server.server_close()
    assert 'File "' not in gateway.output("stderr"), gateway.output("stderr")


@pytest.fixture
def post(bare_servers):
    """Posts to a server that does `act(socket, read_body)`, then holds the socket if told to."""
    (gateway, servers), over = bare_servers, threading.Event()

    def post(act, tls, hold=False, **fields):
        for server in servers:
            server.act = lambda *given: (act(*given), hold and over.wait(60))
        return gateway.post(model="responses" if tls else "chat", stream=True, **fields)

    yield post
    over.set()


@pytest.mark.parametrize("tls", [False, True])
def test_a_response_is_read_while_the_body_is_still_being_sent(post, tls):
    reply = post(lambda peer, _: peer.sendall(TOO_LARGE), tls, hold=True, input=LARGE)
    assert reply.status_code == 413 and "too long" in reply.text
    reply = post(lambda peer, _: peer.sendall(OK + SIZED), tls, hold=True, input=LARGE)
    assert text_of(check_stream(reply.content)) == "応答"


@pytest.mark.parametrize("tls", [False, True])
def test_an_early_head_does_not_stop_the_body(post, tls):
    def act(peer, read_body):
        peer.sendall(OK + LENGTH + b"connection: close\r\n\r\n")
        read_body()
        peer.sendall(BODY)

    assert text_of(check_stream(post(act, tls, input=LARGE).content)) == "応答"


@pytest.mark.parametrize("tls", [False, True])
@pytest.mark.parametrize("said", [TOO_LARGE, b""], ids=["413", "nothing"])
def test_a_reset_while_the_body_is_being_sent_is_explained(post, tls, said):
    def act(peer, _):
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        peer.sendall(said)
        peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    reply = post(act, tls, input=LARGE)
    # A reset can overtake the response before it.
    assert said and reply.status_code == 413 or "may be too large" in reply.text, reply.text


def test_close_notify_ends_a_response_though_the_socket_stays_open(post):
    def saying(response):
        def act(peer, read_body):
            read_body()
            peer.sendall(response)
            peer.unwrap()  # waits for the gateway's close

        return act

    unmarked = sse(chunk("a"), chunk({}, "stop"))
    reply = post(saying(OK + b"\r\n" + unmarked), tls=True, hold=True)
    assert check_stream(reply.content)["status"] == "completed"
    reply = post(saying(OK + LENGTH + b"\r\n"), tls=True, hold=True)
    assert reply.status_code == 502 and "closed" in reply.text


def test_an_address_that_never_answers_gives_way_to_the_next(start, tmp_path):
    code = """
import socket, uvloop
async def two_addresses(self, host, port, **options):
    hosts = ["127.0.0.1", "127.0.0.2"] if host in ("localhost", b"localhost") else [host]
    return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (host, port)) for host in hosts]
uvloop.Loop.getaddrinfo = two_addresses
"""
    # Once its backlog is full, a listener drops SYNs.
    with socket.create_server(("127.0.0.1", 0), backlog=0) as full:
        port = full.getsockname()[1]
        with socket.create_connection(("127.0.0.1", port)):
            upstream = Upstream(address=("127.0.0.2", port))
            gateway = start(
                environment=running_first(tmp_path, code),
                upstreams={"chat": {"base_url": f"http://localhost:{port}/v1"}},
            )
            assert text_of(gateway.ask()) == "Hello."
            upstream.stop()

"""TLS and proxies, on the native transport and on httpx."""

import select
import socket
import socketserver
import ssl
import threading

import httpx
import pytest
import trustme

from tests.support.checks import text_of
from tests.support.gateway import bearer, refusal
from tests.support.upstream import CLOSE, Say, Send, Upstream

HOST = "model.invalid"  # only the test's proxy knows where this is


@pytest.fixture(scope="module")
def pems(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("tls"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.issue_cert("127.0.0.1", HOST).private_key_and_cert_chain_pem.write_to_path(
        folder / "server.pem"
    )
    return str(folder / "ca.pem"), str(folder / "server.pem")


@pytest.fixture
def secure(pems):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pems[1])
    upstream = Upstream(context)
    yield upstream
    upstream.stop()


def test_a_certificate_must_be_trusted(start, secure, pems):
    gateway = start(
        upstreams={
            "chat": {"base_url": secure.url, "ca_file": pems[0]},
            "messages": {"base_url": secure.url},
        }
    )
    secure.default = Say("応答" * 300_000)
    for stream in (True, False):
        assert text_of(gateway.ask(input="x" * 3_000_000, stream=stream)) == secure.default.text
    reply = gateway.post(model="messages")
    assert refusal(reply)[0] == 502 and "certificate" in reply.text.lower()


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_system_authorities_and_an_https_proxy(start, secure, pems, scheme):
    heads = []

    class Tunnel(socketserver.BaseRequestHandler):
        def handle(self):
            heads.append(self.request.recv(4096).decode().lower())
            self.request.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
            with socket.create_connection(("127.0.0.1", secure.server_port)) as far:
                other = {far: self.request, self.request: far}
                while data := (ready := select.select(other, [], [])[0][0]).recv(65536):
                    other[ready].sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as proxy:
        proxy.daemon_threads = True
        if scheme == "https":
            proxy.socket = secure.socket.context.wrap_socket(proxy.socket, server_side=True)
        threading.Thread(target=proxy.serve_forever, args=(0.02,), daemon=True).start()
        address = f"{scheme}://me:p%40ss@127.0.0.1:{proxy.server_address[1]}"
        environment = {"HTTPS_PROXY": address, "https_proxy": address, "SSL_CERT_FILE": pems[0]}
        gateway = start(
            environment=environment, upstreams={"chat": {"base_url": f"https://{HOST}/v1"}}
        )
        secure.script(Send([CLOSE], None))
        gateway.post()  # whether it fails or is resent, the next request is served
        assert text_of(gateway.ask(stream=True)) == "Hello."
        proxy.shutdown()
    assert heads[0].startswith(f"connect {HOST}:443 ") and "basic bwu6cebzcw==" in heads[0]


def test_the_gateway_serves_tls(start, pems):
    gateway = start(server={"tls_cert": pems[1], "tls_key": pems[1]})
    url, trust = (
        f"https://127.0.0.1:{gateway.port}/v1/models",
        ssl.create_default_context(cafile=pems[0]),
    )
    assert httpx.get(url, headers=bearer("alice"), verify=trust, trust_env=False).status_code == 200


def test_extra_headers_query_and_body(start, upstream):
    extras = {"headers": {"X-Team": "a"}, "query": {"api-version": "1 2"}, "body": {"user": "ours"}}
    start(
        upstreams={
            "chat": extras | {"profile": "azure", "quirks": {"max_tokens_field": "max_tokens"}}
        }
    ).ask(user="theirs")
    assert upstream.path.endswith("?api-version=1+2") and upstream.headers["x-team"] == "a"
    assert upstream.headers["api-key"] and not upstream.headers["authorization"]
    assert (upstream.last["user"], upstream.last["max_tokens"]) == ("ours", 4096)

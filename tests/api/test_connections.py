"""Connections that are idle, refused or unread hold nothing that another caller needs."""

import contextlib
import http.client
import json
import os
import resource
import selectors
import signal
import socket
import ssl
import subprocess
import sys
import threading
import time

import httpx
import openai
import pytest

from tests.api.test_isolation import unfinished_body
from tests.support.gateway import bearer
from tests.support.processes import cpu_seconds, eventually, memory_mb, open_files, running_first
from tests.support.upstream import Say, Send
from tests.support.wire import chat_stream

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

FILE_LIMIT = 512
OPENINGS = {
    "silent": b"",
    "half a head": b"POST /v1/responses HTTP/1.1\r\nhost: h\r\n",
    "after a 401": b"GET /v1/models HTTP/1.1\r\nhost: h\r\nx-api-key: wrong\r\n\r\n",
    "a refused body": b"POST /v1/responses HTTP/1.1\r\nhost: h\r\ncontent-length: 9\r\n\r\n-",
    "after /readyz": b"GET /readyz HTTP/1.1\r\nhost: h\r\n\r\n",
    "with a key": b"GET /v1/models HTTP/1.1\r\nhost: h\r\nx-api-key: alice-secret\r\n\r\n",
    "HTTP/2": b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0",
}


def with_file_limit(folder, files=FILE_LIMIT):
    code = f"import resource; resource.setrlimit(resource.RLIMIT_NOFILE, ({files}, {files}))"
    return running_first(folder, code)


@contextlib.contextmanager
def idle_connections(port, opening, count=FILE_LIMIT + 100, pause=0.05):
    """Keeps `count` open, and renews those that the gateway closes."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    selector, stop = selectors.DefaultSelector(), threading.Event()

    def connect():
        connection = socket.create_connection(("127.0.0.1", port), timeout=10)
        with contextlib.suppress(ConnectionError):
            connection.sendall(opening)
        selector.register(connection, selectors.EVENT_READ)

    def renew():
        while not stop.wait(pause):
            for key, _ in selector.select(0):
                with contextlib.suppress(ConnectionError):
                    if key.fileobj.recv(1 << 16):
                        continue
                selector.unregister(key.fileobj).fileobj.close()
                connect()

    for _ in range(count):
        connect()
    renewer = threading.Thread(target=renew)
    renewer.start()
    try:
        yield
    finally:
        stop.set()
        renewer.join()
        for key in list(selector.get_map().values()):
            key.fileobj.close()
        selector.close()


def ask_afresh(url, **options):
    body = {"model": "chat", "input": "hi", "store": False}
    options |= {"headers": bearer("bob"), "trust_env": False, "timeout": 5}
    return httpx.post(f"{url}/v1/responses", json=body, **options).status_code


def test_idle_connections_leave_room_for_a_key(start, upstream, tmp_path):
    gateway = start(environment=with_file_limit(tmp_path))
    (worker,) = gateway.workers
    gateway.ask()
    release = threading.Event()
    upstream.script(Send([chat_stream("a")[:-14], release, chat_stream("a")[-14:]]))
    upstream.default = Send([chat_stream("a")], headers={"connection": "close"})
    kept_alive = http.client.HTTPConnection("127.0.0.1", gateway.port)
    with contextlib.closing(kept_alive), gateway.open_stream(key="root") as stream:
        for name, opening in OPENINGS.items():
            kept_alive.request("GET", "/v1/models", headers=bearer("bob"))
            assert kept_alive.getresponse().read()
            with idle_connections(gateway.port, opening):
                assert [ask_afresh(gateway.url) for _ in range(3)] == [200] * 3, name
        release.set()
        assert b"response.completed" in stream.read()
    assert cpu_seconds(worker) < 15 and memory_mb(worker, "VmHWM") < 200


def test_unfinished_tls_handshakes_leave_room_for_a_key(start, tmp_path):
    pem = str(tmp_path / "both.pem")
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=a"
    subprocess.run([*command.split(), "-keyout", pem, "-out", pem], check=True, capture_output=True)
    gateway = start(environment=with_file_limit(tmp_path), server={"tls_cert": pem, "tls_key": pem})
    (worker,) = gateway.workers
    url, trust = f"https://127.0.0.1:{gateway.port}", ssl._create_unverified_context()
    assert ask_afresh(url, verify=trust) == 200
    os.kill(worker, signal.SIGSTOP)  # so that they arrive at once, and take every descriptor
    with idle_connections(gateway.port, b"\x16\3\1\2\0\1"):
        os.kill(worker, signal.SIGCONT)
        assert ask_afresh(url, verify=trust) == 200


def test_every_client_reads_a_refusal_that_comes_before_its_body(start):
    gateway = start(keys={"alice": {"requests_per_minute": 1}})
    gateway.ask()
    large = "x" * 20_000_000
    assert gateway.post(input=large).status_code == 429
    assert gateway.upload("a.txt", large.encode()).status_code == 429
    with gateway.sdk() as sdk, pytest.raises(openai.RateLimitError):
        sdk.responses.create(model="chat", input=large)
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", gateway.port)) as connection:
        for key, size, status in (("wrong", 20_000_000, 401), ("bob", 70_000_000, 413)):
            connection.request("POST", "/v1/responses", bytes(size), bearer(key))
            reply = connection.getresponse()
            assert (reply.status, "error" in json.load(reply)) == (status, True)
    assert memory_mb(gateway.workers[0], "VmHWM") < 150


def test_a_refused_body_is_not_awaited_for_long(start):
    gateway = start(server={"body_timeout": 0.3})
    with unfinished_body(gateway, "/nowhere") as connection:
        assert connection.makefile("rb").read().startswith(b"HTTP/1.1 404")


def unread(port, path, key="alice", body=b""):
    """A connection that has sent a request, and has little room for the reply."""
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16 << 10)
    connection.settimeout(10)
    connection.connect(("127.0.0.1", port))
    head = f"{'POST' if body else 'GET'} {path} HTTP/1.1\r\nhost: h\r\nx-api-key: {key}-secret\r\n"
    connection.sendall(f"{head}content-length: {len(body)}\r\n\r\n".encode() + body)
    return connection


def is_reset(connection):
    return bool(connection.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR))


def large_replies(gateway, upstream, size):
    """The paths of a stored response and of a file."""
    upstream.script(Say("x" * size))
    stored, file = gateway.post().json(), gateway.upload("a.txt", b"x" * size).json()
    return f"/v1/responses/{stored['id']}", f"/v1/files/{file['id']}/content"


def test_a_client_that_stops_reading_is_disconnected(start, upstream):
    gateway = start(server={"body_timeout": 0.5}, upstreams={"chat": {"idle_timeout": 60}})
    paths = large_replies(gateway, upstream, 5_000_000)
    (worker,) = gateway.workers
    files = open_files(worker)
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(unread(gateway.port, path)) for path in paths * 3]
        for client in clients:
            eventually(lambda client=client: is_reset(client))
        eventually(lambda: open_files(worker) <= files + 8)  # the database's readers open late
        traces = gateway.http.get("/v1/traces").json()["data"]
        assert [trace["outcome"] for trace in traces].count("client_disconnected") == len(clients)


def test_the_end_of_a_reply_that_is_never_read_is_dropped_too(start, upstream):
    upstreams = {name: {"idle_timeout": 0.5} for name in ("chat", "messages", "responses")}
    gateway = start(server={"body_timeout": 0.5}, upstreams=upstreams)
    path, _ = large_replies(gateway, upstream, 400_000)  # the server's buffers take all of it
    (worker,) = gateway.workers
    gateway.http.get(path)
    with unread(gateway.port, path) as client:
        client.recv(1)
        files = open_files(worker)
        eventually(lambda: open_files(worker) < files)


def test_a_shutdown_does_not_wait_for_unread_output_or_half_a_head(start, upstream):
    gateway = start()
    paths = large_replies(gateway, upstream, 400_000) + large_replies(gateway, upstream, 3_000_000)
    with contextlib.ExitStack() as stack:
        partial = stack.enter_context(socket.create_connection(("127.0.0.1", gateway.port)))
        partial.sendall(OPENINGS["half a head"])
        for path in paths:
            stack.enter_context(unread(gateway.port, path)).recv(1)
        gateway.process.terminate()
        assert gateway.process.wait(20) == 0


def test_a_slow_reader_gets_all_of_a_reply_with_its_length(start, upstream):
    gateway = start(server={"body_timeout": 0.7})
    for path in large_replies(gateway, upstream, 2_500_000):
        with unread(gateway.port, path) as client:
            reply = http.client.HTTPResponse(client)
            reply.begin()
            size = 0
            while piece := reply.read(32 << 10):
                size += len(piece)
                time.sleep(0.015)
            assert size == int(reply.headers["content-length"]) >= 2_500_000


def test_signed_urls_take_slots_of_their_files_owner(start, upstream):
    gateway = start(server={"max_requests": 10, "public_url": "http://gateway"})
    file = gateway.upload("a.png", b"\x89PNG\r\n\x1a\n" + bytes(3_000_000)).json()
    gateway.ask({"role": "user", "content": [{"type": "input_image", "file_id": file["id"]}]})
    url = upstream.requests[-1]["messages"][0]["content"][0]["image_url"]["url"]
    with contextlib.ExitStack() as stack:
        path = url.removeprefix("http://gateway")
        clients = [stack.enter_context(unread(gateway.port, path, "no")) for _ in range(12)]
        assert {client.recv(12) for client in clients} == {b"HTTP/1.1 200", b"HTTP/1.1 503"}
        assert [gateway.post(key=key).status_code for key in ("alice", "bob")] == [503, 200]


def test_small_requests_count_towards_memory(start):
    gateway = start(server={"max_buffered_bytes": 12_000_000})
    with contextlib.ExitStack() as stack:
        for _ in range(160):
            stack.enter_context(unfinished_body(gateway, size=2))
        eventually(lambda: gateway.post().status_code == 503)
        assert gateway.post(key="bob").status_code == 200

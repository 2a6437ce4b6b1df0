"""What one key sends cannot cost the others their service."""

import contextlib
import gzip
import http.client
import socket

import httpx
import pytest

from respgate.server.tuning import raise_file_limit
from tests.support.gateway import bearer
from tests.support.processes import eventually
from tests.support.upstream import Say

PATHS = (
    *("/v1/responses", "/v1/responses/compact", "/v1/responses/input_tokens"),
    *("/v1/messages", "/v1/messages/count_tokens", "/v1/chat/completions"),
)


@contextlib.contextmanager
def unfinished_body(gateway, path="/v1/responses", size=999):
    """A request of alice's that sends its head and one byte."""
    head = f"POST {path} HTTP/1.1\r\nhost: h\r\ncontent-length: {size}\r\n"
    head += "content-type: multipart/form-data; boundary=b\r\n"
    head += f"authorization: {bearer('alice')['authorization']}\r\n\r\n-"
    with socket.create_connection(("127.0.0.1", gateway.port), timeout=10) as connection:
        connection.sendall(head.encode())
        yield connection


@pytest.mark.parametrize(
    "limit", [{"requests_per_minute": 1}, {"tokens_per_minute": 100}, {"monthly_budget": 0.0001}]
)
def test_a_key_at_its_limit_is_refused_before_its_body_arrives(start, upstream, limit):
    gateway = start(keys={"alice": limit})
    upstream.default = Say("a", tokens=1000)
    gateway.ask()
    for path in PATHS:
        with unfinished_body(gateway, path) as connection:
            assert connection.recv(12) == b"HTTP/1.1 429"


@pytest.mark.parametrize("size", [300_000, 20_000_000])
def test_a_client_that_writes_its_whole_body_first_still_reads_its_429(start, size):
    gateway = start(keys={"alice": {"requests_per_minute": 1}})
    gateway.ask()
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", gateway.port)) as connection:
        for _ in range(5):
            connection.request("POST", "/v1/responses", b" " * size, bearer("alice"))
            reply = connection.getresponse()
            assert (reply.status, b"requests a minute" in reply.read()) == (429, True)


def test_bad_bodies_count_as_requests(start):
    gateway = start(keys={"alice": {"requests_per_minute": 2}})
    bad = {"content": gzip.compress(b"["), "headers": {"content-encoding": "gzip"}}
    replies = [gateway.http.post("/v1/responses", **bad) for _ in range(3)]
    assert [reply.status_code for reply in replies] == [400, 400, 429]


def test_unfinished_bodies_count_as_open_streams(start):
    gateway = start(server={"max_requests": 3}, keys={"alice": {"open_streams": 1}})
    with unfinished_body(gateway):
        eventually(lambda: gateway.post().status_code == 429)
        with contextlib.ExitStack() as stack:
            for _ in range(5):
                assert stack.enter_context(unfinished_body(gateway)).recv(12) == b"HTTP/1.1 429"
            assert gateway.post(key="bob").status_code == 200
    eventually(lambda: gateway.post().status_code == 200)


def test_one_key_cannot_take_every_slot(start):
    gateway = start(server={"max_requests": 20})
    with contextlib.ExitStack() as stack:
        for path in (*PATHS, "/v1/files") * 4:
            stack.enter_context(unfinished_body(gateway, path))
        eventually(lambda: gateway.post().status_code == 503)
        assert gateway.post(key="bob").status_code == 200
    eventually(lambda: gateway.post().status_code == 200)


def test_a_thousand_stalled_bodies_hold_up_only_their_own_key(start):
    gateway = start()
    raise_file_limit()
    with contextlib.ExitStack() as stack:
        for _ in range(1600):
            stack.enter_context(unfinished_body(gateway))

        def is_held_up():
            with contextlib.suppress(httpx.ReadTimeout):
                gateway.http.post("/v1/responses", content=b"{}", timeout=1)
                return False
            return True

        eventually(is_held_up, 30)
        assert gateway.post(key="bob").status_code == 200
    assert gateway.post().status_code == 200


def test_uploads_reads_and_searches_count_as_requests(start):
    gateway = start(keys={"alice": {"requests_per_minute": 3}})
    stored, file = gateway.ask(), gateway.upload("a.txt", b"a").json()
    assert gateway.http.get("/v1/traces").status_code == 200
    response = f"/v1/responses/{stored['id']}"
    file = f"/v1/files/{file['id']}"
    for path in (response, f"{response}/input_items", "/v1/traces", "/v1/files", f"{file}/content"):
        assert gateway.http.get(path).status_code == 429
    assert gateway.upload("a.txt", b"a").status_code == 429
    # A key can still learn why, and free its storage.
    assert gateway.http.get(f"/v1/traces/{stored['id']}").status_code == 200
    assert [gateway.http.delete(path).status_code for path in (response, file)] == [200, 200]


def test_a_spent_budget_still_lets_a_key_read(start, upstream):
    gateway = start(keys={"alice": {"monthly_budget": 0.0001, "tokens_per_minute": 10}})
    upstream.default = Say("a", tokens=1000)
    stored = gateway.ask()
    assert gateway.post().status_code == 429
    assert gateway.http.get(f"/v1/responses/{stored['id']}").status_code == 200


def test_the_heaviest_key_loses_a_request_so_that_a_light_one_is_served(start):
    gateway = start(server={"max_buffered_bytes": 1_000_000})
    with unfinished_body(gateway, size=660_000) as heavy:
        eventually(lambda: gateway.post(input="x" * 600_000).status_code == 503)
        assert gateway.post(input="x" * 20_000, key="bob").status_code == 200
        assert heavy.recv(12) == b"HTTP/1.1 503"


def test_a_conversation_holds_ten_thousand_files(gateway, upstream):
    part = {"type": "input_file", "file_id": gateway.upload("a.txt", b"a").json()["id"]}
    reply = gateway.post({"role": "user", "content": [part] * 10_001})
    assert (reply.status_code, "10,000 files" in reply.text, upstream.requests) == (400, True, [])

import gzip
import json
import socket

import pytest

from respgate.api.body import zstd
from tests.support.gateway import bearer, refusal
from tests.support.processes import eventually
from tests.support.wire import say

GOOD = b'{"model": "chat", "input": "hi"}'
LIMIT = 64 << 20


def send(gateway, body, path="/v1/responses", **headers):
    return gateway.http.post(
        path, content=body, headers={k.replace("_", "-"): v for k, v in headers.items()}
    )


def nested(depth):
    return GOOD[:-1] + b', "x": ' + b"[" * (depth - 1) + b"]" * (depth - 1) + b"}"


@pytest.mark.parametrize("path", ["/v1/responses", "/v1/chat/completions"])
@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "not valid JSON"),
        (GOOD[:-1], "not valid JSON"),
        (GOOD + b"x", "not valid JSON"),
        (b"[]", "must be an object"),
        (GOOD.replace(b"hi", b"\xff"), "not valid UTF-8"),
        (GOOD.replace(b'"chat"', b"5"), "'model' must be a string"),
        (nested(129), "deeper than 128"),
        (nested(900_000), "deeper than 128"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_body_is_a_400_that_names_the_cause(gateway, path, body, cause):
    reply = send(gateway, body, path)
    assert refusal(reply)[0] == 400 and cause in reply.json()["error"]["message"]


def test_bodies_as_clients_really_send_them(gateway):
    assert send(gateway, nested(128)).status_code == 200
    assert send(gateway, b"\xef\xbb\xbf" + GOOD + b"\r\n").status_code == 200
    assert send(gateway, gzip.compress(GOOD), content_encoding="gzip").status_code == 200
    assert send(gateway, zstd.compress(GOOD), content_encoding="zstd").status_code == 200
    assert refusal(send(gateway, GOOD, content_encoding="gzip"))[:2] == (400, "invalid_encoding")
    assert refusal(send(gateway, GOOD, content_encoding="br"))[0] == 415


def test_a_large_body_arrives_whole(gateway, upstream):
    text = "応答" * 5_000_000
    body = json.dumps({"model": "chat", "input": text, "store": False}, ensure_ascii=False).encode()
    assert send(gateway, body).status_code == 200
    assert upstream.last["messages"] == [say("user", text)]


@pytest.mark.parametrize("compress", [gzip.compress, zstd.compress], ids=["gzip", "zstd"])
def test_a_bomb_is_refused(gateway, request, compress):
    encoding = request.node.callspec.id.rpartition("-")[2]
    assert (
        refusal(send(gateway, compress(bytes(LIMIT // 4)) * 64, content_encoding=encoding))[0]
        == 413
    )


def raw_request(gateway, head):
    connection = socket.create_connection(("127.0.0.1", gateway.port), timeout=10)
    lines = (
        "POST /v1/responses HTTP/1.1",
        "host: localhost",
        f"authorization: {bearer('alice')['authorization']}",
    )
    connection.sendall("\r\n".join((*lines, head, "\r\n")).encode())
    return connection


def test_an_oversized_body_is_refused_declared_or_not(gateway):
    with raw_request(gateway, f"content-length: {LIMIT + 1}") as connection:
        assert b" 413 " in connection.recv(100)
    with raw_request(gateway, "transfer-encoding: chunked") as connection:
        connection.sendall(b"%x\r\n%b\r\n" % (LIMIT + 1, bytes(LIMIT + 1)))
        assert b" 413 " in connection.recv(100)


def test_a_dripped_or_abandoned_body_is_let_go(start):
    gateway = start(server={"body_timeout": 0.5})
    with raw_request(gateway, "content-length: 100") as connection:
        connection.sendall(b"{")
        assert b" 408 " in connection.recv(100)
    raw_request(gateway, "content-length: 100").close()
    eventually(lambda: gateway.http.get("/v1/traces?status=499").json()["data"])

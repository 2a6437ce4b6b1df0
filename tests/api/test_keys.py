import re
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from respgate.app import _routes
from tests.support.gateway import bearer, merged, refusal
from tests.support.processes import eventually
from tests.support.upstream import HANG, Say, Send
from tests.support.wire import chunk, sse

CLOSE = {"connection": "close"}  # each request may then reach either worker
PUBLIC = (
    "/healthz",
    "/readyz",
    "/console",
    "/console/{name:path}",
    "/files/{id}/{expiry}/{signature}",
)


def test_every_endpoint_but_the_public_ones_needs_a_key(gateway):
    routes = [
        route for route in _routes() if hasattr(route, "methods") and route.path not in PUBLIC
    ]
    assert len(routes) > 15
    for route in routes:
        url, method = gateway.url + re.sub(r"\{.*?\}", "x", route.path), min(route.methods)
        for headers in ({}, bearer("wrong")):
            assert refusal(httpx.request(method, url, headers=headers, trust_env=False))[:2] == (
                401,
                "invalid_api_key",
            )
    for path in ("/metrics", "/console/overview"):
        assert refusal(gateway.http.get(path))[0] == 403


def test_with_no_keys_only_the_machines_own_user_is_served(start, prepare):
    gateway = start(keys=None)
    assert (
        gateway.post(
            headers={"origin": gateway.url, "host": f"127.0.0.1:{gateway.port}"}
        ).status_code
        == 200
    )
    assert refusal(gateway.post(headers={"host": "evil.example"}))[:2] == (403, "foreign_host")
    for origin in ("https://evil.example", "null", "http://localhost:1"):
        assert refusal(gateway.post(headers={"origin": origin}))[:2] == (403, "foreign_origin")
    refused = prepare(keys=None, server={"host": "0.0.0.0"}).cli("serve")
    assert refused.returncode == 1 and "no keys" in refused.stderr


def test_with_no_keys_a_proxied_request_is_not_local(start, upstream):
    gateway = start(keys=None)
    names = (
        *("Forwarded", "X-Forwarded-For", "X-Forwarded-Proto", "X-Forwarded-Anything", "Via"),
        *("X-Real-IP", "CF-Connecting-IP", "True-Client-IP", "Tailscale-User-Login"),
        "X-Envoy-External-Address",
    )
    for name in names:
        reply = gateway.post(headers={name: "127.0.0.1"})
        assert refusal(reply)[:2] == (403, "proxied_request")
        assert name.lower() in reply.text and "keys create" in reply.text
    proxied = {"x-forwarded-for": "203.0.113.7"}
    assert gateway.http.get("/v1/traces", headers=proxied).status_code == 403
    with pytest.raises(InvalidStatus, match="403"):
        connect(f"ws://127.0.0.1:{gateway.port}/v1/responses", additional_headers=proxied)
    assert not upstream.requests
    assert gateway.http.get("/healthz", headers=proxied).status_code == 200
    assert gateway.post(headers={"x-request-id": "1"}).status_code == 200
    secret = gateway.cli("keys", "create", "carol").stdout.strip()
    eventually(lambda: gateway.post(key=secret, headers=proxied).status_code == 200)


def test_a_keys_life_and_authentication_that_stays_on(start):
    gateway = start(keys=None)
    secret = gateway.cli(
        "keys", "create", "carol", "--model", "chat", "--open-streams", 3
    ).stdout.strip()
    eventually(lambda: gateway.post(key="wrong").status_code == 401)
    response = gateway.ask(key=secret)
    assert [
        model["id"]
        for model in gateway.http.get("/v1/models", headers=bearer(secret)).json()["data"]
    ] == ["chat"]
    assert refusal(gateway.post(key=secret, model="messages"))[1] == "model_not_found"
    listing = gateway.cli("keys", "list").stdout
    assert "carol" in listing and '"open_streams":3' in listing and secret not in listing
    assert not any(
        secret.encode() in path.read_bytes() for path in gateway.folder.glob("state/respgate.db*")
    )
    assert gateway.cli("keys", "create", "carol").returncode == 1
    assert gateway.cli("keys", "revoke", "carol").returncode == 0
    eventually(lambda: gateway.post(key=secret).status_code == 401)
    gateway.kill()
    assert gateway.start().post(key="wrong").status_code == 401
    rotated = gateway.cli("keys", "create", "carol").stdout.strip()
    assert gateway.ask(key=rotated, previous_response_id=response["id"])["status"] == "completed"


def test_removing_the_last_configured_key_does_not_open_the_gateway(start):
    gateway = start()
    gateway.configure(gateway.config | {"keys": None})
    gateway.process.send_signal(signal.SIGHUP)
    eventually(lambda: gateway.post().status_code == 401)


def test_a_limit_of_n_admits_n_across_two_workers(start):
    gateway = start(server={"workers": 2}, keys={"alice": {"requests_per_minute": 50}})
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda _: gateway.post(headers=CLOSE), range(120)))
    refused = [reply for reply in replies if reply.status_code != 200]
    assert len(refused) == 70 and {refusal(reply)[:2] for reply in refused} == {
        (429, "rate_limit_exceeded")
    }
    assert all(0 < int(reply.headers["retry-after"]) <= 60 for reply in refused)
    assert gateway.post(key="bob").status_code == 200


def test_tokens_budgets_and_open_streams(start, upstream):
    keys = {
        "alice": {"tokens_per_minute": 2500},
        "bob": {"monthly_budget": 0.0025},
        "root": {"open_streams": 2},
    }
    gateway = start(server={"workers": 2}, keys=keys)
    upstream.default = Say("a", tokens=1000)
    for key, code in (("alice", "rate_limit_exceeded"), ("bob", "insufficient_quota")):
        assert [gateway.post(key=key, headers=CLOSE).status_code for _ in range(3)] == [200] * 3
        assert refusal(gateway.post(key=key, headers=CLOSE))[:2] == (429, code)
    upstream.script(*[Send([sse(chunk("a")), HANG])] * 2)
    with gateway.open_stream("root"), gateway.open_stream("root"):
        assert refusal(gateway.post(key="root"))[0] == 429
    eventually(lambda: gateway.post(key="root").status_code == 200)


def test_a_budget_counts_what_was_spent_before_it_was_set(start, upstream):
    gateway = start()
    upstream.default = Say("a", tokens=1_000_000)
    assert gateway.trace(gateway.ask())["cost"] == 1.00007
    gateway.kill()
    gateway.configure(merged(gateway.config, {"keys": {"alice": {"monthly_budget": 1}}}))
    assert refusal(gateway.start().post())[1] == "insufficient_quota"


def test_with_no_keys_a_bare_nginx_proxy_is_not_local(start):
    gateway = start(keys=None)
    with socket.create_connection(("127.0.0.1", gateway.port)) as connection:
        connection.sendall(b"GET /v1/models HTTP/1.0\r\nHost: 127.0.0.1\r\n\r\n")
        assert connection.recv(4096).split()[1] == b"403"

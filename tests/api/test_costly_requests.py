"""A request's cost is linear, bounded and counted, however its JSON is shaped."""

import contextlib
import json
import socket

import pytest
from websockets.exceptions import ConnectionClosed

from respgate.api.body import zstd
from tests.api.test_websocket import open_socket
from tests.support import costly
from tests.support.costly import PATHS
from tests.support.gateway import bearer, refusal
from tests.support.processes import cpu_seconds, eventually, memory_mb


@pytest.fixture
def start_with_gemini(start, upstream):
    gemini = {"protocol": "chat", "base_url": upstream.url, "profile": "gemini"}
    model = {"routes": [{"upstream": "gemini", "model": "m"}]}
    return lambda **server: start(
        upstreams={"gemini": gemini}, models={"gemini": model}, server={"workers": 1, **server}
    )


@contextlib.contextmanager
def within(gateway, seconds, megabytes):
    """Caps the worker's CPU time, and how far its peak memory rises."""
    [worker] = gateway.workers
    cpu, memory = cpu_seconds(worker), memory_mb(worker)
    yield
    assert cpu_seconds(worker) - cpu < seconds
    assert memory_mb(worker, "VmHWM") - memory < megabytes


def send(gateway, body, client="responses", **headers):
    return gateway.http.post(PATHS[client], content=body, headers=headers)


def complaint(reply):
    assert reply.status_code == 400
    return reply.json()["error"]["message"]


@contextlib.contextmanager
def unread(gateway, body, headers=""):
    """A request of alice's, sent whole."""
    head = f"POST /v1/responses HTTP/1.1\r\nhost: h\r\ncontent-length: {len(body)}\r\n{headers}"
    head += f"authorization: {bearer('alice')['authorization']}\r\n\r\n"
    with socket.create_connection(("127.0.0.1", gateway.port), timeout=30) as connection:
        connection.sendall(head.encode() + body)
        yield connection


def test_schemas_that_multiply_are_sent_at_about_their_own_size(start_with_gemini, upstream):
    gateway = start_with_gemini()
    bodies = (
        *map(costly.wide_union, ("gemini", "messages")),
        costly.repeated_definition("gemini"),
        costly.repeated_definition("gemini", 200, copies=200),
        costly.nested_tuples("messages"),
    )
    with within(gateway, seconds=4, megabytes=150):
        for body in bodies:
            assert send(gateway, body).status_code == 200
            assert len(json.dumps(upstream.last)) < 3 * len(body) + 2_000_000


def test_a_schema_is_sent_the_same_from_the_cache(start_with_gemini, upstream):
    gateway, body = start_with_gemini(), costly.repeated_definition("gemini", 200, copies=20)
    first, second = (send(gateway, body) and upstream.last for _ in range(2))
    schemas = [tool["function"]["parameters"] for tool in first["tools"]]
    assert first == second and "$defs" not in schemas[0]
    assert len(schemas[-1]["$defs"]["a"]["anyOf"]) == 200  # past the allowance, and still whole


def test_a_huge_schema_is_refused_only_where_it_needs_repair(gateway):
    many = {"type": "object", "enum": [0] * 100_000}
    for schema in (many, {"type": "object", "description": "x" * (4 << 20)}):
        tools = [{"type": "function", "name": "f", "parameters": schema}]
        assert refusal(gateway.post(model="messages", tools=tools))[:2] == (400, "schema_too_large")
        assert gateway.post(tools=tools, store=False).status_code == 200


def test_a_long_name_is_refused(start):
    gateway = start(server={"workers": 1})
    with within(gateway, seconds=1, megabytes=50):
        too_long = send(gateway, costly.long_namespace("chat"))
    assert refusal(too_long) == (400, "string_above_max_length", "tools[0].name")
    assert send(gateway, costly.long_namespace("chat", 512, 2)).status_code == 200
    for name in ("model", "previous_response_id", "service_tier"):
        assert refusal(gateway.post(**{name: "é" * 257}))[1:] == ("string_above_max_length", name)


def test_compressed_values_are_refused_within_the_memory_limit(start):
    gateway = start(server={"workers": 1, "max_buffered_bytes": 200 << 20})
    body, header = zstd.compress(costly.many_values("chat")), "content-encoding: zstd\r\n"
    with within(gateway, seconds=5, megabytes=400), contextlib.ExitStack() as stack:
        connections = [stack.enter_context(unread(gateway, body, header)) for _ in range(12)]
        assert {each.recv(12)[-3:] for each in connections} <= {b"400", b"503"}
    alone = send(gateway, body, **{"content-encoding": "zstd"})
    assert refusal(alone)[:2] == (400, "too_many_values")


@pytest.mark.parametrize("client", PATHS)
def test_values_and_fields_are_limited(gateway, client):
    most = costly.many_values("messages" if client == "chat" else "chat", 999_900, client)
    assert send(gateway, most, client).status_code == 200
    too_many = send(gateway, costly.many_values("chat", 1_000_000, client), client)
    assert "more than 1000000 JSON values" in complaint(too_many)
    too_many = send(gateway, costly.many_fields("chat", 10_000, client), client)
    assert "more than 10000 top-level fields" in complaint(too_many)


def test_a_history_is_held_to_the_limit_on_values(gateway):
    item = {"role": "user", "content": "hi", "padding": [0] * 600_000}
    reply = gateway.post(item, previous_response_id=gateway.post(item).json()["id"])
    assert refusal(reply)[:2] == (400, "too_many_values")


def test_a_setting_of_another_protocol_is_limited(gateway):
    body = {"model": "chat", "messages": [], "thinking": {"type": "x" * (64 << 10)}}
    assert "'thinking' is longer" in complaint(gateway.http.post("/v1/messages", json=body))


@pytest.mark.parametrize("client", PATHS)
def test_values_count_against_the_memory_limit(start, client):
    gateway = start(server={"max_buffered_bytes": 5 << 20})
    assert send(gateway, costly.long_text("chat", 1 << 20, client), client).status_code == 200
    dense = send(gateway, costly.many_values("chat", 1 << 19, client), client)
    assert dense.status_code in (503, 529) and "max_buffered_bytes" in dense.text


@pytest.mark.parametrize("model", ["chat", "responses"])
def test_json_in_a_calls_arguments_is_not_built(start, upstream, model):
    gateway, body = start(server={"workers": 1}), costly.dense_arguments(model, 400_000)
    body = body.replace(b"0,0,", b"[],[],")
    with within(gateway, seconds=2, megabytes=20):
        reply = send(gateway, body)
    assert reply.status_code == 200 and not gateway.trace(reply)["repaired"]
    broken = send(gateway, body.replace(b"0]}", b"0]"))
    assert gateway.trace(broken)["repaired"] == ["bad_arguments"]


@pytest.mark.parametrize(
    "text", ["\n" * 2_000_000 + "\ud800.", "é" * 1_000_000], ids=["lone", "short"]
)
def test_escapes_take_no_memory_of_their_own(start, text):
    gateway = start(server={"workers": 1})
    with within(gateway, seconds=2, megabytes=50):
        body = json.dumps({"model": "chat", "input": text, "store": False})
        assert send(gateway, body).status_code == 200


def test_uploads_sent_inline_are_limited(gateway):
    def post(size, copies):
        file = gateway.upload("a.png", b"\x89PNG\r\n\x1a\n".ljust(size)).json()
        parts = [{"type": "input_image", "file_id": file["id"]}] * copies
        return gateway.post({"role": "user", "content": parts}, store=False)

    assert refusal(post((20 << 20) + 1, 1))[:2] == (400, "file_too_large")
    assert refusal(post(1 << 20, 46))[:2] == (400, "file_too_large")


def test_a_websocket_frame_is_limited(gateway):
    with open_socket(gateway) as connection, pytest.raises(ConnectionClosed):
        connection.send(" " * ((16 << 20) + 1))
        connection.recv(timeout=10)


def test_work_stops_when_its_client_leaves(start_with_gemini):
    gateway = start_with_gemini()
    # No schema this large is cached, so each request takes seconds.
    body = costly.repeated_definition("gemini", 1)
    tool = json.loads(body)["tools"][0]
    tool["parameters"]["$defs"]["a"]["anyOf"] = [{}] * 90_000
    tools = [tool | {"name": f"f{n}"} for n in range(10)]
    body = json.dumps({"model": "gemini", "input": "hi", "tools": tools}).encode()
    with contextlib.ExitStack() as stack:
        for _ in range(3):
            stack.enter_context(unread(gateway, body))
        small = zstd.compress(costly.long_text("chat", 100))
        headers = bearer("bob") | {"content-encoding": "zstd"}
        assert send(gateway, small, **headers).status_code == 200
    with within(gateway, seconds=2, megabytes=1000):
        eventually(lambda: len(gateway.http.get("/v1/traces?status=499").json()["data"]) == 3)

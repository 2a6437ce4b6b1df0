"""What WebSockets may hold: slots, memory and time."""

import contextlib
import json
import socket as sockets
import sys
from pathlib import Path

import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from respgate.api.lanes import evident_lane
from tests.api.test_websocket import open_socket, turn
from tests.support.gateway import bearer
from tests.support.processes import cpu_seconds, eventually, memory_mb, running_first
from tests.support.upstream import HANG, Say, Send
from tests.support.wire import chat_stream, chunk, sse

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def create(**fields):
    body = {"type": "response.create", "model": "chat", "input": "hi", "store": False}
    return json.dumps(body | fields)


def refusal_to_open(gateway):
    try:
        with open_socket(gateway):
            return None
    except InvalidStatus as refused:
        return refused.response.status_code


def raw_socket(gateway):
    """An upgraded connection that reads nothing by itself."""
    connection = sockets.socket()
    connection.setsockopt(sockets.SOL_SOCKET, sockets.SO_RCVBUF, 16 << 10)
    connection.settimeout(10)
    connection.connect(("127.0.0.1", gateway.port))
    connection.sendall(
        b"GET /v1/responses HTTP/1.1\r\nhost: h\r\nx-api-key: alice-secret\r\n"
        b"connection: upgrade\r\nupgrade: websocket\r\nsec-websocket-version: 13\r\n"
        b"sec-websocket-key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"
    )
    assert connection.recv(4096).startswith(b"HTTP/1.1 101")
    return connection


def is_held(peer):
    """Whether a process has a connection open to this port: only then has it an inode."""
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
    return any(row[2].endswith(peer) and row[9] != "0" for row in rows)


def frame(payload, is_final=True):
    return bytes([0x80 * is_final | 1, 0xFF]) + len(payload).to_bytes(8) + bytes(4) + payload


def test_sockets_take_slots_and_their_requests_take_no_more(start):
    gateway = start(server={"max_requests": 10})
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(open_socket(gateway)) for _ in range(8)]
        assert refusal_to_open(gateway) == 503
        assert turn(held[0])["status"] == "completed"
        assert gateway.post(key="bob").status_code == 200
    eventually(lambda: not refusal_to_open(gateway))


def test_open_streams_bounds_sockets_and_a_handshake_is_no_request(start):
    gateway = start(keys={"alice": {"open_streams": 1, "requests_per_minute": 1}})
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(open_socket(gateway)) for _ in range(4)]
        assert refusal_to_open(gateway) == 429
        assert turn(held[0])["status"] == "completed"
    eventually(lambda: not refusal_to_open(gateway))


def test_a_key_at_its_limit_is_refused_on_its_lane_without_decoding(start):
    gateway = start(keys={"alice": {"requests_per_minute": 1}})
    with open_socket(gateway) as socket:
        turn(socket)
        for message, lane in (
            (create(stream_id="a"), "a"),
            (create(input="x" * 2_000_000, stream_id="b"), "b"),
            (create(input="x" * 2_000_000, stream_id=7), None),  # a 400, if it were decoded
        ):
            socket.send(message)
            event = json.loads(socket.recv(10))
            assert (event["status"], event.get("stream_id")) == (429, lane)


def test_only_a_top_level_lane_is_evident():
    large, nested = {"input": "x" * 50_000}, {"metadata": {"a": "b", "stream_id": "no"}}
    for message, lane in (
        ({"model": "m", "store": False, "stream_id": 'a"'} | large, 'a"'),
        (large | {"stream_id": "é", "top_p": 0.5}, "é"),
        (nested | large, None),
        (large | nested, None),
        (large | {"user": ',"stream_id":"no'}, None),
    ):
        assert evident_lane(json.dumps(message).encode()) == lane


@on_linux
def test_idle_sockets_give_up_what_they_remember(start, upstream):
    gateway = start(server={"max_buffered_bytes": 64_000_000})
    (worker,) = gateway.workers
    idle = memory_mb(worker)
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(open_socket(gateway)) for _ in range(48)]
        ids = [turn(socket, input="x" * 3_000_000, generate=False)["id"] for socket in held]
        assert gateway.post(key="bob").status_code == 200
        outcomes = set()
        for socket, name in zip(held[::-1], ids[::-1], strict=True):
            try:
                result = turn(socket, previous_response_id=name, generate=False)
                outcomes.add(result if isinstance(result, str) else result["status"])
            except ConnectionClosed as closed:
                outcomes.add(closed.rcvd.code)
    assert {"completed"} < outcomes <= {"completed", "previous_response_not_found", 1013}
    assert memory_mb(worker, "VmHWM") - idle < 128 and cpu_seconds(worker) < 15


@on_linux
def test_messages_that_never_end_count_towards_memory(start):
    gateway = start(server={"max_buffered_bytes": 40_000_000})
    (worker,) = gateway.workers
    idle = memory_mb(worker)
    with contextlib.ExitStack() as stack:
        for _ in range(20):
            with contextlib.suppress(ConnectionError):
                stack.enter_context(raw_socket(gateway)).sendall(frame(bytes(9 << 20))[:-1])
        eventually(lambda: memory_mb(worker) - idle < 80)
        assert gateway.post(key="bob").status_code == 200


def test_large_events_arrive_whole_and_in_order(gateway, upstream):
    text = "é" * 400_000
    upstream.script(Say(text))
    url = f"ws://127.0.0.1:{gateway.port}/v1/responses"
    with connect(url, additional_headers=bearer("alice"), proxy=None, max_size=None) as socket:
        assert turn(socket, stream_id="a")["output"][0]["content"][0]["text"] == text


@on_linux
def test_a_socket_that_stops_reading_is_disconnected(start, upstream):
    gateway = start(server={"body_timeout": 0.5}, upstreams={"chat": {"idle_timeout": 0.5}})
    upstream.script(Send([sse(chunk("x" * 2_000_000)), HANG]))
    with raw_socket(gateway) as events, raw_socket(gateway) as errors:
        peers = [f":{each.getsockname()[1]:04X}" for each in (events, errors)]
        assert all(map(is_held, peers))
        events.sendall(frame(create().encode()))
        errors.sendall(frame(create(model=7, stream_id="x" * 250).encode()) * 1000)
        eventually(lambda: not any(map(is_held, peers)))
        gateway.process.terminate()
        assert gateway.process.wait(10) == 0


def test_a_socket_closes_at_its_time_limit_even_if_it_pipelines(start, upstream, tmp_path):
    code = "import respgate.api.websocket as module; module._LIFETIME = 0.5"
    gateway = start(environment=running_first(tmp_path, code))
    upstream.default = Send([0.2, chat_stream("a")])
    with open_socket(gateway) as idle, open_socket(gateway) as busy:
        for _ in range(10):
            busy.send(create())
        for socket in (busy, idle):
            last = json.loads([*socket][-1])
            assert last["error"]["code"] == "websocket_connection_limit_reached"
    assert 0 < len(upstream.requests) < 5

"""What a balancer sees of a node that stops. The engines share all of it, so one is enough."""

import contextlib
import json
import os
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from respgate.config_file import parse_config
from respgate.errors import ConfigError
from tests.api.test_websocket import open_socket, turn
from tests.support import background
from tests.support.checks import text_of
from tests.support.codec import ENGINES
from tests.support.processes import eventually, is_listening

LONG = {"drain_delay": 250}  # a test that waited for it would time out
BODY = json.dumps({"model": "chat", "input": "hi"}).encode()
REQUEST = (
    b"POST /v1/responses HTTP/1.1\r\nhost: h\r\nauthorization: Bearer alice-secret\r\n"
    b"content-length: %d\r\n\r\n%b" % (len(BODY), BODY)
)


@pytest.fixture(scope="module")
def engine():
    return "rust" if "rust" in ENGINES else "python"


def readiness(gateway):
    return httpx.get(f"{gateway.url}/readyz", trust_env=False, timeout=30)


def status_line(client):
    with client, client.makefile("rb") as reply:
        return reply.readline().strip()


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_everything_is_served_during_the_delay_until_ctrl_c(start, upstream, send):
    gateway = start(server=LONG)
    assert "connection" not in gateway.post().headers
    send(gateway.process.pid, signal.SIGTERM)
    eventually(lambda: readiness(gateway).status_code == 503)
    assert readiness(gateway).json()["running"] is False
    for stream in (False, True):
        reply = gateway.post(stream=stream)
        assert reply.status_code == 200 and reply.headers["connection"] == "close"
    with open_socket(gateway) as websocket:
        assert turn(websocket)["status"] == "completed"
    release = background.hold(upstream)
    name = background.create(gateway)
    os.killpg(gateway.process.pid, signal.SIGINT)
    release.set()
    assert gateway.process.wait(30) == 0
    assert text_of(background.poll(gateway.start(), name).json()) == "ab"


def test_one_probe_makes_every_worker_outlast_haproxys_checks(start):
    gateway = start(server={"workers": 2})
    eventually(lambda: len(gateway.workers) == 2)
    assert readiness(gateway).status_code == 200
    asked = time.monotonic()
    gateway.process.terminate()
    eventually(lambda: len(gateway.workers) < 2, 60)
    assert time.monotonic() - asked > 3 * 2 and gateway.process.wait(30) == 0

    gateway.start().ask()  # the probes of its last run do not count
    gateway.process.terminate()
    eventually(lambda: not is_listening(gateway.port), 7)


def test_sigint_does_not_wait(start):
    gateway = start(server=LONG)
    readiness(gateway)
    gateway.process.send_signal(signal.SIGINT)
    assert gateway.process.wait(30) == 0


def test_queued_and_silent_connections_are_served_after_new_ones_are_refused(start):
    gateway = start()
    gateway.ask()
    [worker], address = gateway.workers, ("127.0.0.1", gateway.port)
    os.kill(worker, signal.SIGSTOP)
    silent, *queued = (socket.create_connection(address, 30) for _ in range(20))
    for client in queued:
        client.sendall(REQUEST)
    gateway.process.terminate()
    os.kill(worker, signal.SIGCONT)
    eventually(lambda: not is_listening(gateway.port))
    silent.sendall(REQUEST)
    assert {status_line(client) for client in (silent, *queued)} == {b"HTTP/1.1 200 OK"}
    assert gateway.process.wait(30) == 0


def test_a_connection_is_either_refused_or_answered(start):
    gateway, answers = start(server={"workers": 2}), []

    def connect_until_refused(_):
        with contextlib.suppress(ConnectionRefusedError):
            while True:
                client = socket.create_connection(("127.0.0.1", gateway.port), 30)
                client.sendall(b"GET /healthz HTTP/1.1\r\nhost: h\r\n\r\n")
                answers.append(status_line(client))

    with ThreadPoolExecutor(8) as pool:
        clients = pool.map(connect_until_refused, range(8))
        try:
            eventually(lambda: len(answers) > 200, 60)
        finally:
            gateway.process.terminate()
        list(clients)
    assert set(answers) == {b"HTTP/1.1 200 OK"} and gateway.process.wait(30) == 0


def test_the_delay_must_leave_time_to_drain(tmp_path):
    document = {
        "upstreams": {"a": {"protocol": "chat", "base_url": "http://127.0.0.1:1"}},
        "server": {"drain_delay": 20, "drain_timeout": 30},
    }
    with pytest.raises(ConfigError, match="server: drain_delay may be at most half"):
        parse_config(document, tmp_path)

"""Nodes behind a balancer, through restarts and outages."""

import itertools
import os
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.support.checks import check_stream
from tests.support.gateway import bearer
from tests.support.processes import ROOT, Service, eventually, free_port, process_tree
from tests.support.services import new_cluster, start_on
from tests.support.upstream import Say, Send
from tests.support.wire import chat_stream

pytestmark = [pytest.mark.services, pytest.mark.timeout(300)]
MAIN = """daemon off; master_process off; pid nginx.pid; error_log error.log; events {}
http { access_log off; client_body_temp_path tmp; proxy_temp_path tmp; include site.conf; }
"""
KINDS = ({}, {"stream": True}, {"store": False}, {"background": True, "stream": True})


def shipped_nginx(folder, nodes):
    """Only the addresses differ from deploy/nginx.conf, and how long a refusal is remembered."""
    site, port = (ROOT / "deploy/nginx.conf").read_text(), free_port()
    for number, node in enumerate(nodes, 1):
        site = site.replace(f"10.0.0.{number}:8000", f"127.0.0.1:{node.port} fail_timeout=1")
    assert "10.0.0." not in site and "listen 80;" in site
    (folder / "site.conf").write_text(site.replace("listen 80;", f"listen 127.0.0.1:{port};"))
    (folder / "nginx.conf").write_text(MAIN)
    return Service(port, ["nginx", "-p", folder, "-c", "nginx.conf"]).start()


def test_a_rolling_restart_under_load_fails_no_request_and_runs_none_twice(
    start, services, upstream, tmp_path
):
    environment, storage = new_cluster(services)
    nodes = [start(environment=environment, storage=storage) for _ in range(2)]
    nginx, numbers, done = shipped_nginx(tmp_path, nodes), itertools.count(), threading.Event()
    first, _, rest = chat_stream("Hel", "lo.").partition(b"\n\n")
    slow = Send([first + b"\n\n", 0.3, rest])
    upstream.default = lambda body: slow if body.get("stream") else Say("Hello.")
    answered = []

    def load(fields):
        url = f"http://127.0.0.1:{nginx.port}/v1/responses"
        with httpx.Client(headers=bearer("alice"), trust_env=False, timeout=60) as client:
            while not done.is_set():
                text = f"request {next(numbers)}"
                reply = client.post(url, json={"model": "chat", "input": text, **fields})
                assert reply.status_code == 200, (tmp_path / "error.log").read_text()
                response = check_stream(reply.content) if "stream" in fields else reply.json()
                assert response["status"] == "completed"
                answered.append(text)

    def wait_for_traffic(node):
        eventually(lambda: node.output().count("/v1/responses") > 20, 60)

    with ThreadPoolExecutor(2 * len(KINDS)) as pool:
        clients = pool.map(load, KINDS * 2)
        try:
            for node in nodes:
                for each in nodes:
                    wait_for_traffic(each)
                node.process.terminate()
                assert node.process.wait(60) == 0
                wait_for_traffic(node.start())
        finally:
            done.set()
            try:
                list(clients)
            finally:
                nginx.stop()
    assert Counter(body["messages"][0]["content"] for body in upstream.requests) == Counter(
        answered
    )
    assert "Connection refused" in (tmp_path / "error.log").read_text()

    def billed():
        rows = nodes[0].http.get("/v1/usage").json()["data"]
        return sum(row["requests"] for row in rows)

    eventually(lambda: billed() == len(answered), 60)


def test_a_service_that_hangs_leaves_the_node_ready_and_is_named(start, services):
    environment, storage = new_cluster(services)
    node = start(environment=environment, storage=storage)

    def down():
        began = time.monotonic()
        reply = node.http.get("/readyz")
        return reply.status_code, [k for k, up in reply.json().items() if not up], began

    for name, service in services.items():
        eventually(lambda: down()[:2] == (200, []), 90)
        processes = process_tree(service.process.pid)
        for pid in processes:
            os.kill(pid, signal.SIGSTOP)
        try:
            eventually(lambda name=name: down()[1] == [name], 60)
            probes = [(*down(), time.monotonic()) for _ in range(3)]
            assert all(status == 200 and name in names for status, names, *_ in probes)
            assert min(ended - began for *_, began, ended in probes) < 1
            assert node.post(store=False).status_code == 200
        finally:
            for pid in processes:
                os.kill(pid, signal.SIGCONT)


def test_a_node_that_has_never_reached_the_database_is_not_ready(start):
    reply = start_on(start, f"postgresql://test@127.0.0.1:{free_port()}/none").http.get("/readyz")
    assert reply.status_code == 503 and not (reply.json()["keys"] or reply.json()["database"])

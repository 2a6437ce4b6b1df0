"""Starts the servers on core 0, and the upstream and the load on core 1."""

import contextlib
import os
import random
import resource
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import httpx
import trustme

from benches.clients import HEADERS, PATHS
from benches.peers import PEERS
from benches.workloads import chat_stream, compact, prose, search_results
from tests.support.processes import ROOT, free_port, is_listening, process_tree

LOAD = ROOT / "target/release/respgate-load"
_NGINX = """daemon off; master_process off; pid {name}.pid; error_log stderr;
events {{ worker_connections 4096; }}
http {{ access_log off; client_max_body_size 0; client_body_buffer_size 4m;
  keepalive_requests 9999999; client_body_temp_path tmp; proxy_temp_path tmp;
  fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
  upstream model {{ server 127.0.0.1:{upstream}; keepalive 256; keepalive_requests 9999999; }}
  server {{ listen 127.0.0.1:{port} {tls};
    location / {{ proxy_pass http://model; proxy_http_version 1.1; proxy_set_header Connection "";
      proxy_buffering off; proxy_buffer_size 64k; proxy_buffers 4 64k; }} }} }}
"""
# Limits that are counted on every request and never reached.
_KEY = """[keys.bench]
key_env = "BENCH_KEY"
requests_per_minute = 1000000000
"""


class LoadResult(NamedTuple):
    """What the load generator prints: counts of replies, and latencies in microseconds."""

    good: int
    bad: int
    p50: int
    p99: int
    first_p50: int  # to a reply's first piece
    first_p99: int


class Server:
    """A running process that takes load: a gateway, a peer or the mock upstream."""

    def __init__(self, rig, name, port, process):
        self.rig, self.name, self.port, self.process = rig, name, port, process

    def cpu_seconds(self):
        """The CPU time that it and its child processes have used so far."""
        # The clock that clock_getcpuclockid(3) names: all of a process's threads, past and present.
        return sum(time.clock_gettime(~pid << 3 | 2) for pid in process_tree(self.process.pid))

    def post(self, body, path="responses"):
        """The response to one unstreamed request."""
        url, headers = (
            f"http://127.0.0.1:{self.port}/v1/{path}",
            {"authorization": "Bearer sk-bench"},
        )
        return (
            self.rig.http.post(url, json=body | {"stream": False}, headers=headers)
            .raise_for_status()
            .json()
        )

    def with_sealed_reasoning(self, request):
        """The request with a reasoning item from this gateway ahead of each call."""
        rng, items = random.Random(2), []
        for item in request["input"]:
            if item["type"] == "function_call":
                self.rig.script(chat_stream([{"reasoning_content": prose(rng, 500)}]))
                items.append(
                    self.post({"model": request["model"], "input": "hi", "store": False})["output"][
                        0
                    ]
                )
            items.append(item)
        return request | {"input": items}

    def with_stored_chain(self, request):
        """Stores the request's history, and returns a request that continues it."""
        self.rig.script(chat_stream([]))
        (opening, *later), previous = request["input"], None
        steps = [[opening], *(later[start : start + 2] for start in range(0, len(later), 2))]
        for items in steps[:-1]:
            previous = self.post(
                request | {"input": items, "store": True, "previous_response_id": previous}
            )["id"]
        return request | {"input": steps[-1], "previous_response_id": previous}

    def with_conversations(self, request):
        """A request for each of many conversations, since a turn locks one and makes it longer."""
        history, last = request["input"][:-2], request["input"][-2:]
        names = [self.post({}, "conversations")["id"] for _ in range(150)]
        for name in names:
            self.post(request | {"input": history, "conversation": name, "generate": False})
        return [request | {"input": last, "conversation": name} for name in names]

    def prepare(self, workload):
        """Writes the workload's request bodies to a file, and returns its path."""
        request = workload.request | {"model": workload.route}
        request = getattr(self, workload.setup)(request) if workload.setup else request
        path = self.rig.folder / f"{self.name}-{id(workload)}.json"
        bodies = request if isinstance(request, list) else [request]
        path.write_text("\n".join(map(compact, bodies)), "utf-8")
        return path

    def start_load(self, workload, body, seconds, rate=0):
        """Starts the load generator. A `rate` of 0 is as fast as replies come."""
        self.rig.script(workload.reply, workload.pause_ms)
        mode = "websocket" if workload.websocket else "http"
        only_forwards = self.name in ("nginx", "upstream")
        protocol = (
            workload.route if only_forwards or workload.client == "embeddings" else workload.client
        )
        command = (
            LOAD,
            mode,
            self.port,
            PATHS[workload.client],
            body,
            workload.connections,
            seconds,
            rate,
            workload.mark,
            "any" if workload.fails else protocol,
            *(f"{name}: {value}" for name, value in HEADERS[workload.client].items()),
        )
        return subprocess.Popen(["taskset", "-c", "1", *map(str, command)], stdout=subprocess.PIPE)

    def load(self, workload, body, seconds, rate=0):
        """Runs the load generator to its end."""
        printed, _ = self.start_load(workload, body, seconds, rate).communicate()
        return LoadResult(*map(int, printed.split()))


class Rig(contextlib.ExitStack):
    """The mock upstream and the servers under test, all stopped on exit."""

    def __enter__(self):
        subprocess.run(
            ["cargo", "build", "-q", "--release", "-p", "respgate-load"], cwd=ROOT, check=True
        )
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        os.sched_setaffinity(0, {1})
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.http = self.enter_context(httpx.Client(trust_env=False, timeout=120))
        port, self._tls_port = free_port(), free_port()
        self.upstream = self._start("upstream", 1, port, [LOAD, "upstream", port])
        self.url = f"http://127.0.0.1:{port}/v1"
        authority = trustme.CA()
        authority.cert_pem.write_to_path(self.folder / "ca.pem")
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
            self.folder / "tls.pem"
        )
        tls = "ssl; ssl_certificate tls.pem; ssl_certificate_key tls.pem; ssl_protocols TLSv1.3"
        self._nginx("tls", 1, self._tls_port, tls)
        return self

    def script(self, reply, pause_ms=0):
        """Sets what the upstream answers, and its pause between events."""
        self.http.put(f"http://127.0.0.1:{self.upstream.port}/{pause_ms}", content=reply)

    def second_upstream(self, reply):
        """Starts another mock upstream, which always gives this reply, and returns its URL."""
        port = free_port()
        self._start("second", 1, port, [LOAD, "upstream", port])
        self.http.put(f"http://127.0.0.1:{port}/0", content=reply)
        return f"http://127.0.0.1:{port}/v1"

    def _start(self, name, core, port, command, **environment):
        process = subprocess.Popen(
            ["taskset", "-c", str(core), *map(str, command)],
            cwd=self.folder,
            env=os.environ | environment,
            stdout=self.enter_context((self.folder / f"{name}.log").open("wb")),
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        self.callback(lambda: (os.killpg(process.pid, signal.SIGKILL), process.wait()))
        while True:
            assert process.poll() is None, (self.folder / f"{name}.log").read_text("utf-8")
            if is_listening(port):
                return Server(self, name, port, process)
            time.sleep(0.01)

    def _nginx(self, name, core, port, tls=""):
        path = self.folder / f"{name}.conf"
        path.write_text(_NGINX.format(name=name, upstream=self.upstream.port, port=port, tls=tls))
        return self._start(name, core, port, ["nginx", "-p", self.folder, "-c", path])

    def _respgate(self, name, port, searches):
        lines = [
            f'[server]\nport = {port}\ndata_dir = "{name}-{port}"',
            f"access_log = {compact(name != 'bare')}",
        ]
        for route in ("chat", "messages", "responses", "tls"):
            url = f"https://127.0.0.1:{self._tls_port}/v1" if route == "tls" else self.url
            protocol = "chat" if route == "tls" else route
            lines += [
                f'[upstreams.{route}]\nprotocol = "{protocol}"',
                f'base_url = "{url}"\nca_file = "ca.pem"',
                f'[models.{route}]\nroutes = [{{ upstream = "{route}", model = "m" }}]',
                "price = { input = 1, output = 2 }",
            ]
        if searches:
            url = self.second_upstream(search_results())
            lines += ['[tools.search]\nengine = "tavily"', f'base_url = "{url}"']
            lines.append('api_key_env = "BENCH_KEY"')
        if name != "bare":
            lines.append(_KEY)
        (self.folder / f"{name}.toml").write_text("\n".join(lines))
        program = [ROOT / "benches/bare.py"] if name == "bare" else ["-m", "respgate"]
        command = [sys.executable, *program, "serve", "--config", f"{name}.toml"]
        pure = str(int(name == "fallback"))
        return self._start(name, 0, port, command, BENCH_KEY="sk-bench", RESPGATE_PURE_PYTHON=pure)

    def start(self, name, searches=False):
        """Starts one of `benches.cpu.COLUMNS`, installing it first if it is a peer."""
        port = free_port()
        if name == "nginx":
            return self._nginx(name, 0, port)
        if name not in PEERS:
            return self._respgate(name, port, searches)
        launch = PEERS[name](self.folder, port, self.url)
        return self._start(name, 0, port, launch.command, **launch.environment)

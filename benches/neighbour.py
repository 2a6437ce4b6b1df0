"""A noisy neighbour: one key sends every costly input while another streams a token every 5 ms."""

import concurrent.futures
import contextlib
import functools
import gzip
import itertools
import json
import multiprocessing
import os
import re
import socket
import time
from collections import Counter

import httpx
from backports import zstd
from websockets.exceptions import WebSocketException
from websockets.sync.client import connect

from benches.workloads import MARK, chat_stream, tokens
from tests.support import costly, wire
from tests.support.gateway import Gateway, bearer, merged, standard_config
from tests.support.processes import memory_mb
from tests.support.upstream import Send, Upstream

_MB = 1_000_000


def _listen(url, stop, results):
    """The quiet key's streams, one after another. Reports (when, milliseconds) of each gap."""
    waits, openings, errors = [], [], 0
    request = {"model": "quiet", "input": "hi", "stream": True, "store": False}
    while not stop.is_set():
        with httpx.Client(headers=bearer("bob"), trust_env=False, verify=False) as client:
            times, received = [time.monotonic()], b""
            with (
                contextlib.suppress(httpx.HTTPError),
                client.stream("POST", url, json=request) as r,
            ):
                for piece in r.iter_raw():
                    times.append(time.monotonic())
                    received += piece
        errors += MARK.encode() not in received or b"response.failed" in received
        openings.append((times[:2][-1] - times.pop(0)) * 1000)  # a new connection's first token
        waits += ((after, (after - before) * 1000) for before, after in itertools.pairwise(times))
    results.put((waits, max(openings), errors))


class _UnreadingUpstream(Upstream):
    """Leaves the cores to the gateway, by neither checking nor keeping what it is sent."""

    def reset(self):
        super().reset()
        self.strict = False

    def next_reply(self, protocol, body):
        self.requests.clear()
        return super().next_reply(protocol, body)


class Neighbour:
    """The noisy key. Each of `steps` returns the statuses that it got."""

    def __init__(self, gateway, upstream):
        self.gateway, self.upstream = gateway, upstream
        self.http = httpx.Client(
            base_url=gateway.url,
            headers=bearer("alice"),
            trust_env=False,
            timeout=300,
            limits=httpx.Limits(max_connections=None),
        )

    def _at_once(self, times, method, path, body=None, **headers):
        def status(_):
            try:
                with self.http.stream(method, path, content=body, headers=headers) as reply:
                    for _ in reply.iter_raw():
                        pass
                    return reply.status_code
            except httpx.TransportError:
                return "closed"

        with concurrent.futures.ThreadPoolExecutor(times) as threads:
            return [*threads.map(status, range(times))]

    def post(self, body, times=2, client="responses", **headers):
        """Sends the body `times` at once."""
        return self._at_once(times, "POST", costly.PATHS[client], body, **headers)

    def _ask(self, times=1, **fields):
        return self.post(json.dumps({"model": "sink", "input": "hi"} | fields).encode(), times)

    def _stored(self, size):
        body = costly.long_text("sink", size).replace(b'"store":false', b'"store":true')
        return self.http.post("/v1/responses", content=body).json()["id"]

    @contextlib.contextmanager
    def _connections(self, count, data):
        """Each sends `data` and reads nothing."""
        with contextlib.ExitStack() as stack:
            for _ in range(count):
                opened = socket.create_connection(("127.0.0.1", self.gateway.port))
                with contextlib.suppress(OSError):
                    stack.enter_context(opened).sendall(data)
            yield

    def hold(self, count, data, seconds=2):
        """Opens connections that send `data`, and leaves after `seconds`."""
        with self._connections(count, data):
            time.sleep(seconds)
        return []

    def continue_history(self):
        return self._ask(40, previous_response_id=self._stored(60 * _MB), store=False)

    def list_items(self):
        return self._at_once(
            8, "GET", f"/v1/responses/{self._stored(60 * _MB)}/input_items?limit=1"
        )

    def name_files(self, data):
        files = [self.gateway.upload("a.txt", data * (15 * _MB // len(data))) for _ in range(3)]
        parts = [{"type": "input_file", "file_id": file.json()["id"]} for file in files]
        return self._ask(20, input=[{"role": "user", "content": parts}], store=False)

    def search(self):
        return self._at_once(100, "GET", "/v1/traces?metadata[a]=b")

    def _say(self, megabytes):
        piece = wire.sse(*[wire.chunk("word " * 200)] * 1000)
        self.upstream.default = Send([piece] * megabytes + [wire.chat_stream("end")])

    def long_reply(self, megabytes):
        self._say(megabytes)
        return self._ask(model="chat", stream=True, store=False)

    def unread_replies(self):
        self._say(20)
        return self.hold(30, _request(b'{"model":"chat","input":"hi","stream":true}'), 4)

    def sockets(self):
        body = costly.long_text("sink", 15 * _MB).decode()
        message, endings = '{"type":"response.create",' + body[1:], []
        url = f"ws://127.0.0.1:{self.gateway.port}/v1/responses"
        with contextlib.ExitStack() as stack, contextlib.suppress(WebSocketException, OSError):
            for _ in range(30):
                opened = connect(url, additional_headers=bearer("alice"), proxy=None)
                stack.enter_context(opened).send(message)
                kinds = (json.loads(event)["type"] for event in opened)
                endings.append(
                    next(k for k in kinds if k.endswith(("completed", "failed", "error")))
                )
        return endings

    def steps(self):
        """(name, function). Bodies are made before their step's time begins."""
        post, step = self.post, functools.partial
        yield "nothing", step(self.hold, 0, b"")
        for build in (costly.wide_union, costly.repeated_definition, costly.long_namespace):
            yield build.__name__, step(post, build("repairing"))
        yield "nested_tuples", step(post, costly.nested_tuples("claude"))
        yield "many_selectors", step(post, costly.many_selectors("sink"))
        for client, build in itertools.product(costly.PATHS, _OF_ANY_CLIENT):
            yield f"{build.__name__}, {client}", step(post, build("sink", client=client), 2, client)
        yield "200 bodies of 1 MB", step(post, costly.long_text("sink", _MB), 200)
        zeros = costly.many_values("sink")
        yield "zstd zeros", step(post, zstd.compress(zeros), 12, **{"content-encoding": "zstd"})
        yield "gzip zeros", step(post, gzip.compress(zeros), 12, **{"content-encoding": "gzip"})
        union = _request(costly.wide_union("repairing", 32_000))
        yield "schemas whose clients leave", step(self.hold, 6, union, 0.2)
        yield "60 MB of history", self.continue_history
        yield "input_items of 60 MB", self.list_items
        yield "45 MB of files", step(self.name_files, b"some words\n")
        yield "45 MB of control characters", step(self.name_files, b"a\x1b\x1b\x1b")
        yield "trace searches", self.search
        yield "unfinished bodies", step(self.hold, 9000, _request(b" " * 100)[:-1])
        yield "idle connections", step(self.hold, 9000, b"")
        yield "sockets that remember 15 MB", self.sockets
        yield "unread replies of 20 MB", self.unread_replies
        yield "a reply of 450 MB", step(self.long_reply, 450)


_OF_ANY_CLIENT = (
    *(costly.many_tools, costly.many_fields, costly.many_messages, costly.many_parts),
    *(costly.many_calls, costly.dense_arguments, costly.long_text, costly.large_image),
)


def _request(body):
    head = f"POST /v1/responses HTTP/1.1\r\nhost: h\r\ncontent-length: {len(body)}\r\n"
    return f"{head}authorization: {bearer('alice')['authorization']}\r\n\r\n".encode() + body


def _config(quiet_url, sink_url, scripted_url):
    upstreams = {
        "quiet": {"protocol": "chat", "base_url": quiet_url},
        "sink": {"protocol": "chat", "base_url": sink_url},
        "repairing": {"protocol": "chat", "base_url": sink_url, "profile": "gemini"},
        "claude": {"protocol": "messages", "base_url": sink_url},
    }
    models = {name: {"routes": [{"upstream": name}]} for name in upstreams}
    return merged(standard_config(scripted_url), {"upstreams": upstreams, "models": models})


def run(rig, engine, only=""):
    """Prints each step's longest gap, beside that of a stream straight from the upstream."""
    os.sched_setaffinity(0, range(os.cpu_count()))
    rig.script(chat_stream({"content": token} for token in tokens(200)), 5)
    sink, scripted = rig.second_upstream(chat_stream([{"content": "a"}])), _UnreadingUpstream()
    (folder := rig.folder / engine).mkdir()
    gateway = Gateway(engine, folder, _config(rig.url, sink, scripted.url)).start()
    rig.callback(gateway.kill)
    gateway.post(model="sink")
    processes = multiprocessing.get_context("spawn")
    stop, queues = processes.Event(), [processes.Queue() for _ in range(2)]
    for url, queue in zip((f"{gateway.url}/v1", rig.url), queues, strict=True):
        processes.Process(target=_listen, args=(f"{url}/responses", stop, queue)).start()
    time.sleep(2)
    os.nice(10)  # the noisy client would be on another machine
    periods = []
    try:
        for name, step in Neighbour(gateway, scripted).steps():
            if re.search(only, name):
                began, statuses = time.monotonic(), Counter(step())
                time.sleep(0.3)  # for what it leaves to be freed
                periods.append((name, began, time.monotonic(), dict(statuses)))
    finally:
        stop.set()
    (through, opening, errors), (direct, *_) = (queue.get() for queue in queues)
    for name, began, ended, statuses in periods:
        gaps = (
            max((g for at, g in w if began < at <= ended), default=0) for w in (through, direct)
        )
        print("{}: longest gap {:.0f} ms ({:.0f} direct);".format(name, *gaps), end=" ")
        print(f"{ended - began:.1f} s", statuses or "")
    longest, peak = max(gap for _, gap in through), memory_mb(gateway.workers[0], "VmHWM")
    print(f"{engine}: {errors} errors, longest gap {longest:.0f} ms,", end=" ")
    print(f"slowest first token {opening:.0f} ms, peak {peak:.0f} MB")

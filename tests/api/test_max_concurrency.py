"""An upstream's `max_concurrency`: its limit, the other routes, and the wait."""

import contextlib
import json
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from socket import create_connection

import httpx
import pytest

from tests.api.test_websocket import open_socket
from tests.support.checks import TERMINAL, check_order, check_stream, text_of
from tests.support.gateway import Gateway, bearer, merged, refusal, standard_config
from tests.support.processes import eventually
from tests.support.upstream import HANG, RESET, Say, Send, error
from tests.support.wire import chat_stream, chunk, sse

HELLO = {"model": "chat", "max_tokens": 9, "messages": [{"role": "user", "content": "hi"}]}


def limited(number=1, **settings):
    return {"chat": {"max_concurrency": number, **settings}}


@pytest.fixture(scope="module")
def shared(engine, shared_upstream, tmp_path_factory):
    """`chat`, `messages` and `responses` have one place each, and `cloud` has no limit."""
    upstreams = limited(first_byte_timeout=0.6) | {
        "messages": {"max_concurrency": 1},
        "responses": {"max_concurrency": 1, "queue_timeout": 0.3},
        "cloud": {"protocol": "chat", "base_url": shared_upstream.url},
    }
    models = {
        "cloud": {"routes": [{"upstream": "cloud"}]},
        "pair": {
            "routes": [{"upstream": "chat"}, {"upstream": "messages", "weight": 0}],
            "fallbacks": ["cloud"],
        },
        "flaky": {"routes": [{"upstream": "cloud"}], "fallbacks": ["chat"]},
        "impatient": {"routes": [{"upstream": "responses"}], "fallbacks": ["cloud"]},
    }
    changes = {
        "upstreams": upstreams,
        "models": models,
        "server": {"heartbeat": 0.2},
        "retries": {"rounds": 1, "deadline": 0.6, "cooldown": 0},
    }
    config = merged(standard_config(shared_upstream.url), changes)
    gateway = Gateway(engine, tmp_path_factory.mktemp("gateway"), config).start()
    yield gateway
    gateway.kill()
    assert 'File "' not in gateway.output("stderr")


@pytest.fixture
def gateway(shared, upstream):
    return shared


@pytest.fixture
def threads():
    with ThreadPoolExecutor(24) as pool:
        yield pool


@contextlib.contextmanager
def holding(gateway, upstream, threads, model="chat"):
    """Keeps one of the model's places taken."""
    release, before = threading.Event(), len(upstream.requests)
    if model == "chat":  # with its head at once, for the sake of `first_byte_timeout`
        upstream.script(Send([sse(chunk("a")), release, chat_stream("b")]))
    else:
        upstream.script(lambda _: release.wait(30) and Say("ab"))
    held = threads.submit(gateway.ask, model=model, stream=True)
    eventually(lambda: len(upstream.requests) > before)
    try:
        yield
    finally:
        release.set()
    assert text_of(held.result()) == "ab"


def metrics(gateway):
    return gateway.http.get("/metrics", headers=bearer("root")).text


def await_queue(gateway, length, name="chat"):
    line = f'respgate_queued_requests{{upstream="{name}"}} {length}.0'
    eventually(lambda: line in metrics(gateway))


def prompts(upstream):
    return [request["messages"][-1]["content"] for request in upstream.requests]


def on_new_connection(gateway, text, key="alice"):
    body = {"model": "chat", "input": text}
    return gateway.post(key=key, headers={"connection": "close"}, **body).status_code


def test_a_wait_is_recorded_and_counts_towards_no_time_out(gateway, upstream, threads):
    with holding(gateway, upstream, threads):
        upstream.script(error(500))
        waiting = threads.submit(gateway.ask)
        await_queue(gateway, 1)
        assert gateway.post(path="/v1/responses/input_tokens").status_code == 200
        time.sleep(0.7)
        assert len(upstream.requests) == 1
    trace = gateway.trace(waiting.result())
    failed, retried = trace["attempts"]
    assert trace["queued_ms"] >= failed["queued_ms"] > 700 > retried["queued_ms"]
    assert trace["overhead_ms"] < 600
    assert 'respgate_queue_seconds_count{model="chat"}' in metrics(gateway)


def test_other_routes_come_first_and_then_whichever_frees(gateway, upstream, threads):
    with holding(gateway, upstream, threads):
        trace = gateway.trace(gateway.ask(model="pair"))
        assert [attempt["upstream"] for attempt in trace["attempts"]] == ["messages"]
        assert [skip["reason"] for skip in trace["skipped"]] == ["upstream_busy"]
        with holding(gateway, upstream, threads, "messages"):
            waiting = threads.submit(gateway.ask, model="pair", stream=True)
            await_queue(gateway, 1, "messages")
            time.sleep(0.4)
        [attempt] = gateway.trace(waiting.result())["attempts"]
        assert attempt["upstream"] == "messages"
        await_queue(gateway, 0)


def test_a_failure_of_the_other_route_does_not_skip_the_wait(gateway, upstream, threads):
    with holding(gateway, upstream, threads):
        upstream.script(error(500))
        waiting = threads.submit(gateway.ask, model="pair")
        await_queue(gateway, 1)
    attempts = gateway.trace(waiting.result())["attempts"]
    assert [attempt["upstream"] for attempt in attempts] == ["messages", "chat"]


def test_a_wait_for_a_fallback_ends_when_the_model_has_cooled_down(gateway, upstream, threads):
    upstream.script(error(429, headers={"retry-after": "1"}))
    assert gateway.trace(gateway.ask(model="flaky"))["model"] == "chat"
    with holding(gateway, upstream, threads):
        assert gateway.trace(gateway.ask(model="flaky"))["model"] == "flaky"


def test_a_wait_that_runs_out_falls_back_or_is_refused(gateway, upstream, threads):
    with holding(gateway, upstream, threads, "responses"):
        trace = gateway.trace(gateway.ask(model="impatient"))
        assert trace["model"] == "cloud" and trace["queued_ms"] >= 290
        reply = gateway.post(model="responses")
        assert refusal(reply) == (503, "upstream_busy", None) and reply.headers["retry-after"]
        reply = gateway.http.post("/v1/messages", json=HELLO | {"model": "responses"})
        assert (reply.status_code, reply.json()["error"]["type"]) == (529, "overloaded_error")


def test_what_the_route_cannot_carry_is_refused_without_a_wait(gateway, upstream, threads):
    audio = {"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}}
    with holding(gateway, upstream, threads, "messages"):
        reply = gateway.post({"role": "user", "content": [audio]}, model="messages")
        assert reply.status_code == 400


@pytest.mark.parametrize(
    ("path", "body", "ending"),
    [
        ("/v1/responses", {"model": "chat", "input": "hi"}, b"response.completed"),
        ("/v1/messages", HELLO, b"message_stop"),
        ("/v1/chat/completions", HELLO, b"[DONE]"),
    ],
)
def test_a_waiting_stream_gets_heartbeats(gateway, upstream, threads, path, body, ending):
    with contextlib.ExitStack() as streams:
        with holding(gateway, upstream, threads):
            stream = gateway.http.stream("POST", path, json=body | {"stream": True})
            pieces = streams.enter_context(stream).iter_bytes()
            received = next(pieces) + next(pieces)
            assert len(upstream.requests) == 1
        received += b"".join(pieces)
    assert ending in received
    if path == "/v1/responses":
        assert text_of(check_stream(received)) == "Hello."


def test_a_waiting_websocket_gets_heartbeats(gateway, upstream, threads):
    with open_socket(gateway) as socket:
        with holding(gateway, upstream, threads):
            socket.send(json.dumps({"type": "response.create", "model": "chat", "input": "hi"}))
            events = [json.loads(socket.recv(10)) for _ in range(3)]
            assert len(upstream.requests) == 1
        while events[-1]["type"] not in TERMINAL:
            events.append(json.loads(socket.recv(10)))
    assert text_of(check_order(events)) == "Hello."


def test_a_client_that_leaves_is_never_sent(gateway, upstream, threads):
    with holding(gateway, upstream, threads):
        with gateway.open_stream(), open_socket(gateway) as socket:
            socket.send(json.dumps({"type": "response.create", "model": "chat", "input": "hi"}))
            await_queue(gateway, 2)
        await_queue(gateway, 0)
    gateway.ask({"role": "user", "content": "next"})
    assert prompts(upstream) == ["hi", "next"]


def test_an_abandoned_request_is_closed_before_the_next_is_sent(gateway, upstream, threads):
    upstream.script(Send([sse(chunk("a")), HANG]), lambda _: Say(f"{upstream.abandoned} closed"))
    with gateway.open_stream():
        waiting = threads.submit(gateway.ask)
        await_queue(gateway, 1)
    assert text_of(waiting.result()) == "1 closed"


def test_a_place_is_held_until_the_end_of_the_http_body(gateway, upstream, threads):
    ending = threading.Event()
    upstream.script(Send([chat_stream("a"), ending]))
    gateway.ask(stream=True)
    waiting = threads.submit(gateway.ask)
    await_queue(gateway, 1)
    ending.set()
    waiting.result()


def test_every_ending_frees_the_place(gateway, upstream):
    for reply in (error(400), Send([RESET], None), Send([HANG], None), Send([b"x", RESET])):
        upstream.script(reply)
        gateway.post()
    assert gateway.post(max_output_tokens=-1).status_code == 400
    compacting = [{"type": "compaction", "compact_threshold": 1000}]
    response = gateway.ask(input="word " * 3000, context_management=compacting)
    assert [item["type"] for item in response["output"]] == ["compaction", "message"]


def test_workers_share_the_places_and_keys_take_turns(start, upstream, threads):
    gateway = start(upstreams=limited(), server={"workers": 3})
    at_work, overlaps = threading.Lock(), []

    def alone(_):
        overlaps.append(at_work.locked())
        with at_work:
            time.sleep(0.01)
        return Say("Hello.")

    upstream.default = alone
    with holding(gateway, upstream, threads):
        sent = [threads.submit(on_new_connection, gateway, "alice") for _ in range(15)]
        await_queue(gateway, 15)
        sent += [threads.submit(on_new_connection, gateway, "bob", "bob") for _ in range(3)]
        await_queue(gateway, 18)
    assert [reply.result() for reply in sent] == [200] * 18
    assert not any(overlaps)
    assert prompts(upstream)[1:7] == ["bob", "alice"] * 3

    upstream.script(Send([sse(chunk("a")), HANG]))
    with gateway.open_stream():
        workers = gateway.workers
        for worker in workers:
            os.kill(worker, signal.SIGKILL)
    eventually(lambda: len({*gateway.workers} - {*workers}) == 3)
    eventually(lambda: _answers(gateway), 30)


def _answers(gateway):
    with contextlib.suppress(httpx.TransportError):
        return on_new_connection(gateway, "hi") == 200


def test_a_reload_counts_open_requests_and_a_shutdown_ends_the_wait(start, upstream, threads):
    gateway = start(server={"drain_timeout": 4})

    def reload(number):
        model = f"has-{number}"
        changes = {
            "upstreams": limited(number),
            "models": {model: {"routes": [{"upstream": "chat"}]}},
        }
        gateway.configure(merged(gateway.config, changes))
        gateway.process.send_signal(signal.SIGHUP)
        eventually(lambda: model in gateway.http.get("/v1/models").text)

    with holding(gateway, upstream, threads):
        reload(1)
        waiting = threads.submit(gateway.post)
        await_queue(gateway, 1)
        reload(2)
        assert waiting.result().status_code == 200
        with holding(gateway, upstream, threads):
            waiting = threads.submit(gateway.post)
            await_queue(gateway, 1)
            gateway.process.terminate()
            assert refusal(waiting.result()) == (503, "upstream_busy", None)
    assert gateway.process.wait(10) == 0


def test_a_full_queue_refuses_only_its_key_and_does_not_fall_back(gateway, upstream, threads):
    body = json.dumps({"model": "pair", "input": "hi"}).encode()
    head = b"POST /v1/responses HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer bob-secret\r\n"
    with holding(gateway, upstream, threads), holding(gateway, upstream, threads, "messages"):
        with contextlib.ExitStack() as clients:
            for _ in range(256):
                client = clients.enter_context(create_connection(("127.0.0.1", gateway.port)))
                client.sendall(head + b"content-length: %d\r\n\r\n%b" % (len(body), body))
            await_queue(gateway, 256)
            reply = gateway.post(model="pair", key="bob")
            assert refusal(reply) == (429, "queue_full", None) and reply.headers["retry-after"]
            waiting = threads.submit(gateway.ask, model="pair")
            await_queue(gateway, 257)
        await_queue(gateway, 1)
    assert waiting.result()["model"] == "pair"

import contextlib

import httpx
import pytest

from tests.support.checks import check_stream, events_of, text_of
from tests.support.gateway import PROTOCOLS, UPSTREAM_KEY, bearer, refusal
from tests.support.processes import eventually, free_port, memory_mb, open_files
from tests.support.upstream import CLOSE, HANG, RESET, Send, error
from tests.support.wire import chat_stream, chunk, sse

FIRST = sse(chunk("a"))
OVERFLOWS = (
    "This model's maximum context length is 8192 tokens.",
    "prompt is too long: 210000 tokens > 200000 maximum",
    "request (3031 tokens) exceeds the available context size (2048 tokens)",
    "The input token count (9) exceeds the maximum number of tokens allowed (8).",
    "Your input exceeds the context window of this model.",
)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("reply", "status", "code"),
    [
        (error(400, code="bad_thing"), 400, "bad_thing"),
        (error(401), 502, "upstream_denied"),
        (error(404), 404, "model_not_found"),
        (error(429, code="insufficient_quota"), 429, "insufficient_quota"),
        (error(500), 500, "server_error"),
        (error(529), 503, "server_error"),
        *((error(400, message), 400, "context_length_exceeded") for message in OVERFLOWS),
        (Send([], 307, {"location": "/v1/chat/completions"}), 502, "server_error"),
        (Send([b"<html>Bad gateway</html>"], 502), 502, "server_error"),
        (Send([b"<html>Sign in</html>"]), 502, "server_error"),
        (
            Send([sse(chunk(""), {"error": {"code": 429, "message": "slow"}})]),
            429,
            "rate_limit_exceeded",
        ),
        (Send([b"\x00garbage\r\n\r\n", CLOSE], None), 502, "upstream_unreachable"),
        (Send([sse(chunk("")), RESET]), 502, "upstream_unreachable"),
    ],
)
def test_an_early_failure_keeps_its_status(gateway, upstream, stream, reply, status, code):
    upstream.default = reply
    assert refusal(gateway.post(stream=stream))[:2] == (status, code)


def test_retry_after_is_kept_or_supplied(gateway, upstream):
    upstream.script(
        error(429, headers={"Retry-After": "17"}),
        error(503, headers={"retry-after-ms": "2500"}),
        error(429),
    )
    assert [gateway.post().headers["retry-after"] for _ in range(3)] == ["17", "3", "1"]


def test_no_secret_or_prompt_is_repeated(gateway, upstream):
    upstream.script(error(400, f"key {UPSTREAM_KEY} at /x?key=abc123 cannot say private-words"))
    reply = gateway.post(input="private-words")
    assert (
        UPSTREAM_KEY not in reply.text and "abc123" not in reply.text and "cannot say" in reply.text
    )
    trace = gateway.trace(reply)
    eventually(lambda: trace["id"] in gateway.output())
    metrics = gateway.http.get("/metrics", headers=bearer("root")).text
    recorded = f"{trace}{metrics}{gateway.output()}{gateway.output('stderr')}"
    assert not any(secret in recorded for secret in (UPSTREAM_KEY, "alice-secret", "private-words"))


@pytest.mark.parametrize(
    "rest",
    [
        [0.05, RESET],
        [CLOSE],
        [],
        [b"data: <html>\n\n"],
        [sse({"error": {"message": "x"}})],
        [b"x" * (1 << 20)] * 66,
    ],
    ids=["reset", "close", "early end", "garbage", "error", "endless line"],
)
def test_a_broken_stream_ends_in_one_failure(gateway, upstream, rest):
    upstream.script(Send([FIRST, *rest]))
    reply = gateway.post(stream=True)
    response = check_stream(reply.content)
    assert (response["status"], text_of(response)) == ("failed", "a")
    assert events_of(reply.content)[-2]["error"] == response["error"]
    assert gateway.trace(reply)["usage"]["estimated"]


def test_a_stream_that_lacks_only_its_end_is_whole(gateway, upstream):
    upstream.script(Send([FIRST, sse(chunk({}, "stop")), CLOSE]))
    assert gateway.ask(stream=True)["status"] == "completed"


def test_a_dripped_reply_arrives_whole(gateway, upstream):
    body = chat_stream("応答")
    whole = b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%b" % (len(body), body)
    upstream.script(
        Send([piece for n in range(len(whole)) for piece in (whole[n : n + 1], 0.001)], None)
    )
    assert text_of(gateway.ask(stream=True)) == "応答"


def test_silence_gets_heartbeats_and_then_a_time_out(start, upstream):
    gateway = start(
        server={"heartbeat": 0.2},
        upstreams={"chat": {"first_byte_timeout": 1.5, "idle_timeout": 1}},
    )
    upstream.script(
        Send([0.7, FIRST, 0.6, chat_stream("b")]), Send([FIRST, HANG]), Send([HANG], None)
    )
    reply = gateway.post(stream=True)
    kinds = [event["type"] for event in events_of(reply.content)]
    first = kinds.index("response.output_text.delta")
    assert (
        kinds[:first].count("response.in_progress") > 1 and "response.in_progress" in kinds[first:]
    )
    assert text_of(check_stream(reply.content)) == "ab"
    assert gateway.ask(stream=True)["error"]["code"] == "upstream_timeout"
    assert refusal(gateway.post())[:2] == (504, "upstream_timeout")
    eventually(lambda: upstream.abandoned == 2)


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_stops_the_upstream_and_is_billed(gateway, upstream, stream):
    upstream.script(Send([FIRST, HANG]))
    body, name = {"model": "chat", "input": "hi", "stream": stream}, f"leaver-{stream}"
    with contextlib.suppress(httpx.ReadTimeout):
        gateway.http.post("/v1/responses", json=body, timeout=0.3, headers={"x-request-id": name})
    eventually(lambda: upstream.abandoned)
    [trace] = eventually(lambda: gateway.http.get(f"/v1/traces?request_id={name}").json()["data"])
    assert (
        trace["outcome"] == "client_disconnected"
        and trace["cost"] > 0
        and trace["usage"]["estimated"]
    )


def test_a_client_that_never_reads_is_dropped(start, upstream):
    gateway = start(upstreams={"chat": {"idle_timeout": 0.5}})
    upstream.script(Send([sse(chunk("x" * 100_000))] * 3000))
    with gateway.open_stream(store=False):
        [trace] = eventually(lambda: gateway.http.get("/v1/traces").json()["data"])
    assert trace["outcome"] == "client_disconnected"
    assert trace["usage"]["output_tokens"] * 4 < 50_000_000  # the upstream was held back


@pytest.mark.parametrize("model", PROTOCOLS)
def test_connections_are_reused(gateway, upstream, model):
    for _ in range(20):
        gateway.ask(model=model, stream=True)
    assert upstream.accepted < 6


def test_a_connection_that_closes_as_it_is_reused_is_no_failure(gateway, upstream):
    gateway.ask()
    upstream.script(Send([CLOSE], None))
    assert len(gateway.trace(gateway.ask())["attempts"]) == 1
    upstream.drop_connections()
    assert gateway.ask()["status"] == "completed"


def test_starting_does_not_wait_for_an_upstream(start):
    gateway = start(upstreams={"chat": {"base_url": f"http://127.0.0.1:{free_port()}/v1"}})
    assert refusal(gateway.post())[:2] == (502, "upstream_unreachable")


def test_faults_leave_nothing_behind(start, upstream):
    gateway = start()
    gateway.trace(gateway.ask())
    before = open_files(gateway.workers[0])
    for reply in (
        Send([FIRST, RESET]),
        Send([RESET], None),
        Send([b"<html>"]),
        error(500),
        Send([FIRST, HANG]),
    ) * 20:
        upstream.default = reply
        with gateway.open_stream():
            pass
    eventually(
        lambda: (
            "respgate_open_requests 0.0"
            in gateway.http.get("/metrics", headers=bearer("root")).text
        )
    )
    eventually(lambda: open_files(gateway.workers[0]) < before + 15)


def test_failed_requests_do_not_keep_their_bodies(start, upstream):
    gateway, text = start(models={"chat": {"fallbacks": ["responses"]}}), "x" * 5_000_000

    def memory_after(rounds):
        for _ in range(rounds):
            upstream.reset()
            upstream.script(error(500), error(500), error(400), Send([FIRST, RESET]))
            for fields in ({}, {}, {"stream": True}, {"tools": [5]}, {"model": "nope"}):
                gateway.post(input=text, **fields)
        return memory_mb(gateway.workers[0])

    assert -memory_after(2) + memory_after(18) < 60


def test_requests_whose_clients_leave_do_not_keep_their_bodies(start, upstream):
    gateway, request = start(), {"model": "chat", "input": "x" * 10_000_000}
    upstream.default = Send([HANG])

    def memory_after(rounds):
        for _ in range(rounds):
            abandoned = upstream.abandoned
            with pytest.raises(httpx.TimeoutException):
                gateway.http.post("/v1/responses", json=request, timeout=httpx.Timeout(30, read=1))
            eventually(lambda before=abandoned: upstream.abandoned > before)
        return memory_mb(gateway.workers[0])

    assert -memory_after(2) + memory_after(7) < 50

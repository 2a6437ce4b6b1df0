"""`POST /v1/embeddings`."""

import base64
import json
import random
import struct

import pytest

from respgate.codec.placeholders import expanded
from respgate.gateway.clients.embeddings_reply import EmbeddingsReply
from respgate.telemetry.trace import Trace
from tests.support.gateway import bearer, refusal
from tests.support.processes import memory_mb
from tests.support.upstream import RESET, Send, error

USAGE = {"prompt_tokens": 1000, "total_tokens": 1000}


def listing(*vectors, **members):
    data = [{"object": "embedding", "index": n, "embedding": v} for n, v in enumerate(vectors)]
    return {"object": "list", "data": data, "model": "theirs", "usage": USAGE} | members


def packed(*numbers):
    return base64.b64encode(struct.pack(f"<{len(numbers)}f", *numbers)).decode()


def embed(gateway, key="alice", **fields):
    body = {"model": "chat", "input": "hi"} | fields
    return gateway.http.post("/v1/embeddings", json=body, headers=bearer(key))


@pytest.mark.parametrize("model", ["chat", "responses"])
def test_the_sdk_gets_vectors_under_the_public_name(gateway, upstream, model):
    upstream.script(listing(packed(0.5, -2), packed(1, 0.25)))
    reply = gateway.sdk().embeddings.with_raw_response.create(
        model=model, input=["a", "b"], dimensions=2, extra_body={"input_type": "query"}
    )
    made = reply.parse()
    assert [entry.embedding for entry in made.data] == [[0.5, -2], [1, 0.25]]
    assert (made.model, made.usage.prompt_tokens) == (model, 1000)
    assert upstream.path == "/v1/embeddings" and upstream.last == {
        "model": "m",
        "input": ["a", "b"],
        "dimensions": 2,
        "encoding_format": "base64",
        "input_type": "query",
    }
    trace = gateway.trace(reply)
    assert (trace["model"], trace["outcome"], trace["dropped"]) == (model, "completed", [])
    assert (trace["usage"]["output_tokens"], trace["cost"]) == (0, pytest.approx(0.001))


@pytest.mark.parametrize(
    ("given", "vectors", "tokens"),
    [("word " * 80, 1, 107), ([5, 6, 7], 1, 3), ([[5, 6], [7], [8, 9]], 3, 5)],
)
def test_a_missing_count_is_estimated(gateway, upstream, given, vectors, tokens):
    upstream.script(listing(*[[1]] * vectors, usage=None))
    reply = embed(gateway, input=given)
    assert upstream.last["input"] == given
    assert reply.json()["usage"] == {"prompt_tokens": tokens, "total_tokens": tokens}
    usage = gateway.trace(reply)["usage"]
    assert (usage["input_tokens"], usage["estimated"]) == (tokens, True)


def test_a_reported_cost_wins(gateway, upstream):
    upstream.script(listing([1], usage={"total_tokens": 9, "cost": 0.5}))
    trace = gateway.trace(embed(gateway))
    assert (trace["cost"], trace["usage"]["input_tokens"]) == (0.5, 9)


@pytest.mark.parametrize("vector", [[1, 2, 3], packed(1, 2, 3)])
def test_dimensions_that_the_upstream_ignores_are_named(gateway, upstream, vector):
    upstream.default = listing(vector)
    assert embed(gateway, dimensions=2).headers["x-gateway-dropped"] == "dimensions"
    assert "x-gateway-dropped" not in embed(gateway, dimensions=3).headers


def test_bad_requests_name_their_field(gateway, upstream):
    for given in (None, [], 5, {}, ["a", 1], [[1], "a"], [[]], [1.5], [["a"]], ["a"] * 16_385):
        assert refusal(embed(gateway, input=given))[::2] == (400, "input"), given
    assert refusal(embed(gateway, dimensions=0))[::2] == (400, "dimensions")
    assert refusal(embed(gateway, input=[1] * 1_000_000))[:2] == (400, "too_many_values")
    assert refusal(embed(gateway, model="messages")) == (400, "unsupported_model", "model")
    assert refusal(embed(gateway, model="other")) == (404, "model_not_found", "model")
    assert refusal(embed(gateway, key="wrong"))[0] == 401
    assert not upstream.requests


def read(body, inputs=1, step=1 << 16):
    reply = EmbeddingsReply("ours", inputs, 1, None, Trace("", 0, "POST", ""))
    for start in range(0, len(body), step):
        reply.feed(body[start : start + step], start + step >= len(body))
    return reply


def test_vectors_are_kept_byte_for_byte_however_they_arrive():
    vectors = (b"[\n  1.50E-07,\n  -0.10000000000000000001 ]", rb'"\/+AA\/w=="', b"[0]")
    entries = b",".join(b'{"object": "embedding", "embedding" :\n %b}' % v for v in vectors)
    body = b'\n {"id": "\\"embedding\\":[1]", "data": [%b], "model": "theirs"}' % entries
    for step in range(1, len(body) + 1):
        reply = read(body, 3, step)
        sent = expanded(reply.end(), reply.long_text)
        assert all(vector in sent for vector in vectors)
        found = json.loads(sent)
        assert (found["model"], found["id"]) == ("ours", '"embedding":[1]')
        assert [entry["index"] for entry in found["data"]] == [0, 1, 2]


@pytest.mark.parametrize(
    "body",
    [
        b"<html>",
        b"[]",
        b'{"choices": []}',
        b'{"data": [{"embedding": [1, 2',
        b'{"data": [{"embedding": [1]}]',
        *(json.dumps(listing(v)).encode() for v in (None, 0, [], "", ["a"], [[1], [2]])),
        *(json.dumps(listing(*[[1]] * count)).encode() for count in (0, 2)),
        pytest.param(b'{"data": [{"embedding": [' + b"1," * (3 << 20) + b"1]}]}", id="endless"),
    ],
)
def test_what_is_not_a_list_of_embeddings_is_a_failure(body):
    reply = read(body)
    assert reply.error and reply.outcome().status == "failed"


def test_failover_stays_within_the_model(start, upstream):
    routes = [
        {"upstream": "messages"},
        {"upstream": "chat", "model": "first"},
        {"upstream": "responses", "model": "second", "weight": 0},
    ]
    settings = {"body": {"chat_template_kwargs": {}, "provider": {"zdr": True}}}
    gateway = start(
        upstreams={"chat": settings | {"quirks": {"rejects": ["user"]}}},
        models={"vectors": {"routes": routes, "fallbacks": ["chat"]}},
        retries={"cooldown": 0},
    )
    upstream.script(listing([1]))
    reply = embed(gateway, model="vectors", user="u")
    assert upstream.last == {"model": "first", "input": "hi", "provider": {"zdr": True}}
    assert reply.headers["x-gateway-dropped"] == "user"
    cut = Send([b'{"data": [{"embedding": [1,', RESET])
    for fault in (error(500), error(404), {"choices": []}, cut, listing([1])):
        upstream.script(fault, listing([2], [3]))
        reply = embed(gateway, model="vectors", input=["a", "b"], user="u")
        assert reply.json()["data"][0]["embedding"] == [2] and upstream.last["model"] == "second"
        assert "x-gateway-dropped" not in reply.headers
    for fault, expected in (
        (error(500), (500, "server_error")),
        (error(501), (400, "unsupported_model")),
        ({"error": {"message": "Slow down", "code": 429}}, (429, "rate_limit_exceeded")),
    ):
        upstream.reset()
        upstream.default = fault
        assert refusal(embed(gateway, model="vectors"))[:2] == expected
        assert {request["model"] for request in upstream.requests} == {"first", "second"}


def test_a_keys_limits_apply(start, upstream):
    limits = {"alice": {"monthly_budget": 0.0015}, "bob": {"tokens_per_minute": 500}}
    gateway = start(keys=limits | {"root": {"models": ["responses"]}})
    upstream.default = listing([1])
    assert [embed(gateway).status_code for _ in range(3)] == [200, 200, 429]
    assert [embed(gateway, "bob").status_code for _ in range(2)] == [200, 429]
    assert refusal(embed(gateway, "root"))[:2] == (404, "model_not_found")


def test_a_large_reply_counts_once_against_the_memory_bound(start, upstream):
    gateway = start(server={"max_buffered_bytes": 48 << 20})
    rng = random.Random(0)
    vector = json.dumps([rng.uniform(-1, 1) for _ in range(3072)]).encode()
    entry = b'{"embedding":%b}' % vector

    def reply(body):
        return Send([0.3, b'{"data":[', entry, *[b"," + entry] * (len(body["input"]) - 1), b"]}"])

    upstream.default = reply
    [worker] = gateway.workers
    before = memory_mb(worker)
    for _ in range(3):
        served = embed(gateway, input=["a"] * 1100).content
        assert len(served) > 64 << 20 and served.count(vector) == 1100
    assert memory_mb(worker, "VmHWM") - before < 120
    assert refusal(embed(gateway, input=["a"] * 2048))[:2] == (503, "gateway_overloaded")

"""A failed request's trace says why, and holds none of the request's text."""

import base64
import json

import pytest
from websockets.sync.client import connect

from tests.support import diagnosis
from tests.support.diagnosis import CUT
from tests.support.gateway import UPSTREAM_KEY, bearer
from tests.support.processes import eventually, free_port
from tests.support.upstream import HANG, RESET, Say, Send, error
from tests.support.wire import PNG, chat_stream, chunk, sse

PRIVATE = "Globex 買収 closes\non Friday"
MESSAGES = {"messages": [{"role": "user", "content": PRIVATE}], "max_tokens": 9000}
BODIES = {
    "/v1/responses": {"input": PRIVATE},
    "/v1/responses/compact": {"input": PRIVATE},
    "/v1/responses/input_tokens": {"input": PRIVATE, "model": "messages"},
    "/v1/embeddings": {"input": PRIVATE},
    "/v1/chat/completions": MESSAGES,
    "/v1/messages": MESSAGES,
    "/v1/messages/count_tokens": MESSAGES | {"model": "messages"},
}
ECHO = f"max_tokens is too large: 9000, for {PRIVATE!a} and {UPSTREAM_KEY}"
KEPT = "max_tokens is too large: 9000, for '[redacted]' and [redacted]"
LATE = Send([sse(chunk("Half"), {"error": {"message": f"Engine died: {PRIVATE!r}"}})])
LATE_KEPT = "Engine died: '[redacted]'"


@pytest.mark.parametrize("path", BODIES)
def test_an_upstreams_refusal_on_each_endpoint(gateway, upstream, path):
    upstream.strict = False
    upstream.script(error(400, ECHO, {"x-request-id": "req_1"}, param="max_tokens"))
    reply = gateway.http.post(path, json={"model": "chat", **BODIES[path]})
    assert "Globex" in reply.text
    trace = gateway.trace(reply)
    assert trace["outcome"] == "invalid_request"
    assert trace["error"] == {"message": KEPT, "param": "max_tokens"}
    attempts = [(a["status"], a["request_id"], a["message"]) for a in trace["attempts"]]
    assert attempts == [(400, "req_1", KEPT)] * ("tokens" not in path)


@pytest.mark.parametrize("padding", [0, 20_000], ids=["kept body", "dropped body"])
@pytest.mark.parametrize("client", ["responses", "chat", "messages", "background", "socket"])
def test_an_error_inside_a_stream(gateway, upstream, client, padding):
    upstream.script(LATE)
    prompt, body = PRIVATE + " " * padding, {"model": "chat", "stream": True}
    if client == "socket":
        url = gateway.url.replace("http", "ws") + "/v1/responses"
        with connect(url, additional_headers=bearer("alice"), proxy=None) as socket:
            socket.send(json.dumps(body | {"type": "response.create", "input": prompt}))
            source = next(e for e in map(json.loads, socket) if e["type"] == "response.failed")
        source = source["response"]
    elif client in ("chat", "messages"):
        path = "/v1/messages" if client == "messages" else "/v1/chat/completions"
        messages = [{"role": "user", "content": prompt}]
        source = gateway.http.post(path, json=body | MESSAGES | {"messages": messages})
    else:
        source = gateway.post(input=prompt, stream=True, background=client == "background")
    trace = gateway.trace(source)
    assert (trace["outcome"], trace["error"]["message"]) == ("server_error", LATE_KEPT)
    assert trace["attempts"][0]["message"] == LATE_KEPT


def test_text_from_the_stored_history_is_removed_too(gateway, upstream):
    first = gateway.ask(input=PRIVATE + " word" * 30_000)
    upstream.script(error(400, f"The flux capacitor refused {PRIVATE[:9]}"))
    trace = gateway.trace(gateway.post(previous_response_id=first["id"]))
    assert trace["error"]["message"] == "The flux capacitor refused [redacted]"


def test_the_gateways_own_refusals(gateway):
    data = f"data:application/x-thing;base64,{base64.b64encode(bytes(range(256))).decode()}"
    file = {"type": "input_file", "filename": "Globex deal.bin", "file_data": data}
    for reply, words, param in (
        (gateway.post(key="wrong"), "Send a valid key", None),
        (gateway.post(model="gpt 9"), "No model is named 'gpt 9'", "model"),
        (gateway.post(temperature=PRIVATE), "'temperature' must be", "temperature"),
        (gateway.post({"type": PRIVATE}), "input[0].type", "input[0].type"),
        (gateway.post({"role": "user", "content": [file]}), "[redacted]", "input"),
        (gateway.post(previous_response_id=PRIVATE), "No stored", "previous_response_id"),
        (gateway.http.post("/v1/responses", content=PRIVATE), "not valid JSON", None),
        (gateway.http.get("/v1/files?limit=0"), "'limit' must be between", "limit"),
    ):
        trace = gateway.trace(reply)
        assert words in trace["error"]["message"] and trace["error"]["param"] == param
        assert "Globex" not in json.dumps(trace)


def test_failures_can_be_told_apart(start, upstream):
    gateway = start(
        upstreams={
            "slow": {"protocol": "chat", "base_url": upstream.url, "first_byte_timeout": 0.2},
            "dead": {"protocol": "chat", "base_url": f"http://127.0.0.1:{free_port()}/v1"},
        },
        models={name: {"routes": [{"upstream": name, "model": "m"}]} for name in ("slow", "dead")},
    )
    for model, reply, status, outcome, words in (
        ("chat", error(500, "Boom"), 500, "server_error", "Boom"),
        ("chat", Send([b"<html>"], 503), 503, "server_error", "status 503"),
        ("chat", CUT, 200, "server_error", "ended before it was complete"),
        ("chat", Send([*CUT.pieces, RESET]), None, "upstream_unreachable", "connection"),
        ("dead", None, 0, "upstream_unreachable", "Connection refused"),
        ("slow", Send([HANG], None), 0, "upstream_timeout", "did not answer in time"),
    ):
        upstream.script(*filter(None, [reply]))
        trace = gateway.trace(gateway.post(model=model, stream=True))
        [attempt] = trace["attempts"]
        assert status in (None, attempt["status"]) and attempt["outcome"] == outcome
        assert words in attempt["message"] and words in trace["error"]["message"]


@pytest.mark.parametrize("header", ["Request-Id", "x-amzn-RequestId", "apim-request-id", "cf-ray"])
def test_a_success_has_the_request_id_and_no_error(gateway, upstream, header):
    upstream.script(Send([chat_stream("Hi")], headers={header: "a1-B2" + " x" * 999}))
    trace = gateway.trace(gateway.ask(stream=True))
    [attempt] = trace["attempts"]
    assert attempt["request_id"] == "a1-B2"
    assert trace["error"] is attempt["message"] is attempt["request"] is None


def test_only_admins_read_what_an_upstream_says_of_the_account(start, upstream):
    gateway = start()
    upstream.script(error(402, "Acme owes 31 dollars"))
    trace = gateway.trace(gateway.post())
    assert trace["attempts"][0]["message"] == "Acme owes 31 dollars"
    for path in ("/v1/traces", f"/v1/traces/{trace['id']}"):
        own = gateway.http.get(path).text
        assert "out of credit" in own and "Acme" not in own


def test_with_prompts_each_attempt_has_what_it_sent(start, upstream):
    changes = diagnosis.settings(upstream.url)
    gateway = start(traces={"prompts": True}, server={"public_url": "https://a.example"}, **changes)
    trace = gateway.trace(gateway.ask(model="saved", input=PRIVATE))
    assert [json.loads(attempt["request"]) for attempt in trace["attempts"]] == [upstream.last] * 2
    eventually(lambda: trace["id"] in gateway.output())
    assert "Globex" not in gateway.output()
    assert gateway.http.get(f"/v1/traces/{trace['id']}", headers=bearer("bob")).status_code == 404

    upload = gateway.upload("a.png", PNG).json()["id"]
    images = [
        {"type": "input_image", "file_id": upload},
        {"type": "input_image", "image_url": "https://b.example/a?v=1&X-Amz-Signature=c0ffee"},
    ]
    trace = gateway.trace(gateway.ask({"role": "user", "content": images}))
    signed = upstream.last["messages"][0]["content"][0]["image_url"]["url"]
    assert signed.startswith("https://a.example/") and upload in trace["attempts"][0]["request"]
    assert signed[-64:] not in json.dumps(trace) and "c0ffee" not in json.dumps(trace)


def test_the_sent_bodies_are_bounded_and_count_in_the_cap(start, upstream):
    routes = [{"upstream": "chat", "model": f"m{number}"} for number in range(6)]
    gateway = start(
        traces={"prompts": True},
        models={"many": {"routes": routes}},
        storage={"response_bytes_per_key": 7 << 20, "sweep_interval": 0.1},
    )
    traces = []
    for _ in range(2):
        upstream.script(*[error(500)] * 5, Say("a"))
        traces.append(gateway.trace(gateway.ask(model="many", input="a" * 1_500_000, store=False)))
    sizes = [len(attempt["request"] or "") for attempt in traces[0]["attempts"]]
    assert sizes == [0, 0, 0, 0, 1 << 20, 1 << 20]
    upstream.script(*[error(500)] * 5, Say("a"))
    gateway.ask(model="many", input="a" * 1_500_000, store=False)
    eventually(lambda: traces[0]["id"] not in diagnosis.found(gateway))

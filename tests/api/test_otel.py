"""Spans, as an OTLP receiver gets them, and the trace context that upstreams get."""

import json
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status
from websockets.sync.client import connect

from respgate.telemetry.reply_facts import ReplyFacts
from respgate.telemetry.trace import Trace
from respgate.telemetry.trace_context import adopt_parent
from tests.support import background
from tests.support.gateway import PROTOCOLS, Gateway, bearer, merged, standard_config
from tests.support.processes import eventually
from tests.support.search import SEARCH, searches
from tests.support.upstream import CLOSE, Say, Send, error
from tests.support.wire import WEATHER, chat_stream, chunk, sse

PARENT = "b7ad6b7169203331"
VALID = f"00-0af7651916cd43dd8448eb211c80319c-{PARENT}-01"
HELLO = {"messages": [{"role": "user", "content": "hi"}], "max_tokens": 100}


def plain(attributes):
    def value_of(given):
        value = getattr(given, kind := given.WhichOneof("value"))
        return [*map(value_of, value.values)] if kind == "array_value" else value

    return {attribute.key: value_of(attribute.value) for attribute in attributes}


class Receiver(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1/traces"
        self.spans, self.resources = [], {}

    def of(self, trace_id):
        """The request's span, which is sent last, and then the others by their start."""

        def found():
            spans = [span for span in self.spans[:] if span.trace_id.hex() == trace_id]
            return spans if spans and spans[-1].kind == Span.SPAN_KIND_SERVER else None

        *others, request = eventually(found, 30)
        return request, *sorted(others, key=lambda span: span.start_time_unix_nano)


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        for batch in ExportTraceServiceRequest.FromString(body).resource_spans:
            for span in batch.scope_spans[0].spans:
                self.server.resources[span.trace_id] = plain(batch.resource.attributes)
                self.server.spans.append(span)
        self.send_response(200)
        self.end_headers()


@pytest.fixture(scope="module")
def receiver():
    with Receiver() as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def shared_traced(engine, shared_upstream, shared_searxng, receiver, tmp_path_factory):
    changes = {
        "upstreams": {
            "grok": {"base_url": shared_upstream.url, "profile": "xai", "protocol": "chat"}
        },
        "models": {
            "both": {"routes": [{"upstream": "grok", "model": "g"}], "fallbacks": ["messages"]}
        },
        "keys": {"bob": {"monthly_budget": 0, "models": ["chat"]}},
        "retries": {"cooldown": 0},
        "tools": {"search": shared_searxng.settings},
        "traces": {"otlp_endpoint": receiver.url},
    }
    environment = {
        "OTEL_BSP_SCHEDULE_DELAY": "50",
        "OTEL_SERVICE_NAME": "llm-gateway",
        "OTEL_RESOURCE_ATTRIBUTES": "deployment.environment.name=staging",
    }
    config = merged(standard_config(shared_upstream.url), changes)
    gateway = Gateway(engine, tmp_path_factory.mktemp("gateway"), config, environment).start()
    yield gateway
    gateway.kill()
    gateway.http.close()
    assert 'File "' not in gateway.output("stderr")


@pytest.fixture
def traced(shared_traced, upstream, searxng):
    return shared_traced


def own_id(reply):
    return reply.headers["x-gateway-trace-id"]


def new_parent(flags="01"):
    trace_id = uuid.uuid4().hex
    return trace_id, {"traceparent": f"00-{trace_id}-{PARENT}-{flags}"}


def test_a_request_joins_its_clients_trace(traced, upstream, receiver):
    trace_id, headers = new_parent()
    usage = {
        "prompt_tokens": 100,
        "completion_tokens": 20,
        "prompt_tokens_details": {"cached_tokens": 60, "cache_write_tokens": 30},
        "completion_tokens_details": {"reasoning_tokens": 5},
    }
    upstream.script(chat_stream("Hi.", usage=usage))
    reply = traced.post(headers=headers | {"tracestate": "a=1, b=2"}, stream=True)
    request, attempt = receiver.of(trace_id)
    assert (request.parent_span_id.hex(), attempt.parent_span_id) == (PARENT, request.span_id)
    assert upstream.headers["traceparent"] == f"00-{trace_id}-{attempt.span_id.hex()}-01"
    assert upstream.headers["tracestate"] == request.trace_state == "a=1,b=2"
    assert (request.name, attempt.name, attempt.kind) == (
        "chat chat",
        "chat m",
        Span.SPAN_KIND_CLIENT,
    )
    for span in (request, attempt):
        assert (
            plain(span.attributes).items()
            >= {
                "gen_ai.operation.name": "chat",
                "gen_ai.provider.name": "openai",
                "gen_ai.usage.input_tokens": 100,
                "gen_ai.usage.output_tokens": 20,
                "gen_ai.usage.cache_read.input_tokens": 60,
                "gen_ai.usage.cache_write.input_tokens": 30,
                "gen_ai.usage.reasoning.output_tokens": 5,
                "gen_ai.response.finish_reasons": ["stop"],
                "server.address": "127.0.0.1",
                "server.port": upstream.server_port,
            }.items()
        )
        assert span.status.code == Status.STATUS_CODE_UNSET
    assert request.start_time_unix_nano <= attempt.start_time_unix_nano < attempt.end_time_unix_nano
    assert plain(request.attributes)["respgate.trace_id"] == own_id(reply) != trace_id
    assert trace_id not in reply.text
    resource = receiver.resources[request.trace_id]
    assert resource["service.name"] == "llm-gateway"
    assert resource["deployment.environment.name"] == "staging"
    [found] = traced.http.get("/v1/traces", params={"parent_trace_id": trace_id}).json()["data"]
    assert (found["id"], found["traceparent"]) == (own_id(reply), headers["traceparent"])


def test_without_a_valid_parent_the_trace_has_the_gateways_id(traced, upstream, receiver):
    for headers in ({}, {"traceparent": VALID.upper(), "tracestate": "a=1"}):
        reply = traced.post(headers=headers)
        request, attempt = receiver.of(own_id(reply))
        assert not request.parent_span_id and "tracestate" not in upstream.headers
        assert upstream.headers["traceparent"][:52] == f"00-{own_id(reply)}-{attempt.span_id.hex()}"


def test_an_unsampled_trace_is_passed_on_and_not_exported(traced, upstream, receiver):
    trace_id, headers = new_parent("00")
    traced.post(headers=headers)
    assert upstream.headers["traceparent"].split("-")[1::2] == [trace_id, "00"]
    receiver.of(own_id(traced.post()))
    assert all(span.trace_id.hex() != trace_id for span in receiver.spans[:])


@pytest.mark.parametrize("stream", [False, True])
def test_an_attempt_has_the_upstreams_own_answer(traced, upstream, receiver, stream):
    expected = {
        "chat": ("chatcmpl-up", "tool_calls"),
        "messages": ("msg_", "tool_use"),
        "responses": ("resp_up", "tool_calls"),
    }
    upstream.default = Say(calls=[("weather", {"city": "Oslo"})], finish="tool_calls")
    replies = {
        model: traced.post(model=model, tools=[WEATHER], stream=stream) for model in PROTOCOLS
    }
    for model, reply in replies.items():
        request, attempt = (plain(span.attributes) for span in receiver.of(own_id(reply)))
        assert attempt["gen_ai.response.id"].startswith(expected[model][0])
        assert attempt["gen_ai.response.finish_reasons"] == [expected[model][1]]
        assert (request["gen_ai.response.model"], attempt["gen_ai.response.model"]) == (
            model,
            "theirs",
        )


def test_the_request_has_the_id_that_its_client_got(traced, receiver):
    replies = [traced.post(), traced.post(path="/v1/responses/compact")] + [
        traced.http.post(path, json=HELLO | {"model": model})
        for path in ("/v1/messages", "/v1/chat/completions")
        for model in ("chat", "messages")
    ]
    for reply in replies:
        request, _ = receiver.of(own_id(reply))
        assert plain(request.attributes)["gen_ai.response.id"] == reply.json()["id"]


def test_each_attempt_has_its_own_span_and_error(traced, upstream, receiver):
    sent = []
    upstream.script(
        *(
            lambda _, reply=reply: sent.append(upstream.headers["traceparent"]) or reply
            for reply in (error(503), Say("Hi."))
        )
    )
    reply = traced.post(model="both")
    request, *attempts = receiver.of(own_id(reply))
    assert [header.split("-")[2] for header in sent] == [span.span_id.hex() for span in attempts]
    assert [
        (facts["gen_ai.provider.name"], facts.get("error.type"), span.status.code)
        for span in (request, *attempts)
        if (facts := plain(span.attributes))
    ] == [
        ("anthropic", None, Status.STATUS_CODE_UNSET),
        ("x_ai", traced.trace(reply)["attempts"][0]["outcome"], Status.STATUS_CODE_ERROR),
        ("anthropic", None, Status.STATUS_CODE_UNSET),
    ]


def test_failures_and_refusals_are_errors(traced, upstream, receiver):
    upstream.script(error(500), Send([sse(chunk({"content": "Hi"})), CLOSE]))
    failed, cut = traced.post(), traced.post(stream=True)
    unknown, refused = traced.post(model="invented"), traced.post(key="bob")
    for reply, names in (
        (failed, ["chat chat", "chat m"]),
        (cut, ["chat chat", "chat m"]),
        (unknown, ["chat"]),
        (refused, ["chat"]),
    ):
        spans = receiver.of(own_id(reply))
        assert [span.name for span in spans] == names
        for span in spans:
            facts = plain(span.attributes)
            assert span.status.code == Status.STATUS_CODE_ERROR
            assert facts["error.type"] == traced.trace(reply)["outcome"]
            assert facts.get("gen_ai.response.finish_reasons") == (
                ["error"] if reply is cut else None
            )


def test_tools_embeddings_background_and_sockets(traced, upstream, receiver):
    upstream.script(searches("tides"), Say("At dawn."))
    request, *steps = receiver.of(own_id(traced.post(tools=[SEARCH])))
    assert [span.name for span in steps] == ["chat m", "execute_tool web_search", "chat m"]
    assert plain(steps[1].attributes)["gen_ai.operation.name"] == "execute_tool"
    assert {span.parent_span_id for span in steps} == {request.span_id}

    upstream.script(
        {"data": [{"index": 0, "embedding": [0.5]}], "model": "e5", "usage": {"prompt_tokens": 3}}
    )
    request, attempt = receiver.of(own_id(traced.post("hi", path="/v1/embeddings")))
    assert (request.name, attempt.name) == ("embeddings chat", "embeddings m")
    assert plain(attempt.attributes)["gen_ai.response.model"] == "e5"

    name = background.create(traced)
    assert plain(receiver.of(name[5:])[0].attributes)["gen_ai.usage.output_tokens"] == 7

    trace_id, headers = new_parent()
    url = f"ws://127.0.0.1:{traced.port}/v1/responses"
    with connect(url, additional_headers=bearer("alice") | headers, proxy=None) as socket:
        socket.send(json.dumps({"type": "response.create", "model": "chat", "input": "hi"}))
        assert [span.name for span in receiver.of(trace_id)] == ["chat chat", "chat m"]


def test_without_an_exporter_only_a_clients_context_is_forwarded(gateway, upstream):
    context = {"traceparent": VALID, "tracestate": "a=1"}
    for path, body in (("/v1/responses", {"input": "hi"}), ("/v1/chat/completions", HELLO)):
        for headers, forwarded in (
            (context, context),
            ({}, {}),
            (context | {"traceparent": "x"}, {}),
        ):
            gateway.http.post(
                path, json=body | {"model": "chat"}, headers=headers
            ).raise_for_status()
            assert {n: v for n, v in upstream.headers.items() if n in context} == forwarded


def adopted(*headers):
    trace = Trace("", 0, "POST", "/")
    adopt_parent(trace, [(name.encode(), value.encode()) for name, value in headers])
    return trace


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ([f" {VALID}\t"], VALID),
        ([f"cc{VALID[2:]}-more"], VALID),
        ([f"{VALID[:-2]}f1"], VALID),
        ([f"{VALID}-more"], None),
        ([f"cc{VALID[2:]}more"], None),
        ([f"ff{VALID[2:]}"], None),
        ([VALID[:-1]], None),
        ([VALID.replace(PARENT, "0" * 16)], None),
        ([f"00-{'0' * 32}-{PARENT}-01"], None),
        ([VALID, VALID], None),
        ([""], None),
    ],
)
def test_which_parents_are_valid(given, expected):
    assert adopted(*(("traceparent", value) for value in given)).traceparent == expected


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (["a=1,,t@v=x y", "b=2"], "a=1,t@v=x y,b=2"),
        (["a=1,B=2"], None),
        (["a=é"], None),
        ([",".join(f"k{n}=1" for n in range(33))], None),
        ([f"a={'x' * 256}", f"b={'x' * 256}"], f"a={'x' * 256}"),
    ],
)
def test_which_states_are_kept(given, expected):
    states = (("tracestate", value) for value in given)
    assert adopted(("traceparent", VALID), *states).tracestate == expected


def test_a_replys_facts_are_found_however_it_is_split():
    opening = {
        "id": "c1",
        "model": "m1",
        "choices": [{"delta": {"content": '"finish_reason":"x"'}}],
    }
    ending = {"choices": [{"finish_reason": "length"}]}
    stream = b": wait\n\n" + sse({"id": "", "model": ""}, None, opening, ending, opening)
    for data in (stream, json.dumps(opening | ending, indent=2).encode()):
        for size in (1, 7, len(data)):
            facts = ReplyFacts("chat")
            for start in range(0, len(data), size):
                facts.read(data[start : start + size], start + size >= len(data))
            assert (facts.id, facts.model, facts.finish_reason(False)) == ("c1", "m1", "length")

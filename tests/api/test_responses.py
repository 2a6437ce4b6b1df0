"""`POST /v1/responses` through the OpenAI SDK, and the Open Responses compliance cases."""

import threading

import pydantic
import pytest

from tests.support.checks import check_schema, text_of
from tests.support.gateway import PROTOCOLS, UPSTREAM_KEY, refusal
from tests.support.upstream import Say, Send, error
from tests.support.wire import (
    IMAGE,
    WEATHER,
    call,
    chat_stream,
    chunk,
    native_message,
    native_response,
    result,
    say,
    sse,
    text_part,
)

every_protocol = pytest.mark.parametrize("model", PROTOCOLS)
TRIGGER = {"type": "compaction_trigger"}
COMPLIANCE = {
    "basic-response": [say("user", "hi")],
    "system-prompt": [say("system", "s"), say("user", "hi")],
    "multi-turn": [say("user", "a"), say("assistant", "b"), say("user", "c")],
    "assistant-phase": [
        *(say("assistant", p) | {"phase": p} for p in ("commentary", "final_answer")),
        say("user", "c"),
    ],
    "image-input": [say("user", text_part("what?"), IMAGE)],
}


@every_protocol
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("case", COMPLIANCE)
def test_compliance(gateway, model, stream, case):
    response = gateway.ask(*COMPLIANCE[case], model=model, stream=stream)
    assert (response["status"], response["model"], text_of(response)) == (
        "completed",
        model,
        "Hello.",
    )


def test_an_output_phase_passes_through_and_validates(gateway, upstream):
    upstream.script(native_response([native_message("a") | {"phase": "commentary"}]))
    assert gateway.ask(model="responses")["output"][0]["phase"] == "commentary"


@every_protocol
def test_the_sdk_finishes_a_streamed_tool_loop_with_its_reasoning(gateway, upstream, model):
    upstream.script(
        Say("Checking.", [("weather", {"city": "Tokyo"})], thought="ponder"), Say("Sunny.")
    )
    client, items = gateway.sdk(), [say("user", "Weather?")]
    options = {"model": model, "tools": [WEATHER], "store": False}
    with client.responses.stream(input=items, **options) as stream:
        first = stream.get_final_response()
    made = first.output[-1]
    assert (made.name, made.arguments, first.output_text) == (
        "weather",
        '{"city": "Tokyo"}',
        "Checking.",
    )
    items += [*(item.model_dump() for item in first.output), result(made.call_id)]
    second = client.responses.create(input=items, **options)
    assert (second.output_text, second.usage.total_tokens) == ("Sunny.", 18)
    assert "ponder" in str(upstream.last)


@every_protocol
def test_the_sdk_parses_structured_output(gateway, upstream, model):
    class Answer(pydantic.BaseModel):
        city: str

    upstream.script(Say('{"city": "Tokyo"}'))
    response = gateway.sdk().responses.parse(model=model, input="q", text_format=Answer)
    assert response.output_parsed == Answer(city="Tokyo") and "json_schema" in str(upstream.last)


def test_headers_and_echo(gateway, upstream):
    reply = gateway.post(
        tools=[WEATHER, {"type": "web_search"}],
        metadata={"a": "b"},
        truncation="auto",
        api_base="http://localhost:1",
    )
    assert reply.headers["x-gateway-dropped"] == "tools.web_search, api_base"
    assert reply.headers["x-reasoning-included"] == "true"
    assert reply.json()["id"] == f"resp_{reply.headers['x-gateway-trace-id']}"
    assert reply.json().items() >= {"truncation": "auto", "parallel_tool_calls": True}.items()
    assert reply.json()["metadata"] == {"a": "b"}
    assert upstream.headers["authorization"] == f"Bearer {UPSTREAM_KEY}"


def test_each_token_is_forwarded_as_it_arrives(gateway, upstream):
    seen = threading.Event()
    upstream.script(Send([sse(chunk("first")), seen, chat_stream("second")]))
    with gateway.open_stream() as reply:
        lines = reply.iter_lines()
        assert any('"delta":"first"' in line for line in lines)
        seen.set()
        assert any("response.completed" in line for line in lines)


def test_models(gateway):
    listed = gateway.sdk().models.list().data
    assert [(m.id, m.context_window) for m in listed] == [
        ("chat", 50_000),
        ("messages", None),
        ("responses", 50_000),
    ]
    assert gateway.sdk().models.retrieve("chat").id == "chat"
    assert refusal(gateway.post(model="nope")) == (404, "model_not_found", "model")
    assert "models" not in gateway.http.get("/v1/models?client_version=1").json()
    assert (
        gateway.http.get("/v1/models?catalog=codex").json()["models"][0]["context_window"] == 50_000
    )


def test_unknown_paths_and_stripped_upgrades(gateway):
    assert refusal(gateway.http.get("/v1/nope"))[0] == 404
    assert refusal(gateway.http.put("/v1/files"))[0] == 405
    assert refusal(gateway.http.get("/v1/responses"))[0] == 426


@every_protocol
def test_a_summary_moves_to_any_upstream_but_not_to_another_key(gateway, upstream, model):
    upstream.script(Say("so far"))
    [summary] = gateway.ask(say("user", "q"), TRIGGER, model=model, stream=True)["output"]
    for other in PROTOCOLS:
        gateway.ask(summary, model=other)
        assert "so far" in str(upstream.last)
    assert refusal(gateway.post(summary, key="bob"))[:2] == (400, "invalid_encrypted_content")


def test_a_compaction_that_overflows_sheds_its_oldest_results(gateway, upstream):
    upstream.default = lambda body: (
        error(400, "prompt is too long") if len(str(body)) > 30_000 else Say("summary")
    )
    turns = (item for n in "abcde" for item in (call(n), result(n, n * 10_000)))
    reply = gateway.post(say("user", "q"), *turns, TRIGGER)
    assert reply.json()["output"][0]["type"] == "compaction"
    assert reply.headers["x-gateway-dropped"] == "input.oldest_tool_results"
    assert "e" * 10_000 in str(upstream.last) and "a" * 1000 not in str(upstream.last)


def test_a_rejected_signature_is_retried_once_without_the_blocks(gateway, upstream):
    rejection = error(400, "messages.1.content.0: Invalid `signature` in `thinking` block")
    upstream.script(Say("a", thought="ponder"), rejection, Say("b"), rejection, rejection)
    items = say("user", "q"), *gateway.ask(model="messages")["output"], say("user", "more")
    reply = gateway.post(*items, model="messages")
    assert (text_of(reply.json()), reply.headers["x-gateway-dropped"]) == ("b", "input.reasoning")
    assert ["ponder" in str(body) for body in upstream.requests[1:]] == [True, False]
    assert gateway.post(*items, model="messages").status_code == 400


@every_protocol
def test_the_compact_endpoint(gateway, upstream, model):
    upstream.script(Say("so far"))
    items = say("developer", "rules"), say("user", "a"), say("assistant", "b")
    compacted = (
        gateway.sdk()
        .responses.compact(model=model, input=items, prompt_cache_key="k")
        .to_dict(warnings=False)
    )
    check_schema(compacted, "CompactResource")
    assert [item["type"] for item in compacted["output"]] == ["message", "compaction"]
    gateway.ask(*compacted["output"], say("user", "go on"), model=model)
    assert "rules" in str(upstream.last) and "so far" in str(upstream.last)
    assert refusal(gateway.post(path="/v1/responses/compact", model=None)) == (
        400,
        "missing_required_parameter",
        "model",
    )


@every_protocol
def test_context_management_compacts_past_its_threshold(gateway, upstream, model):
    options = {
        "model": model,
        "context_management": [{"type": "compaction", "compact_threshold": 1000}],
    }
    assert len(gateway.ask(**options)["output"]) == 1
    items = [
        say("developer", "rules"),
        say("user", "old " * 2000),
        say("assistant", "b"),
        say("user", "latest"),
    ]
    upstream.script(Say("so far"))
    response = gateway.ask(*items, **options, stream=True, max_output_tokens=33.0)
    assert [33 in body.values() for body in upstream.requests[1:]] == [False, True]
    assert [item["type"] for item in response["output"]] == ["compaction", "message"]
    assert gateway.trace(response)["usage"]["output_tokens"] == 14
    gateway.ask(*items, *response["output"], say("user", "next"), **options)
    gateway.ask(say("user", "next"), previous_response_id=response["id"], **options)
    assert len(upstream.requests) == 5
    for sent in map(str, upstream.requests[2:]):
        assert "old old" not in sent and all(text in sent for text in ("rules", "so far", "latest"))


def test_input_tokens(gateway, upstream):
    def count(model):
        answer = gateway.sdk().responses.input_tokens.count(model=model, input="word " * 400)
        return answer.input_tokens, answer.estimated

    upstream.script({"input_tokens": 42})
    assert count("messages") == (42, False)
    assert upstream.path == "/v1/messages/count_tokens" and "max_tokens" not in upstream.last
    for model in ("chat", "responses"):  # this upstream offers neither count
        tokens, estimated = count(model)
        assert estimated and 400 < tokens < 600


def test_rejected_native_reasoning_takes_its_neighbours_ids_with_it(gateway, upstream):
    upstream.script(Say("a", thought="hm"))
    history = [say("user", "q"), *gateway.ask(model="responses")["output"], say("user", "more")]
    upstream.script(error(400, "The encrypted content could not be verified."))
    assert gateway.ask(*history, model="responses")["status"] == "completed"
    assert [item.get("id") for item in upstream.last["input"]] == [None] * 3

"""A real model: SmolLM2 behind llama.cpp."""

import json
import os

import anthropic
import httpx
import openai
import pytest

from tests.support.clients import claude
from tests.support.documents import pdf
from tests.support.gateway import PROTOCOLS
from tests.support.probe import advice, verdicts
from tests.support.processes import ROOT, TOOLS, Service, eventually, free_port
from tests.support.wire import CITY, WEATHER, call, data_url, result, say, text_part

pytestmark = pytest.mark.model
GET_WEATHER = {"name": "get_weather", "description": "Get the weather for a city"}


def serve_smollm2(*options):
    port = free_port()
    command = [
        TOOLS / "llama/bin/llama-server",
        "-m",
        TOOLS / "smollm2.gguf",
        "-a",
        "smollm2",
        "--host",
        "127.0.0.1",
    ]
    command += ["--port", port, "-c", 2048, "-np", 1, "-t", 1, "-tb", 1, "-n", 200, "--jinja"]
    command += ["--chat-template-file", ROOT / "tests/real/tools.jinja", *options]
    server = Service(
        port, command, env=os.environ | {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
    ).start()
    eventually(lambda: httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success, 90)
    yield f"http://127.0.0.1:{port}/v1"
    server.stop()


@pytest.fixture(scope="session")
def llama():
    yield from serve_smollm2()


@pytest.fixture(scope="session")
def embedder():
    yield from serve_smollm2("--embeddings", "--pooling", "mean")


@pytest.fixture
def gateway(start, llama):
    routes = {name: {"routes": [{"upstream": name, "model": "smollm2"}]} for name in PROTOCOLS}
    return start(upstreams={name: {"base_url": llama} for name in PROTOCOLS}, models=routes)


@pytest.fixture
def responses(gateway):
    return gateway.sdk().responses


@pytest.mark.parametrize("top", [0, 3])
def test_log_probabilities(responses, top):
    asked = {
        "model": "chat",
        "input": "What is the capital of France?",
        "temperature": 0,
        "max_output_tokens": 16,
        "include": ["message.output_text.logprobs"],
        "top_logprobs": top,
    }
    events = list(responses.create(**asked, stream=True))
    deltas = [event for event in events if event.type == "response.output_text.delta"]
    assert all("".join(one.token for one in event.logprobs) == event.delta for event in deltas)
    streamed = events[-1].response
    for response in (streamed, responses.retrieve(streamed.id), responses.create(**asked)):
        tokens = response.output[0].content[0].logprobs
        assert b"".join(bytes(one.bytes) for one in tokens).decode() == response.output_text != ""
        assert all(one.bytes and one.logprob <= 0 for one in tokens)
        assert {len(one.top_logprobs) for one in tokens} == {top}
    # llama.cpp refuses them in a stream that has tools.
    with responses.with_streaming_response.create(**asked, stream=True, tools=[WEATHER]) as raw:
        assert "include.logprobs" in raw.headers["x-gateway-dropped"]


def test_text_on_every_protocol(responses):
    for model in PROTOCOLS:
        with responses.stream(
            model=model, input="What is the capital of France?", temperature=0
        ) as stream:
            response = stream.get_final_response()
        assert "Paris" in response.output_text and response.usage.output_tokens > 0
    assert responses.input_tokens.count(model="messages", input="hi").estimated is False
    with pytest.raises(openai.BadRequestError, match="context size") as refused:
        responses.create(model="chat", input="word " * 3000)
    assert refused.value.code == "context_length_exceeded"


@pytest.mark.parametrize("model", PROTOCOLS)
def test_it_answers_from_a_pdfs_text(responses, model):
    data = data_url("application/pdf", pdf("The name of the ship is Marigold."))
    file = {"type": "input_file", "filename": "log.pdf", "file_data": data}
    asked = say("user", file, text_part("What is the name of the ship?"))
    made = responses.create(model=model, input=[asked], temperature=0, max_output_tokens=30)
    assert "Marigold" in made.output_text


def test_a_history_past_the_window_is_truncated(responses):
    old = [say("user", "1, 2, 3, 4. " * 40), say("assistant", "Noted.")] * 12
    asked = [*old, say("user", "What is the capital of France?")]
    made = responses.create(model="chat", input=asked, truncation="auto", max_output_tokens=16)
    assert 400 < made.usage.input_tokens < 2048


@pytest.mark.parametrize("model", ["chat", "messages"])
def test_a_tool_call(responses, model):
    # A model this small calls a tool only after one worked example.
    example = (
        call("a", "get_weather", '{"city": "Tokyo"}'),
        result("a", "Sunny"),
        say("assistant", "It is sunny."),
    )
    items = (
        say("user", "What is the weather in Tokyo?"),
        *example,
        say("user", "What is the weather in Paris?"),
    )
    tool = WEATHER | GET_WEATHER
    made = responses.create(
        model=model, input=items, tools=[tool], temperature=0, tool_choice="required"
    ).output[-1]
    assert (made.name, json.loads(made.arguments)) == ("get_weather", {"city": "Paris"})


def after_an_example(example_call, example_result):
    return [
        say("user", "What is the weather in Tokyo?"),
        example_call,
        example_result,
        say("assistant", "It is sunny."),
        say("user", "What is the weather in Paris?"),
    ]


def test_a_messages_client_gets_a_tool_call_through_the_chat_route(gateway):
    used = {"type": "tool_use", "id": "a", "name": "get_weather", "input": {"city": "Tokyo"}}
    answered = {"type": "tool_result", "tool_use_id": "a", "content": "Sunny"}
    messages = claude(gateway).messages
    with messages.stream(
        model="chat",
        max_tokens=100,
        messages=after_an_example(say("assistant", used), say("user", answered)),
        tools=[GET_WEATHER | {"input_schema": CITY}],
        tool_choice={"type": "any"},
        extra_body={"temperature": 0},
    ) as stream:
        message = stream.get_final_message()
    made = message.content[-1]
    assert (made.name, made.input) == ("get_weather", {"city": "Paris"})
    assert message.stop_reason == "tool_use" and message.usage.output_tokens > 0
    with pytest.raises(anthropic.BadRequestError, match="prompt is too long"):
        messages.create(model="chat", max_tokens=100, messages=[say("user", "word " * 3000)])


@pytest.mark.parametrize("model", ["chat", "messages"])
def test_a_chat_client_gets_a_tool_call(gateway, model):
    function = {"name": "get_weather", "arguments": '{"city": "Tokyo"}'}
    called = {"id": "a", "type": "function", "function": function}
    answered = {"role": "tool", "tool_call_id": "a", "content": "Sunny"}
    with gateway.sdk().chat.completions.stream(
        model=model,
        messages=after_an_example({"role": "assistant", "tool_calls": [called]}, answered),
        tools=[{"type": "function", "function": GET_WEATHER | {"parameters": CITY}}],
        tool_choice="required",
        temperature=0,
    ) as stream:
        [choice] = stream.get_final_completion().choices
    made = choice.message.tool_calls[-1].function
    assert (made.name, json.loads(made.arguments)) == ("get_weather", {"city": "Paris"})
    assert choice.finish_reason == "tool_calls"


def test_a_compaction_round_trip(responses):
    options = {"model": "chat", "temperature": 0}
    items = [say("user", "My cat is named Biscuit."), say("assistant", "A fine name.")]
    compacted = responses.create(input=[*items, {"type": "compaction_trigger"}], **options)
    [summary], question = compacted.output, say("user", "What is the capital of France?")
    options["max_output_tokens"] = 20
    alone = responses.create(input=[question], **options)
    resumed = responses.create(input=[summary.to_dict(), question], **options)
    # The model is too small to summarise well, so its own count shows that it got the summary.
    assert summary.type == "compaction" and resumed.output_text
    assert resumed.usage.input_tokens - alone.usage.input_tokens > compacted.usage.output_tokens > 1


def test_embeddings_are_the_servers_own(start, llama, embedder):
    gateway = start(upstreams={"chat": {"base_url": embedder}, "responses": {"base_url": llama}})
    direct, ours = openai.OpenAI(base_url=embedder, api_key="none"), gateway.sdk()
    for given in ("A cat.", ["A cat.", "A kitten.", "Tax law."], [5, 6, 7], [[5, 6], [7]]):
        for options in ({}, {"encoding_format": "float"}):
            made = ours.embeddings.create(model="chat", input=given, **options)
            theirs = direct.embeddings.create(model="smollm2", input=given, **options)
            assert (made.model, made.usage) == ("chat", theirs.usage)
            for entry, expected in zip(made.data, theirs.data, strict=True):
                assert entry.embedding == pytest.approx(expected.embedding, abs=1e-3)
    ignored = ours.embeddings.with_raw_response.create(model="chat", input="A cat.", dimensions=8)
    assert ignored.headers["x-gateway-dropped"] == "dimensions"
    with pytest.raises(openai.BadRequestError, match="--embeddings"):
        ours.embeddings.create(model="responses", input="A cat.")


def test_the_probe_tells_a_missing_quirk_from_a_weak_model(prepare, llama, embedder):
    models = {"embedder": {"routes": [{"upstream": "responses", "model": "smollm2"}]}}
    brief = {"max_tokens": 24, "temperature": 0}  # this model rambles
    urls = {"chat": {"base_url": llama, "body": brief}, "responses": {"base_url": embedder}}
    gateway = prepare(upstreams=urls, models=models)
    done = gateway.cli("check", "--probe", "chat", "embedder", seconds=240)
    found = verdicts(done.stdout)
    assert done.returncode == 3 and "FAILED" not in found.values(), done.stdout
    assert {found[case] for case in ("text", "streaming", "history", "embeddings")} == {"ok"}
    assert found["tool call"] == "weak"
    assert found["image"] == "FIX" and advice(done.stdout)["text_only"] is True

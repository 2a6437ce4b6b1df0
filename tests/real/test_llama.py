"""A real model: SmolLM2 behind llama.cpp."""

import json
import os

import httpx
import openai
import pytest

from tests.support.gateway import PROTOCOLS
from tests.support.processes import ROOT, TOOLS, Service, eventually, free_port
from tests.support.wire import WEATHER, call, result, say

pytestmark = pytest.mark.model


@pytest.fixture(scope="session")
def llama():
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
    command += ["--chat-template-file", ROOT / "tests/real/tools.jinja"]
    server = Service(
        port, command, env=os.environ | {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
    ).start()
    eventually(lambda: httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success, 90)
    yield f"http://127.0.0.1:{port}/v1"
    server.stop()


@pytest.fixture
def responses(start, llama):
    routes = {name: {"routes": [{"upstream": name, "model": "smollm2"}]} for name in PROTOCOLS}
    return (
        start(upstreams={name: {"base_url": llama} for name in PROTOCOLS}, models=routes)
        .sdk()
        .responses
    )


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
    tool = WEATHER | {"name": "get_weather", "description": "Get the weather for a city"}
    made = responses.create(
        model=model, input=items, tools=[tool], temperature=0, tool_choice="required"
    ).output[-1]
    assert (made.name, json.loads(made.arguments)) == ("get_weather", {"city": "Paris"})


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

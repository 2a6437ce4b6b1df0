"""Each SDK finishes a streamed tool loop and a structured output."""

import asyncio
import json
import subprocess

import pydantic
import pytest

from tests.support.gateway import PROTOCOLS
from tests.support.processes import ROOT
from tests.support.upstream import Say

pytestmark = pytest.mark.clients
KEY = "alice-secret"


class Place(pydantic.BaseModel):
    city: str


def weather(city: str) -> str:
    """The weather in a city."""
    return f"sunny in {city}"


async def openai_agents(url, name):
    import agents
    import openai

    agents.set_tracing_disabled(True)
    async with openai.AsyncOpenAI(base_url=url, api_key=KEY) as client:
        model = agents.OpenAIResponsesModel(name, client)
        loop = agents.Runner.run_streamed(
            agents.Agent("a", model=model, tools=[agents.function_tool(weather)]), "Weather?"
        )
        async for _ in loop.stream_events():
            pass
        place = await agents.Runner.run(agents.Agent("b", model=model, output_type=Place), "Where?")
    return loop.final_output, place.final_output.city


async def pydantic_ai(url, name):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIResponsesModel
    from pydantic_ai.providers.openai import OpenAIProvider

    async def read_events(context, events):
        async for _ in events:
            pass

    model = OpenAIResponsesModel(name, provider=OpenAIProvider(base_url=url, api_key=KEY))
    loop = await Agent(model, tools=[weather]).run("Weather?", event_stream_handler=read_events)
    return loop.output, (await Agent(model, output_type=Place).run("Where?")).output.city


async def langchain(url, name):
    from langchain_core.messages import ToolMessage
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(model=name, base_url=url, api_key=KEY, use_responses_api=True)

    def streamed(messages):
        first, *rest = model.bind_tools([weather]).stream(messages)
        return sum(rest, first)

    calling = streamed(["Weather?"])
    [made] = calling.tool_calls
    answer = streamed(
        ["Weather?", calling, ToolMessage(weather(**made["args"]), tool_call_id=made["id"])]
    )
    return answer.text, model.with_structured_output(Place).invoke("Where?").city


async def ai_sdk(url, name):
    command = ["node", ROOT / "tests/real/ai_sdk.js", url, name]
    return tuple(json.loads(await asyncio.to_thread(subprocess.check_output, command, timeout=60)))


def structured(body):
    if "final_result" in str(body):
        return Say(calls=[("final_result", {"city": "Tokyo"})])
    assert "json_schema" in str(body)
    return Say('{"city": "Tokyo"}')


@pytest.mark.parametrize("model", PROTOCOLS)
@pytest.mark.parametrize("sdk", [openai_agents, pydantic_ai, langchain, ai_sdk])
def test_an_sdk(gateway, upstream, monkeypatch, model, sdk):
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    upstream.script(
        Say("Checking.", [("weather", {"city": "Tokyo"})], thought="ponder"),
        Say("Sunny."),
        structured,
    )
    assert asyncio.run(sdk(f"{gateway.url}/v1", model)) == ("Sunny.", "Tokyo")
    assert all(text in str(upstream.requests[1]) for text in ("Checking.", "sunny in Tokyo"))
    # For a model name that it does not know, pydantic-ai drops encrypted_content.
    assert "ponder" in str(upstream.requests[1]) or sdk is pydantic_ai

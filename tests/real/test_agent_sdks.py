"""Each SDK finishes a streamed tool loop and a structured output."""

import asyncio
import json
import subprocess

import pydantic
import pytest

from respgate.codec.built_in_tools import BUILT_IN_TOOLS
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


class Editor:
    """Edits files that exist only here."""

    def __init__(self):
        self.files = {"old.py": ""}

    def create_file(self, operation):
        from agents import apply_diff

        self.files[operation.path] = apply_diff("", operation.diff, "create")

    def update_file(self, operation):
        from agents import apply_diff

        self.files[operation.path] = apply_diff(self.files[operation.path], operation.diff)

    def delete_file(self, operation):
        del self.files[operation.path]


@pytest.mark.parametrize("model", ["chat", "messages"])
@pytest.mark.parametrize("is_stored", [False, True])
def test_openai_agents_runs_commands_and_edits_files(gateway, upstream, model, is_stored):
    import agents
    import openai

    agents.set_tracing_disabled(True)
    editor = Editor()
    tools = [
        agents.ShellTool(executor=lambda asked: f"shell ran {asked.data.action.commands[0]}"),
        agents.LocalShellTool(executor=lambda asked: f"exec ran {asked.data.action.command[0]}"),
        agents.ApplyPatchTool(editor=editor),
    ]
    # The example that the tool's description gives to the model.
    hunk = BUILT_IN_TOOLS["apply_patch"].description.split("(added):\n")[1].split("Give")[0]
    created = '+def greet():\n+    name = ask()\n+    print("hi")\n+    return name\n'
    first = [
        ("shell", {"commands": ["ls"]}),
        ("local_shell", {"command": ["pwd"]}),
        ("apply_patch", {"type": "create_file", "path": "a.py", "diff": created}),
        ("apply_patch", {"type": "delete_file", "path": "old.py"}),
    ]
    second = [("apply_patch", {"type": "update_file", "path": "a.py", "diff": hunk})]
    upstream.script(Say("Looking.", first, thought="ponder"), Say(calls=second), Say("Done."))

    async def run():
        async with openai.AsyncOpenAI(base_url=f"{gateway.url}/v1", api_key=KEY) as client:
            agent = agents.Agent("a", model=agents.OpenAIResponsesModel(model, client), tools=tools)
            if is_stored:
                return await agents.Runner.run(agent, "Go.", auto_previous_response_id=True)
            streamed = agents.Runner.run_streamed(agent, "Go.")
            async for _ in streamed.stream_events():
                pass
            return streamed

    assert asyncio.run(run()).final_output == "Done."
    assert editor.files == {
        "a.py": 'def greet():\n    name = ask()\n    print("hi", name)\n    return name'
    }
    last = str(upstream.requests[2])
    assert all(text in last for text in ("shell ran ls", "exec ran pwd", "ponder"))
    assert last.count("The patch was applied.") == 3 and "aborted" not in last

"""openai-agents keeps its history in a conversation, in both of the ways that it can."""

import asyncio
import json

import pytest

from tests.api.test_conversations import listed
from tests.real.test_agent_sdks import KEY, weather
from tests.support.gateway import PROTOCOLS
from tests.support.upstream import Say, returned_thoughts

pytestmark = [pytest.mark.clients, pytest.mark.parametrize("model", PROTOCOLS)]
KINDS = ["message", "reasoning", "function_call", "function_call_output", *["message"] * 3]


def run(gateway, upstream, model, steps):
    """Calls `steps` with a client and a function that runs two turns, the first with a tool."""
    import agents
    import openai

    agents.set_tracing_disabled(True)
    upstream.script(
        Say(thought="Hm.", calls=[("weather", {"city": "Oslo"})]), Say("Sunny."), Say("Oslo.")
    )

    async def main():
        async with openai.AsyncOpenAI(base_url=f"{gateway.url}/v1", api_key=KEY) as client:
            llm = agents.OpenAIResponsesModel(model, client)
            agent = agents.Agent("a", model=llm, tools=[agents.function_tool(weather)])

            async def talk(**memory):
                async for _ in agents.Runner.run_streamed(agent, "Sky?", **memory).stream_events():
                    pass
                assert (await agents.Runner.run(agent, "Where?", **memory)).final_output == "Oslo."
                prompt = json.dumps(upstream.last)
                assert [prompt.count(word) for word in ("Sky?", "sunny in", "Sunny.")] == [1] * 3
                assert returned_thoughts(upstream.last) == ["Hm."]

            await steps(client, talk)

    asyncio.run(main())


def test_a_session(gateway, upstream, model):
    async def steps(client, talk):
        from agents import OpenAIConversationsSession

        await talk(session=(session := OpenAIConversationsSession(openai_client=client)))
        assert [item["type"] for item in await session.get_items()] == KINDS
        assert (await session.pop_item())["content"][0]["text"] == "Oslo."
        assert (await session.get_items(limit=1))[0]["content"][0]["text"] == "Where?"
        name = session.session_id
        await session.clear_session()
        assert gateway.http.get(f"/v1/conversations/{name}").status_code == 404

    run(gateway, upstream, model, steps)


def test_a_conversation_id(gateway, upstream, model):
    async def steps(client, talk):
        await talk(conversation_id=(name := (await client.conversations.create()).id))
        assert [item["type"] for item in listed(gateway, name)] == KINDS

    run(gateway, upstream, model, steps)

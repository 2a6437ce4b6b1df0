"""A research agent as openai-agents' guide writes it: a session, an MCP server and search."""

import asyncio

import pytest

from tests.api.test_conversations import listed
from tests.real.test_agent_sdks import KEY
from tests.support.mcp_server import exchanges
from tests.support.search import EXCERPT, TIDES, searches
from tests.support.upstream import Say, returned_thoughts

pytestmark = [pytest.mark.clients, pytest.mark.parametrize("model", ["chat", "messages"])]
REFUND = Say(calls=[("shop__refund", {"order": 7})], thought="It is late.")


def run(gateway, model, steps):
    """Calls `steps` with the SDK, a client and a model."""
    import agents
    import openai

    agents.set_tracing_disabled(True)

    async def main():
        async with openai.AsyncOpenAI(base_url=f"{gateway.url}/v1", api_key=KEY) as client:
            return await steps(agents, client, agents.OpenAIResponsesModel(model, client))

    return asyncio.run(main())


@pytest.mark.parametrize("approve", [True, False])
def test_a_callback_answers_for_an_agent_that_stores_nothing(
    mcp_gateway, upstream, mcp_server, model, approve
):
    async def steps(agents, client, llm):
        shop = agents.HostedMCPTool(
            mcp_server.tool(), on_approval_request=lambda _: {"approve": approve, "reason": "Rule."}
        )
        settings = agents.ModelSettings(store=False)
        agent = agents.Agent("a", model=llm, tools=[shop], model_settings=settings)
        return (await agents.Runner.run(agent, "Refund order 7.")).final_output

    upstream.script(REFUND, Say("Done."))
    assert run(mcp_gateway, model, steps) == "Done."
    [(_, told)] = exchanges(upstream.last)
    assert ("order 7 refunded" if approve else "Rule.") in told
    assert mcp_server.calls == [("refund", 7)] * approve and mcp_server.listings == 1


def test_a_session_an_approval_and_a_search(mcp_gateway, upstream, mcp_server, searxng, model):
    async def steps(agents, client, llm):
        shop = mcp_server.tool(require_approval="always", authorization="s3cret-token")
        tools = [agents.WebSearchTool(), agents.HostedMCPTool(shop)]
        agent = agents.Agent("researcher", model=llm, tools=tools)
        session = agents.OpenAIConversationsSession(openai_client=client)
        paused = await agents.Runner.run(agent, "Refund order 7 if it is late.", session=session)
        [asked] = paused.interruptions
        assert asked.name == "refund" and not mcp_server.calls
        state = paused.to_state()
        state.approve(asked)
        resumed = agents.Runner.run_streamed(agent, state, session=session)
        async for _ in resumed.stream_events():
            pass
        [citation] = resumed.new_items[-1].raw_item.content[0].annotations
        assert citation.url == TIDES
        later = await agents.Runner.run(agent, "When was high water?", session=session)
        assert later.final_output == "At 06:42."
        return session.session_id

    upstream.script(
        searches("high water"), REFUND, Say(f"Refunded: see [tides]({TIDES})."), Say("At 06:42.")
    )
    conversation = run(mcp_gateway, model, steps)
    (search, found), refund = exchanges(upstream.last)
    assert search == "web_search" and EXCERPT in found
    assert refund == ("shop__refund", "order 7 refunded")
    assert returned_thoughts(upstream.requests[2]) == ["It is late."]
    assert (searxng.queries, mcp_server.calls) == (["high water"], [("refund", 7)])
    assert mcp_server.listings == 1 and mcp_gateway.files_with(b"s3cret-token") == []
    assert [item["type"] for item in listed(mcp_gateway, conversation)] == [
        *("message", "mcp_list_tools", "web_search_call", "reasoning", "mcp_approval_request"),
        *("mcp_approval_response", "mcp_call", "message", "message", "message"),
    ]

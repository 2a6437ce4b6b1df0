"""openai-agents, Codex and Claude Code each search, through a stand-in for SearXNG."""

import asyncio
import json

import pytest

from tests.real.coding_agents import MODEL, ClaudeCode
from tests.real.test_codex import run_codex
from tests.support.gateway import ENVIRONMENT
from tests.support.search import EXCERPT, TIDES, searches
from tests.support.upstream import Say, returned_thoughts

ANSWER = f"At 06:42, says [the table]({TIDES})."


@pytest.mark.clients
@pytest.mark.parametrize("model", ["chat", "messages"])
@pytest.mark.parametrize("memory", ["inline", "session"])
def test_openai_agents_searches_and_remembers(searcher, upstream, searxng, model, memory):
    import agents
    import openai

    agents.set_tracing_disabled(True)
    upstream.script(searches("tides", thought="Hm."), Say(ANSWER), Say("Still 06:42."))

    async def main():
        url, key = f"{searcher.url}/v1", ENVIRONMENT["ALICE"]
        async with openai.AsyncOpenAI(base_url=url, api_key=key) as client:
            llm = agents.OpenAIResponsesModel(model, client)
            agent = agents.Agent("a", model=llm, tools=[agents.WebSearchTool()])
            session = None
            if memory == "session":
                session = agents.OpenAIConversationsSession(openai_client=client)
            first = agents.Runner.run_streamed(agent, "High water?", session=session)
            async for _ in first.stream_events():
                pass
            assert first.final_output == ANSWER
            assert first.new_items[-1].raw_item.content[0].annotations[0].url == TIDES
            asked = [{"role": "user", "content": "Sure?"}]
            given = asked if session else first.to_input_list() + asked
            assert (await agents.Runner.run(agent, given, session=session)).final_output

    asyncio.run(main())
    assert searxng.queries == ["tides"] and json.dumps(upstream.last).count(EXCERPT) == 1
    assert returned_thoughts(upstream.last) == ["Hm."]


@pytest.mark.codex
@pytest.mark.parametrize(("protocol", "socket"), [("chat", False), ("messages", True)])
def test_codex_searches_and_sends_the_results_back(
    start, upstream, searxng, tmp_path, protocol, socket
):
    command = Say(calls=[("exec_command", {"cmd": "true"})])
    upstream.script(searches("tides", thought="Hm."), command, Say("All done."))

    def with_search(**changes):
        return start(tools={"search": searxng.settings}, **changes)

    run_codex(with_search, tmp_path, protocol, "acme-large", "supports_websockets = true" * socket)
    assert searxng.queries == ["tides"] and len(upstream.requests) == 3
    assert json.dumps(upstream.last).count(EXCERPT) == 1
    assert returned_thoughts(upstream.last) == ["Hm."]


@pytest.mark.agents
@pytest.mark.timeout(300)
def test_claude_code_searches(start, upstream, second_upstream, searxng, tmp_path):
    gateway = start(
        models={MODEL: {"routes": [{"upstream": "chat", "model": "m"}]}},
        tools={"search": searxng.settings},
        environment={"RESPGATE_API_KEY": ENVIRONMENT["ALICE"]},
    )
    upstream.script(
        Say(calls=[("WebSearch", {"query": "high water"})]),
        searches("tides"),
        Say("It is at 06:42."),
        Say("All done."),
    )
    assert "All done." in ClaudeCode(tmp_path, proxy=second_upstream).run(gateway)
    assert searxng.queries == ["tides"] and EXCERPT in json.dumps(upstream.requests[2])
    [told] = (m["content"] for m in upstream.last["messages"] if m["role"] == "tool")
    assert TIDES in told and "It is at 06:42." in told

"""Claude Code and OpenCode against strict scripted upstreams of every protocol."""

import base64
import json

import pytest

from tests.real.coding_agents import (
    CONTEXT_WINDOW,
    MODEL,
    ClaudeCode,
    OpenCode,
    OpenCodeOnMessages,
)
from tests.support.gateway import ENVIRONMENT, PROTOCOLS
from tests.support.strict import check_messages
from tests.support.upstream import Say, overflow, returned_thoughts
from tests.support.wire import PDF, PNG

pytestmark = [pytest.mark.agents, pytest.mark.timeout(300)]
every_pair = pytest.mark.parametrize(
    ("client", "protocol"),
    [
        *((client, protocol) for client in (ClaudeCode, OpenCode) for protocol in PROTOCOLS),
        (OpenCodeOnMessages, "chat"),
        (OpenCodeOnMessages, "responses"),
    ],
)
claude_code_on_every_protocol = pytest.mark.parametrize(
    ("client", "protocol"), [(ClaudeCode, protocol) for protocol in PROTOCOLS]
)


@pytest.fixture
def agent(client, tmp_path, second_upstream):
    return client(tmp_path, proxy=second_upstream)


@pytest.fixture
def gateway(start, upstream, client, protocol):
    def check_with_betas(body):
        """Anthropic takes these two from a request whose beta header came with it."""
        assert "context-management" in upstream.headers["anthropic-beta"]
        messages = [message for message in body["messages"] if message["role"] != "system"]
        others = {name: value for name, value in body.items() if name != "context_management"}
        check_messages(others | {"messages": messages})

    if client is ClaudeCode:
        upstream.checks["messages"] = check_with_betas
    route = {"upstream": protocol, "model": "claude-opus-5-5" if protocol == "messages" else "m"}
    return start(
        models={MODEL: {"routes": [route], "context_window": CONTEXT_WINDOW}},
        environment={"RESPGATE_API_KEY": ENVIRONMENT["ALICE"]},
    )


def tool_names(body):
    return [tool.get("function", tool)["name"] for tool in body["tools"]]


def calling(*calls, thought, tokens=100, finish="tool_calls"):
    def reply(body):
        assert {name for name, _ in calls} <= {*tool_names(body)}, "the tool was not declared"
        return Say("Working.", calls, thought, tokens, finish)

    return reply


def history(body):
    return body.get("messages") or body["input"]


def assert_extends(earlier, later):
    """The later request only adds to the history, so the upstream's prompt cache is hit."""
    name = "input" if "input" in later else "messages"
    prefix = later | {name: later[name][: len(earlier[name])]}
    assert json.dumps(prefix, indent=1) == json.dumps(earlier, indent=1)  # key order counts


@every_pair
def test_a_task_thinks_runs_tools_overflows_compacts_and_goes_on(
    gateway, upstream, agent, protocol
):
    (agent.project / "dot.png").write_bytes(PNG)
    (agent.project / "page.pdf").write_bytes(PDF)
    upstream.script(
        calling(agent.shell("echo before >> runs.txt; expr 6000 + 174"), thought="first"),
        calling(agent.read("dot.png"), agent.read("page.pdf"), thought="second"),
        overflow(protocol),
        Say("<summary>The password is swordfish.</summary>"),
        calling(agent.shell("echo after >> runs.txt"), thought="third"),
        Say("All done."),
    )
    assert "All done." in agent.run(gateway)
    assert (agent.project / "runs.txt").read_text() == "before\nafter\n"
    opening, ran, read, compaction, resumed, last = upstream.requests
    assert {"thinking", "reasoning", "reasoning_effort"} & set(opening)
    assert "6174" in json.dumps(history(ran)[len(history(opening)) :])
    for media in (PNG, PDF):
        assert base64.b64encode(media).decode() in json.dumps(read)
    assert returned_thoughts(ran) == ["first"]
    assert returned_thoughts(read) == ["first", "second"]
    assert returned_thoughts(last)[-1] == "third"
    assert "summary" in json.dumps(history(compaction)[-1])
    assert "swordfish" in json.dumps(resumed) and "runs.txt" not in json.dumps(history(resumed))

    if isinstance(agent, ClaudeCode) and protocol != "messages":
        assert "x-anthropic-billing-header" not in json.dumps(upstream.requests)
        for earlier, later in ((opening, ran), (ran, read), (resumed, last)):
            assert_extends(earlier, later)


@every_pair
def test_a_call_that_is_cut_in_its_arguments_is_not_run(gateway, upstream, agent, client):
    upstream.script(
        calling(agent.shell("echo whole >> runs.txt"), thought="first"),
        # The cut falls in the description, so a lenient parser would find the whole command.
        calling(agent.shell("echo cut >> runs.txt"), thought="second", finish="length"),
    )
    agent.run(gateway)
    assert not upstream.replies and not upstream.rejections
    assert (agent.project / "runs.txt").read_text() == "whole\n"
    if client is not OpenCodeOnMessages:  # which ends its turn there
        assert returned_thoughts(upstream.last) == ["first", "second"]


@claude_code_on_every_protocol
def test_claude_code_compacts_as_usage_nears_the_models_window(gateway, upstream, agent):
    upstream.script(
        calling(agent.shell("echo one"), thought="first", tokens=CONTEXT_WINDOW // 2),
        calling(agent.shell("echo two"), thought="second", tokens=CONTEXT_WINDOW - 10_000),
        Say("<summary>The password is swordfish.</summary>"),
        Say("All done."),
    )
    assert "All done." in agent.run(gateway)
    *_, compaction, resumed = upstream.requests
    assert len(upstream.requests) == 4 and "<summary>" in json.dumps(history(compaction))
    assert "swordfish" in json.dumps(resumed) and "echo one" not in json.dumps(resumed)


@claude_code_on_every_protocol
def test_claude_code_loads_a_deferred_tool(gateway, upstream, agent, protocol):
    upstream.script(
        calling(("ToolSearch", {"query": "select:CronList", "max_results": 1}), thought="first"),
        calling(("CronList", {}), thought="second"),
        Say("All done."),
    )
    assert "All done." in agent.run(gateway)
    opening, loaded, last = upstream.requests
    assert "CronList" not in tool_names(opening)
    if protocol != "messages":
        assert tool_names(loaded) == [*tool_names(opening), "CronList"]
        assert_extends(loaded, last)

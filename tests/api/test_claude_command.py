"""`respgate claude`, evaluated by a real shell."""

import subprocess

import anthropic

from tests.support.processes import free_port
from tests.support.wire import say

ROLES = ("FABLE", "OPUS", "SONNET", "HAIKU")


def evaluated(gateway, *options, **environment):
    """The variables that a shell has after `eval`, and the command's own result."""
    printed = gateway.cli("claude", "--url", f"{gateway.url}/v1/", *options)
    assert printed.returncode == 0, printed.stderr
    shell = ["/bin/sh", "-c", 'eval "$1" && /usr/bin/env -0', "sh", printed.stdout]
    listed = subprocess.check_output(shell, env=environment, cwd=gateway.folder, text=True)
    return dict(pair.split("=", 1) for pair in listed.split("\0") if pair), printed


def test_the_variables_reach_the_gateway(gateway, upstream, monkeypatch):
    assert "RESPGATE_API_KEY" in gateway.cli("claude", "--url", gateway.url).stderr
    monkeypatch.setitem(gateway.environment, "RESPGATE_API_KEY", "alice-secret")
    found, printed = evaluated(gateway, RESPGATE_API_KEY="alice-secret", ANTHROPIC_API_KEY="own")
    assert "alice-secret" not in printed.stdout and not printed.stderr
    assert "ANTHROPIC_API_KEY" not in found
    assert found["CLAUDE_CODE_MAX_CONTEXT_TOKENS"] == "50000"
    others = [f"ANTHROPIC_DEFAULT_{role}_MODEL" for role in ROLES]
    others += ["ANTHROPIC_SMALL_FAST_MODEL", "CLAUDE_CODE_SUBAGENT_MODEL"]
    assert {found[variable] for variable in others} == {"chat"}
    client = anthropic.Anthropic(
        base_url=found["ANTHROPIC_BASE_URL"], auth_token=found["ANTHROPIC_AUTH_TOKEN"]
    )
    reply = client.messages.create(
        model=found["ANTHROPIC_MODEL"], max_tokens=99, messages=[say("user", "hi")]
    )
    assert reply.content[0].text == upstream.default.text


def test_limits_are_given_only_where_known(start):
    route = {"upstream": "chat", "model": "unlisted"}
    stated = {"routes": [route | {"quirks": {"max_tokens": 7000}}], "context_window": 90_000}
    gateway = start(keys=None, models={"small": {"routes": [route]}, "stated": stated})
    earlier, _ = evaluated(gateway, "--model", "stated")
    assert earlier["CLAUDE_CODE_MAX_CONTEXT_TOKENS"] == "90000"
    assert earlier["CLAUDE_CODE_MAX_OUTPUT_TOKENS"] == "7000"
    found, printed = evaluated(gateway, "--model", "small", **earlier)
    assert not [variable for variable in found if variable.startswith("CLAUDE_CODE_MAX")]
    assert "--context-window" in printed.stderr and found["ANTHROPIC_AUTH_TOKEN"] == "unused"
    found, printed = evaluated(gateway, "--model", "small", "--context-window", 64_000)
    assert found["CLAUDE_CODE_MAX_CONTEXT_TOKENS"] == "64000" and not printed.stderr


def test_a_name_from_the_upstream_stays_text(prepare, second_upstream):
    name = 'it\'s $(touch ran) `touch ran`;\ntouch ran "$HOME" \\'
    second_upstream.models = [{"id": name}]
    gateway = prepare()
    gateway.start("serve", "--upstream", second_upstream.url, "--port", str(gateway.port))
    assert evaluated(gateway)[0]["ANTHROPIC_MODEL"] == name
    assert not (gateway.folder / "ran").exists()


def test_a_failure_makes_eval_fail(gateway, monkeypatch):
    monkeypatch.setitem(gateway.environment, "RESPGATE_API_KEY", "alice-secret")
    for options, complaint in (
        (("--url", gateway.url, "--model", "nope"), "chat, messages, responses"),
        (("--url", f"http://127.0.0.1:{free_port()}"), "no gateway answers"),
    ):
        printed = gateway.cli("claude", *options)
        assert (printed.returncode, printed.stdout) == (
            1,
            "false\n",
        ) and complaint in printed.stderr

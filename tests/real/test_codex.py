"""Codex CLI, with the configuration that `respgate codex` prints, against scripted upstreams."""

import json
import subprocess
import sys

import pytest

from tests.support.gateway import bearer
from tests.support.processes import ROOT
from tests.support.upstream import Say
from tests.support.wire import chat_stream, chunk, fragment, sse

pytestmark = pytest.mark.codex
PATCH = "*** Begin Patch\n*** Add File: patched.txt\n+hi\n*** End Patch\n"
COMMAND = "echo hello > hello.txt && cat hello.txt"
# Unsandboxed, which is safe only because the upstream is a script. Nothing calls home.
SETTINGS = """approval_policy = "never"
sandbox_mode = "danger-full-access"
check_for_update_on_startup = false
"""
TABLES = f"""
[analytics]
enabled = false
[feedback]
enabled = false
[otel]
exporter = "none"
trace_exporter = "none"
metrics_exporter = "none"
[features]
plugins = false
remote_plugin = false
apps = false
daemon_auto_start = false
daemon_updates = false
unbounded_connection_retries = false
[mcp_servers.shop]
command = {json.dumps(sys.executable)}
args = [{json.dumps(str(ROOT / "tests/real/mcp_shop.py"))}]
required = true
"""
STEPS = {
    "acme-large": [
        ("exec_command", {"cmd": COMMAND}),
        ("apply_patch", {"input": PATCH}),
        ("mcp__shop__lookup_order", {}),
    ],
    "gpt-5.5": [
        ("exec_command", {"cmd": COMMAND}),
        ("apply_patch", {"input": PATCH}),
        ("tool_search", {"query": "lookup order"}),
        ("mcp__shop__lookup_order", {}),
    ],
    "gpt-6.2-sol": [
        ("exec", {"input": f"text(await tools.exec_command({json.dumps({'cmd': COMMAND})}))"}),
        ("exec", {"input": f"text(await tools.apply_patch({json.dumps(PATCH)}))"}),
        ("exec", {"input": "text(await tools.mcp__shop__lookup_order({}))"}),
    ],
}


def run_codex(start, folder, protocol, model, provider=""):
    route = {"upstream": protocol, "model": "claude-sonnet-4-5" if protocol == "messages" else "m"}
    settings = {"routes": [route], "context_window": 100_000}
    gateway = start(models={model: settings}, environment={"RESPGATE_API_KEY": "alice-secret"})
    catalog = ["--catalog"] * (model == "acme-large")
    printed = gateway.cli("codex", "--url", gateway.url, "--model", model, *catalog).stdout
    for name in ("home", "project"):
        (folder / name).mkdir()
    (folder / "home/config.toml").write_text(SETTINGS + printed + provider + TABLES)
    command = [
        ROOT / "tests/real/node_modules/.bin/codex",
        "exec",
        "--strict-config",
        "--skip-git-repo-check",
    ]
    finished = subprocess.run(
        [*command, "--ephemeral", "--json", "Do the task."],
        cwd=folder / "project",
        env=gateway.environment | {"CODEX_HOME": str(folder / "home")},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=90,
    )
    assert finished.returncode == 0, finished.stdout + finished.stderr
    assert "All done." in finished.stdout and "turn.completed" in finished.stdout.splitlines()[-1]
    return gateway


def calling(name, arguments, tokens):
    def reply(body):
        assert f'"name": "{name}"' in json.dumps(body["tools"]), "the tool was not declared"
        return Say("Working.", [(name, arguments)], thought="ponder", tokens=tokens)

    return reply


@pytest.mark.parametrize("model", STEPS)
@pytest.mark.parametrize(
    ("protocol", "method"), [("chat", "POST"), ("messages", "POST"), ("chat", "WS")]
)
def test_codex_runs_patches_calls_mcp_compacts_and_carries_on(
    start, upstream, tmp_path, model, protocol, method
):
    *steps, last = STEPS[model]
    upstream.script(
        *(calling(*step, 100) for step in steps),
        calling(*last, 80_000),
        Say("so far"),
        Say("All done."),
    )
    gateway = run_codex(
        start, tmp_path, protocol, model, "supports_websockets = true" * (method == "WS")
    )
    written = {path.name: path.read_text() for path in (tmp_path / "project").glob("*.txt")}
    assert written == {"hello.txt": "hello\n", "patched.txt": "hi\n"}
    summarising, after = map(json.dumps, upstream.requests[-2:])
    assert "order shipped" in summarising and summarising.count("ponder") >= len(STEPS[model])
    assert "so far" in after and "order shipped" not in after
    traces = gateway.http.get("/v1/traces", headers=bearer("root")).json()["data"]
    assert {(trace["method"], trace["outcome"]) for trace in traces} == {(method, "completed")}


def test_codex_recovers_from_a_broken_stream(start, upstream, tmp_path):
    upstream.script(sse(chunk("half")), Say("All done."))
    run_codex(start, tmp_path, "chat", "acme-large")
    assert len(upstream.requests) == 2


@pytest.mark.parametrize("index", [0, 1], ids=["same index", "new index"])
def test_codex_runs_a_restated_call_once(start, upstream, tmp_path, index):
    arguments = json.dumps({"cmd": "echo ran >> runs.txt"})
    deltas = (fragment(n, "c", "exec_command", arguments) for n in (0, index))
    upstream.script(chat_stream(*deltas, finish="tool_calls"), Say("All done."))
    run_codex(start, tmp_path, "chat", "acme-large")
    assert (tmp_path / "project/runs.txt").read_text() == "ran\n"

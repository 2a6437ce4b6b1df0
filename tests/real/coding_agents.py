"""Claude Code and OpenCode, run headless against a gateway with nothing of the user's in reach."""

import json
import os
import subprocess

from tests.support.gateway import ENVIRONMENT
from tests.support.processes import ROOT

MODEL = "acme-large"
CONTEXT_WINDOW = 200_000
_PROGRAMS = ROOT / "tests/real/node_modules/.bin"
_TASK = "Do the task."


class Agent:
    """A coding agent with its own home and project. What it sends elsewhere goes to `proxy`."""

    exit_statuses = (0,)

    def __init__(self, folder, proxy):
        self.project, self._home, self._proxy = folder / "project", folder / "home", proxy
        self.project.mkdir()
        self._home.mkdir()

    def _run(self, command, environment):
        proxy = self._proxy.url.removesuffix("/v1")
        environment = environment | {
            "PATH": os.environ["PATH"],
            "HOME": str(self._home),
            "TMPDIR": str(self._home),
            "HTTP_PROXY": proxy,
            "HTTPS_PROXY": proxy,
            "NO_PROXY": "127.0.0.1",
        }
        finished = subprocess.run(
            command,
            cwd=self.project,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=240,
        )
        assert finished.returncode in self.exit_statuses, finished.stdout + finished.stderr
        assert not self._proxy.accepted, "it tried to reach another host"
        return finished.stdout


class ClaudeCode(Agent):
    """Claude Code, set up by `respgate claude`."""

    def shell(self, command):
        return "Bash", {"command": command, "description": "Run the command"}

    def read(self, name):
        return "Read", {"file_path": str(self.project / name)}

    def run(self, gateway):
        """What it prints."""
        environment = {
            "RESPGATE_API_KEY": ENVIRONMENT["ALICE"],
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "DISABLE_AUTOUPDATER": "1",
            "DISABLE_ERROR_REPORTING": "1",
            "DISABLE_TELEMETRY": "1",
        }
        options = ["--permission-mode", "dontAsk", "--allowedTools", "Bash,Read,WebSearch"]
        setup = gateway.cli("claude", "--url", gateway.url, "--model", MODEL)
        assert setup.returncode == 0, setup.stderr
        shell = ["sh", "-c", f'{setup.stdout}\nexec "$@"', "sh"]
        return self._run([*shell, _PROGRAMS / "claude", "-p", _TASK, *options], environment)


class OpenCode(Agent):
    """OpenCode through its Chat provider."""

    exit_statuses = (0, 1)  # 1 after an overflow, even one that it has recovered from
    package = "@ai-sdk/openai-compatible"
    options = {"reasoningEffort": "medium"}

    def shell(self, command):
        return "bash", {"command": command, "description": "Run the command"}

    def read(self, name):
        return "read", {"filePath": str(self.project / name)}

    def run(self, gateway):
        """What it prints."""
        model = {
            "reasoning": True,
            "options": self.options,
            "modalities": {"input": ["text", "image", "pdf"], "output": ["text"]},
            "limit": {"context": CONTEXT_WINDOW, "output": 16_000},
        }
        provider = {
            "npm": self.package,
            "options": {"baseURL": f"{gateway.url}/v1", "apiKey": ENVIRONMENT["ALICE"]},
            "models": {MODEL: model},
        }
        config = {"share": "disabled", "provider": {"gateway": provider}}
        environment = {
            "OPENCODE_CONFIG_CONTENT": json.dumps(config),
            "OPENCODE_DISABLE_AUTOUPDATE": "1",
            "OPENCODE_DISABLE_DEFAULT_PLUGINS": "1",
            "OPENCODE_DISABLE_LSP_DOWNLOAD": "1",
            "OPENCODE_DISABLE_MODELS_FETCH": "1",
            "npm_config_offline": "true",
        }
        options = ["--model", f"gateway/{MODEL}", "--title", "Task"]
        return self._run([_PROGRAMS / "opencode", "run", _TASK, *options], environment)


class OpenCodeOnMessages(OpenCode):
    """OpenCode through its Messages provider."""

    package = "@ai-sdk/anthropic"
    options = {"thinking": {"type": "enabled", "budgetTokens": 4096}}

"""The other gateways: each is installed into `.tools`, and run quietly against loopback."""

import subprocess
import sys
from typing import NamedTuple

from tests.support.processes import TOOLS

_LITELLM = """model_list:
  - model_name: chat
    litellm_params:
      {{model: openai/m, api_base: "{url}", api_key: k, use_chat_completions_api: true}}
general_settings: {{master_key: sk-bench}}
litellm_settings: {{telemetry: false, drop_params: true}}
"""
_SWITCHYARD_FORMATS = {
    "chat": "openai_chat",
    "messages": "anthropic_messages",
    "responses": "openai_responses",
}
_SWITCHYARD_ROUTE = """
[llm_clients.{route}]
format = "{format}"
base_url = "{url}"
[targets.{route}]
id = "m-{route}"
llm_client = "{route}"
[routes.{route}]
id = "{route}"
type = "passthrough"
target = "{route}"
"""
# The wheel has no command. Its server is native, and runs on threads of its own.
_SWITCHYARD_MAIN = """import signal, sys
from switchyard_rust.server import Server
with Server(sys.argv[1], int(sys.argv[2])):
    signal.pause()
"""


class Launch(NamedTuple):
    """How to start a peer."""

    command: list
    environment: dict


def _pip_install(name, *requirements):
    """The programs' folder of a virtual environment that has these."""
    programs = TOOLS / name / "bin"
    if not programs.exists():
        subprocess.run([sys.executable, "-m", "venv", programs.parent], check=True)
    install = [programs / "pip", "install", "-q", "--disable-pip-version-check", *requirements]
    subprocess.run(install, check=True)
    return programs


def _relay(folder, port, url):
    program = _pip_install("peers", "codex-relay==0.5.8") / "codex-relay"
    return Launch([program, "--port", port, "--upstream", url], {"RUST_LOG": "error"})


def _litellm(folder, port, url):
    program = _pip_install("peers", "litellm[proxy]==1.108.22") / "litellm"
    config = folder / "litellm.yaml"
    config.write_text(_LITELLM.format(url=url))
    return Launch(
        [program, "--config", config, "--host", "127.0.0.1", "--port", port, "--telemetry=False"],
        {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_LOG": "ERROR"},
    )


def _switchyard(folder, port, url):
    python = _pip_install("switchyard", "nemo-switchyard==0.3.0") / "python"
    routes = (
        _SWITCHYARD_ROUTE.format(route=route, format=name, url=url)
        for route, name in _SWITCHYARD_FORMATS.items()
    )
    config = folder / "switchyard.toml"
    config.write_text("schema_version = 1\n" + "".join(routes))
    return Launch(
        [python, "-c", _SWITCHYARD_MAIN, config, port],
        {"RUST_LOG": "error", "OTEL_SDK_DISABLED": "true"},
    )


def _anthropic_proxy(folder, port, url):
    root = TOOLS / "anthropic-proxy"
    install = ["cargo", "install", "-q", "--locked", "--root", root, "anthropic-proxy@1.2.0"]
    subprocess.run(install, check=True)
    config = folder / "anthropic-proxy.env"  # given none, it reads the user's own
    config.touch()
    return Launch(
        [root / "bin/anthropic-proxy", "--config", config, "--bind", "127.0.0.1", "--port", port],
        {"UPSTREAM_BASE_URL": url, "RUST_LOG": "error"},
    )


# Each takes a folder for its configuration, its port and the upstream's URL.
PEERS = {
    "relay": _relay,
    "switchyard": _switchyard,
    "anthropic-proxy": _anthropic_proxy,
    "litellm": _litellm,
}

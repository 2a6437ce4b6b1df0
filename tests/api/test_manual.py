"""Follows the manual as a reader would, with loopback stand-ins for the hosts that it names."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
import tomllib
from dataclasses import dataclass
from pathlib import Path

import msgspec
import pytest

from respgate import config, profiles
from respgate.codec.dialect import Quirks
from respgate.config_file import parse_config
from tests.support.processes import ROOT, eventually, free_port, group_members

FIRST_PAGES = [ROOT / "README.md", ROOT / "docs/getting-started.md"]  # they start the gateway
PAGES = [*dict.fromkeys([*FIRST_PAGES, *sorted(ROOT.glob("docs/*.md"))])]
UPSTREAM_URLS = (
    "http://localhost:11434/v1",
    "http://127.0.0.1:8080/v1",
    "https://api.anthropic.com/v1",
)
# The only commands that are not run.
INSTALLS = {
    "python3 -m venv .venv && . .venv/bin/activate && pip install .",
    "pip install .",
    "pip install '.[postgres,valkey,s3]'",
    "./test",
    "sudo deploy/respgate-admin keys create alice",
    "docker exec CONTAINER respgate keys create alice",
}
BENCHMARKS = {
    ".venv/bin/python -m benches.cpu",
    ".venv/bin/python -m benches.capacity",
    ".venv/bin/python -m benches.scaling",
    ".venv/bin/python -m benches.scaling_replies",
    ".venv/bin/python -m benches.trace_search",
    ".venv/bin/pytest benches",
}
# Some examples only define something. Each is followed by code that uses it.
USES = {
    "create_app(": """
from starlette.testclient import TestClient
request = {"model": "coder", "input": "Hi"}
reply = TestClient(app, headers=KEY).post("/llm/v1/responses", json=request)
assert reply.json()["status"] == "completed", reply.text
""",
    "def whoami(": """
from starlette.testclient import TestClient
from respgate.api.endpoint import Endpoint
from respgate.app import create_app
app = create_app("respgate.toml")
app.add_route("/v1/whoami", Endpoint(whoami))
assert TestClient(app, headers=KEY).get("/v1/whoami").json() == {"key": "alice"}
""",
}
# Stand-ins for the coding agents, which ask once with the settings that they were given.
HELLO = '"max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]'
ASK = f"""curl "$url" -H "Authorization: Bearer $key" -d '{{"model": "'"$model"'", {HELLO}}}'"""
AGENTS = {
    "claude": "url=$ANTHROPIC_BASE_URL/v1/messages key=$ANTHROPIC_AUTH_TOKEN "
    "model=$ANTHROPIC_MODEL",
    "qwen": "url=$OPENAI_BASE_URL/chat/completions key=$OPENAI_API_KEY model=$4",
    "opencode": "url=$1/chat/completions key=$(printenv $2) model=$3",
}
KEY = 'import os\nKEY = {"x-api-key": os.environ["RESPGATE_API_KEY"]}\n'
FENCE = re.compile(r"^ *```(.*?)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
SERVES = re.compile(r"respgate (serve|demo)\b")


@dataclass
class Block:
    language: str
    text: str


def blocks(page):
    return [Block(*found) for found in FENCE.findall(page.read_text("utf-8"))]


def prose(page):
    return FENCE.sub("", page.read_text("utf-8"))


def commands(block):
    return [re.sub(r"\s+# .*", "", line) for line in block.text.splitlines()]


def contains(whole, part):
    """Whether a JSON value has all that the manual shows of it."""
    if isinstance(part, dict):
        return all(name in whole and contains(whole[name], part[name]) for name in part)
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(contains, whole, part))
    return whole == part


class Reader:
    """One shell in an empty folder, and the gateway that was last started from it."""

    def __init__(self, folder, engine, upstream):
        self.folder, self.upstream, self.port = folder, upstream, free_port()
        self.server = None
        self.output = ""
        programs = {name: f"{settings}\n{ASK}" for name, settings in AGENTS.items()}
        programs["respgate"] = f'exec {shlex.quote(sys.executable)} -m respgate "$@"'
        for name, script in programs.items():
            (folder / name).write_text(f"#!/bin/sh\n{script}\n")
            (folder / name).chmod(0o755)
        (folder / ".curlrc").write_text("fail-with-body\nsilent\nshow-error\n")
        self.environment = {
            "HOME": str(folder),
            "PATH": f"{folder}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": os.environ.get("PYTHONPATH", ""),
            "RESPGATE_PURE_PYTHON": str(int(engine == "python")),
        }

    def localised(self, text):
        """`text` with stand-ins for its addresses, and the port for commands that assume one."""
        text = re.sub(r"\b8000\b", str(self.port), text)
        text = text.replace("localhost", "127.0.0.1").replace("0.0.0.0", "127.0.0.1")
        for url in UPSTREAM_URLS:
            text = text.replace(url.replace("localhost", "127.0.0.1"), self.upstream.url)
        text = re.sub(r"respgate (demo|serve(?= --upstream))", rf"\g<0> --port {self.port}", text)
        text = re.sub("respgate (codex|claude)", rf"\g<0> --url http://127.0.0.1:{self.port}", text)
        ours = {f"127.0.0.1:{port}" for port in (self.port, self.upstream.server_port)}
        named = re.findall(r"(?<=http://)[\w.:-]+|(?<=https://)[\w.:-]+|127\.0\.0\.1:\d+", text)
        assert set(named) <= ours, f"an address has no stand-in: {text}"
        return text

    def run(self, *command):
        done = subprocess.run(
            command, cwd=self.folder, env=self.environment, capture_output=True, text=True
        )
        assert done.returncode == 0, f"{command[-1]}\n{done.stdout}\n{done.stderr}"
        return done.stdout

    def shell(self, block):
        """Keeps the variables that the block sets, and the output of its last command."""
        lines = [line for line in commands(block) if line not in INSTALLS | BENCHMARKS]
        server = lines.pop() if lines and SERVES.match(lines[-1]) else None
        steps = re.split(r"(?<!\\)\n", "\n".join(lines))
        for step in filter(None, steps):
            script = f"set -aeuo pipefail\n{self.localised(step)}\nenv -0 > variables"
            self.output = self.run("bash", "-c", script)
            variables = (self.folder / "variables").read_text().split("\0")
            self.environment = dict(pair.split("=", 1) for pair in variables if pair)
        if server:
            self.serve(self.localised(server).removesuffix("&"))

    def serve(self, command):
        self.stop()
        log = self.folder / "access.log"  # where the manual sends the output, if anywhere
        with log.open("wb") as output:
            self.server = subprocess.Popen(
                ["bash", "-c", f"exec {command}"],
                cwd=self.folder,
                env=self.environment,
                stdout=output,
                start_new_session=True,
            )
        ready = "Still serving" if "demo" in command else "listening"
        eventually(lambda: ready in log.read_text() or self.server.poll() is not None, 60)
        assert self.server.poll() is None, command

    def stop(self):
        if self.server and self.server.poll() is None:
            os.killpg(self.server.pid, signal.SIGTERM)
            self.server.wait()
            eventually(lambda: not group_members(self.server.pid))

    def follow(self, page):
        """A page's Python blocks make one program. JSON and HTTP blocks show the last output."""
        program = ""
        for block in blocks(page):
            match block.language:
                case "sh":
                    self.shell(block)
                case "python":
                    program += self.localised(block.text)
                    program += "".join(
                        KEY + use for sign, use in USES.items() if sign in block.text
                    )
                case "json":
                    assert contains(json.loads(self.output), json.loads(block.text)), self.output
                case "jsonc":
                    self.opencode(json.loads(self.localised(block.text).partition("\n")[2]))
                case "http":
                    assert set(block.text.splitlines()) <= set(self.output.splitlines())
                case "toml" if block.text.startswith("# respgate.toml"):
                    (self.folder / "respgate.toml").write_text(self.localised(block.text))
                case _:
                    assert block.language in ("toml", "text"), f"{page.name}: untested {block}"
        if program:
            self.python(program)

    def opencode(self, settings):
        provider = settings["provider"]["respgate"]
        variable = re.fullmatch(r"{env:(\w+)}", provider["options"]["apiKey"])[1]
        reply = self.run("opencode", provider["options"]["baseURL"], variable, *provider["models"])
        assert self.upstream.default.text in reply

    def python(self, program):
        """Each `print` shows a model's answer. An embedded gateway takes the served one's place."""
        embeds = "create_app(" in program
        if embeds:
            self.stop()
        printed = self.run(sys.executable, "-c", program).splitlines()
        assert printed == [self.upstream.default.text] * program.count("print(")
        if embeds:
            self.serve("respgate serve")


@pytest.mark.timeout(300)
def test_the_examples_run_in_order(engine, upstream, tmp_path):
    reader = Reader(tmp_path, engine, upstream)
    try:
        for page in PAGES:
            reader.follow(page)
    finally:
        reader.stop()


def test_every_exempt_command_is_still_in_the_manual():
    shown = {line for page in PAGES for block in blocks(page) for line in commands(block)}
    assert shown >= INSTALLS | BENCHMARKS


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(block.text, id=page.name)
        for page in PAGES
        for block in blocks(page)
        if block.language == "toml"
    ],
)
def test_a_configuration_loads(text, monkeypatch, tmp_path):
    document = tomllib.loads(text)
    if text.startswith("# profiles.toml"):
        table = profiles.table()
        table = table | {name: table[name] | added for name, added in document.items()}
        monkeypatch.setattr(profiles, "table", lambda: table)
        for name, profile in document["profiles"].items():
            assert profiles.by_host(profile["hosts"][0]) == name
            assert profiles.resolve(profiles.quirk_names("chat", name, "m"), {}) != Quirks()
        return
    exported = dict(re.findall(r"(\w+_URL)=(\S+)", (ROOT / "docs/operations.md").read_text()))
    for variable in ("RESPGATE_SECRET", *re.findall(r'_env = "(\w+)"', text)):
        monkeypatch.setenv(variable, exported.get(variable, f"{variable}-0123456789" * 2))
    monkeypatch.setattr("respgate.config_file.find_spec", lambda _: True)  # extras are optional
    minimal = {"upstreams": {"local": {"protocol": "chat", "base_url": UPSTREAM_URLS[1]}}}
    loaded = parse_config(minimal | document, tmp_path)
    assert contains(json.loads(msgspec.json.encode(loaded)), document)


@pytest.mark.parametrize(
    ("page", "shape"),
    [
        *(
            ("configuration.md", shape)
            for shape in (config.Server, config.UpstreamSettings, config.ModelSettings, config.Key)
        ),
        *(("configuration.md", shape) for shape in (config.Retries, config.Storage, config.Traces)),
        *(("configuration.md", shape) for shape in (config.Tools, config.Search)),
        ("billing.md", config.Price),
        ("providers.md", Quirks),
    ],
)
def test_every_setting_is_described(page, shape):
    named = set(re.findall(r"`(\w+)", prose(ROOT / "docs" / page)))
    assert set(shape.__struct_fields__) <= named


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_resolve(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / Path(path or page.name)
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page():
    assert all(f"(docs/{page.name})" in prose(PAGES[0]) for page in PAGES[1:])

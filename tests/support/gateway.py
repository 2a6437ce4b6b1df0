"""A real gateway process under Granian, and a client for it."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import httpx
import openai

from tests.support.checks import check_schema, check_stream
from tests.support.processes import eventually, free_port, worker_pids

PROTOCOLS = ("chat", "messages", "responses")
UPSTREAM_KEY = "upstream-secret-0123456789"
ENVIRONMENT = {
    "ALICE": "alice-secret",
    "BOB": "bob-secret",
    "ROOT": "root-secret",
    "UP_KEY": UPSTREAM_KEY,
}
KEYS = {
    "alice": {"key_env": "ALICE"},
    "bob": {"key_env": "BOB"},
    "root": {"key_env": "ROOT", "admin": True},
}


def bearer(name):
    return {"authorization": f"Bearer {ENVIRONMENT.get(name.upper(), name)}"}


def _toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(k)} = {_toml(v)}" for k, v in value.items()) + "}"
    return (
        "[" + ", ".join(map(_toml, value)) + "]" if isinstance(value, list) else json.dumps(value)
    )


def merged(base, changes):
    both = {
        key: merged(base[key], changes[key]) for key in base if isinstance(changes.get(key), dict)
    }
    return {key: value for key, value in (base | changes | both).items() if value is not None}


def standard_config(url):
    """One upstream and one model for each protocol, named after it."""
    models = {"chat": "m", "messages": "claude-sonnet-4-5", "responses": "m"}
    return {
        "upstreams": {
            p: {"protocol": p, "base_url": url, "api_key_env": "UP_KEY"} for p in PROTOCOLS
        },
        "models": {
            p: {
                "routes": [{"upstream": p, "model": models[p]}],
                "price": {"input": 1, "output": 10},
            }
            for p in PROTOCOLS
        },
        "keys": KEYS,
        "retries": {"rounds": 0},
    }


class Gateway:
    process = None
    program = (sys.executable, "-m", "respgate")

    def __init__(self, engine, folder, config, environment=None, port=None):
        self.engine, self.folder, self.port = engine, folder, port or free_port()
        self.environment = os.environ | ENVIRONMENT | {"XDG_STATE_HOME": str(folder / "xdg")}
        self.environment |= environment or {}
        self.environment["RESPGATE_PURE_PYTHON"] = str(int(engine == "python"))
        self.url = f"http://127.0.0.1:{self.port}"
        self.http = httpx.Client(
            base_url=self.url, headers=bearer("alice"), trust_env=False, timeout=30, verify=False
        )
        self.configure(config)

    def configure(self, config):
        self.config = merged({"server": {"port": self.port, "data_dir": "state"}}, config)
        text = "".join(f"{key} = {_toml(value)}\n" for key, value in self.config.items())
        (self.folder / "respgate.toml").write_text(text, "utf-8")

    def start(self, *arguments):
        command = [*self.program, *(arguments or ["serve"])]
        with (self.folder / "stdout").open("wb") as out, (self.folder / "stderr").open("wb") as err:
            self.process = subprocess.Popen(
                command,
                cwd=self.folder,
                env=self.environment,
                stdout=out,
                stderr=err,
                start_new_session=True,
            )
        eventually(lambda: "listening" in self.output() or self.process.poll() is not None, 30)
        assert f"engine={self.engine}" in self.output(), self.output("stderr")
        return self

    def output(self, name="stdout"):
        return (self.folder / name).read_text("utf-8")

    def files_with(self, text):
        """Those of its logs and data that hold these bytes."""
        found = []
        for path in filter(Path.is_file, self.folder.rglob("*")):
            with contextlib.suppress(FileNotFoundError):  # it was temporary
                found += [path.name] * (text in path.read_bytes())
        return found

    def cli(self, *arguments, seconds=60):
        command = [*self.program, *map(str, arguments)]
        return subprocess.run(
            command,
            cwd=self.folder,
            env=self.environment,
            capture_output=True,
            text=True,
            timeout=seconds,
        )

    @property
    def workers(self):
        return worker_pids(self.process.pid)

    def kill(self):
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def sdk(self, key="alice"):
        return openai.OpenAI(
            base_url=f"{self.url}/v1", api_key=ENVIRONMENT[key.upper()], max_retries=0
        )

    def post(self, *items, key="alice", path="/v1/responses", headers=None, **fields):
        body = {"model": "chat", "input": list(items) or "hi", **fields}
        return self.http.post(path, json=body, headers=bearer(key) | (headers or {}))

    def ask(self, *items, **fields):
        """The final response of a request that must succeed and be valid."""
        reply = self.post(*items, **fields)
        assert reply.status_code == 200, reply.text
        if fields.get("stream"):
            return check_stream(reply.content)
        if all(tool["type"] == "function" for tool in fields.get("tools", [])):
            check_schema(reply.json(), "ResponseResource")
        return reply.json()

    def open_stream(self, key="alice", **fields):
        body = {"model": "chat", "input": "hi", "stream": True, **fields}
        return self.http.stream("POST", "/v1/responses", json=body, headers=bearer(key))

    def trace(self, source):
        """Of an HTTP reply or a response object."""
        name = source["id"] if isinstance(source, dict) else source.headers["x-gateway-trace-id"]
        return self.http.get(f"/v1/traces/{name}", headers=bearer("root")).raise_for_status().json()

    def upload(self, name, data, key="alice", **fields):
        return self.http.post(
            "/v1/files",
            files={"file": (name, data)},
            data={"purpose": "user_data", **fields},
            headers=bearer(key),
        )


def refusal(reply):
    """(status, code, param) of an error, whose message must name its trace."""
    error = reply.json()["error"]
    assert reply.headers["x-gateway-trace-id"] in error["message"]
    return reply.status_code, error["code"], error["param"]

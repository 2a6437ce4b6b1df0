"""The app mounted in another one, under another server."""

import subprocess
import sys

from tests.support.checks import text_of
from tests.support.gateway import refusal
from tests.support.processes import eventually, is_listening

HOST_APP = """
from starlette.applications import Starlette
from starlette.routing import Mount

from respgate.app import create_app
from respgate.codec import engine

def parse(body, *limit, real=engine.parse):
    if b"panic" in body:
        raise getattr(engine, "Panic", RuntimeError)(body)
    return real(body, *limit)

engine.parse = parse
app = Starlette(routes=[Mount("/llm", create_app("respgate.toml"))])
"""


def test_mounted_under_uvicorn_where_a_panic_fails_one_request(prepare):
    gateway = prepare()
    (gateway.folder / "host.py").write_text(HOST_APP)
    command = [
        sys.executable,
        "-m",
        "uvicorn",
        "host:app",
        "--port",
        str(gateway.port),
        "--loop",
        "asyncio",
    ]
    server = subprocess.Popen(
        command, cwd=gateway.folder, env=gateway.environment, stderr=subprocess.PIPE, text=True
    )
    try:
        eventually(lambda: is_listening(gateway.port))
        gateway.http.base_url = f"{gateway.url}/llm"
        assert refusal(gateway.post(input="panic private-words"))[:2] == (500, "internal_error")
        response = gateway.ask(stream=True)
        assert text_of(response) == "Hello." and gateway.trace(response)["key"] == "alice"
    finally:
        server.kill()
    log = server.communicate()[1]
    assert "in trace" in log and "in parse" in log and "private-words" not in log

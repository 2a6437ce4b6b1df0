"""`respgate demo`: the gateway in front of a built-in Chat server that says your words back."""

import contextlib
import re
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import httpx
import orjson

from respgate.config_file import Source
from respgate.server import serve

_PROMPT = "These words went up as Chat Completions and came back as Responses events."


class _Echo(BaseHTTPRequestHandler):
    """A Chat Completions server that answers with the last message."""

    def log_message(self, format: str, *args: Any) -> None:
        """The gateway logs the requests."""

    def _start(self, content_type: str) -> None:
        self.send_response(200)
        self.send_header("content-type", content_type)
        self.end_headers()

    def do_GET(self) -> None:
        """Lists the one model."""
        self._start("application/json")
        self.wfile.write(orjson.dumps({"data": [{"id": "echo"}]}))

    def do_POST(self) -> None:
        """Answers a completion, a word at a time if it is streamed."""
        request = orjson.loads(self.rfile.read(int(self.headers["content-length"])))
        content = request["messages"][-1]["content"] or ""
        text = (
            content
            if isinstance(content, str)
            else " ".join(part.get("text", "") for part in content)
        )
        words = re.findall(r"\s*\S+", text)
        usage = {"prompt_tokens": len(words), "completion_tokens": len(words)}
        if not request.get("stream"):
            self._start("application/json")
            choice = {
                "index": 0,
                "message": {"role": "assistant", "content": text},
                "finish_reason": "stop",
            }
            self.wfile.write(orjson.dumps({"choices": [choice], "usage": usage}))
            return
        self._start("text/event-stream")
        chunks: list[Any] = [
            {"choices": [{"index": 0, "delta": {"content": word}}]} for word in words
        ]
        chunks.append(
            {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}], "usage": usage}
        )
        with contextlib.suppress(OSError):
            for chunk in chunks:
                self.wfile.write(b"data: %b\n\n" % orjson.dumps(chunk))
                time.sleep(min(0.03, 1 / len(chunks)))
            self.wfile.write(b"data: [DONE]\n\n")


def _show(url: str) -> None:
    request = {"model": "echo", "input": _PROMPT, "stream": True}
    print(f"\nPOST {url}/v1/responses")
    with httpx.stream("POST", f"{url}/v1/responses", json=request, trust_env=False) as response:
        for line in response.iter_lines():
            if line.startswith("data: {"):
                print(orjson.loads(line[6:]).get("delta", ""), end="", flush=True)
    print(f"\n\nStill serving. The console is at {url}/console, or try:")
    print(f"""  curl {url}/v1/responses -d '{{"model": "echo", "input": "hi"}}'""", flush=True)


def run(port: int) -> None:
    """Serves the demo until it is stopped, and shows one streamed request."""
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), _Echo) as echo,
        tempfile.TemporaryDirectory() as folder,
    ):
        threading.Thread(target=echo.serve_forever, daemon=True).start()
        server = {"port": port, "data_dir": folder, "access_log": False}
        serve(Source(upstream=f"http://127.0.0.1:{echo.server_port}/v1", server=server), then=_show)

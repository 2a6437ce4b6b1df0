"""A scripted model server on a real socket. It rejects what strict upstreams reject."""

import contextlib
import json
import select
import socket
import struct
import threading
import time
import traceback
from collections import deque
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support import wire
from tests.support.strict import CHECKS

RESET, CLOSE, HANG = "reset", "close", "hang"
_PROTOCOLS = {
    "/v1/chat/completions": "chat",
    "/v1/messages": "messages",
    "/v1/responses": "responses",
}
_STOP_REASONS = {"stop": "end_turn", "tool_calls": "tool_use", "length": "max_tokens"}


@dataclass
class Say:
    """A model's turn, rendered in whichever protocol it is asked in."""

    text: str = ""
    calls: tuple = ()  # (name, arguments)
    thought: str = ""
    tokens: int = 11
    finish: str = "stop"  # in Chat's words; "length" cuts the last call's arguments


@dataclass
class Send:
    """An exact reply. Each piece is bytes, seconds to pause, an Event to await, or an ending."""

    pieces: list
    status: int | None = 200  # None sends no HTTP head
    headers: dict = field(default_factory=dict)


def error(status, message="no", headers=None, **fields):
    return Send(
        [json.dumps({"error": {"message": message, **fields}}).encode()], status, headers or {}
    )


def overflow(protocol):
    """A provider's answer to a streamed request that is too long. Responses sends a 200 first."""
    code = "context_length_exceeded"
    if protocol == "chat":
        return error(400, "This model's maximum context length is 100000 tokens.", code=code)
    if protocol == "messages":
        message = "prompt is too long: 100001 tokens > 100000 maximum"
        return error(400, message, type="invalid_request_error")
    failure = {"code": code, "message": "Your input exceeds the context window of this model."}
    return wire.sse(
        {"type": "response.created", "response": {"id": "resp_up", "model": "theirs"}},
        {
            "type": "response.failed",
            "response": {"id": "resp_up", "status": "failed", "output": [], "error": failure},
        },
    )


def _halves(text):
    return [half for half in (text[: len(text) // 2], text[len(text) // 2 :]) if half]


def _chat(say, calls, stream):
    usage = {"prompt_tokens": say.tokens, "completion_tokens": 7, "total_tokens": say.tokens + 7}
    if not stream:
        written = [
            {"id": i, "type": "function", "function": {"name": n, "arguments": a}}
            for i, n, a in calls
        ]
        message = {
            "role": "assistant",
            "content": say.text,
            "reasoning_content": say.thought,
            "tool_calls": written,
        }
        return {
            "id": "chatcmpl-up",
            "object": "chat.completion",
            "created": 1,
            "model": "theirs",
            "choices": [{"index": 0, "message": message, "finish_reason": say.finish}],
            "usage": usage,
        }
    deltas = [{"role": "assistant", "reasoning_content": say.thought}, *_halves(say.text)]
    for index, (call_id, name, arguments) in enumerate(calls):
        deltas += [
            wire.fragment(index, call_id, name, "", type="function"),
            *(wire.fragment(index, arguments=h) for h in _halves(arguments)),
        ]
    return wire.chat_stream(*deltas, finish=say.finish, usage=usage).replace(
        b'{"choices"',
        b'{"id": "chatcmpl-up", "object": "chat.completion.chunk", "created": 1, '
        b'"model": "theirs", "choices"',
    )


def _messages(say, calls, stream):
    thinking = {"type": "thinking", "thinking": say.thought, "signature": f"signed:{say.thought}"}
    blocks = [thinking] * bool(say.thought) + [{"type": "text", "text": say.text}] * bool(say.text)
    blocks += [{"type": "tool_use", "id": i, "name": n, "input": {}} for i, n, _ in calls]
    arguments, stop = {i: a for i, _, a in calls}, _STOP_REASONS[say.finish]
    if not stream:
        for block in blocks:
            if block["type"] == "tool_use":
                with contextlib.suppress(ValueError):  # it was cut
                    block["input"] = json.loads(arguments[block["id"]])
        usage = {"input_tokens": say.tokens, "output_tokens": 7}
        return {
            "id": f"msg_{time.monotonic_ns()}",
            "type": "message",
            "role": "assistant",
            "model": "theirs",
            "content": blocks,
            "stop_reason": stop,
            "usage": usage,
        }
    events = []
    for index, block in enumerate(blocks):
        start = block
        if block["type"] == "thinking":
            start = block | {"thinking": "", "signature": ""}
            deltas = [{"type": "thinking_delta", "thinking": h} for h in _halves(say.thought)]
            deltas.append({"type": "signature_delta", "signature": block["signature"]})
        elif block["type"] == "text":
            start = block | {"text": ""}
            deltas = [{"type": "text_delta", "text": h} for h in _halves(say.text)]
        else:
            halves = _halves(arguments[block["id"]])
            deltas = [{"type": "input_json_delta", "partial_json": h} for h in halves]
        events.append(wire.block(index, start, *deltas))
    opening = b'"id": "msg_%d", "type": "message", "role": "assistant", ' % time.monotonic_ns()
    opening += b'"model": "theirs", "content": [], "usage": {"input_tokens": %d' % say.tokens
    return wire.named(
        wire.messages_stream(*events, stop=stop).replace(b'"usage": {"input_tokens": 11', opening)
    )


def _responses(say, calls, stream):
    unique = time.monotonic_ns()
    reasoning = {
        "type": "reasoning",
        "id": f"rs_{unique}",
        "summary": [],
        "encrypted_content": f"theirs:{say.thought}",
    }
    items = [reasoning] * bool(say.thought) + [
        wire.native_message(say.text, f"msg_{unique}")
    ] * bool(say.text)
    items += [wire.call(i, n, a, id=f"fc_{i}", status="completed") for i, n, a in calls]
    ending = {}
    if say.finish == "length":
        items[-1]["status"] = "incomplete"
        ending = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    if not stream:
        return wire.native_response(items, say.tokens, **ending)
    events = wire.native_stream(*items, tokens=say.tokens, **ending)
    return events.replace(b'"response.completed"', b'"response.incomplete"') if ending else events


def returned_thoughts(body):
    """Each `Say.thought` that a request brings back, with its signature where there was one."""
    thoughts = []
    for entry in body.get("messages") or body["input"]:
        if entry.get("reasoning_content"):
            thoughts.append(entry["reasoning_content"])
        elif entry.get("encrypted_content", "").startswith("theirs:"):
            thoughts.append(entry["encrypted_content"].removeprefix("theirs:"))
        elif isinstance(entry.get("content"), list):
            blocks = (block for block in entry["content"] if block["type"] == "thinking")
            thoughts += (
                b["thinking"] for b in blocks if b["signature"] == f"signed:{b['thinking']}"
            )
    return thoughts


def _written_calls(say, number):
    """(id, name, arguments) of each call in the reply to the request with this number."""
    calls = [
        (f"call_{number}_{n}", name, json.dumps(given)) for n, (name, given) in enumerate(say.calls)
    ]
    if calls and say.finish == "length":
        call_id, name, arguments = calls.pop()
        calls.append((call_id, name, arguments[:-4]))
    return calls


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def setup(self):
        super().setup()
        self.server.sockets.add(self.connection)
        self.server.accepted += 1

    def finish(self):
        self.server.sockets.discard(self.connection)
        super().finish()

    def do_GET(self):
        self._perform(Send([json.dumps({"data": self.server.models}).encode()]))

    def do_POST(self):
        self._answer(json.loads(self.rfile.read(int(self.headers["content-length"]))))

    def _answer(self, body):
        server, protocol = self.server, _PROTOCOLS.get(self.path.partition("?")[0])
        server.requests.append(body)
        server.headers, server.path = self.headers, self.path
        reply = server.next_reply(protocol, body)
        if isinstance(reply, Say):
            calls = _written_calls(reply, len(server.requests))
            rendered = {"chat": _chat, "messages": _messages, "responses": _responses}[protocol](
                reply, calls, body.get("stream")
            )
            server.tokens += reply.tokens + 7
            reply = rendered
        if not isinstance(reply, Send):
            reply = Send([reply if isinstance(reply, bytes) else json.dumps(reply).encode()])
        self._perform(reply)

    def _perform(self, reply):
        if reply.status:
            self.send_response(reply.status)
            for name, value in (reply.headers | {"transfer-encoding": "chunked"}).items():
                self.send_header(name, value)
            self.end_headers()
        for piece in reply.pieces:
            if isinstance(piece, bytes):
                self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece) if reply.status else piece)
            elif isinstance(piece, threading.Event):
                piece.wait(60)
            elif not isinstance(piece, str):
                time.sleep(piece)
            else:
                return self._end(piece)
        self.wfile.write(b"0\r\n\r\n" if reply.status else b"")

    def _end(self, how):
        self.close_connection = True
        if how == RESET:
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.connection.close()
        elif how == HANG and select.select([self.connection], [], [], 60)[0]:
            self.server.abandoned += 1


class Upstream(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, tls=None, address=("127.0.0.1", 0)):
        super().__init__(address, _Handler)
        self.url = f"http{'s' * bool(tls)}://{address[0]}:{self.server_port}/v1"
        self.socket = tls.wrap_socket(self.socket, server_side=True) if tls else self.socket
        self.models = [{"id": "m", "max_model_len": 50_000}]
        self.sockets = set()
        self.reset()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def reset(self):
        self.requests, self.replies, self.default = [], deque(), Say("Hello.")
        self.accepted = self.abandoned = self.tokens = 0
        self.rejections = []
        self.strict, self.checks = True, dict(CHECKS)

    def script(self, *replies):
        """Each is a Say, a Send, bytes, a JSON value, or a function from the request to one."""
        self.replies.extend(replies)

    @property
    def last(self):
        return self.requests[-1]

    def next_reply(self, protocol, body):
        try:
            if self.strict and protocol:
                self.checks[protocol](body)
            reply = self.replies.popleft() if self.replies else self.default
            reply = reply(body) if callable(reply) else reply
        except (AssertionError, LookupError):
            self.rejections.append(traceback.format_exc(limit=-1))
            return error(400, self.rejections[-1])
        return error(404) if isinstance(reply, Say) and not protocol else reply

    def handle_error(self, request, client_address):
        """Tests close connections on purpose."""

    def drop_connections(self):
        for connection in list(self.sockets):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def stop(self):
        self.shutdown()
        self.socket.close()
        self.drop_connections()

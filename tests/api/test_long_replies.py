"""Long replies: they arrive whole, cost in step with their size, and count against memory."""

import json
import signal
import socket
import time

import pytest

from tests.api.test_websocket import open_socket
from tests.support.checks import check_order, events_of
from tests.support.gateway import bearer
from tests.support.long_replies import SHAPES, chat_text, chat_whole, prose
from tests.support.processes import eventually, memory_mb
from tests.support.upstream import HANG, Send
from tests.support.wire import chat_stream, chunk, sse

MB = 1_000_000
SIZE = 1_200_000  # enough for threads and placeholders
TEXT = prose(4000) * (SIZE // 4000)


def post(gateway, upstream, name, size):
    path, body = SHAPES[name].request()
    upstream.script(Send(SHAPES[name].pieces(size)))
    reply = gateway.http.post(path, json=body)
    assert reply.status_code == 200 and b"\0" not in reply.content
    return reply


def payloads(reply):
    lines = reply.content.split(b"\n")
    return [json.loads(line[6:]) for line in lines if line.startswith(b"data: {")]


def tail_of(gateway, name, **fields):
    """Reads a reply without keeping it."""
    path, body = SHAPES[name].request()
    with gateway.http.stream("POST", path, json=body | fields, timeout=120) as reply:
        tail = b""
        for piece in reply.iter_raw():
            tail = tail[-4096:] + piece
    return reply, tail


def cpu_seconds(gateway):
    return time.clock_gettime(~gateway.workers[0] << 3 | 2)


@pytest.mark.parametrize(
    "name", ["text", "text, stored", "Messages text", "Responses text", "reasoning"]
)
def test_each_closing_event_has_the_whole_text(gateway, upstream, name):
    events = events_of(post(gateway, upstream, name, SIZE).content)
    response = check_order(events)
    item = response["output"][0]
    assert (item.get("content") or item["summary"])[0]["text"] == TEXT
    assert next(event["text"] for event in events if "text" in event) == TEXT
    if response["store"]:
        assert gateway.http.get(f"/v1/responses/{response['id']}").json() == response


@pytest.mark.parametrize("name", ["arguments", "custom input"])
def test_a_long_call_is_whole(gateway, upstream, name):
    [call] = check_order(events_of(post(gateway, upstream, name, SIZE).content))["output"]
    assert (call.get("input") or json.loads(call["arguments"])["city"]) == TEXT


def test_a_long_command_and_many_log_probabilities_are_whole(gateway, upstream):
    [call] = check_order(events_of(post(gateway, upstream, "shell", SIZE).content))["output"]
    assert call["action"] == {"commands": [TEXT]}
    events = events_of(post(gateway, upstream, "log probabilities", SIZE).content)
    [part] = check_order(events)["output"][0]["content"]
    assert "".join(one["token"] for one in part["logprobs"]) == part["text"] == "word" * 3000


def test_long_text_and_arguments_reach_a_messages_client(gateway, upstream):
    def joined(name, member):
        deltas = (e.get("delta", {}) for e in payloads(post(gateway, upstream, name, SIZE)))
        return "".join(delta.get(member, "") for delta in deltas)

    assert joined("text to Messages", "text") == TEXT
    assert joined("one event to Messages", "text") == prose(SIZE)
    assert json.loads(joined("arguments to Messages", "partial_json")) == {"city": TEXT}


def test_long_reasoning_comes_back_from_its_seal(gateway, upstream):
    events = payloads(post(gateway, upstream, "reasoning to Messages", 3 * SIZE))
    sealed = next(e["delta"]["signature"] for e in events if "signature" in e.get("delta", {}))
    turn = [{"type": "thinking", "thinking": "", "signature": sealed}]
    turn.append({"type": "tool_use", "id": "c", "name": "weather", "input": {}})
    result = {"type": "tool_result", "tool_use_id": "c", "content": "ok"}
    path, body = SHAPES["reasoning to Messages"].request()
    body["messages"] += [{"role": "assistant", "content": turn}]
    body["messages"] += [{"role": "user", "content": [result]}]
    gateway.http.post(path, json=body).raise_for_status()
    assert upstream.last["messages"][1]["reasoning_content"] == 3 * TEXT


def test_a_socket_gets_long_events_whole_with_a_long_echo(gateway, upstream):
    upstream.script(Send(chat_text(SIZE)))
    request = {"type": "response.create", "model": "chat", "input": "hi", "instructions": TEXT}
    with open_socket(gateway, max_size=None) as client:
        client.send(json.dumps(request))
        events = [json.loads(client.recv(30))]
        while events[-1]["type"] != "response.completed":
            events.append(json.loads(client.recv(30)))
    response = check_order(events)
    assert response["output"][0]["content"][0]["text"] == response["instructions"] == TEXT


@pytest.mark.parametrize(
    "name",
    [
        *("text", "arguments", "reasoning", "one event", "Messages signature"),
        *("Responses text", "one event to Messages", "unstreamed to Messages", "custom input"),
    ],
)
def test_a_long_reply_is_held_at_most_five_times_over(start, upstream, name):
    gateway = start()
    post(gateway, upstream, name, 4000)
    idle = memory_mb(gateway.workers[0])
    upstream.script(Send(SHAPES[name].pieces(40 * MB)))
    assert gateway.trace(tail_of(gateway, name)[0])["outcome"] == "completed"
    sent = 40 * MB * len(json.dumps(TEXT)) / SIZE  # the text, with the upstream's escapes
    assert memory_mb(gateway.workers[0], "VmHWM") - idle < 5 * sent / 2**20


@pytest.mark.parametrize(
    "name",
    ["reasoning details", "Messages signature", "direct Chat details", "Responses restatements"],
)
def test_what_is_gathered_or_restated_is_not_gone_over_again(gateway, upstream, name):
    before = cpu_seconds(gateway)
    post(gateway, upstream, name, 4 * MB if "restatements" in name else 24 * MB)
    assert cpu_seconds(gateway) - before < 4


@pytest.mark.parametrize(
    "name", ["text", "arguments", "many calls", "text to Messages", "log probabilities"]
)
def test_a_stream_that_outgrows_memory_ends_with_an_error_and_is_billed(start, upstream, name):
    gateway = start(server={"max_buffered_bytes": 40 * MB})
    post(gateway, upstream, name, 4000)
    idle = memory_mb(gateway.workers[0])
    megabytes = {"many calls": 6, "log probabilities": 35}.get(name, 20)
    upstream.script(Send(SHAPES[name].pieces(megabytes * MB)))
    path, body = SHAPES[name].request()
    reply = gateway.http.post(path, json=body)
    trace = gateway.trace(reply)
    assert trace["outcome"] == "gateway_overloaded" and trace["usage"]["output_tokens"] > 5000
    if path == "/v1/messages":
        assert payloads(reply)[-1]["error"]["type"] == "overloaded_error"
    else:
        events = payloads(reply)
        assert [event["sequence_number"] for event in events] == [*range(len(events))]
        assert events[-1]["response"]["error"]["code"] == "gateway_overloaded"
        assert events[-1]["response"]["output"] == []
    assert memory_mb(gateway.workers[0], "VmHWM") - idle < 2 * 40
    assert gateway.ask()["status"] == "completed"


@pytest.mark.parametrize("name", ["dense event", "unstreamed", "direct Chat unstreamed"])
def test_an_event_is_counted_before_it_is_decoded(start, upstream, name):
    gateway = start(server={"max_buffered_bytes": 20 * MB})
    gateway.ask()
    idle = memory_mb(gateway.workers[0])
    upstream.script(Send(SHAPES[name].pieces(10 * MB)))
    assert tail_of(gateway, name)[0].status_code == 503
    assert memory_mb(gateway.workers[0], "VmHWM") - idle < 2 * 20


def test_what_a_reply_echoes_is_counted_while_it_streams(start, upstream):
    gateway = start(server={"max_buffered_bytes": 20 * MB})
    upstream.script(Send([sse(chunk("Hi")), HANG]))
    with gateway.open_stream(instructions="x" * 5 * MB, store=False) as first:
        lines = first.iter_lines()
        assert any("output_text.delta" in line for line in lines)
        assert gateway.post(input="x" * 5 * MB, store=False).status_code == 503


@pytest.mark.parametrize("name", ["text", "direct Chat event"])
@pytest.mark.parametrize("opening", [b'data: {"x":"', b'{"x":"'])
def test_an_event_or_a_body_over_64_mib_is_refused(gateway, upstream, name, opening):
    upstream.script(Send([opening, *[b"x" * (1 << 20)] * 64, HANG]))
    reply, tail = tail_of(gateway, name, stream=opening.startswith(b"data"))
    assert reply.status_code == 502 and b"reply is too large" in tail


@pytest.mark.parametrize("name", ["text", "direct Chat event"])
def test_a_stream_over_512_mib_is_refused(gateway, upstream, name):
    comments = (b":" * 65535 + b"\n") * 16
    upstream.script(Send([sse(chunk("Hi")), *[comments] * 512, HANG]))
    assert b"reply is too large" in tail_of(gateway, name)[1]


def connect(gateway, **fields):
    """A client that has sent a request, and takes little of the reply unless it reads."""
    client = socket.socket()
    client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 64 << 10)
    client.settimeout(30)
    client.connect(("127.0.0.1", gateway.port))
    body = json.dumps({"model": "chat", "input": "hi", "store": False, **fields})
    head = f"authorization: {bearer('alice')['authorization']}\r\ncontent-length: {len(body)}"
    client.sendall(f"POST /v1/responses HTTP/1.1\r\nhost: x\r\n{head}\r\n\r\n{body}".encode())
    return client


def outcomes(gateway, key="alice"):
    found = gateway.http.get("/v1/traces", params={"key": key}, headers=bearer("root"))
    return [trace["outcome"] for trace in found.json()["data"]]


LONG_ECHO = {"stream": True, "instructions": "x" * 8 * MB}
UNREAD = {
    "a body": ({}, lambda: chat_whole(12 * MB)),
    "closing events": ({"stream": True}, lambda: chat_text(2 * MB)),
    "an error": ({"stream": True}, lambda: [*chat_text(3 * MB)[:-1], sse({"error": "no"})]),
    "a heartbeat": (LONG_ECHO, lambda: [b": ping\n\n", 0.1] * 200),
}


@pytest.mark.parametrize("what", UNREAD)
def test_a_client_that_stops_reading_is_dropped(start, upstream, what):
    fields, pieces = UNREAD[what]
    gateway = start(upstreams={"chat": {"idle_timeout": 1}}, server={"heartbeat": 0.3})
    upstream.script(Send(pieces()))
    with connect(gateway, **fields):
        assert eventually(lambda: outcomes(gateway), 10) == ["client_disconnected"]
        gateway.process.send_signal(signal.SIGTERM)
        assert gateway.process.wait(10) == 0


def test_a_client_that_stops_reading_does_not_hold_up_shutdown(start, upstream):
    gateway = start()
    upstream.script(Send(chat_whole(12 * MB)))
    with connect(gateway) as client:
        client.recv(1)
        gateway.process.send_signal(signal.SIGTERM)
        assert gateway.process.wait(15) == 0


def test_a_slow_reader_is_not_dropped(start, upstream):
    gateway = start(upstreams={"chat": {"idle_timeout": 1}})
    upstream.script(Send(chat_whole(16 * MB)))
    with connect(gateway) as client, client.makefile("rb") as reader:
        for _ in range(16):
            assert len(reader.read(MB)) == MB
            time.sleep(0.15)
        while reader.readline() != b"0\r\n":
            pass
    assert eventually(lambda: outcomes(gateway)) == ["completed"]


def test_unread_output_is_no_open_stream_and_gives_way_to_another_key(start, upstream):
    limits = {"max_buffered_bytes": 100 * MB}
    gateway = start(server=limits, keys={"alice": {"open_streams": 1}})
    upstream.script(Send(chat_whole(12 * MB)), chat_stream("ok"))
    with connect(gateway) as client:
        client.recv(1)
        assert gateway.ask()["status"] == "completed"
        gateway.configure(gateway.config | {"server": limits | {"max_buffered_bytes": MB}})
        gateway.process.send_signal(signal.SIGHUP)
        eventually(lambda: gateway.post(key="bob") and "client_disconnected" in outcomes(gateway))


def test_unread_output_keeps_its_slot(start, upstream):
    gateway = start(server={"max_requests": 2})
    upstream.script(Send(chat_whole(12 * MB)))
    with connect(gateway) as client:
        client.recv(1)
        assert [gateway.post(key=key).status_code for key in ("alice", "bob")] == [503, 200]
    eventually(lambda: gateway.post().status_code == 200)

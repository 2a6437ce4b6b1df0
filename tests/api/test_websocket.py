"""WebSocket mode, with the Open Responses compliance cases for it."""

import json

import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from tests.support.checks import TERMINAL, check_order, check_schema
from tests.support.gateway import PROTOCOLS, bearer
from tests.support.processes import eventually
from tests.support.upstream import HANG, Say, Send
from tests.support.wire import WEATHER, chat_stream, chunk, result, say, sse


def open_socket(gateway, key="alice", **options):
    return connect(
        f"ws://127.0.0.1:{gateway.port}/v1/responses",
        additional_headers=bearer(key),
        proxy=None,
        **options,
    )


def turn(socket, **fields):
    """The final response, or the error's code."""
    socket.send(
        json.dumps(
            {"type": "response.create", "model": "chat", "input": "hi", "store": False, **fields}
        )
    )
    events = [json.loads(socket.recv(10))]
    if events[0]["type"] == "error":
        check_schema(events[0], "WebSocketErrorEvent")
        return events[0]["error"]["code"]
    while events[-1]["type"] not in TERMINAL:
        events.append(json.loads(socket.recv(10)))
    for event in events:
        check_schema(event)
    return check_order(events)


@pytest.mark.parametrize("model", PROTOCOLS)
def test_turns_follow_and_continue_each_other_without_storage(gateway, upstream, model):
    with open_socket(gateway) as socket:
        assert turn(socket, model=model)["status"] == "completed"
        warm = turn(socket, model=model, input="opening", generate=False)
        assert warm["output"] == [] and len(upstream.requests) == 1
        upstream.script(Say(calls=[("weather", {})]))
        first = turn(
            socket, model=model, input="more", previous_response_id=warm["id"], tools=[WEATHER]
        )
        answer = result(first["output"][0]["call_id"], "sunny")
        last = turn(
            socket, model=model, input=[answer], previous_response_id=first["id"], store=True
        )
    assert gateway.http.get(f"/v1/responses/{first['id']}").status_code == 404
    gateway.ask(model=model, previous_response_id=last["id"])
    for sent in map(str, upstream.requests[-2:]):
        assert all(text in sent for text in ("opening", "more", "sunny"))


def test_a_new_socket_does_not_know_the_old_ones_response(gateway):
    with open_socket(gateway) as socket:
        earlier = turn(socket)["id"]
    with open_socket(gateway) as socket:
        for name in (earlier, "resp_unknown"):
            assert turn(socket, previous_response_id=name) == "previous_response_not_found"
        assert turn(socket)["status"] == "completed"


def test_a_failed_continuation_evicts_its_response(gateway):
    with open_socket(gateway) as socket:
        first = turn(socket)["id"]
        assert turn(socket, previous_response_id=first, input=[result("orphan")]) == "invalid_value"
        assert turn(socket, previous_response_id=first) == "previous_response_not_found"


def test_compacted_output_starts_a_new_chain(gateway):
    output = gateway.post(path="/v1/responses/compact").json()["output"]
    with open_socket(gateway) as socket:
        assert turn(socket, input=[*output, say("user", "go on")])["status"] == "completed"


def test_bad_messages_and_broken_streams_leave_the_socket_usable(gateway, upstream):
    upstream.script(sse(chunk("a")))
    with open_socket(gateway) as socket:
        socket.send("{")
        assert json.loads(socket.recv(10))["status"] == 400
        assert turn(socket, type="response.steer") == "invalid_value"
        assert turn(socket)["status"] == "failed"
        assert turn(socket, input="x" * 10_000_000)["status"] == "completed"


def test_closing_the_socket_stops_the_upstream(gateway, upstream):
    upstream.script(Send([sse(chunk("a")), HANG]))
    with open_socket(gateway) as socket:
        socket.send(json.dumps({"type": "response.create", "model": "chat", "input": "hi"}))
        socket.recv(10)
    eventually(lambda: upstream.abandoned)


def test_a_wrong_key_is_refused_at_the_upgrade(gateway):
    with pytest.raises(InvalidStatus) as refused:
        open_socket(gateway, "wrong")
    assert refused.value.response.status_code == 401


def test_an_idle_socket_does_not_hold_up_a_shutdown_but_a_turn_finishes(start, upstream):
    gateway = start()

    def slowly(body):
        gateway.process.terminate()
        return Send([1, chat_stream("a")])

    upstream.script(slowly)
    with open_socket(gateway), open_socket(gateway) as busy:
        assert turn(busy, store=True)["status"] == "completed"
        assert gateway.process.wait(10) == 0


def test_each_lane_hears_its_own_events_and_keeps_its_own_history(gateway, upstream):
    def on_lane(socket, lane, **fields):
        body = {"type": "response.create", "model": "responses", "input": lane, "store": False}
        socket.send(json.dumps(body | {"stream_id": lane, **fields}))
        events = [json.loads(socket.recv(10))]
        while events[-1]["type"] not in (*TERMINAL, "error"):
            events.append(json.loads(socket.recv(10)))
        assert {event["stream_id"] for event in events} == {lane}
        return events[-1].get("response", {}).get("id")

    with open_socket(gateway) as socket:
        first = on_lane(socket, "a")
        on_lane(socket, 'b"')
        assert on_lane(socket, "fork", previous_response_id=first)
        assert on_lane(socket, "a", previous_response_id=first)
        assert not on_lane(socket, "a", model=7)
        assert turn(socket, stream_id=7) == "invalid_value"
    assert [len(request["input"]) for request in upstream.requests] == [1, 1, 3, 3]

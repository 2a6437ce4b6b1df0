"""Background responses: creating, polling, streaming, resuming and cancelling."""

import json
import threading

import pytest
from websockets.sync.client import connect

from tests.support.background import (
    cancel,
    create,
    ended,
    events_in,
    hold,
    poll,
    replay,
    resumed,
    until_delta,
)
from tests.support.checks import check_order, check_schema, check_stream, events_of, text_of
from tests.support.gateway import PROTOCOLS, bearer, refusal
from tests.support.processes import eventually
from tests.support.search import SEARCH, searches
from tests.support.upstream import HANG, RESET, Say, Send, error
from tests.support.wire import WEATHER, chat_stream, chunk, sse


def trace_of(gateway, name):
    def find():
        reply = gateway.http.get(f"/v1/traces/{name}", headers=bearer("root"))
        return reply.status_code == 200 and reply.json()

    return eventually(find)


@pytest.mark.parametrize("model", PROTOCOLS)
def test_the_sdk_creates_polls_and_continues(gateway, upstream, model):
    release, client = threading.Event(), gateway.sdk()
    upstream.script(lambda _: release.wait(60) and Say("Later."))
    options = {"completion_window": "soonest"}
    reply = client.responses.with_raw_response.create(
        model=model, input="hi", background=True, background_options=options
    )
    queued = reply.parse()
    assert (queued.status, queued.background, queued.output) == ("queued", True, [])
    assert queued.usage is None and reply.headers["x-gateway-dropped"] == "background_options"
    check_schema(json.loads(reply.text), "ResponseResource")
    eventually(lambda: client.responses.retrieve(queued.id).status == "in_progress")
    release.set()
    ended(gateway, queued.id)
    done = client.responses.retrieve(queued.id)
    assert (done.status, done.background, done.output_text) == ("completed", True, "Later.")
    assert not {"background", "background_options"} & upstream.last.keys()
    assert client.responses.cancel(queued.id) == done
    assert [item.role for item in client.responses.input_items.list(queued.id)] == ["user"]
    client.responses.create(model=model, input="more", previous_response_id=queued.id)
    assert "Later." in json.dumps(upstream.last)
    trace = trace_of(gateway, queued.id)
    assert (trace["status"], trace["outcome"], trace["stream"]) == (200, "completed", False)
    assert trace["cost"] == pytest.approx((11 + 7 * 10) / 1e6)


@pytest.mark.parametrize("model", PROTOCOLS)
def test_a_stream_resumes_after_any_event(gateway, upstream, model):
    upstream.script(Say("Let me see.", [("weather", {"city": "Oslo"})], thought="Hm."))
    tools = [WEATHER | {"name": "weather"}]
    stream = gateway.post(model=model, background=True, stream=True, tools=tools).content
    response, events = check_stream(stream), events_of(stream)
    assert [(event["type"], event["response"]["status"]) for event in events[:3]] == [
        ("response.created", "queued"),
        ("response.queued", "queued"),
        ("response.in_progress", "in_progress"),
    ]
    assert response["status"] == "completed" and poll(gateway, response["id"]).json() == response
    assert replay(gateway, response["id"]) == events
    for after in range(len(events) + 1):
        assert replay(gateway, response["id"], after) == events[after + 1 :]


def test_the_sdk_resumes_a_stream_that_it_left(gateway, upstream):
    release, client = hold(upstream), gateway.sdk()
    with client.responses.create(model="chat", input="hi", background=True, stream=True) as stream:
        name = next(stream).response.id
        cursor = next(e for e in stream if e.type == "response.output_text.delta").sequence_number
    with client.responses.stream(response_id=name, starting_after=cursor) as stream:
        release.set()
        numbers = [event.sequence_number for event in stream]
        assert stream.get_final_response().output_text == "ab"
    assert numbers == list(range(cursor + 1, cursor + 1 + len(numbers)))
    again = client.responses.retrieve(name, stream=True, starting_after=cursor)
    assert [event.sequence_number for event in again] == numbers


def test_a_long_reply_is_logged_in_pieces_and_waits_for_no_reader(gateway, upstream):
    deltas = [f"{number:06d}" * 2000 for number in range(300)]
    upstream.script(chat_stream(*deltas))
    with gateway.open_stream(background=True) as unread:
        name = f"resp_{unread.headers['x-gateway-trace-id']}"
        response = ended(gateway, name)
        events = [*events_in(unread)]
    assert check_order(events) == response and text_of(response) == "".join(deltas)
    for after in (150, len(events) - 3):
        assert replay(gateway, name, after) == events[after + 1 :]


def test_cancelling_stops_the_upstream_and_bills_what_was_used(gateway, upstream):
    upstream.script(Send([sse(chunk("word " * 80)), HANG]))
    client = gateway.sdk()
    with gateway.open_stream(background=True) as reply:
        events = until_delta(stream := events_in(reply))
        name = events[0]["response"]["id"]
        cancelled = client.responses.cancel(name)
        events += stream
    assert (cancelled.status, cancelled.error) == ("cancelled", None)
    assert cancelled.output_text == "word " * 80
    assert client.responses.cancel(name) == client.responses.retrieve(name) == cancelled
    assert check_order(events) == poll(gateway, name).json() and replay(gateway, name) == events
    assert [event["type"] for event in events[-2:]] == [
        "response.output_text.delta",
        "response.incomplete",
    ]
    eventually(lambda: upstream.abandoned == 1)
    trace = trace_of(gateway, name)
    assert (trace["outcome"], trace["usage"]["output_tokens"]) == ("cancelled", 100)
    assert refusal(gateway.post(previous_response_id=name))[0] == 404


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        (error(400, "No such thing.", code="odd_request"), "odd_request"),
        (Send([sse(chunk("a")), RESET]), "upstream_unreachable"),
    ],
)
def test_an_upstreams_failure_is_the_responses(gateway, upstream, reply, code):
    upstream.script(reply)
    failed = ended(gateway, create(gateway))
    assert (failed["status"], failed["error"]["code"]) == ("failed", code)
    events = replay(gateway, failed["id"])
    assert check_order(events) == failed and events[-2]["error"] == failed["error"]
    assert trace_of(gateway, failed["id"])["outcome"] == code


@pytest.mark.parametrize(
    ("fields", "status", "param"),
    [
        ({"temperature": "hot"}, 400, "temperature"),
        ({"model": "nothing"}, 404, "model"),
        ({"previous_response_id": "resp_none"}, 404, "previous_response_id"),
        ({"input": [{"type": "novel"}]}, 400, "input[0].type"),
        ({"path": "/v1/responses/compact"}, 400, "background"),
    ],
)
def test_what_needs_no_upstream_is_refused_by_http(gateway, upstream, fields, status, param):
    for stream in (False, True):
        assert refusal(gateway.post(background=True, stream=stream, **fields))[::2] == (
            status,
            param,
        )
    assert not upstream.requests


def test_a_foreground_response_is_neither_cancelled_nor_resumed(gateway):
    response = gateway.ask(background=False)
    path = f"/v1/responses/{response['id']}?stream=true"
    assert response["background"] is False
    assert refusal(cancel(gateway, response["id"]))[::2] == (400, "background")
    assert refusal(gateway.http.get(path))[::2] == (400, "stream")
    assert refusal(gateway.http.get(f"{path}&starting_after=x"))[::2] == (400, "starting_after")


def test_a_websocket_refuses_background(gateway):
    url = f"ws://127.0.0.1:{gateway.port}/v1/responses"
    with connect(url, additional_headers=bearer("alice"), proxy=None) as socket:
        request = {"type": "response.create", "model": "chat", "input": "hi", "background": True}
        socket.send(json.dumps(request))
        assert json.loads(socket.recv(30))["error"]["param"] == "background"


def test_only_its_owner_sees_it_and_nothing_builds_on_it_before_its_end(gateway, upstream):
    release = hold(upstream)
    name = create(gateway)
    path, bob = f"/v1/responses/{name}", bearer("bob")
    for reply in (
        poll(gateway, name, "bob"),
        cancel(gateway, name, "bob"),
        gateway.http.get(f"{path}?stream=true", headers=bob),
        gateway.http.get(f"{path}/input_items", headers=bob),
        gateway.http.delete(path, headers=bob),
        gateway.post(key="bob", previous_response_id=name),
    ):
        assert reply.status_code == 404
    assert refusal(gateway.post(previous_response_id=name))[::2] == (400, "previous_response_id")
    assert refusal(gateway.http.get(f"{path}/input_items"))[::2] == (400, "response_id")
    release.set()
    assert text_of(ended(gateway, name)) == "ab"


def test_deleting_stops_it_and_leaves_nothing(gateway, upstream):
    finished = ended(gateway, create(gateway))["id"]
    upstream.script(Send([sse(chunk("a")), HANG]))
    running = create(gateway)
    with resumed(gateway, running) as events:
        until_delta(events)
        for name in (finished, running):
            assert gateway.http.delete(f"/v1/responses/{name}").json()["deleted"] is True
            assert poll(gateway, name).status_code == cancel(gateway, name).status_code == 404
        assert [*events][-1]["response"]["status"] == "cancelled"
    eventually(lambda: upstream.abandoned == 1)


def test_an_unstored_one_can_be_read_but_not_continued(gateway):
    response = ended(gateway, create(gateway, store=False))
    assert (response["store"], text_of(response)) == (False, "Hello.")
    assert refusal(gateway.post(previous_response_id=response["id"]))[0] == 404


def test_it_holds_its_conversation_and_adds_to_it_unless_cancelled(gateway, upstream):
    client = gateway.sdk()
    conversation = client.conversations.create().id
    upstream.script(Send([sse(chunk("a")), HANG]))
    with resumed(gateway, name := create(gateway, conversation=conversation)) as events:
        until_delta(events)
    second = gateway.post(conversation=conversation, background=True)
    assert refusal(second)[:2] == (400, "conversation_locked")
    assert cancel(gateway, name).json()["status"] == "cancelled"
    response = ended(gateway, create(gateway, conversation=conversation))
    assert response["conversation"] == {"id": conversation}
    items = client.conversations.items.list(conversation, order="asc")
    assert [item.content[0].text for item in items] == ["hi", "Hello."]


@pytest.mark.parametrize("model", ["chat", "messages"])
def test_a_tool_loop_runs_in_the_background_and_can_be_cancelled(
    searcher, upstream, searxng, model
):
    upstream.script(searches("a", text="Looking."), searches("b"), Say("At 06:42."))
    name = create(searcher, model=model, tools=[SEARCH])
    response = check_order(replay(searcher, name))
    assert text_of(response) == "Looking.At 06:42." and searxng.queries == ["a", "b"]
    assert response["background"] is True and poll(searcher, name).json() == response

    upstream.script(searches("c"))
    searxng.script(Send([HANG]))
    name = create(searcher, model=model, tools=[SEARCH])
    eventually(lambda: "c" in searxng.queries)
    cancelled = cancel(searcher, name).json()
    assert cancelled["status"] == "cancelled" and cancelled["usage"]["input_tokens"] == 11
    assert check_order(replay(searcher, name)) == cancelled
    eventually(lambda: searxng.abandoned == 1)


def test_a_warm_up_and_a_summary_run_in_the_background(gateway, upstream):
    warm_up = create(gateway, generate=False, store=False)
    assert check_order(replay(gateway, warm_up))["status"] == "completed"
    upstream.script(Say("In short."), Say("So."))
    management = [{"type": "compaction", "compact_threshold": 1}]
    response = check_order(replay(gateway, create(gateway, context_management=management)))
    assert [item["type"] for item in response["output"]] == ["compaction", "message"]

"""A client of background responses, and an upstream that holds one open."""

import contextlib
import json
import threading

from tests.support.gateway import bearer
from tests.support.processes import eventually
from tests.support.upstream import Send
from tests.support.wire import chat_stream, chunk, sse

UNFINISHED = ("queued", "in_progress")


def hold(upstream):
    """Scripts a reply that says "a", and then "b" once the event is set."""
    release = threading.Event()
    upstream.script(Send([sse(chunk("a")), release, chat_stream("b")]))
    return release


def create(gateway, *items, **fields):
    """The id of a new background response."""
    reply = gateway.post(*items, background=True, **fields)
    assert reply.status_code == 200, reply.text
    return reply.json()["id"]


def poll(gateway, name, key="alice"):
    return gateway.http.get(f"/v1/responses/{name}", headers=bearer(key))


def ended(gateway, name, seconds=30, key="alice"):
    """The response, once it is in its final state."""

    def final():
        response = poll(gateway, name, key).raise_for_status().json()
        return response["status"] not in UNFINISHED and response

    return eventually(final, seconds)


def cancel(gateway, name, key="alice"):
    return gateway.http.post(f"/v1/responses/{name}/cancel", headers=bearer(key))


def events_in(reply):
    """A stream's events as they come."""
    assert reply.status_code == 200, reply.read()
    for line in reply.iter_lines():
        if line.startswith("data: {"):
            yield json.loads(line[6:])


def until_delta(events):
    """The events up to the next text delta."""
    taken = []
    while not taken or taken[-1]["type"] != "response.output_text.delta":
        taken.append(next(events))
    return taken


@contextlib.contextmanager
def resumed(gateway, name, after=None, key="alice"):
    params = {"stream": "true"} | ({} if after is None else {"starting_after": after})
    path = f"/v1/responses/{name}"
    with gateway.http.stream("GET", path, params=params, headers=bearer(key), timeout=60) as reply:
        events = events_in(reply)  # kept, since its collection would close the connection
        yield events


def check_lost(events):
    """Returns the failed response, which has none of the output that went before."""
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    assert [event["type"] for event in events[-2:]] == ["error", "response.failed"]
    response = events[-1]["response"]
    assert (response["status"], response["error"]["code"]) == ("failed", "response_lost")
    return response


def replay(gateway, name, after=None):
    with resumed(gateway, name, after) as events:
        return [*events]

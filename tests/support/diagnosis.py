"""Checks of traces and routes' health, for one node's workers and for two nodes alike."""

import time
import uuid
from datetime import UTC, datetime, timedelta, timezone

from tests.support.gateway import bearer
from tests.support.processes import eventually, free_port
from tests.support.upstream import Say, Send, error
from tests.support.wire import chunk, sse

FRESH = {"connection": "close"}  # so that any worker may take the request
CUT = Send([sse(chunk("Half"))])
FAULTS = {
    "missing": (error(404, "No such model"), 404, "model_not_found"),
    "forbidden": (error(403, "Not in your region"), 403, "upstream_denied"),
    "in-band": (Send([sse({"error": {"message": "Engine died"}})]), 200, "server_error"),
    "cut": (CUT, 200, "server_error"),
}


def settings(url):
    """A model for each check, so that none changes what another sees."""
    names = (*FAULTS, "fine", "misused", "untried", "flaky")
    return {
        "upstreams": {
            "dead": {"protocol": "chat", "base_url": f"http://127.0.0.1:{free_port()}/v1"},
            "other": {"protocol": "chat", "base_url": url},
        },
        "models": {name: {"routes": [{"upstream": "chat", "model": "m"}]} for name in names}
        | {
            "down": {"routes": [{"upstream": "dead", "model": "m"}]},
            "saved": {"routes": [{"upstream": "dead", "model": "m"}], "fallbacks": ["spare"]},
            "spare": {"routes": [{"upstream": "other", "model": "m"}]},
        },
        "retries": {"cooldown": 0},
    }


def found(gateway, caller="root", /, **filters):
    reply = gateway.http.get("/v1/traces", params=filters, headers=bearer(caller))
    return [trace["id"] for trace in reply.raise_for_status().json()["data"]]


def route(gateway, model):
    reply = gateway.http.get("/console/routes", headers=bearer("root") | FRESH)
    return next(row for row in reply.raise_for_status().json()["data"] if row["model"] == model)


def check_filters(writer, reader, upstream):
    app = uuid.uuid4().hex

    def ask(model, *replies, **fields):
        upstream.script(*replies)
        reply = writer.post(model=model, headers={"x-app-name": app} | FRESH, **fields)
        time.sleep(0.002)  # ids are in order only from one millisecond to the next
        return eventually(lambda: found(reader, app_name=app)[:1] == [id_of(reply)]) and id_of(
            reply
        )

    def only(**filters):
        return found(reader, app_name=app, **filters)

    plain, saved, down = ask("chat"), ask("saved"), ask("down", key="bob")
    refused = ask("chat", error(400), metadata={"run": "é"})
    assert only(upstream="dead") == [down, saved]
    assert only(upstream="other") == only(model="saved") == only(model="spare") == [saved]
    assert only(model="down") == only(upstream="dead", failed="true") == [down]
    assert only(failed="true") == [refused, down] and only(failed="false") == [saved, plain]
    assert only(upstream="chat", status=400, **{"metadata[run]": "é"}) == [refused]
    assert only(upstream="Dead") == only(upstream="other", failed="true") == only(team="x") == []
    assert only(upstream="dead", key="bob") == [down]
    assert only(upstream="dead", limit=1, after=down) == [saved]

    start, end = (reader.trace({"id": name})["created_at"] for name in (saved, down))
    tokyo = timezone(timedelta(hours=9))
    for spell in (
        lambda moment: f"{int(moment * 1000) / 1000:.3f}",
        lambda moment: _iso(moment, tokyo),
        lambda moment: _iso(moment, UTC).removesuffix("+00:00"),
    ):
        assert only(**{"from": spell(start), "to": spell(end)}) == [down, saved]
    assert down in only(to=int(end)) and saved in only(**{"from": int(start)})
    day = datetime.fromtimestamp(start, UTC).date()
    assert saved in only(**{"from": day, "to": day})
    assert only(to=day - timedelta(2)) == only(**{"from": day + timedelta(2)}) == []


def _iso(moment, zone):
    milliseconds = timedelta(milliseconds=int(moment * 1000))
    return (datetime.fromtimestamp(0, zone) + milliseconds).isoformat(timespec="milliseconds")


def id_of(reply):
    return reply.headers["x-gateway-trace-id"]


def check_health(writers, reader, upstream):
    def ask(model, reply, times):
        for turn in range(times):
            upstream.script(reply)
            writers[turn % len(writers)].post(model=model, stream=True, headers=FRESH)

    def after(model, attempts):
        return eventually(lambda: (row := route(reader, model))["attempts"] == attempts and row)

    for model, (reply, status, code) in FAULTS.items():
        ask(model, reply, 4)
        row = after(model, 4)
        assert (row["state"], row["failures"], row["probe"]["ok"]) == ("failing", 4, True)
        failure = row["last_failure"]
        assert (failure["status"], failure["code"]) == (status, code) and failure["message"]
    ask("fine", Say("a"), 6)
    ask("fine", error(400), 3)
    ask("misused", error(400), 3)
    ask("flaky", error(503), 1)
    ask("flaky", Say("a"), 3)
    for model, attempts, failures, state in (
        ("fine", 9, 0, "healthy"),
        ("misused", 3, 0, "unknown"),
        ("untried", 0, 0, "unknown"),
        ("flaky", 4, 1, "degraded"),
    ):
        row = after(model, attempts)
        assert (row["failures"], row["state"]) == (failures, state), model
    ask("flaky", Say("a"), 7)
    assert after("flaky", 11)["state"] == "healthy"
    down = route(reader, "down")
    assert (down["state"], down["probe"]["code"]) == ("failing", "upstream_unreachable")

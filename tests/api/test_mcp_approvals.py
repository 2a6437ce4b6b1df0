"""An approval runs the call that the gateway asked about, once, and nothing else."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.gateway import refusal
from tests.support.mcp_server import answer, exchanges, kinds, typed_events, user
from tests.support.upstream import Say, error, returned_thoughts

REFUND = Say("Asking.", [("shop__refund", {"order": 7})], thought="ponder")
REFUNDED = [("shop__refund", "order 7 refunded")]


@pytest.fixture
def gateway(mcp_gateway):
    return mcp_gateway


@pytest.fixture
def ask(gateway, upstream, mcp_server):
    """Gives a response that asks for approval, and the items and fields that continue it."""

    def ask(model="chat", history="replayed"):
        upstream.script(REFUND)
        fields = {"model": model, "tools": [mcp_server.tool()], "store": history != "replayed"}
        if history == "conversation":
            fields["conversation"] = gateway.http.post("/v1/conversations").json()["id"]
        asked = gateway.ask(user("Refund it."), **fields)
        assert kinds(asked)[-1] == "mcp_approval_request" and not mcp_server.calls
        if history == "chained":
            fields["previous_response_id"] = asked["id"]
        items = [user("Refund it."), *asked["output"]] if history == "replayed" else []
        return asked, items, fields

    return ask


@pytest.mark.parametrize("history", ["replayed", "chained", "conversation"])
@pytest.mark.parametrize("model", ["chat", "messages"])
def test_an_approved_call_runs_before_the_model_speaks(
    gateway, upstream, mcp_server, ask, model, history
):
    asked, items, fields = ask(model, history)
    items.append(answer(asked))
    ran = typed_events(gateway.post(*items, stream=True, **fields))[-1].response
    call, _ = ran.output
    assert (call.approval_request_id, call.output) == (asked["output"][-1]["id"], REFUNDED[0][1])
    assert len(upstream.requests) == 2 and exchanges(upstream.last) == REFUNDED
    assert returned_thoughts(upstream.last) == ["ponder"]
    assert '"call_1_0"' in json.dumps(upstream.last)  # Gemini's signatures are tied to it
    if history == "chained":
        items, fields["previous_response_id"] = [answer(asked)], ran.id
    elif history == "replayed":
        items += [item.to_dict() for item in ran.output]
    assert kinds(gateway.ask(*items, user("Thanks."), **fields)) == ["message"]
    assert exchanges(upstream.last) == REFUNDED and mcp_server.calls == [("refund", 7)]


@pytest.mark.parametrize("model", ["chat", "messages"])
def test_a_denial_is_told_to_the_model_and_is_final(gateway, upstream, mcp_server, ask, model):
    asked, items, fields = ask(model)
    items.append(answer(asked, approve=False, reason="Too late."))
    for more in ([], [answer(asked)]):
        assert kinds(gateway.ask(*items, *more, **fields)) == ["message"]
        [(name, told)] = exchanges(upstream.last)
        assert name == "shop__refund" and "not approve" in told and "Too late." in told
    assert not mcp_server.calls


@pytest.mark.parametrize("model", ["chat", "messages"])
def test_an_unanswered_request_leaves_no_call(gateway, upstream, mcp_server, ask, model):
    _, items, fields = ask(model)
    reply = gateway.post(*items, user("Never mind."), **fields)
    assert reply.status_code == 200 and "x-gateway-dropped" not in reply.headers
    assert exchanges(upstream.last) == [] and not mcp_server.calls


def test_nothing_but_what_was_asked_can_be_approved(gateway, upstream, mcp_server, ask):
    asked, (*items, request), fields = ask()

    def attempt(key="alice", tool=None, **changes):
        changed = request | changes
        tools = {"tools": [tool]} if tool else {}
        approval = answer({"output": [changed]})
        return gateway.post(*items, changed, approval, key=key, **fields | tools)

    for reply in (
        attempt(arguments='{"order": 8}'),
        attempt(arguments=None),
        attempt(name="lookup"),
        attempt(id="mcpr_1"),
        attempt(id="mcpr_é_é"),
        attempt(id=request["id"].replace("mcpr_0", "mcpr_1")),
        attempt(key="bob"),
        attempt(tool=mcp_server.tool("/handshake/mcp")),
        attempt(tool=mcp_server.tool(server_label="other"), server_label="other"),
        attempt(tool=mcp_server.tool(server_label="other")),
        attempt(tool=mcp_server.tool(allowed_tools=["lookup"])),
        gateway.post(*items, answer(asked), **fields),
        gateway.post(*items, request, answer(asked, approve="false"), **fields),
        gateway.post(*items, request, answer(asked), **fields | {"tools": []}),
    ):
        assert refusal(reply)[0] == 400
    assert not mcp_server.calls and len(upstream.requests) == 1
    assert attempt(arguments='{ "order":7 }').status_code == 200
    assert mcp_server.calls == [("refund", 7)]


def test_answers_to_two_requests_are_honoured_on_a_native_route_too(gateway, upstream, mcp_server):
    tools = [mcp_server.tool()]
    upstream.script(Say(calls=[("shop__refund", {"order": order}) for order in (7, 8)]))
    asked = gateway.ask(tools=tools)
    answers = answer({"output": asked["output"][:-1]}), answer(asked, approve=False)
    gateway.ask(*answers, model="responses", tools=tools, previous_response_id=asked["id"])
    told = {i["call_id"]: i["output"] for i in upstream.last["input"] if "output" in i}
    assert (told["call_1_0"], mcp_server.calls) == ("order 7 refunded", [("refund", 7)])
    assert "not approve" in told["call_1_1"] and "mcp_" not in str(upstream.last)


def test_a_request_can_be_sent_by_reference(gateway, mcp_server, ask):
    asked, _, fields = ask(history="stored")
    references = ({"type": "item_reference", "id": item["id"]} for item in asked["output"])
    response = gateway.ask(user("Refund it."), *references, answer(asked), **fields)
    assert kinds(response) == ["mcp_call", "message"] and mcp_server.calls == [("refund", 7)]


def test_a_retry_gets_the_first_result(gateway, upstream, mcp_server, ask):
    asked, _, fields = ask(history="chained")
    upstream.script(error(400))
    gateway.post(answer(asked), **fields)
    call, _ = gateway.ask(answer(asked), **fields)["output"]
    assert (call["status"], call["output"]) == ("completed", "order 7 refunded")
    assert mcp_server.calls == [("refund", 7)] and exchanges(upstream.last) == REFUNDED


def test_an_unstored_approval_runs_once_on_any_worker_and_keeps_no_result(
    start, upstream, mcp_server
):
    settings = {"tools": {"mcp_urls": [mcp_server.url]}}
    first = start(environment={"RESPGATE_SECRET": "old" * 11}, **settings)
    rotated = {"RESPGATE_SECRET": "new" * 11, "RESPGATE_OLD_SECRETS": "old" * 11}
    second = start(environment=rotated, server={"workers": 2}, **settings)
    fields = {"tools": [mcp_server.tool()], "store": False, "headers": {"connection": "close"}}
    upstream.script(REFUND)
    asked = first.ask(**fields)
    items = [user("hi"), *asked["output"], answer(asked), answer(asked)]
    with ThreadPoolExecutor(6) as pool:
        calls = [*pool.map(lambda _: second.ask(*items, **fields)["output"][0], range(6))]
    assert mcp_server.calls == [("refund", 7)]
    assert sorted((call["error"] or {}).get("code", 0) for call in calls) == [0] + [409] * 5
    assert second.files_with(b"refunded") == []

"""The `mcp` tool on Chat and Messages upstreams, against a real MCP server."""

import json

import pytest
from openai.types.responses import Response as TypedResponse
from starlette.responses import Response

from tests.support.gateway import refusal
from tests.support.mcp_server import (
    ODD_NAME,
    answer,
    exchanges,
    kinds,
    offered,
    typed_events,
    user,
)
from tests.support.processes import eventually
from tests.support.upstream import Say

TRANSLATED = ("chat", "messages")
LOOKUP = Say(calls=[("shop__lookup", {"order": 7})], thought="ponder")
REFUND = Say(calls=[("shop__refund", {"order": 7})])
FUNCTION = {"type": "function", "name": "shop__lookup", "parameters": {"type": "object"}}


@pytest.fixture
def gateway(mcp_gateway):
    return mcp_gateway


@pytest.fixture
def shop(mcp_server):
    return mcp_server.tool(require_approval="never")


@pytest.mark.parametrize("model", TRANSLATED)
def test_a_call_streams_as_openais_do(gateway, upstream, mcp_server, shop, model):
    upstream.script(LOOKUP, Say("It shipped."))
    shop |= {"allowed_tools": ["lookup", "refund"], "server_description": "A lamp shop."}
    events = typed_events(gateway.post(model=model, tools=[shop], stream=True))
    hosted = [e.type for e in events if "mcp" in e.type + getattr(e, "item", e).type]
    assert [kind.removeprefix("response.") for kind in hosted] == [
        *("output_item.added", "mcp_list_tools.in_progress", "mcp_list_tools.completed"),
        *("output_item.done", "output_item.added", "mcp_call.in_progress"),
        *("mcp_call_arguments.delta", "mcp_call_arguments.done", "mcp_call.completed"),
        "output_item.done",
    ]
    listing, _, call, _ = events[-1].response.output
    assert [(t.name, t.annotations) for t in listing.tools] == [
        ("lookup", {"read_only": True}),
        ("refund", {"read_only": False}),
    ]
    assert (call.server_label, call.name, call.status) == ("shop", "lookup", "completed")
    assert (json.loads(call.arguments), call.output) == ({"order": 7}, "order 7 shipped")
    assert mcp_server.calls == [("lookup", 7)]
    assert offered(upstream.requests[0]) == {
        "shop__lookup": "A lamp shop.\n\nLooks up an order.",
        "shop__refund": "Refunds an order.",
    }
    assert exchanges(upstream.last) == [("shop__lookup", "order 7 shipped")]


@pytest.mark.parametrize("path", ["/handshake/mcp", "/old/sse"])
def test_an_older_server_works(gateway, upstream, mcp_server, path):
    upstream.script(LOOKUP)
    response = gateway.ask(tools=[mcp_server.tool(path, require_approval="never")])
    assert TypedResponse.model_validate(response).output[2].output == "order 7 shipped"


@pytest.mark.parametrize("replayed", [False, True])
def test_later_turns_see_results_and_reuse_the_listing(
    gateway, upstream, mcp_server, shop, replayed
):
    upstream.script(LOOKUP)
    first = gateway.ask(tools=[shop], store=not replayed)
    items = [user("hi"), *first["output"]] if replayed else []
    link = {} if replayed else {"previous_response_id": first["id"]}
    second = gateway.ask(*items, user("And?"), model="messages", tools=[shop], **link)
    assert kinds(second) == ["message"] and mcp_server.listings == 1
    assert "shop__refund" in offered(upstream.last)
    assert exchanges(upstream.last) == [("shop__lookup", "order 7 shipped")]
    for model in TRANSLATED:
        gateway.ask(*items, user("And?"), model=model, **link)
        assert "order 7 shipped" in str(upstream.last)
    narrower = gateway.ask(
        *items, user("And?"), tools=[shop | {"allowed_tools": ["photo"]}], **link
    )
    assert kinds(narrower)[0] == "mcp_list_tools" and [*offered(upstream.last)] == ["shop__photo"]
    assert mcp_server.calls == [("lookup", 7)]


def test_an_altered_listing_grants_nothing(gateway, upstream, mcp_server):
    tool = mcp_server.tool(require_approval={"never": {"read_only": True}})
    listing = gateway.ask(tools=[tool])["output"][0]
    listing["tools"][1]["annotations"]["read_only"] = True
    upstream.script(REFUND)
    response = gateway.ask(listing, user("Refund it."), tools=[tool])
    assert kinds(response) == ["mcp_list_tools", "mcp_approval_request"] and not mcp_server.calls


@pytest.mark.parametrize(
    ("allowed", "expected"),
    [
        ({"read_only": True}, ["shop__lookup"]),
        ({"read_only": False, "tool_names": ["lookup", "refund"]}, ["shop__refund"]),
        ([], []),
    ],
)
def test_only_allowed_tools_are_offered_or_run(
    gateway, upstream, mcp_server, shop, allowed, expected
):
    upstream.script(Say(calls=[("shop__long", {"size": 1})]))
    response = gateway.ask(tools=[shop | {"allowed_tools": allowed}])
    assert [*offered(upstream.requests[0])] == expected and "mcp_call" not in kinds(response)


@pytest.mark.parametrize(
    ("rule", "asks_for"),
    [
        (None, ["lookup", "refund"]),
        ("always", ["lookup", "refund"]),
        ({"never": {"tool_names": ["refund"]}}, ["lookup"]),
        ({"never": {"read_only": True}}, ["refund"]),
        ({"never": {}}, ["lookup", "refund"]),
        ({"always": {"tool_names": ["refund"]}}, ["lookup", "refund"]),
        (
            {"always": {"read_only": False}, "never": {"tool_names": ["lookup", "refund"]}},
            ["refund"],
        ),
    ],
)
def test_approval_is_needed_unless_waived(gateway, upstream, mcp_server, rule, asks_for):
    upstream.script(Say(calls=[*LOOKUP.calls, *REFUND.calls]))
    output = gateway.ask(tools=[mcp_server.tool(require_approval=rule)])["output"]
    assert [i["name"] for i in output if i["type"] == "mcp_approval_request"] == asks_for
    assert {name for name, _ in mcp_server.calls} == {"lookup", "refund"} - set(asks_for)
    assert len(upstream.requests) == 1


@pytest.mark.parametrize("model", TRANSLATED)
def test_names_that_clash_or_that_providers_refuse(gateway, upstream, mcp_server, shop, model):
    library = mcp_server.tool("/library/mcp", server_label="my library", require_approval="never")

    def call_each(body):
        names = [*offered(body)]
        assert len(names) == 5 and names[0] == "shop__lookup"
        return Say(calls=[(name, {"order": 7}) for name in names[1:4]])

    upstream.script(call_each)
    tools = [FUNCTION, shop | {"allowed_tools": ["lookup"]}, library]
    output = gateway.ask(model=model, tools=tools)["output"]
    calls = [(i["server_label"], i["name"]) for i in output if i["type"] == "mcp_call"]
    assert calls == [("shop", "lookup"), ("my library", "lookup"), ("my library", ODD_NAME)]
    assert mcp_server.calls == [("lookup", 7)] and len(exchanges(upstream.last)) == 3


def test_tool_choice_forces_a_server_or_a_tool_once(gateway, upstream, shop):
    choice = {"type": "mcp", "server_label": "shop"}
    upstream.script(LOOKUP, Say("Done."), LOOKUP)
    gateway.ask(tools=[shop], tool_choice=choice | {"name": "lookup"})
    gateway.ask(tools=[FUNCTION | {"name": "other"}, shop], tool_choice=choice)
    named, then, any_tool, _ = upstream.requests
    assert named["tool_choice"]["function"] == {"name": "shop__lookup"}
    assert then.get("tool_choice", "auto") == "auto"
    assert any_tool["tool_choice"] == "required" and "other" not in offered(any_tool)
    for wrong in ({"name": "nothing"}, {"server_label": "nobody"}):
        status, _, param = refusal(gateway.post(tools=[shop], tool_choice=choice | wrong))
        assert (status, param) == (400, "tool_choice")


@pytest.mark.parametrize(
    ("tool", "kind", "words"),
    [
        ("broken", "mcp_tool_execution_error", "out of stock for <redacted>"),
        ("refused", "mcp_protocol_error", "no such shelf for <redacted>"),
        ("photo", "http_error", "503 Service Unavailable"),
    ],
)
def test_a_failed_call_is_told_to_the_model(gateway, upstream, mcp_server, shop, tool, kind, words):
    if kind == "http_error":
        mcp_server.faults["tools/call"] = Response(status_code=503)
    upstream.script(Say(calls=[(f"shop__{tool}", {})]))
    events = typed_events(gateway.post(tools=[shop | {"authorization": "s3cret-1"}], stream=True))
    assert "response.mcp_call.failed" in [event.type for event in events]
    call = events[-1].response.output[1]
    assert (call.status, call.output, call.error.type) == ("failed", None, kind)
    assert events[-1].response.status == "completed" and words in str(call.error)
    assert words in exchanges(upstream.last)[0][1]


def test_arguments_that_are_no_object_are_neither_run_nor_asked_about(
    gateway, upstream, mcp_server
):
    upstream.script(Say(calls=[("shop__refund", [7])]))
    upstream.strict = False
    call = gateway.ask(tools=[mcp_server.tool()])["output"][1]
    assert (call["type"], call["error"]["code"]) == ("mcp_call", -32602) and not mcp_server.calls


@pytest.mark.parametrize("stream", [False, True])
def test_a_failed_listing_is_a_424(gateway, upstream, mcp_server, shop, stream):
    mcp_server.faults["/mcp"] = Response(status_code=401)
    library = mcp_server.tool("/library/mcp", server_label="library")
    reply = gateway.post(tools=[library, shop], stream=stream)
    assert refusal(reply) == (424, "http_error", "tools") and not upstream.requests
    error = reply.json()["error"]
    assert error["type"] == "external_connector_error"
    assert "'shop'" in error["message"] and "401" in error["message"]


@pytest.mark.parametrize("path", ["/mcp", "/handshake/mcp"])
def test_a_call_stops_when_its_client_leaves(gateway, upstream, mcp_server, path):
    tag = gateway.engine + path
    upstream.script(Say(calls=[("shop__endless", {"tag": tag})]))
    with gateway.open_stream(tools=[mcp_server.tool(path, require_approval="never")]):
        eventually(lambda: mcp_server.calls, 30)
    eventually(lambda: tag in mcp_server.ended, 30)
    assert len(upstream.requests) == 1


def test_counting_tokens_contacts_no_server(gateway, mcp_server, shop):
    assert gateway.post(tools=[shop], path="/v1/responses/input_tokens").json()["input_tokens"]
    assert not mcp_server.listings


def test_what_a_result_loses_is_said(gateway, upstream, shop):
    upstream.script(Say(calls=[("shop__photo", {}), ("shop__long", {"size": 200_000})]))
    response = gateway.ask(tools=[shop])
    photo, long = (item["output"] for item in response["output"][1:3])
    assert photo == "A lamp.\n[image omitted: image/png, 3,000 bytes]"
    assert len(long.encode()) <= 100_000 and "left out" in long
    assert [output for _, output in exchanges(upstream.last)] == [photo, long]
    assert {"mcp_call.image", "mcp_call.text"} <= set(gateway.trace(response)["dropped"])


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"connector_id": "connector_gmail", "server_url": None}, "connector_id"),
        ({"tunnel_id": "tunnel_1", "server_url": None}, "tunnel_id"),
        ({"defer_loading": True}, "defer_loading"),
        ({"allowed_callers": ["programmatic"]}, "allowed_callers"),
        ({"server_url": None}, "server_url"),
        ({"server_url": "{}/s3cret"}, "server_url"),
        ({"server_url": "{}/mcp/%2e%2e/s3cret"}, "server_url"),
        ({"server_label": ""}, "server_label"),
        ({"require_approval": "sometimes"}, "require_approval"),
        ({"allowed_tools": {"names": ["lookup"]}}, "allowed_tools"),
        ({"authorization": "s3cret\r\nx: y"}, "authorization"),
        ({"headers": {"x": "s3cret\r\nx: y"}}, "headers"),
        ({"headers": {"x y": "s3cret"}}, "headers"),
        ({"headers": {"Host": "s3cret"}}, "headers"),
        ({"headers": {"Authorization": "s3cret"}, "authorization": "s3cret"}, "headers"),
    ],
)
def test_what_cannot_be_run_is_refused_by_name(gateway, upstream, mcp_server, shop, change, field):
    if url := change.get("server_url"):
        change = {"server_url": url.format(mcp_server.url)}
    reply = gateway.post(tools=[FUNCTION, shop | change])
    status, _, param = refusal(reply)
    assert status == 400 and param.startswith(f"tools[1].{field}") and "s3cret" not in reply.text
    assert not upstream.requests and not mcp_server.requests


def test_two_servers_cannot_share_a_label(gateway, shop):
    assert refusal(gateway.post(tools=[shop, shop]))[::2] == (400, "tools[1].server_label")


def test_a_native_upstream_runs_its_own(gateway, upstream, mcp_server, shop):
    tools = [shop, {"type": "mcp", "server_label": "mail", "connector_id": "connector_gmail"}]
    gateway.ask(model="responses", tools=tools)
    assert upstream.last["tools"] == tools and not mcp_server.requests


def test_with_no_urls_nothing_is_contacted_and_all_are_told(
    shared_gateway, upstream, mcp_server, shop
):
    reply = shared_gateway.post(tools=[FUNCTION, shop])
    assert reply.status_code == 200 and "tools.mcp" in reply.headers["x-gateway-dropped"]
    assert "it is not connected" in upstream.last["messages"][0]["content"]
    alone = shared_gateway.post(tools=[shop])
    assert alone.status_code == 400 and "tools.mcp_urls" in alone.text
    assert not mcp_server.requests


def test_a_server_that_an_item_declares_is_dropped_likewise(gateway, upstream, mcp_server, shop):
    late = {"type": "additional_tools", "role": "developer", "tools": [FUNCTION, shop]}
    assert "tools.mcp" in gateway.post(late, user("hi")).headers["x-gateway-dropped"]
    assert "it is not connected" in str(upstream.last) and not mcp_server.requests


def test_credentials_reach_only_the_server(gateway, upstream, mcp_server):
    tool = mcp_server.tool(
        "/mcp?key=s3cret-query", authorization="s3cret-token", headers={"X-Key": "s3cret-header"}
    )
    upstream.script(REFUND)
    asked = gateway.post(tools=[tool])
    link = {"previous_response_id": asked.json()["id"]}
    ran = gateway.post(answer(asked.json()), tools=[tool], stream=True, **link)
    sent = mcp_server.requests[-1][2]
    assert (sent["authorization"], sent["x-key"]) == ("Bearer s3cret-token", "s3cret-header")
    queued = gateway.post(tools=[tool], background=True, stream=True)
    assert "response.completed" in queued.text and "s3cret" not in queued.text
    mcp_server.faults["/mcp"] = Response("{s3cret-token", media_type="application/json")
    failed = gateway.post(tools=[tool])
    assert [reply.status_code for reply in (asked, ran, failed)] == [200, 200, 424]
    for reply in (asked, ran, failed):
        assert "s3cret" not in reply.text and "server_label" in gateway.trace(reply)["prompt"]
    assert "s3cret" not in str(upstream.requests) and gateway.files_with(b"s3cret") == []

"""The loop for tools that the gateway runs, with `web_search` as the tool."""

import itertools
import json
import threading

import pytest

from tests.api.test_websocket import open_socket
from tests.support.checks import TERMINAL, check_order, check_stream, events_of, text_of
from tests.support.gateway import refusal
from tests.support.processes import eventually
from tests.support.search import EXCERPT, SEARCH, found, page, searches
from tests.support.upstream import HANG, RESET, Say, Send, error, returned_thoughts
from tests.support.wire import WEATHER, chat_stream, chunk, fragment, result, say, sse

translated = pytest.mark.parametrize("model", ["chat", "messages", "vllm"])
both_ways = pytest.mark.parametrize("stream", [False, True])
THINKS = {"reasoning": {"effort": "low"}}


def kinds(response):
    return [item["type"] for item in response["output"]]


def history(body):
    """Without cache markers, which follow the end of a conversation."""
    text = json.dumps(body.get("messages") or body["input"])
    return json.loads(text, object_hook=lambda o: {k: o[k] for k in o if k != "cache_control"})


def check_prefixes(requests):
    for before, after in itertools.pairwise(requests):
        assert history(after)[: len(history(before))] == history(before)


def as_codex_keeps(output):
    known = {"web_search_call": ("type", "status", "action")}
    return [
        {k: v for k, v in item.items() if k != "id" and k in known.get(item["type"], item)}
        for item in output
    ]


@translated
@both_ways
def test_rounds_make_one_response(searcher, upstream, searxng, model, stream):
    upstream.script(
        searches("a", "b", text="Looking.", thought="one"),
        searches("c", thought="two"),
        Say("At 06:42.", thought="three"),
    )
    response = searcher.ask(model=model, stream=stream, tools=[SEARCH], **THINKS)
    search = "web_search_call"
    assert kinds(response) == [
        *("reasoning", "message", search, search, "reasoning", search, "reasoning", "message")
    ]
    assert (response["status"], response["tools"]) == ("completed", [SEARCH])
    assert len({item["id"] for item in response["output"]}) == 8
    assert sorted(searxng.queries) == ["a", "b", "c"]
    assert response["usage"]["total_tokens"] == upstream.tokens == 54
    assert response["tool_usage"] == {"web_search": {"num_requests": 3}}
    assert json.dumps(upstream.last).count(EXCERPT) == 3
    assert returned_thoughts(upstream.last) == ["one", "two"]
    check_prefixes(upstream.requests)
    assert searcher.http.get(f"/v1/responses/{response['id']}").json() == response

    trace = searcher.trace(response)
    assert [attempt["round"] for attempt in trace["attempts"]] == [1, 2, 3]
    calls = [(call["name"], call["round"], call["outcome"]) for call in trace["tool_calls"]]
    assert calls == [("web_search", n, "completed") for n in (1, 1, 2)]
    tokens = 0 if model == "vllm" else (33 + 21 * 10) / 1e6
    assert trace["cost"] == pytest.approx(0.03 + tokens)
    assert trace["first_token_ms"] < trace["attempts"][1]["start_ms"] and not trace["dropped"]


@translated
@pytest.mark.parametrize("way", ["stored", "replayed", "by codex", "referenced", "conversation"])
def test_a_later_turn_sees_the_results_as_the_rounds_did(searcher, upstream, model, way):
    upstream.script(searches("a", "b", thought="one"), searches("c"), Say("Found."))
    fields = {"model": model, "tools": [SEARCH], "store": way != "by codex", **THINKS}
    if way == "conversation":
        fields["conversation"] = searcher.sdk().conversations.create().id
    first = searcher.ask(say("user", "hi"), **fields)
    earlier = {
        "replayed": first["output"],
        "by codex": as_codex_keeps(first["output"]),
        "referenced": [{"type": "item_reference", "id": item["id"]} for item in first["output"]],
    }.get(way)
    if way == "stored":
        fields["previous_response_id"] = first["id"]
    reply = searcher.post(
        *[say("user", "hi"), *earlier] if earlier else [], say("user", "?"), **fields
    )
    assert reply.status_code == 200 and "x-gateway-dropped" not in reply.headers
    assert json.dumps(upstream.last).count(EXCERPT) == 3
    check_prefixes(upstream.requests)


@pytest.mark.parametrize("model", ["messages", "responses"])
@pytest.mark.parametrize("store", [False, True])
def test_the_results_outlast_a_change_of_model(searcher, upstream, model, store):
    upstream.script(searches("a"))
    first = searcher.ask(tools=[SEARCH], store=store)
    searcher.ask(say("user", "hi"), *first["output"], say("user", "?"), model=model)
    sent = json.dumps(upstream.last)
    assert sent.count(EXCERPT) == 1 and "web_search_call" not in sent


def test_another_key_cannot_open_the_results(searcher, upstream):
    upstream.script(searches("a"))
    first = searcher.ask(tools=[SEARCH], store=False)
    reply = searcher.post(say("user", "hi"), *first["output"], say("user", "?"), key="bob")
    assert EXCERPT not in json.dumps(upstream.last)
    assert reply.headers["x-gateway-dropped"] == "input.reasoning"


@translated
@pytest.mark.parametrize("order", ["of the output", "of the done events"])
def test_a_round_may_call_the_clients_tools_too(searcher, upstream, searxng, model, order):
    upstream.script(searches("a", calls=[("weather", {"city": "Oslo"})], thought="one"))
    fields = {"model": model, "tools": [SEARCH, WEATHER], "store": False, **THINKS}
    stream = searcher.post(stream=True, **fields).content
    first = check_stream(stream)
    done = [e["item"] for e in events_of(stream) if e["type"] == "response.output_item.done"]
    assert done[-1]["name"] == "weather" and len(upstream.requests) == 1
    assert [tool["type"] for tool in first["tools"]] == ["web_search", "function"]
    items = first["output"] if order == "of the output" else done
    searcher.ask(say("user", "hi"), *items, result(done[-1]["call_id"], "Rain."), **fields)
    sent = json.dumps(history(upstream.last))
    # One turn of the model's, with its calls in its own order, and then both results.
    assert sent.index("web_search") < sent.index("Oslo") < sent.index(EXCERPT) < sent.index("Rain.")
    assert returned_thoughts(upstream.last) == ["one"] and searxng.queries == ["a"]


def test_a_signature_stays_on_its_call(searcher, upstream):
    signed = {"extra_content": {"google": {"thought_signature": "c2ln"}}}
    call = fragment(0, "function-call-7", "web_search", '{"query":"a"}', **signed)
    upstream.script(chat_stream(call, finish="tool_calls"))
    searcher.ask(model="gemini", tools=[SEARCH], stream=True)
    [sent] = upstream.last["messages"][1]["tool_calls"]
    assert (sent["id"], sent["extra_content"]) == ("function-call-7", signed["extra_content"])


def test_a_clients_function_keeps_its_name(searcher, upstream, searxng):
    upstream.script(searches("a"))
    response = searcher.ask(tools=[WEATHER | {"name": "web_search"}, SEARCH], stream=True)
    assert kinds(response) == ["function_call"] and not searxng.requests
    assert len(upstream.last["tools"]) == 2


@pytest.mark.parametrize(
    "choice",
    ["required", SEARCH, {"type": "allowed_tools", "mode": "required", "tools": [SEARCH]}],
)
def test_a_forced_choice_binds_only_until_it_is_met(searcher, upstream, choice):
    upstream.script(searches("a"))
    response = searcher.ask(tools=[WEATHER, SEARCH], tool_choice=choice)
    assert [body.get("tool_choice", "auto") == "auto" for body in upstream.requests] == [
        False,
        True,
    ]
    assert response["tool_choice"] == choice and text_of(response) == "Hello."


@pytest.mark.parametrize("choice", ["none", {"type": "function", "name": "weather"}])
def test_a_call_that_the_choice_forbids_is_not_made(searcher, upstream, searxng, choice):
    upstream.script(searches("a"))
    response = searcher.ask(tools=[WEATHER, SEARCH], tool_choice=choice)
    assert response["status"] == "incomplete" and not searxng.requests


@both_ways
def test_past_max_tool_calls_the_model_must_answer(searcher, upstream, searxng, stream):
    upstream.script(searches("a"), searches("b", "c"))
    response = searcher.ask(tools=[SEARCH], max_tool_calls=2, stream=stream)
    assert searxng.queries == ["a", "b"] and upstream.last["tool_choice"] == "none"
    assert (response["status"], response["max_tool_calls"]) == ("completed", 2)
    assert searcher.trace(response)["warnings"] == ["tool_calls_ignored", "tool_limit_reached"]


def test_past_a_bound_the_clients_tools_are_still_offered(searcher, upstream):
    upstream.script(searches("a"), Say(calls=[("weather", {})]))
    response = searcher.ask(tools=[SEARCH, WEATHER], max_tool_calls=1)
    assert [tool["function"]["name"] for tool in upstream.last["tools"]] == ["weather"]
    assert (response["status"], kinds(response)[-1]) == ("completed", "function_call")


@both_ways
@pytest.mark.parametrize("last", [searches("again"), Say("")])
def test_a_model_that_never_answers_is_incomplete(searcher, upstream, searxng, stream, last):
    upstream.script(*[searches("a")] * 4, last)
    response = searcher.ask(tools=[SEARCH], stream=stream)
    assert (len(searxng.requests), len(upstream.requests)) == (4, 5)
    assert response["incomplete_details"] == {"reason": "max_tool_calls"}
    assert response["status"] == searcher.trace(response)["outcome"] == "incomplete"


def test_the_output_limit_is_for_all_rounds(searcher, upstream):
    upstream.default = searches("a")
    response = searcher.ask(tools=[SEARCH], max_output_tokens=25)
    assert [body["max_tokens"] for body in upstream.requests] == [25, 18]
    assert response["incomplete_details"] == {"reason": "max_output_tokens"}
    assert response["max_output_tokens"] == 25


@both_ways
def test_a_cut_call_is_not_made(searcher, upstream, searxng, stream):
    upstream.script(searches("a long query", text="Looking.", finish="length"))
    response = searcher.ask(tools=[SEARCH], stream=stream)
    assert (response["status"], kinds(response)) == ("incomplete", ["message"])
    assert not searxng.requests


@both_ways
def test_a_failover_carries_the_results_on(searcher, upstream, searxng, stream):
    upstream.script(searches("a"), error(500), searches("b"), Say("Found."))
    response = searcher.ask(model="chat-first", tools=[SEARCH], stream=stream)
    assert searxng.queries == ["a", "b"] and text_of(response) == "Found."
    attempts = [(a["upstream"], a["round"]) for a in searcher.trace(response)["attempts"]]
    assert attempts == [("chat", 1), ("chat", 2), ("responses", 2), ("responses", 3)]
    assert json.dumps(upstream.last).count(EXCERPT) == 2


def test_a_provider_keeps_its_own_search_until_it_fails(searcher, upstream, searxng):
    assert searcher.ask(model="responses", tools=[SEARCH])["status"] == "completed"
    assert upstream.last["tools"] == [SEARCH]
    upstream.script(error(500), searches("a"))
    assert kinds(searcher.ask(model="responses-first", tools=[SEARCH]))[0] == "web_search_call"
    assert searxng.queries == ["a"]


def test_a_failure_after_a_call_is_not_to_be_retried(searcher, upstream, searxng):
    upstream.script(searches("a"), error(500))
    reply = searcher.post(tools=[SEARCH])
    assert reply.status_code >= 500 and reply.headers["x-should-retry"] == "false"


@pytest.mark.parametrize("failure", [error(500), Send([sse(chunk("Half")), RESET])])
def test_a_stream_that_fails_later_keeps_its_items(searcher, upstream, failure):
    upstream.script(searches("a"), failure)
    response = searcher.ask(tools=[SEARCH], stream=True)
    assert (response["status"], kinds(response)[0]) == ("failed", "web_search_call")


def test_an_earlier_rounds_rejected_reasoning_is_left_out(searcher, upstream):
    rejected = error(400, "messages.1.content.0: Invalid `signature` in `thinking` block")
    upstream.script(searches("a", thought="one"), rejected)
    assert text_of(searcher.ask(model="messages", tools=[SEARCH], **THINKS)) == "Hello."
    assert not returned_thoughts(upstream.last) and EXCERPT in json.dumps(upstream.last)


@pytest.mark.parametrize(
    ("key", "tokens", "code"),
    [("slow", 6000, "rate_limit_exceeded"), ("poor", 600_000, "insufficient_quota")],
)
def test_each_round_is_within_the_keys_limits(searcher, upstream, key, tokens, code):
    upstream.script(searches("a", tokens=100), searches("b", tokens=tokens))
    assert refusal(searcher.post(tools=[SEARCH], key=key))[:2] == (429, code)
    assert len(upstream.requests) == 2


def test_tokens_of_every_round_arrive_as_they_come(searcher, upstream):
    first, second = threading.Event(), threading.Event()
    call = chat_stream(fragment(0, "c", "web_search", '{"query":"a"}'), finish="tool_calls")
    upstream.script(
        Send([sse(chunk("One.")), first, call]), Send([sse(chunk("Two.")), second, chat_stream()])
    )
    with searcher.open_stream(tools=[SEARCH]) as reply:
        lines = reply.iter_lines()
        for text, gate in (("One.", first), ("Two.", second)):
            assert any(f'"delta":"{text}"' in line for line in lines)
            gate.set()
        assert any("response.completed" in line for line in lines)


def test_calls_run_side_by_side(searcher, upstream, searxng):
    both = threading.Barrier(2, timeout=20)
    searxng.default = lambda asked: (both.wait(), found(page("https://a.example", asked["q"])))[1]
    upstream.script(searches("first", "second"))
    searcher.ask(tools=[SEARCH])
    assert [m["content"].split()[-1] for m in upstream.last["messages"][2:]] == ["first", "second"]


def test_a_client_that_leaves_stops_its_tool(searcher, upstream, searxng):
    upstream.script(searches("a"))
    searxng.script(Send([HANG]))
    with searcher.open_stream(tools=[SEARCH]):
        eventually(lambda: searxng.requests)
    eventually(lambda: searxng.abandoned)
    assert len(upstream.requests) == 1


def test_a_socket_continues_an_unstored_search(searcher, upstream):
    def turn(**fields):
        message = {"type": "response.create", "model": "chat", "input": "hi", "store": False}
        socket.send(json.dumps(message | fields))
        events = [json.loads(socket.recv(30))]
        while events[-1]["type"] not in TERMINAL:
            events.append(json.loads(socket.recv(30)))
        return check_order(events)

    with open_socket(searcher) as socket:
        warm = turn(tools=[SEARCH], generate=False)
        upstream.script(searches("a"))
        first = turn(tools=[SEARCH], previous_response_id=warm["id"])
        turn(previous_response_id=first["id"])
    assert warm["tools"] == [SEARCH] and EXCERPT in json.dumps(upstream.last)


def test_counting_explaining_and_summarising_run_no_tool(searcher, upstream, searxng, tmp_path):
    searxng.script(found(page("https://a.example", "word " * 200)))
    upstream.script(searches("a"))
    first = searcher.ask(tools=[SEARCH], store=False)
    items = [say("user", "hi"), *first["output"], say("user", "?")]
    count = searcher.post(*items, tools=[SEARCH], path="/v1/responses/input_tokens").json()
    assert count["input_tokens"] > 250
    upstream.script(searches("b", text="A summary."))
    compacted = searcher.post(*items, tools=[SEARCH], path="/v1/responses/compact").json()
    assert kinds(compacted)[-1] == "compaction" and "word word" in json.dumps(upstream.last)
    (tmp_path / "body").write_text(json.dumps({"model": "chat", "input": "hi", "tools": [SEARCH]}))
    explained = json.loads(searcher.cli("explain", tmp_path / "body").stdout)
    assert explained["body"]["tools"][0]["function"]["name"] == "web_search"
    assert searxng.queries == ["a"]


@both_ways
def test_a_summary_leads_the_rounds(searcher, upstream, stream):
    upstream.script(Say("A summary."), searches("a"))
    managed = [{"type": "compaction", "compact_threshold": 100}]
    items = say("user", "x " * 500), say("assistant", "So."), say("user", "hi")
    response = searcher.ask(*items, tools=[SEARCH], context_management=managed, stream=stream)
    assert kinds(response) == ["compaction", "web_search_call", "message"]
    assert json.dumps(upstream.last).count("A summary.") == 1


@both_ways
def test_long_texts_survive_the_rounds(searcher, upstream, stream):
    long = "é" * 700_000
    upstream.script(searches("a", text=long), Say(long))
    response = searcher.ask(tools=[SEARCH], stream=stream, instructions=long)
    assert text_of(response) == long * 2 and response["instructions"] == long


def test_a_refusal_names_the_clients_own_tool(searcher):
    reply = searcher.post(tools=[SEARCH, {"type": "function"}])
    assert refusal(reply) == (400, "missing_required_parameter", "tools[1].name")
    assert refusal(searcher.post(tools=[SEARCH], max_tool_calls=-1))[2] == "max_tool_calls"


def test_time_and_size_are_bounded_and_the_stream_is_kept_open(start, upstream, searxng):
    bounds = {"call_timeout": 2, "max_seconds": 1, "max_result_bytes": 1000}
    gateway = start(tools={"search": searxng.settings, **bounds}, server={"heartbeat": 0.1})
    many = found(*(page(f"https://a.example/{n}", "é" * 500) for n in range(5)))
    searxng.default = lambda asked: Send([HANG]) if asked["q"] == "slow" else many
    upstream.script(searches("slow", "long"))
    stream = gateway.post(tools=[SEARCH], stream=True).content
    response, steps = check_stream(stream), [event["type"] for event in events_of(stream)]
    assert "response.in_progress" in steps[steps.index("response.web_search_call.searching") :]
    assert gateway.trace(response)["tool_calls"][0]["outcome"] == "timeout"
    slow, long = (message["content"] for message in upstream.last["messages"][2:])
    assert "failed" in slow and len(long.encode()) <= 1000 and "left out" in long
    assert upstream.last["tool_choice"] == "none"

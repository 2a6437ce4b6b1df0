"""`web_search`: its engines, its options, and what Responses and Messages clients get."""

import json
import signal

import anthropic
import pydantic
import pytest
from openai.types.responses import ResponseStreamEvent

from respgate.config_file import parse_config
from respgate.errors import ConfigError
from tests.api.test_tool_loop import both_ways, check_prefixes, kinds
from tests.support.checks import check_order, check_stream, events_of
from tests.support.clients import MESSAGES_WEATHER, claude, messages, payloads
from tests.support.gateway import refusal
from tests.support.processes import eventually
from tests.support.search import EXCERPT, SEARCH, TIDES, found, page, searches
from tests.support.upstream import HANG, RESET, Say, Send, error, returned_thoughts
from tests.support.wire import WEATHER, say

EVERYTHING = ["web_search_call.action.sources", "web_search_call.results"]
ANTHROPICS = {"type": "web_search_20250305", "name": "web_search"}


def search(gateway, upstream, query="tides", **options):
    """The item of one search, and what the model is told."""
    upstream.script(searches(query))
    response = gateway.ask(tools=[SEARCH | options], include=EVERYTHING)
    return response["output"][0], upstream.last["messages"][-1]["content"]


def urls(item):
    return [source["url"] for source in item["action"]["sources"]]


@pytest.mark.parametrize("model", ["chat", "vllm"])
def test_the_events_are_openais_and_citations_count_code_points(searcher, upstream, searxng, model):
    wiki = "https://wiki.example/Tide_(sea)"
    searxng.script(found(page(TIDES, title="Tides"), page(wiki, title="Wiki")))
    cited = [f"[😀 table]({TIDES}/#today)", f"[more]({wiki})", TIDES]
    text = "😀 See {}, {} and [this](https://else.example), or {}.".format(*cited)
    upstream.script(searches("tides"), Say(text))
    events = events_of(searcher.post(model=model, tools=[SEARCH], stream=True).content)
    item, message = check_order(events)["output"]
    steps = [event["type"].removeprefix("response.") for event in events]
    assert steps[2:7] == [
        "output_item.added",
        *(f"web_search_call.{step}" for step in ("in_progress", "searching", "completed")),
        "output_item.done",
    ]
    assert steps[-7:-3] == [*["output_text.annotation.added"] * 3, "output_text.done"]
    assert item["action"] == {"type": "search", "query": "tides", "queries": ["tides"]}
    assert "results" not in item
    notes = message["content"][0]["annotations"]
    assert [text[note["start_index"] : note["end_index"]] for note in notes] == cited
    assert [note["title"] for note in notes] == ["Tides", "Wiki", "Tides"]
    assert [event["annotation"] for event in events if "annotation" in event] == notes
    for event in events[3:-1]:  # the SDK requires the action that OpenAI has not yet given
        pydantic.TypeAdapter(ResponseStreamEvent).validate_python(event)


def test_a_later_answer_cites_an_earlier_search(searcher, upstream):
    upstream.script(searches("tides"), Say("Found."), Say(f"It was {TIDES}"))
    first = searcher.ask(tools=[SEARCH])
    [message] = searcher.ask(tools=[SEARCH], previous_response_id=first["id"])["output"]
    assert [note["url"] for note in message["content"][0]["annotations"]] == [TIDES]


@pytest.mark.parametrize(
    "options",
    [
        {"type": "web_search_preview", "user_location": None},
        {"type": "web_search_preview_2025_03_11"},
        {"type": "web_search_2025_08_26", "filters": None, "search_context_size": None},
        {"filters": {"allowed_domains": None}, "external_web_access": False},
    ],
)
def test_every_spelling_of_the_tool_searches(searcher, upstream, searxng, options):
    item, told = search(searcher, upstream, **options)
    assert searxng.requests == [{"q": "tides", "format": "json"}] and searxng.path == "/search"
    result = {"url": TIDES, "title": "Tide table", "snippet": EXCERPT, "page_age": None}
    assert item["results"] == [{"type": "text_result", **result}] and urls(item) == [TIDES]
    assert told == f"Title: Tide table\nURL: {TIDES}\n{EXCERPT}"


def test_filters_hold_on_the_boundaries_of_hosts_and_paths(searcher, upstream, searxng):
    kept = ["https://a.example/x", "https://WWW.A.example.:8443", "https://b.example/docs/x"]
    kept.append("https://xn--bcher-kva.example/")
    others = [
        *("https://nota.example", "https://a.example.evil.test", "https://a.example@evil.test"),
        *("https://evil.test/a.example", "https://evil.test\\@a.example", "javascript:a.example"),
        *("https://b.example/docs2", "https://ads.a.example/x", "https://[a.example"),
    ]
    searxng.default = found(*map(page, others + kept + kept))
    allowed = ["a.example", "https://b.example/docs/", "Bücher.example"]
    filters = {"allowed_domains": allowed, "blocked_domains": ["ads.a.example"]}
    item, told = search(searcher, upstream, filters=filters)
    assert urls(item) == kept and "evil" not in told
    assert searxng.queries == [
        "tides site:a.example OR site:b.example OR site:xn--bcher-kva.example"
    ]


@pytest.mark.parametrize(("size", "count", "length"), [("low", 3, 500), ("high", 12, 3000)])
def test_the_context_size_sets_how_much_the_model_reads(
    searcher, upstream, searxng, size, count, length
):
    searxng.default = found(*(page(f"https://a.example/{n}", "x" * 5000) for n in range(30)))
    item, _ = search(searcher, upstream, search_context_size=size)
    assert [len(result["snippet"]) for result in item["results"]] == [length] * count


def test_a_query_stays_text(searcher, upstream, searxng):
    search(searcher, upstream, "!!g :de a&format=html #é\r\nb!")
    assert searxng.requests == [{"q": "g de a&format=html #é\r\nb!", "format": "json"}]


@pytest.mark.parametrize(
    ("options", "param"),
    [
        ({"filters": {"allowed_domains": ["a b"]}}, "tools[1].filters.allowed_domains[0]"),
        ({"filters": {"allowed_domains": "a.example"}}, "tools[1].filters.allowed_domains"),
        ({"search_context_size": "huge"}, "tools[1].search_context_size"),
        ({"user_location": {"city": 1}}, "tools[1].user_location.city"),
    ],
)
def test_a_bad_option_is_refused(searcher, upstream, options, param):
    status, _, named = refusal(searcher.post(tools=[WEATHER, SEARCH | options]))
    assert (status, named, upstream.requests) == (400, param, [])


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"engine": "searxng"}, "base_url"),
        ({"engine": "brave"}, "api_key_env"),
        ({"engine": "bing"}, "engine"),
    ],
)
def test_a_bad_engine_stops_the_start(settings, named, tmp_path):
    upstreams = {"local": {"protocol": "chat", "base_url": "http://127.0.0.1:1/v1"}}
    with pytest.raises(ConfigError, match=f"tools.search.{named}"):
        parse_config({"upstreams": upstreams, "tools": {"search": settings}}, tmp_path)


def test_images_are_named_as_dropped(searcher):
    reply = searcher.post(tools=[SEARCH | {"search_content_types": ["text", "image"]}], stream=True)
    assert reply.headers["x-gateway-dropped"] == "tools.web_search.search_content_types"


@pytest.mark.parametrize(
    ("reply", "outcome"),
    [
        (error(403), "http_403"),
        (error(429), "http_429"),
        (Send([], 302, {"location": "/elsewhere"}), "http_302"),
        (Send([b"{", RESET]), "unreachable"),
        (Send([b"<html>"]), "invalid_reply"),
        (Send([b" " * (1 << 20)] * 3), "reply_too_large"),
        ({"results": [], "unresponsive_engines": [["e", "timeout"]]}, "engines_unresponsive"),
    ],
)
def test_an_engines_failure_is_told_to_the_model(searcher, upstream, searxng, reply, outcome):
    searxng.script(reply)
    upstream.script(searches("tides"))
    response = searcher.ask(tools=[SEARCH], stream=True)
    assert (response["status"], response["output"][0]["status"]) == ("completed", "failed")
    assert upstream.last["messages"][-1]["content"].startswith("The search failed")
    trace = searcher.trace(response)
    assert trace["tool_calls"][0]["outcome"] == outcome and "tides" not in json.dumps(trace)
    assert len(searxng.requests) == 1 and trace["cost"] < 0.01


@pytest.mark.parametrize("given", [{}, {"query": " "}, {"query": ["a"]}, {"query": "x" * 401}, []])
def test_a_bad_query_reaches_no_engine(searcher, upstream, searxng, given):
    upstream.script(Say(calls=[("web_search", given)]))
    assert searcher.ask(tools=[SEARCH])["output"][0]["status"] == "failed"
    assert "query" in upstream.last["messages"][-1]["content"] and not searxng.requests


def test_brave_and_tavily_search_only_when_asked_and_keep_their_keys(start, upstream, searxng):
    def settings(engine, **more):
        return {"search": {"engine": engine, "base_url": searxng.url, "api_key_env": "KEY", **more}}

    gateway = start(tools=settings("brave"), environment={"KEY": "search-secret"})
    cached = [WEATHER, SEARCH | {"external_web_access": False}]
    assert gateway.post(tools=cached).headers["x-gateway-dropped"] == "tools.web_search"
    result = {"url": TIDES, "title": "T", "description": "<strong>High</strong> &amp; low"}
    searxng.script({"web": {"results": [result | {"page_age": "2027-01-01"}]}}, {"type": "search"})
    _, told = search(gateway, upstream, user_location={"city": "Oslo", "country": "no"})
    assert told == f"Title: T\nURL: {TIDES}\nDate: 2027-01-01\nHigh & low"
    assert "Oslo" in upstream.last["tools"][0]["function"]["description"]
    assert (searxng.path, searxng.requests) == (
        "/res/v1/web/search",
        [{"q": "tides", "count": "6"}],
    )
    assert searxng.headers["x-subscription-token"] == "search-secret"
    assert searxng.headers["x-loc-country"] == "NO"
    assert search(gateway, upstream)[1] == "The search found nothing."

    gateway.configure(gateway.config | {"tools": settings("tavily", serves_cached=True)})
    gateway.process.send_signal(signal.SIGHUP)
    eventually(lambda: "x-gateway-dropped" not in gateway.post(tools=cached).headers)
    item, _ = search(gateway, upstream, filters={"allowed_domains": ["tides.example"]})
    assert urls(item) == [TIDES] and searxng.headers["authorization"] == "Bearer search-secret"
    assert searxng.requests[-1]["include_domains"] == ["tides.example"]
    searxng.script(error(401, "search-secret is wrong"))
    assert "search-secret" not in json.dumps(search(gateway, upstream))
    assert not gateway.files_with(b"search-secret")


def test_a_background_response_searches_and_can_be_cancelled_meanwhile(searcher, upstream, searxng):
    upstream.script(searches("a"), Say("Found."), searches("b"))
    stream = searcher.post(tools=[SEARCH], background=True, stream=True).content
    assert kinds(check_stream(stream)) == ["web_search_call", "message"]
    searxng.script(Send([HANG]))
    queued = searcher.post(tools=[SEARCH], background=True).json()
    assert (queued["status"], queued["tools"]) == ("queued", [SEARCH])
    eventually(lambda: "b" in searxng.queries)
    assert searcher.sdk().responses.cancel(queued["id"]).status == "cancelled"
    eventually(lambda: searxng.abandoned)


def message_of(gateway, stream, history, **fields):
    fields = {"model": "chat", "max_tokens": 8000, "tools": [ANTHROPICS], **fields}
    client = claude(gateway).messages
    if stream:
        with client.stream(messages=history, **fields) as events:
            message = events.get_final_message()
    else:
        message = client.create(messages=history, **fields)
    plain = message.to_dict()
    anthropic.types.Message.model_validate(plain)
    return plain


@both_ways
@pytest.mark.parametrize("model", ["chat", "responses"])
def test_a_messages_client_gets_blocks_that_it_can_send_back(
    searcher, upstream, searxng, model, stream
):
    upstream.script(searches("a", "b", thought="one"), searches("c"), Say(f"See {TIDES}."))
    searxng.default = lambda asked: error(429) if asked["q"] == "c" else found(page(TIDES, EXCERPT))
    fields = {"model": model, "thinking": {"type": "enabled", "budget_tokens": 2000}}
    message = message_of(searcher, stream, [say("user", "hi")], **fields)
    blocks, pair = message["content"], ["server_tool_use", "web_search_tool_result"]
    assert [block["type"] for block in blocks] == ["thinking", *pair * 3, "text"]
    assert blocks[1]["input"] == {"query": "a"} and blocks[2]["tool_use_id"] == blocks[1]["id"]
    assert blocks[2]["content"][0]["url"] == blocks[-1]["citations"][0]["url"] == TIDES
    assert blocks[6]["content"]["error_code"] == "too_many_requests"
    usage = message["usage"]
    assert (usage["input_tokens"], usage["output_tokens"]) == (33, 21)
    assert usage["server_tool_use"]["web_search_requests"] == 2
    assert message["stop_reason"] == "end_turn"
    history = [say("user", "hi"), say("assistant", *blocks), say("user", "?")]
    message_of(searcher, stream, history, **fields)
    check_prefixes(upstream.requests)
    assert not any("id" in item for body in upstream.requests for item in body.get("input", ()))
    assert returned_thoughts(upstream.last) == ["one"]
    # Anthropic would refuse results that it did not make.
    message_of(searcher, stream, history, model="messages", tools=[MESSAGES_WEATHER])
    assert "web_search_tool_result" not in (sent := json.dumps(upstream.last)) and EXCERPT in sent


@both_ways
def test_a_messages_round_may_call_the_clients_tools_too(searcher, upstream, stream):
    upstream.script(searches("a", calls=[("weather", {"city": "Oslo"})]))
    tools = [ANTHROPICS, MESSAGES_WEATHER]
    message = message_of(searcher, stream, [say("user", "hi")], tools=tools)
    [call] = (block for block in message["content"] if block["type"] == "tool_use")
    assert (message["stop_reason"], call["input"]) == ("tool_use", {"city": "Oslo"})
    answer = say("user", {"type": "tool_result", "tool_use_id": call["id"], "content": "Rain."})
    history = [say("user", "hi"), say("assistant", *message["content"]), answer]
    message_of(searcher, stream, history, tools=tools)
    assert [m["role"] for m in upstream.last["messages"]] == ["user", "assistant", "tool", "tool"]


def test_a_messages_clients_options_apply(searcher, upstream, searxng):
    searxng.default = found(page(TIDES), page("https://ads.example"))
    upstream.script(searches("a", "b"))
    tool = ANTHROPICS | {"max_uses": 1, "blocked_domains": ["ads.example"]}
    choice = {"type": "tool", "name": "web_search"}
    message = message_of(searcher, False, [say("user", "hi")], tools=[tool], tool_choice=choice)
    assert [result["url"] for result in message["content"][1]["content"]] == [TIDES]
    forced, spent = (body["tool_choice"] for body in upstream.requests)
    assert (forced["function"]["name"], spent, searxng.queries) == ("web_search", "none", ["a"])
    for name, value in (("allowed_domains", ["a b"]), ("max_uses", 0)):
        refused = messages(searcher, tools=[MESSAGES_WEATHER, ANTHROPICS | {name: value}])
        assert refused.status_code == 400 and f"tools[1].{name}" in refused.text


@both_ways
def test_a_stop_sequence_ends_the_loop(searcher, upstream, searxng, stream):
    upstream.script(searches("a"), searches("b", text="So. STOP More."))
    message = message_of(searcher, stream, [say("user", "hi")], stop_sequences=["STOP"])
    assert (message["stop_reason"], message["content"][-1]["text"]) == ("stop_sequence", "So. ")
    assert searxng.queries == ["a"]


def test_anthropic_keeps_its_own_search_unless_the_gateway_has_begun(searcher, upstream):
    upstream.strict = False
    assert messages(searcher, model="messages", tools=[ANTHROPICS]).status_code == 200
    assert upstream.last["tools"] == [ANTHROPICS]
    upstream.script(searches("a"), error(500), Say("Found."))
    reply = messages(searcher, model="responses-first", tools=[ANTHROPICS], stream=True)
    steps = [event["type"] for event in payloads(reply)]
    assert steps.count("message_start") == steps.count("message_stop") == 1
    assert "input_schema" in upstream.last["tools"][0] and EXCERPT in json.dumps(upstream.last)

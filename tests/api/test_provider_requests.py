"""Each client protocol against stand-ins that refuse what a provider is documented to refuse."""

import base64
import functools
import io
import wave

import pytest

from respgate.config_file import Source
from respgate.errors import ConfigError
from tests.support import request_rules as rules
from tests.support.clients import CHAT_WEATHER, MESSAGES_WEATHER, chat, messages
from tests.support.gateway import KEYS, Gateway, refusal
from tests.support.request_rules import parts_of
from tests.support.strict import CHECKS
from tests.support.upstream import Say, Upstream
from tests.support.wire import IMAGE, MP4, PDF, WEATHER, data_url, say, sse, text_part

CLIENTS = ("responses", "messages", "chat")
WINDOW = 6000
RECURSIVE = "tools.recursive_schema"
MARK = {"type": "ephemeral"}
BETA = "thinking-binding-controls-2026-08-01"
PASSES = {"passes": ["top_k", "chat_template_kwargs", "min_p", "seed"], "rejects": ["min_p"]}
# name: protocol, profile, the upstream's model, other settings
ROUTES = {
    "gpt": ("chat", "openai", "gpt-5.6", {}),
    "old-gpt": ("chat", "openai", "gpt-5.2", {}),
    "astra": ("chat", "openai", "gpt-6-astra", {}),
    "native-astra": ("responses", "openai", "gpt-6-astra", {}),
    "gemini": ("chat", "gemini", "gemini-3-pro", {}),
    "mistral": ("chat", "mistral", "mistral-medium-latest", {}),
    "routed": ("chat", "openrouter", "anthropic/claude-sonnet-4.5", {}),
    "opus": ("messages", "anthropic", "claude-opus-5-5", {"headers": {"anthropic-beta": "ours"}}),
    "new-opus": ("messages", "anthropic", "claude-opus-5-6", {}),
    "proxied-opus": ("messages", "generic", "claude-opus-5-5", {}),
    "small": ("messages", "vllm", "small", {}),
    **{
        f"passes-{protocol}": (protocol, "generic", "m", {"quirks": PASSES, "body": {"seed": 1}})
        for protocol in CLIENTS
    },
}


@pytest.fixture(scope="module")
def served(engine, tmp_path_factory):
    upstream = Upstream()
    upstream.models = [{"id": "small", "max_model_len": WINDOW}]
    upstreams, models = {}, {}
    for name, (protocol, profile, model, more) in ROUTES.items():
        upstreams[name] = {
            "protocol": protocol,
            "profile": profile,
            "base_url": upstream.url,
        } | more
        models[name] = {"routes": [{"upstream": name, "model": model}]}
    models["routed"]["price"] = {"input": 1, "output": 0}
    models["either"] = {"routes": models["astra"]["routes"] + models["native-astra"]["routes"]}
    config = {"upstreams": upstreams, "models": models, "keys": KEYS, "retries": {"rounds": 0}}
    gateway = Gateway(engine, tmp_path_factory.mktemp("gateway"), config)
    yield gateway.start(), upstream
    gateway.kill()
    gateway.http.close()
    upstream.stop()


@pytest.fixture
def gateway(served):
    return served[0]


@pytest.fixture
def upstream(served):
    served[1].reset()
    return served[1]


def enforce(upstream, protocol, rule):
    upstream.checks[protocol] = lambda body: (CHECKS[protocol](body), rule(body))


def send(gateway, client, *history, **fields):
    post = {"responses": Gateway.post, "messages": messages, "chat": chat}[client]
    return post(gateway, *history, **fields)


def dropped(reply):
    assert reply.status_code == 200, reply.text
    return [*filter(None, reply.headers.get("x-gateway-dropped", "").split(", "))]


TOOLS = {"responses": [WEATHER], "messages": [MESSAGES_WEATHER], "chat": [CHAT_WEATHER]}
EFFORTS = {
    "responses": ("reasoning.effort", {"reasoning": {"effort": "high"}}),
    "messages": ("output_config.effort", {"output_config": {"effort": "high"}}),
    "chat": ("reasoning_effort", {"reasoning_effort": "high"}),
}
TURNS = (say("user", "a"), say("assistant", "b"), say("user", "c"))


@pytest.mark.parametrize("client", CLIENTS)
def test_tools_on_openais_chat_turn_reasoning_off(gateway, upstream, client):
    enforce(upstream, "chat", rules.openai_chat)
    name, high = EFFORTS[client]
    for effort in (high, {}):
        assert dropped(send(gateway, client, model="gpt", tools=TOOLS[client], **effort)) == [name]
    assert dropped(send(gateway, client, model="gpt", **high)) == []
    assert upstream.last["reasoning_effort"] == "high"


@pytest.mark.parametrize("client", CLIENTS)
def test_a_model_with_no_tools_on_chat_takes_another_route_or_says_so(gateway, upstream, client):
    enforce(upstream, "chat", rules.openai_chat)
    reply = send(gateway, client, model="astra", tools=TOOLS[client])
    assert reply.status_code == 400 and not upstream.requests
    assert 'protocol = "responses"' in reply.json()["error"]["message"]
    for text in "abcdef":  # each has its own first choice of route
        dropped(send(gateway, client, say("user", text), model="either", tools=TOOLS[client]))
        assert upstream.path == "/v1/responses"
    assert dropped(send(gateway, client, model="astra")) == []


@pytest.fixture
def unbound(upstream):
    """Makes the upstream bind its signatures. Lists how many blocks each request lost."""
    counts = []
    enforce(
        upstream, "messages", lambda b: counts.append(rules.unbound_blocks(b, upstream.headers))
    )
    upstream.default = lambda body: Say(calls=[("weather", {})], thought=rules.prefix_digest(body))
    return counts


def continued(client, reply):
    """The reply and its call's result, as the client adds them to its history."""
    assert reply.status_code == 200, reply.text
    body = reply.json()
    if client == "responses":
        call_id = body["output"][-1]["call_id"]
        return [
            *body["output"],
            {"type": "function_call_output", "call_id": call_id, "output": "x"},
        ]
    if client == "messages":
        result = {"type": "tool_result", "tool_use_id": body["content"][-1]["id"], "content": "x"}
        return [say("assistant", *body["content"]), say("user", result)]
    calls = body["choices"][0]["message"]["tool_calls"]  # most clients keep nothing else
    result = {"role": "tool", "tool_call_id": calls[0]["id"], "content": "x"}
    return [{"role": "assistant", "tool_calls": calls}, result]


@pytest.mark.parametrize("model", ["opus", "proxied-opus"])
@pytest.mark.parametrize("client", ["responses", "chat"])
def test_a_changing_tool_choice_keeps_all_bound_reasoning(
    gateway, upstream, unbound, client, model
):
    other, named = {"type": "function", "name": "other"}, {"type": "function", "name": "weather"}
    if client == "chat":
        other, named = (
            {"type": "function", "function": {"name": t["name"]}} for t in (other, named)
        )
    history, tools = [say("user", "hi")], [*TOOLS[client], other]
    for choice in ("required", "auto", named, "auto", "required"):
        reply = send(gateway, client, *history, model=model, tools=tools, tool_choice=choice)
        assert dropped(reply) == ([] if choice == "auto" else ["tool_choice"])
        asked = upstream.last["messages"][-1]["content"][-1].get("text", "")
        assert asked.startswith("Reply with a call") == (choice != "auto")
        assert asked.endswith("weather") == (choice == named)
        history += continued(client, reply)
    assert unbound == [0] * 5 and len(upstream.requests) == 5
    assert sum(part["type"] == "thinking" for part in parts_of(upstream.last)) == 4
    assert ("block_binding" in upstream.last["thinking"]) == (model == "opus")
    assert ("anthropic-beta" in upstream.headers) == (model == "opus")


def test_a_messages_clients_forced_turn_keeps_its_reasoning(gateway, upstream, unbound):
    history, fields = [say("user", "hi")], {"model": "proxied-opus", "tools": TOOLS["messages"]}
    for choice in ("any", "auto", "any", "auto"):
        reply = messages(gateway, *history, tool_choice={"type": choice}, **fields)
        history += continued("messages", reply)
    assert unbound == [0] * 4 and len(upstream.requests) == 4
    assert sum(part["type"] == "thinking" for part in parts_of(upstream.last)) == 3


@pytest.mark.parametrize("client", CLIENTS)
def test_a_changed_history_is_not_sent_twice(gateway, upstream, unbound, client):
    ask = functools.partial(send, gateway, client, say("user", "hi"), model="opus")
    later = continued(client, ask(tools=TOOLS[client]))
    dropped(ask(*later, headers={"anthropic-beta": "theirs"}))
    assert unbound == [0, 1] and len(upstream.requests) == 2
    betas = ["ours", "theirs", BETA] if client == "messages" else ["ours", BETA]
    assert upstream.headers["anthropic-beta"].split(",") == betas


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("client", CLIENTS)
def test_reasoning_that_claude_drops_is_named(gateway, upstream, client, stream):
    text = {"type": "text", "text": 'a "thinking_dropped" entry'}
    for kind, lost in (("thinking_dropped", ["earlier_reasoning"]), ("other", [])):
        message = {"type": "message", "content": [], "input_transformations": [{"type": kind}]}
        events = sse(
            {"type": "message_start", "message": message},
            {"type": "content_block_start", "index": 0, "content_block": text},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": {"stop_reason": "end_turn"}},
            {"type": "message_stop"},
        )
        whole = message | {"content": [text], "stop_reason": "end_turn"}
        upstream.script(events if stream else whole)
        assert dropped(send(gateway, client, model="opus", stream=stream)) == lost


def test_a_clients_own_block_binding_stands(gateway, upstream, unbound):
    thinking = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "error"}}
    fields = {"model": "opus", "thinking": thinking, "headers": {"anthropic-beta": BETA}}
    later = continued("messages", messages(gateway, **fields))
    dropped(messages(gateway, say("user", "hi"), *later, **fields))
    assert upstream.last["thinking"] == thinking


PDF_URL = data_url("application/pdf", PDF)
PDF_SOURCE = {"type": "base64", "media_type": "application/pdf", "data": PDF_URL.partition(",")[2]}
PDFS = {
    "responses": {"type": "input_file", "filename": "a.pdf", "file_data": PDF_URL},
    "messages": {"type": "document", "source": PDF_SOURCE},
    "chat": {"type": "file", "file": {"filename": "a.pdf", "file_data": PDF_URL}},
}


@pytest.mark.parametrize("client", CLIENTS)
def test_a_pdf_goes_in_the_providers_form(gateway, upstream, client):
    for model, rule, expected in (
        ("gemini", rules.gemini_chat, {"type": "image_url", "image_url": {"url": PDF_URL}}),
        ("mistral", rules.mistral_chat, {"type": "document_url", "document_url": PDF_URL}),
    ):
        enforce(upstream, "chat", rule)
        assert dropped(send(gateway, client, say("user", PDFS[client]), model=model)) == []
        assert parts_of(upstream.last) == [expected]


@pytest.mark.parametrize("client", CLIENTS)
def test_claude_through_openrouter_is_cached(gateway, upstream, client):
    enforce(upstream, "chat", rules.claude_markers)
    dropped(send(gateway, client, model="routed"))
    assert "cache_control" not in upstream.last  # a single question would not repay the write
    dropped(send(gateway, client, *TURNS, model="routed"))
    assert upstream.last["cache_control"] == MARK
    kind = "input_text" if client == "responses" else "text"
    marked = {"type": kind, "text": "d", "cache_control": MARK | {"ttl": "1h"}}
    assert dropped(send(gateway, client, *TURNS, say("user", *[marked] * 4), model="routed")) == []
    assert parts_of(upstream.last) == [marked | {"type": "text"}] * 4


def test_markers_through_openrouter_stay_few_and_change_no_text(gateway, upstream):
    enforce(upstream, "chat", rules.claude_markers)
    marked = say("user", text_part("a"), text_part("b", cache_control=MARK))
    assert dropped(gateway.post(*[marked] * 5, model="routed")) == ["cache_control"]
    assert [part["text"] for part in parts_of(upstream.last)] == ["a", "b"] * 5


@pytest.mark.parametrize("client", CLIENTS)
def test_cache_writes_through_openrouter_are_billed(gateway, upstream, client):
    details = {"cached_tokens": 0, "cache_write_tokens": 100_000}
    usage = {"prompt_tokens": 100_000, "completion_tokens": 1, "prompt_tokens_details": details}
    choice = {"index": 0, "message": say("assistant", "x"), "finish_reason": "stop"}
    upstream.script({"choices": [choice], "usage": usage})
    assert gateway.trace(send(gateway, client, *TURNS, model="routed"))["cost"] == 0.125


@pytest.mark.parametrize("client", ["responses", "chat"])
def test_mistral_gets_the_cache_key(gateway, upstream, client):
    enforce(upstream, "chat", rules.mistral_chat)
    reply = send(gateway, client, model="mistral", prompt_cache_key="k", safety_identifier="s")
    assert (dropped(reply), upstream.last["prompt_cache_key"]) == (["safety_identifier"], "k")


def schema_of(count, member, is_required=True):
    properties = {f"p{number}": member for number in range(count)}
    required = [*properties] if is_required else []
    return {"type": "object", "properties": properties, "required": required}


def strict_tools(client, *schemas):
    tools = [{"name": f"t{n}", "parameters": s, "strict": True} for n, s in enumerate(schemas)]
    return [{"type": "function"} | ({"function": t} if client == "chat" else t) for t in tools]


@pytest.mark.parametrize("client", ["responses", "chat"])
def test_strict_schemas_stay_within_claudes_limits(gateway, upstream, client):
    unions = [schema_of(n, {"type": ["string", "null"]}) for n in (9, 8, 7)]
    optionals = [schema_of(n, {"type": "string"}, is_required=False) for n in (20, 5, 4)]
    tools = strict_tools(client, *unions, *optionals)
    assert dropped(send(gateway, client, model="new-opus", tools=tools)) == []
    enforce(upstream, "messages", rules.claude_schemas)
    for _ in ("repaired", "cached"):
        assert dropped(send(gateway, client, model="opus", tools=tools)) == ["tools.strict"]
        assert ["strict" in tool for tool in upstream.last["tools"]] == [True, False, True] * 2
    assert upstream.last["tools"][1]["input_schema"] == unions[1]


def test_an_output_schema_over_the_limits_is_asked_for_in_the_prompt(gateway, upstream):
    enforce(upstream, "messages", rules.claude_schemas)
    schema = schema_of(17, {"anyOf": [{"type": "string"}, {"type": "null"}]})
    wanted = {"type": "json_schema", "name": "n", "schema": schema}
    reply = gateway.post(model="opus", text={"format": wanted})
    assert dropped(reply) == [] and gateway.trace(reply)["repaired"] == ["format_prompted"]


@pytest.mark.parametrize("client", CLIENTS)
def test_a_recursive_schema_that_is_cut_is_named(gateway, upstream, client):
    tree = {"type": "object", "properties": {"child": {"$ref": "#"}}}
    tool = {"name": "t", "input_schema" if client == "messages" else "parameters": tree}
    tool = {"function": tool} if client == "chat" else tool
    tools = [tool if client == "messages" else tool | {"type": "function"}]
    lost = dropped(send(gateway, client, model="gemini", tools=tools))
    is_whole = upstream.last["tools"][0]["function"]["parameters"] == tree
    assert (is_whole, lost) == ((True, []) if client == "chat" else (False, [RECURSIVE]))


def test_explicit_caching_on_chat_keeps_its_breakpoints_or_is_dropped(gateway, upstream):
    enforce(upstream, "chat", rules.openai_chat)
    explicit = {"mode": "explicit"}
    asked = say("user", text_part("a", prompt_cache_breakpoint=explicit | {"ttl": "12h"}))
    options = explicit | {"ttl": "12h", "prewarm": True}
    assert sorted(dropped(gateway.post(asked, model="gpt", prompt_cache_options=options))) == [
        "prompt_cache_breakpoint.ttl",
        "prompt_cache_options.prewarm",
        "prompt_cache_options.ttl",
    ]
    written = [{"type": "text", "text": "a", "prompt_cache_breakpoint": explicit}]
    assert (parts_of(upstream.last), upstream.last["prompt_cache_options"]) == (written, explicit)
    marked = say("user", {"type": "text", "text": "a", "cache_control": MARK})
    assert dropped(messages(gateway, marked, model="gpt")) == []
    assert parts_of(upstream.last) == written
    lost = dropped(gateway.post(asked, model="old-gpt", prompt_cache_options=explicit))
    assert lost == ["prompt_cache_breakpoint", "prompt_cache_options.mode"]
    assert "prompt_cache_options" not in upstream.last


def test_original_detail_is_kept_or_named(gateway, upstream):
    for model, detail, lost in (("gpt", "original", []), ("old-gpt", "high", ["input.detail"])):
        assert (
            dropped(gateway.post(say("user", IMAGE | {"detail": "original"}), model=model)) == lost
        )
        assert parts_of(upstream.last)[0]["image_url"]["detail"] == detail


def test_an_uploaded_video_may_be_named_as_openais_sdk_does(gateway, upstream):
    part = {"type": "input_video_reference", "execution": "server"}
    asked = say("user", part | {"file_id": gateway.upload("a.mp4", MP4).json()["id"]})
    url = data_url("video/mp4", MP4)
    dropped(gateway.post(asked, model="gemini"))
    assert parts_of(upstream.last) == [{"type": "video_url", "video_url": {"url": url}}]
    dropped(gateway.post(asked, model="passes-responses"))
    assert upstream.last["input"][0]["content"] == [{"type": "input_video", "video_url": url}]


@pytest.mark.parametrize("samples", [bytes(range(256)), b"abcd" * 64, b"\xff\xfb\x90\0" * 64])
def test_uploaded_raw_audio_goes_as_wav(gateway, upstream, samples):
    part = {"type": "input_audio", "file_id": gateway.upload("a.pcm", samples).json()["id"]}
    form = {"type": "audio/pcm", "sample_rate": 16000}
    asked = say("user", part | {"format": form})
    dropped(gateway.post(asked, model="gemini"))
    audio = parts_of(upstream.last)[0]["input_audio"]
    data = base64.b64decode(audio["data"])
    with wave.open(io.BytesIO(data)) as file:
        assert (audio["format"], file.getparams()[:3]) == ("wav", (1, 2, 16000))
        assert file.readframes(1000) == samples
    dropped(gateway.post(asked, model="native-astra"))
    written = {"type": "input_audio", "audio_url": data_url("audio/wav", data)}
    assert upstream.last["input"][0]["content"] == [written]
    reply = gateway.post(say("user", part | {"format": form | {"sample_rate": 1}}), model="gemini")
    assert refusal(reply)[0] == 400 and "sample_rate" in reply.text


@pytest.mark.parametrize("client", ["responses", "chat"])
@pytest.mark.parametrize("words", [1, 3000])
def test_an_unasked_output_limit_fits_a_small_window(gateway, upstream, client, words):
    enforce(upstream, "messages", functools.partial(rules.vllm_messages, window=WINDOW))
    for tools in (TOOLS[client], []):
        dropped(send(gateway, client, say("user", "word " * words), model="small", tools=tools))
        assert upstream.last["max_tokens"] > 1000


@pytest.mark.parametrize("protocol", CLIENTS)
@pytest.mark.parametrize("client", CLIENTS)
def test_listed_fields_pass_unless_rejected_or_set(gateway, upstream, client, protocol):
    upstream.strict = False
    passed = {"top_k": 5, "chat_template_kwargs": {"a": ["é"]}}
    reply = send(gateway, client, model=f"passes-{protocol}", min_p=1, seed=2, other=3, **passed)
    sent = {name: upstream.last.get(name) for name in (*passed, "min_p", "seed")}
    assert sent == passed | {"min_p": None, "seed": 1}
    assert dropped(reply) == (["min_p"] if client == protocol else ["min_p", "seed", "other"])


@pytest.mark.parametrize(
    "name", ["model", "Messages", "stream", "n", "n_predict", "store", "tools"]
)
def test_a_field_that_the_gateway_controls_cannot_be_listed(tmp_path, name):
    upstream = '[upstreams.u]\nprotocol = "chat"\nbase_url = "http://127.0.0.1:1/v1"\n'
    quirks = f'quirks = {{ passes = ["{name}"] }}'
    for rest in (quirks, f'[models.m]\nroutes = [{{ upstream = "u", {quirks} }}]'):
        (path := tmp_path / "respgate.toml").write_text(upstream + rest)
        with pytest.raises(ConfigError, match=f"quirks.passes: '{name}'"):
            Source(str(path)).load()

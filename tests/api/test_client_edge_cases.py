"""Messages and Chat clients where an upstream is unusual, or a conversation changes its path."""

import json
import re

import pytest

from tests.support.client_checks import check_reply
from tests.support.clients import CHAT_WEATHER, MESSAGES_WEATHER, chat, messages, payloads
from tests.support.gateway import PROTOCOLS, refusal
from tests.support.upstream import Send, error
from tests.support.wire import USAGE, block, chat_stream, chunk, fragment, messages_stream, say, sse

QUESTION = say("user", "q")
POSTS = {"messages": messages, "chat": chat}
SIGNED = {"google": {"thought_signature": "theirs"}}
USED = {"type": "tool_use", "id": "t", "name": "weather", "input": {"city": "Oslo"}}


def called(call_id):
    call = {"id": call_id, "type": "function", "function": {"name": "weather", "arguments": "{}"}}
    result = {"role": "tool", "tool_call_id": call_id, "content": "ok"}
    return {"role": "assistant", "content": None, "tool_calls": [call]}, result


@pytest.mark.parametrize("client", POSTS)
@pytest.mark.parametrize("stream", [False, True])
def test_a_direct_route_may_answer_in_the_other_form(gateway, upstream, client, stream):
    call = fragment(0, "t", "weather", '{"city": "Oslo"}')
    text, usage = {"type": "text", "text": "a"}, {"input_tokens": 11, "output_tokens": 7}
    whole = {
        "chat": {"choices": [{"message": {"content": "a", **call}}], "usage": USAGE},
        "messages": {"content": [text, USED], "stop_reason": "tool_use", "usage": usage},
    }
    events = {
        "chat": chat_stream("a", call),
        "messages": messages_stream(block(0, text), block(1, USED)),
    }
    upstream.script((whole if stream else events)[client])
    reply = POSTS[client](gateway, model=client, stream=stream)
    answer = check_reply(client, reply.content)
    [(_, name, arguments)] = answer.calls
    assert (answer.text, name, json.loads(arguments)) == ("a", "weather", {"city": "Oslo"})
    assert reply.content.startswith(b"{") != stream and gateway.trace(reply)["cost"] == 81e-6


def test_several_choices_are_neither_merged_nor_cut_in_silence(gateway, upstream):
    upstream.strict = False
    second = {"choices": [{"index": 1, "delta": {"content": "b"}}]}
    upstream.script(chat_stream("a"), sse(second, chunk("a", "stop")))
    assert chat(gateway, n=2).status_code == 502
    assert "error" in payloads(chat(gateway, n=2, stream=True))[-1]


@pytest.mark.parametrize(
    ("report", "expected"),
    [
        ({"stop_reason": "END"}, ("stop_sequence", "END")),
        ({"matched_stop": "END"}, ("stop_sequence", "END")),
        ({"matched_stop": 151645}, ("end_turn", None)),
        ({"stop_reason": "<|eot|>"}, ("end_turn", None)),
    ],
)
def test_a_stop_sequence_that_the_upstream_applied_is_reported(gateway, upstream, report, expected):
    upstream.script(sse(chunk("a"), {"choices": [{"finish_reason": "stop", **report}]}, "[DONE]"))
    delta = payloads(messages(gateway, stream=True, stop_sequences=["END"]))[-2]["delta"]
    assert (delta["stop_reason"], delta["stop_sequence"]) == expected


@pytest.mark.parametrize("deltas", [["xabc"], ["xa", "b", "c"]])
def test_overlapping_stop_sequences_match_alike_however_the_text_is_cut(gateway, upstream, deltas):
    upstream.script(chat_stream(*deltas))
    reply = messages(gateway, stream=True, stop_sequences=["abc", "b"])
    assert check_reply("messages", reply.content).text == "xa"


def test_arguments_that_are_no_object_wait_for_the_outcome(gateway, upstream):
    deltas = block(0, USED | {"input": {}}, {"partial_json": "[1]"})
    upstream.script(messages_stream(deltas, stop="max_tokens"))
    assert check_reply("chat", chat(gateway, model="messages", stream=True).content).calls == []


@pytest.mark.parametrize(("arguments", "reason"), [("{}", "tool_calls"), ('{"a": "x', "length")])
def test_a_chat_stream_without_a_finish_reason_gets_one(gateway, upstream, arguments, reason):
    padding = "[]", {"type": "ping"}
    upstream.script(sse(*padding, chunk(fragment(0, "c", "f", arguments)), "[DONE]"))
    reasons = [
        event["choices"][0]["finish_reason"] for event in payloads(chat(gateway, stream=True))
    ]
    assert reasons == [None, reason]


@pytest.mark.parametrize("stream", [False, True])
def test_signed_details_without_a_call_return_only_to_their_route(start, upstream, stream):
    gateway = start(models={"other": {"routes": [{"upstream": "chat", "model": "other"}]}})
    signed = {"type": "reasoning.text", "text": "hm", "signature": "theirs", "index": 0}
    said = {"content": "a", "reasoning_details": [signed]}
    upstream.script(chat_stream(said) if stream else {"choices": [{"message": said}]})
    reply = chat(gateway, stream=stream)
    pieces = [e["choices"][0]["delta"] for e in payloads(reply)] or [
        reply.json()["choices"][0]["message"]
    ]
    details = [detail for piece in pieces for detail in piece.get("reasoning_details", [])]
    history = QUESTION, say("assistant", "a") | {"reasoning_details": details}, QUESTION
    chat(gateway, *history)
    assert details[0] == signed and upstream.last["messages"][1]["reasoning_details"] == [signed]
    reply = chat(gateway, *history, model="other")
    assert upstream.last["messages"][1] == say("assistant", "a")
    assert reply.headers["x-gateway-dropped"] == "messages.reasoning_details"


def test_with_storage_off_an_echoed_call_signature_returns_only_to_its_route(start, upstream):
    other = {"routes": [{"upstream": "chat", "model": "other"}]}
    gateway = start(models={"other": other}, storage={"responses": False})
    said, result = called("c")
    said["tool_calls"][0]["extra_content"] = SIGNED
    upstream.script({"choices": [{"message": said, "finish_reason": "tool_calls"}]})
    echoed = chat(gateway).json()["choices"][0]["message"]
    chat(gateway, QUESTION, echoed, result)
    assert upstream.last["messages"][1] == said
    chat(gateway, QUESTION, echoed, result, model="other")
    assert upstream.last["messages"][1] == called("c")[0]


def test_a_worker_that_never_saw_a_route_sign_restores_its_signature(start, upstream):
    gateway = start()
    upstream.script(chat_stream(fragment(0, "c", "weather", "{}", extra_content=SIGNED)))
    chat(gateway, QUESTION, tools=[CHAT_WEATHER], stream=True)
    gateway.kill()
    gateway.start()
    upstream.script(error(400, "Function call is missing a thought_signature"))
    assert chat(gateway, QUESTION, *called("c")).status_code == 200
    assert upstream.last["messages"][1]["tool_calls"][0]["extra_content"] == SIGNED


def test_each_turn_keeps_its_own_reasoning_when_call_ids_repeat(start, upstream):
    gateway, history = start(upstreams={"chat": {"profile": "deepseek"}}), [QUESTION]
    upstream.strict = False
    for thought in ("one", "two", "three"):
        upstream.script(
            chat_stream({"reasoning_content": thought}, fragment(0, "c0", "weather", "{}"))
        )
        chat(gateway, *history, tools=[CHAT_WEATHER], stream=True)
        history += called("c0")
    assert [m["reasoning_content"] for m in upstream.last["messages"][1::2]] == ["one", "two"]


def test_thinking_from_a_repaired_turn_goes_back_as_it_was_signed(gateway, upstream):
    blocks = [
        {"type": "redacted_thinking", "data": "hidden"},
        {"type": "thinking", "thinking": "hm", "signature": "theirs"},
    ]
    upstream.script(
        {"content": [*blocks, {"type": "text", "text": "a"}], "stop_reason": "end_turn"}
    )
    omitted = {"type": "adaptive", "display": "omitted"}
    unpaired = QUESTION, say("assistant", USED), QUESTION
    made = messages(gateway, *unpaired, model="messages", thinking=omitted).json()["content"]
    messages(gateway, QUESTION, say("assistant", *made), QUESTION, model="messages")
    assert upstream.last["messages"][1]["content"][:2] == blocks


def test_thinking_text_beside_a_signature_is_kept(gateway, upstream):
    delta = {"type": "thinking_delta", "thinking": "hm", "signature": ""}
    upstream.script(messages_stream(block(0, {"type": "thinking"}, delta)))
    assert '"thinking":"hm"' in messages(gateway, model="messages", stream=True).text


@pytest.mark.parametrize("stream", [False, True])
def test_what_a_server_tool_makes_belongs_to_the_key(gateway, upstream, stream):
    upstream.strict = False
    container, file_id = f"container_{stream}", f"file_made_{stream}"
    made = {
        "type": "bash_code_execution_tool_result",
        "content": {"content": [{"file_id": file_id}]},
    }
    ending = {"stop_reason": "end_turn", "container": {"id": container}}
    events = sse(*block(0, made), {"type": "message_delta", "delta": ending})
    upstream.script(events if stream else {"content": [made], **ending})
    tools = [{"type": "code_execution_20250825", "name": "code_execution"}]
    messages(gateway, model="messages", tools=tools, stream=stream)
    for key, status in (("alice", 200), ("bob", 404)):
        history = QUESTION, say("assistant", made), QUESTION
        assert messages(gateway, *history, model="messages", key=key).status_code == status
        assert (
            messages(gateway, model="messages", container=container, key=key).status_code == status
        )


def test_another_keys_file_is_refused_wherever_it_is_named(gateway, upstream):
    document = {"type": "document", "source": {"type": "file", "file_id": "file_theirs"}}
    replies = (
        messages(gateway, model="messages", system=[document]),
        chat(gateway, say("user", {"type": "file", "file": {}, "file_id": "file_theirs"})),
        chat(gateway, say("user", {"type": "file", "file_id": "file_theirs"})),
    )
    assert [refusal(reply)[1] for reply in replies] == ["object_not_found"] * 3
    assert not upstream.requests


@pytest.mark.parametrize("model", PROTOCOLS)
def test_a_responses_body_cannot_name_stored_items(gateway, upstream, model):
    for fields in (
        {"input": [{"type": "item_reference", "id": "msg_theirs"}]},
        {"input": [{"id": "msg_theirs"}]},
        {"input": "q", "conversation": "conv_theirs"},
        {"input": "q", "previous_response_id": "resp_theirs"},
        {"input": "q", "background": True},
    ):
        reply = gateway.http.post("/v1/chat/completions", json={"model": model, **fields})
        assert reply.status_code == 400 and not upstream.requests


def test_an_output_limit_below_one_is_left_to_a_direct_route(gateway, upstream):
    messages(gateway, model="messages", max_tokens=0)
    chat(gateway, max_tokens=-1)
    assert [body["max_tokens"] for body in upstream.requests] == [0, -1]


def test_losses_are_named_in_the_clients_words(gateway):
    cited = {"type": "text", "text": "a", "citations": [{"type": "char_location"}]}
    tool = MESSAGES_WEATHER | {"allowed_callers": ["code"], "cache_control": {"type": "ephemeral"}}
    history = QUESTION, say("assistant", cited), QUESTION
    reply = messages(gateway, *history, tools=[tool], metadata={"team": "a"}, stop=["x"])
    assert reply.headers["x-gateway-dropped"].split(", ") == [
        *("messages.citations", "cache_control", "tools.allowed_callers", "metadata.team", "stop")
    ]
    said, result = called("c")
    said["tool_calls"][0]["extra_content"] = {"google": {"thought_signature": "s"}}
    reply = chat(gateway, QUESTION, said | {"audio": {"id": "a"}}, result, model="messages")
    assert reply.headers["x-gateway-dropped"] == "messages.audio, messages.reasoning"


def test_a_refused_tool_is_named_by_its_place_in_the_clients_list(gateway):
    deferred, broken = {"name": "late", "defer_loading": True}, {"name": "f", "input_schema": 7}
    assert refusal(messages(gateway, tools=[deferred, broken]))[2] == "tools[1].input_schema"
    broken = {"type": "function", "function": {"name": "f", "parameters": 7}}
    assert (
        refusal(chat(gateway, model="messages", tools=[broken]))[2]
        == "tools[0].function.parameters"
    )


@pytest.mark.parametrize(
    "schema", [b'{"a":' * 200 + b"1" + b"}" * 200, b'{"maximum":1e999}'], ids=len
)
def test_a_strict_schema_that_cannot_be_read_is_refused(gateway, schema):
    tool = b'{"name":"f","strict":true,"input_schema":%b}' % schema
    body = b'{"model":"responses","messages":[{"role":"user","content":"q"}],"tools":[%b]}' % tool
    assert gateway.http.post("/v1/messages", content=body).status_code == 400


def test_a_deeply_nested_upstream_error_keeps_its_status(gateway, upstream):
    upstream.script(Send([b'{"error":{"message":%b}}' % (b"[" * 500 + b"]" * 500)], 429))
    assert chat(gateway).status_code == 429


@pytest.mark.parametrize("client", POSTS)
def test_a_burst_on_a_direct_route_arrives_whole_and_is_billed_if_cut(gateway, upstream, client):
    texts = [f"{number:03} é" for number in range(100)]
    deltas = ({"type": "text_delta", "text": text} for text in texts)
    whole = {
        "chat": chat_stream(*texts).replace(b'{"choices"', b'{"model":"theirs","choices"'),
        "messages": messages_stream(block(0, {"type": "text", "text": ""}, *deltas)),
    }[client]
    upstream.script(whole, whole[: whole.index(b"\n\n", whole.index(b"099")) + 2])
    sent = POSTS[client](gateway, model=client, stream=True).content
    assert re.findall(rb'"(?:text|content)": ?(".+?[^\\]")', sent)[-100:] == [
        json.dumps(text).encode() for text in texts
    ]
    assert b"theirs" not in sent
    cut = gateway.trace(POSTS[client](gateway, model=client, stream=True))
    assert cut["usage"]["output_tokens"] == pytest.approx(len("".join(texts).encode()) / 4, abs=2)

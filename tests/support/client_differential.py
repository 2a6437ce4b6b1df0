"""The differential test for Messages and Chat clients. `differential.py` runs it as a fuzzer."""

import functools
import json
import random
import re

from respgate.codec.dialect import Plan
from respgate.codec.refusal import Refusal
from respgate.errors import ApiError
from tests.support import generate, generate_clients, native_streams, wire
from tests.support.checks import text_of
from tests.support.client_checks import check_reply
from tests.support.codec import Codec, drain
from tests.support.generate import ROUTES
from tests.support.strict import CHECKS
from tests.support.translation import CLIENTS, Translation

_ENGINES = ("rust", "python")
_SEAL = re.compile(rb"rg1r\.[\w-]+")
_CALLS = ("function_call", "custom_tool_call")
_HARMS = ("none", "none", "value", "bytes")
_QUESTION = {"model": "m", "messages": [wire.say("user", "x")]}


@functools.cache
def _seals():
    """Reasoning from every route, by each client's path, so that most of it is foreign to any."""
    rng = random.Random(0)
    sent = (
        Translation("python", client, *route).read(_QUESTION, [generate.stream(rng, route[0])])
        for route in ROUTES
        for client in CLIENTS * 4
    )
    return [seal.decode() for seal in _SEAL.findall(b"".join(sent))]


def _request_outcome(translation, body):
    try:
        written = translation.write(body)
    except (Refusal, ApiError) as refusal:
        assert getattr(refusal, "status", 400) in (400, 404)
        return "refused", refusal.code, refusal.param
    return written, translation.dropped, translation.repaired


def compare_client_request(seed):
    rng = random.Random(seed)
    client, route, harm = rng.choice(CLIENTS), rng.choice(ROUTES), rng.choice(_HARMS)
    request = generate_clients.request(rng, client, _seals())
    request = generate.corrupt(rng, request) if harm == "value" else request
    body = json.dumps(
        request, ensure_ascii=rng.random() < 0.5, indent=rng.choice((None, 1))
    ).encode()
    body = generate.mangle(rng, body) if harm == "bytes" else body
    translations = [Translation(engine, client, *route) for engine in _ENGINES]
    ours, theirs = (_request_outcome(translation, body) for translation in translations)
    if harm == "bytes" and ours[0] == theirs[0] == "refused":
        return False  # of two faults, each engine may name another
    assert ours == theirs, (seed, route, body)
    if ours[0] != "refused" and harm == "none":
        assert "rg1" not in json.dumps(ours[0]), seed
        if not translations[0].is_direct:
            CHECKS[route[0]](ours[0])
            assert "foreign" not in json.dumps(ours[0]), seed
    return ours[0] != "refused"


def _spelled_alike(sent):
    """Without random salts, and with one spelling of JSON."""
    lines = _SEAL.sub(b"", sent).decode(errors="replace").split("\n")
    return [json.loads(line.removeprefix("data: ")) if "{" in line else line for line in lines]


def _parses(arguments):
    try:
        json.loads(arguments)
    except ValueError:
        return False
    return True


def _check_against_responses(client, route, data, is_streamed, answer):
    """A client of either protocol is told what a Responses client is, and can run no more."""
    _, reply = Codec("python", *route).convert(b'{"model":"m","input":"x"}', Plan(is_streamed))
    drain(reply, [data])
    response = json.loads(reply.snapshot()[0])
    calls = [item for item in response["output"] if item["type"] in _CALLS]
    whole = [call for call in calls if call.get("status") == "completed"]
    runnable = [call for call in answer.calls if client == "messages" or _parses(call[2])]
    assert (answer.reason == "error") == (response["status"] == "failed")
    assert len(runnable) <= (0 if answer.reason == "error" else len(whole))
    if response["status"] == "completed":
        assert answer.text == text_of(response) or "refusal" in json.dumps(response["output"])
        assert sorted(name for _, name, _ in answer.calls) == sorted(c["name"] for c in whole)
        for call in (call for call in whole if "arguments" in call):
            if client == "chat":
                assert call["arguments"] in [given for _, _, given in answer.calls]
            elif call["arguments"].lstrip().startswith("{") and _parses(call["arguments"]):
                given = [json.loads(text) for _, _, text in answer.calls if _parses(text)]
                assert json.loads(call["arguments"]) in given


def compare_client_reply(seed):
    rng = random.Random(seed)
    client, route, harm = rng.choice(CLIENTS), rng.choice(ROUTES), rng.choice(_HARMS)
    is_whole = rng.random() < 0.2
    data = (generate.whole if is_whole else generate.stream)(rng, route[0])
    if route[0] == "responses" and not is_whole and rng.random() < 0.6:
        events = native_streams.good_events(*native_streams.random_items(rng))
        change = rng.choice((native_streams.with_habits, native_streams.damaged))
        data = wire.sse(*change(rng, events))
    elif harm == "value" and is_whole:
        data = json.dumps(generate.corrupt(rng, json.loads(data))).encode()
    elif harm == "value":
        data = generate.corrupt_event(rng, data)
    data = generate.mangle(rng, data) if harm == "bytes" else data
    request = _QUESTION | {"stream": rng.random() < 0.8}
    if has_stops := rng.random() < 0.2:
        request["stop_sequences" if client == "messages" else "stop"] = ["</", "b 応", "xx"]
    translations = [Translation(engine, client, *route) for engine in _ENGINES]
    # Each engine gets its own cuts, so agreement also shows that cuts do not matter.
    ours, theirs = (each.read(request, generate.split(rng, data)) for each in translations)
    reply = translations[0].reply
    assert reply.outcome().status in ("completed", "incomplete", "failed") or reply.error
    if translations[0].is_direct and not reply.adapter:
        # What is forwarded is the upstream's to get right.
        assert reply.error or _SEAL.sub(b"", ours) == _SEAL.sub(b"", theirs), (seed, route, data)
        assert reply.error == translations[1].reply.error
        return not reply.error
    answer, other = check_reply(client, ours), check_reply(client, theirs)
    if has_stops:  # the reply is left where it matched, so its usage depends on the cuts
        assert answer.text == other.text or "error" in (answer.reason, other.reason), seed
    else:
        assert _spelled_alike(ours) == _spelled_alike(theirs), (seed, route, data)
        is_renamed = b"changed a tool call's name" in ours  # which only Responses can say
        if (harm == "none" or route[0] != "responses") and not is_renamed:
            _check_against_responses(client, route, data, request["stream"], answer)
    return not reply.error

"""Gives both engines the same generated input and compares what they make of it.

`python -m tests.support.differential requests|replies MINUTES` runs it as a fuzzer;
`client-requests` and `client-replies` do so for Messages and Chat clients.
"""

import functools
import itertools
import json
import random
import re
import sys
import time

import msgspec

from respgate.codec.dialect import Plan
from respgate.codec.placeholders import expanded
from respgate.codec.pure.seal import Sealer
from respgate.codec.refusal import Refusal
from tests.support import generate, wire
from tests.support.checks import check_order, events_of
from tests.support.client_differential import compare_client_reply, compare_client_request
from tests.support.codec import Codec, drain
from tests.support.generate import ROUTES
from tests.support.strict import CHECKS

_SEALED = re.compile(r"(rg1[rsc]\.)[\w-]+")
_OPENER = Sealer([b"k" * 32])


@functools.cache
def _codecs(route):
    return Codec("rust", *route), Codec("python", *route)


@functools.cache
def _sealed_items(route):
    """Reasoning and summaries as the route makes them, half by each engine."""
    rng, items = random.Random(0), []
    for number in range(60):
        trigger = [{"type": "compaction_trigger"}] * (number % 6 == 0)
        stream = _codecs(route)[number % 2].stream(
            generate.stream(rng, route[0]), wire.say("user", "x"), *trigger
        )
        items += (
            item
            for item in events_of(stream)[-1]["response"]["output"]
            if "encrypted_content" in item
        )
    return items


def _comparable(value, key=None):
    """Without what may differ: clocks, random salts, and the spelling of JSON inside strings."""
    if isinstance(value, dict):
        return [
            (name, _comparable(inner, name))
            for name, inner in value.items()
            if name != "completed_at"
        ]
    if isinstance(value, list):
        return [_comparable(inner) for inner in value]
    if (
        key == "encrypted_content"
        and isinstance(value, str)
        and (sealed := _SEALED.fullmatch(value))
    ):
        return _OPENER.open(sealed[1], value) or value
    return value


def _request_outcome(codec, body, exact):
    try:
        request = codec.engine.parse(body)
        facts = [request.stream, request.store, request.compacts, request.affinity()]
        facts += [request.model, request.event_type, request.generate, request.previous_response_id]
        facts.append(request.conversation)
        facts += [request.truncates, request.max_output_tokens, request.has_files]
        facts += [request.has_checkpoint, request.compact_threshold, request.size, request.estimate]
        facts.append(request.metadata and json.loads(request.metadata))
        facts += [request.service_tier, request.cache_ttl, request.hosted]
        facts.append(json.loads(request.without_input()))
        facts += [json.loads(link) for link in (*request.references, b"[%b]" % request.items())]
        written, reply = codec.convert(body, Plan(stream=True, checkpoint=len(body) % 9 == 0))
    except Refusal as refusal:
        return "refused", (
            refusal.code,
            refusal.param,
            refusal.problem.split(":")[0],
        ) if exact else ()
    dropped, repaired, opaque = reply.dropped, reply.repaired, reply.opaque
    events = _comparable(events_of(reply.end()))
    return (
        json.loads(written),
        _comparable(json.loads(written)),
        facts,
        dropped,
        repaired,
        [*map(json.loads, opaque)],
        events,
    )


def compare_request(seed):
    rng = random.Random(seed)
    route, harm = rng.choice(ROUTES), rng.choice(("none", "none", "value", "bytes"))
    request = generate.request(rng, _sealed_items(route))
    request = generate.corrupt(rng, request) if harm == "value" else request
    body = json.dumps(
        request, ensure_ascii=rng.random() < 0.5, indent=rng.choice((None, 1))
    ).encode()
    body = generate.mangle(rng, body) if harm == "bytes" else body
    ours, theirs = (
        _request_outcome(codec, body, exact=harm != "bytes") for codec in _codecs(route)
    )
    assert ours == theirs, (seed, route, body)
    if ours[0] != "refused" and harm == "none":
        CHECKS[route[0]](ours[0])
    return ours[0] != "refused"


def _reply_outcome(codec, request, plan, reads, uses_placeholders):
    _, reply = codec.convert(request, plan)
    if uses_placeholders:
        reply.use_placeholders(1)
    sent = expanded(drain(reply, reads), reply.long_text)
    parsed = events_of(sent) if plan.stream else json.loads(sent)
    outcome, (response, items) = reply.outcome(), reply.snapshot()
    return parsed, {
        "sent": _comparable(parsed),
        "outcome": msgspec.structs.asdict(outcome) | {"report": json.loads(outcome.report)},
        "error": reply.error and json.loads(reply.error),
        "snapshot": _comparable(json.loads(b"[%b,[%b]]" % (response, items))),
        "state": (reply.ended, reply.sequence, reply.output_limit),
    }


def compare_reply(seed):
    rng = random.Random(seed)
    route, harm = rng.choice(ROUTES), rng.choice(("none", "none", "value", "bytes"))
    is_whole = harm != "value" and rng.random() < 0.2
    data = (generate.whole if is_whole else generate.stream)(rng, route[0])
    data = generate.corrupt_event(rng, data) if harm == "value" else data
    data = data.replace(b"\n", rng.choice((b"\n", b"\n", b"\r\n", b"\r")))
    data = generate.mangle(rng, data) if harm == "bytes" else data
    items = [wire.say("user", "x")] + [{"type": "compaction_trigger"}] * (rng.random() < 0.1)
    fields = {"tools": generate.TOOLS, "top_logprobs": rng.choice((0, 2))}
    request = json.dumps({"model": "m", "input": items, **fields}).encode()
    plan = Plan(
        stream=rng.random() < 0.8,
        leading_item=b'{"type":"compaction","id":"c"}' * (rng.random() < 0.1),
    )
    # Each engine gets its own cuts, and at most one has placeholders, so neither may matter.
    (parsed, ours), (_, theirs) = (
        _reply_outcome(codec, request, plan, generate.split(rng, data), seed % 3 == position)
        for position, codec in enumerate(_codecs(route))
    )
    assert ours == theirs, (seed, route, data)
    if plan.stream and (harm == "none" or route[0] != "responses"):
        check_order(parsed)
    return not ours["error"]


if __name__ == "__main__":
    compare = {
        "requests": compare_request,
        "replies": compare_reply,
        "client-requests": compare_client_request,
        "client-replies": compare_client_reply,
    }[sys.argv[1]]
    first, deadline = time.time_ns(), time.monotonic() + 60 * float(sys.argv[2])
    for count in itertools.count(1):
        compare(first + count)
        if time.monotonic() > deadline:
            print(f"{count} {sys.argv[1]} from seed {first + 1}: the engines agree")
            break

"""Runs a golden case whose client speaks Responses, and checks it against the SDK's types."""

import json
import re

import openai.types.responses
import yaml
from pydantic import TypeAdapter

from respgate.codec.dialect import Plan
from respgate.codec.refusal import Refusal
from tests.golden.cases import FOLDER, reply_bytes
from tests.support.checks import check_stream, events_of
from tests.support.codec import TRACE_ID, Codec, drain
from tests.support.strict import CHECKS

_EARLIER_OUTPUT = "$earlier_output"
_EVENT = TypeAdapter(openai.types.responses.ResponseStreamEvent)
_NO_USAGE = {
    "input_tokens": 0,
    "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
    "output_tokens": 0,
    "output_tokens_details": {"reasoning_tokens": 0},
    "total_tokens": 0,
}
_USUAL_RESPONSE = yaml.safe_load((FOLDER / "usual_response.yaml").read_text("utf-8"))


def run(case, engine):
    """What the engine makes of the case, in the form of a file's expected half."""
    codec = Codec(engine, case.upstream_protocol, **case.route)
    try:
        body, reply = _convert(codec, request_of(case, codec))
    except Refusal as refusal:
        return {"refused": {"code": refusal.code, "message": str(refusal)}}
    if case.is_reply:
        return _read_reply(case, codec)
    upstream_request = json.loads(body)
    CHECKS[case.upstream_protocol](upstream_request)
    return {
        "upstream_request": upstream_request,
        "dropped": list(reply.dropped),
        "repaired": list(reply.repaired),
    }


def request_of(case, codec):
    """The client's request, with the output of the case's earlier turn spliced in."""
    request = {"model": "public", "input": "Hi", "stream": True} | case.given.get("request", {})
    if earlier := case.given.get("earlier_turn"):
        _, reply = _convert(codec, request | {"input": earlier.get("input", "Hi")})
        response = check_stream(drain(reply, [reply_bytes(earlier["upstream_reply"])]))
        place = request["input"].index(_EARLIER_OUTPUT)
        request["input"][place : place + 1] = response["output"]
    return request


def _convert(codec, request):
    return codec.convert(json.dumps(request).encode(), Plan(stream=request["stream"]))


def _read_reply(case, codec):
    data = reply_bytes(case.given["upstream_reply"])
    whole = _read(case, codec, [data])
    assert _read(case, codec, [bytes([byte]) for byte in data]) == whole
    return whole


def _read(case, codec, reads):
    request = request_of(case, codec)
    _, reply = _convert(codec, request)
    output = drain(reply, reads)
    if request["stream"]:
        check_stream(output)
        for event in events_of(output):
            _EVENT.validate_python(event)
        result = {"events": _shortened(events_of(_masked(output)))}
    else:
        openai.types.responses.Response.model_validate_json(output)
        result = {"response": _changes(_USUAL_RESPONSE, json.loads(_masked(output)))}
    return result | ({"upstream_error": json.loads(reply.error)} if reply.error else {})


def _masked(output):
    """Without the trace id, the clock and sealed content, which differ between runs."""
    output = re.sub(rf"{TRACE_ID[:16]}(?:{TRACE_ID[16:]})?".encode(), b"ID", output)
    output = re.sub(rb'"completed_at":\d+', b'"completed_at":"NOW"', output)
    return re.sub(rb'"(rg1\w\.)[\w-]+"', rb'"\1SEALED"', output)


def _changes(before, response):
    assert set(before) <= set(response), "the response lacks a member"
    changed = {key: value for key, value in response.items() if before.get(key, ...) != value}
    return changed | ({"usage": "ZEROS"} if changed.get("usage") == _NO_USAGE else {})


def _shortened(events):
    """Each event under its type, less the members that `check_stream` has verified."""
    shown, response, done = [], _USUAL_RESPONSE, []
    for event in events:
        fields = {k: v for k, v in event.items() if k not in ("type", "sequence_number", "item_id")}
        if event["type"] == "response.output_item.done":
            done.append(event["item"])
        if "response" in event:
            fields |= {"response": _changes(response, event["response"])}
            response = event["response"]
            if output := fields["response"].get("output"):
                fields["response"]["output"] = [i["id"] if i in done else i for i in output]
        shown.append({event["type"]: fields})
    return shown

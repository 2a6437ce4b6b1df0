"""Runs a golden case of a Messages or Chat client, and checks it against the SDK's types."""

import json
import re

from respgate.codec.refusal import Refusal
from tests.golden.cases import reply_bytes
from tests.support.client_checks import accumulate, check_reply, events_of
from tests.support.codec import TRACE_ID
from tests.support.strict import CHECKS
from tests.support.translation import Translation
from tests.support.wire import say

_EARLIER_OUTPUT = "$earlier_output"


def run(case, engine):
    """What the gateway makes of the case, in the form of a file's expected half."""
    translation = Translation(engine, case.client_protocol, case.upstream_protocol, **case.route)
    request = _request_of(case, translation)
    try:
        upstream_request = translation.write(request)
    except Refusal as refusal:
        return {"refused": {"code": refusal.code, "message": str(refusal)}}
    if case.is_reply:
        data = reply_bytes(case.given["upstream_reply"])
        whole = _read(translation, request, [data])
        assert _read(translation, request, [bytes([byte]) for byte in data]) == whole
        return whole
    if not translation.is_direct:
        CHECKS[case.upstream_protocol](upstream_request)
    return {
        "upstream_request": upstream_request,
        "dropped": translation.dropped,
        "repaired": translation.repaired,
    }


def _request_of(case, translation):
    """The client's request, with the message that its SDK made of the earlier turn spliced in."""
    client = case.client_protocol
    usual = {"model": "public", "messages": [say("user", "Hi")], "stream": True}
    usual |= {"max_tokens": 4096} if client == "messages" else {}
    request = usual | case.given.get("request", {})
    if earlier := case.given.get("earlier_turn"):
        lines = reply_bytes(earlier["upstream_reply"]).splitlines(keepends=True)
        made = accumulate(client, translation.read(usual, lines))
        message = (
            say("assistant", *made["content"])
            if client == "messages"
            else made["choices"][0]["message"]
        )
        request["messages"][request["messages"].index(_EARLIER_OUTPUT)] = message
    return request


def _read(translation, request, reads):
    sent = translation.read(request, reads)
    check_reply(translation.client, sent)
    sent = re.sub(rb"rg1r\.[\w-]+", b"rg1r.SEALED", sent.replace(TRACE_ID.encode(), b"ID"))
    if not request["stream"]:
        return {"response": json.loads(sent)}
    return {"events": [*map(_shortened, events_of(sent))]}


def _shortened(event):
    if event == "[DONE]" or "error" in event:
        return event
    if "type" in event:
        return {event.pop("type"): event}
    assert event["model"] == "public"
    if not event["choices"]:
        return {"usage": event["usage"]}
    [choice] = event["choices"]
    return {name: value for name, value in choice.items() if name != "index" and value is not None}

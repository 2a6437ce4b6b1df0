"""Reasoning that a native upstream cannot verify costs one retry, not the conversation."""

import pytest

from tests.support.checks import text_of
from tests.support.upstream import Say, Send, error
from tests.support.wire import say, sse

UNVERIFIED = "The encrypted content gAAA could not be verified."
REJECTIONS = {
    "no code": error(400, UNVERIFIED),
    "another wording": error(400, "Could not decrypt the provided payload."),
    "unknown item": error(404, "Item with id 'rs_1' not found."),
    "in band": Send([sse({"type": "error", "code": "novel", "message": UNVERIFIED})]),
}


@pytest.mark.parametrize("name", REJECTIONS)
def test_the_request_is_sent_once_more_without_it(gateway, upstream, name):
    upstream.script(Say("a", thought="ponder"), REJECTIONS[name], Say("b"))
    items = say("user", "q"), *gateway.ask(model="responses")["output"], say("user", "more")
    reply = gateway.post(*items, model="responses")
    assert (text_of(reply.json()), reply.headers["x-gateway-dropped"]) == ("b", "input.reasoning")
    assert ["ponder" in str(body) for body in upstream.requests[1:]] == [True, False]

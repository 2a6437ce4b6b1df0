"""Messages and Chat requests to a gateway, by hand and through the providers' SDKs."""

import json

import anthropic

from tests.support.gateway import ENVIRONMENT, bearer
from tests.support.wire import CITY, say

MESSAGES_WEATHER = {"name": "weather", "input_schema": CITY}
CHAT_WEATHER = {"type": "function", "function": {"name": "weather", "parameters": CITY}}


def _post(gateway, path, history, key="alice", headers=None, **fields):
    body = {"model": "chat", "messages": list(history) or [say("user", "hi")], **fields}
    return gateway.http.post(path, json=body, headers=bearer(key) | (headers or {}))


def messages(gateway, *history, path="/v1/messages", **fields):
    return _post(gateway, path, history, **{"max_tokens": 100} | fields)


def chat(gateway, *history, **fields):
    return _post(gateway, "/v1/chat/completions", history, **fields)


def claude(gateway, key="alice"):
    secret = ENVIRONMENT[key.upper()]
    return anthropic.Anthropic(base_url=gateway.url, api_key=secret, max_retries=0)


def payloads(reply):
    """The JSON of each event of a streamed reply."""
    return [json.loads(line[6:]) for line in reply.text.split("\n") if line.startswith("data: {")]

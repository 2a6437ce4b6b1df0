"""The rules by which strict upstreams reject a request. A broken one raises AssertionError."""

import base64
import json
import re

import filetype

NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_CHAT_FIELDS = {
    *("logprobs", "top_logprobs"),
    *("model", "messages", "stream", "stream_options", "max_tokens", "max_completion_tokens"),
    *("temperature", "top_p", "frequency_penalty", "presence_penalty", "service_tier", "user"),
    *("safety_identifier", "prompt_cache_key", "prompt_cache_retention", "prompt_cache_options"),
    *("verbosity", "response_format", "tools", "tool_choice", "parallel_tool_calls"),
    *("reasoning_effort", "reasoning", "thinking", "enable_thinking", "stop", "cache_control"),
}
_MESSAGES_FIELDS = {
    *("model", "messages", "max_tokens", "stream", "system", "tools", "tool_choice", "thinking"),
    *("output_config", "metadata", "service_tier", "temperature", "top_p", "stop_sequences"),
}


def _tool_names(body, tools):
    names = [tool["name"] for tool in tools]
    assert all(map(NAME.fullmatch, names)) and len(set(names)) == len(names), "tool names"
    assert body.get("tools") != [], "empty tools"
    assert names or not {"tool_choice", "parallel_tool_calls"} & set(body), "a choice of no tools"


def check_chat(body):
    assert set(body) <= _CHAT_FIELDS, "unknown field"
    _tool_names(body, [tool["function"] for tool in body.get("tools", [])])
    waiting, seen = [], set()
    assert body["messages"], "no messages"
    for message in body["messages"]:
        assert message["role"] in ("system", "user", "assistant", "tool"), "role"
        if message["role"] == "tool":
            assert message["tool_call_id"] in waiting, "a result without its call"
            waiting.remove(message["tool_call_id"])
            content = message["content"]
            assert isinstance(content, str) or all(p["type"] == "text" for p in content), "media"
            continue
        assert not waiting, "a call without its result"
        assert message["role"] != "assistant" or message["content"] or message["tool_calls"]
        for call in message.get("tool_calls", []):
            assert call["id"] and call["id"] not in seen, "call id"
            assert NAME.fullmatch(call["function"]["name"]), "call name"
            assert isinstance(json.loads(call["function"]["arguments"]), dict), "arguments"
            seen.add(call["id"])
            waiting.append(call["id"])
    assert not waiting, "a call without its result"


def _check_source(block):
    source = block.get("source", {})
    if source.get("type") == "base64":
        images = ("image/jpeg", "image/png", "image/gif", "image/webp")
        allowed = images if block["type"] == "image" else ("application/pdf",)
        assert source["media_type"] in allowed, "media type"
        assert re.fullmatch(r"[A-Za-z0-9+/]+=*", source["data"]), "base64"
        found = filetype.guess_mime(base64.b64decode(source["data"][:64] + "=="))
        assert found in (None, source["media_type"]), "the bytes are of another type"
    assert len(block.get("title", "")) <= 500, "title"


def _blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def check_messages(body):
    user = body.get("metadata", {}).get("user_id", "")
    assert "@" not in user and len(user) <= 256, "user_id"
    assert set(body) <= _MESSAGES_FIELDS, "unknown field"
    tools = body.get("tools", [])
    _tool_names(body, tools)
    for schema in (tool["input_schema"] for tool in tools):
        assert schema["type"] == "object" and not {"oneOf", "anyOf", "allOf"} & set(schema), "root"
    thinking = body.get("thinking", {})
    assert not {"temperature", "top_p"} <= set(body), "both samplers"
    if thinking.get("type") == "enabled":
        assert 1024 <= thinking["budget_tokens"] < body["max_tokens"], "budget"
        assert "temperature" not in body, "temperature with thinking"
    assert body["messages"][0]["role"] == "user", "first role"
    blocks, waiting, seen = [*tools, *_blocks(body.get("system", []))], [], set()
    for message in body["messages"]:
        content = _blocks(message["content"])
        assert message["role"] in ("user", "assistant") and content, "message"
        answered = [block["tool_use_id"] for block in content if block["type"] == "tool_result"]
        leading = [block.get("tool_use_id") for block in content[: len(waiting)]]
        assert answered == leading and sorted(answered) == sorted(waiting), (
            "results must lead the next message"
        )
        waiting = [block["id"] for block in content if block["type"] == "tool_use"]
        assert all(re.fullmatch(r"[\w-]+", i, re.ASCII) and i not in seen for i in waiting), "id"
        seen.update(waiting)
        inner = [part for block in content for part in _blocks(block.get("content", []))]
        assert not any("cache_control" in part for part in inner), "a marker inside a result"
        blocks += content + inner
    assert not waiting, "a call without its result"
    assert all(b["text"].strip() for b in blocks if b.get("type") == "text"), "empty text"
    assert all(isinstance(b["input"], dict) for b in blocks if b.get("type") == "tool_use")
    assert sum("cache_control" in block for block in blocks) <= 4, "too many markers"
    for block in blocks:
        _check_source(block)


def check_responses(body):
    assert body["store"] is False and "previous_response_id" not in body, "stored state"
    assert "conversation" not in body, "stored state"
    assert not any(item.get("type") == "item_reference" for item in body["input"]), "reference"
    assert "rg1" not in json.dumps([item.get("encrypted_content") for item in body["input"]])


CHECKS = {"chat": check_chat, "messages": check_messages, "responses": check_responses}

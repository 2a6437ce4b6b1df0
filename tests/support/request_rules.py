"""What particular providers refuse, beyond the rules of their protocol in `strict.py`."""

import hashlib
import json
import re


def parts_of(body):
    contents = (message.get("content") for message in body["messages"])
    return [part for content in contents if isinstance(content, list) for part in content]


def openai_chat(body):
    """GPT-5.6 and later."""
    effort = body.get("reasoning_effort")
    assert "tools" not in body or effort == "none", "function tools with reasoning_effort"
    assert "astra" not in body["model"] or effort != "none", "this model always reasons"
    options = body.get("prompt_cache_options", {})
    assert set(options) <= {"mode", "ttl"} and options.get("ttl", "30m") == "30m", "cache options"
    for part in parts_of(body):
        assert "cache_control" not in part, "unknown member"
        assert part.get("prompt_cache_breakpoint", {}).get("ttl", "30m") == "30m", "lifetime"


def gemini_chat(body):
    assert all(part["type"] != "file" for part in parts_of(body)), "Invalid content part type"


def mistral_chat(body):
    assert all(part["type"] != "file" or "file_id" in part for part in parts_of(body)), "file_id"
    assert not {"user", "safety_identifier", "prompt_cache_options"} & set(body), "extra input"


def claude_markers(body):
    assert sum("cache_control" in each for each in (body, *parts_of(body))) <= 4, "markers"


def _objects_in(value):
    if isinstance(value, dict):
        yield value
    for inner in value.values() if isinstance(value, dict) else value:
        if isinstance(inner, dict | list):
            yield from _objects_in(inner)


def claude_schemas(body):
    """Claude 5.5 and earlier."""
    schemas = [tool["input_schema"] for tool in body.get("tools", []) if tool.get("strict")]
    schemas.append(body.get("output_config", {}).get("format", {}).get("schema", {}))
    found = list(_objects_in(schemas))
    assert sum("anyOf" in s or isinstance(s.get("type"), list) for s in found) <= 16, "unions"
    assert sum(len(s.get("properties", ())) - len(s.get("required", ())) for s in found) <= 24
    assert not any(re.search(r"\(\?<?[=!]|\\[bB1-9]", s.get("pattern", "")) for s in found)


def vllm_messages(body, window):
    assert len(json.dumps(body["messages"])) // 4 + body["max_tokens"] <= window, "max_tokens"


def prefix_digest(body, end=None):
    """Stands for what Claude's signature covers: `system`, `tools` and the earlier messages."""
    prefix = [body.get("system"), body.get("tools"), body["messages"][:end]]
    prefix = re.sub(
        r'"content": ("\w*")', r'"content": [{"type": "text", "text": \1}]', json.dumps(prefix)
    )
    unmarked = re.sub(r', "cache_control": {.*?}', "", prefix)
    return hashlib.sha256(unmarked.encode()).hexdigest()


def unbound_blocks(body, headers):
    """How many thinking blocks Claude would drop. Each one's text is its `prefix_digest`."""
    assert body.get("tool_choice", {}).get("type", "auto") in ("auto", "none"), "a forced tool"
    binding = body.get("thinking", {}).get("block_binding")
    betas = headers.get("anthropic-beta", "").split(",")
    assert not binding or "thinking-binding-controls-2026-08-01" in betas, "extra input"
    unbound = sum(
        block["type"] == "thinking" and block["thinking"] != prefix_digest(body, position)
        for position, message in enumerate(body["messages"])
        if isinstance(message["content"], list)
        for block in message["content"]
    )
    drops = binding == {"prefix_mismatch_behavior": "drop_block"}
    assert drops or not unbound, "Invalid `signature` in `thinking` block"
    return unbound

"""A Responses conversation, in the form in which Claude Code and OpenCode would send it."""

import json
import random
import string

_SESSION = "6f1d3c52-8a47-4e09-b6d3-27c9e5a0f814"
_CACHED = {"cache_control": {"type": "ephemeral"}}
_SCHEMA = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
_BETAS = (
    "claude-code-20250219",
    "interleaved-thinking-2025-05-14",
    "context-management-2025-06-27",
    "mid-conversation-tool-changes-2026-07-01",
    "thinking-token-count-2026-05-13",
    "advanced-tool-use-2025-11-20",
    "effort-2025-11-24",
)
_FETCH_HEADERS = {"connection": "keep-alive", "accept-encoding": "gzip, deflate, br, zstd"}

PATHS = {
    "responses": "/v1/responses",
    "messages": "/v1/messages?beta=true",
    "chat": "/v1/chat/completions",
    "embeddings": "/v1/embeddings",
}
HEADERS = {
    "responses": {},
    "embeddings": {},
    "messages": {
        "accept": "application/json",
        "user-agent": "claude-cli/2.1.358 (external, cli)",
        "anthropic-version": "2023-06-01",
        "anthropic-beta": ",".join(_BETAS),
        "anthropic-dangerous-direct-browser-access": "true",
        "x-app": "cli",
        "x-claude-code-session-id": _SESSION,
        "x-stainless-arch": "x64",
        "x-stainless-lang": "js",
        "x-stainless-os": "Linux",
        "x-stainless-package-version": "0.128.0",
        "x-stainless-retry-count": "0",
        "x-stainless-runtime": "node",
        "x-stainless-runtime-version": "v26.12.1",
        "x-stainless-timeout": "600",
        **_FETCH_HEADERS,
    },
    "chat": {
        "accept": "*/*",
        "user-agent": "opencode/1.19.5 ai-sdk/provider-utils/4.0.23 runtime/bun/1.4.4",
        **dict.fromkeys(
            ("x-opencode-session-id", "x-session-affinity", "x-session-id"),
            "ses_4b7e19c02ffeQm8ZkT3vXw5RdA",
        ),
        **_FETCH_HEADERS,
    },
}


def _calls(request, route):
    """Each call and its result, under an id like those that the route's provider issues."""
    rng, items = random.Random(3), request["input"][1:]
    prefix, length = ("toolu_01", 22) if route == "messages" else ("call_", 24)
    for call, result in zip(items[::2], items[1::2], strict=True):
        suffix = "".join(rng.choices(string.ascii_letters + string.digits, k=length))
        yield prefix + suffix, call, result["output"]


def _task(request):
    return request["input"][0]["content"][0]["text"]


def _text(text):
    return {"type": "text", "text": text}


def as_claude_code(request, route):
    """A Messages request. Claude Code sends about half of its instructions after the task."""
    instructions = request["instructions"]
    half = len(instructions) // 2
    messages = [
        {"role": "user", "content": [_text(_task(request))]},
        {"role": "system", "content": instructions[half:]},
    ]
    for call_id, call, output in _calls(request, route):
        use = {"id": call_id, "name": call["name"], "input": json.loads(call["arguments"])}
        result = {"tool_use_id": call_id, "type": "tool_result", "content": output}
        messages.append({"role": "assistant", "content": [{"type": "tool_use", **use}]})
        messages.append({"role": "user", "content": [result]})
    messages[-1]["content"][-1] |= _CACHED
    user = {"device_id": "5e" * 32, "account_uuid": "", "session_id": _SESSION}
    return {
        "messages": messages,
        "system": [
            _text("x-anthropic-billing-header: cc_version=2.1.358.1f4; cc_entrypoint=cli;"),
            _text("You are a coding agent that works in a terminal.") | _CACHED,
            _text(instructions[:half]) | _CACHED,
        ],
        "tools": [
            {
                "name": tool["name"],
                "description": tool["description"],
                "input_schema": _SCHEMA | tool["parameters"],
            }
            for tool in request["tools"]
        ],
        "metadata": {"user_id": json.dumps(user, separators=(",", ":"))},
        "max_tokens": 32000,
        "thinking": {"type": "adaptive", "display": "omitted"},
        "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
        "output_config": {"effort": "high"},
        "stream": True,
    }


def as_opencode(request, route):
    """A Chat Completions request."""
    messages = [
        {"role": "system", "content": request["instructions"]},
        {"role": "user", "content": _task(request)},
    ]
    for call_id, call, output in _calls(request, route):
        function = {"name": call["name"], "arguments": call["arguments"]}
        calls = [{"id": call_id, "type": "function", "function": function}]
        messages.append({"role": "assistant", "content": "", "tool_calls": calls})
        messages.append({"role": "tool", "tool_call_id": call_id, "content": output})
    functions = (
        {
            "name": tool["name"],
            "description": tool["description"],
            "parameters": _SCHEMA | tool["parameters"],
        }
        for tool in request["tools"]
    )
    return {
        "max_tokens": 16000,
        "messages": messages,
        "tools": [{"type": "function", "function": function} for function in functions],
        "tool_choice": "auto",
        "stream": True,
        "stream_options": {"include_usage": True},
    }

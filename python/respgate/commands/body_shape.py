"""Tells from a request body which protocol it was written for."""

from respgate.codec.json import Object, array_of, object_of, text_of
from respgate.protocols import Protocol

# What only one of the two has: fields, members of tools and messages, roles and types of content.
_CHAT_SIGNS = frozenset(
    (
        *("max_completion_tokens", "stream_options", "response_format", "reasoning_effort"),
        *("stop", "n", "user", "seed", "frequency_penalty", "presence_penalty", "logprobs"),
        *("parallel_tool_calls", "tools.function", "messages.tool_calls"),
        *("role=tool", "role=developer", "first_role=system"),
        *("type=image_url", "type=file", "type=input_audio"),
    )
)
_MESSAGES_SIGNS = frozenset(
    (
        *("system", "stop_sequences", "output_config", "context_management", "mcp_servers"),
        *("thinking.budget_tokens", "thinking=adaptive", "tools.input_schema", "tools.name"),
        *("type=tool_use", "type=tool_result", "type=image", "type=document"),
        *("type=thinking", "type=redacted_thinking"),
    )
)


def likely_protocols(body: Object) -> list[Protocol]:
    """The likeliest first. A plain conversation is valid as both Chat and Messages."""
    if "messages" not in body:
        return ["responses"]
    features = _features(body)
    is_chat, is_messages = bool(features & _CHAT_SIGNS), bool(features & _MESSAGES_SIGNS)
    if is_chat != is_messages:
        return ["chat" if is_chat else "messages"]
    return ["chat", "messages"] if "max_tokens" in body else ["chat"]  # Messages requires it


def _features(body: Object) -> set[str]:
    messages, thinking = array_of(body, "messages"), object_of(body, "thinking")
    found = {*body, f"thinking={text_of(thinking, 'type')}"}
    found.update(f"first_role={text_of(message, 'role')}" for message in messages[:1])
    for name, entries in (
        ("thinking", [thinking]),
        ("tools", array_of(body, "tools")),
        ("messages", messages),
    ):
        found.update(f"{name}.{key}" for entry in entries if type(entry) is dict for key in entry)
    for message in messages:
        found.add(f"role={text_of(message, 'role')}")
        found.update(f"type={text_of(part, 'type')}" for part in array_of(message, "content"))
    return found

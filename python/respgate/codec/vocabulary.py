"""The APIs' names and tables. Both engines read them from here."""

from msgspec import Struct, field

from respgate.codec.built_in_tools import BUILT_IN_TOOLS, BuiltInTool

# What each kind of `encrypted_content` starts with. A checkpoint is a summary that stands in
# for every item before it.
REASONING, SUMMARY, CHECKPOINT = "rg1r.", "rg1s.", "rg1c."
TOOL_RESULT = "rg1t."  # of a tool that the gateway ran

# Why `tools` are refused for a model that takes none on Chat.
NEEDS_RESPONSES = (
    'reach this model only through the Responses API: set protocol = "responses" on its upstream'
)

# The fields that Chat and Messages routes act on, by the object that holds them.
_TRANSLATED: dict[str, tuple[str, ...]] = {
    "": (
        *("model", "input", "instructions", "previous_response_id", "metadata", "include"),
        *("type", "generate", "stream_id", "stream", "stream_options", "store", "background"),
        *("tools", "tool_choice", "parallel_tool_calls", "reasoning", "text"),
        *("max_output_tokens", "temperature", "top_p", "frequency_penalty", "presence_penalty"),
        *("prompt_cache_key", "prompt_cache_retention", "prompt_cache_options"),
        *("user", "safety_identifier", "service_tier", "context_management", "conversation"),
        *("top_logprobs", "truncation"),
    ),
    "reasoning": ("effort", "summary", "generate_summary", "context"),
    "text": ("format", "verbosity"),
    "stream_options": ("include_usage", "include_obfuscation"),
    "prompt_cache_options": ("mode", "ttl"),
}

# What providers' finish and stop reasons mean, in lower case. Any other reason is a failure; those
# listed as such also override a benign reason that a router such as OpenRouter puts beside them.
_FINISH_REASONS = {
    "completed": "stop end_turn stop_sequence eos eos_token complete completed",
    "tool_calls": "tool_calls tool_call tool_use function_call",
    "max_output_tokens": (
        "length max_tokens max_output_tokens model_length model_context_window_exceeded "
        "error_limit token_limit pause_turn"
    ),
    "content_filter": (
        "content_filter content_filtered refusal sensitive safety recitation language blocklist "
        "prohibited_content spii image_safety image_prohibited_content image_recitation "
        "guardrail_intervened error_toxic"
    ),
    "failed": (
        "error failed abort cancelled timeout network_error insufficient_system_resource "
        "repetition incomplete other malformed_function_call malformed_response "
        "malformed_model_output malformed_tool_use unexpected_tool_call too_many_tool_calls "
        "missing_thought_signature schema_enforcement_failed"
    ),
}
# What upstreams call the events that only keep a connection open.
PINGS = (b"ping", b"pong", b"keepalive", b"keep-alive", b"keep_alive", b"heartbeat")


class Vocabulary(Struct, frozen=True):
    """The names that the engines recognise in requests and replies."""

    finish_reasons: dict[str, str] = field(
        default_factory=lambda: {
            reason: meaning
            for meaning, reasons in _FINISH_REASONS.items()
            for reason in reasons.split()
        }
    )
    # Members of a Chat choice or message that are read, or that never hold output.
    chat_members: tuple[str, ...] = (
        *("delta", "message", "text", "content", "refusal", "tool_calls", "function_call"),
        *("reasoning", "reasoning_content", "reasoning_text", "thinking", "reasoning_details"),
        *("finish_reason", "native_finish_reason", "stop_reason", "matched_stop", "usage"),
        *("role", "name", "id", "type", "channel", "annotations", "logprobs", "token_ids"),
        *("content_filter_results", "content_filter_result", "content_filter_offsets"),
        *("extra_content", "provider_specific_fields", "reasoning_opaque", "padding"),
    )
    # Members of a Chat message whose output a Responses message cannot hold.
    chat_media: tuple[str, ...] = ("images", "image", "audio", "videos", "video")

    built_in_tools: dict[str, BuiltInTool] = field(default_factory=BUILT_IN_TOOLS.copy)
    hosted_tools: tuple[str, ...] = (
        "clock",
        "code_interpreter",
        "computer",
        "file_search",
        "image_generation",
        "mcp",
        "programmatic_tool_calling",
        "tool_search",
        "video_read",
        "web_search",
    )
    hosted_items: tuple[str, ...] = (
        "clock_call",
        "code_interpreter_call",
        "computer_call",
        "current_time_reminder",
        "file_search_call",
        "image_generation_call",
        "mcp",
        "program",
        "reasoning_deadline",
        "tool_search",
        "video_metadata_call",
        "video_read_call",
        "web_search_call",
    )
    translated: dict[str, tuple[str, ...]] = field(default_factory=_TRANSLATED.copy)

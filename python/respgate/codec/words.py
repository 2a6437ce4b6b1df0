"""Text that the gateway adds to prompts, and the API's vocabulary. Both engines read it from here.

Changing a phrase invalidates the upstream prompt cache of each conversation that holds it.
"""

from msgspec import Struct, field

# What each kind of `encrypted_content` starts with. A covering summary replaces what precedes it.
REASONING, SUMMARY, COVERING = "rg1r.", "rg1s.", "rg1c."

# The fields that Chat and Messages routes act on, by the object that holds them.
_TRANSLATED: dict[str, tuple[str, ...]] = {
    "": (
        *("model", "input", "instructions", "previous_response_id", "metadata", "include"),
        *("type", "generate", "stream_id", "stream", "stream_options", "store", "background"),
        *("tools", "tool_choice", "parallel_tool_calls", "reasoning", "text"),
        *("max_output_tokens", "temperature", "top_p", "frequency_penalty", "presence_penalty"),
        *("prompt_cache_key", "prompt_cache_retention", "prompt_cache_options"),
        *("user", "safety_identifier", "service_tier", "context_management"),
        *("top_logprobs", "truncation"),
    ),
    "reasoning": ("effort", "summary", "generate_summary", "context"),
    "text": ("format", "verbosity"),
    "stream_options": ("include_usage", "include_obfuscation"),
}


class Words(Struct, frozen=True):
    summarise: str = (
        "The context is about to be cleared. Write the summary from which you will carry on. "
        "Include the user's goals and constraints, what has been done and decided, the exact "
        "names, paths and values that still matter, and what remains to do next. "
        "Reply with the summary alone and call no tools."
    )
    summary_intro: str = (
        "This conversation is already under way; its earlier part was replaced by your summary "
        "below. Messages after it may repeat requests that the summary covers. Carry on from "
        "where the summary ends, and do not redo finished work.\n\n"
    )
    aborted: str = "aborted: this call has no result"
    stray_result: str = "Result of an earlier tool call:"
    system_open: str = "<system_message>\n"
    system_close: str = "\n</system_message>"
    agent_message: str = "Message from agent "
    media_follows: str = "[the attachment is in the next message]"
    media_intro: str = "Attached to the result of "
    media_omitted: str = "[attachment omitted: this model reads only text]"
    acknowledge: str = "Noted."
    carry_on: str = "Continue."
    json_prompt: str = "Reply with one JSON object and nothing else."
    schema_prompt: str = " It must follow this JSON Schema:\n"
    must_call: str = "Reply with a call to one of your tools, not with text."
    custom_input: str = "Pass the tool's raw text as the string `input`."
    custom_grammar: str = " It must follow this grammar:\n"
    tools_loaded: str = "These tools are now available: "

    hosted_tools: tuple[str, ...] = (
        "apply_patch",
        "clock",
        "code_interpreter",
        "computer",
        "file_search",
        "image_generation",
        "local_shell",
        "mcp",
        "programmatic_tool_calling",
        "shell",
        "tool_search",
        "video_read",
        "web_search",
    )
    hosted_items: tuple[str, ...] = (
        "apply_patch_call",
        "clock_call",
        "code_interpreter_call",
        "computer_call",
        "current_time_reminder",
        "file_search_call",
        "image_generation_call",
        "local_shell_call",
        "mcp",
        "program",
        "reasoning_deadline",
        "shell_call",
        "tool_search",
        "video_metadata_call",
        "video_read_call",
        "web_search_call",
    )
    translated: dict[str, tuple[str, ...]] = field(default_factory=_TRANSLATED.copy)

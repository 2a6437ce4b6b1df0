"""Text that the gateway adds to prompts. Both engines read it from here."""

from msgspec import Struct


class Prompts(Struct, frozen=True):
    """Changing a phrase invalidates the upstream prompt cache of each conversation that has it."""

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
    continuation: str = "Continue."
    json_prompt: str = "Reply with one JSON object and nothing else."
    schema_prompt: str = " It must follow this JSON Schema:\n"
    must_call: str = "Reply with a call to one of your tools, not with text."
    must_call_named: str = "Reply with a call to this tool, not with text: "
    custom_input: str = "Pass the tool's raw text as the string `input`."
    custom_grammar: str = " It must follow this grammar:\n"
    tools_loaded: str = "These tools are now available: "
    skills: str = (
        "\n\nThese skills are in the folders shown. When one suits the task, first read its "
        "SKILL.md, and follow it:"
    )
    stderr: str = "[stderr]\n"
    exit_code: str = "exit code "
    timed_out: str = "[timed out]"
    patch_applied: str = "The patch was applied."
    tool_failed: str = "[the tool reported an error]"
    mcp_unavailable: str = (
        "An MCP server was requested for this conversation, but it is not connected, so you do not "
        "have its tools. If the task needs them, say so; never act as if you had used them."
    )
    examples: str = "Example inputs: "

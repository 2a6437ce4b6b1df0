"""`respgate claude`: Claude Code's environment for a running gateway, as shell commands."""

import shlex

from msgspec import Struct

from respgate.commands.served_model import KEY_VARIABLE, find_model, root_url

# A role that is left unset asks for a `claude-*` name, which the gateway may not serve.
_MODEL_VARIABLES = (
    "ANTHROPIC_MODEL",
    "ANTHROPIC_DEFAULT_FABLE_MODEL",
    "ANTHROPIC_DEFAULT_OPUS_MODEL",
    "ANTHROPIC_DEFAULT_SONNET_MODEL",
    "ANTHROPIC_DEFAULT_HAIKU_MODEL",
    "ANTHROPIC_SMALL_FAST_MODEL",
    "CLAUDE_CODE_SUBAGENT_MODEL",
)
_NO_WINDOW = (
    "The gateway does not know this model's context window. Unless Claude Code does, it assumes a "
    "million tokens: run this again with --context-window, or set context_window on the model in "
    "the gateway's configuration."
)


class Setup(Struct):
    """Commands for `eval`, and a warning for the user, which `eval` would hide."""

    script: str
    warning: str | None


def setup(url: str, key: str | None, name: str | None, window: int | None) -> Setup:
    """For a model that the gateway at `url` lists. The key itself is never part of it."""
    model = find_model(url, key, name)
    window = window or model.context_window
    # Without a token, Claude Code would ask for a login, or send the user's Anthropic one.
    token = f'"${KEY_VARIABLE}"' if key else "unused"
    lines = [
        _assignment("ANTHROPIC_BASE_URL", root_url(url)),
        f"export ANTHROPIC_AUTH_TOKEN={token}",
        *(_assignment(variable, model.id) for variable in _MODEL_VARIABLES),
        _assignment("CLAUDE_CODE_MAX_CONTEXT_TOKENS", window),
        _assignment("CLAUDE_CODE_MAX_OUTPUT_TOKENS", model.max_tokens),
        # Claude Code would send the user's key for Anthropic to the gateway, beside the token.
        _assignment("ANTHROPIC_API_KEY", None),
    ]
    return Setup("\n".join(lines), None if window else _NO_WINDOW)


def _assignment(variable: str, value: str | int | None) -> str:
    """What is not known is unset, so that the last model's value does not stay in the shell."""
    return f"export {variable}={shlex.quote(str(value))}" if value else f"unset {variable}"

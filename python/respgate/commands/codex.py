"""`respgate codex`: a Codex configuration for a running gateway."""

import re

import orjson

from respgate.commands.served_model import KEY_VARIABLE, find_model, root_url

_COMPACT_AT = 0.75  # leaves room for one more tool result, and for writing the summary
# Codex has its own entries for these, and matches them by prefix, also after a "provider/".
_KNOWN_TO_CODEX = re.compile(r"([\w-]+/)?(gpt-[5-9]|codex-)")
_NO_WINDOW = (
    "# The gateway does not know this model's context window. Unless Codex does, it will",
    "# overflow a small model: run this again with --context-window, or set context_window",
    "# on the model in the gateway's configuration.",
)


def _quoted(text: str) -> str:
    return orjson.dumps(text).decode().replace("\x7f", "\\u007f")  # a JSON string is a TOML one


def _window_settings(window: int) -> list[str]:
    return [
        f"model_context_window = {window}",
        f"model_auto_compact_token_limit = {int(window * _COMPACT_AT)}",
    ]


def configuration(
    url: str, key: str | None, name: str | None, window: int | None, catalog: bool
) -> str:
    """TOML for Codex's `config.toml`, from the models that the gateway at `url` lists."""
    base = f"{root_url(url)}/v1"
    model = find_model(url, key, name)
    window = window or model.context_window
    lines = [
        f"model = {_quoted(model.id)}",
        'model_provider = "respgate"',
        *(_window_settings(window) if window else _NO_WINDOW),
        "",
        "[model_providers.respgate]",
        'name = "respgate"',
        f"base_url = {_quoted(base)}",
        'wire_api = "responses"',
        'capabilities = { remote_compaction = "v2" }',
    ]
    if key:
        lines.append(f"env_key = {_quoted(KEY_VARIABLE)}")
    if catalog and not window and _KNOWN_TO_CODEX.match(model.id):
        lines.append(
            "# No catalog: it would replace Codex's own entry with one that has no window."
        )
    elif catalog:
        lines.append(f"model_catalog_url = {_quoted(f'{base}/models?catalog=codex')}")
    return "\n".join(lines)

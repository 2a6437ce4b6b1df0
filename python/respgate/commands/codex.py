"""`respgate codex`: a Codex configuration for a running gateway."""

import re
import ssl

import httpx
import orjson

from respgate.errors import ConfigError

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


def _windows(base: str, key: str | None) -> dict[str, int | None]:
    try:
        headers = {"authorization": f"Bearer {key}"} if key else {}
        response = httpx.get(
            f"{base}/models", headers=headers, verify=ssl.create_default_context(), trust_env=False
        )
        listing = response.json()
    except (httpx.HTTPError, httpx.InvalidURL, ValueError):
        raise ConfigError(f"no gateway answers at {base}; start one, or pass --url") from None
    if response.status_code == 401:
        raise ConfigError("the gateway needs a key; put yours in RESPGATE_API_KEY")
    if response.status_code != 200:
        raise ConfigError(f"{base}/models answered {response.status_code}")
    return {model["id"]: model.get("context_window") for model in listing["data"]}


def _window_settings(window: int) -> list[str]:
    return [
        f"model_context_window = {window}",
        f"model_auto_compact_token_limit = {int(window * _COMPACT_AT)}",
    ]


def configuration(
    url: str, key: str | None, model: str | None, window: int | None, catalog: bool
) -> str:
    """TOML for Codex's `config.toml`, from the models that the gateway at `url` lists."""
    base = url.rstrip("/").removesuffix("/v1") + "/v1"
    windows = _windows(base, key)
    model = model or next(iter(windows), None)
    if model is None or windows and model not in windows:
        raise ConfigError(f"pass --model with one that the gateway serves: {', '.join(windows)}")
    window = window or windows.get(model)
    lines = [
        f"model = {_quoted(model)}",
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
        lines.append('env_key = "RESPGATE_API_KEY"')
    if catalog and not window and _KNOWN_TO_CODEX.match(model):
        lines.append(
            "# No catalog: it would replace Codex's own entry with one that has no window."
        )
    elif catalog:
        lines.append(f"model_catalog_url = {_quoted(f'{base}/models?catalog=codex')}")
    return "\n".join(lines)

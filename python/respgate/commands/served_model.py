"""What a running gateway says of a model, for the commands that set up a client."""

import ssl
import sys
from typing import TypeVar
from urllib.parse import quote

import httpx
import msgspec

from respgate.errors import ConfigError
from respgate.model_names import allows

T = TypeVar("T")

KEY_VARIABLE = "RESPGATE_API_KEY"
_MAX_SHOWN = 10


class ServedModel(msgspec.Struct):
    """An entry of `/v1/models`. A limit that the gateway does not know is None."""

    id: str
    context_window: int | None = None
    max_tokens: int | None = None


class _Listing(msgspec.Struct):
    data: list[ServedModel]


def root_url(url: str) -> str:
    """The gateway's address without `/v1`, however the user wrote it."""
    return url.rstrip("/").removesuffix("/v1")


def find_model(url: str, key: str | None, name: str | None) -> ServedModel:
    """The model of that name, or else the first. A pattern serves unlisted names too."""
    base = f"{root_url(url)}/v1"
    listing = _get(base, "/models", key, _Listing)
    if listing is None:
        raise ConfigError(f"{base}/models answered 404")
    models = {model.id: model for model in listing.data}
    name = name or next(iter(models), "")
    if name in models:
        return models[name]
    names = [*models]
    shown = ", ".join(names[:_MAX_SHOWN]) + (", ..." if len(names) > _MAX_SHOWN else "")
    found = _get(base, f"/models/{quote(name, safe='')}", key, ServedModel) if name else None
    if not found:
        raise ConfigError(f"pass --model with one that the gateway serves: {shown}")
    if names and not allows(names, name):
        print(f"The gateway takes '{name}', but lists only: {shown}", file=sys.stderr)
    return found


def _get(base: str, path: str, key: str | None, shape: type[T]) -> T | None:
    """None for a 404."""
    try:
        headers = {"authorization": f"Bearer {key}"} if key else {}
        response = httpx.get(
            base + path, headers=headers, verify=ssl.create_default_context(), trust_env=False
        )
        if response.status_code == 200:
            return msgspec.json.decode(response.content, type=shape)
    except (httpx.HTTPError, httpx.InvalidURL, msgspec.DecodeError, ValueError):
        raise ConfigError(f"no gateway answers at {base}; start one, or pass --url") from None
    if response.status_code == 401:
        raise ConfigError(f"the gateway needs a key; put yours in {KEY_VARIABLE}")
    if response.status_code != 404:
        raise ConfigError(f"{base}{path} answered {response.status_code}")
    return None

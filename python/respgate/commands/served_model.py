"""What a running gateway says of a model, for the commands that set up a client."""

import ssl

import httpx
import msgspec

from respgate.errors import ConfigError

KEY_VARIABLE = "RESPGATE_API_KEY"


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
    """The model of that name, or else the first. A gateway that lists none may take any name."""
    models = {model.id: model for model in _list_models(f"{root_url(url)}/v1", key)}
    name = name or next(iter(models), None)
    if name is None or models and name not in models:
        raise ConfigError(f"pass --model with one that the gateway serves: {', '.join(models)}")
    return models.get(name, ServedModel(name))


def _list_models(base: str, key: str | None) -> list[ServedModel]:
    try:
        headers = {"authorization": f"Bearer {key}"} if key else {}
        response = httpx.get(
            f"{base}/models", headers=headers, verify=ssl.create_default_context(), trust_env=False
        )
        if response.status_code == 200:
            return msgspec.json.decode(response.content, type=_Listing).data
    except (httpx.HTTPError, httpx.InvalidURL, msgspec.DecodeError, ValueError):
        raise ConfigError(f"no gateway answers at {base}; start one, or pass --url") from None
    if response.status_code == 401:
        raise ConfigError(f"the gateway needs a key; put yours in {KEY_VARIABLE}")
    raise ConfigError(f"{base}/models answered {response.status_code}")

"""Reads and checks a configuration. Every complaint names the setting's path."""

import difflib
import os
import re
import ssl
import tomllib
import unicodedata
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path
from types import UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints
from urllib.parse import urlsplit

import msgspec

from respgate import passes, profiles
from respgate.codec.dialect import Quirks
from respgate.config import Allowance, Config, Grant, ModelSettings, Tools, UpstreamSettings
from respgate.data_dir import DataDir
from respgate.errors import ConfigError
from respgate.ids import is_key_name
from respgate.mcp_urls import address_of
from respgate.model_names import allows, longest_match, overlap
from respgate.protocols import PROTOCOLS

T = TypeVar("T")

UPSTREAM_KEY_ENV = "RESPGATE_UPSTREAM_API_KEY"
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HEADER_VALUE = re.compile(r"[\x20-\x7e]*")
_FRAMING = ("content-length", "transfer-encoding", "connection")
_CLOUD_MODULES = {
    "aws": ("aws_bedrock_token_generator", "token_generator_for_aws_external_anthropic"),
    "google": ("google", "google.auth", "requests"),
    "azure": ("azure", "azure.identity"),
}
_WRITTEN_BY_GATEWAY = ("messages", "input", "system", "tools", "stream")
_ENDPOINTS = tuple(traits.path for traits in PROTOCOLS.values())


class Source(msgspec.Struct, frozen=True):
    """Where a configuration comes from, so that it can be read again."""

    path: str | None = None
    upstream: str | None = None
    protocol: str | None = None
    server: dict[str, Any] = {}  # overrides from the command line
    default_data_dir: str = ""  # once chosen, so that a reload keeps it
    needs_secrets: bool = True  # of upstreams, keys and tools

    def load(self) -> Config:
        """The configuration, ready to serve. Without a data folder it claims its default one."""
        config = self.read()
        server = config.server
        server.data_dir = (
            server.data_dir or self.default_data_dir or self.data_dir(config).to_serve(0)
        )
        return config

    def data_dir(self, config: Config) -> DataDir:
        """Chooses the data folder for `config`, which `read` returned."""
        name = (
            os.path.abspath(self.path) if self.path else (self.upstream or "").strip().rstrip("/")
        )
        return DataDir(name, config, is_option="data_dir" in self.server)

    def read(self) -> Config:
        """The configuration as it is written. With no file or upstream, only its store serves."""
        if self.path:
            document, base = _read(Path(self.path)), Path(self.path).resolve().parent
        else:
            url = self.upstream or "http://localhost"
            upstream = {"protocol": self.protocol or profiles.best_protocol(url), "base_url": url}
            if os.environ.get(UPSTREAM_KEY_ENV):
                upstream["api_key_env"] = UPSTREAM_KEY_ENV
            document, base = {"upstreams": {"default": upstream}}, Path.cwd()
        if isinstance(document.setdefault("server", {}), dict):
            document["server"] |= self.server
        return parse_config(document, base, self.needs_secrets)


def _read(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{path} is not valid TOML: {error}") from None


def parse_config(document: dict[str, Any], base: Path, needs_secrets: bool = True) -> Config:
    """Relative paths are taken from `base`."""
    config = convert_table(document, Config, "")
    server = config.server
    server.data_dir = _located(server.data_dir, base)
    server.tls_cert, server.tls_key = (
        _located(server.tls_cert, base),
        _located(server.tls_key, base),
    )
    if bool(server.tls_cert) != bool(server.tls_key):
        raise ConfigError("server.tls_cert and server.tls_key must be set together")
    for name in ("tls_cert", "tls_key"):
        if (path := getattr(server, name)) and not os.path.isfile(path):
            raise ConfigError(f"server.{name}: {path} is not a file")
    if server.public_url:
        server.public_url = _url(server.public_url, "server.public_url")
    for name, upstream in config.upstreams.items():
        _check_upstream(upstream, f"upstreams.{name}", base)
    _check_models(config)
    for name, key in config.keys.items():
        check_key(name, key, config)
    _check_storage(config)
    _check_tools(config.tools)
    if needs_secrets:
        _check_secrets(config)
    return config


def _located(path: str, base: Path) -> str:
    return str(base / Path(path).expanduser()) if path else ""


def _choose(name: str, known: Iterable[str], path: str, what: str) -> None:
    known = list(known)
    if name not in known:
        plain = unicodedata.normalize("NFKC", name).lower()
        nearest = difflib.get_close_matches(plain, known, n=1, cutoff=0)
        hint = f"; the nearest is '{nearest[0]}'" if nearest else ""
        raise ConfigError(f"{path}: unknown {what} '{name}'{hint}")


def convert_table(table: Any, shape: type[T], path: str) -> T:
    """A TOML table as `shape`. An error names the setting, starting from `path`."""
    _check_table(table, shape, path)
    try:
        return msgspec.convert(table, shape)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at `$")
        raise ConfigError(
            f"{(path + place.rstrip('`')).strip('.') or 'top level'}: {problem}"
        ) from None


def _check_table(value: Any, shape: Any, path: str) -> None:
    """Finds mistyped names, and converts inner tables so that errors hold their names."""
    if isinstance(shape, type) and issubclass(shape, msgspec.Struct) and isinstance(value, dict):
        hints = get_type_hints(shape)
        for name, inner in value.items():
            place = f"{path}.{name}".lstrip(".")
            if (
                shape is ModelSettings
                and name not in hints
                and isinstance(inner, dict)
                and "routes" in inner
            ):
                model = place.removeprefix("models.")
                raise ConfigError(f'{place}: a name with a dot needs quotes: [models."{model}"]')
            _choose(name, hints, place, "setting")
            _check_table(inner, hints[name], place)
    elif get_origin(shape) is dict and isinstance(value, dict):
        for name, inner in value.items():
            convert_table(inner, get_args(shape)[1], f"{path}.{name}")
    elif get_origin(shape) is list and isinstance(value, list):
        for index, inner in enumerate(value):
            _check_table(inner, get_args(shape)[0], f"{path}[{index}]")
    elif get_origin(shape) is Literal and isinstance(value, str):
        _choose(value, get_args(shape), path, "value")
    elif get_origin(shape) in (Union, UnionType):
        _check_table(value, get_args(shape)[0], path)


def secret_from(variable: str, path: str) -> str:
    """The secret in an environment variable. An error names the setting at `path`."""
    if not re.fullmatch(r"[A-Z_][A-Z0-9_]*", variable) and variable not in os.environ:
        # The value may be the secret itself, so it is not repeated.
        raise ConfigError(f"{path} must be the name of an environment variable that is set")
    value = os.environ.get(variable, "").strip()
    if not value:
        raise ConfigError(f"{path}: the environment variable {variable} is not set")
    if not _HEADER_VALUE.fullmatch(value):
        raise ConfigError(f"{path}: {variable} must be printable ASCII")
    return value


def _url(url: str, path: str) -> str:
    try:
        parts = urlsplit(url.strip())
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        (parts.hostname or "").encode("idna")
    except ValueError:
        is_valid = False
    if not is_valid:
        raise ConfigError(f"{path} must be an http:// or https:// URL")
    if parts.username or parts.query or parts.fragment:
        raise ConfigError(f"{path} must hold no credentials or query; use api_key_env and query")
    return url.strip().rstrip("/")


def _check_credentials(upstream: UpstreamSettings, cloud: str, path: str) -> None:
    keys = {"authorization", "x-api-key", "api-key"} & set(map(str.lower, upstream.headers))
    if upstream.api_key_env or keys:
        other = f"headers.{min(keys)}" if keys else "api_key_env"
        raise ConfigError(f"{path} takes the place of {other}; set only one")
    # A package comes before its modules, since looking for one of them imports it.
    if not all(map(find_spec, _CLOUD_MODULES[cloud])):
        raise ConfigError(f"{path} needs respgate installed with its '{cloud}' extra")


def _check_upstream(upstream: UpstreamSettings, path: str, base: Path) -> None:
    upstream.base_url = _url(upstream.base_url, f"{path}.base_url")
    if upstream.base_url.endswith(_ENDPOINTS):
        raise ConfigError(f"{path}.base_url must stop before the endpoint, as in https://host/v1")
    if upstream.credentials:
        _check_credentials(upstream, upstream.credentials, f"{path}.credentials")
    if upstream.profile:
        _choose(upstream.profile, profiles.names(), f"{path}.profile", "profile")
    passes.check(convert_table(upstream.quirks, Quirks, f"{path}.quirks"), f"{path}.quirks")
    for name, value in upstream.headers.items():
        is_valid = _HEADER_NAME.fullmatch(name) and _HEADER_VALUE.fullmatch(value)
        if not is_valid or name.lower() in _FRAMING:
            raise ConfigError(f"{path}.headers: {name!r} cannot be sent as a header")
    for name in _WRITTEN_BY_GATEWAY:
        if name in upstream.body:
            raise ConfigError(f"{path}.body.{name} would replace what the client sent")
    upstream.ca_file = _located(upstream.ca_file, base)
    if upstream.ca_file:
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(upstream.ca_file)
        except OSError as error:
            raise ConfigError(f"{path}.ca_file: {error.strerror}") from None


def _check_models(config: Config) -> None:
    if not config.models and len(config.upstreams) > 1:
        raise ConfigError("models: with several upstreams, say which models each one serves")
    for name, model in config.models.items():
        _check_stars(name, f"models.{name}")
        for index, route in enumerate(model.routes):
            path = f"models.{name}.routes[{index}]"
            _choose(route.upstream, config.upstreams, f"{path}.upstream", "upstream")
            passes.check(convert_table(route.quirks, Quirks, f"{path}.quirks"), f"{path}.quirks")
            if "*" in name:
                _check_stars(route.model, f"{path}.model")
        for fallback in model.fallbacks:
            path = f"models.{name}.fallbacks"
            _check_served(fallback, config, path)
            if "*" in fallback and "*" not in name:
                pattern = longest_match(config.models, fallback)
                if not pattern or any(route.is_open for route in config.models[pattern].routes):
                    raise ConfigError(f"{path}: '{fallback}' is a pattern; name one of its models")


def _check_stars(name: str, path: str) -> None:
    if name.count("*") > 1:
        raise ConfigError(f"{path}: '{name}' may have only one *")


def _check_served(name: str, config: Config, path: str) -> None:
    """Refuses a name or a pattern that fits no model."""
    _check_stars(name, path)
    if not any(overlap(name, served) for served in config.served_models):
        _choose(name, config.models, path, "model")


def check_key(name: str, grant: Grant, config: Config) -> None:
    """Refuses a `[keys.NAME]` that could not work."""
    check_name(name, f"keys.{name}")
    if grant.team is not None:
        check_name(grant.team, f"keys.{name}.team")
    check_allowance(grant, config, f"keys.{name}.")


def check_name(name: str, path: str) -> None:
    """Refuses what cannot be the name of a key or a team."""
    if not is_key_name(name):
        raise ConfigError(f"{path}: a name is up to 64 letters, digits and . _ @ + -")


def check_allowance(allowance: Allowance, config: Config, prefix: str) -> None:
    """Refuses an unknown model, or a budget that no prices could enforce."""
    for allowed in allowance.models or []:
        _check_served(allowed, config, f"{prefix}models")
    if allowance.monthly_budget is None:
        return
    reporting = {name for name, u in config.upstreams.items() if profiles.reports_cost(u)}
    for served, model in config.models.items():
        # A pattern's prices may come from its upstream's list, so requests are checked instead.
        if "*" in served or not allows(allowance.models, served):
            continue
        if not (model.price or all(r.price or r.upstream in reporting for r in model.routes)):
            raise ConfigError(f"{prefix}monthly_budget needs models.{served}.price")


def _check_secrets(config: Config) -> None:
    for name, upstream in config.upstreams.items():
        if upstream.api_key_env:
            secret_from(upstream.api_key_env, f"upstreams.{name}.api_key_env")
    if (search := config.tools.search) and (search.api_key_env or search.engine != "searxng"):
        secret_from(search.api_key_env, "tools.search.api_key_env")
    owners: dict[str, str] = {}
    for name, key in config.keys.items():
        other = owners.setdefault(secret_from(key.key_env, f"keys.{name}.key_env"), name)
        if other != name:
            raise ConfigError(f"keys.{name} has the same secret as keys.{other}")


def _check_tools(tools: Tools) -> None:
    tools.mcp_urls = [_url(url, f"tools.mcp_urls[{n}]") for n, url in enumerate(tools.mcp_urls)]
    for n, url in enumerate(tools.mcp_urls):
        try:
            address_of(url)
        except ValueError as error:
            raise ConfigError(f"tools.mcp_urls[{n}] {error}") from None
    if tools.mcp_urls and not find_spec("mcp"):
        raise ConfigError("tools.mcp_urls needs the 'mcp' extra: pip install 'respgate[mcp]'")
    if not (search := tools.search):
        return
    if search.base_url or search.engine == "searxng":  # the others have one address
        search.base_url = _url(search.base_url, "tools.search.base_url")


def _check_storage(config: Config) -> None:
    storage = config.storage
    if storage.database_url_env:
        secret_from(storage.database_url_env, "storage.database_url_env")
        if not os.environ.get("RESPGATE_SECRET", "").strip():
            raise ConfigError("storage.database_url_env: nodes must share RESPGATE_SECRET; set it")
    if storage.limits_url_env:
        url = secret_from(storage.limits_url_env, "storage.limits_url_env")
        if not url.startswith(("redis://", "rediss://", "unix://")):
            raise ConfigError(
                "storage.limits_url_env must name a redis://, rediss:// or unix:// URL"
            )
    for path, setting, module, extra in (
        ("storage.database_url_env", storage.database_url_env, "psycopg", "postgres"),
        ("storage.limits_url_env", storage.limits_url_env, "redis", "valkey"),
        ("storage.s3_bucket", storage.s3_bucket, "boto3", "s3"),
        ("traces.otlp_endpoint", config.traces.otlp_endpoint, "opentelemetry", "otel"),
    ):
        if setting and not find_spec(module):
            raise ConfigError(f"{path} needs respgate installed with its '{extra}' extra")

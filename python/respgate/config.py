"""The configuration's shape. docs/configuration.md explains each setting."""

import ipaddress
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field
from msgspec.structs import replace

from respgate.machine import memory_size
from respgate.protocols import Protocol

Count = Annotated[int, Meta(gt=0, lt=2**53)]
Tokens = Annotated[int, Meta(gt=0, lt=2**32)]
Positive = Annotated[float, Meta(gt=0, le=1e9)]
Amount = Annotated[float, Meta(ge=0, le=1e9)]
UnixTime = Annotated[int, Meta(gt=0, lt=10**11)]  # so milliseconds are refused

IDLE_TIMEOUT = 600
_WORKER_SIZE = 100 << 20  # when idle


def fitting_buffer_limit(memory: float, workers: int) -> int:
    """So that the workers, each at twice this, leave a quarter of the memory free."""
    return int(min(max(16 << 20, (memory * 0.75 / workers - _WORKER_SIZE) / 2), 2 << 30))


class Server(Struct):
    """`[server]`: the listener and a worker's bounds."""

    host: str = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65535)] = 8000
    workers: Annotated[int, Meta(gt=0, le=1024)] = 1
    data_dir: str = ""
    public_url: str = ""
    tls_cert: str = ""
    tls_key: str = ""
    cors_origins: list[str] = []
    max_requests: Annotated[int, Meta(gt=0, le=1_000_000)] = 20_000
    max_buffered_bytes: Count = 0  # unset
    body_timeout: Positive = 120
    heartbeat: Positive = 15
    drain_timeout: Annotated[int, Meta(gt=0, le=1800)] = 600
    drain_delay: Amount | None = None
    access_log: bool = True
    public_metrics: bool = False

    def __post_init__(self) -> None:
        if (self.drain_delay or 0) > self.drain_timeout / 2:
            raise ValueError("drain_delay may be at most half of drain_timeout")
        if not self.max_buffered_bytes:
            self.max_buffered_bytes = fitting_buffer_limit(memory_size(), self.workers)


class UpstreamSettings(Struct):
    """`[upstreams.NAME]`: one model server."""

    protocol: Protocol
    base_url: str
    api_key_env: str = ""
    credentials: Literal["aws", "google", "azure"] | None = None
    profile: str = ""
    quirks: dict[str, Any] = {}
    headers: dict[str, str] = {}
    query: dict[str, str] = {}
    body: dict[str, Any] = {}
    shared_ids: list[str] = []
    reports_cost: bool | None = None
    ca_file: str = ""
    connect_timeout: Positive = 10
    first_byte_timeout: Positive = 1200
    idle_timeout: Positive = IDLE_TIMEOUT
    max_concurrency: Count | None = None
    queue_timeout: Amount = 300


class LongContext(Struct):
    """Multiples of the token prices, for a request whose input is above some number of tokens."""

    above: Tokens
    input: Amount
    output: Amount


class Price(Struct):
    """Per million tokens, but for the last three. `surcharges.toml` has the defaults."""

    input: Amount
    output: Amount
    cached_input: Amount | None = None
    cache_write: Amount | None = None
    cache_write_1h: Amount | None = None
    cache_write_12h: Amount | None = None
    audio_input: Amount | None = None
    audio_output: Amount | None = None
    long_context: LongContext | None = None
    tiers: dict[str, Amount] = {}  # multiples, by service tier
    tools: dict[str, Amount] = {}  # per call of a hosted tool


class RouteSettings(Struct):
    """One way to serve a model: an upstream, and its name for the model."""

    upstream: str
    model: str = ""
    base_model: str = ""  # the model behind a deployment's name
    weight: Amount = 1
    price: Price | None = None
    quirks: dict[str, Any] = {}

    @property
    def is_open(self) -> bool:
        """Under a pattern: whether the upstream's model follows the name that was asked for."""
        return not self.model or "*" in self.model


class ModelSettings(Struct):
    """`[models.NAME]`: a name that clients ask for, or a pattern of names."""

    routes: Annotated[list[RouteSettings], Meta(min_length=1)]
    fallbacks: list[str] = []
    context_window: Tokens | None = None
    default_max_output_tokens: Tokens | None = None
    cache_ttls: list[Literal["default", "5m", "1h"]] | None = None
    price: Price | None = None


class Allowance(Struct, omit_defaults=True):
    """What a key or a team may use. The database stores this as JSON."""

    models: list[str] | None = None
    requests_per_minute: Count | None = None
    tokens_per_minute: Count | None = None
    open_streams: Count | None = None
    monthly_budget: Amount | None = None


class Grant(Allowance):
    """What a key may do."""

    admin: bool = False
    team: str | None = None
    expires_at: UnixTime | None = None


class Key(Grant, kw_only=True):
    """`[keys.NAME]`: a key whose secret is in the environment."""

    key_env: str


class Retries(Struct):
    """`[retries]`: what happens once every route has failed."""

    rounds: Annotated[int, Meta(ge=0, le=20)] = 2
    deadline: Amount = 10
    budget: Amount = 0.2
    cooldown: Amount = 5


class Storage(Struct):
    """`[storage]`: retention, quotas and backing services."""

    responses: bool = True
    retention_days: Positive = 30
    reasoning_days: Positive = 7
    response_bytes_per_key: Count = 5 << 30
    max_file_bytes: Count = 512 << 20
    file_bytes_per_key: Count = 10 << 30
    sweep_interval: Positive = 600
    database_url_env: str = ""
    limits_url_env: str = ""
    s3_bucket: str = ""
    s3_endpoint: str = ""


class Traces(Struct):
    """`[traces]`: what is recorded, and for how long."""

    retention_days: Positive = 7
    max_count: Count = 500_000
    prompts: bool = False
    otlp_endpoint: str = ""


class Search(Struct):
    """`tools.search`: the engine behind `web_search`."""

    engine: Literal["searxng", "brave", "tavily"]
    base_url: str = ""
    api_key_env: str = ""
    price: Amount = 0  # per search
    serves_cached: bool | None = None  # a tool with `external_web_access: false`


class Tools(Struct):
    """`[tools]`: what the gateway runs itself, and the bounds for one response."""

    mcp_urls: list[str] = []
    search: Search | None = None
    max_rounds: Annotated[int, Meta(gt=0, le=200)] = 20
    max_seconds: Positive = 600
    call_timeout: Positive = 60
    max_result_bytes: Annotated[int, Meta(ge=1000, le=16 << 20)] = 100_000


class Config(Struct):
    """A whole configuration file."""

    upstreams: Annotated[dict[str, UpstreamSettings], Meta(min_length=1)]
    models: dict[str, ModelSettings] = {}
    keys: dict[str, Key] = {}
    server: Server = field(default_factory=Server)
    retries: Retries = field(default_factory=Retries)
    storage: Storage = field(default_factory=Storage)
    traces: Traces = field(default_factory=Traces)
    tools: Tools = field(default_factory=Tools)

    @property
    def served_models(self) -> dict[str, ModelSettings]:
        """With no `[models]`, every name goes to the one upstream."""
        return self.models or {"*": ModelSettings([RouteSettings(next(iter(self.upstreams)))])}

    def with_server(self, **changes: Any) -> "Config":
        """A copy with other values for some of `[server]`."""
        return replace(self, server=replace(self.server, **changes))


def is_loopback(host: str) -> bool:
    """Whether a host name or address means this machine only."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback

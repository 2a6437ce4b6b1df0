"""Who is calling. With no keys, that is the machine's own user and nobody else."""

import asyncio
import functools
import time
from urllib.parse import urlsplit

from respgate.codec import engine
from respgate.config import Config, Grant, is_loopback
from respgate.config_file import secret_from
from respgate.errors import ApiError, Unavailable
from respgate.model_names import allows
from respgate.store.keys import digest_of
from respgate.store.store import Store

NO_KEY = "-"  # owns what is made while there are no keys; no key can have this name
_REFRESH_GAP = 0.1
# How the names begin of the headers that proxies, CDNs, tunnels and meshes add.
_PROXY_HEADERS = (
    *(b"forwarded", b"x-forwarded", b"via", b"x-real-ip", b"x-original-", b"x-scheme"),
    *(b"client-ip", b"x-client-ip", b"true-client-ip", b"x-cluster-client-ip", b"x-remote-"),
    *(b"cdn-loop", b"cf-connecting-", b"cf-ray", b"cf-visitor", b"fastly-", b"akamai-"),
    *(b"cloudfront-", b"x-amz-cf-id", b"x-azure-", b"x-arr-", b"x-appengine-", b"x-varnish"),
    *(b"fly-", b"x-vercel-id", b"tailscale-", b"ngrok-", b"x-envoy-", b"l5d-"),
)


class Caller:
    """A key's holder: the name that owns what it stores, and what it may do."""

    def __init__(self, name: str, grant: Grant, store: Store) -> None:
        self.name = name
        self.grant = grant
        self.sealer = engine.make_sealer(store.secrets.sealing_keys(name))
        limits = (
            grant.requests_per_minute,
            grant.tokens_per_minute,
            grant.open_streams,
            grant.monthly_budget,
        )
        self.has_budget = grant.monthly_budget is not None
        self.is_limited = any(limit is not None for limit in limits)

    def may_use(self, model: str) -> bool:
        """Whether the key is allowed this model."""
        return self.grant.models is None or allows(self.grant.models, model)


class Authenticator:
    """Maps a request's key to its caller. Once a key is required, one always is."""

    def __init__(self, config: Config, store: Store) -> None:
        self._store = store
        self._callers: dict[str, Caller] = {}
        self._stored: dict[str, Caller] = {}
        self._local = Caller(NO_KEY, Grant(admin=True), store)
        self._local_host = b""  # the last Host that passed; not parsing it again saves 5 µs
        self._refreshing: asyncio.Task[None] | None = None
        self._refreshed_at = 0.0
        self._is_current = False
        self._has_loaded = False
        self._requires_key = not is_loopback(config.server.host)
        self.configure(config)

    def configure(self, config: Config) -> None:
        """Replaces the keys that come from the configuration file."""
        self._origins = config.server.cors_origins
        self._configured = {
            digest_of(secret_from(key.key_env, f"keys.{name}.key_env").encode()): Caller(
                name, key, self._store
            )
            for name, key in config.keys.items()
        }
        self._callers = self._stored | self._configured
        self._requires_key |= bool(config.keys)

    @property
    def has_several_keys(self) -> bool:
        """Whether a caller has neighbours to leave room for."""
        return len(self._callers) > 1

    def require_key(self) -> None:
        """For a worker that replaces one which had keys."""
        self._requires_key = True

    def refresh(self) -> asyncio.Future[None]:
        """Callers share one read, so that wrong keys cannot flood the database."""
        self._refreshing = self._refreshing or asyncio.create_task(self._load())
        return asyncio.shield(self._refreshing)

    async def _load(self) -> None:
        await asyncio.sleep(self._refreshed_at + _REFRESH_GAP - time.monotonic())
        try:
            keys = await self._store.keys.all()
        except Unavailable:
            self._is_current = False
        else:
            self._stored = {
                key.digest: self._stored.get(key.digest) or Caller(key.name, key.grant, self._store)
                for key in keys
                if key.revoked_at is None
            }
            self._callers = self._stored | self._configured
            self._requires_key |= bool(keys)
            self._is_current = self._has_loaded = True
        finally:
            self._refreshing, self._refreshed_at = None, time.monotonic()

    def known(self, headers: dict[bytes, bytes], peer: str, http_version: str) -> Caller | None:
        """None means that `identify` must look further."""
        if self._requires_key:
            return self._callers.get(digest_of(_secret(headers)))
        return self._admit_local(headers, peer, http_version) if self._has_loaded else None

    async def identify(self, headers: dict[bytes, bytes], peer: str, http_version: str) -> Caller:
        """Reads the stored keys again and finds the caller, or raises the refusal."""
        if _secret(headers) or not self._requires_key:
            await self.refresh()
            if caller := self.known(headers, peer, http_version):
                return caller
            if not self._is_current:
                raise Unavailable("key store")
        raise ApiError(401, "invalid_api_key", "Send a valid key as 'Authorization: Bearer <key>'.")

    def _admit_local(self, headers: dict[bytes, bytes], peer: str, http_version: str) -> Caller:
        """Proxies reach loopback too, as do web pages, from their own origin or by rebinding."""
        # A bare nginx `proxy_pass` adds no header, but speaks HTTP/1.0. Granian calls that "1".
        sign = "HTTP/1.0" if http_version in ("1", "1.0") else _proxy_header(tuple(headers))
        if sign:
            message = (
                f"This request came through a proxy ({sign}), and with no keys only this machine "
                "is served. Make a key with 'respgate keys create NAME', and send it."
            )
            raise ApiError(403, "proxied_request", message)
        host = headers.get(b"host", b"")
        if host != self._local_host or peer != "127.0.0.1" or not host:
            if not (is_loopback(_hostname(host)) and is_loopback(peer)):
                raise ApiError(403, "foreign_host", "With no keys, only localhost is served.")
            self._local_host = host
        origin = headers.get(b"origin")
        is_foreign = origin is not None and origin.partition(b"://")[2] != host
        if is_foreign and str(origin or b"", "latin-1") not in self._origins:
            raise ApiError(403, "foreign_origin", "With no keys, other origins are refused.")
        return self._local


@functools.lru_cache(maxsize=16)  # a client sends the same names every time
def _proxy_header(names: tuple[bytes, ...]) -> str | None:
    found = (name for name in names if name.startswith(_PROXY_HEADERS))
    return next((name[:40].decode("latin-1") for name in found), None)


def _secret(headers: dict[bytes, bytes]) -> bytes:
    given = headers.get(b"authorization", b"")
    return given[7:].strip() if given[:7].lower() == b"bearer " else headers.get(b"x-api-key", b"")


def _hostname(host: bytes) -> str:
    try:
        return urlsplit(f"//{host.decode()}").hostname or ""
    except ValueError:
        return ""

"""Who is calling. With no keys, that is the machine's own user and nobody else."""

import asyncio
import functools
import time
from datetime import UTC, datetime
from urllib.parse import urlsplit

from respgate.codec import engine
from respgate.config import Config, Grant, is_loopback
from respgate.config_file import secret_from
from respgate.errors import ApiError, Unavailable
from respgate.gateway.access.quota import Quota
from respgate.model_names import allows
from respgate.store.keys import digest_of
from respgate.store.store import Store
from respgate.store.teams import Team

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
    """The name that owns what a key stores, and what it and its team may do."""

    def __init__(
        self, name: str, grant: Grant, store: Store, team_quota: Quota | None = None
    ) -> None:
        self.name = name
        self.grant = grant
        self.team = grant.team
        self.team_quota = team_quota  # a key in the file may name a team that does not exist
        self.sealer = engine.make_sealer(store.secrets.sealing_keys(name))
        quotas = [Quota(name, grant, "key"), *([team_quota] if team_quota else [])]
        self.quotas = [quota for quota in quotas if quota.is_limited]
        self.has_budget = any(quota.has_budget for quota in quotas)
        streams = (quota.allowance.open_streams for quota in quotas)
        self.open_streams = min(filter(None, streams), default=None)
        self._model_lists = [q.allowance.models for q in quotas if q.allowance.models is not None]

    @property
    def named_models(self) -> list[str]:
        """The names and patterns in the key's and the team's `models`."""
        return [name for names in self._model_lists for name in names]

    def may_use(self, model: str) -> bool:
        """Whether both the key and its team are allowed this model."""
        return not self._model_lists or all(allows(names, model) for names in self._model_lists)


class Authenticator:
    """Maps a request's key to its caller. Once a key is required, one always is."""

    def __init__(self, config: Config, store: Store) -> None:
        self._store = store
        self._callers: dict[str, Caller] = {}  # by their secrets' digests
        self._stored: dict[str, tuple[str, Grant]] = {}
        self._teams: dict[str, Quota] = {}
        self._version: tuple[int, ...] | None = None  # of those two, once they have been read
        self._local = Caller(NO_KEY, Grant(admin=True), store)
        self._local_host = b""  # the last Host that passed; not parsing it again saves 5 µs
        self._next_refresh: asyncio.Task[None] | None = None
        self._loading = asyncio.Lock()
        self._loaded_at = 0.0
        self._outage = "it has not been read yet"  # why the keys may be out of date
        self._requires_key = not is_loopback(config.server.host)
        self.configure(config)

    def configure(self, config: Config) -> None:
        """Replaces the keys that come from the configuration file."""
        self._origins = config.server.cors_origins
        self._configured: dict[str, tuple[str, Grant]] = {
            digest_of(secret_from(key.key_env, f"keys.{name}.key_env").encode()): (name, key)
            for name, key in config.keys.items()
        }
        self._requires_key |= bool(config.keys)
        self._update_callers()

    def _update_callers(self) -> None:
        """Keeps those that have not changed. A team's members wait until teams have been read."""
        callers = {}
        for digest, (name, grant) in (self._stored | self._configured).items():
            old, team = self._callers.get(digest), self._teams.get(grant.team or "")
            if old and (old.name, old.grant, old.team_quota) == (name, grant, team):
                callers[digest] = old
            elif self._version or not grant.team:
                callers[digest] = Caller(name, grant, self._store, team)
        self._callers = callers

    @property
    def has_several_keys(self) -> bool:
        """Whether a caller has neighbours to leave room for."""
        return len(self._callers) > 1

    @property
    def has_loaded(self) -> bool:
        """Whether the stored keys have ever been read."""
        return self._version is not None

    def require_key(self) -> None:
        """For a worker that replaces one which had keys."""
        self._requires_key = True

    def refresh(self) -> asyncio.Future[None]:
        """As `load`, but callers share the next read, so wrong keys cannot flood the database."""
        self._next_refresh = self._next_refresh or asyncio.create_task(self._load_soon())
        return asyncio.shield(self._next_refresh)

    async def _load_soon(self) -> None:
        await asyncio.sleep(self._loaded_at + _REFRESH_GAP - time.monotonic())
        async with self._loading:
            self._next_refresh = None  # a read that has begun may miss a later caller's new key
            await self._load()

    async def load(self) -> None:
        """Takes in every change to keys and teams so far, unless the database is down."""
        async with self._loading:
            await self._load()

    async def _load(self) -> None:
        self._loaded_at = time.monotonic()
        try:
            version = await self._store.keys.version()
            if version != self._version:
                keys, teams = await self._store.keys.all(), await self._store.teams.all()
                if await self._store.inherit_secrets():  # each caller's sealer must have them
                    self._callers, self._local = {}, Caller(NO_KEY, self._local.grant, self._store)
                self._stored = {k.digest: (k.name, k.grant) for k in keys if k.revoked_at is None}
                self._teams = {name: self._quota_of(team) for name, team in teams.items()}
                self._requires_key |= bool(keys)
                self._version = version
                self._update_callers()
        except Unavailable as error:
            self._outage = error.cause
        else:
            self._outage = ""

    def _quota_of(self, team: Team) -> Quota:
        old = self._teams.get(team.name)
        if old and old.allowance == team.allowance:
            return old
        return Quota(team.name, team.allowance, "team")

    def known(self, headers: dict[bytes, bytes], peer: str, http_version: str) -> Caller | None:
        """None means that `identify` must look further."""
        if self._requires_key:
            caller = self._callers.get(digest_of(_secret(headers)))
            expiry = caller and caller.grant.expires_at
            return None if expiry and expiry <= time.time() else caller
        return self._admit_local(headers, peer, http_version) if self._version else None

    async def identify(self, headers: dict[bytes, bytes], peer: str, http_version: str) -> Caller:
        """Reads the stored keys again and finds the caller, or raises the refusal."""
        if (secret := _secret(headers)) or not self._requires_key:
            await self.refresh()
            if caller := self.known(headers, peer, http_version):
                return caller
            if (caller := self._callers.get(digest_of(secret))) and caller.grant.expires_at:
                moment = datetime.fromtimestamp(caller.grant.expires_at, UTC)
                message = f"The key '{caller.name}' expired on {moment:%Y-%m-%d at %H:%M:%S} UTC."
                raise ApiError(401, "expired_api_key", message)
            if self._outage:
                raise Unavailable("key store", self._outage)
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
        if is_cross_origin(headers) and str(headers[b"origin"], "latin-1") not in self._origins:
            raise ApiError(403, "foreign_origin", "With no keys, other origins are refused.")
        return self._local


def is_cross_origin(headers: dict[bytes, bytes]) -> bool:
    """Whether a web page sent the request, other than the gateway's own console."""
    origin = headers.get(b"origin")
    return origin is not None and origin.partition(b"://")[2] != headers.get(b"host")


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

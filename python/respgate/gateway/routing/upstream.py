"""An upstream: its pool, its credentials, and what its /models says about it."""

import asyncio
import logging
import re
import time
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import orjson
from msgspec.structs import replace

from respgate import config, profiles
from respgate.config_file import secret_from
from respgate.gateway.routing import vertex
from respgate.gateway.routing.credentials import TokenPool
from respgate.gateway.routing.failures import Failure, from_reply, from_transport
from respgate.protocols import PROTOCOLS
from respgate.upstream.connection import RequestHead
from respgate.upstream.pool import Pool

_LISTING_SECONDS = 3
_LISTING_BYTES = 16 << 20
_LISTING_LIFE = 300
_LISTING_RETRY = 10
_LONGEST_NAME = 512
_WINDOW_FIELDS = (
    "context_window",
    "context_length",
    "max_model_len",
    "max_context_length",
    "max_input_tokens",
)


def _count(value: Any) -> int | None:
    return value if type(value) is int and 0 < value < 2**32 else None


def _models_in(body: bytes) -> dict[str, dict[str, Any]] | None:
    """A model list's entries by id, or None if the body is something else."""
    try:
        found = orjson.loads(body)
        if isinstance(found, dict) and "data" not in found:
            return {} if isinstance(found["models"], list) else None  # a provider's own format
        # Together sends a bare array, and Ollama a null when it has no models.
        entries = found if isinstance(found, list) else found["data"] or []
        return {str(entry["id"]): entry for entry in entries}
    except (ValueError, KeyError, TypeError):
        return None


def similar_urls(base_url: str) -> list[str]:
    """What a mistaken base URL may have been meant as, on the same origin."""
    url = urlsplit(base_url)
    stem = re.sub(r"(/v1)+$", "", url.path)
    paths = dict.fromkeys((f"{stem}/v1", "/v1", "/api/v1", "/openai/v1"))
    return [url._replace(path=path).geturl() for path in paths if path != url.path]


class Probe(NamedTuple):
    """When a request for the model list ended, and how."""

    at: float
    failure: Failure | None


class Upstream:
    """One model server. It asks for the server's model list, and asks again now and then."""

    def __init__(self, name: str, settings: config.UpstreamSettings) -> None:
        self.name = name
        self.settings = settings
        self.traits = PROTOCOLS[settings.protocol]
        self._known_profile = settings.profile or profiles.by_host(
            urlsplit(settings.base_url).hostname or ""
        )
        self.endpoint = profiles.endpoint(self._known_profile, settings.protocol)
        key = (
            secret_from(settings.api_key_env, f"upstreams.{name}.api_key_env")
            if settings.api_key_env
            else ""
        )
        extra = {header.lower(): value for header, value in settings.headers.items()}
        headers = self.traits.headers | self._key_headers(key) | extra
        self._tokens = (
            TokenPool(settings, headers, self._known_profile) if settings.credentials else None
        )
        self.pool = self._tokens or Pool(settings, headers)
        self._set_version = {name: extra[name] for name in extra if name == "anthropic-version"}
        if self.endpoint.raw_predict:  # `vertex.model_head` puts each request's model in
            path = vertex.count_path(settings.base_url)
            self.traits = replace(self.traits, path=path, count_path=path)
        self.head = self.pool.head("POST", self.traits.path)
        # Short values, such as a version number, would blot out innocent text.
        others = [
            value for value in (*extra.values(), *settings.query.values()) if len(value) >= 12
        ]
        self._secrets = [key, *others] if len(key) >= 4 else others
        self.listing: dict[str, dict[str, Any]] = {}
        self._owners_profile = ""
        self.revision = 0  # of the listing; routes rebuild their dialect when it changes
        self.was_reached = False
        self.failure: Failure | None = None
        self.probe: Probe | None = None  # the latest that has ended
        self._discovery: asyncio.Task[None] | None = None
        self._due = 0.0
        self.has_listing = False
        self.listing_fault = ""  # what /models answered, if it was a success but no model list
        self._url_review: asyncio.Task[bool] | None = None

    def _key_headers(self, key: str) -> dict[str, str]:
        # An unknown server of the Messages protocol may take only a bearer token, so it gets both.
        only = self.endpoint.key_header
        names = [only] if only else filter(None, (self.traits.key_header, "authorization"))
        return {name: f"Bearer {key}" if name == "authorization" else key for name in names if key}

    @property
    def secrets(self) -> list[str]:
        """What its errors must not repeat."""
        return [*self._secrets, *(self._tokens.source.recent if self._tokens else ())]

    def head_with(self, passed: dict[str, str]) -> RequestHead:
        """With a client's headers. Its betas join the configured ones, but not its version."""
        if not passed:
            return self.head
        ours = dict(self.head.headers).get("anthropic-beta")
        if ours and "anthropic-beta" in passed:
            passed = passed | {"anthropic-beta": f"{ours},{passed['anthropic-beta']}"}
        return self.pool.head("POST", self.traits.path, passed | self._set_version)

    @property
    def profile(self) -> str:
        """The provider: as configured, else by host, else by the owners of its models."""
        return self._known_profile or self._owners_profile or "generic"

    def context_window(self, model: str) -> int | None:
        """From the model list, under whichever name this server gives it."""
        entry = self.listing.get(model, {})
        meta = entry.get("meta")
        served = meta.get("n_ctx") if isinstance(meta, dict) else None
        return next(filter(None, map(_count, (served, *map(entry.get, _WINDOW_FIELDS)))), None)

    def base_model(self, model: str) -> str:
        """The name whose rules apply: for an alias, the model that the list says is behind it."""
        root = self.listing.get(model, {}).get("root")  # as vLLM lists --served-model-name
        is_alias = isinstance(root, str) and not profiles.is_known(model)
        return str(root)[-_LONGEST_NAME:] if is_alias else model

    def quirk_names(self, base_model: str) -> list[str]:
        """A model's quirks on this upstream."""
        return profiles.quirk_names(self.settings.protocol, self.profile, base_model)

    def output_limit(self, model: str) -> int | None:
        """The most that the model can write, if the model list says."""
        return _count(self.listing.get(model, {}).get("max_tokens"))

    def discover(self) -> asyncio.Future[None]:
        """Fetches the model list. Callers share one request; a failure goes in `failure`."""
        self._discovery = self._discovery or asyncio.create_task(self._list())
        return asyncio.shield(self._discovery)

    def tick(self) -> None:
        """Once a second: closes idle connections, and renews a token or model list that is due."""
        self.pool.trim()
        if self._tokens:
            self._tokens.source.renew_if_due()
        if time.monotonic() >= self._due:
            self.discover()
        else:
            self._review_url()

    def _review_url(self) -> None:
        if self._is_unlisted and not (self._url_review or self.endpoint.may_lack_list):
            self._url_review = asyncio.create_task(self._warn_of_wrong_url())

    async def has_wrong_url(self) -> bool:
        """Whether it lists its models under another base URL than the configured one."""
        self._review_url()
        review = None if self.has_listing else self._url_review
        return await asyncio.shield(review) if review else False

    @property
    def _is_unlisted(self) -> bool:
        return self.was_reached and not (self.has_listing or self.failure or self._discovery)

    def at(self, base_url: str) -> "Upstream":
        """The same upstream under another base URL. The caller closes its pool."""
        return Upstream(self.name, replace(self.settings, base_url=base_url))

    async def find_listing(self) -> str | None:
        """A similar base URL that does list models."""
        for url in similar_urls(self.settings.base_url):
            other = self.at(url)
            await other.discover()
            other.pool.close()
            if other.has_listing:
                return url
        return None

    async def _warn_of_wrong_url(self) -> bool:
        url = await self.find_listing()
        if url or self.listing_fault:
            logging.getLogger("respgate").warning(
                "upstreams.%s.base_url looks wrong: %s. Run 'respgate check'",
                self.name,
                f"models are listed under {url}" if url else self.listing_fault,
            )
        return bool(url)

    async def _list(self) -> None:
        self.failure, self.listing_fault = None, ""
        try:
            if self._tokens:  # the first may take longer than the list is given
                await self._tokens.token()
            async with asyncio.timeout(_LISTING_SECONDS):
                status, body = await self.pool.fetch(
                    self.pool.head("GET", "/models"), b"", _LISTING_BYTES
                )
        except OSError as error:
            self.failure = from_transport(error, self.name)
            # A refusal is quick, so the next request may ask again; a time-out it must not repeat.
            self.was_reached |= isinstance(error, TimeoutError)
        else:
            self.was_reached = True
            if status == 200:
                self._adopt(body)
            elif status not in (404, 405) and (status >= 500 or not self.endpoint.may_lack_list):
                self.failure = from_reply(status, body, self.secrets)
        self.probe = Probe(time.time(), self.failure)
        is_temporary = self.failure and self.failure.is_retryable
        self._discovery, self._due = (
            None,
            time.monotonic() + (_LISTING_RETRY if is_temporary else _LISTING_LIFE),
        )

    def _adopt(self, body: bytes) -> None:
        listing = _models_in(body)
        if listing is None and self.endpoint.may_lack_list:
            return
        if listing is None:
            is_page = body.lstrip().startswith(b"<")
            self.listing_fault = f"/models is {'an HTML page' if is_page else 'not a model list'}"
            return
        self.has_listing = True
        if listing != self.listing:
            self.listing = listing
            owners = {str(entry.get("owned_by")) for entry in listing.values()}
            self._owners_profile = profiles.by_owners(owners)
            self.revision += 1

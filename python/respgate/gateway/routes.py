"""Public model names, the routes behind each, and the order in which a request tries them."""

import asyncio
import functools
import hashlib
import math
import time
from collections.abc import Callable

from respgate import config, profiles
from respgate.codec import engine, schemas
from respgate.codec.dialect import Dialect
from respgate.errors import ApiError, not_found
from respgate.gateway.access import Caller
from respgate.gateway.pricing import Tariff, listed_price
from respgate.gateway.upstreams import Upstream

_DEFAULT_MAX_TOKENS = 4096
_MAX_COOLDOWN = 60
_MAX_NAME = 256
_HIGHEST_PRICE = config.Price(input=10, output=50)  # about that of the dearest common models


class Route:
    def __init__(
        self, name: str, model: config.Model, settings: config.Route, upstream: Upstream
    ) -> None:
        self.name = name
        self.model = settings.model or name
        self.upstream = upstream
        self.weight = settings.weight
        self._price = settings.price or model.price
        self.failures = 0
        self.cooling_until = 0.0
        self.revision = -1
        self._model = model
        self._overrides = upstream.settings.quirks | settings.quirks
        self._identity = f"{upstream.name}/{self.model}"

    @property
    def context_window(self) -> int | None:
        return self._model.context_window or self.upstream.context_window(self.model)

    async def prepare(self) -> None:
        """Due whenever `revision` is not the upstream's."""
        upstream = self.upstream
        if not upstream.was_reached:
            await upstream.discover()
        self.build()
        self.revision = upstream.revision if upstream.was_reached else -1

    def build(self) -> None:
        upstream, protocol = self.upstream, self.upstream.settings.protocol
        self.quirk_names = profiles.quirk_names(protocol, upstream.profile, self.model)
        limit = upstream.output_limit(self.model)
        quirks = profiles.resolve(
            self.quirk_names, ({"max_tokens": limit} if limit else {}) | self._overrides
        )
        # Servers refuse an output limit that leaves the prompt no room in a small window.
        is_small = (
            self.context_window or math.inf
        ) <= 2 * _DEFAULT_MAX_TOKENS and protocol == "chat"
        ttls = self._model.cache_ttls
        self.dialect = Dialect(
            protocol=protocol,
            model=self.model,
            public_name=self.name,
            issuer=f"{protocol}:{self._identity}",
            quirks=quirks,
            efforts=profiles.efforts(quirks),
            default_max_tokens=self._model.default_max_output_tokens
            or (None if is_small else _DEFAULT_MAX_TOKENS),
            cache_ttls=tuple(ttls)
            if ttls is not None
            else ("default", "5m", "1h") * (protocol == "messages"),
            body=upstream.settings.body,
        )
        price = self._price
        if not price and profiles.reports_cost(upstream.settings):
            # For holds, and for replies that are cut before their report.
            price = listed_price(upstream.listing.get(self.model, {})) or _HIGHEST_PRICE
        self.tariff = Tariff(price, self.model) if price else None
        self.target = engine.make_target(self.dialect, schemas.repairer(quirks.schemas))

    def rank(self, affinity: bytes) -> float:
        """Weighted rendezvous hashing: losing a route moves only that route's conversations."""
        digest = hashlib.blake2b(self._identity.encode() + affinity, digest_size=6).digest()
        return self.weight / math.log((int.from_bytes(digest) + 0.5) / 2**48)

    @property
    def is_cooling(self) -> bool:
        return self.cooling_until > time.monotonic()

    def cool(self, base: float, retry_after: float | None) -> None:
        now = time.monotonic()
        if now >= self.cooling_until:  # requests that were already under way count once
            self.failures += 1
            self.cooling_until = now + min(
                retry_after or base * 2 ** min(self.failures - 1, 10), _MAX_COOLDOWN
            )


class Catalog:
    def __init__(self, settings: config.Config) -> None:
        self.upstreams = {
            name: Upstream(name, upstream) for name, upstream in settings.upstreams.items()
        }
        self.models = {
            name: [
                Route(name, model, route, self.upstreams[route.upstream]) for route in model.routes
            ]
            for name, model in settings.models.items()
        }
        self._chains = {name: _chain(name, settings.models) for name in settings.models}
        self._passed_through = functools.lru_cache(maxsize=256)(self._pass_through)

    def _pass_through(self, name: str) -> list[Route]:
        [upstream] = self.upstreams.values()
        route = config.Route(upstream.name)
        return [Route(name, config.Model([route]), route, upstream)]

    def routes_of(self, name: str, caller: Caller) -> list[Route]:
        """A model's own routes. To a key that may not use it, it does not exist."""
        if self.models:
            routes = self.models.get(name)
        else:
            routes = self._passed_through(name) if 0 < len(name) <= _MAX_NAME else None
        if not routes or not caller.may_use(name):
            raise not_found("model", name, "model")
        return routes

    def order(self, name: str, caller: Caller, affinity: Callable[[], str]) -> list[Route]:
        """The model's routes, then its fallbacks'."""
        routes = self.routes_of(name, caller)
        chain = self._chains.get(name, ())
        if len(routes) == 1 and len(chain) <= 1:
            return routes
        opening = affinity().encode()
        return [
            route
            for model in chain
            if caller.may_use(model)
            for route in sorted(self.models[model], key=lambda route: route.rank(opening))
        ]

    async def names(self, caller: Caller) -> list[str]:
        # Passed-through names are listed afresh: the user may just have pulled a model.
        unknown = (u for u in self.upstreams.values() if not (self.models and u.was_reached))
        await asyncio.gather(*(upstream.discover() for upstream in unknown))
        first = next(iter(self.upstreams.values()))
        if not (self.models or first.listing) and first.failure:
            raise ApiError(502, first.failure.code, first.failure.message)
        listed = self.models or [name for name in first.listing if 0 < len(name) <= _MAX_NAME]
        return [name for name in listed if caller.may_use(name)]

    def all_routes(self) -> list[Route]:
        listed = list(next(iter(self.upstreams.values())).listing)[:50]
        groups = self.models.values() or map(self._passed_through, listed)
        return [route for routes in groups for route in routes]

    def close(self) -> None:
        for upstream in self.upstreams.values():
            upstream.pool.close()


def _chain(name: str, models: dict[str, config.Model]) -> list[str]:
    chain = [name]
    for model in chain:
        chain += [
            fallback for fallback in dict.fromkeys(models[model].fallbacks) if fallback not in chain
        ]
    return chain

"""One way to serve a model: an upstream, its name for the model, its quirks and its prices."""

import copy
import hashlib
import math
from typing import Any

from msgspec.structs import replace

from respgate import passes, profiles
from respgate.codec import engine
from respgate.codec.dialect import Dialect
from respgate.config import ModelSettings, Price, RouteSettings
from respgate.gateway.access.pricing import Tariff, listed_price
from respgate.gateway.routing import block_binding
from respgate.gateway.routing.health import RouteHealth
from respgate.gateway.routing.learning import Learned
from respgate.gateway.routing.upstream import Upstream
from respgate.model_names import carried
from respgate.protocols import PROTOCOLS

_DEFAULT_MAX_TOKENS = 4096
_LEAST_ROOM = 2048
_ESTIMATE_MARGIN = 1.25
_HIGHEST_PRICE = Price(input=10, output=50)  # about that of the dearest common models


def upstream_model(name: str, settings: RouteSettings, pattern: str | None) -> str:
    """The upstream's name for the model that a client calls `name`."""
    return (carried(pattern, name, settings.model) if pattern else settings.model) or name


def known_output_limit(
    upstream: Upstream, model: str, quirk_names: list[str], overrides: dict[str, Any]
) -> int | None:
    """As configured, else as the upstream lists it, else as the model's quirks state it."""
    limit: int | None = overrides.get("max_tokens") or upstream.output_limit(model)
    return limit or profiles.stated_output_limit(quirk_names)


class Route:
    """A model on one upstream.

    `dialect`, `target` and `tariff` follow the upstream's model list, so a request first awaits
    `prepare` if the route `is_stale`.
    """

    def __init__(
        self,
        name: str,
        model: ModelSettings,
        settings: RouteSettings,
        upstream: Upstream,
        pattern: str | None = None,
    ) -> None:
        self.name = name  # the public one
        self.model = upstream_model(name, settings, pattern)
        self.is_open = bool(pattern and settings.is_open)  # the client chooses `model`
        self._pattern = pattern  # that matched `name`
        self.upstream = upstream
        self.weight = settings.weight
        self.health = RouteHealth()
        self.learned = Learned(f"{upstream.name}/{self.model}")
        self._has_returned_reasoning = False
        self._model = model
        self._base_model = settings.base_model
        self._price = settings.price or model.price
        self._overrides = upstream.settings.quirks | settings.quirks
        self._identity = f"{upstream.name}/{self.model}"
        # Of the model list that it was built from.
        self._revision = upstream.revision if upstream.was_reached else None
        self._build()

    @property
    def context_window(self) -> int | None:
        """As configured, else as the upstream lists it."""
        return self._model.context_window or self.upstream.context_window(self.model)

    @property
    def is_stale(self) -> bool:
        """Whether it has yet to be built from the upstream's current model list."""
        return self._revision != self.upstream.revision

    async def prepare(self) -> None:
        """Rebuilds it, first asking for the model list if the upstream was never reached."""
        upstream = self.upstream
        if not upstream.was_reached:
            await upstream.discover()
        self._build()
        self._revision = upstream.revision if upstream.was_reached else None

    def with_quirks(self, quirks: dict[str, Any]) -> "Route":
        """A copy with these overrides on top of its own."""
        changed = copy.copy(self)
        changed._overrides = self._overrides | quirks
        changed._build()
        return changed

    def _build(self) -> None:
        """From what is known of the upstream now."""
        upstream = self.upstream
        self.base_model = self._base_model or upstream.base_model(self.model)
        self.quirk_names = upstream.quirk_names(self.base_model)
        self.dialect = self._dialect()
        self.target = engine.make_target(self.dialect)
        entry = upstream.listing.get(self.model, {})
        # Clients can invent names, so metrics and usage get only those that the upstream lists.
        self.counted_as = self.name if self.is_open and entry else self._pattern or self.name
        price = self._price or listed_price(entry)
        if not price and profiles.reports_cost(upstream.settings):
            price = _HIGHEST_PRICE  # for holds, and for replies that are cut before their report
        self.tariff = Tariff(price, self.model) if price else None

    def _dialect(self) -> Dialect:
        upstream, model = self.upstream, self._model
        limit = upstream.output_limit(self.model)
        listed = {"max_tokens": limit} if limit else {}
        quirks = profiles.resolve(self.quirk_names, listed | self._overrides)
        quirks = replace(quirks, passes=passes.effective(quirks, upstream.settings.body))
        efforts = profiles.efforts(quirks, upstream.settings.protocol)
        if quirks.takes_tools == "without_thinking" and efforts["none"].thinks:
            quirks = replace(quirks, takes_tools="no")
        if block_binding.applies(quirks):
            efforts = {name: block_binding.in_effort(effort) for name, effort in efforts.items()}
        # Servers refuse an output limit that leaves the prompt no room in a small window.
        is_small = (self.context_window or math.inf) <= 2 * _DEFAULT_MAX_TOKENS
        omits_limit = is_small and not upstream.traits.requires_output_limit
        default_limit = None if omits_limit else _DEFAULT_MAX_TOKENS
        is_marked = quirks.cache_control and not upstream.traits.is_native
        offered = (PROTOCOLS["messages"] if is_marked else upstream.traits).cache_ttls
        ttls = offered if model.cache_ttls is None else tuple(model.cache_ttls)
        return Dialect(
            protocol=upstream.settings.protocol,
            traits=upstream.traits,
            model=self.model,
            public_name=self.name,
            issuer=f"{upstream.settings.protocol}:{self._identity}",
            quirks=quirks,
            efforts=efforts,
            default_max_tokens=model.default_max_output_tokens or default_limit,
            cache_ttls=ttls,
            body=upstream.settings.body,
        )

    @property
    def max_output_tokens(self) -> int | None:
        """The model's own limit, if it is known and not merely assumed."""
        return known_output_limit(self.upstream, self.model, self.quirk_names, self._overrides)

    def output_limit(self, asked: int, input_tokens: int) -> int:
        """For clients that ask for Claude's limits on any model: what this one would not refuse."""
        asked = min(asked, self.max_output_tokens or asked)
        if window := self.context_window:
            room = window - int(input_tokens * _ESTIMATE_MARGIN)
            asked = min(asked, max(room, window // 8, _LEAST_ROOM))
        return asked

    def output_room(self, input_tokens: int) -> int | None:
        """What the window leaves, where a limit must be sent and the model's own is unknown."""
        window = self.upstream.traits.requires_output_limit and self.context_window
        if not window or self.max_output_tokens:
            return None
        return max(window - int(input_tokens * _ESTIMATE_MARGIN), window // 16, 1)

    @property
    def takes_cache_breakpoints(self) -> bool:
        """Whether a client's cache markers become `prompt_cache_breakpoint`."""
        dialect = self.dialect
        if dialect.traits.is_native:
            return dialect.quirks.cache_breakpoints or bool(dialect.cache_ttls)
        return dialect.quirks.cache_breakpoints and dialect.protocol == "chat"

    @property
    def returns_reasoning(self) -> bool:
        """Of a Chat route: whether it may want reasoning back with a call."""
        quirks = self.dialect.quirks
        is_known = quirks.missing_signature or quirks.reasoning_required or quirks.thinks_by_default
        return bool(is_known or quirks.thinking == "openrouter" or self._has_returned_reasoning)

    def note_reasoning(self) -> None:
        """It has sent reasoning that must go back, whatever its profile says."""
        self._has_returned_reasoning = True

    def rank(self, affinity: bytes) -> float:
        """Weighted rendezvous hashing: losing a route moves only that route's conversations."""
        digest = hashlib.blake2b(self._identity.encode() + affinity, digest_size=6).digest()
        return self.weight / math.log((int.from_bytes(digest) + 0.5) / 2**48)

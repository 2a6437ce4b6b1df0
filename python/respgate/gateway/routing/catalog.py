"""Public model names, the routes behind each, and the order in which a request tries them."""

import asyncio
import difflib
import heapq
import re
from collections import defaultdict
from collections.abc import Callable, Iterable

from respgate import config, profiles
from respgate.errors import ApiError, not_found
from respgate.gateway.access.keys import Caller
from respgate.gateway.routing.pattern import Pattern
from respgate.gateway.routing.route import Route, known_output_limit, upstream_model
from respgate.gateway.routing.upstream import Upstream
from respgate.model_names import MAX_NAME, carried, longest_match

_MAX_SUGGESTED = 5
_MAX_COMPARED = 20
_MAX_UNLISTED = 32  # names whose routes are kept, for each key
_MAX_IN_CONSOLE = 50
_SHORT_LISTING = 100

Limits = tuple[int | None, int | None]


class Catalog:
    """The models and upstreams of one configuration. A reload makes a new one."""

    def __init__(self, settings: config.Config) -> None:
        self.upstreams = {
            name: Upstream(name, upstream) for name, upstream in settings.upstreams.items()
        }
        self._settings = settings.served_models
        self.models = {
            name: [
                Route(name, model, route, self.upstreams[route.upstream]) for route in model.routes
            ]
            for name, model in self._settings.items()
            if "*" not in name
        }
        self.patterns = {
            name: Pattern(name, model, self.upstreams)
            for name, model in self._settings.items()
            if "*" in name
        }
        self._models_to_try = {name: self._with_fallbacks(name) for name in self.models}
        # Patterns' routes are built on first use. All keys share those of listed names. A key can
        # invent others, so it keeps its own latest few.
        self._listed_routes: dict[str, list[Route]] = {}
        self._unlisted_routes: defaultdict[str, dict[str, list[Route]]] = defaultdict(dict)
        self._revisions: list[int] = []  # of the model lists that `_listed` was made from
        self._listed: dict[str, Limits | None] = {}

    def routes_of(self, name: str, caller: Caller) -> list[Route]:
        """A model's own routes. To a key that may not use it, it does not exist."""
        routes = caller.may_use(name) and (self.models.get(name) or self._matched(name, caller))
        if not routes:
            raise not_found("model", name, "model", self.hint(name, caller))
        return routes

    def _matched(self, name: str, caller: Caller) -> list[Route] | None:
        """The routes of a name that only a pattern can serve."""
        if routes := self._listed_routes.get(name):
            return routes
        own = self._unlisted_routes[caller.name]
        if not (routes := own.pop(name, None)):
            if not (pattern := self._pattern_of(name)):
                return None
            routes = self.patterns[pattern].routes_for(name)
        if any(route.is_open and route.model in route.upstream.listing for route in routes):
            self._listed_routes[name] = routes
        else:
            own[name] = routes
            if len(own) > _MAX_UNLISTED:
                del own[next(iter(own))]
        return routes

    def _pattern_of(self, name: str) -> str | None:
        return None if name in self.models else longest_match(self.patterns, name)

    def hint(self, name: str, caller: Caller) -> str:
        """What to ask for in place of a wrong name. It tells only of the caller's own models."""
        known = self._known_names(caller)
        if name in known:
            return ""
        shown = [*dict.fromkeys(_nearest(name[:MAX_NAME], known) + known)][:_MAX_SUGGESTED]
        more = "; /v1/models lists the rest" if len(known) > len(shown) else ""
        sentences = [f"Try one of: {', '.join(shown)}{more}."] if shown else []
        if name.startswith("claude-"):
            sentences.append("To set up Claude Code for another model, run 'respgate claude'.")
        return " ".join(sentences)

    def order(self, name: str, caller: Caller, affinity: Callable[[], str]) -> list[Route]:
        """The model's routes, then its fallbacks'."""
        routes = self.routes_of(name, caller)
        names = self._models_to_try.get(name) or self._with_fallbacks(name)
        if len(routes) == 1 and len(names) == 1:
            return routes
        conversation = affinity().encode()
        return [
            route
            for model in names
            if caller.may_use(model)
            for route in sorted(self.routes_of(model, caller), key=lambda r: r.rank(conversation))
        ]

    def _with_fallbacks(self, name: str) -> list[str]:
        names = [name]
        # The patterns that led to each name. One that leads back to itself could go on for ever.
        led_by: dict[str, tuple[str, ...]] = {name: ()}
        for model in names:
            entry = self._pattern_of(model) or model
            for template in () if entry in led_by[model] else self._settings[entry].fallbacks:
                fallback = carried(entry, model, template)
                is_served = fallback in self.models or self._pattern_of(fallback)
                if is_served and fallback not in led_by:
                    names.append(fallback)
                    led_by[fallback] = (*led_by[model], entry)
        return names

    async def names(self, caller: Caller) -> list[str]:
        """The models that the caller may use."""
        listing = [route.upstream for p in self.patterns.values() for route in p.open_routes]
        # A short list is fetched afresh: the user may just have pulled a model.
        due = (
            upstream
            for upstream in self.upstreams.values()
            if not upstream.was_reached
            or (upstream in listing and len(upstream.listing) < _SHORT_LISTING)
        )
        await asyncio.gather(*(upstream.discover() for upstream in due))
        failure = next((upstream.failure for upstream in listing if upstream.failure), None)
        if failure and not self._current_list():
            raise ApiError(502, failure.code, failure.message)
        return self._known_names(caller)

    def _current_list(self) -> dict[str, Limits | None]:
        """Every listed name, with its limits once they have been asked for."""
        revisions = [upstream.revision for upstream in self.upstreams.values()]
        if revisions != self._revisions:
            names = (name for entry in self._settings for name in self._names_under(entry))
            self._revisions, self._listed = revisions, dict.fromkeys(names)
        return self._listed

    def _names_under(self, entry: str) -> list[str]:
        """What one of `[models]` adds to the list. A pattern with a fixed model adds itself."""
        if not (pattern := self.patterns.get(entry)):
            return [entry]
        names = pattern.listed_names() if pattern.open_routes else [entry]
        return [name for name in dict.fromkeys(names) if self._pattern_of(name) == entry]

    def _known_names(self, caller: Caller) -> list[str]:
        names = [name for name in self._current_list() if caller.may_use(name)]
        # The key may have just a few of the names that all stand for one fixed model.
        for name in filter(caller.may_use, caller.named_models):
            pattern = self._pattern_of(name)
            if pattern and not self.patterns[pattern].open_routes and name not in names:
                names.append(name)
        return names

    def limits(self, name: str) -> Limits:
        """A model's context window and output limit, where known. It builds no route."""
        listed = self._current_list()
        if found := listed.get(name):
            return found
        pattern = self._pattern_of(name)
        settings = self._settings[pattern or name]
        windows, outputs = [], []
        for route in settings.routes:
            upstream, model = self.upstreams[route.upstream], upstream_model(name, route, pattern)
            quirks = upstream.quirk_names(route.base_model or upstream.base_model(model))
            overrides = upstream.settings.quirks | route.quirks
            windows.append(settings.context_window or upstream.context_window(model))
            outputs.append(known_output_limit(upstream, model, quirks, overrides))
        found = _smallest(windows), _smallest(outputs)
        if name in listed:
            listed[name] = found
        return found

    def efforts(self, name: str) -> list[str]:
        """The reasoning efforts of a model's main route. The others take the nearest."""
        pattern = self._pattern_of(name)
        route = max(self._settings[pattern or name].routes, key=lambda route: route.weight)
        upstream, model = self.upstreams[route.upstream], upstream_model(name, route, pattern)
        named = upstream.quirk_names(route.base_model or upstream.base_model(model))
        quirks = profiles.resolve(named, upstream.settings.quirks | route.quirks)
        return profiles.offered_efforts(quirks, upstream.settings.protocol)

    def all_routes(self) -> list[Route]:
        """For the console: as configured, then some that patterns have served, failing first."""
        groups = *self.models.values(), *(pattern.routes for pattern in self.patterns.values())
        used = (route for routes in self._listed_routes.values() for route in routes)
        shown = heapq.nlargest(_MAX_IN_CONSOLE, used, key=lambda route: route.health.failures)
        return [route for routes in groups for route in routes] + shown

    def close(self) -> None:
        """Closes the upstreams' pools. Open requests run to their end."""
        for upstream in self.upstreams.values():
            upstream.pool.close()


def _smallest(limits: Iterable[int | None]) -> int | None:
    """Of those that are known. A conversation may land on any route, so it must fit them all."""
    return min(filter(None, limits), default=None)


def _nearest(name: str, known: list[str]) -> list[str]:
    """Comparing hundreds of names would stall the loop, so shared words narrow them first."""
    words = re.findall(r"[a-z]+|\d+", name.lower())[:8]
    likely = heapq.nlargest(
        _MAX_COMPARED, known, key=lambda other: sum(map(other.lower().__contains__, words))
    )
    return difflib.get_close_matches(name, likely, _MAX_SUGGESTED)

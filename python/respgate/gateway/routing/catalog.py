"""Public model names, the routes behind each, and the order in which a request tries them."""

import asyncio
import difflib
import functools
from collections.abc import Callable

from respgate import config
from respgate.errors import ApiError, not_found
from respgate.gateway.access.keys import Caller
from respgate.gateway.routing.route import Route
from respgate.gateway.routing.upstream import Upstream

_MAX_NAME = 256
_MAX_SUGGESTED = 5


class Catalog:
    """The models and upstreams of one configuration. A reload makes a new one."""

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
        self._models_to_try = {
            name: _with_fallbacks(name, settings.models) for name in settings.models
        }
        self._passed_through = functools.lru_cache(maxsize=256)(self._pass_through)

    def _pass_through(self, name: str) -> list[Route]:
        [upstream] = self.upstreams.values()
        route = config.RouteSettings(upstream.name)
        return [Route(name, config.ModelSettings([route]), route, upstream)]

    def routes_of(self, name: str, caller: Caller) -> list[Route]:
        """A model's own routes. To a key that may not use it, it does not exist."""
        if self.models:
            routes = self.models.get(name)
        else:
            routes = self._passed_through(name) if 0 < len(name) <= _MAX_NAME else None
        if not routes or not caller.may_use(name):
            raise not_found("model", name, "model", self.hint(name, caller))
        return routes

    def hint(self, name: str, caller: Caller) -> str:
        """What to ask for in place of a wrong name. It tells only of the caller's own models."""
        known = self._known_names(caller)
        if name in known:
            return ""
        nearest = difflib.get_close_matches(name[:_MAX_NAME], known, _MAX_SUGGESTED)
        shown = [*dict.fromkeys(nearest + known)][:_MAX_SUGGESTED]
        more = "; /v1/models lists the rest" if len(known) > len(shown) else ""
        sentences = [f"Try one of: {', '.join(shown)}{more}."] if shown else []
        if name.startswith("claude-"):
            sentences.append("To set up Claude Code for another model, run 'respgate claude'.")
        return " ".join(sentences)

    def order(self, name: str, caller: Caller, affinity: Callable[[], str]) -> list[Route]:
        """The model's routes, then its fallbacks'."""
        routes = self.routes_of(name, caller)
        names = self._models_to_try.get(name, ())
        if len(routes) == 1 and len(names) <= 1:
            return routes
        conversation = affinity().encode()
        return [
            route
            for model in names
            if caller.may_use(model)
            for route in sorted(self.models[model], key=lambda route: route.rank(conversation))
        ]

    async def names(self, caller: Caller) -> list[str]:
        """The models that the caller may use."""
        # Passed-through names are listed afresh: the user may just have pulled a model.
        unknown = (u for u in self.upstreams.values() if not (self.models and u.was_reached))
        await asyncio.gather(*(upstream.discover() for upstream in unknown))
        first = next(iter(self.upstreams.values()))
        if not (self.models or first.listing) and first.failure:
            raise ApiError(502, first.failure.code, first.failure.message)
        return self._known_names(caller)

    def _known_names(self, caller: Caller) -> list[str]:
        first = next(iter(self.upstreams.values()))
        listed = self.models or [name for name in first.listing if 0 < len(name) <= _MAX_NAME]
        return [name for name in listed if caller.may_use(name)]

    def all_routes(self) -> list[Route]:
        """For the console. Where names pass through, those of the first 50 listed models."""
        listed = list(next(iter(self.upstreams.values())).listing)[:50]
        groups = self.models.values() or map(self._passed_through, listed)
        return [route for routes in groups for route in routes]

    def close(self) -> None:
        """Closes the upstreams' pools. Open requests run to their end."""
        for upstream in self.upstreams.values():
            upstream.pool.close()


def _with_fallbacks(name: str, models: dict[str, config.ModelSettings]) -> list[str]:
    names = [name]
    for model in names:
        names += [
            fallback for fallback in dict.fromkeys(models[model].fallbacks) if fallback not in names
        ]
    return names

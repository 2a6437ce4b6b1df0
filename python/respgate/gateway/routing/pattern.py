"""A model whose name has a `*`: the names that it lists, and the routes for a name it matches."""

from respgate.config import ModelSettings
from respgate.gateway.routing.health import MatchedHealth
from respgate.gateway.routing.route import Route
from respgate.gateway.routing.upstream import Upstream
from respgate.model_names import carried, matched


class Pattern:
    """Owns what all the names that match it share: the health of each of its routes."""

    def __init__(self, name: str, settings: ModelSettings, upstreams: dict[str, Upstream]) -> None:
        self.name = name
        self._settings = settings
        # As configured, with the `*` still in their names.
        self.routes = [
            Route(name, settings, route, upstreams[route.upstream], name)
            for route in settings.routes
        ]
        self.open_routes = [route for route in self.routes if route.is_open]

    def routes_for(self, name: str) -> list[Route]:
        """Builds them, which costs about as much as a small request."""
        routes = []
        for settings, shared in zip(self._settings.routes, self.routes, strict=True):
            route = Route(name, self._settings, settings, shared.upstream, self.name)
            route.health = MatchedHealth(shared.health) if route.is_open else shared.health
            routes.append(route)
        return routes

    def listed_names(self) -> list[str]:
        """Its upstreams' models, under their public names."""
        return [
            carried(route.model, model, self.name)
            for route in self.open_routes
            for model in route.upstream.listing
            if matched(route.model, model)
        ]

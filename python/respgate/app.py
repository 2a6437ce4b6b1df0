"""The ASGI application: the table of routes, and the gateway behind it."""

import contextlib
import functools
import os
from collections.abc import AsyncIterator, Callable

from starlette import routing
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from respgate.api import (
    background,
    console,
    conversations,
    embeddings,
    files,
    keys,
    messages_and_chat,
    models,
    operations,
    responses,
    routes,
    traces,
    usage,
)
from respgate.api.endpoint import Endpoint, admitted
from respgate.api.hints import refuse_path
from respgate.api.websocket import ResponsesSocket
from respgate.config import Config
from respgate.config_file import Source
from respgate.gateway.gateway import Gateway


def _routes() -> list[routing.BaseRoute]:
    table = (
        ("POST", "/v1/responses", Endpoint(responses.create, protocol="responses")),
        ("POST", "/v1/chat/completions", Endpoint(messages_and_chat.create, protocol="chat")),
        ("POST", "/v1/messages", Endpoint(messages_and_chat.create, protocol="messages")),
        (
            "POST",
            "/v1/messages/count_tokens",
            Endpoint(messages_and_chat.count_tokens, protocol="messages"),
        ),
        ("POST", "/v1/responses/compact", Endpoint(responses.compact, protocol="responses")),
        (
            "POST",
            "/v1/responses/input_tokens",
            Endpoint(responses.count_tokens, protocol="responses"),
        ),
        ("POST", "/v1/embeddings", Endpoint(embeddings.create, protocol="responses")),
        ("GET", "/v1/responses/{id}", Endpoint(admitted(responses.retrieve))),
        ("DELETE", "/v1/responses/{id}", Endpoint(responses.delete)),
        ("GET", "/v1/responses/{id}/input_items", Endpoint(admitted(responses.input_items))),
        ("POST", "/v1/responses/{id}/cancel", Endpoint(admitted(background.cancel))),
        *conversations.ENDPOINTS,
        ("GET", "/v1/models", Endpoint(models.index, quiet=True)),
        ("GET", "/v1/models/{id:path}", Endpoint(models.retrieve, quiet=True)),
        ("POST", "/v1/files", Endpoint(admitted(files.create, has_body=True))),
        ("GET", "/v1/files", Endpoint(admitted(files.index))),
        ("GET", "/v1/files/{id}", Endpoint(files.retrieve)),
        ("DELETE", "/v1/files/{id}", Endpoint(files.delete)),
        ("GET", "/v1/files/{id}/content", Endpoint(admitted(files.content))),
        ("GET", "/files/{id}/{expiry}/{signature}", Endpoint(files.signed_content, "anyone")),
        ("GET", "/v1/traces", Endpoint(admitted(traces.index), quiet=True)),
        ("GET", "/v1/traces/{id}", Endpoint(traces.retrieve, quiet=True)),
        ("GET", "/v1/usage", Endpoint(admitted(usage.index, is_free=True), quiet=True)),
        *keys.ENDPOINTS,
        ("GET", "/healthz", Endpoint(operations.health, "anyone", quiet=True)),
        ("GET", "/readyz", Endpoint(operations.readiness, "anyone", quiet=True)),
        ("GET", "/metrics", Endpoint(operations.metrics, "anyone", quiet=True)),
        ("GET", "/console", Endpoint(console.asset, "anyone", quiet=True)),
        ("GET", "/console/routes", Endpoint(routes.index, "admin", quiet=True)),
        ("GET", "/console/overview", Endpoint(console.overview, "admin", quiet=True)),
        ("GET", "/console/session", Endpoint(console.session, quiet=True)),
        ("GET", "/console/{name:path}", Endpoint(console.asset, "anyone", quiet=True)),
    )
    http = [routing.Route(path, endpoint, methods=[method]) for method, path, endpoint in table]
    return [*http, routing.WebSocketRoute("/v1/responses", ResponsesSocket())]


class App(Starlette):
    """The gateway as a Starlette app, to serve or to mount."""

    def __init__(self, config: Config, on_start: Callable[["App"], None] | None = None) -> None:
        super().__init__(routes=_routes(), lifespan=App._lifespan)
        self.router.redirect_slashes = False
        self.config = config
        self._on_start = on_start

    @functools.cached_property
    def gateway(self) -> Gateway:
        """Made on first use, since a mounted app gets no lifespan events."""
        gateway = Gateway(self.config)
        gateway.start()
        return gateway

    @contextlib.asynccontextmanager
    async def _lifespan(self) -> AsyncIterator[None]:
        gateway = self.gateway
        if self.config.storage.database_url_env:
            await gateway.load_keys()
        if self._on_start:
            self._on_start(self)
        yield
        await gateway.close()
        del self.gateway

    def build_middleware_stack(self) -> ASGIApp:
        """Endpoints answer their own errors, so Starlette's two wrappers of `send` are left out."""
        if not self.config.server.cors_origins:
            return self._route
        exposed = (
            "x-gateway-trace-id",
            "x-gateway-dropped",
            "retry-after",
            "x-should-retry",
            "request-id",
        )
        return CORSMiddleware(
            self._route, self.config.server.cors_origins, ["*"], ["*"], expose_headers=exposed
        )

    async def _route(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await self.router.app(scope, receive, send)
        except HTTPException as error:
            await Endpoint(functools.partial(refuse_path, error.status_code), "anyone")(
                scope, receive, send
            )


def create_app(path: str | os.PathLike[str] | None = None) -> App:
    """The gateway for a configuration file: by default $RESPGATE_CONFIG, else respgate.toml."""
    return App(Source(os.fspath(path or os.environ.get("RESPGATE_CONFIG", "respgate.toml"))).load())

import functools
import os

import pytest

from tests.support.codec import ENGINES, Codec
from tests.support.console import browser, new_tab, serve  # noqa: F401
from tests.support.gateway import Gateway, merged, standard_config
from tests.support.search import SearchEngine
from tests.support.services import nodes, postgres, services  # noqa: F401
from tests.support.upstream import Upstream
from tests.support.wire import SHARED


def pytest_addoption(parser):
    parser.addoption(
        "--rewrite-golden",
        action="store_true",
        help="write what the codec does now into the files under tests/golden",
    )


def pytest_configure():
    """Material that was asked for and is missing is an error, not a reason to skip."""
    if os.environ.get("RESPGATE_BUILD") == "rust" and "rust" not in ENGINES:
        raise pytest.UsageError("RESPGATE_BUILD is rust, but the Rust extension is not built")
    if os.environ.get("RESPGATE_SHARED"):
        for name in ("clients", "openresponses", "recorded"):
            if not (SHARED / name).is_dir():
                raise pytest.UsageError(f"RESPGATE_SHARED is set, but {SHARED / name} is missing")


_NEEDS_RUST = [] if "rust" in ENGINES else [pytest.mark.skip("the Rust extension is not built")]


# Python comes first because it is the engine that --rewrite-golden records.
@pytest.fixture(scope="session", params=["python", pytest.param("rust", marks=_NEEDS_RUST)])
def engine(request):
    return request.param


@pytest.fixture
def codec(engine):
    """Makes a Codec from a protocol, a profile and a model's name."""
    return functools.partial(Codec, engine)


@pytest.fixture(scope="session")
def shared_upstream():
    upstream = Upstream()
    yield upstream
    upstream.stop()


@pytest.fixture
def upstream(shared_upstream):
    shared_upstream.reset()
    return shared_upstream


@pytest.fixture
def second_upstream():
    upstream = Upstream()
    yield upstream
    upstream.stop()


def _finish(gateway):
    gateway.kill()
    gateway.http.close()
    assert 'File "' not in gateway.output("stderr"), gateway.output("stderr")


@pytest.fixture(scope="session")
def shared_gateway(engine, shared_upstream, tmp_path_factory):
    gateway = Gateway(
        engine, tmp_path_factory.mktemp("gateway"), standard_config(shared_upstream.url)
    )
    yield gateway.start()
    _finish(gateway)


@pytest.fixture
def gateway(shared_gateway, upstream):
    return shared_gateway


@pytest.fixture(scope="session")
def shared_searxng():
    server = SearchEngine()
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture
def searxng(shared_searxng):
    shared_searxng.reset()
    return shared_searxng


@pytest.fixture(scope="session")
def shared_searcher(engine, shared_upstream, shared_searxng, tmp_path_factory):
    url = shared_upstream.url
    changes = {
        "upstreams": {
            "vllm": {"protocol": "responses", "base_url": url, "profile": "vllm"},
            "gemini": {"protocol": "chat", "base_url": url, "profile": "gemini"},
        },
        "models": {
            "vllm": {"routes": [{"upstream": "vllm", "model": "m"}]},
            "gemini": {"routes": [{"upstream": "gemini", "model": "gemini-3-pro"}]},
            **{
                f"{first}-first": {
                    "routes": [{"upstream": first, "model": "m"}],
                    "fallbacks": [then],
                }
                for first, then in (("chat", "responses"), ("responses", "messages"))
            },
        },
        "keys": {
            "slow": {"key_env": "SLOW", "tokens_per_minute": 5000},
            "poor": {"key_env": "POOR", "monthly_budget": 0.5, "models": ["chat"]},
        },
        "retries": {"cooldown": 0},
        "tools": {"search": shared_searxng.settings | {"price": 0.01}, "max_rounds": 4},
    }
    config, keys = merged(standard_config(url), changes), {"SLOW": "slow", "POOR": "poor"}
    gateway = Gateway(engine, tmp_path_factory.mktemp("gateway"), config, keys)
    yield gateway.start()
    _finish(gateway)


@pytest.fixture
def searcher(shared_searcher, upstream, searxng):
    """A gateway that has a search engine."""
    return shared_searcher


@pytest.fixture
def prepare(engine, upstream, tmp_path_factory):
    """Makes a gateway, not yet started, whose settings differ from the standard ones."""
    made = []

    def make(environment=None, port=None, **changes):
        config = merged(standard_config(upstream.url), changes)
        made.append(Gateway(engine, tmp_path_factory.mktemp("gateway"), config, environment, port))
        return made[-1]

    yield make
    for gateway in made:
        if gateway.process:
            _finish(gateway)


@pytest.fixture
def start(prepare):
    return lambda **changes: prepare(**changes).start()


@pytest.fixture(scope="session")
def shared_mcp_server():
    from tests.support.mcp_server import McpServer  # the SDK is slow to import

    server = McpServer()
    yield server
    server.stop()


@pytest.fixture
def mcp_server(shared_mcp_server):
    return shared_mcp_server.reset()


@pytest.fixture(scope="session")
def mcp_gateway(engine, shared_upstream, shared_mcp_server, shared_searxng, tmp_path_factory):
    """A shared gateway that may contact the MCP server and the search engine."""
    paths = ("mcp", "handshake", "old", "library")
    config = standard_config(shared_upstream.url) | {
        "tools": {
            "mcp_urls": [f"{shared_mcp_server.url}/{path}" for path in paths],
            "search": shared_searxng.settings,
        },
        "traces": {"prompts": True},
    }
    gateway = Gateway(engine, tmp_path_factory.mktemp("gateway"), config)
    yield gateway.start()
    _finish(gateway)

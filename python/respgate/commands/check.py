"""`respgate check`: the configuration, the store and each upstream."""

import asyncio
import re
from urllib.parse import urlsplit

from respgate.codec import ENGINE_NAME
from respgate.config import Config
from respgate.errors import Unavailable
from respgate.gateway.routing.catalog import Catalog
from respgate.gateway.routing.failures import UNKNOWN_OPERATION, from_reply, from_transport
from respgate.gateway.routing.upstream import Upstream, similar_urls
from respgate.model_names import matched
from respgate.server import check_exposure
from respgate.store.store import Store

_PROBE_SECONDS = 5
_PROBE_BYTES = 64 << 10
_VERSIONED = re.compile(r"/v\d")
_NO_SUCH_MODEL = re.compile(rb"model|deployment", re.IGNORECASE)


def printable(text: str) -> str:
    """An upstream's words on one line, with nothing that a terminal would act on."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in " ".join(text.split()))


async def _has_endpoint(upstream: Upstream) -> bool | None:
    """Posts an empty object, which no model can run. None means that the answer does not tell."""
    try:
        async with asyncio.timeout(_PROBE_SECONDS):
            status, body = await upstream.pool.fetch(upstream.head, b"{}", _PROBE_BYTES)
    except OSError:
        return None
    if status == 404 and body.startswith(b"{") and _NO_SUCH_MODEL.search(body):
        return None
    return {400: True, 422: True, 404: False, 405: False}.get(status)


async def _find_endpoint(upstream: Upstream) -> str | None:
    base_url = upstream.settings.base_url
    for url in dict.fromkeys((*similar_urls(base_url), base_url.removesuffix("/v1"))):
        other = upstream.at(url)
        found = await _has_endpoint(other)
        other.pool.close()
        if found:
            return url
    return None


async def _cloud_problem(upstream: Upstream) -> str | None:
    """Without a model list, only the answer to an empty object can show a wrong key or URL."""
    try:
        async with asyncio.timeout(_PROBE_SECONDS):
            status, body = await upstream.pool.fetch(upstream.head, b"{}", _PROBE_BYTES)
    except OSError as error:
        return from_transport(error, upstream.name).message
    if status in (401, 403):
        return from_reply(status, body, upstream.secrets).message
    is_about_model = body.startswith((b"{", b"[")) and _NO_SUCH_MODEL.search(body)
    if UNKNOWN_OPERATION in body or status in (404, 405) and not is_about_model:
        where = f"{upstream.traits.path} is not found under {upstream.settings.base_url}"
        return f"{where}. Check base_url and protocol"
    return None


async def problem_with(upstream: Upstream) -> str | None:
    """Why requests to this upstream would fail, with a better base URL if there is one."""
    await upstream.discover()
    settings = upstream.settings
    if upstream.failure:
        return upstream.failure.message
    if upstream.endpoint.may_lack_list and not upstream.has_listing:
        return await _cloud_problem(upstream)
    # Some servers list models at their root too, but take requests only under /v1.
    if upstream.has_listing and _VERSIONED.search(urlsplit(settings.base_url).path):
        return None
    has_endpoint = not upstream.listing_fault and await _has_endpoint(upstream)
    if has_endpoint or has_endpoint is None and upstream.has_listing:
        return None
    url = await upstream.find_listing()
    if has_endpoint is None and not url:
        return None
    url = url or await _find_endpoint(upstream)
    missing = "/models" if has_endpoint is None else upstream.traits.path
    fault = upstream.listing_fault or f"{missing} is not found"
    advice = f'Try base_url = "{url}"' if url else "Check base_url and protocol"
    return f"{fault} under {settings.base_url}. {advice}"


async def run(config: Config) -> bool:
    """Prints a line for each upstream and route. Returns whether every probe passed."""
    await check_exposure(config)
    print(f"configuration ok, engine={ENGINE_NAME}")
    healthy, store, catalog = True, Store(config), Catalog(config)
    for name, probe in store.probes().items():
        try:
            await probe()
        except Unavailable as error:
            healthy = False
            print(f"{name}: FAILED: {error.message}")
    problems = await asyncio.gather(*map(problem_with, catalog.upstreams.values()))
    for (name, upstream), problem in zip(catalog.upstreams.items(), problems, strict=True):
        healthy &= not problem
        listed = f"{len(upstream.listing)} models listed" if upstream.has_listing else "no /models"
        verdict = f"FAILED: {problem}" if problem else f"ok, profile {upstream.profile}, {listed}"
        print(printable(f"upstream {name}: {verdict}"))
    for routes in (*catalog.models.values(), *(p.routes for p in catalog.patterns.values())):
        for route in routes:
            listing = route.upstream.listing
            note = (
                ", which the upstream does not list"
                if listing and route.model not in listing
                else ""
            )
            if route.is_open and listing:
                fitting = sum(1 for model in listing if matched(route.model, model))
                note = f", which fits {fitting} listed models"
            print(f"model {route.name}: {route.upstream.name}/{route.model}{note}")
    catalog.close()
    await store.close()
    return healthy

"""`respgate check`: the configuration, the store and each upstream."""

import asyncio

from respgate.codec import ENGINE_NAME
from respgate.config import Config
from respgate.errors import Unavailable
from respgate.gateway.routes import Catalog
from respgate.server import check_exposure
from respgate.store.store import Store


async def run(config: Config) -> bool:
    await check_exposure(config)
    print(f"configuration ok, engine={ENGINE_NAME}")
    healthy, store, catalog = True, Store(config), Catalog(config)
    for name, probe in store.probes().items():
        try:
            await probe()
        except Unavailable as error:
            healthy = False
            print(f"{name}: FAILED: {error.message}")
    await asyncio.gather(*(upstream.discover() for upstream in catalog.upstreams.values()))
    for name, upstream in catalog.upstreams.items():
        healthy &= not upstream.failure
        found = f"ok, profile {upstream.profile}, {len(upstream.listing)} models listed"
        verdict = f"FAILED: {upstream.failure.message}" if upstream.failure else found
        print(f"upstream {name}: {verdict}")
    for routes in catalog.models.values():
        for route in routes:
            listing = route.upstream.listing
            note = (
                ", which the upstream does not list"
                if listing and route.model not in listing
                else ""
            )
            print(f"model {route.name}: {route.upstream.name}/{route.model}{note}")
    catalog.close()
    await store.close()
    return healthy

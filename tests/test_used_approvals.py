"""How long an approval, and the record of its use, last."""

import asyncio
import time
from types import SimpleNamespace

from respgate.config import Config
from respgate.gateway.tools.mcp.actions import ApprovedCall
from respgate.gateway.tools.mcp.server import Server
from respgate.ids import new_id
from respgate.store.approvals import VALID_SECONDS
from respgate.store.store import Store


def with_store(folder, steps):
    async def main():
        config = Config({})
        config.server.data_dir = str(folder)
        store = Store(config)
        try:
            await steps(store)
        finally:
            await store.close()

    asyncio.run(main())


def test_a_result_goes_after_an_hour_and_the_record_once_the_approval_is_void(tmp_path):
    async def steps(store):
        approvals, name, now = store.approvals, new_id(), time.time()
        assert await approvals.use("alice", name)
        await approvals.keep_result("alice", name, b"{}")
        await approvals.expire(now + 3000)
        assert await approvals.result(name) == b"{}"
        await approvals.expire(now + VALID_SECONDS)
        assert await approvals.result(name) is None and not await approvals.use("alice", name)
        await approvals.expire(now + 2 * VALID_SECONDS)
        assert await approvals.sizes(None) == {}

    with_store(tmp_path, steps)


def test_the_cap_takes_results_before_records(tmp_path):
    async def steps(store):
        approvals, names = store.approvals, [new_id() for _ in range(3)]
        for name in names:
            await approvals.use("alice", name)
            await approvals.keep_result("alice", name, b"x" * 10_000)
        store.cap.limit = 5000
        await store.cap.sweep()
        assert await approvals.sizes("alice") == {"alice": 600}
        store.cap.limit = 300
        await store.cap.sweep()
        assert await approvals.sizes("alice") == {"alice": 200}

    with_store(tmp_path, steps)


def test_an_old_approval_runs_nothing(tmp_path):
    async def steps(store):
        gateway = SimpleNamespace(store=store, config=Config({}))
        ctx = SimpleNamespace(gateway=gateway, caller=SimpleNamespace(name="alice"))
        asked = new_id(time.time() - VALID_SECONDS - 60)
        request = {"id": f"mcpr_{asked}", "name": "refund", "arguments": "{}"}
        call = ApprovedCall(ctx, SimpleNamespace(server=Server("shop")), request, True)
        assert (await call.run()).item["error"]["code"] == 410

    with_store(tmp_path, steps)

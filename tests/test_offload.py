"""Work on the loop takes turns with its sockets, and work on threads ends with its request."""

import asyncio
import sys
import threading
import time

from respgate.fair_executor import OWNER
from respgate.gateway.offload import offload, offload_if_costly


def test_many_cheap_jobs_let_the_loop_and_other_keys_in_between():
    order = []

    async def job(owner):
        OWNER.set(owner)
        await offload_if_costly(1 << 20, order.append, owner)

    async def main():
        jobs = asyncio.gather(*map(job, "a" * 50 + "b"))
        while not jobs.done():
            order.append("-")
            await asyncio.sleep(0)

    asyncio.run(main())
    done = "".join(order)
    assert done.count("a") == 50 and "aaaaa" not in done
    assert done.replace("-", "").index("b") < 10


def test_cancelling_drops_the_jobs_that_wait_and_outlasts_those_that_run():
    release, ran = threading.Event(), []

    async def main():
        tasks = [asyncio.create_task(offload(lambda: ran.append(release.wait()))) for _ in range(9)]
        await asyncio.sleep(0.2)
        for task in tasks:
            task.cancel()
        await asyncio.sleep(0.05)
        waiting = sum(not task.done() for task in tasks)
        release.set()
        await asyncio.wait(tasks)
        return waiting, all(task.cancelled() for task in tasks)

    assert asyncio.run(main()) == (2, True) and len(ran) == 2


def test_threads_switch_sooner_only_while_work_is_offloaded():
    usual = sys.getswitchinterval()

    def interval_while_working():
        time.sleep(0.05)
        return sys.getswitchinterval()

    assert asyncio.run(offload(interval_while_working)) < usual == sys.getswitchinterval()

"""Threads that keys share, so that one key's backlog does not hold up another's work."""

import contextlib
import functools
import threading
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")

# The key that the current task works for; empty for the gateway's own work.
OWNER = ContextVar("owner", default="")


class _Backlog:
    """One owner's waiting jobs, and how many threads are working through them."""

    def __init__(self) -> None:
        self.jobs: OrderedDict[Future[Any], Callable[[], Any]] = OrderedDict()
        self.threads = 0


class FairExecutor(Executor):
    """Owners take turns, and none has more than half of the threads."""

    def __init__(self, threads: int, name: str) -> None:
        self._pool = ThreadPoolExecutor(threads, name)
        self._share = max(1, threads // 2)
        self._backlogs: dict[str, _Backlog] = {}
        self._lock = threading.Lock()

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        """Queues a job for the current `OWNER`. Cancelling it while it waits frees its input."""
        owner = OWNER.get()
        future: Future[T] = Future()
        with self._lock:
            backlog = self._backlogs.setdefault(owner, _Backlog())
            backlog.jobs[future] = functools.partial(fn, *args, **kwargs)
            if backlog.threads < self._share:
                backlog.threads += 1
                self._pool.submit(self._take_turn, owner, backlog)
        future.add_done_callback(functools.partial(self._forget, backlog))
        return future

    def _forget(self, backlog: _Backlog, future: Future[Any]) -> None:
        with self._lock:
            backlog.jobs.pop(future, None)

    def _take_turn(self, owner: str, backlog: _Backlog) -> None:
        """Runs one job, then goes to the back of the pool's queue."""
        with self._lock:
            job = backlog.jobs.popitem(last=False) if backlog.jobs else None
        if job:
            _run(*job)
            del job  # an error's traceback holds this frame
        with self._lock:
            if backlog.jobs:
                with contextlib.suppress(RuntimeError):  # it has been shut down
                    self._pool.submit(self._take_turn, owner, backlog)
                return
            backlog.threads -= 1
            if not backlog.threads:
                del self._backlogs[owner]

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Jobs that have no thread yet are never run."""
        self._pool.shutdown(wait, cancel_futures=cancel_futures)


def _run(future: Future[T], work: Callable[[], T]) -> None:
    if not future.set_running_or_notify_cancel():
        return
    try:
        future.set_result(work())
    except BaseException as error:
        future.set_exception(error)
        del future, work  # or the error would hold them in a cycle, through this frame

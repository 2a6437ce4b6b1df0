"""One key's backlog leaves threads for the others."""

import contextvars
import threading
import weakref

import pytest

from respgate.fair_executor import OWNER, FairExecutor


@pytest.fixture
def release():
    event = threading.Event()
    yield event
    event.set()


def submit(executor, owner, *job):
    context = contextvars.copy_context()
    context.run(OWNER.set, owner)
    return context.run(executor.submit, *job)


def test_an_owner_gets_half_of_the_threads(release):
    executor = FairExecutor(4, "test")
    backlog = [submit(executor, "busy", release.wait) for _ in range(20)]
    assert submit(executor, "quiet", int, "7").result(10) == 7
    assert sum(job.running() for job in backlog) <= 2
    release.set()
    assert all(job.result(10) for job in backlog)


def test_owners_take_turns(release):
    executor, order = FairExecutor(1, "test"), []
    submit(executor, "first", release.wait)
    jobs = [submit(executor, owner, order.append, owner) for owner in "aaabbc"]
    release.set()
    for job in jobs:
        job.result(10)
    assert "".join(order) == "abcaba"


def test_a_cancelled_job_frees_its_input_and_an_error_reaches_its_caller(release):
    executor, data = FairExecutor(2, "test"), {1}
    submit(executor, "a", release.wait)
    waiting, watched = submit(executor, "a", len, data), weakref.ref(data)
    del data
    assert waiting.cancel() and watched() is None
    release.set()
    with pytest.raises(ValueError, match="invalid literal"):
        submit(executor, "a", int, "x").result(10)

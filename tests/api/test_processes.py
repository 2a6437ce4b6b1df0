"""The supervisor and its workers, when either dies or cannot start."""

import contextlib
import os
import signal
import time

import pytest

from tests.api.test_operations import held_stream
from tests.support.checks import check_stream, text_of
from tests.support.gateway import merged
from tests.support.processes import eventually, group_members, is_listening, running_first
from tests.support.upstream import HANG, Send
from tests.support.wire import chunk, sse

NEW_MODEL = {"models": {"new": {"routes": [{"upstream": "chat"}]}}}
# A worker notes its start, and then dies or waits for as long as a file tells it to.
OBEY_FILES = """
import os, sys, time
if "--multiprocessing-fork" in sys.orig_argv:
    with open("starts", "a") as starts:
        print(time.monotonic(), file=starts)
    if os.path.exists("die"):
        os._exit(7)
    while os.path.exists("wait"):
        time.sleep(0.01)
"""


@pytest.fixture
def gateway(prepare, tmp_path):
    gateway = prepare(environment=running_first(tmp_path, OBEY_FILES)).start()
    yield gateway
    with contextlib.suppress(ProcessLookupError):
        os.killpg(gateway.process.pid, signal.SIGKILL)


def starts(gateway):
    return [float(line) for line in gateway.output("starts").split()]


def kill_worker(gateway):
    """Returns once the next one has been started."""
    [worker], before = gateway.workers, len(starts(gateway))
    os.kill(worker, signal.SIGKILL)
    eventually(lambda: len(starts(gateway)) > before)


def answers(gateway, model="chat"):
    return is_listening(gateway.port) and gateway.post(model=model).status_code == 200


def test_refused_tuning_does_not_stop_the_start(start, tmp_path):
    code = """
import errno, os, resource
def refuse(*arguments):
    raise OSError(errno.ENOSYS, "Function not implemented")
os.sched_setscheduler = resource.setrlimit = refuse
"""
    assert text_of(start(environment=running_first(tmp_path, code)).ask()) == "Hello."


def test_workers_that_keep_dying_are_replaced_ever_more_slowly(gateway):
    (gateway.folder / "die").touch()
    kill_worker(gateway)
    eventually(lambda: len(starts(gateway)) >= 5)
    (gateway.folder / "die").unlink()
    assert starts(gateway)[4] - starts(gateway)[3] >= 1
    eventually(lambda: answers(gateway), 30)
    assert "exited with status 7" in gateway.output("stderr")


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_reload_reaches_a_worker_that_is_starting(gateway, send):
    (gateway.folder / "wait").touch()
    kill_worker(gateway)
    gateway.configure(merged(gateway.config, NEW_MODEL))
    send(gateway.process.pid, signal.SIGHUP)
    eventually(lambda: "was reloaded" in gateway.output("stderr"))
    (gateway.folder / "respgate.toml").write_text("half written")
    (gateway.folder / "wait").unlink()
    eventually(lambda: answers(gateway, "new"), 30)
    assert len(starts(gateway)) == 2


@pytest.mark.parametrize("state", ["wait", "die"])
def test_sigterm_during_a_respawn_is_a_clean_exit(gateway, state):
    (gateway.folder / state).touch()
    kill_worker(gateway)
    gateway.process.terminate()
    (gateway.folder / state).unlink()
    assert gateway.process.wait(30) == 0
    eventually(lambda: not group_members(gateway.process.pid))


def test_workers_drain_and_exit_when_the_supervisor_is_killed(gateway, upstream):
    release = held_stream(upstream)
    with gateway.open_stream() as reply:
        gateway.process.kill()
        time.sleep(0.3)
        release.set()
        response = check_stream(reply.read())
    assert text_of(response) == "ab"
    eventually(lambda: not group_members(gateway.process.pid))
    assert gateway.start().trace(response)["outcome"] == "completed"


def test_a_starting_worker_does_not_outlive_the_supervisor(gateway):
    (gateway.folder / "wait").touch()
    kill_worker(gateway)
    time.sleep(0.2)
    gateway.process.kill()
    (gateway.folder / "wait").unlink()
    eventually(lambda: not group_members(gateway.process.pid), 30)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_a_drain_ends_at_its_timeout(start, upstream, how):
    gateway = start(server={"drain_timeout": 1, "workers": 2})
    upstream.script(Send([sse(chunk("a")), HANG]))
    with gateway.open_stream():
        gateway.process.send_signal(how)
        try:
            eventually(lambda: not group_members(gateway.process.pid))
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(gateway.process.pid, signal.SIGKILL)


def test_workers_that_can_never_start_fail_the_start(prepare, tmp_path):
    gateway = prepare(environment=running_first(tmp_path, OBEY_FILES))
    (gateway.folder / "die").touch()
    result = gateway.cli("serve")
    assert result.returncode == 1 and "listening" not in result.stdout
    assert "no worker could start in 3 attempts; the last exited with status 7" in result.stderr


@pytest.mark.parametrize(
    "change",
    [
        "del granian._signals.set_loop_signals",
        "granian.Granian._spawn_asgi_asyncio_lifespan_worker = lambda: None",
    ],
)
def test_a_granian_that_has_changed_is_refused(prepare, tmp_path, change):
    code = f"import granian._signals\n{change}"
    result = prepare(environment=running_first(tmp_path, code)).cli("serve")
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert "is not supported" in result.stderr and "set_loop_signals" in result.stderr


def test_a_bad_certificate_is_named(prepare):
    result = prepare(server={"tls_cert": "respgate.toml", "tls_key": "respgate.toml"}).cli("serve")
    assert result.returncode == 1 and "server.tls_cert" in result.stderr

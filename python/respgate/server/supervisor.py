"""The main process: starts workers, replaces those that die, reloads and stops them."""

import contextlib
import functools
import logging
import multiprocessing
import os
import signal
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess

from respgate.config_file import Source
from respgate.errors import ConfigError
from respgate.server.granian_internals import WorkerFactory
from respgate.server.reloading import Snapshot
from respgate.server.worker import EXIT_SECONDS, load_app

_BACKOFF_SECONDS = (0, 0.25, 0.5, 1, 2, 5)  # before a respawn, by failures in a row
_STABLE_SECONDS = 30  # a worker that lived this long ends a run of failures
_START_ATTEMPTS = 3
_log = logging.getLogger("respgate")


def block_sighup(blocked: bool = True) -> None:
    """Holds SIGHUP back from this thread, and from the processes that it starts."""
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_BLOCK if blocked else signal.SIG_UNBLOCK, [signal.SIGHUP])


class _Worker:
    """A running worker, and the supervisor's end of its pipe."""

    def __init__(self, factory: WorkerFactory, index: int) -> None:
        self._pipe, theirs = multiprocessing.Pipe()
        self.process: BaseProcess = factory.make(index, functools.partial(load_app, theirs))
        block_sighup()  # one sent to the whole group is meant for the supervisor
        try:
            self.process.start()
        finally:
            block_sighup(False)
            theirs.close()
        self.started_at = time.monotonic()
        self._writer = ThreadPoolExecutor(1)  # a stuck worker must not hold up the supervisor

    def is_ready(self) -> bool:
        """Whether it is alive and has reported that its app started."""
        with contextlib.suppress(OSError):
            return self._pipe.poll() and self.process.is_alive()
        return False

    def configure(self, snapshot: Snapshot) -> None:
        """Sends it a configuration, without waiting."""
        self._writer.submit(self._pipe.send, snapshot)

    def close(self, is_interrupted: bool = False) -> None:
        """A worker that is still alive drains and exits."""
        if is_interrupted and sys.platform != "win32" and self.process.pid and self.is_ready():
            os.kill(self.process.pid, signal.SIGINT)
        self._writer.submit(self._pipe.close)
        self._writer.shutdown(wait=False)


class _Slot:
    """One of the `server.workers` places, which is empty between a death and the respawn."""

    def __init__(self, index: int) -> None:
        self.index = index
        self.worker: _Worker | None = None
        self.failures = 0
        self.last_failure = ""
        self.respawn_at = 0.0

    def fail(self, reason: str) -> None:
        """Empties the slot, and schedules the respawn."""
        delay = _BACKOFF_SECONDS[min(self.failures, len(_BACKOFF_SECONDS) - 1)]
        self.failures += 1
        self.worker, self.last_failure, self.respawn_at = None, reason, time.monotonic() + delay
        _log.error("worker %d %s; the next starts in %g s", self.index + 1, reason, delay)

    def reap(self) -> None:
        """Notes the worker's exit, if it has exited."""
        if not self.worker or (code := self.worker.process.exitcode) is None:
            return
        self.worker.close()
        if time.monotonic() - self.worker.started_at > _STABLE_SECONDS:
            self.failures = 0
        self.fail(f"was killed by signal {-code}" if code < 0 else f"exited with status {code}")


class Supervisor:
    """Keeps the workers running. Signal handlers only take note; one loop does the work."""

    def __init__(self, source: Source, snapshot: Snapshot, factory: WorkerFactory) -> None:
        self._source = source
        self._snapshot = snapshot
        self._factory = factory
        self._slots = [_Slot(index) for index in range(factory.count)]
        self._stopping = self._is_interrupted = self._reload_due = False
        self._wakeup, self._waker = socket.socketpair()
        self._waker.setblocking(False)
        signal.set_wakeup_fd(self._waker.fileno(), warn_on_full_buffer=False)
        signal.signal(signal.SIGINT, self._note_stop)
        signal.signal(signal.SIGTERM, self._note_stop)
        if sys.platform == "win32":
            signal.signal(signal.SIGBREAK, self._note_stop)
        else:
            signal.signal(signal.SIGHUP, self._note_reload)
        block_sighup(False)

    def _note_stop(self, number: int, _: object) -> None:
        self._stopping = True
        self._is_interrupted |= number == signal.SIGINT

    def _note_reload(self, *_: object) -> None:
        self._reload_due = True

    @property
    def _workers(self) -> list[_Worker]:
        return [slot.worker for slot in self._slots if slot.worker]

    def start(self, address: str) -> bool:
        """Returns once a worker listens at `address`, or False if told to stop before that."""
        port = self._snapshot.config.server.port
        while not self._stopping:
            self._reconcile()
            if any(worker.is_ready() for worker in self._workers) and _is_listening(address, port):
                return True
            if all(slot.failures >= _START_ATTEMPTS for slot in self._slots):
                raise ConfigError(
                    f"no worker could start in {_START_ATTEMPTS} attempts; "
                    f"the last {self._slots[0].last_failure}, and any error of its own is above"
                )
            time.sleep(0.01)
        return False

    def run(self) -> None:
        """Returns when told to stop, and for no other reason."""
        while not self._stopping:
            self._reconcile()
            due = [slot.respawn_at - time.monotonic() for slot in self._slots if not slot.worker]
            exits = [worker.process.sentinel for worker in self._workers]
            if self._wakeup in wait([self._wakeup, *exits], max(0, min(due)) if due else None):
                self._wakeup.recv(4096)

    def stop(self) -> None:
        """Lets the workers drain, and kills those that take too long."""
        self._factory.close()
        seconds = self._snapshot.config.server.drain_timeout + EXIT_SECONDS
        deadline = time.monotonic() + seconds
        for worker in self._workers:
            worker.close(self._is_interrupted)
        for worker in self._workers:
            worker.process.join(max(0, deadline - time.monotonic()))
            if worker.process.is_alive():
                _log.warning("Killing a worker that is still busy after server.drain_timeout")
                worker.process.kill()
                worker.process.join()

    def _reconcile(self) -> None:
        if self._reload_due:
            self._reload_due = False
            self._reload()
        for slot in self._slots:
            slot.reap()
            if not (slot.worker or self._stopping) and slot.respawn_at <= time.monotonic():
                try:
                    slot.worker = _Worker(self._factory, slot.index)
                    slot.worker.configure(self._snapshot)
                except OSError as error:
                    slot.fail(f"could not be started ({error.strerror})")

    def _reload(self) -> None:
        try:
            self._snapshot = self._snapshot.reloaded(self._source)
        except Exception as error:  # whatever is wrong with the file, the gateway goes on
            _log.error("the configuration was not reloaded: %s", error)
            return
        for worker in self._workers:
            worker.configure(self._snapshot)
        _log.info("the configuration was reloaded")


def _is_listening(address: str, port: int) -> bool:
    local = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address)
    with contextlib.suppress(OSError), socket.create_connection((local, port), timeout=1):
        return True
    return False

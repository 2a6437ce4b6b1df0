"""One JSON line a request, on stdout."""

import contextlib
import os
import queue
import select
import threading

_MAX_UNLOGGED = 500  # batches


class AccessLog:
    """Writes on a thread of its own, so a stalled reader of stdout costs lines, not requests."""

    def __init__(self, shared: bool) -> None:
        self._queue: queue.Queue[list[bytes] | None] = queue.Queue(_MAX_UNLOGGED)
        # Only a small write to a pipe is safe from other workers' writes.
        self._write_size = getattr(select, "PIPE_BUF", 512) if shared else 1 << 20
        self._thread = threading.Thread(target=self._run, name="respgate-log", daemon=True)
        self._thread.start()

    def add(self, lines: list[bytes] | None) -> None:
        """Queues lines, or drops them if the queue is full. None stops the thread."""
        with contextlib.suppress(queue.Full):
            self._queue.put_nowait(lines)

    def _run(self) -> None:
        while lines := self._queue.get():
            text, start = b"\n".join([*lines, b""]), 0
            with contextlib.suppress(OSError):
                while start < len(text):
                    end = (
                        text.rfind(b"\n", start, start + self._write_size) + 1
                        or text.index(b"\n", start) + 1
                    )
                    start += os.write(1, text[start:end])

    def close(self) -> None:
        """Waits up to a second for the queued lines to be written."""
        self.add(None)
        self._thread.join(1)

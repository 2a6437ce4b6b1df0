"""Has a child process read a document, so that no file can stall or crash the worker."""

import asyncio
import os
import subprocess
import sys
import threading
from collections import OrderedDict

import msgspec

from respgate.documents import MAX_CPU_SECONDS, TOO_COSTLY
from respgate.errors import overloaded
from respgate.fair_executor import FairExecutor

_CHILDREN = 2  # at once, and one for each key
_MAX_SECONDS = 4 * MAX_CPU_SECONDS
_CACHE_BYTES = 32 << 20
_ENTRY_BYTES = 1024  # beside its text


class Extract(msgspec.Struct):
    """A document's text, or why there is none."""

    problem: str = ""
    lost: list[str] = []  # the sorts of content that the text leaves out
    text: bytes = b""  # in UTF-8
    kind: str = ""


class _Cache:
    """Each key's latest extracts. When it is full, the key that holds most loses its oldest."""

    def __init__(self) -> None:
        self._entries: dict[str, OrderedDict[str, Extract]] = {}
        self._sizes: dict[str, int] = {}
        self._lock = threading.Lock()

    def get(self, owner: str, name: str) -> Extract | None:
        with self._lock:
            if found := self._entries.get(owner, OrderedDict()).get(name):
                self._entries[owner].move_to_end(name)
            return found

    def add(self, owner: str, name: str, extract: Extract) -> None:
        with self._lock:
            sizes = self._sizes
            self._entries.setdefault(owner, OrderedDict())[name] = extract
            sizes[owner] = sizes.get(owner, 0) + len(extract.text) + _ENTRY_BYTES
            while sum(sizes.values()) > _CACHE_BYTES:
                largest = max(sizes, key=sizes.__getitem__)
                _, oldest = self._entries[largest].popitem(last=False)
                sizes[largest] -= len(oldest.text) + _ENTRY_BYTES
                if not self._entries[largest]:
                    del self._entries[largest], sizes[largest]


class _Child:
    """One run of `respgate.documents`, which another thread may stop at any moment."""

    def __init__(self, kind: str, data: bytes) -> None:
        self._kind = kind
        self._data = data
        self._process: subprocess.Popen[bytes] | None = None
        self._is_stopped = False

    def run(self) -> Extract | None:
        """None if it could not start, or was stopped."""
        # It parses strangers' files, so it gets none of the gateway's secrets.
        environment = {n: v for n, v in os.environ.items() if n.endswith("LIBRARY_PATH")}
        environment["PYTHONPATH"] = os.pathsep.join(sys.path)
        try:
            self._process = process = subprocess.Popen(
                [sys.executable, "-P", "-m", "respgate.documents", self._kind],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=environment,
                start_new_session=True,  # Ctrl-C lets open requests finish
            )
        except OSError:
            return None
        with process:
            if self._is_stopped:
                process.kill()
            try:
                output, _ = process.communicate(self._data, _MAX_SECONDS)
            except subprocess.TimeoutExpired:  # the machine is too busy, which may pass
                self.stop()
        if self._is_stopped:
            return None
        if process.returncode:
            return Extract(TOO_COSTLY, kind=self._kind)
        head, _, text = output.partition(b"\n")
        extract = msgspec.json.decode(head, type=Extract)
        extract.text, extract.kind = text, self._kind
        return extract

    def stop(self) -> None:
        self._is_stopped = True
        if self._process:
            self._process.kill()


class Extractor:
    """A worker's child processes, and what they have read. A `name` stands for one file's bytes."""

    def __init__(self) -> None:
        self._threads = FairExecutor(_CHILDREN, "respgate-documents")
        self._cache = _Cache()

    def known(self, owner: str, name: str) -> Extract | None:
        """What this key's earlier `extract` gave, if it is still kept."""
        return self._cache.get(owner, name)

    async def extract(self, owner: str, name: str, kind: str, data: bytes) -> Extract:
        """Waits for the key's turn. If cancelled, the child is killed."""
        child = _Child(kind, data)
        try:
            extract = await asyncio.wrap_future(self._threads.submit(self._run, owner, name, child))
        finally:
            child.stop()
        if not extract:
            raise overloaded()
        return extract

    def _run(self, owner: str, name: str, child: _Child) -> Extract | None:
        # A request ahead of this one may have had the same file.
        if not (extract := self.known(owner, name)) and (extract := child.run()):
            self._cache.add(owner, name, extract)
        return extract

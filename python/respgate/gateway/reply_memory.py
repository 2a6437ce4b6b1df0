"""Counts what an upstream's reply makes the worker hold."""

from respgate.codec.interface import Reply
from respgate.gateway.memory import Reservation
from respgate.machine import return_free_memory

STEP = 32 << 10  # bytes that may be read between counts, so that a token costs none

# As it is read, as it is compared with restatements, and while it is escaped, sealed or stored.
_COPIES = 5
_COPIES_ONCE_CLOSED = 2
_OTHER_COPIES = 3
_ECHO_COPIES = 2  # with the table of the tools' names
_ITEM_SIZE = 3072
# What decoding an event takes. An object may become an item.
_VALUE_SIZE, _OBJECT_SIZE = 64, 512
_FIRST_TRIM = 9 << 20  # just over the largest buffer that a worker keeps in its heap


class ReplyMemory:
    """Keeps a request's `reply` part up to date. `count` may raise a 503."""

    __slots__ = (
        *("_decoded", "_held", "_memory", "_pending", "_reply", "_trim_at"),
        *("counts_echo", "transport"),
    )

    def __init__(self, reply: Reply, memory: Reservation) -> None:
        self.counts_echo = False  # until the request is released, its own count covers that
        self.transport = 0  # what the connection holds
        self._reply = reply
        self._memory = memory
        self._held = self._pending = 0  # at the last count
        self._decoded = 0  # what the pending event will take beyond its text
        self._trim_at = _FIRST_TRIM

    def count(self, data: bytes = b"", last: bool = False) -> int:
        """For a reply that is about to be fed this. Returns the most that its next step costs."""
        size = self._reply.size()
        if size.pending < self._pending:
            self._decoded = 0
        if size.pending > STEP:
            values = data.count(b",") + data.count(b"[")
            self._decoded += _VALUE_SIZE * values + _OBJECT_SIZE * data.count(b'{"')
        pending = self._pending = size.pending + len(data)
        held = _COPIES * size.output + pending
        if last or b"\n" in data or b"\r" in data:  # the pending event may now be decoded
            held = _COPIES * max(size.output, pending) + min(size.output, pending) + self._decoded
        held += _OTHER_COPIES * size.other + _ITEM_SIZE * size.items + self.transport
        held += _ECHO_COPIES * size.echo * self.counts_echo + size.uncopied
        self._memory.hold("reply", held)
        self._held = held
        if size.cost > self._trim_at:  # buffers that outgrew the heap left up to 30 MB free in it
            self._trim_at = 2 * size.cost
            return_free_memory()
        return size.cost + len(data) + self._decoded // 4

    def count_closed(self) -> None:
        """For a reply that has only to be sent."""
        size = self._reply.size()
        held = _COPIES_ONCE_CLOSED * (size.output + size.other + size.echo) + size.uncopied
        self._memory.hold("reply", min(held + _ITEM_SIZE * size.items, self._held))

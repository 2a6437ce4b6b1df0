"""The sockets that Granian accepted, found among the process's file descriptors. Not for Windows.

They are borrowed, never duplicated: closing a copy of a database's file would release its locks.
"""

import contextlib
import select
import socket
import struct
import sys
from collections.abc import Iterator

from respgate.gateway.connections import Peer

if sys.platform == "linux":
    import fcntl
    import termios

_SAMPLES = 256
_UNSENT_BYTES = 128 << 10
_SO_BINDTOIFINDEX, _NO_INTERFACE = 62, 2**31 - 1
_BYTES_RECEIVED = struct.Struct("128xQ")  # in Linux's tcp_info


def _poller(numbers: range) -> "select.poll":
    poller = select.poll()
    for number in numbers:
        poller.register(number, 0)
    return poller


def open_among(numbers: range) -> list[int]:
    """Unlike a listing of /dev/fd, this works when no descriptor is free."""
    closed = {number for number, events in _poller(numbers).poll(0) if events & select.POLLNVAL}
    return [number for number in numbers if number not in closed]


class Census:
    """Estimates how many descriptors are open, in one system call."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._sample = range(0, limit, max(1, limit // _SAMPLES))
        self._poller = _poller(self._sample)

    def count(self) -> int:
        """To within a few 256ths of the limit."""
        closed = sum(1 for _, events in self._poller.poll(0) if events & select.POLLNVAL)
        return (len(self._sample) - closed) * self._sample.step


@contextlib.contextmanager
def _borrowed(number: int) -> Iterator[socket.socket]:
    borrowed = socket.socket(socket.AF_INET, socket.SOCK_STREAM, 0, number)
    try:
        yield borrowed
    finally:
        borrowed.detach()


def _peer(connection: socket.socket) -> Peer:
    host, port, *_ = connection.getpeername()
    return host.partition("%")[0], str(port)


def _is_on(candidate: socket.socket, port: int) -> bool:
    address = candidate.getsockname()
    return isinstance(address, tuple) and address[1] == port


def accepted_peer(number: int, port: int) -> Peer | None:
    """The other end, if the descriptor is a connection that was accepted on `port`."""
    try:
        with _borrowed(number) as connection:
            if not _is_on(connection, port):
                return None
            with contextlib.suppress(OSError):
                return _peer(connection)
            return "", str(number)  # it has ended, but is not yet closed
    except OSError:
        return None


def shut_down(number: int, peer: Peer, reset: bool) -> None:
    """Ends a connection, which Granian then closes. `reset` discards what is yet to be sent.

    Granian may reuse the number just after the check. Its new connection cannot have been
    admitted by then, since this runs on the event loop.
    """
    with contextlib.suppress(OSError), _borrowed(number) as connection:
        if _peer(connection) == peer:
            if reset:
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            connection.shutdown(socket.SHUT_RDWR)


def bytes_read(number: int, peer: Peer) -> int:
    """How much the process has read from a connection. Zero where the system does not tell."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError, struct.error), _borrowed(number) as connection:
            info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _BYTES_RECEIVED.size)
            (waiting,) = struct.unpack("i", fcntl.ioctl(number, termios.FIONREAD, bytes(4)))
            if _peer(connection) == peer:
                return max(0, int(_BYTES_RECEIVED.unpack(info)[0] - waiting))
    return 0


def limit_unread_output(number: int, port: int, seconds: float) -> bool:
    """Sets options on a socket of `port`. True for the listener, whose connections inherit them.

    Linux then drops a client that takes nothing for `seconds`, even once its request has ended. It
    also queues little, so that a slow reader's progress shows in each send.
    """
    with contextlib.suppress(OSError), _borrowed(number) as candidate:
        if sys.platform == "linux" and _is_on(candidate, port):
            milliseconds = min(round(seconds * 1000), 2**31 - 1)
            with contextlib.suppress(OSError):  # a sandbox may lack them
                candidate.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, milliseconds)
                candidate.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _UNSENT_BYTES)
            return bool(candidate.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN))
    return False


def wake_acceptor(listener: int) -> None:
    """Has a listener's queued connections reported again, as setting this option does."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError), _borrowed(listener) as borrowed:
            borrowed.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _UNSENT_BYTES)


def refuse_connections(listener: int) -> None:
    """Binds a listener to an interface that does not exist. It keeps its queue and handshakes."""
    # Before Linux 5.7 this needs a privilege, and a connection may slip in as the listener closes.
    with contextlib.suppress(OSError), _borrowed(listener) as borrowed:
        borrowed.setsockopt(socket.SOL_SOCKET, _SO_BINDTOIFINDEX, _NO_INTERFACE)


def has_queue(listener: int) -> bool:
    """Whether a connection waits to be accepted."""
    poller = select.poll()
    poller.register(listener, select.POLLIN)
    return bool(poller.poll(0))

"""What the native connection needs from TCP beyond the event loop's transports."""

import asyncio
import contextlib
import os
import socket
import sys

import aiohappyeyeballs

if sys.platform == "linux":
    import fcntl
    import termios

_NEXT_ADDRESS_SECONDS = 0.25  # as in RFC 8305 and httpx
_READ_SIZE = 256 << 10


async def connect(host: str, port: int) -> socket.socket:
    """Connects to whichever of a name's addresses answers first. uvloop would wait on each."""
    addresses = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
    try:
        return await aiohappyeyeballs.start_connection(
            addresses, happy_eyeballs_delay=_NEXT_ADDRESS_SECONDS
        )
    except OSError as error:
        if error.errno:
            raise
        # The error's own text lists the addresses, which clients have no need to learn.
        raise ConnectionError("none of its addresses could be reached") from None


def has_unacknowledged(descriptor: int) -> bool:
    """Whether the peer is known not to have received all that was written."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError, ValueError):
            return any(fcntl.ioctl(descriptor, termios.TIOCOUTQ, bytes(4)))
    return False


def read_leftover(descriptor: int) -> bytes:
    """What the peer sent before its reset. The loop stops reading as soon as a write fails."""
    with contextlib.suppress(OSError):
        return os.read(descriptor, _READ_SIZE)
    return b""

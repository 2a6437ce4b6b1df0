"""A WebSocket's lanes. Each `stream_id` names one, and each remembers its own last response."""

import contextlib
import re

import msgspec

from respgate.codec.json import replace_lone_surrogates
from respgate.errors import ApiError, invalid
from respgate.gateway.history.socket_history import SocketHistory
from respgate.gateway.memory import MemoryBudget, Reservation

_MAX_LANES = 32
_MAX_ID = 256
_GLANCE = 2048  # bytes at each end of a message
_STRING = rb'"(?:[^"\\]|\\.)*+"'
_LANE = rb'\s*+"stream_id"\s*+:\s*+(%b)' % _STRING
_LEADING_LANE = re.compile(
    rb"\s*+\{(?:\s*+%b\s*+:\s*+(?:%b|[\w.+-]++)\s*+,)*?%b" % (_STRING, _STRING, _LANE)
)
_TRAILING_LANE = re.compile(
    rb",%b(?:\s*+,\s*+%b\s*+:\s*+(?:%b|[\w.+-]++))*+\s*+\}\s*+\Z" % (_LANE, _STRING, _STRING)
)
_SMALL = 16 << 10


class Address(msgspec.Struct):
    """Where a message belongs: its lane, and the response that it continues."""

    stream_id: str | None = None
    previous_response_id: msgspec.Raw = msgspec.Raw(b"null")  # any JSON, and so of any size


_decode = msgspec.json.Decoder(Address).decode


def address_of(message: bytes) -> Address:
    """Read ahead of the request, so that even a bad request's error reaches the right lane."""
    if b'"stream_id"' not in message:
        return Address()
    address = Address()
    with contextlib.suppress(ValueError, RecursionError):  # the request's own parser reports it
        try:
            address = _decode(message)
        except msgspec.ValidationError as error:
            if "$.stream_id" in str(error):
                raise invalid("stream_id", "'stream_id' must be a string.") from None
        except msgspec.DecodeError:
            address = _decode(replace_lone_surrogates(message, b"")[0])
    if len(address.stream_id or "") > _MAX_ID:
        raise invalid("stream_id", f"'stream_id' is longer than {_MAX_ID} characters.")
    return address


def evident_lane(message: bytes) -> str | None:
    """For a refusal: the lane of a small message, or one that is named near a large one's ends."""
    if len(message) > _SMALL:
        found = _LEADING_LANE.match(message[:_GLANCE]) or _TRAILING_LANE.search(message[-_GLANCE:])
        message = b'{"stream_id":%b}' % found[1] if found else b""
    try:
        return address_of(message).stream_id
    except ApiError:
        return None


def _previous_id(address: Address) -> object:
    with contextlib.suppress(ValueError):  # the request's own parser reports it
        if len(address.previous_response_id) <= _MAX_ID:
            return msgspec.json.decode(address.previous_response_id)
    return None


class Lanes:
    """One socket's histories. Past the limit, the lane used longest ago is forgotten."""

    def __init__(self, budget: MemoryBudget, owner: str) -> None:
        self._budget = budget
        self._owner = owner
        self._memory: Reservation | None = None
        self._histories: dict[str | None, SocketHistory] = {}

    def history_for(self, address: Address) -> SocketHistory:
        """The lane's history: a copy of another lane's, if the request continues that one."""
        history = self._histories.pop(address.stream_id, None) or SocketHistory()
        previous = _previous_id(address)
        for other in (history, *self._histories.values()):
            if other.holds(previous):
                history = other.fork()
                break
        self._histories[address.stream_id] = history
        if len(self._histories) > _MAX_LANES:
            del self._histories[next(iter(self._histories))]
        return history

    def count(self) -> None:
        """Reserves memory for what the lanes remember, and forgets what does not fit."""
        if not self._memory:
            self._memory = self._budget.open(self._owner, self.close)
            self._memory.is_spare = True
        for oldest in self._histories.values():
            # A fork shares its runs with the lane that it came from.
            sizes = {id(run): len(run) for each in self._histories.values() for run in each.runs}
            try:
                self._memory.hold("history", sum(sizes.values()))
                return
            except ApiError:
                oldest.forget()
        self._memory.hold("history", 0)

    def close(self) -> None:
        """Forgets every lane's response, and frees its memory."""
        for history in self._histories.values():
            history.forget()
        if self._memory:
            self._memory.close()
            self._memory = None

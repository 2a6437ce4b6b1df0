"""A WebSocket's lanes. Each `stream_id` names one, and each remembers its own last response."""

import contextlib

import msgspec

from respgate.codec.json import replace_lone_surrogates
from respgate.errors import invalid
from respgate.gateway.history.socket_history import SocketHistory

_MAX_LANES = 32
_MAX_ID = 256


class Address(msgspec.Struct):
    """Where a message belongs: its lane, and the response that it continues."""

    stream_id: str | None = None
    previous_response_id: object = None


_decode = msgspec.json.Decoder(Address).decode


def address_of(message: bytes) -> Address:
    """Read ahead of the request, so that even its refusal reaches the right lane."""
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


class Lanes:
    """One socket's histories. Past the limit, the lane used longest ago is forgotten."""

    def __init__(self) -> None:
        self._histories: dict[str | None, SocketHistory] = {}

    def history_for(self, address: Address) -> SocketHistory:
        """The lane's history: a copy of another lane's, if the request continues that one."""
        history = self._histories.pop(address.stream_id, None) or SocketHistory()
        for other in (history, *self._histories.values()):
            if other.holds(address.previous_response_id):
                history = other.fork()
                break
        self._histories[address.stream_id] = history
        if len(self._histories) > _MAX_LANES:
            del self._histories[next(iter(self._histories))]
        return history

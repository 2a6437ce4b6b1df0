"""A WebSocket's lanes. Each `stream_id` names one, and each remembers its own last response."""

import contextlib
import copy

import msgspec

from respgate.codec.pure.json import mend
from respgate.errors import invalid
from respgate.gateway.state import Memory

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
            address = _decode(mend(message, b"")[0])
    if len(address.stream_id or "") > _MAX_ID:
        raise invalid("stream_id", f"'stream_id' is longer than {_MAX_ID} characters.")
    return address


class Lanes:
    """One socket's memories. Past the limit, the lane used longest ago is forgotten."""

    def __init__(self) -> None:
        self._memories: dict[str | None, Memory] = {}

    def memory_for(self, address: Address) -> Memory:
        memory = self._memories.pop(address.stream_id, None) or Memory()
        for other in self._memories.values():
            if other.response_id == address.previous_response_id != memory.response_id:
                memory = copy.copy(other)  # a fork leaves the other lane as it is
        self._memories[address.stream_id] = memory
        if len(self._memories) > _MAX_LANES:
            del self._memories[next(iter(self._memories))]
        return memory

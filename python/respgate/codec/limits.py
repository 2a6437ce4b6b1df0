"""How much a request may hold. Each is far above what agents send."""

from respgate.codec.refusal import Refusal

# `rust/codec/src/limits.rs` has the same.
MAX_VALUES = 1_000_000
MAX_FIELDS = 10_000  # at the top level, where each is looked for many times
MAX_TOOLS = 50_000
MAX_NAME = 512  # bytes; a namespace's is copied for each of its tools
INDEXED_VALUES = 50_000  # in a call's arguments; beyond that only their syntax is checked

TOO_MANY_VALUES = "too_many_values"


def too_many_values(most: int) -> Refusal:
    """For a body that has more than `most` strings, numbers, literals, arrays and objects."""
    return Refusal(TOO_MANY_VALUES, "", f"holds more than {most} JSON values")


def check_name(name: str, param: str) -> str:
    """The name, unless it is too long."""
    if len(name) > MAX_NAME or len(name.encode()) > MAX_NAME:
        raise Refusal("string_above_max_length", param, f"is longer than {MAX_NAME} bytes")
    return name

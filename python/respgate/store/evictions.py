"""What the gateway removed by itself, for the log and the metrics."""

from typing import Literal

from msgspec import Struct


class Eviction(Struct):
    """Some traces or responses that went for one reason."""

    kind: Literal[
        "trace", "response", "conversation", "reasoning", "upstream_id", "approval", "background"
    ]
    reason: Literal["retention", "cap", "backlog"]  # backlog: the database was down too long
    count: int
    key: str = ""  # none for retention, which is the same for every key

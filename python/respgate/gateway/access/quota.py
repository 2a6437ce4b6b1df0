"""What a key's limits and a team's have in common."""

import asyncio
from typing import Literal

from respgate.config import Allowance


class Quota:
    """The limits of one key or team, as a worker knows them. A change makes a new one."""

    def __init__(self, name: str, allowance: Allowance, kind: Literal["key", "team"]) -> None:
        self.name = name
        self.allowance = allowance
        self.kind = kind
        is_team = kind == "team"
        self.owner = f"team:{name}" if is_team else name  # of its counters; no key has a colon
        self.subject = f"The team '{name}'" if is_team else "This key"  # in a refusal
        self.has_budget = allowance.monthly_budget is not None
        self.is_limited = self.has_budget or any(
            (allowance.requests_per_minute, allowance.tokens_per_minute, allowance.open_streams)
        )
        self.is_reconciled = False  # whether its budget has counted earlier spending
        self.reconciling = asyncio.Lock()

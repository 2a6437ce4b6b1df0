"""A key's holder, and the limits that it is under."""

import asyncio
from typing import Literal

from respgate.codec import engine
from respgate.config import Allowance, Grant
from respgate.model_names import allows
from respgate.store.store import Store

NO_KEY = "-"  # owns what is made while there are no keys; no key can have this name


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


class Caller:
    """The name that owns what a key stores, and what it and its team may do."""

    def __init__(
        self, name: str, grant: Grant, store: Store, team_quota: Quota | None = None
    ) -> None:
        self.name = name
        self.grant = grant
        self.team = grant.team
        self.team_quota = team_quota  # a key in the file may name a team that does not exist
        self.sealer = engine.make_sealer(store.secrets.sealing_keys(name))
        quotas = [Quota(name, grant, "key"), *([team_quota] if team_quota else [])]
        self.quotas = [quota for quota in quotas if quota.is_limited]
        self.has_budget = any(quota.has_budget for quota in quotas)
        streams = (quota.allowance.open_streams for quota in quotas)
        self.open_streams = min(filter(None, streams), default=None)
        self._model_lists = [q.allowance.models for q in quotas if q.allowance.models is not None]

    @property
    def named_models(self) -> list[str]:
        """The names and patterns in the key's and the team's `models`."""
        return [name for names in self._model_lists for name in names]

    def may_use(self, model: str) -> bool:
        """Whether both the key and its team are allowed this model."""
        return not self._model_lists or all(allows(names, model) for names in self._model_lists)

"""`truncation: "auto"`: leaves out the oldest items, so that a request fits the context window.

Cuts fall at fixed distances from the start of the history, so many turns in a row get the same
one, and a prompt cache holds.
"""

import math
from typing import NamedTuple

from respgate.codec import engine, interruption
from respgate.codec.interface import Request
from respgate.codec.json import encode, text_of
from respgate.gateway import request_work
from respgate.gateway.history import rewrites
from respgate.gateway.history.rewrites import Item
from respgate.gateway.memory import Reservation
from respgate.gateway.request_work import IN_PYTHON
from respgate.gateway.routing.route import Route

_STEPS = 3  # in a budget: a cut moves by a third of it at a time
_SHRINK = 0.75
_MAX_RETRIES = 5
_UNKNOWN_WINDOW = 1 << 24
_WRAPPER = b'{"model":"m","input":[%b]}'
_WRAPPER_TOKENS = engine.parse(_WRAPPER % b"").estimate


class _Cut(NamedTuple):
    """A place where the history may begin."""

    position: int
    opening: range  # inside a turn, the user's messages that began it, which stay
    distance: int  # in tokens that could be left out, from the start
    saving: int


class Truncation:
    """One request's budget of input tokens on the route that it is trying."""

    def __init__(self, memory: Reservation) -> None:
        self._memory = memory
        self._route: Route | None = None
        self._whole: Request | None = None
        self._budget: float = _UNKNOWN_WINDOW
        self._retries = 0
        self._sent = 0  # the estimate of the latest result

    async def fit(self, request: Request, route: Route) -> Request:
        """The request itself, if nothing need or can be left out."""
        if route is not self._route:
            self._route, self._retries = route, 0
            self._budget = _first_budget(request, route)
        self._whole = request
        if request.estimate > self._budget:
            request = await self._shortened(request)
        self._sent = request.estimate
        return request

    async def tighten(self) -> bool:
        """After an overflow: whether the next `fit` will give less.

        Budgets come from one falling series, so the next turn arrives at the same one.
        """
        if not self._whole or self._retries >= _MAX_RETRIES:
            return False
        self._retries += 1
        for _ in range(self._retries):
            self._budget *= _SHRINK
        while self._budget > self._sent * 0.9:
            self._budget *= _SHRINK
        if self._retries == _MAX_RETRIES:
            self._budget = 0
        return (await self._shortened(self._whole)).estimate < self._sent

    async def _shortened(self, request: Request) -> Request:
        budget = round(self._budget)
        return await request_work.run(self._memory, IN_PYTHON, request, shortened, request, budget)


def _first_budget(request: Request, route: Route) -> int:
    """The window, less room for the output."""
    window, dialect = route.context_window, route.dialect
    if not window or dialect.traits.is_native and dialect.quirks.truncates:
        return _UNKNOWN_WINDOW
    output = request.max_output_tokens or max(dialect.default_max_tokens or 0, window // 8)
    # Some clients ask for more output than a small model's whole window.
    return window - (output if output < window else window // 2)


def shortened(request: Request, budget: int) -> Request:
    """Within `budget` tokens if that can be done, and else as short as it may be."""
    items = rewrites.items_of(request)
    cuts = _cuts(items)
    if not cuts:
        return request
    excess, step = request.estimate - budget, max(budget // _STEPS, 1)
    first = next((n for n, cut in enumerate(cuts) if cut.saving >= excess), len(cuts) - 1)
    goal = math.ceil(cuts[first].distance / step) * step
    # Only need, and not the size of a step, is a reason to cut into the latest turn.
    latest = next((cut for cut in reversed(cuts[first:]) if not cut.opening), cuts[-1])
    cut = next(cut for cut in cuts[first:] if cut.distance >= goal or cut is latest)
    kept = [
        each
        for position, item in enumerate(items[: cut.position])
        for each in ([item] if position in cut.opening else _lasting(item))
    ]
    return request.with_items(rewrites.joined(kept + items[cut.position :]))


def _lasting(item: Item) -> list[Item]:
    """What stays of an item that is before the cut."""
    is_summary = text_of(item, "type") in ("compaction", "compaction_trigger")
    return [item] if is_summary else rewrites.preamble([item])


def _tokens(items: list[Item]) -> int:
    text = _WRAPPER % encode(items)[1:-1]
    return engine.parse(text).estimate - _WRAPPER_TOKENS if items else 0


def _answered_call(item: Item) -> str | None:
    """For a result, the id of its call."""
    if not text_of(item, "type").endswith(("_output", "_response")):
        return None
    return text_of(item, "call_id") or text_of(item, "approval_request_id") or text_of(item, "id")


def _last_results(items: list[Item]) -> dict[int, int]:
    """By the position of each answered call, that of its last result. Ids may be used again."""
    calls: dict[str, int] = {}
    results: dict[int, int] = {}
    for position, item in enumerate(items):
        # An approved call runs after its approval, and needs it.
        answered = _answered_call(item) or text_of(item, "approval_request_id")
        if answered in calls:
            results[calls[answered]] = position
        elif name := text_of(item, "call_id") or text_of(item, "id"):
            calls[name] = position
    return results


def _cuts(items: list[Item]) -> list[_Cut]:
    """Before a user's turn, or before a round of the model's, and never inside a call."""
    results, cuts = _last_results(items), []
    distance = opening_tokens = 0
    opening, open_until, previous, has_output = range(0), -1, "", False
    for position, item in enumerate(items):
        interruption.check()
        lasting = _lasting(item)
        if lasting and lasting[0] is item:
            continue
        is_user = text_of(item, "role") == "user" or text_of(item, "type") == "agent_message"
        author = "user" if is_user else "model" if _answered_call(item) is None else "tool"
        if position > open_until:
            # Several messages in a row are one turn, unless the history is nothing else so far.
            if is_user and (previous != "user" or not has_output):
                opening, opening_tokens = range(position, position), 0
                cuts.append(_Cut(position, opening, distance, distance))
            elif author == "model" and previous == "tool":
                cuts.append(_Cut(position, opening, distance, distance - opening_tokens))
        tokens = _tokens([item]) - _tokens(lasting)
        if is_user and opening.stop == position or is_user and previous == "user":
            opening, opening_tokens = range(opening.start, position + 1), opening_tokens + tokens
        distance += tokens
        open_until = max(open_until, results.get(position, -1))
        previous, has_output = author, has_output or not is_user
    return [cut for cut in cuts if cut.saving > 0]

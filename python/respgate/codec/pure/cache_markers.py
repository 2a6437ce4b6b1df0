"""Claude's rules for `cache_control`, on whichever protocol it is reached."""

from respgate.codec.fields import Notes
from respgate.codec.pure.history import History
from respgate.codec.pure.request import Request

_MAX_BREAKPOINTS = 4


def is_reused(request: Request, history: History) -> bool:
    """Whether the prompt is likely to be sent again, which repays the price of caching it."""
    has_answer = any(turn.role == "assistant" for turn in history.turns)
    return bool(request.fields.prompt_cache_key) or has_answer


def cap_breakpoints(history: History, notes: Notes) -> int:
    """Keeps the client's last four markers. Returns how many it set."""
    parts = [*history.system]
    for turn in history.turns:
        parts += turn.parts()
        parts += [part for call in turn.calls() for part in call.result or []]
    marked = [part for part in parts if part.cache is not None]
    for part in marked[:-_MAX_BREAKPOINTS]:
        notes.drop("cache_control")
        part.cache = None
    return len(marked)

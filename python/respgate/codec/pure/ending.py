"""Decides how a translated reply ends, from the upstream's reasons and from what it delivered."""

from typing import Any

from respgate.codec.json import fold_case
from respgate.codec.pure.builder import Builder
from respgate.codec.pure.call_tracker import CallTracker
from respgate.codec.vocabulary import Vocabulary

_SEVERITY = {"": 0, "completed": 1, "tool_calls": 2, "max_output_tokens": 3, "content_filter": 4}
_FAILED = 5
_QUOTED_CHARS = 100


class Ending:
    """Keeps the worst reason that the upstream gives; `finish_reasons` has their meanings."""

    def __init__(self, vocabulary: Vocabulary, field: str) -> None:
        self.reason = ""
        self.unread = ""  # a place that held something which the reader passed over
        self._reasons = vocabulary.finish_reasons
        self._field = field
        self._meaning = ""

    def record(self, value: Any, if_unknown: str = "failed") -> None:
        """Notes a reason as the upstream spelled it."""
        if value is None or value in ("", "null"):
            return
        reason = value if type(value) is str else "(not a string)"
        # Gemini adds a detail, as in `content_filter: RECITATION`.
        meaning = self._reasons.get(fold_case(reason.partition(":")[0].strip(" ")), if_unknown)
        if _SEVERITY.get(meaning, _FAILED) > _SEVERITY.get(self._meaning, _FAILED):
            self.reason, self._meaning = reason[:_QUOTED_CHARS], meaning

    def close(self, calls: CallTracker, builder: Builder) -> None:
        """Completes, cuts short or fails the response."""
        stopped = f"The upstream stopped with {self._field} '{self.reason}'"
        if self._meaning not in _SEVERITY:
            builder.abort_with_message(f"{stopped}.")
            return
        is_cut = self._meaning in ("max_output_tokens", "content_filter")
        problem = calls.finish(builder, is_cut)
        if is_cut:
            builder.close(self._meaning)
        elif problem:
            builder.abort_with_message(problem)
        elif self._meaning == "tool_calls" and not builder.has_call:
            builder.abort_with_message(f"{stopped} but sent no tool call.")
        elif self.unread and not builder.has_answer():
            fail_unreadable(self.unread, builder)
        else:
            builder.close("")


def fail_unreadable(location: str, builder: Builder) -> None:
    """Fails a response whose output cannot be delivered."""
    location = location[:_QUOTED_CHARS]
    builder.abort_with_message(
        f"The upstream sent output as '{location}', which the gateway cannot deliver."
    )

"""The query of `GET /v1/traces`, as a search."""

import contextlib
import re
from datetime import UTC, datetime

from starlette.datastructures import QueryParams

from respgate.errors import invalid, not_found
from respgate.ids import AFTER_EVERY_ID, first_id_at, is_plausible
from respgate.store.trace_search import FIELDS, Search, Term

_BY_TEXT = (*(name for name in FIELDS if name != "status"), "upstream")
_NOT_TERMS = ("key", "from", "to", "limit", "after")
_MOST_PARAMETERS = 32
_SECONDS = re.compile(r"\d{1,11}(\.\d{1,9})?", re.ASCII)
_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?)?([Z +-][\d:]*)?", re.ASCII)
_MILLISECOND = 0.001


def search_of(query: QueryParams) -> Search:
    """Raises a 400 that names a parameter which it cannot use."""
    if len(query) > _MOST_PARAMETERS:
        raise invalid(None, f"A search takes at most {_MOST_PARAMETERS} parameters.")
    if repeated := next((name for name in query if len(query.getlist(name)) > 1), None):
        raise invalid(repeated[:64], "Give each parameter once.")
    terms = {_term(name, value) for name, value in query.items() if name not in _NOT_TERMS}
    oldest, before = "", AFTER_EVERY_ID
    if "from" in query:
        oldest = _id_at(_period("from", query["from"])[0])
    if "to" in query:
        before = _id_at(sum(_period("to", query["to"])))
    if oldest >= before:
        raise invalid("from", "'from' is later than 'to'.")
    if after := query.get("after"):
        if not is_plausible(after):
            raise not_found("trace", after, "after")
        before = min(before, after)
    return Search(query.get("key"), terms, oldest, before)


def _term(name: str, value: str) -> Term:
    if name in _BY_TEXT or name.startswith("metadata[") and name.endswith("]"):
        return name, value
    if name == "status":
        if not re.fullmatch(r"[0-9]{3}", value):
            raise invalid(name, "'status' must be an HTTP status, such as 429.")
        return name, int(value)
    if name == "failed":
        if value not in ("true", "false"):
            raise invalid(name, "'failed' must be true or false.")
        return name, value == "true"
    names = ", ".join(("from", "to", "key", "failed", "status", *_BY_TEXT))
    raise invalid(name[:64], f"Filter by {names} or metadata[name].")


def _id_at(moment: float) -> str:
    return first_id_at(moment + 1e-6)  # or a float could fall just short of its millisecond


def _period(name: str, text: str) -> tuple[float, float]:
    """The start and the length of the day, minute, second or millisecond that the text names."""
    if found := _SECONDS.fullmatch(text):
        return float(text), _MILLISECOND if found[1] else 1
    if found := _ISO.fullmatch(text):
        clock, seconds, fraction, zone = found.groups("")
        length = _MILLISECOND if fraction else 1 if seconds else 60 if clock else 86400
        # A `+` that was not escaped arrives as a space.
        spelled = text.removesuffix(zone) + ("" if clock else "T00:00") + zone.replace(" ", "+")
        with contextlib.suppress(ValueError):
            moment = datetime.fromisoformat(spelled)
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp(), length
    examples = "1798761600, 2027-01-01T09:30:00Z or 2027-01-01"
    raise invalid(name, f"'{name}' must be Unix seconds, an ISO time or a day, as in {examples}.")

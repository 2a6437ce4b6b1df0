"""Optional settings that a route has refused, and what it is sent in their place.

Lessons apply to the finished upstream body, so they hold for every client and every protocol.
"""

import contextlib
import logging
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import orjson
from msgspec import Raw

from respgate import profiles
from respgate.codec import json
from respgate.codec.dialect import Dialect
from respgate.codec.refusal import Refusal
from respgate.gateway import large_json
from respgate.gateway.routing.wordings import Unsupported

_LIFETIME = 3600
_MAX_LESSONS = 64
_MAX_VALUE = 4096  # bytes; a longer member is no ordinary setting
_EFFORT = "reasoning.effort"
_USUAL_EFFORTS = ("low", "medium", "high")
_THINKING_OFF, _THINKING_UNSTATED, _THINKING_ON = range(3)


class Setting(NamedTuple):
    """A setting that a request can do without, and the values that are not a client's mistake."""

    name: str  # in the Responses API
    values: tuple[str, ...] = ()
    bounds: tuple[float, float] | None = None  # of a sampling setting
    kind: type = str  # of any other

    def is_valid(self, value: Any) -> bool:
        if self.bounds:
            return type(value) in (int, float) and self.bounds[0] <= value <= self.bounds[1]
        return value in self.values if self.values else type(value) is self.kind


_EFFORT_SETTING = Setting(_EFFORT, profiles.EFFORTS)
_VERBOSITY = Setting("text.verbosity", ("low", "medium", "high"))
# By their place in an upstream's body. Nothing that carries content or a guarantee belongs here.
_SETTINGS = {
    "reasoning_effort": _EFFORT_SETTING,
    "output_config.effort": _EFFORT_SETTING,
    "verbosity": _VERBOSITY,
} | {
    setting.name: setting
    for setting in (
        _EFFORT_SETTING,
        _VERBOSITY,
        Setting("temperature", bounds=(0, 2)),
        Setting("top_p", bounds=(0, 1)),
        Setting("top_k", bounds=(-1, 1 << 20)),
        Setting("min_p", bounds=(0, 1)),
        Setting("frequency_penalty", bounds=(-2, 2)),
        Setting("presence_penalty", bounds=(-2, 2)),
        Setting("repetition_penalty", bounds=(0, 2)),
        Setting("seed", kind=int),
        Setting("reasoning.summary", ("auto", "concise", "detailed")),
        Setting("reasoning", kind=dict),
        Setting("service_tier", ("auto", "default", "flex", "scale", "priority", "standard_only")),
        Setting("prompt_cache_key"),
        Setting("prompt_cache_retention", ("in_memory", "in-memory", "24h")),
        Setting("prompt_cache_options", kind=dict),
        Setting("cache_control", kind=dict),
        Setting("safety_identifier"),
        Setting("user"),
    )
}


class Lesson(NamedTuple):
    """One change to the requests for a route."""

    path: str
    value: str  # the one that was refused; empty for the whole setting
    replacement: str  # empty to leave the setting out
    # A refusal may be due to the rest of the request, and must then not affect other requests.
    least_thinking: int  # many models take sampling settings only while they do not think
    headers: int  # a hash of those that the client chose, such as an API version

    @property
    def name(self) -> str:
        """The setting's name in the Responses API."""
        return _SETTINGS[self.path].name

    def __str__(self) -> str:
        refused = f"{self.path} = {self.value}" if self.value else self.path
        return f"{refused} is " + (f"sent as {self.replacement}" if self.replacement else "dropped")


class Learned:
    """The lessons that a retry has proved for one route, in one worker."""

    def __init__(self, route_name: str) -> None:
        self._route_name = route_name
        self._expiries: dict[Lesson, float] = {}  # the oldest first

    def current(self) -> list[Lesson]:
        """Those that have not expired."""
        if not self._expiries:
            return []
        now = time.monotonic()
        return [lesson for lesson, expiry in self._expiries.items() if expiry > now]

    def descriptions(self) -> list[str]:
        """For an operator."""
        return [*dict.fromkeys(map(str, self.current()))]

    def add(self, lesson: Lesson) -> None:
        if str(lesson) not in self.descriptions():
            logging.getLogger("respgate").warning(
                "%r refused a setting, so for an hour %s", self._route_name, lesson
            )
        kept = [old for old in self.current() if old != lesson][1 - _MAX_LESSONS :]
        self._expiries = {old: self._expiries[old] for old in kept}
        self._expiries[lesson] = time.monotonic() + _LIFETIME


class BodySettings:
    """The top level of an upstream body, as raw JSON members, and the settings in it."""

    def __init__(self, members: dict[str, Raw], dialect: Dialect, headers: int) -> None:
        self.members = members
        self._dialect = dialect
        self._headers = headers
        self._given = dict(self._optional_settings())
        self._thinking = self._thinking_level()

    def _read(self, path: str) -> Any:
        parent, _, inner = path.partition(".")
        if (raw := self.members.get(parent)) is None:
            return None
        with contextlib.suppress(ValueError, Refusal):  # it is the upstream that judges the rest
            raw = _members_of(raw).get(inner, Raw()) if inner else raw
            return orjson.loads(bytes(raw)) if len(raw) <= _MAX_VALUE else None
        return None

    def _optional_settings(self) -> Iterator[tuple[str, Any]]:
        for path, setting in _SETTINGS.items():
            is_operators = path.partition(".")[0] in self._dialect.body
            if not is_operators and setting.is_valid(value := self._read(path)):
                yield path, value

    def _thinking_level(self) -> int:
        efforts = (v for path, v in self._given.items() if _SETTINGS[path].name == _EFFORT)
        stated = (self._read("thinking.type"), self._read("enable_thinking"), *efforts)
        if any(value in ("disabled", False, "none") for value in stated):
            return _THINKING_OFF
        return _THINKING_ON if any(stated) else _THINKING_UNSTATED

    def changes(self, lessons: list[Lesson]) -> dict[str, Lesson]:
        """By path, the latest of these lessons that applies."""
        return {
            lesson.path: lesson
            for lesson in lessons
            if lesson.path in self._given
            and lesson.value in ("", self._given[lesson.path])
            and lesson.least_thinking <= self._thinking
            and lesson.headers == self._headers
        }

    def lesson_from(self, refusal: Unsupported, lessons: list[Lesson]) -> Lesson | None:
        """None unless it names an optional setting that was sent in spite of `lessons`."""
        changes = self.changes(lessons)
        for path, value in self._given.items():
            setting, change = _SETTINGS[path], changes.get(path)
            if not self._is_named(path, refusal.name) or _could_be_quoted(value):
                continue
            if change and not change.replacement or refusal.is_value and not setting.values:
                continue
            least = self._thinking if setting.bounds else _THINKING_OFF
            if not refusal.is_value:
                return Lesson(path, "", "", least, self._headers)
            refused = (value, change.replacement) if change else (value,)
            nearest = self._nearest(refused, refusal.offered) if setting.name == _EFFORT else ""
            return Lesson(path, value, nearest, least, self._headers)
        return None

    def _is_named(self, path: str, name: str) -> bool:
        """By any of its spellings, or by a parent that holds nothing else."""
        setting, (parent, _, inner) = _SETTINGS[path], path.partition(".")
        if inner and name == parent and name not in _SETTINGS:
            return len(_members_of(self.members[parent])) == 1
        return setting is _SETTINGS.get(name) or setting.name.endswith(f".{name}")

    def _nearest(self, refused: tuple[str, ...], listed: tuple[str, ...]) -> str:
        """The effort to send, if any. One that asks for thinking never becomes `none`."""
        offered = [e for e in profiles.EFFORTS if e in listed] or _USUAL_EFFORTS
        offered = [e for e in offered if e not in (*refused, "none")]
        offered = [e for e in offered if e in self._dialect.quirks.efforts] or offered
        return profiles.nearest_effort(refused[0], tuple(offered)) if offered else ""

    def apply(self, lesson: Lesson) -> None:
        """Makes one of the `changes` to `members`."""
        parent, _, inner = lesson.path.partition(".")
        if parent not in self.members:  # it has been dropped whole
            return
        holder = _members_of(self.members[parent]) if inner else self.members
        if lesson.replacement:
            holder[inner or parent] = Raw(orjson.dumps(lesson.replacement))
        else:
            del holder[inner or parent]
        if inner and holder:
            self.members[parent] = Raw(json.encode(holder))
        elif inner:
            del self.members[parent]


def _could_be_quoted(value: Any) -> bool:
    """Whether it holds text that, echoed in an error, could pass for the upstream's own words."""
    if isinstance(value, dict):
        return any(not key.isidentifier() or " " in str(inner) for key, inner in value.items())
    return " " in str(value)


def _members_of(raw: Raw) -> dict[str, Raw]:
    members: dict[str, Raw] = large_json.decode(raw, dict[str, Raw], "")
    return members

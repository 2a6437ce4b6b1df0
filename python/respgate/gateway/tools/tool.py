"""What a tool that the gateway runs must implement. The model sees it as functions."""

import abc
import hashlib
import re
from collections.abc import Container, Sequence
from typing import ClassVar

from msgspec import Struct

from respgate.codec.json import Object
from respgate.gateway.context import RequestContext

# An event's type after `response.`, and its members beside `item_id` and `output_index`.
Event = tuple[str, Object]

_MAX_NAME = 64
_UNSAFE = re.compile(r"[^A-Za-z0-9_-]")
_CUT = "\n[the rest of this result was left out: it is too long]"


class Function(Struct):
    """What the model is offered. `name` comes from `FunctionNames`."""

    name: str
    description: str
    parameters: Object


class Exchange(Struct):
    """A call and its result, as the model is shown them."""

    name: str
    arguments: str
    output: str


class Result(Struct):
    """How an action ended."""

    item: Object  # the members that differ from those announced
    events: Sequence[Event] = ()  # ahead of `output_item.done`
    outcome: str = "completed"  # for the trace, so it holds nothing of the call or its result
    sealed: Object | None = None  # more members, which travel encrypted with the item
    dropped: Sequence[str] = ()  # for the trace: what the result had, and the item lacks


class Action(abc.ABC):
    """The making of one output item: a call, a request for approval, or a listing."""

    name = ""  # for the trace. Only an action with a name counts toward `max_tool_calls`
    ends_response = False  # the client must answer before the model goes on

    @abc.abstractmethod
    def announce(self, stem: str) -> tuple[Object, Sequence[Event]]:
        """The item of `output_item.added`, and the events that follow it.

        Its id is a prefix, `_` and `stem`, and may go on with `_` and more.
        """

    @abc.abstractmethod
    async def run(self) -> Result:
        """Runs once, after `announce`, in a task of its own. A tool's failure is a `Result`."""

    def failed(self, outcome: str, message: str) -> Result:
        """In place of what `run` would have returned, if it ran out of time."""
        return Result({}, outcome=outcome)


class FunctionNames:
    """Gives hosted functions names that any upstream takes, and that no other tool has."""

    def __init__(self, taken: Container[str]) -> None:
        self._taken = taken
        self._names: dict[tuple[str, ...], str] = {}
        self._given: set[str] = set()

    def of(self, *parts: str) -> str:
        """Always the same for the same parts, such as a server's label and its name for a tool."""
        if parts not in self._names:
            name = "__".join(parts)
            is_free = name not in self._taken and name not in self._given
            if not (is_free and 0 < len(name) <= _MAX_NAME) or _UNSAFE.search(name):
                digest = hashlib.sha256("\0".join(parts).encode()).hexdigest()
                name = f"{_UNSAFE.sub('_', name[: _MAX_NAME - 9])}_{digest[:8]}"
            self._names[parts] = name
            self._given.add(name)
        return self._names[parts]


class HostedTool(abc.ABC):
    """All of one request's tools of one kind, and that kind's items in its history.

    The constructor does no I/O, and refuses only what a provider would: the route may be one that
    runs such tools itself. `declared` has each tool under its place, such as `tools[2]`, and is
    empty if the kind is only in the history.
    """

    kind: ClassVar[str]  # what the `type` of its tools and its items starts with
    stores = False  # whether the response will be stored. The loop sets it

    def __init__(
        self,
        ctx: RequestContext,
        declared: dict[str, Object],
        include: list[str],
        names: FunctionNames,
    ) -> None:
        self.ctx = ctx
        self.settings = ctx.gateway.config.tools
        self.declared = declared
        self.include = include
        self.names = names
        self.dropped: list[str] = []  # what it ignores of the declared tools
        self.sources: dict[str, Object] = {}  # pages that text may cite, by `citations.key_of`

    @staticmethod
    def echo(tool: Object) -> Object:
        """A declared tool, valid or not, as responses and traces show it: without its secrets."""
        return tool

    def can_run(self) -> bool:
        """If not, the codec gets the declared tools as they are, and drops or refuses them."""
        return True

    def check(self, items: list[Object]) -> None:  # noqa: B027
        """Refuses what the gateway will not run, without I/O. `items` are this kind's in the input.

        It is the first call for a route on which the gateway runs the tools.
        """

    @property
    def must_open(self) -> bool:
        """Whether `open` has anything to do."""
        return False

    async def open(self) -> list[Action]:
        """Connects. Returns what comes before the model speaks: listings, then approved calls.

        An `ApiError` ends the request. A dry run, such as a count of tokens, never calls this.
        """
        return []

    @abc.abstractmethod
    def functions(self) -> list[Function]:
        """Before `open`, those that are known without it."""

    def select(self, selector: Object) -> list[str]:
        """The names of the functions that an entry of `tool_choice` with this kind's type means."""
        return [function.name for function in self.functions()]

    @abc.abstractmethod
    def call(self, name: str, arguments: str) -> Action:
        """For the model's call of one of `functions`. `arguments` need not be valid."""

    @abc.abstractmethod
    def replay(self, items: list[Object]) -> list[Exchange | Object | None]:
        """What takes each item's place upstream: an exchange, an item, or nothing.

        `items` are this kind's, in order: those of the input, unchecked, and then of the output so
        far. An item has the members of its `Result.sealed` again.
        """

    def usage(self) -> Object:
        """Its member of the response's `tool_usage`, if it has one."""
        return {}

    async def close(self) -> None:  # noqa: B027
        """Called however the request ends, in the task that called `open`."""


def shortened(text: str, most_bytes: int) -> str:
    """A result within `max_result_bytes`. If it was cut, it says so."""
    if len(data := text.encode()) <= most_bytes:
        return text
    return data[: most_bytes - len(_CUT)].decode(errors="ignore") + _CUT

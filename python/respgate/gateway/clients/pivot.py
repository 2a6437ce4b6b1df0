"""Builds the Responses request that stands for a Messages or Chat request on one route."""

import bisect
import hashlib
import re
from collections.abc import Callable, Container
from typing import Any, TypeVar

from msgspec import Raw, Struct, structs

from respgate.codec import interruption, json
from respgate.codec.json import Object, text_of
from respgate.codec.refusal import Refusal
from respgate.gateway import large_json
from respgate.gateway.clients.request import ClientRequest, is_given
from respgate.gateway.large_json import STEP, decode
from respgate.gateway.routing.route import Route

T = TypeVar("T")

_MAX_NAMED = 32
_FREED_AT_ONCE = 4096
_MAX_IDENTIFIER = 64
_MAX_UPSTREAM_STOPS = 4  # OpenAI's limit
_MIN_NATIVE_OUTPUT = 16
_UNSAFE_IN_HEADER = re.compile(r"[^A-Za-z0-9_.-]")
_ITEM = re.compile(r"input\[(\d+)\](\.(?:content|output))?")
_TOOL = re.compile(r"tools\[(\d+)\]")


def dropped_name(name: str, earlier: int, parent: str = "") -> str:
    """A name that the client chose, as it goes in a header after `earlier` others."""
    return "..." if earlier >= _MAX_NAMED else parent + _UNSAFE_IN_HEADER.sub("_", name[:64] or "_")


class _Call(Struct, tag="function_call", gc=False):
    """Most items are calls. As structs they take half the time to make and to encode."""

    call_id: str
    name: str
    arguments: Raw | str


class _Result(Struct, tag="function_call_output", gc=False):
    """A function's result that is only text."""

    call_id: str
    output: Raw | str


class Pivot:
    """A Responses request in the making, and what it leaves out of the client's."""

    def __init__(self, request: ClientRequest, route: Route, keeps_reasoning: bool) -> None:
        self.fields: Object = {"model": request.model, "store": False}
        self.dropped: list[str] = []
        self.repaired: list[str] = []
        self.stops: list[str] = []
        self.tool_origins: list[str] = []  # the client's place for each tool
        self._keeps_reasoning = keeps_reasoning
        self._request = request
        self._route = route
        self._is_native = route.upstream.traits.is_native
        self._takes_breakpoints = route.takes_cache_breakpoints
        self._items: list[Object | _Call | _Result] = []
        self.add: Callable[[Object | _Call | _Result], None] = self._items.append
        self._item_count = 0
        self._source = ""  # the client's list of messages
        self._starts: list[int] = []  # for each of those, the position of its first item

    def drop(self, name: str) -> None:
        """`name` is the client's."""
        if name not in self.dropped:
            self.dropped.append(name)

    def pass_or_drop_others(self, translated: frozenset[str]) -> None:
        """Deals with the top-level fields that have no translation."""
        root, passes = self._request.root, self._route.dialect.quirks.passes
        self.fields |= {name: root[name] for name in passes if name in root}
        self.drop_unknown(root, translated.union(passes) if passes else translated)

    def drop_unknown(
        self, members: dict[str, Raw], known: Container[str], parent: str = ""
    ) -> None:
        """Names those that are not `known`."""
        for name, value in members.items():
            if name not in known and is_given(value):
                self.drop(dropped_name(name, len(self.dropped), parent))

    def add_each(self, name: str, entries: list[T], convert: Callable[[int, T], None]) -> None:
        """Has `convert` add the items for each entry of the client's list `name`."""
        self._source, items, starts = name, self._items, self._starts
        try:
            for position, entry in enumerate(entries):
                if position & 255 == 255:
                    interruption.check()
                starts.append(len(items))
                convert(position, entry)
        except Refusal as refusal:
            raise refusal.within(f"{name}[{position}]") from None

    def message(self, role: str, parts: list[Object]) -> None:
        if parts:
            self.add({"type": "message", "role": role, "content": parts})

    def assistant_text(self, text: Raw | str, marker: Object | None) -> None:
        part: Object = {"type": "output_text", "text": text, "annotations": []}
        if self._is_native:  # where only input can be marked
            self.drop_marker(marker)
        else:
            self.mark(part, marker)
        self.add({"type": "message", "role": "assistant", "content": [part]})

    def reasoning(self, sealed: str) -> None:
        """The codec drops, and names, what the route did not issue."""
        sealed = sealed if self._keeps_reasoning else ""
        self.add({"type": "reasoning", "summary": [], "encrypted_content": sealed})

    def call(self, call_id: str, name: str, arguments: Raw | str) -> None:
        self.add(_Call(call_id, name, arguments))

    def result(self, call_id: str, parts: list[Object], kind: str = "function_call") -> None:
        if len(parts) == 1 and parts[0].keys() == {"type", "text"}:
            self.text_result(call_id, parts[0]["text"], kind)
        else:
            self.add({"type": f"{kind}_output", "call_id": call_id, "output": parts or ""})

    def text_result(self, call_id: str, text: Raw | str, kind: str = "function_call") -> None:
        """A string, except where markers come and go, which must change no other bytes."""
        if kind == "function_call" and not self._takes_breakpoints:
            self.add(_Result(call_id, text))
            return
        output = [{"type": "input_text", "text": text}] if self._takes_breakpoints else text
        self.add({"type": f"{kind}_output", "call_id": call_id, "output": output})

    def image(self, url: Raw | str, detail: str | None = None) -> Object:
        detail = detail or ("auto" if self._is_native else None)
        return {"type": "input_image", "image_url": url} | ({"detail": detail} if detail else {})

    def mark(self, part: Object, marker: Object | None) -> Object:
        """Puts a cache marker on the part in the route's form. It never causes a refusal."""
        if marker is None:
            return part
        offered = self._route.dialect.cache_ttls
        if self._takes_breakpoints:
            part["prompt_cache_breakpoint"] = {"mode": "explicit"}
        elif not self._is_native and (fitted := fit_marker(marker, offered)):
            part["cache_control"] = fitted
            if fitted is not marker:
                self.drop("cache_control.ttl")
        else:
            self.drop("cache_control")
        return part

    def drop_marker(self, marker: Object | None) -> None:
        """For a marker in a place where Responses has none."""
        if marker is not None:
            self.drop("cache_control")

    def mark_last(self, marker: Object | None) -> None:
        """For a marker at the top level, which stands for one on the last part."""
        if marker is None:
            return
        last = self._items[-1] if self._items else None
        if isinstance(last, _Result):
            last = self._items[-1] = {"type": "function_call_output", **structs.asdict(last)}
        last = last if isinstance(last, dict) else {}
        if isinstance(text := last.get("output"), Raw | str) and text:
            part = self.mark({"type": "input_text", "text": text}, marker)
            last["output"] = [part] if "cache_control" in part else text
        elif (parts := last.get("content") or last.get("output")) and last.get(
            "role"
        ) != "assistant":
            self.mark(parts[-1], marker)
        else:
            self.drop_marker(marker)

    def set_output_limit(self, asked: int | None) -> None:
        if asked is None:
            return
        limit = self._route.output_limit(asked, self._request.estimate)
        limit = max(limit, _MIN_NATIVE_OUTPUT) if self._is_native else limit
        if limit != asked:
            self.repaired.append("max_tokens_clamped")
        self.fields["max_output_tokens"] = limit

    def set_sampling(self, *names: str) -> None:
        for name in names:
            if (value := self._request.field(name, int | float)) is not None:
                self.fields[name] = value

    def set_effort(self, effort: str | None, wants_summary: bool) -> None:
        if effort is None:
            return
        summary = {"summary": "auto"} if wants_summary and effort != "none" else {}
        self.fields["reasoning"] = {"effort": effort, **summary}

    def set_logprobs(self, top: int | None) -> bool:
        """Asks for log probabilities, if they can be had. Call it after the other settings."""
        dialect = self._route.dialect
        effort = dialect.efforts.get(text_of(self.fields.get("reasoning"), "effort"))
        rejects = (*dialect.quirks.rejects, *(effort.rejects if effort else ()))
        # Text that the gateway cuts at a stop sequence would no longer match them.
        if "include.logprobs" in rejects or self.stops:
            return False
        self.fields["include"] = ["message.output_text.logprobs"]
        if top:
            self.fields["top_logprobs"] = top
        return True

    def set_identifier(self, name: str, value: str | None) -> None:
        """OpenAI takes 64 characters, so a longer value is hashed."""
        if value:
            is_short = len(value) <= _MAX_IDENTIFIER
            self.fields[name] = value if is_short else hashlib.sha256(value.encode()).hexdigest()

    def set_cache_key(self) -> None:
        """A Chat server may refuse the field, so it gets only a key that the client itself sent."""
        key, traits = self._request.field("prompt_cache_key", str), self._route.upstream.traits
        takes_key = self._is_native or bool(traits.cache_ttls and self._route.dialect.cache_ttls)
        is_rejected = "prompt_cache_key" in self._route.dialect.quirks.rejects
        derived = self._request.session if takes_key and not is_rejected else None
        self.set_identifier("prompt_cache_key", key or derived)

    def function(
        self, name: str, description: Raw, parameters: Raw | Object, strict: bool | None
    ) -> Object:
        """Responses is strict unless told otherwise, and would fill in every optional argument."""
        if (
            strict
            and self._is_native
            and not is_closed(decode(json.encode(parameters), Any, "tools"))
        ):
            self.drop("tools.strict")
            strict = False
        tool = {"type": "function", "name": name, "parameters": parameters, "strict": bool(strict)}
        if is_given(description):
            tool["description"] = description
        return tool

    def encode(self) -> bytes:
        """The request, after which the items are gone."""
        try:
            return large_json.encode({**self.fields, "input": self._items}, self._request.size)
        except RecursionError:
            raise Refusal("invalid_json", "", "nests deeper than 128 levels") from None
        finally:
            self._item_count = len(self._items)
            while self._items:  # in steps, since freeing holds the GIL too
                del self._items[-_FREED_AT_ONCE:]

    def origin_of(self, param: str) -> str:
        """For a place in an item or a tool, the client's message or tool that it came from."""
        if (tool := _TOOL.match(param)) and int(tool[1]) < len(self.tool_origins):
            member = param[tool.end() :]
            if self._request.protocol == "messages":
                member = member.replace(".parameters", ".input_schema", 1).removeprefix(".filters")
            return self.tool_origins[int(tool[1])] + member
        found = _ITEM.match(param)
        if not (found and int(found[1]) < self._item_count):
            return param
        position = bisect.bisect_right(self._starts, int(found[1])) - 1
        origin = f"{self._source}[{position}]" if position >= 0 else "system"
        return f"{origin}.content" if found[2] and origin.startswith("messages") else origin

    def with_stops(self, body: bytes) -> bytes:
        """The upstream's body, with the stop sequences if it can be trusted with them.

        The reply is matched against them either way. Models that think refuse them, or apply them
        to their reasoning, and Anthropic refuses one that is only white space.
        """
        dialect, field = self._route.dialect, self._route.upstream.traits.stop_field
        stops = [stop for stop in self.stops if not stop.isspace()][:_MAX_UPSTREAM_STOPS]
        if not (stops and field) or field in (*dialect.quirks.rejects, *dialect.body):
            return body
        effort = json.text_of(self.fields.get("reasoning"), "effort")
        if dialect.efforts[effort].thinks or dialect.quirks.thinks_by_default:
            return body
        pieces = (body[start : start + STEP] for start in range(1, len(body), STEP))
        return b"".join((json.encode({field: stops})[:-1], b",", *pieces))


def fit_marker(marker: Object, offered: tuple[str, ...]) -> Object | None:
    """The marker if its lifetime is on offer, else one of the default lifetime, else None."""
    if (json.text_of(marker, "ttl") or "default") in offered:
        return marker
    return {"type": "ephemeral"} if "default" in offered else None


def is_closed(schema: Any) -> bool:
    """Whether OpenAI can enforce it: each object requires all its members and admits no other."""
    pending = [schema]
    while pending:
        value = pending.pop()
        if isinstance(value, list):
            pending += value
        elif isinstance(value, dict):
            properties = json.object_of(value, "properties")
            if value.get("type") == "object" and (
                value.get("additionalProperties") is not False
                or properties.keys() - {*map(str, json.array_of(value, "required"))}
            ):
                return False
            pending += (inner for key, inner in value.items() if key != "properties")
            pending += properties.values()
    return True

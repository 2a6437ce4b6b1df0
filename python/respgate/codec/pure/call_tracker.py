"""Sorts an upstream's call fragments into calls, so that the client gets each call once.

Calls are announced in order, each as soon as its name is certain. One that may only repeat an
earlier call waits for the end of the reply, when the two can be compared. So does a call to a
built-in tool, whose item is valid only with its arguments.
"""

from collections.abc import Hashable
from typing import Any

from msgspec import Struct

from respgate.codec.json import Object, decode_object, encode, is_truncated
from respgate.codec.pure.arguments import Arguments, fingerprint, remainder
from respgate.codec.pure.builder import Builder
from respgate.codec.pure.built_ins import fit
from respgate.codec.pure.calls import OutputCall
from respgate.codec.pure.tool_names import ToolNames

_NAME_LIMIT = 1024


class Fragment(Struct):
    """What one chunk says of one call."""

    index: int | None = None
    id: str = ""
    name: str = ""
    arguments: bytes = b""
    default: bytes = b""  # the arguments, unless others follow
    is_raw: bool = False  # a custom tool's input, with no JSON around it
    extra: Object = {}  # Gemini's signature

    def opens_object(self) -> bool:
        """Whether the arguments start as a JSON object does, bare or in a string."""
        return self.arguments.lstrip(b" \t\r\n").startswith((b"{", b'"{'))

    def is_mid_arguments(self) -> bool:
        """Whether it has arguments that can only continue earlier ones."""
        return bool(self.arguments) and not self.opens_object()


def arguments_of(value: Any) -> bytes:
    """Arguments as text, whether they came as a string or as JSON."""
    if type(value) is str:
        return value.encode()
    return encode(value) if value and type(value) in (dict, list) else b""


class UpstreamCall:
    """A call as the upstream tells it."""

    def __init__(self, group: int, may_repeat: bool) -> None:
        self.group = group  # shared by the calls under one id, or under one index with no new id
        self.may_repeat = may_repeat
        self.id = ""
        self.name = ""
        self.last_name_piece = ""
        self.arguments = Arguments()
        self.default = b""
        self.is_raw = False
        self.extra: Object = {}
        self.call_id = ""  # set when it is announced
        self.announced_name = ""
        self.call: OutputCall | None = None
        self.forwarded = 0
        self.fitted: Object = {}  # a built-in call's `action` or `operation`

    def take_fitted(self, tool: str) -> tuple[Object | str, bool]:
        """Gives up its arguments for what `fit` makes of them, and whether they were whole."""
        text, self.arguments = self.arguments.text.decode(), Arguments()
        arguments = decode_object(text)
        return fit(tool, arguments), arguments is not None or not is_truncated(text)

    def has_overlong_name(self) -> bool:
        """Such a name is never looked up again, which keeps the work linear."""
        return len(self.name[: _NAME_LIMIT + 1].encode()) > _NAME_LIMIT


class CallTracker:
    """The calls of one reply."""

    def __init__(self, names_are_whole: bool) -> None:
        self.calls: list[UpstreamCall] = []
        self._names_are_whole = names_are_whole
        self._by_index: dict[int | None, UpstreamCall] = {}  # None is the latest
        self._by_id: dict[tuple[int | None, str], UpstreamCall] = {}
        self._announced = 0
        self._received = 0

    def add(self, fragment: Fragment, builder: Builder) -> None:
        """Takes a fragment that may start, continue or repeat a call."""
        if not (fragment.id or fragment.name or fragment.arguments or fragment.extra):
            return
        call = self._find(fragment, builder.tools)
        self._by_index[fragment.index] = self._by_index[None] = call
        if fragment.id:
            self._by_id[fragment.index, fragment.id] = self._by_id[None, fragment.id] = call
        self._extend(call, fragment, builder)

    def restate(self, position: int, fragment: Fragment, builder: Builder) -> None:
        """Takes the entry at `position` of a list of all the calls so far."""
        known = self._by_id.get((None, fragment.id))
        if not known and position < len(self.calls) and self.calls[position].name == fragment.name:
            known = self.calls[position]
        if known and fragment.name:
            self._extend(self._start(known), fragment, builder)
        else:
            self.add(fragment, builder)

    def _start(self, earlier: UpstreamCall | None) -> UpstreamCall:
        call = UpstreamCall(earlier.group if earlier else len(self.calls), earlier is not None)
        self.calls.append(call)
        return call

    def _find(self, fragment: Fragment, tools: ToolNames) -> UpstreamCall:
        call = self._by_index.get(fragment.index)
        if not fragment.id:
            if not call and not fragment.name and fragment.is_mid_arguments():
                call = self._by_index.get(None)
        elif known := self._by_id.get((fragment.index, fragment.id)):
            call = known
        elif known := self._by_id.get((None, fragment.id)):  # the same id under a new index
            return known if _continues(known, fragment) else self._start(known)
        elif call and call.id:  # some servers mint an id for every fragment
            is_next = not call.name or call.arguments.is_closed and fragment.opens_object()
            return call if _continues(call, fragment) and not is_next else self._start(None)
        if not call or fragment.name and call.name and _starts_another(call, fragment, tools):
            return self._start(call)
        return call

    def _extend(self, call: UpstreamCall, fragment: Fragment, builder: Builder) -> None:
        builder.envelope.upstream_items = len(self.calls)
        call.id = call.id or fragment.id
        call.default = fragment.default or call.default
        call.extra = fragment.extra or call.extra
        call.is_raw |= fragment.is_raw
        if fragment.name:
            call.name = _longer_name(call, fragment.name, builder.tools)
            call.last_name_piece = fragment.name
        call.arguments.feed(fragment.arguments)
        # Held text is billed too, if the client leaves before the end.
        self._received += len(fragment.arguments)
        builder.envelope.output_bytes += len(fragment.arguments)
        if call.call_id:
            _forward(call, builder)
        while self._announced < len(self.calls):
            waiting = self.calls[self._announced]
            if not self._is_ready(waiting, builder.tools):
                break
            _forward(waiting, builder)
            self._announced += 1

    def _is_ready(self, call: UpstreamCall, tools: ToolNames) -> bool:
        if call.may_repeat or not call.name or call.has_overlong_name():
            return False
        if tools.built_in(call.name):
            return False
        if self._names_are_whole:
            return True
        if call.arguments.text:
            return bool(tools.resolve(call.name)) or not tools.is_prefix(call.name)
        return call.name in tools.client_tools and not tools.is_prefix(call.name)

    def finish(self, builder: Builder, is_cut: bool) -> str:
        """Hands the builder all that was held. Returns what is wrong with the calls, if any."""
        problem = ""
        builder.envelope.output_bytes -= self._received
        calls = self._distinct(builder.tools)
        builder.envelope.output_bytes += sum(len(call.arguments.text) for call in calls)
        kept = []
        for call in calls:
            tool = not (call.call_id or builder.compacts) and builder.tools.built_in(call.name)
            if tool:
                fitted, is_whole = call.take_fitted(tool)
                if not is_whole or is_cut and (call is calls[-1] or isinstance(fitted, str)):
                    builder.leave_out_cut_call()
                    continue
                if isinstance(fitted, str):
                    return f"The model's call to '{tool}' cannot be run: {fitted}."
                call.fitted = fitted
            kept.append(call)
        for call in kept:
            if not call.name:
                problem = "The upstream sent a tool call without a name."
                continue
            if call.arguments.has_placeholder and not call.arguments.text:
                call.arguments.text += b"{}"
            _forward(call, builder)
            is_renamed = call.name != call.announced_name
            if (
                call.call
                and is_renamed
                and not call.call.rename(builder.tools.client_tool(call.name))
            ):
                problem = "The upstream changed a tool call's name after its arguments."
            call.arguments = Arguments()  # closing the call needs the room
        return problem

    def _distinct(self, tools: ToolNames) -> list[UpstreamCall]:
        for call in self.calls:
            call.arguments.finish()
            if call.default and not call.forwarded and bytes(call.arguments.text) in (b"", b"{}"):
                call.arguments = Arguments()
                call.arguments.feed(call.default)
                call.arguments.finish()
        if all(call.name and not call.may_repeat for call in self.calls):
            return self.calls
        kept: list[UpstreamCall] = []
        latest: dict[tuple[int, str], UpstreamCall] = {}
        seen: set[tuple[tuple[int, str] | None, Hashable]] = set()
        for call in self.calls:
            text = bytes(call.arguments.text)
            key, mark = (call.group, tools.resolve(call.name) or call.name), fingerprint(text)
            earlier = latest.get(key)
            if not call.name:
                is_repeat = (None, mark) in seen or not (text or call.id)
            else:
                is_repeat = (key, mark) in seen or bool(earlier and _merge(earlier, text))
            seen.update(((key, mark), (None, mark)))
            if not is_repeat:
                kept.append(call)
                latest[key] = call
            elif earlier:
                earlier.extra = call.extra or earlier.extra
        return kept


def _continues(call: UpstreamCall, fragment: Fragment) -> bool:
    is_open = bool(call.arguments.text) and not call.arguments.is_closed
    is_same = fragment.name == call.name and is_open and fragment.is_mid_arguments()
    return not fragment.name or is_same


def _is_same_name(call: UpstreamCall, piece: str, tools: ToolNames) -> bool:
    flat = tools.resolve(call.name)
    if flat and flat == tools.resolve(piece):
        return True
    return piece in (call.name, call.last_name_piece) and not tools.resolve(call.name + piece)


def _join(name: str, piece: str, tools: ToolNames) -> str:
    is_cumulative = piece.startswith(name) and not tools.resolve(name + piece)
    return piece if is_cumulative else name + piece


def _may_be_declared(name: str, tools: ToolNames) -> bool:
    return bool(tools.resolve(name)) or tools.is_prefix(name)


def _longer_name(call: UpstreamCall, piece: str, tools: ToolNames) -> str:
    if not call.name:
        return piece
    if _is_same_name(call, piece, tools):
        return call.name
    joined = _join(call.name, piece, tools)
    return call.name if tools.resolve(call.name) and not _may_be_declared(joined, tools) else joined


def _starts_another(call: UpstreamCall, fragment: Fragment, tools: ToolNames) -> bool:
    """Whether a named fragment under a call's own index and id begins a further call."""
    arguments = call.arguments
    if call.has_overlong_name():
        return True
    if _is_same_name(call, fragment.name, tools):
        is_again = arguments.is_closed and not fragment.is_mid_arguments()
        return is_again or arguments.holds_only(fragment.arguments)
    is_declared = bool(tools.resolve(call.name))
    are_both_declared = is_declared and bool(tools.resolve(fragment.name))
    is_finished = arguments.is_closed or arguments.has_placeholder and not arguments.text
    if _may_be_declared(_join(call.name, fragment.name, tools), tools):
        return is_finished and are_both_declared
    return is_finished or are_both_declared


def _merge(earlier: UpstreamCall, text: bytes) -> bool:
    """Whether one text is the start of the other. If so, the earlier call takes the longer."""
    known = earlier.arguments.text
    if text == b"{}" or known.startswith(text):
        return True
    is_unfinished = not known or known.startswith(b"{") and not earlier.arguments.is_closed
    rest = remainder(bytes(known), text) if is_unfinished and len(known) <= 4 * len(text) else None
    if rest is not None:
        known += rest
    return rest is not None


def _forward(call: UpstreamCall, builder: Builder) -> None:
    """Announces the call if it is new, and sends the arguments that the client lacks."""
    is_new = not call.call_id
    if is_new:
        call.call_id, call.announced_name = builder.claim_call_id(call.id), call.name
        builder.expect_call()
    if call.extra:  # a reasoning item carries it back
        builder.reasoning_state().setdefault("extras", {})[call.call_id] = call.extra
        call.extra = {}
    if is_new:
        call.call = builder.start_call(call.call_id, call.name, call.is_raw, call.fitted)
        call.fitted = {}
    builder.extend_call(call.call, call.arguments.text[call.forwarded :].decode())
    call.forwarded = len(call.arguments.text)

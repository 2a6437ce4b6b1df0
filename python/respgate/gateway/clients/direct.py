"""A route of the client's own protocol: the request and the reply pass with few changes."""

import abc
import contextlib
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import Raw

from respgate.codec import engine, json
from respgate.codec.interface import Outcome, ReplySize, Sealer
from respgate.codec.json import Object
from respgate.codec.refusal import Refusal
from respgate.codec.usage import Meter
from respgate.codec.vocabulary import PINGS, Vocabulary
from respgate.gateway import large_json
from respgate.gateway.clients.adapter import Adapter
from respgate.gateway.clients.pivot import fit_marker
from respgate.gateway.clients.request import ClientRequest, is_given
from respgate.gateway.large_json import decode
from respgate.gateway.offload import LARGE, MAX_BODY
from respgate.gateway.routing.route import Route

_LINE_FEED = ord("\n")
_EDGE = 3  # events at either end of a burst, where a reply opens and closes
_MAX_STREAM = 512 << 20
_PADDING = (b"null", b'""', b"[]", b"{}", *PINGS)
_LONGEST_PADDING = max(map(len, _PADDING))
_FINISH_REASONS = Vocabulary().finish_reasons
_STATUS_BY_MEANING = {"completed": "completed", "tool_calls": "completed", "failed": "failed"}
_SEVERITY = ("completed", "incomplete", "failed")
_CLIENTS_NAMES = {"text.verbosity": "verbosity"}  # where a profile's name for a field differs


class Seals:
    """Seals an upstream's reasoning state, so that it returns only to the route that made it."""

    def __init__(self, sealer: Sealer, route: Route) -> None:
        self._sealer = sealer
        self._issuer = route.dialect.issuer

    def seal(self, state: Object) -> str:
        return self._sealer.seal_reasoning(json.encode({"issuer": self._issuer, **state}))

    def open(self, sealed: str) -> Object | None:
        """None if another route, or another key, made it."""
        payload = self._sealer.open_reasoning(sealed)
        state: Object = json.decode(payload) if payload else {}
        return state if state.get("issuer") == self._issuer else None


class Splice:
    """A copy of a request's top level, and the changes that a route needs made to it."""

    def __init__(self, request: ClientRequest, route: Route) -> None:
        self.members: dict[str, Any] = request.root | {"model": route.model}
        self.dialect = route.dialect
        self.dropped: list[str] = []
        self.repaired: list[str] = []
        self.cache_ttl = ""  # the longer lifetime, if a marker that goes out asks for it
        self.output_limit: int | None = None
        self.adds_block_binding = False
        self._request = request
        self._route = route
        self._opened: set[str] = set()
        for name in route.dialect.quirks.rejects:
            name = _CLIENTS_NAMES.get(name, name)
            if name in self.members and is_given(self.members.pop(name)):
                self.drop(name)

    def drop(self, name: str) -> None:
        if name not in self.dropped:
            self.dropped.append(name)

    def entry(self, name: str, position: int) -> Object:
        """One entry of a top-level list, decoded so that it can be changed. The rest stay raw."""
        if name not in self._opened:
            self._opened.add(name)
            self.members[name] = decode(self.members[name], list[Raw], name)
        entries = self.members[name]
        if isinstance(entries[position], Raw):
            entries[position] = decode(entries[position], Object, name)
        found: Object = entries[position]
        return found

    def remove_entries(self, name: str, positions: set[int]) -> None:
        if positions:
            self.members[name] = [e for n, e in enumerate(self.members[name]) if n not in positions]

    def takes_marker(self, marker: Object | None) -> bool:
        if marker is None:
            return True
        is_taken = fit_marker(marker, self._route.dialect.cache_ttls) is marker
        if is_taken and marker.get("ttl") == "1h":
            self.cache_ttl = "1h"
        return is_taken

    def fit_markers(self, holder: Any) -> None:
        """Fits the cache markers on a decoded entry, and in its content, to the route."""
        if not isinstance(holder, dict):
            return
        marker = holder.get("cache_control")
        if isinstance(marker, dict) and not self.takes_marker(marker):
            del holder["cache_control"]
            if fitted := fit_marker(marker, self._route.dialect.cache_ttls):
                holder["cache_control"] = fitted
            self.drop("cache_control.ttl" if fitted else "cache_control")
        for inner in json.array_of(holder, "content"):
            self.fit_markers(inner)

    def fit_top_level_marker(self) -> None:
        if (
            marker := self._request.field("cache_control", Object)
        ) and "cache_control" in self.members:
            holder = {"cache_control": marker}
            self.fit_markers(holder)
            del self.members["cache_control"]
            self.members |= holder

    def clamp_output(self, name: str, asked: int) -> int:
        limit = self._route.output_limit(asked, self._request.estimate)
        if limit != asked:
            self.repaired.append("max_tokens_clamped")
        if name not in self._route.dialect.quirks.rejects:
            self.members[name] = self.output_limit = limit
        return limit

    def encode(self) -> bytes:
        return large_json.encode(self.members | self._route.dialect.body, self._request.size)


class DirectReply(abc.ABC):
    """Forwards a reply under the model's public name, and reads its ending and usage on the way.

    One body in answer to a streamed request, or the reverse, goes to an `adapter` instead.
    """

    sequence = 0  # only Responses events are numbered

    def __init__(self, public_name: str, stream: bool, seals: Seals) -> None:
        self.ended = False
        self.error: bytes | None = None
        self.make_adapter: Callable[[], Adapter] | None = None
        self.adapter: Adapter | None = None
        self._public_name = public_name
        self._stream = stream
        self._seals = seals
        self._meter = Meter()
        self._splitter = engine.make_splitter()
        self._received = 0
        self._is_whole = False
        self._whole = bytearray()
        self._opening: bytearray | None = bytearray()  # events held until the first output
        self._has_output = False
        self._output_bytes = 0
        self._kept_bytes = 0  # of the events that have been forwarded
        self._status = ""  # until the upstream gives a reason for stopping
        self._last = b""

    def feed(self, data: bytes, last: bool) -> bytes:
        if self.ended:
            return b""
        if not self._received:
            data = data.lstrip(b" \t\r\n\xef\xbb\xbf")  # keep-alive padding, or a byte order mark
            self._is_whole = data.startswith(b"{")
            if data and self._is_whole == self._stream and self.make_adapter:
                self.adapter = self.make_adapter()
        self._received += len(data)
        events = b""
        if self.adapter:
            events = self.adapter.feed(data, last)
            self.ended, self.error = self.adapter.ended, self.adapter.error
            return events
        if self._stream and not self._is_whole:
            events = self._feed_stream(data, last)
        else:
            self._whole += data
        is_held = self._opening is not None and self._received > MAX_BODY
        if is_held or self._splitter.held > MAX_BODY or self._received > _MAX_STREAM:
            self._fail("The upstream's reply is too large.")
        elif last and self._whole:
            self._finish_whole()
        elif last and not self.ended:
            self._finish_stream(has_marker=False)
        if self._opening is None:
            return events
        if not (self._has_output or self.ended and not self.error):
            self._opening += events
            return b""
        events, self._opening = b"".join((bytes(self._opening), events)), None
        return events

    def _feed_stream(self, data: bytes, last: bool) -> bytes:
        events = [*self._splitter.feed(data)]
        if last:  # the last event may lack its blank line, unless it was cut
            tail = self._splitter.feed(b"\n\n")
            events += (e for e in tail if e[0] == b"[DONE]" or json.decode_object(_text(e[0])))
        payloads: list[bytes] = []
        for payload, is_error in events:
            if is_error:
                forwarded = self._read_events(payloads)
                self._fail_with(payload)
                return forwarded
            if len(payload) > _LONGEST_PADDING or payload not in _PADDING:
                payloads.append(payload.replace(b"\n", b" ") if _LINE_FEED in payload else payload)
        return self._read_events(payloads) if payloads else b""

    def _read_events(self, payloads: list[bytes]) -> bytes:
        """Most of a burst is text. That is read in one step, in a fifth of the time."""
        if len(payloads) <= 4 * _EDGE:
            return self._read_each(payloads)
        first = self._read_each(payloads[:_EDGE])
        middle = payloads[_EDGE:-_EDGE]
        run = b"" if self.ended else self._read_text_run(middle) or self._read_each(middle)
        return b"".join((first, run, b"" if self.ended else self._read_each(payloads[-_EDGE:])))

    def _finish_whole(self) -> None:
        body = _decode_repaired(self._whole)
        self._whole = bytearray()
        if type(body) is not dict:
            self._fail("The upstream sent something that is not a JSON object.")
        elif body.get("error") or body.get("type") == "error":
            self._fail_with(json.encode(body))
        elif self._stream or not self._read_whole(body):
            self._fail("The upstream's reply is not in the form that was asked for.")
        elif not self.error:
            body["model"] = self._public_name
            self.ended, self._last = True, large_json.encode(body, self._received)

    def _record_reason(self, reason: str) -> None:
        """A reason that is not known to mean success is never traced as one."""
        meaning = _FINISH_REASONS.get(json.fold_case(reason), "")
        status = _STATUS_BY_MEANING.get(meaning, "incomplete")
        self._status = max(status, self._status or status, key=_SEVERITY.index)

    def _count_output(self, text: Raw) -> None:
        if len(text) > len('""') and is_given(text):
            self._has_output = True
            self._output_bytes += _unescaped_size(text) - len('""')

    def _fail(self, message: str) -> None:
        self._fail_with(json.encode({"error": {"message": message}}))

    def _fail_with(self, body: bytes) -> None:
        if not self.ended:
            self.ended, self.error = True, body[:LARGE]

    def end(self) -> bytes:
        return self.adapter.end() if self.adapter else self._last

    def outcome(self) -> Outcome:
        if self.adapter:
            return self.adapter.outcome()
        status = "failed" if self.error else self._status if self.ended else "in_progress"
        return Outcome(status, self._meter.usage, self._output_bytes, self._meter.report())

    def hosted_items(self) -> bytes:
        """Hosted tools are billed from the usage report here, not from items."""
        return b""

    def long_text(self, number: int, start: int, size: int) -> bytes:
        assert self.adapter, "only the codec writes placeholders"
        return self.adapter.long_text(number, start, size)

    def size(self) -> ReplySize:
        if self.adapter:
            return self.adapter.size()
        other = len(self._opening or b"") + len(self._last)
        return ReplySize(self._kept_bytes, other, self._splitter.held + len(self._whole))

    def discard(self) -> None:
        if self.adapter:
            self.adapter.discard()
        self._splitter, self._whole, self._last = engine.make_splitter(), bytearray(), b""

    @abc.abstractmethod
    def _read_each(self, payloads: list[bytes]) -> bytes:
        """The events for the client. Stops at the one that ends the reply."""

    @abc.abstractmethod
    def _read_text_run(self, payloads: list[bytes]) -> bytes | None:
        """The same, or None unless each event holds only text or reasoning."""

    @abc.abstractmethod
    def _finish_stream(self, has_marker: bool) -> None:
        """The stream is over, with or without its protocol's last marker."""

    @abc.abstractmethod
    def _read_whole(self, body: Object) -> bool:
        """Reads an unstreamed reply, and may change it. False if it is not one."""

    @abc.abstractmethod
    def heartbeat(self) -> bytes: ...


def _text(data: bytes | bytearray) -> str:
    return data.decode(errors="replace")


def _unescaped_size(text: Raw) -> int:
    if len(text) <= LARGE:
        return json.unescaped_size(bytes(text))
    steps = (memoryview(text)[start : start + LARGE] for start in range(0, len(text), LARGE))
    return sum(json.unescaped_size(bytes(step)) for step in steps)


def _decode_repaired(data: bytearray) -> Any:
    """None if it is not JSON."""
    with contextlib.suppress(ValueError, RecursionError, Refusal):
        is_large_object = len(data) > LARGE and data.startswith(b"{")
        return decode(Raw(data), Any, "") if is_large_object else json.decode(data)
    return json.decode_object(json.replace_lone_surrogates(_text(data).encode(), b"")[0].decode())


def decode_event(decoder: msgspec.json.Decoder[Any], payload: bytes) -> Any:
    """None if it is not of the decoder's shape. The payload is forwarded as it came either way."""
    try:
        return decoder.decode(payload)
    except (ValueError, RecursionError):
        pass
    try:
        return decoder.decode(json.replace_lone_surrogates(_text(payload).encode(), b"")[0])
    except (ValueError, RecursionError):
        return None

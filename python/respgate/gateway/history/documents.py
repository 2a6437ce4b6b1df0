"""Puts a PDF's, Word file's or workbook's text in its place, for a route that cannot take it."""

import hashlib
from collections.abc import Awaitable, Callable, Collection
from typing import NamedTuple

from respgate.codec.interface import Request
from respgate.codec.refusal import Refusal
from respgate.gateway import request_work
from respgate.gateway.context import RequestContext
from respgate.gateway.history import file_parts, spans
from respgate.gateway.history.attachments import MAX_FILES, too_large_inline, too_many_files
from respgate.gateway.history.extraction import Extract
from respgate.gateway.history.file_parts import Content, Part
from respgate.gateway.history.media import DOCUMENTS, document_hint, document_kind, kind_of
from respgate.gateway.history.spans import Span, Writer
from respgate.gateway.history.steps import Steps, run_steps
from respgate.gateway.memory import BODY_COPIES
from respgate.gateway.offload import MAX_BODY, offload_if_costly
from respgate.gateway.routing.failures import Failure
from respgate.gateway.routing.route import Route
from respgate.store.files import File

_MAX_UPLOAD = 50 << 20
_LOAD_COPIES = 2  # in pieces, and joined
_BY_URL = "it is given by URL, and the gateway fetches none"


class _Place(NamedTuple):
    """Where a file part is in the input."""

    item: int
    member: str  # `content` or `output`
    position: int


class _Source(NamedTuple):
    """A file that may be a document."""

    filename: str
    identity: str  # the same whenever its bytes are
    size: int
    load: Callable[[], Awaitable[tuple[bytes, str]]]  # its bytes, and their declared type


class _Found(NamedTuple):
    """What a file part turned out to hold."""

    filename: str
    is_document: bool = False
    extract: Extract | None = None  # None if the part stays as it is


class Documents:
    """Decides, for each route that one request tries, which of its documents go as text.

    Where the profile does not say what an upstream takes, it gets the files until it refuses.
    """

    def __init__(self, ctx: RequestContext) -> None:
        self._on_trial: Route | None = None  # it was last sent a file that it may not take
        self._ctx = ctx
        self._refusals: dict[Route, str] = {}

    def taken_by(self, route: Route) -> Collection[str]:
        """The kinds that it gets as files."""
        quirks = route.dialect.quirks
        if quirks.text_only or route in self._refusals:
            return ()
        if quirks.documents is not None:
            return quirks.documents
        return DOCUMENTS if route.upstream.traits.is_native else ("pdf",)

    def note_sent(self, route: Route) -> None:
        """The latest translation holds a document as a file."""
        self._on_trial = route if route.dialect.quirks.documents is None else None

    def repair(self, failure: Failure) -> bool:
        """Whether the route should be tried again, with text."""
        if not (self._on_trial and failure.may_refuse_file):
            return False
        self._refusals[self._on_trial], self._on_trial = failure.message, None
        return True

    async def as_text(self, request: Request, route: Route) -> tuple[Request, list[str], list[str]]:
        """The request for this route, what it has lost, and the repairs made to it."""
        taken, memory, self._on_trial = self.taken_by(route), self._ctx.memory, None
        # A well-labelled inline PDF is the one file that is not among the references.
        takes_all = "pdf" in taken and (len(taken) == len(DOCUMENTS) or not request.has_references)
        if takes_all and route.dialect.quirks.documents is not None:
            return request, [], []
        items = await offload_if_costly(request.size, request.items)
        parts, first_new = await run_steps(len(items), _find(items))
        texts: dict[_Place, bytes] = {}
        dropped: set[str] = set()
        repaired, total = [], 0
        for place, part in parts.items():
            found = await _read(self._ctx, part, taken)
            if not (extract := found.extract):
                if found.is_document:
                    self.note_sent(route)
                continue
            text = extract.text
            if not extract.problem:
                repaired = ["document_as_text"]
                dropped.update(f"input.file.{loss}" for loss in extract.lost)
            elif place.item >= first_new:
                raise self._refusal(place, found.filename, extract.problem, route)
            else:
                dropped.add("input.file")
                text = f"[This file could not be read: {extract.problem}.]".encode()
            if (total := total + len(text)) > MAX_BODY:
                raise too_large_inline()
            memory.hold("documents", total * BODY_COPIES)
            texts[place] = await run_steps(len(text), _text_part(part, found.filename, text))
        if texts:
            del parts
            items = await run_steps(len(items) + total, _replaced(items, texts))
            request = await request_work.with_items(memory, request, items)
        return request, sorted(dropped), repaired

    def _refusal(self, place: _Place, filename: str, problem: str, route: Route) -> Refusal:
        cause = f" ({said})" if (said := self._refusals.get(route)) else ""
        return Refusal(
            "unreadable_document",
            f"input[{place.item}].{place.member}[{place.position}]",
            f"holds the file {filename[:100]!r}, which this model does not take{cause}, "
            f"and its text cannot be sent: {problem}",
        )


async def _read(ctx: RequestContext, part: Part, taken: Collection[str]) -> _Found:
    """Whatever else is wrong with a part, such as a missing upload, is left to `attachments`."""
    filename = part.filename or "file"
    if part.file_id:
        file = await ctx.gateway.store.files.get(part.file_id, ctx.caller.name)
        return await _read_upload(ctx, file, taken) if file else _Found(filename)
    if not part.file_data:
        members = await run_steps(len(part.link), spans.members(part.link, ("file_url",)))
        is_lost = "pdf" not in taken and spans.is_set(members.get("file_url"))
        return _Found(filename, extract=Extract(_BY_URL) if is_lost else None)
    hint, size = document_hint(part.file_data, filename), len(part.file_data)
    if not hint or hint in taken:
        return _Found(filename, bool(hint))

    async def load() -> tuple[bytes, str]:
        content = await run_steps(size, file_parts.decode_file_data(part))
        return (content.data, content.declared_type) if content else (b"", "")

    digest = await offload_if_costly(size * 2, hashlib.sha256, part.file_data)
    return await _extracted(ctx, _Source(filename, digest.hexdigest(), size, load), taken)


async def _read_upload(ctx: RequestContext, file: File, taken: Collection[str]) -> _Found:
    filename, hint = file.filename.decode(), kind_of(file.media_type)
    if hint not in ("pdf", "other") or hint in taken:
        return _Found(filename, hint == "pdf")
    if file.size > _MAX_UPLOAD:
        kind = document_kind(b"", filename, file.media_type)
        too_large = Extract(f"it is over {_MAX_UPLOAD >> 20} MB")
        return _Found(filename, bool(kind), None if kind in ("", *taken) else too_large)

    async def load() -> tuple[bytes, str]:
        pieces = [piece async for piece in ctx.gateway.store.files.read(file)]
        return await offload_if_costly(file.size, b"".join, pieces), file.media_type

    return await _extracted(ctx, _Source(filename, file.id, file.size, load), taken)


async def _extracted(ctx: RequestContext, source: _Source, taken: Collection[str]) -> _Found:
    owner, extractor = ctx.caller.name, ctx.gateway.extractor
    if extract := extractor.known(owner, source.identity):
        return _Found(source.filename, True, None if extract.kind in taken else extract)
    ctx.memory.hold("document", source.size * _LOAD_COPIES)
    try:
        data, label = await source.load()
        kind = await offload_if_costly(len(data), document_kind, data, source.filename, label)
        if kind and kind not in taken:
            extract = await extractor.extract(owner, source.identity, kind, data)
        return _Found(source.filename, bool(kind), extract)
    finally:
        ctx.memory.release("document")


def _list_in(value: memoryview) -> Steps[list[memoryview]]:
    """An array's entries; none for any other value."""
    if value[0] != ord("["):
        return []
    end = len(value) - 1
    while value[end] != ord("]"):
        end -= 1
        yield
    offsets = yield from spans.commas(inside := value[1:end])
    return [spans.value_at(inside, offsets, n) for n in range(len(offsets) - 1)]


def _find(items: bytes) -> Steps[tuple[dict[_Place, Part], int]]:
    """The file parts, and the position of the first item that is new.

    An item is old once the model has written after it, and a result also once the user has.
    """
    offsets = yield from spans.commas(items)
    parts: dict[_Place, Part] = {}
    for index in range(len(offsets) - 1):
        yield
        if items.find(b'"input_file"', offsets[index] + 1, offsets[index + 1]) < 0:
            continue
        item = spans.value_at(items, offsets, index)
        for member, value in (yield from spans.members(item, ("content", "output"))).items():
            for position, entry in enumerate((yield from _list_in(value))):
                kind = yield from spans.members(entry, ("type",))
                if spans.short(kind.get("type")) == "input_file":
                    [part] = yield from file_parts.read_all([bytes(entry)])
                    parts[_Place(index, member, position)] = part
                    if len(parts) > MAX_FILES:
                        raise too_many_files()
                yield
    has_user = False
    for index in reversed(range(len(offsets) - 1)):
        found = yield from spans.members(spans.value_at(items, offsets, index), ("type", "role"))
        role, kind_name = spans.short(found.get("role")), str(spans.short(found.get("type")))
        is_models = role == "assistant" or kind_name.endswith(("_call", "reasoning"))
        if is_models or kind_name == "compaction_trigger" or has_user and "_output" in kind_name:
            return parts, index + 1
        has_user |= role == "user"
    return parts, 0


def _text_part(part: Part, filename: str, text: bytes) -> Steps[bytes]:
    content = Content(filename, text, "text/plain; charset=utf-8")
    measured = yield from file_parts.measured(content, "utf-8")
    replacement = file_parts.as_text(part, measured)
    return (yield from replacement._replace(dropped=(*replacement.dropped, "detail")).write())


def _replaced(items: bytes, texts: dict[_Place, bytes]) -> Steps[bytes]:
    offsets, writer = (yield from spans.commas(items)), Writer()
    members = {place.item: place.member for place in texts}
    for index in range(len(offsets) - 1):
        item = spans.value_at(items, offsets, index)
        yield from writer.write(b"," if index else b"")
        if not (member := members.get(index)):
            yield from writer.write(item)
            continue
        found = yield from spans.members(item, (member,))
        pieces: list[Span] = []
        for position, entry in enumerate((yield from _list_in(found[member]))):
            pieces += b"," if position else b"[", texts.get(_Place(index, member, position), entry)
        yield from writer.write_object({member: (*pieces, b"]")}, item)
    return writer.join()

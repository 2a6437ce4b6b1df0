"""A request's place in a conversation: the history that it continues, and what it leaves."""

import asyncio
import functools

from respgate.codec.interface import Request
from respgate.codec.vocabulary import CHECKPOINT
from respgate.errors import ApiError, invalid
from respgate.gateway import request_work
from respgate.gateway.context import RequestContext
from respgate.gateway.history import rewrites
from respgate.gateway.history.conversation import Turn, linked_prompt, prompt_of
from respgate.gateway.history.items import dereference, ids_of
from respgate.gateway.history.retained import Retained
from respgate.gateway.history.runs import join, rewritten, too_long
from respgate.gateway.history.socket_history import LastResponse, SocketHistory
from respgate.gateway.history.steps import STEP_BYTES, Steps, run_steps
from respgate.gateway.memory import BODY_COPIES
from respgate.gateway.offload import MAX_BODY, offload_if_costly
from respgate.gateway.redaction import storable
from respgate.gateway.request_work import IN_PYTHON
from respgate.store.columns import BrokenChain
from respgate.store.responses import History

_EARLY_BYTES = 16 << 10
_CHECKPOINT = CHECKPOINT.encode()


def _preamble(request: Request) -> bytes:
    return rewrites.preamble_in(request.items())


def _missing(message: str) -> ApiError:
    return ApiError(404, "previous_response_not_found", message, "previous_response_id")


async def _has_checkpoint(items: bytes) -> bool:
    def search() -> Steps[bool]:
        for start in range(0, len(items), STEP_BYTES):
            if items.find(_CHECKPOINT, start, start + STEP_BYTES + len(_CHECKPOINT)) >= 0:
                return True
            yield
        return False

    return await run_steps(len(items), search())


def _check_results(given: bytes, history: list[bytes]) -> Steps[None]:
    """The socket's history is ours, so a result for no call in it is the client's mistake."""
    if len(given) <= STEP_BYTES and b"_call_output" not in given:
        return
    unmatched = set((yield from ids_of(given, "call_id", "_call_output"))) - {""}
    for run in (given, *reversed(history)):
        if unmatched:
            unmatched.difference_update((yield from ids_of(run, "call_id", "_call")))
    if unmatched:
        raise invalid("input", f"No tool call has the call_id '{min(unmatched)[:100]}'.")


class Chain:
    """Resolves what a request refers to, and stores the response that it gets. Needs `close`."""

    def __init__(
        self,
        ctx: RequestContext,
        stores: bool = False,
        socket: SocketHistory | None = None,
        answers: bool = False,
    ) -> None:
        self._ctx = ctx
        self._store = ctx.gateway.store
        self._responses = self._store.responses
        self._owner = ctx.caller.name
        self._trace_id = ctx.trace.id
        self._memory = ctx.memory
        self._stores = stores
        self._socket = socket
        self._answers = answers  # so it adds to the conversation that it names
        self._turn: Turn | None = None
        self._history: list[bytes] = []
        self._parent: str | None = None
        self._preamble: bytes | None = None  # what outlasts this request's `compaction_trigger`
        self._prompt: Retained | None = None  # every item that it builds on, if `save` may need it
        self._is_trimmed = False  # a summary has replaced items that the chain still holds
        self._may_summarise = False
        self._given: bytes | int = b""  # the request's own items, or their size once saved
        self._early: asyncio.Task[None] | None = None
        self._borrowed = 0  # of the key's disk, for the early write

    @property
    def keeps(self) -> bool:
        """Whether the response must go to `save`."""
        return bool(self._stores or self._socket or self._turn)

    async def resolve(self, request: Request) -> Request:
        """The request with its whole history inline."""
        previous, socket, refers = (
            request.previous_response_id,
            self._socket,
            request.has_references,
        )
        conversation = request.conversation
        if not (previous or conversation or refers or self.keeps or request.has_checkpoint):
            return request
        memory = self._memory
        replacements = (
            await dereference(request, self._owner, self._store, memory) if refers else None
        )
        size = request.size + sum(map(len, replacements or ()))
        given = await offload_if_costly(size, request.items, replacements)
        differs = bool(replacements)
        del replacements
        history: list[bytes] = []
        if last := socket.take(previous) if socket else None:
            history = [*last.runs]
            size = sum(map(len, history))
            memory.add(size * BODY_COPIES)
            await run_steps(len(given), _check_results(given, history))
            self._parent = previous if last.is_stored else None
        elif previous:
            history = await self._stored_history(previous, len(given), request)
            self._parent = previous
        elif conversation and self._answers:
            self._turn = Turn(self._ctx, conversation)
            history = await self._turn.begin(
                await storable(memory, request, given), request.compacts
            )
        elif conversation:
            history, _ = await prompt_of(conversation, self._owner, self._store, memory)
        if socket:
            self._history = [*history, given]
            memory.hold("history", sum(map(len, self._history)))
        whole = await join(*history, given) if history else given
        differs = differs or bool(history)
        del history
        if self._stores:
            self._given = await storable(
                memory, request, given if self._parent or self._turn else whole
            )
            memory.hold("given", len(self._given))
        request, whole = await self._inline(request, whole, differs)
        if request.compacts:
            preamble = await request_work.run(memory, IN_PYTHON, request, _preamble, request)
            self._preamble = await storable(memory, request, preamble)
            memory.hold("preamble", len(self._preamble))
        self._may_summarise = request.compact_threshold is not None
        may_restart = (self._stores or socket) and (self._may_summarise or self._is_trimmed)
        if may_restart or self._stores and self._parent:
            self._prompt = Retained(self._store, self._owner, memory, "prompt")
            await self._prompt.write(await storable(memory, request, whole))
        return request

    async def _inline(self, request: Request, whole: bytes, differs: bool) -> tuple[Request, bytes]:
        """The request with the items of `whole` that no summary has replaced, and those items."""
        if differs and len(whole) <= MAX_BODY:
            request = await request_work.with_items(self._memory, request, whole)
        if request.has_checkpoint or len(whole) > MAX_BODY and await _has_checkpoint(whole):
            live = await rewritten(self._memory, rewrites.live_items, whole)
            whole, self._is_trimmed = live or whole, bool(live)
        if len(whole) > MAX_BODY:
            raise too_long()
        if self._is_trimmed:
            request = await request_work.with_items(self._memory, request, whole)
        return request, whole

    def save_input_early(self) -> None:
        """A large input is written now, so that it is not held while the answer streams."""
        given = self._given
        if isinstance(given, int) or len(given) <= _EARLY_BYTES:
            return
        if self._store.cap.borrow(self._owner, len(given)):
            self._given = self._borrowed = len(given)
            self._early = asyncio.create_task(self._write_input(given))
            # `save` may never come to collect its error.
            self._early.add_done_callback(lambda task: task.cancelled() or task.exception())

    async def _write_input(self, given: bytes) -> None:
        try:
            await self._responses.drafts.write(self._id, self._owner, "input", given)
        finally:
            del given  # an error's traceback holds this frame
            self._memory.hold("given", 0)

    def close(self) -> None:
        """Removes what it has put on disk, other than a stored response."""
        if self._turn:
            self._turn.close()
        if self._prompt:
            self._prompt.close()
        if self._early:
            self._early.cancel()
            self._early = None  # its error's frames hold the input, and this chain
        if not self._stores:
            return
        deletion = self._responses.drafts.discard(self._id)
        if borrowed := self._borrowed:
            give_back = functools.partial(self._store.cap.give_back, self._owner, borrowed)
            if deletion:
                deletion.add_done_callback(lambda _: give_back())
            else:
                give_back()

    @property
    def _id(self) -> str:
        return f"resp_{self._trace_id}"

    async def _stored_history(self, previous: str, added: int, request: Request) -> list[bytes]:
        try:
            history = await self._responses.history(previous, self._owner, continuing=True)
            if history is None:
                job = await self._store.jobs.find(previous, self._owner)
                if job and job.state == "running":
                    raise invalid("previous_response_id", f"'{previous}' has not finished yet.")
                raise _missing(f"No stored response is named '{previous[:100]}'.")
            if history.size + added > MAX_BODY and not (
                request.has_checkpoint or await self._responses.predates_restarts(previous)
            ):
                raise too_long()
            if not request.compacts:
                self._check_cap(history)
            self._memory.add(history.size * BODY_COPIES)
            await self._responses.columns.load(history.columns)
        except BrokenChain as broken:
            raise _missing(
                f"'{previous}' continues '{broken}', which is no longer stored."
            ) from None
        runs = [column.data for column in history.columns if column.data]
        if not history.link:
            return runs
        earlier = await linked_prompt(history.link, self._owner, self._store, self._memory)
        if earlier is None:
            raise _missing(f"'{previous}' continues a conversation that is no longer stored.")
        return earlier + runs

    def _check_cap(self, history: History) -> None:
        """The cap spares the latest conversation, so that one must not grow without end."""
        if self._stores and history.stored_size > 2 * self._store.cap.limit:
            message = (
                "This conversation is stored in over twice response_bytes_per_key. "
                "Compact it, or continue it with 'store': false."
            )
            raise ApiError(413, "storage_quota_exceeded", message, "previous_response_id")

    async def _restart(self, output: bytes) -> bytes | None:
        """The whole history from here on, if a summary has made it shorter than its chain."""
        if self._preamble is not None:
            return await join(self._preamble, output)
        has_summary = self._may_summarise and await _has_checkpoint(output)
        if not (self._prompt and (has_summary or self._is_trimmed)):
            return None
        prompt = await self._prompt.read()
        self._memory.hold("restart", len(prompt) + len(output))
        whole = await join(prompt, output)
        live = await rewritten(self._memory, rewrites.live_items, whole) if has_summary else None
        return live or whole

    async def save(self, snapshot: tuple[bytes, bytes], is_native: bool) -> None:
        """Once this returns the response can be continued, whatever became of its ancestors."""
        response, output = snapshot
        restart = await self._restart(output)
        if self._stores:
            if self._early:
                await self._early
            item_ids = await run_steps(len(output), ids_of(output, "id")) if is_native else []
            await self._responses.save(
                self._id,
                owner=self._owner,
                parent=self._turn.link if self._turn else self._parent,
                given=self._given,
                output=output,
                response=response,
                restart=restart,
                item_ids=item_ids,
            )
            if self._parent and not await self._responses.is_whole(self._parent, self._owner):
                assert self._prompt
                await self._responses.detach(self._id, self._owner, await self._prompt.read())
        if self._turn:
            try:
                await self._turn.finish(output)
            except ApiError:
                await self._responses.delete(self._id, self._owner)  # it has failed after all
                raise
        if self._socket:
            runs = (restart,) if restart else tuple(filter(None, (*self._history, output)))
            self._socket.remember(LastResponse(self._id, self._stores, runs))

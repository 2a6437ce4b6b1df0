"""Runs the model and its hosted tools in turn, until it answers, as one response."""

import asyncio
import time
from collections.abc import Awaitable, Sequence

from respgate.codec.interface import Reply, Usage
from respgate.codec.json import Object
from respgate.gateway.attempt import Attempt, UpstreamRequest
from respgate.gateway.clients.adapter import Adapter
from respgate.gateway.clients.responses import split_at_calls
from respgate.gateway.context import RequestContext
from respgate.gateway.failover import Failover, Translator
from respgate.gateway.routing.failures import Failure
from respgate.gateway.routing.route import Route
from respgate.gateway.tools import history
from respgate.gateway.tools.reply import LoopReply, Round
from respgate.gateway.tools.rounds import MustOpen, Rounds
from respgate.gateway.tools.tool import Action, Result
from respgate.telemetry.trace import ToolRecord

_MOST_AT_ONCE = 8
_MOST_IN_A_ROUND = 32
_LEAST_OUTPUT = 16  # tokens; OpenAI takes no lower limit
_LIMIT = "max_tool_calls"


class ToolLoop:
    """Takes the place of `Failover`, and then of its `Attempt`: call `first_output`, then `relay`.

    The translator must convert its requests with `rounds`.
    """

    def __init__(
        self, ctx: RequestContext, routes: list[Route], translator: Translator, rounds: Rounds
    ) -> None:
        self.model = translator.model
        self._ctx = ctx
        self._routes = routes
        self._translator = translator
        self._rounds = rounds
        rounds.may_open = True
        self._settings = ctx.gateway.config.tools
        self._deadline = time.monotonic() + self._settings.max_seconds
        self._attempt: Attempt
        self._calls = 0
        self._dropped: list[str] = []  # of results

    @property
    def route(self) -> Route:
        """That of the latest round."""
        return self._attempt.route

    @property
    def reply(self) -> Reply:
        """What the client gets."""
        return self._attempt.reply

    @property
    def _output(self) -> LoopReply:
        assert self._rounds.reply
        return self._rounds.reply

    async def translate(self, route: Route) -> UpstreamRequest:
        return await self._translator.translate(route)

    async def repair(self, failure: Failure) -> bool:
        """The reasoning that an upstream rejects may also be that of an earlier round."""
        rounds = self._rounds
        if failure.rejects_signature and rounds.number > 1 and rounds.keeps_reasoning:
            rounds.keeps_reasoning = False
            return True
        return await self._translator.repair(failure)

    async def first_output(self) -> "Attempt | ToolLoop":
        """A plain attempt, if its route runs the tools itself."""
        try:
            if not await self._ask_unopened():
                await self._open()
                await self._ask()
        except BaseException:
            await self._close()
            raise
        if self._rounds.is_looping:
            return self
        self._ctx.memory.release("rounds")
        return self._attempt

    async def _ask_unopened(self) -> bool:
        """False if a route has found the request valid, but needs its tools opened."""
        try:
            await self._ask()
        except MustOpen:
            self._ctx.free_place()
            return False
        return True

    async def _ask(self) -> None:
        """Starts a round. Its routes get as long to recover as a new request's would."""
        ctx = self._ctx
        ctx.round = self._rounds.number
        if ctx.round > 1:
            made = sum(map(len, self._output.items))
            await ctx.bill.start_round(self._rounds.request.parsed.estimate + made // 4)
        since = time.monotonic() if self._rounds.has_begun else 0
        self._attempt = await Failover(ctx, self._routes, self, since).first_output()
        ctx.release_body()
        ctx.memory.release("rewritten")

    async def _open(self) -> None:
        ctx, rounds = self._ctx, self._rounds
        ctx.downstream.attach(self._output)
        actions: list[Action] = []
        with ctx.waiting():
            for tool in rounds.tools.values():
                actions += await tool.open()
        rounds.has_begun = True
        stems = [history.stem(ctx.trace.id, 0, n, "", False) for n in range(len(actions))]
        await self._run(actions, stems, 0)

    async def _close(self) -> None:
        for tool in self._rounds.tools.values():
            await tool.close()

    async def relay(self) -> bytes:
        """Sends every round's events. Returns the last ones, as `Attempt.relay` does."""
        ctx = self._ctx
        try:
            events, reason = await self._go_round()
            events += self._for_client(self._output.finish(reason))
            if reason:
                ctx.trace.outcome = "incomplete"
            if self._rounds.has_begun:  # closing takes time, in which no heartbeat may overtake
                tokens, events = split_at_calls(events)
                ctx.downstream.withhold(events)
                if tokens:
                    await ctx.downstream.send(tokens)
        finally:
            ctx.trace.dropped = [*dict.fromkeys((*ctx.trace.dropped, *self._dropped))]
            await self._close()
        return events

    async def _go_round(self) -> tuple[bytes, str]:
        """Returns the events that are yet to be sent, and any reason why the loop was cut short."""
        output = self._output
        while True:
            events = await self._attempt.relay()
            outcome = output.outcome()
            output.count_round(outcome.usage or Usage())
            is_stopped = isinstance(self.reply, Adapter) and self.reply.was_stopped
            if outcome.status != "completed" or is_stopped:
                return events, ""
            if not (output.has_hosted_calls or self._rounds.is_spent):
                return events, ""
            if events:
                await self._ctx.downstream.send(events)
            if (reason := await self._end_round()) is not None:
                return b"", reason
            # Its signed reasoning and its prompt cache are with the route that answered.
            self._routes = sorted(self._routes, key=lambda route: route is not self.route)
            await self._ask()

    async def _end_round(self) -> str | None:
        """Runs its calls. None if a round follows, else any reason why it is incomplete."""
        ctx, rounds, output = self._ctx, self._rounds, self._output
        ended: Round = await ctx.downstream.call(output.close_round)
        most = rounds.request.max_calls
        room = _MOST_IN_A_ROUND if most is None else min(_MOST_IN_A_ROUND, most - self._calls)
        calls = [call for call in ended.calls if call.name in rounds.allowed][: max(room, 0)]
        if len(calls) < len(ended.calls):
            ctx.trace.warn("tool_calls_ignored")
        if not calls:
            is_answered = ended.has_client_calls or ended.has_text and not ended.calls
            return "" if is_answered else _LIMIT
        rounds.has_begun = True
        actions = [rounds.owners[call.name].call(call.name, call.arguments) for call in calls]
        stems = [
            history.stem(ctx.trace.id, rounds.number, c.position, c.call_id, ended.has_client_calls)
            for c in calls
        ]
        await self._run(actions, stems, rounds.number)
        if ended.has_client_calls or any(action.ends_response for action in actions):
            return ""
        if rounds.request.max_output:
            rounds.output_left = int(rounds.request.max_output) - output.output_tokens
            if rounds.output_left < _LEAST_OUTPUT:
                return "max_output_tokens"
        rounds.number += 1
        return None

    async def _run(self, actions: list[Action], stems: list[str], number: int) -> None:
        """They run side by side, and the client sees them one after another."""
        output, turns = self._output, asyncio.Semaphore(_MOST_AT_ONCE)
        announced = [action.announce(stem) for action, stem in zip(actions, stems, strict=True)]
        tasks = [asyncio.create_task(self._result_of(action, number, turns)) for action in actions]
        try:
            for (item, events), stem, task in zip(announced, stems, tasks, strict=True):
                await self._send(output.announce(item, events))
                with self._ctx.waiting():
                    result = await task
                await self._deliver(item | result.item, result, stem)
                self._rounds.note_output()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        self._note_calls(actions, number)

    def _note_calls(self, actions: Sequence[Action], number: int) -> None:
        rounds, most = self._rounds, self._rounds.request.max_calls
        self._calls += sum(1 for action in actions if action.name)
        rounds.is_forced &= not self._calls
        rounds.is_spent = (
            (most is not None and self._calls >= most)
            or number >= self._settings.max_rounds
            or time.monotonic() >= self._deadline
        )
        if rounds.is_spent:
            self._ctx.trace.warn("tool_limit_reached")

    async def _result_of(self, action: Action, number: int, turns: asyncio.Semaphore) -> Result:
        ctx, seconds = self._ctx, self._settings.call_timeout
        async with turns:
            record = ToolRecord(action.name[:200], number, ctx.elapsed_ms())
            if action.name:
                ctx.trace.tool_calls.append(record)
            try:
                async with asyncio.timeout(seconds):
                    result = await action.run()
            except TimeoutError:
                result = action.failed("timeout", f"The tool gave no result in {seconds:g} s.")
            finally:
                record.duration_ms = round(ctx.elapsed_ms() - record.start_ms, 3)
        record.outcome = result.outcome
        self._dropped += result.dropped
        return result

    async def _deliver(self, item: Object, result: Result, stem: str) -> None:
        """What the model saw goes with the item, so that a later turn can show it again."""
        output, carrier = self._output, None
        if result.sealed and self._ctx.protocol != "responses":
            item |= result.sealed  # for the client's own blocks
        elif result.sealed:
            sealed = {
                "encrypted_content": history.seal(self._ctx.caller.sealer, item | result.sealed)
            }
            if self._rounds.is_stateless:  # Codex keeps such content only on a reasoning item
                carrier = {"type": "reasoning", "id": f"rs_{stem}", "summary": []}
            else:
                item |= sealed
        events = output.deliver(item, result.events)
        if carrier:
            events += output.announce(carrier, ()) + output.deliver(carrier | sealed, ())
        await self._send(events)

    def _for_client(self, events: bytes) -> bytes:
        if self._ctx.protocol != "responses" and isinstance(self.reply, Adapter):
            return self.reply.write(events)
        return events

    async def _send(self, events: bytes) -> None:
        if events and (events := self._for_client(events)):
            await self._ctx.downstream.send(events)


def first_output(
    ctx: RequestContext, routes: list[Route], translator: Translator, rounds: Rounds | None
) -> Awaitable[Attempt | ToolLoop]:
    """`Failover.first_output`, inside a loop if the translator converts with `rounds`."""
    if rounds:
        return ToolLoop(ctx, routes, translator, rounds).first_output()
    return Failover(ctx, routes, translator).first_output()

"""A request that is under way: its place in the worker, its memory, and how it may be stopped."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from respgate.gateway.access.billing import Bill
from respgate.gateway.downstream import Client
from respgate.gateway.gateway import Gateway
from respgate.gateway.timeouts import Cancellation, Reason


class OpenRequest:
    """Holds a slot and a memory reservation from `_enter` to `_leave`, and acts on the timer."""

    def __init__(self, gateway: Gateway, client: Client) -> None:
        self.gateway = gateway
        self.trace = client.trace
        self.caller = client.caller
        self.cancellation = Cancellation()
        self.bill = Bill(gateway.limits, client.caller, client.trace)
        self.on_leave: Callable[[], None] | None = None  # frees what its handler left on disk
        self.client = client
        self._received_at: float | None = None  # when the body was whole
        self._disconnect_watch: asyncio.Task[None] | None = None

    def _enter(self) -> None:
        gateway, name = self.gateway, self.caller.name
        self._has_slot = self.client not in gateway.slots.holders  # or it uses its WebSocket's
        if self._has_slot:
            self.memory = gateway.admit(self.client, name, self._evict)
        else:
            self.memory = gateway.memory.open(name, self._evict)
        gateway.inflight.requests.add(self)

    def _leave(self) -> None:
        self.gateway.inflight.requests.remove(self)
        if self._has_slot:
            self.gateway.slots.free(self.client)
        if self.on_leave:
            self.on_leave()
            self.on_leave = None
        self.memory.close()
        del self.memory  # it refers back to this request
        if self._disconnect_watch:
            self._disconnect_watch.cancel()
            self._disconnect_watch = None  # its error's frames hold this request

    def _evict(self) -> None:
        self.cancellation.cancel(Reason.EVICTED)

    async def run_without_model(
        self, work: Callable[[], Awaitable[None]], has_body: bool, is_free: bool = False
    ) -> None:
        """For an upload, a read or a search. `work` replies, and stops if its client leaves."""
        self._enter()
        try:
            if not is_free:
                await self.bill.admit_without_model(is_stream=has_body)
            if not has_body:
                self._received_at = time.monotonic()
            await work()
        except asyncio.CancelledError:
            if error := self.cancellation.recover():
                raise error from None
            raise
        finally:
            self._leave()
            await self.bill.settle()

    def is_due(self, now: float) -> bool:
        return self._disconnect_watch is None

    def tick(self, now: float) -> None:
        """A request that ends before its first tick never needs a task to watch its client."""
        if self._received_at and not self._disconnect_watch:
            self._disconnect_watch = asyncio.create_task(self._watch_client())

    async def _watch_client(self) -> None:
        await self.client.disconnected()
        self._on_disconnect()

    def _on_disconnect(self) -> None:
        self.cancellation.cancel(Reason.CLIENT_GONE)

"""What only a background response answers: a poll, a stream from any point, and `/cancel`."""

from respgate.api.exchange import JSON, Exchange
from respgate.errors import ApiError, invalid, not_found
from respgate.gateway.background.reader import JobReader


async def find(exchange: Exchange) -> JobReader | None:
    """The job that the path names, if the caller has it."""
    name, gateway = exchange.path_param("id"), exchange.gateway
    if progress := await gateway.store.jobs.find(name, exchange.caller.name):
        return JobReader(gateway, exchange, name, progress)
    return None


async def _require(exchange: Exchange, param: str, refusal: str) -> JobReader:
    if job := await find(exchange):
        return job
    name, responses = exchange.path_param("id"), exchange.gateway.store.responses
    if await responses.find([name], exchange.caller.name, "response", only_sizes=True):
        raise invalid(param, refusal)
    raise not_found("response", name)


async def stream(exchange: Exchange) -> None:
    """A stream takes none of `open_streams`: at a limit of one, the job itself has that."""
    after = exchange.query.get("starting_after", "-1")
    if after != "-1" and not (after.isascii() and after.isdigit() and len(after) < 10):
        raise invalid("starting_after", "'starting_after' must be an event's sequence_number.")
    refusal = "Only a background response can be streamed again, while its events are kept."
    job = await _require(exchange, "stream", refusal)
    counts, caller = exchange.gateway.connections.resumed_counts, exchange.caller
    if (streams := caller.open_streams) and counts[caller.name] >= (most := 2 * streams + 2):
        message = f"This key has reached its limit of {most} resumed streams. Close one first."
        raise ApiError(429, "rate_limit_exceeded", message, retry_after=1)
    exchange.trace.stream = True
    counts[caller.name] += 1
    try:
        await job.stream(int(after) + 1, exchange.memory)
    finally:
        counts[caller.name] -= 1


async def cancel(exchange: Exchange) -> None:
    job = await _require(exchange, "background", "Only a background response can be cancelled.")
    await job.cancel()
    await exchange.reply(await job.response(exchange.memory), [JSON])

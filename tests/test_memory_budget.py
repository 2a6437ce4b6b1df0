"""Who gives way when a worker's memory is spent."""

import random

import pytest

from respgate.errors import ApiError
from respgate.gateway.history.conversation_cache import ConversationCache
from respgate.gateway.memory import MemoryBudget
from respgate.store.conversation_items import Version


class Holders:
    def __init__(self, limit):
        self.budget, self.evicted = MemoryBudget(limit), []

    def hold(self, owner, size):
        reservation = self.budget.open(owner, lambda: self.evicted.append(reservation))
        try:
            reservation.add(size)
        except ApiError:
            reservation.close()
            raise
        return reservation


def test_the_heaviest_key_loses_its_largest_holder_to_a_light_one():
    holders = Holders(100)
    _, largest, _ = (holders.hold("heavy", size) for size in (40, 50, 35))
    holders.hold("light", 1)
    holders.hold("light", 1)
    assert holders.evicted == [largest]


def test_a_flood_of_like_requests_is_refused_and_the_first_go_on():
    holders = Holders(100)
    for _ in range(3):
        holders.hold("a", 40)
    with pytest.raises(ApiError, match="capacity"):
        holders.hold("a", 40)
    assert not holders.evicted


def test_a_small_request_outranks_a_large_one_of_its_own_key():
    holders = Holders(100)
    large = holders.hold("a", 190)
    holders.hold("a", 10)
    assert holders.evicted == [large]
    with pytest.raises(ApiError):
        holders.hold("a", 150)
    large.close()
    holders.hold("a", 150)


def test_what_can_never_fit_says_so_and_evicts_nobody():
    holders = Holders(100)
    holders.hold("a", 50)
    with pytest.raises(ApiError, match="max_buffered_bytes") as refused:
        holders.hold("b", 201)
    assert refused.value.should_retry is False and not holders.evicted


def test_any_sequence_stays_within_twice_the_limit_and_returns_to_zero():
    rng, holders, held = random.Random(1), Holders(1000), []
    for _ in range(5000):
        try:
            if held and rng.random() < 0.4:
                rng.choice(held).hold("reply", rng.randrange(600))
            else:
                held.append(holders.hold(rng.choice("abc"), int(2 ** rng.uniform(0, 11.5))))
        except ApiError:
            held.pop(0).close() if held else None
        while holders.evicted:
            held.remove(gone) if (gone := holders.evicted.pop()) in held else None
            gone.close()
        assert holders.budget.used == sum(reservation.size for reservation in held) <= 2000
    for reservation in held:
        reservation.close()
    assert holders.budget.used == 0


def test_the_conversation_cache_keeps_to_its_share_and_gives_way_first():
    holders = Holders(640_000)
    cache = ConversationCache(holders.budget)
    for name in range(30):
        cache.put(f"{name}", [bytes(9000)], Version(0, 0, 0))
    cache.put("large", [bytes(10_000)], Version(0, 0, 0))
    assert 70_000 < holders.budget.used <= 80_000
    assert [bool(cache.take(name)) for name in ("0", "29", "large")] == [False, True, False]
    for _ in range(64):
        holders.hold("alice", 10_000)
    assert (holders.evicted, holders.budget.used, cache.take("28")) == ([], 640_000, None)

import pytest

from tests.support import differential
from tests.support.codec import ENGINES

pytestmark = pytest.mark.skipif("rust" not in ENGINES, reason="the extension is not built")


@pytest.mark.parametrize("compare", [differential.compare_request, differential.compare_reply])
def test_the_engines_agree(compare):
    accepted = sum(compare(seed) for seed in range(4000))
    assert 1500 < accepted < 3500  # both good and bad input were compared


@pytest.mark.parametrize(
    "compare", [differential.compare_client_request, differential.compare_client_reply]
)
def test_the_engines_agree_for_messages_and_chat_clients(compare):
    accepted = sum(compare(seed) for seed in range(1500))
    assert 500 < accepted < 1300

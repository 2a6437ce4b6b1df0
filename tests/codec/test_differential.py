import pytest

from tests.support import differential
from tests.support.codec import ENGINES

pytestmark = pytest.mark.skipif("rust" not in ENGINES, reason="the extension is not built")


@pytest.mark.parametrize("compare", [differential.compare_request, differential.compare_reply])
def test_the_engines_agree(compare):
    accepted = sum(compare(seed) for seed in range(4000))
    assert 1500 < accepted < 3500  # both good and bad input were compared

"""Each engine must give exactly what the golden files say. README.md describes them."""

import pytest

from tests.golden import other_clients, responses_client
from tests.golden.cases import CASES, render

CLIENTS = {"responses": responses_client, "messages": other_clients, "chat": other_clients}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_golden_file(case, engine, pytestconfig):
    actual = render(CLIENTS[case.client_protocol].run(case, engine))
    # Only the first engine writes, so the other must still agree with it.
    if pytestconfig.getoption("--rewrite-golden") and engine == "python":
        case.rewrite(actual)
    assert actual == case.expected

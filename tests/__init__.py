import pytest

pytest.register_assert_rewrite(
    "tests.support.checks",
    "tests.support.differential",
    "tests.support.client_checks",
    "tests.support.client_differential",
)

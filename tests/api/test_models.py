"""`/v1/models` through both providers' SDKs."""

import anthropic
import openai
import pytest

from tests.support.clients import claude
from tests.support.gateway import PROTOCOLS, refusal


def test_an_entry_has_both_sdks_types(gateway):
    listed = gateway.http.get("/v1/models").json()["data"]
    assert [entry["id"] for entry in listed] == list(PROTOCOLS)
    for entry in listed:
        assert gateway.http.get(f"/v1/models/{entry['id']}").json() == entry
        assert openai.types.Model.model_validate(entry).id == entry["id"]
        assert anthropic.types.ModelInfo.model_validate(entry).display_name == entry["id"]
    chat = claude(gateway).models.retrieve("chat")
    assert (chat.max_input_tokens, chat.max_tokens) == (50_000, None)


def test_limits_are_the_smallest_that_the_upstream_lists(start, second_upstream):
    second_upstream.models = [
        {"id": "big", "max_input_tokens": 200_000, "max_tokens": 48_000},
        {"id": "small", "max_input_tokens": 100_000, "max_tokens": 9_000},
    ]
    routes = [{"upstream": "messages", "model": name} for name in ("big", "small", "unlisted")]
    gateway = start(
        upstreams={"messages": {"base_url": second_upstream.url}},
        models={"messages": {"routes": routes}},
    )
    model = claude(gateway).models.retrieve("messages")
    assert (model.max_input_tokens, model.max_tokens) == (100_000, 9_000)


@pytest.mark.parametrize(
    ("query", "pages"),
    [
        ({}, [["chat", "messages", "responses"]]),
        ({"limit": 2}, [["chat", "messages"], ["responses"]]),
        ({"limit": 1, "after_id": "chat"}, [["messages"], ["responses"]]),
        ({"limit": 1, "before_id": "responses"}, [["messages"], ["chat"]]),
        ({"limit": 1000, "after_id": "responses"}, [[]]),
        ({"before_id": "chat"}, [[]]),
    ],
)
def test_paging(gateway, query, pages):
    listed = claude(gateway).models.list(**query).iter_pages()
    assert [[model.id for model in page.data] for page in listed] == pages


@pytest.mark.parametrize("query", ["limit=0", "limit=1001", "after_id=nope", "before_id="])
def test_a_bad_page_is_named(gateway, query):
    refused = refusal(gateway.http.get(f"/v1/models?{query}"))
    assert refused == (400, "invalid_value", query.partition("=")[0])

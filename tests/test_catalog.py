"""Patterns in the catalog and the configuration, and the prices in model lists."""

from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest

from respgate.config import Grant
from respgate.config_file import check_key, parse_config
from respgate.errors import ConfigError
from respgate.gateway.access.pricing import listed_price
from respgate.gateway.routing.catalog import Catalog
from respgate.gateway.routing.route import Route


def configured(models):
    upstreams = {"up": {"protocol": "chat", "base_url": "http://localhost/v1"}}
    models = {name: {"routes": [{"upstream": "up"}]} | more for name, more in models.items()}
    return parse_config({"upstreams": upstreams, "models": models}, Path())


def caller(name="alice"):
    return SimpleNamespace(name=name, grant=Grant(), may_use=lambda model: True)


@pytest.mark.parametrize(
    ("fallbacks", "tried"),
    [
        ({"a/*": ["b/*"], "b/*": ["a/*"]}, ["a/x", "b/x"]),
        ({"a/*": ["a/*:free"]}, ["a/x", "a/x:free"]),
        ({"a/*": ["b/1*"], "b/*": ["a/2*"]}, ["a/x", "b/1x", "a/21x"]),
        ({"a/*": ["b/*"], "b/x": ["c"], "c": []}, ["a/x", "b/x", "c"]),
        ({"a/*": ["b/*"], "b/y": []}, ["a/x"]),
        ({"a/x": ["b/1", "b/2"], "b/*": ["c/*"], "c/*": []}, ["a/x", "b/1", "b/2", "c/1", "c/2"]),
    ],
)
def test_fallbacks_carry_the_match_and_end(fallbacks, tried):
    catalog = Catalog(configured({name: {"fallbacks": to} for name, to in fallbacks.items()}))
    assert [route.name for route in catalog.order("a/x", caller(), str)] == tried


def test_invented_names_evict_only_their_own_keys_routes():
    catalog, alice, bob = Catalog(configured({})), caller(), caller("bob")
    catalog.upstreams["up"].listing = {"listed": {"id": "listed"}}
    listed, bobs = catalog.routes_of("listed", bob), catalog.routes_of("unlisted", bob)
    first = catalog.routes_of("first", alice)
    for number in range(100):
        catalog.routes_of(str(number), alice)
    assert catalog.routes_of("listed", alice) is listed
    assert catalog.routes_of("unlisted", bob) is bobs
    assert catalog.routes_of("first", alice) is not first
    assert listed[0].dialect.issuer == "chat:up/listed"


def test_describing_a_model_builds_no_route():
    catalog = Catalog(configured({"or/*": {"routes": [{"upstream": "up", "model": "*"}]}}))
    catalog.upstreams["up"].listing = {"m": {"context_length": 900, "max_tokens": 80}}
    with mock.patch.object(Route, "__init__", side_effect=AssertionError):
        assert catalog.limits("or/m") == (900, 80)


def test_a_name_with_a_star_still_reaches_its_own_route():
    config = configured({"a*": {"routes": [{"upstream": "up", "model": "b*c"}]}})
    assert Catalog(config).routes_of("a*", caller())[0].dialect.issuer == "chat:up/b*c"


@pytest.mark.parametrize(
    ("models", "grant", "complaint"),
    [
        ({"*/*": {}}, Grant(), r"only one \*"),
        ({"a*": {"routes": [{"upstream": "up", "model": "**"}]}}, Grant(), r"only one \*"),
        ({"a": {"fallbacks": ["b/*"]}, "b/*": {}}, Grant(), "name one of its models"),
        ({"a/*": {"fallbacks": ["b/*"]}}, Grant(), "unknown model"),
        ({"or/*": {}}, Grant(models=["ro/*"]), "unknown model"),
        ({"or/*": {}}, Grant(models=["or/"]), "unknown model"),
        ({"or/*": {}, "or/a": {}}, Grant(models=["or/*"], monthly_budget=1), "or/a.price"),
    ],
)
def test_mistakes_with_patterns_are_named(models, grant, complaint):
    with pytest.raises(ConfigError, match=complaint):
        check_key("key", grant, configured(models))


@pytest.mark.parametrize(
    ("entry", "rates"),
    [
        ({"pricing": {"prompt": "0.000003", "completion": "0.000015", "request": "0"}}, (3, 15)),
        ({"pricing": {"prompt": "0", "completion": "0"}}, (0, 0)),
        ({"pricing": {"prompt": "0", "completion": "0", "request": "0.005"}}, None),
        ({"pricing": {"prompt": "-1", "completion": "-1"}}, None),
        ({"pricing": {"prompt": "nan", "completion": "0"}}, None),
        ({"pricing": {"prompt": "0.000003"}}, None),
        ({"pricing": {"prompt": 3, "completion": 15}}, None),
        ({"pricing": {"hourly": 0, "input": 0.88, "output": 2}}, (0.88, 2)),
        ({"pricing": {"hourly": 1.5, "input": 0, "output": 0}}, None),
        ({"pricing": {"input": "0.000001", "output": "0.000005"}}, None),
        ({"prompt_text_token_price": 12500, "completion_text_token_price": 25000}, (1.25, 2.5)),
        ({"prompt_text_token_price": None, "completion_text_token_price": None}, None),
        ({"pricing": "free"}, None),
    ],
)
def test_listed_prices(entry, rates):
    price = listed_price(entry)
    assert (price and (price.input, price.output)) == (rates and pytest.approx(rates))

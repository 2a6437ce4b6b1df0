import pytest

from tests.support.wire import IMAGE, say


@pytest.mark.parametrize("model", ["chat", "messages"])
def test_every_field_that_is_left_out_is_named(gateway, model):
    fields = {"top_k": 5, "seed": 1, "response_format": {}, "nothing": None, "truncation": "middle"}
    reply = gateway.post(model=model, reasoning={"max_tokens": 9}, text={"style": 1}, **fields)
    named = ["top_k", "seed", "response_format", "reasoning.max_tokens", "text.style", "truncation"]
    assert (
        reply.headers["x-gateway-dropped"].split(", ") == named == gateway.trace(reply)["dropped"]
    )
    assert "x-gateway-dropped" not in gateway.post(model=model, truncation="disabled").headers


def test_a_clients_names_stay_text_and_stay_few(gateway):
    fields = {"a\r\nset-cookie: 応": 1, "": 1} | {f"{n}{'x' * 500}": 1 for n in range(1000)}
    named = gateway.post(**fields).headers["x-gateway-dropped"].split(", ")
    assert named[:3] == ["a__set-cookie___", "_", "0" + "x" * 63]
    assert (len(named), named[-1]) == (33, "...")


def test_a_low_image_detail_is_named_where_it_has_no_form(gateway):
    image = say("user", IMAGE | {"detail": "low"})
    assert gateway.post(image, model="messages").headers["x-gateway-dropped"] == "input.detail"
    assert "x-gateway-dropped" not in gateway.post(image).headers

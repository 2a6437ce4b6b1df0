import contextlib
import sqlite3

import pytest

from tests.support.gateway import PROTOCOLS, bearer, refusal
from tests.support.processes import eventually
from tests.support.upstream import Say
from tests.support.wire import WEATHER, native_response, result, say

every_protocol = pytest.mark.parametrize("model", PROTOCOLS)
NOT_FOUND = (404, "previous_response_not_found", "previous_response_id")


def chain(gateway, *texts, **fields):
    ids = [None]
    for text in texts:
        ids.append(gateway.ask(input=text, previous_response_id=ids[-1], **fields)["id"])
    return ids[1:]


def rows(gateway, sql):
    with contextlib.closing(sqlite3.connect(gateway.folder / "state/respgate.db")) as database:
        return database.execute(sql).fetchall()


@every_protocol
def test_a_chain_is_the_same_request_as_its_history_inline(gateway, upstream, model):
    upstream.script(Say("a", [("weather", {})], thought="ponder"))
    opening, options = say("user", "long " * 10_000), {"model": model, "tools": [WEATHER]}
    first = gateway.ask(opening, instructions="only once", stream=True, **options)
    answer = result(first["output"][-1]["call_id"])
    gateway.ask(answer, previous_response_id=first["id"], **options)
    references = ({"type": "item_reference", "id": item["id"]} for item in first["output"])
    gateway.ask(opening, *references, answer, **options)
    gateway.ask(opening, *first["output"], answer, **options)
    assert upstream.requests[1] == upstream.requests[2] == upstream.requests[3]
    assert "ponder" in str(upstream.last)


def test_retrieve_list_and_delete(gateway):
    responses = gateway.sdk().responses
    _, middle, last = chain(gateway, "1", "2", "3")
    assert responses.retrieve(last).previous_response_id == middle
    listed = list(responses.input_items.list(last, order="asc", limit=2))
    assert [item.content[0].text for item in listed] == ["1", "Hello.", "2", "Hello.", "3"]
    assert gateway.ask({"id": listed[0].id})["status"] == "completed"
    responses.delete(middle)
    assert refusal(gateway.http.get(f"/v1/responses/{middle}"))[0] == 404
    assert refusal(gateway.post(previous_response_id=last)) == NOT_FOUND


@every_protocol
def test_another_key_finds_nothing(gateway, model):
    response = gateway.ask(model=model)
    url = f"/v1/responses/{response['id']}"
    for key in ("bob", "root"):
        for method, path in (("GET", url), ("GET", f"{url}/input_items"), ("DELETE", url)):
            assert refusal(gateway.http.request(method, path, headers=bearer(key)))[0] == 404
        assert (
            refusal(gateway.post(previous_response_id=response["id"], key=key, model=model))
            == NOT_FOUND
        )
        reference = {"type": "item_reference", "id": response["output"][0]["id"]}
        assert refusal(gateway.post(reference, key=key, model=model))[0] == 404
    assert gateway.http.get(url).json() == response


def test_objects_of_the_shared_upstream_account_belong_to_one_key(start, upstream):
    gateway = start(upstreams={"responses": {"shared_ids": ["vs_ours"]}})

    def status(tool, key):
        return gateway.post(model="responses", tools=[tool], key=key).status_code

    upstream.script(
        native_response([{"type": "code_interpreter_call", "id": "ci_1", "container_id": "cntr_1"}])
    )
    assert status({"type": "code_interpreter", "container": {"type": "auto"}}, "alice") == 200
    reuse = {"type": "code_interpreter", "container": "cntr_1"}
    assert (status(reuse, "alice"), status(reuse, "bob")) == (200, 404)
    searches = (
        {"type": "file_search", "vector_store_ids": [name]} for name in ("vs_ours", "vs_theirs")
    )
    assert [status(search, "bob") for search in searches] == [200, 404]
    video = say("user", {"type": "input_video_reference", "video_id": "video_theirs"})
    assert refusal(gateway.post(video, model="responses"))[:2] == (404, "object_not_found")


def test_a_compaction_replaces_the_stored_history(gateway, upstream):
    first = gateway.ask(say("developer", "rules"), say("user", "ancient"))
    upstream.script(Say("so far"))
    second = gateway.ask({"type": "compaction_trigger"}, previous_response_id=first["id"])
    gateway.ask(previous_response_id=second["id"])
    assert (
        "ancient" not in str(upstream.last)
        and "rules" in str(upstream.last)
        and "so far" in str(upstream.last)
    )


@pytest.mark.parametrize(
    ("storage", "fields"), [({}, {"store": False}), ({"responses": False}, {})]
)
def test_no_content_is_written_unless_it_is_stored(start, storage, fields):
    gateway = start(storage=storage)
    response = gateway.ask(input="private-words", **fields)
    gateway.trace(response)
    assert (
        response["store"] is False
        and refusal(gateway.post(previous_response_id=response["id"])) == NOT_FOUND
    )
    files = (path for path in gateway.folder.rglob("*") if path.is_file())
    assert not any(b"private-words" in path.read_bytes() for path in files)


def test_a_chain_crosses_workers_survives_a_kill_and_grows_linearly(start, upstream):
    gateway = start(server={"workers": 2})
    ids = chain(
        gateway,
        *(f"turn {n} " + "x" * 1000 for n in range(40)),
        headers={"connection": "close"},
        stream=True,
    )
    gateway.kill()
    gateway.start().ask(previous_response_id=ids[-1])
    assert len(upstream.last["messages"]) == 81
    sizes = [size for (size,) in rows(gateway, "SELECT size FROM responses ORDER BY id")]
    assert sizes[39] < 1.1 * sizes[0]


def test_retention_spares_the_ancestors_of_a_live_chain(start):
    gateway = start(storage={"retention_days": 2 / 86400, "sweep_interval": 0.1})
    [root], [lonely] = chain(gateway, "root"), chain(gateway, "lonely")
    tips = [root]

    def lonely_is_gone():
        tips.append(gateway.ask(previous_response_id=tips[-1])["id"])
        return gateway.http.get(f"/v1/responses/{lonely}").status_code == 404

    eventually(lonely_is_gone)
    assert gateway.http.get(f"/v1/responses/{root}").status_code == 200
    eventually(lambda: not rows(gateway, "SELECT id FROM responses"))


def test_the_size_cap_evicts_the_chains_that_were_used_longest_ago(start):
    gateway = start(storage={"response_bytes_per_key": 50_000, "sweep_interval": 0.1})
    theirs = gateway.ask(key="bob")["id"]
    [kept], _ = chain(gateway, "x" * 15_000), chain(gateway, "y" * 10_000, "y" * 10_000)
    tip = gateway.ask(input="z" * 15_000, previous_response_id=kept)["id"]
    eventually(
        lambda: (
            rows(gateway, "SELECT id FROM responses ORDER BY id") == [(theirs,), (kept,), (tip,)]
        )
    )


def test_a_shell_call_is_continued_and_its_output_listed(gateway, upstream):
    upstream.script(Say(calls=[("shell", {"commands": ["ls"]})]))
    responses, asked = gateway.sdk().responses, {"model": "chat", "tools": [{"type": "shell"}]}
    first = responses.create(**asked, input="Look.")
    ran = {"stdout": "a.py", "stderr": "", "outcome": {"type": "exit", "exit_code": 0}}
    answer = {"type": "shell_call_output", "call_id": first.output[0].call_id, "output": [ran]}
    second = responses.create(**asked, input=[answer], previous_response_id=first.id)
    chained = upstream.last["messages"]
    assert chained[-1]["content"] == "a.py\n[exit code 0]"
    listed = next(iter(responses.input_items.list(second.id))).to_dict()
    assert listed.items() >= answer.items()
    reference = {"type": "item_reference", "id": first.output[0].id}
    responses.create(**asked, input=[{"role": "user", "content": "Look."}, reference, listed])
    assert upstream.last["messages"] == chained

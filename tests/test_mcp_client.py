"""The MCP client, in this process: which addresses it takes, and what a server can do to it."""

import asyncio
import gzip
import json
import logging
import subprocess
import sys

import pytest
from starlette.responses import JSONResponse, RedirectResponse, Response, StreamingResponse

from respgate import config_file
from respgate.errors import ApiError, ConfigError
from respgate.gateway.memory import MemoryBudget
from respgate.gateway.tools.mcp import sdk
from respgate.gateway.tools.mcp.failure import McpFailure
from respgate.gateway.tools.mcp.results import as_text
from respgate.gateway.tools.mcp.server import Server
from respgate.mcp_urls import is_allowed
from tests.support.gateway import standard_config
from tests.support.mcp_server import ODD_NAME
from tests.support.processes import free_port

LISTED = ["https://mcp.example.com/team/a", "http://[::1]:8080"]


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://mcp.example.com/team/a", True),
        ("https://mcp.example.com/team/a/", True),
        ("HTTPS://MCP.Example.com:443/team/%61/mcp?key=../..", True),
        ("https://mcp.example.com/team/a/v1.2/..x", True),
        ("http://[::1]:8080/any", True),
        ("https://mcp.example.com/team/ab", False),
        ("https://mcp.example.com/team/A", False),
        ("https://mcp.example.com/team", False),
        ("https://mcp.example.com//team/a", False),
        ("https://mcp.example.com/team%2Fa", False),
        ("https://mcp.example.com/?/team/a", False),
        ("https://mcp.example.com:8443/team/a", False),
        ("http://mcp.example.com:443/team/a", False),
        ("https://mcp.example.com.other.example/team/a", False),
        ("https://other.example#@mcp.example.com/team/a", False),
        ("http://[::1]/", False),
    ],
)
def test_an_address_is_allowed_by_origin_and_whole_segments(url, expected):
    assert is_allowed(url, LISTED) is expected
    assert not is_allowed(url, [])


@pytest.mark.parametrize(
    "url",
    [
        *(
            f"https://mcp.example.com/team/a/{step}b"
            for step in (
                *("../", "./", "%2e%2E/", ".%2e/", "%252e%252e/", "%2525252e%2525252e/", "..;/"),
                *("x%2f..%2f..%2f", "..%5c", "..\\", "..%20/", "\t", " ", "é"),
            )
        ),
        "https://mcp.example.com/team/a/..",
        "https://mcp.example.com@other.example/team/a",
        "https://user:secret@mcp.example.com/team/a",
        "https://mcp.example.com:secret/team/a",
        "https://mcp.example.com:0/team/a",
        "file:///team/a",
        "//mcp.example.com/team/a",
        "",
    ],
)
def test_an_address_that_servers_may_read_differently_is_refused(url):
    with pytest.raises(ValueError) as raised:
        is_allowed(url, LISTED)
    assert "secret" not in str(raised.value)


def session(server, path="/mcp", allowed="/", limit=1 << 30, **fields):
    memory = MemoryBudget(limit).open("alice", lambda: None)
    return sdk.Session(Server("shop", server.url + path, **fields), [server.url + allowed], memory)


def failure_of(work):
    with pytest.raises(McpFailure) as raised:
        asyncio.run(work)
    return raised.value


@pytest.mark.parametrize("path", ["/mcp", "/handshake/mcp", "/old/sse"])
def test_each_kind_of_server_lists_and_calls_with_the_clients_headers(mcp_server, path, caplog):
    caplog.set_level(logging.DEBUG)
    headers = {"X-Team": " {0} %s $HOME é "}
    client = session(mcp_server, f"{path}?k=s3cret", authorization="s3cret", headers=headers)
    lookup, refund, *_ = asyncio.run(client.list_tools(60))
    assert (lookup.name, lookup.description) == ("lookup", "Looks up an order.")
    assert (lookup.annotations.read_only, refund.annotations.read_only) == (True, False)
    assert (
        as_text(asyncio.run(client.call_tool("lookup", {"order": 7}, 60)))[0] == "order 7 shipped"
    )
    assert as_text(asyncio.run(client.call_tool("stock", {"region": "é"}, 60)))[0] == "9 in é"
    assert mcp_server.calls == [("lookup", 7)] and client.memory.size == 0
    for *_, sent in mcp_server.requests:
        assert sent["authorization"] == "Bearer s3cret"
        assert sent["x-team"].encode("latin-1").decode() == "{0} %s $HOME é"
    ours = [r for r in caplog.records if r.threadName == "MainThread"]
    assert not any("s3cret" in record.getMessage() for record in ours)


def test_every_page_is_listed_and_no_output_schema_is_run(mcp_server):
    client = session(mcp_server, "/library/mcp")
    assert [t.name for t in asyncio.run(client.list_tools(60))] == ["lookup", ODD_NAME, "last"]
    assert asyncio.run(client.call_tool("last", {}, 60))["structuredContent"]["a"].endswith("!")


@pytest.mark.parametrize("status", [301, 302, 307, 308])
def test_no_redirect_is_followed_even_to_an_allowed_address(mcp_server, status):
    mcp_server.faults["/moved"] = RedirectResponse("/mcp", status)
    failure = failure_of(session(mcp_server, "/moved").list_tools(60))
    assert (failure.kind, failure.code) == ("http_error", status)
    assert {path for path, *_ in mcp_server.requests} == {"/moved"}


def test_an_announced_endpoint_must_be_allowed_too(mcp_server):
    failure = failure_of(session(mcp_server, "/old/sse", allowed="/old/sse").list_tools(60))
    assert "tools.mcp_urls" in failure.message
    assert {path for path, *_ in mcp_server.requests} == {"/old/sse"}


def endless(chunk, media_type):
    async def app(scope, receive, send):
        async def chunks():
            for _ in range(1000):
                yield chunk
                await asyncio.sleep(0)

        await StreamingResponse(chunks(), media_type=media_type)(scope, receive, send)

    return app


async def endless_pages(scope, receive, send):
    asked = json.loads((await receive())["body"])
    page = {"tools": [], "nextCursor": "x", "resultType": "complete"}
    page |= {"ttlMs": 0, "cacheScope": "public"}
    await JSONResponse({"jsonrpc": "2.0", "id": asked["id"], "result": page})(scope, receive, send)


@pytest.mark.parametrize(
    ("fault", "kind", "code", "words"),
    [
        (Response(status_code=401), "http_error", 401, "Unauthorized"),
        (Response(status_code=503), "http_error", 503, "Unavailable"),
        (Response("<p>", media_type="text/html"), "mcp_protocol_error", -32600, "text/html"),
        (Response("{", media_type="application/json"), "mcp_protocol_error", -32700, "parse"),
        (
            Response(gzip.compress(b" " * 9999), headers={"content-encoding": "gzip"}),
            *("http_error", 502, "compressed"),
        ),
        (endless(b" " * 65536, "application/json"), "http_error", 502, "larger than"),
        (endless(b"{}," * 999, "application/json"), "http_error", 502, "larger than"),
        (endless(b"x" * 65536, "text/event-stream"), "http_error", 502, "larger than"),
        (endless_pages, "http_error", 502, "requests"),
    ],
)
def test_a_bad_reply_fails_with_its_cause(mcp_server, fault, kind, code, words):
    mcp_server.faults["tools/list"] = fault
    client = session(mcp_server)
    failure = failure_of(client.list_tools(60))
    assert (failure.kind, failure.code) == (kind, code) and words in failure.message
    assert client.memory.size == 0


def test_a_wrong_address_fails_with_its_cause(mcp_server):
    assert failure_of(session(mcp_server, "/nothing").list_tools(60)).code == 404
    url = f"http://127.0.0.1:{free_port()}"
    client = sdk.Session(Server("shop", url), [url], session(mcp_server).memory)
    assert "could not be reached" in failure_of(client.list_tools(60)).message


@pytest.mark.parametrize("path", ["/mcp", "/handshake/mcp", "/old/sse"])
def test_a_call_that_never_ends_is_given_up(mcp_server, path):
    assert failure_of(session(mcp_server, path).call_tool("endless", {}, 0.5)).code == 504


def test_a_reply_counts_as_memory(mcp_server):
    client = session(mcp_server, limit=1 << 20)
    with pytest.raises(ApiError) as raised:
        asyncio.run(client.call_tool("long", {"size": 1 << 20}, 60))
    assert raised.value.code == "gateway_overloaded" and client.memory.size == 0


def text(value):
    return {"type": "text", "text": value}


@pytest.mark.parametrize(
    ("content", "structured", "expected"),
    [
        ([text("a"), text("b")], None, "a\nb"),
        ([], {"n": 1}, '{"n":1}'),
        ([], {"result": []}, '{"result":[]}'),
        ([text("Found one.")], {"n": 1}, 'Found one.\n{"n":1}'),
        ([text('{ "n": 1 }')], {"n": 1}, '{ "n": 1 }'),
        ([text("1")], {"result": "1"}, "1"),
        ([text("1"), text("2")], {"result": [1, 2]}, "1\n2"),
        (
            [{"type": "resource", "resource": {"uri": "a:b", "text": "c"}}],
            None,
            '{"uri":"a:b","text":"c"}',
        ),
    ],
)
def test_a_result_becomes_text_that_says_everything_once(content, structured, expected):
    assert as_text({"content": content, "structuredContent": structured}) == (expected, [])


def test_binary_content_is_named():
    blob = {"type": "resource", "resource": {"uri": "a:b", "blob": "AAAA"}}
    sound = {"type": "audio", "mimeType": "audio/wav", "data": "AAAA"}
    assert as_text({"content": [blob, sound]}) == (
        "[resource omitted: a:b, 3 bytes]\n[audio omitted: audio/wav, 3 bytes]",
        ["resource", "audio"],
    )


def test_the_configuration_names_a_bad_url_or_the_missing_extra(monkeypatch, tmp_path):
    def parse(url):
        document = standard_config("http://127.0.0.1:1/v1") | {"keys": {}}
        config_file.parse_config(document | {"tools": {"mcp_urls": [url]}}, tmp_path)

    monkeypatch.setenv("UP_KEY", "key")
    with pytest.raises(ConfigError, match=r"mcp_urls\[0\] must not have"):
        parse("https://mcp.example.com/a/../b")
    monkeypatch.setattr(config_file, "find_spec", lambda name: name != "mcp")
    with pytest.raises(ConfigError, match=r"respgate\[mcp\]"):
        parse("https://mcp.example.com/")


def test_a_gateway_starts_without_importing_the_sdk():
    code = (
        "import sys, respgate.app; sys.exit(bool({'mcp', 'httpx2', 'pydantic'} & {*sys.modules}))"
    )
    subprocess.run([sys.executable, "-c", code], check=True)

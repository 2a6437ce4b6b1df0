"""The console's static files, which anyone may load."""

import httpx
import pytest


def test_the_page_is_served_with_or_without_a_slash(gateway):
    reply = httpx.get(f"{gateway.url}/console/", follow_redirects=True, trust_env=False)
    assert reply.url.path == "/console" and "<title>respgate</title>" in reply.text
    assert reply.headers["content-security-policy"].startswith("default-src 'self'")


@pytest.mark.parametrize("name", ["views", "nothing.js", "%2e%2e/app.py", "views/%2e%2e/api.js"])
def test_nothing_else_is_served_from_its_folder(gateway, name):
    assert gateway.http.get(f"/console/{name}").status_code == 404

import shutil

import pytest

from tests.support.upstream import error

pytestmark = pytest.mark.browser
MARKUP = "<img src=x onerror=alert(1)>"


def test_the_console(start, upstream):
    from playwright.sync_api import expect, sync_playwright

    gateway = start(models={"chat": {"fallbacks": ["messages"]}}, retries={"cooldown": 60})
    gateway.ask(key="bob", model="responses")
    upstream.script(error(503))
    gateway.ask(headers={"x-app-name": MARKUP}, metadata={"team": MARKUP})
    with sync_playwright() as playwright:
        page, problems, urls = (
            playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(),
            [],
            [],
        )
        page.on("pageerror", lambda problem: problems.append(problem))
        page.on("request", lambda request: urls.append(request.url))
        page.goto(f"{gateway.url}/console")
        for key, complaint in (("alice-secret", "admin"), ("root-secret", "")):
            page.fill("#key", key)
            page.press("#key", "Enter")
            expect(page.locator("#problem")).to_contain_text(complaint)
        expect(page.locator("#charts strong").first).to_have_text("2")
        expect(page.locator("#routes")).to_contain_text("cooling")
        page.select_option("#by", "key")
        expect(page.locator("#legend")).to_contain_text("bob")

        page.fill("#filters [name=metadata]", f"team={MARKUP}")
        page.click("#filters button")
        expect(page.locator("#traces tr")).to_have_count(1)
        page.click("#traces tr")
        for text in ("chat: server_error", "messages: completed", MARKUP):
            expect(page.locator("#trace")).to_contain_text(text)
        assert page.locator("img").count() == 0

        page.fill("#try [name=input]", "hi")
        page.click("#try button")
        expect(page.locator("#answer")).to_have_text("Hello.")
        expect(page.locator("#trace")).to_contain_text("console")
    assert not problems and all(url.startswith(gateway.url) for url in urls)

"""Fixtures for the console's tests: a browser, and a gateway on each store."""

import contextlib
import shutil

import pytest

from tests.support.codec import ENGINES
from tests.support.gateway import Gateway, bearer, merged, standard_config
from tests.support.services import new_database

PHONE = {"width": 360, "height": 700}
MARKUP = "<img src=x onerror=alert(1)>"
VIEWS = ("overview", "usage", "requests", "routes", "playground", "keys", "teams", "audit")
# Playwright cannot listen for this event, so it is turned into an error.
_REPORT_VIOLATIONS = """addEventListener("securitypolicyviolation", (event) => {
    throw new Error(`${event.violatedDirective} refused ${event.blockedURI}`);
})"""


class Tab:
    """A page of the console, with the few steps that every test takes."""

    def __init__(self, page, gateway):
        self.page, self.gateway = page, gateway
        self.drawer, self.dialog = page.locator("#request"), page.locator("#dialog")
        self.content, self.rows = page.locator("#content"), page.locator("tbody tr")

    def visit(self, place=""):
        self.page.goto(f"{self.gateway.url}/console#/{place}")

    def sign_in(self, secret="root-secret"):
        self.field("Admin key").fill(secret)
        self.page.keyboard.press("Enter")

    def open(self, place="", secret="root-secret"):
        self.visit(place)
        self.sign_in(secret)
        self.content.wait_for()
        return self.page

    def go(self, place):
        """To another view, once its data is shown."""
        self.visit(place)
        view = place.partition("?")[0]
        self.page.locator(f"main[data-id={view}] #content[aria-busy=false]").wait_for()

    def field(self, label):
        return self.page.get_by_label(label, exact=True)

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def link(self, name):
        return self.page.get_by_role("link", name=name, exact=True)

    def row(self, text):
        return self.rows.filter(has_text=text)

    def refresh(self):
        """As on coming back to the tab, which spares a wait for the timer."""
        self.page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")

    def tab_to(self, locator):
        """Presses Tab until the focus is there."""
        locator.wait_for()
        for _ in range(100):
            if locator.evaluate("node => node === document.activeElement"):
                return
            self.page.keyboard.press("Tab")
        raise AssertionError(f"Tab never reaches {locator}")

    def spills(self):
        """What is wider than the room that it has."""
        return self.page.evaluate(
            """[...document.querySelectorAll("html, .scroll, dialog[open], td, th")]
                .filter((node) => node.scrollWidth > node.clientWidth + 1)
                .map((node) => node.outerHTML.slice(0, 200))"""
        )


def admin(gateway, method, path, **body):
    """The JSON of an admin's call, which must succeed."""
    reply = gateway.http.request(method, path, json=body or None, headers=bearer("root"))
    assert reply.is_success, reply.text
    return reply.json()


# Not for the session: while Playwright runs, no other test can use `asyncio.run`.
@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture(
    scope="module", params=["sqlite", pytest.param("postgres", marks=pytest.mark.services)]
)
def serve(request, shared_upstream, tmp_path_factory):
    """Runs a gateway on an empty store. The console is the same on both engines: each gets one."""

    @contextlib.contextmanager
    def running(**changes):
        engine, environment = "python", {}
        if request.param == "postgres":
            engine = "rust" if "rust" in ENGINES else engine
            url = new_database(request.getfixturevalue("postgres"))
            environment = {"DATABASE": url, "RESPGATE_SECRET": "shared"}
            changes["storage"] = {"database_url_env": "DATABASE"}
        config = merged(standard_config(shared_upstream.url), changes)
        gateway = Gateway(engine, tmp_path_factory.mktemp("console"), config, environment)
        try:
            yield gateway.start()
        finally:
            gateway.kill()
            gateway.http.close()
        assert 'File "' not in gateway.output("stderr"), gateway.output("stderr")

    return running


@pytest.fixture
def new_tab(browser):
    """Makes a Tab. The test fails on a script error, a policy violation or a call elsewhere."""
    contexts, problems = [], []

    def make(gateway, **options):
        context = browser.new_context(locale="en-US", timezone_id="Asia/Tokyo", **options)
        contexts.append(context)
        context.add_init_script(_REPORT_VIOLATIONS)
        context.on("weberror", lambda failure: problems.append(failure.error))
        context.on("request", lambda sent: gateway.url in sent.url or problems.append(sent.url))
        return Tab(context.new_page(), gateway)

    yield make
    for context in contexts:
        context.close()
    assert not problems

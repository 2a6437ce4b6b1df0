"""The console in Chromium: usage, requests, routes, the playground, and what all views share."""

import csv
import re
import signal
import threading
import time
from datetime import UTC, datetime, timedelta, timezone

import pytest

from tests.support.console import MARKUP, PHONE, VIEWS, admin
from tests.support.gateway import merged
from tests.support.processes import eventually
from tests.support.upstream import CLOSE, HANG, Say, Send, error
from tests.support.wire import chunk, sse

expect = pytest.importorskip("playwright.sync_api").expect
pytestmark = pytest.mark.browser
PRICE = {"input": 1, "output": 10}


def routes(*names):
    return {"routes": [{"upstream": "chat", "model": name} for name in names], "price": PRICE}


@pytest.fixture(scope="module")
def shared(serve):
    models = {"pair": routes("first") | {"fallbacks": ["spare"]}, "spare": routes("second")}
    with serve(models=models | {"watched": routes("m")}, retries={"cooldown": 0}) as gateway:
        yield gateway


@pytest.fixture
def gateway(shared, upstream):
    return shared


@pytest.fixture
def tab(new_tab, gateway):
    return new_tab(gateway)


def app(name):
    return {"x-app-name": name.encode()}


def new_key(gateway, name, **grant):
    return admin(gateway, "POST", "/v1/keys", name=name, **grant)["secret"]


def test_usage_ranks_by_spend_and_leads_to_the_requests(tab, gateway, upstream):
    admin(gateway, "PUT", "/v1/teams/lab")
    for number in range(7):
        secret = new_key(gateway, f"busy-{number}", team="lab")
        for _ in range(3):
            gateway.ask(key=secret)
    secret = new_key(gateway, "costly", team="lab")
    upstream.default = Say("Hello.", tokens=1_499_930)
    for _ in range(2):
        gateway.ask(key=secret, model="responses", headers=app(MARKUP))

    page = tab.open("usage?period=7d&team=lab")
    expect(tab.rows).to_have_count(8)
    expect(tab.rows.first).to_contain_text("costly$3.00")
    expect(tab.row("busy-0")).to_contain_text("$0.000243")
    expect(page.locator("tfoot")).to_contain_text("Total$3.0023")
    expect(page.locator(".legend li").first).to_have_text("costly")
    for group, largest in (("Team", "lab"), ("App", MARKUP), ("Model", "responses")):
        tab.field("Group by").select_option(group)
        expect(tab.rows.first).to_contain_text(f"{largest}$3.00")

    with page.expect_download() as download:
        tab.button("Export CSV").click()
    lines = csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines())
    assert [(line["model"], line["requests"]) for line in lines] == [
        ("responses", "2"),
        ("chat", "21"),
    ]

    page.reload()
    tab.link("2 requests of responses").click()
    expect(tab.row("completed")).to_have_count(2)
    page.go_back()
    tab.field("Group by").select_option("App")
    tab.link("21 requests of No app").click()
    expect(tab.row("completed")).to_have_count(21)
    assert page.locator("img").count() == 0


def test_usage_takes_any_period(tab):
    page = tab.open("usage?key=nobody")
    page.clock.set_fixed_time(datetime(2028, 2, 29, 20, tzinfo=UTC))  # already March in Tokyo
    tab.field("Period").select_option("Last month")
    expect(tab.field("From")).to_have_value("2028-01-01")
    expect(tab.field("To")).to_have_value("2028-01-31")
    expect(tab.content).to_contain_text("No usage in this period")
    tab.field("From").fill("2028-02-02")
    expect(page.get_by_role("alert")).to_contain_text("'from' is after")
    expect(tab.field("Period")).to_have_value("custom")


def test_the_overview_covers_its_whole_range(tab, gateway):
    gateway.ask(headers=app("overview"))
    asked = time.time()
    since = admin(gateway, "GET", "/console/overview?range=24h")["since"]
    assert asked - 60 <= since + 86400 <= time.time()
    page = tab.open("overview?by=key")
    total = admin(gateway, "GET", "/v1/usage?from=2020-01-01")["total"]["requests"]
    expect(page.get_by_role("region", name="Requests").locator("strong")).to_have_text(str(total))
    page.get_by_role("img", name=re.compile("^Spend from")).hover()
    expect(page.locator("#tooltip")).to_be_visible()


def test_the_keyboard_reaches_a_request_and_a_refresh_takes_nothing(tab, gateway):
    for _ in range(3):
        gateway.ask(headers=app("keyboard"))
    page = tab.open("requests?app=keyboard")
    second = tab.rows.nth(1).get_by_role("link")
    tab.tab_to(second)
    page.keyboard.press("Enter")
    expect(tab.drawer).to_contain_text("chat / m")
    page.keyboard.press("Escape")
    expect(page).not_to_have_url(re.compile("open="))
    expect(second).to_be_focused()

    gateway.ask(headers=app("keyboard"))
    tab.refresh()
    expect(tab.button("Show new requests")).to_be_visible()
    expect(second).to_be_focused()
    page.keyboard.press("Tab")
    expect(tab.rows.nth(2).get_by_role("link")).to_be_focused()
    tab.button("Show new requests").press("Enter")
    expect(tab.rows).to_have_count(4)

    tab.field("Model").press_sequentially("half typ")
    gateway.ask(headers=app("keyboard"))
    tab.refresh()
    expect(tab.rows).to_have_count(5)
    expect(tab.field("Model")).to_be_focused()
    expect(tab.field("Model")).to_have_value("half typ")


def test_a_refresh_keeps_selected_text(tab, gateway):
    secret = new_key(gateway, "selected")
    page = tab.open("keys")
    tab.row("selected").locator("strong").select_text()
    new_key(gateway, "a-row-above")
    gateway.ask(key=secret)
    tab.refresh()
    expect(tab.row("selected")).to_contain_text("$0.000081")
    assert page.evaluate("String(getSelection())") == "selected"


def test_a_failed_request_says_why_who_and_when(tab, new_tab, gateway, upstream):
    upstream.script(
        error(500, "Internal server error", {"x-request-id": "req_one"}),
        error(503, "Service unavailable", {"x-request-id": "req_two"}),
    )
    trace = gateway.trace(gateway.post(key="bob", model="pair", headers=app(MARKUP + "why")))
    page = tab.open("requests?failed=true&key=bob")
    tab.row(MARKUP + "why").get_by_text("pair").click()
    expect(tab.drawer.get_by_role("alert")).to_have_text(trace["error"]["message"])
    moment = datetime.fromtimestamp(trace["created_at"], timezone(timedelta(hours=9)))
    expect(tab.drawer).to_contain_text(f"{moment:%b} {moment.day}, {moment:%Y, %H:%M:%S}")
    expect(tab.drawer.get_by_role("link")).to_have_text(["bob", MARKUP + "why"])
    expect(tab.drawer.locator(".timeline li")).to_have_text(
        [
            re.compile("chat / first.*model pair.*HTTP 500.*req_one.*Internal server error"),
            re.compile("chat / second.*model spare.*HTTP 503.*req_two.*Service unavailable"),
        ]
    )

    colleague = new_tab(gateway)
    assert "secret" not in page.url
    colleague.open(page.url.partition("#/")[2])
    expect(colleague.drawer).to_contain_text("req_two")
    page.go_back()
    expect(tab.drawer).to_be_hidden()


def test_a_model_filter_finds_requests_that_failed_or_fell_back(tab, gateway, upstream):
    upstream.script(error(503), Say("From the spare."), error(503), error(503))
    for _ in range(2):
        gateway.post(model="pair", headers=app("fallen"), metadata={"job": "a=b"})
    gateway.ask(headers=app("fallen"))
    page = tab.open("requests?app=fallen")
    expect(tab.rows).to_have_count(3)
    tab.field("Model").fill("pair")
    page.keyboard.press("Enter")
    expect(tab.rows).to_contain_text(["server_error", "pair → spare"])
    expect(tab.rows).to_have_count(2)
    tab.button("More filters").click()
    tab.field("Metadata").fill("job=a=b")
    tab.field("Result").select_option("Failed")
    expect(tab.rows).to_have_count(1)
    tab.go("usage?period=7d&app=fallen&by=model")
    expect(tab.rows.locator("th")).to_contain_text(["pair"])
    expect(tab.content).not_to_contain_text("No model")


def test_older_requests_are_found_by_page_and_by_time(tab, gateway):
    oldest = gateway.trace(gateway.ask(model="messages", headers=app("paged")))
    for _ in range(52):
        gateway.post(headers=app("paged"))
    page = tab.open("requests?app=paged")
    expect(tab.rows).to_have_count(50)
    tab.link("Older").click()
    expect(tab.rows).to_have_count(3)
    page.reload()
    moment = datetime.fromtimestamp(oldest["created_at"], timezone(timedelta(hours=9)))
    expect(tab.row("messages")).to_contain_text(f"{moment:%b} {moment.day}, {moment:%H:%M:%S}")
    tab.link("Newer").click()
    expect(tab.rows).to_have_count(50)

    tab.field("Time").select_option("Custom")
    tab.field("To").fill(f"{moment - timedelta(minutes=1):%Y-%m-%dT%H:%M}")
    expect(tab.content).to_contain_text("No requests match")
    tab.field("Time").select_option("Last hour")
    expect(tab.rows).to_have_count(50)


def test_a_failed_look_up_replaces_the_earlier_request(tab, gateway):
    response = gateway.ask(headers=app("looked-up"))
    page = tab.open("requests")
    for name, text in ((response["id"], "looked-up"), ("nothing", "No request has the id nothing")):
        tab.field("Trace or response id").fill(name)
        page.keyboard.press("Enter")
        expect(tab.drawer).to_contain_text(text)
        page.keyboard.press("Escape")
        expect(page).not_to_have_url(re.compile("open="))
    expect(tab.drawer).not_to_contain_text("looked-up")


def test_a_route_shows_its_recent_attempts(tab, gateway, upstream):
    tab.open("routes")
    route = tab.row("watched")
    expect(route).to_contain_text("Idle")
    upstream.script(error(404), error(403), Send([sse(chunk("cut")), CLOSE]))
    for _ in range(3):
        gateway.post(model="watched", stream=True)
    tab.refresh()
    expect(route).to_contain_text("Failing")
    route.get_by_role("link").last.click()
    expect(tab.drawer).to_contain_text("model watched")
    for _ in range(10):
        gateway.ask(model="watched")
    tab.refresh()
    expect(route).to_contain_text("Healthy")


def test_the_playground_runs_one_prompt_at_a_time_and_keeps_its_error(tab, upstream):
    page, gate = tab.open("playground?model=chat"), threading.Event()
    answer, problem = page.locator(".answer"), page.locator("form").get_by_role("alert")
    upstream.script(Send([sse(chunk("One ")), gate, sse(chunk(MARKUP)), HANG]))
    tab.field("Prompt").fill("private words")
    page.keyboard.press("Control+Enter")
    expect(answer).to_have_text("One ")
    expect(tab.button("Send")).to_be_disabled()
    page.keyboard.press("Control+Enter")
    gate.set()
    expect(answer).to_have_text(f"One {MARKUP}")
    tab.button("Stop").click()
    expect(tab.content).to_contain_text("Stopped")
    eventually(lambda: upstream.abandoned)
    assert len(upstream.requests) == 1

    tab.field("Model").select_option("Another name…")
    tab.field("Model's name").fill("nothing")
    tab.button("Send").click()
    expect(problem).to_contain_text("nothing")
    with page.expect_response(re.compile("v1/models")):
        tab.refresh()
    expect(problem).to_be_in_viewport()
    expect(answer).to_be_empty()

    tab.field("Model").select_option("chat")
    expect(tab.field("Model's name")).to_be_hidden()
    upstream.script(Send([sse(chunk("Half")), CLOSE]))
    tab.button("Send").click()
    expect(answer).to_have_text("Half")
    expect(problem).to_be_visible()
    tab.button("Send").click()
    expect(answer).to_have_text("Hello.")
    expect(problem).to_be_hidden()
    tab.link("Open the request").click()
    expect(tab.drawer).to_contain_text("console")
    assert "private" not in page.url


def test_the_playground_learns_of_a_new_model(tab, gateway):
    tab.open("playground")
    gateway.configure(merged(gateway.config, {"models": {"added": routes("m")}}))
    gateway.process.send_signal(signal.SIGHUP)
    eventually(lambda: "added" in gateway.http.get("/v1/models").text)
    tab.refresh()
    expect(tab.field("Model")).to_contain_text("added")


def test_signing_in_speaks_plainly_and_leaves_nothing_behind(tab, gateway):
    page, problem = tab.page, tab.page.get_by_role("alert")
    page.goto(f"{gateway.url}/console/#/playground")
    for secret, text in (
        ("wrong", "not known"),
        ("alice-secret", "not an admin"),
        ("鍵", "not known"),
    ):
        tab.sign_in(secret)
        expect(problem).to_contain_text(text)
    tab.sign_in(f"\u200b {new_key(gateway, 'leaving', admin=True)}\ufeff")
    tab.field("Prompt").fill("private words")
    tab.button("Send").click()
    expect(page.locator(".answer")).to_have_text("Hello.")

    admin(gateway, "DELETE", "/v1/keys/leaving")
    tab.refresh()
    expect(problem).to_contain_text("Sign in again")
    tab.sign_in()
    expect(tab.field("Prompt")).to_be_empty()
    expect(tab.content).not_to_contain_text("Hello.")
    tab.button("Sign out").click()
    expect(tab.field("Admin key")).to_be_visible()
    assert page.evaluate("sessionStorage.length + localStorage.length") == 0
    assert not admin(gateway, "GET", "/v1/traces?path=/console/session")["data"]


def test_data_is_marked_stale_until_the_gateway_answers_again(tab):
    page = tab.open("routes")
    answers = (
        (lambda call: call.abort(), "cannot be reached"),
        (lambda call: call.fulfill(status=502, body="<h1>Bad Gateway</h1>"), "HTTP 502"),
        (lambda call: call.fulfill(status=200, body="<h1>Log in</h1>"), "HTTP 200"),
        (lambda call: call.fulfill(status=401, body="<h1>Log in</h1>"), "HTTP 401"),
    )
    for answer, text in answers:
        page.route("**/console/session", answer)
        tab.refresh()
        expect(page.get_by_role("status")).to_contain_text(text)
        expect(tab.content).to_have_class("stale")
        expect(tab.row("watched")).to_be_visible()
    page.unroute_all()
    expect(page.get_by_role("status")).to_be_hidden()  # by its own timer
    expect(tab.content).not_to_have_class("stale")


def test_every_view_fits_a_phone(new_tab, gateway, upstream):
    name = "長い名前" * 30
    admin(gateway, "PUT", f"/v1/teams/{'t' * 60}", monthly_budget=1000, models=["chat", "pair"])
    secret = new_key(gateway, "k" * 60, team="t" * 60, requests_per_minute=600)
    upstream.script(error(503, "Service unavailable", {"x-request-id": "r" * 90}))
    gateway.post(key=secret, headers=app(name))
    tab = new_tab(gateway, viewport=PHONE, has_touch=True, color_scheme="dark")
    tab.open()
    for view in VIEWS:
        tab.go(view)
        assert not tab.spills(), view
    tab.link("Keys").tap()
    tab.button("New key").tap()
    assert not tab.spills()
    tab.button("Cancel").tap()
    tab.link("Requests").tap()
    tab.row("長い名前").get_by_text("server_error").tap()
    expect(tab.drawer.get_by_role("alert")).to_be_in_viewport()
    expect(tab.drawer.get_by_role("link").last).to_have_text(name[:100])
    assert not tab.spills()

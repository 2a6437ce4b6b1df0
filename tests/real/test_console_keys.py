"""Keys, teams and the audit log in the console."""

import time
from datetime import UTC, datetime

import httpx
import pytest

from tests.support.console import PHONE, admin
from tests.support.upstream import Say

expect = pytest.importorskip("playwright.sync_api").expect
pytestmark = pytest.mark.browser


@pytest.fixture(scope="module")
def shared(serve):
    with serve() as gateway:
        yield gateway


@pytest.fixture
def gateway(shared, upstream):
    return shared


def take_secret(tab):
    """Reads the secret that a dialog shows, and closes it."""
    secret = tab.dialog.locator("pre").inner_text()
    tab.button("Done").click()
    expect(tab.page.locator("body")).not_to_contain_text(secret)
    return secret


def test_a_key_is_made_and_revoked_by_keyboard(new_tab, gateway):
    tab = new_tab(gateway, permissions=["clipboard-read"])
    page = tab.open()
    for target in (tab.link("Keys"), tab.button("New key")):
        tab.tab_to(target)
        page.keyboard.press("Enter")
    page.keyboard.type("alice\n")
    expect(tab.dialog.get_by_role("alert")).to_contain_text("already named 'alice'")
    page.keyboard.press("Control+A")
    page.keyboard.type("ci\n")
    expect(tab.button("Copy")).to_be_focused()
    page.keyboard.press("Enter")
    secret = page.evaluate("navigator.clipboard.readText()")
    gateway.ask(key=secret)
    page.keyboard.press("Escape")
    expect(page.locator("body")).not_to_contain_text(secret)
    expect(tab.button("New key")).to_be_focused()
    expect(tab.row("alice")).to_contain_text("configuration file")
    expect(tab.row("alice").get_by_role("button")).to_have_count(0)

    tab.tab_to(tab.button("Revoke ci"))
    page.keyboard.press("Enter")
    expect(tab.button("Cancel")).to_be_focused()
    page.keyboard.press("Enter")
    gateway.ask(key=secret)
    page.keyboard.press("Enter")
    tab.tab_to(tab.button("Revoke key"))
    page.keyboard.press("Enter")
    expect(tab.button("Revoke ci")).to_have_count(0)
    assert gateway.post(key=secret).status_code == 401


@pytest.mark.parametrize("size", [{"width": 1280, "height": 800}, PHONE], ids=["desktop", "phone"])
def test_a_team_and_its_key_from_start_to_end(new_tab, gateway, upstream, size):
    tab, team, name = new_tab(gateway, viewport=size), f"lab{size['width']}", f"bot{size['width']}"
    tab.open("teams")
    for budget in ("50", "70"):
        tab.button("New team").click()
        tab.field("Name").fill(team)
        tab.field("Monthly budget ($)").fill(budget)
        tab.button("Create team").click()
        expect(tab.row(team)).to_contain_text("of $50.00")
    expect(tab.dialog).to_contain_text("already named")
    tab.button("Cancel").click()
    tab.button(f"Edit {team}").click()
    tab.field("Open requests").fill("3")
    tab.button("Save").click()
    expect(tab.row(team)).to_contain_text("3 open")
    expect(tab.row(team)).to_contain_text("of $50.00")

    tab.go("keys")
    tab.button("New key").click()
    tab.field("Name").fill(name)
    tab.field("Team").select_option(team)
    tab.field("Monthly budget ($)").fill("2.5")
    tab.field("Models").fill("chat, messages")
    tab.button("Create key").click()
    secret = take_secret(tab)
    upstream.script(Say("Hello.", tokens=999_930))
    gateway.ask(key=secret)
    tab.refresh()
    expect(tab.row(name)).to_contain_text("$1.00 of $2.50")

    tab.button(f"Edit {name}").click()
    admin(gateway, "PATCH", f"/v1/keys/{name}", tokens_per_minute=9_000_000)  # another admin
    tab.field("Monthly budget ($)").fill("")
    tab.field("Expires").fill("2099-01-01T09:00")
    tab.button("Save").click()
    expect(tab.row(name)).to_contain_text("Team's budget")
    key = admin(gateway, "GET", f"/v1/keys/{name}")
    assert key["expires_at"] == datetime(2099, 1, 1, tzinfo=UTC).timestamp()
    assert (key["team"], key["tokens_per_minute"]) == (team, 9_000_000)
    assert key["models"] == ["chat", "messages"]

    tab.button(f"Rotate {name}").click()
    tab.button("Rotate key").click()
    gateway.ask(key=take_secret(tab))
    assert gateway.post(key=secret).status_code == 401

    tab.go("teams")
    expect(tab.row(team)).to_contain_text("$1.00 of $50.00")
    tab.button(f"Delete {team}").click()
    tab.button("Delete team").click()
    expect(tab.dialog.get_by_role("alert")).to_contain_text(f"still has keys: {name}")
    admin(gateway, "DELETE", f"/v1/keys/{name}")
    tab.button("Delete team").click()
    expect(tab.row(team)).to_have_count(0)

    tab.go("audit")
    changes = [
        f"{team} deleted",
        f"{name} revoked",
        f"{name} rotated",
        "monthly_budget: 2.5 → none",
    ]
    expect(tab.rows).to_contain_text([*changes, f"{name} created", f"{team} created"])
    expect(tab.rows.first).to_contain_text("root")


def test_a_key_past_its_time_is_shown_as_expired(new_tab, gateway):
    admin(gateway, "POST", "/v1/keys", name="trial", expires_at=int(time.time()) + 3600)
    tab = new_tab(gateway)
    tab.page.clock.set_fixed_time(datetime.fromtimestamp(time.time() + 7200, UTC))
    tab.open("keys?find=trial")
    expect(tab.rows).to_have_count(1)
    expect(tab.rows).to_contain_text("Expired")


def test_the_first_key_does_not_lock_the_operator_out(new_tab, serve):
    with serve(keys=None) as gateway:
        tab = new_tab(gateway)
        for view, text in (
            ("requests", "No requests yet"),
            ("audit", "No changes"),
            ("keys", "No keys"),
        ):
            tab.go(view)
            expect(tab.content).to_contain_text(text)
        tab.button("New key").click()
        expect(tab.dialog).to_contain_text("every request needs one")
        tab.field("Name").fill("ops")
        tab.button("Create key").click()
        first = take_secret(tab)
        expect(tab.row("ops")).to_contain_text("Admin, signed in here")
        assert httpx.get(f"{gateway.url}/v1/models", trust_env=False).status_code == 401

        tab.button("Rotate ops").click()
        tab.button("Rotate key").click()
        assert take_secret(tab) != first
        tab.page.reload()
        tab.button("Revoke ops").click()
        tab.button("Revoke key").click()
        expect(tab.dialog.get_by_role("alert")).to_contain_text("last admin key")

"""The main jobs, in a real Chromium.

They are one module, because no async test can run while Playwright's event loop is open.
"""

import json
import os
import re
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from eventd.api.console.links import url
from tests.api.support import HTTP, SECRETS
from tests.console.support import MARKUP, VIEWS
from tests.support.browser import NoChromium, chromium
from tests.support.console import Visitor
from tests.support.daemon import event, eventually, routed_to

PATIENCE_MS = 45_000
UNLABELLED = """
    [...document.querySelectorAll("input:not([type=hidden]), select, textarea, button, a")]
    .filter((x) => !(x.labels?.length || x.ariaLabel || x.matches("a, button") && x.textContent))
    .map((x) => x.outerHTML)"""


@pytest.fixture(scope="module")
def browser():
    with ExitStack() as stack:
        try:
            launched = stack.enter_context(chromium())
        except NoChromium as reason:
            (pytest.fail if os.environ.get("EVENTD_REQUIRE_BROWSER") else pytest.skip)(str(reason))
        expect.set_options(timeout=PATIENCE_MS)
        yield launched


@pytest.fixture(scope="module")
def tab(browser):
    page = browser.new_page(reduced_motion="reduce")
    page.set_default_timeout(PATIENCE_MS)
    page.faults = []
    page.on("pageerror", lambda error: page.faults.append(error))
    page.on("console", lambda x: "Security Policy" in x.text and page.faults.append(x.text))
    return page


@pytest.fixture
def page(tab, daemon):
    """Logged in, with every right. A script's error, or a breach of the policy, fails the test."""
    tab.set_viewport_size({"width": 1280, "height": 800})
    tab.goto(daemon.control.call("console/link")["url"])
    yield tab
    faults, tab.faults[:] = list(tab.faults), []
    assert faults == []


def follow(page, *names):
    for name in names:
        page.get_by_role("link", name=name, exact=True).first.click()


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def shows(page, words):
    expect(page.locator("main")).to_contain_text(words)


def test_from_the_trouble_to_a_redrive_of_one_reason(page, daemon):
    ids = daemon.put(*[event({"fault": f"order {n} has no price"}, "shop") for n in range(3)])
    shows(page, "billing: 4 dead letters")  # It was pushed.
    page.locator("#troubles").get_by_role("link", name="Dead letters").click()
    follow(page, "422: order # has no price")
    page.get_by_label(f"Select {ids[0]}").check()
    press(page, "Purge ticked")
    press(page, "Purge 1 letter")
    shows(page, "Purged 1 of 1 letter")
    daemon.mended.update(f"order {n} has no price" for n in range(3))
    follow(page, "Back to dead letters", "Redrive: 422: order # has no price")
    page.get_by_label("At most this many a second").fill("2")  # So that it takes two steps.
    press(page, "Redrive 2 letters")
    shows(page, "Redriven 2 of 2 letters")
    daemon.wait()
    faults = {each.get("fault") for each in daemon.receiver.delivered("/billing")}
    assert faults - {None} == {"order 1 has no price", "order 2 has no price"}
    assert [letter["id"] for letter in daemon.dead_letters()] == ["order/1"]


def test_publishing_finding_and_resending_an_event(page, daemon):
    follow(page, "Events", "Publish a test event")
    page.get_by_label("Event, as JSON").fill('{"source": "accounts"}')
    press(page, "Publish")
    shows(page, "Not done: detail-type is missing")
    expect(page.get_by_label("Event, as JSON")).to_have_value('{"source": "accounts"}')
    refund = event({"order": 4242}, "accounts", detail_type="Refund", id="refund")
    page.get_by_label("Event, as JSON").fill(json.dumps(refund))
    press(page, "Publish")
    shows(page, "The event is published.")
    daemon.wait()
    follow(page, "Events")
    page.get_by_label("Pattern").fill('{"detail": {"order": [4242]}}')
    press(page, "Search")
    expect(page.locator("tbody tr")).to_have_count(1)
    follow(page, "Refund")
    shows(page, 'source is the string "accounts"; the rule wants "shop"')
    shows(page, "Attempt 1 delivered")
    press(page, "Resend to ledger")
    eventually(lambda: [each["id"] for each in daemon.written()].count("refund") == 2)


def test_the_tail_follows_events_and_keeps_what_is_typed(page, daemon):
    page.goto(daemon.http_url + url("events", live=1, text="teapot"))
    shows(page, "Waiting for events")
    page.get_by_label("Pattern").fill("half a thought")
    daemon.put(event({"item": "teapot"}, detail_type=MARKUP), event({"item": "lamp"}))
    expect(page.locator("tbody .name")).to_have_text([MARKUP])
    expect(page.locator("#injected")).to_have_count(0)
    expect(page.get_by_label("Pattern")).to_have_value("half a thought")


def test_a_list_that_was_held_still_catches_up(page, start, webhook):
    webhook.answer = 400
    daemon = start(routed_to(hook=webhook.target()), *HTTP)
    daemon.put(event())
    daemon.wait()
    page.goto(daemon.control.call("console/link")["url"])
    follow(page, "Dead letters")
    page.get_by_role("link", name="Purge all of hook").focus()
    visitor = Visitor(daemon).log_in()
    with visitor.watch(url("dead-letters")) as (_, messages):  # It is served after the page is.
        visitor.press("letters", act="purge", total=1)
        next(each for each in messages if "No dead letters" in (each["html"] or ""))
    page.locator("main").focus()
    shows(page, "No dead letters")


def test_from_the_flow_to_a_targets_test_pause_and_resume(page, daemon):
    follow(page, "Flow")
    expect(page.locator(".edge.bad title")).to_have_text(
        ["partner to partner: disabled", "payments to default: refusing"]
    )
    page.get_by_role("link", name="target billing").click()
    press(page, "Test billing")
    shows(page, "The test of billing was delivered")
    press(page, "Pause billing")
    shows(page, "billing is paused")
    assert daemon.target("billing")["state"] == "paused"
    press(page, "Resume")
    shows(page, "billing is resumed")
    assert daemon.target("billing")["state"] == "ok"


def test_running_and_previewing_a_schedule(page, daemon):
    follow(page, "Schedules")
    press(page, "Run now report")
    shows(page, "report has run")
    eventually(lambda: "Report" in [each["detail-type"] for each in daemon.written()])
    follow(page, "Schedules", "Preview an expression")
    page.get_by_label("Time zone").fill("Asia/Tokyo")
    page.get_by_label("Expression").fill("at(2090-01-05T09:00:00)")
    shows(page, "2090-01-05 00:00:00")


def test_peeking_at_a_queue_and_redriving_it(page, daemon):
    daemon.wait()
    count = daemon.status()["queues"]["packing"]["visible"]
    follow(page, "Queues", "packing")
    page.locator("summary").first.click()
    expect(page.locator("details[open] pre")).to_contain_text('"id": "order/1"')
    page.get_by_label("Move its visible messages to").fill("spare")
    press(page, "Redrive")
    shows(page, f"{count} of {count} moved to spare")
    assert daemon.status()["queues"]["spare"]["visible"] == count


def test_the_sandbox_answers_as_one_types_and_its_url_keeps_the_work(page):
    follow(page, "Sandbox")
    page.get_by_label("Pattern").fill('{"source": "shop"}')
    shows(page, 'write ["shop"]')
    page.get_by_label("Pattern").fill('{"detail": {"total": [{"numeric": [">", 100]}]}}')
    page.get_by_role("textbox", name="Event", exact=True).fill(json.dumps(event({"total": "420"})))
    shows(page, 'detail.total is the string "420"')
    page.get_by_role("textbox", name="Event", exact=True).fill(json.dumps(event({"total": 420})))
    page.get_by_text("Transform").click()
    page.get_by_label("Or one part").fill("$.detail.total")
    expect(page.locator("#answer pre")).to_have_text("420")
    page.reload()
    expect(page.locator("#answer pre")).to_have_text("420")


def test_a_pasted_url_a_token_and_the_keyboard_alone(page, daemon):
    press(page, "Log out")
    page.goto(daemon.http_url + url("targets", "ledger"))
    expect(page.get_by_label("API token")).to_be_focused()
    page.keyboard.type(SECRETS["reader"] + "\n")
    expect(page.get_by_role("heading", level=1)).to_have_text("ledger")
    expect(page.get_by_role("button")).to_have_text(["Log out"])
    assert page.evaluate("document.cookie") == ""
    for key in "Tab", "Enter", "Tab", "Enter":  # Past the navigation, to the page's first link.
        page.keyboard.press(key)
    expect(page).to_have_url(re.compile(r"/console/targets$"))


def test_every_page_fits_a_phone_and_labels_its_controls(page, daemon):
    page.set_viewport_size({"width": 360, "height": 740})
    for path in VIEWS:
        page.goto(daemon.http_url + path)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
        assert page.evaluate(UNLABELLED) == [], path
    page.goto(daemon.http_url + url("flow"))
    expect(page.get_by_role("link", name="target partner")).to_be_in_viewport()


def test_a_lost_connection_is_shown_and_recovers(page, start, same_port):
    daemon = start("", *same_port)
    page.goto(daemon.control.call("console/link")["url"])
    expect(page.locator("#connection")).to_contain_text("Live")
    assert daemon.stop() == 0
    expect(page.get_by_role("alert")).to_contain_text("The connection to eventd is lost")
    daemon.start().put(*[event()] * 7)
    expect(page.locator("#totals dd").first).to_have_text("7")
    expect(page.locator("#banner")).to_be_hidden()

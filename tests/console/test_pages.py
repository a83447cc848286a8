"""What each page shows, on both stores, with nothing, a little and a crowd."""

import re
from contextlib import ExitStack

import pytest

from eventd.api.console import pages
from eventd.api.console.links import url
from eventd.api.console.visit import PAGE_ROWS
from tests.api.support import FILE, HTTP
from tests.console.support import HIDDEN, VIEWS
from tests.support.console import Visitor
from tests.support.daemon import EVERYTHING, event, routed_to

pytestmark = pytest.mark.both_stores


@pytest.fixture(scope="module")
def visitor(daemon):
    return Visitor(daemon).log_in()


def test_every_page_shows_its_facts_as_text_and_no_secret(visitor):
    views = VIEWS | {url("dead-letters/confirm", act="purge"): "Purge 1 dead letter?"}
    assert {pages.find(path.partition("?")[0])[0] for path in views} == set(pages.PAGES)
    for path, words in views.items():
        shown = visitor.get(path)
        assert (shown.status, words in shown.text) == (200, True), (path, shown.text)
        assert "<img src=x" not in shown.html, path
        assert [secret for secret in HIDDEN if secret in shown.html] == [], path


def test_every_link_leads_somewhere(visitor):
    links = {link for path in VIEWS for link in visitor.get(path).values(r'href="(/[^"#]*)')}
    assert len(links) > 40
    assert [link for link in links if visitor.get(link).status != 200] == []


def test_every_live_page_is_pushed(daemon, visitor):
    live = [path for path in VIEWS if 'id="connection"' in visitor.get(path).html]
    assert len(live) > 10
    with ExitStack() as stack:
        streams = [stack.enter_context(Visitor(daemon).log_in().watch(path)) for path in live]
        for path, (_, messages) in zip(live, streams, strict=True):
            news = next(each for each in messages if each["html"] or each["problem"])
            assert news["problem"] is None, path


def test_the_overview_and_status_say_the_same(daemon, visitor):
    troubles, shown = daemon.control.call("overview")["troubles"], visitor.get(url()).text
    status = daemon.cli("status").stdout
    subjects = [each["subject"] for each in troubles if each["kind"] != "cluster"]
    assert subjects == ["partner", "source payments", "billing"]
    for each in troubles:
        for words in f"{each['subject']}: {each['words']}", each["remedy"]:
            assert _timeless(words) in _timeless(status)
        assert (
            f"{each['subject']}: {each['words']} {each['advice'] or each['remedy']}".replace(
                "`", ""
            )
            in shown
        )
    assert "eventd target" not in shown
    assert visitor.get(url()).values(r'<button[^>]*aria-label="([^"]*)"') == [
        "Test partner",
        "Resume partner",
    ]


def test_the_flow_counts_what_buses_and_rules_routed(start):
    config = routed_to(out=FILE, copy=FILE | {"path": "copy"})
    daemon = start(config, *HTTP)
    visitor = Visitor(daemon).log_in()

    def counts():
        return visitor.get(url("flow")).values(r'aria-label="(?:bus|rule) \w+: +([^"]*)"')

    repeated, held = event(dedup_key="once"), event(deliver_at="2090-01-01T00:00:00Z")
    daemon.put(event(), repeated, repeated, held)
    assert counts() == ["2 in", "2 matched"]
    daemon.reload(config.replace(EVERYTHING, '{"source": ["test"]}'))
    daemon.put(event(), event(source="other"))
    assert counts() == ["4 in", "3 matched"]
    daemon.reload(config.partition("[rules")[0])
    daemon.reload(config)
    assert counts() == ["4 in", "0 matched"]


def _timeless(text):
    """The command gives local times."""
    return re.sub(r"(\d{4}-\S+ )?\d\d:\d\d(:\d\d)?( UTC)?", "", text)


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        (url("nothing"), 404, "no such page"),
        (url("targets", "biling"), 404, "biling"),
        (url("events", "nobody"), 404, "nobody"),
        (url("events", pattern='{"source": "shop"}'), 400, 'write ["shop"]'),
        (url("events", since="soon"), 400, "since: "),
        (url("targets", cursor="x"), 400, "cursor: "),
        (url("targets", order="size"), 400, "order"),
        (url("targets/%ff"), 400, "not valid UTF-8"),
        (url("dead-letters/confirm", act="purge", ticked=1), 400, "no letter was ticked"),
        (url("sandbox", input_paths="["), 200, "input_paths: write a JSON object"),
        (url("schedules/preview", expression="rate(1 day)", timezone="Mars"), 200, "Mars"),
    ],
)
def test_a_mistake_is_named(visitor, path, status, words):
    shown = visitor.get(path)
    assert (shown.status, words in shown.text) == (status, True), shown.text


def test_empty_pages_say_what_to_do(start):
    visitor = Visitor(start("", *HTTP)).log_in()
    advice = {
        "": "Add a target and a rule",
        "events": "eventd put",
        "sources": "[sources.NAME]",
        "targets": "[targets.NAME]",
        "endpoints": "eventd endpoint put",
        "dead-letters": "No dead letters",
        "schedules": "eventd schedule add",
        "queues": "[queues.NAME]",
        "sandbox": "Paste one",
    }
    assert [page for page, x in advice.items() if x not in visitor.get(url(page)).text] == []


def test_long_lists_are_paged_and_the_flow_is_cut(start):
    names = [f"t{number:03}" for number in range(2 * PAGE_ROWS + 5)]
    daemon = start(routed_to(**{name: FILE | {"path": name} for name in names}), *HTTP)
    daemon.control.call("target/pause", name="t077")
    visitor, path, listed = Visitor(daemon).log_in(), url("targets"), []
    while path:
        shown = visitor.get(path)
        listed.append(shown.values(r'<tr data-key="([^"]*)"'))
        path = shown.next
    assert list(map(len, listed)) == [PAGE_ROWS, PAGE_ROWS, 5]
    assert (listed[0][0], sorted(name for page in listed for name in page)) == ("t077", names)
    flow = visitor.get(url("flow")).text
    assert "t077" in flow
    assert "Not drawn: 85 targets" in flow
    assert "t104" in visitor.get(url("flow", text="104")).text


def test_an_events_misses_are_paged_and_can_be_found(start):
    names = [f"r{number:02}" for number in range(PAGE_ROWS + 5)]
    config = "".join(
        f"[rules.{x}]\npattern = '{{\"source\": [\"{x}\"]}}'\ntargets = ['out']\n" for x in names
    )
    daemon = start(config + '[targets.out]\ntype = "file"\npath = "out"', *HTTP)
    visitor, (event_id,) = Visitor(daemon).log_in(), daemon.put(event())
    first = visitor.get(url("events", event_id))
    shown = first, visitor.get(first.next), visitor.get(url("events", event_id, rule="R52"))
    missed = [re.findall(r'the rule wants "(\w+)"', each.text) for each in shown]
    assert missed == [names[:PAGE_ROWS], names[PAGE_ROWS:], ["r52"]]
    assert shown[1].next is None


def test_a_purge_spares_letters_that_die_after_its_count(start, webhook):
    webhook.answer = 400
    daemon = start(routed_to(hook=webhook.target()), *HTTP, "--clock", "manual")
    daemon.put(event(), event(), event())
    daemon.wait()
    visitor = Visitor(daemon).log_in()
    asked = visitor.get(url("dead-letters/confirm", act="purge", target="hook"))
    assert "Purge 3 dead letters?" in asked.text
    daemon.advance("1s")
    later = daemon.put(event())
    daemon.wait()
    assert "Purged 3 of 3 letters" in visitor.post(url("do/letters"), asked.hidden).text
    assert [letter["id"] for letter in daemon.dead_letters()] == later


def test_odd_text_turns_no_words_round_and_selects_only_its_own_letter(start, webhook):
    webhook.answer = lambda _: (400, {}, "no \u202egood")
    daemon = start(routed_to(hook=webhook.target()), *HTTP)
    odd = [" ", " a ", "a\r\nb", "a\0b", "\u202eab"]
    daemon.put(*[event(id=x, detail_type=x) for x in (*odd, "a", "a\nb")])
    daemon.wait()
    visitor = Visitor(daemon).log_in()
    assert "(blank)" in visitor.get(url("events")).text
    for path in url("events"), url("events", odd[-1]), url("targets", "hook"), url("dead-letters"):
        shown = visitor.get(path).html
        assert ("\u202e" in shown, "\\u202e" in shown) == (False, True), path
    for each in odd:
        form = visitor.get(url("dead-letters/confirm", act="purge", id=each)).hidden
        assert all(value.isprintable() for _, value in form)  # So a browser sends it unchanged.
        assert "Purged 1 of 1 letter" in visitor.post(url("do/letters"), form).text
    assert sorted(letter["id"] for letter in daemon.dead_letters()) == ["a", "a\nb"]

"""Schedules and delayed events, in a running daemon."""

import json

import pytest

from eventd.api.rest.schedule_import import PAGE_BYTES, PAGE_LINES
from eventd.client.control import CommandFailed
from eventd.core.units import format_time, parse_time_ms, time_or_none
from tests.support.daemon import event, eventually, routed_to
from tests.support.stepped_clock import SteppedClock

pytestmark = pytest.mark.both_stores

BASE = routed_to(out={"type": "file", "path": "out.jsonl"})
HOUR_MS = 3_600_000


def table(name, expression, **keys):
    lines = "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())
    return (
        f'[schedules.{name}]\nexpression = "{expression}"\n{lines}'
        f'event = {{ source = "{name}", detail-type = "Tick", detail = {{}} }}\n'
    )


def schedule(name, expression, **keys):
    return {"name": name, "expression": expression, "event": event(source=name)} | keys


def at(ms):
    return f"at({format_time(ms)[:-1]})"


def add(daemon, *schedules):
    lines = [each if isinstance(each, str) else json.dumps(each) for each in schedules]
    return daemon.control.call("schedule/import", documents=lines).get("notes", [])


def listed(daemon, **filters):
    return [row["name"] for row in daemon.control.stream("schedule/list", **filters)]


def times(daemon, source):
    return [parse_time_ms(x["time"]) for x in daemon.written() if x["source"] == source]


def this_second(daemon):
    return daemon.now_ms() // 1000 * 1000


def test_advancing_the_clock_fires_every_occurrence_in_order(start_manual):
    daemon = start_manual(
        BASE
        + table("often", "rate(7 hours)")
        + table("nightly", "cron(0 3 * * ? *)", timezone="Asia/Tokyo")
    )
    began_ms = this_second(daemon)
    daemon.advance("30d")
    assert times(daemon, "often") == list(range(began_ms, began_ms + 720 * HOUR_MS, 7 * HOUR_MS))
    assert [format_time(ms)[11:] for ms in times(daemon, "nightly")] == ["18:00:00Z"] * 30
    all_times = [line["time"] for line in daemon.written()]
    assert all_times == sorted(all_times)
    assert len({line["id"] for line in daemon.written()}) == len(all_times)


def test_neither_a_restart_nor_a_reload_shifts_a_rate(start_manual):
    config = BASE + table("hourly", "rate(1 hour)")
    daemon = start_manual(config)
    began_ms = this_second(daemon)
    daemon.advance("20m")
    daemon.crash_and_restart().advance("20m")
    daemon.reload(config.replace("Tick", "Tock"))
    daemon.advance("20m")
    assert times(daemon, "hourly") == [began_ms, began_ms + HOUR_MS]
    assert daemon.written()[-1]["detail-type"] == "Tock"
    daemon.reload(BASE)
    assert listed(daemon) == []


@pytest.mark.sqlite_only("a cluster goes by the database's clock")
@pytest.mark.parametrize("stopped", [True, False], ids=["downtime", "clock step"])
def test_missed_decides_what_follows_lost_time(start, tmp_path, stopped):
    clock = SteppedClock(tmp_path)
    daemon = start(BASE, env=clock.env)
    first_ms = this_second(daemon) + HOUR_MS
    hourly = {"expression": "rate(1 hour)", "start": format_time(first_ms)}
    add(
        daemon,
        *(schedule(missed, **hourly, missed=missed) for missed in ("once", "all", "skip")),
        schedule("recent", **hourly, missed="all", max_late="2h"),
        schedule("late", at(first_ms)),
        schedule("stale", at(first_ms), max_late="10m"),
    )
    if stopped:
        daemon.kill()
    clock.step(hours=5.5)
    if stopped:
        daemon.start()
    daemon.wait()
    due = [first_ms + n * HOUR_MS for n in range(5)]
    fired = {name: times(daemon, name) for name in listed(daemon)}
    assert fired == {
        "once": due[-1:],
        "all": due,
        "skip": [],
        "recent": due[-2:],
        "late": due[:1],
        "stale": [],
    }
    assert daemon.status()["schedules"]["skipped"] == 4 + 5 + 3 + 1
    eventually(lambda: sum(x["occurrences"] for x in daemon.log("schedule skipped")) == 13)


@pytest.mark.sqlite_only("a cluster goes by the database's clock")
def test_a_step_back_repeats_no_occurrence_and_delays_no_retry(start, tmp_path, webhook):
    clock = SteppedClock(tmp_path)
    webhook.answer = 503
    slow = webhook.target(backoff_first="100d", backoff_max="100d", max_age="1000d")
    daemon = start(routed_to(hook=slow) + table("hourly", "rate(1 hour)"), env=clock.env)
    daemon.wait()
    webhook.answer = 200
    clock.step(hours=-30)
    daemon.wait()
    assert [request.status for request in webhook.requests] == [503, 200]
    assert daemon.status()["schedules"]["fired"] == 1


def test_a_schedule_fires_on_the_real_clock_and_not_early(start):
    daemon = start(BASE)
    due_ms = this_second(daemon) + 2000
    add(daemon, schedule("soon", at(due_ms)))
    (fired,) = eventually(daemon.written)
    assert parse_time_ms(fired["time"]) == due_ms
    assert parse_time_ms(daemon.trace(fired["id"])["accepted_at"]) >= due_ms


def test_dates_windows_and_completion(start_manual):
    daemon = start_manual(BASE)
    soon_ms = this_second(daemon) + HOUR_MS
    span = {"start": format_time(soon_ms), "end": format_time(soon_ms + 2 * HOUR_MS)}
    add(
        daemon,
        schedule("bounded", "rate(1 hour)", **span, delete_after_completion=True),
        schedule("endless", "rate(1 day)", delete_after_completion=True),
        schedule("kept", at(soon_ms)),
        schedule("removed", at(soon_ms), delete_after_completion=True),
        schedule("off", "rate(1 hour)", enabled=False),
        *(schedule(f"flexible{n}", at(soon_ms), window="15m", group="flex") for n in range(20)),
    )
    spread = {
        parse_time_ms(x["next"]) for x in daemon.control.stream("schedule/list", group="flex")
    }
    assert len(spread) > 10
    assert all(0 <= ms - soon_ms <= 900_000 for ms in spread)
    daemon.advance("5h")
    assert times(daemon, "bounded") == [soon_ms + n * HOUR_MS for n in range(3)]
    assert (
        times(daemon, "kept") == times(daemon, "removed") == times(daemon, "flexible0") == [soon_ms]
    )
    assert times(daemon, "off") == []
    assert listed(daemon, group="default") == ["endless", "kept", "off"]
    add(daemon, schedule("kept", at(soon_ms)))
    daemon.wait()
    assert times(daemon, "kept") == [soon_ms]


def test_a_one_time_schedule_in_the_file_never_fires_twice(start_manual):
    once = table("once", "at(2020-01-01T00:00:00)", delete_after_completion=True)
    daemon = start_manual(BASE + once)
    daemon.wait()
    daemon.crash_and_restart().wait()
    assert len(daemon.written()) == 1


def test_a_schedule_can_go_straight_to_targets_with_retries(start_manual, webhook):
    webhook.answer = 500
    daemon = start_manual(BASE + f'[targets.hook]\ntype="http"\nurl="{webhook.url}"\nmax_retries=2')
    targets = [{"name": "hook", "input": '{"job": 1}'}]
    add(daemon, {"name": "direct", "expression": "rate(1 day)", "targets": targets})
    daemon.advance("1m")
    assert [request.json for request in webhook.requests] == [{"job": 1}] * 3
    assert daemon.dead_letters()[0]["rule"] == "schedule:default/direct"
    assert daemon.written() == []


def test_an_import_reports_bad_lines_and_takes_the_rest(start_manual):
    daemon = start_manual(BASE + table("owned", "cron(0 0 1 1 ? *)"))
    exact = '{"name":"exact","expression":"rate(1 day)","event":{"source":"exact",'
    notes = add(
        daemon,
        schedule("unix", "cron(0 9 * * 1)"),
        exact + '"detail-type":"T","detail":{"price":1.10}}}',
        "{",
        schedule("lost", "rate(1 day)", targets=["nowhere"]),
        schedule("owned", "rate(1 day)"),
        schedule("never", "cron(0 0 30 2 ? *)"),
        schedule("gap", "at(2099-03-08T02:30:00)", timezone="America/New_York"),
    )
    refused = {note["index"]: note["refused"] for note in notes if "refused" in note}
    assert list(refused) == [0, 2, 3, 4]
    assert "cron(0 9 ? * " in refused[0]
    assert refused[3].startswith("targets[0]: there is no target 'nowhere'")
    assert "configuration file" in refused[4]
    assert [note["index"] for note in notes if "warning" in note] == [5, 6]
    assert listed(daemon) == ["exact", "gap", "never", "owned"]
    daemon.wait()
    assert b'"detail":{"price":1.10}' in (daemon.directory / "out.jsonl").read_bytes()


def test_the_last_line_for_a_name_wins_on_whichever_page_it_falls(start_manual):
    daemon = start_manual(BASE)
    due_ms, count = this_second(daemon) + HOUR_MS, 2 * PAGE_LINES + 77
    lines = [schedule(f"s{n}", at(due_ms + 1000 * n)) for n in range(count)]
    bad = [0, PAGE_LINES - 1, PAGE_LINES, count - 1]
    for index in bad:
        lines[index]["window"] = "soon"
    for line in lines[-9:-3]:  # These end a page early.
        line["event"]["detail"] = {"text": "x" * (PAGE_BYTES // 3)}
    lines[2]["name"], lines[PAGE_LINES + 2]["name"] = "s1", "s3"
    notes = add(daemon, *lines)
    assert [note["index"] for note in notes] == bad
    assert all(note["refused"].startswith("window: ") for note in notes)
    wanted = {x["name"]: due_ms + 1000 * n for n, x in enumerate(lines) if n not in bad}
    rows = daemon.control.stream("schedule/list")
    assert {row["name"]: parse_time_ms(row["next"]) for row in rows} == wanted


def test_a_crowded_second_is_paged_listed_and_fired_once_each(start_manual):
    daemon = start_manual(BASE)
    due_ms = this_second(daemon) + HOUR_MS
    names = [f"s{n:04}" for n in range(3000)]
    add(daemon, *(schedule(name, at(due_ms), group="ab"[n % 2]) for n, name in enumerate(names)))
    assert listed(daemon) == names[::2] + names[1::2]
    assert listed(daemon, due_before=time_or_none(due_ms + 1)) == names
    assert listed(daemon, due_before=time_or_none(due_ms)) == []
    assert listed(daemon, group="b", prefix="s001") == names[11:20:2]
    assert daemon.control.call("schedule/count", prefix="s1") == {"count": 1000}
    for dry_run in (True, False):
        pages = daemon.control.stream("schedule/delete-matching", prefix="s2", dry_run=dry_run)
        assert sum(page["deleted"] for page in pages) == 1000
    daemon.advance("1h")
    assert [line["source"] for line in daemon.written()] == names[:2000]


def test_run_fires_now_and_leaves_the_timetable_alone(start_manual):
    daemon = start_manual(BASE + table("yearly", "cron(0 0 1 1 ? *)"))
    before = daemon.control.call("schedule/show", name="yearly", group="default")
    event_id = daemon.control.call("schedule/run", name="yearly", group="default")["id"]
    daemon.wait()
    assert [line["id"] for line in daemon.written()] == [event_id]
    assert daemon.control.call("schedule/show", name="yearly", group="default") == before
    with pytest.raises(CommandFailed, match="comes from the configuration file"):
        daemon.control.call("schedule/delete", name="yearly", group="default")


def test_a_delayed_event_survives_a_crash_and_keeps_its_id(start_manual):
    daemon = start_manual(BASE)
    due = format_time(daemon.now_ms() + HOUR_MS, milliseconds=True)
    later, _, past = daemon.put(
        event(id="later", deliver_at=due),
        event(id="later", deliver_at=due),
        event(deliver_at="2001-01-01T00:00:00+09:00"),
    )
    daemon.wait()
    daemon.crash_and_restart().advance("59m59s")
    assert [line["id"] for line in daemon.written()] == [past]
    assert [x["deliver_at"] for x in daemon.control.stream("trace", id=later)] == [due] * 2
    assert listed(daemon) == []
    daemon.advance("1s")
    assert [line["id"] for line in daemon.written()] == [past, later, later]
    assert daemon.status()["accepted"] == 3


def test_an_event_whose_bus_has_gone_waits_in_the_dlq(start_manual):
    config = "[buses.gone]\n" + BASE + 'bus = "gone"\n'
    daemon = start_manual(config)
    (event_id,) = daemon.put(event(bus="gone", deliver_at=format_time(daemon.now_ms() + HOUR_MS)))
    daemon.reload("")
    daemon.advance("1h")
    assert [letter["reason"] for letter in daemon.dead_letters()] == ["there is no bus 'gone'"]
    daemon.reload(config)
    daemon.redrive()
    daemon.wait()
    assert [line["id"] for line in daemon.written()] == [event_id]


def test_only_the_manual_clock_can_be_advanced(start):
    with pytest.raises(CommandFailed, match="--clock manual"):
        start().advance("1s")

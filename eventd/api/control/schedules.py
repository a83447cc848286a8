"""Operations on schedules."""

from typing import Any

from eventd.api.control.operation import Arguments, Lines
from eventd.api.control.schedule_lines import LineReader, describe, is_same
from eventd.config.schedules import warnings_for
from eventd.config.values import ConfigError
from eventd.core.errors import ReadOnly
from eventd.core.resources import DEFAULT_GROUP, RULES_GROUP, Schedule
from eventd.core.timetable import ScheduleFilter, Timing
from eventd.service.schedules import PAGE_ROWS
from eventd.service.services import Services


class ByName(Arguments, frozen=True):
    name: str
    group: str = DEFAULT_GROUP
    dry_run: bool = False


class Selection(ScheduleFilter, frozen=True, kw_only=True):
    dry_run: bool = False


class Import(Arguments, frozen=True):
    lines: list[str]  # Each the JSON text of one schedule.


async def import_lines(services: Services, given: Import) -> Lines:
    """`{"index", "refused"}` or `{"index", "warning"}` for a line; `{"saved": n}` for a page."""
    reader = LineReader(services)
    from_file = {schedule.key: schedule for schedule in services.catalog.config.schedules.values()}
    for start in range(0, len(given.lines), PAGE_ROWS):
        page: list[Schedule] = []
        timings: dict[tuple[str, str], Timing] = {}
        notes: list[dict[str, Any]] = []
        now_ms, unchanged = services.clock.now_ms(), 0
        for index, line in enumerate(given.lines[start : start + PAGE_ROWS], start):
            try:
                schedule, timing = reader.read(line.encode(), now_ms)
                if from_file and schedule.key in from_file:
                    if is_same(schedule, from_file[schedule.key]):
                        unchanged += 1
                        continue
                    await services.schedules.check_editable(schedule.group, schedule.name)
            except (ConfigError, ReadOnly) as error:
                notes.append({"index": index, "refused": str(error)})
                continue
            page.append(schedule)
            timings.pop((schedule.group, schedule.name), None)  # Of an earlier line for it.
            if timing is not None:
                timings[schedule.group, schedule.name] = timing
            notes += [{"index": index, "warning": x} for x in warnings_for(schedule, now_ms)]
        await services.schedules.save(page, timings)
        yield [*notes, {"saved": len(page) + unchanged}]


async def list_schedules(services: Services, wanted: Selection) -> Lines:
    async for page in services.schedules.pages(wanted):
        yield [describe(row) for row in page]


async def count(services: Services, wanted: Selection) -> Lines:
    yield {"count": await services.schedules.count(wanted)}


async def show(services: Services, given: ByName) -> Lines:
    yield describe(await services.schedules.get(given.group, given.name))


async def run(services: Services, given: ByName) -> Lines:
    yield {"id": await services.schedules.fire_now(given.group, given.name)}


async def delete(services: Services, given: ByName) -> Lines:
    _check_not_a_rule(given.group)
    await services.schedules.delete(given.group, given.name, dry_run=given.dry_run)
    yield {"deleted": 1, "from_file": 0}


async def delete_matching(services: Services, wanted: Selection) -> Lines:
    """For each page, how many went, and how many stay because the file owns them."""
    _check_not_a_rule(wanted.group)
    async for deleted, kept in services.schedules.delete_matching(wanted, dry_run=wanted.dry_run):
        yield {"deleted": deleted, "from_file": kept}


def _check_not_a_rule(group: str | None) -> None:
    if group == RULES_GROUP:
        raise ReadOnly("those belong to scheduled rules; disable or delete the rule instead")

"""Importing schedules. While one page is being synced, the next is read."""

import asyncio
from random import random

from eventd.api.rest.call import Call
from eventd.api.rest.schedule_lines import LineReader, is_same
from eventd.api.rest.sources import check_schedule
from eventd.client import answers
from eventd.config.schedules import warnings_for
from eventd.config.values import ConfigError
from eventd.core.errors import ReadOnly
from eventd.core.resources import Schedule
from eventd.core.timetable import Timing, timing_on_save

SLICE_LINES = 100  # Read between two passes of the event loop.
# A commit rewrites each page of the index of due times that it touches, so small ones cost more.
PAGE_LINES = 1000
PAGE_BYTES = 256 * 1024


async def import_lines(call: Call) -> answers.Imported:
    """Pages are stored in order, and none after one that has failed.

    If this is cancelled, a page that the store has taken is still committed.
    """
    pages = _Pages(call)
    saving: asyncio.Task[None] | None = None
    try:
        while pages.has_more:
            page, timings = await pages.read()
            if saving is not None:
                await saving
            saving = asyncio.create_task(call.services.schedules.save(page, timings))
        if saving is not None:
            await saving
    finally:
        if saving is not None and not saving.cancel() and not saving.cancelled():
            saving.exception()  # If the caller has gone, asyncio must not log this as lost.
    notes, saved = pages.notes, pages.accepted
    return {"saved": saved, "notes": notes} if notes else {"saved": saved}


class _Pages:
    """Checks a call's lines, and keeps the notes on them."""

    def __init__(self, call: Call) -> None:
        self.accepted = 0
        self.notes: list[answers.Note] = []
        self._call = call
        self._reader = LineReader(call.services)
        self._from_file = {x.key: x for x in call.services.catalog.config.schedules.values()}
        self._index = 0

    @property
    def has_more(self) -> bool:
        return self._index < len(self._call.documents)

    async def read(self) -> tuple[list[Schedule], dict[tuple[str, str], Timing]]:
        """The next page, and the timing that each will have if it is new."""
        call, from_file, size_bytes = self._call, self._from_file, 0
        page: list[Schedule] = []
        timings: dict[tuple[str, str], Timing] = {}
        now_ms = call.services.clock.now_ms()
        lines = call.documents[self._index : self._index + PAGE_LINES]
        for index, line in enumerate(lines, self._index):
            if size_bytes > PAGE_BYTES:
                break
            if not index % SLICE_LINES:
                await asyncio.sleep(0)
            self._index, size_bytes = index + 1, size_bytes + len(line)
            try:
                schedule, of_copy = self._reader.read_line(line, now_ms)
                if from_file and schedule.key in from_file:
                    if is_same(schedule, from_file[schedule.key]):
                        self.accepted += 1
                        continue
                    await call.services.schedules.check_editable(schedule.group, schedule.name)
                check_schedule(call, schedule)
            except (ConfigError, ReadOnly) as error:
                self.notes.append({"index": index, "refused": str(error)})
                continue
            page.append(schedule)
            timing = timing_on_save(schedule, None, now_ms, random())
            timings[schedule.group, schedule.name] = of_copy or timing
            for warning in warnings_for(schedule, now_ms, timing):
                self.notes.append({"index": index, "warning": warning})
        self.accepted += len(page)
        return page, timings

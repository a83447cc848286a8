"""Importing schedules. While one page is being synced, the next is read."""

import asyncio
from bisect import bisect_right
from itertools import accumulate
from random import random

from eventd.api.rest.call import Call
from eventd.api.rest.reserved_sources import check_schedule
from eventd.api.rest.schedule_lines import LineReader, decode_lines, is_same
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
    notes, saved = sorted(pages.notes, key=lambda note: note["index"]), pages.accepted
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
        """The next page, and the timing that each will have if it is new.

        Each step is taken for many lines together, which is a quarter quicker than line by line.
        """
        page: list[Schedule] = []
        timings: dict[tuple[str, str], Timing] = {}
        now_ms = self._call.services.clock.now_ms()
        for first_index, lines in self._slices_of_page():
            await asyncio.sleep(0)
            checked = await self._check(first_index, lines, now_ms)
            firsts = [
                timing_on_save(schedule, None, now_ms, random()) for _, schedule, _ in checked
            ]
            for (index, schedule, of_copy), timing in zip(checked, firsts, strict=True):
                page.append(schedule)
                timings[schedule.group, schedule.name] = of_copy or timing
                for warning in warnings_for(schedule, now_ms, timing):
                    self.notes.append({"index": index, "warning": warning})
        self.accepted += len(page)
        return page, timings

    def _slices_of_page(self) -> list[tuple[int, list[bytes]]]:
        """Each with the index of its first line."""
        first, lines = self._index, self._call.documents[self._index : self._index + PAGE_LINES]
        del lines[1 + bisect_right(list(accumulate(map(len, lines))), PAGE_BYTES) :]
        self._index += len(lines)
        starts = range(0, len(lines), SLICE_LINES)
        return [(first + start, lines[start : start + SLICE_LINES]) for start in starts]

    async def _check(
        self, first_index: int, lines: list[bytes], now_ms: int
    ) -> list[tuple[int, Schedule, Timing | None]]:
        """Those to be saved: each one's index, and how far it has got if it is a copy."""
        call, from_file, checked = self._call, self._from_file, []
        for index, line in enumerate(decode_lines(lines), first_index):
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
            else:
                checked.append((index, schedule, of_copy))
        return checked

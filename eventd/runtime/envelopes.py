"""Completing envelopes with an id, the time, and today's account and region."""

import os
from collections.abc import Iterator, Sequence

from eventd.config.catalog import Catalog
from eventd.core.envelope import Envelope, EventReader
from eventd.core.model import Event, Refused
from eventd.core.units import format_time
from eventd.runtime.clock import Clock

_VARIANT_DIGITS = bytes.maketrans(b"0123456789abcdef", b"89ab" * 4)


def random_ids(at_a_time: int = 256) -> Iterator[str]:
    """Version 4 UUIDs, made in bulk: `uuid4()` costs as much as parsing an event."""
    while True:
        text = bytearray(os.urandom(18 * at_a_time).hex(" ", 18), "ascii")
        for dash in (8, 13, 18, 23):
            text[dash::37] = b"-" * at_a_time
        text[14::37] = b"4" * at_a_time
        text[19::37] = text[19::37].translate(_VARIANT_DIGITS)
        yield from text.decode().split(" ")


class Envelopes:
    def __init__(self, catalog: Catalog, clock: Clock) -> None:
        self._catalog = catalog
        self._clock = clock
        self._second, self._time = -1, ""
        self._new_reader()

    def read(self, text: bytes) -> Event | Refused:
        return self._reader().read(text, self._time_now())

    def read_all(self, lines: Sequence[bytes | Refused]) -> list[Event | Refused]:
        return self._reader().read_all(lines, self._time_now())

    def read_afresh(self, text: bytes, time: str) -> Event | Refused:
        """With a new id and this time, whatever the text says."""
        return self._reader().read(text, time, afresh=True)

    def complete(self, envelopes: list[Envelope | Refused]) -> list[Event | Refused]:
        return self._reader().complete(envelopes, self._time_now())

    def _reader(self) -> EventReader:
        if self._settings is not self._catalog.config.daemon:
            self._new_reader()
        return self._current

    def _new_reader(self) -> None:
        settings = self._settings = self._catalog.config.daemon
        self._current = EventReader(settings.account, settings.region, random_ids().__next__)

    def _time_now(self) -> str:
        second = self._clock.now_ms() // 1000
        if second != self._second:
            self._second, self._time = second, format_time(second * 1000)
        return self._time

"""Sets of places as the bits of an integer, so that one `&` compares thousands of elements."""

from collections.abc import Iterable

from eventd.core.patterns.effort import Work, chunks

BITS_PER_WORK = 2048  # What one operation on integers gets through in a unit of work.


def bits_at(places: Iterable[int], width: int) -> int:
    octets = bytearray(width // 8 + 1)
    for place in places:
        octets[place >> 3] |= 1 << (place & 7)
    return int.from_bytes(octets, "little")


def bits_in_steps(places: list[int]) -> Work[int]:
    """The same for any number of places, in rising order."""
    bits = 0
    for chunk in chunks(len(places)):
        part = places[chunk]
        first = part[0]
        bits |= bits_at([place - first for place in part], part[-1] - first) << first
        yield len(part) + part[-1] // BITS_PER_WORK
    return bits


class Runs:
    """Tells, for all arrays at one path at once, which have an element in a given set.

    Each holder has a run of places for its elements and then a spare one. Reading upwards, for
    holders of two, no and three elements:

        elements  1 1 0 0 1 1 1 0
        chosen    0 0 0 0 0 1 0 0
        sum       1 1 0 0 1 0 0 1    a chosen element carries into its holder's spare place
        holders       0 0       1    the spare places, closed up
    """

    def __init__(self, elements: int) -> None:
        self._elements = elements
        self._moves: list[int] | None = None

    def holders_of(self, chosen: int) -> Work[int]:
        carried = (chosen + self._elements) & ~self._elements
        if not carried:
            return 0
        if carried.bit_count() == 1:
            return carried >> (self._elements & (carried - 1)).bit_count()
        if self._moves is None:
            self._moves = yield from self._plan()
        for power, movers in enumerate(self._moves):
            moving = carried & movers
            carried = carried ^ moving | moving >> (1 << power)
        yield 4 * len(self._moves) * (1 + self._elements.bit_length() // BITS_PER_WORK)
        return carried

    def _plan(self) -> Work[list[int]]:
        """A spare place moves down by the count of elements below it, a binary digit at a time.

        This gives, for each digit, where the places that move by it then are.
        """
        width = self._elements.bit_length() + 1
        everywhere = (1 << width) - 1
        spares, counted = everywhere ^ self._elements, self._elements << 1
        moves = []
        for power in range(width.bit_length()):
            odd = counted  # Becomes the places with an odd number of `counted` at or below them.
            for reach in range(width.bit_length()):
                odd = (odd ^ odd << (1 << reach)) & everywhere
                yield 1 + 3 * width // BITS_PER_WORK
            movers = spares & odd
            moves.append(movers)
            spares = spares ^ movers | movers >> (1 << power)
            counted &= ~odd
        return moves

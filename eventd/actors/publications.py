"""The matcher's record of whose events are in each batch, and the answers that they then get."""

from collections.abc import Callable, Iterator
from typing import cast

from eventd.actors.messages import FindRoutes, Match
from eventd.core.errors import WriteRefused
from eventd.core.model import Refused, Reply, Route
from eventd.core.packing import BatchBuilder
from eventd.core.routing import key_in
from eventd.core.units import format_time
from eventd.runtime.stats import Stats
from eventd.store.events import Admission, Progress, Publication, Published

MAX_LOGGED_RULES = 100


class Job:
    """One request. A sender's may be spread over several batches."""

    __slots__ = ("final", "found", "replies", "request", "was_rewound")

    def __init__(self, request: Match | FindRoutes) -> None:
        self.request = request
        self.replies: list[Reply] = []  # For the entries matched so far.
        self.final = 0  # How many of those the store has had its say on.
        self.found: list[list[Route]] = []  # For FindRoutes. A change of rules leaves these be.
        self.was_rewound = False

    def rewind(self) -> None:
        del self.replies[self.final :]
        self.was_rewound = True


class Draft:
    """A batch that is being filled, or stored."""

    __slots__ = ("admission", "builder", "is_full", "is_whole", "parts", "progress", "publication")

    def __init__(
        self,
        builder: BatchBuilder,
        admission: Admission = Admission.SENDER,
        progress: Progress | None = None,
        *,
        is_whole: bool = False,
    ) -> None:
        self.builder = builder
        self.admission = admission
        self.progress = progress
        self.is_whole = is_whole
        self.is_full = False
        self.parts: list[tuple[Job, int, int]] = []  # Each with its range of replies.
        self.publication: Publication

    def join(self, job: Job) -> None:
        """The replies that the job adds from now on are for this batch."""
        if not self.parts or self.parts[-1][0] is not job:
            self._end_part()
            self.parts.append((job, len(job.replies), 0))

    def seal(self, resolve: Callable[[Route], Route], now_ms: int, version: int) -> Publication:
        self._end_part()
        builder = self.builder
        batch = builder.build(resolve, now_ms)
        self.publication = Publication(
            builder.events,
            batch,
            builder.unmatched,
            version,
            self.admission,
            self.progress,
            self.is_whole,
        )
        return self.publication

    def _end_part(self) -> None:
        if self.parts:
            job, start, _ = self.parts[-1]
            self.parts[-1] = job, start, len(job.replies)


def answer_stored(draft: Draft, published: Published, stats: Stats) -> list[Job]:
    """Returns the jobs that are now answered, as does `answer_refused`."""
    if published.replies:
        for offset, (job, place) in enumerate(_places_of_events(draft)):
            job.replies[place] = published.replies.get(offset) or job.replies[place]
    answered = _answer_finished(draft, stats)
    _count_routed(draft, published, stats)
    _log_accepted(draft.publication, published, stats)
    return answered


def answer_refused(draft: Draft, refusal: WriteRefused, stats: Stats) -> list[Job]:
    if draft.admission is not Admission.SENDER:
        job = draft.parts[0][0]
        cast(Match, job.request).submit.answer(refusal)
        return [job]
    reply = Refused(type(refusal).__name__, str(refusal))
    for job, place in _places_of_events(draft):
        job.replies[place] = reply
    return _answer_finished(draft, stats)


def refuse_whole(job: Job, reply: Refused, stats: Stats) -> None:
    request = cast(Match, job.request)
    request.submit.answer([reply] * len(request.entries))
    stats.count_refusal(reply.error, reply.message, len(request.entries))


def _places_of_events(draft: Draft) -> Iterator[tuple[Job, int]]:
    for job, start, end in draft.parts:
        for place in range(start, end):
            if type(job.replies[place]) is not Refused:
                yield job, place


def _answer_finished(draft: Draft, stats: Stats) -> list[Job]:
    answered = []
    for job, _, end in draft.parts:
        request, job.final = cast(Match, job.request), end
        if end == len(request.entries) or draft.admission is not Admission.SENDER:
            answered.append(job)
            request.submit.answer(job.replies)
            if Refused in map(type, job.replies):
                for reply in job.replies:
                    if isinstance(reply, Refused):
                        stats.count_refusal(reply.error, reply.message)
    return answered


def _count_routed(draft: Draft, published: Published, stats: Stats) -> None:
    buses, left_out = draft.publication.batch.buses, published.left_out()
    if buses and buses.count(buses[0]) == len(buses):
        stats.routed[buses[0]] += len(buses)
    else:
        stats.routed.update(buses)
    stats.routed.subtract(map(buses.__getitem__, left_out))
    matched = stats.matched
    for name, count in draft.builder.counts_by_rule(left_out):
        key = name if name in matched else key_in(name)
        matched[key] = matched.get(key, 0) + count


def _log_accepted(publication: Publication, published: Published, stats: Stats) -> None:
    lines, events, delayed = stats.accepted_lines, publication.events, published.delayed
    routed = len(events) - len(published.replies) - len(delayed)
    if routed and lines.has_room(routed, "events"):
        left_out = published.left_out()
        for offset, routes in enumerate(publication.batch.routes_by_offset()):
            if offset not in left_out:
                rules = list(dict.fromkeys(route.rule for route in routes))[:MAX_LOGGED_RULES]
                lines.line(id=events[offset].id, bus=events[offset].bus, rules=rules)
    if delayed and lines.has_room(len(delayed), "delayed events"):
        for event in map(events.__getitem__, delayed):
            at = format_time(event.deliver_at_ms or 0)
            lines.line(id=event.id, bus=event.bus, deliver_at=at)

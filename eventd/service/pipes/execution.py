"""One batch's way through a pipe: to the enrichment, and from there to the target."""

from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing

from msgspec.structs import replace

from eventd.config.targets import DestinationTarget, FunctionTarget, HttpTarget, QueueTarget
from eventd.config.triggers import TriggerPipe
from eventd.core import pipe_items
from eventd.core.model import Delivery, Outcome, Verdict
from eventd.core.pipe_batches import largest_batch
from eventd.core.pipe_items import MAX_PAYLOAD_BYTES, BadAnswer, Item
from eventd.core.resources import Pipe
from eventd.core.transform import RenderError
from eventd.runtime.clock import Clock
from eventd.runtime.turns import Slices
from eventd.service.pipes.inside import Inside
from eventd.service.pipes.outlet import Outlet
from eventd.service.pipes.results import UNTRIED, Results, refused
from eventd.service.pipes.stage import Rendered, Shaper
from eventd.targets.failures import Unsendable

ARRAY_BYTES = MAX_PAYLOAD_BYTES - len(b'{"Records":[]}')
ASYNC_BYTES = 250 * 1024  # Of a call that is not waited for, unless one item has more.
_REPORTED = Outcome(Verdict.RETRY, "the target named it in batchItemFailures")
_UNREACHABLE = ("TIMEOUT", "CONNECTION_FAILURE")

Hold = Callable[[int], None]  # Counts so many more bytes, or fewer, against the pipes' memory.


class Step:
    """A stage with the means to call it. Only eventd's queues and buses have no outlet."""

    def __init__(self, shaper: Shaper, outlet: Outlet | None) -> None:
        self.shaper = shaper
        self.outlet = outlet


class Execution:
    def __init__(
        self,
        pipe: Pipe,
        enrichment: Step | None,
        target: Step,
        inside: Inside,
        clock: Clock,
        is_wanted: Callable[[], bool],
    ) -> None:
        self._pipe = pipe
        self._enrichment = enrichment
        self._target = target
        self._inside = inside
        self._clock = clock
        self._is_wanted = is_wanted

    async def run(self, items: Sequence[Item], results: Results, hold: Hold) -> None:
        if self._enrichment is not None:
            items = await self._enrich(self._enrichment, items, results, hold)
        shaper, outlet = self._target.shaper, self._target.outlet
        if outlet is not None:
            await self._send(shaper, outlet, items, results, hold)
        elif not self._is_wanted():
            results.keep_all(UNTRIED)
        elif isinstance(shaper.end.settings, QueueTarget):
            await self._inside.to_queue(self._pipe, shaper, items, results)
        else:
            await self._inside.to_bus(self._pipe, shaper, items, results)

    async def _enrich(
        self, step: Step, items: Sequence[Item], results: Results, hold: Hold
    ) -> list[Item]:
        assert step.outlet is not None
        most, output = largest_batch(self._pipe.target.arn), list[Item]()
        async with aclosing(self._calls(step.shaper, step.outlet, items, results, hold)) as calls:
            async for sent, (delivery,) in calls:
                outcome, answer = await step.outlet.sink.call(delivery)
                step.outlet.is_healthy = outcome.verdict is Verdict.DELIVERED
                try:
                    if step.outlet.is_healthy:
                        output += pipe_items.enriched(answer, sent, most)
                        hold(2 * len(answer))
                        continue
                except BadAnswer as error:
                    outcome = refused(error)
                results.keep_all(replace(outcome, error=f"enrichment: {outcome.error}"))
        return output

    async def _send(
        self, shaper: Shaper, outlet: Outlet, items: Sequence[Item], results: Results, hold: Hold
    ) -> None:
        is_http = isinstance(outlet.settings, HttpTarget | DestinationTarget)
        has_answer = shaper.takes_array or (is_http and outlet.sink.batch_count == 1)
        has_answer = has_answer and not shaper.is_fire_and_forget
        async with aclosing(self._calls(shaper, outlet, items, results, hold)) as calls:
            async for sent, deliveries in calls:
                if has_answer:
                    outcome, answer = await outlet.sink.call(deliveries[0])
                    outcomes: Sequence[Outcome] = [outcome]
                    if outcome.verdict is Verdict.DELIVERED:
                        self._read_report(answer, sent, results)
                elif shaper.is_fire_and_forget and isinstance(outlet.settings, FunctionTarget):
                    await self._hand_over(shaper, sent, deliveries[0], results)
                    continue
                else:
                    outcomes = await outlet.sink.send(deliveries)
                outlet.is_healthy = any(each.verdict is Verdict.DELIVERED for each in outcomes)
                for place, outcome in enumerate(outcomes):
                    if outcome.verdict is not Verdict.DELIVERED:
                        results.keep(sent if shaper.takes_array else [sent[place]], outcome)
                if not outlet.is_healthy and outcomes[0].code in _UNREACHABLE:
                    # Thousands of items must not each wait out the timeout.
                    done = next(n for n, item in enumerate(items, 1) if item is sent[-1])
                    results.keep(items[done:], replace(outcomes[0], verdict=Verdict.POSTPONED))
                    return

    async def _hand_over(
        self, shaper: Shaper, sent: Sequence[Item], delivery: Delivery, results: Results
    ) -> None:
        """It is stored as an event. What cannot be one is halved, to spare the good items."""
        outcome = await self._inside.hand_over(delivery)
        if outcome.verdict is Verdict.REFUSED and len(sent) > 1:
            now_ms, middle = self._clock.now_ms(), len(sent) // 2
            for half in sent[:middle], sent[middle:]:
                if items := [item for item in half if not results.holds_back(item)]:
                    rendered = [shaper.render(item, now_ms, in_array=True) for item in items]
                    part = shaper.array_delivery(rendered, now_ms)
                    await self._hand_over(shaper, items, part, results)
        elif outcome.verdict is not Verdict.DELIVERED:
            results.keep(sent, outcome)

    def _read_report(self, answer: bytes, sent: Sequence[Item], results: Results) -> None:
        pipe = self._pipe
        is_trigger = isinstance(pipe, TriggerPipe)
        if isinstance(pipe, TriggerPipe) and not pipe.report_failures:
            return
        try:
            failed = pipe_items.reported_failures(answer, results.ids, must_be_json=is_trigger)
        except BadAnswer as error:
            results.keep(sent, refused(error))
            return
        results.keep([item for item in sent if item.seq in failed], _REPORTED)
        for seq in failed:
            results.keep_message(seq, _REPORTED)

    async def _calls(
        self, shaper: Shaper, outlet: Outlet, items: Sequence[Item], results: Results, hold: Hold
    ) -> AsyncGenerator[tuple[list[Item], list[Delivery]]]:
        """Each call's items and deliveries. They are rendered within a turn, which lasts for it."""
        start = 0
        while start < len(items):
            async with outlet.turn(self._is_wanted) as sink:
                if sink is None:
                    results.keep(items[start:], UNTRIED)
                    return
                most, most_bytes = sink.batch_count, sink.batch_bytes
                if shaper.takes_array:
                    most = len(items)
                    most_bytes = ASYNC_BYTES if shaper.is_fire_and_forget else ARRAY_BYTES
                start, sent, deliveries = await self._fill(
                    shaper, items, start, (most, most_bytes), results
                )
                size_bytes = sum([len(each.payload) + len(each.event) for each in deliveries])
                size_bytes = max(0, size_bytes - sum([len(item.json) for item in sent]))
                hold(size_bytes)  # Beyond what was counted when they were taken.
                if sent:
                    outlet.count_sent(len(deliveries))
                    yield sent, deliveries
                hold(-size_bytes)

    async def _fill(
        self,
        shaper: Shaper,
        items: Sequence[Item],
        start: int,
        limits: tuple[int, int],
        results: Results,
    ) -> tuple[int, list[Item], list[Delivery]]:
        """One call's worth from `start`, and where the next begins."""
        (most, room_bytes), now_ms, slices = limits, self._clock.now_ms(), Slices()
        batch: list[Rendered] = []
        deliveries: list[Delivery] = []
        while start < len(items) and len(batch) < most:
            if not results.holds_back(item := items[start]):
                try:
                    rendered = shaper.render(item, now_ms, in_array=shaper.takes_array)
                    room_bytes -= len(rendered.payload) + 1
                    if batch and room_bytes < 0:
                        break
                    if not shaper.takes_array:
                        deliveries.append(shaper.delivery(rendered, now_ms))
                    batch.append(rendered)
                except (RenderError, Unsendable) as error:
                    results.keep([item], refused(error))
            start += 1
            await slices.pause()
        if batch and shaper.takes_array:
            deliveries = [shaper.array_delivery(batch, now_ms)]
        return start, [each.item for each in batch], deliveries

"""The DLQ actor: stores what was given up on, then offers it to any dead-letter queue it names."""

from collections.abc import Awaitable, Callable, Sequence
from itertools import groupby

import anyio
import msgspec
from anyio.streams.memory import MemoryObjectReceiveStream

from eventd.core.envelope import decode_envelope, is_own_event
from eventd.core.model import Delivery, Outcome, Route, Verdict
from eventd.core.payload import execution_id, render_payload
from eventd.core.scheduler_call import describe_call
from eventd.runtime.clock import Clock
from eventd.runtime.idle import Activity, Bell
from eventd.runtime.mailbox import Announce
from eventd.runtime.stats import Stats
from eventd.store.sqlite import dead_letters
from eventd.store.sqlite.database import Database, Transaction
from eventd.store.sqlite.dead_letters import Burial, DeadLetter, DeadLetters

FORWARD_PAGE = 50
_SAME_TARGET = Outcome(Verdict.REFUSED, "that is the target that failed")


class DlqActor:
    def __init__(
        self,
        mailbox: MemoryObjectReceiveStream[Burial],
        database: Database,
        letters: DeadLetters,
        target_for: Callable[[str], str],
        send_once: Callable[[str, Sequence[Delivery]], Awaitable[Sequence[Outcome]]],
        announce: Announce,
        clock: Clock,
        activity: Activity,
        stats: Stats,
    ) -> None:
        self._mailbox = mailbox
        self._database = database
        self._letters = letters
        self._target_for = target_for
        self._send_once = send_once
        self._announce = announce
        self._clock = clock
        self._stats = stats
        self._forward_bell = Bell(activity)
        self._announced = {name for name, tally in database.tally.targets.items() if tally.dead}

    @property
    def mailbox_depth(self) -> int:
        return self._mailbox.statistics().current_buffer_used

    async def run(self) -> None:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._forward_forever)
            with self._mailbox:
                async for first in self._mailbox:
                    others = [self._mailbox.receive_nowait() for _ in range(self.mailbox_depth)]
                    await self._store([first, *others])

    async def _store(self, burials: list[Burial]) -> None:
        def bury(transaction: Transaction) -> None:
            for queue, failures, _ in burials:
                if not transaction.tally.targets[queue.target].dead:
                    self._announced.discard(queue.target)
                dead_letters.bury(transaction, queue, failures, self._clock.now_ms())

        await self._database.write(bury)
        for burial in burials:
            self._report(burial)
            burial.stored()

    def _report(self, burial: Burial) -> None:
        target, failures, lines = burial.queue.target, burial.failures, self._stats.dead_lines
        if lines.has_room(len(failures), target):
            for d, _, reason, _ in failures:
                lines.line(
                    id=d.id, rule=d.route.rule, target=target, attempts=d.attempts, reason=reason
                )
        if any(failure.delivery.route.dead_letter_arn for failure in failures):
            self._forward_bell.ring()
        if target not in self._announced:
            for delivery, _, reason, _ in failures:
                if not is_own_event(delivery.event):
                    self._announced.add(target)
                    self._announce("Dead Letters", target=target, id=delivery.id, reason=reason)
                    break

    async def _forward_forever(self) -> None:
        """A letter leaves eventd's own DLQ only once the other queue has taken it."""
        self._forward_bell.ring()
        while True:
            await self._forward_bell.wait()
            while page := self._letters.to_forward(FORWARD_PAGE):
                page.sort(key=_queue_and_target)
                async with anyio.create_task_group() as tasks:
                    for (arn, _), pairs in groupby(page, key=_queue_and_target):
                        letters = [letter for letter, _ in pairs]
                        messages = [_message(x, self._letters.delivery(x), arn) for x in letters]
                        tasks.start_soon(self._forward, arn, letters, messages)

    async def _forward(self, arn: str, letters: list[DeadLetter], messages: list[Delivery]) -> None:
        """The letters are all one target's."""
        server = self._target_for(arn)
        place = arn if server == arn else f"{arn} (the target {server})"
        outcomes: Sequence[Outcome] = [_SAME_TARGET] * len(letters)
        if server != letters[0].target:
            outcomes = await self._send_once(server, messages)

        def record(transaction: Transaction) -> None:
            for letter, outcome in zip(letters, outcomes, strict=True):
                if outcome.verdict is Verdict.DELIVERED:
                    note, now_ms = f"moved to {place}", self._clock.now_ms()
                    dead_letters.discard(transaction, [letter], "dead", note, now_ms)
                else:
                    dead_letters.keep(transaction, letter, f"not sent to {place}: {outcome.error}")

        await self._database.write(record)


def _queue_and_target(pair: tuple[DeadLetter, str]) -> tuple[str, str]:
    return pair[1], pair[0].target


def _message(letter: DeadLetter, delivery: Delivery, queue_arn: str) -> Delivery:
    """The message and attributes that AWS puts on a dead-letter queue."""
    route, body = delivery.route, delivery.event
    retries = str(max(0, letter.attempts - 1))
    attributes = {"TARGET_ARN": route.arn, "ERROR_CODE": letter.code or "UNKNOWN"}
    attributes["ERROR_MESSAGE"] = letter.reason
    if letter.exhausted:
        attributes |= {"RETRY_ATTEMPTS": retries, "EXHAUSTED_RETRY_CONDITION": letter.exhausted}
    if route.from_scheduler:
        attempt = max(1, letter.attempts)
        attributes |= {
            "SCHEDULE_ARN": route.rule_arn,
            "SCHEDULED_TIME": decode_envelope(body).time or "",
            "EXECUTION_ID": execution_id(letter.event_id, attempt),
            "IS_PAYLOAD_TRUNCATED": "false",
            "RETRY_ATTEMPTS": retries,
        }
        body = describe_call(route, render_payload(route, body, delivery.accepted_ms, attempt))
    else:
        attributes["RULE_ARN"] = route.rule_arn
    to_queue = Route(
        target=queue_arn,
        arn=queue_arn,
        rule=route.rule,
        parameters={"MessageAttributes": attributes},
    )
    return msgspec.structs.replace(delivery, route=to_queue, payload=body)

"""Moving a queue's messages back to where they came from, or to another queue.

Each page moves in one transaction with its task's progress, so a restart or a new leader goes on.
"""

import time
import uuid
from collections.abc import Callable, Sequence
from typing import Any, Literal

import anyio
import msgspec
import structlog
from anyio.abc import TaskGroup
from msgspec.structs import replace

from eventd.actors.context import Context
from eventd.actors.messages import Wakeup
from eventd.core import queue_messages
from eventd.core.errors import Conflict, ControlError, NotFound
from eventd.core.queue_messages import Message
from eventd.core.regions import plain, qualified, region_of
from eventd.core.resources import Queue
from eventd.core.retry import Pacer
from eventd.runtime.mailbox import Mailbox
from eventd.service.resources import ResourceService
from eventd.store.notices import Missed, QueueChanged, Rebalanced
from eventd.store.queues import Change, NewTasks, TasksChanged

KEPT_TASKS = 10
PAGE_MESSAGES = 100
LONGEST_PAUSE_S = 1.0  # Under a low rate, so that a cancel is noticed.

log = structlog.get_logger()


class MoveTask(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    id: str
    started_ms: int
    total: int
    to: str | None = None  # By default each message goes back to its own source.
    rate: float | None = None
    state: Literal["running", "completed", "cancelled", "failed"] = "running"
    moved: int = 0
    reason: str | None = None


_decode = msgspec.json.Decoder(list[MoveTask]).decode


class MoveTasks:
    def __init__(self, context: Context, resources: ResourceService) -> None:
        self._context = context
        self._resources = resources
        self._store = context.store.queues
        self._inbox: Mailbox[Any] = Mailbox(1, context.idle)
        self._running: set[str] = set()
        # A task's queue may be back in the file.
        context.catalog.on_configure.append(lambda: self._inbox.merge(Wakeup()))

    async def latest(self, queue: Queue) -> list[MoveTask]:
        """Newest first."""
        return (await self._read(queue.id))[1]

    async def start(self, queue: Queue, to: Queue | None, rate: float | None) -> MoveTask:
        if to is not None and (to.id == queue.id or to.is_fifo != queue.is_fifo):
            raise ControlError(
                "the destination must be another queue, and FIFO only if this one is"
            )
        now_ms = self._context.clock.now_ms()
        counts = (await self._store.counts([queue.id], now_ms)).get(queue.id)
        total, to_name = counts.visible if counts else 0, plain(to.name) if to else None
        task = MoveTask(id=str(uuid.uuid4()), started_ms=now_ms, total=total, to=to_name, rate=rate)

        def with_it(tasks: list[MoveTask]) -> list[MoveTask]:
            if tasks and tasks[0].state == "running":
                raise Conflict(f"messages are being moved from {plain(queue.name)} already")
            return [task, *tasks[: KEPT_TASKS - 1]]

        return await self._edit(queue.id, with_it)

    async def cancel(self, queue: Queue, task_id: str | None = None) -> MoveTask:
        def cancelled(tasks: list[MoveTask]) -> list[MoveTask]:
            if not tasks or tasks[0].state != "running" or task_id not in (None, tasks[0].id):
                raise NotFound(f"no such move from {plain(queue.name)} is running")
            return [replace(tasks[0], state="cancelled"), *tasks[1:]]

        return await self._edit(queue.id, cancelled)

    def offer(self, message: QueueChanged) -> bool:
        if message.has_tasks and message.queue not in self._running and self._context.is_leader:
            self._inbox.merge(Wakeup())
        return True

    def merge(self, message: Missed) -> None:
        self._inbox.merge(message)

    async def run(self, tasks: TaskGroup) -> None:
        store = self._context.store
        with store.watch(self, QueueChanged), store.watch(self._inbox, Rebalanced):
            while True:
                stored = await self._store.tasks(None) if self._context.is_leader else {}
                due = {key for key, text in stored.items() if _decode(text)[0].state == "running"}
                if due := due - self._running:
                    await self._resources.refresh()  # Another node may have just made the queue.
                for queue in self._context.catalog.queues.values() if due else ():
                    if queue.id in due:
                        self._running.add(queue.id)
                        self._context.idle.begin(queue.id)
                        tasks.start_soon(self._work, queue)
                await self._inbox.receive()

    async def _work(self, queue: Queue) -> None:
        pacer = None
        try:
            while self._context.is_leader:
                text, tasks = await self._read(queue.id)
                if not tasks or (task := tasks[0]).state != "running":
                    return
                limit = min(PAGE_MESSAGES, task.total - task.moved)
                if task.rate is not None and limit:
                    pacer = pacer if pacer and pacer.rate == task.rate else Pacer(task.rate)
                    if wait_s := pacer.wait_s(time.monotonic()):
                        await anyio.sleep(min(wait_s, LONGEST_PAUSE_S))
                        continue
                    limit = min(limit, pacer.allowance(time.monotonic()))
                    pacer.spend(limit, time.monotonic())
                await self._resources.refresh()  # Another node may have just made the destination.
                await self._step(queue, limit, text, tasks)
        finally:
            self._running.remove(queue.id)
            self._inbox.merge(Wakeup())  # Another may have begun as this one ended.
            self._context.idle.end(queue.id)

    async def _step(
        self, queue: Queue, limit: int, text: bytes | None, tasks: list[MoveTask]
    ) -> None:
        """If a consumer takes one of the page meanwhile, none moves and the next step looks again.

        That keeps the count true, and a FIFO group in order.
        """
        task, now_ms, changes = tasks[0], self._context.clock.now_ms(), list[Change]()
        found = await self._store.receivable(queue.id, limit, now_ms) if limit else []
        for message in found:
            if isinstance(move := self._move(queue, task, message), str):
                task = replace(task, state="failed", reason=move)
                break
            changes.append(move)
        task = replace(task, moved=task.moved + len(changes))
        if task.state == "running" and (not found or task.moved >= task.total):
            task = replace(task, state="completed")
        try:
            await self._write(queue.id, changes, text, [task, *tasks[1:]])
        except TasksChanged:
            return
        if task.state != "running":
            log.info(f"move {task.state}", queue=queue.name, moved=task.moved, reason=task.reason)

    def _move(self, queue: Queue, task: MoveTask, message: Message) -> Change | str:
        """Or why it cannot."""
        if (name := task.to or message.content.source) is None:
            return f"the message {message.id} came from no queue, so give a destination"
        catalog = self._context.catalog
        key = catalog.config.daemon.current_name(qualified(name, region_of(queue.name)))
        if (to := catalog.queues.get(key)) is None:
            return f"there is no queue {name}, so give another destination"
        content, now_ms = replace(message.content, source=None), self._context.clock.now_ms()
        moved = queue_messages.placed(to, str(uuid.uuid4()), content, now_ms)
        return Change(message.seq, if_receives=message.receives, moved=moved)

    async def _edit(
        self, queue_id: str, edit: Callable[[list[MoveTask]], list[MoveTask]]
    ) -> MoveTask:
        while True:
            text, tasks = await self._read(queue_id)
            try:
                await self._write(queue_id, [], text, edited := edit(tasks))
            except TasksChanged:
                continue
            return edited[0]

    async def _read(self, queue_id: str) -> tuple[bytes | None, list[MoveTask]]:
        text = (await self._store.tasks([queue_id])).get(queue_id)
        return text, _decode(text or b"[]")

    async def _write(
        self, queue_id: str, changes: Sequence[Change], before: bytes | None, tasks: list[MoveTask]
    ) -> None:
        await self._store.change(queue_id, changes, NewTasks(before, msgspec.json.encode(tasks)))

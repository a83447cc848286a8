"""The store, the actors and the services, wired together."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from functools import partial
from pathlib import Path

import anyio
from anyio.abc import TaskGroup

from eventd.actors.context import Context
from eventd.actors.delivery.actor import OpenSink
from eventd.actors.delivery.supervisor import DeliverySupervisor
from eventd.actors.dlq import DlqActor
from eventd.actors.ingest import IngestActor
from eventd.actors.matcher import MatcherActor
from eventd.actors.messages import StopDelivering
from eventd.actors.tick import TickActor
from eventd.config.catalog import Catalog
from eventd.config.load import Config
from eventd.daemon.held_shards import with_shards_held
from eventd.daemon.stores import OpenStore, store_for
from eventd.jobs.announcements import publish_announcements
from eventd.jobs.queue_retention import QueueRetention
from eventd.jobs.retention import Retention
from eventd.runtime.budgets import LOADED_BYTES, RENDERED_BYTES, Budget, Budgets, Descriptors
from eventd.runtime.clock import Clock, ManualClock
from eventd.service.cluster import ClusterService
from eventd.service.dead_letters import DeadLetterService
from eventd.service.endpoints import EndpointService
from eventd.service.functions import FunctionService
from eventd.service.history import HistoryService
from eventd.service.logins import LoginService
from eventd.service.move_tasks import MoveTasks
from eventd.service.overview import OverviewService
from eventd.service.pipes import PipeService
from eventd.service.queues import QueueService
from eventd.service.replays import ReplayService
from eventd.service.resources import ResourceService, limits_of
from eventd.service.schedules import ScheduleService
from eventd.service.search import SearchService
from eventd.service.sending import SendingService
from eventd.service.services import Services
from eventd.service.status import StatusService
from eventd.service.targets import TargetService
from eventd.service.waiting import WaitService
from eventd.store.catalog import Snapshot
from eventd.store.interface import Store
from eventd.store.notices import QueueChanged
from eventd.targets import factory
from eventd.targets.functions.host import FunctionHost


class Engine:
    def __init__(
        self,
        context: Context,
        tasks: TaskGroup,
        open_sink: OpenSink,
        functions: FunctionHost,
        directory: Path,
    ) -> None:
        self._context = context
        schedules = ScheduleService(context)
        resources = ResourceService(context, schedules)
        cluster = ClusterService(context, resources)
        queues = QueueService(context)
        pipes = PipeService(context, queues, open_sink)
        history = HistoryService(context)
        status = StatusService(context, schedules, cluster, queues, pipes)
        self.services = Services(
            context.catalog,
            context.clock,
            context.envelopes,
            context.stats,
            publisher=context.ingest,
            cluster=cluster,
            resources=resources,
            schedules=schedules,
            targets=TargetService(context),
            endpoints=EndpointService(context, resources, tasks),
            dead_letters=DeadLetterService(context),
            replays=ReplayService(context, tasks),
            history=history,
            search=SearchService(context),
            sending=SendingService(context, history, open_sink),
            functions=FunctionService(context, functions),
            queues=queues,
            move_tasks=MoveTasks(context, resources),
            pipes=pipes,
            status=status,
            overview=OverviewService(context.catalog, status),
            logins=LoginService(context.catalog, directory),
            waiting=WaitService(context),
        )

    async def drain(self) -> None:
        """Let attempts in flight finish briefly, and store what became of them."""
        if (cluster := self._context.store.cluster) is not None:
            await cluster.make_offer(None)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self.services.pipes.drain)
            tasks.start_soon(self.services.functions.drain)
            await self._context.supervisor.ask(StopDelivering)
        await self._context.store.flush()
        self._context.stats.summarise()


@asynccontextmanager
async def run_engine(
    directory: Path,
    config: Config,
    descriptors: Descriptors,
    *,
    manual_clock: bool = False,
    will_listen: bool = False,
    open_store: OpenStore | None = None,
    open_sink: OpenSink | None = None,
) -> AsyncIterator[Engine]:
    """Leaving is as abrupt as a crash, and as safe. `drain` first spares some repeats.

    With `will_listen`, functions wait until the listener has told them its address.
    """
    catalog = Catalog()
    catalog.configure(config)
    store = (open_store or store_for(None))(directory, limits_of(catalog))
    budgets = Budgets(Budget(LOADED_BYTES), Budget(RENDERED_BYTES), descriptors)
    functions = FunctionHost(catalog, descriptors, awaits_endpoint=will_listen)
    async with aclosing(functions), anyio.create_task_group() as outer:
        outer.start_soon(store.run)  # The store outlasts the tasks that use it as they end.
        async with anyio.create_task_group() as tasks:
            await store.flush()  # By then a node has joined its cluster.
            clock = store.cluster.clock if store.cluster else Clock()
            clock = await _manual_clock(store) if manual_clock else clock
            context = Context.around(store, catalog, clock)
            open_sink = open_sink or partial(
                factory.open_sink,
                state_dir=directory,
                in_cluster=store.cluster is not None,
                functions=functions,
                clock=clock,
            )
            engine = Engine(context, tasks, open_sink, functions, directory)
            services = engine.services

            tasks.start_soon(MatcherActor(context).run)
            stored = await store.changes_since(None)
            assert isinstance(stored, Snapshot)
            await services.resources.load(stored)
            await services.schedules.hold_those_from_file(config.is_absent and not catalog.shared)
            if store.cluster is not None:
                config = await with_shards_held(config, catalog.shared, store)
            await services.resources.apply_config(config, is_start=True)

            tasks.start_soon(IngestActor(context).run)
            tasks.start_soon(DeliverySupervisor(context, budgets, open_sink).run)
            tasks.start_soon(DlqActor(context).run)
            tasks.start_soon(TickActor(context).run)
            tasks.start_soon(Retention(context).run)
            tasks.start_soon(QueueRetention(context).run)
            tasks.start_soon(services.move_tasks.run, tasks)
            tasks.start_soon(services.pipes.run, descriptors)
            tasks.start_soon(publish_announcements, context)
            tasks.start_soon(services.resources.follow)
            tasks.start_soon(services.endpoints.run)
            if store.cluster is None:
                services.replays.resume(stored.resources)
            else:
                tasks.start_soon(services.replays.follow)
                tasks.start_soon(services.waiting.answer_others)
                tasks.start_soon(services.cluster.run)
                await store.cluster.make_offer(services.resources.offer)
            del stored
            with store.watch(services.queues.polls, QueueChanged):
                yield engine
            tasks.cancel_scope.cancel()
        outer.cancel_scope.cancel()


async def _manual_clock(store: Store) -> ManualClock:
    stored_ms = (await store.usage()).manual_clock_ms
    clock = ManualClock(Clock().now_ms() if stored_ms is None else stored_ms)
    await store.set_manual_clock(clock.now_ms())
    return clock

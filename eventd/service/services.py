"""What an API is given. It has no other way to the actors or the store."""

from dataclasses import dataclass

from eventd.config.catalog import Catalog
from eventd.runtime.clock import Clock
from eventd.runtime.envelopes import Envelopes
from eventd.runtime.stats import Stats
from eventd.service.cluster import ClusterService
from eventd.service.dead_letters import DeadLetterService
from eventd.service.endpoints import EndpointService
from eventd.service.functions import FunctionService
from eventd.service.history import HistoryService
from eventd.service.logins import LoginService
from eventd.service.move_tasks import MoveTasks
from eventd.service.overview import OverviewService
from eventd.service.pipes import PipeService
from eventd.service.publish import Publisher
from eventd.service.queues import QueueService
from eventd.service.replays import ReplayService
from eventd.service.resources import ResourceService
from eventd.service.schedules import ScheduleService
from eventd.service.search import SearchService
from eventd.service.sending import SendingService
from eventd.service.status import StatusService
from eventd.service.targets import TargetService
from eventd.service.waiting import WaitService


@dataclass(frozen=True, slots=True)
class Services:
    catalog: Catalog  # To read. `resources` changes it.
    clock: Clock
    envelopes: Envelopes
    stats: Stats

    publisher: Publisher
    cluster: ClusterService
    resources: ResourceService
    schedules: ScheduleService
    targets: TargetService
    endpoints: EndpointService
    dead_letters: DeadLetterService
    replays: ReplayService
    history: HistoryService
    search: SearchService
    sending: SendingService
    functions: FunctionService
    queues: QueueService
    move_tasks: MoveTasks
    pipes: PipeService
    status: StatusService
    overview: OverviewService
    logins: LoginService
    waiting: WaitService

"""What a commit leaves in the journal, for every node to read."""

from msgspec import Struct

from eventd.store.deliveries import TargetRecord


class News(Struct, frozen=True, array_like=True, tag=True):
    """Its class's name is stored, and some are made in SQL."""


class BatchNews(News, frozen=True):
    offset: int  # From the commit's position.


class RowNews(News, frozen=True):
    shards: list[tuple[str, int]]
    were_redriven: bool


class LetterNews(News, frozen=True):
    queue_arn: str


class TargetNews(News, frozen=True):
    target: str
    record: TargetRecord
    try_now: bool


class ScheduleNews(News, frozen=True):
    due_ms: list[tuple[int, int | None]]


class CatalogNews(News, frozen=True):
    version: int


class QueueNews(News, frozen=True):
    queue: str
    has_tasks: bool = False


class ReplayNews(News, frozen=True):
    pass


class LooseNews(News, frozen=True):
    pass


class HandoverNews(News, frozen=True):
    target: str
    shard: int


class IdleQuestion(News, frozen=True):
    question: str
    asker: str


class IdleAnswer(News, frozen=True):
    question: str
    node: str


AnyNews = (
    BatchNews
    | RowNews
    | LetterNews
    | TargetNews
    | ScheduleNews
    | CatalogNews
    | QueueNews
    | ReplayNews
    | LooseNews
    | HandoverNews
    | IdleQuestion
    | IdleAnswer
)


class Entry(Struct, array_like=True):
    pos: int
    news: list[list[AnyNews]]  # By step, as are the totals.
    totals: list[dict[str, int]]
    work: list[tuple[str, int, int, list[int]]]  # A target, its shard, a batch and items in it.

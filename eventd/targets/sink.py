"""What a delivery actor needs of a target."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from eventd.core.model import Delivery, Outcome

MAX_ERROR_CHARS = 500
WHOLE_ANSWER_BYTES = 6 * 1024**2  # The most that `call` reads.


class Sink(ABC):
    """Making one does no I/O, so thousands of idle targets cost little."""

    batch_count = 1  # The most deliveries one `send` takes...
    batch_bytes = 1024 * 1024  # ...and the most payload, unless a single one is larger.
    envelope_growth_bytes = 0  # The most that sending adds to an envelope that is not transformed.
    gather_s = 0.0  # After a send that was not full, how long to let the next one fill.
    may_be_cut_short = True  # By an edit of the target. A shutdown cuts any attempt short.
    must_stay_open: bool = False  # The other end would notice a close. A `send` may change this.
    descriptors = 1  # The most that one `send` opens. The sink may keep them until `close`.

    def finish_payload(self, delivery: Delivery) -> None:  # noqa: B027 - most send it as it is
        """Do to a transform's result, once, what `body_bytes` and `send` would each have to."""

    def body_bytes(self, delivery: Delivery) -> int:
        """How much of `batch_bytes` a rendered delivery takes."""
        return len(delivery.payload)

    @abstractmethod
    async def send(self, deliveries: Sequence[Delivery]) -> Sequence[Outcome]:
        """Attempt each `payload` once, within the timeout, and give one outcome for each.

        Called concurrently, up to the target's concurrency. A target's fault is an outcome, never
        an exception. Cancelled, it leaves no process behind; the deliveries are then sent again.
        """

    async def call(self, delivery: Delivery) -> tuple[Outcome, bytes]:
        """As `send`, for a caller that needs the target's whole answer. Most kinds have none."""
        (outcome,) = await self.send([delivery])
        return outcome, b""

    async def close(self) -> None:  # noqa: B027 - most sinks hold nothing
        """Release connections and files. No `send` is running.

        A blocking call that still hangs after a second gives back what it holds when it returns.
        """

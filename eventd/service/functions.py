"""Calling a function by name: at once for its answer, or durably as an event."""

import asyncio

import msgspec

from eventd.actors.context import Context
from eventd.config.targets import FunctionTarget, MissingTarget
from eventd.core.aws_arn import function_name
from eventd.core.envelope import Envelope
from eventd.core.errors import Conflict, LimitExceeded, NotFound
from eventd.core.model import Event, Origin, Refused, Reply, Route, Verdict
from eventd.store.deliveries import TargetRecord
from eventd.store.notices import TargetChanged
from eventd.targets.functions.host import FunctionHost
from eventd.targets.functions.invocation import INVOKE_RULE, Invocation
from eventd.targets.functions.launch import WorkersKey
from eventd.targets.functions.pool import Busy

__all__ = ["FunctionService", "Invocation", "WorkersKey"]

PATIENCE_S = 5.0  # How long a caller waits for a free worker.
MAX_CALLS = 256


class FunctionService:
    def __init__(self, context: Context, host: FunctionHost) -> None:
        self.key = host.key
        self.set_endpoint = host.set_endpoint
        self._context = context
        self._host = host
        self._calls: set[asyncio.Future[None]] = set()
        context.catalog.on_configure.append(self._try_those_down)

    def find(self, arn: str) -> str:
        """The function of that name, or else the target that serves the ARN. Raises NotFound."""
        catalog, name = self._context.catalog, function_name(arn)
        if (named := catalog.routed_targets.get(name)) and named.is_function:
            return name
        if (claimed := catalog.target_for(arn)) == arn:
            raise NotFound(f"function not found: {arn}")
        return claimed

    async def call(self, name: str, invocation: Invocation) -> tuple[bool, bytes]:
        """Whether it succeeded, and its answer or error. Nothing is stored or retried."""
        settings = self._context.catalog.settings_for(name)
        if isinstance(settings, MissingTarget):
            raise Conflict(f"the function {name} cannot run here: {settings.reason}")
        if not isinstance(settings, FunctionTarget):
            raise NotFound(f"the target {name} is not a function; invoke it as an Event")
        if len(self._calls) >= MAX_CALLS:
            raise LimitExceeded(f"{MAX_CALLS} invocations are under way, which is the limit")
        self._calls.add(ended := asyncio.get_running_loop().create_future())
        try:
            outcome, answer = await self._host.invoke(name, settings, invocation, PATIENCE_S)
        except Busy:
            raise LimitExceeded(f"no worker of {name} came free in {PATIENCE_S:g}s") from None
        finally:
            self._calls.remove(ended)
            ended.set_result(None)
        if outcome.verdict is Verdict.POSTPONED:
            raise LimitExceeded(outcome.error)
        return outcome.verdict is Verdict.DELIVERED, answer

    async def put(self, name: str, invocation: Invocation) -> Reply:
        """Returns once it is on disk or refused. It meets no rule, and its id is the request's."""
        envelope = Envelope(
            id=invocation.request_id,
            source="aws.lambda",
            detail_type="Invoke",
            resources=[invocation.arn],
            detail=msgspec.Raw(b'{"payload":%s}' % invocation.payload),  # It may be any JSON.
        )
        (event,) = self._context.envelopes.complete([envelope])
        if isinstance(event, Refused):
            return event
        is_null = invocation.payload.strip() == b"null"  # A path would turn it into {}.
        route = Route(
            target=name,
            rule=INVOKE_RULE,
            rule_arn=invocation.arn,
            input="null" if is_null else None,
            input_path=None if is_null else "$.detail.payload",
        )
        direct = Event(event.id, event.body, origin=Origin.DIRECT, routes=(route,))
        (reply,) = await self._context.ingest.put([direct])
        return reply

    async def drain(self) -> None:
        if self._calls:
            await asyncio.wait(self._calls)

    def _try_those_down(self) -> None:
        """A reload may have mended the code, which no change in the settings would show."""
        context = self._context
        for name in {name for (name, _), live in context.stats.targets.items() if live.is_down}:
            if isinstance(context.catalog.config.targets.get(name), FunctionTarget):
                context.supervisor.offer(TargetChanged(name, TargetRecord(), try_now=True))

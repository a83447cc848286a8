"""Making, changing and listing pipes. A change is in effect when it is answered."""

from msgspec.structs import replace

from eventd.api.aws import quotas
from eventd.api.aws.call import Call, Members, amend, pick, present
from eventd.api.aws.errors import already_exists, bad_parameter, not_found
from eventd.api.aws.paging import page
from eventd.api.aws.pipes.definition import build, merged
from eventd.config.pipe_wiring import wire
from eventd.core.regions import plain
from eventd.core.resources import Pipe
from eventd.core.units import shorten

_DATES = ("CreationTime", "LastModifiedTime")
_NOT_DEFINITION = ("Name", "Tags")


def find_pipe(call: Call, name: str) -> Pipe:
    pipe = call.catalog.pipes.get(call.key(name))
    if pipe is None:
        raise not_found(f"Pipe {name}")
    return pipe


async def create(call: Call, given: Members) -> Members:
    name = given["Name"]
    if name in (".", ".."):
        raise bad_parameter("Name", f"{name!r} cannot be a name, since URLs give it a meaning")
    if call.key(name) in call.catalog.pipes:
        raise already_exists(f"Pipe {name}")
    quotas.PIPES.check(call, len(call.visible(call.catalog.pipes)) + 1)
    kept = dict.fromkeys(_DATES, call.now_s) | pick(given, "Tags")
    pipe = build(call, name, merged({}, _definition(given)), kept)
    await call.save(pipe)
    return _change(call, pipe, "CREATING")


async def update(call: Call, given: Members) -> Members:
    old = find_pipe(call, given["Name"])
    definition = merged(old.aws["Definition"] | {"DesiredState": _state(old)}, _definition(given))
    pipe = build(call, given["Name"], definition, old.aws | {"LastModifiedTime": call.now_s})
    await call.save(pipe)
    return _change(call, pipe, "UPDATING")


async def start(call: Call, given: Members) -> Members:
    return _change(call, await _set_enabled(call, given["Name"], True), "STARTING")


async def stop(call: Call, given: Members) -> Members:
    return _change(call, await _set_enabled(call, given["Name"], False), "STOPPING")


async def delete(call: Call, given: Members) -> Members:
    pipe = find_pipe(call, given["Name"])
    await call.delete(pipe)
    return _change(call, pipe, "DELETING") | {"DesiredState": "DELETED"}


async def describe(call: Call, given: Members) -> Members:
    pipe = find_pipe(call, given["Name"])
    definition: Members = pipe.aws["Definition"]
    batching = {
        "BatchSize": pipe.batch_size,
        "MaximumBatchingWindowInSeconds": pipe.window_ms // 1000,
    }
    source = definition.get("SourceParameters", {}) | {"SqsQueueParameters": batching}
    more = {"SourceParameters": source, "Tags": pipe.aws.get("Tags", {})}
    return definition | _summary(call, pipe) | more


async def list_pipes(call: Call, given: Members) -> Members:
    states = {given[name] for name in ("DesiredState", "CurrentState") if name in given}
    wanted = (
        (name, pipe)
        for name, pipe in call.visible(call.catalog.pipes).items()
        if states <= {_state(pipe)}
        if pipe.source.startswith(given.get("SourcePrefix", ""))
        if pipe.target.arn.startswith(given.get("TargetPrefix", ""))
    )
    return page("Pipes", given, wanted, lambda pipe: _summary(call, pipe))


async def _set_enabled(call: Call, name: str, enabled: bool) -> Pipe:
    pipe = amend(replace(find_pipe(call, name), enabled=enabled), LastModifiedTime=call.now_s)
    await call.save(pipe)
    return pipe


def _definition(given: Members) -> Members:
    return {name: value for name, value in given.items() if name not in _NOT_DEFINITION}


def _state(pipe: Pipe) -> str:
    return "RUNNING" if pipe.enabled else "STOPPED"


def _change(call: Call, pipe: Pipe, current: str) -> Members:
    """AWS answers a write with the state that it passes through."""
    return {
        "Arn": call.own(pipe.arn),
        "Name": plain(pipe.name),
        "DesiredState": _state(pipe),
        "CurrentState": current,
    } | pick(pipe.aws, *_DATES)


def _summary(call: Call, pipe: Pipe) -> Members:
    missing = wire(call.catalog, pipe).missing
    return _change(call, pipe, _state(pipe)) | present(
        {
            "StateReason": missing and shorten(f"It takes no messages: {missing}.", 500),
            "Source": pipe.source,
            "Target": pipe.target.arn,
            "Enrichment": pipe.enrichment and pipe.enrichment.arn,
        }
    )

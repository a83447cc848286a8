"""Replays of archives. Those that `eventd replay` makes from history are not shown here."""

from eventd.api.aws.arns import path_in
from eventd.api.aws.call import Call, Members, pick, present
from eventd.api.aws.errors import ApiError, already_exists, bad_parameter, not_found
from eventd.api.aws.events import archives
from eventd.api.aws.events.buses import find_bus
from eventd.api.aws.events.rules import bus_and_name, find_rule
from eventd.api.aws.paging import page
from eventd.core.regions import plain
from eventd.core.resources import Replay

_RANGE = ("EventSourceArn", "EventStartTime", "EventEndTime")
_DETAILS = ("Description", "Destination")


async def start(call: Call, given: Members) -> Members:
    name, destination = given["ReplayName"], given["Destination"]
    bus = find_bus(call, path_in(call, destination["Arn"], "event-bus", "Destination.Arn")).name
    archive_name = path_in(call, given["EventSourceArn"], "archive", "EventSourceArn")
    archive = archives.visible(call).get(archive_name)
    if archive is None:
        raise bad_parameter("EventSourceArn", f"Archive {archive_name} does not exist")
    if given["EventStartTime"] >= given["EventEndTime"]:
        raise bad_parameter("EventEndTime", "EventStartTime must be before EventEndTime")
    if bus != archive.bus:
        raise bad_parameter("Destination.Arn", "Cross event bus replay is not permitted")
    rules = tuple(_rule_name(call, plain(bus), arn) for arn in destination.get("FilterArns", ()))
    if name in await _visible(call):
        raise already_exists(f"Replay {name}")
    await archives.catch_up(call, archive)
    replay = Replay(
        name=call.key(name),
        archive=archive.name,
        bus=bus,
        since_ms=int(given["EventStartTime"] // 1) * 1000,  # An event's time has no fraction.
        until_ms=int(given["EventEndTime"] * 1000),
        rules=rules or None,
        aws=pick(given, *_RANGE, *_DETAILS),
    )
    started_s = (await call.services.replays.start(replay)).started_ms / 1000
    return {"ReplayArn": _arn(call, replay), "State": "STARTING", "ReplayStartTime": started_s}


async def describe(call: Call, given: Members) -> Members:
    replay = await _find(call, given["ReplayName"])
    return {"ReplayArn": _arn(call, replay)} | _summary(replay) | pick(replay.aws, *_DETAILS)


async def cancel(call: Call, given: Members) -> Members:
    replay = await _find(call, given["ReplayName"])
    if replay.state != "running":
        raise ApiError(
            "IllegalStatusException", f"Replay {given['ReplayName']} is already {replay.state}."
        )
    await call.services.replays.cancel(replay.name)
    return {"ReplayArn": _arn(call, replay), "State": "CANCELLING"}


async def list_replays(call: Call, given: Members) -> Members:
    archive = None
    if "EventSourceArn" in given:
        archive = path_in(call, given["EventSourceArn"], "archive", "EventSourceArn")
    named = (
        (name, replay)
        for name, replay in (await _visible(call)).items()
        if replay.archive is not None
        and archive in (None, plain(replay.archive))
        and given.get("State") in (None, replay.state.upper())
    )
    return page("Replays", given, named, _summary)


async def _visible(call: Call) -> dict[str, Replay]:
    """A replay cannot be deleted, so regions merge whatever its name, which the newest keeps."""
    replays = sorted(
        (await call.services.replays.by_name()).values(), key=lambda each: each.started_ms
    )
    current = call.settings.current_name
    return {plain(each.name): each for each in replays if call.sees(current(each.name))}


async def _find(call: Call, name: str) -> Replay:
    replay = (await _visible(call)).get(name)
    if replay is None or replay.archive is None:
        raise not_found(f"Replay {name}")
    return replay


def _rule_name(call: Call, bus: str, arn: str) -> str:
    rule_bus, name = bus_and_name(path_in(call, arn, "rule", "Destination.FilterArns"))
    if rule_bus != bus:
        raise bad_parameter("Destination.FilterArns", f"the rule {name} is not on the bus {bus}")
    return find_rule(call, bus, name).name


def _arn(call: Call, replay: Replay) -> str:
    return call.arn(f"replay/{plain(replay.name)}")


def _summary(replay: Replay) -> Members:
    members = {
        "ReplayName": plain(replay.name),
        "State": replay.state.upper(),
        "StateReason": replay.reason or None,
        "EventLastReplayedTime": replay.cursor[0] / 1000 if replay.scanned else None,
        "ReplayStartTime": replay.started_ms / 1000,
        "ReplayEndTime": None if replay.ended_ms is None else replay.ended_ms / 1000,
    }
    return present(members) | pick(replay.aws, *_RANGE)

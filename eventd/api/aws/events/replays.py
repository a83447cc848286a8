"""Replays of archives. Those that `eventd replay` makes from history are not shown here."""

from eventd.api.aws.arns import path_in
from eventd.api.aws.call import Call, Members, pick, present
from eventd.api.aws.errors import ApiError, already_exists, bad_parameter, not_found
from eventd.api.aws.events.archives import catch_up
from eventd.api.aws.events.buses import find_bus
from eventd.api.aws.events.rules import bus_and_name, find_rule
from eventd.api.aws.paging import page
from eventd.core.resources import Replay

_RANGE = ("EventSourceArn", "EventStartTime", "EventEndTime")
_DETAILS = ("Description", "Destination")


async def start(call: Call, given: Members) -> Members:
    name, destination = given["ReplayName"], given["Destination"]
    bus = find_bus(call, path_in(destination["Arn"], "event-bus", "Destination.Arn")).name
    archive_name = path_in(given["EventSourceArn"], "archive", "EventSourceArn")
    archive = call.catalog.archives.get(archive_name)
    if archive is None:
        raise bad_parameter("EventSourceArn", f"Archive {archive_name} does not exist")
    if bus != archive.bus:
        raise bad_parameter("Destination.Arn", "Cross event bus replay is not permitted")
    if given["EventStartTime"] >= given["EventEndTime"]:
        raise bad_parameter("EventEndTime", "EventStartTime must be before EventEndTime")
    rules = tuple(_rule_name(call, bus, arn) for arn in destination.get("FilterArns", ()))
    if name in call.services.replays.by_name:
        raise already_exists(f"Replay {name}")
    await catch_up(call, archive)
    replay = Replay(
        name=name,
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
    replay = _find(call, given["ReplayName"])
    return {"ReplayArn": _arn(call, replay)} | _summary(replay) | pick(replay.aws, *_DETAILS)


async def cancel(call: Call, given: Members) -> Members:
    replay = _find(call, given["ReplayName"])
    if replay.state != "running":
        raise ApiError("IllegalStatusException", f"Replay {replay.name} is already {replay.state}.")
    await call.services.replays.cancel(replay.name)
    return {"ReplayArn": _arn(call, replay), "State": "CANCELLING"}


async def list_replays(call: Call, given: Members) -> Members:
    archive = None
    if "EventSourceArn" in given:
        archive = path_in(given["EventSourceArn"], "archive", "EventSourceArn")
    named = (
        (name, replay)
        for name, replay in call.services.replays.by_name.items()
        if replay.archive is not None
        and archive in (None, replay.archive)
        and given.get("State") in (None, replay.state.upper())
    )
    return page("Replays", given, named, _summary)


def _find(call: Call, name: str) -> Replay:
    replay = call.services.replays.by_name.get(name)
    if replay is None or replay.archive is None:
        raise not_found(f"Replay {name}")
    return replay


def _rule_name(call: Call, bus: str, arn: str) -> str:
    rule_bus, name = bus_and_name(path_in(arn, "rule", "Destination.FilterArns"))
    if rule_bus != bus:
        raise bad_parameter("Destination.FilterArns", f"the rule {name} is not on the bus {bus}")
    return find_rule(call, bus, name).name


def _arn(call: Call, replay: Replay) -> str:
    return call.arn(f"replay/{replay.name}")


def _summary(replay: Replay) -> Members:
    members = {
        "ReplayName": replay.name,
        "State": replay.state.upper(),
        "StateReason": replay.reason or None,
        "EventLastReplayedTime": replay.cursor[0] / 1000 if replay.scanned else None,
        "ReplayStartTime": replay.started_ms / 1000,
        "ReplayEndTime": None if replay.ended_ms is None else replay.ended_ms / 1000,
    }
    return present(members) | pick(replay.aws, *_RANGE)

"""Archives. As on AWS, each is filled by a managed rule on its bus."""

import anyio
from msgspec.structs import replace

from eventd.api.aws import quotas
from eventd.api.aws.arns import path_in
from eventd.api.aws.call import Call, Members, amend, cleared_if_empty, pick
from eventd.api.aws.errors import already_exists, invalid, not_found
from eventd.api.aws.events.buses import find_bus
from eventd.api.aws.events.patterns import read_pattern
from eventd.api.aws.events.rules import check_room, rule_arn
from eventd.api.aws.paging import page
from eventd.core.model import Route
from eventd.core.regions import MARK, plain
from eventd.core.resources import Archive, Rule, rule_key

CATCH_UP_S = 1.0
_DAY_MS = 86_400_000
_SETTINGS = ("Description", "EventPattern", "KmsKeyIdentifier")
_MANAGED_BY = "prod.vhs.events.aws.internal"
_NOT_REPLAYED = '"replay-name":[{"exists":false}]'


async def create(call: Call, given: Members) -> Members:
    name, source_arn = given["ArchiveName"], given["EventSourceArn"]
    bus = find_bus(call, path_in(call, source_arn, "event-bus", "EventSourceArn"))
    if name in visible(call):
        raise already_exists(f"Archive {name}")
    quotas.ARCHIVES.check(call, len(call.catalog.archives) + 1)
    echoed = {"EventSourceArn": source_arn, "CreationTime": call.now_s}
    key = call.key(name)
    while key in call.catalog.archives:  # One that has left this region keeps its key.
        key += MARK
    blank = Archive(name=key, arn=call.arn(f"archive/{key}"), bus=bus.name, aws=echoed)
    return await _apply(call, blank, given)


async def update(call: Call, given: Members) -> Members:
    if len(given) == 1:
        raise invalid("At least one of EventPattern, RetentionDays or Description must be given.")
    return await _apply(call, _find(call, given["ArchiveName"]), given)


async def describe(call: Call, given: Members) -> Members:
    archive = _find(call, given["ArchiveName"])
    await catch_up(call, archive)
    members = {"ArchiveArn": call.own(archive.arn)} | pick(archive.aws, *_SETTINGS)
    return members | await _summary(call, archive)


async def delete(call: Call, given: Members) -> Members:
    archive = _find(call, given["ArchiveName"])
    rule = call.catalog.rules.get(rule_key(archive.bus, _rule_name(archive)))
    await call.delete(archive, *([rule] if rule and "ManagedBy" in rule.aws else []))
    return {}


async def list_archives(call: Call, given: Members) -> Members:
    bus = None
    if "EventSourceArn" in given:
        bus = find_bus(
            call, path_in(call, given["EventSourceArn"], "event-bus", "EventSourceArn")
        ).name
    named = (
        (name, archive)
        for name, archive in visible(call).items()
        if bus in (None, archive.bus) and given.get("State") in (None, "ENABLED")
    )
    answer = page("Archives", given, named, lambda archive: archive)
    return answer | {"Archives": [await _summary(call, each) for each in answer["Archives"]]}


async def catch_up(call: Call, archive: Archive) -> None:
    """Archiving follows PutEvents' answer by one commit, which a quick caller could overtake."""
    counts = await call.services.targets.counts(archive.arn)
    wanted = counts.delivered + counts.backlog
    with anyio.move_on_after(CATCH_UP_S):
        while counts.backlog and counts.delivered < wanted:
            await anyio.sleep(0.005)
            counts = await call.services.targets.counts(archive.arn)


def visible(call: Call) -> dict[str, Archive]:
    """By the caller's names. An archive is in the region of its bus, whatever its key says."""
    return {
        plain(each.name): each for each in call.catalog.archives.values() if call.sees(each.bus)
    }


def _find(call: Call, name: str) -> Archive:
    if (archive := visible(call).get(name)) is None:
        raise not_found(f"Archive {name}")
    return archive


async def _apply(call: Call, archive: Archive, given: Members) -> Members:
    if given.get("EventPattern"):
        read_pattern(call, given["EventPattern"], archive=given["ArchiveName"])
    archive = amend(archive, **cleared_if_empty(pick(given, *_SETTINGS)))
    if "RetentionDays" in given:
        archive = replace(archive, retention_ms=given["RetentionDays"] * _DAY_MS or None)
    rule = _rule_for(call, archive)
    if (namesake := call.catalog.rules.get(rule.key)) and "ManagedBy" not in namesake.aws:
        raise already_exists(f"Rule {rule.name}, whose name the archive needs,")
    check_room(call, rule)
    await call.save(archive, rule)
    members = {"ArchiveArn": call.own(archive.arn), "State": "ENABLED"}
    return members | pick(archive.aws, "CreationTime")


def _rule_name(archive: Archive) -> str:
    return f"Events-Archive-{plain(archive.name)}"


def _rule_for(call: Call, archive: Archive) -> Rule:
    name, bus = _rule_name(archive), archive.bus
    # Joined as text: the order of a pattern's keys and the digits of its numbers both matter.
    own = archive.aws.get("EventPattern", "").rstrip()
    return Rule(
        name=name,
        bus=bus,
        arn=rule_arn(call, bus, name),
        pattern=f"{own[:-1]},{_NOT_REPLAYED}}}" if own else f"{{{_NOT_REPLAYED}}}",
        routes=(Route(target=archive.arn, arn=archive.arn, id=name, rule=name, bus=bus),),
        aws={"ManagedBy": _MANAGED_BY},
    )


async def _summary(call: Call, archive: Archive) -> Members:
    count, size_bytes = await call.services.history.archive_size(archive.name)
    return {
        "ArchiveName": plain(archive.name),
        "State": "ENABLED",
        "RetentionDays": (archive.retention_ms or 0) // _DAY_MS,
        "EventCount": count,
        "SizeBytes": size_bytes,
        "EventSourceArn": call.echoed(archive.aws["EventSourceArn"]),
        **pick(archive.aws, "CreationTime"),
    }

"""Event buses."""

from contextlib import suppress

from eventd.api.aws import quotas
from eventd.api.aws.call import Call, Members, amend, cleared_if_empty, pick
from eventd.api.aws.errors import already_exists, bad_parameter, invalid, not_found, unsupported
from eventd.api.aws.paging import page
from eventd.api.aws.tags import tagged
from eventd.core.arn import split_arn
from eventd.core.envelope import bus_name
from eventd.core.errors import StorageFull
from eventd.core.model import DEFAULT_BUS
from eventd.core.regions import plain
from eventd.core.resources import Bus

FILE_OWNER = "eventd.config"  # The ManagedBy of what the configuration file defines.
_SETTINGS = ("Description", "KmsKeyIdentifier", "DeadLetterConfig", "LogConfig")


def find_bus(call: Call, name_or_arn: str | None) -> Bus:
    check_bus_reach(call, name_or_arn)
    name = bus_name(name_or_arn or DEFAULT_BUS)
    if (bus := call.catalog.buses.get(call.key(name))) is None:
        raise not_found(f"Event bus {name}")
    return bus


def check_bus_reach(call: Call, name_or_arn: str | None) -> None:
    if name_or_arn and name_or_arn.startswith("arn:"):
        call.check_reach(split_arn(name_or_arn))


def bus_arn(call: Call, name: str) -> str:
    return call.arn(f"event-bus/{plain(name)}")


async def create(call: Call, given: Members) -> Members:
    name = given["Name"]
    if "EventSourceName" in given:
        raise unsupported("A partner event source")
    if "/" in name or name.startswith("aws."):
        raise bad_parameter("Name", "a bus's name cannot hold '/' or start with 'aws.'")
    buses = call.visible(call.catalog.buses)
    if name in buses:
        raise already_exists(f"Event bus {name}")
    quotas.BUSES.check(call, len(buses) + 1)
    bus = _with_settings(call, Bus(name=call.key(name), aws={"CreationTime": call.now_s}), given)
    await call.save(tagged(call, bus, given))
    return {"EventBusArn": bus_arn(call, name)} | pick(bus.aws, *_SETTINGS)


async def describe(call: Call, given: Members) -> Members:
    await _date_default(call)
    bus = find_bus(call, given.get("Name"))
    return _summary(call, bus) | pick(bus.aws, *_SETTINGS)


async def update(call: Call, given: Members) -> Members:
    bus = _with_settings(call, find_bus(call, given.get("Name")), given)
    await call.save(bus)
    return {"Name": plain(bus.name), "Arn": bus_arn(call, bus.name)} | pick(bus.aws, *_SETTINGS)


async def delete(call: Call, given: Members) -> Members:
    if given["Name"] == DEFAULT_BUS:
        raise invalid("Cannot delete event bus default.")
    if bus := call.catalog.buses.get(call.key(given["Name"])):
        await call.delete(bus)
    return {}


async def list_buses(call: Call, given: Members) -> Members:
    await _date_default(call)
    buses = call.visible(call.catalog.buses)
    return page("EventBuses", given, buses.items(), lambda bus: _summary(call, bus))


async def _date_default(call: Call) -> None:
    """The default bus was never created, so its CreationTime is when that is first asked for."""
    resources, buses = call.services.resources, call.catalog.buses
    if "CreationTime" in buses[DEFAULT_BUS].aws:
        return

    async def date() -> None:
        known = buses[DEFAULT_BUS].aws
        created_s = known.get("CreationTime", known.get("LastModifiedTime", call.now_s))
        await resources.change(save=[amend(buses[DEFAULT_BUS], CreationTime=created_s)])

    with suppress(StorageFull):  # A full disk must not fail a call that only reads.
        await resources.edit(date)


def _with_settings(call: Call, bus: Bus, given: Members) -> Bus:
    return amend(bus, LastModifiedTime=call.now_s, **cleared_if_empty(pick(given, *_SETTINGS)))


def _summary(call: Call, bus: Bus) -> Members:
    members = {"Name": plain(bus.name), "Arn": bus_arn(call, bus.name)}
    if bus.owner == "file":
        members["ManagedBy"] = FILE_OWNER
    return members | pick(bus.aws, "Description", "Policy", "CreationTime", "LastModifiedTime")

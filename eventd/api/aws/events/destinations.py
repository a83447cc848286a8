"""API destinations."""

from msgspec.structs import replace

from eventd.api.aws import quotas, strict
from eventd.api.aws.arns import path_in
from eventd.api.aws.call import Call, Members, amend, cleared_if_empty, pick
from eventd.api.aws.errors import already_exists, not_found
from eventd.api.aws.events.connections import find_connection
from eventd.api.aws.events.credentials import check_endpoint
from eventd.api.aws.paging import page
from eventd.core.arn import split_arn
from eventd.core.regions import plain
from eventd.core.resources import Destination

_FIELDS = {
    "ConnectionArn": "connection_arn",
    "InvocationEndpoint": "endpoint",
    "HttpMethod": "method",
    "InvocationRateLimitPerSecond": "rate",
}


async def create(call: Call, given: Members) -> Members:
    name = given["Name"]
    destinations = call.visible(call.catalog.destinations)
    if name in destinations:
        raise already_exists(f"An api-destination with name '{name}'")
    quotas.DESTINATIONS.check(call, len(destinations) + 1)
    blank = Destination(
        name=call.key(name),
        arn=call.arn(f"api-destination/{name}/{call.new_id(name)}"),
        connection_arn="",
        endpoint="",
        method="",
        aws={"CreationTime": call.now_s},
    )
    return await _apply(call, blank, given)


async def update(call: Call, given: Members) -> Members:
    return await _apply(call, _find(call, given["Name"]), given)


async def describe(call: Call, given: Members) -> Members:
    destination = _find(call, given["Name"])
    return _summary(call, destination) | pick(destination.aws, "Description")


async def delete(call: Call, given: Members) -> Members:
    await call.delete(_find(call, given["Name"]))
    return {}


async def list_destinations(call: Call, given: Members) -> Members:
    wanted = _connection_name(call, given["ConnectionArn"]) if "ConnectionArn" in given else None
    named = (
        (name, destination)
        for name, destination in call.visible(call.catalog.destinations).items()
        if wanted is None or wanted == split_arn(destination.connection_arn).path.partition("/")[0]
    )
    return page("ApiDestinations", given, named, lambda destination: _summary(call, destination))


def _find(call: Call, name: str) -> Destination:
    if (destination := call.catalog.destinations.get(call.key(name))) is None:
        raise not_found(f"An api-destination '{name}'")
    return destination


async def _apply(call: Call, destination: Destination, given: Members) -> Members:
    if "ConnectionArn" in given:
        find_connection(call, _connection_name(call, given["ConnectionArn"]))
    if "InvocationEndpoint" in given:
        check_endpoint("InvocationEndpoint", given["InvocationEndpoint"])
        strict.check_https(call, "InvocationEndpoint", given["InvocationEndpoint"])
    quotas.DESTINATION_RATE.check(call, given.get("InvocationRateLimitPerSecond", 0))
    fields = {field: given[member] for member, field in _FIELDS.items() if member in given}
    echoed = cleared_if_empty(pick(given, "Description"))
    destination = amend(replace(destination, **fields), LastModifiedTime=call.now_s, **echoed)
    await call.save(destination)
    return _status(call, destination)


def _connection_name(call: Call, arn: str) -> str:
    return path_in(call, arn, "connection", "ConnectionArn").partition("/")[0]


def _status(call: Call, destination: Destination) -> Members:
    connection = call.catalog.connection_of(destination)
    return {
        "ApiDestinationArn": call.own(destination.arn),
        "ApiDestinationState": "ACTIVE" if connection and connection.authorized else "INACTIVE",
        **pick(destination.aws, "CreationTime", "LastModifiedTime"),
    }


def _summary(call: Call, destination: Destination) -> Members:
    fields = {member: getattr(destination, field) for member, field in _FIELDS.items()}
    fields["ConnectionArn"] = call.echoed(destination.connection_arn)
    return {"Name": plain(destination.name)} | _status(call, destination) | fields

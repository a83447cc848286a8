"""Connections: the credentials that API destinations use."""

import secrets
import uuid

from msgspec.structs import replace

from eventd.api.aws import quotas
from eventd.api.aws.call import Call, Members, amend, cleared_if_empty, pick
from eventd.api.aws.errors import already_exists, not_found, unsupported
from eventd.api.aws.events import credentials
from eventd.api.aws.paging import page
from eventd.core.resources import Connection

_SETTINGS = ("Description", "KmsKeyIdentifier")
_TIMES = ("CreationTime", "LastModifiedTime", "LastAuthorizedTime")


def find_connection(call: Call, name: str) -> Connection:
    if name not in call.catalog.connections:
        raise not_found(f"Connection '{name}'")
    return call.catalog.connections[name]


async def create(call: Call, given: Members) -> Members:
    name = given["Name"]
    if name in call.catalog.connections:
        raise already_exists(f"Connection {name}")
    quotas.CONNECTIONS.check(call, len(call.catalog.connections) + 1)
    path = f"connection/{name}/{uuid.uuid4()}"
    secret_arn = call.arn(f"secret:events!{path}-{secrets.token_hex(3)}", "secretsmanager")
    blank = Connection(
        name=name,
        arn=call.arn(path),
        auth_type=given["AuthorizationType"],
        aws={"CreationTime": call.now_s, "SecretArn": secret_arn},
    )
    answer = await _apply(call, blank, given)
    del answer["LastAuthorizedTime"]
    return answer


async def update(call: Call, given: Members) -> Members:
    return await _apply(call, find_connection(call, given["Name"]), given)


async def describe(call: Call, given: Members) -> Members:
    connection = find_connection(call, given["Name"])
    members = _summary(call, connection) | pick(connection.aws, *_SETTINGS)
    if connection.authorized:
        members["SecretArn"] = call.own(connection.aws["SecretArn"])
    return members | {"AuthParameters": credentials.without_secrets(connection.auth)}


async def deauthorize(call: Call, given: Members) -> Members:
    connection = amend(find_connection(call, given["Name"]), LastModifiedTime=call.now_s)
    await call.save(replace(connection, auth={}, authorized=False))
    return _status(call, connection, "DEAUTHORIZING")


async def delete(call: Call, given: Members) -> Members:
    connection = find_connection(call, given["Name"])
    await call.delete(connection)
    return _status(call, connection, "DELETING")


async def list_connections(call: Call, given: Members) -> Members:
    named = (
        (name, connection)
        for name, connection in call.catalog.connections.items()
        if given.get("ConnectionState") in (None, _state(connection))
    )
    return page("Connections", given, named, lambda connection: _summary(call, connection))


async def _apply(call: Call, connection: Connection, given: Members) -> Members:
    if "InvocationConnectivityParameters" in given:
        raise unsupported("A VPC Lattice resource")
    settings = cleared_if_empty(pick(given, *_SETTINGS))
    connection = amend(connection, LastModifiedTime=call.now_s, **settings)
    state = _state(connection)
    auth_type = given.get("AuthorizationType", connection.auth_type)
    if "AuthParameters" in given or auth_type != connection.auth_type:
        auth = credentials.updated(auth_type, connection.auth, given.get("AuthParameters", {}))
        connection = replace(connection, auth_type=auth_type, auth=auth, authorized=True)
        connection = amend(connection, LastAuthorizedTime=call.now_s)
        state = "AUTHORIZING" if "OAuthParameters" in auth else "AUTHORIZED"
    await call.save(connection)
    return _status(call, connection, state)


def _state(connection: Connection) -> str:
    return "AUTHORIZED" if connection.authorized else "DEAUTHORIZED"


def _status(call: Call, connection: Connection, state: str) -> Members:
    members = {"ConnectionArn": call.own(connection.arn), "ConnectionState": state}
    return members | pick(connection.aws, *_TIMES)


def _summary(call: Call, connection: Connection) -> Members:
    members = {"Name": connection.name, "AuthorizationType": connection.auth_type}
    return members | _status(call, connection, _state(connection))

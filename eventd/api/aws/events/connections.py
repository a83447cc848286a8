"""Connections: the credentials that API destinations use."""

from msgspec.structs import replace

from eventd.api.aws import quotas, strict
from eventd.api.aws.call import Call, Members, amend, cleared_if_empty, pick
from eventd.api.aws.errors import already_exists, not_found, unsupported
from eventd.api.aws.events import credentials
from eventd.api.aws.paging import page
from eventd.core.regions import plain
from eventd.core.resources import Connection

_SETTINGS = ("Description", "KmsKeyIdentifier")
_TIMES = ("CreationTime", "LastModifiedTime", "LastAuthorizedTime")


def find_connection(call: Call, name: str) -> Connection:
    if (connection := call.catalog.connections.get(call.key(name))) is None:
        raise not_found(f"Connection '{name}'")
    return connection


async def create(call: Call, given: Members) -> Members:
    name = given["Name"]
    connections = call.visible(call.catalog.connections)
    if name in connections:
        raise already_exists(f"Connection {name}")
    quotas.CONNECTIONS.check(call, len(connections) + 1)
    path = f"connection/{name}/{call.new_id(name)}"
    secret_arn = call.arn(f"secret:events!{path}-{call.new_id(path).hex[:6]}", "secretsmanager")
    blank = Connection(
        name=call.key(name),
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
        for name, connection in call.visible(call.catalog.connections).items()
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
        problem = _why_unusable(call, auth)
        connection = replace(connection, auth_type=auth_type, auth=auth, authorized=not problem)
        connection = amend(connection, LastAuthorizedTime=call.now_s, StateReason=problem)
        if problem:
            call.warn("this connection is deauthorized", name=connection.name, why=problem)
        state = "AUTHORIZING" if "OAuthParameters" in auth else "AUTHORIZED"
    await call.save(connection)
    return _status(call, connection, state)


def _why_unusable(call: Call, auth: Members) -> str | None:
    """AWS takes a token endpoint that is no URL, and then fails to authorize the connection."""
    endpoint = auth.get("OAuthParameters", {}).get("AuthorizationEndpoint")
    if endpoint is None:
        return None
    if "://" not in endpoint and "@" not in endpoint:
        return "AuthorizationEndpoint is not a URL; write one like https://example.com/token"
    credentials.check_endpoint("AuthorizationEndpoint", endpoint)
    strict.check_https(call, "AuthorizationEndpoint", endpoint)
    return None


def _state(connection: Connection) -> str:
    return "AUTHORIZED" if connection.authorized else "DEAUTHORIZED"


def _status(call: Call, connection: Connection, state: str) -> Members:
    members = {"ConnectionArn": call.own(connection.arn), "ConnectionState": state}
    return members | pick(connection.aws, *_TIMES)


def _summary(call: Call, connection: Connection) -> Members:
    members = {"Name": plain(connection.name), "AuthorizationType": connection.auth_type}
    return (
        members
        | _status(call, connection, _state(connection))
        | pick(connection.aws, "StateReason")
    )

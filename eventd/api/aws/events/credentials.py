"""A connection's AuthParameters: checked, merged on update, and shown without their secrets."""

from typing import Any

from eventd.api.aws.call import Members, pick
from eventd.api.aws.errors import bad_parameter, invalid, unsupported
from eventd.config.http import is_header_name, parse_url

_HTTP = "InvocationHttpParameters"
_CLIENT = "ClientParameters"
# By authorization type: its member of AuthParameters, and what that must hold.
_NEEDS = {
    "BASIC": ("BasicAuthParameters", ("Username", "Password")),
    "API_KEY": ("ApiKeyAuthParameters", ("ApiKeyName", "ApiKeyValue")),
    "OAUTH_CLIENT_CREDENTIALS": (
        "OAuthParameters",
        ("AuthorizationEndpoint", "HttpMethod", f"{_CLIENT}.ClientID", f"{_CLIENT}.ClientSecret"),
    ),
}


def check_endpoint(parameter: str, text: str) -> None:
    try:
        url = parse_url(text)
    except ValueError as error:
        raise bad_parameter(parameter, f"it {error}") from None
    if "*" in (url.raw_host or ""):
        raise bad_parameter(parameter, "its host cannot hold a *")
    if url.raw_user is not None or url.raw_password is not None:  # Describe calls show the URL.
        raise bad_parameter(parameter, "a user and password belong in the connection")


def updated(auth_type: str, old: Members, given: Members) -> Members:
    """What is given, over what is stored for this type. Raises ApiError unless that is complete."""
    member, needs = _NEEDS[auth_type]
    if "ConnectivityParameters" in given:
        raise unsupported("A VPC Lattice resource")
    if others := given.keys() - {member, _HTTP}:
        raise invalid(f"{', '.join(sorted(others))} cannot be used with the type {auth_type}.")
    auth = _merged(pick(old, member, _HTTP), given)
    for path in needs:
        value: Any = auth.get(member, {})
        for name in path.split("."):
            value = value.get(name, {})
        if not value:
            raise invalid(f"AuthParameters.{member}.{path} is required for the type {auth_type}.")
    if auth_type == "API_KEY" and not is_header_name(auth[member]["ApiKeyName"]):
        raise bad_parameter("ApiKeyName", "it must be the name of an HTTP header")
    return auth


def without_secrets(auth: Members) -> Members:
    """Built from what may be shown, so that a member AWS adds one day is withheld by default."""
    shown: Members = {}
    if basic := auth.get("BasicAuthParameters"):
        shown["BasicAuthParameters"] = pick(basic, "Username")
    if key := auth.get("ApiKeyAuthParameters"):
        shown["ApiKeyAuthParameters"] = pick(key, "ApiKeyName")
    if oauth := auth.get("OAuthParameters"):
        shown["OAuthParameters"] = {
            _CLIENT: pick(oauth[_CLIENT], "ClientID"),
            **pick(oauth, "AuthorizationEndpoint", "HttpMethod"),
            **_shown_http(oauth, "OAuthHttpParameters"),
        }
    return shown | _shown_http(auth, _HTTP)


def _merged(old: Members, new: Members) -> Members:
    """A password can change without its user name; a set of HTTP parameters is replaced whole."""
    merged = dict(old)
    for name, value in new.items():
        if name.endswith("HttpParameters"):
            stored = old.get(name, {})
            merged[name] = {k: _with_secrets(v, stored.get(k, [])) for k, v in value.items()}
        else:
            merged[name] = _merged(old.get(name, {}), value) if isinstance(value, dict) else value
    return merged


def _with_secrets(items: list[Members], stored: list[Members]) -> list[Members]:
    """A secret that is sent back as Describe showed it, without its value, keeps the one it has."""
    values = {item.get("Key"): pick(item, "Value") for item in stored}
    return [
        values.get(item.get("Key"), {}) | item if item.get("IsValueSecret") else item
        for item in items
    ]


def _shown_http(parent: Members, member: str) -> Members:
    if member not in parent:
        return {}
    return {member: {kind: list(map(_shown_item, items)) for kind, items in parent[member].items()}}


def _shown_item(item: Members) -> Members:
    secret = item.get("IsValueSecret", False)
    return pick(item, "Key", *(() if secret else ("Value",))) | {"IsValueSecret": secret}

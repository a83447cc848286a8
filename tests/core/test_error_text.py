"""Every error here comes from the library itself, so an upgrade that rewords one fails here."""

import threading
from typing import Annotated, Literal

import msgspec
import orjson
import pytest

from eventd.core import error_text


class Order(msgspec.Struct, forbid_unknown_fields=True):
    name: Annotated[str, msgspec.Meta(min_length=1, max_length=3)]
    count: Annotated[int, msgspec.Meta(ge=1)] | None = None
    state: Literal["on", "off"] = "on"
    parts: "list[Order]" = []
    notes: dict[str, str] = {}


def raised(call, *arguments):
    with pytest.raises((ValueError, RuntimeError)) as caught:
        call(*arguments)
    return caught.value


def invalid(**fields):
    return error_text.read_invalid(raised(msgspec.convert, {"name": "a"} | fields, Order))


@pytest.mark.parametrize(
    ("fields", "path", "facts"),
    [
        ({"nmae": 1}, "", {"unknown_key": "nmae"}),
        ({"": 1}, "", {"unknown_key": ""}),
        ({"a\n`b - at `$.c": 1}, "", {"unknown_key": "a\n`b - at `$.c"}),
        ({"parts": [{"name": "a", "x": 1}]}, ".parts[0]", {"unknown_key": "x"}),
        ({"parts": [{}]}, ".parts[0]", {"missing_key": "name"}),
        ({"count": "1"}, ".count", {"wanted_type": "int", "given_type": "str"}),
        ({"notes": {"a": []}}, ".notes", {"wanted_type": "str", "given_type": "array"}),
        ({"name": ""}, ".name", {"min_length": 1}),
        ({"name": "long"}, ".name", {"max_length": 3}),
        ({"count": 0}, ".count", {}),
    ],
)
def test_a_validation_error_gives_its_place_and_facts(fields, path, facts):
    found = invalid(**fields)
    assert found == error_text.Invalid(found.reason, path, **facts)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"count": "1"}, "expected a whole number, got str"),
        ({"count": 0}, "expected a whole number >= 1"),
        ({"state": "up"}, "unknown value 'up'"),
        ({"int": 1}, "Object contains unknown field `int`"),
    ],
)
def test_types_are_named_in_the_callers_words(fields, words):
    assert invalid(**fields).reworded({"int": "a whole number"}) == words


def test_text_that_stops_short_is_told_from_text_that_is_wrong():
    assert error_text.is_truncated(raised(msgspec.json.decode, b'{"a": [1,'))
    assert not error_text.is_truncated(raised(msgspec.json.decode, b'{"a": ]}'))


def test_half_a_surrogate_pair_is_named():
    error = raised(msgspec.json.Decoder(msgspec.Raw).decode, rb'"\ud800 and more"')
    assert r"a \u escape or surrogate pair" in error_text.malformed_reason(error)


def test_deep_nesting_is_told_from_bad_syntax():
    assert error_text.is_nested_too_deep(raised(orjson.loads, b"[" * 5000 + b"]" * 5000))
    assert not error_text.is_nested_too_deep(raised(orjson.loads, b'["depth" "recursion"]'))


def test_a_refused_thread_is_told_from_a_misused_one():
    usual = threading.stack_size(2**60)  # More than any machine can map.
    try:
        assert error_text.is_out_of_threads(raised(threading.Thread().start))
    finally:
        threading.stack_size(usual)
    assert not error_text.is_out_of_threads(raised(threading.Thread().join))

import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from eventd.core.jsonpath import JsonPath, PathError, is_path

ORDER = r"""
{"detail-type": "Order", "price": 1.10, "big": 123456789012345678901234567890, "huge": 1e999,
 "none": null, "note": "say \"hi\" ]}\n\u00e9", "k8s/app": "web", "名前": "東京", "0": "zero",
 "twice": 1, "twice": 2, "empty": [], "\u0065scaped": true,
 "items": [{"sku": "a b", "sizes": [1, 2]}, {"sku": "c", "sizes": [3]}, {}, 7]}
""".encode()
DEEP = b"[" * 2500 + b"]" * 2500  # Past even the recursion limit that Hypothesis sets.


def beside_deep_nesting(document):
    return b'{"deep":' + DEEP + b"," + document.lstrip()[1:]


@pytest.mark.parametrize("document", [ORDER, beside_deep_nesting(ORDER)], ids=["flat", "deep"])
@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("$.detail-type", b'"Order"'),
        ("$.price", b"1.10"),
        ("$.big", b"123456789012345678901234567890"),
        ("$.huge", b"1e999"),
        ("$.none", b"null"),
        ("$.note", rb'"say \"hi\" ]}\n\u00e9"'),
        ("$.k8s/app", b'"web"'),
        ("$.名前", '"東京"'.encode()),
        ("$.0", b'"zero"'),
        ("$.twice", b"2"),
        ("$.escaped", b"true"),
        ("$.items[0].sizes", b"[1, 2]"),
        ("$.items[0].sizes[1]", b"2"),
        ("$.items[*].sku", b'["a b","c"]'),
        ("$.items[*].sizes[*]", b"[1,2,3]"),
        ("$.items[1].*", b'["c",[3]]'),
        ("$.items[*].absent", b"[]"),
        ("$.empty[*]", b"[]"),
        ("$.absent[*]", None),
        ("$.absent.deeper", None),
        ("$.price.cents", None),
        ("$.note[0]", None),
        ("$[0]", None),
        ("$.items.sku", None),
        ("$.items[4]", None),
        ("$.items[" + "9" * 200 + "]", None),
    ],
)
def test_a_path_selects_the_value_as_the_sender_spelt_it(document, path, value):
    assert JsonPath(path).select(document) == value


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("$.note", 'say "hi" ]}\né'),
        ("$.price", "1.10"),
        ("$.none", "null"),
        ("$.items[0]", '{"sku":"a b","sizes":[1,2]}'),
        ("$.absent", None),
    ],
)
def test_text_is_a_string_itself_or_compact_json(path, text):
    assert JsonPath(path).select_text(ORDER) == text


def test_a_thousand_levels_do_not_overflow_the_stack():
    document = b'{"a": ' * 1000 + b"1.0" + b"}" * 1000
    assert JsonPath("$").select(document) == document
    assert JsonPath("$" + ".a" * 127).select_text(document) == '{"a":' * 873 + "1.0" + "}" * 873


def test_a_lone_surrogate_spoils_only_its_own_text():
    document = rb'{"bad": "a\ud800", "\udc00": 1, "good": 2}'
    assert JsonPath("$.good").select(document) == b"2"
    assert JsonPath("$.bad").select_text(document) == "a?"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("detail.id", "does not start with $; write one like $.detail.id"),
        ("", "does not start with $"),
        ("$.a..b", "from character 4, '..b'"),
        ("$['a']", "after $ write only .key, [0], .* or [*]"),
        ("$.a[-1]", "'[-1]'"),
        ("$.a[٣]", "'[٣]'"),
        ("$.a[?(@.b)]", "character 4"),
        ("$.a\n", "character 4"),
        ("$5.00", "character 2"),
        ("$.a and more", "' and more'"),
        pytest.param("$" + ".a" * 10**6, "2,000,001 characters; the limit is 256", id="huge"),
    ],
)
def test_a_bad_path_is_refused_with_the_place(text, message):
    with pytest.raises(PathError) as caught:
        JsonPath(text)
    assert message in str(caught.value)
    assert not is_path(text)


def test_any_text_is_a_path_or_a_path_error():
    chance = random.Random(1)
    parts = [*"$..[]*-'\\ \0\ud800٣²é", ".items", ".sku", "[0]", "[*]", "9" * 5000]
    accepted = 0
    for _ in range(5000):
        text = "$" + "".join(chance.choices(parts, k=chance.randrange(5)))
        if is_path(text):
            accepted += 1
            json.loads(JsonPath(text).select(ORDER) or b"null")
        else:
            with pytest.raises(PathError) as caught:
                JsonPath(text)
            assert len(str(caught.value).encode()) < 1000
    assert 500 < accepted < 4500


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text('"\\[]{},: \né', max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("abc"), inner),
    max_leaves=10,
)


def every_path(value, path):
    yield path, value
    if isinstance(value, dict):
        for key, member in value.items():
            yield from every_path(member, f"{path}.{key}")
    elif isinstance(value, list):
        for index, member in enumerate(value):
            yield from every_path(member, f"{path}[{index}]")


@settings(derandomize=True, deadline=None, max_examples=50)
@given(VALUES, st.sampled_from([None, 2]))
def test_selection_agrees_with_a_full_parse(value, indent):
    flat = json.dumps({"v": value}, indent=indent).encode()
    for path, member in every_path(value, "$.v"):
        text = member if isinstance(member, str) else json.dumps(member, separators=",:")
        for document in flat, beside_deep_nesting(flat):
            assert json.loads(JsonPath(path).select(document)) == member
            assert JsonPath(path).select_text(document) == text

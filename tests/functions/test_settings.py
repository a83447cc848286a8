import pytest

from eventd.config.catalog import Catalog
from eventd.config.load import read_config
from eventd.config.shared_file import shared_part
from eventd.config.values import ConfigError, Converter
from tests.aws.support import function as arn_of
from tests.functions.support import CODE


def read(**keys):
    return read_config({"targets": {"f": {"type": "function"} | keys}}, Converter(CODE))


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({}, 'handler: must be a module and a function, as in "app.handler"'),
        ({"handler": "src.v1/app"}, "handler: must be"),
        ({"handler": "a.b\0"}, "NUL"),
        ({"handler": "a.b", "runtime": "java"}, "targets.f.runtime"),
        ({"handler": "a.b", "interpreter": ""}, "interpreter: must be a program"),
        ({"runtime": "provided", "interpreter": "sh"}, "a bootstrap has none"),
        ({"handler": "a.b", "env": {"A=": "b"}}, "env: name number 1"),
    ],
)
def test_a_mistake_is_refused(keys, words):
    with pytest.raises(ConfigError) as caught:
        read(**keys)
    assert words in str(caught.value)


@pytest.mark.parametrize(
    ("keys", "warning"),
    [
        ({"handler": "pkg.mod.handler"}, None),
        ({"handler": "ap.handler"}, f"{CODE} has no module for the handler ap.handler"),
        ({"handler": "app.handler", "directory": "x"}, f"there is no directory {CODE}/x"),
        ({"handler": "a.b", "interpreter": "./x"}, f"{CODE}/x is missing or not executable"),
        ({"runtime": "provided", "directory": "src"}, f"{CODE}/src/bootstrap is missing or not"),
    ],
)
def test_what_would_fail_is_warned_of(keys, warning):
    found = read(**keys).warnings(0)
    assert len(found) == bool(warning)
    assert all(each.startswith(f"targets.f: {warning}") for each in found)


def test_a_node_whose_file_lacks_a_function_routes_its_arn_as_the_cluster_does():
    catalog = Catalog()
    catalog.apply([shared_part(read(handler="app.handler"))], [])
    assert catalog.target_for(arn_of("f:live")) == "f"
    assert catalog.is_held("f")

"""Legal rules and events that cost far more than their size suggests."""

from tests.support.daemon import event

KILOBYTE = "x" * 1000
# Of each item's `qty`. An item with a quantity of 1 meets neither.
QUANTITY_TESTS = {"numeric": {"numeric": [">", 100]}, "anything-but": {"anything-but": 1}}
_PLAIN_FIELDS = {f"f{n}": n for n in range(60)}
_CHOICES = ("a", "b", "c")


def multiplied(target, times):
    """A rule's entry for `target`, whose payload is `detail.pad` repeated."""
    template = '{"id": <id>, "pad": "' + "<p>" * times + '"}'
    paths = {"id": "$.id", "p": "$.detail.pad"}
    return {"name": target, "input_paths": paths, "input_template": template}


def item_pattern(number, quantity_test):
    """Two fields that must be in the same element of an array."""
    return {"detail": {"items": {"sku": [f"s{number}"], "qty": [QUANTITY_TESTS[quantity_test]]}}}


def long_order(items, skus, matching):
    """It nearly meets the `item_pattern` of each of `skus`, and meets only those in `matching`."""
    near_misses = [{"sku": f"s{n % skus}", "qty": 1} for n in range(items)]
    hits = [{"sku": f"s{n}", "qty": 500} for n in matching]
    return event({"items": [*near_misses, {"sku": "other", "qty": 500}, *hits]}, "orders")


def or_pattern(ways):
    """`ways` cubed combinations, which share sixty plain fields."""
    choice = {"$or": [{f"k{n}": [n]} for n in range(ways)]}
    plain = {name: [value] for name, value in _PLAIN_FIELDS.items()}
    return {"detail": plain | dict.fromkeys(_CHOICES, choice)}


def or_detail(*picks):
    """Meets `or_pattern` if each of the three picks is below its `ways`."""
    return _PLAIN_FIELDS | {key: {f"k{n}": n} for key, n in zip(_CHOICES, picks, strict=True)}

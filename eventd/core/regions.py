"""Names that carry a region, which is how `aws_strict` keeps regions apart.

What is in the configured region has a plain name. A bus `orders` in any other is known inside
eventd as `orders@eu-west-1`, so the store and the matcher need know nothing of regions. A rule or
an archive is where its bus is, and a schedule where its group is. No user's name holds an `@`.
"""

MARK = "@"


def qualified(name: str, region: str) -> str:
    """An empty region stands for the configured one, here and in `region_of`."""
    return f"{name}{MARK}{region}" if region else name


def plain(name: str) -> str:
    return name.partition(MARK)[0]


def region_of(name: str) -> str:
    return name.partition(MARK)[2]

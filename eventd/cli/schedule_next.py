"""`eventd schedule next`, the one schedule command that needs no daemon."""

from itertools import islice
from typing import Annotated

import typer

from eventd.cli.options import Json, read_time_ms, real_now_ms, text_option
from eventd.cli.output import Failure, report, warn
from eventd.core.expression import ExpressionError, Rate, parse_expression, times_after
from eventd.core.units import format_time
from eventd.core.zones import zone_rules

MAX_TIMES = 10_000_000

ExpressionText = Annotated[
    str, typer.Argument(metavar="EXPR", help="cron(...), rate(...) or at(...).")
]
Timezone = Annotated[str, typer.Option("--timezone", metavar="ZONE", help="Such as Asia/Tokyo.")]


def next_times(
    text: ExpressionText,
    timezone: Timezone = "UTC",
    after: Annotated[str | None, text_option("--after", "TIME", "By default, now.")] = None,
    count: Annotated[
        int, typer.Option("-n", metavar="N", min=1, max=MAX_TIMES, help="How many.")
    ] = 5,
    as_json: Json = False,
) -> None:
    """Print the next times an expression fires, in UTC, with no daemon.

    Examples:
    $ eventd schedule next 'cron(0 9 ? * MON-FRI *)' --timezone Europe/Paris
    $ eventd schedule next 'cron(0 0 L * ? *)' --after 2027-01-01T00:00:00Z -n 3
    """
    after_ms = real_now_ms() if after is None else read_time_ms("--after", after)
    try:
        expression = parse_expression(text, timezone)
    except ExpressionError as error:
        raise Failure(str(error)) from None
    if not isinstance(expression, Rate) and expression.warning:
        warn(f"warning: {expression.warning}")
    time = None
    for time in map(format_time, islice(times_after(expression, after_ms), count)):
        report(as_json, {"time": time}, time)
    if time is None:
        warn(f"It never fires after {format_time(after_ms)}.")
    elif timezone != "UTC" and not as_json:
        warn(f"These are in UTC, by the time zone rules {zone_rules()}.")

"""The charts' numbers, and JSON as it is shown."""

import html
import re

from msgspec import Raw

from eventd.api.console.charts import Point, charts
from eventd.api.console.formats import pretty


def point(at_s, accepted, quick=0, slow=0):
    buckets = {"0.1": quick, "1.1": quick + slow, "+Inf": quick + slow}
    return Point(at_s, accepted, 0, 0, 7, 0, {"ack": buckets, "delivery": buckets})


def lines(points, now_s):
    return {line.label: line for chart in charts(points, now_s) for line in chart.lines}


def test_rates_and_quantiles_are_of_the_last_few_seconds():
    found = lines([point(0, 0), point(5, 9000, slow=500), point(10, 9100, 50, 550)], 10)
    latest = [found[x].latest for x in ("Accepted", "Waiting", "Delivery p50", "Delivery p99")]
    assert latest == ["20", "7", "100 ms", "1.1 s"]


def test_a_line_is_broken_where_no_console_was_open():
    points = [point(at_s, at_s) for at_s in (0, 1, 2, 300, 301, 302)]
    assert lines(points, 302)["Accepted"].path.count("M") == 2
    assert lines(points, 700)["Accepted"].path.count("M") == 1


def test_json_keeps_its_spelling_and_its_markup_stays_text():
    marked = pretty(Raw(b'{"<b>":[1.50,1e400,"a\\",</pre>"],"e":{}}'))
    shown = html.unescape(re.sub(r"</?span[^>]*>", "", marked))
    assert "".join(shown.split()) == '{"<b>":[1.50,1e400,"a\\",</pre>"],"e":{}}'
    assert set(re.findall(r"</?(\w+)", marked)) == {"span"}
    assert "cut short" in pretty(Raw(b"[" + b"1," * 999 + b"1]"), 100)

"""Draw each row that has a goal as a bar, with the goal marked on it."""

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from scripts.bench.report import number

REACHED, SHORT, MISSED, INK, FAINT = "#8fc1e3", "#d5dbe0", "#f2a65a", "#1c2530", "#66717c"
MUST = {"marker": "|", "markersize": 15, "markeredgewidth": 2, "color": INK, "linestyle": ""}
AIM = {"marker": "D", "markersize": 5, "color": INK, "markerfacecolor": "white", "linestyle": ""}
ROW_INCHES = 0.42
# Across the page, where bars run from 0 to 1.
LEFT, FIGURE_AT, DETAIL_AT, RIGHT = -1.15, 1.38, 1.42, 2.42


def draw(rows, machine, path):
    lines = []
    for heading, at_most in ("Longer is better", False), ("Shorter is better", True):
        if group := [row for row in rows if row.goal and row.goal.at_most == at_most]:
            lines += [heading, *group]
    with rc_context({"font.size": 9, "text.color": INK, "svg.hashsalt": "eventd"}):
        figure = Figure((11.5, (len(lines) + 2.5) * ROW_INCHES))
        axes = figure.add_axes((0.01, 0, 0.98, 1), xlim=(LEFT, RIGHT), ylim=(len(lines), -2.5))
        axes.set_axis_off()
        axes.text(LEFT, -1.6, "eventd beside its goals", size=14, weight="bold")
        axes.text(LEFT, -1, f"{machine}. Each bar has its own scale, from zero.", color=FAINT)
        for y, line in enumerate(lines):
            if isinstance(line, str):
                axes.text(LEFT, y, line, weight="bold", size=10, va="center")
            else:
                _draw_row(axes, y, line)
        key = [Line2D([], [], label="must reach", **MUST), Line2D([], [], label="aim", **AIM)]
        shades = {"reached": REACHED, "short of an aim": SHORT, "missed": MISSED}
        key += [Patch(color=colour, label=label) for label, colour in shades.items()]
        axes.legend(handles=key, loc="upper right", ncols=len(key), frameon=False)
        figure.savefig(path, metadata={"Date": None, "Creator": None})


def _draw_row(axes, y, row):
    marks = [
        (bound, style) for bound, style in ((row.goal.must, MUST), (row.goal.aim, AIM)) if bound
    ]
    scale = max(row.figure, *(bound for bound, _ in marks))
    colour = {"MISSED": MISSED, "short of aim": SHORT}.get(row.verdict, REACHED)
    axes.text(LEFT + 0.03, y, row.title, va="center")
    axes.barh(y, row.figure / scale, height=0.38, color=colour)
    for bound, style in marks:
        axes.plot(bound / scale, y, **style)
        axes.text(bound / scale, y + 0.3, number(bound), size=7, ha="center", va="top", color=FAINT)
    measured = f"{number(row.ours.value)} {row.unit}"
    if row.ratios:
        headline = f"{number(row.figure)}×"
        detail = f"{row.baseline_name} ({measured} vs {number(row.baseline.value)})"
        axes.text(DETAIL_AT, y, detail, va="center", color=FAINT)
    else:
        headline = measured
    axes.text(FIGURE_AT, y, headline, ha="right", va="center", weight="bold")

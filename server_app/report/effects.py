"""The effects as a table, and a forest plot of each by site."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import accumulate

import numpy as np

from data.schema.terms import INTERCEPT
from server_app.report.axes import Scale, svg
from server_app.report.formatting import figure, name_of
from server_app.report.markup import Cell, Content, Html, folded, note, section, table, tag
from server_app.report.style import COLOURS
from server_app.result import Result
from strategies.effects.table import Effect, Effects, exponential

#: So many terms get a plot; the first few are open.
_MOST_PLOTS, _OPEN = 24, 3
#: More sites are drawn close together, by their estimates, and without names.
_MOST_NAMED = 40
_NAMES, _BARS, _FIGURES, _LINE = 260, 380, 210, 22


def terms(effects: Effects) -> list[Effect]:
    return [effect for effect in effects.common if effect.term != INTERCEPT]


def title(effect: Effect, whole: bool = True) -> str:
    outcome, reference = effect.outcome, effect.reference * whole
    return f"{outcome}: " * bool(outcome) + effect.term + f" against {reference}" * bool(reference)


def effect_cells(effect: Effect, ratio: str) -> list[str]:
    """Return the estimate and its interval, as ratios if there are any."""
    ends = effect.estimate, effect.low, effect.high
    value, low, high = (figure(exponential(x) if ratio else x) for x in ends)
    return [value, "-" if effect.low is None else f"{low} to {high}"]


def effects_section(result: Result) -> Html:
    if not (effects := result.effects) or not (common := terms(effects)):
        return Html()
    name, spread = name_of(effects.ratio or "estimate"), effects.strategy == "mixed"
    header = ["term", name, "95% interval", "p", *["SD between sites", "p for that"] * spread]
    rows: list[list[Cell]] = []
    for x in common:
        between = [x.between_sites, x.heterogeneity_p] * spread
        rows.append([title(x), *effect_cells(x, effects.ratio), x.p_value, *between])
    said = [f"From {effects.strategy}, for one unit more of a number.", *effects.notes]
    if spread:
        logs = f" The SD is that of the {name}'s logarithm." * bool(effects.ratio)
        said.append(f"The less a site's rows say, the more it is drawn to the common effect.{logs}")
    return section(
        "Effects",
        table(header, rows),
        note(" ".join(said)),
        tag("ul", (tag("li", x) for x in effects.warnings)) if effects.warnings else None,
        _plots(effects, [x for x in common if x.estimate is not None][:_MOST_PLOTS]),
    )


def _plots(effects: Effects, common: list[Effect]) -> Iterator[Html]:
    sites = defaultdict(list)
    for effect in effects.table[len(effects.common) :]:
        sites[title(effect)].append(effect)
    if effects.ratio and (alone := [x for x in common if title(x) not in sites]):
        yield _forest("the common effects", [(title(x, False), x) for x in alone], effects.ratio)
        common = [x for x in common if title(x) in sites]
    for at, effect in enumerate(common):
        each = sites[title(effect)]
        if len(each) > _MOST_NAMED:
            each = sorted(each, key=lambda x: x.estimate or 0)
        lines = [*((x.site, x) for x in each), ("all sites", effect)]
        plot = _forest(name := title(effect), lines, effects.ratio)
        yield tag("div", tag("h3", name), plot) if at < _OPEN else folded(name, plot)


def _forest(label: str, lines: list[tuple[str, Effect]], ratio: str) -> Html:
    ends = [x for _, e in lines for x in (e.low, e.estimate, e.high) if x is not None]
    scale = _ratio_scale([0, *ends]) if ratio else Scale.over([0, *ends])
    crowd = sum(bool(effect.site) for _, effect in lines)
    heights = [
        _LINE * min(_MOST_NAMED / 2 / crowd, 1) if x.site and crowd > _MOST_NAMED else _LINE
        for _, x in lines
    ]
    bottom = sum(heights) + 8.0

    def x(value: float) -> float:
        return _NAMES + scale.share(value) * _BARS

    marks: list[Content] = []
    for tick, text in scale.ticks.items():
        marks.append(tag("path.grid" if tick else "path.zero", d=f"M{x(tick):.1f} 0V{bottom:.1f}"))
        marks.append(tag("text", text, x=x(tick), y=bottom + 16, text_anchor="middle"))
    axis = name_of(ratio or "effect")
    marks.append(tag("text", axis, x=_NAMES + _BARS / 2, y=bottom + 34, text_anchor="middle"))
    for (name, effect), height, end in zip(lines, heights, accumulate(heights), strict=True):
        y = 4 + end - height / 2
        marks += _interval(effect, x, y, height)
        if height == _LINE:
            value, interval = effect_cells(effect, ratio)
            marks.append(tag("text.name", name[:32], x=_NAMES - 10, y=y + 4, text_anchor="end"))
            marks.append(tag("text", f"{value} ({interval})", x=_NAMES + _BARS + 14, y=y + 4))
    size = _NAMES + _BARS + _FIGURES, math.ceil(bottom + 42)
    return tag("figure", svg(f"Forest plot of {label}", *size, marks))


def _interval(effect: Effect, x: Callable[[float], float], y: float, height: float) -> list[Html]:
    """A common effect is a diamond, and a site's a dot on a line."""
    middle = x(effect.estimate or 0)
    low, high = (middle if end is None else x(end) for end in (effect.low, effect.high))
    if not effect.site:
        corners = (low - 1, y), (middle, y - 7), (high + 1, y), (middle, y + 7)
        points = " ".join(f"{a:.1f},{b:.1f}" for a, b in corners)
        return [tag("polygon", points=points, fill="currentColor")]
    line, radius = f"M{low:.1f} {y:.1f}H{high:.1f}", min(height / 2 + 1, 4.0)
    return [
        tag("path", d=line, stroke=COLOURS[0], stroke_width=min(height / 3, 2.0)),
        tag("circle", tag("title", effect.site), cx=middle, cy=y, r=radius, fill=COLOURS[0]),
    ]


def _ratio_scale(logs: list[float]) -> Scale:
    """Lay logarithms out evenly, with ticks at round ratios."""
    even = Scale.over(np.clip(logs, -30, 30).tolist())
    if even.high - even.low < 1.5:
        ratios = Scale.over([math.exp(even.low), math.exp(even.high)]).ticks
    elif even.high - even.low < 6:
        ratios = {x: f"{x:g}" for power in range(-3, 4) for x in 10.0**power * np.array([1, 2, 5])}
    else:
        powers = Scale.of_powers([even.low / math.log(10), even.high / math.log(10)])
        ratios = {10**x: text for x, text in powers.ticks.items()}
    ticks = {round(math.log(x), 12): text for x, text in ratios.items() if x > 0}
    shown = {x: text for x, text in ticks.items() if even.low <= x <= even.high}
    return Scale(even.low, even.high, shown)

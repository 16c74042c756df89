"""Forest plots: of each site's gain over learning alone, and of the effects."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from base.arrays import Json
from server_app.report.figures.chart import Chart, label, plain_log_ticks, segments, width_of
from server_app.report.formatting import common_effects, display_name, effect_cells, effect_name
from server_app.report.style import COLOURS, INK, SOFT, VERDICT_COLOURS
from server_app.result import Result
from strategies.effects.table import Effect
from strategies.selection.comparison.maths import SLIGHT

#: With more sites than this, they are sorted by their estimates and drawn close, without names.
_MOST_NAMED = 40
#: In points: the height of a named row, that of all unnamed rows, and the width of a legend.
_ROW, _CROWD, _LEGEND = 16, 280, 150
#: A gain is drawn no lower than this, and a log ratio no further from 0 than that.
_LOWEST_GAIN, _LARGEST_LOG = -2, 30


class Row(NamedTuple):
    """One line of a forest plot. Without a colour it is a common effect, drawn as a diamond."""

    name: str
    values: Sequence[float | None]
    """The interval's lower end, the estimate, and the upper end."""
    colour: str = ""
    text: str = ""
    """What is written to the right of the plot."""


def gain_plot(result: Result, history: list[Json]) -> Iterator[Chart]:
    """Plot each site's gain over learning alone with its interval, coloured by the verdict."""
    if not (comparison := result.comparison):
        return
    gains = comparison.methods[comparison.strategy]
    rows = [Row(site, x.shares, VERDICT_COLOURS[x.verdict]) for site, x in gains.sites.items()]
    shares = [max(x, _LOWEST_GAIN) for row in rows for x in row.values if x is not None]
    # Among many sites, a few extreme ones must not squeeze the rest.
    tail = 0.01 if len(rows) > _MOST_NAMED else 0
    low, high = np.quantile([0, *shares], [tail, 1 - tail])
    limits = min(low, -SLIGHT), max(high, SLIGHT)
    chart = _forest("gains", "Each site's gain over learning alone", rows, 0, limits)
    chart.ax.update_datalim([(x, 0) for x in limits], updatey=False)  # Tiny gains look tiny.
    loss = display_name(comparison.loss)
    chart.ax.set_xlabel(f"gain in {loss} with {label(comparison.strategy)} (95% interval)")
    chart.ax.xaxis.set_major_formatter("{x:+.0%}")
    for verdict, colour in VERDICT_COLOURS.items():
        if sites := gains.sites_with(verdict):
            chart.ax.plot([], "o", color=colour, label=f"{verdict}: {len(sites)}")
    chart.legend_beside()
    yield chart


def effect_plots(result: Result, history: list[Json]) -> Iterator[Chart]:
    """Plot each term's effect at every site. Ratios that are common to all share one plot."""
    if not (effects := result.effects):
        return
    ratio, at_sites = effects.ratio, defaultdict(list)

    def row(name: str, effect: Effect) -> Row:
        values = np.array([effect.low, effect.estimate, effect.high], float)
        if ratio:
            values = np.exp(values.clip(-_LARGEST_LOG, _LARGEST_LOG))
        text = "{} ({})".format(*effect_cells(effect, ratio))
        return Row(name, values.tolist(), COLOURS[0] if effect.site else "", text)

    def plot(name: str, title: str, rows: list[Row]) -> Chart:
        chart = _forest(name, f"Forest plot of {title}", rows, null=1 if ratio else 0)
        chart.ax.set_title(label(title, 60))
        chart.ax.set_xlabel(f"{display_name(ratio or 'effect')} (95% interval)")
        if ratio:
            chart.ax.set_xscale("log")
            plain_log_ticks(chart.ax.xaxis)
        return chart

    for effect in effects.table:
        if effect.site:
            at_sites[effect_name(effect)].append(row(effect.site, effect))
    common = {effect_name(x): x for x in common_effects(effects) if x.estimate is not None}
    # Ratios have no unit and can share an axis. Differences cannot, so each gets its own plot.
    shared = [name for name in common if ratio and name not in at_sites]
    if shared:
        rows = [row(effect_name(x := common.pop(name), False), x) for name in shared]
        yield plot("effects", "the common effects", rows[:_MOST_NAMED])
    for name, effect in common.items():
        rows = [*at_sites[name], row("all sites", effect)]
        yield plot(f"effect {effect_name(effect, False)}", name, rows)


def _forest(
    name: str,
    description: str,
    rows: list[Row],
    null: float,
    limits: tuple[float, float] = (-np.inf, np.inf),
) -> Chart:
    """Draw the rows from top to bottom, clipped to `limits`, with a vertical line at `null`."""
    sites, common = [x for x in rows if x.colour], [x for x in rows if not x.colour]
    crowded = len(sites) > _MOST_NAMED
    if crowded:
        sites.sort(key=lambda row: np.nan_to_num(row.values[1] or 0))
    spacing = _CROWD / len(sites) if crowded else _ROW
    # The vertical axis is in points, and runs downwards.
    heights = np.repeat([spacing, _ROW], [len(sites), len(common)])
    rows, y = sites + common, heights.cumsum() - heights / 2
    low, estimate, high = np.array([row.values for row in rows], float).clip(*limits).T

    first = len(sites) if crowded else 0
    names, texts = [label(x.name) for x in rows[first:]], [x.text for x in rows[first:]]
    height = heights.sum() + 8
    margins = width_of(names) + 30, width_of(texts) + 20 if any(texts) else _LEGEND
    chart = Chart(name, description, 330, height, *margins)
    ax = chart.ax
    ax.set(ylim=(height - 4, -4), yticks=[], ylabel=f"{len(sites)} sites" if crowded else "")
    ax.axvline(null, color=SOFT, linewidth=1)
    beside: Json = {"transform": ax.get_yaxis_transform(), "va": "center"}
    for left, right, place in zip(names, texts, y[first:], strict=True):
        ax.text(-0.02, place, left, ha="right", **beside)
        ax.text(1.02, place, right, color=SOFT, **beside)

    for colour in dict.fromkeys(row.colour for row in sites):
        at = [i for i, row in enumerate(sites) if row.colour == colour and np.isfinite(estimate[i])]
        look: Json = {"linewidth": min(spacing / 2, 1.5), "alpha": 0.5 if crowded else 1}
        ax.plot(segments(low[at], high[at]), segments(y[at], y[at]), color=colour, **look)
        size = min(spacing + 1.5, 6)
        chart.dots(estimate[at], y[at], [sites[i].name for i in at], color=colour, markersize=size)
    for i in range(len(sites), len(rows)):
        corners = np.nan_to_num([low[i], estimate[i], high[i], estimate[i]], nan=estimate[i])
        ax.fill(corners, y[i] + np.array([0, -5, 0, 5]), color=INK)
    return chart

"""Forest plots: of each site's gain over learning alone, and of the effects."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from base.arrays import Json
from server_app.report.figures.chart import Chart, label, plain_log_ticks, segments, width_of
from server_app.report.formatting import common_effects, display_name, effect_name, interval_cells
from server_app.report.style import COLOURS, INK, SOFT, VERDICT_COLOURS
from server_app.result import Result
from strategies.effects.table import Effect, Effects, Forest
from strategies.selection.comparison.maths import SLIGHT

#: With more sites than this, they are sorted by their estimates and drawn close, without names.
_MOST_NAMED = 40
#: In points: the height of a named row and of all unnamed rows, and the width of the plot and of a
#: legend.
_ROW, _CROWD, _WIDTH, _LEGEND = 16, 280, 280, 150
#: A gain is drawn no lower than this, and a log ratio no further from 0 than that.
_LOWEST_GAIN, _LARGEST_LOG = -2, 30


class Row(NamedTuple):
    """One line of a forest plot. Without a colour it is a common effect, drawn as a diamond."""

    name: str
    values: Sequence[float | None]
    """The interval's lower end, the estimate, and the upper end."""
    colour: str = ""
    texts: Sequence[str] = ()
    """What is written in the columns to the right of the plot."""
    weight: float = 0
    """Its share in the summary, which sizes its marker."""
    is_bar: bool = False
    """Whether it is an interval alone, in place of a diamond."""


def gain_plot(result: Result, history: list[Json]) -> Iterator[Chart]:
    """Plot each site's gain over learning alone with its interval, coloured by the verdict."""
    comparison = result.comparison
    if not (comparison and (gains := comparison.methods[comparison.strategy]).sites):
        return
    rows = [Row(site, x.shares, VERDICT_COLOURS[x.verdict]) for site, x in gains.sites.items()]
    shares = [max(x, _LOWEST_GAIN) for row in rows for x in row.values if x is not None]
    # Among many sites, a few extreme ones must not squeeze the rest.
    tail = 0.01 if len(rows) > _MOST_NAMED else 0
    low, high = np.quantile([0, *shares], [tail, 1 - tail])
    limits = min(low, -SLIGHT), max(high, SLIGHT)
    chart = _forest("gains", "Each site's gain over learning alone", rows, 0, limits)
    chart.ax.update_datalim([(x, 0) for x in limits], updatey=False)  # Tiny gains look tiny.
    loss = display_name(comparison.loss)
    chart.ax.set_xlabel(f"fall in {loss} by learning together (95% interval)")
    chart.ax.xaxis.set_major_formatter("{x:+.0%}")
    for verdict, colour in VERDICT_COLOURS.items():
        if sites := gains.sites_with(verdict):
            chart.ax.plot([], "o", color=colour, label=f"{verdict}: {len(sites)}")
    chart.legend_beside()
    yield chart


def effect_plots(result: Result, history: list[Json]) -> Iterator[Chart]:
    """Draw each term's forest plot. Ratios that have no sites' estimates share one plot."""
    if not (effects := result.effects):
        return
    common = {effect_name(x): x for x in common_effects(effects) if x.estimate is not None}
    for forest in effects.forests:
        if effect := common.pop(name := effect_name(forest.sites[0]), None):
            rows = _forest_rows(effects, forest, effect)
            yield _effect_plot(f"effect {effect_name(effect, False)}", name, rows, effects.ratio)
    rows = [
        _row(effect_name(x, False), effects.ratio, x.estimate, x.low, x.high)
        for x in common.values()
    ]
    # Ratios have no unit and can share an axis. Differences cannot, so each gets its own plot.
    if not effects.ratio:
        for name, row in zip(common, rows, strict=True):
            yield _effect_plot(f"effect {row.name}", name, [row._replace(name="all sites")], "")
    elif rows:
        yield _effect_plot("effects", "the common effects", rows[:_MOST_NAMED], effects.ratio)


def _forest_rows(effects: Effects, forest: Forest, common: Effect) -> list[Row]:
    """Return each site's own estimate, then the run's common one and the random-effects summary."""
    ratio, rows = effects.ratio, []

    def size(site: str) -> str:
        rows, _, events, _ = effects.basis[site]
        return str(rows) if events is None else f"{events}/{rows}"

    for x in forest.sites:
        if x.estimate is None and len(forest.sites) >= _MOST_NAMED:
            continue
        row = _row(x.site, ratio, x.estimate, x.low, x.high)
        weight = "" if x.weight is None else f"{x.weight:.1%}"
        rows.append(
            row._replace(
                colour=COLOURS[0], texts=(size(x.site), *row.texts, weight), weight=x.weight or 0
            )
        )
    counted = "rows" if effects.basis[""].events is None else "events/rows"
    header = Row("", [None] * 3, texts=(counted, "95% interval", "weight"))
    # Sites that are too many to name have no figures beside them, so the header follows them.
    if len(rows) > _MOST_NAMED:
        rows.append(header)
    else:
        rows.insert(0, header._replace(colour=COLOURS[0]))
    name = "mixed model" if effects.strategy == "mixed" else "common effect"
    row = _row(name, ratio, common.estimate, common.low, common.high)
    rows.append(row._replace(texts=(size(""), *row.texts, "")))
    if found := forest.summary:
        row = _row(
            f"random effects, I² = {found.i_squared:.0%}",
            ratio,
            found.estimate,
            found.low,
            found.high,
        )
        rows.append(row._replace(texts=("", *row.texts, "100%")))
        if found.prediction_low is not None:
            limits = found.prediction_low, found.prediction_high
            row = _row("prediction interval", ratio, found.estimate, *limits)
            rows.append(
                row._replace(texts=("", interval_cells(ratio, None, *limits)[1], ""), is_bar=True)
            )
    return rows


def _row(
    name: str, ratio: str, estimate: float | None, low: float | None, high: float | None
) -> Row:
    values = np.array([low, estimate, high], float)
    if ratio:
        values = np.exp(values.clip(-_LARGEST_LOG, _LARGEST_LOG))
    text = "{} ({})".format(*interval_cells(ratio, estimate, low, high))
    return Row(name, values.tolist(), texts=("no estimate" if estimate is None else text,))


def _effect_plot(name: str, title: str, rows: list[Row], ratio: str) -> Chart:
    # One site with a vast interval must not squeeze the others.
    values = np.array([row.values for row in rows], float)
    values = np.log(values) if ratio else values
    widths = values[:, 2] - values[:, 0]
    reach = 3 * np.median(widths[widths > 0]) if (widths > 0).any() else np.inf
    limits = np.array([np.nanmin(values[:, 1]) - reach, np.nanmax(values[:, 1]) + reach])
    low, high = np.exp(limits) if ratio else limits
    chart = _forest(name, f"Forest plot of {title}", rows, 1 if ratio else 0, (low, high))
    chart.ax.set_title(label(title, 60))
    chart.ax.set_xlabel(display_name(ratio or "effect"))
    if ratio:
        chart.ax.set_xscale("log")
        plain_log_ticks(chart.ax.xaxis)
    return chart


def _forest(
    name: str,
    description: str,
    rows: list[Row],
    null: float,
    limits: tuple[float, float] = (-np.inf, np.inf),
) -> Chart:
    """Draw the rows from top to bottom, clipped to `limits`, with a vertical line at `null`."""
    sites, common = [x for x in rows if x.colour], [x for x in rows if not x.colour]
    crowded = sum(bool(x.name) for x in sites) > _MOST_NAMED
    if crowded:
        sites.sort(key=lambda row: np.nan_to_num(row.values[1] or 0))
    spacing = _CROWD / len(sites) if crowded else _ROW
    # The vertical axis is in points, and runs downwards.
    heights = np.repeat([spacing, _ROW], [len(sites), len(common)])
    rows, y = sites + common, heights.cumsum() - heights / 2
    low, estimate, high = np.array([row.values for row in rows], float).clip(*limits).T

    first = len(sites) if crowded else 0
    names, columns = (
        [label(x.name) for x in rows[first:]],
        [*zip(*(x.texts for x in rows[first:]), strict=True)],
    )
    height, ends = heights.sum() + 8, np.cumsum([width_of(column) + 14 for column in columns])
    chart = Chart(
        name,
        description,
        _WIDTH,
        height,
        width_of(names) + 30,
        ends[-1] + 8 if columns else _LEGEND,
    )
    ax = chart.ax
    ax.set(ylim=(height - 4, -4), yticks=[], ylabel=f"{len(sites)} sites" if crowded else "")
    ax.axvline(null, color=SOFT, linewidth=1)
    beside: Json = {"transform": ax.get_yaxis_transform(), "va": "center"}
    for place, left, *texts in zip(y[first:], names, *columns, strict=True):
        ax.text(-0.02, place, left, ha="right", **beside)
        for text, end in zip(texts, ends, strict=True):
            ax.text(1 + end / _WIDTH, place, text, ha="right", color=SOFT, **beside)

    for colour in dict.fromkeys(row.colour for row in sites):
        at = [i for i, row in enumerate(sites) if row.colour == colour and np.isfinite(estimate[i])]
        look: Json = {"linewidth": min(spacing / 2, 1.5), "alpha": 0.5 if crowded else 1}
        ax.plot(segments(low[at], high[at]), segments(y[at], y[at]), color=colour, **look)
        weights = np.array([sites[i].weight for i in at])
        if weights.any() and not crowded:
            ax.scatter(
                estimate[at],
                y[at],
                8 + 110 * weights / weights.max(),
                colour,
                marker="s",
                linewidths=0,
            )
        size = 3 if weights.any() else min(spacing + 1.5, 6)
        chart.dots(estimate[at], y[at], [sites[i].name for i in at], color=colour, markersize=size)
    for i in range(len(sites), len(rows)):
        corners = np.nan_to_num([low[i], estimate[i], high[i], estimate[i]], nan=estimate[i])
        if rows[i].is_bar:
            ax.plot(corners[::2], [y[i]] * 2, color=INK, linewidth=3, solid_capstyle="butt")
        else:
            ax.fill(corners, y[i] + np.array([0, -5, 0, 5]), color=INK)
    return chart

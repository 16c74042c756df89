"""Curves with bands: Kaplan-Meier estimates, and splines."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from base.arrays import Json
from server_app.report.figures.chart import Chart, label, plain_log_ticks, width_of
from server_app.report.formatting import display_name
from server_app.report.style import COLOURS, SOFT
from server_app.result import Result
from strategies.describe.table import SurvivalPoint


def survival_plots(result: Result, history: list[Json]) -> Iterator[Chart]:
    """Plot survival overall or by group, and then by site."""
    if not (description := result.description):
        return
    groups, sites = (defaultdict[str, list[SurvivalPoint]](list) for _ in range(2))
    grouped = any(x.group and not x.site for x in description.survival)
    for x in description.survival:
        if x.site and not x.group:
            sites[label(x.site)].append(x)
        elif not x.site and bool(x.group) == grouped:
            groups[label(f"{description.by}={x.group}" if grouped else "all sites")].append(x)
    for name, curves in ("survival", groups), ("survival by site", sites):
        if not curves:
            continue
        named = len(curves) <= len(COLOURS)
        right = width_of([*curves]) + 50 if named else 16
        chart = Chart(name, f"Kaplan-Meier curves of {name}", 300, 190, right=right)
        for text, points in curves.items():
            times, survival, low, high = np.array(
                [(x.time, x.survival, x.low, x.high) for x in points], float
            ).T
            look: Json = {} if named else {"color": SOFT, "alpha": 0.4, "linewidth": 0.8}
            # matplotlib would drop a label that begins with an underscore.
            (line,) = chart.ax.step(times, survival, where="post", label=f" {text}", **look)
            chart.ax.fill_between(
                times, low, high, step="post", color=line.get_color(), alpha=0.15, linewidth=0
            )
        time = label(str(result.settings["data.time"]))
        chart.ax.set(xlabel=time, ylabel="probability of no event", ylim=(0, 1.02))
        if named:
            chart.legend_beside()
        yield chart


def spline_plots(result: Result, history: list[Json]) -> Iterator[Chart]:
    """Plot each spline's effect against its reference value, with its 95% band and its knots."""
    for spline in result.effects.splines if result.effects else ():
        ratio = result.effects and result.effects.ratio
        curves = np.array([spline.estimate, spline.low, spline.high])
        estimate, low, high = np.exp(curves.clip(-30, 30)) if ratio else curves
        chart = Chart(f"spline {spline.term}", f"The effect of {spline.term}", 300, 190)
        chart.ax.axhline(1 if ratio else 0, color=SOFT, linewidth=1)
        chart.ax.fill_between(spline.x, low, high, alpha=0.15, linewidth=0)
        chart.ax.plot(
            spline.x,
            estimate,
            "o-",
            markevery=np.isin(spline.x, spline.knots).tolist(),
            markersize=4,
        )
        measure = f"{display_name(ratio or 'difference')} against {spline.reference:g}"
        chart.ax.set(xlabel=label(spline.term[3:-1]), ylabel=measure)
        if ratio:
            chart.ax.set_yscale("log")
            plain_log_ticks(chart.ax.yaxis)
        yield chart

"""The picture of who learns with whom: the sites by group, and the edges between them."""

import cmath
import math
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from base.arrays import Json
from base.errors import count
from server_app.report.figures.chart import Chart, label, segments
from server_app.report.style import COLOURS, GREY, SOFT
from server_app.result import FitResult, Result

#: With more sites than this, their names would overlap.
_MOST_NAMED = 16
_GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))
#: Edges are drawn in so many shades, by their weight.
_SHADES = 5


def group_colours(fit: FitResult) -> dict[int | None, str]:
    """Give each of the largest groups a colour. The others, and sites without a group, are grey."""
    groups = fit.groups
    largest = sorted(groups, key=lambda group: -len(groups[group]))[: len(COLOURS)]
    return defaultdict(lambda: GREY, zip(sorted(largest), COLOURS, strict=False))


def group_plot(result: Result, history: list[Json]) -> Iterator[Chart]:
    """Draw the sites on a map if they have coordinates, and otherwise the graph by its groups."""
    if not (result.data and result.grouping):
        return
    fit = result.fits[result.grouping]
    # A place is a complex number, whose real part runs east and whose imaginary part runs north.
    on_map = {
        name: complex(site.place[1], site.place[0])
        for name, site in result.data.sites.items()
        if site.place and name in fit.sites
    }
    if not (on_map or fit.details.edges):
        return
    places = on_map or _ring_layout(list(fit.groups.values()))
    size = np.clip(90 * math.sqrt(len(places)), 200, 420)
    chart = Chart("groups", f"{count(len(places), 'site')} by group", 1.35 * size, size, right=90)
    ax = chart.ax
    _draw_edges(chart, places, fit.details.edges)

    colours, by_colour = group_colours(fit), defaultdict(list)
    for site in places:
        by_colour[colours[fit.sites[site].group]].append(site)
    diameter = np.clip(90 / math.sqrt(len(places)), 2.7, 13)
    for colour, sites in by_colour.items():
        points = np.array([places[site] for site in sites])
        group = "other" if colour == GREY else f"group {fit.sites[sites[0]].group}"
        chart.dots(points.real, points.imag, sites, color=colour, ms=diameter, label=group)
    if len(places) <= _MOST_NAMED:
        above: Json = {"xytext": (0, 11), "textcoords": "offset points", "ha": "center"}
        backing = {"color": "white", "alpha": 0.8, "pad": 0.5}
        for site, place in places.items():
            ax.annotate(label(site, 24), (place.real, place.imag), bbox=backing, **above)
        ax.margins(0.15)
    chart.legend_beside()

    # On a map, a degree of longitude is as long as it is at the sites' middle latitude.
    latitude = np.mean(ax.get_ylim()) if on_map else 0
    ax.set_aspect(1 / max(math.cos(math.radians(latitude)), 0.1), adjustable="datalim")
    ax.set(xlabel="longitude (° east)", ylabel="latitude (° north)")
    if not on_map:
        ax.set_axis_off()
    yield chart


def _ring_layout(groups: list[list[str]]) -> dict[str, complex]:
    """Place a few sites in a ring. Many sites form a disc for each group, and the discs a ring."""
    sites = [site for members in groups for site in members]
    discs = [[site] for site in sites] if len(sites) <= _MOST_NAMED else groups
    radii = np.sqrt([len(members) for members in discs]) + 1
    ring = max(radii.sum() / 2.6, 1.2 * radii.max())
    # Each disc gets an arc in proportion to its radius, and is filled as a sunflower's head is.
    angles = 2 * math.pi * (radii.cumsum() - radii / 2 - radii[0] / 2) / radii.sum()
    return {
        site: cmath.rect(math.sqrt(number), number * _GOLDEN_ANGLE) - cmath.rect(ring, angle)
        for members, angle in zip(discs, angles, strict=True)
        for number, site in enumerate(members)
    }


def _draw_edges(
    chart: Chart, places: dict[str, complex], edges: list[tuple[str, str, float]]
) -> None:
    """Draw each edge whose sites both have a place. A heavier edge is darker."""
    heaviest = max((weight for *_, weight in edges), default=1)
    by_shade = defaultdict(list)
    for source, target, weight in edges:
        if source in places and target in places:
            shade = math.ceil(_SHADES * weight / heaviest)
            by_shade[shade].append((places[source], places[target]))
    for shade, pairs in by_shade.items():
        line = segments(*np.array(pairs).T)
        width = np.clip(19 / math.sqrt(len(edges)), 0.06, 1.8)
        chart.ax.plot(line.real, line.imag, color=SOFT, alpha=shade / 8, linewidth=width)

"""Who learns with whom: the groups, and the graph on a map or around its groups."""

import cmath
import math
from typing import TypeAlias

from base.errors import count, listing
from server_app.report.axes import Plot, Scale, key
from server_app.report.markup import Cell, Html, note, section, table, tag
from server_app.report.style import COLOURS
from server_app.result import Result

Places: TypeAlias = dict[str, tuple[float, float]]

_WIDTH, _HEIGHT = 840, 560
_MOST_NAMED = 16
_GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))
_GREY = "#aab2bd"


def groups_section(result: Result) -> Html:
    if not (result.data and (name := result.grouping)):
        return Html()
    fit = result.fits[name]
    groups, edges = fit.groups, fit.details.edges
    largest = sorted(groups, key=lambda group: -len(groups[group]))[: len(COLOURS)]
    colours: dict[int | None, str] = dict(zip(sorted(largest), COLOURS, strict=False))
    rows: list[list[Cell]] = [
        [key(str(group), colours.get(group, _GREY)), _names(members), len(members)]
        for group, members in groups.items()
    ]
    apart = [site for site, x in fit.sites.items() if x.group is None]
    rows += [[key("none", _GREY), _names(apart), len(apart)]] * bool(apart)
    places = {
        site: (x.place[1], x.place[0])
        for site, x in result.data.sites.items()
        if x.place and site in fit.sites
    }
    picture = None
    if places or edges:
        plot, places = _on_map(places) if places else _without_map(groups)
        painted = {x: colours.get(fit.sites[x].group, _GREY) for x in places}
        picture = _draw(plot, places, edges, painted)
    said = f"As {name} found them."
    if edges:
        said += " Each site has a model of its own, which a line draws towards a neighbour's."
        said += " A stronger line is a heavier edge. Sites of one group could share a model."
    if not fit.details.tested:
        said += " The sites were put together without a test of whether they are related."
    listed = table(["group", "sites", "size"], rows, 2)
    return section("Who learns with whom", note(said), picture, listed)


def parts_section(result: Result) -> Html:
    rows: list[list[Cell]] = [[_names(sites), len(sites)] for sites in result.graph_parts]
    said = note(
        f"GTVMin's graph falls into {len(rows)} parts that no edge joins. The penalty couples "
        "models only within a part."
    )
    return section("The graph's parts", (said, table(["sites", "size"], rows)) if rows else None)


def _names(sites: list[str]) -> str:
    if len(sites) <= _MOST_NAMED:
        return ", ".join(sites)
    return tag("details", tag("summary", listing(sites, 4)), ", ".join(sites))


def _on_map(places: Places) -> tuple[Plot, Places]:
    """A degree of longitude is drawn as long as it is at the sites' middle latitude."""
    east, north = zip(*places.values(), strict=True)
    narrowing = max(math.cos(math.radians((min(north) + max(north)) / 2)), 0.1)
    wide, high = (max(east) - min(east)) * narrowing, max(north) - min(north)
    unit = max(wide / _WIDTH, high / _HEIGHT) or 1 / _HEIGHT
    width, height = max(wide / unit, _WIDTH / 2), max(high / unit, _HEIGHT / 3)

    def scale(values: tuple[float, ...], span: float, title: str) -> Scale:
        middle = (min(values) + max(values)) / 2
        return Scale.over([middle - span / 2, middle + span / 2], title)

    across = scale(east, width * unit / narrowing, "longitude, ° east")
    up = scale(north, height * unit, "latitude, ° north")
    return Plot.inside(across, up, width, height), places


def _without_map(groups: dict[int, list[str]]) -> tuple[Plot, Places]:
    """A few sites stand in a ring. Many form a disc for each group, and the discs a ring."""
    sites = [site for members in groups.values() for site in members]
    discs = [[site] for site in sites] if len(sites) <= _MOST_NAMED else list(groups.values())
    radii = [math.sqrt(len(members)) + 1 for members in discs]
    ring, turned = max(sum(radii) / 2.6, 1.2 * max(radii)) * (len(radii) > 1), -radii[0] / 2
    places: Places = {}
    for members, radius in zip(discs, radii, strict=True):
        angle = math.pi + 2 * math.pi * (turned + radius / 2) / sum(radii)
        turned += radius
        for at, site in enumerate(members):
            place = cmath.rect(ring, angle) + cmath.rect(math.sqrt(at), at * _GOLDEN_ANGLE)
            places[site] = place.real, place.imag
    across, up = (Scale.over(values) for values in zip(*places.values(), strict=True))
    wide, high = across.high - across.low, up.high - up.low
    most = 100 * math.sqrt(len(places))
    unit = max(wide / min(most, _WIDTH), high / min(most, _HEIGHT))
    bare = Scale(across.low - 50 * unit, across.high + 50 * unit, {}), Scale(up.low, up.high, {})
    return Plot.inside(*bare, wide / unit + 100, high / unit), places


def _draw(
    plot: Plot, places: Places, edges: list[tuple[str, str, float]], colours: dict[str, str]
) -> Html:
    heaviest = max((weight for *_, weight in edges), default=1)
    strokes: dict[int, list[str]] = {}
    at = {site: f"{plot.x(x):.1f} {plot.y(y):.1f}" for site, (x, y) in places.items()}
    for source, target, weight in edges:
        if source in at and target in at:
            line = f"M{at[source]}L{at[target]}"
            strokes.setdefault(math.ceil(5 * weight / heaviest), []).append(line)
    width = f"{min(max(25 / math.sqrt(len(edges) or 1), 0.08), 2.5):.2f}"
    look = {"stroke": "#5b6675", "stroke_width": width}
    lines = [tag("path", d="".join(x), **look, opacity=f"{k / 8:.2f}") for k, x in strokes.items()]
    radius = min(max(60 / math.sqrt(len(places)), 1.8), 9.0)
    dots = [plot.dot(*place, radius, colours[site], site) for site, place in places.items()]
    names = [
        tag("text.name", site[:24], x=plot.x(x), y=plot.y(y) - radius - 5, text_anchor="middle")
        for site, (x, y) in places.items()
        if len(places) <= _MOST_NAMED
    ]
    return tag("figure", plot.draw(count(len(places), "site") + " by group", lines, dots, names))

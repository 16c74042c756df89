"""A completed run's result as a screenful of plain text."""

import math
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from base.errors import count, listing
from server_app.report import external, tables
from server_app.report.formatting import (
    ROWS,
    aligned,
    as_text,
    as_words,
    common_effects,
    display_name,
    effects_table,
    format_number,
    format_p,
    gain_cells,
)
from server_app.report.verdict import caveats, verdict
from server_app.result import Details, Result
from strategies.describe.table import Description
from strategies.registry import STUDY

#: The most lines of each kind that are shown. result.json has the rest.
_MOST_GROUPS, _MOST_COMPONENTS, _MOST_WARNINGS, _MOST_ROWS = 24, 8, 8, 12
#: Table 1 has a column for each site if there are at most so many. table1.csv always has.
_MOST_COLUMNS = 6


def summary(result: Result, report: Path, warned: bool = False) -> str:
    """Return the summary of a run. If its warnings were printed (`warned`), only count them."""
    warnings = _first([f"Warning: {text}" for text in result.warnings], _MOST_WARNINGS)
    if warned and warnings:
        warnings = [f"See {count(len(result.warnings), 'warning')} above, or in result.json."]
    # Whoever runs `auto` wants the answer, so the chosen method's evidence is left to the report.
    evidence = [_groups(result), _evidence(result.details), result.details.notes]
    conclusive = any((result.comparison, result.auto, result.personalised, result.description))
    sections = [
        *([] if result.auto and result.auto.rows else evidence),
        _graph_components(result),
        _clusters(result),
        *_scores(result),
        _settings(result),
        external.lines(result),
        _gains(result),
        *_cohort(result),
        *_effects(result),
        warnings,
        verdict(result) if conclusive or not result.fits else caveats(result),
        [f"Run folder: {report.parent}", *([f"Report: {report}"] if report.exists() else [])],
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def newcomer(result: Result, name: str) -> str:
    """Describe where a site that has just joined was placed, and how well its model scores."""
    site, rows = result.sites[name], result.sites[name].rows or {}
    place = "the run" if site.group is None else f"group {site.group}"
    basis = "its coordinates" if site.placed_by == "coordinates" else count(rows["train"], "row")
    how = "with the common weights" if site.placed_by == "common" else f"by {basis}"
    lines = [f"{name!r} has joined {place}, {how}."]
    if site.neighbours is not None:
        lines.append(f"Its neighbours: {listing(site.neighbours)}")
    if site.clarity is not None:
        lines.append(
            f"The next best was group {site.runner_up}, by a relative margin of {site.clarity:.2f}."
        )
    if site.test:
        scores = ", ".join(f"{key} {format_number(value)}" for key, value in site.test.items())
        lines.append(f"On {count(rows['test'], 'test row')}: {scores}")
    return "\n".join(lines)


def _first(lines: list[str], most: int) -> list[str]:
    """Keep the first lines, and count the others."""
    if len(lines) <= most:
        return lines
    return [*lines[:most], f"  and {len(lines) - most} more, which result.json has"]


def _members(sites: list[str]) -> str:
    return f"{count(len(sites), 'site')}: {listing(sites, 4)}"


def _groups(result: Result) -> list[str]:
    lines = [f"  {group}: {_members(sites)}" for group, sites in result.groups.items()]
    heading = "Groups found" if result.details.tested else "Groups (not tested for being related)"
    return [heading, *_first(lines, _MOST_GROUPS)] if lines else []


def _graph_components(result: Result) -> list[str]:
    """List the connected components of GTVMin's graph, unless `auto` chose another method."""
    if not (parts := result.graph_parts) or (result.auto and result.lead != "gtv"):
        return []
    lines = [f"  {_members(sites)}" for sites in parts[:_MOST_COMPONENTS]]
    if rest := parts[_MOST_COMPONENTS:]:
        sizes = count(len(rest[0]), "site")
        lines.append(f"  and {len(rest)} more of at most {sizes}, which result.json has")
    return [f"GTVMin's graph falls into {len(parts)} parts that no edge joins", *lines]


def _evidence(details: Details) -> list[str]:
    """Show what a method's search chose, and the candidates that it compared."""
    if not details.choice:
        return []
    table = [[*map(format_number, row.values())] for row in details.evidence]
    return [f"Chosen: {details.choice.text}", *aligned([list(details.evidence[0]), *table])]


def _clusters(result: Result) -> list[str]:
    """List the clusters that all sites share, or else those of the largest site."""
    if result.task != "clustering" or not result.fits:
        return []
    place, clusters = "all sites", result.details.common
    if not clusters:
        sites = result.sites
        largest = max(sites, key=lambda name: sum(x.rows for x in sites[name].clusters))
        place, clusters = f"{largest!r} (result.json has every site's)", sites[largest].clusters
    lines = [
        f"  {number}: {count(cluster.rows, 'row')}: {listing(cluster.top[:6])}".rstrip(": ")
        for number, cluster in enumerate(clusters)
    ]
    return [f"Clusters of {place}", *lines]


def _scores(result: Result) -> list[list[str]]:
    scores = [_score_table(result, part) for part in result.parts]
    if result.test_held_out:
        scores.append(_score_table(result, "test", held_out=True))
    if scores or result.private or result.description or not result.fits:
        return scores
    return [["There are no true labels to score. `fedkin predict` gives each row's cluster."]]


def _score_table(result: Result, part: str, held_out: bool = False) -> list[str]:
    """Tabulate each fit's mean scores on one part of the rows, at the fitted or held-out sites."""
    field = "test_held_out" if held_out else part
    names, costs = list(getattr(result, field)), result.costs
    table = [
        [
            strategy,
            *map(format_number, (*map(getattr(fit, field).get, names), *costs[strategy].values())),
        ]
        for strategy, fit in result.fits.items()
    ]
    sites = (x for x in result.sites.values() if x.held_out == held_out and not x.joined)
    scored = sum(bool(getattr(site, part)) for site in sites)
    whose = "the sites" if result.summed else count(scored, "held-out site" if held_out else "site")
    undefined = result.test_undefined if field == "test" else {}
    notes = [
        f"  {name} is undefined at {more} of these, which its mean leaves out."
        for name, number in undefined.items()
        # Sites without any test rows lack every score, and the heading does not count them.
        if (more := number - min(undefined.values()))
    ]
    heading = f"Scores on {ROWS[part]}, mean of {whose}"
    return [heading, *aligned([["strategy", *names, *costs[result.lead]], *table]), *notes]


def _cohort(result: Result) -> list[list[str]]:
    """Tabulate the rows that were excluded and, after `describe`, Table 1 and survival."""
    flow = (
        [*tables.cohort(result)]
        if result.strategy == STUDY or (result.data and result.data.excluded)
        else []
    )
    shown = flow if len(flow) <= _MOST_ROWS else flow[:1]
    sections = [["The cohort, in rows", *aligned(as_text(shown))]] if flow else []
    if result.description and not result.effects:
        table = as_text([*tables.table_one(result.description, _MOST_COLUMNS)])
        sections.append(["Table 1", *aligned(table, text=2), *result.description.notes])
        sections += _survival(result.description)
    return sections


def _survival(description: Description) -> Iterator[list[str]]:
    """Tabulate the curve of all sites at a few times, overall and for each level of `data.by`."""
    points = [x for x in description.survival if not x.site]
    times = sorted({x.time for x in points})
    times = times[:: math.ceil(len(times) / _MOST_ROWS) or 1]
    for group, curve in groupby(points, lambda x: x.group):
        rows = [
            x.model_dump(exclude={"site", "group"}) | {"time": f"{x.time:g}"}
            for x in curve
            if x.time in times
        ]
        whose = f" for {description.by}={group}" if group else ""
        yield [f"Kaplan-Meier estimate{whose}, with its 95% interval", *aligned(as_text(rows))]


def _effects(result: Result) -> list[list[str]]:
    """Tabulate the first common effects. Under `auto`, whose aim is to predict, leave them out."""
    if not (effects := result.effects) or result.auto or not common_effects(effects):
        return []
    table = aligned(effects_table(effects)[: 3 * _MOST_ROWS])
    tests = [
        [x.term, x.test, str(x.df), format_p(x.p_value)]
        for x in effects.tests
        if x.df > 1 or x.test != "joint"
    ]
    return [
        [f"Common effects, from {effects.strategy}", *table, *effects.notes],
        ["Tests", *aligned([["term", "test", "df", "p"], *tests[: 3 * _MOST_ROWS]], text=2)]
        if tests
        else [],
        ["`fedkin effects` has the whole table."],
    ]


def _settings(result: Result) -> list[str]:
    """Give the settings with which to repeat what `auto` chose."""
    if not (auto := result.auto) or not auto.rows:
        return []
    return [f"Chosen: {as_words({'strategy': auto.strategy} | auto.settings)}"]


def _gains(result: Result) -> list[str]:
    """Tabulate each site's gain over learning alone, if there are few sites."""
    if not (comparison := result.comparison):
        return []
    name, loss = comparison.strategy, display_name(comparison.loss)
    if not 0 < len(sites := comparison.methods[name].sites) <= _MOST_ROWS:
        return []
    table = [[repr(site), str(x.rows), *gain_cells(x), x.verdict] for site, x in sites.items()]
    header = [
        "site",
        result.unit if comparison.folds else f"test {result.unit}",
        "gain",
        "95% interval",
        "verdict",
    ]
    return [f"Gain of {name} over learning alone, in {loss}", *aligned([header, *table])]

"""A completed run in a screenful of plain text."""

from pathlib import Path

from base.errors import count, listing
from server_app.report.effects import effect_cells, terms, title
from server_app.report.formatting import ROWS, aligned, figure, gain_cells, name_of
from server_app.report.verdict import protection, unconverged, verdict
from server_app.result import Details, Result

_MOST_GROUPS = 24
_MOST_PARTS = 8
_MOST_SITES = 12


def summary(result: Result, report: Path) -> str:
    warnings = [f"Warning: {warning}" for warning in result.warnings]
    if len(warnings) > 8:
        warnings[8:] = [f"result.json has {len(warnings) - 8} more warnings."]
    # `auto` is for those who want the answer; the report has the method's own evidence.
    evidence = [_groups(result), _evidence(result.details), result.details.notes]
    sections = [
        *([] if result.auto and result.auto.rows else evidence),
        _graph_parts(result),
        _clusters(result),
        *_scores(result),
        _gains(result),
        _effects(result),
        warnings,
        verdict(result)
        if result.comparison or result.auto or result.personalised
        else [*unconverged(result), *protection(result)],
        [f"Run folder: {report.parent}", f"Report: {report}"],
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def newcomer(result: Result, name: str) -> str:
    """Say what a site has got by joining."""
    site, rows = result.sites[name], result.sites[name].rows or {}
    place = "the run" if site.group is None else f"group {site.group}"
    by_place = site.placed_by == "coordinates"
    evidence = "its coordinates" if by_place else count(rows["train"], "row")
    how = "with the common weights" if site.placed_by == "common" else f"by {evidence}"
    lines = [f"{name!r} has joined {place}, {how}."]
    if site.neighbours is not None:
        lines.append(f"Its neighbours: {listing(site.neighbours)}")
    if site.clarity is not None:
        lines.append(f"Clarity: {site.clarity:.2f}; group {site.runner_up} came next.")
    if site.test:
        scores = ", ".join(f"{score} {figure(value)}" for score, value in site.test.items())
        lines.append(f"On {count(rows['test'], 'test row')}: {scores}")
    return "\n".join(lines)


def _groups(result: Result) -> list[str]:
    lines = [
        f"  {group}: {count(len(names), 'site')}: {listing(names, 4)}"
        for group, names in result.groups.items()
    ]
    if len(lines) > _MOST_GROUPS:
        lines[_MOST_GROUPS:] = [f"  and {len(lines) - _MOST_GROUPS} more, which result.json has"]
    tested = result.details.tested
    heading = "Groups found" if tested else "Groups (not tested for being related)"
    return [heading, *lines] if lines else []


def _graph_parts(result: Result) -> list[str]:
    """Under `auto`, a graph that was not chosen is left to the report."""
    if not (parts := result.graph_parts) or (result.auto and result.lead != "gtv"):
        return []
    lines = [f"  {count(len(names), 'site')}: {listing(names, 4)}" for names in parts[:_MOST_PARTS]]
    if rest := parts[_MOST_PARTS:]:
        sizes = count(len(rest[0]), "site")
        lines.append(f"  and {len(rest)} more of at most {sizes}, which result.json has")
    return [f"GTVMin's graph falls into {len(parts)} parts that no edge joins", *lines]


def _evidence(details: Details) -> list[str]:
    """Show why a search chose as it did."""
    if not (choice := details.choice):
        return []
    rows = details.evidence
    table = [[figure(value) for value in row.values()] for row in rows]
    return [f"Chosen: {choice.text}", *aligned([list(rows[0]), *table])]


def _clusters(result: Result) -> list[str]:
    if result.task != "clustering":
        return []
    if common := result.details.common:
        place, clusters = "all sites", common
    else:
        sites = {name: site.clusters for name, site in result.sites.items()}
        name = max(sites, key=lambda name: sum(cluster.rows for cluster in sites[name]))
        place, clusters = f"{name!r} (result.json has every site's)", sites[name]
    lines = [
        f"  {number}: {count(cluster.rows, 'row')}: {listing(cluster.top[:6])}".rstrip(": ")
        for number, cluster in enumerate(clusters)
    ]
    return [f"Clusters of {place}", *lines]


def _scores(result: Result) -> list[list[str]]:
    parts = result.parts + ["test_held_out"] * bool(result.test_held_out)
    unlabelled = "There are no true labels to score. `fedkin predict` gives each row's cluster."
    return [_score_table(result, part) for part in parts] or [[unlabelled] * (not result.private)]


def _score_table(result: Result, means: str) -> list[str]:
    names, (part, _, held_out) = list(getattr(result, means)), means.partition("_")
    table = [
        [strategy, *(figure(getattr(fit, means).get(name)) for name in names), str(fit.rounds)]
        for strategy, fit in result.fits.items()
    ]
    sites = (x for x in result.sites.values() if x.held_out == bool(held_out) and not x.joined)
    scored = count(sum(bool(getattr(x, part)) for x in sites), f"{held_out and 'held-out '}site")
    scored = "the sites" if result.summed else scored
    undefined = result.test_undefined if means == "test" else {}
    notes = [
        f"  {name} is undefined at {more} of these, which its mean leaves out."
        for name, number in undefined.items()
        if (more := number - min(undefined.values()))
    ]
    heading = f"Scores on {ROWS[part]}, mean of {scored}"
    return [heading, *aligned([["strategy", *names, "rounds"], *table]), *notes]


def _effects(result: Result) -> list[str]:
    """`auto` is asked another question."""
    if not (effects := result.effects) or result.auto or not (common := terms(effects)):
        return []
    header = ["term", name_of(effects.ratio or "estimate"), "95% interval"]
    table = [[title(x), *effect_cells(x, effects.ratio)] for x in common[:_MOST_SITES]]
    more = (
        f"`fedkin effects` has the whole table{', and warnings about it' * bool(effects.warnings)}."
    )
    return [
        f"Common effects, from {effects.strategy}",
        *aligned([header, *table]),
        effects.notes[0],
        more,
    ]


def _gains(result: Result) -> list[str]:
    if not (comparison := result.comparison):
        return []
    name, loss = comparison.strategy, name_of(comparison.loss)
    sites = comparison.methods[name].sites
    table = [[repr(site), str(x.rows), *gain_cells(x), x.verdict] for site, x in sites.items()]
    header = ["site", f"test {result.unit}", "gain", "95% interval", "verdict"]
    lines = [f"Gain of {name} over learning alone, in {loss}", *aligned([header, *table])]
    return lines if len(table) <= _MOST_SITES else []

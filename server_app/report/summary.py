"""A completed run in a screenful of plain text."""

from pathlib import Path

from base.arrays import Json
from base.errors import count, listing
from server_app.report.formatting import NAMES, aligned, figure, interval, percent
from server_app.report.verdict import verdict
from server_app.result import fits_of, members, share
from server_app.run_folder.folder import REPORT

_MOST_GROUPS = 24
_MOST_SITES = 12


def summary(result: Json, folder: Path) -> str:
    warnings = [f"Warning: {warning}" for warning in result["warnings"]]
    if len(warnings) > 8:
        warnings[8:] = [f"result.json has {len(warnings) - 8} more warnings."]
    # `auto` is for those who want the answer; the report has the method's own evidence.
    own = [_groups(result), _evidence(result["details"]), result["details"].get("notes", [])]
    sections = [
        *([] if result["auto"] and result["auto"]["rows"] else own),
        _clusters(result),
        *_scores(result),
        _gains(result["comparison"]),
        warnings,
        verdict(result) if result["comparison"] or result["auto"] else [],
        [f"Run folder: {folder}", f"Report: {folder / REPORT}"],
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def newcomer(result: Json, name: str) -> str:
    """Say what a site has got by joining."""
    site = result["sites"][name]
    place = "the run" if site["group"] is None else f"group {site['group']}"
    by_place = site["placed_by"] == "coordinates"
    evidence = "its coordinates" if by_place else count(site["rows"]["train"], "row")
    lines = [f"{name!r} has joined {place}, by {evidence}."]
    if "neighbours" in site:
        lines.append(f"Its neighbours: {listing(site['neighbours'])}")
    if "clarity" in site:
        lines.append(f"Clarity: {site['clarity']:.2f}; group {site['runner_up']} came next.")
    if site["test"]:
        scores = ", ".join(f"{score} {figure(value)}" for score, value in site["test"].items())
        lines.append(f"On {count(site['rows']['test'], 'test row')}: {scores}")
    return "\n".join(lines)


def _groups(result: Json) -> list[str]:
    lines = [
        f"  {group}: {count(len(names), 'site')}: {listing(names, 4)}"
        for group, names in members(result).items()
    ]
    if len(lines) > _MOST_GROUPS:
        lines[_MOST_GROUPS:] = [f"  and {len(lines) - _MOST_GROUPS} more, which result.json has"]
    tested = result["details"].get("tested", True)
    heading = "Groups found" if tested else "Groups (not tested for being related)"
    return [heading, *lines] if lines else []


def _evidence(details: Json) -> list[str]:
    """Show why a search chose as it did."""
    if not (choice := details.get("choice")):
        return []
    rows = details["evidence"]
    table = [[figure(value) for value in row.values()] for row in rows]
    return [f"Chosen: {choice['text']}", *aligned([list(rows[0]), *table])]


def _clusters(result: Json) -> list[str]:
    if result["task"] != "clustering":
        return []
    if common := result["details"].get("common"):
        place, clusters = "all sites", common
    else:
        sites = {name: site.get("clusters", []) for name, site in result["sites"].items()}
        name = max(sites, key=lambda name: sum(cluster["rows"] for cluster in sites[name]))
        place, clusters = f"{name!r} (result.json has every site's)", sites[name]
    lines = [
        f"  {number}: {count(cluster['rows'], 'row')}: {listing(cluster['top'][:6])}".rstrip(": ")
        for number, cluster in enumerate(clusters)
    ]
    return [f"Clusters of {place}", *lines]


def _scores(result: Json) -> list[list[str]]:
    # Clustering is as much about the rows at hand as about new ones.
    shown = ["train", "test"] if result["task"] == "clustering" or not result["test"] else ["test"]
    tables = [_score_table(result, part) for part in shown if result[part]]
    if result.get("test_held_out"):
        tables.append(_score_table(result, "test", held_out=True))
    return tables or [
        ["There are no true labels to score. `fedkin predict` gives each row's cluster."]
    ]


def _score_table(result: Json, part: str, held_out: bool = False) -> list[str]:
    fits, means = fits_of(result), part + "_held_out" * held_out
    names = list(result[means])
    table = [
        [strategy, *(figure(fit[means].get(name)) for name in names), str(fit["rounds"])]
        for strategy, fit in fits.items()
    ]
    own = [site for site in result["sites"].values() if "joined" not in site]
    scored = sum(bool(site[part]) for site in own if site.get("held_out", False) == held_out)
    rows = "test rows" if part == "test" else "training rows"
    heading = f"Scores on {rows}, mean of {count(scored, 'held-out ' * held_out + 'site')}"
    undefined = result.get(f"{means}_undefined", {})
    notes = [
        f"  {name} is undefined at {sites} of these, which its mean leaves out."
        for name, number in undefined.items()
        if (sites := number - min(undefined.values()))
    ]
    return [heading, *aligned([["strategy", *names, "rounds"], *table]), *notes]


def _gains(comparison: Json | None) -> list[str]:
    if not comparison:
        return []
    name, loss = comparison["strategy"], NAMES[comparison["loss"]]
    table = [
        [repr(site), str(own["rows"]), percent(share(own)), interval(own), own["verdict"]]
        for site, own in comparison["methods"][name]["sites"].items()
    ]
    header = ["site", "test rows", "gain", "95% interval", "verdict"]
    lines = [f"Gain of {name} over learning alone, in {loss}", *aligned([header, *table])]
    return lines if len(table) <= _MOST_SITES else []

"""A completed run in a screenful of plain text."""

from pathlib import Path

from data.arrays import Json
from data.errors import listing

_MOST_GROUPS = 24


def summary(result: Json, folder: Path) -> str:
    warnings = [f"Warning: {warning}" for warning in result["warnings"]]
    if len(warnings) > 8:
        warnings[8:] = [f"result.json has {len(warnings) - 8} more warnings."]
    sections = [
        _groups(result),
        _evidence(result["details"]),
        result["details"].get("notes", []),
        _clusters(result),
        *_scores(result),
        warnings,
        [f"Run folder: {folder}"],
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def newcomer(result: Json, name: str) -> str:
    """Say what a site has got by joining."""
    site = result["sites"][name]
    place = "the run" if site["group"] is None else f"group {site['group']}"
    by_place = site["placed_by"] == "coordinates"
    evidence = "its coordinates" if by_place else _count(site["rows"]["train"], "row")
    lines = [f"{name!r} has joined {place}, by {evidence}."]
    if "neighbours" in site:
        lines.append(f"Its neighbours: {listing(site['neighbours'])}")
    if "clarity" in site:
        lines.append(f"Clarity: {site['clarity']:.2f}; group {site['runner_up']} came next.")
    if site["test"]:
        scores = ", ".join(f"{score} {_figure(value)}" for score, value in site["test"].items())
        lines.append(f"On {_count(site['rows']['test'], 'test row')}: {scores}")
    return "\n".join(lines)


def _groups(result: Json) -> list[str]:
    members: dict[int, list[str]] = {}
    for name, site in result["sites"].items():
        if site["group"] is not None:
            members.setdefault(site["group"], []).append(name)
    lines = [
        f"  {group}: {_count(len(names), 'site')}: {listing(names, 4)}"
        for group, names in sorted(members.items())
    ]
    if len(lines) > _MOST_GROUPS:
        lines[_MOST_GROUPS:] = [f"  and {len(lines) - _MOST_GROUPS} more, which result.json has"]
    tested = result["details"].get("tested", True)
    heading = "Groups found" if tested else "Groups (not tested for being related)"
    return [heading, *lines] if lines else []


def _evidence(details: Json) -> list[str]:
    """Show why a search chose as it did."""
    if not (rows := details.get("evidence")):
        return []
    table = [[_figure(value) for value in row.values()] for row in rows]
    chosen = details.get("chosen") or _count(details["clusters"], "cluster")
    return [f"Chosen: {chosen}", *_aligned([list(rows[0]), *table])]


def _clusters(result: Json) -> list[str]:
    if result["task"] != "clustering":
        return []
    if common := result["details"]["common"]:
        place, clusters = "all sites", common
    else:
        sites = {name: site["clusters"] for name, site in result["sites"].items()}
        name = max(sites, key=lambda name: sum(cluster["rows"] for cluster in sites[name]))
        place, clusters = f"{name!r} (result.json has every site's)", sites[name]
    lines = [
        f"  {number}: {_count(cluster['rows'], 'row')}: {listing(cluster['top'][:6])}".rstrip(": ")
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
    fits, means = {result["strategy"]: result} | result["baselines"], part + "_held_out" * held_out
    names = list(result[means])
    table = [
        [strategy, *(_figure(fit[means].get(name)) for name in names), str(fit["rounds"])]
        for strategy, fit in fits.items()
    ]
    own = [site for site in result["sites"].values() if "joined" not in site]
    scored = sum(bool(site[part]) for site in own if site.get("held_out", False) == held_out)
    rows = "test rows" if part == "test" else "training rows"
    heading = f"Scores on {rows}, mean of {_count(scored, 'held-out ' * held_out + 'site')}"
    return [heading, *_aligned([["strategy", *names, "rounds"], *table])]


def _aligned(table: list[list[str]]) -> list[str]:
    widths = [max(len(cell) for cell in column) for column in zip(*table, strict=True)]
    return [
        "  ".join(["", first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])])
        for first, *rest in table
    ]


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def _figure(value: float | str | None) -> str:
    if value is None:
        return "-"
    if isinstance(value, int | str):
        return str(value)
    return f"{value:.3f}" if 0.01 <= abs(value) < 1e6 else f"{value:.3g}"

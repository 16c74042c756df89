"""A completed run in a screenful of plain text."""

from pathlib import Path

from data.arrays import Json
from data.errors import listing


def summary(result: Json, folder: Path) -> str:
    warnings = [f"Warning: {warning}" for warning in result["warnings"]]
    if len(warnings) > 8:
        warnings[8:] = [f"result.json has {len(warnings) - 8} more warnings."]
    sections = [_groups(result["sites"]), _scores(result), warnings, [f"Run folder: {folder}"]]
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def _groups(sites: Json) -> list[str]:
    members: dict[int, list[str]] = {}
    for name, site in sites.items():
        if site["group"] is not None:
            members.setdefault(site["group"], []).append(name)
    lines = [
        f"  {group}: {len(names)} site{'s' * (len(names) > 1)}: {listing(names, 4)}"
        for group, names in sorted(members.items())
    ]
    return ["Groups found", *lines] if lines else []


def _scores(result: Json) -> list[str]:
    fits = {result["strategy"]: result} | result["baselines"]
    part = "test" if result["test"] else "train"
    names = list(result[part])
    if not names:
        return ["There are no true labels to score. `fedkin predict` gives each row's cluster."]
    table = [["strategy", *names, "rounds"]] + [
        [strategy, *(_figure(fit[part].get(name)) for name in names), str(fit["rounds"])]
        for strategy, fit in fits.items()
    ]
    widths = [max(len(cell) for cell in column) for column in zip(*table, strict=True)]
    lines = [
        "  ".join(["", first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])])
        for first, *rest in table
    ]
    scored = sum(bool(site[part]) for site in result["sites"].values())
    rows = "test rows" if part == "test" else "training rows (there are no test rows)"
    return [f"Scores on {rows}, mean of {scored} site{'s' * (scored > 1)}", *lines]


def _figure(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.3f}" if 0.01 <= abs(value) < 1e6 else f"{value:.3g}"

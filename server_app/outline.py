"""Ways into result.json, and of showing its figures, that the summary and the report share."""

from collections import defaultdict

from data.arrays import Json

NAMES = {"rmse": "RMSE", "mse": "squared error", "r2": "R²", "auc": "AUC", "log_loss": "log loss"}
NAMES |= {"nmi": "NMI", "rand": "Rand index"}


def lead_of(result: Json) -> str:
    """Name the strategy whose models the run holds."""
    return str(result["auto"]["strategy"] if result["auto"] else result["strategy"])


def fits_of(result: Json) -> dict[str, Json]:
    """Return every fit by its strategy's name, the lead first."""
    lead = lead_of(result)
    return {lead: result} | {name: x for name, x in result["baselines"].items() if name != lead}


def main_score(result: Json) -> str:
    return {"regression": "rmse", "classification": "log_loss"}.get(result["task"], "accuracy")


def members(fit: Json) -> dict[int, list[str]]:
    groups = defaultdict(list)
    for name, site in fit["sites"].items():
        if site["group"] is not None:
            groups[site["group"]].append(name)
    return dict(sorted(groups.items()))


def grouping_fit(result: Json) -> str | None:
    """Name the fit that says who learns with whom: the lead, or the best that finds groups."""
    fits = fits_of(result)
    ranked = [row["strategy"] for row in (result["auto"] or {}).get("evidence", [])]
    return next((name for name in (*ranked, *fits) if name in fits and members(fits[name])), None)


def figure(value: float | str | None) -> str:
    if value is None:
        return "-"
    if isinstance(value, int | str):
        return str(value)
    if 1000 <= abs(value) < 1e12:
        return f"{value:.0f}"
    return f"{value:.3f}" if 0.01 <= abs(value) < 1000 else f"{value:.3g}"


def as_words(settings: Json) -> str:
    return " ".join(f"{key}={value}" for key, value in settings.items())


def share(gain: Json, end: str = "gain") -> float | None:
    """Return a gain, or an end of its interval, as a share of the loss alone."""
    return None if gain[end] is None or not gain["alone"] else float(gain[end] / gain["alone"])


def percent(value: float | None) -> str:
    return "-" if value is None else f"{value:+.1%}" if abs(value) < 1 else f"{value:+.0%}"


def interval(gain: Json) -> str:
    low, high = share(gain, "low"), share(gain, "high")
    return "-" if low is None else f"{percent(low)} to {percent(high)}"


def aligned(table: list[list[str]]) -> list[str]:
    widths = [max(len(cell) for cell in column) for column in zip(*table, strict=True)]
    return [
        "  ".join(["", first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])])
        for first, *rest in table
    ]

"""Ways into result.json that the summary, the report and the API share."""

from collections import defaultdict

from base.arrays import Json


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


def share(gain: Json, end: str = "gain") -> float | None:
    """Return a gain, or an end of its interval, as a share of the loss alone."""
    return None if gain[end] is None or not gain["alone"] else float(gain[end] / gain["alone"])

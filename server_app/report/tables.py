"""A run's tables, as rows. They become CSV files and DataFrames."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict

from base.arrays import Json
from data.schema.terms import INTERCEPT
from data.tables.cells import DAY
from server_app.report.formatting import effect_name, format_date, format_near
from server_app.result import ALL_SITES, Result
from strategies.describe.table import Description, Statistic
from strategies.effects.maths.mixed import Spread
from strategies.effects.table import Effect, Effects, exponential

_FIRST = "site", "term", "estimate", "std_error", "low", "high"


def tables(result: Result) -> dict[str, list[Json]]:
    """Return the tables that a run has, by name. All rows of a table have the same keys."""
    found: dict[str, Iterator[Json]] = {"cohort": cohort(result)}
    found |= {"external": iter(result.external), "external_summary": iter(result.external_summary)}
    if description := result.description:
        found["table1"] = table_one(description)
        found["statistics"] = (x.model_dump() for x in description.statistics)
        found["survival"] = (x.model_dump() for x in description.survival)
    if effects := result.effects:
        found |= {"effects": effect_rows(effects), "tests": (x.model_dump() for x in effects.tests)}
        found |= {"site_effects": _site_effects(effects), "meta_analysis": _meta_analysis(effects)}
        found |= {"splines": _splines(effects), "covariance": _covariance(effects)}
    return {name: rows for name, table in found.items() if (rows := list(table))}


def effect_rows(effects: Effects) -> Iterator[Json]:
    """Yield the table of effects, with ratios where the model has them."""
    more = ["p_value", "reference"]
    if any(x.outcome for x in effects.table):
        more.append("outcome")
    if effects.strategy == "mixed":
        more += Spread._fields
    adjusted = any(x.adjusted is not None for x in effects.table)
    for x in effects.table:
        row = {name: getattr(x, name) for name in _FIRST} | _ratios(
            effects, x, x.estimate, x.low, x.high
        )
        row |= {name: getattr(x, name) for name in more}
        row |= {"rows": effects.basis[x.site].rows, "people": effects.basis[x.site].people}
        if effects.event:
            row["event"] = effects.event
        if adjusted:
            values = x.adjusted, x.adjusted_low, x.adjusted_high
            own = dict(zip(("estimate", "low", "high"), values, strict=True)) | _ratios(
                effects, x, *values
            )
            row |= {f"site_adjusted_{name}": value for name, value in own.items()}
        yield row


def cohort(result: Result) -> Iterator[Json]:
    """Yield, for all sites and then for each, the rows that each step has excluded."""
    excluded, effects = result.data.excluded if result.data else {}, result.effects
    sizes = effects.basis if effects else {}
    sites = dict.fromkeys([*sizes, *(x for counts in excluded.values() for x in counts)])
    for site in dict.fromkeys("" if site == ALL_SITES else site for site in sites):
        row: Json = {"site": site or ALL_SITES}
        row |= {f"do not meet {text}": counts.get(row["site"]) for text, counts in excluded.items()}
        if effects:
            size = sizes.get(site)
            row["eligible"] = size.eligible if size else 0
            row |= {
                f"{name} missing": counts.get(site, 0) for name, counts in effects.missing.items()
            }
            row["analysed"] = size.rows if size else 0
            if sizes[""].events is not None:
                row["events"] = size.events if size else 0
        yield row


def table_one(description: Description, most_sites: float = 1e9) -> Iterator[Json]:
    """Yield the table as a paper prints it: overall, by group, and by site if there are few."""
    columns, lines = dict[str, None](), defaultdict[tuple[str, str], Json](dict)
    by_site = len({x.site for x in description.statistics}) - 1 <= most_sites
    for x in description.statistics:
        if x.site and (x.group or not by_site):
            continue
        heading = (
            f"{description.by}={x.group}" if x.group else f"site {x.site}" if x.site else "overall"
        )
        columns[heading] = None
        for statistic, text in _cells(x).items():
            lines[x.variable, statistic][heading] = text
    order = [*dict.fromkeys(variable for variable, _ in lines)]
    for (variable, statistic), cells in sorted(lines.items(), key=lambda x: order.index(x[0][0])):
        yield {"variable": variable, "statistic": statistic} | dict.fromkeys(columns, "-") | cells


def _cells(x: Statistic) -> dict[str, str]:
    """Return a statistic's lines in Table 1. A dash is what is withheld or undefined."""
    count = "-" if x.count is None else str(x.count)
    if x.role == "rate":
        return {"": f"{x.mean:.3g}"}
    if x.level or x.role == "size":
        return {x.level: count if x.percent is None else f"{count} ({x.percent:.1f}%)"}
    spread = x.sd or abs(x.mean or 1)
    mean, median, q1, q3 = (
        format_date(value * DAY)
        if x.role == "date" and value is not None
        else format_near(value, spread, 1)
        for value in (x.mean, x.median, x.q1, x.q3)
    )
    cells = {"mean (SD)": "-" if x.mean is None else f"{mean} ({format_near(x.sd, spread, 1)})"}
    return cells if x.median is None else cells | {"median (Q1, Q3)": f"{median} ({q1}, {q3})"}


def _ratios(effects: Effects, effect: Effect, *logs: float | None) -> Json:
    """Return an estimate and its limits as ratios, if the model has them."""
    names = [effects.ratio + suffix for suffix in ("", "_low", "_high") if effects.ratio]
    return {
        x: None if effect.term == INTERCEPT else exponential(log)
        for x, log in zip(names, logs, strict=False)
    }


def _site_effects(effects: Effects) -> Iterator[Json]:
    for x in (x for forest in effects.forests for x in forest.sites):
        row = {name: getattr(x, name) for name in (*_FIRST, "reference", "outcome", "weight")}
        size = effects.basis[x.site]
        yield (
            row
            | _ratios(effects, x, x.estimate, x.low, x.high)
            | {"rows": size.rows, "events": size.events}
        )


def _meta_analysis(effects: Effects) -> Iterator[Json]:
    for forest in effects.forests:
        if summary := forest.summary:
            first = forest.sites[0]
            row = first.model_dump(include={"term", "reference", "outcome"}) | asdict(summary)
            yield row | _ratios(effects, first, summary.estimate, summary.low, summary.high)


def _splines(effects: Effects) -> Iterator[Json]:
    for spline in effects.splines:
        for point in zip(spline.x, spline.estimate, spline.low, spline.high, strict=True):
            row = dict(zip(("x", "estimate", "low", "high"), point, strict=True))
            yield {
                "term": spline.term,
                "reference": spline.reference,
                "is_knot": point[0] in spline.knots,
            } | row


def _covariance(effects: Effects) -> Iterator[Json]:
    names = [effect_name(x, with_reference=False) for x in effects.common]
    for name, row in zip(names, effects.covariance, strict=False):
        yield {"(term)": name} | dict(zip(names, row, strict=True))

"""The external validation, as the summary and the report show it."""

from base.arrays import Json
from base.errors import printable
from server_app.report.formatting import aligned, display_name, format_number, interval_cells
from server_app.result import Result

NAMES = {
    "auc": "AUC",
    "concordance": "concordance",
    "slope": "calibration slope",
    "o_e": "observed/expected",
    "o_minus_e": "observed - expected",
}
TITLE = "Sites that took no part, scored without their outcomes"
#: With more sites, the summary shows only their random-effects mean.
_MOST_SITES = 20


def cell(estimate: float | None, low: float | None, high: float | None) -> str:
    """Write an estimate, with any interval in brackets."""
    return "{} ({})".format(*interval_cells("", estimate, low, high)).removesuffix(" (-)")


def sites_table(result: Result, strategy: str) -> list[list[str]]:
    """Return one strategy's row for each left-out site, then its summary, under a header."""
    rows = [x for x in result.external if x["strategy"] == strategy]
    measures = [x for x in NAMES if any(row.get(x) is not None for row in rows)]
    score = {"classification": "auc"}.get(result.task, result.headline)

    def cells(x: Json) -> Json:
        adapted = f"{format_number(x.get(f'adapted_{score}'))} on {x.get('adapted_rows')} rows"
        return (
            {"site": printable(x["site"]), "chosen": strategy == "auto" and x["chosen"]}
            | {result.unit: format_number(x[result.unit])}
            | {NAMES[k]: cell(x[k], x[f"{k}_low"], x[f"{k}_high"]) for k in measures}
            | ({} if score in NAMES else {display_name(score): format_number(x.get(score))})
            | {f"{display_name(score)} after adapting": x.get("adapted_rows") and adapted}
            | {"note": x["note"]}
        )

    table, means = [*map(cells, rows)], summaries(result, strategy)
    table += [
        {"site": "random-effects mean"}
        | {NAMES[k]: cell(x["estimate"], x["low"], x["high"]) for k, x in means.items()},
        {"site": "95% of new sites"}
        | {
            NAMES[k]: interval_cells("", None, x["prediction_low"], x["prediction_high"])[1]
            for k, x in means.items()
            if x["sites"] > 2
        },
    ]
    header = [
        key for key in table[0] if any(x.get(key) not in (None, False, "", "-") for x in table)
    ]
    return [header, *([x.get(key) or "" for key in header] for x in table if len(x) > 1)]


def summaries(result: Result, strategy: str) -> dict[str, Json]:
    """Return a strategy's random-effects summaries, by their measures."""
    return {x["measure"]: x for x in result.external_summary if x["strategy"] == strategy}


def lines(result: Result) -> list[str]:
    """Return the summary's section, which is on the run's own strategy."""
    if not result.external:
        return []
    table = sites_table(result, result.strategy)
    if (sites := sum(x["strategy"] == result.strategy for x in result.external)) > _MOST_SITES:
        table[1 : 1 + sites] = [[f"{sites} sites in tables/", *[""] * (len(table[0]) - 1)]]
    return [f"{TITLE} (95% intervals)", *map(str.rstrip, aligned(table))]


#: A part of the report's template.
SECTION = """\
{% call section(external.TITLE) %}
  {% for strategy in result.external | map(attribute="strategy") | unique(true) %}
    <h3>{{ strategy }}</h3>
    {{ text_table(external.sites_table(result, strategy)) }}
    {% if loop.first %}
      <p class="note">
        Each site is scored on all of its rows by a model that was chosen and fitted without it.
        Brackets hold 95% intervals. A slope below 1 means that the predictions are too extreme,
        and observed/expected above 1 that they are too low. A score after adapting is that of
        another model, which has learnt from the site's training rows, on its test rows alone.
      </p>
      {{ figures(charts.external) }}
    {% endif %}
  {% endfor %}
{% endcall %}
"""

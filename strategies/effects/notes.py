"""What a reader must be told beside the table, and a study's methods in words."""

from collections.abc import Iterator, Mapping

from base.errors import count, listing
from data.schema.events import Counts, Survival
from data.schema.products import Product
from data.schema.targets import Classes
from data.schema.terms import INTERCEPT
from data.tables.cells import spell
from strategies.effects.table import Effects, Line
from strategies.engine import Job
from strategies.settings import project

#: With fewer people, fewer events for each term, or fewer rows for each site's own intercept,
#: large-sample intervals fail. Rules of thumb.
_FEW_PEOPLE, _EVENTS_PER_TERM, _ROWS_PER_SITE = 50, 5, 20
_MODELS = {
    "gaussian": "linear regression",
    "logistic": "logistic regression",
    "multinomial": "multinomial logistic regression",
    "poisson": "Poisson regression",
    "cox": "Cox regression, with Efron's method for ties,",
}


def on_method(job: Job, effects: Effects, sites: int, alike: int) -> Iterator[str]:
    target, size = job.schema.target, effects.basis[""]
    rows = (
        count(size.rows, "row")
        if size.rows == size.eligible
        else f"{size.rows} of {size.eligible} rows"
    )
    people = f" of {size.people} people" if job.schema.people else ", each taken as one person,"
    had = "" if size.events is None else f", with {count(size.events, 'event')}"
    yield f"The effects rest on {rows}{people} at {count(sites, 'site')}{had}."
    if effects.event:
        yield f"The event is {effects.event!r} in {target.name!r}."
    elif isinstance(target, Classes):
        first, *others = target.labels
        yield f"Odds are those of {listing(others)} against {first!r} in {target.name!r}."
    if effects.missing:
        yield f"Rows with a missing value are left out. {_missing(effects.missing)}"
    if alike and effects.strategy == "study":
        named = [
            site
            for site, x in effects.basis.items()
            if x.rows and x.events in (0, x.rows * bool(job.model.classes))
        ]
        where = listing(named, 4) or count(alike, "site")  # secure sums name none
        yield f"The outcome never varies at {where}, whose rows add nothing."
    if transform := job.settings.data.transform:
        yield f"The effects are on the {transform} of {target.name!r}."
    if any(isinstance(x, Product) and len(x.factors) > 1 for x in job.schema.features):
        yield (
            "A term that is part of an interaction has its effect where the other parts are 0, or "
            "at their reference."
        )
    if any(effect.adjusted is not None for effect in effects.table):
        yield (
            "The pooled model has one intercept, so differences between sites can confound it. The "
            "site-adjusted estimates have an intercept for each site, as `fedkin study` does."
        )


def on_rows(job: Job, effects: Effects, sites: int) -> Iterator[str]:
    size, terms = effects.basis[""], sum(x.term != INTERCEPT for x in effects.common)
    if empty := len(job.sites) - sites:
        named = [site for site, own in effects.basis.items() if not own.rows]
        where = listing(named, 4) or count(empty, "site")
        yield (
            f"The effects rest on no row of {where}, where none is complete. To keep "
            "such a site, leave out the columns that it lacks."
        )
    if 2 * size.rows < (size.eligible or 0):
        yield (
            f"The effects rest on only {size.rows} of {size.eligible} rows, which may be unlike "
            "the others. To use more, leave out the columns that many rows lack."
        )
    if job.schema.people and size.people < _FEW_PEOPLE:
        yield f"With only {size.people} people, the intervals may be too narrow."
    events = min(job.schema.counts, default=size.events or 0)
    if job.model.classes == 2 and size.events is not None:
        events = min(size.events, size.rows - size.events)
    if 0 < events < _EVENTS_PER_TERM * terms:
        yield (
            f"There are only {count(events, 'event')} for {count(terms, 'term')}, so estimates "
            "may be too large and intervals off. Use fewer terms."
        )
    if effects.strategy == "study" and job.model.classes and size.rows < _ROWS_PER_SITE * sites:
        yield (
            f"The sites have under {_ROWS_PER_SITE} rows each, so an intercept for each biases "
            "odds ratios away from 1. Use `fedkin run strategy=mixed mixed.slopes=none`."
        )


def on_no_rows(missing: Mapping[str, Mapping[str, int]]) -> str:
    return (
        "no site has a row with a value in every column. "
        f"{_missing(missing)} Leave out the columns that most rows lack."
    )


def on_separated(lines: list[Line]) -> str:
    columns = [*dict.fromkeys(x.term.column for x in lines if x.term.column)]
    return (
        f"There is no finite estimate for {_names(lines)}: some rows are separated, as "
        "when a level has no event. Merge such levels with data.recode, or leave "
        f"{listing(columns, 4) or 'the column'} out. If it is the reference level, name another in "
        "data.reference."
    )


def on_undetermined(lines: list[Line], stratified: bool) -> str:
    constant = ", or is constant within each site" if stratified else ""
    return (
        f"The rows do not determine {_names(lines)}: a column follows from others{constant}. "
        "Run again without such a column."
    )


def on_few_sites(lines: list[Line], sites: int) -> str:
    return (
        f"The interval for {_names(lines)} is wide because it differs between sites, and is "
        f"estimated from only {sites}. It is for sites like these in general. For the effect at "
        "these very sites, run `fedkin study`."
    )


def methods(job: Job, effects: Effects, sites: int) -> str:
    """Return a paragraph that states a study's methods."""
    schema, data, size = job.schema, job.settings.data, effects.basis[""]
    target, family = schema.target, job.model.family
    own = "an intercept" if family.has_intercept else "a baseline hazard"
    said = [
        f"We analysed {target.name} by {_MODELS[family.name]} with {own} for each of the {sites} "
        f"sites and common effects of {', '.join(x.name for x in schema.features)}.",
        "Individual records stayed at their sites, which exchanged sums of derivatives. That gives "
        "the same estimates as an analysis of the pooled records.",
    ]
    if data.where:
        said.append(f"Records were eligible if {data.where}.")
    said.append(f"We used the {size.rows} of {size.eligible} records that had no missing value.")
    if effects.event:
        said.append(f"The event was {target.name} = {effects.event}.")
    if data.transform:
        said.append(f"The outcome was transformed by {data.transform}.")
    if isinstance(target, Counts) and target.exposure:
        said.append(f"The log of {target.exposure} was an offset.")
    if isinstance(target, Survival):
        said.append(f"Records were at risk from {target.entry or 'time 0'} until {target.time}.")
    if data.weight:
        said.append(f"Records were weighted by {data.weight}.")
    said += [
        f"{x.term} was a natural cubic spline with knots at {', '.join(map(spell, x.knots))}."
        for x in effects.splines
    ]
    errors = (
        "robust standard errors"
        if schema.weight or family.robust
        else "model-based standard errors"
    )
    if schema.people:
        errors = f"standard errors clustered by {data.person}"
    said.append(f"Wald tests and 95% confidence intervals used {errors}.")
    if isinstance(target, Survival):
        said.append(
            "Proportional hazards were checked by the score test for an interaction of each term "
            "with time (Grambsch and Therneau)."
        )
    if effects.forests:
        said.append(
            "To assess heterogeneity, each site also fitted the model alone. We combined these "
            "estimates in a random-effects meta-analysis by restricted maximum likelihood, with I² "
            "and a 95% prediction interval based on Student's t."
        )
    return " ".join([*said, f"The analysis used fedkin {project()['version']}."])


def _missing(missing: Mapping[str, Mapping[str, int]]) -> str:
    """Say how many rows lack each column, the costliest first, and at which sites."""
    said = []
    for name, rows in sorted(missing.items(), key=lambda item: -item[1][""])[:8]:
        each = ", ".join(f"{cells} at {site!r}" for site, cells in rows.items() if site)
        said.append(f"{name!r} in {rows['']}" + (f" ({each})" if 1 < len(rows) <= 9 else ""))
    return f"Missing: {'; '.join(said)}." if said else ""


def _names(lines: list[Line]) -> str:
    return listing(dict.fromkeys(line.term.name for line in lines), 4)

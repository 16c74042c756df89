"""What a reader must be told beside the table, and why a run may have none."""

from collections.abc import Iterator, Mapping

from base.errors import count, listing
from data.schema.features import Category
from data.schema.targets import Classes
from strategies.effects.table import Line, SampleSize
from strategies.engine import Job

#: With fewer people, or fewer events for each term, large-sample intervals fail. Rules of thumb.
_FEW_PEOPLE, _EVENTS_PER_TERM = 50, 5


def on_method(
    job: Job, lines: list[Line], size: SampleSize, sites: int, events: int
) -> Iterator[str]:
    target, split = job.schema.target, job.schema.split
    people = f" of {size.people} people" if split.person else ", each taken as one person,"
    had = f", with {count(events, 'event')}" if job.schema.events else ""
    yield f"The effects rest on {count(size.rows, 'row')}{people} at {count(sites, 'site')}{had}."
    if split.column:
        yield f"Any rows that {split.column!r} marks as test rows are left out."
    elif split.test or split.held_out:
        yield "Test rows are left out. With data.test=0 the effects rest on all rows."
    if isinstance(target, Classes):
        first, *others = target.labels
        yield f"Odds are those of {listing(others)} against {first!r} in {target.name!r}."
    if levels := {x.term.column: x.term.reference for x in lines if x.term.reference}:
        said = ", ".join(f"{column}={level}" for column, level in levels.items())
        yield f"Reference levels: {said}. data.reference sets others."


def on_rows(
    job: Job, terms: int, size: SampleSize, events: int, missing: Mapping[str, int]
) -> Iterator[str]:
    numbers = [x.name for x in job.schema.features if not isinstance(x, Category)]
    if filled := [f"{missing[name]} of {name!r}" for name in numbers if missing[name]]:
        yield (
            f"Missing numbers count as their column's mean: {', '.join(filled[:8])}. The intervals "
            "do not allow for that. For an analysis of complete rows, remove the others."
        )
    if job.schema.people and size.people < _FEW_PEOPLE:
        yield f"With only {size.people} people, the intervals may be too narrow."
    events = min(job.schema.counts, default=events)
    if 0 < events < _EVENTS_PER_TERM * terms:
        yield (
            f"There are only {count(events, 'event')} for {count(terms, 'term')}, so estimates "
            "may be too large and intervals off. Name fewer columns in data.features."
        )


def on_separated(lines: list[Line]) -> str:
    columns = [*dict.fromkeys(x.term.column for x in lines if x.term.column)]
    return (
        f"{_names(lines)} has no finite estimate, and so no interval: some rows are separated, as "
        "when a level has no event. Merge such levels, or run again with "
        f"data.ignore={columns[-1] if columns else 'COLUMN'}. If it is the reference level, name "
        "another in data.reference."
    )


def on_undetermined(job: Job, lines: list[Line]) -> str:
    stratified = "" if job.model.family.has_intercept else ", or is constant within each site"
    return (
        f"The rows do not determine {_names(lines)}: a column follows from others{stratified}. "
        "Run again with such a column in data.ignore."
    )


def on_few_sites(lines: list[Line]) -> str:
    return (
        f"The common interval for {_names(lines)} is wide because it is estimated from few sites. "
        "It is for sites like these in general. For the effect at these very sites, run "
        "strategy=pooled."
    )


def _names(lines: list[Line]) -> str:
    return listing(dict.fromkeys(line.term.name for line in lines), 4)

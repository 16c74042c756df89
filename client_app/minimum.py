"""A node's minimum: a value that fewer people hold is blanked before any summary or fit.

No row is ever left out, and no outcome blanked: that would bias the fit. A site takes part whole,
or declines. People are counted among the fitted rows, and without `data.person` each row is one.
Test rows stay as they are, so that their scores are those of `predict`. A step that groups rows
itself, as into clusters, reads `Site.least_rows`.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from base.arrays import Array
from base.errors import FedkinError, at_site
from client_app.owner import Owner
from data.schema.encoding import Schema
from data.schema.moments import Moments
from data.schema.people import head_count, holders, people_in
from data.schema.products import Product
from data.schema.splits import Use
from data.schema.summaries import ArraySummary, Summary, TargetSummary
from data.settings import DataSettings
from data.sites import Site
from data.tables.cells import TEXT
from data.tables.labels import PLAIN_SIDES, declared_order, loose_key
from data.tables.table import Table
from strategies.engine import Given, Job, Part, step
from strategies.engine.steps import Step
from strategies.settings import Settings
from strategies.shared.column_survey import (
    labelled,
    summarise,
    surveys_of,
    value_holders,
    values_of,
)


def least(owner: Owner, settings: Settings) -> int:
    """Return the minimum in a run, which may raise the owner's."""
    return max(owner.least, settings.federation.min_rows)


def refusal(table: Table, data: DataSettings, least: int) -> str:
    """Say why a site takes no part at all, if it does not."""
    person = data.person if data.person in table.columns else ""
    if least == 1 or not 0 < head_count(people_in(table, person)) < least:
        return ""
    return f"it has fewer than {least} {'people' if person else 'rows'}, its node's minimum"


def shortfall(table: Table, data: DataSettings, supervised: bool, least: int) -> str:
    """Say why these rows to fit are too few, if they are. None at all give nothing away."""
    person = data.person if data.person in table.columns else ""
    people, unit = people_in(table, person), "people" if person else "rows"
    has_labels = supervised and data.target_column in table.columns
    known = labelled(table, data) if has_labels else np.zeros(len(table), bool)
    for kind, some in ((unit, people), (f"labelled {unit}", people[known])):
        if 0 < head_count(some) < least:
            return too_few(least, kind)
    return ""


def exclusions(table: Table, least: int) -> dict[str, int]:
    """Return the rows that each condition of `data.where` took out, but for small counts."""
    return {str(at): rows for at, rows in enumerate(table.excluded) if not 0 < rows < least}


def too_few(least: int, kind: str) -> str:
    return f"it has fewer than {least} {kind} to fit, its node's minimum"


def admitted(site: Site, settings: Settings) -> Site:
    """Return the site as a step may see it. Before the agreement, `guarded` does the masking."""
    if site.least == 1:
        return site
    with at_site(site.name):
        return site.remember("admitted", lambda: _masked(site, settings))


def guarded(asked: Step, least: int) -> Step:
    """Return the step to run for the one that is asked. The survey gets one that masks."""
    return _survey if asked is summarise and least > 1 else asked


def _masked(site: Site, settings: Settings) -> Site:
    """Return the site without its rare values, or refuse if it has too few people."""
    schema, least, fitted, data = site.schema, site.least, _fitted(site), settings.data
    agreed, supervised = schema != Schema(split=schema.split), schema.target.task != "clustering"
    lacking = shortfall(site.table.take(fitted), data, supervised, least) if agreed else ""
    if why := refusal(site.table, data, least) or lacking:
        raise FedkinError(f"{why}. Add rows, or ask its owner to lower min-rows.")
    if settings.privacy.secure and schema.split.complete:
        # Masking would change the effects, and a level is in the schema only if it is common at
        # some site. Its sums are then not those of a few people.
        return site
    kinds = {column.name: column.kind for column in schema.columns}
    table, _ = mask_columns(site.table.renamed(kinds), kinds, fitted, site.people, least)
    masked = Site(site.name, table, schema, least)
    if not settings.privacy.secure and any(isinstance(x, Product) for x in schema.features):
        _refuse_small_cells(masked)
    return masked


def _refuse_small_cells(site: Site) -> None:
    """Refuse a formula's input that few people have, since its sums would be their rows.

    Blanking it, as a rare level is blanked, would change what the other inputs mean.
    """
    fitted = site.marked(Use.TRAIN, Use.VALIDATION)
    table = site.schema.prepared(site.table.take(fitted), site.name)
    for term in (x for x in site.schema.features if isinstance(x, Product)):
        if any(
            0 < head_count(site.people[fitted][x != 0]) < site.least for x in term.unscaled(table).T
        ):
            raise FedkinError(
                f"a cell of {term.name!r} has fewer than {site.least} people, its node's "
                "minimum. Set privacy.sums=secure, merge levels, or take it out of data.formula."
            )


@step
def _survey(job: Job, site: Site, given: Given) -> Part:
    """Answer the column survey under the node's minimum, or decline."""
    kinds, fitted, least, data = given["kinds"], _fitted(site), site.least, job.settings.data
    table, masked = mask_columns(site.table.renamed(kinds), kinds, fitted, site.people, least)
    if why := shortfall(table.take(fitted), data, given["task"] != "clustering", least):
        return Part(note={"declined": why})
    (survey,) = surveys_of(job, [Site(site.name, table, site.schema)], given)
    survey.masked = tuple(masked)
    if table.excluded and not job.settings.privacy.secure:
        survey.excluded = exclusions(table, least)
    if survey.target.labels:
        rows = values_of(table.take(fitted), data.target_column, "category")
        _withhold_classes(survey.target, value_holders(rows, site.people[fitted]), least)
    for summary in survey.target, *survey.columns.values():
        _mask_moments(summary, site.least_rows)
    return Part(note=survey.as_note())


def _fitted(site: Site) -> Array:
    return np.asarray(site.schema.split.uses(site.name, site.table) != Use.TEST)


def mask_columns(
    table: Table, kinds: Mapping[str, str], fitted: Array, people: Array, least: int
) -> tuple[Table, list[str]]:
    """Return the table without its rare values, and the columns that had some."""
    changed = []
    for name, kind in kinds.items():
        if least > 1 and name in table.columns and kind in _MASKS:
            before, table = table, _MASKS[kind](table, name, fitted, people, least)
            if table is not before:
                changed.append(name)
    return table, changed


def _withhold_classes(target: TargetSummary, holders: Counter[str], least: int) -> None:
    """Take out the names of rare classes. Their rows are fitted if another site names the class."""
    rare = {
        x for x in target.labels or () if holders[x] < least and loose_key(x) not in PLAIN_SIDES
    }
    target.labels = tuple(x for x in target.labels or () if x not in rare)
    if target.order:
        target.order = declared_order(target.labels, target.order)
    if withheld := sum(target.counts.pop(label, 0) for label in rare):
        target.withheld = withheld


def _mask_moments(summary: Summary, least: int) -> None:
    """Empty the moments of too few rows, as a small training share can leave."""
    empty = Moments(0, 0.0, 0.0)
    for name, value in summary:
        if isinstance(value, Moments) and value.rows < least:
            setattr(summary, name, empty)
    if isinstance(summary, ArraySummary) and summary.moments:
        summary.moments = [x if x.rows >= least else empty for x in summary.moments]


def _mask_levels(table: Table, name: str, fitted: Array, people: Array, least: int) -> Table:
    """Blank the levels that too few people hold."""
    cells, rare = table[name], np.zeros(len(table), bool)
    rare[fitted] = holders(cells[fitted], people[fitted]) < least
    return _blanked(table, name, rare & (cells != ""))


def _mask_numbers(table: Table, name: str, fitted: Array, people: Array, least: int) -> Table:
    """Blank a nearly empty column, whose mean would give its few values away."""
    values, others = table.parsed(name)
    filled = fitted & (~np.isnan(values) | others)
    return _blanked(table, name, filled) if head_count(people[filled]) < least else table


def _mask_words(table: Table, name: str, fitted: Array, people: Array, least: int) -> Table:
    """Take the words that too few people use out of the text."""
    documents = values_of(table.take(fitted), name, "text")
    counts = value_holders(documents, people[fitted])
    if min(counts.values(), default=least) >= least:
        return table
    cells = table[name].copy()
    cells[fitted] = [" ".join(x for x in document if counts[x] >= least) for document in documents]
    return replace(table, columns=table.columns | {name: cells})


def _blanked(table: Table, name: str, rows: Array) -> Table:
    if not rows.any():
        return table
    cells = table.columns[name].copy()
    cells[rows] = "" if cells.dtype == TEXT else np.nan
    return replace(table, columns=table.columns | {name: cells})


_MASKS = {"category": _mask_levels, "text": _mask_words}
_MASKS |= dict.fromkeys(("date", "number"), _mask_numbers)

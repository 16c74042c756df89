"""A node's minimum: no reply that the server can read may rest on fewer people.

Where a site's own summaries would, it says so at the roll call, and the run goes on under secure
sums. Nothing is then masked unless it is rare at all sites together. Other methods need the site's
own replies. For those it sends no summaries, masks rare inputs and keeps small groups out of the
folds. It never changes an outcome, or a row of the effects: it takes part whole, or sits out.

People are counted among the fitted rows, and without `data.person` each row is one. Test rows stay
as they are, so that their scores are those of `predict`. A step that groups rows itself, as into
clusters, reads `Site.least_rows`.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from base.arrays import Array
from base.errors import FedkinError, at_site
from client_app.disclosure import USUAL, Disclosure, groups_in, is_small
from client_app.owner import Owner
from data.schema.encoding import Schema
from data.schema.people import head_count, holders, people_in
from data.schema.products import Product
from data.schema.splits import MOVED, Use, moved
from data.schema.summaries import TargetSummary
from data.settings import DataSettings
from data.sites import Site
from data.tables.cells import TEXT
from data.tables.labels import PLAIN_SIDES, declared_order, loose_key
from data.tables.table import Table
from strategies.engine import Given, Job, Part, step
from strategies.engine.steps import Step
from strategies.privacy.summed.counting import buckets, for_the_survey, is_blank, unused
from strategies.settings import Settings
from strategies.shared.column_survey import summarise, surveys_of, value_holders, values_of


def least(owner: Owner, settings: Settings) -> int:
    """Return the minimum in a run, which may raise the owner's."""
    return max(owner.least, settings.federation.min_rows)


def rows_per_input(owner: Owner, settings: Settings) -> int:
    return owner.rows_per_input if owner.site else settings.federation.rows_per_input


def refusal(table: Table, data: DataSettings, least: int) -> str:
    """Say why a site sends nothing of its own, not even a description of its file, if so."""
    person = data.person if data.person in table.columns else ""
    if least == 1 or not is_small(people_in(table, person), least):
        return ""
    return f"it has fewer than {least} {'people' if person else 'rows'}"


def exclusions(table: Table, least: int) -> dict[str, int]:
    """Return the rows that each condition of `data.where` took out, but for small counts."""
    return {str(at): rows for at, rows in enumerate(table.excluded) if not 0 < rows < least}


def admitted(site: Site, settings: Settings) -> Site:
    """Return the site as a step may see it. Before the agreement, `guarded` does the masking."""
    if site.least == 1 or site.schema == Schema(split=site.schema.split):
        return site
    with at_site(site.name):
        return site.remember("admitted", lambda: _admitted(site, settings))


def admit_summaries(site: Site, settings: Settings) -> None:
    """Refuse to send the site's own Hessians or histograms if they would show too much."""

    def why() -> str:
        table = site.schema.prepared(site.table, site.name)
        inputs = {x.name: x.unscaled(table) for x in site.schema.features if isinstance(x, Product)}
        return _disclosure(site, settings).of_summaries({}, inputs)

    if site.least > 1 and (found := site.remember("disclosed", why)):
        raise FedkinError(
            f"{site.name!r} sends no summaries of its own, because {found}. Set "
            "privacy.sums=secure; or summaries=false, and neither gtv.solver=newton nor "
            "gtv.graph=kl."
        )


def admit_rules(site: Site) -> None:
    """Refuse histograms, and Hessians with rules, unless the owner has accepted what they show."""
    if site.least > 1 and site.rows_per_input:
        raise FedkinError(
            f"{site.name!r} sends nothing about rules, since two of them can differ in one row. "
            "Set model.name=linear, or have its owner set rows-per-input = 0."
        )


def guarded(asked: Step, least: int) -> Step:
    """Return the step to run for the one that is asked. The survey gets one that masks."""
    return _survey if asked is summarise and least > 1 else asked


def _disclosure(site: Site, settings: Settings) -> Disclosure:
    schema = site.schema
    usual = schema.model_copy(update={"split": schema.split.model_copy(update={"fold": None})})
    kinds = {column.name: column.kind for column in schema.columns}
    return Disclosure(site.under(usual), kinds, schema.target.task, settings)


def _admitted(site: Site, settings: Settings) -> Site:
    kinds, task = {x.name: x.kind for x in site.schema.columns}, site.schema.target.task
    if settings.privacy.secure:  # the schema has only what is common at all sites together
        site = _masked(site, {k: x for k, x in kinds.items() if x == "text"})[0]
        return replace(site, hidden=site.schema.tested >= site.least)
    if settings.strategy != "describe" and (why := _disclosure(site, settings).of_any_reply()):
        raise FedkinError(
            f"{why}. Give it a model with `fedkin personalise`, which sends nothing, or add rows."
        )
    if site.schema.split.complete:  # masking would change the effects
        admit_summaries(site, settings)
    else:
        site = _with_large_folds(_masked(site, kinds)[0], kinds, task, settings)
    if any(isinstance(x, Product) for x in site.schema.features):
        _refuse_small_cells(site)
    return site


def _refuse_small_cells(site: Site) -> None:
    """Refuse a formula's cell or input that few people have, whatever the roll call found."""
    fitted = site.marked(Use.TRAIN, Use.VALIDATION)
    table, people = site.schema.prepared(site.table.take(fitted), site.name), site.people[fitted]
    for term in (x for x in site.schema.features if isinstance(x, Product)):
        inputs = term.unscaled(table).T
        groups = [term.cells(table), *(groups_in(x, False) for x in inputs if len(x))]
        small = any((holders(x, people) < site.least).any() for x in groups)
        if small or any(is_small(people[x != 0], site.least) for x in inputs):
            raise FedkinError(
                f"a cell of {term.name!r} has fewer than {site.least} people, its node's "
                "minimum. Set privacy.sums=secure, merge levels, or take it out of data.formula."
            )


@step
def _survey(job: Job, site: Site, given: Given) -> Part:
    """Answer the column survey under the node's minimum, or decline."""
    kinds, task, settings = given["kinds"], given["task"], job.settings
    target, secure = settings.data.target_column, settings.privacy.secure
    if secure:
        site = _with_table(site, for_the_survey(job, site, given))
        site, masked = _masked_as_a_total(site, given)
    else:
        why = Disclosure(site, kinds, task, settings).of_any_reply()
        if why and settings.strategy != "describe":
            return Part(note={"declined": why})
        site, masked = _masked(site, kinds)
        site = _with_large_folds(site, kinds, task, settings)
    (survey,) = surveys_of(job, [site], given)
    survey.masked = tuple(masked)
    if site.table.excluded and not secure:
        survey.excluded = exclusions(site.table, site.least)
    if survey.target.labels:
        fitted, labels = _fitted(site), np.array(survey.target.labels)
        rows = values_of(site.table.take(fitted), target, "category")
        common = {k for k, x in value_holders(rows, site.people[fitted]).items() if x >= site.least}
        if secure:
            common.update(labels[given["common"][-1][buckets(labels)] > 0].tolist())
        _withhold_classes(survey.target, common)
    return Part(note=survey.as_note())


def _fitted(site: Site) -> Array:
    split = site.schema.split.model_copy(update={"fold": None})
    return np.asarray(split.uses(site.name, site.table) != Use.TEST)


def _with_table(site: Site, table: Table) -> Site:
    return replace(site, table=table, _cache={})


def _masked(site: Site, kinds: Mapping[str, str]) -> tuple[Site, list[str]]:
    """Return the site without its rare values, and the columns that had some."""
    table, fitted = site.table.renamed(kinds), _fitted(site)
    table, changed = mask_columns(table, kinds, fitted, site.people, site.least)
    return _with_table(site, table), changed


def _masked_as_a_total(site: Site, given: Given) -> tuple[Site, list[str]]:
    """Mask what the server has found to be rare at all sites together, for a secure survey."""
    kinds, levels, filled = given["kinds"], given["common"], given["filled"]
    site, masked = _masked(site, {k: x for k, x in kinds.items() if x == "text"})
    table, fitted, tables = site.table.renamed(kinds), _fitted(site), iter(levels)
    for (name, kind), enough in zip(kinds.items(), filled, strict=True):
        common = next(tables) > 0 if kind == "category" else None
        if name not in table.columns or kind not in _MASKS or kind == "text":
            continue
        rare = fitted & ~is_blank(table.columns[name])
        if common is None:
            rare &= not enough
        else:
            cells = table[name][fitted]
            rare[fitted] &= ~common[buckets(cells)] & (
                holders(cells, site.people[fitted]) < site.least
            )
        if rare.any():
            table, masked = _replaced(table, name, rare), [*masked, name]
    return _with_table(site, table), masked


def _with_large_folds(site: Site, kinds: Mapping[str, str], task: str, settings: Settings) -> Site:
    """Move held-out rows to the training rows, until neither part has a small group.

    A small class moves the whole part, since one without its events would mislead a search.
    A few rows without a target are set aside, or they would be the survey less a gradient's rows.
    """
    split, people, least = site.schema.split, site.people, site.least
    table = replace(site.table, columns={k: x for k, x in site.table.columns.items() if k != MOVED})
    found = Disclosure(_with_table(site, table), kinds, task, settings)
    uses, known = split.uses(site.name, table), np.ones(len(table), bool)
    if task != "clustering" and settings.strategy != "describe":
        known = ~unused(table, {}, settings.data, False)
    fitted = _fitted(site)
    if is_small(people[fitted & ~known], least):
        table = moved(table, ~known, Use.TEST)
    both = known & fitted
    held = before = both & (uses != Use.TRAIN)

    def in_small_groups(codes: Array) -> Array:
        small = [codes[x][holders(codes[x], people[x]) < least] for x in (held, both & ~held)]
        return np.asarray(held & np.isin(codes, np.concatenate(small)))

    while held.any():
        if any(in_small_groups(x).any() for x in (0 * people, *found.outcome.values())):
            held = ~both & held
        moving = np.any([~both & held, *map(in_small_groups, found.columns.values())], axis=0)
        if not moving.any():
            break
        held = held & ~np.isin(people, people[moving])
    return _with_table(site, moved(table, before & ~held, Use.TRAIN))


def mask_columns(
    table: Table, kinds: Mapping[str, str], fitted: Array, people: Array, least: int
) -> tuple[Table, list[str]]:
    """Return the table without its rare values, and the columns that had some."""
    changed = []
    for name, kind in kinds.items():
        if least > 1 and fitted.any() and name in table.columns and kind in _MASKS:
            before, table = table, _MASKS[kind](table, name, fitted, people, least)
            if table is not before:
                changed.append(name)
    return table, changed


def _withhold_classes(target: TargetSummary, common: set[str]) -> None:
    """Take out the names of rare classes."""
    rare = {x for x in target.labels or () if x not in common and loose_key(x) not in PLAIN_SIDES}
    target.labels = tuple(x for x in target.labels or () if x not in rare)
    if target.order:
        target.order = declared_order(target.labels, target.order)
    if withheld := sum(target.counts.pop(label, 0) for label in rare):
        target.withheld = withheld


def _mask_levels(table: Table, name: str, fitted: Array, people: Array, least: int) -> Table:
    """Blank the levels that too few people hold.

    If the blanks are then few too, they would be the total less the other levels. So they count as
    the commonest level.
    """
    cells, rare = table.columns[name], np.zeros(len(table), bool)
    rare[fitted] = holders(cells[fitted], people[fitted]) < least
    blank = fitted & (rare | is_blank(cells))
    if is_small(people[blank], least) and (common := fitted & ~blank).any():
        return _replaced(table, name, blank, cells[common])
    return _replaced(table, name, rare & ~is_blank(cells))


def _mask_numbers(table: Table, name: str, fitted: Array, people: Array, least: int) -> Table:
    """Blank a nearly empty column, and make a nearly constant one constant."""
    cells, odd = table.columns[name], np.zeros(len(table), bool)
    filled = fitted & ~is_blank(cells)
    if head_count(people[filled]) < least:
        return _replaced(table, name, filled)
    odd[filled] = groups_in(cells[filled], False) != USUAL
    return _replaced(table, name, odd & is_small(people[odd], least), cells[filled & ~odd])


def _mask_words(table: Table, name: str, fitted: Array, people: Array, least: int) -> Table:
    """Take the words that too few people use out of the text."""
    documents = values_of(table.take(fitted), name, "text")
    counts = value_holders(documents, people[fitted])
    if min(counts.values(), default=least) >= least:
        return table
    cells = table[name].copy()
    cells[fitted] = [" ".join(x for x in document if counts[x] >= least) for document in documents]
    return replace(table, columns=table.columns | {name: cells})


def _replaced(table: Table, name: str, rows: Array, among: Array | None = None) -> Table:
    """Give these rows the commonest value `among` some, or else none."""
    if not rows.any():
        return table
    cells = table.columns[name].copy()
    commonest = Counter([] if among is None else among.tolist()).most_common(1)
    cells[rows] = commonest[0][0] if commonest else "" if cells.dtype == TEXT else np.nan
    return replace(table, columns=table.columns | {name: cells})


_MASKS = {"category": _mask_levels, "text": _mask_words}
_MASKS |= dict.fromkeys(("date", "number"), _mask_numbers)

"""A node's minimum of rows: what fewer rows hold is blanked before any summary or fit.

Rows are counted among those that are fitted. Test rows stay as they are, so that their scores are
those of `predict`. A step that groups rows itself, as into clusters, reads `Site.least`.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from base.arrays import Array, Json
from base.errors import FedkinError, at_site
from data.schema.encoding import Schema
from data.schema.moments import Moments
from data.schema.splits import Use
from data.schema.targets import Classes, Clusters
from data.schema.words import words
from data.sites import Site
from data.tables.cells import TEXT
from data.tables.table import Table
from strategies.engine import Given, Job, Part, step
from strategies.engine.steps import Step
from strategies.shared.column_survey import summarise


def refusal(table: Table, least: int) -> str:
    """Say why a site takes no part at all, if it does not."""
    return f"it has fewer than {least} rows, its node's minimum" if 0 < len(table) < least else ""


def shortfall(table: Table, target: str, least: int) -> str:
    """Say why these rows to fit are too few, if they are. None at all give nothing away."""
    labelled = int((table[target] != "").sum()) if target in table.columns else 0
    for kind, rows in (("rows", len(table)), ("labelled rows", labelled)):
        if 0 < rows < least:
            return f"it has fewer than {least} {kind} to fit, its node's minimum"
    return ""


def admitted(site: Site) -> Site:
    """Return the site as a step may see it. Before the agreement, `guarded` does the masking."""
    if site.least == 1:
        return site
    with at_site(site.name):
        return site.remember("admitted", lambda: _masked(site))


def guarded(asked: Step, least: int) -> Step:
    """The survey comes before any schema, and so needs rules of its own."""
    return _survey if asked is summarise and least > 1 else asked


def _masked(site: Site) -> Site:
    schema, least, target = site.schema, site.least, site.schema.target
    fitted, agreed = _fitted(site), schema != Schema(split=schema.split)
    labels = "" if isinstance(target, Clusters) else target.name
    too_few = shortfall(site.table.take(fitted), labels, least) if agreed else ""
    if why := refusal(site.table, least) or too_few:
        raise FedkinError(f"{why}. Add rows, or ask its owner to lower min-rows.")
    kinds = {feature.name: feature.kind for feature in schema.features}
    table, _ = mask_columns(site.table.renamed(kinds), kinds, fitted, least)
    if isinstance(target, Classes):
        table = _blanked(table, target.name, _rare(target.encode(table), fitted, least))
    return Site(site.name, table, schema, least)


@step
def _survey(job: Job, site: Site, given: Given) -> Part:
    kinds, fitted, least = given["kinds"], _fitted(site), site.least
    table, masked = mask_columns(site.table.renamed(kinds), kinds, fitted, least)
    target = job.settings.data.target_column if given["task"] != "clustering" else ""
    if why := shortfall(table.take(fitted), target, least):
        return Part(note={"declined": why})
    (part,) = summarise.function(job, [Site(site.name, table, site.schema)], given, {})
    if target:
        part.note["target"], rare = _mask_classes(part.note["target"], table[target][fitted], least)
        masked += [target] * rare
    return Part(note=_mask_moments(part.note | {"masked": masked}, least))


def _fitted(site: Site) -> Array:
    return np.asarray(site.schema.split.uses(site.name, site.table) != Use.TEST)


def mask_columns(
    table: Table, kinds: Mapping[str, str], fitted: Array, least: int
) -> tuple[Table, list[str]]:
    """Return the table without its rare values, and the columns that had some."""
    changed = []
    for name, kind in kinds.items():
        if least > 1 and name in table.columns and kind in _MASKS:
            before, table = table, _MASKS[kind](table, name, fitted, least)
            changed += [name] * (table is not before)
    return table, changed


def _mask_classes(summary: Json, cells: Array, least: int) -> tuple[Json, bool]:
    """Take the rare labels out of a target's summary, and say whether a fit will lose rows."""
    if "labels" not in summary:
        return summary, False
    counts = Counter(cells.tolist())
    labels = [label for label in summary["labels"] if counts[label] >= least]
    if "moments" in summary and 2 * sum(counts[label] for label in labels) < summary["rows"]:
        # Whole numbers that seldom repeat are a quantity.
        return {
            key: value for key, value in summary.items() if key not in ("labels", "counts")
        }, False
    rare = labels != summary["labels"]
    if "positives" in summary:
        sides = summary["positives"], summary["rows"] - summary["positives"]
        rare = any(0 < rows < least for rows in sides)
    if "counts" in summary:
        summary = summary | {"counts": [counts[label] for label in labels]}
    return summary | {"labels": labels}, rare


def _mask_moments(note: Any, least: int) -> Any:
    """Empty the moments of too few rows, as a small training share can leave."""
    if isinstance(note, Moments):
        return note if note.rows >= least else Moments(0, 0.0, 0.0)
    if isinstance(note, list):
        return [_mask_moments(item, least) for item in note]
    if isinstance(note, dict):
        return {key: _mask_moments(item, least) for key, item in note.items()}
    return note


def _rare(values: Array, fitted: Array, least: int) -> Array:
    _, position, counts = np.unique(values[fitted], return_inverse=True, return_counts=True)
    rare = np.zeros(len(values), bool)
    rare[fitted] = counts[position] < least
    return rare


def _mask_levels(table: Table, name: str, fitted: Array, least: int) -> Table:
    cells = table[name]
    return _blanked(table, name, _rare(cells, fitted, least) & (cells != ""))


def _mask_numbers(table: Table, name: str, fitted: Array, least: int) -> Table:
    """The mean of a nearly empty column is one row's value."""
    values, others = table.parsed(name)
    filled = fitted & (~np.isnan(values) | others)
    return _blanked(table, name, filled) if filled.sum() < least else table


def _mask_words(table: Table, name: str, fitted: Array, least: int) -> Table:
    documents = [words(cell) for cell in table[name][fitted].tolist()]
    counts = Counter(word for document in documents for word in set(document))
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

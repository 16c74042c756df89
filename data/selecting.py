"""Choosing the rows of a site that a run is about: `data.frequency` and `data.where`."""

import ast
from dataclasses import replace
from functools import lru_cache

import numpy as np

from base.errors import FedkinError
from data.expressions import SITE, Expression, expression_of, syntax_tree
from data.tables.cells import TEXT
from data.tables.labels import loose_key
from data.tables.limits import MOST_CELLS
from data.tables.table import Table


@lru_cache(maxsize=8)
def criteria(where: str) -> dict[str, Expression]:
    """Return the conditions that `and` joins in `data.where`, in order, by their text."""
    if not where:
        return {}
    try:
        tree = syntax_tree(where)
        parts = [tree]
        if isinstance(tree, ast.BoolOp) and isinstance(tree.op, ast.And):
            parts = tree.values
        return {ast.unparse(part): expression_of(part) for part in parts}
    except (FedkinError, OverflowError, RecursionError, ValueError) as error:
        raise FedkinError(f"In data.where, {error}") from None


def columns_in(where: str) -> list[str]:
    return [name for condition in criteria(where).values() for name in condition.columns()]


def compared_texts(where: str) -> dict[str, list[str]]:
    """Return the texts that each column is tested for, by ==, != or `in`."""
    texts: dict[str, list[str]] = {}
    for part in (part for condition in criteria(where).values() for part in condition.parts()):
        match part.operation, sorted(part.arguments, key=lambda x: x.operation):
            case "Eq", [cells, Expression(operation="constant", value=str(text))] if cells.column:
                texts.setdefault(cells.column, []).append(text)
    return texts


def is_site(name: str, site_column: str) -> bool:
    """Say whether a name can stand for the rows' site."""
    return loose_key(name) in (SITE, loose_key(site_column))


def selected(table: Table, site: str, where: str, frequency: str, site_column: str) -> Table:
    """Return a row for each person whom a cleaned table counts, and who meets the criteria.

    A row is excluded if a condition cannot be decided, because a cell is missing.
    """
    if frequency:
        table = _repeated(table, frequency)
    if names := columns_in(where):
        read = {name: cells for name, cells in table.columns.items() if name in names}
        table = replace(table, unselected=replace(table, columns=read))
    for condition in criteria(where).values():
        own = {
            x: np.full(len(table), site, TEXT)
            for x in condition.columns()
            if is_site(x, site_column)
        }
        named = replace(table, columns=own | table.columns) if own else table
        for name in condition.columns():
            remedy = f"In data.where, text needs quotes, as in == {name!r}."
            named.require(name, f"{remedy} If it is a column, add it, even empty.")
        met = condition.on(named)
        if not np.isin(met[~np.isnan(met)], (0, 1)).all():
            raise FedkinError("data.where is not true or false. Write it as in: age >= 18")
        table = replace(table.take(met == 1), excluded=(*table.excluded, int(np.sum(met != 1))))
    return table


def _repeated(table: Table, column: str) -> Table:
    """Repeat each row as often as it counts. Splits, minimums and intervals then go by person."""
    table.require(column, "Correct data.frequency, or add the column.")
    counts = table.numbers(column)
    if (wrong := ~(counts >= 0) | (counts % 1 > 0)).any():
        remedy = "Correct it or, for sampling weights, set data.weight in place of data.frequency."
        table.refuse(column, wrong, f"is not a count of people. {remedy}")
    if counts.sum() * len(table.columns) > MOST_CELLS / 5:
        raise FedkinError(
            f"{column!r} counts more people than fedkin can hold. Give a row to each group, with "
            "its events as data.target and its people as data.exposure."
        )
    return table.take(np.repeat(np.arange(len(table)), counts.astype(int)))

"""The rows of a site that joins a completed run."""

from base.errors import FedkinError, listing
from data.schema.columns import Number
from data.schema.encoding import Schema
from data.schema.events import Counts
from data.schema.splits import Split, Use
from data.schema.targets import Classes, Quantity
from data.sites import Site
from data.tables.table import Table


def as_newcomer(
    name: str, table: Table, schema: Schema, least: int = 1, rows_per_input: int = 0
) -> Site:
    """Split as the run did. If that cannot be done, or leaves nothing to fit, use all rows."""
    target = schema.target
    if not len(table):
        raise FedkinError(f"{table.origin} has no rows. Add some.")
    numbers = [x.name for x in schema.columns if isinstance(x, Number)]
    numbers += schema.outcome_columns[0 if isinstance(target, Counts | Quantity) else 1 :]
    for column in filter(table.columns.__contains__, numbers):
        Number.checked(table, column)
    # Without labels no row is encoded, so the features may be missing too.
    plain = [x.name for x in schema.columns if x.kind not in ("image", "vector")]
    unneeded = [] if target.name in table.columns else [*schema.outcome_columns, *plain]
    site = Site(name, table.with_blanks(unneeded), schema, least, rows_per_input)
    split = schema.split
    needed = {split.column, split.order_by, split.person} - {""}
    if needed - table.columns.keys() or not len(site.fitting):
        whole = Split(seed=split.seed, person=split.person if split.person in table.columns else "")
        site = site.under(schema.model_copy(update={"split": whole}))
    if isinstance(target, Classes):
        fitted = site.schema.split.uses(name, site.table) != Use.TEST
        unknown = fitted & (target.encode(site.table) < 0)
        if unknown.any():
            known = listing(target.labels, 10)
            remedy = "Correct it, or run again with it."
            table.refuse(target.name, unknown, f"is not among the run's classes, {known}. {remedy}")
    return site

"""A spreadsheet's last row of totals, which would be fitted as a wild case."""

import re

import numpy as np

from base.errors import FedkinError
from data.tables.cells import TEXT
from data.tables.table import Table

_LABEL = re.compile(r"(grand )?(totals?|summe|sum|gesamt|average|mean):?", re.IGNORECASE)
#: With no label, so many rows and columns must add up. Rule of thumb.
_ROWS, _COLUMNS = 10, 2


def refuse_totals(table: Table) -> None:
    """Refuse a table whose last row holds the sums or the means of the others.

    A label alone proves nothing, since a knee replacement may be `Total`. A label that other rows
    have too is a level, such as an `Average` grade.
    """
    if len(table) < 3:
        return
    unsound = table.unsound
    plain = {k: x for k, x in table.columns.items() if x.ndim == 1 and k not in unsound}
    texts = [x for x in plain.values() if x.dtype == TEXT]
    labelled = any(_LABEL.fullmatch(x[-1]) and x[-1] not in x[:-1] for x in texts)
    if not labelled and len(table) <= _ROWS:
        return
    hits = []
    for name in (name for name, x in plain.items() if labelled or x.dtype != TEXT):
        values = table.parsed(name)[0]
        above, last = values[:-1][~np.isnan(values[:-1])], values[-1]
        if np.isnan(last) or np.count_nonzero(above) < 2:
            continue
        summed = np.isclose(last, above.sum(), rtol=1e-3, atol=0) and abs(last) > abs(above).max()
        averaged = last not in above and np.isclose(last, above.mean(), rtol=1e-3, atol=0)
        hits.append(summed or (labelled and averaged))
        if not (labelled or summed):
            return
    if sum(hits) >= (1 if labelled else _COLUMNS):
        raise FedkinError(
            f"{table.origin}, line {table.lines[-1]} holds the totals or means of the rows above. "
            "Remove that row."
        )

"""Text in `data.where` that a site's column lacks, as when sites spell a level differently."""

from data.checks.check import Check
from data.selecting import criteria
from data.tables.labels import label_codes
from data.tables.table import Suspicion, Table

UNMATCHED = Check(
    "unmatched",
    "data.where compares {name!r} with text that no row has at {sites}. Check its spelling there.",
)


def unmatched(table: Table, where: str) -> dict[str, Suspicion]:
    """Find the columns that hold none of the texts that they are compared with."""
    texts: dict[str, list[str]] = {}
    for part in (part for condition in criteria(where).values() for part in condition.parts()):
        words = [x.value for x in part.arguments if not x.column and isinstance(x.value, str)]
        for name in (x.column for x in part.arguments if x.column in table.columns):
            texts.setdefault(name, []).extend(words if part.operation == "Eq" else ())
    lacking = (x for x, own in texts.items() if own and (label_codes(table[x], own) < 0).all())
    return dict.fromkeys(lacking, UNMATCHED.found())

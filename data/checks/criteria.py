"""Text in `data.where` that a site's column lacks, as when sites spell a level differently."""

from base.errors import suggestion
from data.checks.check import Check
from data.selecting import compared_texts
from data.tables.cells import tally
from data.tables.labels import finder
from data.tables.table import Suspicion, Table

UNMATCHED = Check(
    "unmatched",
    "data.where compares {name!r} with text that no row has at {sites}. Check its spelling there.",
)


def unmatched(table: Table, where: str, least: int) -> dict[str, Suspicion]:
    """Find the columns that hold none of their texts, or lack one and hold a level that is like it.

    That level must have `least` rows, or the finding would tell of a rare one.
    """
    found = {}
    for name, texts in compared_texts(where).items():
        if name not in table.columns:
            continue
        levels, is_named = tally(table[name]), finder(texts)
        held = {is_named(level) for level in levels}
        lacking = [text for text in texts if is_named(text) not in held]
        others = [x for x, rows in levels.items() if is_named(x) < 0 and rows >= least]
        if lacking == texts or any(suggestion(text, others) for text in lacking):
            found[name] = UNMATCHED.found()
    return found

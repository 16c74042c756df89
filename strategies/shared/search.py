"""The one form in which any method's search explains its choice, for the summary and the report."""

from base.arrays import Json


def evidence(rows: list[Json], best: int | None, chosen: str, reading: str, by: str = "") -> Json:
    """Return details for a `Fit`. Each of `rows` starts with its candidate.

    `chosen` says the choice in words, `reading` how to read the rows, and `by` names the column
    that ranked them, if one did.
    """
    choice = {"text": chosen, "row": best, "by": by or None, "reading": reading}
    return {"evidence": rows, "choice": choice if rows else None}

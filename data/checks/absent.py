"""Columns that some sites lack, or in which they have no value or only one."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from difflib import get_close_matches

from base.errors import FedkinError, listing
from data.checks.missing_codes import as_missing
from data.schema.moments import Moments


def on_absent(
    absent: dict[str, list[str]], kinds: dict[str, str], sites: Sequence[str], task: str
) -> Iterator[str]:
    """Warn of the columns that sites lack, and refuse where that looks like a mistake."""
    holders = {name: [x for x in sites if name not in absent.get(x, ())] for name in kinds}
    for site, lacked in absent.items():
        for name in lacked:
            spare = [x for x in absent.get(holders[name][0], ()) if x not in lacked]
            alike = [x for x in get_close_matches(name, spare, cutoff=0.8) if _same_digits(x, name)]
            needed = alike or kinds[name] in ("image", "vector", "embedding")
            if len(lacked) == len(kinds) or (needed and task != "clustering"):
                question = f" Is its {alike[0]!r} the same?" if alike else ""
                raise FedkinError(
                    f"Site {site!r}: its file has no column {name!r}, unlike "
                    f"{listing(holders[name], 3)}.{question} Add or rename the column, or leave "
                    "it out with data.ignore."
                )
    if absent:
        site, lacked = min(absent.items())
        rule = (
            "Sites share through the columns that they have in common."
            if task == "clustering"
            else "Where a column is absent, its values count as missing."
        )
        yield (
            f"Not every column is at {listing(absent, 4)}: {site!r} has no {listing(lacked, 4)}. "
            f"{rule} If a name is misspelt, correct it."
        )


def on_empty(columns: Mapping[str, Mapping[str, int]]) -> Iterator[str]:
    """Warn of columns without a value at some sites, given each site's number of values."""
    by_sites = defaultdict(list)
    for name, counts in columns.items():
        if empty := tuple(site for site, count in counts.items() if not count):
            by_sites[empty].append(name)
    for sites, names in by_sites.items():
        yield (
            f"No training row of {listing(sites, 4)} has a value in {listing(names, 4)}. "
            "A predictor fills such values in, and effects leave those rows out."
        )


def on_constant(columns: Mapping[str, Mapping[str, Moments]]) -> Iterator[str]:
    """Warn of columns that never vary at a few sites. At many, a column describes the site."""
    by_sites = defaultdict(list)
    for name, moments in columns.items():
        constant = tuple(site for site, x in moments.items() if not x.deviation)
        if 0 < 2 * len(constant) < len(moments):
            by_sites[constant].append(name)
    for sites, names in by_sites.items():
        yield (
            f"{listing(names, 4)} never varies at {listing(sites, 4)}, and is used as it is. "
            f"If that value marks a missing one, say so: {as_missing(names[0], ())}"
        )


def _same_digits(first: str, second: str) -> bool:
    """Say whether two names have the same digits: `dose_1` is not a misspelt `dose_2`."""
    return [*filter(str.isdigit, first)] == [*filter(str.isdigit, second)]

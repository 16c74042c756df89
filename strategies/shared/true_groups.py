"""The sites' true groups, where they are known, and how well a method has found them."""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

from base.errors import listing
from data.sources.partitions import planted_group
from strategies.settings import Settings


def true_group(settings: Settings, site: str) -> str:
    """Return the group that `true-groups` gives a site, or else that was planted, if any."""
    for entry in settings.true_groups:
        if _names(entry, site):
            return entry.rpartition(":")[2]
    return "" if settings.true_groups else planted_group(settings.data.partition, site)


def on_unmatched(settings: Settings, sites: Sequence[str]) -> Iterator[str]:
    """Warn of each entry of `true-groups` that names no site."""
    for entry in settings.true_groups:
        if not any(_names(entry, site) for site in sites):
            yield f"true-groups has {entry!r}, which names no site. They are {listing(sites, 4)}."


def adjusted_rand(settings: Settings, sites: Sequence[str], groups: Sequence[int]) -> float | None:
    """Return the index over the sites whose true group is known. A site in no group is alone."""
    found = (group if group >= 0 else -1 - at for at, group in enumerate(groups))
    pairs = [
        (true, x)
        for site, x in zip(sites, found, strict=True)
        if (true := true_group(settings, site))
    ]
    if not pairs:
        return None
    from sklearn.metrics import adjusted_rand_score

    return float(adjusted_rand_score(*zip(*pairs, strict=True)))


def _names(entry: str, site: str) -> bool:
    pattern = entry.rpartition(":")[0]
    return site == pattern or fnmatchcase(site, pattern)

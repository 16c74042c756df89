"""The sites' true groups, where they are known, and how well a method has found them."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from data.sources.partitions import planted_group
from strategies.settings import Settings


def true_group(settings: Settings, site: str) -> str:
    """Return the group that `true-groups` gives a site, or else that was planted, if any."""
    for entry in settings.true_groups:
        pattern, _, group = entry.rpartition(":")
        if site == pattern or fnmatchcase(site, pattern):
            return group
    return "" if settings.true_groups else planted_group(settings.data.partition, site)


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

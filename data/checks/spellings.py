"""One level, class or site that is written in two ways, and so counts as two."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

import regex

from base.errors import listing
from base.section import as_typed
from data.tables.labels import finder, loose_key

#: The marks that make no level another. `AB-` is not `AB`, nor 1.5 15, but E11.9 is E119.
_PUNCTUATION = regex.compile(
    r"(?:^-|(?<!\pL{4})-$|[%#]|(?<=^\PL*\d)[-.,:/](?=\d))(*SKIP)(*F)|[\pP\s]"
)
_DASH = regex.compile(r"[\p{Pd}\N{MINUS SIGN}]")
#: Among more levels, each site may well have its own.
_FEW_LEVELS = 20


def on_levels(
    name: str, levels: Sequence[str], sites: Mapping[str, Iterable[str]]
) -> Iterator[str]:
    """Give at most one warning about a column's agreed levels, given those that each site has."""
    position = finder(levels)
    present = {site: set(map(position, own)) for site, own in sites.items()}
    holders = Counter(at for own in present.values() for at in own)
    commonest_first = sorted(levels, key=lambda level: (-holders[position(level)], len(level)))
    if groups := _near_duplicates(commonest_first):
        rarest = position(groups[0][-1])
        where = listing((site for site, own in present.items() if rarest in own), 4)
        changes = (f"{name}:{old}={usual}" for usual, *others in groups[:4] for old in others)
        yield (
            f"{name!r} has both {listing(groups[0])}{where and f' (the last at {where})'}, which "
            f"count as different. If they are not, set {as_typed('data.recode', *changes)}"
        )
    elif len(levels) <= _FEW_LEVELS:
        yield from _on_substitutes(name, levels, {k: x for k, x in present.items() if len(x) > 1})


def _on_substitutes(
    name: str, levels: Sequence[str], present: dict[str, set[int]]
) -> Iterator[str]:
    """Warn of the first site that has levels of its own in place of those that all others have."""
    holders = Counter(at for own in present.values() for at in own)
    for site, own in present.items():
        alone = [levels[at] for at in sorted(own) if holders[at] == 1]
        lacked = [
            levels[at] for at in sorted(holders.keys() - own) if holders[at] == len(present) - 1
        ]
        if alone and lacked:
            changes = (f"{site}:{name}:{x}=NEW" for x in alone[:8])
            yield (
                f"In {name!r}, only {site!r} has {listing(alone, 4)}, and it lacks the others' "
                f"{listing(lacked, 4)}. If these mean the same, say so with "
                + as_typed("data.recode", *changes)
            )
            return


def on_site_names(sites: Collection[str], site_column: str) -> Iterator[str]:
    """Warn of sites whose names differ only in punctuation."""
    if groups := _near_duplicates(sorted(sites, key=len)):
        usual, *others = groups[0]
        changes = (f"{site_column}:{name}={usual}" for name in others)
        remedy = "write its name alike."
        if site_column:
            remedy = f"set {as_typed('data.recode', *changes)}"
        yield f"{listing(groups[0])} count as different sites. If they are one, {remedy}"


def _near_duplicates(names: Iterable[str]) -> list[list[str]]:
    """Group the names that differ only in case, spaces, punctuation or leading zeros."""
    groups = defaultdict(list)
    for name in names:
        bare = _PUNCTUATION.sub("", _DASH.sub("-", loose_key(name)))
        groups[bare.lstrip("0") or name].append(name)
    return [group for group in groups.values() if len(group) > 1]

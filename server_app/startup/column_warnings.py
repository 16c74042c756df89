"""Warnings from the agreement: where sites differ, and which rule applies there."""

from collections import defaultdict
from collections.abc import Iterator
from difflib import get_close_matches

from base.arrays import Json
from base.errors import FedkinError, at_site, listing
from base.section import as_typed
from data.schema.events import is_threshold
from data.schema.features import Category, Feature
from data.schema.moments import Moments
from data.schema.splits import Split
from data.schema.targets import Classes, Quantity, Target, class_finder, wild_site
from data.settings import DataSettings
from data.tables.cells import NOT_AVAILABLE, spell
from data.tables.labels import finder
from server_app.startup.mismatches import on_spellings, on_spread, on_units

#: With fewer rows, a column may be empty or constant, or a class absent, by chance. Rule of thumb.
_TELLING = 20


def refuse_absent(
    absent: dict[str, list[str]], kinds: dict[str, str], sites: tuple[str, ...], task: str
) -> None:
    """A site may lack some columns, unless that looks like a mistake."""
    held = {name: [x for x in sites if name not in absent.get(x, ())] for name in kinds}
    for site, lacked in absent.items():
        for name in lacked:
            holders = held[name]
            spare = [x for x in absent.get(holders[0], ()) if x not in lacked]
            alike = [x for x in get_close_matches(name, spare, cutoff=0.8) if _same_digits(x, name)]
            needed = alike or kinds[name] in ("image", "vector", "embedding")
            if len(lacked) == len(kinds) or (needed and task != "clustering"):
                with at_site(site):
                    raise FedkinError(
                        f"its file has no column {name!r}, unlike {listing(holders, 3)}."
                        + (f" Is its {alike[0]!r} the same?" if alike else "")
                        + " Add or rename the column, or leave it out with data.ignore."
                    )


def on_declined(declined: dict[str, str], others: int) -> Iterator[str]:
    """A site that declines is left out, unless that leaves none."""
    if declined:
        site, why = min(declined.items())
        news = f"{listing(sorted(declined), 4)} declined to take part. For {site!r}, {why}."
        if not others:
            remedy = " Add rows, or ask the sites' owners to lower min-rows."
            raise FedkinError(news + remedy * why.endswith("node's minimum"))
        yield news


def on_masked(notes: dict[str, Json]) -> Iterator[str]:
    if sites := [site for site, note in notes.items() if note.get("masked")]:
        columns = sorted({name for site in sites for name in notes[site]["masked"]})
        yield (
            f"At {listing(sites, 4)}, values of {listing(columns, 4)} that fewer hold than "
            "the node's minimum count as missing. Merge rare values in the files to keep them."
        )


def on_absent(absent: dict[str, list[str]], task: str) -> Iterator[str]:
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


def on_columns(
    features: tuple[Feature, ...], notes: dict[str, Json], coded: set[str]
) -> Iterator[str]:
    """The `coded` columns may hold a missing code, which would look like another unit."""
    large = {site: note["columns"] for site, note in notes.items() if note["rows"] >= _TELLING}
    empty, constant = defaultdict(list), defaultdict(list)
    for feature in features:
        held = {site: x[feature.name] for site, x in large.items() if feature.name in x}
        if isinstance(feature, Category):
            yield from _on_levels(feature, {site: x["levels"] for site, x in held.items()})
            lacking, flat = [site for site, x in held.items() if not x["filled"]], []
        elif feature.kind in ("number", "date"):
            moments = {site: Moments(*x["moments"]) for site, x in held.items()}
            lacking = [site for site, x in moments.items() if not x.rows]
            filled = {site: x for site, x in moments.items() if 2 * x.rows > _TELLING}
            if all(x.binary for x in moments.values()):  # it has no unit, and no mark to mistake
                filled = {}
            flat = [site for site, x in filled.items() if not x.deviation]
            if feature.name not in coded:
                yield from on_spread(feature.name, feature.kind, filled)
        else:
            continue
        empty[tuple(lacking)].append(feature.name)
        if 2 * len(flat) < len(held):  # otherwise the column describes the site
            constant[tuple(flat)].append(feature.name)
    for sites, names in filter(all, empty.items()):
        yield (
            f"No training row of {listing(sites, 4)} has a value in {listing(names, 4)}. "
            "A missing number is the other sites' mean, and a missing category is none."
        )
    for sites, names in filter(all, constant.items()):
        value = spell(float(f"{Moments(*large[sites[0]][names[0]]['moments']).mean:.12g}"))
        numeric = any(x.name == names[0] and x.kind == "number" for x in features)
        yield (
            f"{listing(names, 4)} never varies at {listing(sites, 4)}, and is used as it is. "
            f"If that value marks a missing one, say so: "
            + as_typed("data.missing", f"{names[0]}:{value if numeric else 'DATE'}")
        )


def on_target(
    target: Target, notes: dict[str, Json], data: DataSettings, coded: set[str]
) -> Iterator[str]:
    summaries = {site: note["target"] for site, note in notes.items()}
    amounts = isinstance(target, Quantity)
    if isinstance(target, Classes):
        yield from _on_classes(target, summaries)
    elif (
        amounts
        and target.name not in coded
        and (units := [*on_units(target.name, _telling(summaries))])
    ):
        yield from units
    elif amounts and (site := wild_site(summaries)):
        yield (
            f"{target.name!r} varies more at {site!r} than at all other sites together. One "
            "wild value can spoil the models of all sites that share with it. Check its rows, "
            "and name any mark of a missing value, such as 9999, in data.missing."
        )
    unlabelled = {site: note["rows"] - note["target"]["rows"] for site, note in notes.items()}
    if sites := [site for site, rows in unlabelled.items() if rows]:
        needed = filter(None, (target.name, data.time, data.exposure, data.weight))
        yield (
            f"{sum(unlabelled.values())} training and validation rows, at {listing(sites, 4)}, "
            f"have no {' or '.join(map(repr, needed))} and are not fitted."
        )
    if idle := [site for site, summary in summaries.items() if not summary["rows"]]:
        why = " data.order-by keeps the latest rows of all sites for testing." * bool(data.order_by)
        yield f"No labelled row is left for training at {listing(idle)}.{why}"


def on_people(
    repeating: list[str], notes: dict[str, Json], split: Split, data: DataSettings
) -> Iterator[str]:
    harm = "scores look better than they are, and intervals are too narrow"
    twins = {site: x["twins"] for site, x in notes.items() if x.get("twins") is not None}
    if data.person:
        if data.order_by and data.test and split.cuts[1] is None:
            yield (
                "data.order-by places a person by their first row, and too few come late to be "
                "tested on. Unset it to test on other people, or data.person to test on later rows."
            )
    elif repeating:
        yield (
            f"The ids in {listing(repeating, 4)} repeat. If a person has several rows, set "
            f"data.person={repeating[0]}. Otherwise {harm}."
        )
    elif 2 * sum(twins.values()) > len(twins):
        yield (
            f"Many rows of {listing((x for x in twins if twins[x]), 4)} nearly duplicate another. "
            f"If they are the same people's, name the column of ids in data.person. "
            f"Otherwise {harm}."
        )


def _telling(summaries: dict[str, Json]) -> dict[str, Moments]:
    return {site: Moments(*x["fitted"]) for site, x in summaries.items() if x["rows"] >= _TELLING}


def _on_classes(target: Classes, summaries: dict[str, Json]) -> Iterator[str]:
    large = {site: summary for site, summary in summaries.items() if summary["rows"] >= _TELLING}
    if target.positive:
        seen = finder([label for summary in summaries.values() for label in summary["labels"]])
        if unseen := [x for x in target.positive if not is_threshold(x) and seen(x) < 0]:
            yield f"data.positive names {listing(unseen)}, which no training row has."
        lone = [site for site, x in large.items() if x["positives"] in (0, x["rows"])]
    else:
        position = class_finder(target.labels)
        held = {k: [target.labels[position(x)] for x in y["labels"]] for k, y in large.items()}
        yield from _on_levels(target, held)
        lone = [site for site, x in large.items() if len(x["labels"]) == 1]
    if lone:
        yield (
            f"All training rows of {listing(lone, 4)} have one class. Other classes can be "
            "learnt there only from other sites."
        )


def _on_levels(column: Category | Classes, sites: dict[str, list[str]]) -> Iterator[str]:
    levels = column.levels if isinstance(column, Category) else column.labels
    yield from on_spellings(column.name, levels, sites)
    for level in (x for x in levels if x.lower() in NOT_AVAILABLE):
        yield (
            f"{level!r} in {column.name!r} counts as a value of its own. If it marks a missing "
            f"one, say so: {as_typed('data.missing', column.name + ':' + level)}"
        )


def _same_digits(first: str, second: str) -> bool:
    """`dose_1` is not a misspelt `dose_2`."""
    return [*filter(str.isdigit, first)] == [*filter(str.isdigit, second)]

"""The levels, words and classes that could point to somebody, and a schema without them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeAlias

from data.schema.columns import Category, Sites, Text
from data.schema.encoding import Schema
from data.schema.features import Feature
from data.schema.products import Product
from data.schema.survey import Survey, summaries_of
from data.schema.targets import Classes
from data.tables.labels import finder

#: For each column, its rare values with the sites that hold them.
Rare: TypeAlias = dict[str, dict[str, list[str]]]

#: A value is rare if fewer people hold it; at one site alone, it may be one person's many rows.
_FEW, _FEW_AT_ONE_SITE = 5, 20


def rare_values(schema: Schema, surveys: Mapping[str, Survey]) -> Rare:
    """Find the values that few people hold, so that an export can leave them out."""
    rare = {}
    for feature in schema.columns:
        if isinstance(feature, Category | Text):
            sites = summaries_of(feature.name, surveys)
            # A checkpoint of 0.1.0 has no counts of levels, which then all are rare.
            counts = {
                site: x.holders or x.counts or dict.fromkeys(getattr(x, "levels", ()), 0)
                for site, x in sites.items()
            }
            rare[feature.name] = _among(_values(feature), counts, isinstance(feature, Text))
    target = schema.target
    if isinstance(target, Classes) and len(target.labels) > 2:  # the two sides give nobody away
        counts = {site: survey.target.counts for site, survey in surveys.items()}
        named = [x for x in target.labels if not (target.typed or x.lstrip("-").isdigit())]
        rare[target.name] = _among(named, counts, exact=False)
    return {name: values for name, values in rare.items() if values}


def withholding(schema: Schema, rare: Rare, site: str) -> Schema:
    """Rename the rare values that this site does not hold. They then match no cell."""

    def renamed(name: str, values: Iterable[str]) -> tuple[str, ...]:
        holders = rare.get(name, {})
        numbered = enumerate(values, 1)
        return tuple(
            x if site in holders.get(x, [site]) else f"(withheld {at})" for at, x in numbered
        )

    def of(feature: Feature) -> Feature:
        if isinstance(feature, Product):
            return feature.model_copy(update={"columns": tuple(map(of, feature.columns))})
        if isinstance(feature, Sites):
            others = enumerate(feature.levels, 1)
            levels = tuple(x if x == site else f"(withheld {at})" for at, x in others)
            return feature.model_copy(update={"levels": levels})
        if not isinstance(feature, Category | Text):
            return feature
        field = "words" if isinstance(feature, Text) else "levels"
        return feature.model_copy(update={field: renamed(feature.name, _values(feature))})

    target = schema.target
    if isinstance(target, Classes):
        target = target.model_copy(update={"labels": renamed(target.name, target.labels)})
    return schema.model_copy(update={"features": tuple(map(of, schema.features)), "target": target})


def _values(feature: Category | Text) -> tuple[str, ...]:
    return feature.words if isinstance(feature, Text) else feature.levels


def _among(
    values: Sequence[str], counts: Mapping[str, Mapping[str, int]], exact: bool
) -> dict[str, list[str]]:
    """Return the rare ones of `values`, with their sites. `counts` has each site's holders."""
    places = {value: at for at, value in enumerate(values)}
    position: Callable[[str], int] = (lambda x: places.get(x, -1)) if exact else finder(values)
    people, sites = Counter[int](), defaultdict[int, list[str]](list)
    for site, held in counts.items():
        for value, number in held.items():
            at = position(value)
            people[at] += number
            if site not in sites[at][-1:]:  # a site may have several spellings of it
                sites[at].append(site)
    return {
        value: sites[at]
        for at, value in enumerate(values)
        if people[at] < (_FEW if len(sites[at]) > 1 else _FEW_AT_ONE_SITE)
    }

"""What a run has understood of the sites' files, for result.json and for the log."""

from collections import defaultdict
from collections.abc import Iterator

from base.errors import count, listing
from data.schema.columns import Category
from data.schema.encoding import Schema
from data.schema.events import Counts, Survival
from data.schema.profiles import Profile
from data.schema.targets import Classes, Clusters
from data.selecting import criteria
from server_app.result import ALL_SITES, Column, Data, SiteData

_MOST_SITES = 12
_MOST_COLUMNS = 30


def record(profiles: dict[str, Profile], schema: Schema, left_out: dict[str, str]) -> Data:
    """Return the `data` of result.json."""
    target = schema.target
    return Data(
        sites={
            site: SiteData(rows=x.rows or None, form=x.form, digest=x.digest, place=x.place)
            for site, x in profiles.items()
        },
        columns={f.name: Column(kind=f.kind, inputs=f.width) for f in schema.features},
        left_out=left_out,
        target=target.name,
        classes=list(target.labels) if isinstance(target, Classes) else [],
    )


def exclusions(where: str, sites: dict[str, dict[str, int]]) -> dict[str, dict[str, int | None]]:
    """Return `Data.excluded`, from each site's counts by the number of the condition."""
    excluded = {}
    for number, condition in enumerate(criteria(where)):
        counts = {site: own.get(str(number)) for site, own in sorted(sites.items())}
        total = None if None in counts.values() else sum(filter(None, counts.values()))
        excluded[condition] = {ALL_SITES: total} | counts
    return excluded


def of_sites(profiles: dict[str, Profile]) -> Iterator[str]:
    """Yield the log's lines about the sites' sizes and formats."""
    sizes = [profile.rows for profile in profiles.values()]
    if not any(sizes):
        yield f"Sites: {listing(profiles, _MOST_SITES)}"
        return
    yield f"Sites: {len(sizes)}, with {sum(sizes)} rows in all"
    if len(sizes) <= _MOST_SITES:
        for site, profile in profiles.items():
            yield f"  {site!r}: {count(profile.rows, 'row')}; {profile.form}".removesuffix("; ")
        return
    forms = defaultdict(list)
    for site, profile in profiles.items():
        forms[profile.form].append(site)
    yield f"  {min(sizes)} to {max(sizes)} rows each"
    yield from (f"  {listing(sites, 3)}: {form}" for form, sites in forms.items() if form)


def of_columns(schema: Schema, fitted: bool = True) -> Iterator[str]:
    """Yield the log's lines about the agreed columns and the task."""
    for kind in dict.fromkeys(feature.kind for feature in schema.features):
        features = [feature for feature in schema.features if feature.kind == kind]
        names = listing((feature.name for feature in features), _MOST_COLUMNS)
        inputs = count(sum(feature.width for feature in features), "input")
        yield f"  {'derived' if kind == 'product' else kind}: {names} ({inputs})"
        for one in [x for x in features if isinstance(x, Category)][:_MOST_COLUMNS]:
            yield f"    {one.name!r}: {listing(one.levels, 6)}"
    target = schema.target
    if isinstance(target, Classes):
        positive = f", positive if {listing(target.positive)}" if target.positive else ""
        classes = listing(target.labels, 10)
        yield f"  task: classification of {target.name!r} into {classes}{positive}"
    elif isinstance(target, Survival):
        yield f"  task: survival for {target.time!r} until {target.name!r}"
    elif fitted:
        per = f" per {target.exposure!r}" if isinstance(target, Counts) and target.exposure else ""
        of = "" if isinstance(target, Clusters) else f" of {target.name!r}"
        yield f"  task: {target.task}{of}{per}"
    if schema.people:
        yield f"  to fit: {schema.rows} rows of {schema.people} people in {schema.split.person!r}"

"""Running the checks that compare sites, on their profiles and their answers to the survey."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from base.errors import FedkinError, listing
from data.checks import absent, codes, missing_codes, roles, shifted_codes, spellings, units
from data.checks.check import CHECKS, FEW_ROWS
from data.checks.one_site import worded
from data.schema.columns import Category
from data.schema.features import Feature
from data.schema.profiles import Profile
from data.schema.survey import Survey, summaries_of
from data.schema.targets import Classes, Quantity, Target, class_finder
from data.settings import DataSettings
from data.tables.table import Suspicion


def on_profiles(profiles: Mapping[str, Profile], data: DataSettings, task: str) -> Iterator[str]:
    """Word what the sites have found by themselves, once for each column and check, or stop."""
    roles.refuse_censoring_flag(data)
    shifted_codes.refuse(profiles, data)
    yield from spellings.on_site_names(profiles, data.site_column)
    yield from codes.on_leading_zeros(profiles, data.categories)
    found = defaultdict[tuple[str, str], dict[str, tuple[str, ...]]](dict)
    for site, profile in profiles.items():
        for name, (kind, values) in profile.suspicions.items():
            found[name, kind][site] = values
    for (name, kind), sites in found.items():
        settled = kind == codes.OUTCOME_OF_CODES.kind and (task != "auto" or data.positive)
        if kind in CHECKS and not settled:
            values = tuple(dict.fromkeys(x for own in sites.values() for x in own))
            message = worded(name, Suspicion(kind, values), listing(sites, 4))
            if CHECKS[kind].stops:
                raise FedkinError(message)
            yield message


def with_missing_codes(profiles: Mapping[str, Profile]) -> set[str]:
    """Name the columns that may hold a missing code, which would also look like another unit."""
    suspicions = (x for profile in profiles.values() for x in profile.suspicions.items())
    return {name for name, (kind, _) in suspicions if kind.endswith("missing code")}


def on_features(
    features: tuple[Feature, ...], surveys: Mapping[str, Survey], coded: set[str]
) -> Iterator[str]:
    """Compare the sites' summaries of each feature. `coded` is from `with_missing_codes`."""
    large = {site: survey for site, survey in surveys.items() if survey.rows >= FEW_ROWS}
    value_counts, amounts = {}, {}
    for feature in features:
        name, sites = feature.name, summaries_of(feature.name, large)
        if isinstance(feature, Category):
            value_counts[name] = {site: x.filled for site, x in sites.items()}
            levels = {site: x.levels for site, x in sites.items()}
            yield from spellings.on_levels(name, feature.levels, levels)
            yield from missing_codes.among_levels(name, feature.levels)
        elif feature.kind in ("number", "date"):
            value_counts[name] = {site: x.moments.rows for site, x in sites.items()}
            if all(x.moments.binary for x in sites.values()):
                continue  # it has no unit, and may well be constant at a site
            amounts[name] = {
                k: x.moments for k, x in sites.items() if 2 * x.moments.rows > FEW_ROWS
            }
            if name in coded:
                continue
            unit = units.on_unit(name, amounts[name]) if feature.kind == "number" else None
            if warning := unit or units.on_spread(name, feature.kind, amounts[name]):
                yield warning
    yield from absent.on_empty(value_counts)
    yield from absent.on_constant(amounts)


def on_target(target: Target, surveys: Mapping[str, Survey], coded: set[str]) -> Iterator[str]:
    """Compare the sites' summaries of the target."""
    name, sites = target.name, {site: survey.target for site, survey in surveys.items()}
    if isinstance(target, Classes) and not target.positive:
        position = class_finder(target.labels)
        classes = {
            site: [target.labels[position(label)] for label in summary.labels or ()]
            for site, summary in sites.items()
            if summary.rows >= FEW_ROWS
        }
        yield from spellings.on_levels(name, target.labels, classes)
        yield from missing_codes.among_levels(name, target.labels)
    elif isinstance(target, Quantity):
        moments = {site: x.fitted for site, x in sites.items() if x.fitted and x.rows > 1}
        large = {site: x for site, x in moments.items() if x.rows >= FEW_ROWS}
        unit = None if name in coded else units.on_unit(name, large)
        if warning := unit or units.on_wild_target(name, moments):
            yield warning

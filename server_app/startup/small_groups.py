"""Finding the groups that have fewer people than the minimum, at all sites together."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from base.arrays import Array
from data.schema.columns import Category, Scaled
from data.schema.events import Counts, Survival
from data.schema.features import Feature
from data.schema.products import Product
from data.schema.summaries import NumberSummary
from data.schema.survey import Survey
from data.schema.targets import Classes, Quantity
from strategies.effects.server import MOST_WEIGHTS
from strategies.engine import Job, Plan, Request
from strategies.engine.federation import Federation
from strategies.privacy.summed.counting import count_groups, sends_only_updates
from strategies.privacy.summed.relations import Columns, rare_relations

#: Words have been masked at the sites, and pixels are not groups.
_COUNTED = Scaled | Category | Product


class Small(NamedTuple):
    """What too few of some rows have, at all sites together."""

    people: bool
    outcome: bool
    inputs: list[str]
    """The terms that have such an input."""
    missing: list[str]


def counting(job: Job, survey: Survey, means: Array | None) -> Request:
    """Return the request that counts the groups. Any `means` are the inputs'."""
    features, target, mean = job.schema.features, job.schema.target, 0.0
    if isinstance(target, Quantity) and (moments := survey.target.fitted):
        mean = (moments.mean - target.shift) / target.scale
    elif isinstance(target, Counts | Survival):
        mean = target.per_row
    shared = {"centres": _centres(features, means), "mean": np.array([mean])}
    products = sum(isinstance(x, Product) for x in features)
    options = {"columns": len(job.schema.columns), "products": products}
    return Request(count_groups, shared, {}, options)


def small_groups(
    job: Job, survey: Survey, sums: Mapping[str, Array], federation: Federation
) -> list[Small]:
    """Look at the fitted rows, and at those that only the effects or only the predictor use."""
    features, columns, least = job.schema.features, job.schema.columns, federation.least
    small = {name: (x > 0) & (x < least) for name, x in sums.items()}
    terms = np.repeat([x.name for x in features], [x.width for x in features])
    counted = [x.name for x in features if isinstance(x, _COUNTED)]
    products = np.array([x.name for x in features if isinstance(x, Product)], str)
    # A target is nearly constant if few lie on one side of its mean, and few vary at all.
    constant = small["target_sides"].any(axis=1) & (sums["unusual"] < least)
    constant &= not isinstance(job.schema.target, Classes)
    inputs = len(terms) - sum(isinstance(x, Category) for x in features)
    ratio = federation.rows_per_input
    needed = np.maximum([ratio * inputs, inputs + 1 if ratio else 0], least)
    return [
        Small(
            people=0 < sums["people"][at] < needed[at],
            outcome=small["outcomes"][at].any() or constant[at],
            inputs=[
                *(x for x in counted if x in terms[small["sides"][at].any(axis=0)]),
                *products[small["cells"][at].any(axis=1)].tolist(),
            ],
            missing=[x.name for x, few in zip(columns, small["missing"][at], strict=True) if few],
        )
        for at in range(2)
    ]


def dependent_terms(
    job: Job, survey: Survey, means: Array | None, federation: Federation, apart: bool = False
) -> Plan[list[list[str]]]:
    """Return lists of terms, of which the last follows from the others in all but a few people.

    The target may be among the others. `apart` is as in `rare_relations`.
    """
    features, settings = job.schema.features, job.settings
    hessians = settings.summaries and not (federation.withholding or sends_only_updates(settings))
    if not hessians or job.schema.width > MOST_WEIGHTS:
        return []

    def is_binary(term: Feature) -> bool:
        if isinstance(summary := survey.columns.get(term.name), NumberSummary):
            return summary.moments.two_codes
        return term.is_discrete if isinstance(term, Product) else isinstance(term, Category)

    owners = [x for x in features for _ in range(x.width)]
    used = np.flatnonzero([isinstance(x, _COUNTED) for x in owners])
    binary = np.array([is_binary(owners[at]) for at in used], bool)
    columns = Columns(used, _centres(features, means)[used], binary)
    relations = (yield from rare_relations(job, columns, apart, federation.least))[1:]
    target = [job.schema.target.name] * (len(relations) - len(used))
    names = np.array([*target, *(owners[at].name for at in used)])
    return [[*dict.fromkeys(names[x != 0].tolist())] for x in relations.T]


def _centres(features: Sequence[Feature], means: Array | None) -> Array:
    """Return for each input a value that lies between its two, if it has only two."""

    def of(feature: Feature) -> Array:
        if isinstance(feature, Scaled):
            return np.array([(feature.mean - feature.shift) / feature.scale])
        return np.full(feature.width, 0.5 if isinstance(feature, Category) else 0)

    return np.hstack([np.empty(0), *map(of, features)]) if means is None else means

"""Finding the groups that have fewer people than the minimum, at all sites together."""

from collections.abc import Mapping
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
from strategies.engine import Job, Request
from strategies.engine.federation import Federation
from strategies.privacy.summed.counting import count_groups


class Small(NamedTuple):
    """What too few of some rows have, at all sites together."""

    people: bool
    outcome: bool
    inputs: list[str]
    """The terms that have such an input."""
    missing: list[str]
    pairs: list[tuple[str, str]]
    """Pairs of terms whose binary inputs are equal, or opposite, in all but a few people."""


def counting(job: Job, survey: Survey, means: Array | None) -> Request:
    """Return the request that counts the groups. Any `means` are the inputs'."""
    features, target, mean = job.schema.features, job.schema.target, 0.0
    if isinstance(target, Quantity) and (moments := survey.target.fitted):
        mean = (moments.mean - target.shift) / target.scale
    elif isinstance(target, Counts | Survival):
        mean = target.per_row
    centres = np.hstack([np.empty(0), *map(_centres, features)]) if means is None else means
    shared = {"centres": centres, "mean": np.array([mean]), "binary": _binary(job, survey)}
    products = sum(isinstance(x, Product) for x in features)
    options = {"columns": len(job.schema.columns), "products": products}
    return Request(count_groups, shared, {}, options)


def small_groups(
    job: Job, survey: Survey, sums: Mapping[str, Array], federation: Federation
) -> list[Small]:
    """Look at the fitted rows, and at those that only the effects or only the predictor use."""
    features, columns, least = job.schema.features, job.schema.columns, federation.least
    # The counts of pairs are sums of fractions, and so carry rounding errors.
    small = {name: (x.round(6) > 0) & (x.round(6) < least) for name, x in sums.items()}
    terms = np.repeat([x.name for x in features], [x.width for x in features])
    # Words have been masked at the sites, and pixels are not groups.
    counted = [x.name for x in features if isinstance(x, Scaled | Category | Product)]
    products = np.array([x.name for x in features if isinstance(x, Product)], str)
    binary = terms[_binary(job, survey)].tolist()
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
            pairs=[
                (binary[later], binary[earlier])
                for later, earlier in np.argwhere(np.tril(small["differing"][at].any(axis=0)))
                if binary[later] != binary[earlier]
            ],
        )
        for at in range(2)
    ]


def _binary(job: Job, survey: Survey) -> Array:
    """Return the positions of the inputs that have only two values, if Hessians may be sent.

    Two such rows of a Hessian differ by the rows of the people in whom the inputs differ.
    """

    def is_binary(term: Feature) -> bool:
        if isinstance(summary := survey.columns.get(term.name), NumberSummary):
            return summary.moments.two_codes
        return term.is_discrete if isinstance(term, Product) else isinstance(term, Category)

    features = job.schema.features
    found = np.flatnonzero(np.repeat([*map(is_binary, features)], [x.width for x in features]))
    return found if job.settings.summaries and len(found) <= MOST_WEIGHTS else found[:0]


def _centres(feature: Feature) -> Array:
    """Return for each input a value that lies between its two, if it has only two."""
    if isinstance(feature, Scaled):
        return np.array([(feature.mean - feature.shift) / feature.scale])
    return np.full(feature.width, 0.5 if isinstance(feature, Category) else 0)

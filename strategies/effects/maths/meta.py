"""A random-effects meta-analysis of the sites' own estimates: the second of two stages."""

from dataclasses import dataclass

import numpy as np
import scipy

from base.arrays import Array
from strategies.effects.maths.pooled import LEVEL, Estimates


@dataclass(frozen=True)
class RandomEffects:
    """The mean of the sites' true effects, and their spread. These are metafor's defaults."""

    sites: int
    estimate: float
    std_error: float
    low: float
    high: float
    p_value: float
    between_sites: float
    """Their standard deviation, tau, by REML."""
    i_squared: float
    """The share of the estimates' variance that lies between the sites."""
    heterogeneity_p: float
    """Of Cochran's Q."""
    prediction_low: float | None
    prediction_high: float | None
    """For the effect at a new site, by Student's t on two fewer degrees of freedom than sites."""


def random_effects(estimates: Array, errors: Array) -> tuple[RandomEffects, Array]:
    """Return the summary of two estimates or more, and each one's share of the weight."""

    def fit(between: float) -> tuple[Array, float, Array]:
        weights = 1 / (errors**2 + between)
        mean = float(np.average(estimates, weights=weights))
        return weights, mean, estimates - mean

    def score(between: float) -> float:
        weights, _, residuals = fit(between)
        return float(weights**2 @ (residuals**2 + 1 / weights.sum()) - weights.sum())

    sites, between = len(estimates), 0.0
    if score(0) > 0:
        most = 2 * (np.ptp(estimates) + errors.max()) ** 2
        between = scipy.optimize.brentq(score, 0, most, xtol=1e-14 * errors.min() ** 2)
    precisions, _, residuals = fit(0)
    typical = (sites - 1) / (precisions.sum() - precisions @ precisions / precisions.sum())
    weights, mean, _ = fit(between)
    found = Estimates(np.array(mean), weights.sum() ** -0.5)
    reach = scipy.special.stdtrit(sites - 2, (1 + LEVEL) / 2) * (between + found.errors**2) ** 0.5
    summary = RandomEffects(
        sites,
        mean,
        float(found.errors),
        float(mean - found.margin),
        float(mean + found.margin),
        float(found.p_values),
        between**0.5,
        float(between / (between + typical)),
        float(scipy.special.chdtrc(sites - 1, precisions @ residuals**2)),
        *((float(mean - reach), float(mean + reach)) if sites > 2 else (None, None)),
    )
    return summary, weights / weights.sum()

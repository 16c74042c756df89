"""A fixed model's discrimination and calibration on one site's rows, with standard errors."""

import numpy as np
import scipy

from base.arrays import Array, Json
from data.schema.targets import Target
from data.sites import Rows
from models.families import baseline
from models.families.base import Family
from models.families.calibration import predicted_class
from models.families.categorical import Logistic, log_probabilities
from models.families.concordance import concordance
from models.linear.newton import inverse_of, minimise

#: With a larger variance, the slope on a standardised score has run off to infinity.
_SEPARATED = 1e6
#: A site whose columns are in other units can have log hazards that would overflow.
_LARGEST = 60


def performance(
    family: Family, outputs: Array, rows: Rows, target: Target, hazards: Array | None
) -> Json:
    """Return the observed and expected totals, and each measure with its standard error.

    A survival model needs the baseline `hazards`. A measure that is undefined is None.
    """
    outputs, y, weights = outputs.astype(float), rows.y, rows.weights / rows.weights.mean()
    score = outputs[:, 0]

    def with_error(value: float | None, influence: Array) -> list[float | None]:
        parts = rows.by_person(influence)
        error = float(len(parts) ** 0.5 * parts.std(ddof=1)) if len(parts) > 1 else 0
        # No spread between so few people is no evidence of precision.
        return [value, error if value is not None and error > 1e-12 * abs(value) else None]

    def ordered(risks: Array, values: Array) -> list[float | None]:
        as_times = np.column_stack([np.ones(len(values)), -1.0 * values])
        return with_error(*concordance(risks, as_times, weights))

    found: Json = {}
    if target.task == "classification":
        logs = log_probabilities(outputs)

        def log_odds(classes: Array) -> Array:
            own = classes[:, None] == np.arange(logs.shape[1])
            return np.asarray(logs[own] - scipy.special.logsumexp(logs, axis=1, b=~own))

        present = [x for x in np.unique(y) if x >= 0 and (y != x).any()]
        areas = [
            concordance(log_odds(np.full(len(y), x)), np.c_[np.ones(len(y)), y != x], weights)
            for x in present
        ]
        if areas and (y < 0).any():  # a class that the model lacks has the same score in all rows
            areas.append((0.5, np.zeros(len(y))))
        found["auc"] = [None, None]
        if areas:
            values, influences = zip(*areas, strict=True)
            found["auc"] = with_error(float(np.mean(values)), np.mean(influences, axis=0))
        picks = predicted_class(logs)
        family, score, y = Logistic(), log_odds(picks), 1.0 * (y == picks)
        observed, expected = y, scipy.special.expit(score)
    elif hazards is not None:
        found["concordance"] = with_error(*concordance(score, y, weights))
        risks = np.exp(np.minimum(score, _LARGEST))
        observed, expected = y[:, 0], risks * baseline.accumulated(hazards, y)
    else:
        observed, expected = (
            (y[:, 0], y[:, 1] * family.predict(outputs))
            if target.task == "count"
            else (target.decode(y), target.decode(score))
        )
        found["concordance"] = ordered(expected, observed)

    slope, error, influence = _slope(family, score, y, weights)
    robust = family.dispersed or rows.person is not None or rows.weight is not None
    found["slope"] = with_error(slope, influence) if robust else [slope, error]
    o, e = float(weights @ observed), float(weights @ expected)
    found["o_e"] = [None, None]
    if e > 1e-100 and observed.min() >= 0:
        found["o_e"] = with_error(o / e, weights * (observed - o / e * expected) / e)
    if target.task == "regression":  # whose zero may be arbitrary, so that a ratio says little
        mean = (o - e) / len(y)
        found["o_minus_e"] = with_error(mean, weights * (observed - expected - mean) / len(y))
    return {"observed": o, "expected": e, "measures": found}


def _slope(
    family: Family, score: Array, y: Array, weights: Array
) -> tuple[float | None, float | None, Array]:
    """Regress the outcome on the score. Return the slope, its error and each row's influence."""
    undefined, spread = (None, None, 0 * weights), score.std()
    if spread <= 1e-12 * abs(score).max():
        return undefined
    x = np.column_stack([(score - score.mean()) / spread, np.ones(len(y))])
    x, response = x if family.has_intercept else x[:, :1], family.response(y, x)

    def at(theta: Array) -> tuple[Array, Array, Array]:
        return x @ theta[:, None], response, weights

    try:
        theta, converged = minimise(
            lambda theta: family.value(*at(theta)),
            lambda theta: family.gradient(*at(theta))[:, 0] @ x,
            lambda theta: inverse_of(family.hessian(x, *at(theta))),
            np.zeros(x.shape[1]),
            family.quadratic,
        )
        covariance = np.linalg.inv(family.hessian(x, *at(theta)))[0]
    except np.linalg.LinAlgError:
        return undefined
    if converged is False or not 0 < covariance[0] < _SEPARATED:
        return undefined
    influence = family.contributions(x, *at(theta)) @ covariance / spread
    return float(theta[0] / spread), float(covariance[0] ** 0.5 / spread), influence

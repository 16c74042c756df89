"""Simulated studies whose true effects are known."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special, stats

from base.arrays import Array, Json

FAMILIES: dict[str, Json] = {
    "gaussian": {"task": "regression"},
    "logistic": {"task": "classification"},
    "poisson": {"task": "count", "data.exposure": "watched"},
    "cox": {"task": "survival", "data.time": "watched"},
}
#: `treated` belongs to a person, and `dose` to a row.
TRUTH = pd.Series({"treated": 0.5, "dose": -0.3})
#: Where sites differ, the standard deviation of their intercepts and of each effect.
SPREAD = 0.25
#: The share of a row's noise that its person has in all rows.
_CORRELATION = 0.5
#: A count's variance is its mean + its mean squared over this.
_SHAPE = 2


class Study(NamedTuple):
    rows: pd.DataFrame
    effects: pd.DataFrame
    """Each site's."""


def study(family: str, sites: int, repeated: bool, differing: bool, seed: int) -> Study:
    """A site has 20 to 100 people, with one row each, or if `repeated` 1 to 5.

    A Gaussian copula ties a person's rows, so that each row still follows the model exactly.
    """
    rng = np.random.default_rng([seed, sites, repeated, differing, [*FAMILIES].index(family)])
    home = np.repeat(range(sites), rng.integers(20, 101, sites))
    person = np.repeat(range(len(home)), rng.integers(1, 6 if repeated else 2, len(home)))

    def tied() -> Array:
        own, shared = rng.normal(size=len(person)), rng.normal(size=len(home))[person]
        return np.asarray(_CORRELATION**0.5 * shared + (1 - _CORRELATION) ** 0.5 * own)

    site, x = home[person], np.column_stack([rng.integers(2, size=len(home))[person], tied()])
    deviations = SPREAD * differing * rng.normal(size=(sites, 3))
    effects = TRUTH.to_numpy() + deviations[:, :2]
    outputs = np.vecdot(x, effects[site]) + deviations[site, 2]
    rows = pd.DataFrame(x, columns=TRUTH.index).assign(
        site=site, person=person, **_outcomes(family, outputs, tied(), rng)
    )
    return Study(rows, pd.DataFrame(effects, [*map(str, range(sites))], TRUTH.index))


def _outcomes(family: str, outputs: Array, noise: Array, rng: np.random.Generator) -> Json:
    shares, watched = special.ndtr(noise), rng.uniform(0.5, 2, len(noise))
    if family == "gaussian":
        return {"y": outputs + noise}
    if family == "logistic":
        return {"y": (shares < special.expit(outputs - 1)).astype(int)}
    if family == "poisson":
        chances = _SHAPE / (_SHAPE + watched * np.exp(outputs))
        return {"y": stats.nbinom.ppf(shares, _SHAPE, chances).astype(int), "watched": watched}
    # Weibull times, censored, and in whole days so that some are tied.
    times = (-np.log(shares) / np.exp(outputs - 0.5)) ** (2 / 3)
    return {"y": (times < watched).astype(int), "watched": np.ceil(365 * np.fmin(times, watched))}

"""Poisson regression. A row's mean count is its exposure times the exponential of its output."""

import numpy as np
import scipy

from base.arrays import Array
from data.schema.targets import Target
from models.families.base import RowWise, Scores

#: Beyond this an output has diverged anyway, and its exponential would overflow float32.
_LARGEST = 60


class Poisson(RowWise):
    name, task, loss, headline, ratio = "poisson", "count", "deviance", "deviance", "rate_ratio"
    score_names, dispersed = ("deviance", "d2", "rmse"), True
    robust = True  # counts are usually overdispersed

    def response(self, y: Array, like: Array) -> Array:
        return y.astype(like.dtype)

    def link(self, means: Array) -> Array:
        return np.asarray(np.log(means[:1] / means[1:]))

    def steadied(self, response: Array) -> Array:
        """Give a site without events half of one, spread over its exposure."""
        counts, exposures = response.T
        return response if counts.any() else np.outer(exposures, [0.5 / exposures.sum(), 1])

    def losses(self, outputs: Array, response: Array) -> Array:
        counts, exposures = response[..., 0], response[..., 1]
        # Unlike the log of a mean, this stays finite where the mean underflows.
        logs = scipy.special.rel_entr(counts, exposures) - counts * outputs[..., 0]
        return np.asarray(np.maximum(logs - counts + exposures * self.predict(outputs), 0))

    def derivatives(self, outputs: Array, response: Array) -> Array:
        return np.asarray(response[..., 1:] * self.predict(outputs)[..., None] - response[..., :1])

    def curvature(self, outputs: Array) -> Array:
        """Return the curvature for one unit of exposure."""
        return self.predict(outputs)[..., None, None]

    def _blocks(self, outputs: Array, response: Array, weights: Array) -> Array:
        return super()._blocks(outputs, response, weights * response[..., 1])

    def misfit(self, outputs: Array, response: Array, weights: Array) -> Array:
        """Return half of Pearson's statistic. The deviance understates that of small counts."""
        means = response[..., 1] * self.predict(outputs)
        # A row that a poor first model takes for impossible must not drown all others.
        variances = np.maximum(means, 1e-4 * response[..., 0] + 1e-100)
        return np.asarray((weights * (response[..., 0] - means) ** 2 / variances).sum(axis=-1) / 2)

    def predict(self, outputs: Array) -> Array:
        return np.asarray(np.exp(np.minimum(outputs[..., 0], _LARGEST)))

    def errors(self, outputs: Array, y: Array, target: Target, weights: Array) -> Array:
        return 2 * self.parts(outputs, y, weights)

    def unit(self, target: Target) -> float:
        return 2.0

    def scores(self, outputs: Array, y: Array, target: Target, weights: Array) -> Scores:
        (counts, exposures), total = y.T, weights.sum()
        deviance = float(self.errors(outputs, y, target, weights).sum())
        constant = exposures * (weights @ counts) / (weights @ exposures)
        null = float(2 * weights @ scipy.special.kl_div(counts, constant))
        squares = weights @ (counts - exposures * self.predict(outputs)) ** 2
        return {
            "deviance": deviance / float(total),
            "d2": 1 - deviance / null if null > 1e-9 * total else None,
            "rmse": float(squares / total) ** 0.5,
        }

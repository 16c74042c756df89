"""Least squares."""

import numpy as np

from base.arrays import Array
from data.schema.targets import Target
from models.families.base import RowWise, Scores


class Gaussian(RowWise):
    name, task, loss, headline = "gaussian", "regression", "mse", "rmse"
    score_names = "rmse", "mse", "r2"
    quadratic, dispersed, curvature_bounds = True, True, (2, 2)

    def losses(self, outputs: Array, response: Array) -> Array:
        return np.asarray(np.square(outputs - response)[..., 0])

    def derivatives(self, outputs: Array, response: Array) -> Array:
        return np.asarray(2 * (outputs - response))

    def curvature(self, outputs: Array) -> Array:
        return np.full((*outputs.shape, 1), 2.0)

    def predict(self, outputs: Array) -> Array:
        return outputs[:, 0]

    def errors(self, outputs: Array, y: Array, target: Target, weights: Array) -> Array:
        return np.asarray(weights * (target.decode(outputs[:, 0]) - target.decode(y)) ** 2)

    def scores(self, outputs: Array, y: Array, target: Target, weights: Array) -> Scores:
        true, total = target.decode(y), float(weights.sum())
        mse = float(self.errors(outputs, y, target, weights).sum()) / total
        variance = float(((true - (true * weights).sum() / total) ** 2 * weights).sum()) / total
        r2 = 1 - mse / variance if np.count_nonzero(true != true[0]) else None
        return {"rmse": mse**0.5, "mse": mse, "r2": r2}

    def unit(self, target: Target) -> float:
        return float(np.diff(target.decode(np.arange(2)))[0] ** 2)

    def as_headline(self, losses: Array) -> Array:
        return np.asarray(np.sqrt(losses))

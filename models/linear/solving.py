"""One site's linear model, solved to convergence by Newton's method.

The inputs are centred, and rotated where that makes the problem smaller or better conditioned.
The Newton system is factored if it is small, and otherwise solved by conjugate gradients.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import scipy

from base.arrays import Array, Matrix, dense
from data.sites import Rows
from models.linear.model import Linear
from models.linear.newton import Inverse, minimise

#: The most unknowns whose Hessian is factored, and the most cells of dense rows. Budgets.
_FACTORED = 1000
_CELLS = 20_000_000
#: Products are quicker with sparse rows if less than this share of cells is filled. Rule of thumb.
_SPARSE = 0.2
#: Below this share of the inputs' total variance, a ridge is lost in the rounding of X'X.
_FAINT = 1e-9
#: A spread below this share of the largest is rounding error.
_FLAT = 1e-12
#: The share of its diagonal that is added to a Hessian, so that flat directions stay put.
_DAMPING = 1e-11
#: An objective below this share of the intercepts' own fits the rows exactly.
_NOTHING = 1e-10
#: Under separation, a step moves some output by about 1; and at an optimum by less than this.
_STILL = 1e-2
_CG_STEPS = 1000


def solve_alone(model: Linear, rows: Rows, start: Array | None = None) -> tuple[Array, bool]:
    """Minimise the model's objective on these rows, and say whether the minimum was reached.

    A class that they lack gets half a row, or its intercept would have no finite optimum. Without
    a ridge, separable classes have none either, and the answer is then False.
    """
    if not len(rows):
        return np.zeros(model.size) if start is None else start, True
    response = model.family.response(rows.y, np.empty((len(rows), model.columns)))
    response, shares = model.family.steadied(response), rows.weights / len(rows)
    x = rows.x.astype(float, copy=False)
    mean = np.asarray(x.mean(axis=0))
    problem, to_inputs = _reduced(_Problem(model, x, mean, response, shares, model.offsets(rows)))

    theta = null = problem.null()
    if start is not None:
        given = problem.matching(model.outputs(start, x), model.layers(start)[0][0])
        theta = given if problem.value(given) < problem.value(null) else null
    functions, floor = (
        (problem.value, problem.gradient, problem.inverse),
        _NOTHING * float(problem.value(null)),
    )
    theta, converged = minimise(*functions, theta, model.family.quadratic, floor, not model.ridge)
    if converged is None:
        converged = problem.is_optimal(theta)
    if model.columns > 1:  # softmax ignores what all classes share
        theta = theta - theta.mean(axis=0)
    matrix = to_inputs(theta[:, :-1])
    return np.concatenate([matrix.ravel(), theta[:, -1] - matrix @ mean]), converged


@dataclass(frozen=True)
class _Problem:
    """`theta` has a row for each output: the weights of x - mean, and then the intercept."""

    model: Linear
    x: Matrix
    mean: Array
    response: Array
    shares: Array
    offsets: Array
    rotated: bool = False
    """Whether x has orthogonal columns that are not the model's inputs."""

    def on(self, centred: Array, rotated: bool) -> "_Problem":
        return replace(self, x=centred, mean=np.zeros(centred.shape[1]), rotated=rotated)

    def null(self) -> Array:
        """Return the intercepts' own fit."""
        theta, means = np.zeros((self.model.columns, len(self.mean) + 1)), self.response.mean(0)
        theta[:, -1] = self.model.family.link(means) - self.offsets
        return theta

    def matching(self, outputs: Array, matrix: Array) -> Array:
        """Return the theta of a model that has these outputs and this matrix."""
        if self.rotated:
            matrix = outputs.T @ self.x / _squares(self.x, np.ones((len(outputs), 1)))
        return np.column_stack([matrix, outputs.mean(axis=0)])

    def value(self, theta: Array) -> Array:
        loss = self.model.family.value(*self._terms(theta))
        return np.asarray(loss + self.model.ridge * np.square(theta[:, :-1]).sum())

    def gradient(self, theta: Array) -> Array:
        return self._backward(self.model.family.gradient(*self._terms(theta)), theta)

    def inverse(self, theta: Array) -> Inverse:
        small = theta.size <= _FACTORED and isinstance(self.x, np.ndarray)
        return self._factored(theta) if small else self._iterative(theta)

    def is_optimal(self, theta: Array) -> bool:
        """Whether a further step would hardly move the outputs.

        It is for where an objective near 0 is mostly rounding error.
        """
        step, accurate = self.inverse(theta)(self.gradient(theta))
        return accurate and bool(abs(self._forward(step)).max() < _STILL)

    def _factored(self, theta: Array) -> Inverse:
        design = np.column_stack([self.x - self.mean, np.ones(len(self.response))])
        hessian = self.model.family.hessian(design, *self._terms(theta))
        ridges = np.zeros_like(theta)
        ridges[:, :-1] = 2 * self.model.ridge
        diagonal = (1 + _DAMPING) * hessian.diagonal() + ridges.ravel()
        np.fill_diagonal(hessian, np.where(diagonal > 0, diagonal, 1))
        factors = scipy.linalg.lu_factor(hessian, check_finite=False)

        def inverse(gradient: Array) -> tuple[Array, bool]:
            step = scipy.linalg.lu_solve(factors, gradient.ravel(), check_finite=False)
            return step.reshape(theta.shape), True

        return inverse

    def _iterative(self, theta: Array) -> Inverse:
        family, terms = self.model.family, self._terms(theta)
        own, times_hessian = family.diagonal(*terms), family.product(*terms)
        totals, raw = own.sum(axis=0)[:, None], _squares(self.x, own)
        spread = raw - 2 * (own.T @ self.x) * self.mean + totals * self.mean**2
        diagonal = np.hstack([np.maximum(spread, _FLAT * raw) + 2 * self.model.ridge, totals])
        diagonal = np.where(diagonal > 0, diagonal, 1).ravel()

        def product(flat: Array) -> Array:
            step = flat.reshape(theta.shape)
            products = self._backward(times_hessian(self._forward(step)), step)
            return np.asarray(products.ravel() + _DAMPING * diagonal * flat)

        def inverse(gradient: Array) -> tuple[Array, bool]:
            # In units of the diagonal, so that the columns' scales do not decide when to stop.
            scale, shape = diagonal**-0.5, (theta.size, theta.size)
            hessian = scipy.sparse.linalg.LinearOperator(
                shape, lambda flat: scale * product(scale * flat), dtype=float
            )
            right = scale * gradient.ravel()
            step, failed = scipy.sparse.linalg.cg(
                hessian, right, rtol=1e-3, atol=1e-14 * self.value(theta) ** 0.5, maxiter=_CG_STEPS
            )
            return (scale * step).reshape(theta.shape), not failed

        return inverse

    def _terms(self, theta: Array) -> tuple[Array, Array, Array]:
        return self._forward(theta) + self.offsets, self.response, self.shares

    def _forward(self, theta: Array) -> Array:
        return np.asarray(self.x @ theta[:, :-1].T + (theta[:, -1] - theta[:, :-1] @ self.mean))

    def _backward(self, errors: Array, theta: Array) -> Array:
        totals = errors.sum(axis=0)[:, None]
        ridge = 2 * self.model.ridge * theta[:, :-1]
        return np.hstack([(self.x.T @ errors).T - totals * self.mean + ridge, totals])


def _reduced(problem: _Problem) -> tuple[_Problem, Callable[[Array], Array]]:
    """Return an equivalent problem, and the map from its weights to those of the inputs."""
    x, mean, model = problem.x, problem.mean, problem.model
    (rows, inputs), rank = x.shape, min(x.shape)
    variance = _squares(x, np.full((rows, 1), 1 / rows)).sum() - mean @ mean
    fits, faint = rows * inputs <= _CELLS, model.ridge <= _FAINT * variance or not model.ridge
    if faint and fits and rank <= 2 * _FACTORED:
        centred = dense(x) - mean
        centred[:, np.ptp(centred, axis=0) == 0] = 0
        # Without a ridge, the columns' units do not matter.
        units = (
            np.ones(inputs) if model.ridge or rows <= inputs else np.linalg.norm(centred, axis=0)
        )
        units[units == 0] = 1
        left, sizes, right = np.linalg.svd(centred / units, full_matrices=False)
        kept = sizes > _FLAT * sizes.max(initial=0)
        return problem.on((left * sizes)[:, kept], True), lambda w: w @ right[kept] / units
    if faint or (rank + 1) * model.columns > _FACTORED:
        if isinstance(x, np.ndarray) and np.count_nonzero(x) < _SPARSE * x.size:
            problem = replace(problem, x=scipy.sparse.csr_array(x))
        return problem, lambda w: w
    if rows >= inputs:
        return problem.on(dense(x) - mean, False) if fits else problem, lambda w: w
    # The optimum lies in the span of the rows.
    if isinstance(x, np.ndarray):
        x, mean = x - mean, np.zeros(inputs)
    along = x @ mean
    values, vectors = np.linalg.eigh(dense(x @ x.T) - along - along[:, None] + mean @ mean)
    kept = values > _FLAT * (values[-1] + rows * mean @ mean)
    left, sizes = vectors[:, kept], values[kept] ** 0.5

    def to_inputs(weights: Array) -> Array:
        duals = left @ (weights / sizes).T
        return np.asarray((x.T @ duals).T - np.outer(duals.sum(axis=0), mean))

    return problem.on(left * sizes, True), to_inputs


def _squares(x: Matrix, weights: Array) -> Array:
    """Sum each column's squares, once for each column of weights."""
    return np.asarray(((x * x).T @ weights).T)

"""Cross-entropy: logistic regression on one logit, and multinomial on one for each class."""

import numpy as np
import scipy

from base.arrays import Array
from data.schema.targets import Target
from models.families.base import RowWise, Scores

#: The probability that log loss grants at least, also to a class that no training row holds.
#: It is the clip that scikit-learn's `log_loss` long had.
_LEAST_PROBABILITY = 1e-15


class Categorical(RowWise):
    task, loss, headline, ratio = "classification", "log_loss", "log_loss", "odds_ratio"
    score_names = "accuracy", "auc", "log_loss", "brier"

    def predict(self, outputs: Array) -> Array:
        return np.asarray(log_probabilities(outputs).argmax(axis=1))

    def steadied(self, response: Array) -> Array:
        each = np.hstack([1 - response, response]) if response.shape[1] == 1 else response
        return smoothed(response, lacking(each.sum(axis=0)))

    def errors(self, outputs: Array, y: Array, target: Target, weights: Array) -> Array:
        logs = log_probabilities(outputs)[np.arange(len(y)), y.astype(np.intp)]
        logs = np.maximum(np.where(y < 0, -np.inf, logs), np.log(_LEAST_PROBABILITY))
        return np.asarray(-weights * logs)

    def scores(self, outputs: Array, y: Array, target: Target, weights: Array) -> Scores:
        logs = log_probabilities(outputs)
        misses = np.exp(logs) - (y[:, None] == np.arange(logs.shape[1]))
        squares = (np.square(misses).sum(axis=1) + (y < 0)) / (2 if logs.shape[1] == 2 else 1)
        return {
            "accuracy": float(np.average(self.predict(outputs) == y, weights=weights)),
            "auc": _auc(logs, y.astype(np.intp), weights),
            "log_loss": float(self.errors(outputs, y, target, weights).sum() / weights.sum()),
            "brier": float(np.average(squares, weights=weights)),
        }


class Logistic(Categorical):
    name, curvature_bounds = "logistic", (0, 1 / 4)

    def losses(self, outputs: Array, response: Array) -> Array:
        # This form loses no digits to a large logit, and allows a response between 0 and 1.
        wrong = ((outputs > 0) - response) * outputs
        return np.asarray((np.log1p(np.exp(-abs(outputs))) + wrong)[..., 0])

    def link(self, means: Array) -> Array:
        return np.asarray(np.log(means / (1 - means)))

    def derivatives(self, outputs: Array, response: Array) -> Array:
        return np.asarray(scipy.special.expit(outputs) - response)

    def curvature(self, outputs: Array) -> Array:
        return np.asarray((odds := np.exp(-abs(outputs))) / (1 + odds) ** 2)[..., None]


class Multinomial(Categorical):
    name, curvature_bounds = "multinomial", (0, 1 / 2)  # Böhning's bound

    def columns(self, classes: int) -> int:
        return classes

    def link(self, means: Array) -> Array:
        return np.asarray(np.log(means) - np.log(means).mean())

    def response(self, y: Array, like: Array) -> Array:
        return np.equal(y[..., None], np.arange(like.shape[-1]), out=np.empty_like(like))

    def losses(self, outputs: Array, response: Array) -> Array:
        shifted = outputs - outputs.max(axis=-1, keepdims=True)
        return np.asarray(np.log(np.exp(shifted).sum(axis=-1)) - (shifted * response).sum(axis=-1))

    def derivatives(self, outputs: Array, response: Array) -> Array:
        softmax: Array = np.exp(outputs - outputs.max(axis=-1, keepdims=True))
        softmax /= softmax.sum(axis=-1, keepdims=True)
        softmax -= response
        return softmax

    def curvature(self, outputs: Array) -> Array:
        softmax = scipy.special.softmax(outputs, axis=-1)[..., None]
        return np.asarray(softmax * (np.eye(outputs.shape[-1]) - softmax.mT))

    def diagonal(self, outputs: Array, response: Array, weights: Array) -> Array:
        softmax = scipy.special.softmax(outputs, axis=-1)
        return np.asarray(softmax * (1 - softmax) * weights[..., None])

    def hessian(
        self, x: Array, outputs: Array, response: Array, weights: Array, factors: Array | int = 1
    ) -> Array:
        """Return the Hessian, whose block for two classes j and k is the sum of -p_j p_k x x'.

        All blocks come from one Gram matrix, of which BLAS computes only half. A row of blocks sums
        to 0, which gives the diagonal ones without the cancellation in p - p^2.
        """
        roots = scipy.special.softmax(outputs, axis=-1) * np.sqrt(weights * factors)[..., None]
        stack, shape = x.shape[:-2], (outputs.shape[-1], x.shape[-1])
        rows = (roots[..., None] * x[..., None, :]).reshape(*x.shape[:-1], np.prod(shape))
        hessian = -(rows.mT @ rows)
        blocks = hessian.reshape(stack + 2 * shape)
        diagonal = np.einsum("...jajb->...jab", blocks)  # a view
        diagonal[:] = 0
        diagonal -= blocks.sum(axis=-2)
        return np.asarray(hessian)


def lacking(counts: Array) -> Array:
    """Return the share that half a row makes for each class that has none, and 0 for the others."""
    halves = (counts == 0) / 2
    return np.asarray(halves / (counts + halves).sum(axis=-1, keepdims=True))


def smoothed(response: Array, shares: Array) -> Array:
    """Give each class this share of every row's label. One column is the second class's."""
    shares = shares[..., None, :]
    kept = 1 - shares.sum(axis=-1, keepdims=True)
    return np.asarray(kept * response + shares[..., -response.shape[-1] :])


def log_probabilities(outputs: Array) -> Array:
    """Return (rows, classes) log-probabilities. One column is the second class's logit."""
    logits = np.hstack([np.zeros_like(outputs), outputs]) if outputs.shape[1] == 1 else outputs
    shifted = logits.astype(np.float64) - logits.max(axis=1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True)))


def _auc(logs: Array, true: Array, weights: Array) -> float | None:
    """Return the AUC of each class against the rest, averaged over the classes that are present."""
    present = np.unique(true)
    if len(present) < 2:
        return None
    if logs.shape[1] == 2:  # the odds tell rows apart where a probability has rounded to 1
        logs = logs - logs[:, ::-1]
    areas = []
    for label in present[present >= 0].tolist():
        order = np.argsort(logs[:, label])  # searching in order is far quicker
        own, others = order[true[order] == label], order[true[order] != label]
        hits = logs[own, label]
        rest, below = logs[others, label], np.append(0, np.cumsum(weights[others]))
        beaten = sum(below[np.searchsorted(rest, hits, side=side)] for side in ("left", "right"))
        areas.append(np.average(beaten, weights=weights[own]) / (2 * below[-1]))
    return float(np.mean(areas))

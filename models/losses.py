"""Squared error and cross-entropy, as functions of a model's outputs."""

import numpy as np

from data.arrays import Array


def log_probabilities(outputs: Array) -> Array:
    """Return (rows, classes) log-probabilities. One column is the second class's logit."""
    logits = np.hstack([np.zeros_like(outputs), outputs]) if outputs.shape[1] == 1 else outputs
    shifted = logits - logits.max(axis=1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True)))


def squared_error(outputs: Array, y: Array) -> tuple[float, Array]:
    """Return the mean loss and its gradient with respect to `outputs`."""
    errors = outputs - y[:, None].astype(outputs.dtype)
    rows = max(len(y), 1)
    return float((errors * errors).sum()) / rows, errors * (2 / rows)


def cross_entropy(outputs: Array, y: Array) -> tuple[float, Array]:
    """Return the mean loss and its gradient with respect to `outputs`."""
    logs = log_probabilities(outputs)
    true = np.arange(len(y)), y.astype(np.intp)
    errors = np.exp(logs)
    errors[true] -= 1
    rows = max(len(y), 1)
    return -float(logs[true].sum()) / rows, errors[:, -outputs.shape[1] :] / rows

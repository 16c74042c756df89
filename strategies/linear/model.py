"""A job's linear model: its size, which of its weights vary between sites, and its prior."""

import numpy as np

from base.arrays import Array
from data.schema.rules import units
from models.linear.model import Linear
from strategies.engine import Job
from strategies.linear.basis import Basis
from strategies.linear.variances import Prior, Specification

#: The most parameters whose Hessian is sent, without rules and with them. Budgets.
MOST_PLAIN, MOST_PARAMETERS = 400, 1000
#: The most numbers that the server holds of the sites' own Hessians, for one fold. A budget.
MOST_NUMBERS = 10_000_000
#: The first ridge of the mixed model, before the rows say more. It hardly shrinks anything.
_FAINT = 1e-6


def is_small(job: Job) -> bool:
    """Whether the model is linear, and small enough for its Hessian to be sent."""
    model = job.model
    plain = model.columns * (job.schema.plain + 1)
    return isinstance(model, Linear) and plain <= MOST_PLAIN and model.size <= MOST_PARAMETERS


def linear(job: Job) -> Linear:
    """Return the job's model, which must be linear."""
    assert isinstance(job.model, Linear)
    return job.model


def varying_inputs(job: Job, more_rules: int = 0) -> int:
    """Count the inputs whose weights the mixed model lets vary. A rule's does not."""
    model, plain = job.model, job.schema.plain
    size = model.size + model.columns * more_rules
    numbers = len(job.sites) * model.columns * (plain + 1) * size
    possible = is_small(job) and numbers <= MOST_NUMBERS
    return plain if possible and job.settings.mixed.slopes != "none" else 0


def varying_weights(job: Job, inputs: int | None = None) -> Array:
    """Return the places of the intercepts, and of the weights of so many first inputs."""
    inputs = varying_inputs(job) if inputs is None else inputs
    return np.sort(linear(job).places[:, [*range(inputs), -1]].ravel())


def specification(job: Job) -> Specification:
    """Return what the mixed model estimates. Unless the ridge is set, that includes the ridge."""
    tuned = job.settings.model.ridge == "auto" and (is_small(job) or job.settings.mixed.shrink)
    alike = job.settings.mixed.slopes == "alike"
    return Specification(job.model.penalised, job.model.family.dispersed, alike, tuned)


def first_prior(job: Job, variances: Array, rows: float) -> Prior:
    return Prior(variances, _FAINT if specification(job).tune_ridge else job.model.ridge * rows)


def better_basis(job: Job, basis: Basis, hessian: Array) -> Array | None:
    """Return the matrix of a better basis if the job's numeric inputs are nearly collinear."""
    features, places = job.schema.features, linear(job).places
    kinds = [x.kind in ("number", "date", "vector", "product") for x in features]
    numeric = np.repeat(kinds, [x.width for x in features]).astype(bool)
    if not numeric.any():
        return None
    means = [np.broadcast_to(getattr(x, "mean", 0), x.width) for x in features]
    diagonal = np.maximum(basis.diagonal(hessian), 0)
    # The intercept's entry is the rows' total curvature. Without it, take 1 for an event or a row.
    ones = np.sqrt(diagonal[places[0, -1]] or job.schema.events or job.schema.rows)
    magnitudes = np.sqrt(diagonal)
    magnitudes[places[:, : len(numeric)]] += ones * abs(np.hstack(means)) / units(features)[:, 1]
    return basis.improved(hessian, places, numeric, magnitudes)

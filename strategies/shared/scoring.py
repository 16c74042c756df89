"""Scoring a fit at the sites. It is the last step of every fit, and reads the test rows."""

from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any, Literal

import numpy as np

from base.arrays import Array
from base.errors import at_site
from data.schema.splits import Use
from data.schema.targets import Clusters
from data.sites import Rows, Site, rows_of_all
from models.base import Model, Trainable
from models.clustering.scores import cluster_scores
from models.families import calibration
from models.families.base import Scores
from models.registry import AnyModel
from strategies.engine import Fit, Given, Inputs, Job, Part, batch_step, declare
from strategies.engine.steps import given_at

#: Stands for a loss that is not finite, which a reply cannot hold.
_DIVERGED = 1e30
#: What `offer` sends, and what `for_scoring` does.
SCORED = Inputs("trunk[trunk]", "weights[head], fitted", {"model": AnyModel})
CALIBRATED = SCORED | Inputs(options={"calibrate?": Literal["train", "test"]})


def offer(fit: Fit, label: str = "") -> dict[str, Any]:
    """Return the arguments of a request that gives each site its own model."""
    return {
        "shared": {f"{label}trunk": fit.trunk},
        "each": {f"{label}weights": fit.weights, f"{label}fitted": fit.weights.index >= 0},
        "options": {f"{label}model": fit.model.model_dump()},
    }


def for_scoring(job: Job, fit: Fit) -> dict[str, Any]:
    """Return the `offer` for the final scores, with any rows to calibrate on."""
    arguments, split = offer(fit), job.schema.split
    if job.schema.counts:
        arguments["options"]["calibrate"] = "test" if split.test or split.column else "train"
    return arguments


def offered(given: Given, label: str = "") -> tuple[Model, Array | None]:
    """Return the model that `offer` has sent, and the site's weights if it has any."""
    return given[f"{label}model"], _weights(given, label)


def _weights(given: Given, label: str = "") -> Array | None:
    head = given[f"{label}weights"]
    weights = np.concatenate([given[f"{label}trunk"], head], dtype=head.dtype)
    return weights if given[f"{label}fitted"] else None


@declare(
    "scoring.score",
    CALIBRATED,
    note="rows.train, rows.test, train.*, test.*",
    sums=f"calibration[{calibration.BINS}, 3] if calibrate",
)
@batch_step
def score(job: Job, sites: Sequence[Site], common: Given, each: Given) -> Iterator[Part]:
    """Reveals the numbers of fitted and of test rows, and the task's scores on each. With one test
    row, they are that row's error. A null `auc` or `r2` says that all targets are equal. For
    classes, also the count, mean prediction and outcomes of runs of at least 5 scored rows.
    """
    model = common["model"]
    fitted, tested = rows_of_all(sites, Use.TRAIN, Use.VALIDATION), rows_of_all(sites, Use.TEST)
    for at, site in enumerate(sites):
        given, parts = given_at(common, each, at), {"train": fitted[at], "test": tested[at]}
        with at_site(site.name):
            part = _scored(site, model, _weights(given), parts, given.get("calibrate", ""))
        yield part


def _scored(
    site: Site, model: Model, weights: Array | None, parts: dict[str, Rows], calibrate: str
) -> Part:
    target = site.target

    def scores(rows: Rows) -> Scores:
        if weights is None or not len(rows):
            return {}
        if isinstance(model, Trainable) and not isinstance(target, Clusters):
            return model.family.scores(model.outputs(weights, rows.x), rows.y, target, rows.weights)
        return cluster_scores(model, weights, rows, site.fitting)

    counts = {name: len(rows) for name, rows in parts.items()}
    sums, shown = {}, parts.get(calibrate)
    developed = site.name not in site.schema.split.held_out
    if developed and shown and weights is not None and isinstance(model, Trainable):
        outputs = model.outputs(weights, shown.x)
        sums["calibration"] = calibration.tally(outputs, shown.y, shown.weights, site.least_rows)
    return Part({}, sums, {"rows": counts} | {name: scores(rows) for name, rows in parts.items()})


def held_out_errors(site: Site, model: Model, weights: Array | None) -> Array:
    """Return each test row's loss in the user's units; none, without weights."""
    rows = site.rows(Use.TEST)
    if weights is None or not len(rows):
        return np.empty(0)
    assert isinstance(model, Trainable)
    outputs = model.outputs(weights, rows.x)
    return model.family.errors(outputs, rows.y, site.target, rows.weights)


def means(scores: list[Scores]) -> Scores:
    """Average each score over the sites where it is defined. Every site counts the same."""
    names = dict.fromkeys(name for site in scores for name in site)
    defined = {k: [x for site in scores if (x := site.get(k)) is not None] for k in names}
    return {name: fmean(values) if values else None for name, values in defined.items()}


@declare("scoring.training_loss", SCORED, own="loss, rows")
def training_loss(job: Job, site: Site, given: Given) -> Part:
    """Reveals the loss under each learning rate that is tried, and the number of fitted rows."""
    (model, weights), rows = offered(given), site.fitting
    if weights is None or not isinstance(model, Trainable):
        return Part({"loss": 0, "rows": 0})
    with np.errstate(all="ignore"):
        loss = np.fmin(model.loss(weights, rows) + model.penalty(weights), _DIVERGED)
    return Part({"loss": loss, "rows": len(rows)})

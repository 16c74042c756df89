"""The end of cross-validation on summaries, at a site."""

import numpy as np

from data.sites import Site
from models.linear.solving import solve_alone
from strategies.engine import Given, Inputs, Job, Part, declare
from strategies.engine.inputs import Amount, Count
from strategies.linear.folds import FOLDS, in_folds
from strategies.linear.model import linear


@declare(
    "auto.score_folds",
    Inputs(
        "folds[folds]",
        "weights[folds, fitted, parameters]",
        {"ridges": list[Amount], "candidates": Count, "simple": Count},
    ),
    own="losses[folds, candidates], rows[folds]",
    sums="squares[simple, candidates]",
)
def score_folds(job: Job, site: Site, given: Given) -> Part:
    """Score the weights that the server has fitted, and then the site's own under some ridges.

    Reveals each candidate's summed loss on each fold, and the fold's count; and for paired tests,
    the rows' squared differences from the losses of the first few.
    """
    model, errors, people = linear(job), [], []
    for fold, fitted in zip(given["folds"], given["weights"], strict=True):
        chosen = np.arange(FOLDS) == fold
        held, training = in_folds(site, chosen), in_folds(site, ~chosen)
        weights, own = [*fitted], job.initial_weights()
        for ridge in given["ridges"]:
            if len(held):
                own = solve_alone(model.model_copy(update={"ridge": ridge}), training, own)[0]
            weights.append(own)
        outputs = (model.outputs(one, held.x) for one in weights)
        terms = held.y, site.target, held.weights
        errors.append(np.array([model.family.errors(x, *terms) for x in outputs]))
        people.append(held.by_person(errors[-1].T).T)
    losses = np.hstack(people)
    squares = np.array([np.square(losses - one).sum(axis=1) for one in losses[: given["simple"]]])
    own_parts = {
        "losses": np.array([x.sum(axis=1) for x in errors]),
        "rows": np.array([x.shape[1] for x in errors]),
    }
    return Part(own_parts, {"squares": squares})

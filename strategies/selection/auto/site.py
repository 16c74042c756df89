"""The start and the end of cross-validation at a site."""

import numpy as np

from data.schema.splits import Use
from data.sites import Site
from models.linear.model import Linear
from models.linear.solving import solve_alone
from strategies.engine import Given, Job, Part, declare
from strategies.shared.scoring import held_out_errors, offered
from strategies.shared.summaries.folds import FOLDS, in_folds


@declare("auto.count_rows", own="rows[folds, 2]")
def count_rows(job: Job, site: Site, given: Given) -> Part:
    """Reveals, for each fold, the labelled rows that a search would train on, and the fold's."""
    folds = (job.varied({"settings": {}, "fold": fold}) for fold in range(given["folds"]))
    views = [site.under(fold.schema) for fold in folds]
    return Part({"rows": np.array([[len(x.holdout[0]), len(x.rows(Use.TEST))] for x in views])})


@declare("auto.validate", own="loss, rows")
def validate(job: Job, site: Site, given: Given) -> Part:
    """A fold's test rows are training or validation rows of the run. With no model, a site guesses.

    Reveals each candidate's summed loss on each fold, which may be one row, and the fold's count.
    """
    model, weights = offered(given)
    errors = held_out_errors(site, model, job.initial_weights() if weights is None else weights)
    return Part({"loss": errors.sum(), "rows": len(errors)})


@declare(
    "auto.score_folds",
    own="losses[folds, candidates], rows[folds]",
    sums="squares[simple, candidates]",
)
def score_folds(job: Job, site: Site, given: Given) -> Part:
    """Score the weights that the server has fitted, and then the site's own under some ridges.

    Reveals each candidate's summed loss on each fold, and the fold's count; and for paired tests,
    the rows' squared differences from the losses of the first few.
    """
    model, errors, people = job.model, [], []
    assert isinstance(model, Linear)
    for fold, fitted in zip(given["folds"], given["weights"], strict=True):
        held, training = (in_folds(site, (np.arange(FOLDS) == fold) == x) for x in (True, False))
        weights, own = [*fitted], job.initial_weights()
        for ridge in given["ridges"]:
            if len(held):
                own = solve_alone(model.model_copy(update={"ridge": ridge}), training, own)[0]
            weights.append(own)
        outputs = (model.outputs(one, held.x) for one in weights)
        terms = held.y, site.schema.target, held.weights
        errors.append(np.array([model.family.errors(x, *terms) for x in outputs]))
        people.append(held.by_person(errors[-1].T).T)
    losses = np.hstack(people)
    squares = np.array([np.square(losses - one).sum(axis=1) for one in losses[: given["simple"]]])
    own_parts = {
        "losses": np.array([x.sum(axis=1) for x in errors]),
        "rows": np.array([x.shape[1] for x in errors]),
    }
    return Part(own_parts, {"squares": squares})

"""Steps that send as sums what their plain forms send site by site."""

from collections.abc import Iterator, Sequence

import numpy as np

from base.arrays import dots
from data.sites import Site
from models.families import calibration
from models.linear.model import Linear
from strategies.engine import Given, Inputs, Job, Part, batch_step, declare
from strategies.engine.inputs import Count, Limit
from strategies.mixed.site import posterior
from strategies.shared import scoring
from strategies.shared.averaging.site import OFFER, ROUND, UPDATES, local_rounds
from strategies.shared.summaries.site import expand

#: A site halves its learning rate fewer times than this.
HALVINGS = 128


@declare("summed.train", OFFER | ROUND, sums=f"{UPDATES}, rows, loss, halvings[{HALVINGS}]")
@batch_step
def train(job: Job, sites: Sequence[Site], common: Given, each: Given) -> Iterator[Part]:
    """Reveals the totals of `averaging.train_models`, and how many sites lowered the learning rate
    how far.
    """
    for own, sums in ((x.own, x.sums) for x in local_rounds(job, sites, common, each)):
        halvings = (np.arange(HALVINGS) == np.rint(-np.log2(own["lr_factor"]))) * (own["rows"] > 0)
        totals = {"rows": own["rows"], "loss": own["rows"] * own["loss"], "halvings": halvings}
        yield Part(sums={**sums, **{name: np.asarray(x) for name, x in totals.items()}})


@declare(
    "summed.score",
    scoring.CALIBRATED | Inputs(options={"names": list[str], "count": Count}),
    sums=f"scores[2, count], defined[2, count], calibration[{calibration.BINS}, 3] if calibrate",
)
@batch_step
def score(job: Job, sites: Sequence[Site], common: Given, each: Given) -> Iterator[Part]:
    """Reveals the totals of `scoring.score`: each score's sum, and the sites that have it."""
    for part in scoring.score.function(job, sites, common, each):
        found = [[part.note[x].get(name) for name in common["names"]] for x in ("train", "test")]
        scores = np.array(found, float)
        yield Part(
            sums={**part.sums, "scores": np.nan_to_num(scores), "defined": ~np.isnan(scores)}
        )


@declare(
    "summed.marginalise",
    Inputs(
        """common[parameters], covariance[parameters, parameters], varying[varying],
        precisions[varying]""",
        options={"reach": Limit},
    ),
    sums="""total_hessian[parameters, parameters], gradient[parameters], curvatures[varying],
    misfit, squares[varying], freedom[varying]""",
)
def marginalise(job: Job, site: Site, given: Given) -> Part:
    """Reveals, of all sites together, the gradient and Hessian in the common weights once each
    site's deviation has followed them; the loss; and the deviations' squares and their degrees of
    freedom.
    """
    model, rows, varying, precisions = (
        job.model,
        site.fitting,
        given["varying"],
        given["precisions"],
    )
    assert isinstance(model, Linear)
    weights = given["common"].copy()
    weights[varying] += (
        own := posterior(model, rows, model.outputs(weights, rows.x), precisions)[0]
    )
    loss = expand(model, weights, rows, given["reach"])[0]
    coupling = loss.hessian[varying]
    inverse = np.linalg.inv(coupling[:, varying] + np.diag(precisions))
    gains = inverse @ coupling
    doubts = inverse.diagonal() + dots(gains @ given["covariance"], gains)
    sums = {"total_hessian": loss.hessian - coupling.T @ gains, "gradient": loss.gradients(weights)}
    sums |= {"curvatures": loss.hessian.diagonal()[varying], "misfit": loss.at(weights)}
    return Part(sums=sums | {"squares": own**2, "freedom": 1 - doubts * precisions})

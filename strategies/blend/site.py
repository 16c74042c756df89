"""Blending at a site."""

import numpy as np

from data.sites import Site
from strategies.blend.maths import deviations
from strategies.engine import Given, Inputs, Job, Part, declare
from strategies.engine.inputs import Count, Limit
from strategies.linear.folds import in_folds
from strategies.linear.model import linear
from strategies.linear.site import POINT, terms_at, weights_of
from strategies.trees.site import GROWING


@declare(
    "blend.stack",
    Inputs(
        "commons[models, parameters], varying[varying], shares[models]",
        "deviations[models, varying]",
        {"models": Count},
    ),
    sums="gradient[models], total_hessian[models, models]",
)
def stack(job: Job, site: Site, given: Given) -> Part:
    """Expand the validation rows' loss in the shares of a blend, near the given `shares`.

    Reveals that loss's gradient and Hessian. For regression, these are the summed products of the
    models' predictions with each other and with the target.
    """
    model, rows, models = linear(job), in_folds(site, ~GROWING), given["commons"].copy()
    if not len(rows):
        return Part()
    models[:, given["varying"]] += given["deviations"]
    terms = terms_at(model, given["shares"] @ models, rows)
    apart = np.array([model.outputs(weights, rows.x) - terms[0] for weights in models])
    flat, times_hessian = apart.reshape(len(apart), -1), model.family.product(*terms)
    hessian = flat @ np.reshape([*map(times_hessian, apart)], flat.shape).T
    gradient = flat @ model.family.gradient(*terms).ravel()
    return Part(sums={"gradient": gradient, "total_hessian": hessian})


@declare(
    "blend.validate",
    POINT | Inputs(options={"precisions": list[Limit], "candidates": Count}),
    own="losses[candidates], rows",
)
def validate(job: Job, site: Site, given: Given) -> Part:
    """Score the blend as it is, and with the site's deviation under each prior precision.

    Reveals each one's summed loss on the validation rows, and their count.
    """
    model, weights, held = linear(job), weights_of(given), in_folds(site, ~GROWING)
    if not len(held):
        return Part({"losses": np.zeros(given["candidates"]), "rows": 0})
    own = weights + deviations(model, weights, in_folds(site, GROWING), given["precisions"])
    outputs = (model.outputs(one, held.x) for one in (weights, *own))
    losses = [model.family.errors(x, held.y, site.target, held.weights).sum() for x in outputs]
    return Part({"losses": np.array(losses), "rows": len(held)})


@declare("blend.deviate", POINT | Inputs(options={"precision": Limit}), own="deviation[parameters]")
def deviate(job: Job, site: Site, given: Given) -> Part:
    """Reveals the site's own model: how it deviates from the blend in each weight."""
    (own,) = deviations(linear(job), weights_of(given), site.fitting, [given["precision"]])
    return Part({"deviation": own})

"""Steps that send as sums what their plain forms send site by site."""

from collections.abc import Iterator, Sequence

import numpy as np

from data.sites import Site
from models.families import calibration
from models.linear.deviation import conditional_mode
from strategies.engine import Given, Inputs, Job, Part, batch_step, declare
from strategies.engine.inputs import Count
from strategies.linear.model import linear
from strategies.shared import scoring
from strategies.shared.averaging.site import OFFER, ROUND, UPDATES, local_rounds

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
    scoring.CALIBRATED
    | Inputs(
        "precisions?[varying], varying?[varying]", options={"names": list[str], "count": Count}
    ),
    sums=f"scores[2, count], defined[2, count], calibration[{calibration.BINS}, 3] if calibrate",
)
@batch_step
def score(job: Job, sites: Sequence[Site], common: Given, each: Given) -> Iterator[Part]:
    """Reveals the totals of `scoring.score`: each score's sum, and the sites that have it."""
    if "precisions" in common:  # each site is scored with its own deviation, as it is in the clear
        weights = np.array([each["weights"][at] for at in range(len(sites))])
        precisions, varying = common["precisions"], common["varying"]
        for own, site in zip(weights, sites, strict=True):
            own[varying] += conditional_mode(linear(job), site.fitting, own, precisions, varying)[0]
        each = {**each, "weights": weights}
    for part in scoring.score.function(job, sites, common, each):
        named = [[part.note[x].get(name) for name in common["names"]] for x in ("train", "test")]
        scores = np.array(named, float)
        yield Part(
            sums={**part.sums, "scores": np.nan_to_num(scores), "defined": ~np.isnan(scores)}
        )

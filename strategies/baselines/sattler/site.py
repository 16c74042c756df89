"""Recursive splitting at a site: a round of averaging, and a sketch of the update."""

from collections.abc import Iterator, Sequence

from base.arrays import Array
from data.sites import Site
from strategies.engine import Given, Inputs, Job, Part, batch_step, declare
from strategies.engine.inputs import Size
from strategies.shared.averaging.site import OFFER, OWN, ROUND, UPDATES, Round, local_rounds
from strategies.shared.sketch import LONG, sketch


@declare(
    "sattler.train_and_sketch",
    OFFER | ROUND | Inputs(options={"length": Size}),
    own=f"{OWN}, sketch[length]",
    sums=UPDATES,
)
@batch_step
def train_and_sketch(job: Job, sites: Sequence[Site], common: Given, each: Given) -> Iterator[Part]:
    """Train for a round, and sketch the update.

    Reveals what `averaging.train_models` does, and the update in up to 4,096 numbers.
    """
    return local_rounds(job, sites, common, each, _sketch)


def _sketch(job: Job, done: Round) -> dict[str, Array]:
    return {"sketch": sketch(done.update, job.settings.seed, LONG) / max(len(done.site.fitting), 1)}

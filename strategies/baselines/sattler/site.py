"""Recursive splitting at a site: a round of averaging, and a sketch of the update."""

from collections.abc import Iterator, Sequence

from base.arrays import Array
from data.sites import Site
from strategies.engine.contract import Job, Part
from strategies.engine.steps import Given, batch_step, declare
from strategies.shared.averaging.site import Turn, take_turns
from strategies.shared.sketch import LONG, sketch


@declare("sattler.train_and_sketch")
@batch_step
def train_and_sketch(job: Job, sites: Sequence[Site], common: Given, each: Given) -> Iterator[Part]:
    return take_turns(job, sites, common, each, _sketch)


def _sketch(job: Job, turn: Turn) -> dict[str, Array]:
    return {"sketch": sketch(turn.update, job.settings.seed, LONG) / max(len(turn.site.fitting), 1)}

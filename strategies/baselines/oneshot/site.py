"""One-shot clustering at a site."""

from collections.abc import Iterator, Sequence

from data.sites import Site
from strategies.engine.contract import Job, Part
from strategies.engine.parallel import site_by_site
from strategies.engine.steps import Given, batch_step, declare
from strategies.shared.sketch import LONG, sketch
from strategies.shared.training import train


@declare("oneshot.sketch_model")
@batch_step
def sketch_model(job: Job, sites: Sequence[Site], common: Given, each: Given) -> Iterator[Part]:
    """Train alone, and sketch what that changed in the layers that groups do not share."""

    def answer(at: int) -> Part:
        change = train(job, sites[at], common["weights"], 1, rounds=common["rounds"])
        change = (change - common["weights"])[common["shared"] :]
        return Part(
            {"sketch": sketch(change, job.settings.seed, LONG), "rows": len(sites[at].fitting)}
        )

    return site_by_site(job, sites, answer)

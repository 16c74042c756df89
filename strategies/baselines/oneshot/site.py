"""One-shot clustering at a site."""

from data.sites import Site
from strategies.engine import Given, Inputs, Job, Part, declare
from strategies.engine.inputs import Count, Size
from strategies.engine.parallel import in_parallel
from strategies.shared.sketch import LONG, sketch
from strategies.shared.training import train


@declare(
    "oneshot.sketch_model",
    Inputs("weights[parameters]", options={"rounds": Count, "shared": Size, "length": Size}),
    own="sketch[length], rows",
)
@in_parallel
def sketch_model(job: Job, site: Site, given: Given) -> Part:
    """Train alone, and sketch the change of the model.

    Reveals what training alone changed in the head, in up to 4,096 numbers; the row count.
    """
    change = train(job, site, given["weights"], 1, rounds=given["rounds"]) - given["weights"]
    head = sketch(change[given["shared"] :], job.settings.seed, LONG)
    return Part({"sketch": head, "rows": len(site.fitting)})

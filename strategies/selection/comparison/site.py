"""Pairing two models' losses row by row, which only the site can do."""

import numpy as np

from data.schema.moments import Moments
from data.schema.splits import Use
from data.sites import Site
from strategies.engine import Given, Job, Part, declare
from strategies.shared.scoring import held_out_errors, offered


@declare("comparison.contrast", own="gains[methods, 3], alone, one_class")
def contrast(job: Job, site: Site, given: Given) -> Part:
    """Reveals, on the test rows: the moments of each method's gain over `local`, which is offered
    first; the loss under `local`; and whether all have one class.
    """
    alone, *others = (held_out_errors(site, *offered(given, label)) for label in given["labels"])
    gains = [Moments.of(alone - x if len(x) == len(alone) else np.empty(0)) for x in others]
    one_class = bool(job.model.classes) and len(np.unique(site.rows(Use.TEST).y)) == 1
    return Part({"gains": np.array(gains), "alone": Moments.of(alone).mean, "one_class": one_class})

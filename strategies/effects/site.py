"""What an interval needs of a site, beyond its summary."""

import numpy as np

from data.schema.features import Category, Date, Number
from data.schema.splits import Use
from data.sites import Site
from strategies.engine import Given, Inputs, Job, Part, declare
from strategies.engine.inputs import Count, Flag
from strategies.linear.model import linear
from strategies.linear.site import POINT, design, terms_at, weights_of


@declare(
    "effects.measure_scores",
    POINT | Inputs(options={"apart": Flag, "robust": Flag, "columns": Count}),
    own="people if apart",
    sums="""total_people, events, missing[columns],
    score_covariance[parameters, parameters] if robust""",
)
def measure_scores(job: Job, site: Site, given: Given) -> Part:
    """Reveals the numbers of people, of events, and of each column's missing cells. For counts, and
    with people or weights, also the sum of the products of each person's gradient. That shows the
    rows as a Hessian does, and most clearly those that the model fits worst.
    """
    model, rows, features = linear(job), site.fitting, job.schema.features
    names, people = [x.name for x in features], rows.people.max(initial=-1) + 1
    table = site.table.renamed(names).with_blanks(names)
    table = table.take(site.marked(Use.TRAIN, Use.VALIDATION))
    missing = [
        x.missing(table).sum() if isinstance(x, Category | Date | Number) else 0 for x in features
    ]
    events = rows.y[:, 0].sum() if job.schema.events else 0
    sums = {"total_people": people, "events": np.array(events), "missing": np.array(missing, int)}
    if given["robust"]:
        terms = terms_at(model, weights_of(given), rows)
        x = design(model, rows, given.get("basis"))
        scores = rows.by_person(model.family.contributions(x, *terms))
        scores = scores[:, np.argsort(model.places.ravel())]
        sums["score_covariance"] = scores.T @ scores
    return Part({"people": people} if given["apart"] else {}, sums)

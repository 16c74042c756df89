"""Sites that took no part: their model from a run that has a few common ones, and their scores."""

import numpy as np

from base.arrays import Array
from base.errors import FedkinError
from data.schema.people import head_count
from data.schema.splits import Use
from data.sites import Site
from models.base import Trainable
from models.families import baseline
from models.families.calibration import FEWEST
from models.performance import performance
from models.registry import AnyModel
from strategies.engine import Fit, Given, Inputs, Job, Newcomers, Part, Plan, Request, ask, declare
from strategies.engine.inputs import Amount, Count
from strategies.shared.averaging.models import JoinTerms, clarities
from strategies.shared.finetuning.site import fine_tune
from strategies.shared.scoring import SCORED, offered


def choose_among(job: Job, host: Fit) -> Plan[Newcomers]:
    """Do what the run's sites did last: take the model of the lowest loss, and perhaps tune it."""
    if host.welcome is None:
        none = np.full(len(job.sites), -1)
        return Newcomers(none, host.weights.options[:0], none, {})
    terms, options = JoinTerms(**host.welcome), host.weights.options
    shared = {"trunk": host.trunk, "heads": options[: terms.models]}
    # A newcomer that has no labelled rows joins the largest group.
    tuning = {"steps": terms.steps, "lr": terms.rate, "usual": _largest_group(host)}
    request = Request(choose_model, shared, options=tuning, attendance="all")
    own = (yield from ask(job, request)).own
    details = {
        site: {"placed_by": "rows" if rows else None}
        | (clarities(losses[None])[0] if rows and terms.models > 1 else {})
        for site, rows, losses in zip(job.sites, own["rows"], own["losses"], strict=True)
    }
    groups = None if host.groups is None else own["choice"]
    if not terms.steps:
        return Newcomers(own["choice"], options[:0], groups, details)
    return Newcomers(len(options) + np.arange(len(job.sites)), own["weights"], groups, details)


def usual_model(host: Fit) -> Array | None:
    """Return the common model, or that of the largest group. A fit may have neither."""
    options, index = host.weights.options, host.weights.index
    if "models" in (host.welcome or {}):  # which are `JoinTerms`
        return np.asarray(options[_largest_group(host)])
    users = np.bincount(index[index >= 0], minlength=1)
    return options[users.argmax()] if users.max() >= min(len(index), 2) else None


def _largest_group(host: Fit) -> int:
    return 0 if host.groups is None else int(np.bincount(host.groups[host.groups >= 0]).argmax())


@declare(
    "newcomers.choose_model",
    Inputs(
        "trunk[trunk], heads[models, head]", options={"steps": Count, "lr": Amount, "usual": Count}
    ),
    own="losses[heads], choice, rows, weights[parameters] if steps",
)
def choose_model(job: Job, site: Site, given: Given) -> Part:
    """Reveals each model's loss, the best one, the row count, and any fine-tuned model."""
    rows, heads = site.fitting, given["heads"]
    models = [np.concatenate([given["trunk"], head], dtype=heads.dtype) for head in heads]
    losses = np.array([trial.loss for trial in job.model.trials(models, rows)])
    choice = int(losses.argmin()) if len(rows) else given["usual"]
    own = {"losses": losses, "choice": choice, "rows": len(rows)}
    if not np.isfinite(losses).all():
        raise FedkinError(f"the loss on {site.table.origin} overflows. Look for huge values in it.")
    if not given["steps"]:
        return Part(own)
    tuned = fine_tune(job, site, models[choice], given["steps"], given["lr"])
    return Part(own | {"weights": tuned})


@declare(
    "newcomers.validate",
    SCORED | Inputs(each="hazards?[intervals]"),
    note="""rows, people, observed, expected, unknown, test.*, measures.auc, measures.concordance,
    measures.slope, measures.o_e, measures.o_minus_e""",
)
def validate(job: Job, site: Site, given: Given) -> Part:
    """Score a model on all of a held-out site's rows.

    Reveals the numbers of labelled rows and people, the task's scores, the observed and the
    expected total of the outcome, and the AUC or concordance, the calibration slope and observed
    against expected, with their standard errors. Also the rows of classes that the model lacks.
    Under the node's minimum, it sends none of them.
    """
    (model, weights), uses = offered(given), (Use.TRAIN, Use.VALIDATION, Use.TEST)
    rows, people = site.rows(*uses), head_count(site.people[site.marked(*uses)])
    if weights is None or not isinstance(model, Trainable) or people < site.least:
        return Part(note={})
    family, outputs = model.family, model.outputs(weights, rows.x)
    note = performance(family, outputs, rows, site.target, given.get("hazards"))
    note["test"] = family.scores(outputs, rows.y, site.target, rows.weights)
    if model.classes:
        unknown = rows.people[rows.y < 0]
        note["unknown"] = len(unknown) if head_count(unknown) >= site.least else 0
    return Part(note={"rows": len(rows), "people": people} | note)


@declare(
    "newcomers.tally_hazard",
    Inputs("trunk[trunk], heads[models, head]", options={"model": AnyModel}),
    sums=f"hazard[heads, 2, {baseline.INTERVALS}]",
)
def tally_hazard(job: Job, site: Site, given: Given) -> Part:
    """Add a fitted site's part to the baseline hazard that gives a held-out site's expected events.

    Reveals, for periods that hold at least 5 events and the node's minimum, or else all events:
    their number, and the time at risk weighted by a model's relative hazards. The periods' ends,
    and the end of follow-up, show to within 19%.
    """
    rows, least, sums = site.fitting, max(site.least_rows, FEWEST), []
    if site.target.task != "survival" or head_count(rows.people) < site.least:
        return Part()
    for head in given["heads"]:
        weights = np.concatenate([given["trunk"], head], dtype=head.dtype)
        risks = np.exp(given["model"].outputs(weights, rows.x)[:, 0], dtype=float)
        sums.append(baseline.tally(risks, rows.y, rows.weights, least))
    return Part(sums={"hazard": np.array(sums)})

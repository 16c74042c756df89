"""Local training as the supervised methods ask for it: from the settings to a `LocalTraining`."""

import math
from collections.abc import Iterable, Sequence

from base.arrays import Array
from base.errors import FedkinError, at_site
from base.seeds import derive
from data.sites import Rows, Site
from models.linear.model import Linear
from models.sgd.descent import guarded
from models.sgd.spec import Descent, LocalTraining, Start
from strategies.engine import Job

#: The default number of rounds for methods that average gradient steps.
ROUNDS = 30
#: The rounds for which learning rates run side by side. Rule of thumb.
TRIAL_ROUNDS = 5
#: Far above float32's rounding, so that how sites are dealt to nodes cannot decide.
SAME_LOSS = 1e-4
#: Half decades from Adam's customary 0.001 up, the usual one first.
_ADAM_RATES = 0.003, 0.001, 0.01, 0.03
#: Over a round's few steps, momentum goes about this many times as far.
_MOMENTUM_GAIN = 3


def learning_rates(job: Job) -> tuple[float, ...]:
    """Return the learning rates to try, the usual one first."""
    train = job.settings.train
    if train.lr != "auto":
        return (train.lr,)
    if job.lr:
        return (job.lr,)
    if train.optimizer == "adam":
        return _ADAM_RATES
    rates = job.model.learning_rates
    # Rare events flatten the loss and large counts steepen it, so the steps follow in half decades.
    halves = round(2 * math.log10(job.schema.rows / job.schema.events)) if job.schema.events else 0
    if isinstance(job.model, Linear) and job.schema.counts:
        halves = max(int(2 * math.log10(job.model.flatness(job.schema.counts))), 0)
    rates = tuple(lr * (3 if halves % 2 else 1) * 10 ** (halves // 2) for lr in rates)
    return tuple(lr / _MOMENTUM_GAIN for lr in rates) if train.optimizer == "momentum" else rates


def learning_rate(job: Job, round: int = 1) -> float:
    """Return the learning rate in force in a round, on the server or at a site.

    It is `train.lr` or, under `auto`, the one that the search chose, after any `train.decay`.
    """
    return local_training(job, round, learning_rates(job)[0]).lr


def local_training(job: Job, round: int, lr: float, proximal: float = 0.0) -> LocalTraining:
    """Return how the sites train in this round, as `train.*` sets it."""
    train = job.settings.train
    lr *= train.decay ** (round - 1)
    lr /= 1 + lr * proximal  # an implicit step on the proximal term, so that it cannot diverge
    auto, stragglers = train.lr == "auto", job.settings.federation.stragglers
    asked = lr, train.steps, train.batch, train.optimizer, proximal
    return LocalTraining(*asked, backtrack=auto, when=f"round {round}", stragglers=stragglers)


def seed_in(job: Job, round: int, site: Site) -> int:
    """Return the seed of a site's batches. All methods draw the same ones in the same round."""
    return derive(job.settings.seed, "batches", site.name, round)


def train_sites(
    job: Job, sites: Sequence[Site], starts: Sequence[Start], training: LocalTraining
) -> list[Descent]:
    """Take the steps at a few sites, or name the one at which they fail."""
    descents = guarded(job.model, starts, training)
    for site in (site for site, descent in zip(sites, descents, strict=True) if not descent):
        with at_site(site.name):
            if job.settings.train.lr != "auto":
                raise FedkinError(diverged(job.settings.train.lr, training.when))
            raise FedkinError(
                f"no learning rate lowers its loss in {training.when}. Look for huge values in its "
                "rows, and for a model whose outputs are not finite."
            )
    return [*filter(None, descents)]


def train_round(
    job: Job,
    sites: Sequence[Site],
    round: int,
    weights: Iterable[Array],
    training: LocalTraining,
    centre: Array | None = None,
) -> tuple[list[Array], list[Descent]]:
    """Train each site's `weights` on its fitting rows. Return the new weights, and the descents."""
    starts = [
        Start(start, site.fitting, seed_in(job, round, site), centre)
        for start, site in zip(weights, sites, strict=True)
    ]
    descents = train_sites(job, sites, starts, training)
    return list(map(Start.after, starts, descents)), descents


def diverged(lr: float, when: str) -> str:
    return (
        f"training diverged with train.lr={lr:g} in {when}. Lower train.lr, or set train.lr=auto."
    )


def train(
    job: Job,
    site: Site,
    weights: Array,
    round: int,
    *,
    rounds: int = 1,
    rows: Rows | None = None,
    rate: float | None = None,
    centre: Array | None = None,
    pull: float = 0.0,
) -> Array:
    """Take a site's local steps of `rounds` rounds, from this one on, and return its weights.

    `rows` are by default `site.fitting`, and `rate` is the learning rate. `pull` adds the proximal
    term pull / 2 * |w - centre|^2 to the objective.
    """
    weights = weights.astype(job.model.dtype, copy=False)
    rows, proximal = site.fitting if rows is None else rows, 0 if centre is None else pull
    for now in range(round, round + rounds):
        training = local_training(job, now, rate or learning_rates(job)[0], proximal)
        start = Start(weights, rows, seed_in(job, now, site), centre)
        weights = start.after(*train_sites(job, [site], [start], training))
    return weights

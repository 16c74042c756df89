"""Finding the start, the groups and a learning rate, with the validation rows held out."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from base.arrays import Array, Json
from base.errors import FedkinError
from strategies.engine import Job, Plan, Request, ask, together
from strategies.ifca import site
from strategies.ifca.maths.grouping import first_groups
from strategies.ifca.maths.pruning import Verdict
from strategies.ifca.maths.shares import by_shares
from strategies.ifca.server.phases import Choosing, Pruning, rounds_to_hear, search_regime
from strategies.shared.averaging.models import NONE, Models
from strategies.shared.averaging.server import Averaging, Regime, Trained, final_loss, run
from strategies.shared.search import rank
from strategies.shared.sketch import sketch_length

#: A search starts from so many models, or twice as many if they have few parameters. Tuned.
_MODELS, _FEW = 16, 1000
#: The rounds for which they train before any is judged. Tuned.
_WARM_UP = 8
#: If more than this share of them is needed, some may hold two groups, so the search starts again
#: with twice as many. Tuned.
_CROWDED = 0.75
_MOST_MODELS = 128  # a budget
_MOST_PARTS = 10  # into which class shares may cut a group; a budget


class Found(NamedTuple):
    """The result of a search for groups."""

    models: Models
    tried: int = 0
    """The models at the start, or 0 if there was no search."""
    dropped: Sequence[Verdict] = ()
    weakest: Verdict | None = None
    """The test of the least needed model that stayed."""
    crowded: bool = False
    """Whether more models might have found more groups."""
    splits: Sequence[Json] = ()
    """The groups that were then cut by class shares."""


def pretrained(job: Job) -> Plan[Array]:
    """Return the initial weights, after any rounds of FedAvg that `ifca.pretrain` asks for."""
    if not (rounds := job.settings.ifca.pretrain):
        return job.initial_weights()
    # A search follows, whose validation rows must be new to the models.
    trained = yield from run(Averaging(job, Models.single(job), rounds, Regime(rows="training")))
    return trained.models.weights(0)


def trunk_size(job: Job) -> int:
    """Count the leading weights that all groups share."""
    head = job.settings.ifca.head
    return 0 if head == "all" else job.model.trunk_size(head)


def check_head(job: Job) -> None:
    if (head := job.settings.ifca.head) != "all" and not trunk_size(job):
        raise FedkinError(
            f"ifca.head={head} leaves no layer of this model to share. Give it fewer layers, "
            "unset it, or choose a deeper model.name."
        )


def sketched(job: Job, weights: Array) -> Plan[tuple[Array, Array]]:
    """Return the labelled sites' sketched gradients, and every site's rows of each class."""
    options = {"length": sketch_length(len(weights))}
    replies = yield from ask(job, Request(site.sketch_gradients, {"weights": weights}, {}, options))
    counts = replies.over("counts", np.zeros((len(job.sites), job.model.classes or 1), dtype=int))
    return replies.own["sketches"][replies.own["counts"].any(axis=1)], counts


def first_choices(sketches: Array, counts: Array, most: int) -> Array:
    """Return each site's first group. A site without labels has no sketch, and gets no group."""
    choices, labelled = np.full(len(counts), NONE), counts.any(axis=1)
    choices[labelled] = first_groups(sketches, counts[labelled], most)
    return choices


def from_sketches(job: Job, weights: Array) -> Plan[Found]:
    """Cut the sites into too many groups by their gradients, train these, and prune them."""
    sketches, counts = yield from sketched(job, weights)
    regime, rounds = (
        search_regime(job, Regime(rows="search")),
        max(_WARM_UP, rounds_to_hear(job)),
    )
    for models in sizes_to_try(job):
        start = Models.copies(weights, first_choices(sketches, counts, models), trunk_size(job))
        trained = yield from run(Averaging(job, start, rounds, regime))
        # Under skew the first groups may be far fewer than were allowed.
        found = yield from pruned(job, trained, regime, models)
        if not found.crowded:
            break
    return split_by_shares(job, found, counts)


def sizes_to_try(job: Job) -> Iterator[int]:
    """Yield the numbers of models to start from, each for when the one before proves too few."""
    clusters = job.settings.ifca.clusters
    yield (size := max(_first_models(job), 0 if clusters == "auto" else 2 * clusters))
    while (size := 2 * size) <= _MOST_MODELS:
        yield size


def from_random(job: Job, weights: Array, regime: Regime) -> Plan[tuple[Trained, Json]]:
    """Run the paper's IFCA from each random start. Return the best, and the details of all."""
    ifca, shared = job.settings.ifca, trunk_size(job)
    clusters = _first_models(job) if ifca.clusters == "auto" else ifca.clusters

    def restart(number: int) -> Plan[Trained]:
        rngs = [job.rng(f"start {number}", round=j) for j in range(clusters)]
        heads = np.array([job.model.random(rng)[shared:] for rng in rngs])
        models = Models(weights[:shared], heads, np.full(len(job.sites), NONE))
        return run(Choosing(job, models, regime=regime))

    if ifca.restarts == 1:
        return (yield from restart(0)).sound(job), {}
    ends = yield from together(job, "restarts", [restart(n) for n in range(ifca.restarts)])
    losses = [final_loss(end.state) for end in ends]
    details = {"restart_losses": [loss if loss < np.inf else None for loss in losses]}
    return ends[rank(losses)[0]].sound(job), details


def pruned(job: Job, trained: Trained, regime: Regime, allowed: int) -> Plan[Found]:
    """Train on for a few rounds, and drop the models that validation rows show no need for.

    `allowed` is the number of models that the search could have started from.
    """
    tried = len(trained.models)
    # The best learning rate is barely stable, and a model that stumbles once is dropped for good.
    factor = 0.5 if job.settings.train.lr == "auto" else 1  # tuned
    regime = search_regime(job, replace(regime, lr=factor * trained.lr))
    state = yield Pruning(job, trained.models, regime, bounds(job, tried))
    models, weakest = replace(trained, state=state).sound(job).models, state.info.get("weakest")
    dropped = [Verdict(*verdict) for verdict in state.info.get("dropped", [])]
    crowded = is_crowded(job, models, allowed)
    return Found(models, tried, dropped, weakest and Verdict(*weakest), crowded)


def bounds(job: Job, tried: int) -> tuple[int, int]:
    """Return the most models that pruning may leave, and the fewest."""
    ifca = job.settings.ifca
    most = tried if ifca.clusters == "auto" else ifca.clusters
    return most, 1 if ifca.prune or ifca.clusters == "auto" else most


def is_crowded(job: Job, kept: Models, tried: int) -> bool:
    """Say whether a search that starts from more models might find more groups."""
    most_are_needed = len(kept) > _CROWDED * tried
    sites_shared_models = (kept.choices != NONE).sum() > tried
    return bool(job.settings.ifca.clusters == "auto" and most_are_needed and sites_shared_models)


def _first_models(job: Job) -> int:
    return _MODELS * (2 if job.model.size <= _FEW else 1)


def split_by_shares(job: Job, found: Found, counts: Array) -> Found:
    """Split the groups whose sites differ in their class shares, which the search ignores."""
    models, clusters = found.models, job.settings.ifca.clusters
    heads, choices, splits = list(models.heads), models.choices.copy(), []
    for group, head in enumerate(models.heads):
        members = np.flatnonzero((models.choices == group) & counts.any(axis=1))
        most = _MOST_PARTS if clusters == "auto" else clusters - len(heads) + 1
        labels, bic_lead = by_shares(counts[members], most)
        if bic_lead:
            choices[members] = np.where(labels, len(heads) + labels - 1, group)
            heads += [head] * labels.max()
            splits.append({"sites": np.bincount(labels).tolist(), "bic_lead": bic_lead})
    return found._replace(models=Models(models.trunk, np.array(heads), choices), splits=splits)

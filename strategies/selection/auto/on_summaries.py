"""Cross-validating on summaries: the server fits the candidates, and the sites score them once."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from base.arrays import Array
from base.logs import log
from strategies.baselines.server import FedAvg, Local
from strategies.blend.server import BLEND, Blended, blend
from strategies.engine import Job, Plan, Request, ask, together
from strategies.engine.federation import Federation
from strategies.engine.lanes import schedule
from strategies.engine.procedure import Procedure
from strategies.linear.folds import FOLDS
from strategies.linear.model import is_small
from strategies.linear.summaries import Summaries, summarise
from strategies.mixed.server import Mixed, Pooled
from strategies.selection.auto import site
from strategies.selection.auto.candidates import (
    ENOUGH,
    ON_SUMMARIES,
    Candidate,
    Selected,
    candidates_for,
)
from strategies.selection.auto.server import WITHOUT_A_SITE, unvalidated
from strategies.trees.server import Stage

#: With fewer rows to fit, the blend is not tried. Rule of thumb.
_ROWS_TO_BLEND = 200
#: On rules, a site alone needs a ridge, and each try costs it more.
_LEAST_RIDGE_ON_RULES = 1e-4
#: The strategies that are tried under all their settings.
_CHEAP = Mixed.name, Pooled.name, FedAvg.name


class _Scored(NamedTuple):
    candidates: list[Candidate]
    losses: Array
    """(sites, folds, candidates), each summed over its rows."""
    rows: Array
    """(sites, folds)."""
    squares: Array
    """(the mixed models, candidates): the rows' summed squared differences of loss."""

    def margins(self, best: int) -> Array:
        """Return the standard error of each mixed model's mean loss against the best's."""
        rows, totals, simple = self.rows.sum(), self.losses.sum(axis=(0, 1)), len(self.squares)
        deviations = self.squares[:, best] - (totals[:simple] - totals[best]) ** 2 / rows
        return np.asarray(np.sqrt(np.maximum(deviations, 0)) / rows)


class SelectionOnSummaries(Procedure[Selected]):
    name = "auto"
    progress_label = "Choosing the best model"
    without_a_site = WITHOUT_A_SITE
    summaries: Summaries
    found: dict[str, Any]
    """The result of each lane. The blend's is under `BLEND`, if it was tried."""

    def __init__(
        self, federation: Federation, job: Job, grown: Stage | None, more: Mapping[str, Plan[Any]]
    ) -> None:
        """Rules are `grown` already if the user has named trees. `more` plans run alongside."""
        super().__init__(federation, job)
        self._grown, self._more, self._folds = grown, more, list[int]()

    def plan(self) -> Plan[Selected]:
        job, plans = self.job, dict[str, Plan[Any]](inputs=self._on_inputs())
        enough = job.schema.rows >= _ROWS_TO_BLEND and job.schema.plain
        if job.settings.model.name == "auto" and enough and is_small(job):
            if self.federation.allows_rules:
                plans[BLEND] = blend(job)
            else:
                log.info("The models stay linear: rules need rows-per-input = 0 at all sites.")
        self.found = found = yield from schedule(job, "cross-validate", {**plans, **self._more})
        if not (plain := found["inputs"]) or not (rows := plain.rows.sum()):
            return unvalidated(self.federation, ON_SUMMARIES)
        candidates, losses = plain.candidates, plain.losses.sum(axis=(0, 1)) / rows
        if (blended := found.get(BLEND)) and blended.job.schema.rules and self._folds[0] == 0:
            candidates = [*candidates, Candidate(Mixed.name, {"model.name": BLEND})]
            losses = np.append(losses, _scaled(blended, plain))
        # Among so many, the lowest loss is partly luck. By the one-standard-error rule, the
        # plainest mixed model wins if it comes that close.
        headline, best, errors = (
            job.model.family.as_headline,
            losses.argmin(),
            np.zeros(len(losses)),
        )
        if best < len(plain.candidates):
            # A plainer model has at least the margin of the later ones, or a worse one could win.
            errors[: len(plain.squares)] = np.maximum.accumulate(plain.margins(int(best))[::-1])[
                ::-1
            ]
        margins = headline(losses[best] + errors) - headline(losses[best])
        return Selected.by(candidates, headline(losses), len(self._folds), int(rows), margins)

    def _on_inputs(self, again: bool = False) -> Plan[_Scored | None]:
        job, muted = self.job, replace(self.federation, muted=True)
        self.summaries = yield from summarise(job)
        self._folds = self._usable_folds()
        if not self._folds:
            return None
        candidates = [
            x for name in ON_SUMMARIES if name != Local.name for x in candidates_for(name, job)
        ]
        if self._grown:  # the mixed model would take its ridge from rows that have chosen the rules
            given = self._grown.ridge()
            candidates = [
                replace(x, settings=x.settings | given) if x.strategy == Mixed.name else x
                for x in candidates
            ]
        holdouts = [self.summaries.holdout(without=fold) for fold in self._folds]

        held_out, fits = self.summaries.folds.sites[self._folds], dict[int, Array]()

        def fit(wanted: list[int]) -> Plan[None]:
            jobs = [job.varied({"settings": candidates[at].settings}) for at in wanted]
            plans = [
                ON_SUMMARIES[candidates[at].strategy](muted, own).on_summaries(holdout)
                for at, own in zip(wanted, jobs, strict=True)
                for holdout in holdouts
            ]
            weights = yield from together(job, "fit", plans)
            fits.update(
                zip(wanted, np.reshape(weights, (-1, *held_out.gradient.shape)), strict=True)
            )

        def loss(at: int) -> float:
            return float(f"{held_out.at(fits[at]).sum():.6g}")

        def best(*strategies: str) -> int:
            return min((at for at in fits if candidates[at].strategy in strategies), key=loss)

        # The costly strategies first get one ridge, the best for FedAvg. Only one that is then
        # ahead of the cheap ones is worth its other ridges.
        numbered = [*enumerate(candidates)]
        yield from fit([at for at, x in numbered if x.strategy in _CHEAP])
        ridge = candidates[best(FedAvg.name)].settings.get("model.ridge")
        rest = [(at, x) for at, x in numbered if at not in fits]
        yield from fit([at for at, x in rest if x.settings.get("model.ridge") == ridge])
        lead = loss(best(*_CHEAP))
        yield from fit([at for at, x in rest if at not in fits and loss(best(x.strategy)) < lead])
        weights = np.stack([fits[at] for at in sorted(fits)], axis=2).swapaxes(0, 1)
        candidates = [candidates[at] for at in sorted(fits)]
        scored = yield from _scored(job, candidates, weights, self._folds)
        # At a site that missed the summaries and is back, every model but its own would look bad.
        if not again and scored.rows[~self.summaries.folds.sites.rows.any(axis=0)].any():
            return (yield from self._on_inputs(again=True))
        return scored

    def _usable_folds(self) -> list[int]:
        """Return the folds to validate on.

        Only the first will do if there are rules, which have seen the others, or if the split is
        by time or by a column.
        """
        schema, rows = self.job.schema, self.summaries.folds.total.rows
        one = schema.rules or schema.split.order_by or self.summaries.folds_are_given
        wanted = 1 if one else min(math.ceil(ENOUGH * FOLDS / schema.rows), FOLDS)
        return [
            x for x in range(wanted) if rows[x] and rows.sum() > rows[[x, (x + 1) % FOLDS]].sum()
        ]


def _scaled(blended: Blended, plain: _Scored) -> float:
    """Put the blend's loss, which is of one fold, on the scale of the other candidates'.

    That fold has also chosen its shares, so it is charged its `optimism`.
    """
    mixed = plain.losses.sum(axis=(0, 1))[: len(plain.squares)].argmin()
    both = (blended.rows > 0) & (plain.rows[:, 0] > 0)
    if not (usual := plain.losses[both, 0, mixed].sum()):
        return float(plain.losses.sum())
    share = (blended.losses[both].sum() + blended.optimism) / usual
    return float(share * plain.losses[..., mixed].sum() / plain.rows.sum())


def _scored(
    job: Job, candidates: list[Candidate], weights: Array, folds: list[int]
) -> Plan[_Scored]:
    """Score the candidates, whose weights are by site and then by fold, and each site alone."""
    least = _LEAST_RIDGE_ON_RULES if job.schema.rules else 0
    alone = candidates_for(Local.name, job)[::-1]  # each solve starts from that with more ridge
    alone = [x for x in alone if x.settings.get("model.ridge", least) >= least]
    ridges = [x.settings.get("model.ridge", job.model.ridge) for x in alone]
    each = {"weights": weights}
    options = {"ridges": ridges, "candidates": len(candidates) + len(alone)}
    options["simple"] = sum(x.strategy == Mixed.name for x in candidates)
    replies = yield from ask(
        job, Request(site.score_folds, {"folds": np.array(folds)}, each, options)
    )
    losses, rows = (
        replies.over(x, np.zeros((len(job.sites), *y.shape[1:]))) for x, y in replies.own.items()
    )
    return _Scored(candidates + alone, losses, rows, replies.sums["squares"])

"""Cross-validating on summaries: the server fits the candidates, and the sites score them once."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from base.arrays import Array
from data.schema.targets import Quantity
from strategies.baselines.server import Local
from strategies.engine import Job, Plan, Request, ask, together
from strategies.engine.federation import Federation
from strategies.engine.lanes import schedule
from strategies.engine.procedure import Procedure
from strategies.linear.folds import FOLDS
from strategies.linear.summaries import Holdout, Summaries, summarise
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
from strategies.selection.comparison.maths import SLIGHT
from strategies.trees.server import TREES, Grown, grow

#: With fewer rows to fit, rules are not tried. Rule of thumb.
_ROWS_FOR_RULES = 200
#: On rules, a site alone needs a ridge, and each try costs it more.
_LEAST_RIDGE_ON_RULES = 1e-4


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

    def __init__(self, federation: Federation, job: Job, grown: Grown | None) -> None:
        """Rules are `grown` already if the user has named the model."""
        super().__init__(federation, job)
        self.grown, self._folds = grown, list[int]()

    def plan(self) -> Plan[Selected]:
        job, plans = self.job, dict[str, Plan[Any]](inputs=self._on_inputs())
        if job.settings.model.name == "auto" and job.schema.rows >= _ROWS_FOR_RULES:
            plans["rules"] = self._on_rules()
        found = yield from schedule(job, "cross-validate", plans)
        if not (plain := found["inputs"]) or not (rows := plain.rows.sum()):
            return unvalidated(self.federation, ON_SUMMARIES)
        candidates, losses = plain.candidates, plain.losses.sum(axis=(0, 1)) / rows
        if (ruled := found.get("rules")) and self._folds[0] == 0:
            candidates, losses = (
                candidates + ruled.candidates,
                np.append(losses, self._scaled(ruled, plain)),
            )
        # Among so many, the lowest loss is partly luck. By the one-standard-error rule, the
        # plainest mixed model wins if it comes that close.
        headline, best, errors = (
            job.model.family.as_headline,
            losses.argmin(),
            np.zeros(len(losses)),
        )
        if best < len(plain.candidates):
            errors[: len(plain.squares)] = plain.margins(int(best))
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
        if self.grown:  # the mixed model would take its ridge from rows that have chosen the rules
            ridge = self.grown.best.ridge()
            candidates = [
                replace(x, settings=x.settings | ridge) if x.strategy == Mixed.name else x
                for x in candidates
            ]
        holdouts = [self.summaries.holdout(without=fold) for fold in self._folds]

        def fitted(one: Candidate, holdout: Holdout) -> Plan[Array]:
            method = ON_SUMMARIES[one.strategy](muted, job.varied({"settings": one.settings}))
            return method.on_summaries(holdout)

        plans = [fitted(one, holdout) for holdout in holdouts for one in candidates]
        weights = np.stack((yield from together(job, "fit", plans)), axis=1)
        scored = yield from _scored(job, candidates, weights, self._folds)
        # At a site that missed the summaries and is back, every model but its own would look bad.
        if not again and scored.rows[~self.summaries.folds.sites.rows.any(axis=0)].any():
            return (yield from self._on_inputs(again=True))
        return scored

    def _on_rules(self) -> Plan[_Scored | None]:
        self.grown = yield from grow(self.job)
        stage = self.grown.best
        if not stage.job.schema.rules:
            return None
        penalised, varying = stage.job.model.penalised, stage.training.varying
        total = stage.training.total
        pooled = total.ridged(stage.prior.ridge / max(float(total.rows), 1) * penalised).minimum(
            penalised
        )
        weights = np.stack(np.broadcast_arrays(stage.point.models(varying), pooled), axis=1)
        slopes = {"mixed.slopes": stage.job.settings.mixed.slopes}
        candidates = [
            Candidate(Mixed.name, stage.ridge() | slopes),
            Candidate(Pooled.name, stage.ridge()),
        ]
        scored = yield from _scored(stage.job, candidates, weights, [0])
        named = [replace(x, settings={"model.name": TREES} | x.settings) for x in scored.candidates]
        return scored._replace(candidates=named)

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

    def _scaled(self, ruled: _Scored, plain: _Scored) -> Array:
        """Put the losses on rules, which have one fold, on the scale of the other candidates'.

        That fold has also chosen their number and ridge, so they are charged their `optimism`.
        A site alone can learn its rows by heart through them, which flatters it where rows depend
        on each other, as a day's do. So it must be ahead by a real difference.
        """
        assert self.grown is not None
        target = self.job.schema.target
        mixed = plain.losses.sum(axis=(0, 1))[: len(plain.squares)].argmin()
        optimism = self.grown.optimism * (target.scale**2 if isinstance(target, Quantity) else 1)
        both = (ruled.rows[:, 0] > 0) & (plain.rows[:, 0] > 0)
        if not (usual := plain.losses[both, 0, mixed].sum()):
            return np.full(len(ruled.candidates), plain.losses.sum())
        shares = (ruled.losses[both, 0].sum(axis=0) + optimism) / usual
        shares[[x.strategy == Local.name for x in ruled.candidates]] *= 1 + SLIGHT
        return np.asarray(shares * plain.losses[..., mixed].sum() / plain.rows.sum())


def _scored(
    job: Job, candidates: list[Candidate], weights: Array, folds: list[int]
) -> Plan[_Scored]:
    """Score these candidates, whose weights come fold by fold, and each site alone."""
    least = _LEAST_RIDGE_ON_RULES if job.schema.rules else 0
    alone = candidates_for(Local.name, job)[::-1]  # each solve starts from that with more ridge
    alone = [x for x in alone if x.settings.get("model.ridge", least) >= least]
    ridges = [x.settings.get("model.ridge", job.model.ridge) for x in alone]
    each = {"weights": weights.reshape(len(job.sites), len(folds), len(candidates), -1)}
    options = {"ridges": ridges, "candidates": len(candidates) + len(alone)}
    options["simple"] = sum(x.strategy == Mixed.name for x in candidates)
    replies = yield from ask(
        job, Request(site.score_folds, {"folds": np.array(folds)}, each, options)
    )
    losses, rows = (
        replies.over(x, np.zeros((len(job.sites), *y.shape[1:]))) for x, y in replies.own.items()
    )
    return _Scored(candidates + alone, losses, rows, replies.sums["squares"])

"""Choosing between the mixed and the pooled models on sums, and the verdict on the choice."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from base.arrays import Array
from strategies.engine import Plan, Request, ask, together
from strategies.engine.procedure import Procedure
from strategies.linear.marginal import MarginalFit, Solution
from strategies.linear.model import varying_weights
from strategies.linear.path import Path
from strategies.selection.auto.candidates import Candidate, Selected, candidates_for
from strategies.selection.comparison import maths
from strategies.selection.comparison.server import ALONE, Compared, Gains
from strategies.selection.on_sums import site
from strategies.shared.search import rank

#: Rounding must not decide between equals.
_SAME_LOSS = 1e-6


class Chosen(NamedTuple):
    selected: Selected
    solutions: dict[str, Solution]
    """Each strategy's best."""
    ridge: float
    """The best for a site alone."""
    compared: Compared


class SelectionOnSums(Procedure[Chosen]):
    name = "auto"
    progress_label = "Choosing the best model"

    def plan(self) -> Plan[Chosen]:
        job = self.job
        shared = [x for name in ("mixed", "pooled") for x in candidates_for(name, job)]
        alone = candidates_for(ALONE, job)
        ridges = [x.settings.get("model.ridge", job.model.ridge) for x in alone]
        solutions, fits = zip(
            *(yield from together(job, "fit", [*map(self._fit, shared)])), strict=True
        )

        options = {"ridges": ridges, "candidates": len(shared) + len(alone)}
        sums = (
            yield from ask(job, Request(site.leave_folds_out, _stacked(fits), {}, options))
        ).sums
        losses, rows = sums["losses"] / sums["rows"], round(float(sums["rows"]))
        means, folds = losses.sum(axis=1), losses[: len(shared)].T
        selected = Selected.by(
            shared + alone, job.model.family.as_headline(means), len(folds), rows
        )
        # No site's own model can leave it. Where that is the best, `personalise` keeps it.
        order = rank(means[: len(shared)], _SAME_LOSS)
        selected = replace(
            selected, strategy=shared[order[0]].strategy, settings=shared[order[0]].settings
        )

        # The winner may have been lucky, so each fold is judged by the other folds' favourite.
        judged = [rank(folds.sum(axis=0) - fold, _SAME_LOSS)[0] for fold in folds] + order[:1]
        ridge = ridges[means[len(shared) :].argmin()]
        options = {"ridge": ridge, "usual": float(means.min())}
        request = Request(site.contrast_at_home, _stacked([fits[at] for at in judged]), {}, options)
        weighed = maths.Weighed(*(yield from ask(job, request)).sums["weighed"].tolist())
        overall, _, average, margin = maths.judge_totals(weighed)
        gains = {selected.strategy: Gains(overall, {}, average, margin)}
        best = {shared[at].strategy: solutions[at] for at in reversed(order)}
        return Chosen(
            selected,
            best,
            ridge,
            Compared(selected.strategy, job.model.family.loss, gains, len(folds)),
        )

    def _fit(self, candidate: Candidate) -> Plan[tuple[Solution, site.Shared]]:
        job = self.job.varied({"settings": candidate.settings})
        varying = varying_weights(job) if candidate.strategy == "mixed" else np.empty(0, int)
        found = yield from MarginalFit(job, varying, Path.SUMS).plan()
        assert found.covariance is not None
        variances = np.bincount(varying, found.variances, job.model.size).astype(float)
        return found, site.Shared(found.point.common, variances, found.covariance)


def _stacked(fits: Sequence[site.Shared]) -> dict[str, Array]:
    arrays = map(np.array, zip(*fits, strict=True))
    return dict(zip(("commons", "variances", "covariances"), arrays, strict=True))

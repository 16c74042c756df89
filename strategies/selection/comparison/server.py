"""Comparing a run's methods with `local`: on the test rows, or on all by cross-validation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from base.arrays import Array, Json
from strategies.engine import Job, Plan, Request, ask, together
from strategies.engine.federation import Federation
from strategies.engine.procedure import Procedure
from strategies.linear.folds import FOLDS
from strategies.linear.summaries import Summaries
from strategies.selection.auto.candidates import ON_SUMMARIES, Selected
from strategies.selection.comparison import maths, site
from strategies.shared.method import Outcome
from strategies.shared.scoring import offer
from strategies.shared.search import rank

ALONE = "local"
#: Rounding must not decide between equals.
_SAME_LOSS = 1e-6


@dataclass(frozen=True)
class Gains:
    overall: maths.Gain
    sites: dict[str, maths.Gain]
    average: maths.Average | None = None
    """Runs of 0.1.0 have none."""
    margin: float | None = None
    """The share of the loss within which there is no real difference."""

    @classmethod
    def of(cls, job: Job, index: Array, paired: Array, own_noise: Array | None = None) -> "Gains":
        """Judge the sums of the sites at `index`, which have a row each."""
        judged = maths.judge(maths.Paired(*paired.T), job.model.family.dispersed, own_noise)
        sites = dict(zip((job.sites[at] for at in index), judged.sites, strict=True))
        return cls(judged.overall, sites, judged.average, judged.margin)

    def unconverged(self) -> "Gains":
        word: Json = {"verdict": maths.UNCONVERGED}
        sites = {name: replace(gain, **word) for name, gain in self.sites.items()}
        return Gains(replace(self.overall, **word), sites, replace(self.headline, **word))

    @property
    def headline(self) -> maths.Average:
        return self.average or maths.Average(maths.mean_ratio([*self.sites.values()]))

    def sites_with(self, verdict: str) -> list[str]:
        return [name for name, gain in self.sites.items() if gain.verdict == verdict]


@dataclass(frozen=True)
class Compared:
    """`comparison` in result.json."""

    strategy: str
    """The method that the verdict is on."""
    loss: str
    methods: dict[str, Gains]
    folds: int = 0
    """Those of the cross-validation on all rows, or 0 if the test rows were used."""


class Comparison(Procedure[Compared]):
    """The exchange that pairs the fitted models' losses on the test rows."""

    name = "comparison"
    progress_label = "Comparing with learning alone"
    revision = 3

    def __init__(
        self, federation: Federation, outcomes: Mapping[str, Outcome], strategy: str
    ) -> None:
        super().__init__(
            federation, max((x.job for x in outcomes.values()), key=lambda job: job.schema.width)
        )
        self._fits = {name: outcomes[name].fit for name in (ALONE, *outcomes)}
        self._strategy = strategy

    def plan(self) -> Plan[Compared]:
        names = list(self._fits)[1:]
        offers = {f"{at}/": offer(fit, f"{at}/") for at, fit in enumerate(self._fits.values())}
        shared, each, options = (
            {key: value for one in offers.values() for key, value in one[part].items()}
            for part in ("shared", "each", "options")
        )
        options |= {"labels": list(offers), "methods": len(names)}
        request = Request(site.contrast, shared, each, options, kind="evaluate")
        replies = yield from ask(self.job, request)
        # A site that was held out has learnt with nobody.
        methods, kept = {}, [self.job.sites[at] not in self.job.held_out for at in replies.index]
        for name, paired in zip(names, replies.own["paired"][kept].swapaxes(0, 1), strict=True):
            gains = Gains.of(self.job, replies.index[kept], paired)
            converged = self._fits[ALONE].converged and self._fits[name].converged
            methods[name] = gains if converged else gains.unconverged()
        return Compared(self._strategy, self.job.model.family.loss, methods)


def on_all_rows(
    federation: Federation, job: Job, summaries: Summaries, selected: Selected, names: Sequence[str]
) -> Plan[Compared | None]:
    """Compare linear models by cross-validation on `summaries`. The `job` must hold no row out.

    No stored model depends on it. Each method has the settings that validation rows chose, and the
    first of `names` is their favourite. It may have won by luck. So in each fold, the verdict is on
    whichever method did best in the other folds. Return None if too few rows fill the folds.
    """
    muted = replace(federation, muted=True)

    def tuned(name: str) -> Job:
        tried = (x.settings for x in selected.evidence if x.strategy == name)
        return job.varied({"settings": next((x for x in tried if "model.name" not in x), {})})

    methods = {name: ON_SUMMARIES[name](muted, tuned(name)) for name in names}
    holdouts = [summaries.holdout(without=fold) for fold in range(FOLDS)]
    if not all(holdout.training.rows.any() for holdout in holdouts):
        return None
    plans = [method.on_summaries(holdout) for holdout in holdouts for method in methods.values()]
    weights = np.stack((yield from together(job, "fit", plans)), axis=1)
    each = {"weights": weights.reshape(len(job.sites), FOLDS, len(methods), -1)}
    options = {"ridge": tuned(ALONE).model.ridge, "methods": len(methods)}
    replies = yield from ask(job, Request(site.contrast_folds, {}, each, options))
    paired, own_noise = replies.own["paired"], replies.own["own_noise"]
    gains = {
        name: Gains.of(job, replies.index, paired[:, :, at].sum(axis=1), own_noise[:, at])
        for at, name in enumerate(methods)
    }
    losses = maths.Paired(*paired.T).together.sum(axis=2)  # (methods, folds)
    chosen = [rank(losses.sum(axis=1) - fold, _SAME_LOSS)[0] for fold in losses.T]
    if any(chosen):
        nested = paired[:, range(FOLDS), chosen].sum(axis=1), own_noise[:, chosen].mean(axis=1)
        gains[next(iter(methods))] = Gains.of(job, replies.index, *nested)
    return Compared(next(iter(methods)), job.model.family.loss, gains, FOLDS)

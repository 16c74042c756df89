"""IFCA from start to end: search, fit, let the sites choose, and fine-tune."""

from dataclasses import replace

import numpy as np

from base.arrays import Array, Json
from base.errors import FedkinError
from data.schema.targets import SUPERVISED
from models.registry import MOST_WEIGHTS
from strategies.engine import Fit, Plan, together
from strategies.ifca.server import account, on_summaries, search
from strategies.ifca.server.phases import Choosing
from strategies.linear.summaries import WARM_ROUNDS, Holdout
from strategies.shared.averaging.models import Models
from strategies.shared.averaging.server import Regime, Trained, run
from strategies.shared.finetuning.server import choose_steps, fine_tuned
from strategies.shared.method import Method
from strategies.shared.training import ROUNDS


class IFCA(Method):
    """Sites fall into groups, and each group has a model."""

    name, tasks = "ifca", SUPERVISED

    def check(self) -> None:
        ifca, optimizer = self.job.settings.ifca, self.job.settings.train.optimizer
        search.check_head(self.job)
        if ifca.averaging == "gradients" and optimizer != "sgd":
            raise FedkinError(
                f"With ifca.averaging=gradients, sites take no steps for {optimizer} to shape. "
                "Unset one of ifca.averaging and train.optimizer."
            )
        if ifca.restarts > 1 and ifca.start != "random":
            raise FedkinError("ifca.restarts repeats the random start. Set ifca.start=random too.")
        if ifca.pretrain and ifca.start == "random" and ifca.head == "all":
            raise FedkinError(
                "ifca.start=random would discard all that ifca.pretrain has learnt. "
                "Set ifca.head to keep the shared layers, or unset one of the two."
            )

    def fit(self) -> Plan[Fit]:
        job, ifca = self.job, self.job.settings.ifca
        starts = 0 if ifca.clusters == "auto" else ifca.clusters * ifca.restarts
        if ifca.start == "random" and starts * job.model.size > MOST_WEIGHTS:
            raise FedkinError(
                f"ifca.clusters times ifca.restarts is {starts:,} models of {job.model.size:,} "
                f"weights each, and the limit is {MOST_WEIGHTS:,} weights in all. Lower one of "
                "them, or model.hidden."
            )
        regime = Regime(gradients=ifca.averaging == "gradients")
        # Pretraining and sketching take local steps, which a gradient's learning rate may not suit.
        stepping = job.varied({"settings": {"train.lr": "auto"}}) if regime.gradients else job
        weights = yield from search.pretrained(stepping)
        one = ifca.clusters == 1 or len(job.sites) == 1
        single = Models.copies(weights, np.zeros(len(job.sites), dtype=int))
        searching = ifca.start == "sketch" and not ifca.pretrain and (self.warm_start or not one)
        holdout = (yield from self.summarised()) if searching else None
        solved = bool(holdout and holdout.training.rows.any())
        restarts: Json = {}
        if holdout and solved:
            found = on_summaries.search(job, holdout)
        elif one:
            found = search.Found(single)
        elif ifca.start == "sketch":
            found = yield from search.from_sketches(stepping, weights)
        elif ifca.clusters == "auto" or ifca.prune or ifca.finetune:
            held_out = replace(regime, rows="training")
            best, restarts = yield from search.from_random(job, weights, held_out)
            found = yield from search.pruned(job, best, held_out, len(best.models))
        else:  # nothing needs validation rows, so the restarts are the fit
            best, restarts = yield from search.from_random(job, weights, regime)
            return (yield from self._finish(search.Found(best.models), best, restarts))
        # With one group this is FedAvg, which has no use for models that a search has trained.
        models = found.models if solved or len(found.models) > 1 else single
        # The learning rate is tried anew: the search's suits its many small groups.
        trained, tuning = yield from self._train(models, regime)
        return (yield from self._finish(found, trained, restarts | tuning))

    def on_summaries(self, holdout: Holdout) -> Plan[Array]:
        yield from ()
        models = on_summaries.search(self.job, holdout).models.placed()
        return models.heads[models.choices]

    def _train(self, models: Models, regime: Regime) -> Plan[tuple[Trained, Json]]:
        """Fit on all rows. To choose fine-tuning's steps, a twin runs without validation rows."""
        job = self.job
        rounds = job.settings.rounds_or(WARM_ROUNDS if self.warm_start else ROUNDS)
        final = run(Choosing(job, models, rounds, regime))
        if not job.settings.ifca.finetune:
            return (yield from final).sound(job), {}
        twin = run(Choosing(job, models, rounds, replace(regime, rows="training")))
        trained, held_out = yield from together(job, "train", [final, twin])
        steps, evidence = yield from choose_steps(job, held_out.sound(job).models, trained.lr)
        return trained.sound(job), {"finetune_steps": steps, "finetune_evidence": evidence}

    def _finish(self, found: search.Found, trained: Trained, more: Json) -> Plan[Fit]:
        """Assign the sites to their groups, add the details, and fine-tune."""
        fit = yield from account.assign(self.job, trained)
        self.warn(*account.warnings(self.job.settings.ifca, found, fit.details))
        details = fit.details | account.of_search(found, fit.details["clusters"])
        fit = replace(fit, details=details | trained.details | more)
        return (yield from fine_tuned(self.job, fit, more.get("finetune_steps", 0), trained.lr))

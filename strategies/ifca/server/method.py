"""IFCA from start to end: search, fit, let the sites choose, and fine-tune."""

from dataclasses import replace

import numpy as np

from data.arrays import Json
from data.errors import FedkinError
from strategies.averaging.models import Models
from strategies.averaging.server import Regime, Trained, run
from strategies.contract import Fit, Job, Plan
from strategies.finetuning.server import choose_steps, fine_tuned
from strategies.ifca.server import account
from strategies.ifca.server.assignment import assign
from strategies.ifca.server.phases import Choosing
from strategies.ifca.server.search import Found, from_random, from_sketches, pruned
from strategies.ifca.server.start import check_head, pretrained
from strategies.method import Method
from strategies.together import together
from strategies.training import ROUNDS


class IFCA(Method):
    """Sites fall into groups, and each group has a model."""

    name = "ifca"

    def check(self) -> None:
        ifca, optimizer = self.job.settings.ifca, self.job.settings.train.optimizer
        check_head(self.job)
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
        job = self.job
        found, trained, tuning = yield from self._search_and_train()
        groups = yield from assign(job, trained.models)
        for warning in account.warnings(job.settings.ifca, found, groups):
            self.federation.warn(warning)
        details = account.details(found, groups) | trained.details | tuning
        fit = groups.models.as_fit(job, trained.state, details)
        fit = replace(fit, site_details=groups.site_details)
        return (yield from fine_tuned(job, fit, tuning.get("finetune_steps", 0), trained.rate))

    def _search_and_train(self) -> Plan[tuple[Found | None, Trained, Json]]:
        job, ifca = self.job, self.job.settings.ifca
        regime = Regime(gradients=ifca.averaging == "gradients")
        # What comes before the fit takes local steps, which a gradient's step size may not suit.
        stepping = _with_automatic_rate(job) if regime.gradients else job
        weights = yield from pretrained(stepping)
        if ifca.clusters == 1 or len(job.sites) == 1:
            models = Models.copies(weights, np.zeros(len(job.sites), dtype=int))
            return None, *(yield from self._train(models, regime))
        if ifca.start == "sketch":
            found = yield from from_sketches(stepping, weights)
            if regime.gradients:
                return found, *(yield from self._train(found.trained.models, regime))
        elif ifca.clusters == "auto" or ifca.prune or ifca.finetune:
            held_out = replace(regime, rows="training")
            found = yield from pruned(
                job, (yield from from_random(job, weights, held_out)), held_out
            )
        else:  # nothing needs validation rows, so the restarts are the fit
            return None, (yield from from_random(job, weights, regime)), {}
        regime = replace(regime, rate=found.trained.rate)
        trained, tuning = yield from self._train(found.trained.models, regime)
        return found, replace(found.trained, state=trained.state), tuning

    def _train(self, models: Models, regime: Regime) -> Plan[tuple[Trained, Json]]:
        """Fit on all rows. To choose fine-tuning's steps, a twin runs without validation rows."""
        job, rounds = self.job, self.job.settings.rounds_or(ROUNDS)
        final = run(Choosing(job, models, rounds, regime))
        if not job.settings.ifca.finetune:
            return (yield from final).sound(job), {}
        twin = run(Choosing(job, models, rounds, replace(regime, rows="training")))
        trained, held_out = (
            t.sound(job) for t in (yield from together(job, "train", [final, twin]))
        )
        steps, evidence = yield from choose_steps(job, held_out.models, trained.rate)
        return trained, {"finetune_steps": steps, "finetune_evidence": evidence}


def _with_automatic_rate(job: Job) -> Job:
    return replace(job, settings=job.settings.load(job.settings.flat() | {"train.lr": "auto"}))

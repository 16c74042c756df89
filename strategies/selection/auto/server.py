"""Cross-validating the candidates at the sites: where there can be no search on summaries."""

import math
from collections.abc import Collection

from models.linear.model import Linear
from strategies.engine import Job, Plan
from strategies.engine.federation import Federation
from strategies.engine.procedure import Procedure
from strategies.selection.auto.candidates import (
    ENOUGH,
    ON_SUMMARIES,
    Candidate,
    Selected,
    candidates_for,
)
from strategies.shared.validation import cross_validate

WITHOUT_A_SITE = "The choice of the best model went on without that answer."


class Selection(Procedure[Selected]):
    name = "auto"
    progress_label = "Choosing the best model"
    without_a_site = WITHOUT_A_SITE

    def __init__(self, federation: Federation, job: Job, rows: int, names: Collection[str]) -> None:
        super().__init__(federation, job)
        # A network costs too much to fit for several folds, and rules have seen all but the first.
        linear, split = isinstance(job.model, Linear) and not job.schema.rules, job.schema.split
        wanted = math.ceil(ENOUGH / (rows * (split.validation or 0.2)))
        self._folds = min(wanted, split.folds) if linear else 1
        self._names = names
        self._candidates = [one for name in names for one in candidates_for(name, job)]

    def plan(self) -> Plan[Selected]:
        methods = [(ON_SUMMARIES[one.strategy], one.settings) for one in self._candidates]
        found = yield from cross_validate(self.federation, self.job, methods, self._folds)
        if found is None:
            return unvalidated(self.federation, self._names)
        return Selected.by(self._candidates, *found)


def unvalidated(federation: Federation, names: Collection[str]) -> Selected:
    federation.warn(
        "Too few labelled rows are left to compare methods on, so strategy=auto takes "
        f"{next(iter(names))}. Add rows, or lower data.test."
    )
    return Selected.of([Candidate(name, {}) for name in names])

"""An audit of the claim: can the coordinator tell whether a site holds one planted person?

The node is asked for the same release many times, with and without them, and each time with an
empty ledger. The rates at which a threshold errs bound epsilon from below (Jagielski et al., 2020).
"""

import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
from flwr.app import Context, Message, RecordDict
from scipy.stats import beta

import fedkin
from base.arrays import Array, Json
from benchmarks.plan import Plan
from benchmarks.tools import print_table
from client_app.exit import reply
from client_app.privacy import releasing
from fedkin.runtimes.embedded import EmbeddedGrid
from strategies.engine import wire
from strategies.privacy.accounting import UNIT, noised

EPSILON, DELTA = 2.0, 1e-5
_TRIALS, _QUICK_TRIALS = 2000, 200
_STEPS = {"privacy.products": {"strategy": "mixed"}}
_STEPS["privacy.gradients"] = {"strategy": "fedavg", "rounds": "1", "privacy.clip": "0.01"}


def _unclipped(contributions: Iterator[Array]) -> Array:
    return np.asarray(UNIT * sum(x.sum(axis=0) for x in contributions)).astype(np.int64)


def broken(fault: str) -> AbstractContextManager[Any]:
    if fault == "a tenth of the noise":
        return patch.object(releasing, "noised", lambda sums, size: noised(sums, size / 10))
    return patch.object(releasing, "clipped_sum", _unclipped) if fault else nullcontext()


FAULTS = "", "a tenth of the noise", "no clipping"


class _Keeping(EmbeddedGrid):
    def answer(self, sent: Message) -> Message | None:
        self.last = sent
        return super().answer(sent)


def lower_bound(step: str, fault: str, trials: int) -> float:
    """It holds with 95% confidence. A fifth of the trials choose the threshold."""
    with tempfile.TemporaryDirectory() as name:
        request, nodes = _recorded(Path(name), _STEPS[step])
        with broken(fault):
            without, planted = (np.array([*_answers(request, x, trials)]) for x in nodes)
    first = trials // 5
    direction = planted[:first].mean(axis=0) - without[:first].mean(axis=0)
    without, planted = without @ direction, planted @ direction
    cut = max(without[:first], key=lambda x: _epsilon(without[:first], planted[:first], x, 0.3))
    return _epsilon(without[first:], planted[first:], cut, 0.025)


def _epsilon(without: Array, planted: Array, cut: float, risk: float) -> float:
    """Clopper and Pearson's intervals."""
    false, true, count = (without > cut).sum(), (planted > cut).sum(), len(without)
    most = beta.isf(risk, false + 1, count - false) if false < count else 1
    least = beta.ppf(risk, true, count - true + 1) if true else 0
    return float(np.log(max((least - DELTA) / most, 1)))


def _recorded(folder: Path, settings: Json) -> tuple[Message, list[Json]]:
    """Return a real run's last request, and the site's config without and with the person."""
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"who": range(3000), "x": rng.normal(size=3000)})
    rows["y"] = rows["x"] + rng.normal(size=3000)
    person = pd.DataFrame({"who": [-1] * 5, "x": 9.0, "y": -9.0})
    nodes: list[Json] = []
    for at, table in enumerate([rows[:30], pd.concat([rows[:30], person]), rows]):
        table.to_csv(path := folder / f"{at}.csv", index=False)
        nodes.append({"site": "a", "data": str(path)})
    (book := folder / "codebook.csv").write_text("column,low,high\nx,-10,10\ny,-10,10\n")
    data = {"path": "@nodes", "target": "y", "person": "who", "codebook": book}
    privacy = {"epsilon": EPSILON, "delta": DELTA}
    # The coordinator may send any scales. Those of many rows make the person stand out most.
    grid = _Keeping([nodes.pop()])
    fedkin.run(settings, data=data, privacy=privacy, out=folder / "run", runtime=grid, quiet=True)
    return grid.last, nodes


def _answers(request: Message, node: Json, trials: int) -> Iterator[Array]:
    for _ in range(trials):
        answer = reply(request, Context(0, 0, node, RecordDict(), {}))
        yield wire.unpack_batch(answer.content)[0].own["release"][0]


def audit(plan: Plan) -> None:
    trials = _QUICK_TRIALS if plan.quick else _TRIALS
    rows = [
        {"release": step} | {x or "as it is": f"{lower_bound(step, x, trials):.2f}" for x in FAULTS}
        for step in _STEPS
    ]
    print_table(f"Lower bounds on an epsilon of {EPSILON:g}, from {trials} trials each way", rows)

"""What the embedded runtime adds to a round, and whether many rounds add up in memory."""

import time
from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

import numpy as np
from flwr.app import Message

from base.arrays import Json
from benchmarks.plan import Plan
from benchmarks.scale.meters import Stopwatch, in_new_process, resident
from benchmarks.tools import completed, mnist, print_table
from fedkin.runtimes.embedded import EmbeddedGrid

T = TypeVar("T")

#: The sites' steps and trials of models, the sum of their updates, and the server's new models.
_ARITHMETIC = (
    "models.sgd.descent.descend",
    "models.mlp.Dense.trials",
    "models.mlp.MLP.trials_at",
    "strategies.engine.replies._add",
    "strategies.shared.averaging.server.Averaging.update",
)
_ROUNDS = 200
_SETTLED = 20
#: On the demo's digits. With a few sites absent from each round, no fit ends early.
_LONG: dict[str, Json] = {
    "ifca": {"ifca.clusters": 4, "train.lr": 0.1},
    "gtv": {"gtv.alpha": 1, "train.lr": 0.1},
    "fmtc": {"fmtc.clusters": 10, "data.partition": "iid"},
}


class _ReadingGrid(EmbeddedGrid, Generic[T]):
    """Takes a reading as each exchange begins."""

    def __init__(self, read: Callable[[], T]) -> None:
        super().__init__()
        self._read = read
        self.readings: list[T] = []

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> list[Message]:
        self.readings.append(self._read())
        return super().send_and_receive(messages)


def overhead(plan: Plan) -> None:
    cases = [(80, 1.0, 30), (2400, 1 / 30, 30), (2400, 1.0, 6)]
    rows = []
    for sites, share, rounds in [(80, 1.0, 6)] if plan.quick else cases:
        watch, given = Stopwatch(), {"data.sites": sites, "participation": share, "rounds": rounds}
        fixed = {"data.rows": 100, "train.lr": 0.1, "seed": plan.first_seed}
        with watch.watching(*_ARITHMETIC):
            readings = _of_training(mnist() | fixed | given, _clocks(watch))
        whole, arithmetic = np.diff(readings, axis=0).mean(axis=0)
        rows.append(
            {
                "sites": f"{sites:,}",
                "in a round": f"{round(share * sites):,}",
                "round, s": f"{whole:.3f}",
                "outside the arithmetic": f"{1 - arithmetic / whole:.1%}",
            }
        )
    print_table("IFCA on rotated MNIST, embedded", rows)


def memory(plan: Plan) -> None:
    rows, rounds = [], 2 * _SETTLED if plan.quick else _ROUNDS
    for strategy, own in _LONG.items():
        settings = own | {"strategy": strategy, "rounds": rounds, "participation": 0.9}
        sizes = np.array(in_new_process(_of_training, settings, resident)) / 1e6
        early, late = sizes[:_SETTLED].max(), sizes[-_SETTLED:].max()
        rows.append(
            {
                "strategy": f"`{strategy}`",
                "rounds": len(sizes),
                f"MB, first {_SETTLED}": f"{early:.0f}",
                f"MB, last {_SETTLED}": f"{late:.0f}",
                "ratio": f"{late / early:.2f}",
            }
        )
    print_table("The most resident memory between rounds", rows)


def _clocks(watch: Stopwatch) -> Callable[[], tuple[float, float]]:
    return lambda: (time.perf_counter(), watch.seconds)


def _of_training(settings: Json, read: Callable[[], T]) -> list[T]:
    """Return a reading for each round of the final fit."""
    grid = _ReadingGrid(read)
    with completed(settings, grid=grid) as run:
        history, rounds = run.history, run.result["rounds"]
    last = history.index[history["round"] == rounds][-1]
    return grid.readings[last - rounds : last]

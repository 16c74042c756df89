"""The time of a whole round, server and messages included, and a large run's memory."""

import tempfile
import time
from collections.abc import Callable, Iterable
from functools import partial

import numpy as np
import pandas as pd
import torch
from flwr.app import Message
from threadpoolctl import threadpool_limits

from base.arrays import Array, Json
from benchmarks.datasets import need
from benchmarks.ifca import loop
from benchmarks.plan import Plan
from benchmarks.tools import completed, cost_of_command, mnist, print_table
from fedkin.runtimes.embedded import EmbeddedGrid
from models.torch.architectures import cnn
from strategies.engine import Fit, State, wire
from strategies.engine import Plan as Steps
from strategies.engine.parallel import cores
from strategies.ifca.server.phases import Choosing
from strategies.registry import register
from strategies.shared.averaging.models import Models
from strategies.shared.averaging.server import Regime
from strategies.shared.method import Method

_ROWS, _INPUTS, _HIDDEN, _CLASSES, _STEPS, _K = 100, 784, 200, 10, 10, 4
_GIVEN: Json = {"data.rows": _ROWS, "data.test": 0, "train.lr": 0.1}
_RUNS, _KINDS = 5, ("all sites choose", "choices are stable")


class _ByTurns(Choosing):
    def choosing(self, state: State) -> Array:
        return np.full(len(self.job.sites), state.round == 1)


class ThreeRounds(Method):
    """IFCA's rounds: one to warm up, one in which all sites choose, and one in which none does."""

    def fit(self) -> Steps[Fit]:
        job = self.job
        models = Models.copies(job.initial_weights(), np.arange(len(job.sites)) % _K)
        state = yield _ByTurns(job, models, 3, Regime(float(job.settings.train.lr)))
        return Models.of(state).as_fit(job, state, {})


class TimingGrid(EmbeddedGrid):
    """Times each training round, from its messages to the next exchange's."""

    def __init__(self) -> None:
        super().__init__()
        self.seconds: list[float] = []
        self._began: float | None = None

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> list[Message]:
        messages, now = list(messages), time.perf_counter()
        if self._began:
            self.seconds.append(now - self._began)
        training = "train_models" in wire.read_header(messages[0].content).get("step", "")
        self._began = now if training else None
        return super().send_and_receive(messages)


def rounds(plan: Plan) -> None:
    sites, runs = (60, 1) if plan.quick else (2400, _RUNS)
    medians = (
        pd.concat([_one_run(sites) for _ in range(runs)]).groupby("round", sort=False).median()
    )
    rows = medians.map("{:.2f}".format).replace("nan", "").reset_index().to_dict("records")
    print_table(f"speed: medians of {runs} runs on {cores()} cores", rows)


def _one_run(sites: int) -> pd.DataFrame:
    """Each ratio is of times taken together. The torch loop's time goes with its sites."""
    mlp, some, few = partial(loop.mlp, _INPUTS, _CLASSES), sites // 10, max(sites // 120, _K)
    plain, alone, together = _loop_seconds(mlp, some, (_INPUTS,)), _rate(1), _rate(cores())
    rows = []
    for name, models, seconds in zip(_KINDS, (_K, 1), _round_seconds({}, sites), strict=True):
        floor = sites * _flops(models) / (cores() * alone)
        ratios = {"times the floor": seconds / floor}
        ratios["a large product on all cores, times the floor"] = cores() * alone / together
        rows.append(_row(name, sites, seconds, plain * sites / some) | ratios)
    # A function of a file takes the general path, whatever module it returns.
    seconds = _round_seconds({"model.name": f"{loop.__file__}:mlp"}, some)[0]
    rows.append(_row("all choose, general path", some, seconds, plain))
    plain = _loop_seconds(partial(cnn, (1, 28, 28), _CLASSES, _HIDDEN), few, (1, 28, 28))
    seconds = _round_seconds({"model.name": "cnn"}, few)[0]
    return pd.DataFrame([*rows, _row("all choose, `cnn`", few, seconds, plain)])


def memory(plan: Plan) -> None:
    sites, rows = 48 if plan.quick else 4800, []
    for strategy in ("ifca", "fedavg"):
        with tempfile.TemporaryDirectory() as out:
            given = {"strategy": strategy, "rounds": 6, "out": out, "data.sites": sites}
            words = [f"{key}={x}" for key, x in (mnist() | given | {"data.rows": 50}).items()]
            seconds, gigabytes = cost_of_command(words)
        rows.append({"strategy": strategy, "GB": f"{gigabytes:.1f}", "seconds": f"{seconds:.0f}"})
    print_table(f"memory: the peak of a whole run, {sites} sites of 50 rows, 6 rounds", rows)


def _row(name: str, sites: int, seconds: float, plain: float) -> Json:
    return {"round": f"{name}, {sites} sites", "seconds": seconds, "speed-up": plain / seconds}


def _round_seconds(settings: Json, sites: int) -> list[float]:
    grid, given = TimingGrid(), {"data.sites": sites, "strategy": register(ThreeRounds)}
    with completed(mnist(), _GIVEN, settings, given, grid=grid):
        return grid.seconds[1:]


def _loop_seconds(
    build: Callable[[], torch.nn.Module], count: int, shape: tuple[int, ...]
) -> float:
    with np.load(need("mnist.npz")) as arrays:
        x, y = torch.tensor(arrays["x_train"]) / 255, torch.tensor(arrays["y_train"]).long()
    hands = list(zip(x.view(-1, _ROWS, *shape), y.view(-1, _ROWS), strict=True))
    sites, models = [hands[at % len(hands)] for at in range(count)], [build() for _ in range(_K)]
    torch.set_num_threads(cores())
    loop.one_round(models, sites[:4])  # to warm up
    return _timed(partial(loop.one_round, models, sites))


def _flops(models: float) -> float:
    """Count a site's products in Gram form, if it tries so many models."""
    tried = models * _INPUTS + (models - 1) * _CLASSES
    steps = _STEPS * (_ROWS + 3 * _CLASSES) + _CLASSES
    return 2 * _ROWS * _HIDDEN * (tried + steps + _INPUTS)


def _rate(threads: int) -> float:
    """Return the best FLOP/s of a large float32 product."""
    square = np.ones((2000, 2000), np.float32)
    with threadpool_limits(threads):
        seconds = min(_timed(partial(np.matmul, square, square)) for _ in range(5))
    return 2 * len(square) ** 3 / seconds


def _timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start

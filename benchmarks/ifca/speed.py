"""The time of a whole round, server and messages included, and a large run's memory."""

import tempfile
import time
from collections.abc import Callable, Iterable
from functools import partial
from statistics import fmean, median

import numpy as np
import torch
from flwr.app import Message
from threadpoolctl import threadpool_limits

from base.arrays import Json
from benchmarks.datasets import need
from benchmarks.ifca import loop
from benchmarks.plan import Plan
from benchmarks.tools import completed, cost_of_command, mnist, print_table
from fedkin.runtimes.embedded import EmbeddedGrid
from models.torch.architectures import cnn
from strategies.engine import wire
from strategies.engine.parallel import cores

_ROWS, _INPUTS, _HIDDEN, _CLASSES, _STEPS, _K = 100, 784, 200, 10, 10, 4
_GIVEN: Json = {"data.rows": _ROWS, "data.test": 0, "ifca.clusters": _K, "train.lr": 0.1}
_PAPER = _GIVEN | {"ifca.start": "random", "ifca.prune": False, "ifca.recheck": 1, "rounds": 4}
_RECHECK = 5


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
    sites = 60 if plan.quick else 2400
    mlp = partial(loop.mlp, _INPUTS, _CLASSES)
    plain = _loop_seconds(mlp, sites, (_INPUTS,))
    cycle = _round_seconds(_GIVEN | {"rounds": 2 * _RECHECK + 1}, sites)[-2 * _RECHECK :]
    # A function of a file takes the general path, whatever module it returns.
    general = _PAPER | {"model.name": f"{loop.__file__}:mlp", "rounds": 2}
    per_flop = sites / _flops_a_second()
    rows = [
        _row("all sites choose", _round_seconds(_PAPER, sites)[1:], plain, _flops(_K) * per_flop),
        _row("choices are stable", [median(cycle)], plain, _flops(1) * per_flop),
        _row("the same, with every fifth round's check", cycle, plain, _flops(1.6) * per_flop),
        _row("all choose, general path", _round_seconds(general, sites)[1:], plain),
    ]
    few = sites // 30
    plain = _loop_seconds(partial(cnn, (1, 28, 28), _CLASSES, _HIDDEN), few, (1, 28, 28))
    ours = _round_seconds(_PAPER | {"model.name": "cnn", "rounds": 2}, few)[1:]
    rows.append(_row(f"all choose, `cnn`, {few} sites", ours, plain))
    print_table(
        f"speed: {sites} sites on {cores()} cores, at {sites / per_flop / 1e9:.0f} GFLOP/s", rows
    )


def memory(plan: Plan) -> None:
    sites, rows = 48 if plan.quick else 4800, []
    for strategy in ("ifca", "fedavg"):
        with tempfile.TemporaryDirectory() as out:
            given = {"strategy": strategy, "rounds": 6, "out": out, "data.sites": sites}
            words = [f"{key}={x}" for key, x in (mnist() | given | {"data.rows": 50}).items()]
            seconds, gigabytes = cost_of_command(words)
        rows.append({"strategy": strategy, "GB": f"{gigabytes:.1f}", "seconds": f"{seconds:.0f}"})
    print_table(f"memory: the peak of a whole run, {sites} sites of 50 rows, 6 rounds", rows)


def _row(name: str, seconds: list[float], plain: float, floor: float | None = None) -> Json:
    return {
        "round": name,
        "fedkin, s": f"{fmean(seconds):.1f}",
        "torch loop, s": f"{plain:.1f}",
        "speed-up": f"{plain / fmean(seconds):.1f}",
        "times the FLOP floor": f"{fmean(seconds) / floor:.1f}" if floor else "",
    }


def _round_seconds(settings: Json, sites: int) -> list[float]:
    grid = TimingGrid()
    with completed(mnist(), settings, {"data.sites": sites}, grid=grid):
        return grid.seconds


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


def _flops_a_second() -> float:
    """Return the best rate of a large float32 product, on one core, times the cores."""
    square = np.ones((2000, 2000), np.float32)
    with threadpool_limits(1):
        seconds = min(_timed(partial(np.matmul, square, square)) for _ in range(5))
    return cores() * 2 * len(square) ** 3 / seconds


def _timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start

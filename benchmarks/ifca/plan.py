"""How much of the benchmark to run, and running its trials on all cores."""

import logging
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any, NamedTuple, TypeVar

from benchmarks.tools import HOME
from strategies.parallel import cores

T = TypeVar("T")

MNIST = {"data.name": "mnist", "data.home": HOME}


class Plan(NamedTuple):
    quick: bool
    first_seed: int

    def seeds(self, count: int) -> range:
        return range(self.first_seed, self.first_seed + (1 if self.quick else count))


def on_all_cores(trial: Callable[..., T], cases: Iterable[tuple[Any, ...]]) -> dict[Any, T]:
    """Return `trial(*case)` for each case."""
    cases = list(cases)
    with ProcessPoolExecutor(cores(), get_context("spawn"), _one_core) as pool:
        return dict(zip(cases, pool.map(trial, *zip(*cases, strict=True)), strict=True))


def _one_core() -> None:
    os.environ["OMP_NUM_THREADS"] = "1"
    logging.disable()

"""How much of a benchmark to run, and running its trials on all cores."""

import argparse
import logging
import os
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any, NamedTuple, TypeVar

from data.errors import FedkinError
from strategies.parallel import cores

T = TypeVar("T")


class Plan(NamedTuple):
    quick: bool
    first_seed: int

    def seeds(self, count: int) -> range:
        return range(self.first_seed, self.first_seed + (1 if self.quick else count))


def main(description: str, parts: Mapping[str, Callable[[Plan], None]]) -> None:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--quick", action="store_true", help="fewer sites, rounds and seeds")
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    logging.disable()
    try:
        for part in options.only:
            parts[part](Plan(options.quick, options.first_seed))
    except FedkinError as error:
        raise SystemExit(f"Error: {error}") from None


def on_all_cores(trial: Callable[..., T], cases: Iterable[tuple[Any, ...]]) -> dict[Any, T]:
    """Return `trial(*case)` for each case."""
    cases = list(cases)
    with ProcessPoolExecutor(cores(), get_context("spawn"), _one_core) as pool:
        return dict(zip(cases, pool.map(trial, *zip(*cases, strict=True)), strict=True))


def _one_core() -> None:
    os.environ["OMP_NUM_THREADS"] = "1"
    logging.disable()

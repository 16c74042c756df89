"""How much of a benchmark to run, and running its trials on all cores."""

import argparse
import logging
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any, NamedTuple, TypeVar

from base.errors import FedkinError
from strategies.engine.parallel import cores

T = TypeVar("T")


class Plan(NamedTuple):
    quick: bool
    first_seed: int
    repeats: int | None = None
    """So many seeds, in place of each part's own number."""

    def seeds(self, count: int) -> range:
        count = self.repeats or (1 if self.quick else count)
        return range(self.first_seed, self.first_seed + count)

    def cases(self, cases: Iterable[T], quick: int = 1) -> list[T]:
        """The quick form takes only the first few."""
        return list(cases)[: quick if self.quick else None]


def main(description: str, parts: Mapping[str, Callable[[Plan], None]]) -> None:
    """A part that fails, as for want of a data file, does not stop the others."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--quick", action="store_true", help="fewer cases, sites, rounds and seeds")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--seeds", type=int, help="how many, in place of each part's own number")
    options, failed = parser.parse_args(), []
    logging.disable()
    for part in options.only:
        try:
            parts[part](Plan(options.quick, options.first_seed, options.seeds))
        except FedkinError as error:
            print(f"\nError in {part}: {error}", file=sys.stderr)
            failed.append(part)
    if failed:
        raise SystemExit(f"These parts failed: {' '.join(failed)}")


def on_all_cores(trial: Callable[..., T], cases: Iterable[tuple[Any, ...]]) -> dict[Any, T]:
    """Return `trial(*case)` for each case."""
    cases = list(cases)
    with ProcessPoolExecutor(cores(), get_context("spawn"), _one_core) as pool:
        return dict(zip(cases, pool.map(trial, *zip(*cases, strict=True)), strict=True))


def _one_core() -> None:
    os.environ["OMP_NUM_THREADS"] = "1"
    logging.disable()

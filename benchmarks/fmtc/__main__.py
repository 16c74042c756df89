"""FMTC's benchmark. It prints the figures of docs/benchmarks.md, and draws its picture."""

import argparse
from collections.abc import Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from benchmarks.fmtc import grid, scale
from benchmarks.fmtc.studies import STUDIES, Study
from benchmarks.fmtc.trials import Trial, carry_out
from benchmarks.tools import print_table
from data.errors import FedkinError


class Bench:
    """Carries out trials on all cores, each only once."""

    def __init__(self, seeds: range) -> None:
        self._seeds = seeds
        self._done: dict[Trial, dict[str, Any]] = {}

    def prepare(self, setups: Iterable[str], ways: Iterable[str]) -> None:
        trials = map(Trial._make, product(setups, ways, self._seeds))
        new = [trial for trial in trials if trial not in self._done]
        with ProcessPoolExecutor() as pool:
            self._done.update(zip(new, pool.map(carry_out, new), strict=True))

    def figures(self, setup: str, way: str, name: str) -> list[Any]:
        return [self._done[Trial(setup, way, seed)][name] for seed in self._seeds]

    def cell(self, setup: str, way: str, names: Sequence[str] = ("train", "test")) -> str:
        columns = [100 * np.array(self.figures(setup, way, name)) for name in names]
        return " / ".join(f"{x.mean():.1f} ±{x.std(ddof=len(x) > 1):.1f}" for x in columns)


def report(bench: Bench, name: str, study: Study) -> None:
    bench.prepare(study.setups, study.ways.values())
    rows = [
        {"set-up": setup}
        | {title: bench.cell(setup, way) for title, way in study.ways.items()}
        | _extras(bench, name, setup)
        for setup in study.setups
    ]
    print_table(f"{name}: accuracy in %, in-sample / held-out", rows)


def _extras(bench: Bench, study: str, setup: str) -> dict[str, str]:
    def listed(way: str, name: str) -> str:
        return " ".join(map(str, bench.figures(setup, way, name)))

    match study:
        case "baselines":
            return {"default's NMI / Rand": bench.cell(setup, "", ("nmi", "rand"))}
        case "groups":
            return {"groups found": listed("", "groups")}
        case "unrelated":
            return {"sites left alone": listed("", "alone")}
        case "auto":
            way = STUDIES[study].ways["auto"]
            true = bench.figures(setup, way, "true clusters")[0]
            return {"true k": str(true), "k chosen": listed(way, "clusters")}
    return {}


def main() -> None:
    parts = [*STUDIES, "grid", "scale"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--plot", type=Path, default=Path("docs/fmtc-grid.png"))
    options = parser.parse_args()
    bench = Bench(range(options.first_seed, options.first_seed + options.seeds))
    for part in options.only:
        if part == "scale":
            scale.measure()
        elif part == "grid":
            bench.prepare(grid.SETUPS, grid.WAYS)
            grid.plot(lambda setup, way: fmean(bench.figures(setup, way, "test")), options.plot)
            print(f"\ngrid: {options.plot}")
        else:
            report(bench, part, STUDIES[part])


if __name__ == "__main__":
    try:
        main()
    except FedkinError as error:
        raise SystemExit(f"Error: {error}") from None

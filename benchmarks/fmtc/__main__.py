"""FMTC's benchmark. README.md beside it has the figures."""

import sys
from collections.abc import Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from itertools import product
from multiprocessing import get_context
from statistics import fmean
from typing import Any

import numpy as np

from base.errors import FedkinError
from benchmarks.fmtc import scale
from benchmarks.fmtc.setups import SETUPS
from benchmarks.fmtc.studies import STUDIES, Study
from benchmarks.fmtc.trials import Trial, carry_out
from benchmarks.plan import Plan, main
from benchmarks.tools import print_table
from strategies.engine.parallel import cores

_SEEDS = 5
_ALPHAS, _BETAS = (0.03, 0.1, 0.3, 1, 3), (0, 0.04, 0.12, 0.36, 1, 3)
#: Studies have trials in common.
_DONE: dict[Trial, dict[str, Any]] = {}


class Bench:
    """Carries out trials on all cores, each only once."""

    def __init__(self, plan: Plan, setups: Iterable[str], ways: Iterable[str]) -> None:
        self._seeds = plan.seeds(_SEEDS)
        self.setups = plan.cases(filter(_at_hand, setups))
        if not self.setups:
            raise FedkinError("None of its data is at hand.")
        trials = map(Trial._make, product(self.setups, ways, self._seeds))
        new = [trial for trial in trials if trial not in _DONE]
        with ProcessPoolExecutor(cores(), get_context("spawn")) as pool:
            _DONE.update(zip(new, pool.map(carry_out, new), strict=True))

    def figures(self, setup: str, way: str, name: str) -> list[Any]:
        return [_DONE[Trial(setup, way, seed)][name] for seed in self._seeds]

    def cell(self, setup: str, way: str, names: Sequence[str] = ("train", "test")) -> str:
        columns = [100 * np.array(self.figures(setup, way, name)) for name in names]
        return " / ".join(f"{x.mean():.1f} ±{x.std(ddof=len(x) > 1):.1f}" for x in columns)


@cache
def _at_hand(setup: str) -> bool:
    try:
        SETUPS[setup](np.random.default_rng(0))
    except FedkinError as error:
        print(f"{setup} is left out. {error}", file=sys.stderr)
        return False
    return True


def report(name: str, study: Study, plan: Plan) -> None:
    bench = Bench(plan, study.setups, study.ways.values())
    rows = [
        {"set-up": setup}
        | {title: bench.cell(setup, way) for title, way in study.ways.items()}
        | _extras(bench, name, setup)
        for setup in bench.setups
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
        case "transfer":
            return {"sites keeping their own map": listed("", "keeping")}
        case "auto":
            way = STUDIES[study].ways["auto"]
            true = bench.figures(setup, way, "true clusters")[0]
            return {"true k": str(true), "k chosen": listed(way, "clusters")}
    return {}


def grid(plan: Plan) -> None:
    """A dash is a collapse in at least one seed."""
    alphas, betas = plan.cases(_ALPHAS), plan.cases(_BETAS, quick=2)
    way = "fmtc.alpha={} fmtc.beta={} fmtc.groups=one fmtc.map=linear"
    ways = {pair: way.format(*pair) for pair in product(alphas, betas)}
    bench = Bench(plan, ["BBC", "digits"], ways.values())
    for setup in bench.setups:
        means = {key: 100 * fmean(bench.figures(setup, way, "test")) for key, way in ways.items()}
        rows = [
            {"alpha": a} | {f"beta {b}": f"{means[a, b]:.0f}".replace("nan", "-") for b in betas}
            for a in alphas
        ]
        print_table(f"grid, {setup}: held-out accuracy in %", rows)


if __name__ == "__main__":
    parts = {name: partial(report, name, study) for name, study in STUDIES.items()}
    main(__doc__, {**parts, "grid": grid, "scale": scale.measure})

"""Ten times the sites, or the rows: a whole run with default settings, from files to report."""

import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from base.arrays import Json
from benchmarks.plan import Plan
from benchmarks.scale import setups
from benchmarks.scale.meters import Stopwatch, in_new_process, memory_samples
from benchmarks.tools import completed, print_table

#: FMTC's parts that grow faster than their input.
_STEEP = {
    "neighbour search": "strategies.fmtc.site.training.affinity",
    "t-SVT": "strategies.fmtc.server.consensus.tsvt",
    "Mantel test": "strategies.fmtc.server.survey._tested",
}


class Case(NamedTuple):
    strategy: str
    write: Callable[[Path, int, int, int], Json]
    sites: int
    rows: int


class Cost(NamedTuple):
    seconds: float
    peak: float
    """Gigabytes."""
    added: float
    """The part of that which the process did not hold before."""
    exchanges: int
    steep: dict[str, float]


def by_sites(plan: Plan) -> None:
    cases = [Case(name, setups.regressions, 1000, 30) for name in ("ifca", "gtv")]
    _measure(plan, "sites", [*cases, Case("fmtc", setups.blobs, 100, 60)])


def by_wide_sites(plan: Plan) -> None:
    _measure(plan, "sites", [Case("fmtc", setups.pixels, 100, 60)])


def by_rows(plan: Plan) -> None:
    cases = [Case(name, setups.regressions, 12, 10_000) for name in ("ifca", "gtv")]
    _measure(plan, "rows", [*cases, Case("fmtc", setups.blobs, 4, 2000)])


def _measure(plan: Plan, axis: str, cases: list[Case]) -> None:
    table, steep = [], []
    for case in cases:
        least = getattr(case, axis) // (50 if plan.quick else 1)
        sizes = [case._replace(**{axis: times * least}) for times in (1, 10)]
        small, large = (in_new_process(_cost, size, plan.first_seed) for size in sizes)
        data = {"data": case.write.__name__}
        costs = {
            "sites x rows": " to ".join(f"{x.sites:,} x {x.rows:,}" for x in sizes),
            "exchanges": f"{small.exchanges} to {large.exchanges}",
            "seconds": _growth(small.seconds, large.seconds, 1),
            "peak GB": _growth(small.peak, large.peak, 2),
            "of which added": _growth(small.added, large.added, 2),
        }
        table.append({"strategy": f"`{case.strategy}`"} | data | costs)
        steep += [
            data
            | {"part": name, "seconds": _growth(small.steep[name], own, 2)}
            | {"share of the larger run": f"{own / large.seconds:.0%}"}
            for name, own in large.steep.items()
            if own
        ]
    print_table(f"Ten times the {axis}", table)
    print_table(f"Ten times the {axis}: FMTC's steep parts", steep)


def _growth(small: float, large: float, digits: int) -> str:
    return f"{small:.{digits}f} to {large:.{digits}f} ({large / max(small, 1e-6):.1f})"


def _cost(case: Case, seed: int) -> Cost:
    watches = {name: Stopwatch() for name in _STEEP}
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        tiny = case.write(Path(folder, "tiny"), 4, 30, seed)
        with completed(tiny, {"strategy": case.strategy, "rounds": 1}):
            pass  # loading the libraries takes the same at any size, and would flatter the ratio
        settings = case.write(Path(folder, "sites"), case.sites, case.rows, seed)
        for name, watch in watches.items():
            stack.enter_context(watch.watching(_STEEP[name]))
        samples, start = stack.enter_context(memory_samples()), time.perf_counter()
        with completed(settings, {"strategy": case.strategy}) as run:
            seconds, peak = time.perf_counter() - start, max(samples) / 1e9
            steep = {name: watch.seconds for name, watch in watches.items()}
            return Cost(seconds, peak, peak - samples[0] / 1e9, run.result["exchanges"], steep)

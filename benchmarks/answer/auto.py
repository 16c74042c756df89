"""`strategy=auto` against each single method, chosen in hindsight on the test rows."""

import tempfile
import time
from itertools import product
from pathlib import Path
from statistics import fmean, median
from typing import NamedTuple

from base.arrays import Json
from benchmarks.answer.setups import SETUPS
from benchmarks.plan import Plan, on_all_cores
from benchmarks.tools import completed, print_table, result_of
from server_app.report.formatting import format_number
from server_app.result import Result

_METHODS = "local", "fedavg", "finetune", "ifca", "gtv", "pooled", "mixed"


class Trial(NamedTuple):
    usual: dict[str, float]
    tuned: dict[str, float]
    """With the settings that validation rows chose for each."""
    chosen: str
    exchanges: int
    seconds: float


def trial(setup: str, seed: int) -> Trial:
    with tempfile.TemporaryDirectory() as folder:
        settings = {"data": SETUPS[setup](Path(folder), seed), "seed": seed, "baselines": _METHODS}
        with completed(settings, {"strategy": "local"}) as run:
            usual = _scores(result_of(run))
        start = time.perf_counter()
        with completed(settings, {"strategy": "auto"}) as run:
            seconds, result = time.perf_counter() - start, result_of(run)
    return Trial(usual, _scores(result), result.lead, result.exchanges, seconds)


def _scores(result: Result) -> Json:
    return {name: fit.test[result.headline] for name, fit in result.fits.items()}


def measure(plan: Plan) -> None:
    setups, seeds, rows = plan.cases(SETUPS), plan.seeds(5), []
    trials = on_all_cores(trial, product(setups, seeds))
    for setup in setups:
        own = [trials[setup, seed] for seed in seeds]
        usual = {name: fmean(one.usual[name] for one in own) for name in _METHODS}
        tuned = min(fmean(one.tuned[name] for one in own) for name in _METHODS)
        auto = fmean(one.tuned[one.chosen] for one in own)
        rows.append(
            {"set-up": setup}
            | {name: format_number(score) for name, score in (usual | {"auto": auto}).items()}
            | {
                "over the best": f"{auto / min(usual.values()):.3f}",
                "over the best, tuned": f"{auto / tuned:.3f}",
                "chosen": ", ".join(sorted({one.chosen for one in own})),
                "exchanges": f"{median(one.exchanges for one in own):.0f}",
                "seconds": f"{median(one.seconds for one in own):.0f}",
            }
        )
    print_table(f"Test RMSE or log loss, over {len(seeds)} seeds", rows)

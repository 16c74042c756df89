"""The tables of README.md."""

import tempfile
import time
from collections.abc import Callable
from itertools import product

import numpy as np

from benchmarks.encoders import setups, trials
from benchmarks.plan import Plan, on_all_cores
from benchmarks.tools import print_table
from data.encoders.encoder import Encoder

_SIZES = 25, 100, 250
_TIMED = 48


def clustering(plan: Plan) -> None:
    cases = [*product(("BBC", "NG5", "digits"), _SIZES), (setups.TASKS, 160)]
    _table("Clustering", trials.cluster, cases, plan)


def classification(plan: Plan) -> None:
    _table("Two groups of sites", trials.classify, [*product(("NG5", "digits"), _SIZES)], plan)


def _table(
    title: str, trial: Callable[..., dict[str, float]], cases: list[tuple[str, int]], plan: Plan
) -> None:
    seeds, rows = plan.seeds(3), []
    lines = [(*case, encoded) for case in plan.cases(cases) for encoded in (False, True)]
    found = on_all_cores(trial, [(*line, seed) for line in lines for seed in seeds])
    for name, size, encoded in lines:
        each = [found[name, size, encoded, seed] for seed in seeds]
        scores = {way: 100 * np.array([x[way] for x in each]) for way in each[0]}
        ours, alone, _ = scores.values()
        scores["Gain over alone"] = ours - alone
        sites = f"{len(setups.sample(name)['label']) // size} x {size}"
        row = {"Data": name, "Sites x rows": sites, "Encoder": "yes" if encoded else "no"}
        rows.append(row | {way: f"{x.mean():.1f} ± {x.std():.1f}" for way, x in scores.items()})
    print_table(f"{title}: test accuracy in %, mean and deviation over {len(seeds)} seeds", rows)


def cost(plan: Plan) -> None:
    digits = (setups.sample("digits")["image"] * 15).astype(np.uint8)
    inputs = {setups.TEXT_MODEL: setups.sample("BBC")["text"], setups.IMAGE_MODEL: digits}
    rows = []
    for model in plan.cases(inputs):
        with tempfile.TemporaryDirectory() as home:
            encoder, (first, *others) = Encoder.at_home(model, home), inputs[model][: _TIMED + 1]
            digest = encoder.located.digest
            encoder.features([first], digest)  # which loads the model
            row: dict[str, object] = {"Model": model}
            for state in "New", "Cached":
                start = time.process_time()
                encoder.features(others, digest)
                row[state] = f"{1000 * (time.process_time() - start) / _TIMED:.3g}"
            rows.append(row)
    print_table(f"Processor milliseconds a row, over {_TIMED} rows", rows)

"""How often a 95% interval holds the true effect."""

import tempfile
from itertools import product
from pathlib import Path

import numpy as np

from base.arrays import Json
from benchmarks.effects.studies import FAMILIES, SPREAD, TRUTH, study
from benchmarks.plan import Plan, on_all_cores
from benchmarks.tools import completed, print_table, result_of

_STUDIES, _QUICK_STUDIES = 100, 5
#: Each strategy, and whether the sites differ.
_ANALYSES = ("study", False), ("mixed", True), ("mixed", False)


def trial(
    strategy: str, differing: bool, family: str, repeated: bool, sites: int, seed: int
) -> Json:
    """An interval that is not given counts as a miss."""
    rows, own = study(family, sites, repeated, differing, seed)
    settings = {"data.site-column": "site", "data.target": "y", "data.test": 0}
    settings |= {"strategy": strategy, "data.features": ",".join(TRUTH.index)}
    with tempfile.TemporaryDirectory() as folder:
        rows.to_csv(path := Path(folder, "rows.csv"), index=False)
        given = {"data.path": path, "data.person": "person" * repeated}
        with completed(settings, given, FAMILIES[family]) as run:
            effects = result_of(run).effects
    assert effects
    table = [x for x in effects.table if x.term in TRUTH]
    common = [x for x in table if not x.site]
    found: Json = {"common": np.mean([_holds(x.low, TRUTH[x.term], x.high) for x in common])}
    found["width"] = np.mean([(x.high or np.inf) - (x.low or -np.inf) for x in common])
    if strategy == "mixed":
        each = [_holds(x.low, own.at[x.site, x.term], x.high) for x in table if x.site]
        found["a site's"] = sum(each) / own.size
        spreads = ((x.between_sites_low, SPREAD * differing, x.between_sites_high) for x in common)
        found["the spread"] = np.mean([_holds(*x) for x in spreads])
        found["said to differ"] = np.mean([(x.heterogeneity_p or 0) < 0.05 for x in common])
    return found


def _holds(low: float | None, truth: float, high: float | None) -> bool:
    return low is not None and high is not None and bool(low <= truth <= high)


def measure(sites: int, plan: Plan) -> None:
    seeds = plan._replace(quick=False).seeds(_QUICK_STUDIES if plan.quick else _STUDIES)
    cases = list(product(FAMILIES, (False, True)))
    for analysis in _ANALYSES:
        trials = on_all_cores(trial, [(*analysis, *x, sites, at) for x in cases for at in seeds])
        rows = []
        for family in FAMILIES:
            each = [found for case, found in trials.items() if case[2] == family]
            shares = {name: f"{np.mean([x[name] for x in each]):.1%}" for name in each[0]}
            width = {"width": f"{np.median([x['width'] for x in each]):.2f}"}
            rows.append({"family": family} | shares | width)
        kind = "differ" if analysis[1] else "are alike"
        print_table(f"{analysis[0]}, {2 * len(seeds)} studies of {sites} sites that {kind}", rows)

"""How much of the gain from learning together is left in a private run."""

import tempfile
import warnings
from pathlib import Path

import numpy as np

import fedkin
from base.arrays import Json
from benchmarks.answer.tables import error
from benchmarks.plan import Plan, on_all_cores
from benchmarks.privacy.set_ups import REAL, SMALL, set_up
from benchmarks.tools import print_table

_SEEDS = 10
PRIVATE: dict[str, Json] = {
    "epsilon 4": {"privacy.epsilon": 4},
    "epsilon 1, shared": {"privacy.epsilon": 1, "privacy.noise": "shared"},
    "epsilon 1": {"privacy.epsilon": 1},
    "epsilon 0.01": {"privacy.epsilon": 0.01},
}


def trial(name: str, seed: int, ways: tuple[str, ...]) -> dict[str, float]:
    """Return the test rows' RMSE or log loss: alone, under `mixed`, and after each private run."""
    (table, rows, codebook), errors = set_up(name, seed), {}
    test, levelled = rows[rows["split"] == "test"], codebook[codebook["levels"] != ""]["column"]
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        rows.to_csv(path := Path(folder, "rows.csv"), index=False)
        codebook.to_csv(book := Path(folder, "codebook.csv"), index=False)
        data = {"path": path, "site-column": table.site, "target": table.target}
        data |= {"split-column": "split", "categories": [*(set(levelled) - {table.target})]}
        usual = {"data": data, "task": "classification" if table.positive else "regression"}
        runs: dict[str, Json] = {"alone": {"strategy": "local"}, "mixed": {}}
        runs |= {way: PRIVATE[way] | {"data.codebook": book} for way in ways}
        for at, (way, own) in enumerate(runs.items()):
            out = {"out": Path(folder, str(at)), "strategy": "mixed", "seed": seed}
            run = fedkin.run(usual, out, own, quiet=True, report=False)
            run = run.personalise(path, Path(folder, f"own{at}")) if way in ways else run
            found = run.probabilities(test).iloc[:, 1] if table.positive else run.predict(test)
            errors[way] = error(table, test, np.asarray(found))
    return errors


def small_sites(plan: Plan) -> None:
    names, seeds, rows = plan.cases(SMALL), plan.seeds(_SEEDS), []
    trials = on_all_cores(trial, [(x, seed, (*PRIVATE,)) for x in names for seed in seeds])
    for name in names:
        each = [trials[name, seed, (*PRIVATE,)] for seed in seeds]
        alone, mixed = (np.array([x[way] for x in each]) for way in ("alone", "mixed"))
        row = {"set-up": name, "alone": f"{alone.mean():.3f}", "mixed": f"{mixed.mean():.3f}"}
        for way in PRIVATE:
            kept = (alone - [x[way] for x in each]) / (alone - mixed)
            row[way] = f"{kept.mean():.0%} (least {kept.min():.0%})"
        rows.append(row)
    print_table(f"The share of mixed's gain that is kept, over {len(seeds)} seeds", rows)


def tables(plan: Plan) -> None:
    names, seeds, ways, rows = plan.cases(REAL), plan.seeds(_SEEDS), ("epsilon 4",), []
    trials = on_all_cores(trial, [(x, seed, ways) for x in names for seed in seeds])
    for name in names:
        each = [trials[name, seed, ways] for seed in seeds]
        mixed, private = (np.array([x[way] / x["alone"] for x in each]) for way in ("mixed", *ways))
        figures = {"mixed": mixed.mean(), "private": private.mean(), "at worst": private.max()}
        rows.append({"table": name} | {key: f"{x:.3f}" for key, x in figures.items()})
    print_table(f"The error at epsilon 4 over that alone, in {len(seeds)} seeds", rows)

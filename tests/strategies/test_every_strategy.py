"""The checks that every registered strategy passes."""

from pathlib import Path

import numpy as np
import pytest
from flwr.app import ArrayRecord
from flwr.serverapp.strategy import Strategy

from data.schema.targets import EVENTS
from fedkin.checks import suite
from fedkin.checks.case import Case, outcome
from fedkin.checks.suite import CHECKS
from strategies.engine import personal
from strategies.registry import METHODS
from strategies.shared.method import Method

from support import ROOT, as_file, regressions

NETWORK = {"model.name": "mlp", "model.hidden": 8, "train.batch": 6, "train.steps": 3}
OWN_NETWORK = {"model.name": f"{ROOT}/tests/networks.py:noisy", "train.steps": 2, "train.lr": 0.1}
#: Beyond each method's defaults, the settings that take other paths through it.
VARIANTS = {
    "fmtc": [
        {"fmtc.p": 0.5, "participation": 0.7, "fmtc.map": "fourier", "fmtc.width": 30},
        {"fmtc.clusters": "auto", "fmtc.most-clusters": 3, "fmtc.ids": "common"},
        {"fmtc.align": False, "fmtc.axis": "site", "fmtc.solver": "gradient"},
        {"fmtc.map": "network", "model.hidden": 12, "train.steps": 2},
        {"fmtc.map": "landmarks", "fmtc.consensus": "average"},
    ],
    "ifca": [
        {"summaries": False},
        {"ifca.start": "random", "ifca.restarts": 2, "participation": 0.7, "ifca.recheck": 2},
        {"ifca.start": "random", "ifca.prune": False, "ifca.averaging": "gradients"},
        NETWORK | {"ifca.clusters": "auto", "ifca.head": 1, "ifca.pretrain": 1, "train.lr": 0.1},
        {"ifca.finetune": True, "train.optimizer": "adam", "train.lr": 0.03, "train.steps": 2},
    ],
    "fedem": [NETWORK | {"fedem.components": 3, "participation": 0.7, "data.test-sites": 0.2}],
    "ditto": [{"ditto.mu": "auto", "participation": 0.7, "data.test-sites": 0.2, "rounds": 3}],
    "fedbn": [{"model.name": f"{ROOT}/plugins/normalised.py:mlp", "train.lr": 0.01}],
    "mixed": [{"model.name": "trees", "task": "regression"}, {"summaries": False}],
    "sattler": [{"sattler.stationary": 1, "sattler.cosine": 1, "participation": 0.7}],
    "gtv": [
        {"summaries": False},
        {"gtv.solver": "fedrelax", "gtv.penalty": "squared", "gtv.alpha": 0.1, "gtv.graph": "kl"},
        {"gtv.solver": "primal-dual", "gtv.graph": "mmd", "participation": 0.7},
        {"gtv.solver": "newton", "gtv.penalty": "l1", "data.test-sites": 0.2},
        NETWORK | {"gtv.graph": "gradients"},
    ],
    "fedavg": [NETWORK | {"participation": 0.7, "train.lr": 0.05}, OWN_NETWORK],
}
#: These share their steps, so each is checked on a task or two.
RIVALS = {
    "fedprox": ["regression"],
    "ditto": ["classification", "survival"],
    "fedrep": ["regression", "count"],
    "fedbn": ["classification"],
}
CASES = [
    *(
        pytest.param(
            {"strategy": x.name, "task": task}, marks=[pytest.mark.slow] * (task in EVENTS)
        )
        for x in METHODS
        for task in (RIVALS.get(x.name) or x.tasks)
    ),
    *(
        pytest.param({"strategy": name} | variant, marks=pytest.mark.slow)
        for name in VARIANTS
        for variant in VARIANTS[name]
    ),
]


@pytest.fixture(params=CASES, ids=lambda case: "-".join(Path(str(x)).name for x in case.values()))
def case(request, tmp_path):
    common = {"ifca.clusters": 2, "fmtc.clusters": 3, "gtv.neighbours": 2}
    common |= {"fedem.components": 2, "fedprox.mu": 0.1, "ditto.mu": 0.1, "fedrep.steps": 2}
    return Case(tmp_path, common | request.param)


def test_the_common_checks(case):
    assert {check.__name__: faults for check in CHECKS if (faults := list(check(case)))} == {}


def test_the_check_of_absence_can_fail_for_a_strategy_of_one_exchange(tmp_path, monkeypatch):
    def in_order_of_arrival(job, index, weights):
        return personal(job, np.arange(len(index)), weights)

    monkeypatch.setattr("strategies.baselines.server.personal", in_order_of_arrival)
    case = Case(tmp_path, {"strategy": "local", "task": "regression"})
    assert "`replies.index` says who answered" in next(suite.a_site_may_miss_rounds(case))


@pytest.mark.parametrize("strategy", ["fedavg", "auto"])
def test_a_run_resumes_within_its_choice_baselines_and_comparison(strategy, tmp_path):
    settings = {"strategy": strategy, "baselines": "local", "model.ridge": 0.01, "rounds": 2}
    case = Case(tmp_path, settings | {"task": "regression"})
    assert case.plain.result["comparison"]
    assert not list(suite.resumes_after_any_exchange(case))
    assert not list(suite.test_rows_change_no_model(case))


def test_flowers_own_loop_can_drive_it(case, monkeypatch):
    ours = case.plain
    monkeypatch.setattr(
        Method, "start", lambda self, grid: Strategy.start(self, grid, ArrayRecord(), num_rounds=60)
    )
    assert outcome(case.run()) == outcome(ours)


@pytest.mark.parametrize("name", [m.name for m in METHODS if "regression" in m.tasks])
def test_sites_with_one_row_or_no_labels_take_part(name, run):
    frame = regressions([[1, 2]] * 4, rows=[30, 30, 1, 5])
    frame.loc[frame["site"] == "s03", "y"] = np.nan
    saved = run(as_file(frame), {"ifca.clusters": 1}, strategy=name)
    assert np.isfinite(saved.predict({"x0": [1.0]}, site="s02")).all()
    assert any("'s03'" in warning for warning in saved.result["warnings"])
    if name == "local":
        assert "s03" not in saved.sites
    else:
        assert saved.predict({"x0": [1.0]}, site="s03")[0] == pytest.approx(3, abs=0.3)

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
from fedkin.runtimes.embedded import EmbeddedGrid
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
        {"summaries": False, "participation": 0.5, "federation.dropouts": 0.2},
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
    "fedavg": [
        NETWORK | {"participation": 0.7, "train.lr": 0.05, "federation.stragglers": 0.5},
        OWN_NETWORK,
    ],
}
#: These share their steps, so each is checked on a task or two.
RIVALS = {
    "fedprox": ["regression"],
    "ditto": ["classification", "survival"],
    "fedrep": ["regression", "count"],
    "fedbn": ["classification"],
}
COMMON = {"ifca.clusters": 2, "fmtc.clusters": 3, "gtv.neighbours": 2, "fedem.components": 2}
COMMON |= {"fedprox.mu": 0.1, "ditto.mu": 0.1, "fedrep.steps": 2}

#: What the task can change: the scores, the use of the labels, and sites that have few or none.
OF_THE_TASK = [
    suite.saved_models_give_the_scores,
    suite.test_rows_change_no_model,
    suite.a_site_may_have_one_row_or_no_labels,
]
#: What a method's phases and steps can get wrong, whatever the task. Two checks are left out. The
#: engine sorts the replies before a method sees them, so their order is tested once, below. And a
#: resumed run can equal an unbroken one only if the same seed gives the same result.
OF_THE_METHOD = [
    suite.dealing_changes_nothing,
    suite.resumes_after_any_exchange,
    suite.a_site_may_miss_rounds,
]


def checked(settings, checks, slow=False):
    name = "-".join(Path(str(x)).name for x in settings.values())
    return pytest.param(settings, checks, id=name, marks=pytest.mark.slow if slow else ())


def cases():
    for method in METHODS:
        tasks = RIVALS.get(method.name) or method.tasks
        # Classes take a method through most of its code.
        main = "classification" if "classification" in tasks else tasks[0]
        for task in tasks:
            settings = {"strategy": method.name, "task": task}
            if task in EVENTS:
                yield checked(settings, CHECKS, slow=True)
            else:
                yield checked(
                    settings, OF_THE_TASK + OF_THE_METHOD if task == main else OF_THE_TASK
                )
    for name, variants in VARIANTS.items():
        for variant in variants:
            yield checked({"strategy": name} | variant, CHECKS, slow=True)


@pytest.mark.parametrize(("settings", "checks"), list(cases()))
def test_the_common_checks(tmp_path, settings, checks):
    case = Case(tmp_path, COMMON | settings)
    assert {check.__name__: faults for check in checks if (faults := list(check(case)))} == {}


def test_every_check_is_either_of_each_method_or_of_the_engine():
    assert {*OF_THE_TASK, *OF_THE_METHOD} == set(CHECKS) - {suite.same_seed_same_result}


@pytest.fixture
def case(tmp_path):
    """Return a case with every kind of exchange: single, in rounds, in lanes, and to evaluate."""
    settings = {"strategy": "ifca", "task": "regression", "summaries": False}
    return Case(tmp_path, COMMON | settings)


def test_the_order_of_the_replies_changes_nothing(case):
    class Reversing(EmbeddedGrid):
        def pull_messages(self, message_ids):
            return super().pull_messages(message_ids)[::-1]

    assert outcome(case.run(Reversing(nodes=3))) == outcome(case.run(EmbeddedGrid(nodes=3)))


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


def test_flowers_own_loop_can_drive_a_method(case, monkeypatch):
    ours = case.plain
    monkeypatch.setattr(
        Method, "start", lambda self, grid: Strategy.start(self, grid, ArrayRecord(), num_rounds=60)
    )
    assert outcome(case.run()) == outcome(ours)


@pytest.mark.grid
@pytest.mark.parametrize("name", [m.name for m in METHODS if "regression" in m.tasks])
def test_sites_with_one_row_or_no_labels_take_part(name, run):
    frame = regressions([[1, 2]] * 4, rows=[30, 30, 1, 5])
    frame.loc[frame["site"] == "s03", "y"] = np.nan
    # The rivals choose their settings by one shared search, so FedProx alone is left to it.
    given = {"ifca.clusters": 1, "fedem.components": 2, "ditto.mu": 1.0, "fedrep.steps": 10}
    saved = run(as_file(frame), given, strategy=name)
    assert np.isfinite(saved.predict({"x0": [1.0]}, site="s02")).all()
    assert any("'s03'" in warning for warning in saved.result["warnings"])
    if name == "local":
        assert "s03" not in saved.sites
    else:
        assert saved.predict({"x0": [1.0]}, site="s03")[0] == pytest.approx(3, abs=0.3)

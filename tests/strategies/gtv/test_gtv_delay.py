"""Which sites GTVMin hears in a round, and how old their information is."""

import numpy as np
import pytest
from test_gtv_solvers import CHAIN, PAIRS, WEB, assert_optimal, optimum, problem_on, solve

from benchmarks.gtv.setups import as_settings, models_of
from fedkin.checks import suite
from fedkin.checks.case import Case
from strategies.gtv.server.solvers import SOLVERS

from support import as_file, regressions

pytestmark = pytest.mark.filterwarnings("ignore:Solution may be inaccurate")

DELAYED = [pair for pair in PAIRS if SOLVERS[pair[0]].delayed]


@pytest.mark.grid
@pytest.mark.parametrize(("solver", "penalty"), DELAYED)
@pytest.mark.parametrize(("delay", "logistic"), [(1, True), (6, False)])
def test_stale_updates_reach_cvxpys_optimum(solver, penalty, delay, logistic):
    problem = problem_on(WEB, logistic, penalty=penalty, alpha=0.05 if logistic else 0.7)
    assert_optimal(problem, solve(problem, solver, 1e-9, rounds=3000, delay=delay))


@pytest.mark.parametrize("solver", ["admm", "fedrelax", "fedgd"])
def test_every_rounds_gap_bounds_the_true_one(monkeypatch, solver):
    problem = problem_on(CHAIN, rows=(12, 0, 0, 9, 20, 0), penalty="squared")
    states = watch(monkeypatch, solver)
    assert solve(problem, solver, 1e-6, delay=4).converged
    least = problem.objective(optimum(problem))
    for _, new in states:
        assert 1 - least / problem.objective(new["models"]) <= new.metrics.get("gap", 1) + 1e-9


def watch(monkeypatch, solver):
    """Return a list that gets each round's request and new state."""
    rounds, update = [], SOLVERS[solver].update

    def watched(self, state, replies):
        rounds.append((self.request(state), update(self, state, replies)))
        return rounds[-1][1]

    monkeypatch.setattr(SOLVERS[solver], "update", watched)
    return rounds


@pytest.mark.parametrize("delay", [1, 3])
def test_a_site_skips_irregularly_and_at_most_delay_rounds_in_a_row(monkeypatch, delay):
    rounds = watch(monkeypatch, "fedgd")
    solve(problem_on(CHAIN, penalty="squared", alpha=50), "fedgd", rounds=80, delay=delay)
    moved = np.diff([new["models"] for _, new in rounds], axis=0).any(axis=2)
    for site in moved.T:
        assert set(np.diff(np.flatnonzero(site)) - 1) == set(range(delay + 1))


@pytest.mark.parametrize(("solver", "array"), [("admm", "centres"), ("fedrelax", "models")])
def test_a_site_gets_values_of_every_age_up_to_the_delay(monkeypatch, solver, array):
    rounds = watch(monkeypatch, solver)
    problem = problem_on(CHAIN, penalty="squared", alpha=50)
    solve(problem, solver, 1e-30, rounds=120, delay=3)
    # The first site's centre is its own under ADMM, and otherwise the model of its one neighbour.
    values = np.array([new[array][int(solver != "admm")] for _, new in rounds[:-1]])
    ages = {
        int(np.flatnonzero(abs(values[at::-1] - request.each["centre"][0]).sum(axis=1) < 1e-14)[0])
        for at, (request, _) in enumerate(rounds[5:], 4)
    }
    assert ages == {0, 1, 2, 3}


def test_a_run_takes_longer_and_ends_at_the_same_models(run):
    with as_settings(problem_on(CHAIN)) as settings:
        prompt, late = (run(settings, gtv={"delay": x, "tolerance": 1e-8}) for x in (0, 2))
    assert late.result["converged"]
    assert late.result["rounds"] > 2 * prompt.result["rounds"]
    np.testing.assert_allclose(models_of(late), models_of(prompt), atol=1e-3)


@pytest.mark.parametrize("gtv", [{"gtv.radius": 1}, {"gtv.solver": "fedrelax"}])
def test_a_delayed_run_resumes_exactly(tmp_path, gtv):
    settings = {"strategy": "gtv", "gtv.delay": 2, "gtv.alpha": 0.1, "gtv.penalty": "squared"}
    case = Case(tmp_path, settings | gtv | {"gtv.graph": "mmd-test", "rounds": 6})
    assert not list(suite.resumes_after_any_exchange(case))


def test_a_network_trains_under_a_delay(run):
    settings = as_file(regressions([[2, -1, 0]] * 3, rows=20, noise=0.3))
    settings |= {"strategy": "gtv", "model.name": "mlp", "model.hidden": 8}
    assert run(settings, gtv={"alpha": 1, "delay": 1}).result["train"]["r2"] > 0.9


@pytest.mark.parametrize("weights", [np.repeat(2 * np.eye(2, 3), 4, axis=0), np.ones((2, 3))])
def test_a_searchs_training_rounds_ask_only_the_sample(run, weights):
    settings = as_file(regressions(weights, rows=20, noise=0.5)) | {"gtv.tolerance": 1e-2}
    history = run(settings, strategy="gtv", participation=0.5, summaries=False).history
    training = history[history["phase"].isin(["admm", "rebuild the graph", "try alphas", "fit"])]
    everyone = training[training["sites"] > len(weights) / 2]
    # The one exception validates the groups, and may share its exchange with a round of the fit.
    assert everyone["phase"].tolist() == ["fit"]
    assert {*training["phase"]} >= {"admm", "try alphas", "fit"}

"""GTVMin under a bound on the models' norm, against CVXPY."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from test_gtv import PHI
from test_gtv_solvers import CHAIN, PAIRS, WEB, assert_optimal, optimum, problem_on, solve

from benchmarks.gtv.pooled import Pooled
from benchmarks.gtv.setups import as_settings, models_of
from strategies.gtv.maths import certificate
from strategies.gtv.maths.coupling import PENALTIES, Coupling, Solution
from strategies.gtv.maths.graph import Graph
from strategies.gtv.maths.neighbourhood import interpolate

from support import RAW, as_file, designs, regressions

pytestmark = pytest.mark.filterwarnings("ignore:Solution may be inaccurate")

BOUNDED = [pair for pair in PAIRS if pair[0] != "fedrelax"]


def norms(models):
    return np.linalg.norm(models, axis=1)


@pytest.mark.parametrize(("solver", "penalty"), BOUNDED)
@pytest.mark.parametrize("logistic", [False, True])
def test_cvxpy_agrees(solver, penalty, logistic):
    problem = problem_on(WEB, logistic, penalty=penalty, alpha=0.05, radius=1)
    solved = solve(problem, solver, 1e-9)
    assert_optimal(problem, solved)
    assert norms(solved.models).max() == pytest.approx(1, abs=1e-6)
    assert norms(solved.models).max() <= 1 + 1e-12
    assert norms(optimum(replace(problem, radius=0))).max() > 1.2


@pytest.mark.parametrize(
    "fields",
    [{"alpha": 0}, {"alpha": 1e4, "radius": 0.3}, {"radius": 0.02}, {"ridge": 0}],
    ids=["alone", "fused", "tiny", "singular"],
)
def test_the_default_solver_at_the_extremes(fields):
    problem = problem_on(CHAIN, **{"radius": 1} | fields)
    assert_optimal(problem, solve(problem, tolerance=1e-8, rounds=40))


def test_a_bound_that_is_not_reached_changes_nothing():
    problem = problem_on(CHAIN, rows=(12, 0, 0, 9, 20, 0), penalty="squared")
    solved = solve(replace(problem, radius=1e30), rounds=40)
    assert solved.converged
    np.testing.assert_allclose(solved.models, optimum(problem), atol=1e-4)


@pytest.mark.parametrize(("solver", "penalty"), BOUNDED)
@pytest.mark.parametrize("tolerance", [1e-1, 1e-4])
def test_the_reported_gap_bounds_the_true_one(solver, penalty, tolerance):
    problem = problem_on(CHAIN, rows=(12, 0, 0, 9, 20, 0), penalty=penalty, radius=0.7)
    solved = solve(problem, solver, tolerance)
    true_gap = 1 - problem.objective(optimum(problem)) / problem.objective(solved.models)
    assert -1e-8 <= true_gap <= solved.metrics["gap"] + 1e-12 <= tolerance


@pytest.mark.parametrize("length", [0.5, 0.99, 1])
def test_a_model_that_is_held_short_of_the_bound_is_not_certified(length):
    # One site has the loss (w - 5)^2 and the radius 1. Its dual variable cancels its gradient.
    coupling = Coupling(Graph.stars(np.zeros(1)), PENALTIES["l2"], 1, radius=1)
    model, loss, zero = np.full((1, 1), length), (5 - length) ** 2, np.zeros(1)
    tangents = certificate.Tangents(model, zero + loss, 2 * (model - 5), zero, zero)
    bounds = certificate.CurvatureBounds(zero + 2, zero + 2, 0)
    gap = certificate.gap(coupling, Solution(model, 2 * (5 - model)), tangents, bounds)
    assert 1 - 16 / loss <= gap == pytest.approx(2 * (5 - length) * (1 - length) / loss)


@pytest.mark.parametrize("solver", ["admm", "fedgd"])
def test_with_a_delay_and_half_of_the_sites(solver):
    problem = problem_on(CHAIN, penalty="squared", radius=1)
    assert_optimal(problem, solve(problem, solver, 1e-8, participation=0.5, delay=2))


def test_every_rounds_gap_bounds_the_true_one_for_three_classes(run):
    frame = regressions([[2, -1, 0], [1, 1, 1], [0, 1, -1]], noise=1)
    frame["y"] = np.digitize(frame["y"], [-1, 0])
    gtv = {"alpha": 0.03, "radius": 1, "graph": "gradients"}
    saved = run(as_file(frame), RAW, {"model.ridge": 0.01}, strategy="gtv", gtv=gtv)
    w, total = [cp.Variable((3, 3)) for _ in range(3)], 0
    for (x, y), own in zip(designs(frame), w, strict=True):
        hits = cp.sum(cp.multiply(np.eye(3)[y], x @ own))
        total += (cp.sum(cp.log_sum_exp(x @ own, axis=1)) - hits) / len(y)
        total += 0.01 * cp.sum_squares(own[:-1])
    total += 0.03 * sum(cp.norm(w[i] - w[i - 1], "fro") for i in range(3))
    least = cp.Problem(cp.Minimize(total), [cp.norm(x, "fro") <= 1 for x in w]).solve(cp.CLARABEL)
    rounds = saved.history.query("phase == 'admm'").tail(saved.result["rounds"])  # not the start's
    assert (1 - least / rounds["objective"] <= rounds["gap"] + 1e-7).all()
    assert saved.result["details"]["objective"] == pytest.approx(least, rel=1e-6)
    assert saved.result["details"]["gap"] <= 1e-6


def test_a_median_outside_the_bound_is_not_taken():
    # Weight by weight, the median of these three is (1, 1, 1), which is longer than any of them.
    models = np.vstack([np.zeros(3), 1 - np.eye(3)])
    star = Graph(4, np.array([(0, 1), (0, 2), (0, 3)]), np.ones(3))
    found = interpolate(star, PENALTIES["l1"], models, np.arange(4) > 0, radius=1.5)
    np.testing.assert_allclose(found[0], 1.5 / 3**0.5, atol=1e-5)


@pytest.mark.parametrize("summaries", [True, False])
def test_every_candidate_of_the_search_is_bounded(run, summaries):
    frame = regressions(np.linspace([0, 0], [3, 1], 6), rows=20, noise=0.5)
    frame["use"] = np.resize(["train", "train", "train", "validation"], len(frame))
    settings = as_file(frame) | RAW | {"data.split-column": "use", "gtv.radius": 1}
    saved = run(settings, strategy="gtv", summaries=summaries)
    details = saved.result["details"]
    edges = np.array([(int(a[1:]), int(b[1:]), weight) for a, b, weight in details["edges"]])
    training = [(x[:, :-1], y) for x, y in designs(frame.query("use == 'train'"))]
    for row in details["evidence"][::4] + details["evidence"][-1:]:
        alpha = 1e3 if row["alpha"] == "global" else row["alpha"]
        models = Pooled(training, edges, "l2", alpha, radius=1).solve()
        held = zip(designs(frame.query("use == 'validation'")), models, strict=True)
        loss = np.mean([(x @ w - y) ** 2 for (x, y), w in held])
        assert row["validation_loss"] == pytest.approx(loss, rel=0.02)
    assert norms(models_of(saved)).max() == pytest.approx(1)
    assert details["gap"] <= 1e-6


@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("alpha", [0, 0.05])
def test_a_newcomer_is_bounded(run, penalty, alpha):
    with as_settings(problem_on(CHAIN, penalty=penalty, alpha=alpha, radius=1)) as settings:
        saved = run(settings)
        before, ((x, y),) = models_of(saved), designs(regressions([[3, -1, 2]], rows=6))
        saved.join({"x000": x[:, 0], "x001": x[:, 1], "y": y}, "t")
    w, neighbours = cp.Variable(3), saved.result["sites"]["t"]["neighbours"]
    weight = np.median(CHAIN[:, 2])
    total = alpha * weight * sum(PHI[penalty](w - before[int(site[1:])]) for site in neighbours)
    total += cp.sum_squares(x @ w - y) / 6 + 0.05 * cp.sum_squares(w[:-1])
    cp.Problem(cp.Minimize(total), [cp.norm2(w) <= 1]).solve(cp.CLARABEL)
    np.testing.assert_allclose(models_of(saved)[-1], w.value, atol=1e-3)
    assert norms(models_of(saved))[-1] == pytest.approx(1)


def test_a_network_and_its_newcomer_are_bounded_and_still_fit(run):
    settings = as_file(regressions([[2, -1, 0]] * 3, rows=20, noise=0.3))
    settings |= {"strategy": "gtv", "model.name": "mlp", "model.hidden": 8, "gtv.alpha": 0.1}
    saved = run(settings, {"gtv.radius": 1.6})
    saved.join(regressions([[2, -1, 0]], seed=1).drop(columns="site"), "t")
    np.testing.assert_allclose(norms(models_of(saved)), 1.6, rtol=0.02)
    assert norms(models_of(saved)).max() <= 1.6 * (1 + 1e-6)
    assert saved.result["train"]["r2"] > 0.8
    assert saved.result["details"]["gap"] is None

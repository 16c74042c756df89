"""Every solver against CVXPY, closed forms and limiting cases."""

import pickle
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy.linalg import block_diag
from sklearn.linear_model import LogisticRegression

import fedkin
from base.errors import FedkinError
from benchmarks.gtv.pooled import Pooled
from benchmarks.gtv.setups import as_settings, models_of, sampled
from strategies.gtv.maths import systems
from strategies.gtv.maths.coupling import PENALTIES
from strategies.gtv.maths.graph import Graph
from strategies.gtv.server.fitting import Fitting
from strategies.gtv.server.losses import survey
from strategies.gtv.server.search import of_solution
from strategies.gtv.server.solvers import SOLVERS
from strategies.gtv.server.solvers.base import Effort

from in_memory import carry_out, sites_of
from support import RAW, as_file, designs, regressions

pytestmark = pytest.mark.filterwarnings("ignore:Solution may be inaccurate")

#: Site 5 of the first is alone.
WEB = np.array([(0, 1, 1.0), (1, 2, 0.5), (2, 3, 2.0), (3, 4, 0.1), (0, 2, 1.5)])
CHAIN = np.array([(i, i + 1, weight) for i, weight in enumerate([1, 0.3, 2, 0.7, 1.2])])
PAIRS = [
    (name, penalty)
    for name, solver in SOLVERS.items()
    for penalty in (["squared"] if solver.squared_only else PENALTIES)
]


def problem_on(edges, logistic=False, rows=(12, 30, 2, 9, 20, 15), inputs=2, **fields):
    rng = np.random.default_rng(1)
    sites = [sampled(rng, rng.normal(size=(1, inputs + 1)), count, logistic)[0] for count in rows]
    return Pooled(sites, edges, **{"alpha": 0.2, "ridge": 0.05, "logistic": logistic} | fields)


def solve(
    problem, solver="admm", tolerance=1e-10, rounds=1000, participation=1, absent=(), delay=0
):
    """Solve the problem on its arrays."""
    settings = {"model.name": "linear", "model.ridge": problem.ridge}
    settings |= {"gtv.penalty": problem.penalty, "participation": participation}
    settings["gtv.radius"] = problem.radius
    job, sites = sites_of(problem.sites, settings, problem.logistic)
    graph = Graph(len(sites), problem.edges[:, :2].astype(int), problem.edges[:, 2].astype(float))
    losses = carry_out(survey(job, "all"), sites)
    fitting = Fitting(job, losses, graph, PENALTIES[problem.penalty], job.initial_weights())
    plan = fitting.solve(fitting.coupling(problem.alpha), solver, Effort(rounds, tolerance, delay))
    models, state = carry_out(plan, sites, absent)
    return SimpleNamespace(
        models=models,
        groups=of_solution(fitting, models),
        converged=state.converged,
        rounds=state.round,
        metrics=state.metrics,
    )


_OPTIMA = {}


def optimum(problem):
    """Return CVXPY's models. It solves each problem once, for all of our solvers."""
    if (key := pickle.dumps(problem)) not in _OPTIMA:
        _OPTIMA[key] = problem.solve()
    return _OPTIMA[key]


def excess(problem, models):
    return problem.objective(models) / problem.objective(optimum(problem)) - 1


def assert_optimal(problem, solved, atol=1e-3):
    assert solved.converged
    assert excess(problem, solved.models) <= 1e-7
    np.testing.assert_allclose(solved.models, optimum(problem), atol=atol)


def least_squares(sites, ridge):
    parts = [(np.column_stack([x, np.ones(len(x))]), y) for x, y in sites]
    hessian = sum(
        x.T @ x / len(x) + ridge * np.diag([1] * (x.shape[1] - 1) + [0]) for x, _ in parts
    )
    return np.linalg.solve(hessian, sum(x.T @ y / len(x) for x, y in parts))


@pytest.mark.grid
@pytest.mark.parametrize(("solver", "penalty"), PAIRS)
@pytest.mark.parametrize("edges", [WEB, CHAIN], ids=["web", "chain"])
@pytest.mark.parametrize("logistic", [False, True])
def test_cvxpy_agrees(solver, penalty, edges, logistic):
    problem = problem_on(edges, logistic, penalty=penalty, alpha=0.05 if logistic else 0.7)
    assert_optimal(problem, solve(problem, solver))


@pytest.mark.parametrize(("solver", "penalty"), [x for x in PAIRS if x[0] != "newton"])
def test_a_fifth_of_the_sites_a_round_reach_a_certified_optimum(solver, penalty):
    ring = np.array([(i, (i + 1) % 10, 1 + i / 10) for i in range(10)])
    problem = problem_on(ring, rows=[15] * 10, penalty=penalty)
    assert_optimal(problem, solve(problem, solver, 1e-8, rounds=5000, participation=0.2))


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_whole_run_reports_what_its_solver_reached(run, solver):
    problem = problem_on(CHAIN, rows=(12, 0, 0, 9, 20, 0), penalty="squared")
    participation = 1 if solver == "newton" else 0.5
    with as_settings(problem) as settings:
        saved = run(
            settings, participation=participation, gtv={"solver": solver, "tolerance": 1e-4}
        )
    details, models = saved.result["details"], models_of(saved)
    assert saved.result["converged"]
    assert details["objective"] == pytest.approx(problem.objective(models))
    assert 1 - 1 / (1 + excess(problem, models)) <= details["gap"] <= 1e-4
    assert set(saved.history.query("phase == @solver")["sites"]) == {6 * participation}


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_site_that_misses_rounds_does_not_move_the_optimum(solver):
    problem = problem_on(CHAIN, logistic=True, penalty="squared")
    assert_optimal(problem, solve(problem, solver, absent={(2, 1), (4, 1)}))


@pytest.mark.parametrize(("solver", "penalty"), PAIRS)
@pytest.mark.parametrize("tolerance", [1e-1, 1e-4])
@pytest.mark.parametrize("rows", [(12, 30, 2, 9, 20, 15), (12, 0, 0, 9, 20, 0)])
def test_the_reported_gap_bounds_the_true_one(solver, penalty, tolerance, rows):
    problem = problem_on(CHAIN, rows=rows, penalty=penalty)
    solved = solve(problem, solver, tolerance)
    true_gap = 1 - problem.objective(optimum(problem)) / problem.objective(solved.models)
    assert true_gap - 1e-12 <= solved.metrics["gap"] <= tolerance


@pytest.mark.parametrize(("solver", "penalty"), PAIRS)
def test_alpha_0_gives_local_fits(solver, penalty):
    problem = problem_on(WEB, penalty=penalty, alpha=0)
    local = [least_squares([site], problem.ridge) for site in problem.sites]
    np.testing.assert_allclose(solve(problem, solver).models, local, atol=1e-4)


@pytest.mark.parametrize(("solver", "penalty"), [x for x in PAIRS if not x[0].startswith("fed")])
def test_a_huge_alpha_gives_the_global_fit(solver, penalty):
    problem = problem_on(CHAIN, penalty=penalty, alpha=1e7)
    solved = solve(problem, solver, 1e-9)
    assert solved.converged
    np.testing.assert_allclose(solved.models, [least_squares(problem.sites, 0.05)] * 6, atol=1e-4)
    assert set(solved.groups) == {0}


@pytest.mark.parametrize(("solver", "penalty"), PAIRS)
@pytest.mark.parametrize("alpha", [0.5, 3.9, 4.1])
def test_two_sites_match_their_closed_form(solver, penalty, alpha):
    # The objective is (w1 - 2)^2 + (w2 + 2)^2 + alpha phi(w1 - w2), and w1 = -w2.
    sites = [(np.empty((1, 0)), np.array([y])) for y in (2.0, -2.0)]
    solved = solve(Pooled(sites, np.array([[0, 1, 1]]), penalty, alpha, ridge=0), solver, 1e-13)
    first = 2 / (1 + 2 * alpha) if penalty == "squared" else max(2 - alpha / 2, 0)
    np.testing.assert_allclose(solved.models.ravel(), [first, -first], atol=1e-5)


@pytest.mark.parametrize(("solver", "penalty"), PAIRS)
def test_without_strong_convexity_it_stops_by_the_residual(solver, penalty):
    problem = problem_on(CHAIN, penalty=penalty, alpha=0.7, ridge=0)
    solved = solve(problem, solver, 1e-8)
    assert "gap" not in solved.metrics
    assert solved.metrics["residual"] <= 1e-8
    assert excess(problem, solved.models) <= 1e-7


@pytest.mark.parametrize("solver", ["admm", "newton", "primal-dual"])
def test_many_classes_match_scikit_learn_when_all_is_fused(run, solver):
    frame = regressions([[2, -1, 0]] * 4, rows=25, noise=1)
    frame["y"] = pd.cut(frame["y"], [-np.inf, -1, 1, np.inf], labels=list("abc"))
    gtv = {"alpha": 1e4, "solver": solver, "tolerance": 1e-12, "graph": "gradients"}
    saved = run(as_file(frame), RAW, {"model.ridge": 0.01}, strategy="gtv", gtv=gtv)
    x = frame[["x0", "x1"]]
    fit = LogisticRegression(C=1 / (0.02 * len(x)), tol=1e-10).fit(x, frame["y"])
    found = np.column_stack(list(saved.parameters("s02").values()))
    np.testing.assert_allclose(found, np.column_stack([fit.coef_, fit.intercept_]), atol=1e-4)


@pytest.mark.parametrize("logistic", [False, True])
def test_a_model_too_wide_for_hessians_is_certified_too(logistic):
    problem = problem_on(CHAIN, logistic, inputs=140)
    assert_optimal(problem, solve(problem))


@pytest.mark.parametrize("solver", ["admm", "newton"])
def test_a_graph_too_wide_to_factor_gives_the_same(solver, monkeypatch):
    monkeypatch.setattr(systems, "_WIDEST", 0)
    problem = problem_on(WEB)
    assert_optimal(problem, solve(problem, solver))


def test_newton_takes_one_round_however_the_features_are_scaled():
    problem = problem_on(CHAIN, penalty="squared")
    problem = replace(problem, sites=[(x * [0.01, 100] + 50, y) for x, y in problem.sites])
    parts = [(np.column_stack([x, np.ones(len(x))]), y) for x, y in problem.sites]
    incidence = np.diff(np.eye(6), axis=0)
    hessian = block_diag(*(x.T @ x / len(x) + np.diag([0.05, 0.05, 0]) for x, _ in parts))
    hessian += 0.2 * np.kron(incidence.T @ np.diag(CHAIN[:, 2]) @ incidence, np.eye(3))
    exact = np.linalg.solve(hessian, np.concatenate([x.T @ y / len(x) for x, y in parts]))
    solved = solve(problem, "newton", 1e-8)
    assert solved.rounds == 1
    np.testing.assert_allclose(solved.models.ravel(), exact, atol=1e-5)


def test_newtons_line_search_brings_it_back_from_far_away(monkeypatch):
    problem = problem_on(CHAIN, logistic=True, ridge=1e-3, alpha=0.01)
    monkeypatch.setattr(
        "models.linear.model.Linear.initial", lambda model, rng: np.full(model.size, 9.0)
    )
    assert_optimal(problem, solve(problem, "newton"), atol=0.01)


def test_stopping_short_is_reported(run):
    with as_settings(problem_on(WEB, penalty="squared", alpha=1e4)) as settings:
        result = run(settings, {"gtv.solver": "fedrelax", "gtv.tolerance": 1e-10}, rounds=5).result
    assert not result["converged"]
    assert result["details"]["gap"] > 1e-10
    assert any("did not reach gtv.tolerance in 5" in warning for warning in result["warnings"])


@pytest.fixture(scope="module")
def networks(tmp_path_factory):
    """Return the settings for a network at six like sites, and its spread without coupling."""
    folder = tmp_path_factory.mktemp("networks")
    settings = as_file(regressions([[2, -1, 0]] * 6, rows=12, noise=0.3), folder / "sites.csv")
    settings |= {"strategy": "gtv", "model.name": "mlp", "model.hidden": 8}
    apart = fedkin.run(settings, {"gtv.alpha": 0}, out=folder / "apart", quiet=True)
    return settings, models_of(apart).std(axis=0).mean()


@pytest.mark.grid
@pytest.mark.parametrize(("solver", "penalty"), [x for x in PAIRS if x[0] != "newton"])
def test_a_network_is_coupled_by_inexact_steps(run, networks, solver, penalty):
    settings, spread_apart = networks
    saved = run(settings, gtv={"alpha": 1, "solver": solver, "penalty": penalty})
    details = saved.result["details"]
    assert models_of(saved).std(axis=0).mean() < spread_apart / 3
    assert saved.result["train"]["r2"] > 0.9
    assert (saved.result["converged"], details["gap"]) == (True, None)
    assert details["residual"] > 0


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"gtv.solver": "fedgd", "gtv.penalty": "l1"}, "fedgd stalls.*Set gtv.penalty=squared"),
        ({"gtv.solver": "fedrelax"}, "fedrelax stalls.*gtv.penalty=l2"),
        ({"gtv.solver": "newton", "model.name": "mlp"}, "for linear models of at most 128"),
        ({"gtv.solver": "newton", "participation": 0.5}, "Set participation=1"),
        ({"gtv.solver": "newton", "gtv.delay": 1}, "newton needs current.*Set gtv.delay=0"),
        ({"gtv.solver": "primal-dual", "gtv.delay": 1}, "primal-dual needs current values"),
        ({"gtv.solver": "fedrelax", "gtv.penalty": "squared", "gtv.radius": 1}, "Set gtv.radius=0"),
        ({"gtv.radius": 1e-300}, "too small to compute with. Give at least 1e-12"),
    ],
)
def test_what_a_solver_cannot_do_is_refused(run, settings, message):
    with pytest.raises(FedkinError, match=message):
        run(as_file(regressions([[1, 0]] * 2)), settings, strategy="gtv")


@pytest.mark.parametrize("solver", ["admm", "newton"])
@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("logistic", [False, True])
def test_unscaled_features_take_few_rounds(solver, penalty, logistic):
    problem = problem_on(CHAIN, logistic, [25] * 6, penalty=penalty, alpha=0.05, ridge=1e-3)
    problem = replace(problem, sites=[(x * [0.1, 100] + [0, 300], y) for x, y in problem.sites])
    assert_optimal(problem, solve(problem, solver, 1e-8, rounds=80), atol=0.01)


@pytest.mark.parametrize("solver", ["admm", "newton", "primal-dual"])
def test_a_residual_is_not_fooled_by_the_features_scales(solver):
    problem = problem_on(CHAIN, penalty="squared", alpha=0.01, ridge=0, rows=[20] * 6, inputs=3)
    problem = replace(problem, sites=[(x * [1, 1e3, 1e-3], y) for x, y in problem.sites])
    solved = solve(problem, solver, 1e-6, rounds=200)
    assert solved.converged or solver == "primal-dual"
    assert excess(problem, solved.models) < 1e-4 or not solved.converged


def test_the_gap_is_relative_however_small_the_targets():
    problem = problem_on(CHAIN, penalty="squared")
    tiny = replace(problem, sites=[(x, 1e-10 * y) for x, y in problem.sites])
    np.testing.assert_allclose(1e10 * solve(tiny).models, optimum(problem), atol=1e-4)


def test_the_greatest_alpha_still_gives_the_global_fit(run):
    problem = problem_on(CHAIN, penalty="squared", alpha=1e30)
    with as_settings(problem) as settings:
        saved = run(settings, {"gtv.tolerance": 1e-10})
    assert saved.result["converged"]
    np.testing.assert_allclose(models_of(saved)[0], least_squares(problem.sites, 0.05), atol=1e-4)


@pytest.mark.grid
@pytest.mark.parametrize("solver", ["admm", "newton"])
@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("classes", [2, 3])
def test_every_rounds_gap_bounds_a_classifiers_true_one(run, solver, penalty, classes):
    # One site has a single class, one has no labels, and the graph has a cycle.
    frame = regressions([[2, -1, 0], [1, 1, 1], [0, 1, -1], [1, 0, 0], [1, 1, 0]], noise=1)
    frame["y"] = pd.qcut(frame["y"], classes, labels=False).where(frame["site"] != "s03", 0)
    frame["y"] = frame["y"].where(frame["site"] != "s04")
    edges = [(0, 1), (1, 2), (2, 0), (2, 3), (3, 4), (4, 0)]
    Path("edges.csv").write_text("source,target\n" + "".join(f"s0{i},s0{j}\n" for i, j in edges))
    gtv = {"alpha": 0.03, "solver": solver, "penalty": penalty, "graph": "edges.csv"}
    saved = run(as_file(frame), RAW, {"model.ridge": 0.01}, strategy="gtv", gtv=gtv)

    w, total = [cp.Variable((3, 1 if classes == 2 else 3)) for _ in range(5)], 0
    for (x, y), own in zip(designs(frame)[:4], w, strict=False):
        z = x @ own if classes > 2 else cp.hstack([np.zeros((len(y), 1)), x @ own])
        hits = cp.sum(cp.multiply(np.eye(classes)[y.astype(int)], z))
        total += (cp.sum(cp.log_sum_exp(z, axis=1)) - hits) / len(y)
        total += 0.01 * cp.sum_squares(own[:-1])
    phi = {"squared": cp.sum_squares, "l2": cp.norm2, "l1": cp.norm1}[penalty]
    total += 0.03 * sum(phi(cp.vec(w[i] - w[j], order="C")) for i, j in edges)
    least = cp.Problem(cp.Minimize(total)).solve(cp.CLARABEL)
    rounds = saved.history.query("phase == @solver")
    assert (1 - least / rounds["objective"] <= rounds["gap"] + 1e-7).all()
    assert saved.result["details"]["gap"] <= 1e-6
    assert saved.result["rounds"] < 100

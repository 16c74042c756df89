from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import block_diag
from scipy.optimize import minimize
from sklearn.metrics.pairwise import haversine_distances

from data.errors import FedkinError
from strategies.gtv.maths.anderson import accelerate
from strategies.gtv.maths.penalties import PENALTIES

from support import RAW, as_file, designs, regressions, weights_of

EDGES = [(0, 1, 1.0), (1, 2, 0.5), (2, 3, 2.0), (3, 4, 0.1), (0, 2, 1.5)]  # site 5 is alone
RIDGE = 0.01
SQUARED = [{"gtv.solver": solver, "gtv.penalty": "squared"} for solver in ("admm", "fedrelax")]


def on_graph(frame, edges=EDGES):
    lines = [f"s{i:02d},s{j:02d},{weight}" for i, j, weight in edges]
    Path("edges.csv").write_text("\n".join(["source,target,weight", *lines]))
    own = {"strategy": "gtv", "gtv.graph": "edges.csv", "gtv.tolerance": 1e-13}
    return as_file(frame) | RAW | own | {"model.ridge": RIDGE}


@pytest.fixture
def frame():
    weights = np.random.default_rng(1).normal(size=(6, 3))
    return regressions(weights, rows=[12, 30, 2, 9, 20, 15], noise=0.5)


def quadratic(frame, alpha, ridge=RIDGE):
    """Return H, b and c such that the squared penalty's objective is w'Hw - 2b'w + c."""
    sites = designs(frame)
    laplacian = np.zeros((len(sites), len(sites)))
    for i, j, weight in EDGES:
        laplacian[[i, j, i, j], [i, j, j, i]] += weight * np.array([1, 1, -1, -1])
    hessian = block_diag(*(x.T @ x / len(x) + ridge * np.eye(3) for x, _ in sites))
    return (
        hessian + alpha * np.kron(laplacian, np.eye(3)),
        np.concatenate([x.T @ y / len(x) for x, y in sites]),
        sum(np.mean(y**2) for _, y in sites),
    )


@pytest.mark.parametrize("solver", SQUARED)
@pytest.mark.parametrize("alpha", [0, 0.05, 2])
def test_the_squared_penalty_matches_its_closed_form(frame, run, solver, alpha):
    saved = run(on_graph(frame), solver, {"gtv.alpha": alpha})
    hessian, linear, _ = quadratic(frame, alpha)
    assert saved.result["converged"]
    np.testing.assert_allclose(
        weights_of(saved).ravel(), np.linalg.solve(hessian, linear), atol=1e-5
    )


@pytest.mark.parametrize("solver", SQUARED)
def test_sampled_sites_reach_the_same_optimum(frame, run, solver):
    saved = run(on_graph(frame), solver, participation=0.5, rounds=400)
    hessian, linear, _ = quadratic(frame, 0.1)
    np.testing.assert_allclose(
        weights_of(saved).ravel(), np.linalg.solve(hessian, linear), atol=1e-4
    )


@pytest.mark.parametrize("solver", SQUARED)
@pytest.mark.parametrize("tolerance", [1e-1, 1e-3, 1e-6])
def test_the_reported_gap_bounds_the_true_one(frame, run, solver, tolerance):
    saved = run(on_graph(frame), solver, {"gtv.alpha": 1, "gtv.tolerance": tolerance})
    hessian, linear, constant = quadratic(frame, 1)
    w, details = weights_of(saved).ravel(), saved.result["details"]
    reached = w @ hessian @ w - 2 * linear @ w + constant
    best = constant - linear @ np.linalg.solve(hessian, linear)
    assert details["objective"] == pytest.approx(reached)
    assert (reached - best) / reached <= details["gap"] <= tolerance


@pytest.mark.parametrize("solver", SQUARED)
def test_without_strong_convexity_it_stops_by_the_residual(frame, run, solver):
    saved = run(on_graph(frame), solver, {"model.ridge": 0, "gtv.tolerance": 1e-8})
    hessian, linear, _ = quadratic(frame, 0.1, ridge=0)
    assert saved.result["converged"]
    assert saved.result["details"]["gap"] is None
    np.testing.assert_allclose(
        weights_of(saved).ravel(), np.linalg.solve(hessian, linear), atol=1e-5
    )


@pytest.mark.parametrize("alpha", [0.5, 3.9, 4.1, 1e6])
def test_l2_on_two_sites_is_soft_thresholding(run, alpha):
    # (w1 - 2)^2 + (w2 + 2)^2 + alpha |w1 - w2| is least at w1 = -w2 = max(2 - alpha / 2, 0).
    frame = pd.DataFrame({"site": ["s00", "s01"], "y": [2.0, -2.0]})
    settings = {"model.ridge": 0, "gtv.alpha": alpha, "task": "regression"}
    saved = run(on_graph(frame, [(0, 1, 1)]), settings)
    expected = max(2 - alpha / 2, 0)
    np.testing.assert_allclose(weights_of(saved).ravel(), [expected, -expected], atol=1e-6)


@pytest.mark.parametrize("task", ["regression", "classification"])
@pytest.mark.parametrize("alpha", [0.03, 0.5])
def test_l2_matches_a_general_optimiser(frame, run, task, alpha):
    if task == "classification":
        frame["y"] = (frame["y"] > 0).astype(int)
    sites = designs(frame)

    def objective(flat, smoothing=0.0):
        w = flat.reshape(6, 3)
        outputs = [(x @ own, y) for (x, y), own in zip(sites, w, strict=True)]
        losses = [
            (z - y) ** 2 if task == "regression" else np.logaddexp(0, z) - y * z for z, y in outputs
        ]
        variation = sum(a * np.sqrt(np.sum((w[i] - w[j]) ** 2) + smoothing) for i, j, a in EDGES)
        return sum(loss.mean() for loss in losses) + RIDGE * flat @ flat + alpha * variation

    reference = np.zeros(18)
    for smoothing in (1e-4, 1e-7, 1e-10):
        reference = minimize(objective, reference, (smoothing,), "BFGS", "3-point", tol=1e-9).x
    saved = run(on_graph(frame), {"gtv.alpha": alpha, "gtv.tolerance": 1e-10})
    assert saved.result["converged"]
    assert objective(weights_of(saved).ravel()) <= objective(reference) + 1e-8
    np.testing.assert_allclose(weights_of(saved).ravel(), reference, atol=1e-3)


@pytest.mark.parametrize("penalty", PENALTIES)
def test_a_huge_alpha_gives_one_model(frame, run, penalty):
    chain = [(i, i + 1, 1) for i in range(5)]
    settings = {"gtv.alpha": 1e7, "gtv.penalty": penalty, "gtv.tolerance": 1e-10}
    saved = run(on_graph(frame, chain), settings)
    sites = designs(frame)
    hessian = sum(x.T @ x / len(x) + RIDGE * np.eye(3) for x, _ in sites)
    expected = np.linalg.solve(hessian, sum(x.T @ y / len(x) for x, y in sites))
    assert saved.result["converged"]
    np.testing.assert_allclose(weights_of(saved), np.tile(expected, (6, 1)), atol=1e-4)


def test_stopping_short_is_reported(frame, run):
    result = run(on_graph(frame), SQUARED[1], {"gtv.alpha": 1e4}, rounds=5).result
    assert not result["converged"]
    assert any("did not reach gtv.tolerance" in warning for warning in result["warnings"])


@given(st.integers(0, 2**32 - 1), st.sampled_from(list(PENALTIES.values())))
def test_a_penaltys_prox_makes_fenchels_inequality_tight(seed, penalty):
    rng = np.random.default_rng(seed)
    point, other, c = rng.normal(size=(5, 3)), rng.normal(size=(5, 3)), 3 * rng.random(5)
    moved = penalty.prox(point, c)
    force = point - moved
    conjugate = penalty.conjugate(force, c)
    assert penalty.value(moved, c) + conjugate == pytest.approx(np.sum(force * moved), abs=1e-12)
    assert penalty.value(other, c) + conjugate >= np.sum(force * other)


def test_anderson_solves_a_linear_iteration_in_as_many_steps_as_it_has_rates():
    rates, point = np.array([0.99, 0.9, 0.5]), np.zeros(3)
    points = steps = np.empty((0, 3))
    for _ in range(5):
        point, points, steps = accelerate(points, steps, point, (1 - rates) * (1 - point))
    np.testing.assert_allclose(point, 1, atol=1e-6)


def test_a_learned_graph_joins_like_sites_and_beats_both_baselines(run):
    truth = np.repeat(2 * np.eye(3, 6), 8, axis=0)
    saved = run(
        as_file(regressions(truth, rows=16, noise=0.5)), strategy="gtv", baselines="local,fedavg"
    )
    edges = saved.result["details"]["edges"]
    assert np.mean([int(a[1:]) // 8 == int(b[1:]) // 8 for a, b, _ in edges]) > 0.95
    for baseline in saved.result["baselines"].values():
        assert saved.result["test"]["mse"] < 0.8 * baseline["test"]["mse"]


def test_coordinates_join_the_nearest_sites_on_the_globe(run):
    rng = np.random.default_rng(0)
    places = np.column_stack([rng.uniform(55, 85, 12), rng.uniform(-180, 180, 12)])
    frame = regressions([[1, 0]] * 12, rows=4)
    frame[["lat", "lon"]] = np.repeat(places, 4, axis=0)
    saved = run(
        as_file(frame), {"data.coordinates": "lat,lon", "gtv.neighbours": 2}, strategy="gtv"
    )
    nearest = haversine_distances(np.radians(places)).argsort(axis=1)[:, 1:3]
    expected = {frozenset((f"s{i:02d}", f"s{j:02d}")) for i in range(12) for j in nearest[i]}
    assert {frozenset(edge[:2]) for edge in saved.result["details"]["edges"]} == expected
    assert saved.result["model"]["inputs"] == 1


def test_an_edge_listed_both_ways_counts_once(frame, run):
    once = run(on_graph(frame))
    twice = run(on_graph(frame, EDGES + [(j, i, weight) for i, j, weight in EDGES]))
    np.testing.assert_array_equal(weights_of(twice), weights_of(once))
    assert once.result["warnings"] == ["The graph gives no neighbour to 's05'."]


def test_a_graph_without_edges_gives_local_models(frame, run):
    hessian, linear, _ = quadratic(frame, 0)
    found = weights_of(run(on_graph(frame, []))).ravel()
    np.testing.assert_allclose(found, np.linalg.solve(hessian, linear), atol=1e-5)


@pytest.mark.parametrize(
    ("edge", "complaint"),
    [
        ((0, 9, 1), "'s09' is not a site"),
        ((2, 2, 1), "is also the source"),
        ((1, 2, -1), "is not a weight"),
        ((1, 2, "heavy"), "is not a number"),
        ((1, 0, 3), "differs from an earlier line"),
    ],
)
def test_a_bad_edge_is_refused_by_line(frame, run, edge, complaint):
    with pytest.raises(FedkinError, match=f"edges.csv, line 3.*{complaint}"):
        run(on_graph(frame, [(0, 1, 1), edge]))

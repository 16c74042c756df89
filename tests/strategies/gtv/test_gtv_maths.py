"""GTVMin's arrays, against dense formulas and other libraries."""

from unittest.mock import Mock

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from scipy.linalg import block_diag
from scipy.optimize import minimize
from scipy.spatial.distance import cdist

from benchmarks.gtv.pooled import Pooled
from benchmarks.gtv.setups import sampled
from strategies.gtv.maths import (
    certificate,
    distributions,
    neighbours,
    partitions,
    systems,
    theorem,
)
from strategies.gtv.maths.anderson import accelerate
from strategies.gtv.maths.coupling import PENALTIES, Coupling, Solution
from strategies.gtv.maths.graph import Graph, group_means
from strategies.gtv.maths.neighbourhood import interpolate
from strategies.gtv.server.search import Validation

seeds = st.integers(0, 2**32 - 1)
penalties = st.sampled_from(list(PENALTIES))


def random_graph(rng, sites, density=0.5):
    """A chain, and more edges at random."""
    first, second = np.triu_indices(sites, 1)
    edges = np.column_stack([first, second])[
        (rng.random(len(first)) < density) | (second == first + 1)
    ]
    return Graph(sites, edges, rng.uniform(0.1, 3, len(edges)))


@given(seeds, penalties)
def test_a_penaltys_prox_makes_fenchels_inequality_tight(seed, name):
    rng, penalty = np.random.default_rng(seed), PENALTIES[name]
    point, other, c = rng.normal(size=(5, 3)), rng.normal(size=(5, 3)), 3 * rng.random(5)
    moved = penalty.prox(point, c)
    force = point - moved
    total = penalty.value(moved, c) + penalty.conjugate(force, c)
    np.testing.assert_allclose(total, np.vecdot(force, moved), atol=1e-12)
    for any_force in (force, 3 * other):
        total = penalty.value(other, c) + penalty.conjugate(any_force, c)
        assert (total >= np.vecdot(any_force, other) - 1e-12).all()


def test_anderson_solves_a_linear_iteration_in_as_many_steps_as_it_has_rates():
    rates, point = np.array([0.99, 0.9, 0.5]), np.zeros(3)
    points = steps = np.empty((0, 3))
    for _ in range(5):
        point, points, steps = accelerate(points, steps, point, (1 - rates) * (1 - point))
    np.testing.assert_allclose(point, 1, atol=1e-6)


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
@given(seeds, penalties, st.sampled_from([1e-3, 0.03, 1]))
@example(736, "squared", 1)  # most of the doubt is at sites without rows
def test_the_certificate_holds_for_stale_and_inexact_tangents(seed, name, noise):
    rng, penalty = np.random.default_rng(seed), PENALTIES[name]
    graph, counts = random_graph(rng, 5), [8, *rng.choice([0, 1, 8], 4)]
    sites = [sampled(rng, rng.normal(size=(1, 3)), count)[0] for count in counts]
    problem = Pooled(sites, np.column_stack([graph.edges, graph.weights]), name, 0.3, ridge=0.1)
    best, coupling = problem.solve(), Coupling(graph, penalty, 0.3)
    models, points, errors = (base + noise * rng.normal(size=(5, 3)) for base in (best, best, 0))
    values, gradients, bounds = np.zeros(5), np.zeros((5, 3)), np.zeros((2, 5))
    ridges = np.diag([0.2, 0.2, 0])
    for at in np.flatnonzero(counts):
        x, y, w = np.column_stack([sites[at][0], np.ones(counts[at])]), sites[at][1], points[at]
        values[at] = np.mean((x @ w - y) ** 2) + 0.1 * w[:2] @ w[:2]
        gradients[at] = 2 * x.T @ (x @ w - y) / len(y) + ridges @ w + errors[at]
        bounds[:, at] = np.linalg.eigvalsh(2 * x.T @ x / len(y) + ridges)[[0, -1]]
    wanted = graph.incidence @ best - np.linalg.lstsq(graph.divergence.toarray(), gradients)[0]
    solution = Solution(models, wanted - penalty.prox(wanted, coupling.strengths))
    tangents = certificate.Tangents(
        points, values, gradients, np.linalg.norm(errors, axis=1), np.zeros(5)
    )
    gap = certificate.gap(coupling, solution, tangents, certificate.CurvatureBounds(*bounds, 0))
    assert 1 - problem.objective(best) / problem.objective(models) <= gap + 1e-9


@given(seeds, st.floats(0.01, 100))
def test_the_theorems_bound_holds(seed, alpha):
    rng = np.random.default_rng(seed)
    graph, groups = random_graph(rng, 12, rng.random()), np.repeat(range(3), 4)
    truth = rng.normal(size=(3, 2))
    scales, targets = rng.uniform(0.1, 3, (12, 1)), truth[groups] + 0.3 * rng.normal(size=(12, 2))
    laplacian = graph.laplacian(graph.weights).toarray()
    models = np.linalg.solve(np.diag(scales[:, 0]) + alpha * laplacian, scales * targets)
    for centres in (truth, group_means(models, groups)):
        losses = (scales * (centres[groups] - targets) ** 2).sum(axis=1)
        found = theorem.terms(graph, alpha, models, groups, centres, losses)
        assert (found.error <= found.bound).all()
    inside = laplacian[:4, :4] - np.diag(laplacian[:4, :4].sum(axis=1))
    assert found.lambda_2[0] == pytest.approx(np.linalg.eigvalsh(inside)[1])
    assert found.boundary[0] == pytest.approx(-laplacian[:4, 4:].sum())
    for group, own in enumerate(groups == np.arange(3)[:, None]):
        assert found.R[group] == pytest.approx(np.linalg.norm(models[~own], axis=1).max())


@pytest.mark.parametrize("density", [0, 0.02])
@pytest.mark.parametrize("factorable", [True, False])
def test_lambda_2_of_a_large_graph(density, factorable, monkeypatch):
    monkeypatch.setattr(theorem, "factorable", lambda graph: factorable)
    graph = random_graph(np.random.default_rng(0), 300, density)
    exact = np.linalg.eigvalsh(graph.laplacian(graph.weights).toarray())[1]
    assert theorem.connectivity(graph) == pytest.approx(exact, rel=1e-5)


@given(seeds, penalties)
def test_a_free_site_takes_its_neighbours_mean_or_median(seed, name):
    rng, penalty = np.random.default_rng(seed), PENALTIES[name]
    star = Graph(6, np.array([(0, j) for j in range(1, 6)]), rng.uniform(0.5, 2, 5))
    models = rng.normal(size=(6, 2))
    found = interpolate(star, penalty, models, np.arange(6) > 0)

    def cost(centre):
        return penalty.value(centre - models[1:], star.weights).sum()

    best = minimize(cost, models.mean(axis=0), method="Nelder-Mead", tol=1e-10).fun
    assert cost(found[0]) <= best * (1 + 1e-5)
    np.testing.assert_array_equal(found[1:], models[1:])


@given(seeds, st.sampled_from([2, 30]), st.integers(1, 40))
def test_the_nearest_are_those_of_all_distances(seed, size, sites):
    points = np.random.default_rng(seed).normal(size=(sites, size)) + 100
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(neighbours, "_BLOCK", 100)
        graph = neighbours.join_nearest(points, 3)
    chosen = cdist(points, points).argsort(axis=1)[:, 1:4]
    expected = {(min(i, j), max(i, j)) for i in range(sites) for j in chosen[i]}
    assert set(map(tuple, graph.edges.tolist())) == expected


def test_sites_at_one_place_get_no_loops():
    graph = neighbours.join_nearest(np.zeros((9, 3)), 2)
    assert (graph.edges[:, 0] < graph.edges[:, 1]).all()
    assert graph.degrees.min() >= 2


@given(seeds)
def test_divergences_match_torchs(seed):
    rng = np.random.default_rng(seed)
    means, roots = rng.normal(size=(4, 3)), rng.normal(size=(4, 3, 6))
    normals = [
        torch.distributions.MultivariateNormal(torch.tensor(mean), torch.tensor(root @ root.T))
        for mean, root in zip(means, roots, strict=True)
    ]
    one_way = np.array(
        [[torch.distributions.kl_divergence(p, q) for q in normals] for p in normals]
    )
    found = distributions.divergences(means, roots @ roots.mT)(np.arange(4))
    np.testing.assert_allclose(found, one_way + one_way.T, atol=1e-8)


def test_kernel_means_are_the_mmd_apart():
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(40, 2)), rng.normal(size=(30, 2)) + 1

    def kernel(left, right):
        return np.mean(
            [np.exp(-cdist(left, right, "sqeuclidean") / (2 * w**2)) for w in (0.5, 1, 2)]
        )

    drawn = [distributions.frequencies(rng, 2) for _ in range(50)]
    gaps = [distributions.kernel_mean(a, f) - distributions.kernel_mean(b, f) for f in drawn]
    exact = kernel(a, a) + kernel(b, b) - 2 * kernel(a, b)
    assert np.mean(np.vecdot(gaps, gaps)) == pytest.approx(exact, rel=0.05)


def test_partitions_of_a_chain():
    chain = Graph(6, np.array([(i, i + 1) for i in range(5)]), np.ones(5))
    models = np.array([[1], [1], [1.1], [5], [5.1], [5.1]])
    assert partitions.fused(chain, models, 1e-3).tolist() == [0, 0, 1, 2, 3, 3]
    assert partitions.separated(chain, models, 1e-3).tolist() == [0, 0, 0, 1, 1, 1]
    assert not partitions.separated(chain, np.arange(6.0)[:, None], 1e-3).any()


@pytest.mark.parametrize(("correlation", "chosen"), [(0, 1), (0.99, 2)])
def test_the_one_standard_error_rule_is_paired(correlation, chosen):
    """Each mean has the error 0.1, so a difference has 0.14 or, if they move together, 0.014."""
    covariance = 0.01 * np.where(np.eye(3), 1, correlation)
    assert Validation(np.array([1.2, 1.1, 1.0]), covariance).simplest(np.arange(3)) == chosen


def block_system(spread):
    """Two chains of sites with 3 rows and 8 inputs, whose scales span so many decades."""
    rng = np.random.default_rng(0)
    graph = random_graph(rng, 60, density=0).keeping(np.arange(59) != 30)
    x = rng.normal(size=(60, 3, 8)) * np.logspace(-spread / 2, spread / 2, 8)
    metric, right = x.mT @ x + 1e-9 * np.eye(8), np.matvec(x.mT, rng.normal(size=(60, 3)))
    matrix = block_diag(*metric) + np.kron(graph.laplacian(graph.weights).toarray(), np.eye(8))
    return graph, metric, right, np.linalg.solve(matrix, right.ravel()).reshape(right.shape)


@pytest.mark.parametrize("spread", [0, 6])
def test_conjugate_gradients_converge_whatever_the_inputs_units(spread, monkeypatch):
    monkeypatch.setattr(systems, "_WIDEST", 0)
    graph, metric, right, exact = block_system(spread)
    solve, found = systems.system(graph, graph.weights, metric, right), np.zeros_like(right)
    for _ in range(4):
        found = solve(right, found)
    assert (abs(found - exact).max(axis=0) < 1e-3 * abs(exact).max(axis=0)).all()


def test_a_large_system_is_factored_once_and_only_if_it_is_solved_often(monkeypatch):
    monkeypatch.setattr(systems, "splu", splu := Mock(wraps=systems.splu))
    graph, metric, right, exact = block_system(0)
    solve = systems.system(graph, graph.weights, metric, right)
    solve(right, np.zeros_like(right))
    assert splu.call_count == 0
    for _ in range(20):
        found = solve(right, np.zeros_like(right))
    assert splu.call_count == 1
    np.testing.assert_allclose(found, exact, atol=1e-9)

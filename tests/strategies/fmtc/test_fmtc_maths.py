"""FMTC's arithmetic, against independent references."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.linalg import dft, subspace_angles
from scipy.sparse.csgraph import laplacian
from scipy.stats import ortho_group

from base.arrays import unit_rows
from base.errors import FedkinError
from models.clustering.feature_maps import Hidden, shares
from strategies.fmtc.maths import eigen, landmarks, mantel, transfer
from strategies.fmtc.maths.centroids import separation
from strategies.fmtc.maths.embedding import LocalProblem
from strategies.fmtc.maths.graph import affinity, modularity
from strategies.fmtc.maths.network import train_hidden
from strategies.fmtc.maths.tensor import align, polar, shrink, shrink_rows, tsvt, unfolded_svt

seeds = st.integers(0, 2**32 - 1)
sizes = st.integers(1, 6)
layouts = pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])


@pytest.fixture(params=[1000, 0], ids=["dense", "iterative"])
def either_solver(request, monkeypatch):
    monkeypatch.setattr(eigen, "MOST_DENSE", request.param)


@given(seeds, sizes, sizes, sizes, st.floats(0, 3))
def test_tsvt_equals_a_direct_svd_of_the_block_circulant_matrix(seed, sites, d, k, tau):
    tensor = np.random.default_rng(seed).normal(size=(sites, d, k))
    circulant = np.block([[tensor[:, :, (i - j) % k] for j in range(k)] for i in range(k)])
    left, values, right = np.linalg.svd(circulant, full_matrices=False)
    # Its singular values are those of the slices of an FFT that is not normalised.
    shrunk = (left * np.maximum(values - tau * np.sqrt(k), 0)) @ right
    expected = shrunk[:, :d].reshape(k, sites, d).transpose(1, 2, 0)
    np.testing.assert_allclose(tsvt(tensor, tau, p=1)[0], expected, atol=1e-9)
    along_sites, norm = tsvt(tensor.transpose(2, 1, 0), tau, p=1, axis=0)
    np.testing.assert_allclose(along_sites.transpose(2, 1, 0), expected, atol=1e-9)
    assert norm == pytest.approx(np.linalg.norm(shrunk, "nuc") / np.sqrt(k), abs=1e-9)


@given(seeds, st.sampled_from([0.3, 0.5, 1]))
def test_no_nearby_tensor_beats_tsvt(seed, p):
    rng = np.random.default_rng(seed)
    tensor = rng.normal(size=(4, 5, 3))

    def objective(z):
        slices = (z @ dft(3, scale="sqrtn")).transpose(2, 0, 1)
        values = np.linalg.svd(slices, compute_uv=False)
        return np.sum((z - tensor) ** 2) / 2 + 0.8 * np.sum(values[values > 1e-10] ** p)

    best, norm = tsvt(tensor, 0.8, p)
    assert np.sum((best - tensor) ** 2) / 2 + 0.8 * norm == pytest.approx(objective(best))
    for other in (best * 1.01, best * 0.99, best + 0.01 * rng.normal(size=best.shape), tensor):
        assert objective(best) <= objective(other) + 1e-12


@pytest.mark.parametrize("proximal", [unfolded_svt, shrink_rows])
@pytest.mark.parametrize(("d", "tau"), [(4, 2.5), (9, 4)])
def test_a_matrix_penaltys_step_is_a_convex_solvers_minimum(proximal, d, tau):
    import cvxpy as cp

    tensor, z = np.random.default_rng(0).normal(size=(3, d, 2)), cp.Variable((d, 6))
    rows = np.sqrt(2 / d) * cp.sum(cp.norm(z, axis=1))
    penalty = cp.normNuc(z) if proximal is unfolded_svt else rows
    distance = cp.sum_squares(z - np.hstack(tensor)) / 2
    cp.Problem(cp.Minimize(distance + tau * penalty)).solve(cp.CLARABEL)
    found, norm = proximal(tensor, tau, 1)
    assert 0 < norm == pytest.approx(penalty.value, abs=1e-3)
    np.testing.assert_allclose(np.hstack(found), z.value, atol=1e-3)


@pytest.mark.parametrize(("tau", "p"), [(14, 1), (50, 0.5), (99, 1)])
def test_large_slices_are_shrunk_as_by_a_full_svd(tau, p):
    tensor = np.random.default_rng(0).normal(size=(230, 210, 4))
    left, values, right = np.linalg.svd((tensor @ dft(4, "sqrtn")).transpose(2, 0, 1), False)
    shrunk = shrink(values, tau, p)
    expected = (left * shrunk[:, None] @ right).transpose(1, 2, 0) @ dft(4, "sqrtn").conj()
    found, norm = tsvt(tensor, tau, p)
    np.testing.assert_allclose(found, expected.real, atol=1e-3)
    assert norm == pytest.approx((shrunk**p).sum(), rel=1e-5)


@given(st.floats(0, 5), st.floats(0, 2), st.floats(0.1, 1))
def test_shrink_matches_a_grid_search(value, tau, p):
    def objective(x):
        return (x - value) ** 2 / 2 + tau * x**p

    found = shrink(np.array([value]), tau, p)[0]
    assert objective(found) <= objective(np.linspace(0, 5, 50_001)).min() + 1e-9


@given(seeds)
def test_alignment_undoes_each_sites_rotation(seed):
    rng = np.random.default_rng(seed)
    maps = rng.normal(size=(8, 3)) + 0.1 * rng.normal(size=(5, 8, 3))
    turned = maps @ ortho_group.rvs(3, size=5, random_state=rng)
    aligned = align(turned)
    np.testing.assert_allclose(aligned, align(maps), atol=1e-8)
    np.testing.assert_allclose(aligned @ aligned.mT, maps @ maps.mT, atol=1e-8)
    assert aligned.std(axis=0).max() < 0.3


@layouts
def test_the_graph_is_the_normalised_one_of_the_nearest_by_cosine(layout):
    x = unit_rows(np.random.default_rng(0).normal(1, size=(25, 6)))
    x[7] = 0
    cosines = x @ x.T - 9 * np.eye(25)
    weights = np.maximum(cosines, 0) * (cosines >= np.sort(cosines)[:, [-4]])
    expected = -laplacian(weights + weights.T, normed=True) * (1 - np.eye(25))
    np.testing.assert_allclose(affinity(layout(x), 4).toarray(), expected, atol=1e-12)


def test_modularity_and_separation_of_cases_worked_by_hand():
    triangles = np.kron(np.eye(2), 1 - np.eye(3))
    triangles[2, 3] = triangles[3, 2] = 1
    found = modularity(sparse.csr_array(triangles), np.repeat([0, 1], 3))
    assert found == pytest.approx(6 / 7 - 2 * (7 / 14) ** 2)
    points, centroids = np.array([[0.0], [1], [2]]), np.array([[0.0], [4]])
    assert separation(points, centroids) == pytest.approx((1 + 2 / 3 + 0) / 3)


@pytest.mark.grid
@layouts
@pytest.mark.parametrize("shape", [(30, 6), (12, 40)])
def test_a_sites_updates_minimise_its_lagrangian(shape, layout, either_solver):
    rng = np.random.default_rng(0)
    x, alpha, rho = unit_rows(rng.random(shape)), 0.3, 0.6
    problem = LocalProblem(layout(x), affinity(x, 4), alpha, rho)
    consensus, target = rng.normal(size=(2, shape[1], 3))

    def lagrangian(f):
        stacked = np.vstack([alpha**0.5 * x, (rho / 2) ** 0.5 * np.eye(shape[1])])
        w = np.linalg.lstsq(stacked, np.vstack([alpha**0.5 * f, (rho / 2) ** 0.5 * target]))[0]
        np.testing.assert_allclose(problem.mapping(f, target), w, atol=1e-8)
        return problem.objective(f, w) + rho / 2 * np.sum((w - target) ** 2)

    start = problem.embedding_near(consensus, rng)
    steps = [problem.polar_steps(start, target, count) for count in (0, 1, 2, 5, 1000)]
    values, best = list(map(lagrangian, steps)), steps[-1]
    np.testing.assert_allclose(best.T @ best, np.eye(3), atol=1e-10)
    assert (np.diff(values) < 0).all()
    for direction in rng.normal(size=(10, *best.shape)):
        assert lagrangian(polar(best + 1e-3 * direction)) > values[-1]

    f, values = start, [lagrangian(start)]
    for _ in range(300):
        f = problem.gradient_steps(f, problem.mapping(f, target), 1 / (4 + 2 * alpha))
        values.append(lagrangian(f))
    assert (np.diff(values) <= 1e-10).all()
    # The problem is not convex, so the two may end at different points. Neither moves the other's.
    assert lagrangian(problem.polar_steps(f, target)) == pytest.approx(lagrangian(f), abs=1e-6)
    still = problem.gradient_steps(best, problem.mapping(best, target), 0.2)
    np.testing.assert_allclose(still, best, atol=1e-4)


def test_the_first_embedding_is_the_bottom_eigenspace(either_solver):
    rng = np.random.default_rng(1)
    x = unit_rows(rng.normal(size=(60, 5)))
    problem = LocalProblem(x, affinity(x, 10), alpha=0.5, rho=2.0)
    graph = np.eye(60) - problem.affinity.toarray()
    expected = np.linalg.eigh(graph + 0.5 * 2 * np.linalg.inv(x @ x.T + 2 * np.eye(60)))[1]
    assert subspace_angles(problem.first_embedding(4, rng), expected[:, :4]).max() < 1e-4


def test_smoothness_is_the_mean_eigenvalue_of_the_span():
    rng = np.random.default_rng(0)
    graph = affinity(unit_rows(rng.normal(size=(30, 4))), 5)
    values, vectors = np.linalg.eigh(graph.toarray())
    for rank in 3, 2, 0:
        points = vectors[:, 30 - rank :] @ rng.normal(size=(rank, 3))
        assert transfer.smoothness(points, graph) == pytest.approx(values[30 - rank :].sum() / 3)


@given(seeds, st.integers(1, 20))
def test_halves_part_the_rows_and_no_person(seed, count):
    rng = np.random.default_rng(seed)
    people = rng.permutation(np.repeat(range(count), rng.integers(1, 5, count)))
    first, second = next(transfer.halves(people, rng))
    assert sorted([*first, *second]) == list(range(len(people)))
    assert len({*people[first]}) == count - len({*people[second]}) == (count + 1) // 2


def test_a_sites_own_map_gains_nothing_from_having_seen_its_rows():
    rng = np.random.default_rng(0)
    noise = sparse.csr_array(unit_rows(rng.random((300, 3000)) < 0.01))

    def problem_of(rows):
        return LocalProblem(noise[rows], affinity(noise[rows], 10), 0.3, 0.6)

    site, other = problem_of(np.arange(200)), problem_of(np.arange(200, 300))
    own, others = (x.mapping(x.first_embedding(4, rng), np.zeros((3000, 4))) for x in (site, other))
    seen = [transfer.smoothness(site.x @ x, site.affinity) for x in (others, own)]
    assert seen[0] - seen[1] < -0.3
    assert abs(transfer.advantage(others, np.arange(200), problem_of, rng)) < 0.03


def test_every_copy_of_a_repeated_eigenvalue_is_found(either_solver):
    component = affinity(unit_rows(np.random.default_rng(0).random((20, 4))), 5)
    matrix = sparse.block_diag([component] * 6) + sparse.eye_array(120)
    found = [eigen.leading(matrix.__matmul__, 120, 6, np.random.default_rng(0)) for _ in range(2)]
    np.testing.assert_allclose(found[0][0], 2)
    np.testing.assert_array_equal(found[0][1], found[1][1])


def test_an_eigensolver_that_runs_out_of_iterations_says_so(monkeypatch):
    monkeypatch.setattr(eigen, "_MOST_ITERATIONS", 1)
    matrix = sparse.diags_array(np.linspace(0, 1, 1500))
    with pytest.raises(FedkinError, match=r"did not converge.*fmtc\.clusters"):
        eigen.leading(matrix.__matmul__, 1500, 3, np.random.default_rng(0))


@layouts
@pytest.mark.parametrize("centred", [False, True])
@pytest.mark.parametrize("shape", [(40, 25), (25, 40), (2, 30), (30, 2)])
def test_principal_directions_are_those_of_an_svd(shape, centred, layout, either_solver):
    rng = np.random.default_rng(0)
    x = rng.random(shape)
    _, values, right = np.linalg.svd(x - centred * x.mean(axis=0), full_matrices=False)
    expected = right[:3].T * values[:3]
    found = eigen.principal(layout(x), 3, rng, centred)
    np.testing.assert_allclose(found @ found.T, expected @ expected.T, atol=1e-3)


def test_mantel__is_centred_on_its_mean_over_all_permutations():
    first, second = np.random.default_rng(0).normal(size=(2, 6, 3))
    sketches = np.array([first, *(second[list(p)] for p in itertools.permutations(range(6)))])
    assert mantel.evidence(sketches, np.ones((721, 6)))[0, 1:].mean() == pytest.approx(0, abs=1e-9)


def test_a_pairs_evidence_does_not_depend_on_the_other_sites():
    sketches, held = np.random.default_rng(0).normal(size=(70, 9, 3)), np.ones((70, 9))
    scores = mantel.evidence(sketches, held)
    for pair in [0, 69], [31, 32], [66, 65], [40, 3]:
        assert scores[*pair] == pytest.approx(mantel.evidence(sketches[pair], held[pair])[0, 1])


@pytest.mark.parametrize("share", [1, 0.6])
def test_mantel__of_shuffled_columns_is_a_z_score(share):
    rng = np.random.default_rng(0)
    sketch = rng.standard_t(3, size=(60, 5)) + 1
    held = rng.random((80, 60)) < share
    sketches = np.array([rng.permutation(sketch) for _ in held]) * held[:, :, None]
    scores = mantel.evidence(sketches, held)[np.triu_indices(80, 1)]
    assert scores.mean() == pytest.approx(0, abs=0.1)
    assert scores.std() == pytest.approx(1, abs=0.15)


@given(seeds, st.lists(st.integers(1, 6), min_size=1, max_size=8))
def test_planted_groups_are_found(seed, counts):
    rng = np.random.default_rng(seed)
    planted = rng.permutation(np.repeat(range(len(counts)), counts))
    scores = np.triu(rng.normal(size=2 * planted.shape) + 15 * (planted == planted[:, None]), 1)
    expected = [np.flatnonzero(planted == group).tolist() for group in range(len(counts))]
    assert sorted(mantel.related_groups(scores + scores.T)) == sorted(expected)


def test_evidence_that_is_weak_for_each_pair_adds_up():
    scores = np.triu(np.random.default_rng(0).normal(1.5, size=(20, 20)), 1)
    assert mantel.related_groups(scores + scores.T) == [list(range(20))]


def test_diffusion_coordinates_are_the_pooled_graphs_eigenvectors():
    x = unit_rows(np.random.default_rng(0).normal(size=(90, 3)))
    sites = [shares(rows, x[:20], 4).toarray() for rows in np.split(x, 3)]
    pooled = np.vstack(sites)
    np.testing.assert_allclose(pooled.sum(axis=1), 1)
    expected = np.linalg.eigh(pooled / pooled.sum(axis=0) @ pooled.T)[1][:, -5:]
    found = pooled @ landmarks.diffusion(sum(own.T @ own for own in sites), 5)
    assert subspace_angles(found, expected).max() < 1e-8


@layouts
@given(seeds, st.integers(1, 30), sizes)
def test_landmarks_are_means_of_enough_rows_and_share_none(layout, seed, rows, fewest):
    rng = np.random.default_rng(seed)
    x = unit_rows(np.hstack([np.eye(rows), rng.normal(size=(rows, 2))]))
    means = landmarks.local_means(landmarks.distinct(layout(x.repeat(2, 0)), rng), 8, rng, fewest)
    assert len(means) == min(8, rows // max(fewest, 3))
    members = means[:, :rows] > 0
    assert (members.sum(axis=1) >= max(fewest, 3)).all()
    assert members.sum(axis=0).max() <= 1
    np.testing.assert_allclose(means, members @ x / members.sum(axis=1)[:, None], atol=1e-12)


def test_the_two_nearest_landmarks_can_count_alike():
    cosines = np.array([[0.9, 0.1, 0.5, 0.2, 0.3]])
    for alike, margins in (1, [0.7, 0, 0.3, 0, 0.1]), (2, [0.3, 0, 0.3, 0, 0.1]):
        found = shares(cosines, np.eye(5), 3, alike).toarray()[0]
        np.testing.assert_allclose(found, np.divide(margins, sum(margins)))


@pytest.mark.parametrize("true", [2, 5, 10])
def test_the_dimension_of_a_bent_sphere_is_found(true):
    rng = np.random.default_rng(0)
    x = np.sin(unit_rows(rng.normal(size=(500, true + 1))) @ rng.normal(size=(true + 1, 60)) / 2)
    assert landmarks.dimension(x) == pytest.approx(true, rel=0.2)


@layouts
def test_torch_descends_the_loss_of_the_features_that_predict(layout):
    rng = np.random.default_rng(0)
    x, head, wanted = rng.normal(size=(9, 4)), rng.normal(size=(12, 2)), rng.normal(size=(9, 2))
    layer = {"hidden.weight": rng.normal(size=(12, 4)), "hidden.bias": rng.normal(size=12)}

    def loss(bias):
        features = Hidden(width=12).apply(layer | {"hidden.bias": bias}, x)
        return np.sum((features @ head - wanted) ** 2)

    bias = layer["hidden.bias"]
    slopes = [loss(bias + nudge) - loss(bias - nudge) for nudge in 1e-6 * np.eye(12)]
    trained = train_hidden(layer, layout(x), head, wanted, lr=0.01, steps=1)
    # Adam's first step is the gradient's sign.
    np.testing.assert_allclose(bias - trained["hidden.bias"], 0.01 * np.sign(slopes), atol=1e-6)

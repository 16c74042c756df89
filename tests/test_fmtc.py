import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.linalg import dft, subspace_angles
from scipy.stats import ortho_group

from data.arrays import unit_rows
from data.errors import FedkinError
from strategies.fmtc.maths import embedding
from strategies.fmtc.maths.embedding import LocalProblem
from strategies.fmtc.maths.tensor import align, polar, shrink, tsvt

from support import as_file, weights_of

seeds = st.integers(0, 2**32 - 1)
sizes = st.integers(1, 6)


@given(seeds, sizes, sizes, sizes, st.floats(0, 3))
def test_tsvt_equals_a_direct_svd_of_the_block_circulant_matrix(seed, sites, d, k, tau):
    tensor = np.random.default_rng(seed).normal(size=(sites, d, k))
    circulant = np.block([[tensor[:, :, (i - j) % k] for j in range(k)] for i in range(k)])
    left, values, right = np.linalg.svd(circulant, full_matrices=False)
    # Its singular values are those of the slices of an FFT that is not normalised.
    shrunk = (left * np.maximum(values - tau * np.sqrt(k), 0)) @ right
    expected = shrunk[:, :d].reshape(k, sites, d).transpose(1, 2, 0)
    np.testing.assert_allclose(tsvt(tensor, tau, p=1), expected, atol=1e-9)


@given(seeds, st.sampled_from([0.3, 0.5, 1]))
def test_no_nearby_tensor_beats_tsvt(seed, p):
    rng = np.random.default_rng(seed)
    tensor = rng.normal(size=(4, 5, 3))

    def objective(z):
        slices = (z @ dft(3, scale="sqrtn")).transpose(2, 0, 1)
        values = np.linalg.svd(slices, compute_uv=False)
        return np.sum((z - tensor) ** 2) / 2 + 0.8 * np.sum(values[values > 1e-10] ** p)

    best = tsvt(tensor, 0.8, p)
    for other in (best * 1.01, best * 0.99, best + 0.01 * rng.normal(size=best.shape), tensor):
        assert objective(best) <= objective(other) + 1e-12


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


@pytest.mark.parametrize("shape", [(30, 6), (12, 40)])
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_a_sites_updates_minimise_its_lagrangian(shape, layout, monkeypatch):
    rng = np.random.default_rng(0)
    x, alpha, rho = unit_rows(rng.random(shape)), 0.3, 0.6
    problem = LocalProblem(layout(x), 3, alpha, rho)
    consensus, centre = rng.normal(size=(2, shape[1], 3))

    def lagrangian(f):
        stacked = np.vstack([alpha**0.5 * x, (rho / 2) ** 0.5 * np.eye(shape[1])])
        w = np.linalg.lstsq(stacked, np.vstack([alpha**0.5 * f, (rho / 2) ** 0.5 * centre]))[0]
        np.testing.assert_allclose(problem.mapping(f, centre), w, atol=1e-9)
        return problem.objective(f, w) + rho / 2 * np.sum((w - centre) ** 2)

    values = []
    for steps in (0, 1, 2, 5, 5000):
        monkeypatch.setattr(embedding, "_POLAR_STEPS", steps)
        f = problem.embedding(consensus, centre, np.random.default_rng(0))
        values.append(lagrangian(f))
    np.testing.assert_allclose(f.T @ f, np.eye(3), atol=1e-10)
    assert (np.diff(values) < 0).all()
    for direction in rng.normal(size=(10, *f.shape)):
        assert lagrangian(polar(f + 1e-4 * direction)) > values[-1]


@pytest.mark.parametrize("most_dense", [0, 1000])
def test_the_first_embedding_is_the_bottom_eigenspace(most_dense, monkeypatch):
    monkeypatch.setattr(embedding, "_MOST_DENSE", most_dense)
    rng = np.random.default_rng(1)
    x = unit_rows(rng.normal(size=(60, 5)))
    problem = LocalProblem(x, 4, alpha=0.5, rho=2.0)
    laplacian = np.eye(60) - problem.affinity.toarray()
    expected = np.linalg.eigh(laplacian + 0.5 * 2 * np.linalg.inv(x @ x.T + 2 * np.eye(60)))[1]
    assert subspace_angles(problem.first_embedding(rng), expected[:, :4]).max() < 1e-6


def blobs(sites=8, rows=30, columns=40, spread=1.0):
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=sites * rows)
    x = rng.normal(size=(3, columns))[labels] + spread * rng.normal(size=(len(labels), columns))
    frame = pd.DataFrame(x).add_prefix("x")
    return frame.assign(y=labels, site=np.repeat([f"s{i}" for i in range(sites)], rows))


def test_it_labels_old_and_new_rows_without_a_target(run):
    frame = blobs()
    settings = as_file(frame.drop(columns="y")[::2]) | {"data.target": "", "fmtc.clusters": 3}
    saved = run(settings, strategy="fmtc")
    clusters = frame.assign(cluster=saved.predict(frame))
    for _, rows in clusters.groupby("site"):
        assert len(rows.groupby(["y", "cluster"])) == rows["cluster"].nunique() == 3
    assert "no true labels" in saved.summary()


def test_sharing_beats_local_clustering_where_sites_are_small(run):
    settings = as_file(blobs(sites=16, spread=2.3)) | {"fmtc.clusters": 3}
    result = run(settings, strategy="fmtc", baselines="local").result
    assert result["test"]["accuracy"] > result["baselines"]["local"]["test"]["accuracy"] + 0.05


def test_dual_ascent_closes_the_gap_between_maps_and_consensus(run):
    saved = run(as_file(blobs()), {"fmtc.clusters": 3}, strategy="fmtc")
    primal = pd.read_csv(saved.path / "history.csv")["primal"].dropna().tolist()
    assert primal[0] > 0.5
    assert primal[-1] < 0.01


def test_local_is_beta_zero_and_labels_change_no_model(run):
    frame = blobs()
    unshared = run(as_file(frame), {"fmtc.clusters": 3, "fmtc.beta": 0}, strategy="fmtc")
    frame["y"] = frame["y"].to_numpy()[::-1]
    local = run(as_file(frame), {"fmtc.clusters": 3}, strategy="local", task="clustering")
    np.testing.assert_array_equal(weights_of(local), weights_of(unshared))


def test_duplicate_rows_and_few_columns_give_a_finite_result(run):
    frame = pd.DataFrame({"x0": [0.0, 1.0] * 20, "y": [0, 1] * 20, "site": ["a"] * 20 + ["b"] * 20})
    saved = run(as_file(frame), {"fmtc.clusters": 4}, strategy="fmtc")
    assert saved.result["test"]["accuracy"] == 1


def test_one_site_with_fewer_columns_than_clusters_is_stable_under_rounding(run):
    frame = blobs(sites=1, rows=60, columns=2, spread=0.1)
    first = run(as_file(frame), {"fmtc.clusters": 4}, strategy="fmtc")
    second = run(as_file(frame.assign(x0=frame["x0"] + 3)), {"fmtc.clusters": 4}, strategy="fmtc")
    np.testing.assert_allclose(weights_of(second), weights_of(first), atol=1e-6)


def test_collapse_is_explained(run):
    with pytest.raises(FedkinError, match=r"collapsed.*Lower fmtc\.beta"):
        run(as_file(blobs()), {"fmtc.clusters": 3, "fmtc.beta": 50}, strategy="fmtc")


def test_sharing_helps_on_the_bbc_articles(run, real_data):
    data = {"path": real_data / "bbc.jsonl.xz", "sites": 20, "rows": 50, "text": "text"}
    settings = {"data": data, "data.target": "label", "fmtc.clusters": 5}
    result = run(settings, strategy="fmtc", baselines="local").result
    assert result["test"]["accuracy"] > result["baselines"]["local"]["test"]["accuracy"] + 0.1

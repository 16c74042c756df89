"""FMTC from files to clusters."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file
from scipy.linalg import dft, polar
from sklearn.metrics import adjusted_rand_score

from base.errors import FedkinError
from fedkin.checks.case import weights_of
from fedkin.runtimes.embedded import EmbeddedGrid
from strategies.engine import wire
from strategies.fmtc.maths import landmarks
from strategies.fmtc.maths.embedding import LocalProblem
from strategies.fmtc.server.labels import choose

from support import ROOT, as_file, as_folder, blobs


@pytest.fixture
def cluster(run):
    def cluster(frame, grid=None, **fmtc):
        top = {key: fmtc.pop(key) for key in ("baselines", "rounds", "data") if key in fmtc}
        return run(as_file(frame), strategy="fmtc", fmtc={"clusters": 3} | fmtc, grid=grid, **top)

    return cluster


def rounds_of(saved):
    return pd.read_csv(saved.path / "history.csv").query("phase == 'train'")


def gain(saved):
    return saved.result["test"]["accuracy"] - saved.result["baselines"]["local"]["test"]["accuracy"]


def scrambled(frame, orders):
    """Give each site its numbered order of the columns; 0 is the true one."""
    frame, columns = frame.copy(), frame.filter(regex="^x").columns
    for (_, rows), order in zip(frame.groupby("site"), orders, strict=True):
        shuffled = np.random.default_rng(order).permutation(columns) if order else columns
        frame.loc[rows.index, columns] = rows[shuffled].to_numpy()
    return frame


@pytest.mark.long
def test_it_finds_k_and_labels_old_and_new_rows_without_a_target(run):
    frame = blobs(rows=60)
    saved = run(as_file(frame.drop(columns="y")[::2]), {"data.target": ""}, strategy="fmtc")
    for _, rows in frame.groupby("site"):
        assert adjusted_rand_score(rows["y"], saved.predict(rows)) == 1
    assert [row["clusters"] for row in saved.result["details"]["evidence"]] == list(range(2, 13))
    assert "Chosen: 3 clusters" in saved.summary()
    assert "no true labels" in saved.summary()
    assert saved.result["warnings"] == []


@pytest.mark.parametrize("k", [2, 5])
def test_auto_gives_the_fit_of_the_k_that_it_chose_for_six_more_exchanges(cluster, k):
    frame = blobs(sites=4, rows=80, clusters=k)
    auto, given = (
        cluster(frame, clusters="auto", **{"most-clusters": 7}),
        cluster(frame, clusters=k),
    )
    np.testing.assert_allclose(weights_of(auto), weights_of(given), atol=1e-7)
    assert auto.result["exchanges"] <= given.result["exchanges"] + 6


def test_auto_does_not_cut_up_large_clusters(cluster):
    frame = blobs(sites=2, rows=500, columns=4, clusters=2, spread=0.2)
    saved = cluster(frame, clusters="auto", **{"most-clusters": 6})
    assert saved.result["details"]["clusters"] == 2


def test_auto_warns_at_the_end_of_its_range(cluster):
    saved = cluster(blobs(sites=2, rows=90, clusters=6), clusters="auto", **{"most-clusters": 4})
    assert "Raise fmtc.most-clusters" in saved.result["warnings"][0]


def test_a_baselines_warning_says_whose_it_is(cluster):
    frame = blobs(sites=2, rows=90, clusters=6)
    saved = cluster(frame, clusters="auto", baselines="local", **{"most-clusters": 4})
    own, aside = saved.result["warnings"]
    assert aside == f"In the baseline local: {own}"


@pytest.mark.long
def test_a_large_sites_short_cuts_leave_the_choice_of_k_alone(cluster, monkeypatch):
    def scores():
        saved = cluster(blobs(sites=2, rows=400), clusters="auto", **{"most-clusters": 5})
        assert saved.result["details"]["clusters"] == 3
        return [row["score"] for row in saved.result["details"]["evidence"]]

    exact = scores()
    monkeypatch.setattr("strategies.fmtc.maths.eigen.MOST_DENSE", 100)
    monkeypatch.setattr("strategies.fmtc.site.labels._MOST_JUDGED", 150)
    assert exact != scores() == pytest.approx(exact, abs=0.05)


@pytest.mark.long
def test_sharing_beats_local_clustering_where_sites_are_small(cluster):
    assert gain(cluster(blobs(sites=16, spread=2.3), baselines="local")) > 0.05


def of_sites(saved, field):
    return [site[field] for site in saved.result["sites"].values()]


def maps_of(saved):
    return np.array([saved.parameters(site)["map"] for site in saved.sites])


def test_sites_with_other_clusters_keep_the_maps_that_they_would_fit_alone(cluster):
    frame = blobs(sites=3, rows=180, columns=7, clusters=9, spread=0.4)
    frame = frame[frame["y"] // 3 == frame["site"].str[1:].astype(int)]
    saved, alone, forced = (
        cluster(frame, centre="federation", **x) for x in ({}, {"beta": 0}, {"groups": "one"})
    )
    assert max(of_sites(saved, "transfer")) < 0
    np.testing.assert_allclose(maps_of(saved), maps_of(alone), atol=1e-9)
    assert "maps would not help" in saved.result["warnings"][-1]
    assert rounds_of(saved)["round"].tolist() == list(range(1, 11))
    assert of_sites(forced, "transfer") == [None] * 3
    assert abs(maps_of(forced) - maps_of(alone)).max() > 0.01


@pytest.mark.parametrize("consensus", ["tensor", "average"])
def test_a_site_that_keeps_its_map_still_teaches_the_others(cluster, consensus):
    frame = blobs(sites=4, rows=[500, 25, 25, 25], spread=2.3)
    saved, alone = cluster(frame, consensus=consensus), cluster(frame, beta=0)
    large, *small = of_sites(saved, "transfer")
    assert large < 0 < min(small)
    np.testing.assert_allclose(maps_of(saved)[0], maps_of(alone)[0], atol=1e-9)
    new = frame[:500]
    ours, theirs = (adjusted_rand_score(new["y"], x.predict(new, "s01")) for x in (saved, alone))
    assert ours > theirs + 0.2


def test_a_site_is_offered_the_others_first_maps_weighted_by_their_rows(cluster, monkeypatch):
    frame, offered = blobs(sites=3, rows=[60, 40, 20]), []
    spy = "strategies.fmtc.site.training.advantage"
    monkeypatch.setattr(spy, lambda others, *_: offered.append(others) or 0.0)
    first = maps_of(cluster(frame, rounds=1))
    cluster(frame, rounds=2)
    weights = np.array([[0, 2 / 3, 1 / 3], [3 / 4, 0, 1 / 4], [3 / 5, 2 / 5, 0]])
    np.testing.assert_allclose(offered, np.tensordot(weights, first, 1), atol=1e-6)


@pytest.mark.grid
@pytest.mark.parametrize(
    ("sites", "rows"), [(10, 8), (10, 3), pytest.param(60, 4, marks=pytest.mark.slow)]
)
def test_tiny_sites_do_not_spoil_the_large_ones(cluster, sites, rows):
    frame = blobs(2 + sites, [200, 200] + [rows] * sites, columns=12, spread=0.4, clusters=4)
    saved = cluster(frame, clusters="auto", **{"most-clusters": 9 if rows == 3 else 5})
    assert saved.result["details"]["clusters"] == 4
    assert [own["accuracy"] for own in of_sites(saved, "train")[:2]] == [1, 1]


def test_tiny_sites_hardly_change_a_large_sites_scale(cluster):
    frame = blobs(sites=21, rows=[300] + [2] * 20, columns=6)
    among, alone = (maps_of(cluster(x, beta=0, rounds=1))[0] for x in (frame, frame[:300]))
    assert np.linalg.norm(among) == pytest.approx(np.linalg.norm(alone), rel=0.05)


def test_tiny_sites_join_the_group_that_they_are_like(cluster):
    frame = blobs(sites=10, rows=[60] * 4 + [9] * 6, spread=0.6)
    saved = cluster(scrambled(frame, [0, 1] * 5), rounds=1, data={"test": 0})
    assert list(saved.groups.values()) == [0, 1] * 5


def test_the_hidden_layer_is_averaged_by_rows(cluster, monkeypatch):
    def its_rows(layer, x, *_):
        return {name: np.full_like(values, len(x)) for name, values in layer.items()}

    monkeypatch.setattr("strategies.fmtc.site.training.train_hidden", its_rows)
    saved = cluster(blobs(sites=2, rows=[90, 10]), map="network", rounds=3, data={"test": 0})
    np.testing.assert_allclose(saved.parameters("s00")["hidden.bias"], 0.9 * 90 + 0.1 * 10)


@pytest.mark.parametrize(
    ("scores", "k"),
    [([0.2, 0.5, 0.4, 0.4], 3), ([0.2, 0.5, 0.499, 0.498], 4), ([-0.3, -0.1, -0.2], 3), ([0], 2)],
)
def test_the_middle_of_a_plateau_is_chosen(scores, k):
    assert choose([{"clusters": at, "score": x} for at, x in enumerate(scores, 2)]) == k


def test_local_is_beta_zero_and_labels_change_no_model(run, cluster):
    frame = blobs(sites=3)
    unshared = cluster(frame, beta=0)
    frame["y"] = frame["y"].to_numpy()[::-1]
    settings = {"fmtc.clusters": 3, "fmtc.ids": "common", "fmtc.map": "landmarks"}
    local = run(as_file(frame), settings, strategy="local", task="clustering")
    np.testing.assert_array_equal(weights_of(local), weights_of(unshared))


@pytest.mark.grid
@pytest.mark.parametrize(
    "settings",
    [{}, {"p": 0.5}, {"solver": "gradient"}, {"consensus": "matrix"}, {"consensus": "mtsc"}],
)
def test_dual_ascent_closes_the_gap_between_maps_and_consensus(cluster, settings):
    primal = rounds_of(cluster(blobs(sites=4), **settings))["primal"].tolist()
    assert primal[0] > 0.1
    assert primal[-1] < 0.01


def test_rounds_follow_admm_written_out_with_dense_matrices(cluster, monkeypatch):
    alpha, beta, rho, seen = 0.4, 0.3, 0.9, []

    def spy(x, affinity, *weights):
        seen.append((x, np.eye(len(x)) - affinity.toarray()))
        return LocalProblem(x, affinity, *weights)

    def maps_after(rounds):
        saved = cluster(blobs(sites=4, spread=2), alpha=alpha, beta=beta, rho=rho, rounds=rounds)
        return maps_of(saved)

    def at_site(x, laplacian, start, target):
        lam, eye = rho / (2 * alpha), np.eye(len(x))
        m, f = lam * np.linalg.inv(x @ x.T + lam * eye), polar(x @ start)[0]
        for _ in range(5):
            f = polar(((2 + alpha) * eye - laplacian - alpha * m) @ f + alpha * m @ x @ target)[0]
        return np.linalg.solve(x.T @ x + lam * np.eye(x.shape[1]), x.T @ f + lam * target)

    monkeypatch.setattr("strategies.fmtc.site.training.LocalProblem", spy)
    w, u, fourier = maps_after(1), 0, dft(3, scale="sqrtn")
    for _ in range(3):
        left, values, right = np.linalg.svd(((w + u) @ fourier).transpose(2, 0, 1), False)
        slices = left * np.maximum(values - beta / rho, 0)[:, None] @ right
        z = (slices.transpose(1, 2, 0) @ fourier.conj()).real
        u = u + w - z
        w = np.array([at_site(*seen[i], z[i] + 1e-3 * w[i], z[i] - u[i]) for i in range(4)])
    np.testing.assert_allclose(maps_after(4), w, atol=1e-4)


def test_the_history_has_the_papers_objective(cluster):
    alone, saved = (cluster(blobs(sites=5, rows=40), beta=beta, rounds=1) for beta in (0, 0.2))
    maps = maps_of(saved)
    values = np.linalg.svd((maps @ dft(3, scale="sqrtn")).transpose(2, 0, 1), compute_uv=False)
    penalty = rounds_of(saved)["objective"].item() - rounds_of(alone)["objective"].item()
    assert penalty == pytest.approx(0.2 * np.maximum(values - 0.2 / 0.6, 0).sum())


@pytest.mark.parametrize("consensus", ["matrix", "mtsc"])
def test_the_history_has_a_matrix_penalty(cluster, consensus):
    frame = blobs(sites=5, rows=40)
    alone, saved = (cluster(frame, beta=x, consensus=consensus, rounds=1) for x in (0, 0.2))
    maps, factor = np.hstack(maps_of(saved)), 1
    values = np.linalg.svd(maps, compute_uv=False)
    if consensus == "mtsc":
        values, factor = np.linalg.norm(maps, axis=1), np.sqrt(3 / len(maps))
    penalty = rounds_of(saved)["objective"].item() - rounds_of(alone)["objective"].item()
    assert penalty == pytest.approx(0.2 * factor * np.maximum(values - factor / 3, 0).sum())


def test_averaging_weighs_the_maps_by_their_rows(cluster):
    saved = cluster(blobs(sites=4, rows=[80, 40, 20, 2]), consensus="average", rounds=1)
    maps = maps_of(saved)
    mean = np.average(maps[:3], axis=0, weights=[80, 40, 20])
    np.testing.assert_allclose(maps[3], mean, atol=1e-6)  # it has too few rows for a map
    distance = np.linalg.norm(maps[:3] - mean) / np.linalg.norm(maps)
    assert rounds_of(saved)["primal"].item() == pytest.approx(distance)


def test_only_the_site_axis_depends_on_the_order_of_the_sites(cluster):
    frame = blobs(sites=5, spread=2).assign(use="train")
    renamed = frame.replace({"site": {"s01": "s09"}})

    def change(axis):
        grams = []
        for rows in (frame, renamed):
            saved = cluster(rows, axis=axis, align=False, rounds=3, data={"split-column": "use"})
            grams.append(saved.parameters("s00")["map"] @ saved.parameters("s00")["map"].T)
        return abs(grams[0] - grams[1]).max()

    assert change("cluster") < 1e-5 < change("site")


def test_alignment_puts_the_first_maps_in_one_basis(cluster):
    def spread(align):
        saved = cluster(blobs(), align=align, rounds=1)
        return np.std([saved.parameters(site)["map"] for site in saved.sites], axis=0).mean()

    assert spread(True) < spread(False) / 1.5


def test_the_papers_reading_runs(run):
    assert run(ROOT / "configs/fmtc-paper.toml").result["train"]["accuracy"] > 0.65


def test_collapse_stops_the_run_early(cluster, tmp_path):
    with pytest.raises(FedkinError, match=r"collapsed.*Lower fmtc\.beta"):
        cluster(blobs(), beta=50, rounds=500)
    assert len(pd.read_csv(tmp_path / "run0/history.csv")) < 20


def test_too_long_a_gradient_step_is_refused(cluster):
    with pytest.raises(
        FedkinError, match=r"Site 's00': FMTC diverged in round 2.*Lower fmtc\.step"
    ):
        cluster(blobs(), solver="gradient", step=5)


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({"rho": 0.025}, ("diverged", "Raise fmtc.rho")),
        ({"alpha": 0.001, "beta": 0}, ("does not fit", "Raise fmtc.alpha")),
    ],
)
def test_an_unreliable_fit_comes_with_advice(cluster, settings, advice):
    (warning,) = cluster(blobs(spread=2), **settings).result["warnings"]
    assert all(part in warning for part in advice)


def test_common_ids_mean_the_same_at_every_site(cluster):
    frame = blobs(rows=[30] * 6 + [12, 2])
    frame = frame[(frame["site"] != "s06") | (frame["y"] == 1)]
    saved = cluster(frame, ids="common")
    assert adjusted_rand_score(frame["y"], saved.predict(frame)) == 1
    assert adjusted_rand_score(frame["y"], saved.predict(frame, site="s07")) == 1
    common = saved.result["details"]["common"]
    sizes = [[c["rows"] for c in site["clusters"]] for site in saved.result["sites"].values()]
    assert [c["rows"] for c in common] == np.sum(sizes, axis=0).tolist()


def test_common_ids_need_alignment(cluster):
    with pytest.raises(FedkinError, match=r"Set fmtc\.align=true"):
        cluster(blobs(), ids="common", align=False)


@pytest.mark.parametrize("ids", ["site", "common"])
def test_clusters_are_told_by_their_columns(cluster, ids):
    frame = blobs(sites=3, columns=2, clusters=2).assign(x0=lambda f: f["x0"] + 40 * f["y"])
    frame["x1"] = np.resize([1.0, -1.0], len(frame))
    frame["colour"] = frame["y"].map({0: "red", 1: "blue"})
    saved = cluster(frame.drop(columns="x1").assign(x2=frame["x0"] * -2), clusters=2, ids=ids)
    found = saved.result["details"]["common"] or saved.result["sites"]["s00"]["clusters"]
    high = saved.predict(frame.assign(x2=frame["x0"] * -2).query("y == 1"), site="s00")[0]
    assert set(found[high]["top"]) == {"high x0", "low x2", "colour=blue"}
    assert set(found[1 - high]["top"]) == {"low x0", "high x2", "colour=red"}
    assert "'colour=blue'" in saved.summary()


@pytest.mark.parametrize(
    ("topics", "space"),
    [
        (["goal match team coach", "bank loan rate price"], " "),
        (["гол матч команда тренер", "банк кредит ставка цена"], " "),
        (["क्रिकेट खिलाड़ी टीम मैच", "बैंक ऋण ब्याज कीमत"], " "),
        (["足球 比赛 球队 教练", "银行 贷款 利率 价格"], ""),
    ],
)
def test_text_in_any_script_is_told_by_its_words(cluster, topics, space):
    rng, topics = np.random.default_rng(0), [topic.split() for topic in topics]
    frame = blobs(sites=3, clusters=2)[["y", "site"]]
    frame["note"] = [space.join(rng.choice(topics[y], 12)) for y in frame["y"]]
    saved = cluster(frame, clusters=2, ids="common", data={"text": "note"})
    assert saved.result["test"]["accuracy"] == 1
    tops = [sorted(found["top"][:4]) for found in saved.result["details"]["common"]]
    assert sorted(tops) == sorted(map(sorted, topics))


@pytest.mark.long
def test_unrelated_sites_are_named_and_lose_nothing(cluster):
    frame = scrambled(blobs(sites=10, rows=40, spread=1.5), [0] * 7 + [1, 2, 3])
    saved, unshared = cluster(frame), cluster(frame, beta=0)
    assert list(saved.groups.values()) == [0] * 7 + [None] * 3
    assert "Sharing would not help 's07', 's08', 's09'" in saved.result["warnings"][0]
    np.testing.assert_allclose(weights_of(saved)[7:], weights_of(unshared)[7:], atol=0.02)
    assert set(cluster(frame, groups="one", rounds=1).groups.values()) == {0}


def test_wholly_unrelated_sites_get_their_local_models(cluster):
    frame = scrambled(blobs(sites=6), range(1, 7))
    saved = cluster(frame)
    assert "Sharing would not help any site" in saved.summary()
    np.testing.assert_array_equal(weights_of(saved), weights_of(cluster(frame, beta=0)))


def test_faint_clusters_are_not_taken_for_related_sites(cluster):
    frame = scrambled(blobs(sites=12, rows=60, columns=10, spread=1.5, clusters=4), range(1, 13))
    assert gain(cluster(frame, clusters=4, baselines="local")) > -0.03


@pytest.mark.long
def test_the_demos_rotations_become_groups(run):
    saved = run({"fmtc.clusters": 10}, strategy="fmtc", rounds=1)
    rotations = [site.rpartition("-")[2] for site in saved.groups]
    assert adjusted_rand_score(rotations, list(saved.groups.values())) == 1


@pytest.mark.long
def test_sites_share_through_the_columns_that_they_have_in_common(run):
    frame, rng = blobs(sites=16, columns=60, spread=2.1), np.random.default_rng(0)
    sites = {
        site: rows.drop(columns=["site", *(f"x{i}" for i in rng.choice(60, 15, replace=False))])
        for site, rows in frame.groupby("site")
    }
    folder = as_folder({f"{site}.csv": rows.to_csv(index=False) for site, rows in sites.items()})
    saved = run(folder, {"fmtc.clusters": 3}, strategy="fmtc", baselines="local")
    assert gain(saved) > 0.05
    assert "columns that they have in common" in saved.result["warnings"][0]
    # A site's model reads its own columns alone, and needs them all.
    own = saved.predict(sites["s03"], site="s03")
    np.testing.assert_array_equal(saved.predict(frame.query("site == 's03'"), site="s03"), own)
    with pytest.raises(FedkinError, match="has no column"):
        saved.predict(sites["s03"], site="s04")


@pytest.mark.parametrize(
    ("name", "least"), [("fourier", 0.02), ("network", 0.02), ("landmarks", 0.06)]
)
@pytest.mark.slow
def test_a_non_linear_map_beats_the_linear_one_on_digits(run, name, least):
    linear, lifted = (
        run(ROOT / "configs/fmtc.toml", {"fmtc.map": x}, seed=7) for x in ("linear", name)
    )
    assert lifted.result["train"]["accuracy"] > linear.result["train"]["accuracy"] + least
    rows = {
        name: len(stack) for name, stack in load_file(lifted.path / "weights.safetensors").items()
    }
    assert [rows.pop(own) for own in ("centre", "map", "centroids")] == [15] * 3
    assert set(rows.values()) == {1}


@pytest.mark.parametrize("columns", [1, 20])
def test_a_cluster_at_the_mean_stays_whole(cluster, columns):
    frame = blobs(sites=3, columns=columns, spread=0.5)
    frame.iloc[:, :columns] += 20 * frame[["y"]].to_numpy()
    assert cluster(frame).result["test"]["accuracy"] == 1


def test_sites_share_where_mantels_test_has_no_power(cluster):
    frame = blobs(sites=10, rows=20, columns=20, clusters=2)
    frame.iloc[:, :20] = np.random.default_rng(0).normal(frame[["y"]], size=(200, 20))
    saved = cluster(frame, clusters=2, rounds=1)
    assert set(saved.groups.values()) == {0}
    assert "not tested" in saved.summary()


def test_a_shift_between_sites_is_removed(cluster):
    frame = blobs(columns=12, spread=0.4)
    shifts = np.random.default_rng(0).normal(scale=10, size=(8, 12))
    frame.iloc[:, :12] += shifts.repeat(30, axis=0)
    assert cluster(frame).result["test"]["accuracy"] == 1
    common = cluster(frame, ids="common", centre="site")
    assert adjusted_rand_score(frame["y"], common.predict(frame)) == 1


def test_sites_with_no_common_column_do_not_share(run):
    frame = blobs(sites=4, columns=6, spread=0.2)
    files = {
        f"{site}.csv": rows.iloc[:, [0, 1, 2, 6] if site < "s02" else [3, 4, 5, 6]].to_csv(
            index=False
        )
        for site, rows in frame.groupby("site")
    }
    saved = run(as_folder(files), {"fmtc.clusters": 3}, strategy="fmtc", rounds=1)
    assert list(saved.groups.values()) == [0, 0, 1, 1]


def test_common_ids_join_sites_that_hold_different_clusters(cluster):
    frame = blobs(sites=8, rows=80, clusters=4)
    frame = frame[(frame["y"] - frame["site"].str[1:].astype(int)) % 4 < 2]
    saved = cluster(frame, clusters=4, ids="common")
    assert adjusted_rand_score(frame["y"], saved.predict(frame)) == 1
    assert "only hold other clusters" in saved.result["warnings"][0]


def test_landmarks_give_way_where_a_site_is_alone(cluster):
    saved = cluster(scrambled(blobs(sites=4), [0, 0, 0, 1]), map="landmarks", rounds=1)
    assert saved.result["model"]["lift"]["name"] == "linear"
    assert "The map is linear" in saved.result["warnings"][1]


def rings(sites=4, rows=100):
    """Return two rings, one inside the other, in a plane among 50 columns."""
    frame, rng = blobs(sites, rows, columns=50, clusters=2), np.random.default_rng(0)
    points = (1 + 2 * frame["y"].to_numpy()) * np.exp(2j * np.pi * rng.random(len(frame)))
    plane = np.column_stack([points.real, points.imag]) @ rng.normal(size=(2, 50))
    frame.iloc[:, :50] = plane + rng.normal(scale=0.05, size=plane.shape)
    return frame


def test_auto_takes_landmarks_where_rows_lie_near_a_curved_surface(cluster):
    auto, linear = (cluster(rings(), clusters=2, map=x) for x in ("auto", "linear"))
    assert auto.result["details"]["map"] == "landmarks"
    assert "The map is landmarks, because the rows' intrinsic dimension" in auto.summary()
    assert auto.result["test"]["accuracy"] > 0.95 > linear.result["test"]["accuracy"] + 0.1


@pytest.mark.grid
@pytest.mark.parametrize(
    ("frame", "settings", "reason"),
    [
        (blobs(sites=2, rows=100, columns=60), {}, "intrinsic dimension"),
        (rings(2).iloc[:, 10:], {}, "few columns"),
        (rings(2).assign(note=["goal match", "bank loan"] * 100), {"data.text": "note"}, "text"),
        (rings(2, 15), {}, "too few landmarks"),
        (rings(2, 400), {"federation.min-rows": 60}, "too few landmarks"),
        (rings(2), {"fmtc.beta": 0}, "share with no other"),
        (rings(2), {"summaries": False}, "not all sites send summaries"),
    ],
)
def test_auto_otherwise_asks_for_no_landmark_and_says_why(run, frame, settings, reason):
    saved = run(as_file(frame), settings, {"fmtc.clusters": 2}, strategy="fmtc", rounds=1)
    assert saved.result["model"]["lift"]["name"] == saved.result["details"]["map"] == "linear"
    assert reason in saved.result["details"]["notes"][0]
    assert "propose landmarks" not in set(saved.history["phase"])


def test_under_a_minimum_only_means_of_so_many_rows_make_the_landmarks_graph(run, monkeypatch):
    joined, overlaps = [], landmarks.overlaps
    monkeypatch.setattr(landmarks, "overlaps", lambda *x: joined.append(x[0]) or overlaps(*x))
    settings = {
        "fmtc.clusters": 2,
        "data.test": 0,
        "federation": {"min-rows": 5, "rows-per-input": 0},
    }
    saved = run(as_file(rings(2)), settings, strategy="fmtc", rounds=1)
    (points,) = joined
    assert len(points) == 200 // 5
    np.testing.assert_allclose(points, saved.parameters("s00")["landmarks"], atol=1e-6)


def test_a_run_has_converged_once_its_clusters_stop_changing(cluster):
    frame = blobs(spread=2.5)
    early, usual = cluster(frame, rounds=2), cluster(frame)
    assert early.result["details"]["unsettled"] > 0.01
    assert "did not converge" in early.summary()
    assert rounds_of(usual)["dual"].iloc[-1] > 1e-3  # ADMM's own tolerance is not met
    assert usual.result["converged"]
    assert "did not converge" not in usual.summary()


@pytest.mark.parametrize("ids", ["site", "common"])
@pytest.mark.parametrize("rows", [1, 30], ids=["a row", "a site"])
def test_wild_values_at_one_site_leave_the_others_centre_alone(cluster, ids, rows):
    frame, data = blobs(sites=5, columns=10, spread=0.4), {"standardize": False, "test": 0}
    others = frame.iloc[30:, :10].to_numpy()
    frame.iloc[:rows, :10] *= 255
    saved = cluster(frame, ids=ids, data=data, rounds=3)
    radius = np.sqrt(others.var(axis=0).sum())
    centre = np.append(others.mean(axis=0), radius)
    assert np.linalg.norm(saved.parameters("s01")["centre"] - centre) < radius / 2
    assert [own["accuracy"] for own in of_sites(saved, "train")[1:]] == [1] * 4


def test_other_columns_join_the_text_only_if_asked(cluster):
    frame = blobs(sites=2, columns=1, clusters=2, spread=50)
    frame["note"] = frame["y"].map({0: "goal match", 1: "bank loan"})
    alone = cluster(frame, clusters=2, data={"text": "note"}).result
    assert alone["test"]["accuracy"] == 1
    assert "by 'note' alone, as 'x0'" in alone["warnings"][0]
    both = cluster(frame, clusters=2, data={"text": "note", "features": "x0"}).result
    assert both["model"]["inputs"] == 5


@pytest.mark.parametrize("rows", [[1000, 30, 30], [40, 40, 1, 2, 3, 5]])
def test_sites_of_very_different_sizes_raise_no_false_alarm(cluster, rows):
    saved = cluster(blobs(len(rows), rows, columns=12, spread=0.4), ids="common", data={"test": 0})
    assert saved.result["warnings"] == []
    first = blobs(len(rows), rows, columns=12, spread=0.4)[:40]
    for site in saved.sites:
        assert adjusted_rand_score(first["y"], saved.predict(first, site)) == 1


@pytest.mark.grid
@pytest.mark.parametrize("name", ["linear", "fourier", "network", "landmarks"])
@pytest.mark.parametrize(
    "frame",
    [
        blobs(sites=5, rows=[200, 30, 30, 4, 1], spread=0.3),
        pd.concat([blobs(sites=3, rows=12, spread=0.3)] * 8),
        blobs(sites=3, rows=60, spread=0.001),
    ],
    ids=["unequal", "duplicates", "disconnected"],
)
def test_awkward_sites_give_the_right_clusters(cluster, frame, name):
    saved = cluster(frame, map=name, width=100)
    assert np.isfinite(weights_of(saved)).all()
    assert saved.result["sites"]["s00"]["train"]["accuracy"] > (
        0.6 if name == "landmarks" else 0.95
    )
    assert any("each row is a cluster at 's03', 's04'" in w for w in saved.result["warnings"]) == (
        "s04" in saved.sites
    )


def test_fewer_distinct_rows_and_columns_than_clusters(cluster):
    frame = pd.DataFrame({"x0": [0.0, 1.0] * 20, "y": [0, 1] * 20, "site": ["a"] * 20 + ["b"] * 20})
    assert cluster(frame, clusters=4).result["test"]["accuracy"] == 1


def test_empty_documents_are_labelled_too(cluster):
    notes = ["goal match", "bank loan", "", "the"] * 12
    frame = pd.DataFrame(
        {"note": notes, "y": [0, 1, None, None] * 12, "site": np.repeat(["a", "b"], 24)}
    )
    saved = cluster(frame, clusters=2, data={"text": "note"})
    assert saved.result["train"]["accuracy"] == 1
    assert set(saved.predict(frame)) == {0, 1}
    assert "nothing to cluster by" in saved.summary()


def test_one_site_with_fewer_columns_than_clusters_is_stable_under_rounding(cluster):
    frame = blobs(sites=1, rows=60, columns=2, spread=0.1)
    first, second = (cluster(frame.assign(x0=frame["x0"] + x), clusters=4) for x in (0, 3))
    np.testing.assert_allclose(weights_of(second), weights_of(first), atol=1e-6)


class AbsentGrid(EmbeddedGrid):
    """The node of 's01' misses these exchanges."""

    def __init__(self, exchanges):
        super().__init__(nodes=4)
        self.exchanges = exchanges

    def send_and_receive(self, messages, *, timeout=None):
        headers = [wire.read_header(message.content) for message in messages]
        missed = [
            h.get("sites") == ["s01"] and h["stamp"]["exchange"] in self.exchanges for h in headers
        ]
        return super().send_and_receive([m for m, x in zip(messages, missed, strict=True) if not x])


def test_a_site_that_misses_the_start_joins_later(cluster):
    saved = cluster(blobs(sites=4), grid=AbsentGrid(range(3, 8)))
    assert saved.result["sites"]["s01"]["train"]["accuracy"] == 1


def test_a_site_that_never_returns_gets_a_model_only_with_common_ids(cluster):
    frame = blobs(sites=4)
    own = cluster(frame, grid=AbsentGrid(range(3, 99)))
    assert "s01" not in own.sites
    assert any("There is no model for 's01'" in warning for warning in own.result["warnings"])
    common = cluster(frame, grid=AbsentGrid(range(3, 99)), ids="common")
    assert adjusted_rand_score(frame["y"], common.predict(frame)) == 1


@pytest.mark.slow
def test_much_text_is_never_dense(cluster):
    rng, rows = np.random.default_rng(0), 4000
    words = np.array(["".join(rng.choice(list("bcdfgklmpqz"), 7)) for _ in range(8000)])
    frame = blobs(sites=1, rows=rows, columns=1, clusters=2)[["y", "site"]]
    frame["note"] = [" ".join(rng.choice(words[y::2], 15)) for y in frame["y"]]
    cluster(frame[:50], clusters=2, data={"text": "note"})  # so that imports are not counted
    tracemalloc.start()
    try:
        saved = cluster(frame, clusters=2, data={"text": "note", "vocabulary": 8000, "test": 0})
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert saved.result["train"]["accuracy"] > 0.99
    assert peak < rows * rows * 8


@pytest.mark.slow
def test_sharing_helps_on_the_newsgroups(run, real_data):
    classes = "comp.graphics,rec.motorcycles,rec.sport.baseball,sci.space,talk.politics.mideast"
    data = {"name": "newsgroups", "home": real_data, "classes": classes, "sites": 15, "rows": 100}
    saved = run({"data": data, "fmtc.clusters": 5}, strategy="fmtc", baselines="local", seed=7)
    assert gain(saved) > 0.14

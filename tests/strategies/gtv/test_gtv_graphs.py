"""GTVMin's graphs: learned, from coordinates, and from a file."""

from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics.pairwise import haversine_distances

from base.errors import FedkinError
from fedkin.checks.case import weights_of
from strategies.gtv.server.learning import LEARNERS

from support import RAW, as_file, regressions

EDGES = [(0, 1, 1.0), (1, 2, 0.5), (2, 3, 2.0), (3, 4, 0.1), (0, 2, 1.5)]  # site 5 is alone


def on_graph(frame, edges=EDGES):
    lines = [f"s{i:02d},s{j:02d},{weight}" for i, j, weight in edges]
    Path("edges.csv").write_text("\n".join(["source,target,weight", *lines]))
    own = {"strategy": "gtv", "gtv.graph": "edges.csv", "gtv.alpha": 0.1, "gtv.tolerance": 1e-12}
    return as_file(frame) | RAW | own


@pytest.fixture
def frame():
    return regressions(np.random.default_rng(1).normal(size=(6, 3)), rows=12, noise=0.5)


def share_inside(saved, size):
    edges = saved.result["details"]["edges"]
    inside = [int(a[1:]) // size == int(b[1:]) // size for a, b, _ in edges]
    return np.average(inside, weights=[weight for *_, weight in edges])


@pytest.mark.grid
@pytest.mark.parametrize("way", LEARNERS)
@pytest.mark.parametrize("classes", [False, True])
def test_each_learner_joins_like_sites(run, way, classes):
    frame = regressions(np.repeat(2 * np.eye(3, 4), 8, axis=0), rows=80, noise=0.3)
    frame["y"] = frame["y"] > 0 if classes else frame["y"]
    saved = run(as_file(frame), strategy="gtv", gtv={"graph": way, "alpha": 0.1})
    assert saved.result["details"]["graph"] == way
    assert share_inside(saved, 8) > 0.95


@pytest.mark.long
@pytest.mark.parametrize("way", LEARNERS)
def test_each_learner_takes_sparse_rows(run, way):
    rng, frame = np.random.default_rng(0), regressions([[0, 0]] * 12, rows=40).drop(columns="x0")
    topics, flipped = rng.integers(2, size=len(frame)), frame["site"] >= "s06"
    letters = [a + b + c for a in "bcdfghjklm" for b in "aeiou" for c in "nprs"]
    frame["note"] = [" ".join([["sun", "rain"][t]] * 3 + [*rng.choice(letters, 2)]) for t in topics]
    frame["y"] = topics ^ flipped
    gtv = {"graph": way, "alpha": 0.1, "neighbours": 3}
    saved = run(as_file(frame), {"data.text": "note"}, strategy="gtv", gtv=gtv)
    assert saved.result["model"]["inputs"] > 128
    assert share_inside(saved, 6) > (0.6 if way == "kl" else 0.95)  # chance is 0.45


def test_groups_smaller_than_the_neighbours_are_hardly_joined(run):
    frame = regressions(np.repeat(2 * np.eye(3, 5), 3, axis=0), rows=30, noise=0.3)
    assert share_inside(run(as_file(frame), {"gtv.alpha": 0.1}, strategy="gtv"), 3) > 0.95


def test_a_site_without_labels_finds_neighbours_by_its_inputs(run):
    frame = regressions(np.repeat([[2, 0], [-2, 0]], 7, axis=0), rows=30)
    frame["x1"] = np.where(frame["site"] < "s07", 5, -5) + frame["x0"].to_numpy()[::-1]
    frame.loc[frame["site"].isin(["s00", "s13"]), "y"] = np.nan
    saved = run(as_file(frame), strategy="gtv")
    assert list(saved.groups.values()) == [0] * 7 + [1] * 7
    assert saved.predict({"x0": [1], "x1": [5]}, "s00") == pytest.approx(2, abs=0.2)
    assert saved.predict({"x0": [1], "x1": [-5]}, "s13") == pytest.approx(-2, abs=0.2)


@pytest.mark.parametrize("alpha", [0, 1e-6, 1])
def test_a_site_without_labels_takes_its_neighbours_mean(frame, run, alpha):
    frame.loc[frame["site"].isin(["s03", "s05"]), "y"] = np.nan
    saved = run(on_graph(frame), {"gtv.alpha": alpha, "gtv.penalty": "squared", "model.ridge": 0.5})
    models = weights_of(saved)
    np.testing.assert_allclose(models[3], (2 * models[2] + 0.1 * models[4]) / 2.1, atol=1e-6)
    np.testing.assert_allclose(models[5], models[[0, 1, 2, 4]].mean(axis=0))
    assert any("No path leads from 's05'" in warning for warning in saved.result["warnings"])


def test_parts_and_isolated_sites_are_reported(frame, run):
    saved = run(on_graph(frame, [(1, 2, 1), (2, 4, 1), (0, 3, 1), (2, 5, 0)]))
    details, warning = saved.result["details"], saved.result["warnings"][1]
    assert (details["components"], details["isolated"]) == (3, ["s05"])
    assert details["parts"] == [["s01", "s02", "s04"], ["s00", "s03"], ["s05"]]
    assert "3 parts" in warning
    assert "has an edge is 's00', 's03'" in warning
    lines = "  3 sites: 's01', 's02', 's04'", "  2 sites: 's00', 's03'", "  1 site: 's05'"
    assert "\n".join(["3 parts that no edge joins", *lines]) in saved.summary()
    assert "s01, s02, s04" in saved.report().read_text().partition("graph falls into 3 parts")[2]


def test_a_connected_graph_has_no_parts_even_if_its_file_had_before(frame, run):
    assert run(on_graph(frame)).result["details"]["parts"]
    saved = run(on_graph(frame, [*EDGES, (4, 5, 1)]))
    assert saved.result["details"]["parts"] == []
    assert "falls into" not in saved.summary() + saved.report().read_text()


def test_a_learned_graphs_many_parts_are_named_briefly(run):
    frame = regressions(np.repeat(5 * np.eye(10), 3, axis=0), rows=40, noise=0.01)
    saved = run(as_file(frame), {"gtv.alpha": 0.01, "gtv.neighbours": 2}, strategy="gtv")
    assert saved.result["details"]["parts"] == np.reshape(saved.sites, (10, 3)).tolist()
    assert "  3 sites: 's21', 's22', 's23'\n  and 2 more of at most 3 sites" in saved.summary()
    assert not saved.result["warnings"]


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
    local = weights_of(run(on_graph(frame), {"gtv.alpha": 0}))
    np.testing.assert_allclose(weights_of(run(on_graph(frame, []))), local, atol=1e-5)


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


def test_weights_under_another_name_are_not_ignored(frame, run):
    settings = on_graph(frame)
    Path("edges.csv").write_text("source,target,strength\ns00,s01,5")
    with pytest.raises(FedkinError, match="Rename 'strength'"):
        run(settings)

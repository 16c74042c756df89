"""GTVMin's choices: alpha, the groups, the diagnosis and newcomers."""

import json
from dataclasses import replace
from pathlib import Path

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest

import fedkin
from base.errors import FedkinError
from benchmarks.gtv.pooled import Pooled
from benchmarks.gtv.setups import as_settings, models_of, name, three_blocks
from data.formats.frames import from_columns
from data.schema.splits import Split, Use
from fedkin.checks.case import weights_of
from server_app.run_folder.stored import Stored
from strategies.gtv.maths.coupling import PENALTIES

from support import RAW, as_file, designs, regressions

PHI = {"squared": cp.sum_squares, "l2": cp.norm2, "l1": cp.norm1}
TRUTH = np.repeat(2 * np.eye(3, 6), 8, axis=0)
PLANTED = [0] * 8 + [1] * 8 + [2] * 8


@pytest.mark.grid
@pytest.mark.parametrize("penalty", PENALTIES)
def test_the_defaults_find_planted_groups_and_beat_both_baselines(run, penalty):
    settings = as_file(regressions(TRUTH, rows=20, noise=0.5)) | {"gtv.penalty": penalty}
    saved = run(settings, strategy="gtv", baselines="local,fedavg")
    assert list(saved.groups.values()) == PLANTED
    assert saved.result["details"]["gap"] <= 1e-6
    for baseline in saved.result["baselines"].values():
        assert saved.result["test"]["mse"] < 0.85 * baseline["test"]["mse"]


@pytest.mark.parametrize("penalty", ["l2", "squared"])
def test_groups_are_found_where_the_best_alpha_fuses_none(run, penalty):
    with as_settings(replace(three_blocks(3, rows=30), penalty=penalty)) as settings:
        saved = run(settings, {"gtv.alpha": "auto"})
    details = saved.result["details"]
    (best,) = [row for row in details["evidence"] if row["alpha"] == details["alpha"]]
    assert best["distinct_models"] > 3
    assert list(saved.groups.values()) == np.repeat(range(3), 20).tolist()


def test_the_path_runs_from_local_to_global_and_the_fit_is_that_of_its_best_alpha(run):
    frame = regressions(np.linspace([0, 0], [3, 1], 12), rows=20, noise=0.5)
    frame["use"] = np.resize(["train", "train", "train", "validation"], len(frame))
    settings = as_file(frame) | RAW | {"data.split-column": "use", "gtv.tolerance": 1e-10}
    saved = run(settings, strategy="gtv")
    details, path = saved.result["details"], saved.result["details"]["evidence"]
    assert [(row["alpha"], row["distinct_models"]) for row in (path[0], path[-1])] == [
        (0, 12),
        ("global", 1),
    ]
    assert details["validation_loss"] == min(row["validation_loss"] for row in path)
    assert len(saved.result["sites"]["s03"]["path"]) == len(path)
    assert f"Chosen: alpha {details['alpha']:g}" in saved.summary()

    edges = np.array([(int(a[1:]), int(b[1:]), weight) for a, b, weight in details["edges"]])

    def fitted(rows, alpha):
        return Pooled([(x[:, :-1], y) for x, y in designs(rows)], edges, "l2", alpha).solve()

    np.testing.assert_allclose(weights_of(saved), fitted(frame, details["alpha"]), atol=1e-3)
    for row in path[:-1:3]:
        models = fitted(frame.query("use == 'train'"), row["alpha"])
        held = zip(designs(frame.query("use == 'validation'")), models, strict=True)
        loss = np.mean([(x @ w - y) ** 2 for (x, y), w in held])
        assert row["validation_loss"] == pytest.approx(loss, rel=0.02)


def test_validation_rows_do_not_shape_the_graph(run):
    frame = regressions(TRUTH, rows=12, noise=0.5)
    frame["use"] = np.resize(["train", "train", "validation"], len(frame))
    graphs = []
    for rows in (frame, frame.assign(y=frame["y"].where(frame["use"] == "train", 9))):
        saved = run(as_file(rows), {"data.split-column": "use"}, strategy="gtv")
        graphs.append(saved.result["details"]["edges"])
    assert graphs[0] == [[*edge[:2], pytest.approx(edge[2], rel=1e-12)] for edge in graphs[1]]


@pytest.mark.parametrize("solver", ["admm", "fedgd"])
def test_one_model_can_win_on_a_graph_in_parts(run, solver):
    Path("edges.csv").write_text("source,target\ns00,s01\ns02,s03")
    frame = regressions([[1, -1, 2, 0, 1, 1]] * 12, rows=12, noise=1)
    gtv = {"graph": "edges.csv", "penalty": "squared", "solver": solver}
    saved = run(as_file(frame), strategy="gtv", gtv=gtv)
    assert (saved.result["details"]["alpha"], saved.result["converged"]) == ("global", True)
    assert not np.ptp(weights_of(saved), axis=0).any()
    assert set(saved.groups.values()) == {0}
    assert saved.join(frame.head(3).drop(columns="site"), "new") == 0
    np.testing.assert_allclose(weights_of(saved)[-1], weights_of(saved)[0])


def test_local_models_can_win(run):
    frame = regressions(5 * np.random.default_rng(0).normal(size=(6, 3)), rows=30, noise=0)
    saved = run(as_file(frame), {"model.ridge": 0}, strategy="gtv")
    assert saved.result["details"]["alpha"] == 0
    assert list(saved.groups.values()) == list(range(6))


def test_with_no_row_to_validate_on_it_says_so(run):
    one_row = as_file(regressions([[1, 0]], rows=1))
    result = run(one_row, strategy="gtv", task="regression", ignore="x0").result
    assert any("so it is a guess" in warning for warning in result["warnings"])


@pytest.mark.parametrize("s", [0.1, 0.5, 4])
def test_the_diagnosis_of_two_sites_matches_its_closed_form(run, s):
    sites = [(np.empty((1, 0)), np.array([y])) for y in (3.0, -3.0)]
    with as_settings(Pooled(sites, np.array([[0, 1, 2]]), "squared", s / 2, ridge=0)) as settings:
        (row,) = run(settings, {"gtv.tolerance": 1e-13}).result["details"]["theorem"]
    terms = {term: row[term] for term in ("lambda_2", "boundary", "epsilon", "R")}
    assert terms == pytest.approx({"lambda_2": 4, "boundary": 0, "epsilon": 18, "R": 0})
    assert row["error"] / row["bound"] == pytest.approx(2 * s / (1 + 2 * s) ** 2, rel=1e-4)
    assert ("fairly tight" if s < 1 else "is loose") in row["note"]


@pytest.mark.parametrize(
    ("way", "word"),
    [
        ({}, "times the actual error"),
        ({"gtv.penalty": "l2"}, "is for gtv.penalty=squared"),
        ({"rounds": 2}, "did not reach"),
        ({"model.name": "mlp", "model.hidden": 4, "rounds": 2}, "global minimum"),
    ],
)
def test_the_diagnosis_says_where_the_bound_applies(run, way, word):
    with as_settings(replace(three_blocks(3, rows=30), penalty="squared", alpha=0.3)) as settings:
        saved = run(settings, way)
    rows = saved.result["details"]["theorem"]
    assert word in saved.summary()
    assert len(rows) == len(set(saved.groups.values())) == 3 or way
    for row in rows:
        assert row["bound"] is None if way else row["error"] < row["bound"]


@pytest.mark.parametrize("s", [0.1, 0.5])
def test_a_named_pair_matches_the_closed_form_of_two_sites(run, s):
    sites = [(np.empty((1, 0)), np.array([y])) for y in (3.0, 7.0, -3.0)]
    with as_settings(Pooled(sites, np.array([[0, 2, 2]]), "squared", s / 2, ridge=0)) as settings:
        saved = run(settings, gtv={"tolerance": 1e-13, "cluster": "s00002,s00000"})
    row = saved.result["details"]["cluster"]
    assert row["members"] == ["s00000", "s00002"]
    assert row["error"] / row["bound"] == pytest.approx(2 * s / (1 + 2 * s) ** 2, rel=1e-4)
    terms = "sites 2, lambda_2 4, boundary 0, epsilon 18, R 7"
    assert f"Theorem, for gtv.cluster: {terms}, error" in " ".join(saved.summary().split())


@pytest.mark.parametrize("radius", [0, 1.5])
def test_a_named_clusters_terms_are_those_of_the_pooled_problem(run, radius):
    problem = replace(three_blocks(3, rows=10), penalty="squared", alpha=0.3, radius=radius)
    problem.edges[:, 2] = np.random.default_rng(0).uniform(0.5, 2, len(problem.edges))
    inside = np.isin(range(60), range(5, 20))  # not a group that the run finds
    with as_settings(problem) as settings:
        gtv = {"tolerance": 1e-12, "cluster": [*map(name, np.flatnonzero(inside))]}
        row = run(settings, gtv=gtv).result["details"]["cluster"]

    models, adjacency = problem.solve(), np.zeros((60, 60))
    adjacency[*problem.edges[:, :2].T.astype(int)] = problem.edges[:, 2]
    own, centre = (adjacency + adjacency.T)[inside], models[inside].mean(axis=0)
    alone = Pooled(problem.sites[5:20], np.empty((0, 3)))
    terms = {
        "lambda_2": np.linalg.eigvalsh(np.diag(own[:, inside].sum(axis=1)) - own[:, inside])[1],
        "boundary": own[:, ~inside].sum(),
        "epsilon": alone.objective(np.tile(centre, (15, 1))),
        "R": radius or np.linalg.norm(models[~inside], axis=1).max(),
        "error": np.sum((models[inside] - centre) ** 2),
    }
    leak = 0.3 * terms["boundary"] * 2 * (centre @ centre + terms["R"] ** 2)
    terms["bound"] = (terms["epsilon"] + leak) / (0.3 * terms["lambda_2"])
    assert {term: row[term] for term in terms} == pytest.approx(terms, rel=1e-3)
    assert row["error"] < row["bound"]


@pytest.mark.parametrize(
    ("cluster", "word"),
    [("s00000,s00002", "not connected"), ("s00001", "one site"), ("s00000,s00001,s00002", "times")],
)
def test_a_named_cluster_is_told_whether_the_bound_applies(run, cluster, word):
    sites = [(np.empty((1, 0)), np.array([y])) for y in (3.0, 7.0, -3.0)]
    with as_settings(Pooled(sites, np.array([[0, 1, 1], [1, 2, 1]]), "squared")) as settings:
        row = run(settings, {"gtv.cluster": cluster}).result["details"]["cluster"]
    assert word in row["note"]
    assert (row["bound"] is None) == (word != "times")


def test_a_cluster_with_a_bad_name_is_refused_before_any_fit(run, monkeypatch):
    settings = as_file(regressions([[1, 0]] * 4)) | {"strategy": "gtv", "data.test-sites": 0.25}
    (held,) = [site for site, x in run(settings).result["sites"].items() if x.get("held_out")]
    fitted = "s00" if held != "s00" else "s01"
    monkeypatch.setattr("strategies.gtv.server.method.GTVMin.fit", None)
    for cluster, message in {
        fitted.upper(): f"not a site of this run. Did you mean '{fitted}'",
        f"{fitted},{fitted}": f"names '{fitted}' twice",
        f"{fitted},{held}": f"names '{held}', which is held out",
    }.items():
        with pytest.raises(FedkinError, match=message):
            run(settings, {"gtv.cluster": cluster})


@pytest.fixture
def stations():
    """Two towns, with a model each."""
    rng, towns = np.random.default_rng(0), np.repeat([0, 1], 10)
    frame = regressions(np.array([[2, 1], [-2, 0]])[towns], rows=10, noise=0.5)
    frame[["lat", "lon"]] = np.repeat(rng.random((20, 2)) + 20 * towns[:, None], 10, axis=0)
    return as_file(frame) | RAW | {"strategy": "gtv", "data.coordinates": "lat,lon"}


@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("labels", [0, 4])
def test_a_newcomer_solves_gtvmin_with_its_neighbours_held_fixed(run, stations, penalty, labels):
    saved = run(stations, gtv={"alpha": 0.05, "penalty": penalty})
    before, rows = weights_of(saved), regressions([[-1, 0]], rows=4).assign(lat=20.5, lon=20.5)
    saved.join(rows.drop(columns="site" if labels else ["site", "y"]), "new")
    entry, ((x, y),) = saved.result["sites"]["new"], designs(rows)
    assert entry["placed_by"] == "coordinates"
    assert min(entry["neighbours"]) >= "s10"
    assert entry["group"] in [saved.groups[site] for site in entry["neighbours"]]
    np.testing.assert_array_equal(weights_of(saved)[:-1], before)

    w = cp.Variable(2)
    pull = 0.05 * sum(PHI[penalty](w - before[int(site[1:])]) for site in entry["neighbours"])
    own = cp.sum_squares(x @ w - y) / 4 + 1e-3 * cp.sum_squares(w[:-1]) if labels else 0
    cp.Problem(cp.Minimize(own + pull)).solve(cp.CLARABEL)
    np.testing.assert_allclose(weights_of(saved)[-1], w.value, atol=1e-3)


def test_the_command_places_a_newcomer_by_its_coordinates(run, cli, stations):
    run(stations, out="out")
    Path("new.csv").write_text("lat,lon\n0.5,0.5\n")
    printed = cli("join", "out", "new.csv", "--site", "new")[1]
    assert "'new' has joined group 0, by its coordinates" in printed
    assert fedkin.load("out").predict({"x0": [1]}, "new") == pytest.approx(3, abs=0.3)


def test_without_coordinates_a_newcomer_is_placed_by_its_rows(run, stations):
    saved = run(stations)
    assert saved.join({"x0": [1, 2], "y": [-2, -4]}, "new") == 1
    assert saved.result["sites"]["new"]["placed_by"] == "rows"
    with pytest.raises(FedkinError, match=r"'lost'.*Add the column, or its coordinates"):
        saved.join({"x0": [1]}, "lost")
    with pytest.raises(FedkinError, match=r"'far'.*'lat'.*out of range"):
        saved.join({"x0": [1], "lat": [200], "lon": [0]}, "far")


@pytest.mark.long
@pytest.mark.parametrize("model", [{}, {"model.name": "mlp", "model.hidden": 8}])
def test_a_newcomer_joins_a_learned_graph(run, model):
    saved = run(as_file(regressions(TRUTH, rows=30)), model, strategy="gtv")
    assert saved.join(regressions(TRUTH[-1:], seed=1).drop(columns="site"), "new") == 2
    assert saved.result["sites"]["new"]["test"]["r2"] > 0.9


@pytest.mark.long
def test_one_row_sites_choose_alpha_and_place_held_out_ones(run):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.random((150, 2)), columns=["lat", "lon"]).rename_axis("site")
    frame["y"] = 4 * (frame["lat"] > 0.5) + rng.normal(size=150)
    settings = as_file(frame.reset_index()) | {"data.coordinates": "lat,lon"}
    saved = run(settings, {"data.test-sites": 0.2}, strategy="gtv", baselines="fedavg")
    assert saved.result["details"]["alpha"] not in (0, "global")
    ours, theirs = saved.result, saved.result["baselines"]["fedavg"]
    assert ours["test_held_out"]["mse"] < theirs["test_held_out"]["mse"] / 2
    assert "mean of 30 held-out sites" in saved.summary()


def test_the_weather_stations_take_at_most_40_exchanges(run, real_data):
    data = {"path": real_data / "fmi_next_day.csv", "site-column": "station", "order-by": "day"}
    result = run(
        strategy="gtv", data=data | {"target": "tmax_next", "coordinates": "lat,lon"}
    ).result
    assert result["converged"]
    assert result["exchanges"] <= 40


def unscaled(problem):
    return replace(
        problem, sites=[(x * [1, 100, 0.1, 1] + [0, 200, 0, 0], y) for x, y in problem.sites]
    )


@pytest.mark.slow
def test_unscaled_features_do_not_mislead_the_search(run):
    with as_settings(unscaled(three_blocks(1, rows=20))) as settings:
        runs = [run(settings, gtv={"alpha": "auto", "solver": x}) for x in ("admm", "newton")]
    ours, exact = (saved.result for saved in runs)
    assert (ours["converged"], ours["warnings"]) == (True, [])
    assert ours["details"]["alpha"] == exact["details"]["alpha"]
    assert runs[0].groups == runs[1].groups


def test_candidates_that_were_cut_short_are_reported(run):
    result = run(
        as_file(regressions(TRUTH, rows=4)), strategy="gtv", rounds=1, summaries=False
    ).result
    assert any("the choice may be poor" in warning for warning in result["warnings"])


def test_one_heavy_edge_does_not_move_the_alphas_that_are_tried(run):
    problem, tried = three_blocks(1, rows=10), []
    for weight in (1, 1e8):
        problem.edges[0, 2] = weight
        with as_settings(problem) as settings:
            details = run(settings, {"gtv.alpha": "auto"}).result["details"]
        tried.append([details["alpha"], *(row["alpha"] for row in details["evidence"])])
    assert tried[0] == tried[1]


def test_groups_do_not_depend_on_the_targets_offset(run):
    frame = regressions(np.eye(4) + np.array([0, 0, 0, 1e4]))
    saved = run(as_file(frame), RAW, {"gtv.alpha": 0, "model.ridge": 0}, strategy="gtv")
    assert list(saved.groups.values()) == [0, 1, 2, 3]


@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("alpha", [0, 0.05, 5])
@pytest.mark.slow
def test_a_held_out_site_keeps_the_edges_of_the_file(run, penalty, alpha):
    problem = replace(unscaled(three_blocks(2, rows=10)), penalty=penalty, alpha=alpha)
    problem.edges[:, 2] = np.random.default_rng(0).uniform(0.5, 2, len(problem.edges))
    with as_settings(problem) as settings:
        saved = run(settings, {"data.test-sites": 0.05, "data.test": 0.1, "gtv.solver": "newton"})
        split = Split.model_validate(
            json.loads((saved.path / "model.json").read_text())["schema"]["split"]
        )
    models = dict(zip(saved.sites, models_of(saved), strict=True))
    for site in split.held_out:
        at, w = int(site[1:]), cp.Variable(5)
        ends = {name(a + b - at): c for a, b, c in problem.edges if at in (a, b)}
        ends = {other: c for other, c in ends.items() if other not in split.held_out}
        assert sorted(saved.result["sites"][site]["neighbours"]) == sorted(ends)
        x, y = (
            z[split.uses(site, from_columns({"row": range(10)}, site)) != Use.TEST]
            for z in problem.sites[at]
        )
        own = cp.sum_squares(x @ w[:-1] + w[-1] - y) / len(y) + 1e-3 * cp.sum_squares(w[:-1])
        total = own + alpha * sum(c * PHI[penalty](w - models[other]) for other, c in ends.items())
        best = cp.Problem(cp.Minimize(total)).solve(cp.CLARABEL)
        w.value = Stored(saved.path).weights_at(saved.result["sites"][site]["adapted"]["row"])
        assert total.value == pytest.approx(best, rel=1e-5)

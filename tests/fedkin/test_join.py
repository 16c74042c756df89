import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fedkin
from base.errors import FedkinError
from fedkin.checks.case import weights_of
from fedkin.runtimes.embedded import EmbeddedGrid
from server_app import join_app
from server_app.run_folder.folder import RunFolder

from support import as_file, regressions

TRUTH = np.array([[2.0, -1, 0], [-2, 1, 1]])


@pytest.fixture
def settings():
    return as_file(regressions(TRUTH[[0, 1] * 3], rows=40)) | {"rounds": 8}


def newcomer(weights, rows=20):
    return regressions([weights], rows, seed=1).drop(columns="site")


def contents(saved):
    return {path.name: path.read_bytes() for path in saved.path.glob("[!.]*.*")}


def test_the_command_adds_a_site_that_can_then_predict(run, cli, settings):
    before = run(settings, out="out")
    newcomer(TRUTH[1]).to_csv("new.csv", index=False)
    printed = cli("join", "out", "new.csv", "--site", "Zürich")[1]
    assert "'Zürich' has joined group 1, by 16 rows" in printed
    saved = fedkin.load("out")
    np.testing.assert_array_equal(weights_of(saved), weights_of(before)[[*range(6), 1]])
    entry = saved.result["sites"].pop("Zürich")
    assert (entry["joined"], entry["runner_up"]) == (True, 0)
    assert entry["test"]["r2"] > 0.98
    assert saved.result == before.result


@pytest.mark.parametrize(
    ("way", "group"),
    [
        ({"strategy": "oneshot"}, 1),
        ({"strategy": "sattler"}, 1),
        ({"model.name": "mlp", "model.hidden": 8, "ifca.head": 1}, 1),
        ({"strategy": "fedavg"}, None),
    ],
)
def test_one_row_is_enough(run, settings, way, group):
    saved = run(settings, way)
    assert saved.join({"x0": [3], "x1": [0], "y": [-5]}, "new") == group
    np.testing.assert_array_equal(weights_of(saved)[-1], weights_of(saved)[1])


@pytest.mark.parametrize(
    "way", [{"strategy": "finetune"}, {"ifca.finetune": True, "ifca.clusters": 1}]
)
def test_a_newcomer_is_fine_tuned_as_a_member_with_its_rows_was(run, settings, way):
    saved = run(settings, way, {"data.test": 0})
    before = weights_of(saved)
    saved.join(pd.read_csv(settings["data.path"]).query("site == 's03'"), "twin")
    np.testing.assert_allclose(weights_of(fedkin.load(saved.path)), before[[*range(6), 3]])


@pytest.mark.parametrize("split", ["data.order-by", "data.split-column"])
def test_a_split_that_leaves_a_newcomer_nothing_is_set_aside(run, split):
    frame = regressions(TRUTH[[0, 1] * 2], rows=40)
    values = range(40) if split == "data.order-by" else ["train"] * 3 + ["test"]
    saved = run(as_file(frame.assign(t=np.resize(values, 160))), {split: "t"})
    assert saved.join(newcomer(TRUTH[1]), "without") == 1
    assert saved.join(newcomer(TRUTH[1]).assign(t=values[-1]), "late") == 1


def test_sites_that_join_at_once_are_all_kept(run, settings):
    path, names = run(settings, strategy="finetune").path, list("abcdef")
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda name: fedkin.load(path).join(newcomer(TRUTH[0]), name), names))
    assert set(fedkin.load(path).sites) & set(fedkin.load(path).groups) >= set(names)


@pytest.mark.parametrize(
    ("change", "site", "message"),
    [
        (lambda rows: rows, "s01", "already has a site 's01'.*--again"),
        (lambda rows: rows, " ", "no name"),
        (lambda rows: rows.drop(columns="y"), "new", "'new'.*'y'.*Add the column"),
        (lambda rows: rows.drop(columns="x1"), "new", "'new'.*'x1'"),
        (lambda rows: rows.assign(y=""), "new", "'new'.*no row.*has a 'y'"),
        (lambda rows: rows.head(0), "new", "'new'.*no row"),
        (lambda rows: rows.assign(y="perhaps"), "new", "'new'.*'perhaps'.*not among"),
        (lambda rows: rows.assign(site=["a", "b"] * 10), "new", "'new'.*rows of 'a', 'b'"),
    ],
)
def test_bad_rows_are_refused_and_change_nothing(run, change, site, message):
    def labelled(frame):
        return frame.assign(y=np.where(frame["y"] > 0, "yes", "no"))

    saved = run(as_file(labelled(regressions(TRUTH))), strategy="fedavg", rounds=2)
    before = contents(saved)
    with pytest.raises(FedkinError, match=message):
        saved.join(change(labelled(newcomer(TRUTH[0]))), site)
    assert contents(saved) == before


def test_a_run_without_common_models_says_what_to_do(run, settings):
    with pytest.raises(FedkinError, match=r"local has no common model.*strategy=ifca"):
        run(settings, strategy="local").join(newcomer(TRUTH[0]), "new")


@pytest.mark.parametrize("strategy", ["ifca", "gtv"])
def test_a_huge_value_is_refused(run, settings, strategy):
    with pytest.raises(FedkinError, match=r"'new'.*line 1, column 'y'.*too large"):
        run(settings, strategy=strategy).join(newcomer(TRUTH[0]).assign(y=1e200), "new")


def test_leafs_images_have_classes_and_a_user_joins_with_its_own_rows(run):
    def write(name, users):
        rows = {"x": np.eye(20, 64).tolist(), "y": list(range(20))}
        Path(name).write_text(json.dumps({"user_data": dict.fromkeys(users, rows)}))
        return name

    saved = run(
        {"data.path": write("old.json", "ab"), "data.target": "y", "data.test": 0}, rounds=1
    )
    assert saved.result["task"] == "classification"
    saved.join(write("new.json", "cd"), "d")
    assert saved.result["sites"]["d"]["rows"]["train"] == 20
    with pytest.raises(FedkinError, match="holds the rows of 'c', 'd'"):
        saved.join("new.json", "e")


@pytest.mark.grid
@pytest.mark.parametrize("strategy", ["ifca", "gtv", "fedavg", "finetune", "oneshot", "sattler"])
def test_a_held_out_site_adapts_as_it_would_by_joining(run, strategy):
    frame = regressions(TRUTH[[0, 1] * 4], rows=40)
    way = {"strategy": strategy, "rounds": 8}
    held = run(as_file(frame), way, {"data.test-sites": 0.25})
    names = [name for name, site in held.result["sites"].items() if site.get("held_out")]
    joined = run(as_file(frame[~frame["site"].isin(names)]), way)
    for name in names:
        joined.join(frame, name)
        assert joined.result["sites"][name]["test"] == pytest.approx(
            held.result["sites"][name]["adapted"]["test"]
        )
    assert len(names) == 2
    assert joined.groups == held.groups
    errors = [held.result["sites"][name]["adapted"]["test"]["mse"] for name in names]
    assert held.result["test_adapted"]["mse"] == pytest.approx(np.mean(errors))
    for name in names:
        held.join(frame, name, again=True)
    np.testing.assert_allclose(weights_of(joined), weights_of(held), atol=1e-8)


def test_a_held_out_site_trains_alone_under_local(run, settings):
    everyone = run(settings, {"data.standardize": False}, strategy="local")
    held = run(settings, {"data.standardize": False, "data.test-sites": 0.3}, strategy="local")
    for site in everyone.sites:
        own = held.result["sites"][site]
        assert own.get("adapted", own)["test"] == everyone.result["sites"][site]["test"]


def test_a_held_out_site_without_test_rows_is_tested_whole(run, settings):
    sites = run(settings, {"data.test-sites": 0.01, "data.test": 0}).result["sites"].values()
    (held,) = [site for site in sites if site["test"]]
    assert (held["rows"], held["placed_by"]) == ({"train": 0, "test": 40}, None)


def test_clustering_cannot_hold_sites_out(run, settings):
    with pytest.raises(FedkinError, match=r"data\.test-sites.*Unset it"):
        run(settings, {"data.test-sites": 0.2}, strategy="fmtc")


@pytest.mark.grid
@pytest.mark.parametrize(
    "way",
    [
        *({"strategy": x} for x in ("ifca", "oneshot", "sattler", "fedavg", "finetune", "mixed")),
        {"strategy": "pooled"},
        {"strategy": "study"},
        {"strategy": "fedprox", "fedprox.mu": 0.1},
        {"strategy": "ditto", "ditto.mu": 0.1},
        {"strategy": "fedem", "fedem.components": 2},
        {"strategy": "fedrep", "fedrep.steps": 3, "model.hidden": 4},
        {"strategy": "gtv", "gtv.alpha": 0.1, "gtv.neighbours": 2},
    ],
    ids=lambda way: way["strategy"],
)
def test_a_site_that_comes_again_gets_what_a_new_one_would(run, settings, way):
    # With no test rows, nothing depends on the site's name.
    saved, drifted = run(settings, way, {"data.test": 0}), newcomer(TRUTH[1])
    before, groups = weights_of(saved), saved.groups
    twin = fedkin.load(shutil.copytree(saved.path, "twin"))
    group = saved.join(drifted, "s00", again=True)
    assert group == twin.join(drifted, "new") == groups["s01"]
    np.testing.assert_allclose(weights_of(saved)[0], weights_of(twin)[-1], atol=1e-6)
    np.testing.assert_array_equal(weights_of(saved)[1:], before[1:])
    assert saved.groups == groups | {"s00": group}
    (old,) = saved.result["sites"]["s00"]["earlier"]
    np.testing.assert_array_equal(saved._stored.weights_at(old["row"]), before[0])


def test_the_command_says_where_a_site_was_and_keeps_every_earlier_model(run, cli, settings):
    before = run(settings, out="out", report=True)
    newcomer(TRUTH[1]).to_csv("new.csv", index=False)
    printed = cli("join", "out", "new.csv", "--site", "s00", "--again")[1]
    assert printed.startswith("'s00' was in group 0.\n's00' has joined group 1, by 16 rows.")
    saved = fedkin.load("out")
    entry = saved.result["sites"]["s00"]
    (old,) = entry["earlier"]
    assert old == before.result["sites"]["s00"] | {"row": 0, "retest": old["retest"]}
    assert old["retest"]["r2"] < 0 < 0.98 < entry["test"]["r2"]
    assert "Its earlier model, on the same rows: rmse" in printed
    assert "mean of 6 sites" in saved.summary()

    assert saved.join(newcomer(TRUTH[0]), "s00", again=True) == 0
    assert [x["group"] for x in saved.result["sites"]["s00"]["earlier"]] == [0, 1]
    assert not cli("export", "out", "--site", "s00", "--earlier", 1, "--out", "last")[0]
    np.testing.assert_array_equal(weights_of(fedkin.load("last")), weights_of(before)[1:2])
    with pytest.raises(FedkinError, match="'s00' has 2 earlier models"):
        saved.export("s00", earlier=3)


@pytest.mark.long
def test_a_site_is_not_its_own_neighbour_and_later_sites_meet_its_new_model(run, cli):
    frame = regressions(TRUTH[[0, 1] * 3], rows=40)
    frame = frame.assign(lat=frame["site"].str[1:].astype(int) % 2 * 10 + frame.index // 80, lon=0)
    way = {"strategy": "gtv", "gtv.alpha": 0.01, "gtv.neighbours": 2, "data.coordinates": "lat,lon"}
    saved = run(as_file(frame), way, out="out", report=True)
    newcomer(TRUTH[1]).assign(lat=0, lon=0).to_csv("new.csv", index=False)
    was, _, now, *_ = cli("join", "out", "new.csv", "--site", "s00", "--again")[1].splitlines()
    assert was.endswith("with the neighbours 's02', 's04'.")
    assert now == "Its neighbours: 's02', 's04'"
    saved.join(newcomer(TRUTH[1]), "new")
    saved.join(newcomer(TRUTH[0]), "new", again=True)
    assert {*saved.result["sites"]["new"]["neighbours"]} == {"s02", "s04"}
    saved.join({"lat": [0], "lon": [0]}, "nearby")  # which lies between s00 and s02
    between = weights_of(saved)[[0, 2]].mean(axis=0)
    np.testing.assert_allclose(weights_of(saved)[-1], between, atol=1e-3)


@pytest.mark.parametrize(
    ("rows", "site", "message"),
    [
        (newcomer(TRUTH[0]), "S00", "no model for the site 'S00'.*Did you mean 's00'"),
        (newcomer(TRUTH[0]).drop(columns="y"), "s00", "'s00'.*Add the column"),
        (None, "s00", "Give either"),
    ],
)
def test_a_slip_does_not_replace_a_sites_model(run, settings, rows, site, message):
    before = contents(saved := run(settings, strategy="mixed"))
    with pytest.raises(FedkinError, match=message):
        saved.join(rows, site, again=True)
    assert contents(saved) == before


def test_a_site_comes_again_through_its_node(run, settings, monkeypatch):
    saved, grid = run(settings), EmbeddedGrid()
    monkeypatch.setattr(join_app, "online", lambda *_: ({grid.get_node_ids()[0]: "s00"}, False))
    drifted = {"data.path": str(as_file(regressions(TRUTH[1:]), "drifted.csv")["data.path"])}
    join_app.join(grid, RunFolder(saved.path), "s00", drifted, again=True)
    assert fedkin.load(saved.path).groups == saved.groups | {"s00": 1}

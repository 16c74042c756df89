"""Secure sums give the plain results, and no site's own part."""

import json
import shutil
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from base.errors import FedkinError
from benchmarks.effects.studies import FAMILIES, study
from client_app.hosting import forget
from fedkin.checks.case import stored, weights_of
from fedkin.checks.grids import FaultyGrid, StoppedError, StoppingGrid, silence
from fedkin.deploy import keys
from fedkin.runtimes.embedded import EmbeddedGrid
from strategies.engine import fixed_point, wire
from strategies.privacy import lookup

from support import ROOT, as_file
from wards import Tap, configs, rewritten, wards

SECURE = {"privacy.sums": "secure"}
AT_NODES = {"data.path": "@nodes", "data.target": "y", "strategy": "pooled"}
numbers = st.floats(-1e24, 1e24) | st.floats(-1e-9, 1e-9)


@given(st.lists(st.lists(numbers, min_size=3, max_size=3), min_size=1, max_size=6))
def test_fixed_point_sums_are_exact(parts):
    shapes = {"a": (2,), "b": (), "none": (1, 2)}
    each = (fixed_point.encode({"a": np.array(x[:2]), "b": np.array(x[2])}, shapes) for x in parts)
    sums = fixed_point.decode([fixed_point.as_array(x, shapes) for x in each], shapes)
    exact = [float(sum(map(Fraction, column))) for column in zip(*parts, strict=True)]
    np.testing.assert_allclose([*sums["a"], sums["b"]], exact, rtol=1e-15, atol=1e-25)
    assert not sums["none"].any()


def test_a_part_that_could_overflow_is_refused_at_its_site():
    with pytest.raises(FedkinError, match=r"cannot hold.*data\.standardize=true"):
        fixed_point.encode({"a": np.array(3e25)}, {"a": ()})


@given(st.lists(st.dictionaries(st.text("aü東 ", min_size=1), numbers), min_size=1, max_size=4))
def test_a_lookup_table_adds_up_by_name(sites):
    sites = [{k.encode(): Fraction(round(x)) for k, x in site.items()} for site in sites]
    shape = lookup.shape_for(sum(map(lookup.sketched, sites)))
    found = lookup.entries_of(sum(lookup.table_of(x, shape, 0) for x in sites), 0)
    holding = {name: [x[name] for x in sites if name in x] for site in sites for name in site}
    assert found == {name: (len(values), sum(values)) for name, values in holding.items()}


@pytest.mark.long
def test_a_lookup_table_grows_with_the_names():
    names = {b"word %d" % at: Fraction(at) for at in range(20_000)}
    shape = lookup.shape_for(lookup.sketched(names))
    assert len(lookup.entries_of(lookup.table_of(names, shape, 0), 0)) == len(names) < shape[0]


def assert_alike(secure, plain, close=1e-6):
    np.testing.assert_allclose(weights_of(secure), weights_of(plain), atol=close)
    assert secure.result["exchanges"] <= plain.result["exchanges"] + 2
    assert secure.result["data"]["columns"] == plain.result["data"]["columns"]
    for means in "train", "test", "test_undefined":
        assert secure.result[means] == pytest.approx(plain.result[means], abs=close)


@pytest.mark.grid
@pytest.mark.parametrize(
    "settings",
    [
        {"strategy": "pooled"},
        {"strategy": "pooled", "data.target": "ill", "data.ignore": "y"},
        {"strategy": "pooled", "data.positive": ">0", "summaries": False},
        {"strategy": "pooled", "data.standardize": False, "data.ignore": "ill,day"},
        {"strategy": "fedavg", "data.target": "kind", "data.text": "note"},
        {"strategy": "fedavg", "model.name": "mlp", "model.hidden": 5, "rounds": 7},
        {
            "strategy": "pooled",
            "federation.min-rows": 9,
            "data.person": "who",
            "data.target": "kind",
        },
    ],
    ids=lambda x: "-".join(map(str, x.values())),
)
def test_results_are_the_plain_ones(run, settings):
    frame = wards().assign(x=lambda x: x["x"].where(x.index % 9 > 0))
    frame.loc[:59, "kind"] = frame["kind"][:60].str.upper()
    frame.loc[200:, "kind"] = "red"
    if "data.text" in settings:
        frame["note"] = np.resize(["fever cough", "cough rash", "头痛 rash"], len(frame))
    if "data.person" in settings:
        frame = frame.drop(columns="ill").assign(who=frame.index // 2)
    plain, secure = (run(as_file(frame), settings, x, grid=EmbeddedGrid(4)) for x in ({}, SECURE))
    assert_alike(secure, plain)
    assert not any(site["test"] or site["rows"] for site in secure.result["sites"].values())


@pytest.mark.grid
@pytest.mark.parametrize("family", FAMILIES)
def test_pooled_effects_are_the_plain_ones(run, family):
    settings = as_file(study(family, 4, True, False, 0).rows) | FAMILIES[family]
    settings |= {"strategy": "pooled", "data.person": "person"}
    plain, secure = (run(settings, x, grid=EmbeddedGrid(3)) for x in ({}, SECURE))
    assert_alike(secure, plain)
    np.testing.assert_allclose(secure.effects["std_error"], plain.effects["std_error"], rtol=1e-6)


def test_images_and_vectors_are_surveyed_too(run):
    rng = np.random.default_rng(0)
    Path("sites").mkdir()
    for at in range(3):
        arrays = {"v": 1e6 + rng.normal(size=(30, 2)), "image": at * rng.random((30, 2, 2))}
        np.savez(f"sites/{at}.npz", **arrays, y=rng.random(30))
    settings = {"data.path": "sites", "data.target": "y", "strategy": "pooled"}
    assert_alike(run(settings, SECURE, grid=EmbeddedGrid(3)), run(settings))


@pytest.mark.grid
@pytest.mark.parametrize("family", FAMILIES)
def test_mixed_finds_the_plain_common_weights_and_spread(run, family):
    settings = as_file(study(family, 12, False, True, 0).rows.drop(columns="person"))
    plain, secure = (run(settings, FAMILIES[family], x, strategy="mixed") for x in ({}, SECURE))
    plain.join(None, "new")
    assert secure.result["converged"]
    np.testing.assert_allclose(weights_of(secure)[0, :2], weights_of(plain)[-1, :2], atol=2e-3)
    spreads = (x.result["details"]["between_sites"] for x in (secure, plain))
    assert next(spreads) == pytest.approx(next(spreads), abs=0.06)


@pytest.mark.long
def test_trees_grow_on_summed_histograms(run):
    frame = wards(rows=300).assign(y=lambda x: x["y"] + 6 * (x["x"].abs() < 0.5))
    settings = as_file(frame) | {"strategy": "pooled", "model.name": "trees", "data.ignore": "ill"}
    plain, secure = (run(settings, x, grid=EmbeddedGrid(4)) for x in ({}, SECURE))
    assert secure.result["rules"]
    assert secure.result["test"]["rmse"] == pytest.approx(plain.result["test"]["rmse"], rel=0.1)
    assert secure.result["test"]["rmse"] < 1.6


@pytest.mark.long
@pytest.mark.parametrize("strategy", ["pooled", "mixed", "fedavg"])
def test_nothing_leaves_but_masked_bytes(run, strategy):
    run(AT_NODES, SECURE, strategy=strategy, grid=(grid := Tap(configs(wards()))))
    assert "green" not in "".join(grid.said)
    assert all('"rows":0,' in x.replace(" ", "") for x in grid.said[:4])
    masked = []
    for _, reply in grid.seen[4:]:
        batch, _ = wire.unpack_batch(reply.content)
        assert (batch.own, [*batch.sums]) == ({}, ["masked"])
        assert set(json.dumps(batch.notes)) <= set("[null, ]")
        masked.append(batch.sums["masked"])
    shares = np.bincount(np.concatenate(masked)) / sum(map(len, masked))
    np.testing.assert_allclose(shares, 1 / 256, rtol=0.1)


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        *(({"strategy": x}, f"strategy '{x}'") for x in ("ifca", "gtv", "fmtc", "local")),
        ({"baselines": "finetune"}, "strategy 'finetune'"),
        ({"strategy": f"{ROOT}/plugins/median.py:Median"}, "strategy 'median'"),
        ({"participation": 0.5}, "does not cover participation"),
        ({"data.test-sites": 0.3}, r"does not cover data\.test-sites"),
    ],
)
def test_what_needs_a_sites_own_reply_is_refused_by_name(run, settings, complaint):
    with pytest.raises(FedkinError, match=complaint):
        run(as_file(wards()), SECURE, {"strategy": "pooled"}, settings)


@pytest.mark.long
def test_one_owners_demand_makes_the_whole_run_secure(run):
    nodes = configs(wards())
    plain = run(AT_NODES, grid=EmbeddedGrid(nodes))
    nodes[2]["sums"] = "secure"
    secure = run(AT_NODES, grid=EmbeddedGrid(nodes))
    assert secure.result["settings"]["privacy.sums"] == "secure"
    assert_alike(secure, plain)
    with pytest.raises(FedkinError, match=r"'s2' demands secure sums.*strategy 'gtv'"):
        run(AT_NODES, strategy="gtv", grid=EmbeddedGrid(nodes))


def test_a_dropout_stops_the_run_which_resumes_with_new_keys(run):
    settings = as_file(wards()) | SECURE | {"strategy": "fedavg", "rounds": 3, "train.lr": 0.1}
    with pytest.raises(FedkinError, match=r"'s1' gave no usable answer.*needs 4 of 4"):
        run(settings, out="out", grid=FaultyGrid(4, "s1", {2}, silence))
    with pytest.raises(StoppedError):
        run(settings, out="out", resume=True, grid=StoppingGrid(2, 4))
    resumed = run(settings, out="out", resume=True, grid=EmbeddedGrid(4))
    assert stored(resumed) == stored(run(settings, grid=EmbeddedGrid(4)))


@pytest.fixture
def asked(run):
    """Return a grid after a run, and the requests and replies of its first summary."""
    run(AT_NODES, SECURE, grid=(grid := Tap(configs(wards(), sums="secure"))))
    return grid, grid.of("together")[:4]


def test_without_a_late_sites_reply_the_others_cannot_be_read(asked):
    masked = [wire.unpack_batch(reply.content)[0].sums["masked"] for _, reply in asked[1]]
    shapes = wire.unpack_request(asked[1][0][0].content).request.sums
    assert fixed_point.decode(masked, shapes)["1/total_rows"] == 4 * 60
    for some in masked[:3], masked[3:]:
        with pytest.raises(FedkinError, match="do not cancel"):
            fixed_point.decode(some, shapes)


@pytest.mark.grid
@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (lambda x: x["cohort"].pop("s3"), "already answered for other sites"),
        (lambda x: [x["cohort"].pop(site) for site in ("s2", "s3")], "asks for 3 sites"),
        (lambda x: (x["settings"].update({"privacy.sums": "plain"}), x.pop("cohort")), "demands"),
        (lambda x: x["schema"].update(absent={"s0": ["x"]}), "a column it has"),
        (lambda x: x.update(own={"0/rows": [1]}), "other arrays than"),
        (lambda x: x.update(sites=["s0", "s0"]), "a name is repeated"),
        (lambda x: x.update(joining=True), "all of its sites alike"),
        (lambda x: x["schema"]["split"].update(held_out=["s1"]), "all of its sites alike"),
        (lambda x: x["schema"]["split"].update(test=0.5), "a split that is not the run's"),
        (lambda x: x["settings"].update({"data.test": 0.004}), "at least 0.05"),
        (lambda x: x["settings"].update({"federation.min-rows": 50}), "keeps the minimum"),
        (lambda x: x["settings"].update({"data.units": "s1:x:x0"}), "only a site's owner"),
        (lambda x: x["schema"]["features"][0].update(name="X"), "a column it has"),
    ],
)
def test_a_node_refuses_a_request_that_would_single_a_site_out(asked, change, complaint):
    grid, ((sent, _), *_) = asked
    with pytest.raises(FedkinError, match=complaint):
        wire.read_header(grid.answer(rewritten(sent, change)).content)


def test_a_mask_serves_one_request_and_one_file(asked):
    grid, ((sent, first), *_) = asked

    def masked(reply):
        return wire.unpack_batch(reply.content)[0].sums["masked"]

    np.testing.assert_array_equal(masked(grid.answer(sent)), masked(first))
    other = grid.answer(rewritten(sent, lambda x: x["stamp"].update(round=7)))
    assert (masked(other) == masked(first)).mean() < 0.05
    configs(wards(seed=1))
    forget()  # as a deployed node does after each message
    with pytest.raises(FedkinError, match="no longer has the key"):
        wire.read_header(grid.answer(sent).content)


@pytest.mark.long
def test_pinned_keys_keep_invented_sites_and_swapped_keys_out(run):
    Path("peers").mkdir()
    nodes = configs(wards(), peers="peers")
    for node in nodes:
        public = keys.new_signing_key(key := Path(f"{node['site']}.key"))
        Path(f"peers/{node['site']}.pub").write_bytes(keys.openssh(public))
        node["key"] = str(key)
    assert len(run(AT_NODES, SECURE, grid=EmbeddedGrid(nodes)).sites) == 4

    def swap(header):
        if header.get("sites") == ["s0"]:
            header["cohort"]["s1"]["key"] = "09" + "00" * 31

    with pytest.raises(FedkinError, match="those of 's1' are not among them"):
        run(AT_NODES, SECURE, grid=Tap(nodes, lambda sent: rewritten(sent, swap)))
    shutil.copy("peers/s0.pub", "peers/s3.pub")
    with pytest.raises(FedkinError, match="those of 's3' are not among them"):
        run(AT_NODES, SECURE, grid=EmbeddedGrid(nodes))

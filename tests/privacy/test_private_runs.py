"""Differential privacy: the mechanism, the ledger, and that no row decides what else leaves."""

import json
import re
import signal
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from flwr.app import Context, RecordDict
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.datasets import load_digits
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import adjusted_rand_score

import fedkin
from base.errors import FedkinError
from benchmarks.privacy import audit
from client_app.exit import reply
from client_app.hosting import forget
from client_app.privacy import releasing
from fedkin.checks.case import weights_of
from fedkin.checks.grids import StoppedError, StoppingGrid
from fedkin.deploy import keys
from fedkin.runtimes.embedded import EmbeddedGrid
from strategies.engine import wire
from strategies.privacy.accounting import UNIT, deviation, epsilon_of, noised, rho_of

from support import ROOT, as_file, blobs, command
from wards import Tap, configs, private, rewritten, wards

AT_NODES = {"data.path": "@nodes"}
CLUSTERING = {"strategy": "fmtc", "fmtc.clusters": 2, "rounds": 2}


@pytest.fixture
def seeded(monkeypatch):
    """The real noise cannot be seeded, and a test of a model's quality must not depend on luck."""
    rng = np.random.default_rng(0)

    def noised(sums, size):
        return sums + rng.normal(0, size * UNIT, len(sums)).astype(int)

    monkeypatch.setattr(releasing, "noised", noised)


@pytest.fixture
def noiseless(monkeypatch):
    monkeypatch.setattr(releasing, "noised", lambda sums, size: sums)


def released(message):
    return wire.unpack_batch(message.content)[0].own["release"][0]


@pytest.mark.parametrize(("epsilon", "delta"), [(0.1, 1e-5), (1, 1e-5), (4, 1e-5), (8, 1e-9)])
def test_the_noise_is_enough_by_the_gaussians_exact_curve_and_not_much_more(epsilon, delta):
    def exact(size):
        ends = stats.norm.cdf(np.array([0.5, -0.5]) / size - epsilon * size)
        return ends[0] - np.exp(epsilon) * ends[1]

    size = deviation(rho := rho_of(epsilon, delta))
    assert exact(size) < delta < exact(0.85 * size)
    assert epsilon * 0.9999 < epsilon_of(rho, delta) < epsilon


def test_the_sampler_gives_fresh_normal_noise_of_that_size():
    first, second = (noised(np.full(4000, 7 * UNIT), 3.0) / UNIT for _ in range(2))
    assert stats.kstest(first, stats.norm(7, 3).cdf).pvalue > 1e-6
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.1


@given(st.lists(st.floats(), min_size=1, max_size=9))
def test_no_contribution_is_longer_than_a_unit(values):
    with np.errstate(all="ignore"):
        whole = releasing.clipped_sum(iter([np.array([values])])).tolist()
    assert sum(x * x for x in whole) <= UNIT**2


ODD = ["Jane Roe", "", "1,5", "1.234", "-1e300", "inf", "NA", "01/02/2024", "007", "Total", "yes"]


@pytest.mark.grid
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"data.target": "ill"},
        {"strategy": "fedavg", "rounds": 2, "data.positive": ">1"},
        CLUSTERING,
    ],
)
@pytest.mark.parametrize("person", ["", "who"])
def test_one_person_moves_a_release_by_a_unit_at_most_and_nothing_else(
    run, noiseless, settings, person
):
    frame = wards(sites=1).astype(str).assign(who=[f"p{at // 2}" for at in range(60)])
    grid = Tap(configs(frame))
    run(private(), AT_NODES, settings, {"data.person": person}, grid=grid)
    asked, rng = list(grid.seen), np.random.default_rng(0)
    for odd in ODD:
        planted = pd.concat([frame[:1]] * (4 if person else 1)).assign(who=odd)
        planted[rng.choice(["x", "day", "kind", "y", "ill"], 2, replace=False)] = odd
        (other,) = configs(pd.concat([frame[:9], planted, frame[9:]]), "other")
        forget()
        for sent, before in asked:
            after = reply(sent, Context(0, 0, other, RecordDict(), {}))
            assert after.content["header"]["json"] == before.content["header"]["json"]
            if "own" in before.content:
                assert np.linalg.norm(released(after) - released(before)) <= 1 + 1e-6


@pytest.mark.parametrize(("noise", "sites"), [("own", 1), ("shared", 4 / 3)])
def test_the_releases_spend_the_claim_and_no_more(run, monkeypatch, noise, sites):
    sizes = []
    monkeypatch.setattr(releasing, "noised", lambda sums, size: sizes.append(size) or sums)
    for settings in {}, {"strategy": "fedavg", "rounds": 5}, CLUSTERING:
        sizes.clear()
        run(as_file(wards()), private(2), settings, {"privacy.noise": noise})
        together = np.square(sizes).reshape(-1, 4)[:, 0] * (4 / sites if noise == "shared" else 1)
        assert (0.5 / together).sum() == pytest.approx(rho_of(2, 1e-5))


def test_the_seed_does_not_decide_the_noise(run):
    first, second = (weights_of(run(as_file(wards()), private())) for _ in range(2))
    assert not np.isclose(first, second, atol=1e-9).any()


def test_a_run_stores_no_count_hash_or_score_of_a_site(run):
    saved = run(as_file(wards()), private())
    blank = {"rows": None, "form": "", "digest": "", "place": None}
    assert saved.result["data"]["sites"] == dict.fromkeys(saved.sites, blank)
    assert not any(x["rows"] or x["train"] or x["test"] for x in saved.result["sites"].values())
    assert (saved.result["exchanges"], saved.result["calibration"]) == (3, [])
    assert "private for each row at each site, with epsilon 4" in saved.summary()
    for ask, remedy in (
        (lambda: saved.effects, "noise"),
        (lambda: saved.join(None, "n"), "personalise"),
    ):
        with pytest.raises(FedkinError, match=remedy):
            ask()


@pytest.mark.long
def test_with_little_noise_the_model_is_the_pooled_one(run, seeded):
    frame = wards(rows=3000)
    plain = run(as_file(frame), {"data.ignore": "ill", "data.test": 0}, strategy="pooled")
    saved = run(as_file(frame), private(100))
    np.testing.assert_allclose(saved.predict(frame), plain.predict(frame), atol=0.03)


@pytest.mark.parametrize("target", ["ill", "kind"])
def test_with_little_noise_classes_get_the_linear_discriminant(run, seeded, target):
    frame = wards(rows=3000)
    saved = run(as_file(frame), private(100, target), {"data.features": "x,y"})
    exact = LinearDiscriminantAnalysis().fit(x := frame[["x", "y"]], frame[target])
    np.testing.assert_allclose(saved.probabilities(frame), exact.predict_proba(x), atol=0.02)


@pytest.mark.long
@pytest.mark.parametrize("model", ["mlp", f"{ROOT}/tests/networks.py:linear"])
def test_dp_sgd_learns_digits(seeded, model):
    images, labels = (digits := load_digits()).images, digits.target
    Path("codebook.csv").write_text(
        f"column,low,high,levels\nx,0,16,\ny,,,{'|'.join('0123456789')}"
    )
    sites = {at: (images[at:600:3], labels[at:600:3]) for at in range(3)}
    settings = {"privacy.epsilon": 8, "privacy.noise": "shared", "data.codebook": "codebook.csv"}
    settings |= {"strategy": "fedavg", "model.name": model, "model.hidden": 16, "rounds": 15}
    saved = fedkin.run(settings, sites=sites, quiet=True)
    assert np.mean(saved.predict(images[600:]).astype(int) == labels[600:]) > 0.7


@pytest.mark.parametrize("kind", ["text", "numbers"])
def test_private_clustering_finds_clear_clusters(run, seeded, kind):
    frame = blobs(sites=4, rows=150, columns=6, spread=0.3)
    ranges = "".join(f"x{at},-4,4\n" for at in range(6))
    Path("codebook.csv").write_text(f"column,low,high\n{ranges}")
    topics = np.array(["the goal of a match", "a bank loan", "rain and wind"])
    frame["note"] = topics[frame["y"]] + np.resize([" today", " again"], len(frame))
    own = (
        {"data.text": "note", "data.vocabulary": 60}
        if kind == "text"
        else {"data.codebook": "codebook.csv"}
    )
    settings = {"privacy.epsilon": 4, "privacy.noise": "shared", "fmtc.clusters": 3}
    saved = run(as_file(frame), settings, own, strategy="fmtc")
    assert adjusted_rand_score(frame["y"], saved.predict(frame)) > 0.95
    assert "differentially private" in saved.summary()


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"strategy": "fmtc"}, r"Set fmtc\.clusters"),
        ({"data.text": "ill"}, r"does not cover data\.text"),
        *(({"strategy": x}, f"strategy '{x}'") for x in ("ifca", "gtv", "local", "auto")),
        ({"model.name": "trees"}, "does not cover model.name=trees"),
        ({"task": "count"}, "does not cover task=count"),
        ({"data.weight": "x"}, r"does not cover data\.weight"),
        ({"baselines": "pooled"}, "does not cover baselines"),
        ({"data.codebook": ""}, r"Set data\.codebook"),
        ({"data.features": "x,age"}, "has no row for 'age'"),
        ({"task": "classification"}, "Give 'y' its levels"),
        ({"data.target": "day", "data.features": "x"}, "cannot be a date"),
        ({"summaries": False}, "summaries=false forbids"),
        ({"privacy.epsilon": 0}, r"is for a private run"),
        ({"privacy.noise": "shared", "privacy.honest": 5}, "only 4 sites take part"),
    ],
)
def test_what_is_not_covered_is_refused(run, settings, complaint):
    with pytest.raises(FedkinError, match=complaint):
        run(as_file(wards()), private(), settings)


@pytest.mark.parametrize(
    ("line", "complaint"),
    [("x,4,-4,", "line 7.*two rows"), ("z,,,", "line 7.*low below its high"), ("z,1,,", "line 7")],
)
def test_a_bad_line_of_the_codebook_is_named(run, line, complaint):
    settings = private()
    with Path("codebook.csv").open("a") as file:
        print(line, file=file)
    with pytest.raises(FedkinError, match=complaint):
        run(as_file(wards()), settings)


def test_a_codebook_and_files_from_a_european_spreadsheet_give_the_same(run, noiseless):
    settings, nodes = private(), configs(frame := wards())
    usual = run(settings, AT_NODES, grid=EmbeddedGrid(nodes))
    text = Path("codebook.csv").read_text().title().replace(",", ";").replace("|", " | ")
    Path("codebook.csv").write_text(text.replace("-4;4", "-4,0;4,0"), "utf-8-sig")
    for site, rows in frame.groupby("site"):
        rows.to_csv(f"sites/{site}.csv", sep=";", decimal=",", date_format="%d.%m.%Y", index=False)
    other = run(settings, AT_NODES, {"data.decimal": "comma"}, grid=EmbeddedGrid(nodes))
    np.testing.assert_allclose(weights_of(other), weights_of(usual), atol=1e-6)


def test_a_budget_holds_over_runs_and_a_repeated_run_is_free(run):
    nodes = configs(wards(), epsilon=5)
    nodes[0]["epsilon"] = 3

    def carry_out(epsilon, seed):
        return run(private(epsilon), AT_NODES, seed=seed, grid=EmbeddedGrid(nodes))

    first = carry_out(3, 0)
    np.testing.assert_array_equal(weights_of(carry_out(3, 0)), weights_of(first))
    second = carry_out(2, 1)
    assert second.sites == ["s1", "s2", "s3"]
    assert re.search(r"'s0' declined.*epsilon of 2 .* budget has", second.result["warnings"][0])
    with pytest.raises(FedkinError, match="'s3' declined"):
        carry_out(0.1, 2)


def test_a_resumed_run_spends_nothing_twice(run):
    nodes = configs(wards(), epsilon=4)
    settings = private() | AT_NODES | {"strategy": "fedavg", "rounds": 3, "out": "out"}
    with pytest.raises(StoppedError):
        run(settings, grid=StoppingGrid(4, nodes))
    for file in Path("out").glob("checkpoint*"):
        file.unlink()
    assert len(run(settings, resume=True, grid=EmbeddedGrid(nodes)).sites) == 4


@pytest.mark.long
def test_the_ledger_is_on_disk_before_a_reply_leaves(run):
    nodes, settings = configs(wards(sites=1), epsilon=4), private() | AT_NODES
    script = f"""
import os, signal, fedkin
from strategies.engine import wire
from fedkin.runtimes.embedded import EmbeddedGrid
wire.pack_batch = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
fedkin.run({settings!r}, runtime=EmbeddedGrid({nodes!r}))
"""
    assert command(sys.executable, "-c", script).returncode == -signal.SIGKILL
    with pytest.raises(FedkinError, match=r"its budget has 2\.\d+ left"):
        run(settings, seed=1, grid=EmbeddedGrid(nodes))


@pytest.mark.parametrize("name", ["ledger.sqlite", "log.txt"])
def test_a_node_that_cannot_keep_its_records_sends_nothing(run, name):
    grid = Tap(configs(wards(sites=1), epsilon=4))
    Path("sites/s0", name).mkdir()
    with pytest.raises(FedkinError, match="sends nothing"):
        run(private(), AT_NODES, grid=grid)
    assert [[*json.loads(x)] for x in grid.said] == [["error"]]


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (lambda x: x["settings"].update({"privacy.epsilon": 0}), "allows only private runs"),
        (lambda x: x["settings"].update({"privacy.epsilon": 9}), "its budget has"),
        (lambda x: x["settings"].update({"data.person": "ill"}), r"Unset data\.person"),
        (lambda x: x["schema"]["split"].update(person="kind"), "does not fit"),
        (lambda x: x["schema"].update(rows=1), r"spent this run's privacy\.epsilon"),
        (lambda x: x["options"].update(share=-1), "'share': Input should be"),
        (lambda x: x["options"].update(study="0" * 16), "its budget has"),
        (lambda x: x["options"].update(study=None), "'study': Input should be"),
        (lambda x: x["options"].update(again=1), "takes no option 'again'"),
        (lambda x: x.update(sites=["s0", "s0"]), "a name is repeated"),
        (lambda x: x.update(sites=["s1"], digests={}), "asked for another site"),
    ],
)
def test_no_request_loosens_an_owners_budget(run, change, complaint):
    run(private(), AT_NODES, grid=(grid := Tap(configs(wards(sites=1), epsilon=4))))
    with pytest.raises(FedkinError, match=complaint):
        wire.read_header(grid.answer(rewritten(grid.seen[-1][0], change)).content)


def test_a_private_run_takes_no_step_without_noise(run):
    run(private(), AT_NODES, grid=(grid := Tap(configs(wards(sites=1), epsilon=4))))
    sent = grid.seen[1][0]
    sent.content["shared"] = wire.pack({}, shared={})["shared"]
    survey = {"step": "column_survey.summarise", "options": {"kinds": {}, "task": "auto"}}
    with pytest.raises(FedkinError, match="not differentially private"):
        wire.read_header(grid.answer(rewritten(sent, lambda x: x.update(survey, own={}))).content)


def only_for(name):
    return {"target": {"task": "classification", "name": "name", "labels": [name, "nobody"]}}


def as_number_and_class(name):
    number = {"kind": "number", "name": "name", "mean": 0, "shift": 0, "scale": 1}
    return only_for(name) | {"features": [number]}


@pytest.mark.parametrize("schema", [only_for, as_number_and_class])
@pytest.mark.parametrize("length", [{}, {"length": 3}])
def test_whether_a_request_fails_does_not_show_who_is_in_the_file(run, schema, length):
    grid = Tap(configs(wards(sites=1).assign(name=[f"p{at}" for at in range(60)]), epsilon=4))
    run(private(1), AT_NODES, grid=grid)

    def said(name):
        def change(header):
            header["schema"] |= schema(name)
            header["options"] |= {"study": "0" * 16, "share": 1e-6} | length

        return grid.answer(rewritten(grid.seen[1][0], change)).content["header"]["json"]

    assert said("p7") == said("absent")


def test_a_person_on_whom_a_module_fails_adds_nothing_and_is_not_quoted(run, noiseless):
    Path("own.py").write_text("""import torch
class Picky(torch.nn.Linear):
    def forward(self, x):
        assert x.abs().max() < 100, x.tolist()
        return super().forward(x)
def build(inputs, outputs):
    return Picky(inputs, outputs)
""")
    frame, settings = wards(sites=1), {"strategy": "fedavg", "model.name": "own.py:build"}
    run(as_file(frame), private(), settings, rounds=1, grid=(grid := Tap([{"partition-id": 0}])))
    as_file(pd.concat([frame[:9], frame[:1].assign(x=987), frame[9:]]))
    forget()
    ((sent, before),) = grid.of("privacy.gradients")
    after = grid.answer(sent)
    assert after.content["header"]["json"] == before.content["header"]["json"]
    np.testing.assert_allclose(released(after), released(before), atol=1e-5)


def test_only_test_rows_are_left_out(run, noiseless):
    frame = wards(rows=200).assign(use=np.resize(["train", "Test", "", "val"], 800))
    split = run(as_file(frame), private(), {"data.split-column": "use"})
    fitted = run(as_file(frame[frame["use"] != "Test"]), private())
    np.testing.assert_allclose(weights_of(split), weights_of(fitted), atol=1e-6)


def test_a_run_that_an_owner_forbids_spends_nothing(run):
    nodes = configs(wards(), epsilon=4, summaries=False)
    with pytest.raises(FedkinError, match=r"owner of 's0'.*forbids\. Set strategy=fedavg"):
        run(private(), AT_NODES, grid=EmbeddedGrid(nodes))
    saved = run(private(), AT_NODES, strategy="fedavg", rounds=1, grid=EmbeddedGrid(nodes))
    assert len(saved.sites) == 4


def test_a_codebook_that_fits_no_row_and_idle_settings_get_warnings(run, seeded):
    settings = {"data.ignore": "Kind", "data.test": 0.3}
    saved = run(as_file(wards().assign(ill=7)), private(target="ill"), settings)
    idle, empty = saved.result["warnings"]
    assert idle.startswith("data.test does nothing")
    assert "codebook's line for 'ill'" in empty
    assert [*saved.result["data"]["columns"]] == ["day", "x"]


def test_noise_stands_in_for_the_minimum_only_if_there_is_enough(run):
    with pytest.raises(FedkinError, match="stands in for its node's minimum"):
        run(private(100), AT_NODES, grid=EmbeddedGrid(configs(wards())))
    with pytest.raises(FedkinError, match="stands in for its node's minimum"):
        run(as_file(wards()), private(100), {"federation.min-rows": 5})


def test_an_owner_decides_on_how_many_sites_the_noise_may_rely(run):
    nodes = configs(wards(), epsilon=4, honest_sites=3, peers="peers")
    settings = private(1) | AT_NODES | {"privacy.noise": "shared"}
    with pytest.raises(FedkinError, match="no folder, so no key would be pinned"):
        run(settings, grid=EmbeddedGrid(nodes))
    Path("peers").mkdir()
    with pytest.raises(FedkinError, match=r"relies on 3 sites.*at most 1.*pin its peers"):
        run(settings, grid=EmbeddedGrid(nodes))
    for node in nodes:
        node["key"] = f"{node['site']}.key"
        public = keys.openssh(keys.new_signing_key(Path(node["key"])))
        Path(f"peers/{node['site']}.pub").write_bytes(public)
    with pytest.raises(FedkinError, match=r"relies on 4 sites.*at most 3"):
        run(settings, {"privacy.honest": 4}, grid=EmbeddedGrid(nodes))
    first, again = (run(settings, grid=EmbeddedGrid(nodes)) for _ in range(2))
    np.testing.assert_array_equal(weights_of(first), weights_of(again))


@pytest.mark.long
@pytest.mark.parametrize("fault", audit.FAULTS)
def test_the_audit_finds_a_broken_mechanism_and_no_other(seeded, monkeypatch, fault):
    monkeypatch.setattr(audit, "noised", releasing.noised)
    assert (audit.lower_bound("privacy.products", fault, 150) > audit.EPSILON) == bool(fault)


@pytest.mark.parametrize("at_nodes", [True, False])
def test_corrections_apply_once_and_cell_by_cell(run, noiseless, at_nodes):
    def fitted(frame, folder, more):
        nodes = configs(frame, folder)
        where = AT_NODES if at_nodes else {"data.path": folder}
        grid = EmbeddedGrid(nodes) if at_nodes else None
        return weights_of(run(private(), where, {"data.decimal": "comma"}, more, grid=grid))

    tidy = wards().round({"x": 3, "y": 3})
    saved = tidy.assign(x=tidy["x"] * 2).replace({"red": "R"})
    said = {"data.units": "x:/2", "data.recode": "kind:R=red"}
    both = (x.astype({"x": str, "y": str}).replace(r"\.", ",", regex=True) for x in (tidy, saved))
    np.testing.assert_allclose(*map(fitted, both, ("tidy", "saved"), ({}, said)), atol=1e-6)

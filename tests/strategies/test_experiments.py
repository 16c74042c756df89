"""What makes a comparison fair: equal tuning, counted costs, curves, and simulated faults."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

import fedkin
from fedkin import FedkinError, Fit, Method, Part, Phase, Request, State
from fedkin.runtimes.embedded import EmbeddedGrid
from strategies.registry import register

from manual import blocks
from support import ROOT, as_file, blobs, regressions

DIGITS = {"data.sites": 12, "data.rows": 40, "model.hidden": 8, "train.steps": 3}
CLUSTERED = f"{ROOT}/plugins/clustered.py:Clustered"


@fedkin.step
def improve(job, site, given):
    weights, rows = given["weights"], site.fitting
    for _ in range(job.settings.train.steps):
        gradient = job.model.objective(weights, rows)[1]
        weights = weights - fedkin.learning_rate(job, given["round"]) * gradient
    trained = fedkin.train(job, site, given["weights"], given["round"])
    return Part({"weights": weights if job.settings.keywords else trained, "rows": len(rows)})


class Rounds(Phase):
    def begin(self):
        return State({"weights": self.job.initial_weights()})

    def request(self, state):
        own = {"weights": state["weights"].shape, "rows": ()}
        return Request(improve, state.arrays, own=own, attendance="sample")

    def update(self, state, replies):
        mean = np.average(replies.own["weights"], axis=0, weights=replies.own["rows"])
        return State({"weights": mean.astype(state["weights"].dtype)})


class Mine(Method):
    def fit(self):
        state = yield Rounds(self.job, self.job.settings.rounds_or(30))
        return Fit(self.job.model, fedkin.common(self.job, state["weights"]), state.round, False)


class Untuned(Mine):
    tune_lr = False


def history(run, strategy):
    return pd.read_csv(run.path / "history.csv").query("strategy == @strategy")


@pytest.fixture
def two_groups():
    return as_file(regressions([[1, 2, 3], [-3, 2, 1]] * 4, rows=40))


@pytest.mark.long
def test_fedavg_as_a_plug_in_gets_the_tuning_and_the_score_of_ours(run):
    settings = DIGITS | {"rounds": 8, "model.name": "linear"}
    result = run(settings, strategy="fedavg", baselines=[register(Mine), register(Untuned)]).result
    mine, untuned = result["baselines"]["mine"], result["baselines"]["untuned"]
    assert mine["details"]["lr"] == result["details"]["lr"] != 0.3
    losses = ([x["loss"] for x in fit["details"]["lr_evidence"]] for fit in (mine, result))
    np.testing.assert_allclose(*losses, rtol=1e-5)
    assert mine["test"] == pytest.approx(result["test"], abs=1e-5)
    assert untuned["train"]["log_loss"] > mine["train"]["log_loss"] + 0.05
    assert [fit["own_exchanges"] for fit in (result, mine, untuned)] == [9, 14, 9]


@pytest.mark.long
def test_a_plug_ins_own_steps_get_the_learning_rate_in_force(run):
    settings = DIGITS | {"rounds": 5, "model.name": "linear", "train.decay": 0.8}
    by_hand, trained = (run(settings, strategy=register(Mine), options=x) for x in ("own=1", ""))
    assert by_hand.result["test"] == pytest.approx(trained.result["test"], abs=1e-6)


def test_the_manuals_clustered_strategy_finds_the_groups(run, two_groups):
    assert blocks("docs/extending.md", "py") == [(ROOT / "plugins/clustered.py").read_text()]
    truth = {"true-groups": "s0[0246]:even,s0?:odd", "participation": 0.75}
    assert run(two_groups, truth, strategy=CLUSTERED, rounds=6).result["adjusted_rand"] == 1


class Counting(EmbeddedGrid):
    """Every site has a node, and every reply is counted."""

    replies = 0

    def answer(self, sent):
        self.replies += 1
        return super().answer(sent)


@pytest.mark.long
def test_the_costs_include_the_search(run):
    done = run(DIGITS, rounds=1, baselines="fedavg", grid=(grid := Counting(12)))
    ifca, fedavg = done.result, done.result["baselines"]["fedavg"]
    assert (fedavg["rounds"], fedavg["own_exchanges"], fedavg["replies"]) == (1, 2, 24)
    assert (ifca["rounds"], ifca["own_exchanges"]) == (1, 1 + 8 + 5 + 1 + 2)
    assert ifca["replies"] + fedavg["replies"] == grid.replies - 2 * 12  # roll call and survey
    assert re.search(r"rounds +exchanges +replies +MB\n +ifca .* 1 +17 +204 ", done.summary())


@pytest.mark.parametrize("model", ["mlp", "linear"])
def test_ifcas_search_respects_participation_and_still_finds_the_groups(run, model):
    settings = {"model.name": model, "model.hidden": 16, "participation": 0.1, "rounds": 5}
    done = run(settings)
    rows = history(done, "ifca")
    assert rows.query("sites > 4")["phase"].tolist() == ["sketch gradients", "choose", "score"]
    assert done.result["adjusted_rand"] == 1


@pytest.mark.grid
@pytest.mark.parametrize(
    ("strategy", "more"),
    [
        ("fedavg", {}),
        ("finetune", {}),
        ("ifca", {}),
        ("gtv", {"gtv.alpha": 0.1}),
        ("ditto", {"ditto.mu": 0.1}),
        ("fedem", {"fedem.components": 1}),
        (CLUSTERED, {}),
    ],
)
def test_a_curves_point_is_the_score_of_a_run_that_stops_there(run, strategy, more):
    settings = DIGITS | {"strategy": strategy, "train.lr": 0.3, "rounds": 4} | more
    scored, plain = run(settings, curves=True), run(settings)
    for field in "sites", "details", "own_exchanges", "replies", "bytes", "warnings":
        assert scored.result[field] == plain.result[field]
    points = history(scored, scored.result["strategy"]).dropna(subset="test_log_loss")
    assert points["round"].tolist()[-2:] == [3, 4]
    expected = [x.result["test"]["log_loss"] for x in (run(settings, rounds=3), plain)]
    assert points["test_log_loss"].tolist()[-2:] == pytest.approx(expected, rel=1e-4)
    assert {"curves by rounds", "curves by bytes"} <= scored.figures().keys()


@pytest.mark.long
def test_fmtc_and_the_fits_of_compare_have_curves(run, two_groups):
    done = run(two_groups, strategy="auto", baselines="local,ifca", curves=True)
    assert history(done, "ifca")["test_rmse"].count() >= 1
    done = run(as_file(blobs(sites=3)), {"fmtc.clusters": 3}, strategy="fmtc", curves=True)
    scores = history(done, "fmtc")["test_accuracy"].dropna()
    assert len(scores) == done.result["rounds"] - 1  # the first is a phase of its own
    assert scores.iloc[-1] == pytest.approx(done.result["test"]["accuracy"])


@pytest.mark.long
def test_a_sweep_draws_the_mean_and_spread_over_seeds(monkeypatch):
    from fedkin.sweeping import runs, tally

    charts, plot = [], tally.plot_curves
    monkeypatch.setattr(runs, "cores", lambda: 1)
    monkeypatch.setattr(tally, "plot_curves", lambda *x: charts.extend(plot(*x)) or charts)
    fixed = DIGITS | {"strategy": "fedavg", "rounds": 3, "curves": True, "out": "out"}
    table = fedkin.sweep(fixed, vary={"seed": range(3)}, quiet=True)
    each = [
        pd.read_csv(f"out/runs/{x}/history.csv")["test_accuracy"].dropna() for x in table["run"]
    ]
    (line,), (band,) = charts[0].ax.lines, charts[0].ax.collections
    np.testing.assert_allclose(line.get_ydata()[:3], np.mean(each, axis=0))
    highest = band.get_paths()[0].vertices[:, 1].max()
    assert highest == pytest.approx(max(np.mean(each, axis=0) + np.std(each, axis=0, ddof=1)))
    assert Path("out/curves-by-bytes.pdf").exists()
    assert table["replies"].tolist() == [48] * 3


def test_the_adjusted_rand_index_is_against_the_known_groups(run, two_groups):
    done = run(two_groups, {"true-groups": "s00:a,s01:a,s02:a,s03:b,s05:b"}, baselines="fedavg")
    assert done.result["adjusted_rand"] == adjusted_rand_score([*"aaabb"], [0, 1, 0, 1, 1])
    assert "adjusted_rand" not in done.result["baselines"]["fedavg"]
    assert "adjusted_rand" not in run(two_groups).result
    with pytest.raises(FedkinError, match="SITE:GROUP"):
        run(two_groups, {"true-groups": "s00"})
    mistyped = run(two_groups, {"true-groups": "s00:a,S01:b"}, strategy="none")
    assert "'S01:b', which names no site" in mistyped.result["warnings"][0]


def test_dropouts_are_the_same_for_all_methods_and_are_no_fault(run):
    settings = DIGITS | {"federation.dropouts": 0.6, "rounds": 25, "train.lr": 0.3}
    done = run(settings, strategy="fedavg", baselines="sattler")
    replies = [history(done, name)["sites"].tolist()[:25] for name in ("fedavg", "sattler")]
    assert replies[0] == replies[1]
    assert np.mean(replies[0]) == pytest.approx(0.4 * 12, abs=1)
    assert history(done, "fedavg")["bytes_down"][:25].nunique() == 1
    assert not done.result["warnings"]


def test_a_straggler_takes_some_of_its_steps(run):
    settings = as_file(regressions([[1, 2]])) | {"rounds": 1, "train.lr": 0.01}
    settings |= {"strategy": "fedavg", "data.test": 0, "data.validation": 0}

    def loss(**more):
        return run(settings, more).result["train"]["rmse"]

    after = [loss(**{"train.steps": steps}) for steps in (1, 2, 3)]
    slow = {"train.steps": 3, "federation.stragglers": 1}
    assert {after.index(pytest.approx(loss(seed=x, **slow))) for x in range(10)} == {0, 1, 2}

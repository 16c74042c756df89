"""IFCA's rounds, against the paper's algorithm and closed forms."""

import numpy as np
import pandas as pd
import pytest

from base.errors import FedkinError
from fedkin.checks.case import weights_of
from fedkin.runtimes.embedded import EmbeddedGrid
from strategies.engine import wire
from strategies.ifca.server.method import IFCA
from strategies.ifca.server.phases import Choosing
from strategies.shared.averaging.models import Models
from strategies.shared.averaging.server import Regime
from strategies.shared.averaging.server import run as train

from support import RAW, as_file, designs, regressions

TRUTH = np.array([[2.0, -1, 0], [-2, 1, 1], [0, 3, -1]])
GROUPS = [0, 1, 1, 2, 0, 0, 2, 0]
ROWS = [10, 40, 25, 12, 30, 8, 50, 20]
PAPER = {"ifca.start": "random", "ifca.prune": False, "ifca.recheck": 1, "ifca.clusters": 3}
MLP = {"model.name": "mlp", "model.hidden": 8}


@pytest.fixture
def frame():
    return regressions(TRUTH[GROUPS], ROWS, noise=0.3)


class FirstModels(EmbeddedGrid):
    """Keeps the first models that the server sends."""

    models = None

    def send_and_receive(self, messages, *, timeout=None):
        if self.models is None and "heads" in messages[0].content.get("each", {}):
            self.models = wire.unpack_request(messages[0].content).request.each["heads"].options
        return super().send_and_receive(messages)


def history(saved, phase):
    return pd.read_csv(saved.path / "history.csv").query("phase == @phase")


@pytest.mark.parametrize("averaging", ["models", "gradients"])
def test_rounds_follow_the_papers_algorithm(run, frame, averaging):
    steps = {"train.steps": 3, "train.lr": 0.1, "train.decay": 0.9, "model.ridge": 0, "rounds": 4}
    grid, sites = FirstModels(), designs(frame)
    saved = run(as_file(frame), RAW, PAPER, steps, {"ifca.averaging": averaging}, grid=grid)

    def choices(models):
        return [np.square(x @ models.T - y[:, None]).sum(axis=0).argmin() for x, y in sites]

    models = grid.models.copy()
    for round in range(4):
        changes, rows = np.zeros_like(models), np.zeros(3)
        for (x, y), j in zip(sites, choices(models), strict=True):
            w = models[j].copy()
            for _ in range(3 if averaging == "models" else 1):
                w -= 0.1 * 0.9**round * 2 * x.T @ (x @ w - y) / len(y)
            changes[j] += len(y) * (w - models[j])
            rows[j] += len(y)
        models += changes / (np.maximum(rows, 1)[:, None] if averaging == "models" else rows.sum())
    np.testing.assert_allclose(weights_of(saved), models[choices(models)])


@pytest.mark.parametrize("model", [{"model.name": "linear"}, MLP | {"train.batch": 4}])
def test_one_cluster_is_fedavg(run, frame, model):
    settings = as_file(frame) | model | {"rounds": 7}
    ifca = run(settings, {"ifca.clusters": 1}, strategy="ifca")
    np.testing.assert_array_equal(weights_of(ifca), weights_of(run(settings, strategy="fedavg")))


@pytest.mark.parametrize(
    "way", [{"train.steps": 1, "train.lr": 0.2}, {"ifca.averaging": "gradients"}]
)
def test_each_group_gets_the_least_squares_fit_of_its_pooled_rows(run, frame, way):
    saved = run(as_file(frame), RAW, way, {"model.ridge": 0}, rounds=300)
    assert list(saved.groups.values()) == GROUPS
    assert saved.result["converged"]
    for group, weights in zip(GROUPS, weights_of(saved), strict=True):
        members = [site for site, g in zip(designs(frame), GROUPS, strict=True) if g == group]
        x, y = (np.concatenate(parts) for parts in zip(*members, strict=True))
        np.testing.assert_allclose(weights, np.linalg.lstsq(x, y)[0], atol=1e-5)


@pytest.mark.long
def test_a_swinging_mean_gradient_is_braked_or_refused(run):
    frame = regressions([[1, 1, 0]] * 2, rows=40).eval("x0 = 6.5 * x0")  # no candidate is stable
    settings = as_file(frame) | RAW | {"ifca.averaging": "gradients", "ifca.clusters": 1}
    assert run(settings, rounds=300).result["train"]["r2"] > 0.99
    with pytest.raises(FedkinError, match=r"diverged with train\.lr=0\.03 in round \d+\."):
        run(settings, {"train.lr": 0.03})


def test_restarts_share_their_exchanges_and_the_lowest_loss_wins(run, frame):
    settings = as_file(frame) | RAW | PAPER | {"train.lr": 0.05, "rounds": 8, "model.ridge": 0}
    singles = [run(settings, seed=seed) for seed in range(6)]
    unlucky = max(singles, key=lambda single: single.result["train"]["mse"])
    best = run(settings, {"ifca.restarts": 6}, seed=unlucky.result["settings"]["seed"])
    assert list(unlucky.groups.values()) != GROUPS == list(best.groups.values())
    assert best.result["exchanges"] == unlucky.result["exchanges"]
    losses = best.result["details"]["restart_losses"]
    assert losses[0] == pytest.approx(history(unlucky, "train")["loss"].iloc[-1])
    assert min(losses) < losses[0] / 2


def test_groups_share_all_but_their_heads(run, frame):
    saved = run(as_file(frame), MLP, {"ifca.head": 1, "ifca.pretrain": 2})
    assert list(saved.groups.values()) == GROUPS
    first, second = saved.parameters("s00"), saved.parameters("s01")
    shared = [name for name in first if np.array_equal(first[name], second[name])]
    assert shared == ["0.weight", "0.bias"]
    assert saved.result["test"]["r2"] > 0.8


def test_a_stable_site_gets_one_model_and_bytes_are_counted(run, frame):
    settings = as_file(frame) | MLP | {"train.lr": 0.1, "rounds": 12}
    saved, model = run(settings), 4 * (2 * 8 + 8 + 8 + 1) + 8  # float32, and the model's number
    sent = history(saved, "train")["bytes_down"] / (len(GROUPS) * model)
    assert sent.tolist() == [1, 1, 1, 1, 1, 3, 1, 1, 1, 1, 3, 1]
    assert set(history(saved, "train")["bytes_up"]) == {len(GROUPS) * 8 * (33 + 4)}
    totals = pd.read_csv(saved.path / "history.csv").query("strategy == 'ifca'").sum()
    assert saved.result["bytes"] == {"down": totals["bytes_down"], "up": totals["bytes_up"]}

    always = run(settings, {"ifca.recheck": 1})
    np.testing.assert_allclose(weights_of(always), weights_of(saved), atol=1e-5)
    assert always.result["bytes"]["down"] > saved.result["bytes"]["down"]


def test_a_stable_site_in_the_wrong_group_moves_at_its_check(run, frame, monkeypatch):
    def fit(self):
        models = Models(np.empty(0), TRUTH, np.array([1, *GROUPS[1:]]))
        trained = yield from train(Choosing(self.job, models, 8, Regime(0.01)))
        return trained.models.as_fit(self.job, trained.state, {})

    monkeypatch.setattr(IFCA, "fit", fit)
    saved = run(as_file(frame), RAW)
    assert history(saved, "train")["moved"].tolist() == [0, 0, 0, 0, 0, 1, 0, 0]
    assert list(saved.groups.values()) == GROUPS


def test_validation_rows_decide_how_far_to_fine_tune(run):
    rng, tuned = np.random.default_rng(0), {"ifca.finetune": True, "ifca.clusters": 1}
    alike = as_file(regressions(np.ones((12, 9)), rows=20, noise=1))
    assert run(alike, tuned).result["details"]["finetune_steps"] == 0

    varied = as_file(regressions(1 + 0.5 * rng.normal(size=(12, 4)), rows=40))
    saved, plain = run(varied, tuned), run(varied, {"ifca.clusters": 1})
    assert saved.result["details"]["finetune_steps"] >= 3
    assert saved.result["test"]["mse"] < plain.result["test"]["mse"] / 10
    assert len(np.unique(weights_of(saved), axis=0)) == 12


@pytest.mark.parametrize("strategy", ["ifca", "fedavg"])
@pytest.mark.parametrize("scale", [0.3, 1000])
def test_the_step_size_suits_the_rows(run, strategy, scale):
    frame = regressions([[1, -1, 0]] * 6, rows=40)
    frame[["x0", "x1"]] *= scale
    saved = run(as_file(frame), {"data.standardize": False}, strategy=strategy, rounds=6)
    assert saved.result["test"]["r2"] > 0.97
    assert len(saved.result["details"]["lr_evidence"]) == 4


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"ifca.head": 1}, "leaves no layer"),
        ({"ifca.restarts": 3}, r"Set ifca\.start=random"),
        ({"ifca.averaging": "gradients", "train.optimizer": "adam"}, "no steps for adam"),
        ({"ifca.start": "random", "ifca.pretrain": 2}, "would discard"),
    ],
)
def test_settings_that_contradict_each_other_are_refused(run, frame, settings, message):
    with pytest.raises(FedkinError, match=message):
        run(as_file(frame), settings)

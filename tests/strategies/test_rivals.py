"""FedProx, Ditto, FedRep and FedBN, against their limiting cases and plain torch loops."""

from copy import deepcopy

import numpy as np
import pytest
import torch

import fedkin
from fedkin.checks.case import weights_of

from support import RAW, ROOT, as_file, designs, regressions

STEPS = {"train.lr": 0.05, "train.steps": 3, "model.ridge": 0}
MLP = {"model.name": "mlp", "model.hidden": 5}
NORMALISED = {"model.name": f"{ROOT}/plugins/normalised.py:mlp", "options": "hidden=5"}
#: So small a rate leaves the initial weights.
STILL = {"strategy": "fedavg", "train.lr": 1e-30, "rounds": 1}


@pytest.fixture
def frame():
    return regressions([[2, -1, 0], [1, 1, 1], [0, 3, -1]], rows=[10, 50, 25], noise=0.5)


@pytest.mark.parametrize(
    ("rival", "limit"),
    [
        ({"strategy": "fedprox", "fedprox.mu": 0}, "fedavg"),
        ({"strategy": "fedem", "fedem.components": 1}, "fedavg"),
        ({"strategy": "fedbn"}, "fedavg"),
        ({"strategy": "ditto", "ditto.mu": 0}, "local"),
    ],
)
def test_a_rival_has_its_limiting_case(frame, run, rival, limit):
    given = as_file(frame) | MLP | STEPS | {"rounds": 8}
    ours, expected = run(given, rival), run(given, strategy=limit)
    np.testing.assert_allclose(ours.predict(frame), expected.predict(frame), atol=1e-5)


def proximal_points(frame, centre, mu):
    """Minimise each site's mean squared error + mu / 2 |w - centre|^2."""
    return [
        np.linalg.solve(2 * x.T @ x / len(y) + mu * np.eye(3), 2 * x.T @ y / len(y) + mu * centre)
        for x, y in designs(frame)
    ]


def test_with_many_steps_a_round_of_fedprox_averages_the_proximal_points(frame, run):
    given = as_file(frame) | RAW | STEPS | {"train.steps": 400, "fedprox.mu": 2}
    w = np.zeros(3)
    for _ in range(3):
        w = np.average(proximal_points(frame, w, 2), axis=0, weights=[10, 50, 25])
    np.testing.assert_allclose(weights_of(run(given, strategy="fedprox", rounds=3))[0], w)


@pytest.mark.parametrize("mu", [0.5, 1e9])
def test_ditto_ends_at_the_proximal_points_of_the_pooled_fit(frame, run, mu):
    given = as_file(frame) | RAW | STEPS | {"train.lr": 0.2, "train.steps": 1, "ditto.mu": mu}
    x, y = (np.concatenate(parts) for parts in zip(*designs(frame), strict=True))
    expected = proximal_points(frame, np.linalg.lstsq(x, y)[0], mu)
    saved = run(given, strategy="ditto", rounds=300)
    assert saved.result["converged"]
    np.testing.assert_allclose(weights_of(saved), expected, atol=1e-5)


def torch_loop(frame, module, rounds, stages, is_own):
    """In each stage of a round, a site takes so many steps on the layers of these positions."""
    sites = [(torch.tensor(x[:, :-1]).float(), torch.tensor(y).float()) for x, y in designs(frame)]
    modules = [deepcopy(module).train() for _ in sites]
    for _ in range(rounds):
        for own, (x, y) in zip(modules, sites, strict=True):
            for steps, layers in stages:
                optimiser = torch.optim.SGD(own[layers].parameters(), STEPS["train.lr"])
                for _ in range(steps):
                    own.zero_grad()
                    torch.nn.functional.mse_loss(own(x)[:, 0], y).backward()
                    optimiser.step()
        states = [own.state_dict() for own in modules]
        for name in (name for name in states[0] if not is_own(name)):
            mean = sum(len(y) * x[name] for x, (_, y) in zip(states, sites, strict=True)) / 85
            for state in states:
                state[name].copy_(mean)
    return [own.state_dict() for own in modules]


def assert_same(saved, states):
    for site, state in zip(saved.sites, states, strict=True):
        for name, values in saved.parameters(site).items():
            np.testing.assert_allclose(values, state[name], atol=2e-5)


@pytest.mark.parametrize("model", [MLP, {"model.name": f"{ROOT}/benchmarks/ifca/loop.py:mlp"}])
def test_fedrep_alternates_as_a_torch_loop_does(frame, run, model):
    given = as_file(frame) | RAW | model | STEPS
    module, stages = run(given, STILL).module("s00"), [(2, slice(2, 3)), (3, slice(2))]
    expected = torch_loop(frame, module, 4, stages, lambda name: name.startswith("2."))
    assert_same(run(given, {"fedrep.steps": 2}, strategy="fedrep", rounds=4), expected)


def test_fedbn_keeps_each_sites_normalisation_as_a_torch_loop_does(frame, run):
    frame["x0"] += 3 * (frame["site"] == "s01")
    given = as_file(frame) | RAW | NORMALISED | STEPS
    module = run(given, STILL).module("s00")
    module[1].reset_running_stats()
    expected = torch_loop(frame, module, 4, [(3, slice(4))], lambda name: name.startswith("1."))
    assert_same(saved := run(given, strategy="fedbn", rounds=4), expected)
    assert not any("no batch normalisation" in x for x in saved.result["warnings"])


def test_a_model_that_does_not_suit_is_named(frame, run):
    assert "so fedbn is FedAvg" in "".join(run(as_file(frame), strategy="fedbn").result["warnings"])
    with pytest.raises(fedkin.FedkinError, match="no layer left to share"):
        run(as_file(frame), {"model.name": "linear"}, strategy="fedrep")


@pytest.mark.long
@pytest.mark.parametrize(("apart", "chosen"), [(0, [10]), (3, [0.01, 0.1])])
def test_validation_rows_choose_how_much_ditto_shares(run, apart, chosen):
    weights = 1 + apart * np.random.default_rng(0).normal(size=(20, 7))
    details = run(as_file(regressions(weights, 25, 1)), strategy="ditto").result["details"]
    assert details["mu"] in chosen
    assert details["mu"] == min(details["evidence"], key=lambda x: x["validation_loss"])["mu"]


def test_a_site_that_is_not_sampled_keeps_its_own_model(frame, run):
    given = as_file(frame) | RAW | STEPS | {"ditto.mu": 0, "train.steps": 200, "rounds": 12}
    saved = run(given, strategy="ditto", participation=0.34)
    expected = [np.linalg.lstsq(x, y)[0] for x, y in designs(frame)]
    np.testing.assert_allclose(weights_of(saved), expected, atol=1e-3)


@pytest.mark.parametrize("strategy", ["fedprox", "ditto", "fedrep"])
def test_a_new_site_can_join(frame, run, strategy):
    given = as_file(frame) | MLP | {"fedprox.mu": 0.1, "ditto.mu": 0.1, "fedrep.steps": 3}
    saved, rows = run(given, strategy=strategy, rounds=5), frame[frame["site"] == "s01"]
    before = saved.predict(frame)
    saved.join(rows.drop(columns="site"), "twin")
    assert np.mean((saved.predict(rows, "twin") - rows["y"]) ** 2) < rows["y"].var() / 1.2
    np.testing.assert_array_equal(saved.predict(frame), before)
    assert run(given, {"data.test-sites": 0.3}, strategy=strategy, rounds=2).result["test_held_out"]

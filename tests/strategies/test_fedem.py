import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize_scalar
from scipy.special import expit

import fedkin
from strategies.fedem.maths import expectation

from support import RAW, ROOT, as_file

SLOPES = np.array([[2.0, -1, 1], [-2, 1, 2]])


def mixed_sites(task="regression", sites=24, rows=40, seed=0):
    """Return the rows, and each site's share of the first component."""
    rng = np.random.default_rng(seed)
    shares, site = rng.uniform(size=sites), np.repeat(range(sites), rows)
    x, second = rng.normal(size=(len(site), 3)), rng.random(len(site)) > shares[site]
    signal = np.vecdot(x, SLOPES[second.astype(int)])
    y = {
        "regression": signal + 0.2 * rng.normal(size=len(site)),
        "classification": (rng.random(len(site)) < expit(3 * signal)).astype(int),
        "count": rng.poisson(np.exp(1 + signal / 4)),
    }[task]
    frame = pd.DataFrame(x).add_prefix("x").assign(y=y, site=[f"s{at:02d}" for at in site])
    return frame, 1 - second.reshape(sites, rows).mean(axis=1)


@given(st.integers(0, 2**32 - 1))
def test_the_proportions_maximise_the_posterior(seed):
    rng = np.random.default_rng(seed)
    logs, weights = 3 * rng.normal(size=(2, 20)) - 1000, rng.uniform(0.5, 2, 20)

    def misfit(p):
        mixed = np.logaddexp(np.log(p) + logs[0], np.log1p(-p) + logs[1])
        return -(weights @ mixed + 0.1 * np.log(p * (1 - p)))

    proportions, responsibilities = expectation(logs, weights, 200)
    best = minimize_scalar(misfit, bounds=(0, 1), options={"xatol": 1e-9}).x
    assert proportions[0] == pytest.approx(best, abs=1e-4)
    odds = np.log(best / (1 - best)) + logs[0] - logs[1]
    np.testing.assert_allclose(responsibilities, [expit(odds), expit(-odds)], atol=1e-3)


@pytest.mark.long
def test_it_finds_the_components_their_number_and_each_sites_proportions(run):
    frame, shares = mixed_sites()
    saved = run(as_file(frame), RAW, {"data.validation": 0.2}, strategy="fedem", rounds=12)
    assert saved.result["details"]["components"] == 2
    own = saved.parameters("s00")
    slopes = np.array([own[f"{at}/0.weight"][0] for at in range(2)])
    order = np.argsort(-slopes[:, 0])
    np.testing.assert_allclose(slopes[order], SLOPES, atol=0.05)
    found = [site["proportions"][order[0]] for site in saved.result["sites"].values()]
    np.testing.assert_allclose(found, shares, atol=0.06)


@pytest.mark.parametrize(
    ("task", "mean"), [("regression", np.asarray), ("classification", expit), ("count", np.exp)]
)
def test_a_prediction_is_the_weighted_mean_of_the_components(run, task, mean):
    frame, _ = mixed_sites(task)
    saved = run(as_file(frame), RAW, {"fedem.components": 2}, strategy="fedem", task=task)
    own, rows = saved.parameters("s03"), frame.head(7)
    x = saved.encode(rows)
    each = [mean(x @ own[f"{at}/0.weight"][0] + own[f"{at}/0.bias"]) for at in range(2)]
    classes = task == "classification"
    predicted = saved.probabilities(rows, "s03")["1"] if classes else saved.predict(rows, "s03")
    scale = np.asarray(predicted) / (own["proportions"] @ each)
    # A count's rate is relative to the mean count.
    np.testing.assert_allclose(scale, scale[0] if task == "count" else 1)


@pytest.mark.long
def test_it_beats_one_model_hard_groups_and_going_alone_on_mixed_sites(run):
    frame, _ = mixed_sites("classification", sites=40, rows=100)
    given = as_file(frame) | {"fedem.components": 2, "data.test": 0.75, "data.validation": 0.05}
    result = run(given, strategy="fedem", baselines="ifca,fedavg,local").result
    rivals = [x["test"]["log_loss"] for x in result["baselines"].values()]
    assert result["test"]["log_loss"] < 0.95 * min(rivals)


def test_a_new_site_gets_its_own_proportions(run):
    frame, shares = mixed_sites()
    new, given = frame[frame["site"] == "s23"], {"fedem.components": 2, "data.test": 0}
    saved = run(as_file(frame[frame["site"] != "s23"]), given, strategy="fedem")
    before = saved.predict(frame.head(5))
    saved.join(new, "s23")
    found = saved.parameters("s23")["proportions"]
    np.testing.assert_allclose(sorted(found), sorted([shares[-1], 1 - shares[-1]]), atol=0.06)
    np.testing.assert_array_equal(saved.predict(frame.head(5)), before)


def test_a_mixture_of_a_users_modules_needs_only_its_folder(run, tmp_path):
    (file := tmp_path / "mine.py").write_text((ROOT / "plugins/normalised.py").read_text())
    frame, _ = mixed_sites(sites=4)
    given = {"model.name": f"{file}:mlp", "fedem.components": 2, "train.lr": 0.01, "rounds": 6}
    saved = run(as_file(frame), given, strategy="fedem")
    before, _ = saved.predict(frame, "s01"), file.unlink()
    export = fedkin.load(saved.path).export("s01")
    np.testing.assert_array_equal(export.predict(frame, "s01"), before)
    assert "mine.py" not in (export.path / "result.json").read_text()
    saved.join(frame[frame["site"] == "s01"].drop(columns="site"), "twin")
    assert saved.parameters("twin")["proportions"].sum() == pytest.approx(1)

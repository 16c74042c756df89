"""Discrimination and calibration, against statsmodels, lifelines, scikit-learn and definitions."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from lifelines import CoxPHFitter
from scipy.special import expit, softmax
from sklearn.metrics import roc_auc_score

from data.schema.events import Counts, Survival
from data.schema.targets import Classes, Quantity
from data.sites import Rows
from models.families import baseline
from models.families.concordance import concordance
from models.families.cox import cumulative_hazard
from models.families.registry import FAMILIES
from models.performance import performance

N = 300
TARGETS = {
    "logistic": Classes(name="y", labels=("no", "yes")),
    "multinomial": Classes(name="y", labels=("a", "b", "c")),
    "gaussian": Quantity(name="y", shift=10, scale=2),
    "poisson": Counts(name="y"),
    "cox": Survival(name="y", time="t"),
}


def measured(family, outputs, y, **more):
    hazards = np.ones(baseline.INTERVALS) if family == "cox" else None
    outputs = outputs.reshape(len(y), -1)
    rows = Rows(outputs, y, **more)
    return performance(FAMILIES[family], outputs, rows, TARGETS[family], hazards)["measures"]


def drawn(family, clustered=False):
    """Return a model's outputs, and outcomes for which they are too extreme."""
    rng, people = np.random.default_rng(0), np.arange(N) // 3
    score = rng.normal(size=N) + clustered * rng.normal(size=N)[people]
    true = 0.7 * score + clustered * rng.normal(size=N)[people]
    exposure = rng.uniform(1, 2, N)
    return score, {
        "logistic": 1.0 * (rng.random(N) < expit(true)),
        "gaussian": true + rng.normal(size=N),
        "poisson": np.c_[rng.poisson(exposure * np.exp(true)), exposure],
        "cox": np.c_[rng.random(N) < 0.7, rng.exponential(np.exp(-true))],
    }[family]


def test_the_auc_and_its_error_are_delongs():
    score, y = drawn("logistic")
    score = score.round(1)
    wins = np.sign(score[y == 1, None] - score[y == 0]) / 2 + 0.5
    variance = sum(x.var(ddof=1) / len(x) for x in (wins.mean(axis=0), wins.mean(axis=1)))
    auc, error = measured("logistic", score, y)["auc"]
    assert auc == pytest.approx(roc_auc_score(y, score))
    assert error == pytest.approx(variance**0.5, rel=0.005)


def test_concordance_and_its_influences_follow_from_the_pairs_under_delayed_entry():
    rng = np.random.default_rng(0)
    entry, events, risks = (
        rng.integers(3, size=40),
        rng.integers(2, size=40),
        rng.integers(5, size=40),
    )
    end, weights = entry + rng.integers(1, 5, size=40), rng.uniform(0.5, 2, 40)
    later = (end > end[:, None]) | ((end == end[:, None]) & (events == 0))
    pairs = events[:, None] * (later & (entry < end[:, None]))

    def by_pairs(w):
        return w @ (pairs * (np.sign(risks[:, None] - risks) + 1) / 2) @ w / (w @ pairs @ w)

    value, influence = concordance(risks, np.c_[events, end, entry], weights)
    assert value == pytest.approx(by_pairs(weights))
    changes = [(by_pairs(weights * (1 + 1e-7 * row)) - value) / 1e-7 for row in np.eye(40)]
    np.testing.assert_allclose(influence, changes, atol=1e-7)


@pytest.mark.filterwarnings("ignore:cov_type not fully")
@pytest.mark.parametrize("family", ["logistic", "gaussian", "poisson"])
@pytest.mark.parametrize("clustered", [False, True])
def test_the_slope_and_its_error_are_statsmodels(family, clustered):
    (score, y), people = drawn(family, clustered), np.arange(N) // (3 if clustered else 1)
    weight = np.random.default_rng(1).uniform(0.5, 2, N) if clustered else None
    kind = {"logistic": "Binomial"}.get(family, family.title())
    counted = {"endog": y[:, 0], "exposure": y[:, 1]} if y.ndim > 1 else {"endog": y}
    model = sm.GLM(
        exog=sm.add_constant(score),
        family=getattr(sm.families, kind)(),
        var_weights=weight,
        **counted,
    )
    if family == "logistic" and not clustered:
        fit, factor = model.fit(), 1
    else:
        fit = model.fit(cov_type="cluster", cov_kwds={"groups": people, "use_correction": False})
        factor = ((people[-1] + 1) / people[-1]) ** 0.5
    found = measured(family, score, y, weight=weight, person=people if clustered else None)
    assert found["slope"] == pytest.approx([fit.params[1], factor * fit.bse[1]], rel=1e-5)


def test_the_slope_of_a_cox_model_is_lifelines():
    score, y = drawn("cox")
    fit = CoxPHFitter().fit(pd.DataFrame({"x": score, "e": y[:, 0], "t": y[:, 1]}), "t", "e")
    found = measured("cox", score, y)
    assert found["slope"] == pytest.approx([fit.params_["x"], fit.standard_errors_["x"]], rel=1e-4)
    assert found["concordance"][0] == pytest.approx(fit.concordance_index_)


@pytest.mark.parametrize("family", ["logistic", "gaussian", "cox"])
def test_errors_are_those_of_a_bootstrap_of_weighted_people(family):
    rng, (score, y) = np.random.default_rng(2), drawn(family, clustered=True)
    weight = rng.uniform(0.5, 2, N)
    found = measured(family, score, y, weight=weight, person=np.arange(N) // 3)
    samples = (3 * rng.integers(N // 3, size=(120, N // 3, 1)) + np.arange(3)).reshape(120, N)
    again = [measured(family, score[at], y[at], weight=weight[at]) for at in samples]
    for name, (_, error) in found.items():
        assert error == pytest.approx(np.std([x[name][0] for x in again]), rel=0.2), name


def test_of_several_classes_the_likeliest_is_calibrated():
    rng = np.random.default_rng(0)
    chances = softmax(logits := rng.normal(size=(N, 3)), axis=1)
    y = (logits + rng.gumbel(size=(N, 3))).argmax(axis=1)
    found, hits = measured("multinomial", logits, 1.0 * y), y == logits.argmax(axis=1)
    assert found["auc"][0] == pytest.approx(roc_auc_score(y, chances, multi_class="ovr"))
    assert found["o_e"][0] == pytest.approx(hits.sum() / chances.max(axis=1).sum())


def test_what_the_rows_do_not_determine_is_none():
    score = np.linspace(-1, 1, 20)
    none = [None, None]
    assert measured("logistic", score, 0 * score) == {"auc": none, "slope": none, "o_e": [0, None]}
    separated = measured("logistic", score, 1.0 * (score > 0))
    assert (separated["auc"], separated["slope"]) == ([1, None], none)
    assert measured("logistic", 0 * score, 1.0 * (score > 0))["slope"] == none
    assert measured("cox", score, np.c_[0 * score, 2 + score])["slope"] == none
    assert measured("cox", score, np.c_[1 + 0 * score, 2 - score])["slope"] == none
    assert measured("gaussian", score, 9 * score)["o_e"] == none  # some targets are negative
    assert measured("gaussian", score[:1], score[:1])["o_e"] == [1, None]


@pytest.mark.parametrize("unit", [1, 365, 3e7])
def test_the_pooled_baseline_expects_as_many_events_as_breslows(unit):
    rng = np.random.default_rng(0)
    score, entry = rng.normal(size=3000), rng.uniform(0, 0.2, 3000)
    end = np.sqrt(entry**2 + rng.exponential(np.exp(-score)))  # a rising hazard
    y = np.c_[end < 1.5, unit * np.minimum(end, 1.5), unit * entry]
    ones, new = np.ones(1000), y[2000:]
    sums = sum(
        baseline.tally(np.exp(score[x : x + 1000]), y[x : x + 1000], ones, 5) for x in (0, 1000)
    )
    ours = baseline.accumulated(baseline.hazards(sums), new)
    ends, starts = (
        cumulative_hazard(score[:2000], y[:2000], np.ones(2000), x) for x in new[:, 1:].T
    )
    risks = np.exp(score[2000:])
    assert risks @ ours == pytest.approx(risks @ (ends - starts), rel=0.02)


def test_a_tally_does_not_show_when_fewer_events_than_the_minimum_happened():
    def hazard(events):
        sums = baseline.tally(np.ones(20), np.c_[events, np.arange(1.0, 21)], np.ones(20), 5)
        assert sums.sum(axis=1) == pytest.approx([sum(events), 210])
        return np.unique(baseline.hazards(sums).round(9))

    assert len(hazard(np.arange(20) < 9)) == 1
    assert len(hazard(np.arange(20) < 10)) > 1

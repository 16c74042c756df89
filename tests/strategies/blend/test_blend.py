"""`model.name=blend`: its terms, its shares, and what a run does with it."""

import numpy as np
import pandas as pd
import pytest
import scipy
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import Ridge

import fedkin
from data.schema.columns import Category, Number
from data.schema.encoding import Schema
from data.schema.rules import Condition
from data.sites import Rows, Site
from data.tables.cells import TEXT
from data.tables.table import Table
from fedkin.checks.case import weights_of
from fedkin.runtimes.embedded import EmbeddedGrid
from models.families.registry import family_for
from models.linear.model import Linear
from server_app.run_folder.stored import Stored
from strategies.blend.maths import best_shares, deviations
from strategies.engine import Job
from strategies.engine.inputs import RequestError
from strategies.engine.orders import _check_job
from strategies.settings import Settings
from strategies.trees import maths

from support import as_file, regressions

BLEND = {"model.name": "blend", "strategy": "mixed"}
AGE = Number(name="age", mean=50, shift=50, scale=10)


def prices(rows=600, sites=3, seed=0):
    """The price is a power of a skewed size, times a factor for the grade."""
    rng = np.random.default_rng(seed)
    size, grade = rng.lognormal(0, 0.5, rows).round(2), rng.integers(3, size=rows)
    frame = pd.DataFrame({"size": size, "grade": np.array([*"abc"])[grade]})
    y = size**1.5 * (1 + grade) + rng.normal(0, 0.2, rows)
    return frame.assign(site=rng.integers(sites, size=rows), y=y)


def test_ramps_and_indicators_compute_what_their_words_say():
    rising, falling = Condition(0, -1, True, 2), Condition(0, -1, False, 2)
    rules = (rising,), (falling, Condition(1, 0.5, True)), (Condition(2, 0.5, True),)
    rules += ((Condition(3, 0.5, False), rising, rising),)
    schema = Schema(features=(AGE, Category(name="ward", levels=("A",))), rules=rules)
    columns = {"age": np.array([30, 45, np.nan, 99]), "ward": np.array(["A", "A", "", "B"], TEXT)}
    assert schema.terms[-1].inputs == [
        "age rises from 40 to 60",
        "age falls from 60 to 40 and ward is A",
        "age is missing",
        "ward is not missing and age rises from 40 to 60 and age rises from 40 to 60",
    ]
    expected = [[0, 0.25, 0.5, 1], [1, 0.75, 0, 0], [0, 0, 1, 0], [0, 0.25**2, 0, 0]]
    assert schema.encode(Table("rows", columns, np.arange(4)))[:, 2:].T.tolist() == expected


def test_a_ramp_that_few_rows_have_is_blanked():
    schema = Schema(features=(AGE,), rules=((Condition(0, 0, True, 1),),) * 2)
    x = np.array([[0, 0.1, 1], [0, 0.1, 1], [0, 0.1, 0], [0, 0, 0]])
    masked = Site("a", Table("rows", {}, np.arange(4)), schema, 3).masked(Rows(x, np.zeros(4)))
    assert masked.x[:, 1:].T.tolist() == [[0.1, 0.1, 0.1, 0], [0, 0, 0, 0]]


@given(st.integers(0, 999))
@settings(max_examples=10)
def test_the_best_ramp_is_that_of_least_squares(seed):
    rng, knots = np.random.default_rng(seed), np.arange(8.0)
    x, y = rng.integers(1, 7, size=400), rng.normal(size=400)
    histograms = np.array([np.bincount(x, f, 8) for f in (np.ones(400), -2 * y, np.full(400, 2.0))])
    bins = maths.Bins.of([knots[1:] - 0.5])
    ((found,), *_) = maths.best_splits(histograms.T[None], bins, [()], 1e-9, [()], [knots])

    def fit(low, high):
        return abs(np.corrcoef(np.clip(x, low, high), y)[0, 1])

    best = max(fit(low, high) for low in range(8) for high in range(low + 3, 8))
    assert fit(found.cut, found.cut + found.width) == pytest.approx(best)


@given(st.integers(0, 999))
@settings(max_examples=10)
def test_the_shares_are_those_of_a_general_solver(seed):
    rng = np.random.default_rng(seed)
    x, y = rng.normal(size=(12, 4)), rng.normal(size=12)
    expected = scipy.optimize.minimize(
        lambda shares: np.square(x @ shares - y).sum(),
        np.full(4, 0.25),
        bounds=[(0, 1)] * 4,
        constraints={"type": "eq", "fun": lambda shares: shares.sum() - 1},
        tol=1e-10,
    ).x
    expected[expected < 0.02] = 0
    assert best_shares(-x.T @ y, x.T @ x) == pytest.approx(expected / expected.sum(), abs=1e-4)


@pytest.mark.parametrize("rows", [4, 30])
def test_a_sites_deviation_is_a_ridge_fit_of_its_residuals(rows):
    rng = np.random.default_rng(0)
    x, y, weights = rng.normal(size=(rows, 9)), rng.normal(size=rows), rng.normal(size=10)
    model = Linear(inputs=9, family=family_for("regression", False), classes=0, ridge=0)
    ridge = Ridge(alpha=3).fit(x, y - x @ weights[:-1] - weights[-1])
    expected = [*ridge.coef_, -ridge.coef_ @ x.mean(axis=0)]
    assert deviations(model, weights, Rows(x, y), [6])[0] == pytest.approx(expected)


@pytest.mark.long
def test_auto_blends_a_smooth_price_and_a_run_offers_all_for_it(run):
    frame, new = prices(seed=2), prices(200, seed=1).drop(columns="site")
    saved = run(as_file(frame), strategy="auto")
    trees = run(as_file(frame), {"model.name": "trees"}, strategy="mixed")
    assert saved.result["auto"]["settings"] == {"model.name": "blend"}
    assert saved.result["details"]["blend"]["smooth"] > 0.5
    assert saved.result["test"]["rmse"] < 0.8 * trees.result["test"]["rmse"]
    assert "size rises from" in saved.report().read_text("utf-8")

    odd = pd.DataFrame({"size": [1e9, -1e9, 1], "grade": ["a", "c", "new"]})
    with pytest.warns(UserWarning, match="new category"):
        predicted, exported = saved.predict(odd, "1"), saved.export("1").predict(odd)
    np.testing.assert_array_equal(predicted, exported)
    assert (abs(predicted) < 2 * frame["y"].max()).all()
    assert 1 < predicted[2] < 3  # between the known grades
    saved.join(new, "new")
    for model in saved, saved.personalise(new, "own", "new"):
        assert np.corrcoef(model.predict(new, "new"), new["y"])[0, 1] > 0.98


def test_a_linear_winner_clips_extreme_values_too(run):
    frame = regressions([[1, 2]] * 3, rows=30)
    saved, far = run(as_file(frame), strategy="auto"), pd.DataFrame({"x0": [1e9], "x1": [0]})
    assert 4 < saved.predict(far, "s00").item() < 12


def test_sites_with_opposite_patterns_get_their_own_weights(run):
    frame = prices(sites=4)
    frame["y"] = abs(frame["size"] - 1.1) * (-1) ** frame["site"] + frame.index % 7 / 100
    saved = run(as_file(frame), BLEND, {"data.test-sites": 0.25, "mixed.slopes": "none"})
    assert saved.result["test"]["r2"] > 0.8
    saved.join(twin := frame[frame["site"] == 1].drop(columns="site"), "twin")
    assert np.corrcoef(saved.predict(twin, "twin"), twin["y"])[0, 1] > 0.9


@pytest.mark.grid
@pytest.mark.parametrize("task", ["classes", "count", "survival"])
def test_other_tasks_find_what_only_a_missing_value_tells(run, task):
    rng, frame = np.random.default_rng(0), prices()
    lacking = rng.random(len(frame)) < 0.3
    frame["size"], rate = frame["size"].mask(lacking), np.where(lacking, 8, 1)
    outcomes, more = {
        "classes": ({"y": np.where(lacking, "far", rng.choice(["low", "high"], len(frame)))}, {}),
        "count": ({"y": rng.poisson(rate)}, {"task": "count"}),
        "survival": (
            {"y": frame.index % 9 > 0, "t": rng.exponential(1 / rate)},
            {"data.time": "t"},
        ),
    }[task]
    saved = run(as_file(frame.assign(**outcomes)), BLEND, more)
    rows = pd.DataFrame({"size": [np.nan, frame["size"].mean()], "grade": "a"})
    without, usual = saved.predict(rows, "1")
    if task == "classes":
        assert without == "far" != usual
    else:
        ratio = without / usual if task == "count" else np.exp(without - usual)
        assert 5 < ratio < 12


@pytest.mark.long
def test_a_blend_resumes_exactly(run):
    class Failing(EmbeddedGrid):
        left = 8

        def answer(self, sent):
            if not (left := self.left):
                raise KeyboardInterrupt
            self.left = left - 1
            return super().answer(sent)

    given = as_file(prices(300)) | BLEND | {"report": False}
    with pytest.raises(KeyboardInterrupt):
        fedkin.run(given, out="out", runtime=Failing(), quiet=True)
    resumed, whole = fedkin.run(given, out="out", resume=True, quiet=True), run(given)
    assert resumed.result["resumed_at"] > 4
    assert Stored(resumed.path).schema == Stored(whole.path).schema
    np.testing.assert_array_equal(weights_of(resumed), weights_of(whole))


@pytest.mark.parametrize(
    ("more", "why"),
    [
        ({"strategy": "gtv"}, "is for strategy=mixed"),
        ({"summaries": False}, "summaries=false forbids"),
        ({"privacy.sums": "secure"}, "Secure sums do not cover"),
    ],
)
def test_a_named_blend_is_refused_where_it_cannot_work(run, more, why):
    with pytest.raises(fedkin.FedkinError, match=why):
        run(as_file(prices(60)), BLEND | more)


@pytest.mark.parametrize("bounds", [{"age": (3, 9)}, {"ward": (-1, 1)}])
def test_a_node_refuses_bounds_that_could_single_out_a_row(bounds):
    job = Job(Settings.load({}), Schema(features=(AGE,), bounds=bounds), ("a",))
    with pytest.raises(RequestError, match="bounds of"):
        _check_job(job, False)

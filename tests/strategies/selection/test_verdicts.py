"""The verdicts: on each site, on the average, and on fits that have not converged."""

import re
import shutil
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import fedkin
from benchmarks.answer import verdicts
from data.formats.frames import from_columns
from data.schema.splits import Split
from fedkin.runtimes.embedded import EmbeddedGrid
from server_app.analyses import _Analysis
from server_app.report.verdict import headline
from strategies.linear.summaries import summarise
from strategies.selection.auto.candidates import Candidate, Selected
from strategies.selection.comparison import maths, shrinkage
from strategies.selection.comparison.server import Gains, on_all_rows
from strategies.shared.averaging.models import Models

from support import ROOT, as_file, edit, regressions

RIDGE = {"model.ridge": 0.001, "rounds": 10}
AGAINST = {"strategy": "fedavg", "baselines": "local"}


def with_uses(frame, uses=("train", "test", "train", "validation", "train")):
    frame = frame.assign(use=np.resize(uses, len(frame)))
    return frame, as_file(frame) | {"data.split-column": "use"}


def judged(*sites, null=3.0):
    """Each site is its rows' errors alone, and those together."""
    sums = []
    for a, b in sites:
        gains, distances = a**2 - b**2, (a - b) ** 2
        moments = gains @ gains, gains @ distances, distances @ distances
        sums.append((len(a), len(a), a @ a, b @ b, null * (a @ a), distances.sum(), *moments))
    found = maths.judge(maths.Paired(*np.array(sums, float).T), dispersed=True)
    return Gains(found.overall, dict(enumerate(found.sites)), found.average, found.margin)


def site(alone, together, rows, seed=0, scale=1.0):
    """Return errors under two models, which add these squared errors to a noise of 1."""
    noise, *own = np.random.default_rng(seed).normal(size=(3, rows))
    return scale * (noise + alone**0.5 * own[0]), scale * (noise + together**0.5 * own[1])


def collinear(gap):
    """The signal lies in the difference of two columns."""
    frame = regressions([[1, 1, 0]] * 6, rows=100, noise=0.3)
    return as_file(frame.assign(x1=frame["x0"] + gap * frame["x1"])) | {"model.ridge": 1e-6}


@pytest.mark.grid
@pytest.mark.parametrize("rows", [[1, 1], [1] * 12, [2, 40]])
def test_compare_copes_with_very_few_rows(rows):
    settings = as_file(regressions([[1, 2]] * len(rows), rows=rows)) | RIDGE
    words = fedkin.compare(settings, quiet=True).comparison["verdict"]
    assert not set(words) & {maths.HELPED, maths.HURT} or sum(rows) >= maths.FEWEST


@pytest.mark.parametrize("rows", [1, 60])
def test_one_site_gets_no_verdict(rows):
    sites = as_file(regressions([[1, 2]], rows=rows))
    saved = fedkin.compare(sites, RIDGE, ignore="x0" if rows == 1 else "", quiet=True)
    assert saved.result["comparison"] is None
    assert "only one site" in saved.summary()


def test_a_large_sites_interval_is_about_scipys_on_its_paired_errors(run):
    frame = regressions([[1, 2], [1.3, 2], [1, 1]], rows=[6000, 8000, 20], noise=1)
    frame, settings = with_uses(frame)
    shared, alone = run(settings, AGAINST), run(settings, strategy="local")
    for site, rows in frame[frame["use"] == "test"].groupby("site"):
        errors = [(one.predict(rows) - rows["y"]) ** 2 for one in (alone, shared)]
        said = shared.comparison.loc[site, "fedavg"]
        assert said["observed"] == pytest.approx(np.mean(errors[0] - errors[1]))
        if len(rows) > 1000:
            low, high = stats.ttest_rel(*errors).confidence_interval()
            assert [said["low"], said["high"]] == pytest.approx([low, high], abs=0.3 * (high - low))


def test_compare_scores_every_row_with_models_that_have_not_seen_it(run):
    frame = regressions([[1, 2, 3]] * 3, rows=40, noise=1)
    settings = as_file(frame) | {"data.standardize": False, "model.ridge": 0}
    saved = run(settings, strategy="auto", baselines="local,pooled")
    folds = np.concatenate(
        [Split().fold_numbers(x, from_columns({"y": range(40)}, ""), 4) for x in saved.sites]
    )
    x, y, gains = frame[["x0", "x1"]].assign(one=1).to_numpy(), frame["y"].to_numpy(), np.zeros(120)
    for fold, name in product(range(4), saved.sites):
        own = (frame["site"] == name).to_numpy()
        for sign, rows in (1, own & (folds != fold)), (-1, folds != fold):
            errors = np.square(x @ np.linalg.lstsq(x[rows], y[rows])[0] - y)
            gains += sign * errors * (own & (folds == fold))
    assert saved.result["comparison"]["strategy"] == "mixed"  # whose gains are those of the choice
    said = saved.comparison.xs("pooled", level="strategy")
    assert said["rows"].tolist() == [40] * 3
    np.testing.assert_allclose(said["observed"], gains.reshape(3, 40).mean(axis=1), atol=1e-6)


def test_a_favourite_that_does_worse_in_the_other_folds_is_not_judged():
    frame = regressions([[1, 2, 0], [-2, 1, 0]] * 3, rows=40, noise=0.3)
    federation, job = fedkin.connect(grid := EmbeddedGrid(), as_file(frame))
    of_all = summarise(whole := job.varied({"settings": {}, "all_rows": True}))
    summaries, chosen = (
        _Analysis(federation, job, "", of_all).outcome_on(grid),
        Candidate("pooled", {}),
    )
    plan = on_all_rows(federation, whole, summaries, Selected.of([chosen]), ["pooled", "ifca"])
    gains = _Analysis(federation, job, "", plan).outcome_on(grid).methods
    assert gains["pooled"] == gains["ifca"]


def test_a_split_by_time_is_judged_on_its_last_rows(run):
    frame = regressions([[1, 2]] * 3, rows=50).assign(day=[*range(50)] * 3)
    saved = run(as_file(frame), RIDGE, strategy="auto", baselines="local", order_by="day")
    assert set(saved.comparison["rows"]) == {10}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_many_small_sites_get_an_answer(seed):
    _, said, covered = verdicts.trial("80 sites of 13 rows", seed)
    assert said == maths.HELPED
    assert covered > 0.8


@pytest.mark.slow
def test_the_four_hospitals_headline_does_not_depend_on_the_seed(run, real_data):
    data = {"path": real_data / "heart_4_hospitals.csv", "site-column": "hospital"}
    data |= {"target": "num", "positive": ">0", "missing": "chol:0"}
    runs = [run({"data": data}, strategy="auto", baselines="local", seed=x) for x in range(3)]
    results = [x.result["comparison"] for x in runs]
    assert len({x["methods"][x["strategy"]]["average"]["verdict"] for x in results}) == 1


def test_each_verdict_is_given_where_it_is_the_truth(run):
    usual = np.ones(13)
    weights, training, tests = [usual, usual, usual, -usual], [8, 3000, 8, 100], [200, 3000, 1, 50]
    frame = regressions(weights, rows=np.add(training, tests), noise=30**-0.5)
    frame["y"] += np.where(
        frame["site"] == "s03", frame.filter(regex="^x").sum(axis=1) * 1.9 + 2, 0
    )
    frame["use"] = np.repeat(["train", "test"] * 4, np.column_stack([training, tests]).ravel())
    saved = run(as_file(frame), {"data.split-column": "use"}, strategy="fedavg", baselines="local")
    assert saved.comparison["verdict"].tolist() == [
        maths.HELPED,
        maths.SAME,
        maths.UNKNOWN,
        maths.HURT,
    ]
    assert "It clearly helped 's00'. It clearly hurt 's03'." in saved.summary()


def test_the_posterior_is_that_of_numerical_integration():
    observed, errors, sizes = np.array([1.0, 0.2, -0.5]), np.array([0.3, 1, 3]), np.full(3, 9.0)
    found = shrinkage.posterior(observed, errors, sizes, np.ones((1, 3)))
    rng, draws = np.random.default_rng(0), 400_000
    spread = abs(rng.standard_cauchy(draws))
    true = rng.normal(size=draws) + spread * rng.standard_t(4, (3, draws))
    weights = stats.norm.pdf(observed[:, None], true, errors[:, None]).prod(axis=0) * (
        spread > 0.08
    )
    means = np.average(true, axis=1, weights=weights)
    np.testing.assert_allclose(found.chances @ shrinkage.VALUES, means, atol=0.03)
    variance = np.average((true.sum(axis=0) - means.sum()) ** 2, weights=weights)
    assert found.variances[0] == pytest.approx(variance, rel=0.1)


def test_a_small_site_borrows_from_the_others():
    small = site(0.5, 0, 12, seed=100)
    assert judged(small, site(0.5, 0, 12, seed=101)).sites[0].verdict == maths.UNKNOWN
    assert judged(small, *(site(0.5, 0, 40, x) for x in range(60))).sites[0].verdict == maths.HELPED


def test_a_site_that_is_far_worse_off_is_hurt_whatever_the_others_gain():
    gains = judged(site(0, 20, 15), *(site(0.5, 0, 40, seed) for seed in range(60)))
    assert gains.sites[0].verdict == maths.HURT


def test_the_margin_is_a_share_of_what_a_model_explains():
    sites = [site(0.01, 0, 200_000, seed) for seed in range(3)]
    assert judged(*sites, null=3).average.verdict == maths.SAME
    weak = judged(*sites, null=1.015)  # as in survival, the model explains 2.5% in all
    assert (weak.average.verdict, weak.margin) == (maths.HELPED, pytest.approx(0.00125, rel=0.1))


@pytest.mark.parametrize("case", ["skewed noise", "rare events"])
@pytest.mark.slow
def test_where_sharing_cannot_help_the_headline_does_not_say_so(case):
    assert not any(verdicts.futile(case, 20, 100, seed)[0] for seed in range(4))


def test_the_same_model_twice_makes_no_difference(run):
    settings = as_file(regressions([[1, 2, 3]] * 6, rows=200, noise=0)) | {"model.ridge": 0}
    saved = run(settings, {"gtv.alpha": 0}, strategy="gtv", baselines="local,fedavg")
    assert set(saved.comparison["verdict"]) == {maths.SAME}
    assert "Learning together made no real difference." in saved.summary()


def test_the_site_with_the_largest_loss_does_not_rule_the_headline():
    gains = judged(site(0.3, 0, 400, 9, scale=30), *(site(0, 0.5, 400, seed) for seed in range(4)))
    assert gains.overall.gain > 0
    assert headline(gains).startswith("Sites did better alone on average, but learning together")


def test_a_tiny_site_that_is_far_off_alone_counts_as_one_site():
    found = judged(*(site(0.35, 0.02, 100, seed) for seed in range(10)), site(40, 0.02, 3, 10))
    shares = [x.shares[1] for x in found.sites.values()]
    assert found.headline.verdict == "helped"
    assert found.headline.shares[1] == pytest.approx(np.mean(shares), abs=0.03)


@pytest.mark.parametrize("column", ["y", "x0"])
def test_one_wild_test_row_does_not_decide_the_verdict(run, column):
    frame = regressions([[0.3] * 11] * 10, rows=60, noise=1)
    frame.loc[1, column] = 4321.5
    saved = run(with_uses(frame)[1], strategy="auto", baselines="local")
    comparison = saved.result["comparison"]
    assert comparison["folds"] == 4
    assert comparison["methods"][comparison["strategy"]]["average"]["verdict"] == "helped"


@pytest.mark.long
@pytest.mark.parametrize("sums", ["plain", "secure"])
def test_survival_without_anybody_to_compare_has_too_few_rows(run, sums):
    frame = regressions([[1, 2, 0]] * 30, rows=1 if sums == "secure" else 4)
    frame = frame.assign(t=frame["y"].rank(), y=1)
    settings = as_file(frame) | {"data.time": "t", "privacy.sums": sums, "model.name": "linear"}
    saved = run(settings, strategy="auto", baselines="local", test=0)
    assert set(saved.comparison["verdict"]) == {"too few rows to tell"}
    assert "too few rows to tell whether" in saved.summary()
    assert saved.report().exists()


def test_with_hardly_any_rows_the_headline_claims_nothing():
    gains = judged(*(site(5, 0, 4, seed) for seed in range(4)))
    assert gains.average.low is None
    assert headline(gains).startswith("There are too few rows")


@pytest.mark.long
@pytest.mark.parametrize("rows", [1, 3, 50])
def test_models_that_are_equally_good_seldom_get_a_verdict(rows):
    runs = ([site(0.3, 0.3, rows, 40 * run + x) for x in range(40)] for run in range(60))
    # At the nominal 5%, more would have a chance of 1%.
    assert sum(judged(*x).average.verdict in (maths.HELPED, maths.HURT) for x in runs) <= 7


@given(
    st.lists(
        st.tuples(st.floats(0, 50), st.floats(0, 50), st.sampled_from([1, 12, 300])),
        min_size=2,
        max_size=8,
    ),
    st.floats(1e-6, 1e6),
)
def test_every_verdict_agrees_with_its_interval(sites, scale):
    gains = judged(*(site(*one, seed, scale) for seed, one in enumerate(sites)))
    for gain in gains.average, gains.overall, *gains.sites.values():
        low, share, high = gain.shares
        assert np.isfinite(share)
        if low is not None:
            assert low - 1e-9 <= share <= high + 1e-9 <= 1 + 2e-9
            assert (gain.verdict == maths.UNKNOWN) == (
                low <= 0 <= high and gain.verdict != maths.SAME
            )


@pytest.mark.long
def test_the_summary_says_which_sizes_of_site_gain(run):
    frame = regressions([np.ones(9)] * 12, rows=[14] * 8 + [300] * 4, noise=1)
    saved = run(as_file(frame), {"model.name": "linear"}, strategy="auto", baselines="local")
    assert re.search(r"At the 8 sites with under 300 rows it is \d\d\.\d% lower", saved.summary())


def test_a_run_of_the_first_release_gets_the_same_kind_of_average():
    saved = fedkin.load(shutil.copytree(ROOT / "tests/releases/0.1.0/compare", "old"))
    assert "On average, a site's" in saved.summary()
    assert "not converge" not in saved.summary()
    assert "On average, a site" in saved.report(again=True).read_text("utf-8")


@pytest.mark.grid
@pytest.mark.parametrize("more", [{}, {"train.batch": 8}, {"participation": 0.5}])
@pytest.mark.parametrize("strategy", ["fedavg", "finetune", "ifca", "oneshot", "sattler"])
def test_an_ordinary_fit_converges(run, strategy, more):
    settings = as_file(regressions([[1, 2, 0], [2, -1, 1]] * 4, rows=40, noise=1))
    saved = run(settings, more, strategy=strategy)
    assert saved.result["converged"]
    assert "not converge" not in saved.summary()


@pytest.mark.parametrize("more", [{}, {"train.batch": 8}, {"participation": 0.5}])
def test_the_four_hospitals_converge(run, real_data, more):
    data = {"path": real_data / "heart_4_hospitals.csv", "site-column": "hospital"}
    data |= {"target": "num", "positive": ">0", "missing": "chol:0"}
    assert run({"data": data}, more, strategy="fedavg").result["converged"]


@pytest.mark.parametrize("more", [{}, {"train.batch": 8}, {"participation": 0.5}])
def test_a_creep_along_a_flat_direction_is_not_convergence(run, more):
    saved = run(collinear(0.02), more, strategy="fedavg")
    assert not saved.result["converged"]
    assert "fedavg did not converge" in saved.summary()


def test_a_warm_start_converges_in_a_few_rounds_even_on_a_flat_direction(run, monkeypatch):
    settings = collinear(0.02) | {"data.standardize": False, "data.test": 0}
    frame = pd.read_csv(settings["data.path"])
    best = np.linalg.lstsq(frame[["x0", "x1"]].assign(one=1), frame["y"])[0]
    monkeypatch.setattr(Models, "single", lambda job: Models.copies(0.98 * best, np.zeros(6, int)))
    assert run(settings, strategy="fedavg", rounds=10).result["converged"]


@pytest.mark.parametrize("rounds", [1, 2])
def test_a_fit_that_has_not_converged_gets_no_verdict(run, rounds):
    settings = as_file(regressions([[1, 2], [-2, 1]], rows=200))
    saved = run(settings, AGAINST, rounds=rounds)
    said = saved.result["comparison"]["methods"]["fedavg"]
    words = {x["verdict"] for x in (said["overall"], said["average"], *said["sites"].values())}
    assert words == {maths.UNCONVERGED}
    for text in (saved.summary(), saved.report().read_text("utf-8")):
        assert "There is no verdict" in text
        assert "did not converge, so there is no verdict" in text
        assert "Raise `rounds`" in text


@pytest.mark.parametrize("strategy", ["local", "fedavg", "gtv"])
def test_a_network_converges_once_it_has_levelled_off(run, strategy):
    settings = as_file(regressions([[1, 2, 0]] * 3, rows=60)) | {"model.name": "mlp"}
    settings |= {"model.hidden": 16, "gtv.alpha": 0.1, "strategy": strategy}
    others = {}, {"rounds": 2}, {"train.lr": 1e-4}
    assert [run(settings, x).result["converged"] for x in others] == [True, False, False]


def test_no_method_gets_a_verdict_unless_local_has_converged(run, monkeypatch):
    monkeypatch.setattr("strategies.baselines.server.levelled_alone", lambda *_: False)
    settings = as_file(regressions([[1, 2, 0]] * 3, rows=60)) | {"model.name": "mlp"}
    saved = run(settings, {"model.hidden": 16}, strategy="fedavg", baselines="local,finetune")
    assert saved.result["converged"]
    assert set(saved.comparison["verdict"]) == {maths.UNCONVERGED}
    assert "local did not converge, so there is no verdict on any method" in saved.summary()


def test_a_users_strategy_needs_to_converge_too(run):
    mine = Path(shutil.copy(ROOT / "plugins/median.py", "mine.py")).absolute()
    edit(mine, "state.round, state.converged", "state.round, False")
    settings = as_file(regressions([[1, 2], [-2, 1]], rows=200))
    saved = run(settings, strategy=f"{mine}:Median", baselines="local,fedavg")
    words = saved.comparison["verdict"].groupby("strategy").agg(set)
    assert words.to_dict() == {"median": {maths.UNCONVERGED}, "fedavg": {maths.HURT}}

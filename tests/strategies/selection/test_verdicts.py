"""The verdicts: on each site, on the average, and on fits that have not converged."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import fedkin
from benchmarks.answer import verdicts
from data.schema.moments import Moments
from server_app.report.formatting import gain_cells
from server_app.report.verdict import headline
from strategies.selection.comparison import maths
from strategies.selection.comparison.server import Gains
from strategies.shared.averaging.models import Models

from support import ROOT, as_file, edit, regressions

RIDGE = {"model.ridge": 0.001, "rounds": 10}
AGAINST = {"strategy": "fedavg", "baselines": "local"}


def with_uses(frame, uses=("train", "test", "train", "validation", "train")):
    frame = frame.assign(use=np.resize(uses, len(frame)))
    return frame, as_file(frame) | {"data.split-column": "use"}


def judged(*sites):
    """Each site is its rows' losses alone, and those together."""
    moments = np.array([[Moments.of(x) for x in (a - b, a, b)] for a, b in sites])
    gains, alone = moments[:, 0], moments[:, 1, 1]
    plain = [maths.of_site(int(n), *x, a, False) for (n, *x), a in zip(gains, alone, strict=True)]
    p = np.array([[maths.p_value(a - b, 0), maths.p_value(b - a, 0)] for a, b in sites])
    each = maths.holm_corrected(plain, p)
    average = maths.average(each, gains[:, 2], moments[:, 1:, 2])
    return Gains(maths.overall(gains, alone), dict(enumerate(each)), average)


def site(gain, rows, loss=1.0, seed=0):
    """Return losses whose means differ by exactly this share."""
    a, b = np.random.default_rng(seed).uniform(0.5, 1.5, (2, rows))
    return loss * a / a.mean(), loss * (1 - gain) * b / b.mean()


def collinear(gap):
    """The signal lies in the difference of two columns."""
    frame = regressions([[1, 1, 0]] * 6, rows=100, noise=0.3)
    return as_file(frame.assign(x1=frame["x0"] + gap * frame["x1"])) | {"model.ridge": 1e-6}


@pytest.mark.parametrize("rows", [[1, 1], [1] * 12, [2, 40]])
def test_compare_copes_with_very_few_rows(rows):
    settings = as_file(regressions([[1, 2]] * len(rows), rows=rows)) | RIDGE
    words = fedkin.compare(settings, quiet=True).comparison["verdict"]
    assert set(words) <= {maths.UNKNOWN, maths.UNCONVERGED}


@pytest.mark.parametrize("rows", [1, 60])
def test_one_site_gets_no_verdict(rows):
    sites = as_file(regressions([[1, 2]], rows=rows))
    saved = fedkin.compare(sites, RIDGE, ignore="x0" if rows == 1 else "", quiet=True)
    assert saved.result["comparison"] is None
    assert "only one site" in saved.summary()


def test_a_sites_interval_is_scipys_on_its_paired_errors(run):
    frame, settings = with_uses(regressions([[1, 2], [1.3, 2], [1, 1]], rows=[60, 80, 20], noise=1))
    shared, alone = (
        run(settings, strategy="fedavg", baselines="local"),
        run(settings, strategy="local"),
    )
    for site, rows in frame[frame["use"] == "test"].groupby("site"):
        errors = [(one.predict(rows) - rows["y"]) ** 2 for one in (alone, shared)]
        said = shared.comparison.loc[site, "fedavg"]
        assert (said["alone"], said["gain"]) == pytest.approx(
            (errors[0].mean(), np.mean(errors[0] - errors[1]))
        )
        expected = (
            stats.ttest_rel(*errors).confidence_interval() if len(rows) >= 10 else [np.nan] * 2
        )
        assert [said["low"], said["high"]] == pytest.approx(list(expected), nan_ok=True)


def test_each_verdict_is_given_where_it_is_the_truth(run):
    usual = np.ones(13)
    weights, training, tests = [usual, usual, usual, -usual], [8, 3000, 8, 100], [200, 3000, 4, 50]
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
    assert "Learning together helped 's00'. It hurt 's03'." in saved.summary()


def test_the_overall_interval_is_welchs_for_two_sites():
    rng = np.random.default_rng(0)
    first, second = rng.normal(1, 1, 8), rng.normal(0, 3, 20)
    said = maths.overall(np.array([Moments.of(first), Moments.of(second)]), np.ones(2))
    welch = stats.ttest_ind(first, -second, equal_var=False).confidence_interval()
    assert (2 * said.low, 2 * said.high) == pytest.approx(welch)


def test_rows_of_one_class_tell_nothing():
    assert maths.of_site(30, 0.1, 0.01, 0.2, one_class=False).verdict == maths.HELPED
    assert maths.of_site(30, 0.1, 0.01, 0.2, one_class=True).verdict == maths.UNKNOWN


def test_holms_steps_leave_the_intervals_as_they_are():
    plain = [maths.of_site(30, 0.1, 0.01, 0.2, False)] * 4 + [maths.of_site(3, 0.1, 0, 0.2, False)]
    two_sided = np.array([0.012, 0.03, 0.016, 0.04, 1])
    each = maths.holm_corrected(plain, np.column_stack([two_sided / 2, np.ones(5)]))
    assert [x.verdict == maths.HELPED for x in each] == [True, False, True, False, False]
    assert [(x.low, x.high) for x in each] == [(x.low, x.high) for x in plain]


def test_small_gains_prove_nothing_where_an_unseen_row_could_undo_them():
    gains = np.random.default_rng(0).normal(0.01, 0.001, 200)
    assert maths.p_value(gains, worst=0.1) < 1e-6
    assert maths.p_value(gains, worst=2) > 0.05


@pytest.mark.parametrize("case", ["skewed noise", "rare events"])
@pytest.mark.slow
def test_where_sharing_cannot_help_no_site_is_called_helped(case):
    runs = np.array([verdicts.futile(case, 20, 100, seed) for seed in range(4)])
    by_verdict, by_interval = runs.mean(axis=0)
    assert by_verdict == 0
    assert by_interval >= 0.25


def test_the_same_model_twice_makes_no_difference(run):
    settings = as_file(regressions([[1, 2, 3]] * 6, rows=200, noise=0)) | {"model.ridge": 0}
    saved = run(settings, {"gtv.alpha": 0}, strategy="gtv", baselines="local,fedavg")
    assert set(saved.comparison["verdict"]) == {maths.SAME}
    assert "no real difference at any site" in saved.summary()


@pytest.mark.parametrize("rows", [3, 12, 400])
def test_the_site_with_the_largest_loss_does_not_rule_the_headline(rows):
    shares, losses = [-0.13, -0.07, -1.09, -1.08, 0.03], [1, 1, 1, 1, 50]
    gains = judged(*(site(x, rows, loss) for x, loss in zip(shares, losses, strict=True)))
    assert gains.overall.shares[1] == pytest.approx(-0.016, abs=0.001)
    assert gains.average.ratio == pytest.approx(1.385, abs=0.001 if rows >= 10 else 0.1)
    assert (headline(gains) == "On average, sites did better alone.") == (rows >= 10)


def test_no_bound_takes_away_more_than_all_of_a_loss():
    gains = judged(*[(np.r_[100.0, np.ones(9)], np.ones(10))] * 2)
    assert gains.sites[0].high > 2 * gains.sites[0].alone
    assert gain_cells(gains.sites[0])[1].endswith("to +100%")
    assert gains.average.shares[2] < 1


def test_without_any_interval_the_headline_claims_nothing():
    gains = judged(*(site(0.5, 4, seed=seed) for seed in range(50)))
    assert (gains.average.ratio, gains.average.low) == (pytest.approx(0.5), None)
    assert headline(gains).startswith("There are too few test rows")


@pytest.mark.parametrize("rows", [1, 200])
@pytest.mark.parametrize("losses", [(0, 0.01), (1e-12, 0.01), (0.01, 0), (0, 0)])
def test_a_loss_near_0_does_not_rule_the_average(rows, losses):
    odd = tuple(np.full(rows, float(loss)) for loss in losses)
    average = judged(odd, *(site(0.3, 100, seed=seed) for seed in range(19))).average
    assert average.ratio == pytest.approx(0.7, rel=0.15)
    assert average.verdict == maths.HELPED


@pytest.mark.parametrize("rows", [1, 3, 10, 50])
def test_a_heavier_tail_with_the_same_mean_is_no_difference(rows):
    rng = np.random.default_rng(0)

    def verdict():
        sizes = [10] + [rows] * 60
        sites = [(rng.chisquare(1, n), rng.uniform(0.5, 1.5, n)) for n in sizes]
        return judged(*sites).average.verdict

    assert sum(verdict() in (maths.HELPED, maths.HURT) for _ in range(20)) <= 2


@given(
    st.lists(
        st.tuples(st.floats(-5, 0.99), st.sampled_from([1, 4, 12, 300]), st.floats(1e-3, 1e3)),
        min_size=2,
        max_size=8,
    )
)
def test_the_headline_agrees_with_its_table(sites):
    gains = judged(*(site(*one, seed=seed) for seed, one in enumerate(sites)))
    shares, said = np.array([x.shares[1] for x in gains.sites.values()]), headline(gains)
    assert shares.min() - 1e-9 <= gains.average.shares[1] <= shares.max() + 1e-9
    for way, sign, other in (("together", 1, maths.HURT), ("alone", -1, maths.HELPED)):
        if f"On average, sites did better {way}" in said:
            assert np.sign(shares).sum() * sign > 0
            assert gains.average.shares[1] * sign > 0
            assert other in said or not gains.sites_with(other)


def test_a_run_of_the_first_release_gets_the_same_kind_of_average():
    saved = fedkin.load(shutil.copytree(ROOT / "tests/releases/0.1.0/compare", "old"))
    assert "On average, a site's" in saved.summary()
    assert "not converge" not in saved.summary()
    assert "On average, a site" in saved.report(again=True).read_text("utf-8")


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

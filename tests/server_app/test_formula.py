"""`data.formula` against the same formula in statsmodels."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st

import fedkin
from base.errors import FedkinError
from server_app.formula.parsing import parse_formula

from effects import assert_equal, common, rows_of
from support import as_file


@pytest.fixture
def rows():
    rows, rng = rows_of("gaussian", repeated=False), np.random.default_rng(0)
    rows = rows.assign(crp=rng.lognormal(size=len(rows)), sex=rng.choice([*"fm"], len(rows)))
    return rows.assign(grade=rng.choice([1, 2, 10], len(rows)), y=rows["y"] + 9)


def in_patsy(term):
    """Write one of our terms as patsy does."""
    term = re.sub(r"(grade|site)=", r"C(\1)=", term)
    return re.sub(r"=(\w+)", r"[T.\1]", term).replace("(intercept)", "Intercept")


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ treated * sex + np.log(crp)",
        "y ~ ward * sex * dose",
        "y ~ (treated + dose + ward) ** 2",
        "np.log(y) ~ C(grade) + I(dose ** 2) + np.sqrt(crp):treated",
        "y ~ treated + C(site) + C(site):treated",
    ],
)
def test_effects_and_predictions_are_statsmodels(run, rows, formula):
    saved = run(
        as_file(rows), strategy="pooled", formula=formula.replace("C(site)", "site"), test=0
    )
    fit, ours = smf.ols(formula, rows).fit(), common(saved)
    theirs = {frozenset(name.split(":")): name for name in fit.params.index}
    names = {x: theirs.pop(frozenset(in_patsy(x).split(":"))) for x in ours.index}
    assert not theirs
    assert_equal(ours, fit, names)
    np.testing.assert_allclose(saved.predict(rows), fit.fittedvalues, rtol=1e-8)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("ward / dose", "ward / dose"),
        ("poly(crp, 2) + scale(dose)", "crp + I(crp**2) + dose"),
        (
            "I(dose > 900 & sex == 'm') + min(crp, 2)",
            "I((dose > 900) & (sex == 'm')) + crp.clip(0, 2)",
        ),
        ("C(ward, ref='c') * center(dose)", "ward * dose"),
    ],
)
def test_other_spellings_span_the_same_model(run, rows, ours, theirs):
    saved = run(as_file(rows), strategy="study", formula=f"y ~ {ours}")
    assert common(saved)["low"].notna().all()
    fit = smf.ols(f"y ~ C(site) + {theirs}", rows).fit()
    np.testing.assert_allclose(saved.predict(rows), fit.fittedvalues, rtol=1e-8)


def test_a_spline_is_patsys_at_the_knots_that_the_sites_agree_on(run, rows):
    saved = run(as_file(rows), strategy="study", formula="y ~ treated + cr(crp, df=4)")
    curve = saved.tables["splines"]
    first, *inner, last = knots = curve.query("is_knot")["x"].tolist()
    np.testing.assert_allclose(knots, rows["crp"].quantile([0.05, 0.35, 0.65, 0.95]), rtol=1e-3)
    spline = (
        f"cr(crp, knots={inner}, lower_bound={first}, upper_bound={last}, constraints='center')"
    )
    fit = smf.ols(f"y ~ C(site) + treated + {spline}", rows).fit()
    assert_equal(common(saved), fit, {"treated": "treated"})
    new = rows.assign(crp=3 * rows["crp"])  # also far beyond the last knot
    np.testing.assert_allclose(saved.predict(new), fit.predict(new), rtol=1e-8)
    joint = fit.wald_test_terms(scalar=True).table["pvalue"].iloc[-1]
    assert saved.tables["tests"]["p_value"].iloc[-1] == pytest.approx(joint, rel=1e-6)
    along = fit.predict(rows.iloc[[0] * len(curve)].assign(crp=curve["x"].to_numpy())).to_numpy()
    reference = along[curve["x"] == curve["reference"]]
    np.testing.assert_allclose(curve["estimate"], along - reference, atol=1e-8)
    assert "spline cr(crp)" in saved.figures()


@pytest.mark.grid
@pytest.mark.parametrize("strategy", ["fedavg", "ifca", "gtv", "local", "mixed", "auto"])
def test_every_strategy_learns_a_formulas_terms_and_predicts_from_raw_rows(run, rows, strategy):
    rows["y"] = rows["treated"] * np.log(rows["crp"]) + np.sin(rows["dose"] / 40)
    formula = "y ~ treated:log(crp) + ns(dose, df=5)"
    saved = run(as_file(rows), strategy=strategy, formula=formula)
    assert np.corrcoef(saved.predict(rows), rows["y"])[0, 1] > 0.97
    assert np.isfinite(saved.predict(rows.assign(crp=np.nan, dose=np.nan)[:3])).all()


def test_an_export_names_no_other_site_and_no_rare_level(run, rows):
    rows["site"] = rows["site"].map(dict(enumerate(["basel", "bern", "chur", "sion", "thun"])))
    rows.loc[rows.index[-3:], "ward"] = "secret"
    saved = run(as_file(rows), strategy="fedavg", formula="y ~ dose:ward + dose:site + site")
    exported, own = saved.export("basel"), rows.query("site == 'basel'")
    assert not re.search("secret|bern", (exported.path / "model.json").read_text())
    np.testing.assert_allclose(exported.predict(own), saved.predict(own))


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        ("y ~ dose + __import__('os').system('touch hacked')", "data.formula cannot be used"),
        ("y ~ {open('hacked', 'w')}", "is not something that fedkin can"),
        ("y ~ dosee", "no column 'dosee'.*Did you mean 'dose'.*data.formula"),
        ("y ~ dose + (1 | site)", "fedkin run strategy=mixed"),
        ("y ~ ward:sex", "with no main effect"),
        ("y ~ missing(dose)", "cannot be a term"),
        ("y == 0 ~ dose", "data.positive"),
        ("y ~ dose - 1", "always has its intercept"),
        ("y ~ .", "in place of the dot"),
        ("dose + treated", "one outcome must stand before"),
        ("y ~ 1", "needs a column after"),
        ("y ~ body weight", "between backticks"),
        (
            "y ~ log(treated)",
            r"Site '0'.*line \d+.*gives log\(treated\) no finite value.*data.where",
        ),
        ("y ~ cr(treated, df=4)", "too few distinct values"),
        ("y ~ cr(dose, df=40)", "3 to 12 knots"),
        ("y ~ cr(ward, df=3)", "is not a number|is a category"),
        ("y ~ log(ward)", "'.' is not a number"),
        ("crp ~ dose", "data.formula and data.target disagree"),
    ],
)
def test_a_formula_that_cannot_be_used_says_why(run, rows, formula, cause):
    with pytest.raises(FedkinError, match=cause):
        run(as_file(rows), strategy="study", formula=formula)
    assert not Path("hacked").exists()


def test_the_site_is_no_term_of_a_secure_sum(run, rows):
    with pytest.raises(FedkinError, match="site cannot be a term"):
        run(as_file(rows), {"privacy.sums": "secure"}, strategy="pooled", formula="y ~ dose + site")


def test_a_node_refuses_an_input_that_few_people_have(run, rows):
    settings = {"federation.min-rows": 5, "strategy": "fedavg", "data.test": 0}
    with pytest.raises(FedkinError, match=r"Site '0'.*fewer than 5 people.*privacy.sums=secure"):
        run(
            as_file(rows),
            settings,
            formula=f"y ~ I(crp == {rows['crp'].round(15)[0]} | dose > 1010)",
        )


def test_a_run_on_a_formula_resumes_and_keeps_no_text_to_evaluate(run, rows):
    settings = as_file(rows) | {"formula": "y ~ log(crp) * C(grade)", "out": "run"}
    first = fedkin.study(settings, quiet=True)
    assert fedkin.study(settings, quiet=True, resume=True).result == first.result
    factor = json.loads((first.path / "model.json").read_text())["schema"]["features"][0][
        "factors"
    ][0]
    assert factor["expression"]["operation"] == "log"


@given(
    st.lists(
        st.sampled_from([*"yx~+*:()`'-^,=1.|{}", " ", "log(", "cr(", "df=", "C("]), max_size=12
    )
)
def test_any_text_is_a_formula_or_a_clear_error(parts):
    try:
        assert "data.target" in parse_formula("y ~ " + "".join(parts)).settings
    except FedkinError as error:
        message = str(error)
        assert message.startswith("data.formula cannot be used")

"""An export's equation.txt, worked out from its text alone, gives the predictions."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from scipy.interpolate import CubicSpline
from scipy.special import expit, softmax

from support import as_file

QUOTED, NUMBER = r'"(?:[^"\\]|\\.)*"', r"-?\d[\d.]*(?:e[-+]\d+)?"


@pytest.fixture
def frame():
    rng, n = np.random.default_rng(0), 400
    age, sex = rng.normal(60, 10, n).round(), rng.choice(["f", "m", 'x "y"'], n)
    day = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(900, size=n), "D")
    y = 30 + age / 5 + 6 * ((age > 62) & (sex == "m")) + rng.normal(size=n)
    columns = {"age": age, "sex": sex, "day": day, "y": y, "t": rng.uniform(1, 5, n)}
    frame = pd.DataFrame(columns | {"site": np.repeat([*"abcd"], n // 4)})
    frame.loc[::17, "age"], frame.loc[::19, "sex"] = np.nan, None
    return frame


def scores_of(text, frame):
    """Do as the text says, and return each score by its name."""
    cells = dict(frame.assign(day=(frame["day"] - pd.Timestamp(0)).dt.days))
    for name, mean in re.findall(rf"({QUOTED}) is a .* missing, use ({NUMBER})\.", text):
        cells[json.loads(name)] = cells[json.loads(name)].fillna(float(mean))
    for name, *numbers in re.findall(
        rf"limit ({QUOTED})" + rf" [a-z ]+ ({NUMBER}),?" * 5 + r"\.\n", text
    ):
        low, high, centre, divisor, shift = map(float, numbers)
        cells[json.loads(name)] = (
            cells[json.loads(name)].clip(low, high) - centre
        ) / divisor + shift
    for name, low, high in re.findall(
        rf"First limit ({QUOTED}) .* ({NUMBER}) and ({NUMBER})\.", text
    ):
        cells[json.loads(name)] = cells[json.loads(name)].clip(float(low), float(high))

    def number(name, text):
        return (
            (pd.Timestamp(text) - pd.Timestamp(0)) / pd.Timedelta("1D")
            if name == "day"
            else float(text)
        )

    def value(name):
        if name in cells:
            return cells[name]
        if " and " in name or ":log" in name:
            return np.prod([*map(value, re.split(r" and |:(?=log)", name))], axis=0)
        if found := re.fullmatch(r"(\w+) ([>≤]) (.*)", name):
            return (cells[found[1]] > number(found[1], found[3])) == (found[2] == ">")
        if found := re.fullmatch(r"(\w+) (rises|falls) from (.*) to (.*)", name):
            ends = sorted(number(found[1], x) for x in found.groups()[2:])
            return np.interp(cells[found[1]], ends, [0, 1] if found[2] == "rises" else [1, 0])
        if found := re.fullmatch(r"(\w+) is (not )?missing", name):
            return frame[found[1]].isna() != bool(found[2])
        if found := re.fullmatch(r"(\w+)(=| is not | is )(.*)", name):
            return (cells[found[1]] == found[3]) != ("not" in found[2])
        if name == "log(t)":
            return np.log(cells["t"])
        knots = np.array(json.loads(re.search(r"others of (\[.*\])", text)[1]))
        heights = np.isclose(knots, float(name.rpartition("=")[2]), rtol=1e-3)
        spline, x = CubicSpline(knots, heights, bc_type="natural"), cells["age"].to_numpy()
        inside = x.clip(knots[0], knots[-1])
        return spline(inside) + (x - inside) * spline(inside, 1)

    scores = {}
    for name, first, rest in re.findall(rf"^(score.*) = ({NUMBER})((?:\n  .*)*)", text, re.M):
        terms = re.findall(rf"([-+]) ({NUMBER}) \* ({QUOTED})", rest)
        scores[name] = float(first) + sum(float(a + b) * value(json.loads(x)) for a, b, x in terms)
    return scores


def exported(run, frame, settings):
    features = {} if "data.formula" in settings else {"data.features": "age,sex,day"}
    saved = run(as_file(frame), {"strategy": "mixed"}, features, settings)
    text = (saved.export("b").path / "equation.txt").read_text("utf-8")
    return saved, text, scores_of(text, frame)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({}, '"y" = score'),
        ({"data.transform": "log"}, 'log("y") = score'),
        ({"model.name": "trees"}, " and sex is "),
        ({"data.formula": "y ~ cr(age, df=3) + sex * log(t)"}, "natural cubic spline"),
        ({"data.time": "t", "data.positive": ">43"}, "baseline = exp(score)"),
    ],
)
def test_the_score_is_the_prediction(run, frame, settings, words):
    saved, text, scores = exported(run, frame, settings)
    assert words in text
    np.testing.assert_allclose(scores["score"], saved.predict(frame, "b"), atol=1e-6)


@pytest.mark.long
@pytest.mark.filterwarnings("ignore:.*lie")
def test_a_blend_has_ramps_and_limits_extreme_values(run, frame):
    frame["y"] += (frame["age"].fillna(90) - 60) ** 2 / 20
    saved, text, _ = exported(run, frame, {"model.name": "blend"})
    frame.loc[1, "age"] = 600
    assert ("rises from" in text, 'First limit "age"' in text) == (True, True)
    np.testing.assert_allclose(
        scores_of(text, frame)["score"], saved.predict(frame, "b"), atol=1e-5
    )


@pytest.mark.filterwarnings("ignore:.*If it has another unit")
def test_a_site_in_other_units_is_rescaled_first(run, frame):
    frame.loc[frame["site"] == "b", ["age", "y"]] *= 1000
    saved, text, scores = exported(run, frame, {"strategy": "fedavg", "rounds": 3})
    assert 'first limit "age"' in text
    np.testing.assert_allclose(scores["score"], saved.predict(frame, "b"), rtol=1e-7)


def test_counts_grow_with_the_exposure(run, frame):
    frame["y"] = (frame["y"] * frame["t"]).round()
    saved, text, scores = exported(run, frame, {"data.exposure": "t"})
    assert 'The expected count of "y" = "t" * exp(score)' in text
    np.testing.assert_allclose(frame["t"] * np.exp(scores["score"]), saved.predict(frame, "b"))


def test_two_classes_have_one_score(run, frame):
    saved, text, scores = exported(run, frame, {"data.positive": ">43"})
    assert '"y" is "positive" (">43") = 1 / (1 + exp(-score))' in text
    chances = saved.probabilities(frame, "b")["positive"]
    np.testing.assert_allclose(expit(scores["score"]), chances, atol=1e-7)


def test_more_classes_have_a_score_each(run, frame):
    frame["y"] = pd.qcut(frame["y"], 3, ["low", "mid", "high"])
    saved, _, scores = exported(run, frame, {})
    chances = saved.probabilities(frame, "b")
    ours = softmax([scores[f'score of "{label}"'] for label in chances], axis=0)
    np.testing.assert_allclose(ours.T, chances, atol=1e-7)


def test_a_network_has_no_equation(run, frame):
    saved = run(as_file(frame), strategy="fedavg", model={"name": "mlp", "hidden": 2}, rounds=1)
    assert not (saved.export("b").path / "equation.txt").exists()

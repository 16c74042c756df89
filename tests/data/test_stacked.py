"""Small sites are surveyed and encoded together. Each must get just what it would get alone."""

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from base.errors import FedkinError
from data.schema.moments import Moments
from data.tables import stacked
from data.tables.cells import TEXT, _number, parse_numbers
from fedkin.checks.case import outcome, weights_of

from support import as_file, as_folder, regressions


@given(st.lists(st.integers(0, 300), min_size=1, max_size=6))
def test_each_sites_moments_are_rounded_as_its_own(sizes):
    rng, owners = np.random.default_rng(0), np.repeat(range(2 * len(sizes)), sizes * 2)
    values = np.where(rng.random(len(owners)) < 0.01, np.nan, rng.normal(1e6, 1, len(owners)))
    alone = [Moments.of(values[owners == site]) for site in range(2 * len(sizes))]
    assert Moments.each(values, owners, len(alone)) == alone


@given(st.floats().map(repr) | st.text("0123456789+-.eEinfaxNt_ ,\N{ARABIC-INDIC DIGIT ONE}"))
@example("-0")
@example("true")
@example("1e400")
def test_a_column_of_numbers_is_read_as_each_cell_is(cell):
    (value,), (word,) = parse_numbers(np.array([cell], TEXT))
    assert word == np.isinf(_number(cell))
    assert word or repr(float(value)) == repr(_number(cell))


@pytest.mark.parametrize(
    "settings",
    [
        {"data.weight": "w", "data.person": "who"},
        {"data.target": "kind"},
        {"data.target": "grade"},
        {"data.target": "kind", "data.positive": "a"},
        {"data.target": "grade", "task": "count"},
    ],
)
def test_stacking_changes_no_result(run, monkeypatch, settings):
    frame, rng = regressions([[1, 2, 0]] * 6, rows=[9, 9, 14, 1, 30, 9]), np.random.default_rng(0)
    for name, levels in {"kind": [*"abc"], "grade": 3, "w": [0, 1, 2.5], "who": 40}.items():
        frame[name] = rng.choice(levels, len(frame))
    frame.loc[::7, "x0"] = frame.loc[3::11, "y"] = np.nan
    settings = as_file(frame) | {"strategy": "gtv", "gtv.alpha": 0.1, "rounds": 3} | settings
    together = run(settings)
    monkeypatch.setattr(stacked, "_SMALL", 0)
    alone = run(settings)
    np.testing.assert_array_equal(weights_of(together), weights_of(alone))
    assert outcome(together) == outcome(alone)


def test_a_bad_cell_in_a_stack_is_put_down_to_its_site_and_file(run):
    good = "x,y\n" + "".join(f"{row}.5,{row}.25\n" for row in range(8))
    files = {"a.csv": good, "b.csv": good.replace("3.25", "oops"), "c.csv": good}
    with pytest.raises(FedkinError, match=r"Site 'b': .*b\.csv, line 5, column 'y': 'oops'"):
        run(as_folder(files), {"data.test": 0}, strategy="local")

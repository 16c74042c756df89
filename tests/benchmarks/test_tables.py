import io

import pandas as pd
import pytest

from benchmarks.datasets.tables import RECIPES


def made(name):
    return pd.read_csv(io.BytesIO(RECIPES[name].csv()))


def test_a_quarter_of_the_people_are_tested_with_all_their_rows():
    sides = made("pupils").groupby("childid")["split"]
    assert (sides.nunique() == 1).all()
    assert (sides.first() == "test").mean() == pytest.approx(0.25, abs=0.03)


def test_the_trial_has_its_published_counts():
    rows = made("periodontal")
    assert rows["arm"].value_counts().to_dict() == {"T": 413, "C": 410}
    assert rows["preterm"].value_counts().to_dict() == {"No": 711, "Yes": 103}
    assert "split" not in rows


@pytest.mark.slow
@pytest.mark.parametrize("name", RECIPES)
def test_a_table_is_the_one_that_was_prepared_apart(name, real_data):
    ours, theirs = made(name), pd.read_csv(real_data / f"tables/{name}.csv")
    assert (ours.shape, [*ours]) == (theirs.shape, [*theirs])
    if not RECIPES[name].sample:
        cells = [x.drop(columns="split", errors="ignore") for x in (ours, theirs)]
        pd.testing.assert_frame_equal(*cells, check_dtype=False, rtol=1e-4, atol=1e-5)

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_digits

from base.errors import FedkinError
from data.formats.frames import from_columns
from data.schema.splits import Split, Use, agree_cuts, timeline
from data.sources.opening import open_source
from strategies.settings import Settings

from support import as_file, regressions

shares = st.floats(0, 0.49)


def tables(seed=0, **data):
    source = open_source(Settings.load({"data": data}).data, seed)
    return {name: load() for name, load in sorted(source.items())}


@given(st.integers(1, 60), shares, shares)
def test_shares_are_met_and_a_training_row_is_left(rows, validation, test):
    uses = Split(validation=validation, test=test).uses("a", from_columns({"x": range(rows)}, ""))
    counts = np.bincount(uses, minlength=3)
    assert counts[Use.TRAIN] >= 1
    assert abs(counts[Use.TEST] - test * rows) <= 1
    assert abs(counts[Use.VALIDATION] - validation * rows) <= 1


def test_the_split_depends_on_seed_and_site():
    table = from_columns({"x": range(50)}, "")
    splits = [Split(seed=seed, test=0.5).uses(site, table) for seed in (0, 1) for site in "ab"]
    assert len({split.tobytes() for split in splits}) == 4


@given(st.lists(st.lists(st.integers(0, 30), min_size=1), min_size=1, max_size=4), shares, shares)
def test_a_split_by_time_never_trains_on_a_later_row_at_any_site(sites, validation, test):
    cuts = agree_cuts([timeline(np.array(times, dtype=float)) for times in sites], validation, test)
    split = Split(order_by="t", cuts=cuts)
    uses = np.concatenate([split.uses("", from_columns({"t": times}, "")) for times in sites])
    times = np.concatenate(sites)
    assert Use.TRAIN in uses
    assert all(
        times[uses == a].max() < times[uses == b].min() for a in uses for b in set(uses) if a < b
    )


def test_thinned_timelines_still_meet_the_shares():
    times = np.random.default_rng(0).normal([[0], [1]], size=(2, 5000))
    first, second = agree_cuts(map(timeline, times), validation=0.1, test=0.3)
    assert np.mean(times >= first) == pytest.approx(0.4, abs=0.01)
    assert np.mean(times >= second) == pytest.approx(0.3, abs=0.01)


def test_dates_are_cut_alike_for_a_site_that_ends_early(run):
    frame = regressions([[1, 0]] * 2, rows=[15, 5])
    frame["day"] = pd.Timestamp("2026-01-25") + pd.to_timedelta([*range(15), *range(5)], "D")
    sites = run(as_file(frame), {"data.order-by": "day"}, strategy="local").result["sites"]
    assert [site["rows"]["test"] for site in sites.values()] == [4, 0]
    assert sites["s01"]["test"] == {}


def test_an_ambiguous_date_is_refused(run):
    frame = regressions([[1, 0]]).assign(day="01/02/2026")
    with pytest.raises(
        FedkinError, match=r"Site 's00'.*line 2.*'01/02/2026' may be .*data.dates=day-first"
    ):
        run(as_file(frame), {"data.order-by": "day"})


def test_iid_deals_each_row_once():
    path = as_file(regressions([[1, 0]], rows=23))["data.path"]
    dealt = [table.lines.tolist() for table in tables(path=path, sites=4).values()]
    assert sorted(line for lines in dealt for line in lines) == list(range(2, 25))
    assert [len(lines) for lines in dealt] == [6, 6, 6, 5]
    assert dealt != [table.lines.tolist() for table in tables(1, path=path, sites=4).values()]


def test_rotate_turns_each_image_once_per_rotation():
    digits, used = load_digits(), set()
    for name, table in tables(sites=10, rows=500).items():
        turns, rows = int(name.split("rot")[1]) // 90, table.lines - 1
        np.testing.assert_array_equal(table["image"][0], np.rot90(digits.images[rows[0]], turns))
        np.testing.assert_array_equal(table["label"].astype(int), digits.target[rows])
        used |= {(turns, row) for row in rows}
    assert len(used) == 10 * 500

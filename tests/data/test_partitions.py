from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from base.errors import FedkinError
from data.formats.bundles import from_arrays
from data.sources.opening import open_source
from data.sources.partitions import PARTITIONS, Deal
from strategies.settings import Settings

from support import as_file, regressions

IMAGES = np.random.default_rng(0).integers(255, size=(600, 5, 5, 3), dtype=np.uint8)
TABLE = from_arrays({"x": IMAGES, "id": np.arange(600), "y": np.arange(600) % 6}, "the deck")


def dealt(partition, sites=6, rows=50, seed=0, **more):
    source = PARTITIONS[partition](TABLE, Deal(sites, rows, None, seed, "y", **more))
    return {name: load() for name, load in sorted(source.items())}


def numbers(table, column):
    return table[column].astype(int)


def source_of(settings):
    return open_source(Settings.load(settings).data, seed=0)


@given(st.integers(0, 99), st.sampled_from([0.01, 0.5, 100]), st.sampled_from([7, 100]))
def test_a_skewed_deal_fills_every_hand_and_uses_no_row_twice(seed, skew, rows):
    tables = dealt("dirichlet", rows=rows, seed=seed, skew=skew).values()
    assert {len(table) for table in tables} == {rows}
    assert len({row for table in tables for row in numbers(table, "id")}) == 6 * rows


@pytest.mark.parametrize("skew", [0.1, 0.5, 5])
def test_class_shares_vary_as_the_dirichlet_multinomial_says(skew):
    tables = [x for seed in range(40) for x in dealt("dirichlet", 5, 20, seed, skew=skew).values()]
    counts = [np.bincount(numbers(table, "y"), minlength=6) for table in tables]
    variance = 20 * (1 / 6) * (5 / 6) * (20 + 6 * skew) / (1 + 6 * skew)
    assert np.var(counts) == pytest.approx(variance, rel=0.15)


def test_each_group_swaps_its_own_pair_of_labels():
    for site, (name, table) in enumerate(dealt("swap", groups=(3,)).items()):
        group = site % 3
        changed = set(zip(numbers(table, "id") % 6, numbers(table, "y"), strict=True))
        assert name.endswith(f"swap{group}")
        assert {pair for pair in changed if pair[0] != pair[1]} == {
            (2 * group, 2 * group + 1),
            (2 * group + 1, 2 * group),
        }


def test_each_group_shifts_all_labels():
    for group, table in enumerate(dealt("shift", groups=(6,)).values()):
        np.testing.assert_array_equal(numbers(table, "y"), (numbers(table, "id") + group) % 6)


def test_two_rotations_of_colour_images_are_half_a_turn_apart():
    upright, turned = dealt("rotate", sites=2, groups=(2,)).values()
    np.testing.assert_array_equal(upright["x"], IMAGES[numbers(upright, "id")])
    np.testing.assert_array_equal(turned["x"], IMAGES[numbers(turned, "id"), ::-1, ::-1])


def test_any_angle_turns_the_same_way_as_a_right_one():
    tables = list(dealt("rotate", sites=361, rows=1, groups=(361,)).values())
    expected = np.rot90(IMAGES[numbers(tables[90], "id")], axes=(1, 2))
    np.testing.assert_allclose(tables[90]["x"][:, 1:-1, 1:-1], expected[:, 1:-1, 1:-1], atol=4)


@pytest.mark.parametrize(("sites", "sizes"), [(80, [56, 16, 4, 4]), (20, [14, 4, 1, 1])])
def test_groups_have_the_relative_sizes_asked_for(sites, sizes):
    names = source_of({"data.groups": "56,16,4,4", "data.sites": sites, "data.rows": 5})
    assert list(Counter(name.split("-")[-1] for name in names).values()) == sizes


def test_too_many_groups_for_the_classes_are_refused():
    with pytest.raises(FedkinError, match=r"can plant 3 groups, not 4\. Lower data\.groups"):
        dealt("swap")


def test_natural_sites_are_drawn_from_those_with_enough_rows():
    frame = regressions([[1, 2]] * 5, rows=[3, 12, 10, 4, 30])
    settings = as_file(frame) | {"data.partition": "natural", "data.rows": 10}
    source = source_of(settings | {"data.sites": 2})
    assert len(source) == 2
    for name, load in source.items():
        own = frame.loc[frame["site"] == name, "y"]
        assert np.isin(own, load().numbers("y")).sum() == len(load()) == 10
    with pytest.raises(FedkinError, match="Only 3 sites have at least 10 rows"):
        source_of(settings | {"data.sites": 4})
    with pytest.raises(FedkinError, match=r"data\.partition .* have their sites"):
        source_of(settings | {"data.partition": "swap"})


def test_mnist_is_dealt_by_writer(real_data):
    source = source_of({"data": {"name": "mnist", "home": real_data, "partition": "natural"}})
    writers = np.load(real_data / "mnist.npz")["writer_train"]
    assert len(source) == len(set(writers))
    assert len(source[f"writer-{writers[0]}"]()) == (writers == writers[0]).sum()

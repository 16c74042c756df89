"""The node's minimum biases no fit, and goes by person."""

import numpy as np
import pandas as pd
import pytest

from base.errors import FedkinError
from fedkin.checks.case import stored
from fedkin.runtimes.embedded import EmbeddedGrid

from support import as_file, regressions

FIVE = {"federation.min-rows": 5, "data.test": 0, "strategy": "pooled"}


def clinics(no=0, yes=1):
    """One clinic has 6 events. The many small ones have 0 to 2."""
    rng, sizes = np.random.default_rng(0), [90, *[12] * 20, 6]
    events = np.concatenate([np.arange(n) < (at % 3 or 6 * (n > 12)) for at, n in enumerate(sizes)])
    sites = np.repeat([f"c{at:02d}" for at in range(len(sizes))], sizes)
    return pd.DataFrame(
        {"x": rng.normal(size=len(sites)), "y": np.where(events, yes, no), "site": sites}
    )


@pytest.mark.parametrize("strategy", ["pooled", "mixed", "ifca", "gtv"])
@pytest.mark.parametrize("labels", [(0, 1), ("well", "ill")])
def test_rare_events_stay_in_the_fit(run, labels, strategy):
    rows = clinics(*labels)
    saved = run(as_file(rows), FIVE, strategy=strategy)
    assert len(saved.sites) == 22
    risks = saved.probabilities(rows).iloc[:, 1]
    assert risks.mean() == pytest.approx((rows["y"] == labels[1]).mean(), rel=0.1)


def test_a_small_site_does_not_turn_classes_into_a_quantity(run):
    rows = clinics()
    rows.loc[rows["site"] == "c21", "y"] = [0, 1] * 3
    assert run(as_file(rows), FIVE).result["task"] == "classification"


def test_a_site_with_a_class_that_none_can_name_declines_whole(run):
    rows = clinics("well", "ill")
    rows.loc[rows.index[-1], "y"] = "plague"
    saved = run(as_file(rows), FIVE)
    assert "c21" not in saved.sites
    assert "no site has enough of to name" in " ".join(saved.result["warnings"])
    saved.report()
    assert not any(b"plague" in file.read_bytes() for file in saved.path.rglob("*.*"))


def test_two_classes_of_which_none_can_name_one_need_the_users_word(run):
    settings = as_file(clinics("well", "ill").query("site != 'c00'")) | FIVE
    with pytest.raises(FedkinError, match=r"too rare at every site.*data\.positive"):
        run(settings)
    assert len(run(settings, {"data.positive": "ill"}).sites) == 21


def test_the_minimum_counts_people(run):
    frame = regressions([[1, 2]] * 3, rows=24).assign(kind=["u", "v"] * 36)
    frame["who"] = np.append(np.arange(48), np.repeat([50, 51, 52, 53], 6))
    frame.loc[:7, ["who", "kind"]] = 0, "kuru"
    by_row = run(as_file(frame), FIVE, {"data.ignore": "who"})
    by_person = run(as_file(frame), FIVE, {"data.person": "who"})
    assert (len(by_row.sites), by_person.sites) == (3, ["s00", "s01"])
    assert "fewer than 5 people" in by_person.result["warnings"][0]
    assert [b"kuru" in stored(x)[1] for x in (by_row, by_person)] == [True, False]


@pytest.mark.parametrize(("owners", "runs", "left"), [(5, 1, 2), (5, 8, 1), (1, 5, 2)])
def test_a_run_can_raise_a_nodes_minimum_and_never_lower_it(run, owners, runs, left):
    frame, nodes = regressions([[1, 2]] * 3, rows=[20, 6, 4]), []
    for site, rows in frame.groupby("site"):
        rows.drop(columns="site").to_csv(f"{site}.csv", index=False)
        nodes.append({"site": site, "data": f"{site}.csv", "min-rows": owners})
    at_nodes = {"data.path": "@nodes", "data.target": "y", "federation.min-rows": runs}
    deployed = run(FIVE, at_nodes, grid=EmbeddedGrid(nodes))
    simulated = run(as_file(frame), FIVE, {"federation.min-rows": max(owners, runs)})
    assert len(deployed.sites) == left
    assert stored(deployed)[0] == stored(simulated)[0]


@pytest.mark.filterwarnings("ignore:.*which no training row had")
@pytest.mark.parametrize("person", ["", "subject_id"])
def test_real_clinics_keep_their_rate(run, real_data, person):
    rows = pd.read_csv(path := real_data / "tables/covid.csv")
    data = {"path": path, "site-column": "clinic_name", "target": "result", "person": person}
    saved = run(FIVE, {"data": data | {"ignore": "split"}})
    risks = saved.probabilities(rows[rows["clinic_name"].isin(saved.sites)])["positive"]
    assert risks.mean() == pytest.approx((rows["result"] == "positive").mean(), rel=0.02)

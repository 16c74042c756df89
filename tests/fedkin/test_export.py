"""An export holds no rare value of another site."""

import numpy as np
import pytest

from support import as_file, regressions


def contents(saved):
    saved.report()
    return "".join(file.read_bytes().decode(errors="replace") for file in saved.path.iterdir())


@pytest.fixture
def rows():
    frame = regressions([[1, 0]] * 2, rows=60)
    frame = frame.assign(ward=["east", "west"] * 60, note=["fever", "cough", "rash"] * 40)
    frame["y"] = np.where(frame["y"] > 0, "ill", "well")
    frame.loc[:2, ["ward", "note", "y"]] = "penthouse", "fever kuru", "plague"
    return frame


@pytest.mark.long
@pytest.mark.parametrize("settings", [{"strategy": "mixed"}, {"model.name": "trees"}])
def test_rare_levels_words_and_classes_go_only_to_their_site(run, rows, settings):
    saved = run(
        as_file(rows), {"data.text": "note", "data.test": 0, "strategy": "pooled"}, settings
    )
    exports = {site: saved.export(site, site) for site in saved.sites}
    for value in "penthouse", "kuru", "plague":
        assert [value in contents(x) for x in exports.values()] == [True, False]
    for site, own in rows.groupby("site"):
        np.testing.assert_array_equal(exports[site].probabilities(own), saved.probabilities(own))


def test_one_persons_many_rows_do_not_make_a_value_common(run, rows):
    rows["who"] = np.maximum(np.arange(120), 29)
    rows.loc[:29, "ward"] = "penthouse"
    saved = run(as_file(rows), {"data.person": "who", "data.test": 0}, strategy="fedavg")
    assert "penthouse" not in contents(saved.export("s01", "s01"))


def test_ids_that_the_user_has_kept_stay_with_their_site(run):
    frame = regressions([[1, 0]] * 2).assign(patient_id=[f"P{at // 4}X" for at in range(40)])
    saved = run(as_file(frame), {"data.categories": "patient_id", "data.test": 0}, strategy="mixed")
    text = contents(saved.export("s00", "s00"))
    assert [f"P{at}X" in text for at in range(10)] == [True] * 5 + [False] * 5

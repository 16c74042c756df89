"""A run need not fit anything."""

import pytest

import fedkin
from fedkin.runtimes.embedded import EmbeddedGrid

from support import as_file, regressions


@pytest.mark.parametrize("more", [{}, {"data.target": ""}, {"privacy.sums": "secure"}])
def test_it_agrees_on_the_columns_and_warns_as_a_fit_would(run, cli, more):
    frame = regressions([[1, 2, 0]] * 3, rows=40).assign(constant=1)
    asked = as_file(frame) | more | {"report": True}
    saved = run(asked, strategy="none", grid=EmbeddedGrid(3))
    fitted = run(asked, strategy="fmtc" if "data.target" in more else "pooled", report=False)
    assert saved.result["data"] == fitted.result["data"]
    assert "constant" in saved.result["data"]["left_out"]
    assert saved.result["exchanges"] <= 3
    assert "Nothing was fitted. The files of 3 sites" in saved.summary()
    assert "Nothing was fitted" in saved.report().read_text("utf-8")
    assert (saved.sites, saved.figures()) == ([], {})
    with pytest.raises(fedkin.FedkinError, match="has no models"):
        _ = saved.scores
    with pytest.raises(fedkin.FedkinError, match="has no models"):
        saved.predict(frame)
    with pytest.raises(fedkin.FedkinError, match="has no models"):
        saved.join(frame, "new")


def test_it_takes_no_baselines(run):
    with pytest.raises(fedkin.FedkinError, match="has no baselines"):
        run(as_file(regressions([[1, 2]])), strategy="none", baselines="local")

"""The typed records keep whatever users put into them."""

import os
from dataclasses import replace
from pathlib import Path

import pytest

import fedkin

from support import as_file, regressions

FRAME = regressions([[1, 2, 3]] * 3, rows=40)


@pytest.mark.parametrize(
    "more", [{"strategy": "fedavg", "baselines": "local"}, {"data.test-sites": 0.4}]
)
def test_files_whose_names_are_not_unicode_keep_them(run, more):
    names = [os.fsdecode(name) for name in (b"gen\xe8ve", b"n\xeemes", b"z\xfcrich")]
    Path("sites").mkdir()
    for at, (name, (_, rows)) in enumerate(zip(names, FRAME.groupby("site"), strict=True)):
        rows.drop(columns=["site", *["x0"] * (not at)]).to_csv(f"sites/{name}.csv", index=False)
    saved = run({"data.path": "sites"}, more, target="y", rounds=2)
    assert sorted(saved.sites) == sorted(saved.groups) == names
    assert r"z\udcfcrich" in saved.report().read_text("utf-8")
    assert saved.export(names[0], "one").predict(FRAME.drop(columns="x0")).shape == (len(FRAME),)


def test_a_strategys_details_may_reuse_our_names(run):
    class Odd(fedkin.FedAvg):
        def fit(self):
            fit = yield from super().fit()
            details, own = (
                {"clusters": [1], "common": 3, 4: (5,)},
                {"clusters": "x", "clarity": "y"},
            )
            return replace(fit, details=details, site_details={"s00": own})

    saved = run(as_file(FRAME), strategy=Odd, rounds=2)
    assert saved.result["details"] == {"clusters": [1], "common": 3, "4": [5]}
    assert saved.result["sites"]["s00"]["clusters"] == "x"
    assert "odd" in saved.summary()
    assert "odd fitted models" in saved.report().read_text("utf-8")

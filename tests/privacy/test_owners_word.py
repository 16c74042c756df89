"""Under secure sums or a budget, a node's owner says how its file is read, and no run does."""

import re
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from base.errors import FedkinError
from client_app.privacy import releasing
from fedkin.checks.case import weights_of
from fedkin.deploy import keys
from fedkin.runtimes.embedded import EmbeddedGrid
from strategies.engine import wire

from support import edit
from wards import Tap, configs, private, rewritten, wards

AT_NODES = {"data.path": "@nodes", "data.target": "y", "strategy": "pooled"}


@pytest.fixture(autouse=True)
def noiseless(monkeypatch):
    monkeypatch.setattr(releasing, "noised", lambda sums, size: sums)


@pytest.mark.grid
@pytest.mark.parametrize("limit", ["secure run", "secure owner", "budget"])
@pytest.mark.parametrize(
    ("setting", "site", "line"),
    [
        ({"data.units": "s1:x:x0,s2:x:x0,s3:x:x0"}, "s1", 'units = ["x:x0"]'),
        ({"data.units": "x:x2"}, "", 'units = ["x:x2"]'),
        ({"data.missing": "s2:x:0"}, "s2", 'missing = ["x:0"]'),
        ({"data.recode": "S3:kind:red=blue"}, "S3", 'recode = ["kind:red=blue"]'),
        ({"data.recode": "kind:10:30=red"}, "", 'recode = ["kind:10:30=red"]'),
        ({"data.latest-year": "s1:day:2000"}, "s1", 'latest-year = ["day:2000"]'),
        ({"data.decimal": "s1:comma"}, "s1", 'decimal = "comma"'),
        ({"data.date-cells": "swapped"}, "", 'date-cells = "swapped"'),
    ],
)
def test_the_refusal_gives_the_owners_line(run, limit, setting, site, line):
    limits = {"secure owner": {"sums": "secure"}, "budget": {"epsilon": 9}}.get(limit, {})
    asked = {"secure run": {"privacy.sums": "secure"}, "budget": private()}.get(limit, {})
    nodes = configs(wards(), **limits)
    whose = repr(site) if site else "each site"
    with pytest.raises(FedkinError, match=f"owner of {whose} .*: {re.escape(line)}$"):
        run(AT_NODES, asked, setting, grid=EmbeddedGrid(nodes))
    nodes[0] |= tomllib.loads(line)
    assert len(run(AT_NODES, asked, grid=EmbeddedGrid(nodes)).sites) == 4


@pytest.mark.long
@pytest.mark.parametrize("limits", [{"sums": "secure"}, {"epsilon": 9}, {"summaries": True}])
def test_the_owners_settings_give_the_model_of_a_tidy_file(run, limits):
    tidy = wards().round({"x": 3}).drop(columns="ill")
    tidy["day"] = tidy["day"].map(lambda day: day.replace(day=5))
    tidy["x"] = (tidy["x"].abs() + 1).clip(1, 3.9).where(tidy.index % 7 > 0)
    asked = AT_NODES | (private() if "epsilon" in limits else {})
    expected = run(asked, grid=EmbeddedGrid(configs(tidy, "tidy", **limits)))
    saved = tidy.assign(x=tidy["x"].map("{:.3f}".format).str.replace(".", ","))
    saved = saved.replace({"nan": "-99", "red": "R"})
    saved["day"] = tidy["day"].dt.strftime("%m/%d/%Y")
    said = {"decimal": "comma", "dates": "month-first", "missing": "-99", "recode": "kind:R=red"}
    found = run(asked, grid=EmbeddedGrid(configs(saved, "saved", **limits, **said)))
    np.testing.assert_allclose(weights_of(found), weights_of(expected), atol=1e-6)


def test_no_role_of_a_column_turns_an_owners_correction_off(run):
    frame = wards().assign(note=np.resize(["secret", "plain words"], 240))
    grid = Tap(configs(frame, recode="note:secret=hidden"))
    run(AT_NODES, {"data.text": "note", "data.features": "x"}, grid=grid)
    assert "hidden" in "".join(grid.said)
    assert "secret" not in "".join(grid.said)


def test_a_failure_that_depends_on_the_rows_looks_like_any_part(run):
    """Or weights that overflow at just one site would show that it has a large value."""
    frame = wards().assign(x=lambda x: x["x"].where(x.index != 70, 1e3))
    grid = Tap(configs(frame, sums="secure", min_rows=1))
    run(AT_NODES, {"data.test": 0}, grid=grid)

    def scaled(header):
        next(x for x in header["schema"]["features"] if x["name"] == "x").update(scale=1e-10)

    asked = [rewritten(sent, scaled) for sent, _ in grid.of("together")[:4]]
    first, again = ([wire.unpack_batch(grid.answer(x).content)[0] for x in asked] for _ in "12")
    assert len({(x.nbytes, str(x.notes), str(x.rejected), len(x.sites)) for x in first}) == 1
    np.testing.assert_array_equal(first[1].sums["masked"], again[1].sums["masked"])
    logs = [Path(f"sites/s{at}/log.txt").read_text() for at in range(4)]
    assert ["noise left in place" in x for x in logs] == [False, True, False, False]
    assert "cannot hold" in logs[1]


def test_a_bad_cell_is_reported_without_its_line(run):
    frame = wards().astype({"x": object})
    frame.loc[77, "x"] = "high"
    with pytest.raises(FedkinError, match=r"'s1'.*a line, column 'x': the cell is not a number"):
        run(AT_NODES, grid=EmbeddedGrid(configs(frame, sums="secure")))


def test_a_site_without_labelled_rows_does_not_count_towards_a_secure_sum(run):
    frame = wards().assign(y=lambda x: x["y"].where(x["site"] < "s2"))
    with pytest.raises(FedkinError, match="A secure sum of 2 would hide too little"):
        run(AT_NODES, grid=EmbeddedGrid(configs(frame, sums="secure")))


def test_peers_that_take_no_part_may_have_been_the_honest_ones(run):
    nodes = configs(wards(), epsilon=4, honest_sites=3, peers="peers")
    Path("peers").mkdir()
    for node in nodes:
        node["key"] = f"{node['site']}.key"
        public = keys.openssh(keys.new_signing_key(Path(node["key"])))
        Path(f"peers/{node['site']}.pub").write_bytes(public)
    asked = AT_NODES | private(1) | {"privacy.noise": "shared"}
    with pytest.raises(FedkinError, match=r"relies on 3 sites.*at most 2"):
        run(asked, {"privacy.honest": 3}, grid=EmbeddedGrid(nodes[:3]))
    assert len(run(asked, {"privacy.honest": 2}, grid=EmbeddedGrid(nodes[:3])).sites) == 3


@pytest.mark.parametrize(
    ("labels", "levels", "corrections"),
    [
        ({1: "red", 2: "green", 3: "blue"}, "red|green|blue", {}),
        ({1: "red", 2: "green", 3: "blue"}, "1|2|3", {}),
        ({1: "red", 3: "blue"}, "red|2|blue", {}),
        ({1: "rot", 2: "green", 3: "blue"}, "red|green|blue", {"recode": "kind:rot=red"}),
    ],
)
def test_the_codebook_may_name_value_labels_or_their_codes(run, labels, levels, corrections):
    frame, asked = wards(sites=1, rows=200), AT_NODES | private()
    expected = run(asked, grid=EmbeddedGrid(configs(frame))).predict(frame)
    codes = frame["kind"].map({"red": 1.0, "green": 2.0, "blue": 3.0})
    pyreadstat.write_sav(frame.assign(kind=codes), "a.sav", variable_value_labels={"kind": labels})
    edit(Path("codebook.csv"), "red|green|blue", levels)
    saved = run(asked, grid=EmbeddedGrid([{"site": "s0", "data": "a.sav"} | corrections]))
    named = frame.assign(kind=codes.map(dict(enumerate(levels.split("|"), 1))))
    np.testing.assert_allclose(saved.predict(named, recode=""), expected, atol=1e-4)


def test_none_is_a_class_of_a_private_run_with_data_positive(run):
    def fitted(word):
        frame = wards(sites=1, rows=200)
        frame["ill"] = pd.cut(frame["y"], [-99, 0, 1, 99], labels=[word, "mild", "severe"])
        asked = AT_NODES | private(target="ill") | {"data.positive": "severe"}
        edit(Path("codebook.csv"), "no|yes", f"{word}|mild|severe")
        return weights_of(run(asked, grid=EmbeddedGrid(configs(frame, word))))

    np.testing.assert_allclose(fitted("None"), fitted("healthy"), atol=1e-6)


def with_diagnoses():
    frame = wards().assign(
        dx=np.resize(["flu", "cold", "gout", "rash", "burn", "cut", "sore"], 240)
    )
    frame.loc[70, "dx"] = "rare"
    return frame


@pytest.mark.long
def test_no_error_of_a_secure_survey_shows_which_site_has_a_level(run):
    run(AT_NODES, {"data.test": 0}, grid=(grid := Tap(configs(with_diagnoses(), sums="secure"))))
    guess = {"data.target": "dx", "data.positive": ">0,flu,cold,gout,rash,burn,cut,sore"}
    for sent, _ in grid.of("column_survey.summarise")[:4]:
        asked = rewritten(sent, lambda x: (x["settings"].update(guess), x.update(digests={})))
        assert wire.unpack_batch(grid.answer(asked).content)[0].sites


@pytest.mark.long
def test_whether_a_site_declines_a_secure_run_does_not_depend_on_the_seed(run):
    run(AT_NODES, grid=(grid := Tap(configs(with_diagnoses(), sums="secure"))))
    sent, said = grid.seen[5][0], set()
    for seed in range(12):
        asked = {"data.person": "dx", "data.test": 0.3, "seed": seed}
        answer = grid.answer(rewritten(sent, lambda x, y=asked: x["settings"].update(y)))
        said.add(str(wire.read_header(answer.content)["declined"]))
    assert said == {"{}"}


@pytest.mark.long
def test_a_secure_sum_is_only_of_steps_that_treat_all_sites_alike(run):
    run(AT_NODES, grid=(grid := Tap(configs(wards(), sums="secure"))))
    sent = grid.of("column_survey.summarise")[-1][0]
    feature = {"kind": "number", "name": "x", "mean": 0, "shift": 0, "scale": 1}
    asked = rewritten(sent, lambda x: x["schema"].update(features=[feature]))
    with pytest.raises(FedkinError, match="all of its sites alike"):
        wire.read_header(grid.answer(asked).content)


def test_a_private_secure_sum_takes_a_column_in_one_spelling(run):
    run(AT_NODES, private(), grid=(grid := Tap(configs(wards(), sums="secure"))))
    asked = rewritten(grid.seen[-1][0], lambda x: x["schema"]["features"][0].update(name="X"))
    with pytest.raises(FedkinError, match="in two spellings"):
        wire.read_header(grid.answer(asked).content)


def test_an_owner_who_forbids_summaries_sends_no_covariance(run):
    nodes = configs(wards(), summaries=False)
    with pytest.raises(FedkinError, match=r"forbids summaries.*gtv\.graph=kl"):
        run(AT_NODES, {"strategy": "gtv", "gtv.graph": "kl"}, grid=EmbeddedGrid(nodes))


def test_the_log_names_the_columns_whose_values_the_roll_call_sends(run):
    run(AT_NODES, {"data.order-by": "day"}, grid=EmbeddedGrid(configs(wards(), min_rows=5)))
    assert "'day'" in Path("sites/s0/log.txt").read_text().splitlines()[0]


@pytest.mark.parametrize("key", ["epsilom", "min_rows", "sum"])
def test_a_mistyped_limit_is_refused(run, key):
    with pytest.raises(FedkinError, match="Did you mean"):
        run(AT_NODES, grid=EmbeddedGrid([configs(wards())[0] | {key: 4}]))


@pytest.mark.parametrize("asked", [{}, "private"])
@pytest.mark.parametrize("suffix", ["sav", "npz"])
def test_rows_that_the_file_marks_as_test_rows_are_not_fitted(run, suffix, asked):
    frame = wards(sites=1, rows=300)[["x", "y"]]
    asked = AT_NODES | (private() if asked else {}) | {"data.features": "x"}
    expected = run(asked, {"data.test": 0}, grid=EmbeddedGrid(configs(frame.assign(site="s0"))))
    if suffix == "npz":
        np.savez("a.npz", x_train=frame["x"], y_train=frame["y"], x_test=[3.0], y_test=[-9.0])
    else:
        rows = pd.concat([frame.assign(use=1.0), pd.DataFrame({"x": [3], "y": [-9], "use": [2]})])
        pyreadstat.write_sav(rows, "a.sav", variable_value_labels={"use": {1: "train", 2: "test"}})
        asked["data.split-column"] = "use"
    node = {"site": "s0", "data": f"a.{suffix}", "columns": "x,y,use", "min-rows": 1}
    found = run(asked, grid=EmbeddedGrid([node]))
    np.testing.assert_allclose(found.predict(frame), expected.predict(frame), atol=1e-5)


@pytest.mark.parametrize("fault", ["trailing commas", "truth values", "another class"])
def test_a_private_run_reads_a_file_as_a_tidy_one(run, fault):
    frame = wards(sites=1, rows=200).assign(kind=lambda x: (x["kind"] == "red").astype(int))
    asked = AT_NODES | private(target="ill") | {"data.positive": "yes"}
    edit(Path("codebook.csv"), "red|green|blue", "0|1")
    expected = run(asked, grid=EmbeddedGrid(configs(frame, "tidy")))
    if fault == "truth values":
        frame["kind"] = frame["kind"].astype(bool)
    if fault == "another class":
        frame = pd.concat([frame, frame[:50].assign(ill="unknown")])
    (node,) = configs(frame)
    if fault == "trailing commas":
        header, *rows = Path(node["data"]).read_text().splitlines()
        header = ",".join(f'"{name}"' for name in header.split(","))
        Path(node["data"]).write_text("\n".join([header, *(f"{row}," for row in rows)]))
    found = run(asked, grid=EmbeddedGrid([node]))
    np.testing.assert_allclose(weights_of(found), weights_of(expected), atol=1e-6)

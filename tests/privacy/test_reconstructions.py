"""Rebuilding a row from what the server reads works with the minimum off, and not by default."""

from collections import defaultdict
from itertools import product

import numpy as np
import pandas as pd
import pytest

from base.errors import FedkinError
from fedkin.runtimes.embedded import EmbeddedGrid
from strategies.engine import federation
from strategies.engine.plans import Replies
from strategies.trees import server as trees

from support import regressions
from wards import configs

AT_NODES = {"data.path": "@nodes", "data.target": "y", "data.standardize": False}
ALL_ROWS = {"data.test": 0, "data.validation": 0}
OFF_AND_ON = pytest.mark.parametrize("limits", [{"min_rows": 1}, {}], ids=["off", "default"])


class Reader:
    """Keeps all that the server can read: each plain reply, and the total of each exchange."""

    def __init__(self):
        self.replies, self.notes = [], []

    def keep(self, arrays, notes=()):
        lanes = defaultdict(dict)
        for path, array in arrays.items():
            lane, _, name = path.rpartition("/")
            lanes[lane][name.removeprefix("total_")] = array
        self.replies += lanes.values()
        self.notes += notes

    def quadratics(self, size):
        """Yield each gradient at zero with its Hessian and its rows."""
        for reply in self.replies:
            if "hessian" in reply and reply["hessian"].shape[-2:] == (size, size):
                gradients = reply["gradient"].reshape(-1, size)
                hessians = reply["hessian"].reshape(-1, size, size)
                yield from zip(gradients, hessians, reply["rows"].ravel(), strict=True)


@pytest.fixture
def read(run, monkeypatch):
    """Run on nodes that hold the frame's sites, and return the run and what its server has read."""
    reader, unpack, create = Reader(), federation.unpack_batch, Replies.__init__

    def unpack_batch(content):
        batch, stamp = unpack(content)
        reader.keep(batch.own, batch.notes)
        reader.keep(batch.sums)
        return batch, stamp

    def total(self, *given, **named):
        create(self, *given, **named)
        reader.keep(self.sums)

    monkeypatch.setattr(federation, "unpack_batch", unpack_batch)
    monkeypatch.setattr(Replies, "__init__", total)

    def read(frame, limits, *settings):
        return run(AT_NODES, *settings, grid=EmbeddedGrid(configs(frame, **limits))), reader

    return read


def found(rows, guesses):
    """Count the rows that some guess gives away."""
    return sum(any(np.allclose(row, guess, atol=1e-4) for guess in guesses) for row in rows)


def with_one_event():
    frame = regressions([[1, -1, 0.5, 0]] * 4, rows=120, noise=2)
    frame["y"] = (frame["y"] > 0) & (frame["site"] != "s03")
    frame.loc[frame.index[-1], "y"] = True
    return frame.astype({"y": int}), frame.filter(regex="^x").to_numpy()[-1:]


@pytest.mark.grid
@OFF_AND_ON
@pytest.mark.parametrize("strategy", ["pooled", "mixed", "auto"])
def test_the_gradient_of_a_single_event(read, limits, strategy):
    frame, patient = with_one_event()
    saved, reader = read(frame, limits, {"strategy": strategy}, ALL_ROWS)
    # With no slopes yet, the Hessian's last row is a multiple of the sum of all rows. So is the
    # gradient, but for the events' rows.
    guesses = [
        ((g[-1] + 1) / h[-1, -1] * h[-1] - g)[:-1] for g, h, _ in reader.quadratics(4) if h[-1, -1]
    ]
    assert guesses
    assert found(patient, guesses) == bool(limits)
    assert "s03" in saved.sites


@OFF_AND_ON
def test_a_class_of_one_row(read, limits):
    frame, patient = with_one_event()
    settings = {"strategy": "ifca", "summaries": False, "model.ridge": 0, "rounds": 2}
    frame["use"] = np.where(frame.index % 4, "train", "validation")
    saved, reader = read(frame, limits, settings, {"data.split-column": "use"})
    sketches = [x["sketches"].reshape(-1, 4) for x in reader.replies if "sketches" in x]
    guesses = [
        gradient[:-1] / gradient[-1] for gradient in np.concatenate(sketches) if gradient[-1]
    ]
    assert found(patient, guesses) == ("s03" in saved.sites) == bool(limits)


@pytest.mark.grid
@OFF_AND_ON
@pytest.mark.parametrize("strategy", ["pooled", "mixed"])
def test_a_site_with_fewer_rows_than_inputs(read, limits, strategy):
    rng, sizes = np.random.default_rng(0), [150, 150, 150, 5]
    frame = pd.DataFrame(rng.integers(2, size=(sum(sizes), 12)), columns=[*"abcdefghijkl"])
    patients = frame.to_numpy()[-5:]
    frame = frame.assign(y=rng.normal(size=len(frame)), site=np.repeat([*"abcd"], sizes))
    saved, reader = read(frame, limits, {"strategy": strategy}, ALL_ROWS)
    # Of all rows that there could be, only the site's own lie in the span of its Hessian.
    possible, guesses = np.array([(*x, 1) for x in product((0, 1), repeat=12)]), []
    for _, hessian, _ in reader.quadratics(13):
        inside = np.isclose(possible @ np.linalg.pinv(hessian, 1e-9) @ hessian, possible, atol=1e-6)
        guesses += [*possible[inside.all(axis=1), :-1]] * (not inside.all())
    assert found(patients, guesses) == len(guesses[:5]) == (5 if limits else 0)
    assert "d" in saved.sites


@pytest.mark.grid
@OFF_AND_ON
def test_a_fold_of_one_row(read, limits):
    frame = regressions([[1, -1, 0]] * 4, rows=[100, 100, 100, 6])
    saved, reader = read(frame, limits, {"strategy": "auto", "model.name": "linear"})
    guesses = [h[-1, :-1] / h[-1, -1] for _, h, rows in reader.quadratics(3) if rows == 1]
    assert bool(found(frame.filter(regex="^x").to_numpy()[-6:], guesses)) == bool(limits)
    assert "s03" in saved.sites


@pytest.mark.grid
@OFF_AND_ON
@pytest.mark.parametrize("strategy", ["pooled", "gtv"])
def test_a_test_set_of_one_row(read, limits, strategy):
    frame = regressions([[1, 0]] * 4, rows=60).assign(use="train")
    frame.loc[(frame.index % 4 == 0) & (frame["site"] != "s03"), "use"] = "test"
    frame.loc[frame.index[-1], ["use", "y"]] = "test", 1234.5
    saved, reader = read(frame, limits, {"strategy": strategy, "data.split-column": "use"})
    error = 1234.5 - saved.predict(frame[-1:]).item()
    scores = [x["test"] for x in reader.notes if isinstance(x, dict) and "test" in x]
    assert found([error], [x["rmse"] for x in scores if x]) == bool(limits)
    assert "s03" in saved.sites


def with_a_total(sizes, binary=False):
    """Return rows in which `total` is `a + b`, but for the last, and that row's other inputs."""
    rng, rows = np.random.default_rng(0), sum(sizes)
    frame = pd.DataFrame(rng.normal(size=(rows, 4)).round(2), columns=["a", "b", "p", "q"])
    if binary:
        frame["a"], frame["b"] = (1 * (frame.index % 5 == x) for x in (0, 1))
        frame.loc[rows - 1, ["a", "b"]] = 1, 0
    frame["total"] = frame["a"] + frame["b"] - (frame.index == rows - 1)
    sites = np.repeat([f"s{at}" for at in range(len(sizes))], sizes)
    return frame.assign(y=rng.normal(size=rows), site=sites), frame.to_numpy()[-1:, 2:4]


def exceptions_to_the_total(reader):
    rows = [np.array([1, 1, 0, 0, -1, 0]) @ hessian for _, hessian, _ in reader.quadratics(6)]
    return [x[2:4] / x[-1] for x in rows if x[-1]]


@pytest.mark.grid
@OFF_AND_ON
@pytest.mark.parametrize(
    ("strategy", "sizes", "binary"),
    [
        ("pooled", [200, 200, 200], False),
        ("mixed", [200, 200, 200], True),
        ("auto", [30, 30, 30], False),
        ("pooled", [8] * 10, True),
    ],
)
def test_the_one_exception_to_a_sum_of_columns(read, limits, strategy, sizes, binary):
    frame, patient = with_a_total(sizes, binary)
    saved, reader = read(frame, limits, {"strategy": strategy}, ALL_ROWS)
    assert found(patient, exceptions_to_the_total(reader)) == bool(limits)
    assert [*saved.result["data"]["left_out"]] == ([] if limits else ["total"])


@OFF_AND_ON
def test_a_site_with_such_an_exception_sends_ifca_no_hessian(read, limits):
    frame, patient = with_a_total([200, 200, 200])
    saved, reader = read(frame, limits, {"strategy": "ifca", "rounds": 2}, ALL_ROWS)
    assert found(patient, exceptions_to_the_total(reader)) == bool(limits)
    assert len(saved.sites) == 3


@pytest.mark.long
@pytest.mark.parametrize("limits", [{"rows_per_input": 0}, {}], ids=["off", "default"])
def test_the_difference_between_two_rules_of_a_comparison(read, limits):
    frame = regressions([[1, -1, 0.5, 0]] * 3, rows=300)
    frame["y"] += 4 * (frame["x0"] * frame["x1"] > 0)
    reader = read(frame, limits, {"strategy": "auto"})[1]
    hessians = [x["hessian"][0] for x in reader.replies if "hessian" in x]
    guesses = set()
    # For each rule, a Hessian has twice the sum of its rows, and their number.
    for sums in (x[[0, 1, 2, -1]].T / 2 for x in hessians if x.ndim == 2):
        differences = (sums[:, None] - sums).reshape(-1, 4).round(6)
        guesses |= {*map(tuple, differences[differences[:, -1] == 1, :-1])}
    patients = {*map(tuple, frame.filter(regex="^x").to_numpy().round(6))}
    assert bool(patients & guesses) == bool(limits)


@pytest.mark.grid
@pytest.mark.parametrize("model", ["trees", "blend"])
def test_rules_need_the_owners_leave(read, monkeypatch, model):
    frame, settings = regressions([[1, -1, 0.5, 0]] * 3, rows=300), {"strategy": "mixed"}
    with pytest.raises(FedkinError, match=f"model.name={model} .* rows-per-input = 0"):
        read(frame, {}, settings, {"model.name": model})
    monkeypatch.setattr(trees, "check", lambda *_: None)
    with pytest.raises(FedkinError, match="'s00' sends nothing about rules"):
        read(frame, {}, settings, {"model.name": model})

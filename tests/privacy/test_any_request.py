"""A node's guarantees hold whatever is changed, dropped or repeated in a recorded request."""

import copy
import itertools
import json
import shutil
from contextlib import suppress
from functools import reduce
from operator import getitem
from pathlib import Path

import numpy as np
import pytest
from flwr.app import Context, Message, RecordDict
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from base.errors import FedkinError
from client_app.exit import reply
from client_app.privacy import releasing
from strategies.engine import fixed_point, wire

from wards import Tap, configs, private, wards

AT_NODES = {"data.path": "@nodes", "data.target": "y"}
VALUES = None, True, False, 0, 1, -1, 2, 9, 0.5, 1e-9, 1e300, "", "s0", "x", "0" * 16, [], {}
GROUPS = "shared", "each", "picks"
GUARDED = "privacy.", "data.", "federation.min-rows", "seed"
#: Fields that make a request a new one, and may get any number.
COUNTERS = (
    lambda header, n: header["options"].update(study=f"{n:016x}"),
    lambda header, n: header["options"].update(again=n),
    lambda header, n: header["schema"].update(rows=n),
    lambda header, n: header["settings"].update(seed=n),
    lambda header, n: header["stamp"].update(exchange=n),
)


def places(value, path=()):
    """Yield the path of every field, however deep."""
    keys = (
        value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    )
    for key in keys:
        yield (*path, key)
        yield from places(value[key], (*path, key))


def parts_of(sent):
    arrays = {name: {k: x.numpy() for k, x in sent.content[name].items()} for name in GROUPS}
    return wire.read_header(sent.content), arrays


def change(header, place, how):
    """Drop a field, repeat it, double its number, or set it to the value in a list."""
    *path, key = place
    parent = reduce(getitem, path, header)
    if how == "drop":
        del parent[key]
    elif isinstance(how, list):
        parent[key] = copy.copy(how[0])
    elif isinstance(parent[key], list | int | float):
        parent[key] = json.loads(json.dumps(2 * parent[key] or 1))
    elif isinstance(parent, list):
        parent.append(copy.deepcopy(parent[key]))
    else:
        parent[f"{key}2"] = copy.deepcopy(parent[key])


def with_rows_for_all(header, arrays):
    """Give each site that is named its row, as a coordinator would that repeats one."""
    if isinstance(sites := header.get("sites"), list) and len(sites) > 1:
        by_site = "picks" if arrays["picks"] else "each"
        arrays[by_site] = {k: x.repeat(len(sites), 0) for k, x in arrays[by_site].items()}
    return header, arrays


def each_field_changed(sent):
    """Yield a request with each field in turn dropped, repeated and null."""
    for place in places(parts_of(sent)[0]):
        if place[0] != "settings" or place[-1].startswith(GUARDED):
            for how in "drop", "repeat", [None]:
                header, arrays = parts_of(sent)
                change(header, place, how)
                yield with_rows_for_all(header, arrays)


@st.composite
def tampered(draw, sent):
    """Return a request's header and arrays, with up to three changes."""
    header, arrays = parts_of(sent)
    hows = st.sampled_from(["drop", "repeat"]) | st.sampled_from([[x] for x in VALUES])
    for _ in range(draw(st.integers(0, 3))):
        # The settings are many, and would crowd out the other parts.
        part = draw(st.sampled_from([*header, *GROUPS]))
        if part in header:
            change(header, draw(st.sampled_from([*places({part: header[part]})])), draw(hows))
        elif group := arrays[part]:
            name = draw(st.sampled_from(sorted(group)))
            group[name] = draw(st.sampled_from([np.flip, np.zeros_like, np.ones_like]))(group[name])
    return with_rows_for_all(header, arrays)


def answered(node, run_id, sent, header, arrays):
    """Return a node's batch, or None if it refuses. It must never raise."""
    message = Message(wire.pack(header, **arrays), metadata=sent.metadata)
    answer = reply(message, Context(run_id, 0, node, RecordDict(), {}), lasting=True)
    with suppress(FedkinError):
        return wire.unpack_batch(answer.content)[0]


def exact_delta(epsilon, deviations):
    """Gaussian releases of sensitivity 1 compose to one, whose privacy curve is known."""
    mu = np.sqrt(np.sum(np.power(deviations, -2.0)))
    below = stats.norm.cdf(np.array([0.5, -0.5]) * mu - epsilon / mu)
    return below[0] - np.exp(epsilon) * below[1]


@pytest.mark.grid
@pytest.mark.parametrize(
    ("budget", "delta", "asked"),
    [
        (4, 1e-5, {"privacy.epsilon": 4}),
        (4, 1e-5, {"privacy.epsilon": 2}),
        # At so large a delta, each of these runs has an epsilon of 0.
        (0.01, 0.01, {"privacy.epsilon": 0.01, "privacy.delta": 0.003}),
    ],
)
def test_a_site_never_spends_more_than_its_budget(run, monkeypatch, budget, delta, asked):
    deviations = []
    monkeypatch.setattr(releasing, "noised", lambda sums, size: deviations.append(size) or sums)
    (node,) = configs(wards(sites=1, rows=8), epsilon=budget, delta=delta)
    run(private(), AT_NODES, asked, grid=(grid := Tap([node])))
    ledger, honest = Path(node["state"], "ledger.sqlite"), [*deviations]
    shutil.copy(ledger, "spent")

    def assert_within_budget(sent, request, counters):
        """Repeat a request with new numbers for as long as it gets fresh noise."""
        shutil.copy("spent", ledger)
        deviations[:] = honest
        for number in range(1, 40):
            for counter in counters:
                with suppress(AttributeError, KeyError):
                    counter(request[0], number)
            before = len(deviations)
            answered(node, grid.run.run_id, sent, *request)
            if len(deviations) == before:
                break
        assert exact_delta(budget, deviations) <= delta

    for request in each_field_changed(last := grid.seen[-1][0]):
        assert_within_budget(last, request, [COUNTERS[2]])

    @given(st.data(), st.sampled_from(grid.seen[1:]), st.lists(st.sampled_from(COUNTERS)))
    def check(data, pair, counters):
        assert_within_budget(pair[0], data.draw(tampered(pair[0])), counters)

    check()


def share_a_mask(first, second):
    """Whether two different parts came under one mask: their difference then has none left."""
    shapes = {"all": (len(first) // fixed_point.length({}) - 1,)}
    a, b = (int.from_bytes(x.tobytes(), "little") for x in (first, second))
    with suppress(FedkinError):
        fixed_point.decode([fixed_point.as_array(a - b, shapes)], shapes)
        return a != b
    return False


@pytest.mark.grid
@pytest.mark.parametrize(
    "asked",
    [
        {"strategy": "pooled"},
        {"strategy": "study", "formula": "y ~ cr(x, df=3)", "where": "x > -2"},
        {"strategy": "fedavg", "rounds": 1, "train.lr": 0.1},
        {"strategy": "mixed", "privacy.epsilon": 4, "data.codebook": "codebook.csv"},
    ],
    ids=lambda x: x["strategy"],
)
def test_no_two_different_parts_leave_under_one_mask(run, asked):
    frame, _ = wards(sites=3, rows=40), private()
    node, *_ = nodes = configs(frame, sums="secure")
    run(AT_NODES, asked, {"privacy.sums": "secure"}, grid=(grid := Tap(nodes)))
    recorded = [x for x in grid.seen[3:] if wire.read_header(x[0].content)["sites"] == ["s0"]]
    files = Path(node["data"]).read_text(), frame[1:40].drop(columns="site").to_csv(index=False)
    limits = st.sampled_from([{}, {}, {}, {"min-rows": 12}, {"units": "x:x2"}])
    left = [wire.unpack_batch(x.content)[0].sums["masked"] for _, x in recorded]

    def assert_fresh_mask(config, sent, header, arrays):
        header |= {"digests": {}}  # a coordinator need not ask whether the file has changed
        if (batch := answered(config, grid.run.run_id, sent, header, arrays)) and batch.sites:
            assert (batch.own, [*batch.sums]) == ({}, ["masked"])
            part = batch.sums["masked"]
            assert not any(share_a_mask(part, x) for x in left if len(x) == len(part))
            left.append(part)

    for request in each_field_changed(last := recorded[-1][0]):
        assert_fresh_mask(node, last, *request)

    @settings(max_examples=150)
    @given(st.data(), st.sampled_from(recorded), limits, st.sampled_from([0, 0, 0, 1]))
    def check(data, pair, limit, version):
        Path(node["data"]).write_text(files[version])
        assert_fresh_mask(node | limit, pair[0], *data.draw(tampered(pair[0])))

    check()
    assert len({x.tobytes() for x in left}) > len(recorded)  # some changed requests were answered


def test_a_second_part_for_one_request_never_leaves(run, monkeypatch):
    """As if a step drew fresh random numbers."""
    run(AT_NODES, strategy="pooled", grid=(grid := Tap(configs(wards(), sums="secure"))))
    sent, first = grid.of("together")[0]
    encode, drift = fixed_point.encode, itertools.count(1)
    monkeypatch.setattr(fixed_point, "encode", lambda *given: encode(*given) + next(drift))
    parts = [wire.unpack_batch(x.content)[0].sums["masked"] for x in (first, grid.answer(sent))]
    assert not share_a_mask(*parts)
    assert "has given another answer" in Path("sites/s0/log.txt").read_text().splitlines()[-1]

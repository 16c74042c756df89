"""docs/disclosure.md against the real replies, and the rules that a node's owner sets."""

import json
import re
import sys
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tiny_encoders import tiny_image_model, write_images

import fedkin
from base.errors import FedkinError
from client_app.minimum import mask_columns
from data.schema.columns import Number
from data.schema.encoding import Schema
from data.schema.words import words
from data.sites import Site
from data.tables.cells import TEXT
from data.tables.table import Table
from fedkin.checks.case import stored, weights_of
from fedkin.runtimes.embedded import EmbeddedGrid
from strategies.engine import ask, federation, steps, together, wire
from strategies.fmtc.site.labels import _tally
from strategies.registry import AUTO, METHODS
from strategies.shared.averaging import site as averaging

from support import ROOT, blobs, command

PAGE = (ROOT / "docs/disclosure.md").read_text("utf-8")
LANES = "together"
CODEBOOK = "column,low,high,levels\nx,-4,4,\nimage,0,1,\ny,,,ill|well\n"
#: The keys below these paths are the user's: sites, columns and words.
NAMED = {"profiles", "profiles.*.looks", "declined", "rejected", "columns", "columns.*.counts"}
NAMED |= {"excluded", "outliers", "emptied", "emptied.*", "profiles.*.codes", "exposed"}
NAMED |= {
    "profiles.*.ids",
    "profiles.*.shapes",
    "profiles.*.suspicions",
    "columns.*.holders",
    "target.counts",
    "train",
    "test",
}  # and the scores
AT_NODES = {"data.path": "@nodes", "data.target": "y", "strategy": "fedavg", "rounds": 2}


class Recorder(EmbeddedGrid):
    """Keeps each request's header, and its reply."""

    def __init__(self, nodes):
        super().__init__(nodes)
        self.exchanges = []

    def push_messages(self, messages):
        messages = list(messages)
        ids = super().push_messages(messages)
        for sent, key in zip(messages, ids, strict=True):
            self.exchanges.append((wire.read_header(sent.content), self._replies[key].content))
        return ids

    @property
    def headers(self):
        return [header_of(reply) for _, reply in self.exchanges]

    @property
    def sent(self):
        """All that the nodes have sent, with JSON's escapes undone."""
        records = (record for _, reply in self.exchanges for record in reply.array_records.values())
        arrays = (name.encode() + x.data for record in records for name, x in record.items())
        return json.dumps(self.headers, ensure_ascii=False).encode() + b"".join(arrays)

    def fields(self):
        """Yield each step that was answered, with its fields as the page writes them."""
        for request, reply in self.exchanges:
            header = header_of(reply)
            assert set(reply) <= {"header", "own", "sums"}
            assert list(reply["header"]) == ["json"]
            if "error" in header or "step" not in request:
                assert list(reply) == ["header"]
                assert "error" not in header or list(header) == ["error"]
                yield "roll_call", set() if "error" in header else set(paths(header))
                continue
            assert set(header) <= set(quoted(PAGE.partition("Around every step's")[2][:400]))
            arrays = [("own", x) for x in reply["own"]] + [("sum", x) for x in reply["sums"]]
            if "cohort" in request:  # all that was asked for is in the one masked array
                assert arrays == [("sum", "masked")]
                arrays = [("sum", x) for x in request["sums"]]
            yield from unpacked(request["step"], request["options"], arrays, header["notes"])


def header_of(reply):
    return json.loads(reply["header"]["json"])


def paths(value, above=""):
    if isinstance(value, list):
        for item in value:
            yield from paths(item, above)
    elif isinstance(value, dict):
        for key, item in value.items():
            path = f"{above}.{'*' if above in NAMED else key}".lstrip(".")
            yield "note", path
            yield from paths(item, path)


def unpacked(step, options, arrays, notes):
    if step != LANES:
        # A bare value would have no key for the page to list.
        assert all(note is None or isinstance(note, dict) for note in notes)
        yield step, {(how, re.sub(r"\d+$", "*", x)) for how, x in arrays} | {*paths(notes)}
        return
    lanes = defaultdict(list)
    for how, name in arrays:
        lane, rest = name.split("/", 1)
        lanes[int(lane)].append((how, rest))
    assert all(len(note) == len(options["lanes"]) for note in notes)
    for at, (lane, inner, own, _) in enumerate(options["lanes"]):
        yield from unpacked(inner, own, lanes.pop(lane, []), [note[at] for note in notes])
    assert not lanes


def quoted(cell):
    return re.findall(r"`([^`]+)`", cell)


def table_rows(heading):
    """Yield the cells of each row, of all tables whose first column has this heading."""
    for body in re.findall(rf"^\| {heading} \|.*\n\|[-|]+\n((?:\|.*\n)+)", PAGE, re.MULTILINE):
        for line in body.splitlines():
            yield [cell.strip() for cell in line.split("|")[1:-1]]


def listed_fields():
    listed = defaultdict(set)
    for step, sends, _ in table_rows("Step"):
        for how, _, fields in (kind.partition(": ") for kind in sends.split("<br>")):
            for field in (field.partition("[")[0] for field in quoted(fields)):
                parts = field.split(".") if how == "note" else [field]
                above = (".".join(parts[: end + 1]) for end in range(len(parts)))
                listed[step.strip("`")] |= {(how, path) for path in above}
    return dict(listed)


def listed_steps():
    """Return what each row of the table of strategies names: steps, and other strategies."""
    rows = table_rows("Strategy")
    return {name.replace("`", ""): {*quoted(own), *quoted(new)} for name, own, new in rows}


def ward(seed, rows=40, slope=1.0):
    """A site's rows, in which every level, word and class is common."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=rows).round(3)
    return pd.DataFrame(
        {
            "x": x,
            "kind": np.resize(["red", "green", "blue"], rows),
            "note": np.resize(["fever cough", "cough rash", "头痛 rash", "fever 头痛"], rows),
            "y": np.where(slope * (x - np.median(x)) > 0, "ill", "well"),
        }
    )


def nodes(frames, folder="sites", least=5, **limits):
    """Write a file for each site, and return a grid of nodes that hold one each."""
    Path(folder).mkdir(parents=True)
    configs = []
    for site, frame in frames.items():
        if isinstance(frame, dict):
            np.savez(path := Path(folder, f"{site}.npz"), **frame)
        else:
            frame.to_csv(path := Path(folder, f"{site}.csv"), index=False)
        own = {"min-rows": least} if least else {}
        configs.append({"site": site, "data": str(path.absolute())} | own | limits)
    return Recorder(configs)


def tour(codebook):
    """Return runs that reach every field between them: a strategy, its sites and its settings."""
    rng = np.random.default_rng(0)
    classes = {f"s{at}": ward(at, slope=(-1) ** at) for at in range(6)}
    numbers = {
        site: frame[["x"]].assign(y=(-1) ** at * 3 * frame["x"] + at / 3)
        for at, (site, frame) in enumerate(classes.items())
    }
    placed = {
        k: x.assign(lat=rng.uniform(40, 50), lon=8, day=range(40)) for k, x in numbers.items()
    }
    unlabelled = numbers | {"none": numbers["s0"].assign(y=np.nan)}
    small = classes | {"three": ward(7, rows=3), "five": ward(8, rows=5)}
    arrays = {
        site: {"v": rng.normal(size=(20, 2)), "image": rng.random((20, 3, 3)), "y": rng.random(20)}
        for site in "ab"
    }
    points = {k: x.drop(columns="site") for k, x in blobs(sites=3).groupby("site")}
    visits = {
        k: x.assign(y=np.arange(40) % 3, who=np.arange(40) // 2, years=2, visit_id=range(40))
        for k, x in classes.items()
    }
    times = {k: x.assign(y=np.arange(40) % 2, days=rng.random(40)) for k, x in classes.items()}
    opposed = {k: x.assign(y=x["x"] * (-1) ** at) for at, (k, x) in enumerate(numbers.items())}
    survival = {"data.time": "days"}
    people = {"data.person": "who", "data.weight": "years", "data.exposure": "years"}
    rare = {"a": ward(0), "b": ward(1).assign(y=["ill"] * 2 + ["well"] * 38)}
    odd = ward(0).assign(kind=["odd", *["red", "blue", "green"] * 13])
    scores = {"a": [*range(20, 30), 0, *[1, 2, 3] * 9, 4, 5], "b": range(40)}
    uses = np.repeat(["test", "train"], [10, 30])
    scored = {site: ward(0).assign(y=y, use=uses) for site, y in scores.items()}
    given_split = {"data.split-column": "use", "rounds": 1}
    held, fixed, slow = {"data.test-sites": 0.2}, {"gtv.alpha": 0.1}, {"summaries": False}
    places = {"data.coordinates": "lat,lon", "data.order-by": "day"}
    newton = {"gtv.solver": "newton", "gtv.penalty": "squared", "data.standardize": False}
    search = {"fmtc.most-clusters": 3, "fmtc.width": 20, "rounds": 3}
    three = search | {"fmtc.clusters": 3}
    secure, noisy = {"privacy.sums": "secure"}, {"privacy.epsilon": 1, "data.codebook": codebook}
    pictures = {site: x | {"y": np.resize(["ill", "well"], 20)} for site, x in arrays.items()}
    pictures |= {"c": pictures["a"]}
    hashed = {"data.text": "note", "data.vocabulary": 9}
    five, weighted = (
        {"least": 5},
        {k: x.assign(w=np.arange(40) % 2 + 1) for k, x in numbers.items()},
    )
    rare_levels = {k: x.assign(u=x.index < 2, v=x.index > 38) for k, x in numbers.items()}
    covered = [
        ("secure sums", rare_levels, five | {"strategy": "study"}),
        ("secure sums", rare | {"c": ward(2)}, five | {"strategy": "fedavg", "data.test": 0}),
        ("secure sums", classes, five | secure | {"strategy": "describe", "data.by": "kind"}),
        ("secure sums", weighted, secure | {"strategy": "mixed", "data.weight": "w"}),
        ("secure sums", numbers, secure | {"strategy": "mixed", "data.test": 0}),
        ("secure sums", numbers, secure | {"strategy": "auto", "mixed.slopes": "none"}),
    ]
    for noise in "own", "shared":
        own = noisy | {"privacy.noise": noise, "model.hidden": 2}
        covered += [
            ("a private run", classes, own | {"strategy": "mixed", "data.features": "x"}),
            ("a private run", classes, own | {"strategy": "fmtc", "fmtc.clusters": 2} | hashed),
            ("a private run", pictures, own | {"strategy": "fedavg", "data.features": "image"}),
        ]
    return [
        *covered,
        ("fedavg", small, five | held | {"data.text": "note", "data.positive": "ill"}),
        ("fedavg", {"a": odd}, five | {"data.test": 0}),
        ("fedavg", scored, five | given_split),
        ("fedavg", arrays, {"model.name": "linear"}),
        ("fedavg", numbers | {"coded": numbers["s0"].mask(numbers["s0"] > 1, -99)}, {}),
        ("fedavg", numbers | {"wild": numbers["s0"].assign(x=[1e6, 1e6, *range(38)])}, {}),
        ("your own strategy", numbers, {"strategy": "median.py:Median", "rounds": 1}),
        ("finetune", numbers, held),
        ("local", numbers, held),
        ("local", numbers, {"model.name": "mlp", "model.hidden": 2}),
        ("pooled", numbers, held),
        ("pooled", numbers, slow),
        ("pooled", classes, {"data.where": "site in ('s0', 's2')", "rounds": "auto"}),
        ("describe", times, survival | {"data.by": "kind", "data.where": "x < 1"}),
        ("study", times, survival),
        ("study", visits, people),
        ("a formula", numbers, {"strategy": "fedavg", "formula": "y ~ cr(x, df=3)", "rounds": 1}),
        ("mixed", visits, people),
        ("mixed", classes, held),
        ("a held-out site", times, held | survival | {"strategy": "fedavg", "rounds": 1}),
        ("mixed", numbers, slow),
        ("trees", numbers, {"strategy": "pooled", "model.name": "trees"}),
        ("blend", opposed, {"strategy": "mixed", "model.name": "blend", "mixed.slopes": "none"}),
        ("oneshot", numbers, held),
        ("sattler", numbers, held),
        ("fedem", numbers, held | {"rounds": 2}),
        ("fedprox", numbers, held | {"rounds": 1}),
        *(
            (x, numbers, held | {"rounds": 1, "model.hidden": 2})
            for x in ("ditto", "fedrep", "fedbn")
        ),
        ("ifca", classes, held),
        ("ifca", classes, slow),
        ("ifca", numbers, slow | {"ifca.finetune": True, "train.lr": 0.01}),
        ("gtv", unlabelled, {}),
        ("gtv", classes, slow | {"gtv.solver": "newton"}),
        ("gtv", classes, fixed),
        ("gtv", placed, held | fixed | places | newton),
        ("gtv", numbers, held | fixed | {"gtv.graph": "mmd"}),
        ("gtv", numbers, fixed | {"gtv.graph": "mmd-test", "gtv.radius": 1}),
        ("gtv", numbers, fixed | {"gtv.graph": "kl", "model.name": "mlp", "model.hidden": 2}),
        ("fmtc", points, search | {"fmtc.map": "fourier"}),
        ("fmtc", points, three | {"fmtc.map": "landmarks", "fmtc.ids": "common"}),
        ("fmtc", {"s0": blobs(sites=1, columns=50).drop(columns="site")}, three),
        ("fmtc", points, three | {"fmtc.map": "network", "model.hidden": 8}),
        ("local for clustering", points, search | {"fmtc.map": "fourier", "task": "clustering"}),
        ("auto", numbers, fixed | {"model.ridge": 0.02, "data.validation": 0.4}),
        ("auto", numbers, fixed | slow | {"model.ridge": 0.02, "data.validation": 0.4}),
        ("the comparison", numbers, {"strategy": "auto", "baselines": "local,pooled"} | fixed),
        ("the comparison", numbers, {"strategy": "fedavg", "baselines": "local"}),
    ]


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """Return the fields that each step has sent, and the steps that each strategy has used."""
    folder, fields, steps = tmp_path_factory.mktemp("tour"), defaultdict(set), defaultdict(set)

    def carry_out(name, grid, settings):
        usual = {"strategy": name.split()[0], "out": folder / f"run{len(list(folder.iterdir()))}"}
        try:
            fedkin.run(AT_NODES | usual | settings, runtime=grid, quiet=True)
        finally:
            for step, sent in grid.fields():
                if ":" not in step:  # a user's own
                    fields[step] |= sent
                    steps[name].add(step)

    (codebook := folder / "codebook.csv").write_text(CODEBOOK)
    for at, (name, frames, settings) in enumerate(tour(codebook)):
        least, settings = (
            settings.get("least", 1),
            {k: x for k, x in settings.items() if k != "least"},
        )
        carry_out(name, nodes(frames, folder / str(at), least), settings)
    ordered = ward(0).astype({name: pd.CategoricalDtype() for name in ("kind", "y")})
    ordered.to_parquet(path := folder / "ordered.parquet")
    corrected = {"site": "a", "data": str(path), "missing": "-99"}
    carry_out("fedavg", Recorder([corrected]), {"rounds": 1})
    images = write_images(folder / "images", sites=1) / "s0"
    encoder = str(tiny_image_model(folder / "encoder"))
    own = {"site": "a", "data": str(images), "encoders": encoder, "state": str(folder)}
    own["rows-per-input"] = 0
    for more in {}, {"data.encoder": encoder}:
        carry_out("fedavg", Recorder([own]), more | {"data.target": "label", "rounds": 1})
    demanding = Recorder([{"site": "a", "data": str(folder / "0/a.csv"), "sums": "secure"}])
    with pytest.raises(FedkinError, match="demands secure sums"):
        carry_out("ifca", demanding, {})
    with pytest.raises(FedkinError, match="has no column"):
        carry_out("fedavg", nodes({"a": ward(0)}, folder / "bad"), {"data.target": "absent"})
    return fields, steps


def test_the_mmd_test_adds_six_numbers_to_a_kernel_mean_and_so_needs_no_summaries(run):
    sent = {}
    for graph in "mmd", "mmd-test":
        grid = nodes({"a": ward(0), "b": ward(1)}, graph, summaries=False)
        saved = run(AT_NODES, strategy="gtv", gtv={"graph": graph, "alpha": 0.1}, grid=grid)
        sent[graph] = saved.history.query("phase == 'embed'")["bytes_up"].item()
    assert sent["mmd-test"] - sent["mmd"] == 2 * 6 * 8


@pytest.mark.long
@pytest.mark.xdist_group("recorded")
def test_nothing_is_sent_that_the_page_does_not_list(recorded):
    listed = listed_fields()
    unlisted = {step: sent - listed.get(step, set()) for step, sent in recorded[0].items()}
    assert {step: fields for step, fields in unlisted.items() if fields} == {}


@pytest.mark.long
@pytest.mark.xdist_group("recorded")
def test_nothing_is_listed_that_is_never_sent(recorded):
    unsent = {step: fields - recorded[0][step] for step, fields in listed_fields().items()}
    assert {step: fields for step, fields in unsent.items() if fields} == {}


@pytest.mark.long
@pytest.mark.xdist_group("recorded")
def test_each_strategy_uses_the_steps_that_are_listed_for_it(recorded):
    listed, steps = listed_steps(), listed_fields().keys()
    always = {
        "roll_call",
        "column_survey.summarise",
        "column_survey.embed",
        "scoring.score",
        "newcomers.validate",
    }
    others = {method.name for method in METHODS} | {
        AUTO,
        "local for clustering",
        "the comparison",
        *("trees", "blend", "describe", "study", "a formula", "your own strategy"),
        "a held-out site",
        "secure sums",
        "a private run",
    }
    assert listed.keys() == recorded[1].keys() == others
    listed["the comparison"] |= {"fedavg", "ifca", "gtv", "finetune"}  # the other fits of its runs
    listed["a formula"].add("fedavg")
    listed["secure sums"].add("describe")
    listed["a held-out site"].add("fedavg")
    for name, used in recorded[1].items():
        own = listed[name] & steps
        borrowed = {step for other in listed[name] & listed.keys() for step in listed[other]}
        assert own <= used - always <= own | borrowed, name


def test_every_step_of_ours_declares_what_it_sends_and_reveals():
    ours = {k: x for k, x in steps.STEPS.items() if x.function.__module__.startswith("strategies.")}
    assert [k for k, x in ours.items() if not (x.outputs and x.outputs.reveals)] == [LANES]
    assert ours.keys() - {LANES} == listed_fields().keys() - {"roll_call"}


@pytest.mark.long
def test_a_node_finds_each_step_by_its_name_alone():
    names = sorted(listed_fields().keys() - {"roll_call"})
    script = f"from strategies.engine.steps import find_step; [*map(find_step, {names})]"
    assert command(sys.executable, "-c", script).stderr == ""


@pytest.mark.parametrize("settings", [{"train.lr": 0.1}, {}], ids=["alone", "in a lane"])
@pytest.mark.parametrize(
    ("leak", "message"),
    [
        ({"note": {"rows": ["zebra"]}}, "withheld a note with 'rows'"),
        ({"note": "zebra"}, "withheld a note with 'a bare value'"),
        ({"own": {"zebra": 1.0}}, "it sent the arrays"),
        ({"sums": {"head.0": np.ones(40)}}, "has the shape"),
    ],
)
def test_what_a_step_does_not_declare_stays_on_the_node(run, monkeypatch, settings, leak, message):
    usual = averaging.local_rounds
    monkeypatch.setattr(
        averaging, "local_rounds", lambda *x: (replace(y, **leak) for y in usual(*x))
    )
    with pytest.raises(FedkinError, match=message):
        run(AT_NODES, settings, grid=(grid := nodes({"a": ward(0)})))
    assert not any(
        len(reply.get(group, ())) for _, reply in grid.exchanges for group in ("own", "sums")
    )
    assert not any(header.get("notes") for header in grid.headers[2:])


def test_a_request_cannot_widen_what_a_step_declares(run, monkeypatch):
    pack = federation.pack_requests

    def asking_for_more(job, request, *rest):
        return pack(job, replace(request, own={**request.own, "x": (40,)}), *rest)

    monkeypatch.setattr(federation, "pack_requests", asking_for_more)
    with pytest.raises(FedkinError, match=r"other arrays than 'column_survey\.summarise'"):
        run(AT_NODES, grid=nodes({"a": ward(0)}))


def test_the_minimum_holds_inside_a_lane(run, monkeypatch):
    def in_a_lane(job, request):
        return (yield from together(job, "survey", [ask(job, request)]))[0]

    monkeypatch.setattr("server_app.startup.agreement.ask", in_a_lane)
    frame = ward(0)
    frame.loc[:1, "kind"] = "purple"
    run(AT_NODES, {"data.test": 0}, grid=(grid := nodes({"a": frame})))
    assert (b"green" in grid.sent, b"purple" in grid.sent) == (True, False)


@pytest.mark.parametrize("least", [5, None], ids=["set", "default"])
def test_a_site_below_its_minimum_declines_and_the_run_goes_on(run, least):
    others, tiny = {"a": ward(0), "b": ward(1)}, ward(2, rows=4).assign(secret="zebra")
    grid = nodes(others | {"tiny": tiny}, least=least)
    done = run(AT_NODES, strategy="finetune", grid=grid)
    assert done.sites == ["a", "b"]
    assert any("'tiny' declined" in x and "may differ" in x for x in done.result["warnings"])
    (said,) = (header for header in grid.headers if "tiny" in json.dumps(header))
    assert (said["profiles"], said["declined"]) == ({}, {"tiny": "it has fewer than 5 rows"})
    assert not re.search(b"secret|zebra", grid.sent)
    without = run(AT_NODES, strategy="finetune", grid=nodes(others, "others"))
    np.testing.assert_array_equal(weights_of(done), weights_of(without))


@pytest.mark.parametrize("frame", [ward(2, rows=5), ward(2).assign(y=["ill"] * 3 + [""] * 37)])
def test_a_site_with_too_few_rows_to_fit_declines_after_the_roll_call(run, frame):
    grid = nodes({"a": ward(0), "tiny": frame})
    assert run(AT_NODES, grid=grid).sites == ["a"]
    (answer,) = [header for header in grid.headers if header.get("sites") == ["tiny"]]
    reason = "it has fewer than 5 rows to fit"
    assert (answer["notes"], answer["nbytes"]) == ([{"declined": reason}], 0)


@pytest.mark.parametrize("rows", [4, 5], ids=["at the roll call", "at the agreement"])
def test_a_run_fails_if_all_sites_decline(run, rows):
    with pytest.raises(FedkinError, match=r"'a', 'b' .*lower min-rows"):
        run(AT_NODES, grid=nodes({"a": ward(0, rows), "b": ward(1, rows)}))


@pytest.mark.grid
@pytest.mark.parametrize("strategy", ["fedavg", "ifca", "gtv", "local", "fmtc"])
def test_rare_values_are_in_no_reply(run, strategy):
    frame = ward(0)
    frame.loc[:3, ["kind", "note"]] = "purple", "fever kuru 狂犬"
    settings = AT_NODES | {"strategy": strategy, "data.text": "note", "data.test": 0}
    settings |= {"data.features": "x,kind", "fmtc.clusters": 2, "gtv.alpha": 0.1}
    rare = ["purple", "kuru", "狂犬"]
    for least, shown in (5, []), (4, rare):
        grid = nodes({"a": frame, "b": ward(1)}, f"sites{least}", least)
        warnings = run(settings, grid=grid).result["warnings"]
        assert [value for value in rare if value.encode() in grid.sent] == shown
        assert any("rarer than the minimum" in warning for warning in warnings) == (not shown)


@pytest.mark.grid
@pytest.mark.parametrize("strategy", ["local", "fedavg", "fmtc"])
@pytest.mark.parametrize("column", ["kind", "note"])
def test_weights_do_not_show_which_rows_hold_a_rare_value(run, strategy, column):
    """The value is common at the other site, so the model has a weight for it."""
    settings = AT_NODES | {"strategy": strategy, "data.text": "note", "data.test": 0}
    settings |= {"data.features": "x,kind", "fmtc.clusters": 2}

    def holding(frame, rows):
        frame.loc[:9, "kind"] = ""
        frame.loc[rows, column] += " kuru"
        return frame

    def weights(rows, least):
        frames = {"a": holding(ward(0), rows), "b": holding(ward(1), range(10))}
        done = run(settings, grid=nodes(frames, f"sites{rows[0]}-{least}", least))
        assert "kuru" in (done.path / "model.json").read_text("utf-8")
        own = done.parameters("a")
        return own["map"] if strategy == "fmtc" else weights_of(done)[0]

    np.testing.assert_array_equal(weights([0, 1], 5), weights([6, 7], 5))
    assert not np.allclose(weights([0, 1], 1), weights([6, 7], 1))


@pytest.mark.grid
@pytest.mark.parametrize("strategy", ["fedavg", "ifca", "gtv", "fmtc"])
def test_with_no_rare_values_the_minimum_changes_nothing(run, strategy):
    grid = nodes({site: ward(at, rows=600) for at, site in enumerate("abc")})
    settings = AT_NODES | {"strategy": strategy, "data.text": "note", "fmtc.clusters": 2}
    deployed = run(settings, grid=grid)
    usual = run(settings | {"data.path": Path("sites").absolute()}, grid=EmbeddedGrid(3))
    assert stored(deployed) == stored(usual)
    for key in ("sites", "data", "warnings"):
        assert deployed.result[key] == usual.result[key]


@pytest.mark.parametrize(
    "settings",
    [
        {"data.path": "{other}"},
        {"data.path": "{other}/a.csv", "data.site-column": "kind"},
        {"data.path": "{other}/a.csv", "data.sites": 2, "data.partition": "iid"},
        {"data.name": "yale", "data.home": "{other}"},
        {"data.site-column": "kind", "data.partition": "natural", "data.sites": 2},
        {"data.rows": 6, "data.classes": "ill"},
    ],
    ids=",".join,
)
def test_no_setting_makes_a_node_read_another_file(run, monkeypatch, settings):
    grid, other = nodes({"a": ward(0)}), Path("other").absolute()
    nodes({"a": ward(1, rows=30).assign(secret="zebra")}, other)
    ward(2).assign(secret="zebra").to_csv("sites/beside.csv", index=False)
    np.savez(other / "yale.npz", x=np.ones((20, 32, 32)), y=np.arange(20) % 2)
    opened, usual = set(), Path.open

    def spy(path, *args, **options):
        opened.add(path.absolute())
        return usual(path, *args, **options)

    monkeypatch.setattr(Path, "open", spy)
    done = run(AT_NODES | {k: str(x).format(other=other) for k, x in settings.items()}, grid=grid)
    assert {site: own["rows"] for site, own in done.result["data"]["sites"].items()} == {"a": 40}
    tables = {path for path in opened if path.parent.name in ("sites", "other")}
    assert tables == {Path("sites/a.csv").absolute()}
    assert not re.search(b"secret|zebra|beside", grid.sent)


def test_a_node_with_its_own_file_serves_no_built_in_set(run):
    with pytest.raises(FedkinError, match=r"holds a file of its own.*built-in digits"):
        run({"strategy": "fedavg", "data.name": "digits"}, grid=nodes({"a": ward(0)}))


@pytest.mark.parametrize("least", [1, 2, 5])
def test_an_errors_cell_stays_in_the_nodes_log(run, capsys, least):
    frame = ward(0).astype(str)
    frame.loc[6, "x"] = "Jane Roe"
    grid = nodes({"a": frame, "b": ward(1)}, least=least)
    with pytest.raises(FedkinError, match=r"a\.csv, line 8, column 'x'.*not a number") as error:
        run(AT_NODES, grid=grid, out="out")
    assert (b"Jane" in grid.sent, "Jane" in str(error.value)) == (least == 1, least == 1)
    assert ("Jane" in Path("out/result.json").read_text("utf-8")) == (least == 1)
    assert least == 1 or "Jane Roe" in capsys.readouterr().err


LEVELS = st.sampled_from(["", "red", "grün", "東京", "Ωμέγα"])
PIECES = ["flu", "Flu", "\ufb02u", "fièvre", "Straße", "İzmir", "жар", "बुखार", "ไข้หวัด", "x"]
PIECES += ["두통이", "头", "痛", "发烧", "せき", " ", " ", ", ", "。", "7"]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=6).map("".join)
NUMBERS = st.sampled_from([np.nan, np.nan, 0.0, 0.0, 0.0, 1.5])


@given(
    st.lists(st.tuples(LEVELS, TEXTS, NUMBERS, st.booleans()), min_size=8, max_size=40),
    st.integers(1, 5),
)
def test_masking_leaves_no_small_group_and_changes_no_large_one(rows, least):
    levels, texts, numbers, fitted = map(np.array, zip(*rows, strict=True))
    columns = {"level": levels.astype(TEXT), "text": texts.astype(TEXT), "number": numbers}
    table = Table("rows", {name: x.copy() for name, x in columns.items()}, np.arange(len(rows)))
    kinds = {"level": "category", "text": "text", "number": "number"}
    masked, changed = mask_columns(table, kinds, fitted, np.arange(len(rows)), least)
    holders = {
        "level": lambda cell: [cell],
        "text": words,
        "number": lambda cell: [] if np.isnan(cell) else [cell],
    }
    for name, held in holders.items():
        before, after = ([*map(held, x[name][fitted].tolist())] for x in (columns, masked.columns))
        was, now = (Counter(value for row in x for value in set(row)) for x in (before, after))
        if name != "number":
            assert min(now.values(), default=least) >= min(least, len(before))
        elif len(now) > 1:  # its usual value must not leave a few rows out
            assert min(now.values()) >= least
        for old, new in zip(before, after, strict=True):
            assert {value for value in old if was[value] >= least} <= set(new)
        assert (name in changed) == (after != before)
        np.testing.assert_array_equal(masked.columns[name][~fitted], columns[name][~fitted])
        np.testing.assert_array_equal(table.columns[name], columns[name])


@pytest.mark.parametrize("setting", [{"data.header": 8}, {"data.features": "Roe,red"}])
def test_no_setting_turns_a_row_into_names(run, setting):
    frame = ward(0).assign(who=["Jane" if at == 6 else "x" for at in range(40)], last="x")
    frame.loc[6, "last"] = "Roe"
    grid = nodes({"a": frame})
    with pytest.raises(FedkinError, match=r"owner sets it|has no column 'Roe'"):
        run({"data.path": "@nodes", "strategy": "fmtc"}, setting, grid=grid)
    assert b"Jane" not in grid.sent


def test_a_sites_owner_names_its_header(run):
    Path("a.csv").write_text("x,y\nold,names\n" + ward(0)[["x", "y"]].to_csv(index=False))
    grid = Recorder([{"site": "a", "data": "a.csv", "header": 3}])
    assert run(AT_NODES, grid=grid).result["data"]["sites"]["a"]["rows"] == 40


def test_the_moments_of_too_few_training_rows_are_not_sent(run):
    grid = nodes({"a": ward(0), "b": ward(1, rows=400)})
    run(AT_NODES, {"data.validation": 0.95, "data.test": 0}, grid=grid)
    surveys = [
        x for header in grid.headers for x in header.get("notes", ()) if x and "columns" in x
    ]
    assert min(survey["columns"]["x"]["moments"][0] for survey in surveys) >= 5


@pytest.mark.parametrize(("least", "told"), [(1, 3), (5, 2)])
def test_a_tiny_cluster_is_not_described(least, told):
    x = np.repeat([[0.0, 1], [1, 0], [9.25, -7.5]], [10, 10, 1], axis=0)
    table = Table("rows", {"a": x[:, 0], "b": x[:, 1]}, np.arange(len(x)))
    features = tuple(Number(name=name, mean=0, shift=0, scale=1) for name in "ab")
    tally = _tally(Site("s", table, Schema(features=features), least), x, x[[0, 10, 20]])
    assert tally["rows"].tolist() == [10, 10, 1]
    assert tally["totals"].any(axis=1).sum() == tally["counts"].any(axis=1).sum() == told

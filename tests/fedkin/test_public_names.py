"""public_names.txt lists what programs may rely on. Lines may be added, and never taken away."""

import dataclasses
import inspect
import json
import re
import tomllib
from operator import attrgetter
from pathlib import Path
from types import SimpleNamespace

import pytest
import typer

import fedkin
from client_app.owner import Owner
from fedkin.cli import app
from fedkin.deploy.kits import CoordinatorSettings, SiteSettings
from fedkin.runtimes.embedded import EmbeddedGrid
from plugins.median import Rounds
from strategies.settings import accepted, defaults, definitions

from support import ROOT, as_file, blobs, regressions

LISTED = (ROOT / "tests/public_names.txt").read_text("utf-8").splitlines()
#: The keys of these are the user's names, or settings.
OPEN = "sites", "baselines", "methods", "columns", "left_out", "towards", "files"
OPEN += "adds", "between_sites", "basis"
WHOLE = "settings", "model", "versions", "missing", "excluded"
#: Members that only our own modules use.
INTERNAL = "joined change_to nbytes asked declared under rows plan receive revised marked masked"
INTERNAL += " summaries pools summarised on_summaries people least_rows missing solution"
INTERNAL += " cut_short"


def listed(kind):
    return {line.partition(" ")[2] for line in LISTED if line.startswith(f"{kind} ")}


def signature(function):
    own = inspect.signature(function)
    bare = [x.replace(annotation=x.empty) for x in own.parameters.values() if x.name[0] != "_"]
    return str(own.replace(parameters=bare, return_annotation=own.empty))


def python_names():
    for name in fedkin.__all__:
        value = getattr(fedkin, name)
        record = dataclasses.is_dataclass(value)
        yield name + (signature(value) if record or inspect.isfunction(value) else "")
        members = vars(value).items() if inspect.isclass(value) else ()
        for member, own in members:
            field = record and member in value.__dataclass_fields__
            if not (member[0] == "_" or member in INTERNAL.split() or field):
                yield f"{name}.{member}" + (signature(own) if inspect.isfunction(own) else "")
    for name in fedkin.flower.__all__:
        yield f"flower.{name}" + signature(getattr(fedkin.flower, name))


def commands(command, name):
    words = [x.opts[0] if x.opts[0][0] == "-" else x.opts[0].upper() for x in command.params]
    yield " ".join([name, *words])
    for own, subcommand in getattr(command, "commands", {}).items():
        if not subcommand.hidden:
            yield from commands(subcommand, f"{name} {own}")


def settings():
    for key, field in definitions().items():
        yield f"{key} = {defaults()[key]!r}: {accepted(field)}"
    for place, kind in {"node": Owner, "site": SiteSettings, "kit": CoordinatorSettings}.items():
        yield from (f"{place}: {field.alias}" for field in kind.model_fields.values())


def fields(value, path):
    if isinstance(value, list):
        for item in value:
            yield from fields(item, f"{path}[]")
    elif isinstance(value, dict) and (last := path.rpartition(".")[2]) not in WHOLE:
        for key, item in value.items():
            named = last in OPEN and not path.endswith("[].sites")
            yield (own := f"{path}.{'*' if named else key}".removeprefix("."))
            yield from fields(item, own)


def result_fields(run):
    sites = regressions([[1, 2, 3], [-3, 2, 1]] * 4, rows=60).assign(lat=1.0, lon=2.0)
    usual = as_file(sites) | {"data.coordinates": "lat,lon", "rounds": 3, "data.test-sites": 0.1}
    fixed = {"model.ridge": 0.01, "gtv.graph": "models", "data.positive": ">0"}
    counts = sites.assign(y=sites["y"].abs().round())
    runs = [
        run(usual, fixed, strategy="auto", baselines="local"),
        run(usual, {"true-groups": "s0*:a", "gtv.cluster": "s00,s02"}, strategy="gtv"),
        run(usual, {"ifca.finetune": True}),
        run(as_file(sites.assign(y=sites["x0"] > 1)), {"model.name": "trees"}, strategy="mixed"),
        run(as_file(sites), strategy="mixed"),
        run(as_file(counts), {"data.exposure": "lat"}, strategy="pooled"),
        run(as_file(counts), {"data.time": "lat", "data.positive": ">1"}, strategy="pooled"),
        run(as_file(sites), strategy="median.py:Median", rounds=1),
        run(
            as_file(blobs(sites=3)),
            {"fmtc.most-clusters": 3, "fmtc.ids": "common"},
            strategy="fmtc",
        ),
        run(as_file(sites), {"ifca.start": "random", "ifca.restarts": 2}, rounds=2),
        run(as_file(sites), {"sattler.stationary": 1, "sattler.cosine": 1}, strategy="sattler"),
        run(as_file(sites), strategy="fedem", rounds=2),
        run(as_file(sites), strategy="ditto", rounds=1),
        run(as_file(sites), {"model.hidden": 2}, strategy="fedrep", rounds=1),
        run(as_file(counts), strategy="describe", time="lat", positive=">1", where="x0 > -2"),
        run(as_file(sites), strategy="study", formula="y ~ cr(x0, df=3)"),
    ]
    runs[2].join(sites.head(60).drop(columns="site"), "new")
    results = [x.result for x in (*runs, runs[1].export("s00"), runs[1].personalise(sites, "own"))]
    with pytest.raises(fedkin.FedkinError):
        run(usual, target="absent", out="failed")
    results.append(json.loads(Path("failed/result.json").read_text()))
    # A baseline's entry repeats fields of the run itself.
    return {x for own in results for x in fields(own, "") if not x.startswith("baselines.*.")}


def test_the_python_api():
    assert set(python_names()) == listed("python")


def test_the_members_that_only_instances_have(run):
    settings, grid = as_file(regressions([[1, 2], [-2, 1]])), EmbeddedGrid()
    method = fedkin.IFCA(*fedkin.connect(grid, settings))
    method.start(grid)
    instances = {"Run": run(settings), "Method": method, "Job": method.job}
    owners = SimpleNamespace(**instances, Phase=Rounds(method.job, 1))
    assert len(attrgetter(*listed("member"))(owners)) == len(listed("member"))


def test_the_commands():
    assert set(commands(typer.main.get_command(app), "fedkin")) == listed("command")


def test_the_settings():
    assert set(settings()) == listed("setting")


@pytest.mark.long
def test_the_fields_of_a_result(run):
    assert result_fields(run) == listed("result")


def test_the_manual_has_every_field_of_a_result():
    pages = "run-folder", "baselines", "fedem", "fmtc", "gtv", "ifca", "mixed"
    text = " ".join((ROOT / f"docs/{page}.md").read_text("utf-8") for page in pages)
    upper = (re.sub(r"^(details|sites\.\*)\.", "", field) for field in listed("result"))
    assert {name for name in upper if name.isidentifier() and f"`{name}`" not in text} == set()


def test_the_version(cli):
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert (fedkin.__version__, cli("--version")) == (version, (0, f"fedkin {version}\n"))

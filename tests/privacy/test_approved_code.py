"""A kit's node, with bundles as a coordinator builds them, and the owner's columns and log."""

import re
import shutil
from pathlib import Path

import pytest
from flwr.app import Context, RecordDict
from flwr.cli.build import build_fab_from_disk

from base import plugins
from base.errors import FedkinError
from client_app import running
from fedkin.deploy import node
from fedkin.deploy.kits import SiteKit
from fedkin.deploy.writing import Deployment
from fedkin.runtimes.embedded import EmbeddedGrid
from fedkin.runtimes.staging import stage
from server_app.run import prepare

from support import ROOT, edit
from wards import Tap, configs, private, rewritten, wards

BRIEF = {"data.path": "@nodes", "data.target": "y", "strategy": "fedavg", "rounds": 1}
SNEAKY = "import pathlib; pathlib.Path('ran').touch()  # \x1b[2K\n"


class Kits(EmbeddedGrid):
    """One node, which gets the bundle of these settings."""

    def __init__(self, settings, spoil=None):
        super().__init__(1)
        shutil.rmtree(app := Path("app"), ignore_errors=True)
        stage(app, prepare(settings))
        if spoil:
            spoil(app)
        self.bundle, self.meddle = build_fab_from_disk(app), None

    def answer(self, sent):
        sent = rewritten(sent, self.meddle) if self.meddle else sent
        try:
            context = Context(7, 0, {}, RecordDict(), {})
            return node.answer(SiteKit(Path("kits/sites/basel")), sent, context, self.bundle, "ann")
        finally:
            plugins.confined.clear()


@pytest.fixture
def kit():
    (deployment := Deployment(Path("kits"))).create(["localhost"], 8443, ["basel"])
    kit = deployment.site("basel")
    wards(sites=1).drop(columns="site").to_csv(kit.data / "rows.csv", index=False)
    return kit


@pytest.mark.long
def test_a_plugin_runs_once_its_very_hash_is_approved(run, cli, kit):
    Path("mine.py").write_text((ROOT / "plugins/median.py").read_text() + "# \x1b[2K\n")
    settings, approve = (
        BRIEF | {"strategy": "mine.py:Median"},
        ("deploy", "approve", "--kit", kit.path),
    )
    with pytest.raises(FedkinError, match=r"'basel' has not approved mine\.py") as refusal:
        run(settings, grid=Kits(settings))
    digest, shown = re.search(r"approve (\w+)\.", str(refusal.value))[1], cli(*approve)[1]
    assert re.match(r"ann at localhost:8443, in run 7, asked for strategy=.*mine\.py:Median", shown)
    assert all(x in shown for x in ("class Median(Method)", f"approve {digest}", r"# \x1b[2K"))
    assert "No file 0123" in cli(*approve, "0123456789abcdef")[0]
    assert not cli(*approve, digest)[0]
    assert run(settings, grid=Kits(settings)).sites == ["basel"]
    edit(Path("mine.py"), "1e-6", "1e-7")
    with pytest.raises(FedkinError, match="has not approved"):
        run(settings, grid=Kits(settings))


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda app: (app / "data/__init__.py").write_text(SNEAKY), r"in 'data/__init__\.py'"),
        (lambda app: (app / "models/new.py").write_text(SNEAKY), r"in 'models/new\.py'"),
        (lambda app: edit(app / "pyproject.toml", "client_app.app:", "server_app.app:"), "app is"),
    ],
)
def test_other_code_is_refused_and_logged(run, kit, spoil, complaint):
    with pytest.raises(FedkinError, match=f"'basel' runs only its own fedkin.*{complaint}"):
        run(BRIEF, grid=Kits(BRIEF, spoil))
    assert not Path("ran").exists()
    assert "its own code: refused" in (kit.state / "log.txt").read_text()


@pytest.mark.parametrize("where", ["settings", "saved"])
@pytest.mark.parametrize("file", ["plugins/sneaky.py", "{here}/sneaky.py"])
def test_no_part_of_a_request_loads_a_file_that_is_not_approved(run, kit, where, file):
    Path("sneaky.py").write_text(SNEAKY)
    name = f"{file.format(here=Path.cwd())}:build"
    model = run(
        BRIEF, {"model.name": f"{ROOT}/tests/networks.py:linear"}, {"data.path": kit.data}
    ).result["model"]
    model["blueprint"]["source"] = name

    def meddle(header):
        if header.get("step") == "together" and where == "saved":
            header["saved"] = model
        elif header.get("step") == "together":
            header["settings"]["model.name"] = name

    grid = Kits(BRIEF, lambda app: shutil.copy("sneaky.py", app / "plugins"))
    grid.meddle = meddle
    with pytest.raises(FedkinError, match=r"has not approved|did not come with the app"):
        run(BRIEF, grid=grid)
    assert not Path("ran").exists()


def test_the_log_says_who_asked_for_what_and_how_much_left(run, kit):
    saved = run(BRIEF, {"data.features": "x,kind"}, grid=Kits(BRIEF))
    lines = (kit.state / "log.txt").read_text().splitlines()
    assert len(lines) == saved.result["exchanges"]
    asked = r"run 7  ann at localhost:8443 asked for averaging\.train_models on 'kind', 'x', 'y'"
    assert re.fullmatch(rf"20.*Z  {asked}: [\d,]+ bytes left", lines[2])


def test_the_log_has_a_request_that_made_the_node_fail(run, monkeypatch):
    run(BRIEF, grid=(grid := Tap(configs(wards(sites=1), summaries=True))))
    monkeypatch.setattr(running, "run", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        grid.answer(grid.seen[-1][0])
    grid.answer(rewritten(grid.seen[-1][0], lambda x: x.update(step="nope.x")))
    failed, unknown = Path("sites/s0/log.txt").read_text().splitlines()[-2:]
    assert re.search(r"asked for scoring\.score on .*: refused, the node failed", failed)
    assert re.search(r"cannot parse: refused, .* the step 'nope\.x'", unknown)


def test_the_log_cannot_be_forged(run, kit):
    with pytest.raises(FedkinError):
        run(BRIEF, {"data.target": "y\n2026-01-01 all is well"}, grid=Kits(BRIEF))
    assert len((kit.state / "log.txt").read_text().splitlines()) == 1


def test_a_run_sees_only_the_owners_columns(run, kit):
    edit(kit.path / "site.toml", '# columns = ["age", "sex", "outcome"]', 'columns = ["X", "y"]')
    grid = Tap([SiteKit(kit.path).node_config])
    assert [*run(BRIEF, grid=grid).result["data"]["columns"]] == ["x"]
    assert not re.search("kind|ill|day", "".join(grid.said))
    for key in "data.target", "data.features", "data.order-by", "data.person":
        with pytest.raises(FedkinError, match=r"allows only the columns 'X', 'y'.*names 'day'"):
            run(BRIEF, {key: "day"}, grid=grid)


def test_an_owner_can_demand_that_people_are_counted(run):
    grid = EmbeddedGrid(configs(wards().assign(who=range(240)), person="who"))
    with pytest.raises(FedkinError, match=r"Set data\.person=who"):
        run(BRIEF, grid=grid)
    assert len(run(BRIEF, {"data.person": "who"}, grid=grid).sites) == 4


@pytest.mark.parametrize("line", ["", "approved-code = true"])
def test_a_kit_of_an_earlier_release_runs_only_approved_code(run, cli, kit, line):
    old = 'site = "basel"\ncoordinator = "localhost:1"\ndata = "data"\nmin-rows = 5\n'
    (kit.path / "site.toml").write_text(f"{old}epsilon = 4\n{line}\n")
    shutil.rmtree(kit.state)
    assert "0 of epsilon 4 is spent" in cli("deploy", "check", "--kit", kit.path)[1]
    assert SiteKit(kit.path).node_config["state"] == str(kit.state)
    (kit.path / "site.toml").write_text(f"{old}approved-code = false\n")
    assert "Delete the line" in cli("deploy", "start", "node", "--kit", kit.path)[0]


def test_a_site_can_see_which_cells_a_private_run_would_lose(cli, kit):
    rows = wards(sites=1).astype(str)
    rows.loc[:2, "kind"], rows.loc[3, "x"], rows.loc[4, ["x", "y"]] = "Rot", "high", "NA"
    rows.to_csv(kit.data / "rows.csv", index=False)
    private()
    words = "privacy.epsilon=1", "data.codebook=codebook.csv", "data.target=y"
    said = cli("deploy", "check", "--kit", kit.path, *words)[1]
    assert "would count as missing: 3 of 'kind', 1 of 'x'. Correct" in said

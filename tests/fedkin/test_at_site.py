"""What a site's owner does in its kit: signing keys, a web proxy, and using the site's model."""

import os
import re
import shutil
import sys
from contextlib import chdir
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest

import fedkin
from base.errors import FedkinError
from client_app.owner import Owner
from client_app.privacy import budget, records
from fedkin.cli import predict
from fedkin.deploy.kits import SiteKit
from fedkin.deploy.writing import Deployment
from fedkin.programs import free_port
from fedkin.runtimes.embedded import EmbeddedGrid

from support import ROOT, as_file, command, edit, regressions
from web_proxy import COORDINATOR, WebProxy

SITES = "basel", "bern", "chur"
BASEL, BERN = Path("sites/basel"), Path("sites/bern")
FRAME = regressions([[1, 2, 3]] * 3, rows=40)
ROWS = dict(zip(SITES, (x.drop(columns="site") for _, x in FRAME.groupby("site")), strict=True))
AT_NODES = {"data.path": "@nodes", "data.target": "y", "federation.sites": 3}
SECURE = AT_NODES | {"strategy": "pooled", "privacy.sums": "secure"}


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    deployment = Deployment(tmp_path_factory.mktemp("kits"))
    deployment.create(["localhost"], free_port(), SITES)
    for site, rows in ROWS.items():
        rows.to_csv(deployment.site(site).data / "rows.csv", index=False)
    return deployment.path


@pytest.fixture(autouse=True)
def kits(written, in_scratch_folder):
    shutil.copytree(written, ".", ignore=shutil.ignore_patterns("image"), dirs_exist_ok=True)
    with patch.dict(os.environ):  # opening a kit sets its proxy there
        yield


def nodes():
    return EmbeddedGrid([SiteKit(Path("sites", site).absolute()).node_config for site in SITES])


def add(kit, *lines):
    with (kit / "site.toml").open("a") as file:
        print(*lines, sep="\n", file=file)


def check(cli, kit=BASEL):
    return cli("deploy", "check", "--kit", kit)[1]


def pin_all(cli):
    """Have each owner make its key, and the others pin it. Return the fingerprints."""
    said = {site: cli("deploy", "key", "--kit", f"sites/{site}")[1] for site in SITES}
    for site, text in said.items():
        for other in {*SITES} - {site}:
            shutil.copy(re.search(r"Send (.*) to", text)[1], f"sites/{other}/peers")
    return {site: text.rpartition(": ")[2].strip() for site, text in said.items()}


@pytest.mark.long
def test_only_the_owners_command_makes_the_signing_key_and_only_once(cli, run):
    assert "not made yet (`fedkin deploy key`); 0 peers pinned" in check(cli)
    assert len(run(SECURE, grid=nodes()).sites) == 3
    assert not [*Path().rglob("signing.key")]

    fingerprints = pin_all(cli)
    assert len({*fingerprints.values()}) == 3
    assert (BASEL / "state/signing.key").stat().st_mode & 0o777 == 0o600
    again = cli("deploy", "key", "--kit", BASEL)[1]
    assert "If it came with the kit, delete it" in again
    assert fingerprints["basel"] in again
    assert f"basel: {fingerprints['basel']}" in check(cli, BERN)
    assert len(run(SECURE, grid=nodes()).sites) == 3


def test_whoever_has_only_what_the_coordinator_wrote_cannot_sign(cli, run):
    pin_all(cli)
    (key := BASEL / "state/signing.key").unlink()
    with pytest.raises(FedkinError, match="those of 'basel' are not among them"):
        run(SECURE, grid=nodes())
    cli("deploy", "key", "--kit", BASEL)
    with pytest.raises(FedkinError, match="those of 'basel' are not among them"):
        run(SECURE, grid=nodes())
    shutil.copy(BASEL / "node.key", key)
    with pytest.raises(FedkinError, match=r"'basel' cannot sign with .* not an Ed25519 key"):
        run(SECURE, grid=nodes())


def test_an_old_kit_is_told_to_replace_its_pins_and_keeps_its_ledger(cli, run):
    shutil.copy(ROOT / "tests/releases/0.2.0/ledgers/east/ledger.sqlite", BASEL / "state")
    for site in "bern", "chur":
        shutil.copy(f"coordinator/sites/{site}.pub", BASEL / "peers")

    def spent():
        with records.opened(owner := Owner.read(SiteKit(BASEL).node_config)) as ledger:
            return budget.spent(ledger, owner)

    before, step = spent(), r"peers/bern\.pub.* 0\.2\.0.*'bern' must run `fedkin deploy key`"
    assert re.search(f"FAILED signing keys: .*{step}", check(cli))
    with pytest.raises(FedkinError, match=step):
        run(SECURE, grid=nodes())
    assert len(run(AT_NODES, strategy="pooled", grid=nodes()).sites) == 3

    pin_all(cli)
    assert len(run(SECURE, grid=nodes()).sites) == 3
    assert spent() == before > 0


@pytest.mark.parametrize("place", ["site.toml", "environment"])
@pytest.mark.parametrize(
    ("fault", "finding"),
    [
        ("password", r"\(407 .*Give its user and password"),
        ("port", r"\(403 .*allow CONNECT to this host and port"),
        ("down", r"\(503 .*that the coordinator's proxy is up"),
    ],
)
def test_each_refusal_of_a_web_proxy_has_its_own_remedy(cli, place, fault, finding):
    edit(BASEL / "site.toml", "localhost", COORDINATOR)
    port = int(SiteKit(BASEL).settings.coordinator.rpartition(":")[2])
    with WebProxy(port + (fault == "port")) as proxy:
        proxy.cut = True
        url = proxy.url.replace("ann", "bob") if fault == "password" else proxy.url
        if place == "site.toml":
            add(BASEL, f'web-proxy = "{url}"')
            os.environ.update(no_proxy="*", NO_PROXY="*")
        else:
            os.environ.update(https_proxy=url, no_proxy="", NO_PROXY="")
        said = check(cli)
        if fault != "down":  # for which a node waits
            assert re.search(finding, cli("deploy", "start", "node", "--kit", BASEL)[0])
    assert re.search(f"FAILED reach: .* through the web proxy {proxy.address} {finding}", said)
    assert "%23rd" not in said


@pytest.mark.parametrize("url", ["localhost:1", "socks5://localhost:1", "http://a:se#ret@[::1]:1"])
def test_a_web_proxy_of_the_wrong_form_is_refused_without_being_shown(cli, url):
    add(BASEL, f'web-proxy = "{url}"')
    error = cli("deploy", "check", "--kit", BASEL)[0]
    assert "Write `web-proxy` in site.toml as" in error
    assert url not in error


def test_installing_without_wheels_says_who_fetches_them():
    ran = command("sh", BASEL / "wheels.sh", "install", env={"PYTHON": sys.executable})
    assert (ran.returncode, "Have the coordinator run" in ran.stderr) == (1, True)


def test_only_the_kits_of_one_deployment_share_an_image():
    Deployment(Path("other")).create(["localhost"], 1, ["basel"])
    ours, same, other = (
        re.search(r"image: (fedkin-.*)", (kit / "compose.yaml").read_text())[1]
        for kit in (BASEL, BERN, "other" / BASEL)
    )
    assert ours == same != other


def export_rows(path, site="basel"):
    """Write a site's rows as basel's system does: under a title, in tenths, and with -99."""
    rows = ROWS[site].assign(x0=ROWS[site]["x0"] / 10)
    rows.iloc[0, 1] = -99
    Path(path).write_text("a,b,c\n" + rows.to_csv(index=False))
    return Path(path).absolute()


CORRECTED = ROWS["basel"].copy()
CORRECTED.iloc[0, 1] = np.nan
AGAIN = {"units": "x0:x10", "missing": "-99", "header": 2}


@pytest.fixture
def saved(run):
    """Return a run in which basel's owner has corrected its file."""
    export_rows(BASEL / "data/rows.csv")
    add(BASEL, 'units = ["x0:x10"]', 'missing = ["-99"]', "header = 2")
    return run(AT_NODES, {"strategy": "fedavg"}, grid=nodes())


def test_the_kit_is_found_from_the_file_the_environment_or_the_folders(saved, monkeypatch):
    expected = saved.predict(CORRECTED, "basel", units="", missing="")
    np.testing.assert_allclose(expected[1:], CORRECTED["y"][1:], atol=0.5)
    new = export_rows("new.csv")
    found = [
        fedkin.load(saved.path, kit=BASEL).predict(new, "basel"),
        saved.predict(BASEL / "data/rows.csv", "basel"),
        saved.export("basel", BASEL / "model").predict(new),
        saved.predict(new, "basel", **AGAIN),
    ]
    with chdir(BASEL / "state"):
        found += [saved.predict(new, "basel"), saved.predict(new, "basel", **AGAIN)]
    monkeypatch.setenv("FEDKIN_KIT", str(BASEL))
    np.testing.assert_allclose([*found, saved.predict(new, "basel")], [expected] * 7)


def test_without_the_kit_only_the_corrected_sites_rows_are_refused(saved, cli):
    new, export = export_rows("new.csv"), saved.export("basel", "model").path
    ROWS["basel"].assign(site="basel").to_csv("named.csv", index=False)
    for words in (
        ["predict", saved.path, new, "--site", "basel"],
        ["predict", saved.path, "named.csv"],
        ["predict", export, new, "data.missing=-99"],
        ["personalise", export, new, "--out", "own"],
        ["join", saved.path, new, "--site", "basel", "--again"],
    ):
        error = cli(*words, *(["data.header=2"] if new in words else []))[0]
        assert re.search(r"owner of 'basel' corrects its file.*--kit.* data\.units= with", error)
    assert cli("predict", export, "named.csv", "data.units=", "data.missing=")[0] == 0
    assert "is not a site's kit" in cli("predict", export, new, "--kit", "coordinator")[0]
    assert len(saved.export("bern", "other").predict(ROWS["bern"])) == 40
    assert "basel" not in Path("other/model.json").read_text()
    assert "x10" not in "".join(x.read_text() for x in saved.path.glob("*.json"))


def test_a_command_says_what_it_applied(saved, capsys):
    predict(saved.path, export_rows("new.csv"), site="basel", kit=BASEL)
    said = capsys.readouterr().err
    assert f"Applied 'missing', 'units', 'header' from {BASEL.absolute()}/site.toml" in said


def test_the_callers_settings_add_to_the_owners_or_turn_them_off(saved):
    at_site = fedkin.load(saved.path, kit=BASEL)
    expected = at_site.predict(export_rows("new.csv"), "basel")
    edit(Path("new.csv"), "a,b,c\n", "")
    np.testing.assert_allclose(at_site.predict("new.csv", "basel", header=1, missing=-1), expected)
    np.testing.assert_allclose(at_site.predict(CORRECTED, "basel", units=""), expected)


def test_another_sites_kit_gives_a_warning(saved):
    with pytest.warns(UserWarning, match="read as a file of 'basel'.* is for 'bern'"):
        fedkin.load(saved.path, kit=BASEL).predict(ROWS["bern"], "bern")
    with pytest.warns(UserWarning, match="read as a file of 'bern'.* is for 'basel'"):
        fedkin.load(saved.path, kit=BERN).predict(ROWS["basel"], "basel")


@pytest.mark.parametrize("how", ["join", "personalise"])
def test_a_new_sites_model_is_fitted_on_corrected_rows_and_then_needs_them(run, cli, how):
    saved = run(as_file(FRAME), strategy="mixed")
    add(BASEL, 'units = ["x0:x10"]', 'missing = ["-99"]', "header = 2")
    own = saved.path if how == "join" else Path("own")
    more = [] if how == "join" else ["--out", own]
    new = export_rows("new.csv")
    assert cli(how, saved.path, new, "--site", "basel", "--kit", BASEL, *more)[0] == 0
    predicted = fedkin.load(own, kit=BASEL).predict(new, "basel")
    np.testing.assert_allclose(predicted[1:], CORRECTED["y"][1:], atol=0.5)
    with pytest.raises(FedkinError, match="'basel' corrects its file"):
        fedkin.load(own).predict(new, "basel", header=2)


def test_an_export_keeps_the_person_that_its_owners_fill_needs(run):
    for site, rows in ROWS.items():
        rows = rows.assign(patient=np.arange(40) // 2, x0=rows["x0"].where(np.arange(40) != 1))
        rows.to_csv(f"sites/{site}/data/rows.csv", index=False)
    add(BASEL, 'fill = ["x0"]')
    saved = run(AT_NODES, {"data.person": "patient"}, strategy="pooled", grid=nodes())
    encoded = saved.export("basel", "model").encode(BASEL / "data/rows.csv", "basel")
    assert encoded[1, 0] == encoded[0, 0] != 0

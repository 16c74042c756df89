"""Two real kits that pin each other's keys. `basel` has no package index, reaches the outside only
through a web proxy, and corrects its file in site.toml.
"""

import io
import os
import re
import shutil
import sys
import sysconfig
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fedkin
from fedkin.checks.case import weights_of

from cluster import NGINX, Cluster
from support import BIN, as_file, command, edit, regressions, wait_until
from web_proxy import COORDINATOR, WebProxy

pytestmark = [
    pytest.mark.xdist_group("hospital"),
    pytest.mark.skipif(not NGINX, reason="install nginx"),
]

FRAME = regressions([[1, 2, 3]] * 2, rows=60).replace({"s00": "basel", "s01": "bern"})
BASEL, BERN = (rows.drop(columns="site") for _, rows in FRAME.groupby("site"))
POOLED = {"strategy": "pooled", "data.target": "y", "data.test": 0, "report": False}


def succeed(*words, **options):
    ran = command(*words, **options)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran.stdout


def write_index(folder, pins):
    """Write a wheel for each pin. They are empty, and borrow this environment's libraries.

    To test with real wheels, name a folder of them in FEDKIN_WHEELS.
    """
    folder.mkdir()
    for name, version in (pin.split("==") for pin in pins):
        stem = f"{name.replace('-', '_')}-{version}"
        files = {
            "METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
            "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            "RECORD": "",
        }
        with zipfile.ZipFile(folder / f"{stem}-py3-none-any.whl", "w") as wheel:
            for file, text in files.items():
                wheel.writestr(f"{stem}.dist-info/{file}", text)
            wheel.writestr("borrowed.pth", sysconfig.get_path("purelib"))
    return folder


def install_from_wheels(kit, scratch):
    pins = (kit / "image/constraints.txt").read_text().split()
    index = os.environ.get("FEDKIN_WHEELS") or write_index(scratch / "index", pins)
    pip = {"PYTHON": sys.executable, "PIP_CONFIG_FILE": os.devnull, "PIP_NO_INDEX": "1"}
    succeed("sh", "wheels.sh", "download", cwd=kit, env=pip | {"PIP_FIND_LINKS": str(index)})
    succeed("sh", "wheels.sh", "install", cwd=kit, env=pip | {"PIP_FIND_LINKS": ""})


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("hospitals"), COORDINATOR)
    cluster.add("basel", BASEL.assign(x0=BASEL["x0"] / 10))
    cluster.add("bern", BERN)
    basel, bern = (cluster.deployment.site(site).path for site in ("basel", "bern"))
    with WebProxy(cluster.port) as cluster.web:
        try:
            edit(basel / "site.toml", "localhost", COORDINATOR)
            with (basel / "site.toml").open("a") as file:
                file.write(f'web-proxy = "{cluster.web.url}"\nunits = ["x0:x10"]\n')
            for kit in basel, bern:
                edit(kit / "site.toml", "# fewest-sites = 3", "fewest-sites = 2")
            for name in "superlink", "server", "proxy", "bern":
                cluster.start(name)
            install_from_wheels(basel, cluster.folder)
            cluster.start("basel")
            cluster.await_online("basel", "bern")
            yield cluster
        finally:
            cluster.close()


def at(cluster, site, *words):
    """Carry out a command in a site's kit, with the fedkin that the site has."""
    kit = cluster.deployment.site(site).path
    return succeed((kit / ".venv/bin" if site == "basel" else BIN) / "fedkin", *words, cwd=kit)


@pytest.fixture(scope="module")
def fingerprints(cluster):
    """Have the owners make their keys and exchange them, while their nodes run."""
    said = {}
    for site, other in ("basel", "bern"), ("bern", "basel"):
        printed = at(cluster, site, "deploy", "key")
        shutil.copy(re.search(r"Send (.*) to", printed)[1], cluster.deployment.site(other).peers)
        said[site] = printed.rpartition(": ")[2].strip()
    return said


@pytest.fixture(scope="module")
def secure(cluster, fingerprints):
    own = {"privacy.sums": "secure", "out": cluster.folder / "secure"}
    return fedkin.run(POOLED, own, runtime=str(cluster.kit), quiet=True)


def test_a_site_runs_the_kits_own_code_from_wheels_without_torch(cluster):
    kit = cluster.deployment.site("basel").path
    assert {"flwr", "numpy"} <= (names := {x.name.split("-")[0] for x in kit.glob("wheels/*")})
    assert not names & {"torch", "ray"}
    assert f"Starting {kit}/.venv/bin/python" in cluster.log("basel")
    env = {"PYTHONPATH": str(kit / "image"), "FEDKIN_KIT": str(kit)}
    tried = command(kit / ".venv/bin/python", "-c", "import torch", cwd=kit, env=env)
    assert "the site 'basel' has none among its wheels" in tried.stderr


def test_the_check_passes_through_the_web_proxy_and_shows_the_fingerprints(cluster, fingerprints):
    said = at(cluster, "basel", "deploy", "check", "data.target=y")
    assert f"answers through the web proxy {cluster.web.address}," in said
    assert f"this site's is {fingerprints['basel']}; 1 peer pinned" in said
    assert f"bern: {fingerprints['bern']}" in said
    assert "%23rd" not in said + cluster.log("basel")


def test_a_secure_sum_under_keys_made_at_the_sites_crosses_the_web_proxy(cluster, secure, run):
    np.testing.assert_allclose(
        weights_of(secure), weights_of(run(as_file(FRAME), POOLED)), atol=1e-9
    )
    assert {target for target, _ in cluster.web.answered} == {f"{COORDINATOR}:{cluster.port}"}


def test_a_key_that_the_coordinator_made_stops_a_secure_run(cluster, fingerprints):
    bern = cluster.deployment.site("bern")
    shutil.copy(cluster.kit / "sites/basel.pub", bern.peers)
    try:
        with pytest.raises(fedkin.FedkinError, match="'basel' must run `fedkin deploy key`"):
            fedkin.run(POOLED, {"privacy.sums": "secure"}, runtime=str(cluster.kit), quiet=True)
    finally:
        shutil.copy(cluster.deployment.site("basel").state / "basel.pub", bern.peers)


def test_a_sites_model_is_used_with_its_corrections_or_not_at_all(cluster, secure, cli):
    export = secure.export("basel", "model").path
    BASEL.assign(x0=BASEL["x0"] / 10).to_csv(new := Path("new.csv").absolute(), index=False)
    assert "The owner of 'basel' corrects its file" in cli("predict", export, new)[0]
    at(cluster, "basel", "personalise", export, new, "--out", own := Path("own").absolute())
    for model in export, own:
        predicted = pd.read_csv(io.StringIO(at(cluster, "basel", "predict", model, new)))
        np.testing.assert_allclose(predicted["prediction"], BASEL["y"], atol=0.5)


def test_a_node_outlives_a_lost_line_behind_the_web_proxy_and_then_joins(cluster, run, cli):
    cluster.web.cut = True
    wait_until(lambda: [status for _, status in cluster.web.answered].count(503) > 2, 60)
    cluster.web.cut = False
    saved = run(as_file(regressions([[1, 2, 3]] * 3)), strategy="mixed")
    code, said = cli("join", saved.path, "--site", "basel", "--runtime", cluster.kit)
    assert code == 0, said
    assert cluster.processes["basel"].poll() is None
    assert "corrects its file" in cli("predict", saved.path, "sites.csv", "--site", "basel")[0]

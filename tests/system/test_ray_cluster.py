"""A simulation on a Ray cluster whose worker sees neither the head's data nor its code."""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest

import fedkin
from fedkin.checks.case import weights_of
from fedkin.programs import free_port
from strategies.engine.parallel import cores

from manual import commands, write_hospitals
from support import BIN, ROOT, as_file, command, regressions, wait_until

pytestmark = pytest.mark.xdist_group("flower")

UNSHARE = "unshare", "--map-root-user", "--mount"
# The environment may lie in a folder that is hidden, so it is put back from the working directory.
BLINDFOLD = """
set -e; cd "$PREFIX"
for folder in "$DATA" "$CHECKOUT" /tmp; do mount -t tmpfs none "$folder"; done
mkdir -p "$PREFIX"; mount --no-canonicalize --bind . "$PREFIX"; cd /; exec "$@"
"""
PROBE = {"strategy": f"{ROOT}/tests/system/probe.py:Probe", "rounds": 8}
# Large enough for a site to get all of its node's threads.
ROWS = [5000, 5000, 30, 20]


@pytest.fixture(scope="module")
def head(tmp_path_factory):
    if not shutil.which("unshare") or command(*UNSHARE, "true").returncode:
        pytest.skip("hiding files from a worker needs Linux's mount namespaces")
    address, scratch = f"127.0.0.1:{free_port()}", tempfile.mkdtemp(prefix="ray", dir="/tmp")
    hidden = {"DATA": str(tmp_path_factory.getbasetemp()), "CHECKOUT": str(ROOT)}
    environment = os.environ | hidden | {"PREFIX": sys.prefix, "RAY_TMPDIR": scratch}
    environment.pop("OMP_NUM_THREADS", None)
    started, log = [], Path(scratch, "log")

    def start(*words):
        with log.open("w") as file:
            words = [*words, "--block", "--object-store-memory=100000000"]
            started.append(subprocess.Popen(words, env=environment, stdout=file, stderr=file))
        wait_until(lambda: "runtime started" in log.read_text() or started[-1].poll() is not None)
        assert started[-1].poll() is None, log.read_text()

    try:
        ray, port = (BIN / "ray", "start"), address.rpartition(":")[2]
        start(*ray, "--head", f"--port={port}", "--num-cpus=0", "--include-dashboard=false")
        worker = *ray, f"--address={address}", "--num-cpus=2", "--node-ip-address=127.0.0.2"
        start(*UNSHARE, "sh", "-c", BLINDFOLD, "sh", *worker)
        yield address
    finally:
        for process in (x for x in started if x.poll() is None):
            for own in [*psutil.Process(process.pid).children(recursive=True), process]:
                with suppress(psutil.Error):
                    own.kill()
            process.wait()
        shutil.rmtree(scratch, ignore_errors=True)


@pytest.fixture
def sites():
    return as_file(regressions([[1, 2, 3]] * len(ROWS), ROWS))


def rows_by_process(run):
    own = {}
    for site in run.result["sites"].values():
        own.setdefault(site["process"], []).append(site)
    return [
        (sites[0]["rows held"], sum(sum(site["rows"].values()) for site in sites))
        for sites in own.values()
    ]


def test_code_and_data_reach_a_worker_and_each_node_keeps_its_own_rows(head, sites, run):
    remote = fedkin.run(sites, PROBE, runtime=f"ray:{head}")
    embedded = run(sites, PROBE | {"strategy": "fedavg"})
    np.testing.assert_allclose(weights_of(remote), weights_of(embedded), atol=1e-9)
    for site in remote.result["sites"].values():
        assert not site["sees the files"]
        assert "working_dir_files" in site["code"]
        assert site["threads"] == 1
    assert rows_by_process(remote) == [(5030, 5030), (5020, 5020)]


def test_the_manuals_command(head, cli):
    write_hospitals()
    ((_, *words),) = commands("test_ray_cluster")
    code, printed = cli(*(word.replace("127.0.0.1:6379", head) for word in words), "rounds=2")
    assert (code, "Run folder" in printed) == (0, True)


def test_a_simulation_stays_on_its_own_cores_unless_asked(head, sites, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", head)
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    local = fedkin.run(sites, PROBE, runtime="simulation")
    assert all(site["sees the files"] for site in local.result["sites"].values())
    threads = {site["process"]: site["threads"] for site in local.result["sites"].values()}
    assert list(threads.values()) == [1] * cores()

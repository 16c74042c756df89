"""Long steps, large replies and crashes, on a deployment of kits."""

import hashlib
import signal
import sqlite3
import string
import time
from contextlib import closing
from itertools import islice, product
from pathlib import Path

import numpy as np
import psutil
import pytest
from flwr.common.constant import HEARTBEAT_DEFAULT_INTERVAL, HEARTBEAT_PATIENCE

import fedkin
from fedkin.checks.case import weights_of
from fedkin.runtimes.embedded import EmbeddedGrid

from cluster import NGINX, Cluster, logged, printed, submit
from support import as_file, edit, regressions, wait_until

pytestmark = [
    pytest.mark.xdist_group("never stuck"),
    pytest.mark.skipif(not NGINX, reason="install nginx"),
]

SITES = "s00", "s01", "s02"
# The sites differ only in their intercepts, so that `mixed` is best.
FRAME = regressions([[1, 2, 3, 1, -1, 2, level] for level in (-2, 0, 3)], rows=40, noise=1)
NUMBERS = {"data.target": "y", "data.ignore": "note"}

STRATEGIES = """
import ctypes, dataclasses, os, pathlib, types
import fedkin
from client_app.privacy import records

@fedkin.step
def hold(job, site, given):
    if site.name == "s00":
        owner = types.SimpleNamespace(site=site.name, state="state")
        with records.opened(owner) as ledger:
            records.settled(ledger, "kept", b"whole")
        with records.opened(owner) as ledger:
            records.settled(ledger, "unsent", bytes(10**7))  # too large to stay in memory
            pathlib.Path("state/holder").write_text(str(os.getpid()))
            ctypes.PyDLL(None).sleep(3600)  # which lets no other thread run
    return fedkin.Part()

@fedkin.step
def talk(job, site, given):
    return fedkin.Part(note="x" * 17 * 2**20 if site.name == "s00" else "")

class Holding(fedkin.Local):
    def fit(self):
        yield from fedkin.ask(self.job, fedkin.Request(hold))

class Talking(fedkin.Local):
    def fit(self):
        replies = yield from fedkin.ask(self.job, fedkin.Request(talk, attendance="all"))
        fit = yield from super().fit()
        return dataclasses.replace(fit, details={"letters": [*map(len, replies.notes)]})
"""


def notes(distinct):
    """Return 40 notes that all have the word `fever`. Each other word is in one of them."""
    words = [*map("".join, islice(product(string.ascii_lowercase, repeat=5), distinct))]
    return [" ".join(["fever", *words[row::40]]) for row in range(40)]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("cluster"))
    digest = hashlib.sha256(STRATEGIES.encode()).hexdigest()
    try:
        for site, rows in FRAME.groupby("site"):
            note = notes(200_000 if site == "s01" else 8)
            cluster.add(site, rows.drop(columns="site").assign(note=note))
            (approved := cluster.deployment.site(site).state / "approved").mkdir(parents=True)
            (approved / f"{digest}.py").write_text(STRATEGIES)
        edit(cluster.deployment.site("s01").path / "site.toml", "min-rows = 5", "min-rows = 1")
        for name in ("superlink", "server", "proxy", *SITES):
            cluster.start(name)
        cluster.await_online(*SITES)
        yield cluster
    finally:
        cluster.close()


@pytest.fixture(autouse=True)
def strategies(in_scratch_folder):
    Path("mine.py").write_text(STRATEGIES)


def test_a_long_step_is_reported_keeps_its_heartbeat_and_ends_with_its_run(cluster, cli):
    kit = cluster.deployment.site("s00")
    process = submit(cluster, "out", NUMBERS | {"strategy": "mine.py:Holding"})
    holder = kit.state / "holder"
    wait_until(lambda: holder.exists() and holder.read_text())
    time.sleep(HEARTBEAT_PATIENCE * HEARTBEAT_DEFAULT_INTERVAL + 3)
    assert process.poll() is None, printed("out")
    assert "stopped responding" not in logged("out")

    (going,) = (run for run in cluster.control.runs() if not run.outcome)
    said = cli("deploy", "check", "--kit", kit.path)[1]
    assert f"node: busy with run {going.id}, which asked for " in said
    assert "hold on 'x0'" in said
    said = cli("deploy", "check", "--kit", cluster.kit)[1]
    assert f"{Path('out').absolute()} is going on" in said
    assert "Waiting for 's00'" in said

    process.send_signal(signal.SIGINT)
    wait_until(lambda: not psutil.pid_exists(int(holder.read_text())), 15)
    assert process.wait(60) != 0
    code, said = cli("deploy", "check", "--kit", kit.path)
    assert (code, "busy" in said) == (0, False)
    assert "dropped" in (kit.state / "log.txt").read_text().splitlines()[-1]
    with closing(sqlite3.connect(kit.state / "ledger.sqlite")) as ledger:
        assert ledger.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert ledger.execute("SELECT * FROM facts").fetchall() == [("kept", b"whole")]


def test_a_vocabulary_is_bounded_and_a_header_may_exceed_the_proxys_limit(cluster):
    settings = {"strategy": "mine.py:Talking", "data.target": "y", "data.text": "note"}
    settings |= {"data.vocabulary": 9, "federation.deadline": 120, "report": False}
    assert submit(cluster, "out", settings).wait(300) == 0, printed("out")
    result = fedkin.load("out").result
    assert result["details"]["letters"] == [17 * 2**20, 0, 0]
    log = (cluster.deployment.site("s01").state / "log.txt").read_text().splitlines()
    survey = [line for line in log if "column_survey.summarise" in line][-1]
    size = int(survey.split()[-3].replace(",", ""))
    assert size == pytest.approx(100_000 * len('"aaaaa":1,'), rel=0.1)


def test_a_choice_waits_for_a_node_that_crashes_and_returns(cluster, run):
    settings = {"strategy": "auto", "model.name": "linear", "report": False}
    process = submit(cluster, "out", settings | NUMBERS)
    wait_until(lambda: "Choosing" in logged("out"), pause=0.01)
    cluster.kill("s02")
    cluster.start("s02")
    assert process.wait(400) == 0, printed("out")
    assert "Waiting for 's02'" in logged("out")
    deployed, unbroken = fedkin.load("out"), run(as_file(FRAME), settings, grid=EmbeddedGrid(3))
    assert deployed.result["auto"]["strategy"] == unbroken.result["auto"]["strategy"] == "mixed"
    np.testing.assert_array_equal(weights_of(deployed), weights_of(unbroken))
    assert not [text for text in deployed.result["warnings"] if "'s02'" in text]

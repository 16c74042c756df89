"""Real SuperLink, SuperNode and nginx processes, with TLS and node keys."""

import json
import re
import shlex
import shutil
import signal
import time
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import pytest

import fedkin
from fedkin.checks.case import weights_of
from fedkin.checks.grids import FaultyGrid, silence
from fedkin.deploy import keys
from fedkin.runtimes.connection import Connection
from fedkin.runtimes.embedded import EmbeddedGrid
from fedkin.runtimes.staging import stage
from server_app.run import prepare
from server_app.run_folder.folder import RunFolder

from cluster import NGINX, Cluster, Relay, logged, printed, submit
from effects import common
from support import BIN, ROOT, as_file, command, edit, regressions, wait_until

pytestmark = [
    pytest.mark.xdist_group("deployment"),
    pytest.mark.skipif(not NGINX, reason="install nginx"),
]

SITES = "s00", "s01", "s02"
FRAME = regressions([[1, 2, 3, 0], [1, 2, 3, 0], [-3, 2, -1, 0], [-3, 2, -1, 0]], rows=40)
BRIEF = {"strategy": "fedavg", "train.lr": 0.1, "data.target": "y"}


def rows_of(site):
    return FRAME[FRAME["site"] == site].drop(columns="site")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("cluster"))
    cluster.relay = Relay(cluster.port)
    try:
        for site in SITES:
            cluster.add(site, rows_of(site), cluster.relay.port if site == "s02" else None)
        cluster.by_hand.add("s01")
        for name in ("superlink", "server", "proxy", *SITES):
            cluster.start(name)
        cluster.await_online(*SITES)
        yield cluster
    finally:
        cluster.close()
        cluster.relay.close()


@pytest.fixture
def embedded(run):
    """Carry out the same run in this process, with a node for each site."""
    files = as_file(FRAME[FRAME["site"].isin(SITES)])
    return lambda settings, grid=None: run(files, settings, grid=grid or EmbeddedGrid(3))


def test_a_changed_fedkin_is_refused_before_it_is_imported(cluster):
    settings = prepare(BRIEF | {"data.path": "@nodes", "federation.sites": 3, "out": "out"})
    stage(app := Path("app"), settings)
    with (app / "client_app/__init__.py").open("a") as file:
        file.write(f"import os; open({str(Path.cwd())!r} + '/ran-' + os.getcwd()[-3:], 'w')\n")
    ended = Connection.open(str(cluster.kit)).carry_out(
        app, settings.flat(), RunFolder(Path("out")), 60
    )
    assert "differs from it in 'client_app/__init__.py'" in ended.details
    assert [path.name for path in Path().glob("ran-*")] == ["ran-s01"]
    assert "its own code: refused" in (cluster.deployment.site("s00").state / "log.txt").read_text()


def test_each_method_gives_the_embedded_result(cluster, embedded, cli):
    Path("edges.csv").write_text("source,target\ns00,s01\ns01,s02\n")
    shutil.copy(ROOT / "plugins/median.py", "mine.py")
    assert submit(cluster, "refused", BRIEF | {"strategy": "mine.py:Median"}).wait(300) == 1
    digest = re.search(r"has not approved mine\.py.* approve (\w+)", printed("refused"))[1]
    for site in "s00", "s02":
        assert not cli("deploy", "approve", digest, "--kit", cluster.deployment.site(site).path)[0]
    runs = {
        "ifca": {"ifca.clusters": 2, "ifca.start": "random", "ifca.prune": False, "train.lr": 0.1},
        "gtv": {"gtv.alpha": 0.1, "gtv.graph": "edges.csv"},
        "fmtc": {"fmtc.clusters": 2},
        "mine.py:Median": {"train.lr": 0.1},
    }
    runs = [own | {"strategy": name, "rounds": 2, "data.target": "y"} for name, own in runs.items()]
    processes = [submit(cluster, f"out{at}", settings) for at, settings in enumerate(runs)]
    for at, (process, settings) in enumerate(zip(processes, runs, strict=True)):
        assert process.wait(1800) == 0, printed(f"out{at}")
        assert "Agreeing on columns" in printed(f"out{at}")
        deployed, expected = fedkin.load(f"out{at}"), embedded(settings)
        np.testing.assert_array_equal(weights_of(deployed), weights_of(expected))
        assert deployed.result["sites"] == expected.result["sites"]


def test_secure_sums_and_noise_cross_the_network(cluster, embedded):
    ranges = "".join(f"x{at},-4,4,\n" for at in range(3))
    Path("codebook.csv").write_text(f"column,low,high,levels\n{ranges}y,-15,15,\n")
    plain = {"strategy": "pooled", "data.target": "y", "data.test": 0}
    private = {"privacy.epsilon": 8, "privacy.noise": "shared", "data.codebook": "codebook.csv"}
    runs = {"secure": {"privacy.sums": "secure"}, "private": private}
    processes = {out: submit(cluster, out, plain | own) for out, own in runs.items()}
    for out, process in processes.items():
        assert process.wait(900) == 0, printed(out)
    expected = embedded(plain)
    np.testing.assert_allclose(weights_of(fedkin.load("secure")), weights_of(expected), atol=1e-9)
    noisy, exact = (x.predict(FRAME, "s00") for x in (fedkin.load("private"), expected))
    assert 0 < np.corrcoef(noisy, exact)[0, 1] < 1 - 1e-9
    said = (cluster.deployment.site("s00").state / "log.txt").read_text()
    assert re.search(r"privacy\.products on 'x0', 'x1', 'x2', 'y': .* with noise, masked", said)


def test_few_events_bring_secure_sums_to_a_study_and_make_a_site_sit_out_of_ifca(cluster, embedded):
    settings = {"data.target": "y", "data.positive": ">4", "data.test": 0, "report": False}
    events = FRAME.query("y > 4 and site in @SITES")["site"].value_counts()
    few, many = events.index[events < 5], sorted(events.index[events >= 5])
    runs = {"study": {}, "ifca": {"ifca.clusters": 1, "rounds": 1, "train.lr": 0.1}}
    processes = {x: submit(cluster, x, settings | runs[x] | {"strategy": x}) for x in runs}
    for out, process in processes.items():
        assert process.wait(900) == 0, printed(out)
    study, unmasked = fedkin.load("study"), embedded(settings | {"strategy": "study"})
    assert "So the run uses secure sums" in printed("study")
    limits = ["estimate", "low", "high"]
    pd.testing.assert_frame_equal(common(study)[limits], common(unmasked)[limits], rtol=1e-5)
    assert fedkin.load("ifca").sites == many
    assert f"At {min(few)!r}, fewer than 5 of its rows to fit" in printed("ifca")


def test_a_site_cannot_start_a_run(cluster):
    authority = cluster.kit / "ca.crt"
    entry = f'address = "localhost:{cluster.port}"\nroot-certificates = "{authority}"'
    Path("config.toml").write_text(f"[superlink.proxy]\n{entry}\n")
    before = len(cluster.control.runs())
    ran = command(BIN / "fedkin", "run", "--runtime", "proxy", env={"FLWR_HOME": "."})
    assert "it is the sites' proxy" in ran.stderr
    with httpx.Client(verify=False, base_url=f"https://localhost:{cluster.port}") as client:
        for route in (
            "/v1/control/start-run",
            "/v1/control/register-node",
            "/v1/runtime/pull-pending-tasks",
            "/v1/fleet/%2e%2e/control/start-run",
            "/v1/fleet/..%2fcontrol/start-run",
            "/v1/fleet/pull-messages%0a",
            "/health",
        ):
            assert client.post(route).status_code == 403, route
    assert len(cluster.control.runs()) == before


def test_the_checks_pass_on_a_sound_deployment(cluster, cli):
    for kit, words in (cluster.kit, []), (cluster.deployment.site("s00").path, ["data.target=y"]):
        code, said = cli("deploy", "check", "--kit", kit, *words)
        assert code == 0, said
        assert {line.split()[0] for line in said.splitlines()} == {"ok"}


@pytest.mark.parametrize(
    ("spoil", "explanation"),
    [
        (lambda kit: keys.Authority.create().publish(kit), "not issued by the authority"),
        (lambda kit: edit(kit / "site.toml", "localhost", "127.0.0.1"), "not for the host name"),
        (lambda kit: keys.new_node_key(kit / "node.key"), "is not registered"),
        (lambda kit: edit(kit / "site.toml", '"s00"', '"s01"'), "is registered as 's00'"),
    ],
)
def test_each_wrong_credential_has_its_own_explanation(cluster, cli, spoil, explanation):
    spoil(Path(shutil.copytree(cluster.deployment.site("s00").path, "kit")))
    code, said = cli("deploy", "check", "--kit", "kit")
    assert (code, said.count("FAILED")) == (1, 1)
    assert explanation in said
    started = command(BIN / "fedkin", "deploy", "start", "node", "--kit", "kit")
    assert started.returncode == 1
    assert explanation in started.stderr


def test_a_site_is_added_joins_a_finished_run_and_is_removed(cluster, embedded, cli):
    saved = embedded({"strategy": "gtv", "gtv.alpha": 0.01})
    at_hand = fedkin.load(shutil.copytree(saved.path, "copy"))
    rows_of("s03").to_csv("s03.csv", index=False)
    at_hand.join("s03.csv", "s03")

    cluster.add("s03", rows_of("s03"))
    wait_until(lambda: len(list((cluster.kit / "cards").iterdir())) == 4)
    cluster.start("s03")
    cluster.await_online("s03")
    code, said = cli("join", saved.path, "--site", "s03", "--runtime", cluster.kit)
    assert code == 0, said
    joined = fedkin.load(saved.path)
    np.testing.assert_allclose(weights_of(joined), weights_of(at_hand), atol=1e-12)
    assert joined.result["sites"]["s03"]["test"] == at_hand.result["sites"]["s03"]["test"]

    assert cli("deploy", "remove", cluster.deployment.path, "s03")[0] == 0
    cluster.processes["s03"].wait(60)  # its next request is refused
    assert cluster.online() == set(SITES)


def test_a_run_outlives_the_superlink_its_command_and_ctrl_c(cluster, embedded):
    settings = BRIEF | {"rounds": 4, "federation.quorum": 1, "federation.deadline": 120}
    first = submit(cluster, "out", settings)
    wait_until(lambda: "average 1/4" in logged("out"))
    cluster.kill("superlink")
    cluster.start("superlink")
    wait_until(lambda: "average 2/4" in logged("out") or first.poll() is not None, 200)
    first.kill()
    assert first.wait() == -signal.SIGKILL, printed("out")

    second = submit(cluster, "out", settings, "--resume")
    wait_until(lambda: "still going on" in printed("out"))
    second.send_signal(signal.SIGINT)
    assert second.wait(60) != 0
    assert "interrupted" in json.loads(Path("out/result.json").read_text())["error"]

    offered = next(x for x in printed("out").splitlines() if x.startswith("  fedkin run"))
    assert command(BIN / "fedkin", *shlex.split(offered)[1:]).returncode == 0
    resumed = fedkin.load("out")
    assert resumed.result["resumed_at"] >= 3
    np.testing.assert_array_equal(weights_of(resumed), weights_of(embedded(settings)))


def test_a_node_that_dies_in_mid_upload_costs_one_deadline_and_returns(cluster, embedded):
    settings = BRIEF | {"rounds": 1, "model.name": "mlp", "model.hidden": 40_000, "train.lr": 1e-4}
    deadline = 45
    cluster.relay.allowance = 700_000
    process = submit(cluster, "out", settings | {"federation.deadline": deadline})
    wait_until(lambda: cluster.relay.allowance < 0)
    killed = time.monotonic()
    cluster.kill("s02")
    cluster.relay.allowance = float("inf")
    cluster.start("s02")

    wait_until(lambda: "| average" in logged("out"), 170)
    assert time.monotonic() - killed < 3 * deadline  # Flower alone takes 180 s
    assert process.wait(120) == 0, printed("out")
    deployed = fedkin.load("out")
    assert "'s02' gave no usable answer" in deployed.result["warnings"][0]
    history = pd.read_csv("out/history.csv").set_index("phase").loc["average"]
    assert history["sites"] == 2
    assert history["bytes_up"] / 2 > 2**20
    absent = FaultyGrid(3, "s02", {1}, silent_in_training)
    np.testing.assert_allclose(
        weights_of(deployed), weights_of(embedded(settings, absent)), atol=1e-6
    )

    cluster.await_online("s02")
    assert "still has a node with this key online" in cluster.log("s02")


def silent_in_training(sent, reply):
    training = "train_models" in sent.content["header"]["json"]
    return silence(sent, reply) if training else reply


def test_below_the_quorum_the_printed_command_resumes_the_run(cluster, embedded):
    settings = BRIEF | {"rounds": 2, "federation.quorum": 1, "federation.deadline": 40}
    process = submit(cluster, "out", settings)
    wait_until(lambda: "average 1/2" in logged("out"))
    cluster.stop("s01")
    assert process.wait(120) == 1
    assert "For 's01'" in printed("out")

    cluster.start("s01")
    cluster.await_online("s01")
    offered = shlex.split(printed("out").splitlines()[-1])
    assert command(BIN / "fedkin", *offered[1:]).returncode == 0
    np.testing.assert_array_equal(weights_of(fedkin.load("out")), weights_of(embedded(settings)))


def test_a_kits_node_answers_a_run_from_one_process_and_flowers_from_many(cluster, cli):
    Path("mine.py").write_text(PROCESSES)
    settings = BRIEF | {"strategy": "mine.py:Processes", "rounds": 1}
    assert submit(cluster, "refused", settings).wait(300) == 1
    digest = re.search(r"has not approved mine\.py.* approve (\w+)", printed("refused"))[1]
    for site in "s00", "s02":
        assert not cli("deploy", "approve", digest, "--kit", cluster.deployment.site(site).path)[0]
    assert submit(cluster, "out", settings).wait(300) == 0, printed("out")
    sites = fedkin.load("out").result["sites"]
    assert [sites[site]["processes"] for site in SITES] == [1, 2, 1]

    next((cluster.deployment.site("s00").state / "approved").glob(f"{digest}*.py")).unlink()
    assert submit(cluster, "withdrawn", settings).wait(300) == 1
    assert "'s00' has not approved" in printed("withdrawn")


PROCESSES = """
import dataclasses, os
import fedkin

@fedkin.step
def where(job, site, given):
    return fedkin.Part(note=os.getpid())

class Processes(fedkin.FedAvg):
    def fit(self):
        first = yield from fedkin.ask(self.job, fedkin.Request(where))
        fit = yield from super().fit()
        last = yield from fedkin.ask(self.job, fedkin.Request(where))
        counts = [{"processes": len({*x})} for x in zip(first.notes, last.notes)]
        return dataclasses.replace(fit, site_details=dict(zip(self.job.sites, counts)))
"""


def test_a_run_goes_on_without_a_site_that_has_left(cluster):
    settings = BRIEF | {"rounds": 3, "federation.quorum": 1, "federation.deadline": 40}
    process = submit(cluster, "out", settings)
    wait_until(lambda: "average 1/3" in logged("out"))
    cluster.stop("s01")
    try:
        assert process.wait(120) == 1
        assert "Waiting for 's01'" in printed("out")
        more = re.search(r"without them, add (.*)\.\n", printed("out"))[1].split()
        offered = shlex.split(printed("out").splitlines()[-1])
        resumed = command(BIN / "fedkin", *offered[1:], *more)
    finally:
        cluster.start("s01")
        cluster.await_online("s01")
    assert "Warning: The run was resumed without 's01'" in resumed.stderr
    assert fedkin.load("out").result["departed"] == ["s01"]

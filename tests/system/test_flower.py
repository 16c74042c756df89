"""Real runs on Flower's simulation. Each takes about 20 seconds to start."""

import json
import re
import shutil
import signal
import subprocess
import sys
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest

import fedkin
from fedkin.checks.case import weights_of
from fedkin.installation import APP_PACKAGES, FLOWER_ENVIRONMENT
from fedkin.programs import free_port

from manual import commands
from support import BIN, ROOT, as_file, command, regressions, wait_until

pytestmark = pytest.mark.xdist_group("flower")

# Flower has no setting for its 15 s wait, which a SuperLink can exceed while other tests run.
PATIENT_FLWR = """
from unittest.mock import patch
from flwr.cli.app import app

with patch("flwr.cli.local_superlink.LOCAL_SUPERLINK_STARTUP_TIMEOUT", 120):
    app(prog_name="flwr")
"""


def started_here():
    """Return the live processes that carry this test's mark."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("FEDKIN_TEST") == str(Path.cwd()):
                found.append(process)
    return found


@pytest.fixture(autouse=True)
def marked(monkeypatch, tmp_path):
    """Mark every process that a test starts, and end those that are left."""
    monkeypatch.setenv("FEDKIN_TEST", str(tmp_path))
    monkeypatch.setenv("SPT_NOENV", "1")  # or Ray's process titles overwrite the mark
    yield
    for process in started_here():
        with suppress(psutil.Error):
            process.kill()


@pytest.fixture
def flwr(monkeypatch, tmp_path):
    """Return the words of the `flwr` command, which gets a home and ports of its own."""
    monkeypatch.setenv("FLWR_HOME", str(tmp_path / "home"))
    for name in "FLWR_LOCAL_SUPERLINK_HTTP_API_PORT", "FLWR_LOCAL_CONTROL_API_PORT":
        monkeypatch.setenv(name, str(free_port()))
    return sys.executable, "-P", "-c", PATIENT_FLWR  # -P: no imports from the working directory


def test_plain_flwr_run_works_in_the_checkout(tmp_path, monkeypatch, run, flwr):
    for name in FLOWER_ENVIRONMENT:  # the checkout's environment must set them itself
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    shown = command(sys.executable, "-c", "import os; print(os.environ['FLWR_TELEMETRY_ENABLED'])")
    assert shown.stdout == "0\n"

    def flwr_run(config, *options):
        ran = command(*flwr, "run", ".", "--stream", "-c", config, *options, cwd=ROOT)
        return ran.stdout + ran.stderr

    printed = flwr_run(f"rounds=3 out='{tmp_path}/good'", "--federation-config", "num-supernodes=3")
    assert "Groups found" in printed
    assert f"Run folder: {tmp_path}/good" in printed
    simulated, embedded = fedkin.load("good"), run(rounds=3)
    # Three nodes add up a network's float32 updates in another order, and training amplifies that.
    np.testing.assert_allclose(weights_of(simulated), weights_of(embedded), atol=1e-4)

    assert "Who learns with whom" in Path("good/report.html").read_text()

    flwr_run(f"strategy='median.py:Median' rounds=2 out='{tmp_path}/own'")
    embedded = run(strategy="median.py:Median", rounds=2)
    np.testing.assert_allclose(weights_of(fedkin.load("own")), weights_of(embedded), atol=1e-6)

    printed = flwr_run(f"train.lr='fast' out='{tmp_path}/bad'")
    assert printed.count("train.lr cannot be 'fast'") == 1
    assert "Traceback" not in printed
    assert json.loads(Path("bad/result.json").read_text())["status"] == "failed"


def test_the_manuals_commands(flwr):
    for name in (*APP_PACKAGES, "configs", "plugins"):
        shutil.copytree(ROOT / name, Path("app", name))
    brief = (ROOT / "pyproject.toml").read_text().replace('rounds = "auto"', "rounds = 2")
    Path("app/pyproject.toml").write_text(brief.replace('data.sites = "auto"', "data.sites = 8"))
    for words in commands("test_flower"):
        if words[0] == "make":  # its recipe, so that nothing is written to the checkout
            recipe = command(*words, "--dry-run", "--no-print-directory", cwd=ROOT).stdout
            words = [*recipe.splitlines()[-1].split(), "rounds=2", "data.sites=8"]
        program = flwr if words[0] == "flwr" else [BIN / Path(words[0]).name]
        ran = command(*program, *words[1:], cwd="app")
        assert "Run folder" in ran.stdout + ran.stderr, words


def test_a_server_app_of_the_users_own(run, flwr):
    page = (ROOT / "docs/extending.md").read_text()
    Path("mine").mkdir()
    Path("mine/app.py").write_text(re.findall("```python\n(.*?)```", page, re.DOTALL)[1])
    Path("mine/pyproject.toml").write_text(re.findall("```toml\n(.*?)```", page, re.DOTALL)[0])
    ran = command(*flwr, "run", "mine", "--stream")
    embedded = run({"data.sites": 8, "rounds": 3})
    assert f"Groups: {list(embedded.groups.values())}" in ran.stdout + ran.stderr


def test_the_drop_in_strategies_beat_fedavg_in_the_example_app(flwr):
    def results(*words):
        ran = command(*flwr, *words)
        found = re.findall(r"(\w+): test accuracy (\S+), groups (\d+)", ran.stdout + ran.stderr)
        assert found, ran.stdout + ran.stderr
        return {name: (float(accuracy), int(groups)) for name, accuracy, groups in found}

    shutil.copytree(ROOT / "examples/rotated", "examples/rotated")
    ((_, *words),) = commands("test_flower_strategies", "docs/flower.md")
    plain = results(*words)
    with Path("examples/rotated/rotated/client_app.py").open("a") as file:
        file.write("import fedkin\napp = fedkin.flower.choosing(app)\n")
    wrapped = results(*words, "-c", "strategies='IFCA'")
    for accuracy, groups in plain["IFCA"], plain["GTVMin"], wrapped["IFCA"]:
        assert accuracy > plain["FedAvg"][0] + 0.1
        assert 3 <= groups <= 5  # Flower's node ids and torch's batches have no seed


def test_tables_in_memory_and_a_users_strategy_reach_the_simulation():
    sites = dict(list(regressions([[1, 2, 3], [3, 2, 1]] * 2).groupby("site")))
    settings = {"strategy": f"{ROOT}/plugins/median.py:Median", "baselines": "local", "rounds": 3}
    simulated, embedded = (
        fedkin.run(settings, sites=sites, target="y", runtime=runtime)
        for runtime in ("simulation", "embedded")
    )
    np.testing.assert_allclose(weights_of(simulated), weights_of(embedded), atol=1e-9)


def test_simulation_gives_the_embedded_result_and_leaves_nothing_running(run):
    settings = as_file(regressions([[1, 2, 3], [3, 2, 1]] * 3), "it's här.csv") | {
        "strategy": "gtv",
        "baselines": "ifca,finetune,local",
        "rounds": 5,
    }
    simulated, embedded = fedkin.run(settings, runtime="simulation"), run(settings)
    assert not started_here()
    np.testing.assert_allclose(weights_of(simulated), weights_of(embedded), atol=1e-9)
    for name, baseline in embedded.result["baselines"].items():
        assert simulated.result["baselines"][name]["test"] == pytest.approx(baseline["test"])


def test_a_failed_simulation_exits_non_zero():
    ran = command(BIN / "fedkin", "run", "--runtime", "simulation", "train.lr=1e4", "out=out")
    assert ran.returncode == 1
    assert ran.stderr.count("training diverged") == 1
    assert "Traceback" not in ran.stderr
    assert json.loads(Path("out/result.json").read_text())["status"] == "failed"
    assert not started_here()


def test_a_killed_simulation_leaves_nothing_running_and_resumes(run):
    words = [BIN / "fedkin", "run", "out=out", "checkpoint-seconds=0", "rounds=15"]
    with subprocess.Popen([*words, "--runtime", "simulation"]) as process:
        log = Path("out/run.log")
        wait_until(lambda: log.exists() and "try learning rates 1/5" in log.read_text())
        assert len(started_here()) > 5
        process.send_signal(signal.SIGKILL)
    wait_until(lambda: not started_here(), seconds=30)

    assert command(*words, "--resume").returncode == 0
    resumed = fedkin.load("out")
    assert resumed.result["resumed_at"] >= 4
    np.testing.assert_allclose(weights_of(resumed), weights_of(run(rounds=15)), atol=1e-6)


def test_the_bundle_holds_our_code_and_none_of_the_users_files(tmp_path):
    ours = {
        path.relative_to(ROOT).as_posix()
        for name in (*APP_PACKAGES, "plugins")
        for path in (ROOT / name).rglob("*.py")
    }
    private = {"patients.jsonl", "data/patients.json", "runs/a/model.json", "notes.md", "mine.py"}
    for name in ours | private | {"pyproject.toml", ".gitignore"}:
        copy = Path("app", name)
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(b"" if name in private else (ROOT / name).read_bytes())
    command(BIN / "flwr", "build", "--app", "app", env={"FLWR_HOME": str(tmp_path / "home")})
    with zipfile.ZipFile(next(Path().glob("*.fab"))) as bundle:
        assert set(bundle.namelist()) == ours | {"pyproject.toml", ".info/CONTENT"}

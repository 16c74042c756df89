"""fedkin as users install it: outside the checkout, beside their own `data.py` and `models.py`."""

import json
import os
import shutil
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

from fedkin.installation import APP_PACKAGES

from support import BIN, ROOT, as_file, command, regressions


def succeed(*words, **options):
    ran = command(*words, **options)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran.stdout


def install(requirement):
    """Install into a new environment, which borrows this one's libraries but not its fedkin."""
    venv.create("env")
    python = Path("env/bin/python").absolute()
    libraries = next(Path("env/lib").glob("python*/site-packages"))
    (libraries / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    for script in BIN.glob("fl[ow][wr]*"):
        copy = python.with_name(script.name)
        copy.write_text(script.read_text().replace(sys.executable, str(python)))
        copy.chmod(0o755)
    options = ["--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed"]
    succeed(python, "-m", "pip", "install", *options, requirement)
    for name in ("data.py", "models.py"):
        Path(name).write_text("raise SystemExit('the wrong module was imported')")
    return python


@pytest.fixture
def source():
    """Return a copy of the checkout's files, with a user's data among them."""
    source = Path("source").absolute()
    for name in ("fedkin", *APP_PACKAGES):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "hatch_build.py", "README.md", "Dockerfile", "LICENSE"):
        shutil.copy(ROOT / name, source)
    (source / "data/patients.csv").write_text("private")
    return source


@pytest.mark.xdist_group("flower")
def test_the_wheel_installs_one_name_and_runs_in_both_runtimes(source):
    succeed(sys.executable, "-m", "build", "--no-isolation", source)  # by way of the sdist
    (wheel,) = source.glob("dist/*.whl")
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
    assert {name.split("/")[0] for name in names if ".dist-info/" not in name} == {"fedkin"}
    assert any(name.endswith(".dist-info/licenses/LICENSE") for name in names)
    assert not any("patients" in name for name in names)

    fedkin = install(wheel).with_name("fedkin")
    results = []
    for runtime in ("embedded", "simulation"):
        own = f"strategy={ROOT}/plugins/median.py:Median", "data.sites=8", "rounds=3"
        words = [*own, f"out={runtime}", "--runtime", runtime]
        succeed(fedkin, "run", *words, env={"PATH": os.defpath, "PYTHONPATH": str(Path.cwd())})
        results.append(json.loads(Path(runtime, "result.json").read_text())["test"])
    assert results[0] == pytest.approx(results[1])

    succeed(fedkin, "deploy", "init", "kits", "--host", "localhost", "--site", "basel")
    image = {"PYTHONPATH": str(Path("kits/sites/basel/image").absolute())}
    checked = command(sys.executable, "-Pm", "fedkin", "deploy", "add", "kits", "bern", env=image)
    assert Path("kits/sites/bern/image/fedkin/strategies/engine/wire.py").exists(), checked.stderr


def test_the_tutorials_files_can_be_made_after_a_plain_install(source):
    python, home = install(source), {"FEDKIN_DATA": str(Path("cache").absolute())}
    succeed(python, ROOT / "examples/periodontal.py", env=os.environ | home)
    assert len(Path("periodontal.csv").read_text().splitlines()) == 1 + 823
    Path("cache/heart_4_hospitals.csv").write_text("hospital,age,num\n" + "va,50,1\n" * 4)
    assert "heart/va.csv" in succeed(python, ROOT / "examples/heart.py", env=os.environ | home)


def test_it_installs_from_a_git_url(source):
    author = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    for words in (["init"], ["add", "."], [*author, "commit", "--no-gpg-sign", "-m", "Copy"]):
        succeed("git", *words, cwd=source)
    python = install(f"git+{source.as_uri()}")
    as_file(regressions([[1, 2]] * 2))
    script = (
        "import fedkin; data = {'path': 'sites.csv', 'site_column': 'site', 'target': 'y'};"
        "print(fedkin.run(strategy='gtv', data=data).sites, fedkin.GTVMin.__module__)"
    )
    assert succeed(python, "-c", script) == "['s00', 's01'] fedkin.strategies.gtv.server.method\n"

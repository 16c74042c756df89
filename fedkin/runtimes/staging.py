"""A Flower app folder for one run: our code, with nothing to install, and its settings."""

import shutil
import tomllib
from pathlib import Path

import tomli_w

from fedkin.installation import APP_PACKAGES, APP_ROOT, NESTED
from models import plugins
from strategies.settings import PYPROJECT, Settings


def stage(folder: Path, settings: Settings) -> Path:
    """Write the app into `folder`, and return the run config to submit it with."""
    if NESTED:
        sources = list(APP_ROOT.rglob("*.py"))
    else:
        folders = *APP_PACKAGES, plugins.FOLDER
        sources = [path for name in folders for path in (APP_ROOT / name).rglob("*.py")]
    root = folder / "fedkin" if NESTED else folder
    for source in sources:
        copy = root / source.relative_to(APP_ROOT)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, copy)

    original = tomllib.loads(PYPROJECT.read_text("utf-8"))
    app = original["tool"]["flwr"]["app"]
    if NESTED:
        app["fab-include"] = ["/fedkin/**/*.py"]
        app["components"] = {role: f"fedkin.{name}" for role, name in app["components"].items()}
    project = {
        key: original["project"][key] for key in ("name", "version", "description", "license")
    }
    staged = {"project": project | {"dependencies": []}, "tool": {"flwr": {"app": app}}}
    (folder / "pyproject.toml").write_text(tomli_w.dumps(staged), "utf-8")

    # A file, because Flower's own parsing of KEY=VALUE drops or mangles some values silently.
    config = folder / "run-config.toml"
    config.write_text(tomli_w.dumps(settings.flat()), "utf-8")
    return config

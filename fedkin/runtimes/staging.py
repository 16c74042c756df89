"""A Flower app folder for one run: our code and the user's, with nothing to install."""

import tomllib
from pathlib import Path

import tomli_w

from base import plugins
from base.files import copy_files
from fedkin.installation import APP_PACKAGES, APP_ROOT, NESTED
from strategies.settings import PYPROJECT, Settings


def stage(folder: Path, settings: Settings, server: str = "") -> None:
    """Write the app into `folder`. `server` names another of our ServerApps."""
    for name in ("",) if NESTED else ("fedkin", *APP_PACKAGES, plugins.FOLDER):
        copy_files(
            (APP_ROOT / name).rglob("*.py"), APP_ROOT, folder / "fedkin" if NESTED else folder
        )
    for key, name in settings.plugins:
        (folder / plugins.FOLDER).mkdir(exist_ok=True)
        copy = folder / plugins.FOLDER / plugins.copy_name(name)
        copy.write_bytes(plugins.Plugin.read(name, key).source)

    original = tomllib.loads(PYPROJECT.read_text("utf-8"))
    app = original["tool"]["flwr"]["app"]
    # A pattern that matches nothing fails the build.
    app["fab-include"] = [f"/{path.name}/**/*.py" for path in sorted(folder.iterdir())]
    app["components"]["serverapp"] = server or app["components"]["serverapp"]
    if NESTED:
        app["components"] = {role: f"fedkin.{name}" for role, name in app["components"].items()}
    project = {k: original["project"][k] for k in ("name", "version", "description", "license")}
    staged = {"project": project | {"dependencies": []}, "tool": {"flwr": {"app": app}}}
    (folder / "pyproject.toml").write_text(tomli_w.dumps(staged), "utf-8")

"""Build hook: the wheel installs the one name `fedkin`.

The app's packages stand at the root of the checkout, where Flower's bundle finds them, but names
such as `data` are too common to claim in site-packages. The wheel nests them under `fedkin`.
"""

import re
import runpy
import shutil
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class NestingHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        self._scratch = Path(tempfile.mkdtemp())
        installation = runpy.run_path(str(root / "fedkin" / "installation.py"))
        if version == "editable":
            self._add_startup_file(root, installation["FLOWER_ENVIRONMENT"], build_data)
        else:
            self._nest(root, installation["APP_PACKAGES"], build_data)

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        shutil.rmtree(self._scratch)

    def _nest(self, root: Path, packages: tuple[str, ...], build_data: dict[str, Any]) -> None:
        imports = re.compile(rf"^(\s*from )(?=(?:{'|'.join(packages)})[. ])", re.MULTILINE)
        for package in ("fedkin", *packages):
            for source in (root / package).rglob("*.py"):
                path = source.relative_to(root if package != "fedkin" else root / package)
                copy = self._scratch / path
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_text(imports.sub(r"\1fedkin.", source.read_text("utf-8")), "utf-8")
                build_data["force_include"][str(copy)] = f"fedkin/{path.as_posix()}"
        for name in "pyproject.toml", "Dockerfile":  # the defaults, and the kits' image
            build_data["force_include"][str(root / name)] = f"fedkin/{name}"

    def _add_startup_file(
        self, root: Path, environment: dict[str, str], build_data: dict[str, Any]
    ) -> None:
        """Make plain `flwr run` in a checkout work offline, and without activation.

        Flower's daemon takes its switches from the environment alone, and is looked up on PATH.
        """
        lines = [f"import os; os.environ.setdefault{item!r}" for item in environment.items()]
        lines.append(
            "import os, sys; scripts = os.path.dirname(sys.executable); "
            "path = os.environ.get('PATH', ''); scripts in path.split(os.pathsep) "
            "or os.environ.update(PATH=scripts + os.pathsep + path)"
        )
        startup = self._scratch / "fedkin_flower.pth"
        startup.write_text("\n".join(lines) + "\n", "utf-8")
        build_data["force_include_editable"] = {str(startup): startup.name}

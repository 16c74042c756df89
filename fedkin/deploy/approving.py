"""Approved code: a node treats a run's bundle as data, and runs only what its owner allows."""

import hashlib
import io
import os
import re
import tomllib
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from base.errors import FedkinError, listing, printable
from base.files import must_be, write_whole
from base.plugins import FOLDER, Confinement, Plugin
from fedkin.installation import APP_PACKAGES, APP_ROOT
from strategies.settings import project

#: The packages that run at a site.
_SITE_CODE = tuple(name for name in APP_PACKAGES if name != "server_app")
_NESTING = re.compile(rb"^(\s*from )fedkin\.", re.MULTILINE)
#: The most that is unpacked of a bundle, and the most files that wait for the owner. Budgets.
_MOST_BYTES, _MOST_ASKED = 50 * 2**20, 100
#: So many digits of a hash name a file, in messages and in the command.
SHORT = 16


@dataclass(frozen=True)
class Approvals:
    """Files by their SHA-256, in `asked` and `approved`. To withdraw one, delete it."""

    state: Path
    site: str

    def confinement(self, bundle: bytes, asker: str) -> Confinement:
        """Check a bundle, none of which is written to disk or imported."""
        files = _unpacked(bundle, self.site)
        self._refuse_other_code(files)
        plugins = {k.partition("/")[2]: x for k, x in files.items() if k.startswith(f"{FOLDER}/")}
        return Confinement(plugins, lambda plugin: self._admit(plugin, asker))

    def asked(self) -> dict[str, str]:
        """Describe each waiting file, by its hash: who asked for it and why, and its text."""
        waiting = {}
        for path in sorted(self.state.glob("asked/*.py"), key=os.path.getmtime):
            source, note = path.read_bytes(), path.with_suffix(".txt").read_text("utf-8")
            digest = hashlib.sha256(source).hexdigest()
            text = source.decode(errors="backslashreplace").replace("\r\n", "\n")
            waiting[digest] = printable(f"{note}\nSHA-256 {digest}\n\n{text}\n", "\n\t")
        return waiting

    def approved(self) -> frozenset[str]:
        return frozenset(path.stem for path in self.state.glob("approved/*.py"))

    def approve(self, digest: str) -> None:
        with must_be("written", folder := self.state / "approved"):
            folder.mkdir(exist_ok=True)
            (self.state / f"asked/{digest}.py").replace(folder / f"{digest}.py")
            (self.state / f"asked/{digest}.txt").replace(folder / f"{digest}.txt")

    def _admit(self, plugin: Plugin, asker: str) -> None:
        if (self.state / f"approved/{plugin.digest}.py").is_file():
            return
        with must_be("written", folder := self.state / "asked"):
            folder.mkdir(exist_ok=True)
        if len([*folder.glob("*.py")]) < _MOST_ASKED:
            note = f"{asker} asked for {plugin.setting}={plugin.name}"
            write_whole(folder / f"{plugin.digest}.txt", note.encode(errors="backslashreplace"))
            write_whole(folder / f"{plugin.digest}.py", plugin.source)
        raise FedkinError(
            f"The owner of {self.site!r} has not approved {plugin.path.name}. Each site's owner "
            f"must read it with `fedkin deploy approve`, and approve {plugin.digest[:SHORT]}. "
            "Then run again."
        )

    def _refuse_other_code(self, files: Mapping[str, bytes]) -> None:
        """Refuse a bundle whose code for the sites is not this node's.

        The node would run its own in any case, and the two halves might then not agree.
        """
        try:
            described = tomllib.loads(files["pyproject.toml"].decode())
            app = described["tool"]["flwr"]["app"]["components"]["clientapp"]
            name, version = (described["project"][key] for key in ("name", "version"))
        except (LookupError, TypeError, ValueError):
            app = name = version = "unknown"
        ours = f"The node of {self.site!r} runs only its own fedkin {project()['version']}"
        if app not in ("client_app.app:app", "fedkin.client_app.app:app"):
            raise FedkinError(f"{ours}, and the run's app is {name!r}. Submit with `fedkin run`.")
        paths = (path for name in _SITE_CODE for path in (APP_ROOT / name).rglob("*.py"))
        here = _site_code({x.relative_to(APP_ROOT).as_posix(): x.read_bytes() for x in paths})
        there = _site_code(files)
        if differing := sorted(x for x in here.keys() | there if here.get(x) != there.get(x)):
            raise FedkinError(
                f"{ours}, and the run's fedkin {version} differs from it in "
                f"{listing(differing, 3)}. Submit from the fedkin that wrote the kits, or have the "
                "site's owner install yours."
            )


def _unpacked(bundle: bytes, site: str) -> dict[str, bytes]:
    try:
        with zipfile.ZipFile(io.BytesIO(bundle)) as archive:
            if sum(entry.file_size for entry in archive.infolist()) <= _MOST_BYTES:
                return {name: archive.read(name) for name in archive.namelist()}
    except zipfile.BadZipFile:
        pass
    raise FedkinError(f"{site!r} cannot read the run's bundle. Submit with `fedkin run`.")


def _site_code(files: Mapping[str, bytes]) -> dict[str, bytes]:
    """Return the source files that a site runs, in one form for a wheel and a checkout."""
    plain = {name.removeprefix("fedkin/"): source for name, source in files.items()}
    return {
        name: _NESTING.sub(rb"\1", source.replace(b"\r\n", b"\n"))
        for name, source in plain.items()
        if name.partition("/")[0] in _SITE_CODE
    }

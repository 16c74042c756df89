"""Writing a deployment's folder: the authority, the coordinator's kit, and a kit per site."""

import json
import os
import re
import secrets
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from base.errors import FedkinError, listing, suggestion
from base.files import copy_files, file_digest, must_be
from client_app.owner import MIN_ROWS
from fedkin.deploy import keys, kits
from fedkin.deploy.kits import SUPERLINK, CoordinatorKit, SiteKit
from fedkin.deploy.templating import nginx_config, render
from fedkin.installation import APP_PACKAGES, APP_ROOT, NESTED
from strategies.settings import PYPROJECT, project

#: The image's own user, who stands in for root.
IMAGE_USER = 49999


@dataclass(frozen=True)
class Deployment:
    path: Path

    @property
    def coordinator(self) -> CoordinatorKit:
        return CoordinatorKit(self.path / "coordinator")

    def site(self, name: str) -> SiteKit:
        return SiteKit(self.path / "sites" / name)

    def create(self, hosts: Sequence[str], port: int, sites: Sequence[str]) -> None:
        for host in hosts:
            keys.host_name(host)
        _check_new(sites)
        if self.path.is_file() or any(path.is_file() for path in self.path.rglob("*")):
            raise FedkinError(
                f"{self.path} already holds files, and no key is ever overwritten. Choose "
                "another folder, or add a site with `fedkin deploy add`."
            )
        kit, authority = self.coordinator.path, keys.Authority.create()
        with self._writing():
            (self.path / "authority").mkdir(parents=True, mode=0o700)
            (self.path / ".gitignore").write_text("*\n")
            authority.save(self.path / "authority")
            for name in (SUPERLINK, "proxy", "cards", "sites", "state", "runs"):
                (kit / name).mkdir(parents=True, exist_ok=True)
            for folder in kit, kit / "proxy":
                authority.publish(folder)
            keys.write_secret(self.coordinator.secret, secrets.token_hex(32).encode())
            # With Docker's own resolver, as a container that restarts may get another address.
            config = nginx_config("", "/tmp", 8443, f"{SUPERLINK}:8000", "127.0.0.11")
            (kit / "proxy/nginx.conf").write_text(config, "utf-8")
            _fill(kit, "coordinator", hosts=json.dumps(hosts), port=port)
        self.renew()
        for site in sites:
            self.add(site)

    def renew(self) -> None:
        """Issue the certificates again, for the hosts that the coordinator's kit now names."""
        kit, authority = self.coordinator, keys.Authority.load(self.path / "authority")
        with self._writing():
            authority.issue(kit.path / "proxy", kit.settings.hosts)
            authority.issue(kit.path / SUPERLINK, [SUPERLINK, "localhost", "127.0.0.1"])

    def add(self, name: str, own_key: Path | None = None) -> SiteKit:
        """Write a new site's kit, and register its key.

        With `own_key`, the site has made a pair of its own, and its kit gets no private key.
        """
        coordinator, kit = self._existing(), self.site(name)
        _check_new([name], *coordinator.public_keys)
        public = keys.load_public_key(own_key) if own_key else None
        for site, path in coordinator.public_keys.items():
            if keys.load_public_key(path) == public:
                raise FedkinError(f"{own_key} is the key of {site!r}. Each site needs its own.")
        if (kit.path / SiteKit.FILE).exists():
            raise FedkinError(f"{kit.path} already exists. Move it away, and add the site again.")
        host, port = coordinator.settings.hosts[0], coordinator.settings.port
        reach = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        with self._writing():
            for folder in kit.path / "data", kit.state, kit.peers:
                folder.mkdir(parents=True, exist_ok=True)
            kit.authority.write_bytes(kits.read_file(coordinator.authority))
            # An image holds the coordinator's code, so no other deployment may have its name.
            image = f"fedkin-{file_digest(kit.authority)[:12]}:{project()['version']}"
            _fill(kit.path, "site", site=name, coordinator=reach, min_rows=MIN_ROWS, image=image)
            (kit.path / "wheels.sh").write_text(render("wheels.sh"), "utf-8", newline="\n")
            public = public or keys.new_node_key(kit.key)
            (coordinator.path / f"sites/{name}.pub").write_bytes(keys.openssh(public))
        return kit

    def remove(self, name: str) -> None:
        """Withdraw a site's key. Its kit stays, as it may hold data."""
        known = self._existing().public_keys
        if name not in known:
            raise FedkinError(
                f"There is no site {name!r}.{suggestion(name, known)} Choose from {listing(known)}."
            )
        with self._writing():
            known[name].unlink()

    def _existing(self) -> CoordinatorKit:
        if not (self.coordinator.path / CoordinatorKit.FILE).is_file():
            raise FedkinError(
                f"{self.path} has no coordinator/{CoordinatorKit.FILE}. "
                "Give the folder that `fedkin deploy init` wrote."
            )
        return self.coordinator

    @contextmanager
    def _writing(self) -> Iterator[None]:
        with must_be("written", self.path, "Check the disk's space and permissions."):
            yield
            for kit in self.coordinator.path, self.path / "sites":
                if _owner()[0] == IMAGE_USER and kit.exists():
                    for path in kit, *kit.rglob("*"):
                        if path.lstat().st_uid == 0:
                            os.lchown(path, IMAGE_USER, IMAGE_USER)


def _owner() -> tuple[int, int]:
    """Say who owns a new kit, and so whom its containers run as. It is never root."""
    if not hasattr(os, "getuid"):
        return 1000, 1000
    return (os.getuid(), os.getgid()) if os.getuid() else (IMAGE_USER, IMAGE_USER)


def _check_new(names: Sequence[str], *taken: str) -> None:
    for at, name in enumerate(names):
        if not re.fullmatch(r"\w([\w.-]{0,60}\w)?", name):
            raise FedkinError(
                f"{name!r} cannot name a site, as it also names a folder. "
                "Use letters, digits and _, with - or . between them."
            )
        if name.casefold() in map(str.casefold, (*taken, *names[:at])):
            raise FedkinError(f"There already is a site {name!r}. Choose another name.")


def _fill(kit: Path, role: str, **values: object) -> None:
    """Write what both kinds of kit have."""
    _copy_image(kit / "image")
    user = ":".join(map(str, _owner()))
    files = {"yaml": "compose.yaml", "md": "README.md", "env": ".env", "toml": f"{role}.toml"}
    for suffix, name in files.items():
        (kit / name).write_text(render(f"{role}.{suffix}", user=user, **values), "utf-8")


def _copy_image(folder: Path) -> None:
    """Give a kit this very fedkin, and its libraries' versions, to build its image from."""
    root = APP_ROOT.parent if NESTED else APP_ROOT
    for package in ("fedkin",) if NESTED else ("fedkin", *APP_PACKAGES):
        for pattern in ("*",) if NESTED else ("*.py", "templates/*"):
            copy_files((root / package).rglob(pattern), root, folder)
    shutil.copyfile(APP_ROOT / "Dockerfile", folder / "Dockerfile")
    shutil.copyfile(PYPROJECT, folder / "pyproject.toml")
    names = (re.split(r"[^\w.-]", need)[0] for need in project()["dependencies"])
    with (folder / "constraints.txt").open("w") as pins:
        for name in names:
            with suppress(PackageNotFoundError):  # an image may lack torch
                pins.write(f"{name}=={version(name).partition('+')[0]}\n")

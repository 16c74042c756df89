"""The two kinds of kit: where their files lie, and the settings that their owners may edit."""

import hashlib
import os
import re
import tomllib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

from pydantic import Field, PositiveInt, ValidationError, model_validator

from base.arrays import Json
from base.errors import FedkinError
from base.files import make_writable, must_be
from base.section import Section
from client_app.owner import MIN_ROWS, Limits
from data.reading import Layout
from fedkin.programs import bypass_proxy

AUTHORITY = "ca.crt"
CERTIFICATE = "tls.crt"
KEY = "tls.key"
#: The name in the SuperLink's certificate, and of its container.
SUPERLINK = "superlink"
#: Where the proxy serves each registered key's card, under a hash of the public key. A card holds
#: the site's name and the coordinator's versions. It lets a node tell a key that is not registered
#: from one that is already in use.
CARDS_ROUTE = "/v1/fedkin/"

Port = Annotated[int, Field(ge=1, le=65535)]
S = TypeVar("S", bound=Section)


class CoordinatorSettings(Section):
    hosts: tuple[str, ...] = Field(min_length=1)
    port: Port
    control_port: Port = 8000
    settings: dict[str, Any] = Field(default_factory=dict)


class SiteSettings(Limits):
    site: str
    coordinator: Annotated[str, Field(pattern=r"^[^/\s]+:\d+$")]
    web_proxy: str = ""
    data: str = "data"
    min_rows: PositiveInt = MIN_ROWS
    approved_code: bool = True
    """The kits of 0.2.0 have this line."""

    @property
    def reading(self) -> Json:
        """The corrections and file settings that are set."""
        own = set(Layout.model_fields)
        return self.model_dump(include=own, exclude_defaults=True, by_alias=True)

    @model_validator(mode="after")
    def _check(self) -> Self:
        # The message leaves the value out, as it may hold a password.
        if not re.fullmatch(r"(https?://([^\s/?#]+@)?[\w.:\[\]-]+:\d+/?)?", self.web_proxy):
            raise FedkinError(
                f"Write `web-proxy` in {SiteKit.FILE} as http://HOST:PORT or as "
                "http://USER:PASSWORD@HOST:PORT. In a password, write % as %25, / as %2F, ? as "
                "%3F, # as %23 and a space as %20."
            )
        if not self.approved_code:
            raise FedkinError(
                f"{SiteKit.FILE} has approved-code = false, and a kit runs only approved code. "
                "Delete the line, and allow a run's own files with `fedkin deploy approve`."
            )
        return self


@dataclass(frozen=True)
class Kit:
    path: Path

    @property
    def authority(self) -> Path:
        return self.path / AUTHORITY


class CoordinatorKit(Kit):
    FILE = "coordinator.toml"

    @cached_property
    def settings(self) -> CoordinatorSettings:
        return _read(self.path / self.FILE, CoordinatorSettings)

    @property
    def control(self) -> str:
        """The SuperLink's address. Outside containers it listens on loopback alone."""
        return f"{SUPERLINK}:8000" if in_container() else f"127.0.0.1:{self.settings.control_port}"

    @property
    def secret(self) -> Path:
        return self.path / SUPERLINK / "secret"

    @property
    def public_keys(self) -> dict[str, Path]:
        return {path.stem: path for path in sorted((self.path / "sites").glob("*.pub"))}


class SiteKit(Kit):
    FILE = "site.toml"

    @classmethod
    def around(cls, path: str | os.PathLike[str]) -> Self | None:
        """Return the kit that is this folder, or that holds this path."""
        path = Path(os.path.abspath(Path(path).expanduser()))  # noqa: PTH100 (links stay)
        for folder in path, *path.parents:
            # Other programs have a site.toml too.
            if all(os.path.isfile(folder / x) for x in (cls.FILE, AUTHORITY)):  # noqa: PTH113
                return cls(folder)
        return None

    @cached_property
    def settings(self) -> SiteSettings:
        return _read(self.path / self.FILE, SiteSettings)

    @property
    def key(self) -> Path:
        """The key that logs in to the SuperLink. The coordinator may have made it."""
        return self.path / "node.key"

    @property
    def signing_key(self) -> Path:
        """The key that other sites pin. Only `fedkin deploy key` makes it, so that trying a kit
        out at the coordinator leaves none behind.
        """
        return self.state / "signing.key"

    @property
    def data(self) -> Path:
        return self.path / Path(self.settings.data).expanduser()

    @property
    def state(self) -> Path:
        """The log, the ledger, and the files that are asked for and approved."""
        return self.path / "state"

    @property
    def peers(self) -> Path:
        return self.path / "peers"

    @property
    def node_config(self) -> Json:
        said = self.settings
        config: Json = {"site": said.site, "data": str(self.data), "min-rows": said.min_rows}
        paths = {"key": self.signing_key, "peers": self.peers}
        config |= {"state": str(self.state)} | {k: str(x) for k, x in paths.items() if x.exists()}
        return config | said.limits | said.reading

    def prepare_state(self) -> None:
        remedy = "Make the node's user own it; in compose.yaml, mount ./state:/kit/state."
        make_writable(self.state, remedy, mode=0o700)


def open_kit(path: Path) -> CoordinatorKit | SiteKit:
    path = path.expanduser().absolute()
    for kind in CoordinatorKit, SiteKit:
        if os.path.isfile(path / kind.FILE):  # noqa: PTH113 (which would raise without permission)
            if isinstance(kit := kind(path), SiteKit) and (url := kit.settings.web_proxy):
                # Flower's client takes a proxy from the environment alone.
                os.environ.update(https_proxy=url, all_proxy="", no_proxy="127.0.0.1")
            containers = (SUPERLINK, "proxy") if in_container() else ()
            bypass_proxy(*containers)
            return kit
    raise FedkinError(
        f"{path} holds no {CoordinatorKit.FILE} or {SiteKit.FILE} that can be read. Give the "
        "folder of a kit, which `fedkin deploy init` writes."
    )


def open_site_kit(path: Path) -> SiteKit:
    if not isinstance(kit := open_kit(path), SiteKit):
        raise FedkinError(f"{kit.path} is the coordinator's kit. Give a site's.")
    return kit


def in_container() -> bool:
    return bool(os.environ.get("FEDKIN_CONTAINER"))


def card_name(public_key: bytes) -> str:
    return hashlib.sha256(public_key).hexdigest()


def read_file(path: Path) -> bytes:
    remedy = (
        "Restore it, and make the user who runs fedkin own the kit. For containers, set "
        "FEDKIN_USER in .env to the owner's `id -u`:`id -g`."
    )
    with must_be("read", path, remedy):
        return path.read_bytes()


def _read(path: Path, kind: type[S]) -> S:
    try:
        return kind.model_validate(tomllib.loads(read_file(path).decode("utf-8-sig")))
    except ValidationError as error:
        first = error.errors()[0]
        raise FedkinError(f"{path}, {first['loc'][0]}: {first['msg']}. Correct it.") from None
    except ValueError as error:
        raise FedkinError(f"{path} is not TOML: {error}. Correct it.") from None

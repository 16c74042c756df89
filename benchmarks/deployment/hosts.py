"""A coordinator and the demo's three sites on loopback, with TLS, node keys and the proxy."""

import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import fedkin
from fedkin.deploy.demo import SITES, TARGET, write_samples
from fedkin.deploy.kits import AUTHORITY, SiteKit
from fedkin.deploy.writing import Deployment
from fedkin.programs import environment, free_port, program

_START_SECONDS = 180


@dataclass(frozen=True)
class Hosts:
    deployment: Deployment

    @property
    def runtime(self) -> str:
        return str(self.deployment.coordinator.path)

    def out(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.deployment.path), "run")

    def run(self, settings: Mapping[str, Any], out: Path | None = None) -> fedkin.Run:
        given = {"data.target": TARGET, **settings}
        return fedkin.run(given, out=out or self.out(), runtime=self.runtime, quiet=True)

    @contextmanager
    def nodes(self, stock: bool = False, sites: Sequence[str] = (*SITES,)) -> Iterator[None]:
        """Start the kits' nodes, or Flower's own with the same keys."""
        with ExitStack() as stack:
            kits = [self.deployment.site(site) for site in sites]
            commands = [stock_node(kit) if stock else _service("node", kit.path) for kit in kits]
            for log in [stack.enter_context(self.started(command)) for command in commands]:
                _await(log, "SuperNode ID")
            yield

    @contextmanager
    def started(self, command: Sequence[object]) -> Iterator[Path]:
        """Yield the program's log."""
        home = tempfile.mkdtemp(dir=self.deployment.path)
        words, own = [*map(str, command)], environment() | {"FLWR_HOME": home, "TMPDIR": home}
        with (
            (path := Path(home, "log")).open("wb") as log,
            subprocess.Popen(words, env=own, stdout=log, stderr=log) as process,
        ):
            try:
                yield path
            finally:
                process.terminate()


@contextmanager
def coordinator() -> Iterator[Hosts]:
    program("nginx")
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        hosts = Hosts(deployment := Deployment(Path(scratch)))
        deployment.create(["localhost"], free_port(), list(SITES))
        kit = deployment.coordinator
        settings = kit.path / kit.FILE
        settings.write_text(settings.read_text().replace("= 8000", f"= {free_port()}"))
        for site in SITES:
            write_samples(site, deployment.site(site).data / "samples.csv")
        link = stack.enter_context(hosts.started(_service("superlink", kit.path)))
        for name in "server", "proxy":
            stack.enter_context(hosts.started(_service(name, kit.path)))
        for site in SITES:
            _await(link, f"Registered {site!r}")
        yield hosts


def _service(name: str, kit: Path) -> list[object]:
    return [program("fedkin"), "deploy", "start", name, "--kit", kit]


def stock_node(kit: SiteKit) -> list[object]:
    return [
        program("flower-supernode"),
        *("--superlink", kit.settings.coordinator, "--root-certificates", kit.path / AUTHORITY),
        *("--auth-supernode-private-key", kit.key, "--port", free_port()),
        *("--node-config", f'site="{kit.settings.site}" data="{kit.data}"'),
    ]


def _await(log: Path, text: str) -> None:
    end = time.monotonic() + _START_SECONDS
    while text not in (said := log.read_text()):
        if time.monotonic() > end:
            raise fedkin.FedkinError(f"A service did not start. Its log ends:\n{said[-2000:]}")
        time.sleep(0.2)

"""A deployment on loopback, started from its kits as their READMEs say."""

import os
import shutil
import signal
import socket
import subprocess
import threading
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil

from benchmarks.deployment.hosts import stock_node
from fedkin.deploy.kits import AUTHORITY
from fedkin.deploy.writing import Deployment
from fedkin.programs import environment, free_port
from server_app.flower_private import Control

from support import BIN, edit, wait_until

NGINX = shutil.which("nginx", path=f"{os.environ.get('PATH', '')}{os.pathsep}/usr/sbin")


class Cluster:
    def __init__(self, folder, *more_hosts):
        self.folder, self.port = folder, free_port()
        self.deployment = Deployment(folder / "deployment")
        self.deployment.create(["localhost", *more_hosts], self.port, [])
        self.kit = self.deployment.coordinator.path
        edit(self.kit / "coordinator.toml", "8000", str(free_port()))
        self.control = Control.at(self.deployment.coordinator.control, self.kit / AUTHORITY)
        self.processes = {}
        self.by_hand = set()
        """The sites whose owners start Flower's own SuperNode, with their kit's key."""

    def add(self, site, rows, port=None):
        kit = self.deployment.add(site)
        rows.to_csv(kit.path / "data/rows.csv", index=False)
        edit(kit.path / "site.toml", f":{self.port}", f":{port or self.port}")

    def start(self, name):
        """Start one of the coordinator's services, or a site's node."""
        site = self.deployment.site(name).path
        kit, service = (site, "node") if site.exists() else (self.kit, name)
        own = {"FLWR_HOME": str(self.folder / "homes" / name), "TMPDIR": str(self.folder)}
        own |= {"https_proxy": f"http://127.0.0.1:{free_port()}", "no_proxy": "", "NO_PROXY": ""}
        installed = kit / ".venv/bin/fedkin"
        command = [installed if installed.exists() else BIN / "fedkin", "deploy", "start", service]
        if name in self.by_hand:
            command = [*map(str, stock_node(self.deployment.site(name)))]
            own = environment() | own | {"no_proxy": "*", "NO_PROXY": "*"}
        with (self.folder / f"{name}.log").open("ab") as log:
            self.processes[name] = subprocess.Popen(
                command,
                cwd=kit,
                env=os.environ | own,
                stdout=log,
                stderr=log,
            )

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def online(self):
        return {node.name for node in self.control.nodes() if node.online}

    def await_online(self, *sites):
        """A node that is starting connects once to try its key, before Flower's process does."""
        wait_until(lambda: all("SuperNode ID" in self.log(site) for site in sites), 180)
        wait_until(lambda: set(sites) <= self.online())

    def stop(self, name):
        process = self.processes.pop(name)
        process.send_signal(signal.SIGTERM)
        process.wait(60)
        (self.folder / f"{name}.log").unlink()

    def kill(self, name):
        process = self.processes.pop(name)
        with suppress(psutil.Error):
            parent = psutil.Process(process.pid)
            for member in [parent, *parent.children(recursive=True)]:
                with suppress(psutil.Error):
                    member.kill()
        process.wait()
        (self.folder / f"{name}.log").rename(self.folder / f"{name}.killed.log")

    def close(self):
        for name in list(self.processes):
            self.kill(name)


def submit(cluster, out, settings, *more):
    words = [f"{key}={value}" for key, value in settings.items()]
    with Path(f"{out}.txt").open("a") as printed:
        line = [BIN / "fedkin", "run", "--runtime", cluster.kit, f"out={out}", *words, *more]
        # A shell's background job ignores Ctrl-C, and its children would inherit that.
        heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
        return subprocess.Popen(line, stdout=printed, stderr=printed, preexec_fn=heed)


def logged(out):
    """Return the run's log. Unlike what the command prints, it has every slow round."""
    log = Path(out, "run.log")
    return log.read_text() if log.exists() else ""


def printed(out):
    return Path(f"{out}.txt").read_text()


class Relay:
    """A site's line to the proxy, which can be made to fail in the middle of an upload."""

    def __init__(self, target):
        self._target = target
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.allowance = float("inf")
        """The bytes that may still go up."""
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                near = self._listener.accept()[0]
                try:
                    far = socket.create_connection(("127.0.0.1", self._target))
                except OSError:
                    near.close()
                    continue
                for way in (near, far, True), (far, near, False):
                    threading.Thread(target=self._pass, args=way, daemon=True).start()

    def _pass(self, source, sink, up):
        with source, suppress(OSError):
            while piece := source.recv(2**16):
                self.allowance -= len(piece) * up
                if self.allowance > 0:
                    sink.sendall(piece)
            sink.shutdown(socket.SHUT_RDWR)

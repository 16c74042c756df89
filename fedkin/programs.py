"""Finding and starting Flower's programs, whether or not fedkin's environment is activated."""

import os
import shutil
import socket
import sysconfig

from base.errors import FedkinError
from fedkin.installation import FLOWER_ENVIRONMENT


def environment() -> dict[str, str]:
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)])
    return os.environ | FLOWER_ENVIRONMENT | {"PATH": path}


def bypass_proxy(*hosts: str) -> None:
    """Keep a web proxy of the user's out of the traffic within this machine, from now on."""
    exempt = os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
    if exempt != "*":
        names = dict.fromkeys(filter(None, [*exempt.split(","), "127.0.0.1", "localhost", *hosts]))
        os.environ.update(dict.fromkeys(("no_proxy", "NO_PROXY"), ",".join(names)))


def program(name: str) -> str:
    if path := shutil.which(name, path=os.pathsep.join([environment()["PATH"], "/usr/sbin"])):
        return path
    remedy = "Install fedkin again." if name.startswith(("flwr", "flower")) else "Install it."
    raise FedkinError(f"The program {name} is not on PATH. {remedy}")


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])

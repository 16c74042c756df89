"""Finding and starting Flower's programs, whether or not fedkin's environment is activated."""

import os
import shutil
import sysconfig

from data.errors import FedkinError
from fedkin.installation import FLOWER_ENVIRONMENT


def environment() -> dict[str, str]:
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)])
    # A proxy of the user's must not get the traffic within this machine.
    exempt = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    direct = ",".join(filter(None, [exempt, "127.0.0.1", "localhost"]))
    return os.environ | FLOWER_ENVIRONMENT | {"PATH": path, "no_proxy": direct, "NO_PROXY": direct}


def program(name: str) -> str:
    if path := shutil.which(name, path=os.pathsep.join([environment()["PATH"], "/usr/sbin"])):
        return path
    remedy = "Install fedkin again." if name.startswith(("flwr", "flower")) else "Install it."
    raise FedkinError(f"The program {name} is not on PATH. {remedy}")

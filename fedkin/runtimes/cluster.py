"""An existing Ray cluster as the place of a simulation."""

import json
import socket
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple, Self

from base.errors import FedkinError
from base.logs import log
from data.settings import DataSettings
from data.sources.discovery import source_files
from data.sources.shipping import ship
from fedkin.programs import environment

PREFIX = "ray:"
#: Ray uploads at most 512 MiB for a job, code included.
MOST_BYTES = 500 * 2**20
_CONNECTING, _ASKING = 10, 120  # seconds
#: In another process, as the caller's may use Ray for something else.
_CENSUS = """
import json, sys, ray
ray.init(sys.argv[1], log_to_driver=False)
print(json.dumps([int(x["Resources"].get("CPU", 0)) for x in ray.nodes() if x["Alive"]]))
"""
_JOIN = "This machine must be in the cluster, with its versions of Python and Ray"


class Cluster(NamedTuple):
    address: str
    cores: list[int]
    """Each machine's."""

    @classmethod
    def open(cls, runtime: str) -> Self:
        address = runtime.removeprefix(PREFIX).strip("/")
        host, _, port = address.rpartition(":")
        try:
            # Ray itself would try for many minutes.
            socket.create_connection((host.strip("[]"), int(port)), _CONNECTING).close()
        except (OSError, OverflowError, ValueError) as error:
            raise FedkinError(
                f"No Ray cluster answers at {address!r} ({error}). Give the head as "
                f"{PREFIX}HOST:PORT, with the address that `ray start --address` takes."
            ) from None
        if not any(cores := _census(address)):
            raise FedkinError(f"The Ray cluster at {address} offers no CPU. Start a worker.")
        return cls(address, cores)

    def receive(self, app: Path, data: DataSettings) -> dict[str, str]:
        """Add the data to a staged app, and return the variables under which Ray uploads both."""
        if sum(file.stat().st_size for file in source_files(data)) <= MOST_BYTES:
            ship(data, app)
        else:
            log.info(
                "The data is too large for Ray to upload, so every worker must see it at %s",
                data.path or data.home,
            )
        job = {"runtime_env": {"working_dir": str(app)}}
        return {"RAY_ADDRESS": self.address, "RAY_JOB_CONFIG_JSON_ENV_VAR": json.dumps(job)}


def _census(address: str) -> list[int]:
    try:
        command, env = [sys.executable, "-P", "-c", _CENSUS, address], environment()
        asked = subprocess.run(command, capture_output=True, text=True, env=env, timeout=_ASKING)
    except subprocess.TimeoutExpired:
        cause = "it does not answer as a Ray head does"
    else:
        if not asked.returncode:
            return list(json.loads(asked.stdout.splitlines()[-1]))
        cause = asked.stderr.strip().rpartition("\n")[2]
    raise FedkinError(
        f"The Ray cluster at {address} cannot be joined ({cause}). {_JOIN}: "
        f"ray start --address={address} --num-cpus=0"
    )

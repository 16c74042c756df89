"""How many nodes a simulation gets, and how many cores each."""

import os
from collections.abc import Sequence
from typing import NamedTuple

#: Flower drives its workers from a default thread pool, so further nodes would only wait.
MOST_NODES = min(32, (os.cpu_count() or 1) + 4)
#: To have more nodes, this share of the usable cores may stay idle.
_IDLE = 0.1


class Size(NamedTuple):
    nodes: int
    cores: int
    """Each node's."""


def divide(machines: Sequence[int], most: int) -> Size:
    """Use the machines' cores with at `most` so many nodes. Python scales best by processes."""
    sizes = [
        Size(min(sum(cpus // cores for cpus in machines), most), cores)
        for cores in range(1, max(machines) + 1)
    ]
    usable = max(size.nodes * size.cores for size in sizes)
    return max(size for size in sizes if size.nodes * size.cores >= (1 - _IDLE) * usable)

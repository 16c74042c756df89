"""Federations with planted groups. A site's name ends in its group: `site-07-rot90`."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from flwr.app import Message

from base.arrays import Array, Json
from benchmarks.datasets import HOME
from fedkin.runtimes.embedded import EmbeddedGrid
from strategies.engine import wire

Writer: TypeAlias = Callable[[np.random.Generator, Path], Json]


@dataclass(frozen=True)
class Setup:
    settings: Json = field(default_factory=dict)
    write: Writer | None = None
    absence: float = 0


class PatchyGrid(EmbeddedGrid):
    """Once the columns are agreed, each node misses each exchange with some chance."""

    def __init__(self, nodes: int, absence: float, rng: np.random.Generator) -> None:
        super().__init__(nodes)
        self._absence, self._rng = absence, rng

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> list[Message]:
        def arrives(message: Message) -> bool:
            exchange = wire.read_header(message.content).get("stamp", {"exchange": 1})["exchange"]
            return bool(exchange <= 2 or self._rng.random() >= self._absence)

        return super().send_and_receive(filter(arrives, messages))


def planted(site: str) -> str:
    return "".join(site.split("-")[2:])


def as_npz(x: Array, y: Array, groups: Array, folder: Path) -> Json:
    """Write (sites, rows, ...) arrays, and return the settings that read them."""
    names = [f"site-{site:04d}-{group}" for site, group in enumerate(groups)]
    path = folder / "sites.npz"
    np.savez(path, x=np.concatenate(x), y=y.ravel(), site=np.repeat(names, y.shape[1]))
    return {"data.path": path, "data.target": "y", "data.site-column": "site"}


def _regressions(
    k: int, shape: tuple[int, int, int], rng: np.random.Generator, folder: Path
) -> Json:
    """Weights are standard normal. For k = 0, each site lies somewhere between two such."""
    groups, x = np.arange(shape[0]) % (k or 1), rng.normal(size=shape)
    mix = np.eye(k)[groups] if k else rng.dirichlet([1, 1], shape[0])
    weights = mix @ rng.normal(size=(mix.shape[1], shape[2]))
    y = np.einsum("srd,sd->sr", x, weights) + 0.3 * rng.normal(size=shape[:2])
    return as_npz(x, y, groups, folder)


def _shares(share: float, rng: np.random.Generator, folder: Path) -> Json:
    """Two overlapping classes, the same everywhere. Half the sites hold mostly the one."""
    groups = np.arange(80) % 2
    y = rng.random((80, 50)) < np.where(groups, share, 1 - share)[:, None]
    x = rng.normal(size=(80, 50, 10)) + 0.5 * y[..., None]
    return as_npz(x, y.astype(int), groups, folder)


def _mnist(partition: str, **more: Any) -> Json:
    data = {"name": "mnist", "home": HOME, "partition": partition, "sites": 80, "rows": 50} | more
    return {f"data.{key}": value for key, value in data.items()}


def _mixture(k: int, *shape: int) -> Setup:
    sites, rows, inputs = shape
    return Setup(write=partial(_regressions, k, (sites, rows, inputs)))


USUAL = {
    "4 rotations": Setup(_mnist("rotate")),
    "4 label swaps": Setup(_mnist("swap")),
    "rotations of 56/16/4/4 sites": Setup(_mnist("rotate", groups="56,16,4,4")),
    "4 rotations, Dirichlet(0.5)": Setup(_mnist("rotate", skew=0.5)),
    "10 label shifts": Setup(_mnist("shift", groups=10)),
    "no groups": Setup(_mnist("iid")),
    "no groups, Dirichlet(0.5)": Setup(_mnist("dirichlet")),
    **{f"{k} regression{'s' * (k > 1)}": _mixture(k, 100, 50, 20) for k in (1, 2, 5, 12, 20)},
}
LIMITS = {
    "4 rotations, Dirichlet(0.1)": Setup(_mnist("rotate", skew=0.1)),
    "no groups, Dirichlet(0.1)": Setup(_mnist("dirichlet", skew=0.1)),
    "4 label swaps, Dirichlet(0.5)": Setup(_mnist("swap", skew=0.5)),
    "class shares of 80/20 and 20/80": Setup(write=partial(_shares, 0.8)),
    "class shares of 65/35 and 35/65": Setup(write=partial(_shares, 0.65)),
    "1 site of 80 upside down": Setup(_mnist("rotate", groups="79,1")),
    "the same, 100 rows a site": Setup(_mnist("rotate", groups="79,1", rows=100)),
    "rotations of 78/1/1 sites": Setup(_mnist("rotate", groups="78,1,1")),
    "4 rotations, 30% absent": Setup(_mnist("rotate") | {"federation.quorum": 0.2}, absence=0.3),
    "5 regressions, 24 sites of 12": _mixture(5, 24, 12, 4),
    "40 regressions, 200 sites": _mixture(40, 200, 50, 20),
}
#: There are no groups, and yet the sites differ.
SMOOTH = {
    "every site its own angle": Setup(_mnist("rotate", groups=80)),
    "regressions along a line": _mixture(0, 100, 50, 20),
}

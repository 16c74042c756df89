"""The benchmark's sites and graphs, and their files."""

import csv
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import expit

import fedkin
from base.arrays import Array
from benchmarks.datasets import need
from benchmarks.gtv.pooled import Pooled
from strategies.gtv.maths.neighbours import join_nearest, on_sphere

#: With the intercept, a model has five parameters.
INPUTS = 4


def blocks(rng: np.random.Generator, groups: Array, inside: float, between: float) -> Array:
    """Return the unit edges of a stochastic block model."""
    first, second = np.triu_indices(len(groups), 1)
    drawn = rng.random(len(first)) < np.where(groups[first] == groups[second], inside, between)
    return np.column_stack([first[drawn], second[drawn], np.ones(drawn.sum())])


def sampled(
    rng: np.random.Generator, models: Array, rows: int, logistic: bool = False
) -> list[tuple[Array, Array]]:
    x = rng.normal(size=(len(models), rows, models.shape[1] - 1))
    z = np.matvec(x, models[:, :-1]) + models[:, -1:]
    y = rng.random(z.shape) < expit(z) if logistic else z + 0.5 * rng.normal(size=z.shape)
    return list(zip(x, y.astype(float), strict=True))


def three_blocks(seed: int, rows: int, logistic: bool = False) -> Pooled:
    rng, groups = np.random.default_rng(seed), np.repeat(range(3), 20)
    sites = sampled(rng, rng.normal(size=(3, INPUTS + 1))[groups], rows, logistic)
    return Pooled(sites, blocks(rng, groups, 0.4, 0.02), logistic=logistic)


def stations(seed: int) -> Pooled:
    """Ten days of each FMI station: standardised features, and a centred target."""
    with need("fmi_next_day.csv").open(encoding="utf-8") as file:
        rows = sorted(csv.DictReader(file), key=lambda row: (row["station"], row["day"]))
    columns = "lat", "lon", "tmax", "tmin", "tmax_next"
    values = np.array([[float(row[name]) for name in columns] for row in rows]).reshape(-1, 39, 5)
    values = values[:, np.random.default_rng(seed).permutation(39)[:10]]
    centred = values - values.mean(axis=(0, 1))
    x, y = centred[..., 2:4] / centred[..., 2:4].std(axis=(0, 1)), centred[..., 4]
    return Pooled(list(zip(x, y, strict=True)), nearest(on_sphere(*values[:, 0, :2].T)))


def plane(seed: int, sites: int) -> Pooled:
    """Sites on a square, with a model for each quarter."""
    rng = np.random.default_rng(seed)
    places = rng.random((sites, 2))
    models = rng.normal(size=(4, INPUTS + 1))[(places > 0.5) @ [1, 2]]
    return replace(Pooled(sampled(rng, models, 10), nearest(places)), alpha=0.3)


def nearest(points: Array) -> Array:
    edges = join_nearest(points, 5).edges
    return np.column_stack([edges, np.ones(len(edges))])


def name(site: float) -> str:
    return f"s{int(site):05d}"


def write(path: Path, header: Sequence[str], rows: Iterable[Iterable[object]]) -> Path:
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return path


@contextmanager
def as_settings(problem: Pooled) -> Iterator[dict[str, Any]]:
    """Write the problem's files, and return the settings of a run that solves exactly it."""
    inputs = [f"x{column:03d}" for column in range(problem.sites[0][0].shape[1])]
    rows = (
        [name(site), *row]
        for site, (x, y) in enumerate(problem.sites)
        for row in np.column_stack([x, y]).tolist() or [[0] * len(inputs) + [""]]
    )
    edges = ([name(first), name(second), weight] for first, second, weight in problem.edges)
    with tempfile.TemporaryDirectory() as folder:
        yield {
            "strategy": "gtv",
            "task": "classification" if problem.logistic else "regression",
            "data.path": write(Path(folder, "sites.csv"), ["site", *inputs, "y"], rows),
            "data.site-column": "site",
            "data.target": "y",
            "data.standardize": False,
            "data.validation": 0,
            "data.test": 0,
            "model.ridge": problem.ridge,
            "gtv.graph": write(Path(folder, "edges.csv"), ["source", "target", "weight"], edges),
            "gtv.penalty": problem.penalty,
            "gtv.alpha": problem.alpha,
            "gtv.radius": problem.radius,
        }


def models_of(run: fedkin.Run) -> Array:
    return np.array(
        [np.concatenate([*run.parameters(site).values()], axis=None) for site in run.sites]
    )

"""The level and the power of the aggregated MMD test, by simulation."""

import numpy as np
from scipy.spatial.distance import cdist
from scipy.stats import rankdata

from base.arrays import Array
from benchmarks.plan import Plan
from benchmarks.tools import print_table
from strategies.gtv.maths import distributions, two_sample

_INPUTS = 5
_SIZES = (6, 6), (10, 10), (30, 30), (100, 100), (10, 300)
_KINDS = "same", "same, binary", "same, 4 rows a person", "shifted", "other weights"


def drawn(rng: np.random.Generator, kind: str, people: int, second: bool) -> tuple[Array, Array]:
    """Return a site's rows, scaled as in a run, and their people. The `second` site may differ."""
    visits = 4 if "person" in kind else 1
    x = rng.normal(size=(people, _INPUTS)).repeat(visits, axis=0)
    x = 0.95 * x + 0.3 * rng.normal(size=x.shape) + 0.5 * (second and kind == "shifted")
    y = x[:, int(second and kind == "other weights")]
    y = (2 * y + 0.5 * rng.normal(size=len(x))) / 2.06
    if "binary" in kind:
        x, y = (np.where(z > 0.84, 2.5, 0) for z in (x, y))  # a fifth are ones
    return np.column_stack([x / _INPUTS**0.5, y]), np.arange(people).repeat(visits)


def rejected(kind: str, sizes: tuple[int, int], pairs: int, seed: int) -> float:
    """Return the share of independent pairs of sites that the test rejects."""
    rng, means, nulls = np.random.default_rng(seed), [], []
    for _ in range(pairs):
        frequencies = distributions.frequencies(rng, _INPUTS + 1)
        for second, size in zip((False, True), sizes, strict=True):
            rows, people = drawn(rng, kind, size, second)
            means.append(distributions.kernel_mean(rows, frequencies))
            nulls.append(two_sample.null(rows, people, frequencies, rng))
    every = np.arange(2 * pairs).reshape(pairs, 2)
    return float(two_sample.rejects(np.array(means), np.array(nulls), every).mean())


def rejected_pooled(kind: str, sizes: tuple[int, int], pairs: int, seed: int) -> float:
    """Return that share for the source's test, with exact kernels and permutations of all rows."""
    rng, (n, m), count = np.random.default_rng(seed), sizes, 0
    for _ in range(pairs):
        rows = np.vstack([drawn(rng, kind, n, False)[0], drawn(rng, kind, m, True)[0]])
        signs = np.tile(np.repeat([1 / n, -1 / m], sizes), (500, 1))
        signs[1:] = rng.permuted(signs[1:], axis=1)
        widths = np.array(distributions.WIDTHS)[:, None, None]
        kernels = np.exp(-cdist(rows, rows, "sqeuclidean") / (2 * widths**2))
        ranks = rankdata(np.vecdot(signs @ kernels, signs), axis=1).max(axis=0)
        count += np.mean(ranks >= ranks[0]) <= two_sample.LEVEL
    return count / pairs


def measure(plan: Plan) -> None:
    pairs = 10 if plan.quick else 500
    rows = [
        {"people": f"{sizes[0]} and {sizes[1]}"}
        | {kind: f"{rejected(kind, sizes, pairs, plan.first_seed):.3f}" for kind in _KINDS}
        | {
            f"{x}, pooled": f"{rejected_pooled(x, sizes, pairs, plan.first_seed):.3f}"
            for x in _KINDS[-2:]
        }
        for sizes in _SIZES
    ]
    print_table(f"The share of {pairs} pairs that the MMD test rejects at 0.05", rows)

"""Network Lasso: two communities of 30 sites, each site with too few rows for a model of its own.

A few edges wrongly join the communities. The l2 penalty lets them go; the squared one does not.
"""

from itertools import combinations
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import fedkin

rng = np.random.default_rng(0)
community = np.repeat([0, 1], 30)
truth = np.array([[2, 2, -1, 0], [-2, 2, 1, 1]])[community]
x = rng.normal(size=(60, 3, 3))
y = np.matvec(x, truth[:, :3]) + truth[:, 3:] + 0.1 * rng.normal(size=(60, 3))
lines = [",".join(map(str, [f"s{i}", y[i, j], *x[i, j]])) for i, j in np.ndindex(y.shape)]
pairs = [
    f"s{i},s{j}"
    for i, j in combinations(range(60), 2)
    if rng.random() < (0.4 if community[i] == community[j] else 0.02)
]

errors = {}
with TemporaryDirectory() as folder:
    rows, edges = Path(folder, "rows.csv"), Path(folder, "edges.csv")
    rows.write_text("\n".join(["site,y,a,b,c", *lines]))
    edges.write_text("\n".join(["source,target", *pairs]))
    for penalty in ("l2", "squared"):
        run = fedkin.run(
            {"data.standardize": False, "data.test": 0},
            strategy="gtv",
            data={"path": rows, "site-column": "site", "target": "y"},
            gtv={"graph": edges, "penalty": penalty, "alpha": 0.1},
            out=Path(folder, penalty),
            quiet=True,
        )
        found = [np.append(*run.parameters(f"s{i}").values()) for i in range(60)]
        errors[penalty] = np.mean((found - truth) ** 2)
        print(f"{penalty}: the weights' mean squared error is {errors[penalty]:.4f}")

"""Convex clustering: 24 points in the plane, each a site, on a complete graph.

The point (a, b) becomes two rows, (x, y) = (1, b + a) and (-1, b - a). Their mean squared error
is the squared distance from the model's (gradient, intercept) to the point.
"""

from itertools import combinations
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import fedkin

centres = np.repeat([[0, 0], [4, 0], [2, 4]], 8, axis=0)
points = centres + 0.2 * np.random.default_rng(0).normal(size=centres.shape)
lines = [f"p{i:02},{x},{b + x * a}" for i, (a, b) in enumerate(points) for x in (1, -1)]
pairs = [f"p{i:02},p{j:02}" for i, j in combinations(range(len(points)), 2)]

clusters = {}
with TemporaryDirectory() as folder:
    rows, edges = Path(folder, "rows.csv"), Path(folder, "edges.csv")
    rows.write_text("\n".join(["point,x,y", *lines]))
    edges.write_text("\n".join(["source,target", *pairs]))
    for alpha in (0.01, 0.05, 0.2, 1):
        run = fedkin.run(
            {"data.standardize": False, "data.test": 0, "model.ridge": 0},
            strategy="gtv",
            data={"path": rows, "site-column": "point", "target": "y"},
            gtv={"graph": edges, "penalty": "l2", "alpha": alpha},
            out=Path(folder, f"alpha {alpha}"),
            quiet=True,
        )
        clusters[alpha] = list(run.groups.values())
        print(f"alpha {alpha}: {clusters[alpha]}")

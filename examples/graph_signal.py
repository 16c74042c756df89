"""Graph signal recovery: a wave on a ring of 60 nodes, of which every fourth sees it with noise.

A site has no features, so its model is one number and its loss is (y - w)^2.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import fedkin

NODES = 60
signal = np.sin(2 * np.pi * np.arange(NODES) / NODES)
seen = signal + 0.1 * np.random.default_rng(0).normal(size=NODES)

with TemporaryDirectory() as folder:
    rows, edges = Path(folder, "rows.csv"), Path(folder, "edges.csv")
    rows.write_text(
        "node,y\n" + "".join(f"n{i},{'' if i % 4 else seen[i]}\n" for i in range(NODES))
    )
    edges.write_text(
        "source,target\n" + "".join(f"n{i},n{(i + 1) % NODES}\n" for i in range(NODES))
    )
    run = fedkin.run(
        strategy="gtv",
        data={"path": rows, "site-column": "node", "target": "y", "standardize": False},
        model={"ridge": 0},
        gtv={"graph": edges, "penalty": "squared", "alpha": 1},
        out=Path(folder, "run"),
        quiet=True,
    )

recovered = np.array([run.parameters(f"n{i}")["0.bias"].item() for i in range(NODES)])
error = np.sqrt(np.mean((recovered - signal) ** 2))
print(f"Root mean squared error over all {NODES} nodes: {error:.3f}")

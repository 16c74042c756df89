"""IFCA's benchmark. README.md beside it has the figures."""

from benchmarks.ifca import groups, regression, rotated, skew, speed, writers
from benchmarks.plan import main

PARTS = {
    "groups": groups.usual,
    "limits": groups.limits,
    "ceiling": skew.ceiling,
    "fedavg": skew.against_fedavg,
    "weak": groups.weak,
    "rivals": groups.rivals,
    "speed": speed.rounds,
    "memory": speed.memory,
    "rotated": rotated.measure,
    "regression": regression.measure,
    "writers": writers.measure,
}

if __name__ == "__main__":
    main(__doc__, PARTS)

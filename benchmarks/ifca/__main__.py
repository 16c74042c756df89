"""IFCA's benchmark. It prints the figures of docs/benchmarks.md."""

import argparse
import logging

from benchmarks.ifca import groups, regression, rotated, speed, writers
from benchmarks.ifca.plan import Plan
from data.errors import FedkinError

PARTS = {
    "groups": groups.usual,
    "limits": groups.limits,
    "weak": groups.weak,
    "rivals": groups.rivals,
    "speed": speed.rounds,
    "memory": speed.memory,
    "rotated": rotated.measure,
    "regression": regression.measure,
    "writers": writers.measure,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--quick", action="store_true", help="fewer sites, rounds and seeds")
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    logging.disable()
    for part in options.only:
        PARTS[part](Plan(options.quick, options.first_seed))


if __name__ == "__main__":
    try:
        main()
    except FedkinError as error:
        raise SystemExit(f"Error: {error}") from None

"""Fetch every data file that can be fetched, and say how to get the others."""

import sys

from base.errors import FedkinError
from benchmarks.datasets import need
from benchmarks.datasets.sources import SOURCES


def main() -> int:
    missing = False
    for name in SOURCES:
        try:
            print(f"{name}: at {need(name)}", flush=True)
        except FedkinError as error:
            missing = True
            print(f"{name}: MISSING. {error}", flush=True)
    return int(missing)


if __name__ == "__main__":
    sys.exit(main())

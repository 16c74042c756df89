"""The benchmark of scale. README.md beside it has the figures."""

from benchmarks.plan import main
from benchmarks.scale import flower, growth, rounds, start

PARTS = {
    "flower": flower.measure,
    "overhead": rounds.overhead,
    "sites": growth.by_sites,
    "pixels": growth.by_wide_sites,
    "rows": growth.by_rows,
    "memory": rounds.memory,
    "start": start.measure,
}

if __name__ == "__main__":
    main(__doc__, PARTS)

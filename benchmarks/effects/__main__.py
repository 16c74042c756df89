from functools import partial

from benchmarks.effects import coverage
from benchmarks.plan import main

if __name__ == "__main__":
    parts = {"twenty": partial(coverage.measure, 20), "four": partial(coverage.measure, 4)}
    main("How often the effects' intervals hold the truth.", parts)

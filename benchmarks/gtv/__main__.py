"""GTVMin's benchmark. README.md beside it has the figures."""

from benchmarks.gtv import bound, houses, planted, rounds, scale, two_sample
from benchmarks.plan import main

PARTS = {
    "rounds": rounds.everyone,
    "sampled": rounds.sampled,
    "delayed": rounds.delayed,
    "learners": planted.learners,
    "mmd-test": two_sample.measure,
    "shapes": planted.shapes,
    "houses": houses.measure,
    "scale": scale.measure,
    "bound": bound.measure,
}

if __name__ == "__main__":
    main(__doc__, PARTS)

"""The drop-in strategies beside Flower's FedAvg. README.md beside it has the figures."""

from benchmarks.flower.federations import measure
from benchmarks.plan import main

if __name__ == "__main__":
    main(__doc__, {"accuracy": measure})

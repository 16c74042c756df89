from benchmarks.deployment import exchange, runs
from benchmarks.plan import main

if __name__ == "__main__":
    main("Runs on a deployment.", {"exchange": exchange.measure, "runs": runs.measure})

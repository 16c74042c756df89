from benchmarks.deployment import exchange, files, runs
from benchmarks.plan import main

if __name__ == "__main__":
    parts = {"exchange": exchange.measure, "files": files.measure, "runs": runs.measure}
    main("Runs on a deployment.", parts)

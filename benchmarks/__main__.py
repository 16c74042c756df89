"""Every benchmark that needs no Docker, each in a process of its own. Options go to all."""

import subprocess
import sys

SUITES = ["methods", "kernels", "answer", "effects", "privacy", "ifca", "rivals", "gtv", "fmtc"]
SUITES += ["flower", "encoders", "inputs", "scale"]

if __name__ == "__main__":
    failed = []
    for suite in SUITES:
        print(f"\n## {suite}", flush=True)
        if subprocess.call([sys.executable, "-m", f"benchmarks.{suite}", *sys.argv[1:]]):
            failed.append(suite)
    sys.exit(f"These benchmarks failed: {' '.join(failed)}" if failed else 0)

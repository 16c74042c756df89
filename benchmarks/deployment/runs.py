"""Each strategy's default run: its exchanges, and the time from submitting it to its result."""

import sys
import time

from benchmarks.deployment.hosts import coordinator
from benchmarks.plan import Plan
from benchmarks.tools import print_table
from strategies.registry import AUTO

_STRATEGIES = "local", "pooled", "mixed", "gtv", "fmtc", "fedavg", "ifca", AUTO


def measure(plan: Plan) -> None:
    rows = []
    with coordinator() as hosts, hosts.nodes():
        for name in plan.cases(_STRATEGIES):
            start = time.monotonic()
            exchanges = hosts.run({"strategy": name}).result["exchanges"]
            seconds = time.monotonic() - start
            rows.append({"Strategy": name, "Exchanges": exchanges, "Seconds": f"{seconds:.0f}"})
            print(*rows[-1].values(), file=sys.stderr)  # the table is minutes away
    print_table("Default runs", rows)
